//! A clock that exists only in this process. Every namespace shares the system clock, so a lab
//! gives each node one of these instead.

use vouchtime_wire::{Instant, Leap, Span, Wall};

use crate::HostReading;

#[derive(Debug)]
pub(super) struct VirtualClock {
    /// How much faster the oscillator runs than the host's.
    drift: f64,
    /// The oscillator and the clock at the last adjustment.
    local: Span,
    wall: Instant<Wall>,
    pub(super) frequency: f64,
    /// The leap that it is yet to make.
    pub(super) leap: Option<Leap>,
}

impl VirtualClock {
    pub(super) fn new(now: HostReading, offset: Span, drift: f64) -> Self {
        let (local, wall) = (now.raw + now.raw.times(drift), Instant::at(now.system + offset));
        Self { drift, local, wall, frequency: 0.0, leap: None }
    }

    pub(super) fn oscillator(&self, raw: Span) -> Span {
        raw + raw.times(self.drift)
    }

    pub(super) fn wall(&self, local: Span) -> Instant<Wall> {
        self.leap.map_or(self.unleapt(local), |leap| leap.apply(self.unleapt(local)))
    }

    /// Call before any change, which then counts from `raw` on.
    pub(super) fn advance(&mut self, raw: Span, step: Span) -> &mut Self {
        let local = self.oscillator(raw);
        let unleapt = self.unleapt(local);
        (self.wall, self.local) = (self.wall(local) + step, local);
        self.leap.take_if(|leap| unleapt >= leap.moment());
        self
    }

    fn unleapt(&self, local: Span) -> Instant<Wall> {
        self.wall + (local - self.local) + (local - self.local).times(self.frequency)
    }
}
