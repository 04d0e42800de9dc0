//! The sorting of what comes from the network: by address, then by type, then by the port's duty.
//! Each message goes to its checks first, and only what they hand back goes on to a part.

use super::state::Instance;
use crate::base::*;
use crate::config::{DelayMechanism, Mode};
use crate::delay::{Request, pdelay_resp};
use crate::event::Notice;
use crate::io::{
    Addressee, Carrier, Checked, Env, Envelope, Incoming, Outbox, Passage, Purpose, Refusal,
    SentResponse, Spend, Standing, Ticketing,
};
use crate::masters::Announced;
use crate::port::{LIFETIME, PortDuty};
use crate::verify::{Beacon, Reception};

/// A whole site that starts at once has more to ask than a port answers, for up to this long.
const RUSH: Span = Span::secs(5);

impl Instance {
    pub(crate) fn handle_packet(
        &mut self,
        port: usize,
        mut packet: Packet<'_>,
        received: Option<Reading>,
    ) {
        let Some(attachment) = self.env.attachments.get(port) else { return };
        let (settings, is_hardware) = (&self.env.settings.ports[port], attachment.is_hardware);
        let own = Destination::from(attachment.mac);
        let is_for_others = matches!(packet.destination, Destination::Other(Endpoint::Ethernet(_)))
            && !(packet.destination.is_multicast() || packet.destination == own);
        if is_for_others || settings.peer.is_some_and(|peer| packet.source != peer.into()) {
            return;
        }
        // Between peers, unicast stands for the multicast that a cable of their own would carry.
        packet.destination = settings.peer.map_or(packet.destination, |_| Destination::Primary);
        if packet.is_link_local && !self.is_meant_for(port, packet.payload) {
            return;
        }
        let received = received.map(|stamp| settings.calibration.arrival(stamp, is_hardware));
        self.ports[port].traffic.frame(self.env.local());
        let reported = self.out.events.len();
        let result = self
            .admit(port, packet.payload)
            .and_then(|()| self.check_age(received))
            .and_then(|()| self.decode(port, packet, received));
        self.report(port, result);
        self.explain(reported, packet);
    }

    /// Whether a link-local datagram has what may come in one: a probe, or peer delay that is not for
    /// another port.
    fn is_meant_for(&self, port: usize, payload: &[u8]) -> bool {
        let Some(message) = self.security.keys().and(Message::decode(payload).ok()) else {
            return false;
        };
        let sought = message.record::<Sought>().ok().flatten();
        (message.is_peer_delay() || matches!(message.body, Body::Signaling(_)))
            && message.header.domain == self.env.settings.domain
            && sought.is_none_or(|(_, own)| own.port == self.env.port_identity(port))
    }

    /// Refuses what has waited out a pause of this node's. To answer it or pass it on would look
    /// like a replay. A frame without a timestamp is judged by how soon after the pause it is read.
    fn check_age(&self, received: Option<Reading>) -> Checked {
        let now = self.env.local();
        let is_old =
            received.map_or(Some(now) < self.backlog_until, |own| now - own.local > LIFETIME);
        if is_old { Err(Refusal::Quiet(Reason::TooLate)) } else { Ok(()) }
    }

    fn decode(&mut self, port: usize, packet: Packet<'_>, received: Option<Reading>) -> Checked {
        let Packet { source: sender, destination, vlan, payload, is_link_local, .. } = packet;
        let envelope = Envelope { destination, vlan, is_link_local, ticketing: Ticketing::Without };
        let Self { env, out, parts, .. } = self;
        let decoded = Message::decode(payload);
        if !env.attachments[port].passes(decoded.as_ref().is_ok_and(Message::is_peer_delay)) {
            return Ok(());
        }
        // Anyone may send to a routed port, so what cannot be read there is named only if no time passes.
        let is_routed = env.settings.ports[port].is_routed;
        let soften = |refusal: Refusal| if is_routed { refusal.quietly() } else { refusal };
        check_minor_version(env, port, payload).map_err(soften)?;
        match decoded {
            Ok(message) => {
                let ticket = u32::from_be_bytes(message.header.type_specific);
                self.sort(Incoming { port, sender, envelope, message, received, ticket })
            }
            Err(DecodeError::PtpVersion(1)) if self.role.duty(port) == PortDuty::Forward => {
                parts.forwarder.version_1(env, out, &mut self.ports[port].gate, envelope, payload)
            }
            Err(DecodeError::PtpVersion(1)) => Err(Refusal::NotOurs),
            Err(error) => Err(soften(Reason::from(error).into())),
        }
    }

    fn sort(&mut self, mut incoming: Incoming) -> Checked {
        let (env, port, header) =
            (&self.env, &mut self.ports[incoming.port], incoming.message.header);
        let (is_own, is_routed) =
            (header.source.clock == env.identity, env.settings.ports[port.index].is_routed);
        if header.major_sdo_id == env.settings.profile.major_sdo_id() && !is_own && !is_routed {
            port.traffic.message(env, &incoming);
        }
        if !env.is_ours(&header) {
            return self.other_domain(incoming);
        }
        if is_own {
            return Err(Refusal::NotOurs);
        }
        let message = &mut incoming.message;
        if let Some(association) = &env.settings.authentication {
            association.check(message)?;
            port.window.check(message, association.window(), env.local())?;
        }
        if self.security.keys().is_some() {
            // It was for this link alone, and must not make two copies look different.
            message.header.type_specific = [0; 4];
        }
        if is_routed {
            return self.routed(incoming);
        }
        let is_signed = self.security.keys().is_some() && message.tlvs.iter().any(Tlv::is_record);
        if env.is_other_vlan(incoming.envelope.vlan) && env.accepts_plain() && !is_signed {
            return Err(Reason::WrongVlan.into());
        }
        if is_signed && message.tlvs.iter().any(Tlv::holds::<ProbeRequest>) {
            port.link.heard_probe(env);
        }
        port.leases.heard(env.local(), &incoming);
        let message = &incoming.message;
        let may_negotiate =
            self.security.keys().is_none() && self.role.duty(port.index) != PortDuty::Forward;
        match (message.body, env.settings.mechanism(port.index)) {
            (Body::Signaling(target), _) if may_negotiate => self.negotiate(&incoming, target),
            (Body::Announce(_), _) => {
                let result = self.announce(incoming);
                self.review();
                result
            }
            (Body::Sync(_) | Body::FollowUp(_), _) => self.sync_or_follow_up(incoming),
            (Body::Signaling(target), _) if message.tlvs.iter().any(Tlv::holds::<Letter>) => {
                let desk = self.security.desk().filter(|_| target.clock == env.identity);
                desk.map_or(Err(Refusal::NotOurs), |(desk, keys)| desk.letter(env, keys, &incoming))
            }
            (Body::Signaling(target), _) if target.clock == env.identity => {
                // Hardware stamps only event messages; for a probe any later moment will do.
                let received = incoming.received.unwrap_or(env.now);
                let answer = self.probe(Some(incoming.port), &incoming.message, received)?;
                let back = (incoming.port, incoming.passage_back(self.env.is_ticketed()));
                answer.iter().for_each(|own| self.out.send_by(&self.env, back, own, None));
                Ok(())
            }
            (Body::Signaling(_) | Body::Management(_), _) => self.pass_by(incoming),
            (Body::DelayReq(_) | Body::DelayResp(_), DelayMechanism::EndToEnd) => {
                self.path_delay(incoming)
            }
            (_, DelayMechanism::PeerToPeer) if message.is_peer_delay() => {
                self.peer_delay(&incoming)
            }
            _ => {
                // A follower says so once it lacks a delay. A server says so now, or nobody might.
                port.other_mechanism_heard = Some(env.local());
                let is_open = env.attachments[port.index].carrier == Carrier::Forwarding;
                let is_asked = self.role.may_serve() && is_open;
                Err(if is_asked { Reason::DelayMechanism.into() } else { Refusal::NotOurs })
            }
        }
    }

    fn other_domain(&mut self, incoming: Incoming) -> Checked {
        let Self { env, out, masters, parts, .. } = self;
        let (port, domain) = (incoming.port, incoming.message.header.domain);
        if self.role.duty(port) == PortDuty::Forward {
            return parts.forwarder.other_domain(env, out, &mut self.ports, incoming);
        }
        // Other domains are normal. They are worth a word only where ours has no master.
        let lacks_master = !self.role.may_serve() && !masters.has_heard_anyone(env.local());
        if !(lacks_master && matches!(incoming.message.body, Body::Announce(_))) {
            return Err(Refusal::NotOurs);
        }
        let grace = Span::from_log_secs(env.settings.log_announce_interval.max(0)) * 3;
        let refusal = self.ports[port].gate.alarms.refuse(Reason::WrongDomain, grace, env.local());
        if refusal == Reason::WrongDomain.into() {
            out.notice(Notice::OtherDomain { port, domain });
        }
        Err(refusal)
    }

    fn announce(&mut self, incoming: Incoming) -> Checked {
        let Self { env, out, masters, .. } = self;
        let (port, message) = (&mut self.ports[incoming.port], &incoming.message);
        // A broadcast's Announce has no business on a PTP port.
        let announced = Announced::new(env, port.index, message)
            .filter(|_| !message.tlvs.iter().any(Tlv::holds::<Broadcast>))
            .ok_or(Reason::Malformed)?;
        masters.someone_announced(announced.expires());
        port.capability(env).map_err(Refusal::Quiet)?;
        if is_from_stranger(env, &incoming) {
            let identity = announced.data.grandmaster;
            out.notice(Notice::ForeignGrandmaster { port: port.index, identity });
            self.role.stranger_heard(port.index, announced.expires());
        }
        let checked = self.security.announce(&mut Reception { env, out, masters, port }, message);
        let is_first_copy = port.or_report(env, out, checked);
        if is_first_copy.is_some() {
            masters.announced_by(announced.data.grandmaster, port.index, incoming.sender);
        }
        if env.accepts_plain() {
            // Even a verified one: its session may never answer a probe.
            masters.plain_announce(env, announced, &incoming);
        }
        match (self.role.duty(port.index), is_first_copy) {
            (PortDuty::Forward, Some(true)) => {}
            (PortDuty::Forward, None) if env.accepts_plain() => {
                port.gate.forwards.spend(env.local())?
            }
            _ => return Ok(()),
        }
        self.parts.forwarder.flood(env, out, incoming, is_first_copy.is_some());
        Ok(())
    }

    /// A Sync or a Follow_Up.
    fn sync_or_follow_up(&mut self, incoming: Incoming) -> Checked {
        let (env, port, clock) = (&self.env, incoming.port, incoming.message.header.source.clock);
        if env.standing == Standing::First {
            let Message { header, body, .. } = &incoming.message;
            self.ports[port].ticketed.note(header, *body, env.local());
        }
        if is_from_stranger(env, &incoming) {
            // A foreign grandmaster may announce itself less often than we listen for.
            self.role.stranger_heard(port, env.local() + env.settings.listening_time());
        }
        let takes_time = matches!(self.role.duty(port), PortDuty::Follow | PortDuty::Forward);
        if !takes_time || self.role.may_serve() && env.is_stranger(clock) {
            return Err(Refusal::NotOurs);
        }
        if matches!(incoming.message.body, Body::Sync(_)) {
            timestamp(&mut self.out, &incoming)?;
        }
        let may_be_bare = env.settings.ports[port].allows_unsigned_hops
            || env.settings.mode != Mode::SideChannel && self.ports[port].link.may_be_switched();
        if !(may_be_bare && env.member(clock).is_some()) {
            return self.check_and_pair(incoming);
        }
        for half in self.ports[port].bare_syncs.add(incoming, env.local()) {
            let result = self.check_and_pair(half);
            self.report(port, result);
        }
        Ok(())
    }

    /// A Sync with all the proof that it will have, or a Follow_Up.
    fn check_and_pair(&mut self, mut half: Incoming) -> Checked {
        let Self { env, out, masters, security, .. } = self;
        let (index, clock) = (half.port, half.message.header.source.clock);
        let rx = &mut Reception { env, out, masters, port: &mut self.ports[index] };
        let complete = match (half.message.body, self.role.duty(index)) {
            (Body::FollowUp(_), _) => security.follow_up(rx, half),
            (_, PortDuty::Forward) => {
                // Anyone can guess a bare Sync. One from below must not take the true one's place.
                let route = || rx.masters.live_route(env, clock).unwrap_or(index);
                if env.settings.mode == Mode::SideChannel && route() != index {
                    return Err(Refusal::Duplicate);
                }
                let admitted = security.sync(rx, &mut half)?;
                self.parts.forwarder.sync(env, out, &mut self.ports, half, &admitted)?;
                admitted.complete
            }
            _ => security.sync(rx, &mut half)?.complete,
        };
        complete.map_or(Ok(()), |complete| self.deliver(complete))
    }

    fn peer_delay(&mut self, incoming: &Incoming) -> Checked {
        let Self { env, out, security, .. } = self;
        let (port, message) = (&mut self.ports[incoming.port], &incoming.message);
        let sequence = message.header.sequence;
        match message.body {
            Body::PdelayResp(body) | Body::PdelayRespFollowUp(body)
                if body.requester != env.port_identity(port.index) =>
            {
                Err(Refusal::NotOurs)
            }
            Body::PdelayResp(_) => {
                let received = timestamp(out, incoming)?;
                port.link.update(env, out, sequence, |r| r.add_response(env, message, received))
            }
            Body::PdelayRespFollowUp(_) => {
                let checked = security.peer_delay(env, out, port, incoming);
                let add = |request: &mut Request| request.add_plain_follow_up(message);
                checked.and(port.link.update(env, out, sequence, add))
            }
            _ => {
                let (request, received) = (message.header, timestamp(out, incoming)?);
                if !port.link.heard_request(env, incoming) {
                    return Err(Refusal::NotOurs);
                }
                let gate = &mut port.gate;
                gate.answers
                    .spend(env)
                    .map_err(|reason| gate.alarms.refuse(reason, RUSH, env.local()))?;
                let mut response = pdelay_resp(env, port.index, &request, received);
                let passage = Passage { way: None, ..incoming.passage_back(env.is_ticketed()) };
                let mut sent = SentResponse {
                    request,
                    received,
                    challenge: None,
                    overwritten: None,
                    passage,
                    grant: None,
                };
                security.answer_challenge(env, out, incoming, (&mut response, &mut sent));
                let back = (port.index, sent.passage);
                out.send_by(env, back, &response, Some(Purpose::PdelayResp(sent.into())));
                Ok(())
            }
        }
    }

    fn path_delay(&mut self, incoming: Incoming) -> Checked {
        let Self { env, out, parts, .. } = self;
        let (port, message) = (&mut self.ports[incoming.port], &incoming.message);
        match (message.body, self.role.duty(port.index)) {
            (_, PortDuty::Forward) => {
                parts.forwarder.path_delay(env, out, &mut port.gate, incoming)?
            }
            (Body::DelayReq(_), duty) if self.role.may_serve() => {
                let received = timestamp(out, &incoming)?;
                port.gate.answers.spend(env)?;
                if let Some(offer) = parts.server.offer().filter(|_| duty == PortDuty::Serve) {
                    offer.answer_delay(env, out, &incoming, received);
                }
            }
            (Body::DelayResp(body), _) if body.requester == env.port_identity(port.index) => {
                port.path.handle_response(message)
            }
            _ => return Err(Refusal::NotOurs),
        }
        Ok(())
    }

    /// Management, or Signaling that is not addressed to us alone.
    fn pass_by(&mut self, incoming: Incoming) -> Checked {
        let answered = self.manage(incoming.port, &incoming.message);
        let Self { env, masters, ports, .. } = &self;
        let probe = self.security.passing_probe(env, masters, ports, &incoming.message);
        let Envelope { destination, is_link_local, .. } = incoming.envelope;
        let is_for_others = destination.is_multicast() && !is_link_local || probe.is_some();
        if !(is_for_others && self.role.duty(incoming.port) == PortDuty::Forward) {
            return answered;
        }
        let gate = &mut self.ports[incoming.port].gate;
        self.parts.forwarder.pass_by(&self.env, &mut self.out, gate, incoming, probe)
    }

    /// Takes a probe of us, and returns its answer; or the answer to one of ours. Without a `port`
    /// it has come over the second network.
    fn probe(
        &mut self,
        port: Option<usize>,
        message: &Message,
        received: Reading,
    ) -> Checked<Option<Message>> {
        let Self { env, out, masters, .. } = self;
        let gate = port.map_or(&mut self.datagrams, |port| &mut self.ports[port].gate);
        if self.role.may_serve() && message.tlvs.iter().any(Tlv::holds::<ProbeRequest>) {
            let offer = self.parts.server.offer().ok_or(Refusal::NotOurs)?;
            return offer.answer_probe(env, gate, message, received).map(Some);
        }
        if port.is_none() && !message.tlvs.iter().any(Tlv::holds::<ProbeReply>) {
            return Err(Reason::Malformed.into());
        }
        let keys = self.security.keys().ok_or(Refusal::NotOurs)?;
        let result = masters.probe_reply(env, out, keys, gate, message, received);
        if result.is_ok() || port.is_some() {
            self.review();
        }
        result.map(|()| None)
    }

    pub(crate) fn handle_datagram(&mut self, from: SocketAddr, bytes: &[u8]) {
        let reported = self.out.events.len();
        let result = self.admit_datagram(bytes).and_then(|sender| {
            let (first, result) = (self.out.datagrams.len(), self.datagram(from, bytes));
            let answers = self.out.datagrams.range_mut(first..);
            answers.filter(|own| matches!(own.1, Addressee::Sender)).for_each(|own| own.1 = sender);
            result
        });
        result.unwrap_or_else(|refusal| self.out.refuse(&self.env, None, refusal, || None));
        self.explain(reported, Packet::new(Endpoint::Ip(from.ip()), Destination::Primary, bytes));
        self.collect();
    }

    fn datagram(&mut self, from: SocketAddr, bytes: &[u8]) -> Checked {
        let message = Message::decode(bytes).map_err(Reason::from)?;
        if let Some(probe) = self.security.datagram(&self.env, &mut self.out, from, message)?
            && let Some(answer) = self.probe(None, &probe, self.env.now)?
        {
            self.out.send_datagram(from, Addressee::Sender, &answer);
        }
        Ok(())
    }

    pub(crate) fn handle_broadcast(
        &mut self,
        from: SocketAddr,
        packet: (&[u8; 48], &[u8]),
        received: Reading,
    ) {
        let Self { env, out, masters, parts, .. } = self;
        let Some(keys) = self.security.keys().filter(|_| env.settings.hears_broadcasts) else {
            return;
        };
        let reported = out.events.len();
        let beacon = Beacon::check(env, keys, masters, &mut self.broadcasts, from, packet);
        let result =
            beacon.and_then(|beacon| parts.follower.broadcast(env, out, masters, beacon, received));
        result.unwrap_or_else(|refusal| out.refuse(env, Some(0), refusal, || None));
        self.explain(
            reported,
            Packet::new(Endpoint::Ip(from.ip()), Destination::Primary, packet.1),
        );
        self.review();
    }
}

/// Whether a clock outside the roster has sent it, in our own VLAN.
fn is_from_stranger(env: &Env, incoming: &Incoming) -> bool {
    env.is_stranger(incoming.message.header.source.clock)
        && !env.is_other_vlan(incoming.envelope.vlan)
}

/// Linux's `bcm-phy-ptp.c` cuts the eight bytes of a timestamp out of every event message, but its
/// PHY puts them only into those with minorVersionPTP 0. Over UDP the kernel then drops the Sync, so
/// its Follow_Up is all that shows.
fn check_minor_version(env: &Env, port: usize, payload: &[u8]) -> Checked {
    const CUT: usize = 8;
    let Some(&[kind, version, high, low, domain]) = payload.first_chunk() else { return Ok(()) };
    let (is_event, is_follow_up) = (kind & 0x08 == 0, kind & 0x0f == MessageType::FollowUp as u8);
    let lacking = usize::from(u16::from_be_bytes([high, low])).saturating_sub(payload.len());
    let is_spoiled = if env.attachments[port].is_version_2_0_only {
        is_event || is_follow_up
    } else {
        is_event && (1..=CUT).contains(&lacking)
    };
    match (version >> 4 != 0 && is_spoiled, domain == env.settings.domain) {
        (false, _) => Ok(()),
        (true, true) => Err(Reason::MinorVersion.into()),
        (true, false) => Err(Refusal::NotOurs),
    }
}

/// An event message is no use without its timestamp.
pub(super) fn timestamp(out: &mut Outbox, incoming: &Incoming) -> Checked<Reading> {
    incoming.received.ok_or_else(|| {
        out.notice(Notice::NoTimestamp { port: incoming.port });
        Refusal::Unstamped
    })
}
