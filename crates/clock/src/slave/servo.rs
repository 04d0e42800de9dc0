//! Steers the clock to the estimate of the grandmaster's time, and says how wrong it can be.
//!
//! The estimate is made against the unsteered oscillator, so steering never feeds back into it.

use vouchtime_auth::{Name, Reason};
use vouchtime_wire::{Instant, Local, Master, Reading, Span, Utc};

use super::policy::Sample;
use crate::context::Context;
use crate::estimate::{Bracket, Interval, Line, Seam, Syntony};
use crate::receive::Directory;
use crate::{Adjustment, Bounds, Event, Notice, Settings, State, Status};

/// The clock is first touched after so many samples: enough for a rate, and to doubt an outlier.
const FIRST_SAMPLES: u32 = 4;
/// A phase error is slewed out over this long; the servo acts again no later.
pub(super) const SLEW_TIME: Span = Span::secs(1);
/// What Linux allows.
const MAX_FREQUENCY: f64 = 500e-6;
/// A clock that is further off than this, beyond what is uncertain, has lost its lock.
const LOCK_LOST: Span = Span::millis(1);
/// A step that has missed by less than this is finished by a slew. Another would miss too: a Compute
/// Module's driver reads its clock and then sets it, and loses about 2 ms.
const LARGEST_MISS: Span = Span::millis(10);

/// What steering has left of the present reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Steered {
    /// It still shows the clock.
    InPlace,
    /// The clock has been told to move, and only another reading can show where it has landed.
    Moved,
}

/// The time that the clock was last locked to. It outlives the estimate, to tell a jump by.
#[derive(Clone, Copy)]
struct Held {
    line: Line,
    utc: Utc,
    /// How wrong it could be.
    margin: Span,
}

impl Held {
    /// The same UTC, as the time of a grandmaster that has `utc` and reads about `near`.
    fn carried(&self, at: Instant<Local>, near: Instant<Master>, utc: Utc) -> Line {
        Line { since: at, time: utc.master(self.utc.wall(self.line.at(at)), near), ..self.line }
    }

    /// How far `time` is from it, in UTC: that is what the clock would be stepped by.
    fn distance(&self, at: Instant<Local>, time: Instant<Master>, utc: Utc) -> Span {
        (time - self.carried(at, time, utc).time).abs()
    }
}

pub(super) struct Servo {
    syntony: Syntony,
    grandmaster: Name,
    utc: Utc,
    /// What the steered clock has been told of UTC.
    told: Option<Utc>,
    /// What probes have proved, if the latest sample was verified. It is a copy, because it must
    /// outlive the grandmaster's change to another timescale.
    proven: Option<(u64, Bracket<Master>)>,
    /// The bracket of the timescale that the grandmaster has changed to, until a sample of it comes.
    successor: Option<Bracket<Master>>,
    last_sample: Instant<Local>,
    /// How wrong the latest sample may be for honest reasons.
    uncertainty: Span,
    /// The clock has been brought to this timescale.
    has_locked: bool,
    held: Option<Held>,
    /// The latest sample was not of the held time; and it was further from it than `max_step`.
    has_jumped: bool,
    is_refusing: bool,
    /// When the clock was stepped, if it has not locked since.
    stepped: Option<Instant<Local>>,
    /// The clock may be anywhere, for a reason that the driver knows.
    is_displaced: bool,
    /// The grandmaster's rate when the clock was last steered; none before the first time.
    rate: Option<f64>,
}

impl Servo {
    pub(super) fn new(cx: &Context, first: &Sample) -> Self {
        Self {
            syntony: Syntony::new(first.grandmaster(), &cx.settings),
            grandmaster: first.measurement().grandmaster.clone(),
            utc: first.measurement().utc,
            told: None,
            proven: None,
            successor: None,
            last_sample: cx.local(),
            uncertainty: Span::ZERO,
            has_locked: false,
            held: None,
            has_jumped: false,
            is_refusing: false,
            stepped: None,
            is_displaced: false,
            rate: None,
        }
    }

    pub(super) fn syntony(&self) -> &Syntony {
        &self.syntony
    }

    pub(super) fn held(&self) -> Option<Line> {
        self.held.map(|held| held.line)
    }

    /// How far a sample is from the estimate, if that is of the same time.
    pub(super) fn distance(&self, sample: &Sample) -> Option<Span> {
        let measurement = sample.measurement();
        let is_same = self.syntony.follows(sample.grandmaster(), sample.timescale());
        Some(
            measurement.master
                - self.syntony.time(measurement.received.local).filter(|_| is_same)?,
        )
    }

    /// Takes in a sample. The error is an alarm: the sample has been taken in all the same.
    pub(super) fn sample(&mut self, cx: &Context, sample: &Sample) -> Result<(), Reason> {
        let (measurement, settings) = (sample.measurement(), &cx.settings);
        let (at, bounds) =
            (measurement.received.local, measurement.voucher.as_ref().map(|v| v.bounds));
        // Plain time does not say when it jumps, and the filter would take the jump for an outlier.
        let plausible =
            settings.max_error + (at - self.last_sample).abs().times(settings.tolerance);
        let is_break =
            bounds.is_none() && self.distance(sample).is_some_and(|d| d.abs() > plausible);
        if is_break {
            self.syntony = Syntony::new(sample.grandmaster(), settings);
        }
        if self.syntony.follow(sample.grandmaster(), sample.timescale(), settings) || is_break {
            // Another time that carries on where the last left off costs no lock.
            let is_near =
                |held: Held| held.distance(at, measurement.master, measurement.utc) <= LOCK_LOST;
            self.has_locked &= self.held.is_some_and(is_near);
        }
        self.syntony.observe(at, measurement.master, bounds.map(|bounds| bounds.outsider));
        self.uncertainty = bounds.map_or_else(
            || measurement.link_delay.abs() + self.syntony.noise() * 3,
            |bounds| bounds.outsider,
        );
        (self.grandmaster, self.successor) = (measurement.grandmaster.clone(), None);
        (self.utc, self.proven, self.last_sample) =
            (measurement.utc, sample.proven().cloned(), cx.local());

        let Some(held) = self.held else { return Ok(()) };
        let distance = held.distance(at, measurement.master, self.utc);
        let explained = held.margin
            + bounds.map_or(settings.max_error, |bounds| bounds.insider)
            + (at - held.line.since).abs().times(settings.tolerance);
        let had_jumped = std::mem::replace(&mut self.has_jumped, distance > explained);
        self.is_refusing = self.has_jumped && settings.max_step.is_some_and(|most| distance > most);
        match (self.has_jumped && !had_jumped, self.is_refusing) {
            (true, _) => Err(Reason::TimeJump),
            (_, true) => Err(Reason::StepRefused),
            _ => Ok(()),
        }
    }

    /// Probes that are answered while Syncs are not still tell of the grandmaster's time.
    pub(super) fn refresh_bracket(&mut self, directory: &Directory) {
        match (&mut self.proven, directory.proven(self.syntony.grandmaster)) {
            (Some(own), Some(latest)) if own.0 == latest.0 => own.clone_from(latest),
            (Some(_), Some((_, bracket))) => self.successor = Some(bracket.clone()),
            _ => {}
        }
    }

    pub(super) fn set_utc(&mut self, utc: Utc) {
        self.utc = utc;
    }

    /// Brings the clock, if it steers one, to the estimate; and holds the estimate once it is there.
    pub(super) fn steer(&mut self, cx: &mut Context) -> Steered {
        let now = cx.local();
        // Insiders can move the estimate, but not the bracket.
        if let Some(limits) = self.limits(now) {
            self.syntony.confine(now, limits);
        }
        let is_usable = self.syntony.readings() >= FIRST_SAMPLES && !self.is_refusing;
        let estimate = self.syntony.time(now).filter(|_| is_usable);
        let estimate = estimate.map(|time| Line { since: now, time, rate: self.syntony.rate(now) });
        // While a new timescale is learned, the clock stays with the time that it carries on.
        let carried = self.held.filter(|_| self.has_locked && !self.is_refusing).map(|held| {
            held.carried(now, self.syntony.time(now).unwrap_or(held.line.at(now)), self.utc)
        });
        let Some(aim) = estimate.or(carried) else {
            if self.held.is_none() {
                self.tell_utc(cx);
            }
            self.rest(cx);
            return Steered::InPlace;
        };
        let target = aim.time;
        if self.utc.since_leap(target) > Some(super::LEAP_QUIET) {
            self.utc = self.utc.at(target);
        }
        if !cx.settings.steer {
            self.has_locked = true;
        } else if self.tell_utc(cx) || self.correct(cx, aim) == Steered::Moved {
            return Steered::Moved;
        }
        if self.has_locked {
            let line = Line { rate: self.within_probed_rates(now, aim.rate), ..aim };
            let unproven = self.limits(now).map_or(Span::ZERO, |limits| limits.far_end(target));
            self.held =
                Some(Held { line, utc: self.utc, margin: unproven + cx.settings.step_threshold });
        }
        Steered::InPlace
    }

    /// Returns whether the news may have changed what the clock reads, as it does for one that
    /// keeps TAI. A leap is told only to a clock whose date is right.
    fn tell_utc(&mut self, cx: &mut Context) -> bool {
        let utc = Utc { leap: self.utc.leap.filter(|_| self.held.is_some()), ..self.utc };
        if !cx.settings.steer || self.told == Some(utc) {
            return false;
        }
        cx.events.push_back(Event::Adjust(Adjustment::Utc(utc)));
        self.told.replace(utc).is_none_or(|told| told.offset != utc.offset)
    }

    /// Steps a clock that is plainly wrong when it is taken up, and later only one that is provably
    /// so. Any other is slewed.
    fn correct(&mut self, cx: &mut Context, aim: Line) -> Steered {
        let (Line { since: now, time: target, rate }, threshold) =
            (aim, cx.settings.step_threshold);
        let clock = self.utc.master(cx.now.wall, target);
        let error = clock - target;
        let is_provably_wrong = match self.limits(now) {
            Some(limits) => !limits.widen(threshold).contains(clock),
            None => error.abs() > cx.settings.max_error,
        };
        // A clock that a restart finds within this is as good as we could set it.
        let good = threshold + self.uncertainty;
        let is_displaced = std::mem::take(&mut self.is_displaced);
        // Plain time has only a guess at its uncertainty, but nothing limits its slew.
        let worth_a_step =
            if self.proven.is_some() || is_displaced { good } else { good + LOCK_LOST };
        let is_plainly_wrong = (self.rate.is_none() || is_displaced) && error.abs() > worth_a_step;
        let may_step = error.abs() > threshold
            && self.stepped.is_none_or(|at| error.abs() > LARGEST_MISS && now - at >= SLEW_TIME);
        self.rate = Some(rate);
        if may_step && (is_provably_wrong || is_plainly_wrong) {
            let has_moved = |held: Held| held.distance(now, clock, self.utc) > LOCK_LOST;
            if self.has_locked && !is_displaced && self.held.is_some_and(has_moved) {
                cx.notice(Notice::ClockJumped);
            }
            cx.events.push_back(Event::Adjust(Adjustment::Step(-error)));
            self.stepped = Some(now);
            return Steered::Moved;
        }

        // What a seam's doubt excuses now may be worth a step once a sample has lifted that.
        self.is_displaced = is_displaced && error.abs() > LOCK_LOST;
        let is_settled = self.has_locked && self.stepped.is_none() && !is_displaced;
        self.has_locked = error.abs() <= if is_settled { good + LOCK_LOST } else { good };
        self.stepped.take_if(|_| self.has_locked);
        let wanted = rate - error.as_secs_f64() / SLEW_TIME.as_secs_f64();
        // What finishes a step is as free as the step was.
        let is_free = self.stepped.is_some();
        set_frequency(cx, if is_free { wanted } else { self.within_probed_rates(now, wanted) });
        Steered::InPlace
    }

    /// Ends any slew, and leaves a clock that has been steered at the grandmaster's rate.
    fn rest(&self, cx: &mut Context) {
        if let Some(rate) = self.rate {
            set_frequency(cx, self.within_probed_rates(cx.local(), rate));
        }
    }

    /// Rests, and will take the clock up as if for the first time.
    pub(super) fn let_go(&mut self, cx: &mut Context) {
        self.rest(cx);
        self.rate = None;
        self.told = None;
        self.is_displaced = true;
    }

    pub(super) fn cross(&mut self, seam: Seam) {
        self.syntony.cross(seam);
        let brackets = self.proven.iter_mut().map(|(_, bracket)| bracket);
        brackets.chain(&mut self.successor).for_each(|bracket| bracket.cross(seam));
        self.held.iter_mut().for_each(|held| held.margin += seam.doubt);
        self.uncertainty += seam.doubt;
        self.is_displaced = true;
    }

    pub(super) fn forget_clock(&mut self, cx: &mut Context, is_same_oscillator: bool) {
        // A rate against other hardware would only do harm.
        self.rate.take_if(|_| !is_same_oscillator);
        self.let_go(cx);
        self.has_locked = false;
        self.syntony = Syntony::new(self.syntony.grandmaster, &cx.settings);
        (self.proven, self.successor) = (None, None);
    }

    fn within_probed_rates(&self, now: Instant<Local>, rate: f64) -> f64 {
        self.proven
            .as_ref()
            .map_or(rate, |(_, bracket)| bracket.rate(now, Span::ZERO).nearest(rate))
    }

    /// How far `time` can be from the grandmaster's.
    pub(super) fn bounds(&self, time: Instant<Master>, now: Reading) -> Option<Bounds> {
        let distance =
            |limits: Interval<Instant<Master>>| limits.far_end(time) + now.error + now.wall_error;
        let insider = distance(self.limits(now.local)?);
        // In holdover the probes may well be the fresher, and they hold against outsiders too.
        let outsider = distance(self.syntony.limits(now.local)?).min(insider);
        let successor = self.successor.as_ref().and_then(|bracket| bracket.reading(now.local));
        let at_least = successor.map_or(Span::ZERO, distance);
        Some(Bounds { outsider: outsider.max(at_least), insider: insider.max(at_least) })
    }

    /// `patience` is how long after a sample holdover begins.
    pub(super) fn status(&self, settings: &Settings, now: Reading, patience: Span) -> Status {
        let estimate = self.syntony.time(now.local);
        let time = estimate
            .map(|near| if settings.steer { self.utc.master(now.wall, near) } else { near });
        let bounds = time.and_then(|time| self.bounds(time, now));
        let silence = now.local - self.last_sample;
        let unsteered = time.zip(estimate).map_or(Span::ZERO, |(time, near)| (time - near).abs());
        let worst =
            bounds.map_or(unsteered + silence.times(settings.tolerance), |bounds| bounds.insider);
        let state = match (self.has_locked, silence > patience) {
            _ if self.is_refusing => State::Unsynchronised,
            (false, false) => State::Locking,
            (false, true) => State::Unsynchronised,
            (true, _) if worst > settings.max_error => State::Unsynchronised,
            (true, true) => State::Holdover,
            (true, false) => State::Locked,
        };
        Status { state, grandmaster: Some(self.grandmaster.clone()), bounds }
    }

    fn limits(&self, at: Instant<Local>) -> Option<Interval<Instant<Master>>> {
        self.proven.as_ref()?.1.reading(at)
    }
}

fn set_frequency(cx: &mut Context, frequency: f64) {
    let allowed = frequency.clamp(-MAX_FREQUENCY, MAX_FREQUENCY);
    cx.events.push_back(Event::Adjust(Adjustment::Frequency(allowed)));
}
