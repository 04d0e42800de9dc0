//! Where a part puts whatever should happen outside itself. Parts only add to it; the node takes
//! from it. It also has the random generator and the tickets, since to draw one changes those.

use rand::rngs::ChaCha20Rng;

use super::env::Env;
use super::ledger::{Ledger, Place};
use super::packet::{Addressee, Datagram, Envelope, Outgoing};
use super::passage::{Passage, Way};
use super::refusal::Refusal;
use super::ticket::Issuer;
use super::token::{Purpose, Token};
use super::unsigned::Unsigned;
use crate::base::*;
use crate::event::{Event, Notice};

pub(crate) struct Outbox {
    pub(crate) rng: ChaCha20Rng,
    pub(crate) packets: VecDeque<Outgoing>,
    pub(crate) datagrams: VecDeque<(Datagram, Addressee)>,
    /// One for each port, and none in plain PTP.
    pub(crate) issuers: Vec<Issuer>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) unsigned: VecDeque<Unsigned>,
    pub(crate) ledger: Ledger,
}

impl Outbox {
    pub(crate) fn new(rng: ChaCha20Rng) -> Self {
        let (packets, datagrams, events, unsigned, ledger) = Default::default();
        Self { rng, packets, datagrams, issuers: Vec::new(), events, unsigned, ledger }
    }

    /// Sends a message of our own domain.
    pub(crate) fn send(
        &mut self,
        env: &Env,
        port: usize,
        message: &Message,
        purpose: Option<Purpose>,
    ) {
        self.send_by(env, (port, None.into()), message, purpose);
    }

    /// The same, and as unicast if it is `to` one station.
    pub(crate) fn send_to(
        &mut self,
        env: &Env,
        (port, to): (usize, Option<Endpoint>),
        mut message: Message,
        purpose: Option<Purpose>,
    ) {
        message.header.flags = message.header.flags | Flags::UNICAST.when(to.is_some());
        self.send_by(env, (port, to.map(Way::to).into()), &message, purpose);
    }

    /// The same, by a given passage.
    pub(crate) fn send_by(
        &mut self,
        env: &Env,
        (port, Passage { way, ticketing }): (usize, Passage),
        message: &Message,
        purpose: Option<Purpose>,
    ) {
        let destination =
            way.map_or(message.destination().into(), |way| Destination::Other(way.station));
        let is_link_local = way.is_some_and(|way| way.is_link_local);
        let envelope = Envelope { destination, is_link_local, ticketing, ..env.envelope() };
        self.send_in(env, port, envelope, message.encode(), purpose);
    }

    /// Sends an encoded message of any domain, unless the port's link would not let it through.
    pub(crate) fn send_in(
        &mut self,
        env: &Env,
        port: usize,
        Envelope { destination, vlan, is_link_local, ticketing }: Envelope,
        mut payload: Vec<u8>,
        purpose: Option<Purpose>,
    ) {
        let attachment = env.attachments[port];
        if !attachment.passes(destination == Destination::PeerDelay) {
            return;
        }
        let is_ours = payload.get(4) == Some(&env.settings.domain) && payload[1] & 0x0f == 2;
        let is_moved = is_ours && env.settings.is_link_only && destination == Destination::Primary;
        let destination = if is_moved { Destination::PeerDelay } else { destination };
        if let Some(issuer) = self.issuers.get_mut(port).filter(|_| is_ours) {
            issuer.stamp(&mut payload, ticketing);
        }
        let protected = env.settings.authentication.as_ref().and_then(|association| {
            let is_ours = |message: &Message| message.header.domain == env.settings.domain;
            let mut message = Message::decode(&payload).ok().filter(is_ours)?;
            association.protect(&mut message);
            Some(message.encode())
        });
        let is_for_stranger =
            ticketing.is_for_stranger() || matches!(purpose, Some(Purpose::Answer(_)));
        self.packets.push_back(Outgoing {
            port,
            source: attachment.mac,
            destination: env.settings.ports[port].peer.map_or(destination, Destination::from),
            vlan,
            payload: protected.unwrap_or(payload),
            token: purpose.map(|purpose| Token { port, epoch: env.epoch, purpose }),
            is_link_local,
            is_for_stranger,
        });
    }

    /// Sends it out of every port but `ingress`. With a `transit`, each timestamp is wanted.
    pub(crate) fn flood(
        &mut self,
        env: &Env,
        ingress: usize,
        envelope: Envelope,
        payload: &[u8],
        transit: Option<u64>,
    ) {
        for port in (0..env.attachments.len()).filter(|&port| port != ingress) {
            let purpose = transit.map(|id| Purpose::Transit { id });
            self.send_in(env, port, envelope, payload.to_vec(), purpose);
        }
    }

    pub(crate) fn send_datagram(
        &mut self,
        to: SocketAddr,
        addressee: Addressee,
        message: &Message,
    ) {
        self.datagrams.push_back((Datagram { to, bytes: message.encode() }, addressee));
    }

    pub(crate) fn have_signed(&mut self, unsigned: Unsigned) {
        self.unsigned.push_back(unsigned);
    }

    pub(crate) fn emit(&mut self, event: Event) {
        self.events.push_back(event);
    }

    pub(crate) fn notice(&mut self, notice: Notice) {
        self.emit(Event::Notice(notice));
    }

    /// Counts a refusal, and reports it unless it is quiet. `from` is the far end of the link.
    pub(crate) fn refuse(
        &mut self,
        env: &Env,
        place: Place,
        refusal: Refusal,
        from: impl FnOnce() -> Option<Name>,
    ) {
        match (self.ledger.enter(env, place, refusal, from), place) {
            (Some(rejection), Some(port)) => self.reject(port, rejection),
            (Some(rejection), None) => self.emit(Event::RejectedDatagram(rejection)),
            (None, _) => {}
        }
    }

    pub(crate) fn reject(&mut self, port: usize, rejection: Rejection) {
        if rejection.reason == Reason::UnsignedHop {
            self.notice(Notice::UnsignedSwitch { port });
        }
        self.emit(Event::Rejected { port, rejection });
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use vouchtime_auth::Role;
    use vouchtime_wire::{Body, MacAddr, Timestamp};

    use super::*;
    use crate::io::Carrier;

    impl Outbox {
        pub(crate) fn of_test() -> Self {
            Self::new(ChaCha20Rng::seed_from_u64(1))
        }

        /// Takes out all that was sent, and returns the ports.
        pub(crate) fn ports_sent(&mut self) -> Vec<usize> {
            self.packets.drain(..).map(|packet| packet.port).collect()
        }
    }

    #[test]
    fn a_blocked_port_sends_only_peer_delay_and_a_dead_one_nothing() {
        let (mut env, mut out) = (Env::of_test(Role::TransparentClock, 3), Outbox::of_test());
        env.attachments[1].carrier = Carrier::Blocked;
        env.attachments[2].carrier = Carrier::Down;
        let mut sent = |body| {
            (0..3).for_each(|port| out.send(&env, port, &env.message(port, 0, body), None));
            out.ports_sent()
        };
        assert_eq!(sent(Body::Sync(Timestamp::ZERO)), [0]);
        assert_eq!(sent(Body::PdelayReq(Timestamp::ZERO, [0; 10])), [0, 1]);
    }

    #[test]
    fn a_port_with_a_peer_sends_to_that_station_alone() {
        let (mut env, mut out) = (Env::of_test(Role::Grandmaster, 2), Outbox::of_test());
        let peer = MacAddr(2, 0, 0, 0, 0, 7);
        env.settings.ports[1].peer = Some(peer);
        (0..2).for_each(|port| {
            out.send(&env, port, &env.message(port, 0, Body::Sync(Timestamp::ZERO)), None)
        });
        let to = Vec::from_iter(out.packets.iter().map(|packet| packet.destination));
        assert_eq!(to, [Destination::Primary, peer.into()]);
    }
}
