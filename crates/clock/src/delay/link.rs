//! Peer delay on one port: who is at the other end, how far away, and what its clock reads.
//!
//! The standard fields give a delay in every mode. Neighbours come only from signed answers, so a
//! plain port has none.

use std::borrow::Cow;

use rand::RngExt;

use super::audience::Audience;
use super::crowd::Crowd;
use super::exchange::{Exchange, MeanDelay, possible};
use super::neighbour::Neighbour;
use super::request::{Account, MAX_PEERS, Request};
use super::routes::{Routes, Upstream};
use crate::base::*;
use crate::config::{DelayMechanism, PortSettings, Profile};
use crate::estimate::Seam;
use crate::event::Notice;
use crate::io::{
    Allowance, Checked, Env, Incoming, Keys, Outbox, Passage, Purpose, Refusal, Ticketing, Way,
};

/// So that one stolen key cannot fill the table.
const MAX_PORTS_OF_A_PEER: usize = 4;
/// Requests whose answers still count, for the group and for each route.
const MAX_REQUESTS: usize = 4;
/// A peer is forgotten after so many intervals of silence.
const PEER_TIMEOUT: u32 = 8;
/// A new link is measured so many times in quick succession, to learn its rate early.
const QUICK_REQUESTS: u8 = 3;
const QUICK_INTERVAL: Span = Span::millis(250);
/// So many of our latest requests may still be answered, though we have forgotten them,
const STRAGGLERS: u16 = 64;
/// and for this long those from before the port was opened.
const STRAGGLING: Span = Span::secs(1);
/// So many spoiled exchanges in a row are the responder's hardware, and not a step of its clock.
const SPOILED: u32 = 3;

/// What signing has to know of a Pdelay_Req.
pub(crate) struct Asking {
    pub(crate) port: usize,
    pub(crate) nonce: Nonce,
    pub(crate) way: Option<Way>,
    /// Whom it is for, if it goes to every station.
    pub(crate) sought: Option<PortIdentity>,
}

pub(crate) struct Link {
    port: usize,
    interval: Span,
    sequence: u16,
    opened: Instant<Local>,
    last_request: Instant<Local>,
    quick_requests: u8,
    requests: VecDeque<Request>,
    neighbours: Vec<Neighbour>,
    routes: Routes,
    crowd: Crowd,
    plain: Option<PlainPeer>,
    /// Who last answered with a signature, good or bad. That is no switch, whatever else it is.
    last_signer: Option<ClockIdentity>,
    audience: Audience,
    /// Only plain devices listen, so event messages go without TLVs.
    is_bare: bool,
}

/// The responder as the standard fields show it, signed or not.
struct PlainPeer {
    port: PortIdentity,
    delay: MeanDelay,
    heard: Instant<Local>,
    /// With two responders there is no telling whose delay applies, so none does until then.
    crowded_until: Instant<Local>,
    /// How many exchanges in a row have been [spoiled](Exchange::is_spoiled).
    spoiled: u32,
}

impl Link {
    pub(crate) fn new(env: &Env, out: &mut Outbox, port: usize) -> Self {
        let interval = Span::from_log_secs(env.settings.log_pdelay_interval);
        Self {
            port,
            interval,
            sequence: out.rng.random(),
            opened: env.local(),
            last_request: env.local() - interval,
            quick_requests: QUICK_REQUESTS,
            requests: VecDeque::new(),
            neighbours: Vec::new(),
            routes: Routes::default(),
            crowd: Crowd::default(),
            plain: None,
            last_signer: None,
            audience: Audience::default(),
            is_bare: false,
        }
    }

    pub(crate) fn deadline(&self) -> Instant<Local> {
        self.routes.deadline(self.interval).into_iter().fold(self.group_deadline(), Ord::min)
    }

    fn group_deadline(&self) -> Instant<Local> {
        let quick = self.interval.min(QUICK_INTERVAL);
        self.last_request + if self.quick_requests > 0 { quick } else { self.interval }
    }

    /// Forgets the neighbours whose keys a new roster has taken away.
    pub(crate) fn recertify(&mut self, roster: &Roster) {
        self.neighbours.retain_mut(|neighbour| {
            let is_same =
                |own: &&Arc<Member>| !own.is_revoked && own.keys() == neighbour.member.keys();
            let member = roster.get(neighbour.member.signer).filter(is_same);
            member.map(|member| neighbour.member = member.clone()).is_some()
        });
    }

    /// The delays stay. What was known of each neighbour's clock is measured again soon.
    pub(crate) fn cross(&mut self, seam: Seam) {
        self.requests.clear();
        self.quick_requests = QUICK_REQUESTS;
        self.routes.hurry();
        self.neighbours.iter_mut().for_each(|neighbour| neighbour.cross(seam));
    }

    /// Measures again soon, because someone whom we do not know seems to be there.
    pub(crate) fn hurry(&mut self) {
        self.quick_requests = self.quick_requests.max(1);
        self.routes.hurry();
    }

    /// Notes that time has come from this node, and returns whether it has answered peer delay.
    pub(crate) fn knows(&mut self, upstream: &Upstream, now: Instant<Local>) -> bool {
        self.routes.keep(upstream, now);
        let is_known = match upstream.sealer {
            Some(port) => self.neighbours.iter().any(|own| own.port == port),
            None => self.behind(upstream.sender.into()).is_some(),
        };
        if is_known && self.crowd.is_one() && !self.routes.has(upstream) {
            self.routes.seek(*upstream, false, now);
        }
        is_known
    }

    /// Looks for this node past the switches. Returns whether an answer is still to be expected.
    pub(crate) fn seek(
        &mut self,
        upstream: Upstream,
        is_vouched: bool,
        now: Instant<Local>,
    ) -> bool {
        self.routes.seek(upstream, is_vouched, now)
    }

    /// The way past the switches to where this grandmaster's time comes from.
    pub(crate) fn way(&self, grandmaster: ClockIdentity) -> Option<Way> {
        self.routes.way(grandmaster)
    }

    /// Sends the requests that are due. `challenge` may add the nonce to one.
    pub(crate) fn handle_timeout(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        mut challenge: impl FnMut(&mut Outbox, &mut Message, Asking),
    ) -> Checked {
        let (now, mut due) = (env.local(), Vec::new());
        if now >= self.group_deadline() {
            self.last_request = now;
            self.crowd.forget(self.silent_since(now));
            self.quick_requests = self.quick_requests.saturating_sub(1);
            let has_left_group = self.crowd.is_one() && self.routes.way(env.identity).is_some();
            due.extend((!has_left_group).then_some(None));
        }
        due.extend(self.routes.take_due(now, self.interval).into_iter().map(Some));
        if due.is_empty() || env.settings.mechanism(self.port) != DelayMechanism::PeerToPeer {
            return Ok(());
        }
        let silent_since = self.silent_since(now);
        self.neighbours.retain(|neighbour| neighbour.heard > silent_since);
        self.plain.take_if(|plain| plain.heard <= silent_since);
        self.review_audience(env);

        let mut had_false_response = false;
        for (asked, way) in due.into_iter().map(Option::unzip) {
            let whom = |asked: Option<Upstream>| asked.map(|own| own.sealer);
            let last = self.requests.iter().rfind(|own| whom(own.asked) == whom(asked));
            had_false_response |= last.is_some_and(Request::had_false_response);
            self.sequence = self.sequence.wrapping_add(1);
            let (sequence, nonce) = (self.sequence, out.rng.random());
            let mut message =
                env.message(self.port, sequence, Body::PdelayReq(Timestamp::ZERO, [0; 10]));
            message.header.flags = Flags::UNICAST.when(way.is_some());
            if env.settings.profile == Profile::Gptp {
                message.header.log_interval = env.settings.log_pdelay_interval;
            }
            if way.is_some() || !self.is_bare {
                let asks_all = way.is_some_and(|way| !way.station.is_unicast());
                let sought = whom(asked).flatten().filter(|_| asks_all);
                challenge(out, &mut message, Asking { port: self.port, nonce, way, sought });
            }
            let is_known = asked.is_none_or(|own| self.routes.has_answered(&own));
            out.send_by(
                env,
                (self.port, Passage { way, ticketing: Ticketing::next_if(is_known) }),
                &message,
                Some(Purpose::PdelayReq { sequence }),
            );
            self.requests.push_back(Request::new(sequence, nonce, asked));
        }
        let most = MAX_REQUESTS * (1 + self.routes.len());
        self.requests.drain(..self.requests.len().saturating_sub(most));
        if had_false_response { Err(Reason::NonceMismatch.into()) } else { Ok(()) }
    }

    /// A peer that was last heard then, or earlier, is gone.
    fn silent_since(&self, now: Instant<Local>) -> Instant<Local> {
        now - self.interval.max(QUICK_INTERVAL) * PEER_TIMEOUT
    }

    fn review_audience(&mut self, env: &Env) {
        self.is_bare = !self.has_direct_neighbour()
            && self.audience.wants_bare(self.silent_since(env.local()));
    }

    /// Notes who asks for peer delay here, since they also get our Syncs. Returns whether to answer.
    pub(crate) fn heard_request(&mut self, env: &Env, request: &Incoming) -> bool {
        match request.way_back().filter(|_| request.message.tlvs.iter().any(Tlv::is_record)) {
            Some(_) => self.audience.heard_from_afar(),
            None => self.audience.heard(env, &request.message),
        }
        self.review_audience(env);
        self.crowd.wants_answer(env, request)
    }

    /// Notes that a node behind this port hears our Announces.
    pub(crate) fn heard_probe(&mut self, env: &Env) {
        self.audience.heard_probe(env);
        self.review_audience(env);
    }

    /// A Sync's bytes as this port sends them, and any proof that its Follow_Up must carry instead.
    pub(crate) fn sync_to_send(&self, env: &Env, sync: &Message) -> (Vec<u8>, Option<Tlv>) {
        if !self.is_bare || sync.header.domain != env.settings.domain {
            return (sync.encode(), None);
        }
        let mut bare = sync.clone();
        bare.tlvs.retain(|tlv| !tlv.is_record());
        (bare.encode(), sync.tlvs.iter().find(|tlv| tlv.holds::<SyncProof>()).cloned())
    }

    /// Gives the request with this sequenceId its timestamp or one of its answers, and uses every
    /// exchange which that completes.
    pub(crate) fn update(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        sequence: u16,
        change: impl FnOnce(&mut Request),
    ) -> Checked {
        change(self.request(sequence).ok_or(Refusal::Duplicate)?);
        while let Some((port, exchange)) = self.request(sequence).and_then(Request::next_plain) {
            self.measured_plain(env.local(), port, exchange);
        }
        let mut result = Ok(());
        while let Some((account, exchange)) = self.request(sequence).and_then(Request::next_signed)
        {
            match self.request(sequence).and_then(|own| own.asked).zip(account.way) {
                Some((asked, way)) => self.routes.found(&asked, way, env.local()),
                None if self.crowd.is_one() => {}
                None => self.routes.forget(account.port, account.sender),
            }
            result = result.and(self.measured_signed(env, out, (account, sequence), exchange));
        }
        result
    }

    /// Checks and keeps what the responder has signed. Call it before [`Self::update`].
    pub(crate) fn check_follow_up(
        &mut self,
        env: &Env,
        keys: &Keys,
        checks: &mut Allowance,
        incoming @ Incoming { message, sender, .. }: &Incoming,
    ) -> Checked {
        let port = message.header.source;
        if !message.tlvs.iter().any(Tlv::is_record) {
            // Plain devices answer too. Only a member's answer is wrong for being unsigned.
            return Err(env
                .member(port.clock)
                .map_or(Refusal::NotOurs, |_| Reason::Unsigned.into()));
        }
        self.last_signer =
            Some(port.clock).filter(|_| incoming.way_back().is_none()).or(self.last_signer);
        // A neighbour that has been held up answers what we have forgotten, but nothing twice.
        let sequence = message.header.sequence;
        let is_due = |own: &Neighbour| {
            sequence.wrapping_sub(own.answered).wrapping_sub(1)
                < self.sequence.wrapping_sub(own.answered)
        };
        let is_copy = self.neighbours.iter().any(|own| own.port == port && !is_due(own));
        let is_ours = self.sequence.wrapping_sub(sequence) < STRAGGLERS && !is_copy;
        let is_excused = is_ours || env.local() - self.opened < STRAGGLING;
        let unknown = if is_excused { Refusal::Duplicate } else { Reason::Replayed.into() };
        let request = self.request(sequence).ok_or(unknown)?;
        let (mut as_sent, mut way) = (Cow::Borrowed(message), None);
        if let Some(asked) = request.asked {
            // Whoever else has that address is no news, and may well be a direct neighbour.
            let is_asked = asked.sealer.is_none_or(|own| own == port);
            way = Some(incoming.way_back().filter(|_| is_asked).ok_or(Refusal::NotOurs)?);
            // An end-to-end switch adds its residence here. That can only narrow, so it is not used.
            as_sent.to_mut().header.correction = Correction::ZERO;
        }
        request.awaits(port, &keys.verifier.read(message)?)?;
        checks.spend(env)?;
        let (member, proof) = keys.verifier.peer_delay(&as_sent)?;
        let is_ticketed = env.is_ticketed();
        request.add_signed(Account { port, member, proof, sender: *sender, way, is_ticketed });
        Ok(())
    }

    fn request(&mut self, sequence: u16) -> Option<&mut Request> {
        self.requests.iter_mut().find(|request| request.sequence == sequence)
    }

    fn measured_plain(&mut self, now: Instant<Local>, port: PortIdentity, exchange: Exchange) {
        let crowded_until = match self.plain.take_if(|plain| plain.port != port) {
            Some(other) if now - other.heard < self.interval * 2 => now + self.interval * 2,
            _ => now,
        };
        let plain = self.plain.get_or_insert_with(|| PlainPeer {
            port,
            delay: MeanDelay::default(),
            heard: now,
            crowded_until,
            spoiled: 0,
        });
        plain.heard = now;
        if exchange.is_spoiled() {
            plain.spoiled = plain.spoiled.saturating_add(1);
        } else {
            plain.spoiled = 0;
            plain.delay.add(exchange);
        }
    }

    fn measured_signed(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (account, sequence): (Account, u16),
        exchange: Exchange,
    ) -> Checked {
        let (port, epoch) = (account.port, account.proof.epoch);
        self.neighbours.retain(|neighbour| neighbour.port != port || neighbour.epoch == epoch);
        let same_clock =
            self.neighbours.iter().filter(|neighbour| neighbour.port.clock == port.clock).count();
        let index = match self.neighbours.iter().position(|neighbour| neighbour.port == port) {
            Some(index) => index,
            None if self.neighbours.len() == MAX_PEERS || same_clock >= MAX_PORTS_OF_A_PEER => {
                return Err(Reason::OverBudget.into());
            }
            None => {
                out.notice(Notice::Neighbour {
                    port: self.port,
                    name: account.member.name.clone(),
                });
                self.neighbours.push(Neighbour::new(env, &account, env.asymmetry(self.port)));
                self.quick_requests = QUICK_REQUESTS;
                self.neighbours.len() - 1
            }
        };
        self.neighbours[index].answered = sequence;
        self.neighbours[index].measured(env, account, exchange)
    }

    /// The neighbour that made `seal`, if it has authenticated here since its clock last started.
    pub(crate) fn sealer(&mut self, seal: &Seal) -> Option<&mut Neighbour> {
        self.neighbours.iter_mut().find(|peer| (peer.port, peer.epoch) == (seal.egress, seal.epoch))
    }

    /// The neighbour that last answered from this address, or else the only one on a cable.
    pub(crate) fn behind(&self, sender: Endpoint) -> Option<&Neighbour> {
        let is_cable = self.neighbours.len() == 1 && self.has_direct_neighbour();
        let there = self.neighbours.iter().filter(|n| n.sender == sender || is_cable);
        there.max_by_key(|neighbour| neighbour.heard)
    }

    /// Whether all that answers is a device outside the roster, such as a switch that cannot sign.
    pub(crate) fn has_only_a_stranger(&self, env: &Env) -> bool {
        let clock = self.plain.as_ref().map(|plain| plain.port.clock);
        !self.has_neighbour()
            && clock != self.last_signer
            && clock.is_some_and(|clock| env.is_stranger(clock))
    }

    /// Who answers peer delay here, if all of its keys are revoked and nobody else does.
    pub(crate) fn revoked_neighbour(&self, env: &Env) -> Option<Name> {
        let member = env.member(self.plain.as_ref()?.port.clock)?;
        (member.is_revoked && !self.has_neighbour()).then(|| member.name.clone())
    }

    pub(crate) fn has_neighbour(&self) -> bool {
        !self.neighbours.is_empty()
    }

    /// Whether every neighbour's last answer has come with its tickets.
    pub(crate) fn is_ticketed(&self) -> bool {
        self.neighbours.iter().all(|neighbour| neighbour.is_ticketed)
    }

    /// Whether a node answers peer delay's group with a signature.
    fn has_direct_neighbour(&self) -> bool {
        self.neighbours.iter().any(|neighbour| !neighbour.is_distant)
    }

    /// Whether time may come through switches here: not all of it is known to come by a cable.
    pub(crate) fn may_be_switched(&self) -> bool {
        !self.has_neighbour() || self.neighbours.iter().any(|neighbour| neighbour.is_distant)
    }

    /// Whether this port has answered only past switches.
    pub(crate) fn is_distant(&self, port: PortIdentity) -> bool {
        self.neighbours.iter().any(|neighbour| neighbour.port == port && neighbour.is_distant)
    }

    pub(crate) fn neighbour_names(&self) -> Vec<Name> {
        self.neighbours.iter().map(|own| own.member.name.clone()).collect()
    }

    pub(crate) fn least_delays(&self) -> Vec<(Name, Span)> {
        let known = |own: &Neighbour| Some((own.member.name.clone(), own.least_delay?));
        self.neighbours.iter().filter_map(known).collect()
    }

    /// Whether some neighbour's Sync could pass here.
    pub(crate) fn has_viable_neighbour(&self, port: &PortSettings) -> bool {
        self.neighbours.iter().any(|peer| !peer.too_slow && port.allows(&peer.member.name))
    }

    pub(crate) fn sole_neighbour(&self) -> Option<Name> {
        let [only] = &self.neighbours[..] else { return None };
        Some(only.member.name.clone())
    }

    /// Whether the responder's standard fields give no delay, since its hardware overwrites them.
    pub(crate) fn is_spoiled(&self) -> bool {
        self.plain.as_ref().is_some_and(|plain| plain.spoiled >= SPOILED)
    }

    /// The mean delay by the standard's arithmetic, which nothing vouches for.
    pub(crate) fn measured_delay(&self) -> Option<Span> {
        self.plain.as_ref()?.delay.get()
    }

    pub(crate) fn plain_waiting(&self) -> Option<Span> {
        Some(self.plain.as_ref()?.delay.waiting())
    }

    /// [`Self::measured_delay`], if it may be used. If it is spoiled,
    /// no delay at all is wrong by only one cable, and time goes on.
    pub(crate) fn plain_delay(&self, now: Instant<Local>) -> Result<Span, Reason> {
        match &self.plain {
            Some(plain) if now < plain.crowded_until => Err(Reason::SeveralPeers),
            _ => {
                let measured = self.measured_delay().or(self.is_spoiled().then_some(Span::ZERO));
                measured.ok_or(Reason::NoPeerDelay).and_then(possible)
            }
        }
    }
}
