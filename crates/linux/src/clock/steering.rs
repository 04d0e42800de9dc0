//! The frequencies that a hardware clock has been given, so that they can be taken back out.
//!
//! A PHC has no raw reading, as the system clock has. But we know every frequency that it was set to,
//! and to within some microseconds when. What that dating can be off by is counted.

use std::collections::VecDeque;

use vouchtime_wire::Span;

/// Changes of frequency that are remembered, for timestamps that come late: a second of the most
/// that a servo makes.
const SEGMENTS: usize = 160;
/// The doubt of a change counts for between one and two of these. By then the wander that every bound
/// allows for is far larger.
const MEMORY: Span = Span::secs(16);

/// From when the clock read `time`, it ran fast by `frequency`.
#[derive(Clone, Copy, Debug)]
struct Segment {
    time: Span,
    unsteered: Span,
    frequency: f64,
}

#[derive(Debug)]
pub(super) struct Steering {
    /// Oldest first, and never empty.
    segments: VecDeque<Segment>,
    /// What the changes of the period that began at `period`, and of the one before, may have put
    /// the unsteered time off by.
    doubts: [Span; 2],
    period: Span,
}

impl Steering {
    /// The clock read `time` at the unsteered time `unsteered`.
    pub(super) fn new(time: Span, unsteered: Span, frequency: f64) -> Self {
        Self {
            segments: [Segment { time, unsteered, frequency }].into(),
            doubts: [Span::ZERO; 2],
            period: unsteered,
        }
    }

    fn segment(&self, has_begun: impl Fn(&Segment) -> bool) -> Segment {
        self.segments.iter().rev().copied().find(has_begun).unwrap_or(self.segments[0])
    }

    pub(super) fn frequency(&self) -> f64 {
        self.segment(|_| true).frequency
    }

    pub(super) fn unsteered(&self, time: Span) -> Span {
        let Segment { time: start, unsteered, frequency } =
            self.segment(|segment| segment.time <= time);
        unsteered + (time - start) - (time - start).times(frequency / (1.0 + frequency))
    }

    /// What the clock itself reads at an unsteered time.
    pub(super) fn steered(&self, at: Span) -> Span {
        let Segment { time, unsteered, frequency } =
            self.segment(|segment| segment.unsteered <= at);
        time + (at - unsteered) + (at - unsteered).times(frequency)
    }

    /// What a change to `frequency` costs, if its moment is known to within `window`.
    pub(super) fn doubt_of(&self, frequency: f64, window: Span) -> Span {
        window.times((frequency - self.frequency()).abs())
    }

    /// The frequency was changed within `window` of the unsteered time `at`.
    pub(super) fn change(&mut self, frequency: f64, at: Span, window: Span) {
        if at - self.period >= MEMORY {
            let before = if at - self.period < MEMORY * 2 { self.doubts[0] } else { Span::ZERO };
            self.doubts = [Span::ZERO, before];
            self.period = at;
        }
        self.doubts[0] += self.doubt_of(frequency, window);
        let segment = Segment { time: self.steered(at), unsteered: at, frequency };
        if self.segments.len() == SEGMENTS {
            self.segments.pop_front();
        }
        self.segments.push_back(segment);
    }

    /// How far the unsteered time at `at` may have been put off by the changes of the last while.
    pub(super) fn doubt(&self, at: Span) -> Span {
        if at - self.period < MEMORY * 2 { self.doubts[0] + self.doubts[1] } else { Span::ZERO }
    }
}
