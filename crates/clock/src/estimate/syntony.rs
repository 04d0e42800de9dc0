//! One grandmaster's time as its Syncs show it: for a transparent clock to count in its seconds,
//! and for a slave to steer by.

use super::bracket::Bracket;
use super::filter::Filter;
use super::interval::Interval;
use super::seam::Seam;
use crate::base::*;

/// A length of time, and the most that it can be wrong by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub(crate) value: Span,
    pub(crate) error: Span,
}

#[derive(Debug)]
pub(crate) struct Syntony {
    pub(crate) grandmaster: ClockIdentity,
    /// Unknown until a verified Sync names it.
    timescale: Option<u64>,
    filter: Option<Filter>,
    /// From verified Syncs and their bounds, so it holds against outsiders only.
    bracket: Bracket<Master>,
}

impl Syntony {
    /// `bracket` gives the limits of the two oscillators, and has no reading yet.
    pub(crate) fn new(grandmaster: ClockIdentity, bracket: Bracket<Master>) -> Self {
        Self { grandmaster, timescale: None, filter: None, bracket }
    }

    pub(crate) fn follows(&self, grandmaster: ClockIdentity, timescale: Option<u64>) -> bool {
        grandmaster == self.grandmaster
            && self.timescale.zip(timescale).is_none_or(|(old, new)| old == new)
    }

    /// Starts afresh if this is another time than the one followed so far, and says whether it was.
    pub(crate) fn follow(&mut self, grandmaster: ClockIdentity, timescale: Option<u64>) -> bool {
        let is_other = !self.follows(grandmaster, timescale);
        if is_other {
            *self = Self::new(grandmaster, self.bracket.emptied());
        }
        self.timescale = timescale.or(self.timescale);
        is_other
    }

    /// `bound` is absent for time that is not verified. The filter alone gets `jitter` added.
    pub(crate) fn observe(
        &mut self,
        at: Instant<Local>,
        (master, jitter): (Instant<Master>, Span),
        bound: Option<Span>,
    ) {
        let offset = master.since_epoch() + jitter - at.since_epoch();
        match &mut self.filter {
            Some(filter) => filter.update(at, offset),
            None => self.filter = Some(Filter::new(at, offset)),
        }
        if let Some(bound) = bound {
            // Only an insider or a clock out of tolerance contradicts it, and the probes judge those.
            self.bracket.observe_reading(at, Interval::point(master).widen(bound));
        }
    }

    pub(crate) fn cross(&mut self, seam: Seam) {
        self.filter.iter_mut().for_each(|filter| filter.cross(seam));
        self.bracket.cross(seam);
    }

    /// Takes the probes' limits for its own, where no Sync is verified.
    pub(crate) fn adopt(&mut self, proven: &Bracket<Master>) {
        self.bracket.clone_from(proven);
    }

    pub(crate) fn readings(&self) -> u32 {
        self.filter.as_ref().map_or(0, Filter::readings)
    }

    /// The standard deviation of a reading.
    pub(crate) fn noise(&self) -> Span {
        self.filter.as_ref().map_or(Span::ZERO, Filter::noise)
    }

    /// How far [`Self::time`] may be off.
    pub(crate) fn uncertainty(&self) -> Span {
        self.filter.as_ref().map_or(Span::ZERO, Filter::uncertainty)
    }

    /// The grandmaster's most likely time.
    pub(crate) fn time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        Some(Instant::at(at.since_epoch() + self.filter.as_ref()?.offset(at)))
    }

    /// Moves the estimate into `limits` for good, so that it does not spring back as they widen.
    pub(crate) fn confine(&mut self, at: Instant<Local>, limits: Interval<Instant<Master>>) {
        if let (Some(time), Some(filter)) = (self.time(at), &mut self.filter) {
            filter.overrule(at, limits.nearest(time) - time);
        }
    }

    pub(crate) fn bracket(&self) -> &Bracket<Master> {
        &self.bracket
    }

    /// The grandmaster's time, against outsiders.
    pub(crate) fn limits(&self, at: Instant<Local>) -> Option<Interval<Instant<Master>>> {
        self.bracket.reading(at)
    }

    /// How much faster the grandmaster most likely runs than our oscillator.
    pub(crate) fn rate(&self, at: Instant<Local>) -> f64 {
        self.bracket.rate(at, Span::ZERO).nearest(self.filter.as_ref().map_or(0.0, Filter::rate))
    }

    /// Converts a span of our seconds, which began or ended at `at`, to the grandmaster's.
    pub(crate) fn convert(&self, at: Instant<Local>, span: Estimate) -> Estimate {
        let (rate, rates) = (
            self.rate(at),
            self.bracket.rate(at, MAX_RESIDENCE.max(span.value.abs() + span.error)),
        );
        Estimate {
            value: span.value + span.value.times(rate),
            error: span.error
                + span.error.times(rates.hi)
                + span.value.abs().times(rates.far_end(rate)),
        }
    }
}
