//! What an interface can timestamp, and switching that on.

use std::io;

use libc::{
    HWTSTAMP_FILTER_ALL, HWTSTAMP_FILTER_PTP_V2_EVENT, HWTSTAMP_FILTER_PTP_V2_L2_EVENT,
    HWTSTAMP_FILTER_PTP_V2_L4_EVENT, HWTSTAMP_TX_ON,
};

use crate::{Transport, sys};

const HARDWARE: u32 = libc::SOF_TIMESTAMPING_TX_HARDWARE
    | libc::SOF_TIMESTAMPING_RX_HARDWARE
    | libc::SOF_TIMESTAMPING_RAW_HARDWARE;

/// An interface's hardware timestamps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HardwareStamping {
    interface: String,
    /// The N of the `/dev/ptpN` that they come from.
    pub phc: u32,
    /// The receive filters that would do, and that the driver has. The best is first.
    filters: Vec<u32>,
}

impl HardwareStamping {
    /// What the interface offers, if that is enough for two-step PTP over `transport`.
    pub fn discover(interface: &str, transport: Transport) -> Option<Self> {
        let info = sys::stamping_abilities(interface).ok()?;
        let can_stamp = info.timestamping & HARDWARE == HARDWARE
            && info.transmit_types & 1 << HWTSTAMP_TX_ON != 0;
        let (phc, filters) =
            (info.phc_index.try_into().ok()?, filters(info.receive_filters, transport));
        (can_stamp && !filters.is_empty()).then(|| Self {
            interface: interface.into(),
            phc,
            filters,
        })
    }

    /// Switches them on, keeping a wider filter that another program may count on. What a driver
    /// reports may be only what it was last told, so it is told again in any case.
    pub fn enable(&self) -> io::Result<()> {
        let will_do =
            |(transmit, filter)| transmit == HWTSTAMP_TX_ON && self.filters.contains(&filter);
        let present = sys::stamping_config(&self.interface, None).unwrap_or_default();
        let filter = if self.filters.contains(&present.1) { present.1 } else { self.filters[0] };
        let granted = sys::stamping_config(&self.interface, Some((HWTSTAMP_TX_ON, filter)));
        // Without the capability, it is enough that someone else has switched them on.
        match granted
            .or_else(|error| Some(present).filter(|present| will_do(*present)).ok_or(error))?
        {
            // A driver may answer with a wider filter than any that it lists.
            (HWTSTAMP_TX_ON, libc::HWTSTAMP_FILTER_SOME | HWTSTAMP_FILTER_ALL) => Ok(()),
            granted if will_do(granted) => Ok(()),
            _ => Err(io::Error::other("the driver does not grant what it offers")),
        }
    }
}

/// Whether the interface's driver says that it stamps the frames that it sends.
pub fn has_software_transmit_stamps(interface: &str) -> bool {
    sys::stamping_abilities(interface)
        .is_ok_and(|info| info.timestamping & libc::SOF_TIMESTAMPING_TX_SOFTWARE != 0)
}

/// Stamping every frame comes last: hardware with one timestamp register then misses ours.
fn filters(offered: u32, transport: Transport) -> Vec<u32> {
    let narrow = match transport {
        Transport::Ethernet => HWTSTAMP_FILTER_PTP_V2_L2_EVENT,
        Transport::Udp4 | Transport::Udp6 => HWTSTAMP_FILTER_PTP_V2_L4_EVENT,
    };
    let wanted = [HWTSTAMP_FILTER_PTP_V2_EVENT, narrow, HWTSTAMP_FILTER_ALL];
    wanted.into_iter().filter(|filter| offered & 1 << filter != 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_filter_that_covers_the_transport_is_chosen() {
        let best = |offered: &[u32], transport| {
            filters(offered.iter().map(|filter| 1 << filter).sum(), transport).first().copied()
        };
        let (all, events, layer_2) =
            (HWTSTAMP_FILTER_ALL, HWTSTAMP_FILTER_PTP_V2_EVENT, HWTSTAMP_FILTER_PTP_V2_L2_EVENT);
        assert_eq!(best(&[all, events], Transport::Ethernet), Some(events));
        assert_eq!(best(&[all, layer_2], Transport::Ethernet), Some(layer_2));
        assert_eq!(best(&[all, layer_2], Transport::Udp4), Some(all));
        assert_eq!(best(&[layer_2, libc::HWTSTAMP_FILTER_PTP_V2_SYNC], Transport::Udp6), None);
    }
}
