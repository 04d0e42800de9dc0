//! A grandmaster: each port serves where it wins the election, and follows where it does not.
//!
//! What it learns by following it carries on when it takes over, so that no slave has to step. A
//! slave's plain port is this role too, with that slave as its source.

use std::cmp::Ordering;

use vouchtime_wire::{Instant, Local, Span};

use super::arrangement::{Arrangement, Parts};
use super::election::Election;
use super::succession::Predecessor;
use crate::config::TimeSource;
use crate::estimate::Seam;
use crate::event::PortState;
use crate::follow::{Aim, Follower};
use crate::io::{Env, Outbox};
use crate::masters::Masters;
use crate::port::PortDuty;

/// The source is looked at at least this often,
const FOLLOW_INTERVAL: Span = Span::secs(1);
/// and the election this often while a port does not serve.
const STANDBY_INTERVAL: Span = Span::millis(250);
/// A pre-master waits for no more than so many Syncs to learn a time from.
const LEARNING_SYNCS: u32 = 24;

pub(crate) struct Grandmaster {
    elections: Vec<Election>,
    /// The duty of the ports that do not serve.
    other_duty: PortDuty,
    predecessor: Option<Predecessor>,
    due: Instant<Local>,
    /// Since when it has had ports to serve, and has waited for a time to serve there.
    learning_since: Option<Instant<Local>>,
}

impl Grandmaster {
    pub(crate) fn new(env: &Env) -> Self {
        Self {
            elections: env.settings.ports.iter().map(|_| Election::new(env)).collect(),
            other_duty: PortDuty::Listen,
            predecessor: None,
            due: env.local(),
            learning_since: None,
        }
    }

    fn ports_in(&self, state: PortState) -> Vec<usize> {
        (0..self.elections.len()).filter(|&port| self.elections[port].state() == state).collect()
    }

    /// Whether the ports that have won should wait, to learn more of the time that they will serve.
    fn should_wait(&mut self, env: &Env, masters: &Masters, parts: &Parts) -> bool {
        let patience = Span::from_log_secs(env.settings.log_sync_interval.max(0)) * LEARNING_SYNCS;
        // Each boundary clock of a chain that starts at once has to wait for all those before it.
        let patience =
            patience * if matches!(env.settings.source, TimeSource::Boundary) { 4 } else { 1 };
        let is_patient = env.local() - *self.learning_since.get_or_insert(env.local()) < patience;
        let has_predecessor = self.other_duty == PortDuty::Follow && masters.best(env).is_some();
        let awaits_predecessor = has_predecessor && !parts.follower.is_settled();
        is_patient && (awaits_predecessor || !parts.server.knows_its_source(env))
    }

    fn forget_predecessor(&mut self, env: &Env, parts: &mut Parts) {
        parts.follower = Follower::new(env, Aim::Learn);
        self.predecessor = None;
    }
}

impl Arrangement for Grandmaster {
    fn duty(&self, port: usize) -> PortDuty {
        let serves = self.elections[port].state() == PortState::Master;
        if serves { PortDuty::Serve } else { self.other_duty }
    }

    fn port_state(&self, _: &Env, _: &Masters, _: &Parts, port: usize) -> PortState {
        self.elections[port].state()
    }

    fn may_serve(&self) -> bool {
        true
    }

    fn arrange(&mut self, env: &Env, out: &mut Outbox, masters: &Masters, parts: &mut Parts) {
        let (now, was_following) = (env.local(), self.other_duty == PortDuty::Follow);
        if was_following {
            self.predecessor = Predecessor::of(env, masters).or(self.predecessor.take());
        }
        let inherited = self.predecessor.as_ref().and_then(|last| last.time(now, &parts.follower));
        parts.server.follow_source(env, out, inherited);
        parts.server.assess(env, out);

        let own = parts.server.offering(env);
        let may_yield = !matches!(env.settings.source, TimeSource::Slave);
        // A source can be held against another only if slaves hear both.
        let votes = env.settings.bad_sources > 0 && parts.server.quality().error.is_some();
        let mut beaten = Vec::new();
        for (port, election) in self.elections.iter_mut().enumerate() {
            let rival = masters.best_on(env, port).filter(|_| may_yield);
            let mut rival = rival.map(|rival| rival.offering().cmp(&own));
            if votes && rival == Some(Ordering::Less) {
                beaten.push(port);
                rival = Some(Ordering::Equal);
            }
            election.decide(env, out, port, rival, !parts.server.lacks_time());
        }
        parts.server.set_beaten(beaten);
        parts.server.serve_on(self.ports_in(PortState::Master));
        if self.ports_in(PortState::PreMaster).is_empty() {
            self.learning_since = None;
        } else if parts.server.is_serving()
            || !self.should_wait(env, masters, parts) && parts.server.begin(env, out, inherited)
        {
            self.learning_since = None;
            self.elections.iter_mut().for_each(|election| election.set_ready(true));
            parts.server.serve_on(self.ports_in(PortState::Master));
            parts.server.assess(env, out);
        }
        parts.server.retire(now);

        // Time that cannot be verified is learned only from a master that has beaten us.
        let is_beaten = !self.ports_in(PortState::Passive).is_empty();
        let follows = is_beaten || !env.accepts_plain() && !parts.server.is_serving();
        self.other_duty = if follows { PortDuty::Follow } else { PortDuty::Listen };
        if was_following && !follows && parts.server.is_serving() {
            self.forget_predecessor(env, parts);
        }
        let serves_all = self.ports_in(PortState::Master).len() == self.elections.len();
        self.due = now + if serves_all { FOLLOW_INTERVAL } else { STANDBY_INTERVAL };
    }

    fn deadline(&self) -> Option<Instant<Local>> {
        Some(self.due)
    }

    fn stranger_heard(&mut self, port: usize, until: Instant<Local>) {
        self.elections[port].stranger_heard(until);
    }

    fn cross(&mut self, seam: Seam) {
        self.predecessor.iter_mut().for_each(|predecessor| predecessor.cross(seam));
    }

    fn forget_clock(&mut self, env: &Env, parts: &mut Parts) {
        self.forget_predecessor(env, parts);
        if !parts.server.is_serving() {
            self.elections.iter_mut().for_each(|election| election.set_ready(false));
        }
    }
}
