//! A port's sockets, with timestamps. Whatever the transport, the caller sees Ethernet frames.

mod datagram;
mod packet;
mod receiver;
mod sender;
mod udp;

use std::io;
use std::os::fd::AsFd;

use vouchtime_wire::{MacAddr, Span};

pub use self::datagram::{Envelope, ServerSocket, TimedSocket, datagram_socket, stream_listener};
pub use self::receiver::{Received, Receiver};
pub use self::sender::Sender;
use crate::{HostReading, Interface};

/// What carries the messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// Layer 2.
    #[default]
    Ethernet,
    /// UDP multicast over IPv4.
    Udp4,
    /// UDP multicast over IPv6.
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
    fn socket_flags(self) -> u32 {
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

/// A frame's timestamp. A port gives only one kind, and never the other in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// On the host's clocks.
    Host(HostReading),
    /// On the interface's clock.
    Hardware(Span),
}

impl Stamp {
    /// The moment on the host's clocks, if it was taken there.
    pub fn host(self) -> Option<HostReading> {
        if let Self::Host(reading) = self { Some(reading) } else { None }
    }
}

/// A hardware timestamp, with the host's own note of its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HardwareStamp {
    /// On the interface's clock.
    pub time: Span,
    /// On `CLOCK_MONOTONIC_RAW`: after the frame arrived, or before it left.
    pub seen: Span,
    /// Which of the two.
    pub is_arrival: bool,
}

impl HardwareStamp {
    /// Of a frame that the host had by `seen`.
    pub fn arrival(time: Span, seen: Span) -> Self {
        Self { time, seen, is_arrival: true }
    }

    /// Of a frame that the host sent after `seen`.
    pub fn departure(time: Span, seen: Span) -> Self {
        Self { time, seen, is_arrival: false }
    }
}

/// A frame's timestamp, or why it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// On the host's clocks.
    Host(HostReading),
    /// On the interface's clock.
    Hardware(HardwareStamp),
    /// The system clock was stepped while the frame waited.
    Overtaken,
    /// None was taken.
    Missing,
}

impl Timing {
    fn stamp(self) -> Option<Stamp> {
        match self {
            Self::Host(reading) => Some(Stamp::Host(reading)),
            Self::Hardware(stamp) => Some(Stamp::Hardware(stamp.time)),
            Self::Overtaken | Self::Missing => None,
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
    /// The interface adds the VLAN tag itself, so ours is taken out.
    pub is_tagging: bool,
    /// The frames have a VLAN that the interface has not been told of. Intel's drivers filter those
    /// out unless the interface is promiscuous, so it is while the port is open.
    pub has_unknown_vlan: bool,
}

impl SocketOptions {
    /// With no further address, on an interface that tags nothing.
    pub fn new(transport: Transport, stamping: Stamping) -> Self {
        Self { transport, stamping, address: None, is_tagging: false, has_unknown_vlan: false }
    }

    /// Opens a port. UDP has two receivers: one for event messages, and one for the rest.
    pub fn open<T>(self, interface: &Interface) -> io::Result<(Vec<Receiver>, Sender<T>)> {
        if self.transport == Transport::Ethernet {
            let socket = packet::listening(interface.index, self.stamping, self.address, false)?;
            if self.has_unknown_vlan {
                packet::take_all(socket.as_fd(), interface.index)?;
            }
            return Ok((
                vec![Receiver::new(socket, self.stamping)?],
                Sender::on_link(interface, self)?,
            ));
        }
        let [event, general] = udp::sockets(interface, self)?;
        let receivers =
            [event.try_clone()?, general.try_clone()?].map(|fd| Receiver::new(fd, self.stamping));
        Ok((
            receivers.into_iter().collect::<io::Result<_>>()?,
            Sender::new(event, Some(general), interface, self)?,
        ))
    }
}
