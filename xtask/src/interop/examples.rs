//! linuxptp's own examples, which its package has. Each is refused with the name of one of its options, or
//! else runs as ours against ptp4l, and as ptp4l against ours.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::twins::{AHEAD, AHEAD_NS, Place, addresses};
use crate::network::veth;
use crate::site::program;

/// Those that have to run. A refusal of one of these is a failure.
const SUPPORTED: [&str; 9] = [
    "default",
    "E2E-TC",
    "P2P-TC",
    "G.8265.1",
    "G.8275.1",
    "G.8275.2",
    "gPTP",
    "UNICAST-MASTER",
    "UNICAST-SLAVE",
];
/// Only the rates change, so that a case takes seconds.
const QUICKLY: &str =
    "\n[global]\nlogSyncInterval -3\nlogAnnounceInterval 0\nlogMinDelayReqInterval -3\n";
/// The station that UNICAST-SLAVE asks first.
const MASTER: u8 = 11;

/// `LINUXPTP_CONFIGS` names the `configs` of another version.
fn folder() -> PathBuf {
    std::env::var_os("LINUXPTP_CONFIGS")
        .map_or("/usr/share/doc/linuxptp/configs".into(), PathBuf::from)
}

/// The supported ones are always among them, so that a missing folder fails.
pub(super) fn names() -> Vec<String> {
    let files = fs::read_dir(folder()).into_iter().flatten().flatten();
    let found =
        files.filter_map(|own| Some(own.file_name().to_str()?.strip_suffix(".cfg")?.into()));
    std::collections::BTreeSet::from_iter(found.chain(SUPPORTED.map(String::from)))
        .into_iter()
        .collect()
}

/// One that is refused is tried once.
pub(super) fn runs_of(name: &str) -> usize {
    1 + usize::from(SUPPORTED.contains(&name))
}

fn value<'a>(text: &'a str, option: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.split_once(char::is_whitespace).filter(|own| own.0 == option))
        .map(|own| own.1.trim())
}

pub(super) fn check(name: &str, is_first_ours: bool) -> Result<String> {
    let path = folder().join(format!("{name}.cfg"));
    let text = fs::read_to_string(&path)
        .context("this needs Debian's package linuxptp, with its documentation")?;
    if !SUPPORTED.contains(&name) {
        return is_refused(&path, &text);
    }
    let flags = format!(
        "-d {} -t {}",
        value(&text, "domainNumber").unwrap_or("0"),
        u8::from(name == "gPTP")
    );
    let own = text.clone() + QUICKLY;
    let (master, slave) = match name {
        "UNICAST-SLAVE" => {
            (fs::read_to_string(folder().join("UNICAST-MASTER.cfg"))? + QUICKLY, own.clone())
        }
        "E2E-TC" | "P2P-TC" => {
            let ends = format!("{QUICKLY}network_transport L2\ndelay_mechanism {}\n", &name[..3]);
            (ends.clone(), ends)
        }
        _ if value(&text, "unicast_listen") == Some("1") => {
            let table = format!(
                "[unicast_master_table]\ntable_id 1\nlogQueryInterval 0\nUDPv4 192.168.1.{MASTER}\n[eth0]\nunicast_master_table 1\n"
            );
            (own.clone(), own.clone() + &table)
        }
        _ => (own.clone(), own.clone()),
    };
    veth("master", "in")?;
    veth("out", "slave")?;
    let first = Place::new(&[("master", 1, MASTER)])?;
    let (middle, last) = match name {
        "E2E-TC" | "P2P-TC" => {
            (Some(Place::new(&[("in", 1, 2), ("out", 2, 1)])?), Place::new(&[("slave", 2, 2)])?)
        }
        "UNICAST-SLAVE" => (None, Place::new(&[("in", 1, 2), ("out", 2, 1)])?),
        _ => (None, Place::new(&[("in", 1, 2)])?),
    };
    // Neighbours are never of one program.
    let is_last_ours = is_first_ours == middle.is_some();
    let _master =
        first.start(&(master + "[global]\npriority2 1\n"), is_first_ours.then_some(AHEAD))?;
    let _clock = middle
        .as_ref()
        .map(|place| place.start(&own, (!is_first_ours).then_some("")))
        .transpose()?;
    let expected = if is_first_ours { -AHEAD_NS } else { 0 };
    last.start(&slave, is_last_ours.then_some(""))?.follows(
        &flags,
        &addresses(1, MASTER)[2],
        expected,
    )
}

fn is_refused(path: &Path, text: &str) -> Result<String> {
    let output = program("vouchtime")?.arg("import").arg(path).output()?;
    let error = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(1) && output.stdout.is_empty(),
        "it is imported, and has no case that runs it"
    );
    let options = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_whitespace().next());
    let named = std::collections::BTreeSet::from_iter(
        options.filter(|own| error.contains(&format!(": {own} "))),
    );
    ensure!(!named.is_empty(), "the refusal names none of its options: {error}");
    Ok(format!("refused for {}", Vec::from_iter(named).join(", ")))
}
