//! The choices that a port's sockets are opened with: the transport, and what takes the timestamps.

use vouchtime_wire::MacAddr;

/// What carries the messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Layer 2.
    #[default]
    Ethernet,
    /// UDP over IPv4.
    Udp4,
    /// UDP over IPv6.
    Udp6,
}

/// What takes a port's timestamps, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stamping {
    /// The interface's own clock.
    Hardware,
    /// The kernel.
    Software,
    /// The kernel for frames that arrive, and a reading of the clock for those that leave.
    ClockRead,
}

impl Stamping {
    /// The flags that have received frames stamped, and the stamps of both directions reported.
    pub(super) fn socket_flags(self) -> u32 {
        let software = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
        match self {
            // The kernel's own note of a frame is what its hardware timestamp is checked against.
            Self::Hardware => {
                software | libc::SOF_TIMESTAMPING_RX_HARDWARE | libc::SOF_TIMESTAMPING_RAW_HARDWARE
            }
            // A PHY that stamps every event message would otherwise take the software one's place.
            _ => software | libc::SOF_TIMESTAMPING_OPT_TX_SWHW,
        }
    }
}

/// How to open a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SocketOptions {
    /// What carries the messages.
    pub transport: Transport,
    /// What stamps them. Hardware must have been enabled.
    pub stamping: Stamping,
    /// An address to receive on beside the interface's own.
    pub address: Option<MacAddr>,
    /// The one station whose frames are received, on layer 2.
    pub peer: Option<MacAddr>,
    /// The interface adds the VLAN tag itself, so ours is taken out.
    pub is_tagging: bool,
    /// The frames have a VLAN that the interface has not been told of. Intel's drivers filter those
    /// out unless the interface is promiscuous, so it is while the port is open.
    pub has_unknown_vlan: bool,
    /// The DSCP of its datagrams.
    pub dscp: u8,
    /// The hop limit of those that go to a group. With 1 they pass no router.
    pub multicast_ttl: u8,
}

impl SocketOptions {
    /// With no further address, on an interface that tags nothing.
    pub fn new(transport: Transport, stamping: Stamping) -> Self {
        Self {
            transport,
            stamping,
            address: None,
            peer: None,
            is_tagging: false,
            has_unknown_vlan: false,
            dscp: 0,
            multicast_ttl: 1,
        }
    }
}
