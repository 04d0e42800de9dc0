//! One hardware clock, with our steering taken back out, and watched for what else happens to it.

use std::io;

use vouchtime_wire::Span;

use super::phc::{Cross, HardwareClock, SLOW};
use super::steering::Steering;
use super::tie::{Pace, Tie};
use crate::HostReading;

/// How far a reading may be off, beyond all stated errors, and be no jump.
pub(super) const SLACK: Span = Span::nanos(500);
/// A clock has shown that it runs once it has been read without a jump this long after one.
const RECOVERY: Span = Span::millis(200);
/// The kernel keeps a frequency to 2⁻¹⁶ ppm, so a larger difference is somebody's doing.
const FREQUENCY_STEP: f64 = 2e-11;
/// Another program's change of frequency is followed like ours if it is as small as a servo's, and
/// leaves less doubt than this.
const LARGEST_SLEW: f64 = 10e-6;
const LARGEST_SLEW_DOUBT: Span = Span::micros(1);
/// A step that lands within this, and within what a reading can tell, is left to a slew.
const LANDED: Span = Span::micros(10);
const STEP_ATTEMPTS: usize = 5;
/// A step that misses by more than this has been refused or cut short, which is no habit to learn.
const LARGEST_LOSS: Span = Span::millis(100);

/// How a hardware clock is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// It can be read, and runs.
    Running,
    /// It does not answer, as a Compute Module's does not without a link.
    Silent,
    /// It jumps at every reading, or stands still.
    Erratic,
    /// Its driver has removed it.
    Gone,
}

/// What has happened to a clock's unsteered time. Each has how far off that may now be.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finding {
    Jumped { by: Span, doubt: Span },
    Retuned { doubt: Span },
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub(super) index: u32,
    device: Box<dyn HardwareClock>,
    host: fn() -> HostReading,
    pub(super) steering: Steering,
    pub(super) tie: Tie,
    pub(super) health: Health,
    /// Since when it has not been running. This and the following moments are the host's.
    pub(super) failing_since: Option<Span>,
    /// When it was last read, and when its frequency was last looked at.
    pub(super) polled: Span,
    frequency_seen: Span,
    /// Earlier timestamps may be from before a jump.
    pub(super) valid_since: Span,
    /// It has jumped, and has not yet shown that it runs.
    has_jumped: bool,
    least_error: Span,
    /// What its driver has lost in the last steps, newest first.
    step_losses: Vec<Span>,
    is_steered: bool,
}

impl Tracked {
    /// `pace` is what was known of its oscillator under an earlier device.
    pub(super) fn new(
        index: u32,
        mut device: Box<dyn HardwareClock>,
        host: fn() -> HostReading,
        (pace, wander): (Option<Pace>, f64),
    ) -> io::Result<Self> {
        let (cross, frequency) = (device.read()?, device.frequency()?);
        Ok(Self {
            index,
            device,
            host,
            steering: Steering::new(cross.time, cross.raw, frequency),
            tie: Tie::new(Cross { time: cross.raw, ..cross }, pace, wander),
            health: Health::Running,
            failing_since: None,
            polled: cross.raw,
            frequency_seen: cross.raw,
            valid_since: cross.raw,
            has_jumped: false,
            least_error: cross.error,
            step_losses: Vec::new(),
            is_steered: false,
        })
    }

    pub(super) fn is_slow(&self) -> bool {
        self.least_error > SLOW
    }

    pub(super) fn answers(&self) -> bool {
        matches!(self.health, Health::Running | Health::Erratic)
    }

    /// The unsteered time at a moment of the host's, and how wrong that can be.
    pub(super) fn at(&self, raw: Span) -> (Span, Span) {
        let (time, error) = self.tie.at(raw);
        (time, error + self.steering.doubt(time))
    }

    /// Asks the kernel whether it is still there and at our frequency. That touches no hardware.
    pub(super) fn glance(&mut self) -> Option<Finding> {
        let frequency = self.device.frequency().map_err(|error| self.fail(&error)).ok()?;
        let now = (self.host)().raw;
        let half = (now - std::mem::replace(&mut self.frequency_seen, now)) / 2;
        if !self.answers() || (frequency - self.steering.frequency()).abs() <= FREQUENCY_STEP {
            return None;
        }
        let (at, error) = self.tie.at(now - half);
        let is_small = (frequency - self.steering.frequency()).abs() <= LARGEST_SLEW;
        if is_small && self.steering.doubt_of(frequency, half + error) <= LARGEST_SLEW_DOUBT {
            self.steering.change(frequency, at, half + error);
            return None;
        }
        let cross = self.read()?;
        Some(Finding::Retuned { doubt: self.restart(cross, frequency) })
    }

    /// Compares it with the host again.
    pub(super) fn poll(&mut self) -> Option<Finding> {
        self.polled = (self.host)().raw;
        if let Some(finding) = self.glance() {
            return Some(finding);
        }
        if !self.answers() {
            self.revive();
            return None;
        }
        // A PHY may hand over an edge that its pin has latched, so a surprise is read again.
        let mut cross = self.read()?;
        if self.surprise(cross).is_some() {
            cross = self.read()?;
        }
        let Some(by) = self.surprise(cross) else {
            self.tie.observe(Cross { time: self.steering.unsteered(cross.time), ..cross });
            if cross.raw - self.valid_since >= RECOVERY {
                self.has_jumped = false;
                self.set_health(Health::Running);
            }
            return None;
        };
        let doubt = self.restart(cross, self.steering.frequency());
        if !std::mem::replace(&mut self.has_jumped, true) {
            return Some(Finding::Jumped { by, doubt });
        }
        self.tie.restart(Cross { time: self.tie.at(cross.raw).0, ..cross }, false);
        self.set_health(Health::Erratic);
        None
    }

    /// How far a reading is from what was expected, if no error explains that.
    fn surprise(&self, cross: Cross) -> Option<Span> {
        let (expected, error) = self.at(cross.raw);
        let by = cross.time - self.steering.steered(expected);
        (by.abs() > error + cross.error + SLACK).then_some(by)
    }

    /// One failure may be chance, so it takes two to give the clock up.
    fn read(&mut self) -> Option<Cross> {
        let cross = self
            .device
            .read()
            .or_else(|_| self.device.read())
            .map_err(|error| self.fail(&error))
            .ok()?;
        self.least_error = self.least_error.min(cross.error);
        Some(cross)
    }

    fn fail(&mut self, error: &io::Error) {
        let is_gone = error.raw_os_error() == Some(libc::ENODEV);
        self.set_health(if is_gone { Health::Gone } else { Health::Silent });
    }

    fn set_health(&mut self, health: Health) {
        self.health = health;
        let since = self.failing_since.unwrap_or((self.host)().raw);
        self.failing_since = (health != Health::Running).then_some(since);
    }

    /// Takes it up again if it answers. The kernel reports the last frequency that was asked for,
    /// which silent hardware may have missed, so ours is set again.
    fn revive(&mut self) -> Option<()> {
        let cross = self.device.read().map_err(|error| self.fail(&error)).ok()?;
        let frequency = self.device.frequency().ok()?;
        let cross = if self.is_steered {
            self.device.set_frequency(frequency).ok()?;
            self.read()?
        } else {
            cross
        };
        self.restart(cross, frequency);
        self.has_jumped = false;
        self.set_health(Health::Running);
        Some(())
    }

    /// Carries the unsteered time over to a reading that owes nothing to the earlier ones, on the
    /// host's oscillator. Returns how far off that may leave it.
    fn restart(&mut self, cross: Cross, frequency: f64) -> Span {
        let (unsteered, error) = self.at(cross.raw);
        self.steering = Steering::new(cross.time, unsteered, frequency);
        self.tie.restart(Cross { time: unsteered, ..cross }, true);
        self.valid_since = (self.host)().raw;
        self.polled = self.valid_since;
        error + cross.error
    }

    /// Adds `by` to the clock as nearly as readings can tell, making up for what the driver loses.
    /// Returns how far off the unsteered time may now be. If the clock falls silent, that is nothing:
    /// the time goes on from the last reading.
    pub(super) fn step(&mut self, by: Span) -> io::Result<Span> {
        let (mut left, mut landed) = (by, None);
        for _ in 0..STEP_ATTEMPTS {
            let allowed = self.usual_step_loss();
            if let Err(error) = self.device.step(left + allowed) {
                self.fail(&error);
                return Err(error);
            }
            let Some(cross) = self.read() else { return Ok(Span::ZERO) };
            let (unsteered, error) = self.at(cross.raw);
            left = self.steering.steered(unsteered) + by - cross.time;
            landed = Some(cross);
            let lost = allowed + left;
            if (LANDED..LARGEST_LOSS).contains(&lost) {
                self.step_losses.truncate(STEP_ATTEMPTS - 1);
                self.step_losses.insert(0, lost);
            }
            if left.abs() <= LANDED.max(error + cross.error) || lost.abs() >= LARGEST_LOSS {
                break;
            }
        }
        Ok(landed.map_or(Span::ZERO, |cross| self.restart(cross, self.steering.frequency())))
    }

    /// The lower median, since a step that was interrupted loses far more.
    fn usual_step_loss(&self) -> Span {
        let mut losses = self.step_losses.clone();
        losses.sort();
        losses.get(losses.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }

    /// The change is dated to the middle of the call.
    pub(super) fn set_frequency(&mut self, frequency: f64) -> io::Result<()> {
        let before = (self.host)().raw;
        self.device.set_frequency(frequency)?;
        self.frequency_seen = (self.host)().raw;
        let half = (self.frequency_seen - before) / 2;
        let (at, error) = self.tie.at(before + half);
        self.steering.change(frequency, at, half + error);
        self.is_steered = true;
        Ok(())
    }
}
