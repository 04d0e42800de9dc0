//! A plain boundary clock: IEEE 1588's whole state decision, on every port. One port follows the best
//! master, those that would close a ring stand by, and the rest serve.
//!
//! It passes its master's data set on only while it has that master's time. At any other time it
//! announces itself as a grandmaster that nothing vouches for.

use super::arrangement::{Arrangement, Parts};
use crate::base::*;
use crate::event::{PortState, State};
use crate::io::{Carrier, Env, Outbox};
use crate::masters::{Announced, Masters};
use crate::port::PortDuty;
use crate::serve::{CALIBRATION, Parent};

/// The election is held at least this often.
const INTERVAL: Span = Span::millis(250);
/// A change of master takes its Announces' timeout, and up to so many Syncs.
const CHANGEOVER_SYNCS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    Listening,
    Slave,
    Passive,
    Master,
}

pub(crate) struct Boundary {
    decisions: Vec<Decision>,
    /// A port that hears nobody serves from then on.
    listen_until: Vec<Instant<Local>>,
    has_time: bool,
    /// The grandmaster that the follower was last locked to, and when.
    followed: Option<(Instant<Local>, Announce)>,
    due: Instant<Local>,
}

impl Boundary {
    pub(crate) fn new(env: &Env) -> Self {
        let (count, wait) =
            (env.settings.ports.len(), env.settings.listening_time().max(CALIBRATION));
        Self {
            decisions: vec![Decision::Listening; count],
            listen_until: vec![env.local() + wait; count],
            has_time: false,
            followed: None,
            due: env.local(),
        }
    }

    /// `parent` is the best master of any port, unless we are better.
    fn decide(
        &mut self,
        env: &Env,
        masters: &Masters,
        parent: Option<&Announced>,
        port: usize,
    ) -> Decision {
        if env.attachments[port].carrier != Carrier::Forwarding {
            self.listen_until[port] = env.local() + env.settings.listening_time();
            return Decision::Listening;
        }
        match (parent, masters.best_on(env, port)) {
            (_, None) if env.local() < self.listen_until[port] => Decision::Listening,
            (Some(parent), _) if parent.port == port => Decision::Slave,
            (Some(parent), Some(rival)) if closes_ring(env, parent, &rival) => Decision::Passive,
            _ => Decision::Master,
        }
    }

    /// Whether our time is as good as `parent` says of its own. During a change of master it is the
    /// last one's, which must have been no worse.
    fn is_in_step(&self, env: &Env, parent: &Announced) -> bool {
        let syncs = Span::from_log_secs(env.settings.log_sync_interval) * CHANGEOVER_SYNCS;
        self.followed.is_some_and(|(at, last)| {
            let is_as_good =
                last.grandmaster == parent.data.grandmaster || last.quality <= parent.data.quality;
            is_as_good && env.local() - at <= parent.lifetime() + syncs
        })
    }
}

/// Whether `rival` has as good a grandmaster as our parent, and is nearer to that than we are. Where
/// the two of us are equally near, the lower identity serves.
fn closes_ring(env: &Env, parent: &Announced, rival: &Announced) -> bool {
    let ours = (parent.data.steps_removed + 1, env.port_identity(rival.port));
    rival.rank == parent.rank && (rival.data.steps_removed, rival.sender) < ours
}

impl Arrangement for Boundary {
    fn duty(&self, port: usize) -> PortDuty {
        match self.decisions[port] {
            Decision::Slave => PortDuty::Follow,
            Decision::Master if self.has_time => PortDuty::Serve,
            _ => PortDuty::Listen,
        }
    }

    fn port_state(&self, _: &Env, _: &Masters, parts: &Parts, port: usize) -> PortState {
        match self.decisions[port] {
            Decision::Listening => PortState::Listening,
            Decision::Passive => PortState::Passive,
            Decision::Slave if parts.follower.state() == State::Locked => PortState::Slave,
            Decision::Slave => PortState::Uncalibrated,
            Decision::Master if self.has_time => PortState::Master,
            Decision::Master => PortState::PreMaster,
        }
    }

    fn may_serve(&self) -> bool {
        true
    }

    fn arrange(&mut self, env: &Env, out: &mut Outbox, masters: &Masters, parts: &mut Parts) {
        // What a port heard before it lost its link must not hold up the change to another.
        let open = (0..self.decisions.len()).filter(|&port| env.attachments[port].passes(false));
        let best =
            open.filter_map(|port| masters.best_on(env, port)).min_by_key(Announced::offering);
        let parent = best.filter(|best| best.offering() < parts.server.offering(env));
        for port in 0..self.decisions.len() {
            self.decisions[port] = self.decide(env, masters, parent.as_ref(), port);
        }
        let serving =
            (0..self.decisions.len()).filter(|&port| self.decisions[port] == Decision::Master);
        let serving = Vec::from_iter(serving);

        self.has_time = match parts.follower.plain_time() {
            Some(time) => {
                let tlvs = |own: &Announced| masters.details(own).map(|own| own.1.to_vec());
                let is_unbroken = matches!(parts.follower.state(), State::Locked | State::Holdover);
                self.followed = time
                    .grandmaster
                    .map(|own| (env.local(), own))
                    .or(self.followed.filter(|_| is_unbroken));
                let parent = parent.filter(|own| self.is_in_step(env, own));
                let parent =
                    parent.and_then(|own| Some(Parent { tlvs: tlvs(&own)?, announced: own }));
                parts.server.repeat(env, out, time, parent);
                true
            }
            // Its host's clock is worth serving only where there is no master to wait for. A slave that
            // has stepped to it may never step again, as ptp4l does not.
            None => {
                parts.server.follow_source(env, out, None);
                let has_time = parent.is_none()
                    && (parts.server.is_serving()
                        || !serving.is_empty() && parts.server.begin(env, out, None));
                parts.server.assess(env, out);
                has_time
            }
        };
        parts.server.serve_on(if self.has_time { serving } else { Vec::new() });
        self.due = env.local() + INTERVAL;
    }

    fn deadline(&self) -> Option<Instant<Local>> {
        Some(self.due)
    }
}
