//! How a message is to leave a port.

use super::ticket::Ticketing;
use crate::base::*;

/// How to reach one station, where PTP's groups do not lead or are not wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Way {
    pub(crate) station: Endpoint,
    /// In an IPv6 datagram, and not as PTP over Ethernet.
    pub(crate) is_link_local: bool,
}

impl Way {
    /// By the port's own transport.
    pub(crate) fn to(station: impl Into<Endpoint>) -> Self {
        Self { station: station.into(), is_link_local: false }
    }
}

/// How a message is to go: to its group unless there is a way, and with which ticket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Passage {
    pub(crate) way: Option<Way>,
    pub(crate) ticketing: Ticketing,
}

impl From<Option<Way>> for Passage {
    fn from(way: Option<Way>) -> Self {
        Self { way, ticketing: Ticketing::Next }
    }
}
