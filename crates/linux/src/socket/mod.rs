//! A port's sockets, with timestamps. They carry PTP on layer 2, or over UDP.

mod absent;
mod datagram;
mod filter;
mod options;
mod packet;
mod receiver;
mod sender;
mod stamp;
mod udp;

use std::io;
use std::os::fd::AsFd;

pub use self::datagram::{Envelope, ServerSocket, TimedSocket, datagram_socket, stream_listener};
pub use self::filter::Filter;
use self::filter::Wanted;
pub use self::options::{SocketOptions, Stamping, Transport};
pub(crate) use self::packet::take_all;
pub use self::receiver::{Inbound, Received, Receiver};
pub use self::sender::{Sender, is_too_long};
pub use self::stamp::{HardwareStamp, Stamp, Timing};
use crate::Interface;

impl SocketOptions {
    /// The filter of the receiver that [`Self::open`] has made for a port on layer 2.
    pub fn filter(self, receiver: &Receiver) -> io::Result<Filter> {
        Filter::new(receiver.socket(), Wanted::Port(self.peer))
    }

    /// A further receiver for such a port, with a queue of its own. It gets nothing until its filter is set.
    pub fn open_beside(self, interface: &Interface) -> io::Result<(Receiver, Filter)> {
        let wanted = (Wanted::Port(self.peer), 0.0);
        let socket = packet::listening(interface.index, self.stamping, self.address, wanted)?;
        // The kernel gives as much of this as net.core.rmem_max allows.
        socket2::SockRef::from(&socket).set_recv_buffer_size(1 << 20)?;
        let receiver = Receiver::new(socket, self.stamping)?;
        self.filter(&receiver).map(|filter| (receiver, filter))
    }

    /// Opens a port. UDP has two receivers: one for event messages, and one for the rest.
    pub fn open<T>(self, interface: &Interface) -> io::Result<(Vec<Receiver>, Sender<T>)> {
        if self.transport == Transport::Ethernet {
            let socket = packet::listening(
                interface.index,
                self.stamping,
                self.address,
                (Wanted::Port(self.peer), 1.0),
            )?;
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
