//! A grandmaster's time as it was last known, carried on at a constant rate.

use vouchtime_wire::{Instant, Local, Master};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Line {
    pub(crate) since: Instant<Local>,
    /// The time at `since`.
    pub(crate) time: Instant<Master>,
    /// How much faster it runs than our oscillator.
    pub(crate) rate: f64,
}

impl Line {
    /// The same line, counted from `since`.
    pub(crate) fn from(self, since: Instant<Local>) -> Self {
        Self { since, time: self.at(since), ..self }
    }

    pub(crate) fn at(&self, local: Instant<Local>) -> Instant<Master> {
        self.time + (local - self.since) + (local - self.since).times(self.rate)
    }
}
