//! A PTP message with its addresses, whichever transport carries it.

use std::fmt;
use std::net::IpAddr;

use pnet::packet::ethernet::EtherTypes;

use crate::ethernet::{
    ETHERTYPE_PTP, Frame, MacAddr, PEER_DELAY_MULTICAST, PRIMARY_MULTICAST, Vlan,
};
use crate::link_local;

/// An address on either kind of network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Endpoint {
    /// On layer 2.
    Ethernet(MacAddr),
    /// On UDP. The port follows from the type of the message.
    Ip(IpAddr),
}

impl Endpoint {
    /// Whether it names one station, so that an answer may go there.
    pub fn is_unicast(self) -> bool {
        match self {
            Self::Ethernet(mac) => mac.is_unicast(),
            Self::Ip(IpAddr::V4(ip)) if ip.is_broadcast() => false,
            Self::Ip(ip) => !ip.is_multicast() && !ip.is_unspecified(),
        }
    }
}

impl From<MacAddr> for Endpoint {
    fn from(mac: MacAddr) -> Self {
        Self::Ethernet(mac)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ethernet(mac) => mac.fmt(f),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}

/// Whom a message is for. Each transport has its own addresses for the two groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Destination {
    /// Every clock of the network.
    Primary,
    /// The other end of one link.
    PeerDelay,
    /// One station, or a group that is not one of PTP's two.
    Other(Endpoint),
}

impl Destination {
    /// Whether it names a group.
    pub fn is_multicast(self) -> bool {
        match self {
            Self::Primary | Self::PeerDelay => true,
            Self::Other(Endpoint::Ethernet(mac)) => mac.is_multicast(),
            Self::Other(Endpoint::Ip(ip)) => ip.is_multicast(),
        }
    }

    /// Its address on layer 2, unless it is an IP address.
    pub fn mac(self) -> Option<MacAddr> {
        match self {
            Self::Primary => Some(PRIMARY_MULTICAST),
            Self::PeerDelay => Some(PEER_DELAY_MULTICAST),
            Self::Other(Endpoint::Ethernet(mac)) => Some(mac),
            Self::Other(Endpoint::Ip(_)) => None,
        }
    }
}

impl From<MacAddr> for Destination {
    fn from(mac: MacAddr) -> Self {
        match mac {
            PRIMARY_MULTICAST => Self::Primary,
            PEER_DELAY_MULTICAST => Self::PeerDelay,
            other => Self::Other(Endpoint::Ethernet(other)),
        }
    }
}

/// A message in a frame or in a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// Its sender on this link.
    pub source: Endpoint,
    /// Its receiver.
    pub destination: Destination,
    /// Its tag.
    pub vlan: Option<Vlan>,
    /// The message, and any padding or trailer after it.
    pub payload: &'a [u8],
    /// Within its frame it is a link-local IPv6 datagram.
    pub is_link_local: bool,
}

impl<'a> Packet<'a> {
    /// One without a tag.
    pub fn new(source: Endpoint, destination: Destination, payload: &'a [u8]) -> Self {
        Self { source, destination, vlan: None, payload, is_link_local: false }
    }

    /// Reads a frame that has a message: bare, or as a link-local datagram for one station or for all.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (frame, ethertype) = Frame::decode_any(bytes).ok()?;
        if ethertype == ETHERTYPE_PTP {
            return Some(frame.into());
        }
        // One for the group's own address belongs to a network that runs PTP over UDP.
        let is_ours = frame.destination.is_unicast() || frame.destination.is_broadcast();
        let payload = link_local::unwrap(frame.payload)
            .filter(|_| is_ours && ethertype == EtherTypes::Ipv6.0)?;
        Some(Self { payload, is_link_local: true, ..frame.into() })
    }

    /// The bytes of its frame, unless it has an IP address.
    pub fn encode(&self) -> Option<Vec<u8>> {
        let frame = self.frame()?;
        Some(match self.is_link_local {
            true => Frame { payload: &link_local::wrap(frame.source, frame.payload), ..frame }
                .encode_as(EtherTypes::Ipv6),
            false => frame.encode(),
        })
    }

    /// The same with this tag.
    pub fn tagged(self, vlan: Option<Vlan>) -> Self {
        Self { vlan, ..self }
    }

    /// It as a frame, unless it has an IP address.
    pub fn frame(&self) -> Option<Frame<'a>> {
        let Endpoint::Ethernet(source) = self.source else { return None };
        let (destination, vlan, payload) = (self.destination.mac()?, self.vlan, self.payload);
        Some(Frame { destination, source, vlan, payload })
    }
}

impl<'a> From<Frame<'a>> for Packet<'a> {
    fn from(Frame { destination, source, vlan, payload }: Frame<'a>) -> Self {
        Self::new(source.into(), destination.into(), payload).tagged(vlan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_local_datagram_is_read_back_unless_it_is_cut_or_for_the_group() {
        let station = MacAddr(2, 0, 0, 0, 0, 1);
        let bytes = |to: MacAddr| {
            let packet = Packet::new(station.into(), to.into(), &[2, 2, 0, 0]);
            let tag = Some(Vlan { id: 5, priority: 4 });
            Packet { is_link_local: true, ..packet.tagged(tag) }.encode().unwrap()
        };
        for whole in [station, MacAddr::broadcast()].map(bytes) {
            let read = Packet::decode(&whole).unwrap();
            assert_eq!((read.payload, read.is_link_local), (&[2, 2, 0, 0, 0, 0][..], true));
            assert!((0..66).all(|length| Packet::decode(&whole[..length]).is_none()));
        }
        assert_eq!(Packet::decode(&bytes(MacAddr(0x33, 0x33, 0, 0, 0, 0x6b))), None);
    }
}
