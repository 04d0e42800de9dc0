//! The driver's part in pulses: a grandmaster's source on a pin, and a slave's pulse a second.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use vouchtime_clock::State;
use vouchtime_linux::{HARDWARE_ERROR, Pins, is_system_clock_kept};
use vouchtime_wire::Span;

use super::Driver;
use crate::alarm::Condition;
use crate::config::{PulsePlan, PulseUse};
use crate::port::open_phc;

/// A pin that cannot be set up is tried again after this long.
const RETRY: Duration = Duration::from_secs(10);
/// Each pulse is judged within this long before it is due. Two ticks fall there.
const LOOKAHEAD: Span = Span::millis(550);
/// A driver is given this long to arm a first pulse.
const ARMING: Span = Span::millis(100);

pub(super) struct Pulse {
    plan: PulsePlan,
    pin: Held,
    /// Why there is no pulse, if there should be.
    trouble: Option<String>,
}

enum Held {
    /// It is to be set up, no sooner than this.
    Not(Instant),
    /// It is set up on a clock, for one opening of its port. A PHY forgets it when its link is reset.
    Ready { pins: Pins, phc: u32, opening: u32, is_on: bool },
}

impl Pulse {
    pub(super) fn new(plan: PulsePlan) -> Self {
        Self { plan, pin: Held::Not(Instant::now()), trouble: None }
    }

    /// Stops a pulse that goes out. No step of its clock may move one.
    pub(super) fn pause(&mut self) {
        if let (PulseUse::Output { .. }, Held::Ready { pins, is_on, .. }) =
            (self.plan.purpose, &mut self.pin)
        {
            // A clock that has gone has no pulse to stop.
            let _ = std::mem::take(is_on).then(|| pins.stop_pulse(self.plan.pin.channel));
        }
    }

    fn release(&mut self, until: Instant) {
        self.pause();
        if let (PulseUse::Source { .. }, Held::Ready { pins, .. }) = (self.plan.purpose, &self.pin)
        {
            let _ = pins.stop_capture(self.plan.pin);
        }
        self.pin = Held::Not(until);
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        self.release(Instant::now());
    }
}

impl Driver<'_> {
    /// Call it several times a second.
    pub(super) fn tend_pulse(&mut self) {
        let Some(mut pulse) = self.pulse.take() else { return };
        if let Err(error) = self.hold_pin(&mut pulse).and_then(|()| self.use_pin(&mut pulse)) {
            pulse.release(Instant::now() + RETRY);
            let name = &self.ports[pulse.plan.port].plan.interface;
            pulse.trouble = Some(format!("The pin of {name} cannot be used: {error:#}."));
        }
        let is_broken = matches!(pulse.pin, Held::Not(_));
        let trouble =
            pulse.trouble.clone().filter(|_| is_broken || !self.oversight.monitor.is_starting());
        self.oversight.monitor.set(Condition::NoPulse, trouble);
        self.pulse = Some(pulse);
    }

    /// Keeps the pin set up on the port's clock, as that comes and goes.
    fn hold_pin(&mut self, pulse: &mut Pulse) -> Result<()> {
        let port = &self.ports[pulse.plan.port];
        match pulse.pin {
            Held::Ready { phc, opening, .. }
                if (Some(phc), opening) == (port.phc, port.opening) =>
            {
                return Ok(());
            }
            Held::Ready { phc, .. } => {
                self.clock.set_capturing(phc, false);
                pulse.release(Instant::now());
            }
            Held::Not(until) if Instant::now() < until => return Ok(()),
            Held::Not(_) => {}
        }
        let phc = match (port.phc, port.timestamps()) {
            (Some(phc), _) => phc,
            // The port is down, and has an alarm of its own.
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(anyhow!("its port has no hardware timestamps")),
        };
        let pins = open_phc(self.opener.as_ref(), phc, true, &port.plan.interface)?.pins()?;
        let (pin, device) = (pulse.plan.pin, format!("/dev/ptp{phc}"));
        match pulse.plan.purpose {
            PulseUse::Source { is_rising, .. } => {
                pins.capture(pin, is_rising).context(device)?;
                self.clock.set_capturing(phc, true);
                pulse.trouble = None;
            }
            PulseUse::Output { .. } => {
                pins.prepare_pulse(pin).context(device)?;
                self.opener
                    .iter()
                    .try_for_each(|opener| opener.stop_pulse_at_end(phc, pin.channel))?;
            }
        }
        pulse.pin = Held::Ready { pins, phc, opening: port.opening, is_on: false };
        Ok(())
    }

    fn use_pin(&mut self, pulse: &mut Pulse) -> Result<()> {
        let Held::Ready { pins, phc, is_on, .. } = &mut pulse.pin else { return Ok(()) };
        let (width, limit) = match pulse.plan.purpose {
            PulseUse::Output { width, limit } => (width, limit),
            PulseUse::Source { trusts_host, .. } => {
                let edges = pins.edges(pulse.plan.pin)?;
                for edge in self.clock.of_edges(*phc, &edges, HARDWARE_ERROR) {
                    let now = self.now();
                    self.node.handle_pulse(now, edge, trusts_host || is_system_clock_kept());
                }
                return Ok(());
            }
        };
        match self.next_pulse(*phc, limit) {
            Ok(Some(second)) if !*is_on => {
                pins.pulse(pulse.plan.pin.channel, second, width)
                    .context("the driver refuses the pulse: a Compute Module takes no pps-output.width above 4088ns")?;
                *is_on = true;
                pulse.trouble = None;
            }
            Ok(_) => {}
            Err(why) => {
                pulse.pause();
                pulse.trouble = Some(format!("The pulse is withheld, because {why}."));
            }
        }
        Ok(())
    }

    /// The second of the clock `phc` at which a pulse may start, if it is time to judge the next; or
    /// why there may be none.
    fn next_pulse(&self, phc: u32, limit: Span) -> Result<Option<i64>, String> {
        let time = self.clock.hardware_now().filter(|_| self.clock.leader() == Some(phc));
        let time = time.ok_or(
            "its clock is not the one that is steered: put its port first, and restart the daemon",
        )?;
        let second = time.as_nanos().div_euclid(Span::secs(1).as_nanos()) as i64 + 1;
        let ahead = Span::secs(second) - time;
        if ahead > LOOKAHEAD {
            return Ok(None);
        }
        let status = self.clock.on_hardware(ahead).and_then(|then| self.node.status(then));
        let status =
            status.filter(|status| matches!(status.state, State::Locked | State::Holdover));
        match status.and_then(|status| status.bounds).map(|bounds| bounds.outsider) {
            None => Err("the clock is not locked".into()),
            Some(bound) if bound > limit => {
                Err(format!("the bound is past pps-output.limit, {limit}"))
            }
            Some(_) => Ok(Some(second + i64::from(ahead < ARMING))),
        }
    }
}
