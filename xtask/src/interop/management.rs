//! `pmc -u` on the management socket of signed daemons.

use anyhow::{Result, bail};

use crate::command::output_of;
use crate::network::{cable, tool};
use crate::site::Site;

pub(super) fn pmc_reads_signed_daemons() -> Result<String> {
    cable(&[["gm", "tc1-in"], ["tc1-out", "pmu1"]])?;
    let site = Site::usual()?;
    let _chain =
        [site.daemon("gm", "gm", "ptp.priority1=17")?, site.daemon("tc1", "tc1-in tc1-out", "")?];
    let mut slave = site.daemon("pmu1", "pmu1", "")?;
    slave.line_with(r#""state":"slave""#)?;
    #[rustfmt::skip]
    let cases: [(&str, &[&str], &[&str]); 9] = [
        ("gm", &["GET DEFAULT_DATA_SET", "GET GRANDMASTER_SETTINGS_NP"], &["priority1 17 ", "timeSource 0xa0 "]),
        ("gm", &["SET PRIORITY1 1", "GET PRIORITY1"], &["MANAGEMENT_ERROR_STATUS", "priority1 17 "]),
        ("gm", &["GET PORT_STATS_NP"], &["rx_Sync 0 ", "tx_Delay_Req 0 "]),
        ("tc1", &["GET PORT_PROPERTIES_NP"], &["interface tc1-in ", "interface tc1-out ", "timestamping SOFTWARE "]),
        ("pmu1", &["GET TIME_STATUS_NP"], &["gmPresent true "]),
        ("pmu1", &["GET CURRENT_DATA_SET", "GET PARENT_DATA_SET"], &["stepsRemoved 1 ", "grandmasterPriority1 17 "]),
        ("pmu1", &["GET TIME_PROPERTIES_DATA_SET"], &["currentUtcOffset 37 ", "ptpTimescale 1 "]),
        ("pmu1", &["GET PORT_DATA_SET", "GET PORT_DATA_SET_NP"], &["portState SLAVE ", "asCapable 1 "]),
        ("pmu1", &["GET PORT_STATS_NP"], &["tx_Sync 0 ", "tx_Announce 0 "]),
    ];
    for (node, requests, expected) in cases {
        let ask = || {
            let mut pmc = tool("pmc");
            pmc.args(["-u", "-b", "0", "-s"]).arg(site.path(node).join("state/management.sock"));
            let said = output_of(pmc.arg("-i").arg(site.path("pmc")).args(requests))?;
            anyhow::Ok(String::from_iter(said.split_whitespace().flat_map(|word| [word, " "])))
        };
        let has_counted =
            |said: &str| !said.contains(if node == "gm" { "tx_Sync 0 " } else { "rx_Sync 0 " });
        let is_right =
            |said: &String| expected.iter().all(|own| said.contains(own)) && has_counted(said);
        // pmc waits only 100 ms for answers.
        if !(0..20).any(|_| ask().is_ok_and(|said| is_right(&said))) {
            bail!("{requests:?} of {node} should have {expected:?}, and has: {}", ask()?);
        }
    }
    Ok("every role answers, and SET is refused".into())
}
