//! One unbroken time on offer, and the messages that carry it. It is two-step: a Sync is signed ahead
//! of time, and its Follow_Up says when it left.

use rand::RngExt;

use super::announcement::Announcement;
use super::grants::{Due, is_due};
use super::signing::{NoSigning, Sessions, Signing};
use super::timescale::Timescale;
use crate::base::*;
use crate::config::Profile;
use crate::estimate::Line;
use crate::event::{Notice, Quality};
use crate::io::{
    Checked, Draft, Env, Incoming, Keys, Outbox, Purpose, Refusal, SentAnswer, SentSync, Unsigned,
    witness,
};
use crate::port::{Gate, Port};

/// The first Sync waits this long, for receivers to probe its session.
const PROBE_TIME: Span = Span::millis(100);

/// A Sync's proof, and the keys under which it was made.
type Signed = (SignedSync, Arc<Keys>);

pub(crate) struct Offer {
    pub(super) timescale: Timescale,
    signing: Box<dyn Signing>,
    sync_due: Instant<Local>,
    announce_due: Instant<Local>,
    sync_sequence: u16,
    announce_sequence: u16,
    /// The next Sync of each port.
    prepared: Vec<(Message, Option<Signed>)>,
    /// What a plain boundary clock announces in place of its own quality.
    pub(super) repeated: Option<Announcement>,
}

impl Offer {
    pub(super) fn new(env: &Env, out: &mut Outbox, keys: Option<&Arc<Keys>>, time: Line) -> Self {
        let (id, now) = (out.rng.random(), env.local());
        // No slave's bracket allows for more, however fast the source is being slewed.
        let rate = time.rate.clamp(-env.settings.tolerance, env.settings.tolerance);
        let mut offer = Self {
            timescale: Timescale::new(id, Line { rate, ..time }),
            sync_due: now + PROBE_TIME,
            announce_due: now,
            // So that a quick restart does not reuse ids that receivers still remember.
            sync_sequence: out.rng.random(),
            announce_sequence: out.rng.random(),
            prepared: Vec::new(),
            repeated: None,
            signing: match keys {
                Some(keys) => Box::new(Sessions::new(env, out, keys.clone(), id)),
                None => Box::new(NoSigning),
            },
        };
        offer.prepare_syncs(env, out);
        out.notice(Notice::NewTimescale);
        offer
    }

    pub(super) fn deadline(&self) -> Instant<Local> {
        self.sync_due.min(self.announce_due)
    }

    /// Sends what is due out of `ports`. On those that are `beaten`, a better master serves too.
    pub(super) fn handle_timeout(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (ports, beaten): (&[&Port], &[usize]),
        quality: &Quality,
    ) {
        if is_due(&mut self.sync_due, env.settings.log_sync_interval, env.local()) {
            self.send_syncs(env, out, ports);
        }
        if is_due(&mut self.announce_due, env.settings.log_announce_interval, env.local()) {
            if self.signing.begin_announces(env, out) {
                self.prepare_syncs(env, out);
            }
            self.send_announces(env, out, (ports, beaten), quality);
        }
    }

    pub(super) fn recertify(&mut self, env: &Env, out: &mut Outbox, keys: Arc<Keys>) {
        let time = self.timescale.at(env.local());
        if self.signing.sessions().is_some_and(|s| s.recertify(env, out, keys, time)) {
            self.prepare_syncs(env, out);
            self.announce_due = env.local();
            self.sync_due = self.sync_due.max(env.local() + PROBE_TIME);
        }
    }

    fn prepare_syncs(&mut self, env: &Env, out: &mut Outbox) {
        self.sync_sequence = self.sync_sequence.wrapping_add(1);
        self.prepared.clear();
        for port in 0..env.settings.ports.len() {
            let mut sync = two_step_sync(env, port, self.sync_sequence);
            sync.header.log_interval = env.settings.log_sync_interval;
            let signed = self.signing.sign_sync(env, out, &mut sync);
            self.prepared.push((sync, signed));
        }
    }

    fn send_syncs(&mut self, env: &Env, out: &mut Outbox, ports: &[&Port]) {
        for port in ports {
            let (sync, signed) = &self.prepared[port.index];
            let (payload, proof) = port.link.sync_to_send(env, sync);
            let (sequence, timescale) = (sync.header.sequence, self.timescale.id);
            let sent = SentSync { sequence, timescale, signed: signed.clone(), proof, to: None };
            out.send_in(env, port.index, env.envelope(), payload, Some(Purpose::Sync(sent.into())));
        }
        out.ledger.time_passed();
        self.signing.count_sync();
        self.prepare_syncs(env, out);
    }

    /// Sends what one slave has been granted.
    pub(super) fn send_granted(&self, env: &Env, out: &mut Outbox, due: Due, quality: &Quality) {
        let Due { key: (port, slave, is_sync), sequence, log_interval } = due;
        if !is_sync {
            let mut message = self.announce(env, (port, sequence), quality);
            message.header.log_interval = log_interval;
            return out.send_to(env, (port, Some(slave)), message, None);
        }
        let sent = SentSync {
            sequence,
            timescale: self.timescale.id,
            signed: None,
            proof: None,
            to: Some(slave),
        };
        out.send_to(
            env,
            (port, Some(slave)),
            two_step_sync(env, port, sequence),
            Some(Purpose::Sync(sent.into())),
        );
        out.ledger.time_passed();
    }

    /// Answers a request across routers with a Sync that nobody else could have sent sooner.
    pub(super) fn answer_exchange(
        &self,
        env: &Env,
        out: &mut Outbox,
        site: SiteTag,
        incoming: &Incoming,
        (request, received, hello): (ProbeRequest, Reading, Hello),
    ) {
        let (to, sequence) = (incoming.sender, incoming.message.header.sequence);
        let (mut sync, challenge) =
            (two_step_sync(env, incoming.port, sequence), Challenge { nonce: out.rng.random() });
        sync.set_record(site, &request);
        sync.set_record(site, &challenge);
        let sent = SentAnswer {
            to,
            sequence,
            timescale: self.timescale.id,
            request,
            received,
            challenge,
            hello,
        };
        out.send_to(env, (incoming.port, Some(to)), sync, Some(Purpose::Answer(sent.into())));
    }

    /// Signs for that Sync, once it has left.
    pub(super) fn finish_exchange(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (port, answer, sent): (usize, &SentAnswer, Reading),
        quality: &Quality,
    ) {
        let moments = [answer.received.local + answer.received.error, sent.local - sent.error];
        let times = moments.map(|at| self.timescale.at(at));
        let mut message = self.announce(env, (port, answer.sequence), quality);
        // The request has paid for no profile's TLVs.
        message.tlvs.clear();
        message.header.flags = message.header.flags | Flags::UNICAST;
        if let Some(sessions) =
            self.signing.sessions().filter(|_| answer.timescale == self.timescale.id)
        {
            sessions.sign_exchange(&mut message, quality, answer, times);
            out.send_to(env, (port, Some(answer.to)), message, None);
        }
    }

    /// A moment as the wire has it: whole nanoseconds, and the fraction that is left over.
    fn split(&self, at: Reading) -> (Timestamp, Span) {
        let exact = self.timescale.at(at.local);
        let whole = Timestamp::floor(exact);
        (whole, whole.instant::<Master>().map_or(Span::ZERO, |whole| exact - whole))
    }

    pub(crate) fn sync_sent(
        &self,
        env: &Env,
        out: &mut Outbox,
        port: usize,
        sync: SentSync,
        sent: Reading,
    ) {
        if sync.timescale != self.timescale.id {
            return;
        }
        let (origin_time, fraction) = self.split(sent);
        let mut message = env.message(port, sync.sequence, Body::FollowUp(origin_time));
        message.header.correction = fraction.into();
        if sync.to.is_none() {
            message.header.log_interval = env.settings.log_sync_interval;
        }
        message
            .tlvs
            .extend((env.settings.profile == Profile::Gptp).then(Tlv::follow_up_information));
        let Some((signed, keys)) = sync.signed else {
            return out.send_to(env, (port, sync.to), message, None);
        };
        let SignedSync { session, counter, .. } = signed;
        let Some(mode) = env.settings.mode.inline() else {
            let common = witness(env, &message.header, origin_time, sent);
            let log_interval = env.settings.log_sync_interval.into();
            let witness = Witness { session, counter, log_interval, ..common };
            out.send(env, port, &message, None);
            return out.have_signed(Unsigned::Witness(port, witness.into()));
        };
        let (generation, correction) = (keys.generation(), message.header.correction);
        let chain = Chain::new(mode, Origin { generation, session, counter, correction });
        let (statement, _) = signed.origin_statement(&keys.notary.scope, &chain, origin_time);
        let draft = Draft {
            port,
            keys,
            message,
            chain,
            statement,
            sync_sent: sent,
            sync_proof: sync.proof,
        };
        out.have_signed(Unsigned::FollowUp(draft.into()));
    }

    /// An Announce that leaves now or later, from this port and with this sequenceId.
    fn announce(&self, env: &Env, (port, sequence): (usize, u16), quality: &Quality) -> Message {
        let time = self.timescale.at(env.local() - env.now.error);
        let own = || Announcement::own(env, quality, Some(time));
        let Announcement { data, flags, tlvs } = self.repeated.clone().unwrap_or_else(own);
        // 802.1AS reserves the field.
        let origin = if env.settings.profile == Profile::Gptp {
            Timestamp::ZERO
        } else {
            Timestamp::floor(time)
        };
        let mut message = env.message(port, sequence, Body::Announce(Announce { origin, ..data }));
        message.header.flags = flags;
        message.header.log_interval = env.settings.log_announce_interval;
        // First, for devices that look no further than the profile's own TLVs.
        message.tlvs = tlvs;
        message
    }

    fn send_announces(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (ports, beaten): (&[&Port], &[usize]),
        quality: &Quality,
    ) {
        self.announce_sequence = self.announce_sequence.wrapping_add(1);
        for port in ports {
            let mut message = self.announce(env, (port.index, self.announce_sequence), quality);
            message.header.flags =
                message.header.flags | Flags::ALTERNATE_MASTER.when(beaten.contains(&port.index));
            self.signing.sign_announce(&mut message, quality);
            out.send(env, port.index, &message, None);
        }
    }

    /// One-step: the time is read before the signing, so it is never later than the departure.
    pub(super) fn sign_broadcast(
        &mut self,
        env: &Env,
        quality: &Quality,
        header: [u8; 48],
    ) -> Option<Message> {
        let mut message = self.announce(env, (0, 0), quality);
        message.tlvs.clear();
        message.header.log_interval = env.settings.log_broadcast_interval?;
        self.signing.sessions()?.sign_broadcast(&mut message, header, quality);
        Some(message)
    }

    pub(crate) fn answer_delay(
        &self,
        env: &Env,
        out: &mut Outbox,
        incoming: &Incoming,
        received: Reading,
    ) {
        let (port, request, to) = (incoming.port, &incoming.message, incoming.unicast_sender());
        let (timestamp, fraction) = self.split(received);
        let body = Body::DelayResp(Response { timestamp, requester: request.header.source });
        let mut response = env.message(port, request.header.sequence, body);
        response.header.correction = request.header.correction.plus(-fraction);
        if to.is_none() {
            response.header.log_interval = env.settings.log_pdelay_interval;
        }
        out.send_to(env, (port, to), response, None);
    }

    pub(crate) fn answer_probe(
        &mut self,
        env: &Env,
        gate: &mut Gate,
        probe: &Message,
        received: Reading,
    ) -> Checked<Message> {
        let moments = [received.local + received.error, env.local() - env.now.error];
        let times = moments.map(|at| self.timescale.at(at));
        self.signing.sessions().ok_or(Refusal::NotOurs)?.answer_probe(env, gate, probe, times)
    }
}

fn two_step_sync(env: &Env, port: usize, sequence: u16) -> Message {
    let mut sync = env.message(port, sequence, Body::Sync(Timestamp::ZERO));
    sync.header.flags = Flags::TWO_STEP;
    sync
}
