//! A node's clocks as functions of true time, which counts from the start of the run.

use std::collections::VecDeque;
use std::f64::consts::TAU;

use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use vouchtime_clock::Adjustment;
use vouchtime_wire::{Instant, Leap, Local, Reading, Span, Wall};

use crate::scenario::ClockModel;

/// Seconds of the past that can still be read.
const MEMORY: usize = 64;
/// What the unsteered clock reads at the start, as if the host had been up that long.
const UPTIME: Span = Span::secs(1_000);

/// One true second, through which the frequency is constant.
#[derive(Clone, Copy)]
struct Second {
    /// The oscillator less true time, at its start.
    ahead: Span,
    frequency: f64,
}

pub(crate) struct Oscillator {
    pub(crate) model: ClockModel,
    rng: ChaCha20Rng,
    /// A seed and its generator for the frequency alone, if another node runs on the same oscillator.
    walk: Option<(u64, ChaCha20Rng)>,
    first_second: i64,
    seconds: VecDeque<Second>,
    /// What seams have added to the unsteered clock.
    shift: Span,
    /// The steered clock: its reading and the oscillator's at the last adjustment, and its rate.
    wall: Instant<Wall>,
    adjusted: Instant<Local>,
    steering: f64,
    /// The leap second that it will make, as a kernel does. `wall` is without it.
    leap: Option<Leap>,
}

impl Oscillator {
    pub(crate) fn new(model: ClockModel, start: Instant<Wall>, rng: &mut ChaCha20Rng) -> Self {
        let frequency = model.drift().0 + model.drift_spread().0 * rng.random_range(-1.0..=1.0);
        Self {
            model,
            rng: ChaCha20Rng::from_rng(rng),
            walk: None,
            first_second: 0,
            seconds: [Second { ahead: UPTIME, frequency }].into(),
            shift: Span::ZERO,
            wall: start + model.offset().0,
            adjusted: Instant::at(UPTIME),
            steering: 0.0,
            leap: None,
        }
    }

    /// Has `other` run on this very oscillator. Call it before either is read.
    pub(crate) fn share_with(&mut self, other: &mut Self) {
        let seed: u64 = self.walk.as_ref().map_or_else(|| self.rng.random(), |(seed, _)| *seed);
        self.walk = Some((seed, ChaCha20Rng::seed_from_u64(seed)));
        other.walk = Some((seed, ChaCha20Rng::seed_from_u64(seed)));
        other.seconds.clone_from(&self.seconds);
    }

    /// The unsteered clock, exactly.
    pub(crate) fn local(&mut self, at: Span) -> Instant<Local> {
        let whole = (at.as_nanos() / 1_000_000_000) as i64;
        while self.first_second + self.seconds.len() as i64 <= whole {
            let last = self.seconds[self.seconds.len() - 1];
            let rng = self.walk.as_mut().map_or(&mut self.rng, |(_, shared)| shared);
            let step = self.model.walk().0 * rng.sample::<f64, _>(StandardNormal);
            let ahead = last.ahead + Span::from_secs_f64(last.frequency);
            self.seconds.push_back(Second { ahead, frequency: last.frequency + step });
            if self.seconds.len() > MEMORY {
                self.seconds.pop_front();
                self.first_second += 1;
            }
        }
        let whole = whole.max(self.first_second);
        let second = self.seconds[(whole - self.first_second) as usize];
        // The integral of a sine in frequency, as a swing in temperature causes.
        let period = self.model.swing_period().0.as_secs_f64();
        let swung =
            self.model.swing().0 * period / TAU * (1.0 - (TAU * at.as_secs_f64() / period).cos());
        Instant::at(
            at + self.shift
                + second.ahead
                + (at - Span::secs(whole)).times(second.frequency)
                + Span::from_secs_f64(swung),
        )
    }

    /// The true time, near `guess`, at which the unsteered clock reads `local`.
    pub(crate) fn when(&mut self, local: Instant<Local>, guess: Span) -> Span {
        // Each round leaves only the frequency's share, under a thousandth, of the error.
        (0..4).fold(guess, |at, _| at + (local - self.local(at)))
    }

    /// The present, as software reads it.
    pub(crate) fn now(&mut self, at: Span) -> Reading {
        let (local, error) = (self.local(at), self.model.read_error().0);
        let off_by = if error == Span::ZERO {
            error
        } else {
            error.times(self.rng.random_range(-1.0..=1.0))
        };
        self.reading(local + off_by, 1, error)
    }

    /// A frame's timestamp, with the hardware's jitter and resolution.
    pub(crate) fn timestamp(&mut self, at: Span) -> Reading {
        let jitter = self.model.jitter().0;
        let local = self.local(at) + jitter.times(self.rng.random_range(-1.0..=1.0));
        self.reading(local, self.model.resolution().0.as_nanos(), jitter)
    }

    fn reading(&self, exact: Instant<Local>, resolution: i128, jitter: Span) -> Reading {
        // To the nearest tick, so that the error is half a tick either way.
        let half = Span::nanos(resolution as i64) / 2;
        let ticks = (exact.since_epoch() + half).as_nanos() / resolution;
        let local = Instant::at(Span::nanos((ticks * resolution) as i64));
        Reading { local, wall: self.wall_at(local), error: half + jitter, wall_error: Span::ZERO }
    }

    fn wall_at(&self, local: Instant<Local>) -> Instant<Wall> {
        self.leap.map_or(self.unleapt(local), |leap| leap.apply(self.unleapt(local)))
    }

    fn unleapt(&self, local: Instant<Local>) -> Instant<Wall> {
        self.wall + (local - self.adjusted) + (local - self.adjusted).times(self.steering)
    }

    /// The steered clock, exactly.
    pub(crate) fn wall(&mut self, at: Span) -> Instant<Wall> {
        let local = self.local(at);
        self.wall_at(local)
    }

    /// The unsteered clock is carried across a break of its hardware by two readings that may each be
    /// wrong. Returns how far that moves it, and the most that it could.
    pub(crate) fn seam(&mut self) -> (Span, Span) {
        let doubt = self.model.read_error().0 * 2;
        let shift = doubt.times(self.rng.random_range(-1.0..=1.0));
        (shift, doubt)
    }

    pub(crate) fn shift_by(&mut self, shift: Span) {
        self.shift += shift;
        self.adjusted = self.adjusted + shift;
    }

    /// A step by the node itself, which its driver may not make in full.
    pub(crate) fn step(&mut self, at: Span, by: Span) {
        let least = self.model.step_loss().0;
        let lost =
            if least == Span::ZERO { least } else { least.times(self.rng.random_range(1.0..1.6)) };
        self.adjust(at, Adjustment::Step(by - lost));
    }

    pub(crate) fn adjust(&mut self, at: Span, adjustment: Adjustment) {
        let local = self.local(at);
        let unleapt = self.unleapt(local);
        (self.wall, self.adjusted) = (self.wall_at(local), local);
        self.leap.take_if(|leap| unleapt >= leap.moment());
        match adjustment {
            Adjustment::Step(by) => self.wall = self.wall + by,
            Adjustment::Frequency(to) => self.steering = to,
            Adjustment::Utc(utc) => self.leap = utc.leap,
        }
    }
}
