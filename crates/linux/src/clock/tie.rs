//! How a hardware clock's oscillator stands to the host's, from readings of both.

use std::collections::VecDeque;

use vouchtime_wire::Span;

use super::Cross;

/// The rate is measured against so many earlier readings, at least this far apart.
const BASELINES: usize = 24;
const SPACING: Span = Span::millis(240);
/// How far the rate can be from the truth before it has been measured.
const FIRST_DOUBT: f64 = 1e-3;
/// A rate is known, well enough to carry time by, if its measurement is better than this.
const KNOWN: f64 = 20e-6;

/// How much faster a hardware clock's oscillator runs than the host's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub(super) rate: f64,
    /// How wrong that could be when the host's oscillator read `since`.
    doubt: f64,
    since: Span,
}

impl Pace {
    const UNKNOWN: Self = Self { rate: 0.0, doubt: FIRST_DOUBT, since: Span::ZERO };
}

/// Here the `time` of a [`Cross`] is unsteered.
#[derive(Debug)]
pub(super) struct Tie {
    anchor: Cross,
    /// Oldest first, and never empty.
    history: VecDeque<Cross>,
    pub(super) pace: Pace,
    /// The most that each of the two oscillators changes its rate in a second.
    wander: f64,
}

impl Tie {
    pub(super) fn new(first: Cross, pace: Option<Pace>, wander: f64) -> Self {
        Self { anchor: first, history: [first].into(), pace: pace.unwrap_or(Pace::UNKNOWN), wander }
    }

    /// How wrong the rate can be at a moment of the host's.
    pub(super) fn doubt(&self, raw: Span) -> f64 {
        let age = (raw - self.pace.since).abs().as_secs_f64();
        (self.pace.doubt + 2.0 * self.wander * age).min(FIRST_DOUBT)
    }

    pub(super) fn is_known(&self, raw: Span) -> bool {
        // An oscillator that wanders fast is as well known as it can be after a second or two.
        self.doubt(raw) <= (KNOWN + 6.0 * self.wander).min(FIRST_DOUBT * 0.99)
    }

    /// The unsteered time at a moment of the host's, and how wrong that can be.
    pub(super) fn at(&self, raw: Span) -> (Span, Span) {
        let elapsed = raw - self.anchor.raw;
        let doubt = self.doubt(raw).max(self.doubt(self.anchor.raw));
        (
            self.anchor.time + elapsed + elapsed.times(self.pace.rate),
            self.anchor.error + elapsed.abs().times(doubt),
        )
    }

    /// The moment of the host's at an unsteered time.
    pub(super) fn moment(&self, time: Span) -> Cross {
        let elapsed = time - self.anchor.time;
        let raw =
            self.anchor.raw + elapsed - elapsed.times(self.pace.rate / (1.0 + self.pace.rate));
        Cross { raw, time, error: self.at(raw).1 }
    }

    /// Takes a reading that agrees with it. One that was interrupted is passed over.
    pub(super) fn observe(&mut self, reading: Cross) {
        let (expected, error) = self.at(reading.raw);
        if reading.error > error * 2 {
            return;
        }
        let is_steady = self.is_known(reading.raw) && self.history.len() > 2;
        let lag = if is_steady { (reading.time - expected) * 3 / 4 } else { Span::ZERO };
        self.anchor =
            Cross { time: reading.time - lag, error: reading.error + lag.abs(), ..reading };
        if reading.raw - self.history[self.history.len() - 1].raw >= SPACING {
            self.learn_pace(reading);
        }
    }

    /// A longer baseline has less of the readings' error in it, and more of the wander.
    fn learn_pace(&mut self, latest: Cross) {
        for past in &self.history {
            let baseline = latest.raw - past.raw;
            let secs = baseline.as_secs_f64();
            let doubt = (past.error + latest.error).as_secs_f64() / secs + self.wander * secs;
            if doubt <= self.doubt(latest.raw) {
                let rate = (latest.time - past.time - baseline).as_secs_f64() / secs;
                self.pace = Pace { rate, doubt, since: latest.raw };
            }
        }
        if self.history.len() == BASELINES {
            self.history.pop_front();
        }
        self.history.push_back(latest);
    }

    /// Starts again from a reading that owes nothing to the earlier ones.
    pub(super) fn restart(&mut self, reading: Cross, keeps_pace: bool) {
        *self = Self::new(reading, keeps_pace.then_some(self.pace), self.wander);
    }
}
