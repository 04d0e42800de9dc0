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
    last_sample: Instant<Local>,
    /// The clock has been brought to this timescale.
    has_locked: bool,
    may_step: bool,
}

impl Servo {
    pub(super) fn new(cx: &Context, first: &Sample) -> Self {
        Self {
            syntony: Syntony::new(first.grandmaster(), &cx.settings),
            grandmaster: first.measurement().grandmaster.clone(),
            utc_offset: first.utc_offset(),
            proven: None,
            last_sample: cx.local(),
            has_locked: false,
            may_step: true,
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
        self.grandmaster = measurement.grandmaster.clone();
        (self.utc_offset, self.proven, self.last_sample) =
            (sample.utc_offset(), sample.proven().cloned(), cx.local());
    }

    /// Probes that are answered while Syncs are not still narrow the bracket.
    pub(super) fn refresh_bracket(&mut self, directory: &Directory) {
        if let Some((timescale, bracket)) = &mut self.proven
            && let Some(latest) = directory.bracket(self.syntony.grandmaster, *timescale)
        {
            bracket.clone_from(latest);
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
            return;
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
        if error.abs() > cx.settings.step_threshold && (self.may_step || is_provably_wrong) {
            cx.events.push_back(Event::Adjust(Adjustment::Step(-error)));
            (cx.now.wall, error) = (cx.now.wall - error, Span::ZERO);
        }
        self.may_step = false;
        self.has_locked |= error.abs() <= cx.settings.step_threshold;
        self.slew(cx, error);
    }

    /// Leaves a clock that has been steered at the grandmaster's rate.
    pub(super) fn rest(&self, cx: &mut Context) {
        if !self.may_step {
            self.slew(cx, Span::ZERO);
        }
    }

    fn slew(&self, cx: &mut Context, error: Span) {
        let now = cx.local();
        let wanted = self.syntony.rate(now) - error.as_secs_f64() / SLEW_TIME.as_secs_f64();
        let allowed = self
            .proven
            .as_ref()
            .map_or(wanted, |(_, bracket)| bracket.rate(now, Span::ZERO).nearest(wanted));
        cx.events.push_back(Event::Adjust(Adjustment::Frequency(
            allowed.clamp(-MAX_FREQUENCY, MAX_FREQUENCY),
        )));
    }

    /// `patience` is how long after a sample holdover begins.
    pub(super) fn status(&self, settings: &Settings, now: Reading, patience: Span) -> Status {
        let time =
            if settings.steer { Some(self.clock(now)) } else { self.syntony.time(now.local) };
        let bounds = time.zip(self.limits(now.local)).zip(self.syntony.limits(now.local)).map(
            |((time, insider), outsider)| {
                let (outsider, insider) =
                    (outsider.far_end(time) + now.error, insider.far_end(time) + now.error);
                // In holdover the probes may well be the fresher, and they hold against outsiders too.
                Bounds { outsider: outsider.min(insider), insider }
            },
        );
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
