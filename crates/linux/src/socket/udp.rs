//! PTP over UDP, to its groups or to one host.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, OwnedFd};

use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};
use vouchtime_wire::{Destination, Endpoint, Packet};

use super::{SocketOptions, Transport};
use crate::{Interface, sys};

pub(super) const EVENT_PORT: u16 = 319;
const GENERAL_PORT: u16 = 320;
/// The groups of all messages but peer delay, and of peer delay.
const GROUPS_4: [Ipv4Addr; 2] = [Ipv4Addr::new(224, 0, 1, 129), Ipv4Addr::new(224, 0, 0, 107)];
const GROUPS_6: [Ipv6Addr; 2] =
    [Ipv6Addr::new(0xff0e, 0, 0, 0, 0, 0, 0, 0x181), Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x6b)];

/// The sockets for event messages and for general ones.
pub(super) fn sockets(interface: &Interface, options: SocketOptions) -> io::Result<[OwnedFd; 2]> {
    let (index, is_v6) = (interface.index, options.transport == Transport::Udp6);
    let class = u32::from(options.dscp) << 2;
    let open = |port: u16| -> io::Result<OwnedFd> {
        let any: IpAddr =
            if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let address = SocketAddr::new(any, port);
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        // For a server of many. The kernel gives as much of these as net.core.rmem_max and wmem_max allow.
        socket.set_recv_buffer_size(1 << 20)?;
        socket.set_send_buffer_size(4 << 20)?;
        socket.bind_device(Some(interface.name.as_bytes()))?;
        sys::set_option(
            socket.as_fd(),
            libc::SOL_SOCKET,
            sys::SO_TIMESTAMPING_NEW,
            options.stamping.socket_flags() | libc::SOF_TIMESTAMPING_OPT_TSONLY,
        )?;
        if is_v6 {
            socket.set_only_v6(true)?;
            socket.set_tclass_v6(class)?;
            socket.set_multicast_hops_v6(options.multicast_ttl.into())?;
            socket.set_multicast_loop_v6(false)?;
            GROUPS_6.iter().try_for_each(|group| socket.join_multicast_v6(group, index))?;
        } else {
            socket.set_tos_v4(class)?;
            socket.set_multicast_ttl_v4(options.multicast_ttl.into())?;
            socket.set_multicast_loop_v4(false)?;
            let on = InterfaceIndexOrAddress::Index(index);
            GROUPS_4.iter().try_for_each(|group| socket.join_multicast_v4_n(group, &on))?;
        }
        socket.bind(&address.into())?;
        Ok(socket.into())
    };
    Ok([open(EVENT_PORT)?, open(GENERAL_PORT)?])
}

impl Transport {
    /// An interface's first address for this transport, or the unspecified one. Ethernet has none.
    pub fn address_on(self, interface: &str) -> Option<IpAddr> {
        let any: IpAddr = match self {
            Self::Udp4 => Ipv4Addr::UNSPECIFIED.into(),
            Self::Udp6 => Ipv6Addr::UNSPECIFIED.into(),
            _ => return None,
        };
        let all = nix::ifaddrs::getifaddrs().into_iter().flatten();
        let found = all.filter(|own| own.interface_name == interface).find_map(|own| {
            match (own.address?, any) {
                (own, IpAddr::V4(_)) => Some(own.as_sockaddr_in()?.ip().into()),
                (own, IpAddr::V6(_)) => Some(own.as_sockaddr_in6()?.ip().into()),
            }
        });
        Some(found.unwrap_or(any))
    }
}

/// Where a message goes, and its datagram.
pub(super) fn datagram(
    packet: &Packet<'_>,
    transport: Transport,
    index: u32,
) -> (SocketAddr, Vec<u8>) {
    let is_event = packet.payload.first().is_some_and(|kind| kind & 0x08 == 0);
    let port = if is_event { EVENT_PORT } else { GENERAL_PORT };
    let group = usize::from(packet.destination == Destination::PeerDelay);
    let address = match (packet.destination, transport) {
        (Destination::Other(Endpoint::Ip(address)), _) => address,
        (_, Transport::Udp6) => GROUPS_6[group].into(),
        _ => GROUPS_4[group].into(),
    };
    match address {
        IpAddr::V4(address) => ((address, port).into(), packet.payload.to_vec()),
        // Two more bytes, with which hardware that changes the message can keep its checksum.
        IpAddr::V6(address) => {
            (SocketAddrV6::new(address, port, 0, index).into(), [packet.payload, &[0; 2]].concat())
        }
    }
}

#[cfg(test)]
mod tests {
    use vouchtime_wire::MacAddr;

    use super::*;

    #[test]
    fn a_message_goes_to_its_group_or_its_station_and_to_the_port_of_its_type() {
        let to = |destination, kind: u8, transport| {
            let payload = [kind];
            let packet = Packet::new(Endpoint::Ethernet(MacAddr::zero()), destination, &payload);
            datagram(&packet, transport, 3).0.to_string()
        };
        let station = Destination::Other(Endpoint::Ip([10, 0, 0, 7].into()));
        assert_eq!(to(Destination::Primary, 0, Transport::Udp4), "224.0.1.129:319");
        assert_eq!(to(Destination::PeerDelay, 10, Transport::Udp6), "[ff02::6b%3]:320");
        assert_eq!(to(station, 9, Transport::Udp4), "10.0.0.7:320");
    }
}
