//! Steers the clock to the estimate of the grandmaster's time, and says how wrong it can be.
//!
//! The estimate is made against the unsteered oscillator, so steering never feeds back into it.

use super::phase::{Change, LOCK_LOST, Phase};
use super::proofs::Claim;
use super::sample::Sample;
use super::utc::{ClockUtc, Telling};
use crate::base::*;
use crate::config::Settings;
use crate::estimate::{Bracket, Interval, Line, Seam, Syntony};
use crate::event::{
    Adjustment, Bounds, Event, FREE_RUNNING, Guarantee, Notice, State, Status, smp_synch,
};
use crate::io::{Env, Outbox};
use crate::masters::{Announced, Masters, Probed, Trust};

/// The clock is first touched after so many samples: enough for a rate, and to doubt an outlier.
const FIRST_SAMPLES: u32 = 4;
/// After a change of plain master it waits for so many, or for this long.
const STEADY_SAMPLES: u32 = 16;
const STEADY_TIME: Span = Span::secs(2);
/// A phase error is slewed out over this long; the servo acts again no later.
pub(super) const SLEW_TIME: Span = Span::secs(1);
/// What Linux allows.
const MAX_FREQUENCY: f64 = 500e-6;
/// A step that has missed by less than this is finished by a slew. Another would miss too: a Compute
/// Module's driver reads its clock and then sets it, and loses about 2 ms.
const LARGEST_MISS: Span = Span::millis(10);

/// How a sample stands to the time that the clock was last locked to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Continuity {
    Unbroken,
    /// It is further off than anything explains, and is followed.
    Jump,
    /// It is further off than `max_step` too, and is not.
    RefusedJump,
}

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
    class: u8,
    utc: ClockUtc,
    /// What probes have proved, if the latest sample was verified. It is a copy, because it must
    /// outlive the grandmaster's change to another timescale.
    proven: Option<Probed>,
    /// The bracket of a time that the grandmaster has gone on to, until a sample of that is taken.
    successor: Option<Bracket<Master>>,
    /// When the first sample of this time came, or the last seam, and when the last sample did.
    first_sample: Instant<Local>,
    last_sample: Instant<Local>,
    /// How wrong the latest sample may be for honest reasons.
    uncertainty: Span,
    /// That sample's.
    continuity: Continuity,
    phase: Phase,
    /// The present time has taken over from another, with no loss of the lock.
    is_changing_over: bool,
    held: Option<Held>,
    /// The grandmaster's rate when the clock was last steered; none before the first time.
    rate: Option<f64>,
}

impl Servo {
    pub(super) fn new(env: &Env, first: &Sample) -> Self {
        Self {
            syntony: env.settings.syntony(first.grandmaster()),
            grandmaster: first.measurement().grandmaster.clone(),
            class: first.measurement().class,
            utc: ClockUtc::new(first.measurement().utc),
            proven: None,
            successor: None,
            first_sample: env.local(),
            last_sample: env.local(),
            uncertainty: Span::ZERO,
            continuity: Continuity::Unbroken,
            phase: Phase::Acquiring,
            is_changing_over: false,
            held: None,
            rate: None,
        }
    }

    pub(super) fn syntony(&self) -> &Syntony {
        &self.syntony
    }

    /// How long it has followed this time.
    pub(super) fn baseline(&self) -> Span {
        self.last_sample - self.first_sample
    }

    pub(super) fn held(&self) -> Option<Line> {
        self.held.map(|held| held.line)
    }

    /// What probes have proved of the followed time, and of any that has taken its place.
    pub(super) fn probed(&self) -> Option<(&Bracket<Master>, Option<&Bracket<Master>>)> {
        Some((&self.proven.as_ref()?.1, self.successor.as_ref()))
    }

    /// Whether it has had enough samples of the present time to steer by.
    pub(super) fn has_rate(&self) -> bool {
        self.syntony.readings() >= FIRST_SAMPLES
    }

    /// How the time that it last locked to stands to UTC.
    pub(super) fn held_utc(&self) -> Option<Utc> {
        self.held.map(|held| held.utc)
    }

    /// What our own oscillator makes the time of a sample, once it knows the rate of that.
    pub(super) fn expected(&self, sample: &Sample) -> Option<Instant<Master>> {
        let distance = self.distance(sample).filter(|_| self.has_rate())?;
        Some(sample.measurement().master - distance)
    }

    /// Moves an estimate that has a rate into limits that hold for other reasons than the probes'.
    pub(super) fn confine(&mut self, at: Instant<Local>, limits: Interval<Instant<Master>>) {
        if self.has_rate() {
            self.syntony.confine(at, limits);
        }
    }

    /// How far a sample is from the estimate, if that is of the same time.
    pub(super) fn distance(&self, sample: &Sample) -> Option<Span> {
        let measurement = sample.measurement();
        let is_same = self.syntony.follows(sample.grandmaster(), sample.timescale());
        let estimate = self.syntony.time(measurement.received.local).filter(|_| is_same)?;
        Some(measurement.master - estimate)
    }

    /// Takes in a sample. The error is an alarm: the sample has been taken in all the same.
    pub(super) fn sample(&mut self, env: &Env, sample: &Sample) -> Result<(), Reason> {
        let (measurement, settings) = (sample.measurement(), &env.settings);
        let (at, bounds) =
            (measurement.received.local, measurement.voucher.as_ref().map(|v| v.bounds));
        // Plain time does not say when it jumps, and the filter would take the jump for an outlier.
        let plausible =
            settings.max_error + (at - self.last_sample).abs().times(settings.tolerance);
        let is_break =
            bounds.is_none() && self.distance(sample).is_some_and(|d| d.abs() > plausible);
        if is_break {
            self.syntony = settings.syntony(sample.grandmaster());
        }
        if self.syntony.follow(sample.grandmaster(), sample.timescale()) || is_break {
            // Another time that carries on where the last left off costs no lock.
            let is_near =
                |held: Held| held.distance(at, measurement.master, measurement.utc) <= LOCK_LOST;
            self.is_changing_over = self.held.is_some_and(is_near);
            if !self.is_changing_over {
                self.phase = self.phase.after(Change::OtherTime);
                if self.is_leaving_a_stopgap(settings, sample) {
                    self.rate = None;
                }
            }
        }
        self.class = measurement.class;
        let (jitter, possible) = sample.jitter().unzip();
        let outsider = bounds.map(|bounds| bounds.outsider);
        self.syntony.observe(at, (measurement.master, jitter.unwrap_or_default()), outsider);
        // Whoever holds Syncs, and passes that off as jitter, gets no further than the flight check allows.
        possible.into_iter().for_each(|limits| self.confine(at, limits));
        self.uncertainty = bounds.map_or_else(
            || measurement.link_delay.abs() + self.syntony.noise() * 3,
            |bounds| bounds.outsider,
        );
        self.grandmaster = measurement.grandmaster.clone();
        self.successor = None;
        self.utc.known = measurement.utc;
        self.proven = sample.proven().cloned();
        self.last_sample = env.local();
        if self.syntony.readings() == 1 {
            self.first_sample = env.local();
        }

        let Some(held) = self.held else { return Ok(()) };
        let distance = held.distance(at, measurement.master, measurement.utc);
        let explained = held.margin
            + bounds.map_or(settings.max_error, |bounds| bounds.insider)
            + (at - held.line.since).abs().times(settings.tolerance);
        let had_jumped = self.continuity != Continuity::Unbroken;
        self.continuity = match settings.max_step {
            _ if distance <= explained => Continuity::Unbroken,
            Some(most) if distance > most => Continuity::RefusedJump,
            _ => Continuity::Jump,
        };
        match self.continuity {
            Continuity::Jump | Continuity::RefusedJump if !had_jumped => Err(Reason::TimeJump),
            Continuity::RefusedJump => Err(Reason::StepRefused),
            Continuity::Unbroken | Continuity::Jump => Ok(()),
        }
    }

    /// Whether plain time has so far been some host's own clock, which is not worth a long slew. Boundary
    /// clocks that start together serve theirs until they hear of a grandmaster.
    fn is_leaving_a_stopgap(&self, settings: &Settings, sample: &Sample) -> bool {
        let new = sample.measurement();
        let is_better = new.class < FREE_RUNNING || settings.is_boundary;
        self.class >= FREE_RUNNING
            && is_better
            && new.voucher.is_none()
            && settings.max_step.is_none()
    }

    /// Probes that are answered while Syncs are not still tell of the grandmaster's time.
    /// Those of one that is barred only widen the bounds, and do not steer.
    pub(super) fn refresh_bracket(&mut self, masters: &Masters, trust: Trust) {
        match (&mut self.proven, masters.proven(self.syntony.grandmaster)) {
            (Some(own), Some(latest)) if own.0 == latest.0 && trust != Trust::Barred => {
                own.clone_from(latest)
            }
            (Some(_), Some((_, bracket))) => self.successor = Some(bracket.clone()),
            _ => {}
        }
    }

    pub(super) fn set_utc(&mut self, utc: Utc) {
        self.utc.known = utc;
    }

    /// Brings the clock, if it steers one, to the estimate; and holds the estimate once it is there.
    pub(super) fn steer(&mut self, env: &Env, out: &mut Outbox, has_clock: bool) -> Steered {
        let now = env.local();
        let has_rate = self.has_rate();
        // Insiders can move the estimate, but not the bracket. One without a rate strays from it for
        // no fault of theirs, and to move it would spoil the rate that it is about to learn.
        if let Some(limits) = self.limits(now).filter(|_| has_rate) {
            self.syntony.confine(now, limits);
        }
        let is_wanted = self.continuity != Continuity::RefusedJump;
        // Plain time has no bracket to hold a young estimate in, so a clock that is in step waits for a better one.
        let is_young = self.syntony.readings() < STEADY_SAMPLES && self.baseline() < STEADY_TIME;
        let is_premature = is_young && self.proven.is_none() && self.is_changing_over;
        let is_usable = has_rate && is_wanted && !is_premature;
        let estimate = self.syntony.time(now).filter(|_| is_usable);
        let estimate = estimate.map(|time| Line { since: now, time, rate: self.syntony.rate(now) });
        // While a new timescale is learned, the clock stays with the time that it carries on.
        let carried = self.held.filter(|_| self.phase.has_lock() && is_wanted).map(|held| {
            held.carried(now, self.syntony.time(now).unwrap_or(held.line.at(now)), self.utc.known)
        });
        let Some(aim) = estimate.or(carried) else {
            if let Some(time) = self.syntony.time(now).filter(|_| self.held.is_none() && has_clock)
            {
                self.utc.tell(out, env.now.wall, time);
            }
            self.rest(env, out);
            return Steered::InPlace;
        };
        let target = aim.time;
        self.utc.outlive_leap(target);
        match has_clock.then(|| self.utc.tell(out, env.now.wall, target)) {
            None => self.phase = self.phase.after(Change::Measurement),
            Some(Telling::TooNearALeap) => {
                self.rest(env, out);
                return Steered::InPlace;
            }
            Some(Telling::Missed) => {
                self.phase = self.phase.after(Change::Displacement);
                return Steered::Moved;
            }
            Some(Telling::NewOffset) => return Steered::Moved,
            Some(Telling::SameOffset) if self.correct(env, out, aim) == Steered::Moved => {
                return Steered::Moved;
            }
            Some(Telling::SameOffset) => {}
        }
        if self.phase.has_lock() {
            let line = Line { rate: self.within_probed_rates(now, aim.rate), ..aim };
            let unproven = self.limits(now).map_or(Span::ZERO, |limits| limits.far_end(target));
            self.held = Some(Held {
                line,
                utc: self.utc.known,
                margin: unproven + env.settings.step_threshold,
            });
        }
        Steered::InPlace
    }

    /// Steps a clock that is plainly wrong when it is taken up, and later only one that is provably
    /// so. Any other is slewed.
    fn correct(&mut self, env: &Env, out: &mut Outbox, aim: Line) -> Steered {
        let (Line { since: now, time: target, rate }, threshold) =
            (aim, env.settings.step_threshold);
        let clock = self.utc.read(env.now.wall, target);
        let error = clock - target;
        let is_provably_wrong = match self.limits(now) {
            Some(limits) => !limits.widen(threshold).contains(clock),
            None => error.abs() > env.settings.max_error,
        };
        // A clock that a restart finds within this is as good as we could set it.
        let good = threshold + self.uncertainty;
        let is_displaced = self.phase.is_displaced();
        // Plain time has only a guess at its uncertainty, but nothing limits its slew.
        let worth_a_step =
            if self.proven.is_some() || is_displaced { good } else { good + LOCK_LOST };
        let is_plainly_wrong = (self.rate.is_none() || is_displaced) && error.abs() > worth_a_step;
        let is_worth_another = |at| error.abs() > LARGEST_MISS && now - at >= SLEW_TIME;
        let may_step = error.abs() > threshold && self.phase.stepped().is_none_or(is_worth_another);
        self.rate = Some(rate);
        if may_step && (is_provably_wrong || is_plainly_wrong) {
            let has_moved = |held: Held| held.distance(now, clock, self.utc.known) > LOCK_LOST;
            if self.phase.has_lock() && !is_displaced && self.held.is_some_and(has_moved) {
                out.notice(Notice::ClockJumped);
            }
            out.emit(Event::Adjust(Adjustment::Step(-error)));
            self.phase = self.phase.after(Change::Step(now));
            return Steered::Moved;
        }

        self.phase = self.phase.after(Change::Slew { error: error.abs(), good });
        let wanted = rate - error.as_secs_f64() / SLEW_TIME.as_secs_f64();
        // What finishes a step is as free as the step was.
        let is_free = self.phase.stepped().is_some();
        set_frequency(out, if is_free { wanted } else { self.within_probed_rates(now, wanted) });
        Steered::InPlace
    }

    /// Ends any slew, and leaves a clock that has been steered at the grandmaster's rate.
    fn rest(&self, env: &Env, out: &mut Outbox) {
        if let Some(rate) = self.rate {
            set_frequency(out, self.within_probed_rates(env.local(), rate));
        }
    }

    /// Rests, and will take the clock up as if for the first time.
    pub(super) fn let_go(&mut self, env: &Env, out: &mut Outbox) {
        self.rest(env, out);
        self.rate = None;
        self.utc.let_go();
        self.phase = self.phase.after(Change::Displacement);
    }

    pub(super) fn cross(&mut self, seam: Seam) {
        self.syntony.cross(seam);
        let brackets = self.proven.iter_mut().map(|(_, bracket)| bracket);
        brackets.chain(&mut self.successor).for_each(|bracket| bracket.cross(seam));
        self.held.iter_mut().for_each(|held| held.margin += seam.doubt);
        self.uncertainty += seam.doubt;
        if !seam.is_exact() {
            self.first_sample = seam.at;
        }
        self.phase = self.phase.after(Change::Displacement);
    }

    pub(super) fn forget_clock(&mut self, env: &Env, out: &mut Outbox, is_same_oscillator: bool) {
        // A rate against other hardware would only do harm.
        self.rate.take_if(|_| !is_same_oscillator);
        self.let_go(env, out);
        self.phase = self.phase.after(Change::OtherTime);
        self.syntony = env.settings.syntony(self.syntony.grandmaster);
        self.proven = None;
        self.successor = None;
    }

    fn within_probed_rates(&self, now: Instant<Local>, rate: f64) -> f64 {
        self.proven
            .as_ref()
            .map_or(rate, |(_, bracket)| bracket.rate(now, Span::ZERO).nearest(rate))
    }

    /// How far `time` can be from the grandmaster's.
    pub(super) fn claim(&self, time: Instant<Master>, now: Reading) -> Option<Claim> {
        let distance =
            |limits: Interval<Instant<Master>>| limits.far_end(time) + now.error + now.wall_error;
        let insider = distance(self.limits(now.local)?);
        // In holdover the probes may well be the fresher, and they hold against outsiders too.
        let outsider = distance(self.syntony.limits(now.local)?).min(insider);
        let successor = self.successor.as_ref().and_then(|bracket| bracket.reading(now.local));
        let floor = successor.map_or(Span::ZERO, distance);
        let bounds = Bounds { outsider: outsider.max(floor), insider: insider.max(floor) };
        Some(Claim { time, now, utc: self.utc.known, bounds, floor })
    }

    /// `timeout` is how long after a sample holdover begins, and `announced` is the master's latest.
    pub(super) fn status(
        &self,
        settings: &Settings,
        now: Reading,
        has_clock: bool,
        (timeout, announced): (Span, &Announced),
        guarantee: impl FnOnce(Claim) -> Guarantee,
    ) -> Status {
        let estimate = self.syntony.time(now.local);
        let time =
            estimate.map(|near| if has_clock { self.utc.read(now.wall, near) } else { near });
        let claim = time.and_then(|time| self.claim(time, now));
        let (bounds, guarantee) = claim.map(|claim| (claim.bounds, guarantee(claim))).unzip();
        let silence = now.local - self.last_sample;
        let unsteered = time.zip(estimate).map_or(Span::ZERO, |(time, near)| (time - near).abs());
        let worst =
            bounds.map_or(unsteered + silence.times(settings.tolerance), |bounds| bounds.insider);
        // A clock that is being brought to a time which carries its own on is no worse off than one
        // that has no time coming, and must not look so: no lock at all would block protection.
        let is_carried_on = self.held.is_some()
            && self.continuity == Continuity::Unbroken
            && estimate.is_some()
            && worst <= settings.max_error;
        let state = match (self.phase.has_lock(), silence > timeout) {
            _ if self.continuity == Continuity::RefusedJump => State::Unsynchronised,
            (false, _) if is_carried_on => State::Holdover,
            (false, false) => State::Locking,
            (false, true) => State::Unsynchronised,
            (true, _) if worst > settings.max_error => State::Unsynchronised,
            (true, true) => State::Holdover,
            (true, false) => State::Locked,
        };
        let class = announced.data.quality.class;
        let source_error = announced.stated_error(now.local, settings);
        // Plain time has only a guess, and may have no word from its master.
        let guess = || unsteered + settings.aged(self.syntony.noise() * 3, silence);
        let error = match &guarantee {
            Some(guarantee) => guarantee.coded_utc_error,
            None => Some(guess() + source_error.unwrap_or_default()),
        };
        Status {
            state,
            grandmaster: Some(self.grandmaster.clone()),
            bounds,
            class: Some(class),
            source_error: source_error.filter(|_| bounds.is_some()),
            smp_synch: smp_synch(state, class, error, settings.global_limit),
            guarantee,
            voters: None,
        }
    }

    fn limits(&self, at: Instant<Local>) -> Option<Interval<Instant<Master>>> {
        self.proven.as_ref()?.1.reading(at)
    }
}

fn set_frequency(out: &mut Outbox, frequency: f64) {
    let allowed = frequency.clamp(-MAX_FREQUENCY, MAX_FREQUENCY);
    out.emit(Event::Adjust(Adjustment::Frequency(allowed)));
}
