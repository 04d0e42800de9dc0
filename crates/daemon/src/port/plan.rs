//! What the configuration says of a port.

use anyhow::anyhow;
use vouchtime_auth::Role;
use vouchtime_linux::{Stamping, Transport};
use vouchtime_wire::{MacAddr, Span};

use crate::setup::setcap;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) role: Role,
    pub(crate) interface: String,
    /// For people: the interface, and the peer if there is one.
    pub(crate) label: String,
    pub(crate) address: Option<MacAddr>,
    pub(crate) transport: Transport,
    pub(crate) vlan: u16,
    /// Absent for the best that works.
    pub(crate) stamping: Option<Stamping>,
    pub(crate) allows_hardware: bool,
    /// Its PHC may not be the one that carries the node's time, since its link is not to matter.
    pub(crate) only_follows: bool,
    pub(crate) steers_hardware: bool,
    /// How wrong its hardware timestamps can be, beyond what the core is told.
    pub(crate) hardware_error: Span,
    /// Whether its hardware writes into the event messages that it sends, if the driver is not to say.
    pub(crate) overwrites: Option<bool>,
}

impl Plan {
    pub(crate) fn lacks_capability(&self) -> anyhow::Error {
        let capability = if self.transport == Transport::Ethernet {
            "CAP_NET_RAW"
        } else {
            "CAP_NET_BIND_SERVICE"
        };
        anyhow!(
            "a socket on {} needs the capability {capability}: run `{}`",
            self.interface,
            setcap(self.role)
        )
    }
}
