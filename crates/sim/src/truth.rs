//! The true time that a slave's claims are held against.

use vouchtime_wire::{Instant, Master, Span};

use crate::oscillator::Oscillator;

/// A Sync from before a step can still be accepted this long after it.
const IN_FLIGHT: Span = Span::secs(2);

/// One unbroken time of one grandmaster. A bound is about the time that its sample came from, also
/// after that grandmaster has been stepped to another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reference {
    pub(crate) grandmaster: usize,
    /// The time less the grandmaster's oscillator.
    offset: Span,
}

impl Reference {
    pub(crate) fn time(&self, oscillator: &mut Oscillator, at: Span) -> Instant<Master> {
        Instant::at(oscillator.local(at).since_epoch() + self.offset)
    }
}

/// Every time that a grandmaster has served, worked out from its clock and not from what it sent.
pub(crate) struct Timescales {
    /// Each with the moment at which it began.
    served: Vec<(Span, Reference)>,
}

impl Timescales {
    pub(crate) fn new() -> Self {
        Self { served: Vec::new() }
    }

    /// Call at the start, and whenever the grandmaster's clock has been stepped.
    pub(crate) fn begin(
        &mut self,
        grandmaster: usize,
        oscillator: &mut Oscillator,
        utc_offset: Span,
        now: Span,
    ) {
        let offset = oscillator.wall(now) + utc_offset - oscillator.local(now).since_epoch();
        self.served.push((now, Reference { grandmaster, offset }));
    }

    /// The times that a Sync of `grandmaster` which is accepted at `now` can have come from.
    pub(crate) fn candidates(&self, grandmaster: usize, now: Span) -> Vec<Reference> {
        let own: Vec<_> = self
            .served
            .iter()
            .filter(|(_, reference)| reference.grandmaster == grandmaster)
            .collect();
        let superseded =
            own.iter().filter(|(since, _)| *since < now - IN_FLIGHT).count().saturating_sub(1);
        own[superseded..].iter().map(|(_, reference)| *reference).collect()
    }
}
