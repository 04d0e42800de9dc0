//! Keeps the system clock, and the other ports' hardware clocks, in step with the steered one.

use std::io;

use vouchtime_wire::{Instant, Span};

use super::Clock;
use super::kernel::MAX_FREQUENCY;

/// A follower's error is slewed out over this many seconds.
const SETTLING: f64 = 2.0;
/// A follower is stepped beyond the first of these at its start, and beyond the second later.
const FIRST_STEP: Span = Span::micros(100);
const LATER_STEP: Span = Span::millis(10);

#[derive(Debug, Default)]
pub(super) struct Follower {
    /// The system clock has been brought to the steered one; and it may be slewing toward it now.
    has_followed: bool,
    is_slewing: bool,
}

/// The step, if any, and the frequency for a clock that is `ahead`, and keeps pace at `rate`.
fn correction(ahead: Span, rate: f64, has_followed: bool) -> (Option<Span>, f64) {
    if ahead.abs() > if has_followed { LATER_STEP } else { FIRST_STEP } {
        return (Some(-ahead), rate);
    }
    (None, (rate - ahead.as_secs_f64() / SETTLING).clamp(-MAX_FREQUENCY, MAX_FREQUENCY))
}

impl Clock {
    /// Call several times a second, and before the end with `None`. `error` is how wrong the steered
    /// clock can be, if it is fit to be followed at all.
    pub fn keep(&mut self, error: Option<Span>) -> io::Result<()> {
        self.poll((self.host)().raw, Span::ZERO);
        let host = (self.host)();
        let error = error.filter(|_| self.broken.is_none());
        let Some(leader) = self.steered_hardware() else {
            return if self.reach.system { self.system.set_error(error) } else { Ok(()) };
        };
        let (time, rate) =
            (leader.steered(leader.at(host.raw).0), self.against_host(leader.frequency()));

        for clock in &mut self.hardware[1..] {
            let ahead = error.map_or(Span::ZERO, |_| clock.steered(clock.at(host.raw).0) - time);
            let (step, frequency) =
                correction(ahead, (rate - clock.rate) / (1.0 + clock.rate), clock.has_followed);
            clock.has_followed |= error.is_some();
            if clock.has_followed {
                clock.set_frequency(frequency, self.host)?;
                step.map_or(Ok(()), |by| clock.step(by))?;
            }
        }
        if !self.reach.system {
            return Ok(());
        }
        let ahead =
            self.utc.master(Instant::at(host.system), Instant::at(time)).since_epoch() - time;
        let Some(error) = error else {
            if std::mem::take(&mut self.follower.is_slewing) {
                self.system.set_frequency(rate)?;
            }
            return self.system.set_error(None);
        };
        let (step, frequency) = correction(ahead, rate, self.follower.has_followed);
        self.follower = Follower { has_followed: true, is_slewing: true };
        step.map_or(Ok(()), |by| self.system.step(by))?;
        self.system.set_frequency(frequency)?;
        self.system.set_error(Some(error + step.map_or(ahead.abs(), |_| Span::ZERO)))
    }
}
