//! The masters that a node has heard, and the choice among them. Signed ones come in by Announces
//! and probe replies, which are checked here; plain ones come in only where plain time is acceptable.

use super::announced::Announced;
use super::counters::Age;
use super::plain::PlainMasters;
use super::session::Session;
use super::source::{Probed, Source, Trust};
use crate::base::*;
use crate::estimate::Seam;
use crate::io::{Allowance, Checked, Env, Incoming, Keys, Outbox, Refusal, Way};
use crate::port::{Answer, Arrival, Exchange, Gate, LIFETIME, Port};

const MAX_GRANDMASTERS: usize = 16;

pub(crate) struct Masters {
    sources: Vec<Source>,
    /// By port, where plain time is acceptable.
    plain: Vec<PlainMasters>,
    /// The last Announce of our domain, good or bad, counts until then.
    heard_until: Instant<Local>,
}

/// What was new about a signed Announce.
pub(crate) struct Novelty {
    /// No port has had it before.
    pub(crate) is_first_copy: bool,
    pub(crate) is_new_session: bool,
}

impl Masters {
    pub(crate) fn new(env: &Env) -> Self {
        let plain = (0..env.settings.port_count()).map(|_| PlainMasters::default()).collect();
        Self { sources: Vec::new(), plain, heard_until: env.local() }
    }

    /// What probes have proved was against the old clock. Every session must answer again.
    pub(crate) fn forget_clock(&mut self) {
        self.sources.iter_mut().for_each(Source::forget_clock);
    }

    pub(crate) fn cross(&mut self, seam: Seam) {
        self.sources.iter_mut().for_each(|source| source.cross(seam));
    }

    /// A probe from before a pause of our own was not left unanswered by the path.
    pub(crate) fn resume(&mut self) {
        self.sources.iter_mut().for_each(|source| source.prober.rest());
    }

    /// Judges every session again, by a new roster.
    pub(crate) fn recertify(&mut self, verifier: &Verifier) {
        self.sources.iter_mut().for_each(|source| source.recertify(verifier));
    }

    /// Roughly the time of the grandmaster that last answered a probe.
    pub(crate) fn time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        self.sources.iter().max_by_key(|source| source.last_confirmed())?.time(at)
    }

    pub(crate) fn plain_announce(&mut self, env: &Env, announced: Announced, incoming: &Incoming) {
        self.plain[incoming.port].heard(env, announced, incoming);
    }

    /// Where a plain master's last Announce came from, and its TLVs.
    pub(crate) fn details(&self, master: &Announced) -> Option<(Endpoint, &[Tlv])> {
        self.plain[master.port].details(master.sender)
    }

    pub(crate) fn someone_announced(&mut self, until: Instant<Local>) {
        self.heard_until = until;
    }

    pub(crate) fn has_heard_anyone(&self, now: Instant<Local>) -> bool {
        now < self.heard_until
    }

    /// Takes in a signed Announce.
    pub(crate) fn announce(
        &mut self,
        env: &Env,
        keys: &Keys,
        gate: &mut Gate,
        message: &Message,
    ) -> Checked<Novelty> {
        let (now, clock) = (env.local(), message.header.source.clock);
        let proof: AnnounceProof = keys.verifier.read(message)?;
        let mut age = Age::Fresh;
        if let Some(known) = self.session(clock, proof.session) {
            refuse_if_ended(known, now)?;
            let interval = Span::from_log_secs(message.header.log_interval);
            age = known.announces.age(gate.index, proof.counter, interval, now)?;
        }
        let records = keys.verifier.read_sessions(message)?.into_iter();
        let offered: Vec<VerifiedSession> = records
            .map(|record| self.certify(env, keys, &mut gate.checks, clock, record))
            .collect::<Result<_, _>>()
            .inspect_err(|reason| {
                let is_of_key =
                    matches!(reason, Reason::UnknownSigner | Reason::Revoked | Reason::WrongRole);
                gate.refused_master = is_of_key.then_some((clock, now)).or(gate.refused_master);
            })?;
        let signer =
            offered.iter().find(|s| s.record().id() == proof.session).ok_or(Reason::BadAnnounce)?;
        gate.check(env, age == Age::Fresh)?;
        keys.verifier.announce(message, signer)?;
        if age == Age::Recent {
            return Err(Refusal::Duplicate);
        }

        let unsigned = Announced::new(env, gate.index, message).ok_or(Reason::Malformed)?;
        // To hold an Announce back must not make its error look fresh. The first release sends no origin.
        let left = Some(unsigned.data.origin)
            .filter(|own| *own != Timestamp::ZERO)
            .and_then(Timestamp::instant);
        let came =
            self.proven(clock).filter(|(timescale, _)| *timescale == signer.record().timescale);
        let came = came.and_then(|(_, bracket)| bracket.reading(now));
        let delay =
            came.zip(left).map_or(Span::ZERO, |(came, left)| (came.hi - left).max(Span::ZERO));
        let announced =
            Announced { delay, ..unsigned.signed(keys, message, proof.source_error_ns) };
        if announced.data.grandmaster != clock {
            // It would be elected, and steered by, in another's name.
            return Err(Reason::BadAnnounce.into());
        }
        if self.session(clock, proof.session).is_none_or(|known| known.confirmed.is_none()) {
            // Old ones verify for ever, and each is passed on and probed.
            gate.newcomers.spend(env).map_err(|_| Refusal::Quiet(Reason::OverBudget))?;
        }
        let is_new_session = self.session(clock, proof.session).is_none();
        let source = self.source_for(signer, now);
        source.heard.insert(gate.index, announced.expires());
        let session = source.learn(env, signer, gate.index);
        session.announces.accept(gate.index, proof.counter, now);
        let is_first_copy = session.announces.claim(proof.counter);
        if is_first_copy {
            session.announced = Some((proof.counter, announced));
            for verified in &offered {
                let session = source.learn(env, verified, gate.index);
                session.route = gate.index;
                session.offered_until = announced.expires();
            }
        }
        Ok(Novelty { is_first_copy, is_new_session })
    }

    /// Notes where a signed Announce of this grandmaster has come from.
    pub(crate) fn announced_by(&mut self, clock: ClockIdentity, port: usize, sender: Endpoint) {
        if let (Some(source), Endpoint::Ethernet(station)) = (self.source_mut(clock), sender)
            && station.is_unicast()
        {
            source.announcers.insert(port, station);
        }
    }

    pub(crate) fn announcer(&self, clock: ClockIdentity, port: usize) -> Option<MacAddr> {
        self.source(clock)?.announcers.get(&port).copied()
    }

    /// Takes in a probe reply that is addressed to us.
    pub(crate) fn probe_reply(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        keys: &Keys,
        gate: &mut Gate,
        message: &Message,
        received: Reading,
    ) -> Checked {
        let clock = message.header.source.clock;
        let reply: ProbeReply = keys.verifier.read(message)?;
        // A late answer and a replayed one look alike. If no other comes, the prober says so.
        let awaited = |source: &Source| {
            source.prober.awaits(&reply.request, received.local, env.settings.max_path_delay)
        };
        let sent = self.source(clock).and_then(awaited).ok_or(Refusal::Duplicate)?;
        let verified =
            self.certify(env, keys, &mut gate.checks, clock, keys.verifier.read(message)?)?;
        gate.checks.spend(env)?;
        keys.verifier.probe_reply(message, &verified)?;
        self.source_for(&verified, env.local()).answered(
            env,
            out,
            gate.index,
            &verified,
            &reply,
            (sent, received),
        )
    }

    /// Checks the signature of an answer across routers.
    pub(crate) fn check_answer(
        &self,
        env: &Env,
        keys: &Keys,
        gate: &mut Gate,
        message: &Message,
    ) -> Checked<Answer> {
        let clock = message.header.source.clock;
        let session =
            self.certify(env, keys, &mut gate.checks, clock, keys.verifier.read(message)?)?;
        gate.checks.spend(env)?;
        let reply = keys.verifier.probe_reply(message, &session)?;
        Ok(Answer {
            session,
            reply,
            challenge: keys.verifier.read(message)?,
            message: message.clone(),
        })
    }

    /// Takes in a whole exchange across routers. It is a probe and an Announce in one.
    pub(crate) fn exchanged(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        keys: &Keys,
        exchange: &Exchange,
    ) -> Checked<Announced> {
        let Exchange {
            port,
            sent,
            received,
            interval,
            answer: Answer { session, reply, message, .. },
        } = exchange;
        // The roster may have changed while the answer waited for its timestamps.
        let signer = session.grandmaster().signer;
        keys.verifier.roster().get(signer).filter(|own| !own.is_revoked).ok_or(Reason::Revoked)?;
        let unsigned =
            Announced::new(env, *port, message).filter(|own| own.data.grandmaster == signer.clock);
        let stated: SourceError = keys.verifier.read(message)?;
        let announced = Announced {
            interval: *interval,
            delay: env.local() - *sent,
            ..unsigned.ok_or(Reason::BadAnnounce)?.signed(keys, message, stated.nanos)
        };
        self.someone_announced(announced.expires());
        let source = self.source_for(session, env.local());
        source.exchanged(env, out, session, reply, (*sent, *received), announced)?;
        Ok(announced)
    }

    /// Checks a session's certificate, unless the very same has held before.
    fn certify(
        &self,
        env: &Env,
        keys: &Keys,
        checks: &mut Allowance,
        clock: ClockIdentity,
        record: record::Session,
    ) -> Result<VerifiedSession, Reason> {
        match self.session(clock, record.id()) {
            Some(known) if *known.verified.record() == record => Ok(known.verified.clone()),
            _ => checks.spend(env).and_then(|()| keys.verifier.session(clock, record)),
        }
    }

    /// The session of a Sync or Follow_Up, if its time may be used.
    pub(crate) fn live_session(
        &mut self,
        env: &Env,
        gate: &mut Gate,
        clock: ClockIdentity,
        id: SessionId,
    ) -> Checked<&mut Session> {
        let now = env.local();
        let is_refused =
            gate.refused_master.is_some_and(|(own, at)| own == clock && now - at < grace(env));
        // The sender chooses the ids, so it must not get a fresh grace for each.
        let mut not_yet = |reason| gate.alarms.refuse(reason, grace(env), now);
        let known = self.source(clock).and_then(|source| Some((source, source.session(id)?)));
        // Without Announces no session is learned or probed, and that is the cause to name.
        let is_announced = self.source(clock).is_some_and(|source| source.is_heard(now));
        let mut lacks = |reason| match (is_announced, is_refused) {
            (true, _) => not_yet(reason),
            (false, true) => Refusal::Reported,
            (false, false) => not_yet(Reason::NoAnnounce),
        };
        let (source, session) = known.ok_or_else(|| lacks(Reason::UnknownSession))?;
        refuse_if_ended(session, now)?;
        if !session.is_live(env.settings.probe_interval(), now) || source.proven.is_none() {
            return Err(lacks(Reason::UnconfirmedSession));
        }
        if !source.is_in_date(session, now) {
            return Err(Reason::OutOfDate.into());
        }
        if source.is_too_far_ahead(env) {
            return Err(Refusal::on_path(Reason::RosterLag, &source.name));
        }
        if source.announced(env, None).is_none() {
            return Err(lacks(Reason::NoAnnounce));
        }
        self.source_mut(clock)
            .and_then(|source| source.session_mut(id))
            .ok_or(Refusal::Quiet(Reason::UnknownSession))
    }

    /// Has the probes of a grandmaster go to where its broadcasts come from.
    pub(crate) fn probe_at(&mut self, clock: ClockIdentity, address: SocketAddr) {
        self.source_mut(clock).into_iter().for_each(|source| source.address = Some(address));
    }

    /// The highest roster version above ours that a grandmaster which is heard has named.
    pub(crate) fn newer_roster(&self, now: Instant<Local>) -> Option<u64> {
        let heard = self.sources.iter().filter(|source| source.is_heard(now));
        heard.filter_map(|source| Some(source.newer_roster?.0)).max()
    }

    /// Half the quickest of the recent probes' round trips.
    pub(crate) fn path_delay(&self, clock: ClockIdentity) -> Option<Span> {
        Some(*self.source(clock)?.round_trips.iter().min()? / 2)
    }

    /// The timescale of a grandmaster that stands for election, and what probes have proved of it.
    pub(crate) fn standing(
        &self,
        env: &Env,
        gate: &mut Gate,
        clock: ClockIdentity,
    ) -> Checked<&Probed> {
        let mut not_yet = |reason| gate.alarms.refuse(reason, grace(env), env.local());
        let source = self.source(clock).filter(|source| source.is_heard(env.local()));
        let source = source.ok_or_else(|| not_yet(Reason::NoAnnounce))?;
        let proven = source.proven.as_ref().filter(|_| source.announced(env, None).is_some());
        proven.ok_or_else(|| not_yet(Reason::UnconfirmedSession))
    }

    /// Checks the session and counter that a grandmaster has stated for a bare Sync. Returns its
    /// timescale, and roughly its time.
    pub(crate) fn witnessed(
        &mut self,
        env: &Env,
        gate: &mut Gate,
        arrival: &Arrival,
        origin: &Witness,
    ) -> Checked<(u64, Instant<Master>)> {
        let (clock, came) = (arrival.sync.source.clock, arrival.received.local);
        let session = self.live_session(env, gate, clock, origin.session)?;
        let interval = Span::from_log_secs(arrival.sync.log_interval);
        if session.syncs.age(gate.index, origin.counter, interval, came)? == Age::Recent {
            return Err(Refusal::Duplicate);
        }
        session.syncs.accept(gate.index, origin.counter, came);
        let timescale = session.verified.record().timescale;
        let time = self.source(clock).and_then(|source| source.time(came));
        Ok((timescale, time.ok_or(Refusal::Quiet(Reason::UnconfirmedSession))?))
    }

    /// The Sync's timescale and roughly its time, unless its session has ended.
    pub(crate) fn proven_time(
        &self,
        sync: &SignedSync,
        at: Instant<Local>,
    ) -> Option<(u64, Instant<Master>)> {
        let source = self.source(sync.source.clock)?;
        let session = source.session(sync.session).filter(|session| session.ended.is_none())?;
        Some((session.verified.record().timescale, source.time(at)?))
    }

    /// A grandmaster's timescale as of the latest probe, and what probes have proved of it.
    pub(crate) fn proven(&self, clock: ClockIdentity) -> Option<&Probed> {
        self.source(clock)?.proven.as_ref()
    }

    /// The best master that `port` hears, or any port, of those up to `max_class`. One that has
    /// answered our probes beats any other.
    fn choose(&self, env: &Env, port: Option<usize>, max_class: u8) -> Option<Announced> {
        let trust =
            |own: &Announced| self.source(own.sender.clock).map_or(Trust::Good, |s| s.trust);
        let is_wanted =
            |own: &Announced| own.data.quality.class <= max_class && trust(own) != Trust::Barred;
        let verified = self.sources.iter().filter_map(|source| source.announced(env, port));
        verified.filter(is_wanted).min_by_key(|own| (trust(own), own.rank)).or_else(|| {
            let lists = port.map_or(&self.plain[..], |port| &self.plain[port..=port]);
            let best = lists.iter().filter_map(|list| list.qualified(env.local()).find(is_wanted));
            best.min_by_key(Announced::offering)
        })
    }

    /// Each signed grandmaster that stands for election, whatever the others make of it.
    pub(crate) fn signed(&self, env: &Env) -> impl Iterator<Item = (Announced, &Name, &Probed)> {
        self.sources
            .iter()
            .filter_map(|own| Some((own.announced(env, None)?, &own.name, own.proven.as_ref()?)))
    }

    /// Takes the quorum's verdict on each grandmaster.
    pub(crate) fn heed(&mut self, verdict: impl Fn(ClockIdentity) -> Trust) {
        self.sources.iter_mut().for_each(|source| source.trust = verdict(source.clock));
    }

    pub(crate) fn best(&self, env: &Env) -> Option<Announced> {
        self.choose(env, None, env.settings.max_class)
    }

    /// The best master that one port hears.
    pub(crate) fn best_on(&self, env: &Env, port: usize) -> Option<Announced> {
        self.choose(env, Some(port), env.settings.max_class)
    }

    /// The Announce of `sender`, if that is the port's master and has the best grandmaster's time.
    pub(crate) fn elected(
        &self,
        env: &Env,
        port: usize,
        sender: PortIdentity,
    ) -> Checked<Announced> {
        // A grandmaster's ports all carry one session, so a signed one is known by its clock.
        let is_sender = |announced: &Announced| {
            announced.sender == sender
                || env.roster.is_some() && announced.sender.clock == sender.clock
        };
        let Some(best) = self.best(env) else {
            let unwanted = self
                .choose(env, Some(port), u8::MAX)
                .filter(is_sender)
                .ok_or(Refusal::Quiet(Reason::NoAnnounce))?;
            let name = self.source(sender.clock).map(|source| source.name.clone());
            let name = name.unwrap_or(unwanted.data.grandmaster.into());
            return Err(Refusal::on_path(Reason::ClockClass, &name));
        };
        if self.source(best.sender.clock).is_some() {
            return Some(best).filter(is_sender).ok_or(Refusal::Quiet(Reason::NotElected));
        }
        let own =
            self.best_on(env, port).filter(|own| own.data.grandmaster == best.data.grandmaster);
        own.filter(is_sender).ok_or(Refusal::Quiet(Reason::NotElected))
    }

    /// The port and the way toward a session's grandmaster.
    pub(crate) fn route(
        &self,
        env: &Env,
        ports: &[Port],
        clock: ClockIdentity,
        id: SessionId,
    ) -> Option<(usize, Option<Way>)> {
        let source = self.source(clock)?;
        source.route(env, id).map(|port| (port, source.way(ports.get(port))))
    }

    /// The port toward a grandmaster that answers probes.
    pub(crate) fn live_route(&self, env: &Env, clock: ClockIdentity) -> Option<usize> {
        self.source(clock)?.live_route(env)
    }

    pub(crate) fn deadline(&self, now: Instant<Local>) -> Option<Instant<Local>> {
        self.sources.iter().filter_map(|source| source.deadline(now)).min()
    }

    pub(crate) fn send_probes(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        ports: &[Port],
        site: SiteTag,
    ) {
        self.sources.iter_mut().for_each(|source| source.handle_timeout(env, out, ports, site));
    }

    fn source(&self, clock: ClockIdentity) -> Option<&Source> {
        self.sources.iter().find(|source| source.clock == clock)
    }

    fn source_mut(&mut self, clock: ClockIdentity) -> Option<&mut Source> {
        self.sources.iter_mut().find(|source| source.clock == clock)
    }

    fn session(&self, clock: ClockIdentity, id: SessionId) -> Option<&Session> {
        self.source(clock)?.session(id)
    }

    fn source_for(&mut self, session: &VerifiedSession, now: Instant<Local>) -> &mut Source {
        let clock = session.grandmaster().signer.clock;
        if let Some(index) = self.sources.iter().position(|source| source.clock == clock) {
            return &mut self.sources[index];
        }
        if self.sources.len() == MAX_GRANDMASTERS {
            self.sources.sort_by_key(Source::last_confirmed);
            self.sources.remove(0);
        }
        self.sources.push(Source::new(session, now));
        self.sources.last_mut().expect("just pushed")
    }
}

/// A node that has just started waits for an Announce, and then for its probe.
fn grace(env: &Env) -> Span {
    Span::from_log_secs(env.settings.log_announce_interval) * 2 + Span::millis(500)
}

/// Messages that were on their way when the session ended raise no alarm.
fn refuse_if_ended(session: &Session, now: Instant<Local>) -> Checked {
    match session.ended {
        None => Ok(()),
        Some(ended) if now - ended < LIFETIME => Err(Refusal::Quiet(Reason::StaleSession)),
        Some(_) => Err(Reason::StaleSession.into()),
    }
}
