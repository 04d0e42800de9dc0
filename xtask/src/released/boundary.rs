//! A released slave behind today's boundary clock. It knows nothing of one, and must still state a true
//! error against the first site's source.

use anyhow::{Context, Result, ensure};

use super::programs::Version::{Released, Today};
use crate::network::veth;
use crate::running::Running;

pub(super) const CASE: &str = "released-slave-behind-a-boundary-clock";

/// The first grandmaster's source is a plain master on the host's own clock, and the slave only measures
/// against that clock. So its offset is its true error against the source.
pub(super) fn check() -> Result<String> {
    let sites = tempfile::tempdir()?;
    let (dir, [first, second]) =
        (sites.path(), ["first", "second"].map(|own| sites.path().join(own)));
    Today.run(dir, "site init first --grandmaster gm --boundary-clock bc")?;
    Today.run(dir, "site init second --upstream first/bc --slave pmu1")?;
    // Today's examples have keys that the release does not know.
    for (node, role) in [(first.join("gm"), "grandmaster"), (second.join("pmu1"), "slave")] {
        std::fs::write(node.join("node.toml"), format!("format = 1\n[node]\nrole = \"{role}\"\n"))?;
    }
    [("gnss", "source"), ("gm", "up"), ("down", "pmu1")]
        .into_iter()
        .try_for_each(|(a, b)| veth(a, b))?;
    let reference = crate::site::Site::usual()?;
    let _gnss =
        crate::interop::linuxptp::ptp4l(&reference, "gnss", "clockClass 6\nclockAccuracy 0x21")?;
    let source = "-i gm --set grandmaster.source=ptp --set grandmaster.ptp.interface=source --set grandmaster.accuracy-limit=1ms";
    let grandmaster = Released.daemon(&first, "gm", source)?;
    let arguments = "--json --config first/bc/node.toml -i up -i down --set clock.steer=virtual --set clock.virtual.offset=3s \
        --set clock.virtual.drift=40ppm --set downstream.ptp.log-sync-interval=-3";
    let _boundary = Running::start(Today.program("vouchtime-boundary-clock", dir, arguments)?)?;
    let mut slave = Released.daemon(&second, "pmu1", "-i pmu1 --set clock.steer=none")?;
    let mut watch = |count: usize| {
        let mut stated = 0;
        for _ in 0..count {
            let sample = slave.next("a sample with a source error", |line| {
                let sample: serde_json::Value = serde_json::from_str(line).ok()?;
                ["offset_ns", "bound_ns", "source_error_ns"]
                    .iter()
                    .map(|own| sample[own].as_i64())
                    .collect::<Option<Vec<i64>>>()
            })?;
            ensure!(
                sample[0].abs() <= sample[1] + sample[2],
                "its offset, bound and source error are {sample:?}"
            );
            stated = sample[2];
        }
        Ok(stated)
    };
    let fed = watch(80)?;
    let upstream = Released.status_when(&first, "gm", |own| own["source_error_ns"].is_i64())?;
    drop(grandmaster);
    let cut_off = watch(80)?;
    let upstream = upstream["source_error_ns"].as_i64().context("no source error")?;
    ensure!(
        cut_off > fed,
        "its source error goes from {fed} to {cut_off} ns once the first site is cut off"
    );
    Ok(format!(
        "the first source error is {upstream} ns; the slave states {fed} ns, and {cut_off} ns 10 s after a cut; all 160 samples hold"
    ))
}
