//! Steers the clock to the estimate of the grandmaster's time, and says how wrong it can be.
//!
//! The estimate is made against the unsteered oscillator, so steering never feeds back into it.

use vouchtime_auth::Name;
use vouchtime_wire::{Instant, Local, Master, Reading, Span};

use super::policy::Sample;
use crate::context::Context;
use crate::estimate::{Bracket, Interval, Syntony};
use crate::receive::Directory;
use crate::{Adjustment, Bounds, Event, Settings, State, Status};

/// The clock is first touched after so many samples: enough for a rate, and to doubt an outlier.
const FIRST_SAMPLES: u32 = 4;
/// A phase error is slewed out over this long; the servo acts again no later.
pub(super) const SLEW_TIME: Span = Span::secs(1);
/// What Linux allows.
const MAX_FREQUENCY: f64 = 500e-6;

pub(super) struct Servo {
    syntony: Syntony,
    grandmaster: Name,
    utc_offset: Span,
    /// What probes have proved, if the latest sample was verified. It is a copy, because it must
    /// outlive the grandmaster's change to another timescale.
    proven: Option<(u64, Bracket<Master>)>,
    /// The bracket of the timescale that the grandmaster has changed to, until a sample of it comes.
    successor: Option<Bracket<Master>>,
    last_sample: Instant<Local>,
    /// The clock has been brought to this timescale.
    has_locked: bool,
    /// The grandmaster's rate when the clock was last steered; none before the first time.
    rate: Option<f64>,
}

impl Servo {
    pub(super) fn new(cx: &Context, first: &Sample) -> Self {
        Self {
            syntony: Syntony::new(first.grandmaster(), &cx.settings),
            grandmaster: first.measurement().grandmaster.clone(),
            utc_offset: first.utc_offset(),
            proven: None,
            successor: None,
            last_sample: cx.local(),
            has_locked: false,
            rate: None,
        }
    }

    pub(super) fn syntony(&self) -> &Syntony {
        &self.syntony
    }

    pub(super) fn sample(&mut self, cx: &Context, sample: &Sample) {
        let measurement = sample.measurement();
        if self.syntony.follow(
            sample.grandmaster(),
            sample.proven().map(|proven| proven.0),
            &cx.settings,
        ) {
            self.has_locked = false;
        }
        let bound = measurement.voucher.as_ref().map(|voucher| voucher.bounds.outsider);
        self.syntony.observe(measurement.received.local, measurement.master, bound);
        (self.grandmaster, self.successor) = (measurement.grandmaster.clone(), None);
        (self.utc_offset, self.proven, self.last_sample) =
            (sample.utc_offset(), sample.proven().cloned(), cx.local());
    }

    /// Probes that are answered while Syncs are not still tell of the grandmaster's time.
    pub(super) fn refresh_bracket(&mut self, directory: &Directory) {
        match (&mut self.proven, directory.proven(self.syntony.grandmaster)) {
            (Some(own), Some(latest)) if own.0 == latest.0 => own.clone_from(latest),
            (Some(_), Some((_, bracket))) => self.successor = Some(bracket.clone()),
            _ => {}
        }
    }

    /// Steps the clock the first time, or if it is provably wrong; otherwise slews it.
    pub(super) fn steer(&mut self, cx: &mut Context) {
        let now = cx.local();
        // Insiders can move the estimate, but not the bracket.
        if let Some(limits) = self.limits(now) {
            self.syntony.confine(now, limits);
        }
        let Some(target) =
            self.syntony.time(now).filter(|_| self.syntony.readings() >= FIRST_SAMPLES)
        else {
            return self.rest(cx);
        };
        if !cx.settings.steer {
            self.has_locked = true;
            return;
        }
        let clock = self.clock(cx.now);
        let is_provably_wrong = match self.limits(now) {
            Some(limits) => !limits.widen(cx.settings.step_threshold).contains(clock),
            None => (clock - target).abs() > cx.settings.max_error,
        };
        let mut error = clock - target;
        if error.abs() > cx.settings.step_threshold && (self.rate.is_none() || is_provably_wrong) {
            cx.events.push_back(Event::Adjust(Adjustment::Step(-error)));
            (cx.now.wall, error) = (cx.now.wall - error, Span::ZERO);
        }
        self.has_locked |= error.abs() <= cx.settings.step_threshold;
        let rate = *self.rate.insert(self.syntony.rate(now));
        self.set_frequency(cx, rate - error.as_secs_f64() / SLEW_TIME.as_secs_f64());
    }

    /// Ends any slew, and leaves a clock that has been steered at the grandmaster's rate.
    pub(super) fn rest(&self, cx: &mut Context) {
        if let Some(rate) = self.rate {
            self.set_frequency(cx, rate);
        }
    }

    fn set_frequency(&self, cx: &mut Context, wanted: f64) {
        let probed = self.proven.as_ref().map(|(_, bracket)| bracket.rate(cx.local(), Span::ZERO));
        let allowed = probed.map_or(wanted, |rates| rates.nearest(wanted));
        cx.events.push_back(Event::Adjust(Adjustment::Frequency(
            allowed.clamp(-MAX_FREQUENCY, MAX_FREQUENCY),
        )));
    }

    /// How far `time` can be from the grandmaster's.
    fn bounds(&self, time: Instant<Master>, now: Reading) -> Option<Bounds> {
        let distance = |limits: Interval<Instant<Master>>| limits.far_end(time) + now.error;
        let insider = distance(self.limits(now.local)?);
        // In holdover the probes may well be the fresher, and they hold against outsiders too.
        let outsider = distance(self.syntony.limits(now.local)?).min(insider);
        let successor = self.successor.as_ref().and_then(|bracket| bracket.reading(now.local));
        let at_least = successor.map_or(Span::ZERO, distance);
        Some(Bounds { outsider: outsider.max(at_least), insider: insider.max(at_least) })
    }

    /// `patience` is how long after a sample holdover begins.
    pub(super) fn status(&self, settings: &Settings, now: Reading, patience: Span) -> Status {
        let time =
            if settings.steer { Some(self.clock(now)) } else { self.syntony.time(now.local) };
        let bounds = time.and_then(|time| self.bounds(time, now));
        let silence = now.local - self.last_sample;
        let worst = bounds.map_or(silence.times(settings.tolerance), |bounds| bounds.insider);
        let state = match (self.has_locked, silence > patience) {
            (false, false) => State::Locking,
            (false, true) => State::Unsynchronised,
            (true, _) if worst > settings.max_error => State::Unsynchronised,
            (true, true) => State::Holdover,
            (true, false) => State::Locked,
        };
        Status { state, grandmaster: Some(self.grandmaster.clone()), bounds }
    }

    /// The steered clock, on the grandmaster's timescale.
    fn clock(&self, now: Reading) -> Instant<Master> {
        Instant::at(now.wall.since_epoch() + self.utc_offset)
    }

    fn limits(&self, at: Instant<Local>) -> Option<Interval<Instant<Master>>> {
        self.proven.as_ref()?.1.reading(at)
    }
}
