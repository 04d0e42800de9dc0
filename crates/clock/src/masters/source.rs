//! One signed grandmaster: its sessions, and what probes have proved of its time. A signature shows
//! only that a session once existed, so none is used until it has answered a probe.

use super::announced::Announced;
use super::prober::Prober;
use super::session::Session;
use crate::base::*;
use crate::estimate::{Bracket, Observed, RoundTrip, Seam};
use crate::event::Notice;
use crate::io::{Addressee, Checked, Env, Outbox, Refusal, Way};
use crate::port::Port;

/// Two are live during a renewal; the rest is memory of ended ones.
const MAX_SESSIONS: usize = 8;
/// A path's delay is judged by so many probes.
const ROUND_TRIPS: usize = 8;

/// A timescale, and what probes have proved of it.
pub(crate) type Probed = (u64, Bracket<Master>);

/// What the other sources make of a grandmaster's time. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    Good,
    /// It is proved to be off UTC, by no more than it admits. Any other is preferred.
    Far,
    /// It is further from UTC than it says, unless a transparent clock lies. That is an alarm.
    Outvoted,
    /// It is further than any such lie could make it seem, and is not followed.
    Barred,
}

pub(super) struct Source {
    pub(super) trust: Trust,
    /// How often its probes have failed on every port. It picks their way past switches.
    failed_rounds: u32,
    pub(super) clock: ClockIdentity,
    pub(super) name: Name,
    sessions: Vec<Session>,
    /// Where its broadcasts come from. Probes then go there.
    pub(super) address: Option<SocketAddr>,
    /// The station that its Announces last came from, on each port. Nothing vouches for that.
    pub(super) announcers: BTreeMap<usize, MacAddr>,
    /// Each port that has had an Announce of any session, and until when that counts.
    pub(super) heard: BTreeMap<usize, Instant<Local>>,
    pub(super) prober: Prober,
    /// The roster version that its latest live session names, and since when that has been above ours.
    pub(super) newer_roster: Option<(u64, Instant<Local>)>,
    /// The timescale of the latest answer, and its bracket.
    pub(super) proven: Option<Probed>,
    /// The latest probes', less their time in the grandmaster.
    pub(super) round_trips: VecDeque<Span>,
}

impl Source {
    pub(super) fn new(first: &VerifiedSession, now: Instant<Local>) -> Self {
        let member = first.grandmaster();
        Self {
            trust: Trust::Good,
            failed_rounds: 0,
            clock: member.signer.clock,
            name: member.name.clone(),
            sessions: Vec::new(),
            address: None,
            announcers: BTreeMap::new(),
            heard: BTreeMap::new(),
            prober: Prober::new(now),
            newer_roster: None,
            proven: None,
            round_trips: VecDeque::new(),
        }
    }

    pub(super) fn forget_clock(&mut self) {
        self.proven = None;
        self.prober.forget_clock();
    }

    pub(super) fn cross(&mut self, seam: Seam) {
        self.proven.iter_mut().for_each(|(_, bracket)| bracket.cross(seam));
        self.prober.forget_clock();
    }

    /// Whether it has had a newer roster than ours for longer than the site allows.
    pub(super) fn is_too_far_ahead(&self, env: &Env) -> bool {
        let lag = self.newer_roster.map(|(_, since)| env.local() - since);
        lag.zip(env.settings.max_roster_lag).is_some_and(|(lag, most)| lag >= most)
    }

    pub(super) fn recertify(&mut self, verifier: &Verifier) {
        self.newer_roster.take_if(|(version, _)| *version <= verifier.roster().version());
        self.sessions.retain_mut(|session| {
            let verified = verifier.session(self.clock, *session.verified.record());
            verified.map(|verified| session.verified = verified).is_ok()
        });
    }

    pub(super) fn session(&self, id: SessionId) -> Option<&Session> {
        self.sessions.iter().find(|session| session.id() == id)
    }

    pub(super) fn session_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.sessions.iter_mut().find(|session| session.id() == id)
    }

    /// The session's state, new if need be. Forgetting one is safe: it must then answer a probe
    /// again, which sets its floors.
    pub(super) fn learn(
        &mut self,
        env: &Env,
        verified: &VerifiedSession,
        port: usize,
    ) -> &mut Session {
        let id = verified.record().id();
        if let Some(index) = self.sessions.iter().position(|session| session.id() == id) {
            return &mut self.sessions[index];
        }
        if self.sessions.len() == MAX_SESSIONS {
            self.sessions
                .sort_by_key(|s| (s.confirmed.filter(|_| s.ended.is_none()), s.offered_until));
            self.sessions.remove(0);
        }
        self.prober.hurry(env.settings.max_path_delay);
        self.sessions.push(Session::new(verified.clone(), port, env.local()));
        self.sessions.last_mut().expect("just pushed")
    }

    /// Whether any port has an Announce of it that still counts.
    pub(super) fn is_heard(&self, now: Instant<Local>) -> bool {
        self.heard.values().any(|until| *until > now)
    }

    /// The middle of the bracket: good enough to judge a key's dates by.
    pub(super) fn time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        Some(self.proven.as_ref()?.1.reading(at)?.middle())
    }

    pub(super) fn is_in_date(&self, session: &Session, now: Instant<Local>) -> bool {
        self.time(now).is_some_and(|time| session.verified.grandmaster().in_date(time))
    }

    /// What it announces, if it may stand for election: by a live session, with a key in date.
    /// A `port` must have heard it.
    pub(super) fn announced(&self, env: &Env, port: Option<usize>) -> Option<Announced> {
        let (now, interval) = (env.local(), env.settings.probe_interval());
        let live =
            self.sessions.iter().filter(|s| s.is_live(interval, now) && self.is_in_date(s, now));
        let heard = live.filter(|s| port.is_none_or(|port| s.ports(now).any(|own| own == port)));
        let announced = heard.filter_map(|session| Some(session.announced?.1));
        announced.filter(|a| a.expires() > now).max_by_key(|a| a.heard)
    }

    /// The port by which its live session is announced first. No replay can move that.
    pub(super) fn live_route(&self, env: &Env) -> Option<usize> {
        let live =
            self.sessions.iter().filter(|s| s.is_live(env.settings.probe_interval(), env.local()));
        live.max_by_key(|session| session.offered_until).map(|session| session.route)
    }

    /// The port toward the grandmaster for a probe of this session. Anyone can offer an old one on
    /// any port, so the way that is known to work comes first, and the grandmaster can disown it.
    pub(super) fn route(&self, env: &Env, id: SessionId) -> Option<usize> {
        let latest = || self.sessions.iter().max_by_key(|session| session.confirmed);
        let own = || self.session(id).filter(|own| own.ended.is_none()).or_else(latest);
        self.live_route(env).or_else(|| Some(own()?.route))
    }

    /// How probes go on a port. Where switches may be in the way, they take peer delay's way, a
    /// link-local datagram and the group in turn, and stay with what is answered. Until peer delay has
    /// a way the first goes to the announcer, or a site that starts would have every slave read them all.
    pub(super) fn way(&self, port: Option<&Port>) -> Option<Way> {
        let port = port.filter(|port| port.link.may_be_switched())?;
        let (found, announcer) = (port.link.way(self.clock), self.announcers.get(&port.index));
        let first = found.or(announcer.map(|&station| Way::to(station)));
        let station = found.map_or(MacAddr::broadcast().into(), |way| way.station);
        [first, Some(Way { station, is_link_local: true }), None][self.failed_rounds as usize % 3]
    }

    /// For choosing which grandmaster to forget.
    pub(super) fn last_confirmed(&self) -> Option<Instant<Local>> {
        self.sessions.iter().filter_map(|session| session.confirmed).max()
    }

    /// Of the sessions still on offer, the one that has gone longest without answering.
    fn next_to_probe(&self, now: Instant<Local>) -> Option<&Session> {
        let offered = self.sessions.iter().filter(|s| s.ended.is_none() && s.offered_until > now);
        offered.min_by_key(|session| session.confirmed)
    }

    pub(super) fn deadline(&self, now: Instant<Local>) -> Option<Instant<Local>> {
        self.next_to_probe(now).map(|_| self.prober.deadline())
    }

    pub(super) fn handle_timeout(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        ports: &[Port],
        site: SiteTag,
    ) {
        let Some(session) = self.next_to_probe(env.local()) else { return self.prober.rest() };
        if env.local() < self.prober.deadline() {
            return;
        }
        // A retry takes the next way, if there are several: one LAN may pass Announces and no probes.
        let heard =
            || self.heard.iter().filter(|(_, until)| **until > env.local()).map(|(port, _)| *port);
        let ways = || {
            heard().filter(|port| env.settings.ports.get(*port).is_none_or(|own| !own.is_routed))
        };
        let next = |failed| ways().find(|port| *port > failed).or(ways().next());
        let port = self.prober.failed_port().and_then(next).or(self.route(env, session.id()));
        let announced = self.sessions.iter().filter_map(|own| Some(own.announced?.1.heard)).max();
        let (port, session) = (port.unwrap_or(session.route), session.verified.clone());
        if self.prober.failed_port().is_some_and(|failed| port <= failed) {
            self.failed_rounds = self.failed_rounds.wrapping_add(1);
        }
        let probe = self.prober.probe(env, out, &session, site, port);
        match (env.settings.probes_by_udp, self.address.or_else(|| env.address_of(self.clock))) {
            (false, _) => out.send_by(env, (port, self.way(ports.get(port)).into()), &probe, None),
            (true, Some(address)) => {
                out.send_datagram(address, Addressee::Clock(self.clock), &probe)
            }
            (true, None) => out.notice(Notice::NoAddress(env.name_of(self.clock))),
        }
        // A grandmaster that has fallen silent altogether is not the path's fault.
        if self.prober.is_failing(env.local())
            && announced.is_none_or(|at| self.prober.had_failed_by(at))
        {
            let blame = Blame::Path(self.name.clone());
            out.reject(port, Rejection { reason: Reason::ProbeUnanswered, blame });
        }
    }

    /// Takes in a probe's reply whose signature has held, to the request that left at `sent`.
    pub(super) fn answered(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        port: usize,
        verified: &VerifiedSession,
        reply: &ProbeReply,
        (sent, received): (Instant<Local>, Reading),
    ) -> Checked {
        let is_new = self.proven.as_ref().is_none_or(|own| own.0 != verified.record().timescale);
        let is_consistent = self.prove(env, out, port, verified, reply, (sent, received))?;
        self.prober.answered(env, out, is_new);
        if self.next_to_probe(env.local()).is_some_and(|session| session.confirmed.is_none()) {
            self.prober.hurry(env.settings.max_path_delay);
        }
        self.require(is_consistent)
    }

    /// The same for an exchange across routers, whose reply is an Announce too.
    pub(super) fn exchanged(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        verified: &VerifiedSession,
        reply: &ProbeReply,
        times: (Instant<Local>, Reading),
        announced: Announced,
    ) -> Checked {
        let (now, port) = (env.local(), announced.port);
        let is_consistent = self.prove(env, out, port, verified, reply, times)?;
        let session = self.learn(env, verified, port);
        session.announces.accept(port, reply.announce_counter, now);
        session.announced = Some((reply.announce_counter, announced));
        self.heard.insert(port, announced.expires());
        self.require(is_consistent)?;
        if self.is_too_far_ahead(env) {
            return Err(Refusal::on_path(Reason::RosterLag, &self.name));
        }
        let is_in_date = self.time(now).is_some_and(|time| verified.grandmaster().in_date(time));
        is_in_date.then_some(()).ok_or(Reason::OutOfDate.into())
    }

    fn require(&self, is_consistent: bool) -> Checked {
        is_consistent
            .then_some(())
            .ok_or_else(|| Refusal::on_path(Reason::ProbeContradiction, &self.name))
    }

    /// Narrows the bracket by a round trip, and confirms its session. Returns whether it has agreed
    /// with all that was known.
    fn prove(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        port: usize,
        verified: &VerifiedSession,
        reply: &ProbeReply,
        (sent, received): (Instant<Local>, Reading),
    ) -> Checked<bool> {
        let (now, record) = (env.local(), *verified.record());
        let trip = RoundTrip {
            sent,
            // The grandmaster rounded down.
            remote_received: reply.received.instant().ok_or(Reason::Malformed)? + Span::nanos(1),
            remote_sent: reply.sent.instant().ok_or(Reason::Malformed)?,
            received: received.local + received.error,
        };
        let round_trip = (trip.received - trip.sent) - (trip.remote_sent - trip.remote_received);
        let is_new =
            self.proven.as_ref().is_none_or(|(timescale, _)| *timescale != record.timescale);
        self.proven.take_if(|_| is_new);
        let fresh = || (record.timescale, env.settings.master_bracket());
        let observed = self.proven.get_or_insert_with(fresh).1.observe_round_trip(trip);
        self.require(observed != Observed::Impossible)?;

        self.round_trips.truncate(ROUND_TRIPS - 1);
        self.round_trips.push_front(round_trip);

        let asked = if env.settings.ports.get(port).is_some_and(|own| own.is_routed) {
            sent
        } else {
            self.prober.last_sent()
        };
        // A grandmaster serves one timescale, and answers by the session asked for if it has it.
        // The reply says nothing of a session that may be younger than the request.
        let older = self.sessions.iter_mut().filter(|other| other.learned <= asked);
        for other in older.filter(|other| other.id() != record.id()) {
            if other.verified.record().timescale != record.timescale
                || other.id() == reply.request.session
            {
                other.ended.get_or_insert(now);
            }
        }
        let session = self.learn(env, verified, port);
        session.ended = None;
        session.syncs.probed(reply.sync_counter, now);
        session.announces.probed(reply.announce_counter, now);
        if session.confirmed.replace(now).is_none() {
            // Until now nothing showed that its Announce was not an old one.
            session.announced.take_if(|(counter, _)| *counter < reply.announce_counter);
            out.notice(Notice::SessionConfirmed(self.name.clone()));
        }
        // Only the newest session counts. One from before it may still answer, and after a change of
        // authority that may name any version.
        let newest =
            self.sessions.iter().filter(|own| own.ended.is_none() && own.confirmed.is_some());
        if let Some(newest) = newest.max_by_key(|own| own.learned) {
            let version = newest.verified.record().roster_version;
            let is_newer = env.roster.as_ref().is_some_and(|roster| roster.version() < version);
            let known = self.newer_roster.take();
            self.newer_roster = is_newer.then(|| (version, known.map_or(now, |own| own.1)));
            if is_newer && known.is_none_or(|own| own.0 != version) {
                out.notice(Notice::NewerRoster(version));
            }
        }
        Ok(observed == Observed::Consistent)
    }
}
