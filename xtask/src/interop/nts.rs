//! NTS between chronyd and us, each way.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::command::output_of;
use crate::network::{cable, tool};
use crate::running::Running;
use crate::site::{Site, program};

const AHEAD_NS: i64 = 250_000_000;
/// One-way delay through two processes on a busy machine.
const MAX_ERROR_NS: i64 = 2_000_000;

/// A chronyd that may not touch the clock, with these lines in its configuration.
pub(crate) fn chronyd(site: &Site, lines: &str) -> Result<Running> {
    let [config, pid] = ["chrony.conf", "chrony.pid"].map(|name| site.path(name));
    fs::write(&config, format!("pidfile {}\nbindcmdaddress /\n{lines}\n", pid.display()))?;
    let mut chronyd = tool("chronyd");
    chronyd.args(["-x", "-d", "-u", "root", "-f"]).arg(config);
    Running::start(chronyd).context("this needs Debian's package chrony")
}

/// One that serves this host's clock with pmu1's certificate: keys on port 4461, and NTP on 1124.
pub(crate) fn chronyd_as_server(site: &Site) -> Result<Running> {
    let [certificate, key] = ["pmu1/nts.pem", "pmu1/nts.key"].map(|name| site.path(name));
    let files = format!("ntsservercert {}\nntsserverkey {}", certificate.display(), key.display());
    let mut chronyd = chronyd(
        site,
        &format!("local stratum 1\nallow\nnoclientlog\nport 1124\nntsport 4461\n{files}"),
    )?;
    chronyd
        .next("chronyd's start", |line| line.contains("control of system clock").then_some(()))?;
    Ok(chronyd)
}

/// The time comes from our grandmaster by PTP, and from our slave by NTS.
pub(super) fn chronyd_takes_our_time() -> Result<String> {
    cable(&[["gm", "pmu1"]])?;
    let site = Site::usual()?;
    let _grandmaster = site.daemon("gm", "gm", "clock.steer=virtual clock.virtual.offset=250ms")?;
    let mut slave = site.daemon(
        "pmu1",
        "pmu1",
        "nts.listen=0.0.0.0:4460 ntp.listen=0.0.0.0:1123 ntp.local-stratum=2",
    )?;
    slave.line_with(r#""state":"locked""#)?;
    let ca = site.path("nts-ca.pem");
    let lines = format!(
        "server localhost nts xleave minpoll -2 maxpoll -2\nntstrustedcerts {}\nport 0\nlog rawmeasurements\nlogdir {}",
        ca.display(),
        site.path("").display()
    );
    let mut chronyd = chronyd(&site, &lines)?;
    chronyd.next("a selected source", |line| line.contains("Selected source").then_some(()))?;
    let tracking = output_of(tool("chronyc").args(["-h", "127.0.0.1", "-c", "tracking"]))?;
    let fields: Vec<&str> = tracking.split(',').collect();
    let error = (fields.get(4).context("no offset")?.parse::<f64>()? * 1e9) as i64 - AHEAD_NS;
    ensure!(fields[2] == "3" && error.abs() < MAX_ERROR_NS, "chronyd has {tracking}");
    // chronyd marks an interleaved measurement of NTPv4 as 4I, and notes each test that it has passed.
    for _ in 0..100 {
        let log = fs::read_to_string(site.path("measurements.log"))?;
        if log.lines().filter(|own| own.contains(" 111 111 1111 ") && own.contains(" 4I ")).count()
            >= 8
        {
            return Ok(format!("at stratum 3 in interleaved mode, with an error of {error} ns"));
        }
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    anyhow::bail!("chronyd has not gone over to interleaved mode")
}

pub(super) fn we_take_chronyds_time() -> Result<String> {
    cable(&[["gm", "pmu1"]])?;
    let site = Site::usual()?;
    let _chronyd = chronyd_as_server(&site)?;
    // Twelve checks outlast the first eight cookies.
    let checks = "nts.servers=localhost:4461 nts.interval=100ms grandmaster.listen=0s";
    let mut grandmaster =
        site.daemon("gm", "gm", &format!("{checks} clock.steer=virtual clock.virtual.offset=1s"))?;
    grandmaster.line_with("nts-disagrees")?;
    (0..12).try_for_each(|_| grandmaster.line_with(r#""agrees":false"#).map(drop))?;

    let mut query = program("vouchtime")?;
    query.args(["nts", "query", "localhost:4461", "--json", "--ca"]).arg(site.path("nts-ca.pem"));
    let answer: Value = serde_json::from_str(&output_of(&mut query)?)?;
    let (offset, bound) =
        answer["offset_ns"].as_i64().zip(answer["bound_ns"].as_i64()).context("no offset")?;
    ensure!(offset.abs() <= bound, "both read one clock, yet {answer}");
    Ok(format!("offset {offset} ns within {bound} ns, and a grandmaster 1 s wrong is exposed"))
}
