//! The core together with the clock that it reads and steers. They are kept as a pair because the
//! core must hear of any break in its clock before it is given another reading of that clock.

use anyhow::{Context, Result};
use vouchtime_clock::{Adjustment, Event, Node, State};
use vouchtime_gateway::SiteTime;
use vouchtime_linux::{Aim, BoundSegment, Break, Clock, HostReading, Upset};
use vouchtime_service::local::HostTime;
use vouchtime_wire::{Instant, Local, Reading, Span};

use super::pulse::Pulse;
use super::shared::SharedClock;
use crate::alarm::{Alarm, Condition};
use crate::host_time::{ClockBound, Restart, Tie};
use crate::output::nearest;
use crate::port::Port;

/// How fast a plain clock's error is taken to grow between samples, as NTP has it.
const PLAIN_DRIFT: f64 = 15e-6;

/// What a signed slave tells its host of its time.
pub(super) struct Telling {
    pub(super) tie: Tie,
    pub(super) restart: Option<Restart>,
    pub(super) programs: Option<ClockBound>,
    /// Why there are none, if there should be. That is no reason to have no time.
    pub(super) unopened: Option<String>,
    /// Whether it is the system clock that is steered, or follows the one that is.
    pub(super) moves_system_clock: bool,
}

pub(super) struct Timekeeper {
    pub(super) node: Node,
    pub(super) clock: SharedClock,
    pulse: Option<Pulse>,
    pub(super) host: Telling,
    /// The best guess at a clock's error where no bound is proved, and when it was made.
    last_offset: (Span, Instant<Local>),
    /// What others have done to the clocks, for the monitor.
    incidents: Vec<Alarm>,
}

impl Timekeeper {
    pub(super) fn new(node: Node, clock: SharedClock, pulse: Option<Pulse>, host: Telling) -> Self {
        let last_offset = (Span::ZERO, Instant::at(Span::ZERO));
        Self { node, clock, pulse, host, last_offset, incidents: Vec::new() }
    }

    /// The present, for the node, which first hears of any break in its clock.
    pub(super) fn now(&mut self) -> Reading {
        let mut is_upset = false;
        while let Some(upset) = self.clock.take_upset() {
            self.get_over(&upset);
            is_upset = true;
        }
        if is_upset {
            self.hold_over();
        }
        self.clock.get().now()
    }

    fn get_over(&mut self, upset: &Upset) {
        let now = self.clock.get().now();
        self.pulse.iter_mut().for_each(Pulse::pause);
        for cause in &upset.causes {
            let (phc, message) = match cause {
                Break::Jump { phc, by } => (phc, format!("stepped /dev/ptp{phc}, by {by}")),
                Break::Retuned { phc } => (phc, format!("changed the frequency of /dev/ptp{phc}")),
                _ => continue,
            };
            let message = format!("Something else has {message}.");
            let device = format!("/dev/ptp{phc}");
            self.incidents.push(Alarm::new(Condition::ClockJumped, &device, message));
        }
        match upset.seam {
            Some(seam) => self.node.handle_clock_seam(now, seam.doubt, seam.rate_doubt),
            None => self.node.handle_clock_jump(now, !upset.causes.contains(&Break::Replaced)),
        }
        // The clock that was steered may have gone, or be back.
        self.node.handle_steering(now, self.clock.read().is_steerable());
        if upset.seam.is_none() {
            self.host.tie.forget();
        }
        self.host.restart.iter_mut().for_each(Restart::clock_changed);
    }

    /// Passes the time from a signed boundary clock's first half to its second. Each calls this.
    /// Returns whether the second has been given any that is locked.
    pub(super) fn hand_over(&mut self, is_first: bool) -> bool {
        let now = self.now();
        let own = is_first.then(|| self.node.handover(now)).flatten();
        let taken = self.clock.swap_handover(own).filter(|_| !is_first);
        let is_locked = taken.as_ref().is_some_and(|own| own.is_locked());
        taken.into_iter().for_each(|handover| self.node.handle_handover(now, handover));
        is_locked
    }

    /// Gives the node the time of the daemon's last run, until it has its own.
    pub(super) fn hold_over(&mut self) {
        let Some(restart) = self.host.restart.as_mut().filter(|own| own.has_inheritance()) else {
            return;
        };
        if !self.clock.read().hardware().is_empty() {
            restart.leave_host();
        }
        let host = HostReading::now();
        let now = self.clock.read().at(host);
        let inherited = restart.inherited(host, now, &self.host.tie);
        if !inherited.is_some_and(|time| self.node.handle_holdover(now, time)) {
            restart.renounce();
        }
    }

    /// Notes the time against the host's oscillator, and stores it for the next run when that is due.
    pub(super) fn note_time(&mut self, is_last: bool) {
        self.now();
        let (host, Telling { tie, restart, programs, .. }) = (HostReading::now(), &mut self.host);
        if restart.is_none() && programs.is_none() || !tie.is_due(host) && !is_last {
            return;
        }
        let time = self.node.holdover(self.clock.read().at(host));
        time.iter().for_each(|own| tie.observe(host, self.node.followed_timescale(), own));
        if let Some(restart) = restart.as_mut().filter(|own| is_last || own.is_due(host)) {
            restart.store(host, time, tie);
        }
        restart.iter_mut().filter(|_| is_last).for_each(Restart::finish);
    }

    /// Makes a change that may move the system clock, and keeps the bound that programs read true.
    pub(super) fn adjust<T>(&mut self, is_step: bool, change: impl FnOnce(&mut Clock) -> T) -> T {
        if self.host.programs.is_none() || !self.host.moves_system_clock {
            return change(&mut self.clock.get());
        }
        // What others have done is seen first, since our own change would hide it.
        self.tell_programs();
        self.host.programs.iter_mut().for_each(|own| own.brace(is_step));
        let result = change(&mut self.clock.get());
        self.tell_programs();
        result
    }

    pub(super) fn tell_programs(&mut self) {
        let Some(programs) = &mut self.host.programs else { return };
        let (as_of, host) = (BoundSegment::now(), HostReading::now());
        let now = self.clock.read().at(host);
        let is_locked = self.node.status(now).is_some_and(|own| own.state == State::Locked);
        self.host.tie.follow(self.node.followed_timescale());
        programs.publish(
            (as_of, host),
            self.node.kept_time(now).map(|own| (own, is_locked)),
            &self.host.tie,
        );
    }

    /// The verified time that it keeps, against the host's oscillator.
    pub(super) fn for_gateways(&mut self) -> Option<HostTime> {
        self.now();
        let host = HostReading::now();
        let now = self.clock.read().at(host);
        let kept = self.node.kept_time(now).filter(|own| own.is_verified)?;
        let followed = self.node.followed_timescale();
        self.host.tie.follow(followed);
        Some(HostTime {
            timescale: self.node.served(now.local).map(|own| own.timescale).or(followed)?,
            raw_ns: nearest(host.raw),
            time_ns: nearest(kept.time.since_epoch()),
            error_ns: nearest(kept.error + host.error + now.error + Span::nanos(2)),
            rate: self.host.tie.rate(host.raw + SiteTime::LIFETIME),
        })
    }

    /// Calls the node with the present.
    pub(super) fn tell<T>(&mut self, call: impl FnOnce(&mut Node, Reading) -> T) -> T {
        let now = self.now();
        call(&mut self.node, now)
    }

    pub(super) fn take_incidents(&mut self) -> Vec<Alarm> {
        std::mem::take(&mut self.incidents)
    }

    /// Does to the clock what an event asks for.
    pub(super) fn act_on(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::Adjust(Adjustment::Step(by)) => {
                self.pulse.iter_mut().for_each(Pulse::pause);
                self.adjust(true, |clock| clock.step(*by)).context("cannot step the clock")
            }
            Event::Adjust(Adjustment::Frequency(to)) => self
                .adjust(false, |clock| clock.set_frequency(*to))
                .context("cannot slew the clock"),
            Event::Adjust(Adjustment::Utc(utc)) => {
                self.adjust(false, |clock| clock.set_utc(*utc)).context("cannot set the TAI offset")
            }
            Event::Sample(sample) => {
                self.last_offset =
                    (sample.offset.abs() + sample.link_delay.abs(), sample.received.local);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Brings the host's other clocks to the node's time.
    pub(super) fn keep_clocks(&mut self, now: Reading) -> Result<()> {
        // A step that this makes is toward our time, and the bound has that distance in it.
        let aim = self.aim(now);
        self.adjust(false, |clock| clock.follow(aim)).context("cannot keep the clocks in step")
    }

    /// The time that a slave keeps, while it is locked or in holdover.
    fn aim(&self, now: Reading) -> Option<Aim> {
        let (offset, measured) = self.last_offset;
        let guess = offset + (now.local - measured).times(PLAIN_DRIFT) + now.error;
        let error = self.node.status(now)?.bounds.map_or(guess, |bounds| bounds.insider);
        self.node.kept_time(now).map(|kept| Aim::new(now.local, kept.time, kept.rate, error))
    }

    /// Looks after the pin, if one is used, and returns why there is no pulse if there should be.
    pub(super) fn tick_pulse(&mut self, ports: &[Port], is_starting: bool) -> Option<String> {
        let edges = self.pulse.as_mut()?.tick(ports, &mut self.clock.get(), &self.node);
        for (edge, is_named) in edges {
            self.tell(|node, now| node.handle_pulse(now, edge, is_named));
        }
        self.pulse.as_ref()?.trouble(is_starting)
    }
}
