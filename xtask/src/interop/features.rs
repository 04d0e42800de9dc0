//! Each plain feature against ptp4l, in both directions and through a failover.
//!
//! Two grandmasters feed a boundary clock, and that feeds a slave. Either the boundary clock is ours, or
//! the other three are. So both programs are master, slave, client and server of each other.

use anyhow::{Result, ensure};

use super::twins::{AHEAD, AHEAD_NS, Place, WRONG, addresses};
use crate::network::veth;

/// With software timestamps ptp4l sends the system clock as it is, even under a master's PTP timescale.
const UTC_AS_TAI_NS: i64 = 37_000_000_000;

pub(super) struct Feature {
    pub(super) name: &'static str,
    options: &'static str,
    /// The kind of address by which masters are asked, as ptp4l calls it and as an index of [`addresses`].
    unicast: Option<(&'static str, usize)>,
    pmc: &'static str,
    /// A filter for tshark that only this feature's messages match.
    sign: &'static str,
}

const NEGOTIATED: &str = "ptp.v2.messagetype == 0 && ptp.v2.flags.unicast == 1";
const HYBRID: &str = "ptp.v2.messagetype == 9 && ptp.v2.flags.unicast == 1";

#[rustfmt::skip]
pub(super) const FEATURES: [Feature; 10] = [
    Feature { name: "boundary-e2e", options: "", unicast: None, pmc: "", sign: "ptp.v2.an.localstepsremoved == 1" },
    Feature { name: "boundary-p2p", options: "network_transport L2;delay_mechanism P2P;path_trace_enabled 1", unicast: None, pmc: "", sign: "ptp.v2.an.pathsequence" },
    Feature { name: "hybrid-udp4", options: "hybrid_e2e 1", unicast: None, pmc: "", sign: HYBRID },
    Feature { name: "hybrid-l2", options: "hybrid_e2e 1;network_transport L2", unicast: None, pmc: "", sign: HYBRID },
    Feature { name: "unicast-udp4", options: "", unicast: Some(("UDPv4", 0)), pmc: "", sign: NEGOTIATED },
    Feature { name: "unicast-udp6", options: "network_transport UDPv6", unicast: Some(("UDPv6", 1)), pmc: "", sign: NEGOTIATED },
    Feature { name: "unicast-l2", options: "network_transport L2", unicast: Some(("L2", 2)), pmc: "", sign: NEGOTIATED },
    Feature {
        name: "g.8275.1",
        options: "dataset_comparison G.8275.x;domainNumber 24;network_transport L2;ptp_dst_mac 01:80:C2:00:00:0E;\
            logAnnounceInterval -3;logSyncInterval -4;logMinDelayReqInterval -4",
        unicast: None, pmc: "-d 24", sign: "ptp.v2.domainnumber == 24 && eth.dst == 01:80:c2:00:00:0e",
    },
    Feature { name: "g.8275.2", options: "dataset_comparison G.8275.x;domainNumber 44", unicast: Some(("UDPv4", 0)), pmc: "-d 44", sign: NEGOTIATED },
    Feature {
        name: "802.1as",
        options: "transportSpecific 1;network_transport L2;delay_mechanism P2P;ptp_dst_mac 01:80:C2:00:00:0E;\
            follow_up_info 1;path_trace_enabled 1;assume_two_step 1;syncReceiptTimeout 8",
        unicast: None, pmc: "-t 1", sign: "ptp.as.fu.cumulativeScaledRateOffset",
    },
];

impl Feature {
    /// A node's configuration. Its first ports ask these stations for unicast, if the feature has that.
    fn config(&self, own: &str, masters: &[(u8, u8)]) -> String {
        let mut text = format!(
            "[global];logSyncInterval -3;logAnnounceInterval 0;logMinDelayReqInterval -3;{};",
            self.options
        );
        let Some((kind, index)) = self.unicast else { return (text + own).replace(';', "\n") };
        text +=
            "hybrid_e2e 1;unicast_listen 1;inhibit_multicast_service 1;unicast_req_duration 10;";
        text += own;
        for (port, &(link, station)) in masters.iter().enumerate() {
            let (id, address) = (port + 1, &addresses(link, station)[index]);
            text += &format!(
                ";[unicast_master_table];table_id {id};logQueryInterval 0;{kind} {address};[eth{port}];unicast_master_table {id}"
            );
        }
        text.replace(';', "\n")
    }

    pub(super) fn check(&self, is_middle_ours: bool) -> Result<String> {
        [("a", "in-a"), ("b", "in-b"), ("out", "end")]
            .into_iter()
            .try_for_each(|(a, b)| veth(a, b))?;
        let [best, spare, end] =
            [("a", 1, 1), ("b", 2, 1), ("end", 3, 2)].map(|own| Place::new(&[own]));
        let (best, spare, end) = (best?, spare?, end?);
        let middle = Place::new(&[("in-a", 1, 2), ("in-b", 2, 2), ("out", 3, 1)])?;
        let dumpcap = middle.capture()?;
        // The telecom election must go by the port's local priority, against priority1.
        let (first, second, ports) = match self.options.contains("G.8275") {
            true => ("priority1 200", "priority1 1", ";[eth0];G.8275.portDS.localPriority 1"),
            false => ("priority1 1", "priority1 2", ""),
        };
        let others = |settings| (!is_middle_ours).then_some(settings);
        let grandmaster = |priority| self.config(&format!("masterOnly 1;{priority}"), &[]);
        let (a, _b) = (
            best.start(&grandmaster(first), others(AHEAD))?,
            spare.start(&grandmaster(second), others(AHEAD))?,
        );
        let config = self.config(&format!("priority2 200{ports}"), &[(1, 1), (2, 1)]);
        let mut boundary = middle.start(&config, is_middle_ours.then_some(WRONG))?;
        let mut slave =
            end.start(&self.config("slaveOnly 1", &[(3, 1)]), others("clock.steer=none"))?;
        let mut look = |link| {
            let grandmaster = &addresses(link, 1)[2];
            let expected = if is_middle_ours { [0, 0] } else { [-AHEAD_NS, UTC_AS_TAI_NS] };
            boundary.follows(self.pmc, grandmaster, expected[0])?;
            slave.follows(self.pmc, grandmaster, expected[1])
        };
        let before = look(1)?;
        drop(a);
        let after = look(2)?;
        let steps = slave.get(self.pmc, "CURRENT_DATA_SET")?.remove("stepsRemoved");
        ensure!(steps.as_deref() == Some("2"), "the slave's stepsRemoved is {steps:?}");
        Ok(format!(
            "{before}, and after the failover {after}; {}",
            middle.judge(dumpcap, self.sign)?
        ))
    }
}
