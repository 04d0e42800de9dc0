//! One clock in one domain, with one role: what IEEE 1588 calls a PTP instance.

mod broadcasts;
mod datagrams;
mod frames;
mod management;

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::Role;
use vouchtime_wire::{Instant, Local, Master, Reading, Span};

use crate::budget::Budget;
use crate::context::{Context, Purpose, Security};
use crate::estimate::Seam;
use crate::grandmaster::{Grandmaster, Reference};
use crate::job::Outcome;
use crate::port::{CHECKS, PROBES, Port};
use crate::receive::Directory;
use crate::refusal::Refusal;
use crate::side::Collector;
use crate::slave::Slave;
use crate::transparent::TransparentClock;
use crate::{
    Attachment, Carrier, Credentials, Event, JobDone, KeptTime, PortState, Served, Settings,
    Status, Token,
};

pub(crate) struct Instance {
    pub(crate) cx: Context,
    ports: Vec<Port>,
    directory: Directory,
    collector: Collector,
    /// For probes that come over the second network, and for their replies.
    datagram_probes: Budget,
    datagram_checks: Budget,
    duty: Duty,
}

enum Duty {
    Grandmaster(Box<Grandmaster>),
    Transparent(Box<TransparentClock>),
    Slave(Box<Slave>),
}

impl Duty {
    /// The part that takes time in: a slave, or a grandmaster's while it stands by.
    fn follower(&mut self) -> Option<&mut Slave> {
        match self {
            Self::Slave(slave) => Some(slave),
            Self::Grandmaster(grandmaster) => grandmaster.follower(),
            Self::Transparent(_) => None,
        }
    }
}

impl Instance {
    pub(crate) fn new(
        settings: Settings,
        credentials: Option<Credentials>,
        rng: ChaCha20Rng,
        now: Reading,
    ) -> Self {
        let mut cx = Context::new(settings, credentials, rng, now);
        let ports = (0..cx.settings.ports.len()).map(|index| Port::new(&mut cx, index)).collect();
        let duty = match cx.settings.role {
            Role::Grandmaster => Duty::Grandmaster(Grandmaster::new(&mut cx).into()),
            Role::TransparentClock => Duty::Transparent(TransparentClock::new(&cx).into()),
            Role::Slave => Duty::Slave(Slave::new(&cx).into()),
        };
        Self {
            directory: Directory::new(&cx),
            collector: Collector::new(&cx),
            datagram_probes: Budget::per_second(PROBES, now.local),
            datagram_checks: Budget::per_second(CHECKS, now.local),
            cx,
            ports,
            duty,
        }
    }

    /// Sets the present moment, ahead of an input.
    pub(crate) fn at(&mut self, now: Reading) -> &mut Self {
        self.cx.now = now;
        self
    }

    pub(crate) fn port_count(&self) -> usize {
        self.ports.len()
    }

    pub(crate) fn handle_tx_timestamp(&mut self, token: Token, sent: Reading) {
        let (cx, port) = (&mut self.cx, &mut self.ports[token.port]);
        let calibration = cx.settings.ports[port.index].calibration;
        let sent = calibration.departure(sent, cx.attachments[port.index].is_hardware);
        match (token.purpose, &mut self.duty) {
            _ if token.epoch != cx.epoch => {}
            (Purpose::PdelayReq { sequence }, _) => {
                let result = port.link.request_sent(cx, sequence, sent);
                port.passed(cx, result);
            }
            (Purpose::DelayReq { sequence }, _) => port.path.request_sent(sequence, sent),
            (Purpose::PdelayResp(answer), _) => answer.finish(cx, port.index, sent),
            (Purpose::Sync(sync), Duty::Grandmaster(grandmaster)) => {
                grandmaster.sync_sent(cx, port.index, &sync, sent)
            }
            (Purpose::Transit { id }, Duty::Transparent(clock)) => {
                clock.event_sent(cx, id, port.index, sent)
            }
            _ => {}
        }
    }

    pub(crate) fn handle_job_done(&mut self, done: JobDone) {
        self.cx.jobs.returned(&done);
        let (cx, port) = (&mut self.cx, &mut self.ports[done.port]);
        let result = match (done.outcome, self.duty.follower()) {
            _ if done.epoch != cx.epoch => Ok(()),
            (Outcome::Signed(draft, Some(aggregate)), _) => {
                return draft.seal_and_send(cx, port.index, aggregate);
            }
            // The watchdog's check of the same aggregate names the sealer.
            (Outcome::Signed(_, None), _) => Ok(()),
            (Outcome::Verified(arrival, verdict), Some(slave)) => {
                slave.verified(cx, &self.directory, port, &arrival, verdict)
            }
            (Outcome::Verified(_, verdict), None) => verdict.map(drop).map_err(Refusal::from),
        };
        port.passed(cx, result);
    }

    pub(crate) fn handle_attachment(&mut self, port: usize, attachment: Attachment) {
        let before = std::mem::replace(&mut self.cx.attachments[port], attachment);
        if (before.carrier == Carrier::Down) != (attachment.carrier == Carrier::Down)
            || before.is_hardware != attachment.is_hardware
        {
            self.ports[port].restart(&mut self.cx);
        }
        self.review();
    }

    pub(crate) fn handle_source(&mut self, reference: Option<Reference>) {
        if let Duty::Grandmaster(grandmaster) = &mut self.duty {
            grandmaster.handle_source(&mut self.cx, reference);
        }
    }

    /// A slave's time, for a grandmaster to serve.
    pub(crate) fn reference(&self) -> Option<Reference> {
        let Duty::Slave(slave) = &self.duty else { return None };
        slave.reference(&self.cx)
    }

    /// A slave's time, for its plain ports.
    pub(crate) fn verified_time(&self) -> Option<Reference> {
        let Duty::Slave(slave) = &self.duty else { return None };
        slave.verified_time(&self.cx)
    }

    pub(crate) fn handle_clock_jump(&mut self, is_same_oscillator: bool) {
        let cx = &mut self.cx;
        cx.epoch = cx.rng.random();
        self.ports.iter_mut().for_each(|port| port.restart(cx));
        self.directory.forget_clock();
        self.collector = Collector::new(cx);
        match &mut self.duty {
            Duty::Grandmaster(grandmaster) => grandmaster.forget_clock(cx, is_same_oscillator),
            Duty::Transparent(clock) => **clock = TransparentClock::new(cx),
            Duty::Slave(slave) => slave.forget_clock(cx, is_same_oscillator),
        }
    }

    /// Neighbours learn of it by the new epoch, and tokens and jobs from before it are void.
    pub(crate) fn handle_clock_seam(&mut self, seam: Seam) {
        let cx = &mut self.cx;
        cx.epoch = cx.rng.random();
        self.ports.iter_mut().for_each(|port| port.cross(seam));
        self.directory.cross(seam);
        self.collector = Collector::new(cx);
        match &mut self.duty {
            Duty::Grandmaster(grandmaster) => grandmaster.cross(cx, seam),
            Duty::Transparent(clock) => clock.cross(cx, seam),
            Duty::Slave(slave) => slave.cross(seam),
        }
    }

    pub(crate) fn handle_pulse(&mut self, edge: Reading, is_host_kept: bool) {
        if let Duty::Grandmaster(grandmaster) = &mut self.duty {
            grandmaster.handle_pulse(&mut self.cx, edge, is_host_kept);
        }
    }

    pub(crate) fn handle_credentials(&mut self, credentials: Credentials) {
        let cx = &mut self.cx;
        let security = Security::new(credentials, &cx.settings);
        let is_ours = |own: &Arc<Security>| {
            own.notary.scope == security.notary.scope && security.notary.signer.clock == cx.identity
        };
        if !cx.security.as_ref().is_some_and(is_ours) {
            return;
        }
        self.directory.recertify(&security.verifier);
        self.ports.iter_mut().for_each(|port| port.link.recertify(security.verifier.roster()));
        cx.security = Some(security);
        if let Duty::Grandmaster(grandmaster) = &mut self.duty {
            grandmaster.recertify(cx);
        }
        self.review();
    }

    pub(crate) fn site_time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        self.served(at).map(|served| served.time).or_else(|| self.directory.time(at))
    }

    pub(crate) fn set_steering(&mut self, steer: bool) {
        if let Duty::Slave(slave) = &mut self.duty {
            slave.set_steering(&mut self.cx, steer);
        }
    }

    pub(crate) fn handle_timeout(&mut self) {
        self.review();
        self.collect();
        let cx = &mut self.cx;
        self.collector.handle_timeout(cx);
        if let Duty::Grandmaster(grandmaster) = &mut self.duty {
            grandmaster.handle_timeout(cx);
        }
        if let Some(slave) = self.duty.follower() {
            slave.handle_timeout(cx, &self.directory);
        }
        self.directory.handle_timeout(cx);
        let has_links = !cx.settings.hears_broadcasts;
        for port in self.ports.iter_mut().filter(|_| has_links) {
            port.handle_timeout(cx);
        }
    }

    /// Decides each port's state, and reports those that have changed.
    fn review(&mut self) {
        let cx = &mut self.cx;
        if let Duty::Grandmaster(grandmaster) = &mut self.duty {
            grandmaster.review(cx, &self.directory);
        }
        self.duty.follower().into_iter().for_each(|slave| slave.refresh_bracket(&self.directory));
        for port in &mut self.ports {
            let state = match (cx.attachments[port.index].carrier, &self.duty) {
                (Carrier::Down, _) => PortState::Faulty,
                (Carrier::Blocked, _) => PortState::Disabled,
                (_, Duty::Grandmaster(grandmaster)) => grandmaster.port_state(port.index),
                (_, Duty::Slave(slave)) => slave.port_state(cx, &self.directory, port.index),
                (_, Duty::Transparent(_)) => PortState::Forwarding,
            };
            if port.state.replace(state) != Some(state) {
                cx.events.push_back(Event::Port { port: port.index, state });
            }
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        let duty = match &self.duty {
            Duty::Grandmaster(grandmaster) => Some(grandmaster.deadline()),
            Duty::Slave(slave) => slave.deadline(),
            Duty::Transparent(_) => None,
        };
        let ports =
            self.ports.iter().filter(|_| !self.cx.settings.hears_broadcasts).flat_map(|port| {
                [Some(port.link.deadline()), port.path.deadline(), port.pairing.deadline()]
            });
        ports
            .chain([duty, self.collector.deadline(), self.directory.deadline(self.cx.local())])
            .flatten()
            .min()
    }

    pub(crate) fn served(&self, at: Instant<Local>) -> Option<Served> {
        let Duty::Grandmaster(grandmaster) = &self.duty else { return None };
        grandmaster.served(at)
    }

    pub(crate) fn kept_time(&self, now: Reading) -> Option<KeptTime> {
        match &self.duty {
            Duty::Slave(slave) => slave.kept_time(&self.cx, now),
            _ => self.served(now.local).map(|Served { time, rate, quality, .. }| KeptTime {
                time,
                rate,
                utc: quality.utc,
                error: now.error,
                source_error: quality.error,
                kind: quality.kind,
                age: Span::ZERO,
                is_verified: true,
            }),
        }
    }

    pub(crate) fn status(&self, now: Reading) -> Option<Status> {
        let Duty::Slave(slave) = &self.duty else { return None };
        Some(slave.status(&self.cx.settings, now))
    }
}
