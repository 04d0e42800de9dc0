//! The driver's part in the clocks: reading them, steering them, and feeding chronyd.

use std::io;

use anyhow::{Context, Result};
use vouchtime_clock::{Adjustment, Event, Measurement, State};
use vouchtime_linux::{Aim, Break};
use vouchtime_wire::Reading;

use super::{Driver, Pulse};
use crate::alarm::Condition;

/// How fast a plain clock's error is taken to grow between samples, as NTP has it.
const PLAIN_DRIFT: f64 = 15e-6;

impl Driver<'_> {
    /// The present, for the node, which first hears of any break in its clock.
    pub(super) fn now(&mut self) -> Reading {
        let (upset, now) = (self.clock.take_upset(), self.clock.now());
        let Some(upset) = upset else { return now };
        self.pulse.iter_mut().for_each(Pulse::pause);
        for cause in &upset.causes {
            let (phc, message) = match cause {
                Break::Jump { phc, by } => {
                    (phc, format!("Something else has stepped /dev/ptp{phc}, by {by}."))
                }
                Break::Retuned { phc } => {
                    (phc, format!("Something else has changed the frequency of /dev/ptp{phc}."))
                }
                _ => continue,
            };
            self.oversight.monitor.happened(
                Condition::ClockJumped,
                &format!("/dev/ptp{phc}"),
                message,
            );
        }
        match upset.seam {
            Some(seam) => self.node.handle_clock_seam(now, seam.doubt, seam.rate_doubt),
            None => self.node.handle_clock_jump(now, !upset.causes.contains(&Break::Replaced)),
        }
        // The clock that was steered may have gone, or be back.
        self.node.handle_steering(now, self.clock.is_steerable());
        now
    }

    pub(super) fn act_on(&mut self, event: &Event) -> Result<()> {
        let result = match event {
            Event::Adjust(Adjustment::Step(by)) => {
                self.pulse.iter_mut().for_each(Pulse::pause);
                self.clock.step(*by).context("cannot step the clock")
            }
            Event::Adjust(Adjustment::Frequency(to)) => {
                self.clock.set_frequency(*to).context("cannot slew the clock")
            }
            Event::Adjust(Adjustment::Utc(utc)) => {
                self.clock.set_utc(*utc).context("cannot set the TAI offset")
            }
            Event::Quality(quality) if self.steering.sets_tai && quality.utc.is_valid => {
                vouchtime_linux::set_tai_offset(quality.utc.offset)
                    .context("cannot set the TAI offset")
            }
            Event::Sample(measurement) => {
                self.measured(measurement);
                Ok(())
            }
            _ => Ok(()),
        };
        self.survive(result)
    }

    /// A PHC can vanish, and the kernel refuses some dates. Only a lack of permission will last.
    fn survive(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_none_or(|cause| cause.kind() != io::ErrorKind::PermissionDenied) =>
            {
                self.output.warn(format!("{error:#}"));
                Ok(())
            }
            other => other,
        }
    }

    fn measured(&mut self, sample: &Measurement) {
        self.last_offset = (sample.offset.abs() + sample.link_delay.abs(), sample.received.local);
        let is_locked = || {
            self.node.status(sample.received).is_some_and(|status| status.state == State::Locked)
        };
        let socket = &self.steering.chrony_socket;
        if self.permit.feeds_chrony && is_locked() {
            let leap = sample.utc.at(sample.master).leap;
            self.feed_failure = vouchtime_linux::feed_chrony(socket, sample.received.wall, sample.offset, leap).err().map(|error| {
                let socket = socket.display();
                format!("cannot feed chronyd ({error}): its configuration needs `refclock SOCK {socket}`, and this user must be able to write there")
            });
        }
    }

    /// The time that a slave keeps, while it is locked or in holdover.
    fn aim(&self, now: Reading) -> Option<Aim> {
        let (status, kept) = (self.node.status(now)?, self.node.kept_time(now)?);
        let guess =
            self.last_offset.0 + (now.local - self.last_offset.1).times(PLAIN_DRIFT) + now.error;
        Some(Aim::new(
            now.local,
            kept.time,
            kept.rate,
            status.bounds.map_or(guess, |bounds| bounds.insider),
        ))
    }

    pub(super) fn keep_clocks(&mut self, now: Reading) -> Result<()> {
        let kept = self.clock.follow(self.aim(now)).context("cannot keep the clocks in step");
        self.survive(kept)
    }

    pub(super) fn review_steering(&mut self) -> Result<()> {
        let permit = self.steering.review();
        if permit == self.permit {
            return Ok(());
        }
        permit.warning.iter().for_each(|warning| self.output.warn(warning.clone()));
        // Slews end while we may still end them.
        let now = self.now();
        self.node.handle_steering(now, false);
        self.drain()?;
        self.clock.follow(None).context("cannot slew the clock")?;
        self.clock.set_reach(permit.reach);
        self.permit = permit;
        Ok(())
    }
}
