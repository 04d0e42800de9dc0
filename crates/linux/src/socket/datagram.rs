//! Ordinary UDP and TCP sockets: the second network's, and NTP's with kernel timestamps.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;

use socket2::{Domain, SockRef, Socket, Type};

use super::{Receiver, Stamp, Stamping};
use crate::host::{Converter, Mark};
use crate::{HostReading, sys};

/// It binds even if no interface has the address yet, as with WiFi at boot.
fn unbound(address: SocketAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind.nonblocking(), None)?;
    if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
    Ok(socket)
}

/// A UDP socket that does not block, and may broadcast. At a multicast address it joins that group.
pub fn datagram_socket(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = unbound(address, Type::DGRAM)?;
    socket.set_broadcast(true)?;
    socket.bind(&address.into())?;
    match address {
        _ if !address.ip().is_multicast() => {}
        SocketAddr::V4(group) => socket.join_multicast_v4(group.ip(), &Ipv4Addr::UNSPECIFIED)?,
        SocketAddr::V6(group) => socket.join_multicast_v6(group.ip(), group.scope_id())?,
    }
    Ok(socket.into())
}

/// A TCP listener that does not block, and can take over from one that has just ended.
pub fn stream_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = unbound(address, Type::STREAM)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    Ok(socket.into())
}

/// What the kernel says of a datagram.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Envelope {
    /// How much of it was read.
    pub length: usize,
    /// Its sender.
    pub from: SocketAddr,
    /// When it came. Absent if the system clock was stepped while it waited.
    pub received: Option<HostReading>,
    local: Option<IpAddr>,
}

/// A UDP socket with the kernel's receive timestamps.
#[derive(Debug)]
pub struct TimedSocket(Receiver);

fn ask_for_envelopes(socket: &UdpSocket) -> io::Result<()> {
    let flags = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
    sys::set_option(socket.as_fd(), libc::SOL_SOCKET, sys::SO_TIMESTAMPING_NEW, flags)?;
    let (level, name) = match socket.local_addr()? {
        own if !own.ip().is_unspecified() => return Ok(()),
        SocketAddr::V4(_) => (libc::SOL_IP, libc::IP_PKTINFO),
        SocketAddr::V6(_) => (libc::SOL_IPV6, libc::IPV6_RECVPKTINFO),
    };
    sys::set_option::<libc::c_int>(socket.as_fd(), level, name, 1)
}

impl TimedSocket {
    /// From a [`datagram_socket`], on the runtime that is to use it.
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        ask_for_envelopes(&socket)?;
        Receiver::new(socket.into(), Stamping::Software).map(Self)
    }

    /// Waits for a datagram.
    pub async fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Envelope> {
        let (length, ancillary, timing) = self.0.receive_into(buffer).await?;
        let received = timing.stamp().and_then(Stamp::host);
        let from = ancillary.sender.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Envelope { length, from, received, local: ancillary.local })
    }

    /// Sends a datagram. It never waits.
    pub fn send(&self, bytes: &[u8], to: SocketAddr) -> io::Result<()> {
        SockRef::from(&self.0.socket()).send_to(bytes, &to.into()).map(drop)
    }
}

/// The same for a server with a thread of its own, which needs no event loop and takes requests in batches.
#[derive(Debug)]
pub struct ServerSocket {
    socket: UdpSocket,
    converter: Converter,
    /// From before every datagram that is in the queue.
    drained: Mark,
}

impl ServerSocket {
    /// From a [`datagram_socket`].
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        ask_for_envelopes(&socket)?;
        let flags = libc::SOF_TIMESTAMPING_RX_SOFTWARE
            | libc::SOF_TIMESTAMPING_SOFTWARE
            | libc::SOF_TIMESTAMPING_OPT_TSONLY;
        sys::set_option(socket.as_fd(), libc::SOL_SOCKET, sys::SO_TIMESTAMPING_NEW, flags)?;
        socket.set_nonblocking(false)?;
        Ok(Self { socket, converter: Converter::new(), drained: Mark::now() })
    }

    /// Waits for a datagram, and takes as many more as have come and fit.
    pub fn receive<const N: usize>(
        &mut self,
        buffers: [&mut [u8]; N],
    ) -> io::Result<[Option<Envelope>; N]> {
        let before = Mark::now();
        let (batch, now) =
            (sys::receive_many(self.socket.as_fd(), buffers, libc::MSG_WAITFORONE)?, Mark::now());
        let drained = if batch.iter().all(Option::is_some) {
            self.drained
        } else {
            std::mem::replace(&mut self.drained, before)
        };
        Ok(batch.map(|one| {
            let (length, ancillary) = one?;
            let received =
                ancillary.software.and_then(|stamp| self.converter.convert(stamp, &drained, &now));
            Some(Envelope { length, from: ancillary.sender?, received, local: ancillary.local })
        }))
    }

    /// Sends back from the address that was asked, since a host may have several. It never waits.
    pub fn reply(&self, bytes: &[u8], to: &Envelope) -> io::Result<()> {
        self.send(bytes, to, 0)
    }

    /// The same, and returns a moment no later than its departure. That is the kernel's timestamp,
    /// unless the reply has had to queue.
    pub fn reply_timed(&mut self, bytes: &[u8], to: &Envelope) -> io::Result<HostReading> {
        let before = Mark::now();
        self.send(bytes, to, libc::SOF_TIMESTAMPING_TX_SOFTWARE)?;
        // Timestamps come in order, so the first since `before` is this one's or an earlier one's.
        let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
        let reports = std::iter::from_fn(|| sys::receive(self.socket.as_fd(), &mut [], flags).ok());
        let stamp =
            reports.filter_map(|own| own.1.software).find(|own| *own >= before.reading.system);
        let sent = stamp.and_then(|own| self.converter.convert(own, &before, &Mark::now()));
        Ok(sent.unwrap_or(before.reading))
    }

    fn send(&self, bytes: &[u8], to: &Envelope, timestamping: u32) -> io::Result<()> {
        sys::send(
            self.socket.as_fd(),
            sys::Destination::Reply { to: to.from, from: to.local },
            bytes,
            timestamping,
        )
    }
}
