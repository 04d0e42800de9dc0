//! What a port keeps whatever its duty: its link, and the messages that wait for another.

use super::bare_syncs::BareSyncs;
use super::exchanges::Exchanges;
use super::gate::Gate;
use super::leases::Leases;
use super::pairing::Pairing;
use super::plain_syncs::PlainSyncs;
use super::ticketed::Ticketed;
use super::traffic::Traffic;
use super::window::Window;
use crate::base::*;
use crate::config::{DelayMechanism, Profile};
use crate::delay::{Asking, EndToEnd, Link, possible};
use crate::estimate::Seam;
use crate::event::PortHealth;
use crate::io::{Checked, Env, Losses, Outbox, Refusal};

/// What a port does with time. The role decides it, and may change it at any moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortDuty {
    /// It takes time in, for the follower.
    Follow,
    /// It sends the server's time.
    Serve,
    /// It passes time on to the other ports.
    Forward,
    /// It only listens to Announces, and measures its link.
    Listen,
}

pub(crate) struct Port {
    pub(crate) index: usize,
    pub(crate) gate: Gate,
    pub(crate) link: Link,
    pub(crate) path: EndToEnd,
    /// When a request of the delay mechanism that we do not use last came.
    pub(crate) other_mechanism_heard: Option<Instant<Local>>,
    pub(crate) pairing: Pairing,
    pub(crate) bare_syncs: BareSyncs,
    pub(crate) plain_syncs: PlainSyncs,
    pub(crate) window: Window,
    pub(crate) traffic: Traffic,
    pub(crate) ticketed: Ticketed,
    pub(crate) leases: Leases,
    pub(crate) exchanges: Exchanges,
    missing_follow_ups: Losses,
    /// Time has been used without the link's delay, and that is yet to be reported.
    has_lacked_delay: bool,
}

impl Port {
    pub(crate) fn new(env: &Env, out: &mut Outbox, index: usize) -> Self {
        Self {
            index,
            gate: Gate::new(env, index),
            link: Link::new(env, out, index),
            path: EndToEnd::new(env, out, index),
            other_mechanism_heard: None,
            pairing: Pairing::default(),
            bare_syncs: BareSyncs::default(),
            plain_syncs: PlainSyncs::default(),
            window: Window::default(),
            traffic: Traffic::new(env.local()),
            ticketed: Ticketed::default(),
            leases: Leases::new(env, index),
            exchanges: Exchanges::new(env, index),
            missing_follow_ups: Losses::default(),
            has_lacked_delay: false,
        }
    }

    /// Forgets every message that waits for another: its timestamp is from before the seam.
    pub(crate) fn cross(&mut self, seam: Seam) {
        self.link.cross(seam);
        self.path.abandon();
        self.exchanges.abandon();
        self.pairing = Pairing::default();
        self.bare_syncs = BareSyncs::default();
    }

    pub(crate) fn deadline(&self) -> Instant<Local> {
        let others = [
            self.path.deadline(),
            self.pairing.deadline(),
            self.leases.deadline(),
            self.exchanges.deadline(),
        ];
        others.into_iter().flatten().fold(self.link.deadline(), Ord::min)
    }

    /// `challenge` may add its nonce to a Pdelay_Req.
    pub(crate) fn handle_timeout(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        challenge: impl FnMut(&mut Outbox, &mut Message, Asking),
    ) {
        let (now, result) = (env.local(), self.link.handle_timeout(env, out, challenge));
        self.or_report(env, out, result);
        self.path.handle_timeout(env, out);
        let expired = self.pairing.expire(now) + self.bare_syncs.expire(now);
        for _ in 0..self.missing_follow_ups.add(expired, now) {
            self.report(env, out, Reason::NoFollowUp.into());
        }
        if std::mem::take(&mut self.has_lacked_delay) {
            self.report(env, out, Reason::PeerDelayOverwritten.into());
        }
    }

    /// The delay from the master by the standard's arithmetic, or why there is none.
    pub(crate) fn plain_delay(&mut self, env: &Env) -> Checked<Span> {
        let grace = Span::from_log_secs(env.settings.log_pdelay_interval.max(0)) * 3;
        let is_mismatched =
            self.other_mechanism_heard.is_some_and(|heard| env.local() - heard < grace * 3);
        let measured = match env.settings.mechanism(self.index) {
            DelayMechanism::PeerToPeer => self.link.plain_delay(env.local()),
            DelayMechanism::EndToEnd => {
                self.path.delay().ok_or(Reason::NoDelayResponse).and_then(possible)
            }
        };
        self.has_lacked_delay |= self.link.is_spoiled();
        measured.map(|mean| mean + env.asymmetry(self.index)).map_err(|reason| {
            self.link.hurry();
            let reason = if is_mismatched { Reason::DelayMechanism } else { reason };
            self.gate.alarms.refuse(reason, grace, env.local())
        })
    }

    /// 802.1AS's asCapable: it passes time only over a link with one neighbour, which answers peer
    /// delay from near enough. The other profiles do not ask.
    pub(crate) fn capability(&self, env: &Env) -> Result<(), Reason> {
        if env.settings.profile != Profile::Gptp {
            return Ok(());
        }
        let is_near = self.link.plain_delay(env.local())? <= env.settings.max_link_delay;
        is_near.then_some(()).ok_or(Reason::LinkDelay)
    }

    /// How wrong [`Self::plain_delay`] may be for the link's jitter.
    pub(crate) fn delay_doubt(&self) -> Span {
        self.link.plain_waiting().unwrap_or(self.path.waiting())
    }

    pub(crate) fn health(&self, env: &Env, now: Instant<Local>, duty: PortDuty) -> PortHealth {
        let takes_time = matches!(duty, PortDuty::Follow | PortDuty::Forward);
        let delay = self.path.delay().or(self.link.measured_delay());
        let heard = self.traffic.health(env, self.index, now, takes_time);
        PortHealth {
            delay,
            neighbour: self.link.sole_neighbour().or(heard.neighbour.clone()),
            is_authenticated: self.link.has_neighbour(),
            least_delays: self.link.least_delays(),
            signed_neighbours: self.link.neighbour_names(),
            ..heard
        }
    }

    /// Tells the driver, unless the refusal is quiet.
    fn report(&self, env: &Env, out: &mut Outbox, refusal: Refusal) {
        let from = || self.link.sole_neighbour().or_else(|| self.link.revoked_neighbour(env));
        out.refuse(env, Some(self.index), refusal, from);
    }

    /// The value of a check that passed; a failure is reported.
    pub(crate) fn or_report<T>(
        &self,
        env: &Env,
        out: &mut Outbox,
        result: Checked<T>,
    ) -> Option<T> {
        result.map_err(|refusal| self.report(env, out, refusal)).ok()
    }
}
