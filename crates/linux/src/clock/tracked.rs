//! One hardware clock, with our steering taken back out, and tied to the host's oscillator.
//!
//! A PHC has no raw reading, as the system clock has. But we know every frequency that we gave it,
//! so its unsteered time can be worked out. Any other change to it is a jump.

use std::collections::VecDeque;
use std::io;

use vouchtime_wire::Span;

use super::kernel::{Cross, HardwareClock};
use crate::HostReading;

/// Changes of frequency that are remembered, for timestamps that come late.
const SEGMENTS: usize = 64;
/// The rate against the host is measured over so many readings, at least this far apart.
const BASELINE: usize = 16;
const SPACING: Span = Span::millis(240);
/// How far that rate can be from the truth before it has been measured, and at best after.
const FIRST_DOUBT: f64 = 1e-3;
const LEAST_DOUBT: f64 = 1e-6;
/// How far a reading may be off, beyond all stated errors, and be no jump.
const SLACK: Span = Span::micros(2);
/// After a jump, timestamps from before it may be handed over for this long.
const BLACKOUT: Span = Span::millis(200);

/// From when the clock read `time`, it ran fast by `frequency`.
#[derive(Clone, Copy, Debug)]
struct Segment {
    time: Span,
    unsteered: Span,
    frequency: f64,
}

#[derive(Debug)]
pub(super) struct Tracked {
    pub(super) index: u32,
    device: Box<dyn HardwareClock>,
    /// Oldest first, and never empty.
    segments: VecDeque<Segment>,
    /// Here and in `history`, `time` is unsteered.
    anchor: Cross,
    history: VecDeque<Cross>,
    /// How much faster its oscillator runs than the host's, and how wrong that can be.
    pub(super) rate: f64,
    doubt: f64,
    pub(super) polled: Span,
    blackout_until: Span,
    /// Since when every reading has failed or been a jump.
    pub(super) failing_since: Option<Span>,
    /// It has been brought to the steered clock.
    pub(super) has_followed: bool,
}

impl Tracked {
    /// Its unsteered time starts `ahead` of the host's oscillator.
    pub(super) fn new(
        index: u32,
        mut device: Box<dyn HardwareClock>,
        ahead: Span,
    ) -> io::Result<Self> {
        let (cross, frequency) = (device.read()?, device.frequency()?);
        let anchor = Cross { time: cross.raw + ahead, ..cross };
        Ok(Self {
            index,
            device,
            segments: [Segment { time: cross.time, unsteered: anchor.time, frequency }].into(),
            anchor,
            history: [anchor].into(),
            rate: 0.0,
            doubt: FIRST_DOUBT,
            polled: cross.raw,
            blackout_until: cross.raw,
            failing_since: None,
            has_followed: false,
        })
    }

    /// Moves the origin of its unsteered time.
    pub(super) fn shift(&mut self, by: Span) {
        self.segments.iter_mut().for_each(|segment| segment.unsteered += by);
        self.history.iter_mut().chain([&mut self.anchor]).for_each(|cross| cross.time += by);
    }

    fn segment(&self, has_begun: impl Fn(&Segment) -> bool) -> Segment {
        self.segments.iter().rev().copied().find(has_begun).unwrap_or(self.segments[0])
    }

    pub(super) fn frequency(&self) -> f64 {
        self.segment(|_| true).frequency
    }

    fn unsteer(&self, time: Span) -> Span {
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

    /// The unsteered time at a moment of the host's, and how wrong that can be.
    pub(super) fn at(&self, raw: Span) -> (Span, Span) {
        let elapsed = raw - self.anchor.raw;
        (
            self.anchor.time + elapsed + elapsed.times(self.rate),
            self.anchor.error + elapsed.abs().times(self.doubt),
        )
    }

    /// One of its timestamps, unsteered, with the host's moment. `now` is the host's.
    pub(super) fn stamp(&self, time: Span, now: Span) -> Option<Cross> {
        let unsteered = self.unsteer(time);
        let elapsed = unsteered - self.anchor.time;
        let raw = self.anchor.raw + elapsed - elapsed.times(self.rate / (1.0 + self.rate));
        let error = self.at(raw).1;
        let is_plausible =
            now >= self.blackout_until && (-error - SLACK..Span::secs(1)).contains(&(now - raw));
        is_plausible.then_some(Cross { raw, time: unsteered, error })
    }

    /// Compares it with the host again. Returns how far it has jumped, if it has.
    pub(super) fn poll(&mut self, now: Span) -> Option<Span> {
        self.polled = now;
        let since = self.failing_since.replace(self.failing_since.unwrap_or(now));
        let cross = self.device.read().ok()?;
        let (measured, (expected, error)) = (self.unsteer(cross.time), self.at(cross.raw));
        let surprise = measured - expected;
        if surprise.abs() > error + cross.error + SLACK {
            // Whoever moved it may have changed its frequency too.
            let frequency = self.device.frequency().unwrap_or(self.frequency());
            self.restart(cross, frequency);
            return Some(surprise);
        }
        // Two readings in quick succession do not show that it runs.
        self.failing_since = since.filter(|_| now < self.blackout_until);
        if cross.error <= error * 2 {
            let smoothed = if self.history.len() < 2 { measured } else { expected + surprise / 4 };
            self.anchor =
                Cross { time: smoothed, error: cross.error + (measured - smoothed).abs(), ..cross };
            self.learn_rate(Cross { time: measured, ..cross });
        }
        None
    }

    fn learn_rate(&mut self, latest: Cross) {
        let (first, last) = (self.history[0], self.history[self.history.len() - 1]);
        if latest.raw - last.raw < SPACING {
            return;
        }
        let baseline = latest.raw - first.raw;
        self.rate = (latest.time - first.time - baseline).as_secs_f64() / baseline.as_secs_f64();
        self.doubt =
            (first.error + latest.error).as_secs_f64() / baseline.as_secs_f64() + LEAST_DOUBT;
        if self.history.len() == BASELINE {
            self.history.pop_front();
        }
        self.history.push_back(latest);
    }

    /// Carries the unsteered time over a jump, as well as the host's oscillator can.
    fn restart(&mut self, cross: Cross, frequency: f64) {
        self.anchor = Cross { time: self.at(cross.raw).0, ..cross };
        self.segments =
            [Segment { time: cross.time, unsteered: self.anchor.time, frequency }].into();
        self.history = [self.anchor].into();
        (self.doubt, self.blackout_until) = (FIRST_DOUBT, cross.raw + BLACKOUT);
    }

    /// The unsteered time is not the same afterwards, since the step's true size is unknown.
    pub(super) fn step(&mut self, by: Span) -> io::Result<()> {
        self.device.step(by)?;
        let cross = self.device.read()?;
        self.restart(cross, self.frequency());
        Ok(())
    }

    /// The change is dated to the middle of the call. For the few ppm of a locked clock, what that
    /// can be off by comes to far less than a tick.
    pub(super) fn set_frequency(
        &mut self,
        frequency: f64,
        host: fn() -> HostReading,
    ) -> io::Result<()> {
        let before = host().raw;
        self.device.set_frequency(frequency)?;
        let unsteered = self.at((before + host().raw) / 2).0;
        let segment = Segment { time: self.steered(unsteered), unsteered, frequency };
        if self.segments.len() == SEGMENTS {
            self.segments.pop_front();
        }
        self.segments.push_back(segment);
        Ok(())
    }
}
