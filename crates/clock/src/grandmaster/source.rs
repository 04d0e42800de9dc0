//! Where a grandmaster's time comes from, and how wrong it may be.

use vouchtime_wire::{Flags, Instant, Leap, Local, Master, Reading, Span, Utc};

use super::quality::{self, Quality};
use super::timescale::SourceRate;
use crate::estimate::Line;
use crate::receive::Announced;
use crate::{LeapTable, Settings};

/// A report of the host's clock counts as present for this long.
const REPORT_LIFETIME: Span = Span::secs(4);
/// The host's clock is not looked at from so long before a leap second,
const BEFORE_LEAP: Span = Span::secs(2);
/// until so long after it, by when the host has stepped or slewed.
const AFTER_LEAP: Span = Span::secs(30);

/// What the program that keeps the host's clock says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceReport {
    /// The most that the clock is wrong by, now.
    pub error: Span,
    /// Its own source still answers.
    pub is_locked: bool,
    /// IEEE 1588's timeSource.
    pub kind: u8,
    /// A second will be inserted (true) or deleted at the end of this day.
    pub leap: Option<bool>,
}

impl SourceReport {
    /// A report with no leap second.
    pub fn new(error: Span, is_locked: bool, kind: u8) -> Self {
        Self { error, is_locked, kind, leap: None }
    }

    pub(crate) fn into_reference(self, now: Reading) -> Reference {
        Reference {
            at: now.local,
            lifetime: REPORT_LIFETIME,
            error: Some(self.error + now.error + now.wall_error),
            class: if self.is_locked { quality::LOCKED } else { quality::HOLDOVER },
            kind: self.kind,
            is_traceable: true,
            leap: self.leap.map(|is_insertion| Leap::tonight(now.wall, is_insertion)),
            time: None,
        }
    }
}

/// The last that was heard of a source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reference {
    at: Instant<Local>,
    /// With no news for this long, it is lost.
    lifetime: Span,
    error: Option<Span>,
    /// The best class that time from it can have.
    class: u8,
    kind: u8,
    is_traceable: bool,
    leap: Option<Leap>,
    /// Absent if the host's clock carries it. Its UTC is absent if it is UTC itself.
    time: Option<(Line, Option<Utc>)>,
}

impl Reference {
    /// A PTP master, measured at `at` to within `own_error`.
    pub(crate) fn of_master(
        announced: &Announced,
        at: Instant<Local>,
        lifetime: Span,
        line: Line,
        utc: Utc,
        own_error: Span,
    ) -> Self {
        let stated = announced.source_error.or(quality::error_of(announced.data.quality.accuracy));
        Self {
            at,
            lifetime,
            error: stated.map(|stated| stated + own_error),
            class: announced.data.quality.class,
            kind: announced.data.time_source,
            is_traceable: announced.flags.contains(Flags::TIME_TRACEABLE),
            leap: None,
            time: Some((line, announced.flags.contains(Flags::PTP_TIMESCALE).then_some(utc))),
        }
    }

    /// The same, as a slave passes it on.
    pub(crate) fn passed_on(self, is_in_holdover: bool) -> Self {
        Self {
            class: if is_in_holdover { self.class.max(quality::HOLDOVER) } else { self.class },
            ..self
        }
    }
}

pub(super) struct Source {
    leaps: LeapTable,
    host_rate: SourceRate,
    reference: Option<Reference>,
    /// What a free-running grandmaster adds to the host's clock, in order to carry on a time that
    /// it has taken over. The line's time is that addition, counted from the oscillator's reading.
    carried: Option<Line>,
}

impl Source {
    pub(super) fn new(settings: &Settings, now: Reading) -> Self {
        Self {
            leaps: settings.leaps.clone(),
            host_rate: SourceRate::new(now),
            reference: None,
            carried: None,
        }
    }

    pub(super) fn heard(&mut self, reference: Reference) {
        reference.leap.into_iter().for_each(|leap| self.leaps.learn(leap));
        (self.reference, self.carried) = (Some(reference), None);
    }

    pub(super) fn has_been_heard(&self) -> bool {
        self.reference.is_some()
    }

    /// Whether the rate of a reading means anything yet.
    pub(super) fn knows_its_rate(&self) -> bool {
        self.host_rate.is_known()
            || self.reference.is_some_and(|reference| reference.time.is_some())
    }

    /// The oscillator has changed, so its rate against the host's clock is measured anew.
    pub(super) fn forget_clock(&mut self, now: Reading) {
        self.host_rate = SourceRate::new(now);
    }

    /// Its time and rate now. Close to a leap second, a UTC clock's reading says nothing.
    pub(super) fn read(&mut self, now: Reading, settings: &Settings) -> Option<Line> {
        let host_rate = self.host_rate.measure(now, settings.tolerance);
        let (wall, rate) = match self.reference.and_then(|reference| reference.time) {
            Some((line, Some(_))) => {
                return Some(Line { since: now.local, time: line.at(now.local), ..line });
            }
            Some((line, None)) => (Instant::at(line.at(now.local).since_epoch()), line.rate),
            None => (now.wall, host_rate),
        };
        if self.leaps.since_leap(wall, BEFORE_LEAP).is_some_and(|since| since < AFTER_LEAP) {
            return None;
        }
        let (ahead, faster) = self.carried.map_or((Span::ZERO, 0.0), |carried| {
            (carried.at(now.local).since_epoch() - now.local.since_epoch(), carried.rate)
        });
        Some(Line { since: now.local, time: self.leaps.master(wall) + ahead, rate: rate + faster })
    }

    /// Makes `wanted` the time of a source that has no truth of its own. `own` is its reading.
    pub(super) fn carry(&mut self, own: Line, wanted: Line) {
        let (since, before) = (own.since, self.carried);
        let base = before.map_or(Instant::at(since.since_epoch()), |before| before.at(since));
        let rate = before.map_or(0.0, |before| before.rate) + wanted.rate - own.rate;
        self.carried = Some(Line { since, time: base + (wanted.at(since) - own.time), rate });
    }

    /// Goes back to the host's clock as it is.
    pub(super) fn drop_carried(&mut self) {
        self.carried = None;
    }

    pub(super) fn utc(&self, time: Instant<Master>) -> Utc {
        let own = self.leaps.at(time);
        match self.reference.and_then(|reference| reference.time?.1).map(|utc| utc.at(time)) {
            // A master that only assumes its offset has made its time with it all the same.
            Some(utc) if utc.is_valid || utc.offset != own.offset => utc,
            _ => own,
        }
    }

    /// How wrong it may be. Once it is lost, the oscillator may wander as fast as is configured.
    pub(super) fn error(&self, now: Instant<Local>, settings: &Settings) -> Option<Span> {
        let reference = self.reference?;
        let age = if self.is_lost(now) { (now - reference.at).as_secs_f64() } else { 0.0 };
        let drift = (settings.wander * age * age / 2.0).min(settings.tolerance * age);
        Some(reference.error? + Span::from_secs_f64(drift))
    }

    /// What to announce for time that may be wrong by `error`.
    pub(super) fn quality(
        &self,
        error: Option<Span>,
        now: Instant<Local>,
        settings: &Settings,
    ) -> Quality {
        let Some(reference) = self.reference else { return Quality::FREE };
        let floor = if self.is_lost(now) {
            reference.class.max(quality::HOLDOVER)
        } else {
            reference.class
        };
        Quality::new(floor, error, reference.kind, reference.is_traceable, settings)
    }

    fn is_lost(&self, now: Instant<Local>) -> bool {
        self.reference.is_some_and(|reference| now - reference.at > reference.lifetime)
    }
}
