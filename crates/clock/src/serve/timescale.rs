//! The time that a grandmaster serves: its source's, smoothed so that slaves can bound it.
//!
//! Every bound assumes that the served rate changes by at most the configured wander. The source
//! makes no such promise (chrony slews the system clock as it likes), so the timescale is a function
//! of the unsteered oscillator that follows the source within that limit. What it cannot follow so
//! is a step, which starts a new timescale.

use crate::base::*;
use crate::config::Settings;
use crate::estimate::{Line, median, remember};

/// The source's rate is first measured over at least this long, and then over at least this,
pub(crate) const CALIBRATION: Span = Span::millis(250);
const BASELINE: Span = Span::millis(900);
/// and longer where reading the clocks would otherwise put it off by more than this,
const PRECISION: f64 = 2e-6;
/// but never over more than this.
const LONGEST_BASELINE: Span = Span::secs(10);
/// The furthest that the timescale may fall from its source.
pub(super) const MAX_LAG: Span = Span::millis(1);
/// A small lag is made up over about this many seconds.
const SETTLING: f64 = 8.0;
/// The least time, in seconds, over which a change of rate is spread.
const RAMP: f64 = 2.0;
/// A timescale that is younger than this is given up if its rate would cost more than this.
const YOUTH: Span = Span::secs(8);
const TOLERABLE: Span = Span::micros(2);
const SLOPES: usize = 5;
/// A long first slope is measured from so many readings, this far apart, since one may be interrupted.
const ANCHORS: usize = 3;
const ANCHOR_SPACING: Span = Span::secs(1);

/// The source's rate against the oscillator.
pub(super) struct SourceRate {
    anchor: Reading,
    /// The readings after it that the first slope is measured from too.
    spares: Vec<Reading>,
    slopes: VecDeque<f64>,
}

impl SourceRate {
    pub(super) fn new(now: Reading) -> Self {
        Self { anchor: now, spares: Vec::new(), slopes: VecDeque::new() }
    }

    /// Measures the next slope from `now`. The earlier ones stay.
    pub(super) fn start_at(&mut self, now: Reading) {
        self.anchor = now;
        self.spares.clear();
    }

    pub(super) fn is_known(&self) -> bool {
        !self.slopes.is_empty()
    }

    /// The rate, after taking in `now`. A slope beyond the tolerance holds a step, and is ignored.
    pub(super) fn measure(&mut self, now: Reading, tolerance: f64) -> f64 {
        let elapsed = now.local - self.anchor.local;
        let least = if self.is_known() { BASELINE } else { CALIBRATION };
        if !self.is_known() && now.error * 4 < self.anchor.error {
            // The first readings of a hardware clock are the worst.
            self.start_at(now);
        } else if elapsed >= (now.error * 2).times(1.0 / PRECISION).clamp(least, LONGEST_BASELINE) {
            if let Some(slope) = self.slope(now).filter(|own| own.abs() <= tolerance) {
                remember(&mut self.slopes, SLOPES, slope);
            }
            self.start_at(now);
        } else if !self.is_known()
            && self.spares.len() + 1 < ANCHORS
            && now.local - self.spares.last().unwrap_or(&self.anchor).local >= ANCHOR_SPACING
        {
            self.spares.push(now);
        }
        median(self.slopes.iter().copied()).unwrap_or(0.0)
    }

    fn slope(&self, now: Reading) -> Option<f64> {
        let elapsed = |from: &Reading| now.local - from.local;
        let slope = |from: &Reading| {
            (now.wall - from.wall - elapsed(from)).as_secs_f64() / elapsed(from).as_secs_f64()
        };
        let last = self.spares.get(ANCHORS - 2);
        let is_long = last.is_some_and(|own| elapsed(own) * 2 >= elapsed(&self.anchor));
        median(self.spares.iter().filter(|_| is_long).chain([&self.anchor]).map(slope))
    }
}

pub(super) struct Timescale {
    pub(super) id: u64,
    began: Instant<Local>,
    since: Instant<Local>,
    /// The served time less the oscillator's, at `since`.
    offset: Span,
    rate: f64,
    acceleration: f64,
}

impl Timescale {
    pub(super) fn new(id: u64, Line { since, time, rate }: Line) -> Self {
        let offset = time.since_epoch() - since.since_epoch();
        Self { id, began: since, since, offset, rate, acceleration: 0.0 }
    }

    /// Its time and rate at `local`.
    pub(super) fn line(&self, local: Instant<Local>) -> Line {
        let rate = self.rate + self.acceleration * (local - self.since).as_secs_f64();
        Line { since: local, time: self.at(local), rate }
    }

    pub(super) fn at(&self, local: Instant<Local>) -> Instant<Master> {
        let elapsed = local - self.since;
        let mean_rate = self.rate + self.acceleration * elapsed.as_secs_f64() / 2.0;
        Instant::at(local.since_epoch() + self.offset + elapsed.times(mean_rate))
    }

    /// Whether it has only just begun, at a rate that now proves to be well off that of a source
    /// which is within `error`. To bend it would take minutes, and to begin again costs little.
    pub(super) fn is_false_start(&self, source: Line, error: Span, settings: &Settings) -> bool {
        let rate = source.rate.clamp(-settings.tolerance, settings.tolerance);
        let cost = settings.covering(Span::ZERO, rate - self.line(source.since).rate);
        source.since - self.began < YOUTH && cost > error + TOLERABLE
    }

    /// Bends toward the source. False if that is out of reach, and a new timescale must begin.
    pub(super) fn follow(&mut self, source: Line, settings: &Settings) -> bool {
        let own = self.line(source.since);
        let lag = source.time - own.time;
        if lag.abs() > MAX_LAG {
            return false;
        }
        *self = Self { began: self.began, ..Self::new(self.id, own) };
        let lag = lag.as_secs_f64();
        // No faster than it can brake from in time, with half of the wander.
        let closing =
            (lag.abs() / SETTLING).min((settings.wander * lag.abs()).sqrt()).copysign(lag);
        let wanted = (source.rate + closing).clamp(-settings.tolerance, settings.tolerance);
        self.acceleration = ((wanted - self.rate) / RAMP).clamp(-settings.wander, settings.wander);
        true
    }
}

#[cfg(test)]
mod tests {
    use vouchtime_auth::Role;

    use super::*;

    /// Follows a source that is `ahead` of the oscillator, once a second for 600 s. Returns the
    /// greatest change of rate in a second and the final lag, or the second of the first step.
    fn follow(ahead: impl Fn(f64) -> f64) -> Result<(f64, f64), i64> {
        let settings = Settings::new(Role::Grandmaster, "gm".parse().unwrap(), Vec::new());
        let reading = |secs: i64| Reading {
            local: Instant::at(Span::secs(secs)),
            wall: Instant::at(Span::secs(secs) + Span::from_secs_f64(ahead(secs as f64))),
            error: Span::ZERO,
            wall_error: Span::ZERO,
        };
        let source = |now: Reading, rate| Line {
            since: now.local,
            time: Instant::at(now.wall.since_epoch()),
            rate,
        };
        let mut source_rate = SourceRate::new(reading(0));
        let mut timescale =
            Timescale::new(1, source(reading(1), source_rate.measure(reading(1), 200e-6)));
        let mut served = Vec::new();
        for secs in 2..600 {
            let rate = source_rate.measure(reading(secs), 200e-6);
            served.push(timescale.at(reading(secs).local));
            if !timescale.follow(source(reading(secs), rate), &settings) {
                return Err(secs);
            }
        }
        let bends = served.windows(3).map(|w| ((w[2] - w[1]) - (w[1] - w[0])).as_secs_f64().abs());
        let lag = source(reading(600), 0.0).time - timescale.at(reading(600).local);
        Ok((bends.fold(0.0, f64::max), lag.as_secs_f64().abs()))
    }

    #[test]
    fn a_slew_of_the_source_is_followed_within_the_wander() {
        let slewed = |secs: f64| 50e-6 * secs + if secs > 100.0 { 500e-6 } else { 0.0 };
        let retuned = |secs: f64| 50e-6 * secs + 5e-6 * (secs - 100.0).max(0.0);
        for (bend, lag) in [follow(slewed).unwrap(), follow(retuned).unwrap()] {
            assert!(bend > 50e-9 && bend < 100.1e-9, "{bend}");
            assert!(lag < 1e-9, "{lag}");
        }
    }

    #[test]
    fn one_interrupted_reading_of_a_slow_clock_does_not_set_the_first_rate() {
        for interrupted in 0..10 {
            let reading = |secs: i64| {
                let late = Span::micros(if secs == interrupted { 10 } else { 0 });
                Reading {
                    local: Instant::at(Span::secs(secs)),
                    wall: Instant::at(Span::secs(secs) + Span::micros(21 * secs) + late),
                    error: Span::micros(45) + late,
                    wall_error: Span::ZERO,
                }
            };
            let mut rate = SourceRate::new(reading(0));
            let rates = Vec::from_iter((1..=10).map(|secs| rate.measure(reading(secs), 200e-6)));
            assert!(rates[8] == 0.0 && (rates[9] - 21e-6).abs() < 1e-9, "{interrupted}: {rates:?}");
        }
    }

    #[test]
    fn what_cannot_be_followed_is_a_step() {
        assert_eq!(follow(|secs| if secs >= 100.0 { -0.002 } else { 0.0 }), Err(100));
    }
}
