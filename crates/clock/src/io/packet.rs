//! Messages on their way in and out, with their addresses.

use super::passage::{Passage, Way};
use super::ticket::Ticketing;
use super::token::Token;
use crate::base::*;

/// A message to send, on whichever transport its port has.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outgoing {
    /// Where.
    pub port: usize,
    /// The port's own address on layer 2.
    pub source: MacAddr,
    /// Whom it is for.
    pub destination: Destination,
    /// Its tag on layer 2.
    pub vlan: Option<Vlan>,
    /// The message.
    pub payload: Vec<u8>,
    /// If present, return it with the transmit timestamp; or drop it if none comes.
    pub token: Option<Token>,
    pub(crate) is_link_local: bool,
    pub(crate) is_for_stranger: bool,
}

impl Outgoing {
    /// Whether anyone could have caused it, so that it should wait behind all others.
    pub fn is_for_stranger(&self) -> bool {
        self.is_for_stranger
    }

    /// The message with its addresses.
    pub fn packet(&self) -> Packet<'_> {
        let mut packet = Packet::new(self.source.into(), self.destination, &self.payload);
        packet.is_link_local = self.is_link_local;
        packet.tagged(self.vlan)
    }
}

/// A frame to send.
#[derive(Debug)]
pub struct Transmit {
    /// Where.
    pub port: usize,
    /// From the destination address on, with any VLAN tag.
    pub frame: Vec<u8>,
    /// If present, return it with the frame's transmit timestamp; or drop it if none comes.
    pub token: Option<Token>,
}

/// A datagram to send on the second network.
#[derive(Debug)]
pub struct Datagram {
    /// Where.
    pub to: SocketAddr,
    /// Its payload.
    pub bytes: Vec<u8>,
}

/// How a message is addressed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub(crate) destination: Destination,
    pub(crate) vlan: Option<Vlan>,
    pub(crate) is_link_local: bool,
    pub(crate) ticketing: Ticketing,
}

/// Whom a datagram is for, as far as its ticket goes.
#[derive(Clone, Copy)]
pub(crate) enum Addressee {
    Clock(ClockIdentity),
    /// Whoever has sent the datagram that is being dealt with.
    Sender,
    /// One who has only claimed to be this clock, with this hello.
    Claimant(ClockIdentity, Hello),
}

/// A message that has come in on a port.
pub(crate) struct Incoming {
    pub(crate) port: usize,
    pub(crate) sender: Endpoint,
    pub(crate) envelope: Envelope,
    pub(crate) message: Message,
    pub(crate) received: Option<Reading>,
    /// What it had in the ticket's place.
    pub(crate) ticket: u32,
}

impl Incoming {
    /// How its answer goes. `is_known` says that its ticket was good.
    pub(crate) fn passage_back(&self, is_known: bool) -> Passage {
        Passage { way: self.way_back(), ticketing: Ticketing::Answer { to: self.ticket, is_known } }
    }

    /// Its sender, if it says that it is unicast. A datagram shows that in no other way.
    pub(crate) fn unicast_sender(&self) -> Option<Endpoint> {
        let is_unicast = self.message.header.flags.contains(Flags::UNICAST);
        Some(self.sender).filter(|own| is_unicast && own.is_unicast())
    }

    /// The way to its sender, unless it came to one of PTP's groups.
    pub(crate) fn way_back(&self) -> Option<Way> {
        let Envelope { destination, is_link_local, .. } = self.envelope;
        let station @ Endpoint::Ethernet(_) = self.sender else { return None };
        let is_for_us_alone = is_link_local || !destination.is_multicast();
        (is_for_us_alone && station.is_unicast()).then_some(Way { station, is_link_local })
    }
}
