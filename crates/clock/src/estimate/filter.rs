//! The most likely offset and rate of a remote clock, from noisy readings.
//!
//! A Kalman filter's gains depend only on the ratio of the oscillators' wander to the readings'
//! noise. Neither is known, so a bank of filters runs over a wide range of that ratio, and they are
//! blended by how well each has been predicting.

use vouchtime_wire::{Instant, Local, Span};

/// The bank's ratios of rate variance gained a second to reading variance are 10 to these powers.
const RATIOS: std::ops::RangeInclusive<i32> = -10..=1;
/// A reading counts as at most this many standard deviations off.
const CLIP: f64 = 4.0;
/// So many clipped readings in a row, all on one side, are a jump and not noise.
const JUMP: i32 = 6;
/// The noise is known well enough to clip by after so many readings.
const WARM_UP: u32 = 6;
/// The noise level follows about so many readings.
const NOISE_MEMORY: f64 = 32.0;
/// The weights follow about so many readings.
const SCORE_MEMORY: f64 = 400.0;
/// A variance, in units of a reading's, that stands for "unknown".
const UNKNOWN: f64 = 1e7;
/// An estimate that keeps being overruled loses its wrong rate over about so many seconds,
const BEND_TIME: f64 = 30.0;
/// but by no more than this at once, since one large correction says little about the rate.
const MAX_BEND: f64 = 0.5e-6;
const LEAST_NOISE: f64 = 1e-9;

/// One filter. Offsets are in seconds from [`Filter::base`]; variances in units of a reading's.
#[derive(Clone, Debug)]
struct Kalman {
    ratio: f64,
    offset: f64,
    rate: f64,
    offset_variance: f64,
    covariance: f64,
    rate_variance: f64,
    /// Twice the recent negative log-likelihood.
    score: f64,
}

impl Kalman {
    fn new(ratio: f64) -> Self {
        Self {
            ratio,
            offset: 0.0,
            rate: 0.0,
            offset_variance: 1.0,
            covariance: 0.0,
            rate_variance: UNKNOWN,
            score: 0.0,
        }
    }

    fn advance(&mut self, secs: f64) {
        let gained = self.ratio * secs;
        self.offset += self.rate * secs;
        self.offset_variance +=
            secs * (2.0 * self.covariance + secs * (self.rate_variance + gained / 3.0));
        self.covariance += secs * (self.rate_variance + gained / 2.0);
        self.rate_variance += gained;
    }

    /// The variance of the next reading about the prediction.
    fn spread(&self) -> f64 {
        self.offset_variance + 1.0
    }

    fn correct(&mut self, reading: f64, noise: Option<f64>) {
        let (spread, mut surprise) = (self.spread(), reading - self.offset);
        if let Some(noise) = noise {
            let deviation = noise * spread.sqrt();
            surprise = surprise.clamp(-CLIP * deviation, CLIP * deviation);
            self.score += (surprise / deviation).powi(2) + spread.ln() - self.score / SCORE_MEMORY;
        }
        self.offset += surprise * self.offset_variance / spread;
        self.rate += surprise * self.covariance / spread;
        self.rate_variance -= self.covariance.powi(2) / spread;
        self.covariance /= spread;
        self.offset_variance /= spread;
    }
}

#[derive(Clone, Debug)]
pub(super) struct Filter {
    at: Instant<Local>,
    /// The estimated offset at `at`. It carries the large part, so that the floats stay small.
    base: Span,
    rate: f64,
    bank: Vec<Kalman>,
    /// A reading's standard deviation, in seconds.
    noise: f64,
    readings: u32,
    /// Clipped readings in a row, signed by their side.
    streak: i32,
}

impl Filter {
    pub(super) fn new(at: Instant<Local>, offset: Span) -> Self {
        let bank = RATIOS.map(|power| Kalman::new(10f64.powi(power))).collect();
        Self { at, base: offset, rate: 0.0, bank, noise: LEAST_NOISE, readings: 1, streak: 0 }
    }

    pub(super) fn readings(&self) -> u32 {
        self.readings
    }

    pub(super) fn noise(&self) -> Span {
        Span::from_secs_f64(self.noise)
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn offset(&self, at: Instant<Local>) -> Span {
        self.base + (at - self.at).times(self.rate)
    }

    /// The offset at `at` is known to be wrong `by` this much. The rate that led there is suspect
    /// too, and is bent the same way.
    pub(super) fn overrule(&mut self, at: Instant<Local>, by: Span) {
        let bend = (by.as_secs_f64() / BEND_TIME).clamp(-MAX_BEND, MAX_BEND);
        self.bank.iter_mut().for_each(|kalman| kalman.rate += bend);
        self.rate += bend;
        self.base += by - (at - self.at).times(bend);
    }

    /// A reading from before the latest is ignored.
    pub(super) fn update(&mut self, at: Instant<Local>, offset: Span) {
        if at <= self.at {
            return;
        }
        let secs = (at - self.at).as_secs_f64();
        self.bank.iter_mut().for_each(|kalman| kalman.advance(secs));
        let reading = (offset - self.base).as_secs_f64();
        let surprise = (reading - self.blend(|k| k.offset)) / self.blend(Kalman::spread).sqrt();
        let noise = (self.readings >= WARM_UP).then_some(self.noise);
        if self.learn_noise(surprise) {
            self.bank.iter_mut().for_each(|kalman| kalman.correct(reading, noise));
        } else {
            // The rate survives a jump in phase.
            for kalman in &mut self.bank {
                (kalman.offset, kalman.offset_variance, kalman.covariance) = (reading, 1.0, 0.0);
            }
        }

        let moved = self.blend(|kalman| kalman.offset);
        self.bank.iter_mut().for_each(|kalman| kalman.offset -= moved);
        self.base += Span::from_secs_f64(moved);
        self.rate = self.blend(|kalman| kalman.rate);
        (self.at, self.readings) = (at, self.readings.saturating_add(1));
    }

    /// False if the surprise completes the evidence for a jump.
    fn learn_noise(&mut self, surprise: f64) -> bool {
        let limit = if self.readings >= WARM_UP { CLIP * self.noise } else { f64::INFINITY };
        let side = if surprise.abs() > limit { surprise.signum() as i32 } else { 0 };
        self.streak = if side == self.streak.signum() { self.streak + side } else { side };
        // The second reading only reveals the rate.
        if self.readings >= 2 {
            let memory = f64::from(self.readings - 1).min(NOISE_MEMORY);
            let variance = self.noise.powi(2);
            let variance = variance + (surprise.abs().min(limit).powi(2) - variance) / memory;
            self.noise = variance.sqrt().max(LEAST_NOISE);
        }
        let jumped = self.streak.abs() >= JUMP;
        self.streak %= JUMP;
        !jumped
    }

    fn blend(&self, value: impl Fn(&Kalman) -> f64) -> f64 {
        let best = self.bank.iter().map(|kalman| kalman.score).fold(f64::INFINITY, f64::min);
        let (sum, weights) = self.bank.iter().fold((0.0, 0.0), |(sum, weights), kalman| {
            let weight = ((best - kalman.score) / 2.0).exp();
            (sum + weight * value(kalman), weights + weight)
        });
        sum / weights
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha20Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The worst error, in seconds, over the last 100 of 600 readings with ±1 µs of noise.
    fn worst_error(truth: impl Fn(f64) -> f64, disturbance: impl Fn(i64) -> f64) -> f64 {
        let mut rng = ChaCha20Rng::seed_from_u64(1);
        let mut filter = Filter::new(Instant::at(Span::ZERO), Span::from_secs_f64(truth(0.0)));
        let errors = (1..600).map(|second| {
            let (at, truth) = (Instant::at(Span::secs(second)), truth(second as f64));
            let reading = truth + rng.random_range(-1e-6..1e-6) + disturbance(second);
            filter.update(at, Span::from_secs_f64(reading));
            (filter.offset(at).as_secs_f64() - truth).abs()
        });
        errors.collect::<Vec<_>>()[500..].iter().copied().fold(0.0, f64::max)
    }

    #[test]
    fn it_averages_the_noise_of_a_steady_clock_away() {
        assert!(worst_error(|secs| 0.1 + 1e-4 * secs, |_| 0.0) < 0.25e-6);
    }

    #[test]
    fn spikes_of_milliseconds_barely_move_it() {
        assert!(
            worst_error(|secs| 1e-4 * secs, |second| if second % 50 == 49 { 5e-3 } else { 0.0 })
                < 0.6e-6
        );
    }

    #[test]
    fn it_follows_a_clock_that_warms_up_and_one_that_jumps() {
        assert!(worst_error(|secs| 5e-9 * secs * secs, |_| 0.0) < 1.5e-6);
        assert!(worst_error(|secs| if secs < 480.0 { 0.0 } else { 3.0 }, |_| 0.0) < 1.5e-6);
    }
}
