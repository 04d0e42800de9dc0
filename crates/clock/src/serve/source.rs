//! Where a server's time comes from, and how wrong it may be. The source is looked at only when it
//! is vouched for. In between, and while it is not heard, the oscillator carries its time on, and
//! the error grows by the configured wander.

use vouchtime_wire::{Instant, Leap, Local, Master, Reading, Span, Utc, Wall};

use super::timescale::{MAX_LAG, SourceRate};
use crate::config::{LeapTable, Settings, TimeSource};
use crate::estimate::{Bracket, Interval, Line, Observed, Seam};
use crate::event::{HOLDOVER, Quality};
use crate::reference::{Reference, Time};

/// A clock that keeps UTC is in doubt from so long before a leap second,
const BEFORE_LEAP: Span = Span::secs(2);
/// until so long after it, by when it has been stepped or slewed.
const AFTER_LEAP: Span = Span::secs(30);
/// The host's clock has been set if it moves by more than this, beyond the fastest slew.
const HOST_STEP: Span = Span::millis(100);
const FASTEST_SLEW: f64 = 0.11;
/// The rate that a lost source leaves us with is about this many seconds old.
const RATE_AGE: f64 = 3.0;
/// A lost master's UTC offset is known for no longer than this: a leap is flagged so far ahead.
const OFFSET_LIFETIME: Span = Span::secs(12 * 3600);

pub(super) struct Source {
    leaps: LeapTable,
    /// A leap that is in `leaps` on the source's word alone, which it may yet take back.
    expected_leap: Option<Leap>,
    host_rate: SourceRate,
    last_reading: Reading,
    /// The last news that was believed, and its time as TAI.
    heard: Option<(Reference, Line)>,
    /// What the reports of the host's clock prove of TAI.
    reported: Bracket<Master>,
    /// When the reports began to contradict that, as they do after a step that their maker missed.
    contradicted: Option<Instant<Local>>,
    /// The last report has borne out the one before.
    is_settled: bool,
    /// The last time that it gave.
    last: Option<Line>,
    /// A time that a free-running grandmaster carries on, in place of the host's.
    carried: Option<Line>,
    is_carried_rate_stale: bool,
    /// How the grandmaster before this one had its time stand to UTC.
    inherited_utc: Option<Utc>,
    /// Its source is a slave of ours, whose grandmaster may have made its time of UTC and a guess.
    is_relayed: bool,
}

impl Source {
    pub(super) fn new(settings: &Settings, now: Reading) -> Self {
        Self {
            leaps: settings.leaps.clone(),
            expected_leap: None,
            host_rate: SourceRate::new(now),
            last_reading: now,
            heard: None,
            reported: Bracket::new(settings.tolerance, settings.wander),
            contradicted: None,
            is_settled: false,
            last: None,
            carried: None,
            is_carried_rate_stale: false,
            inherited_utc: None,
            is_relayed: matches!(settings.source, TimeSource::Slave | TimeSource::Boundary),
        }
    }

    /// Takes in news of the source. What cannot be believed counts as not heard.
    pub(super) fn heard(&mut self, mut reference: Reference, settings: &Settings) {
        let line = match reference.time {
            Time::Tai(line, _) => Some(line),
            Time::Utc(line) => self.clear_of_leaps(line.from(reference.at)),
            Time::Host { now, measured, leap } => {
                self.expect_leap(now.wall, leap);
                let host = self.host(now, settings);
                host.and_then(|host| self.judge_report(&mut reference, host, measured, settings))
            }
        };
        if let Some(line) = line {
            self.heard = Some((reference, line));
            self.carried = None;
        }
    }

    fn expect_leap(&mut self, wall: Instant<Wall>, leap: Option<Leap>) {
        let is_ahead = |expected: &mut Leap| expected.moment() - wall > BEFORE_LEAP;
        if let Some(withdrawn) = self.expected_leap.take_if(is_ahead) {
            self.leaps.unlearn(withdrawn);
        }
        // A table in date knows better than one bad server.
        let is_unknown = self.leaps.expires().is_none_or(|expires| wall >= expires);
        self.expected_leap =
            leap.filter(|leap| is_unknown && self.leaps.learn(*leap)).or(self.expected_leap);
    }

    /// Judges a report that the host's clock, which reads `host`, is right to within its error. If it
    /// is believed, returns the time to carry on from it, and widens its errors to those of that.
    fn judge_report(
        &mut self,
        report: &mut Reference,
        host: Line,
        measured: Instant<Local>,
        settings: &Settings,
    ) -> Option<Line> {
        let (at, claimed) = (report.at, report.error.unwrap_or_default());
        let mut proven = self.reported.clone();
        let observed = proven.observe_reading(at, Interval::point(host.time).widen(claimed));
        if observed != Observed::Consistent && measured < *self.contradicted.get_or_insert(at) {
            return None;
        }
        self.contradicted = None;
        let surprise = self.heard.map(|(_, line)| (host.time - line.at(at)).abs());
        // A clock that is known to be far off, and is being set right, is not worth two steps.
        let is_better_known = self.error(at, settings).is_some_and(|own| own < claimed);
        if observed == Observed::Consistent && is_better_known && surprise > Some(MAX_LAG) {
            return None;
        }
        // The slopes of a clock that was being slewed are not the rate of its time.
        let rates = proven.rate(at, Span::ZERO);
        let rate = if rates.contains(host.rate) { host.rate } else { rates.lo.midpoint(rates.hi) };
        report.rate_error = rates.far_end(rate);
        // How far this report is from the last shows how far the time may stray until the next.
        let is_routine = observed == Observed::Consistent && !self.is_lost(at);
        let at_worst = report.interval.times(report.rate_error);
        let turn = self
            .heard
            .map_or(Span::ZERO, |(_, line)| report.interval.times(rate - line.rate).abs());
        let stray =
            surprise.filter(|_| is_routine).map_or(at_worst, |own| at_worst.min(own * 2 + turn));
        let doubt = stray.as_secs_f64() / report.interval.as_secs_f64();
        report.error = Some((claimed + stray).max(settings.covering(Span::ZERO, doubt)));
        self.is_settled = is_routine && surprise.is_some();
        self.reported = proven;
        Some(Line { rate, ..host })
    }

    /// Another grandmaster's time, as TAI. How that stands to UTC is taken over too.
    pub(super) fn inherit(&mut self, line: Line, utc: Option<Utc>, settings: &Settings) -> Line {
        self.inherited_utc = utc;
        let line = if utc.is_some() { line } else { self.of_utc(line) };
        // Early on the probes allow more than the slaves' brackets do.
        Line { rate: line.rate.clamp(-settings.tolerance, settings.tolerance), ..line }
    }

    /// Reads `line` in place of the host's clock, until a source is heard.
    pub(super) fn carry(&mut self, line: Line) {
        self.carried = Some(line).filter(|_| !self.has_been_heard());
    }

    pub(super) fn has_been_heard(&self) -> bool {
        self.heard.is_some()
    }

    /// Whether enough has been heard to know its error, if anything has.
    pub(super) fn is_settled(&self) -> Option<bool> {
        self.reference().map(|own| self.is_settled || !matches!(own.time, Time::Host { .. }))
    }

    fn reference(&self) -> Option<Reference> {
        self.heard.map(|(reference, _)| reference)
    }

    /// How long ago it was last heard. A free-running clock is its own source.
    pub(super) fn age(&self, now: Instant<Local>) -> Span {
        self.reference().map_or(Span::ZERO, |reference| now - reference.at)
    }

    /// Whether its time is TAI, and not UTC with our own offset added.
    pub(super) fn gives_tai(&self) -> bool {
        self.reference().is_some_and(|reference| matches!(reference.time, Time::Tai(..)))
    }

    /// Whether the rate of a reading means anything yet.
    pub(super) fn knows_its_rate(&self) -> bool {
        self.host_rate.is_known() || self.is_settled() == Some(true)
    }

    /// The unsteered clock has changed, so its rate against the host's is measured anew. A time that
    /// rests on it runs on, but nothing vouches for that until the source is heard again.
    pub(super) fn forget_clock(&mut self, now: Reading) {
        self.host_rate = SourceRate::new(now);
        self.last_reading = now;
        self.reported = self.reported.emptied();
        self.is_settled = false;
        if let Some((reference, _)) = &mut self.heard {
            reference.error = None;
            reference.lifetime = Span::ZERO;
        }
    }

    /// What was heard of the source is less certain by the seam, until it is heard again.
    pub(super) fn cross(&mut self, now: Reading, seam: Seam) {
        self.host_rate.start_at(now);
        self.reported.cross(seam);
        if let Some((reference, _)) = &mut self.heard {
            let doubt = seam.doubt + reference.interval.times(seam.rate_doubt);
            reference.error = reference.error.map(|error| error + doubt);
            reference.rate_error += seam.rate_doubt;
        }
    }

    /// The host's clock as TAI. Close to a leap second, its reading says nothing.
    pub(super) fn of_host(&self, wall: Instant<Wall>) -> Option<Instant<Master>> {
        (!self.is_near_leap(wall)).then(|| self.leaps.master(wall))
    }

    /// How a time stands to UTC, by the leap table alone.
    pub(super) fn tabled_utc(&self, time: Instant<Master>) -> Utc {
        self.leaps.at(time)
    }

    /// A carried time keeps its phase, and takes the host's rate once that is known again.
    pub(super) fn forget_oscillator(&mut self) {
        self.is_carried_rate_stale = true;
    }

    /// A time that is UTC itself, as TAI.
    fn of_utc(&self, line: Line) -> Line {
        Line { time: self.leaps.master(Instant::at(line.time.since_epoch())), ..line }
    }

    /// The same, unless a leap second is close and the clock is not seen to be on the right side of it.
    fn clear_of_leaps(&self, line: Line) -> Option<Line> {
        if !self.is_near_leap(Instant::at(line.time.since_epoch())) {
            return Some(self.of_utc(line));
        }
        let expected = self.last?.at(line.since);
        let time = line.time + Span::secs(self.leaps.at(expected).offset.into());
        ((time - expected).abs() <= MAX_LAG).then_some(Line { time, ..line })
    }

    /// The host's clock as TAI, with its rate.
    fn host(&mut self, now: Reading, settings: &Settings) -> Option<Line> {
        let was_known = self.host_rate.is_known();
        let rate = self.host_rate.measure(now, settings.tolerance);
        if let Some((Reference { time: Time::Host { .. }, rate_error, .. }, line)) = &mut self.heard
            && !was_known
            && self.host_rate.is_known()
            && !self.is_settled
        {
            *rate_error += (rate - line.rate).abs();
            line.rate = rate;
        }
        if self.host_rate.is_known() && std::mem::take(&mut self.is_carried_rate_stale) {
            self.carried = self.carried.map(|carried| Line { rate, ..carried.from(now.local) });
        }
        let time = Instant::at(now.wall.since_epoch());
        self.clear_of_leaps(Line { since: now.local, time, rate })
    }

    /// Its time and rate now. With no source, it has none while the host's clock is in doubt.
    pub(super) fn read(&mut self, now: Reading, settings: &Settings) -> Option<Line> {
        let host = self.host(now, settings);
        let before = std::mem::replace(&mut self.last_reading, now);
        let (elapsed, moved) = (now.local - before.local, now.wall - before.wall);
        if (moved - elapsed).abs() > HOST_STEP + elapsed.times(FASTEST_SLEW)
            && !self.is_near_leap(now.wall)
        {
            // Whoever sets the host's clock means it to be served.
            self.carried = None;
        }
        let own = self.heard.map(|(_, line)| line).or(self.carried);
        let reading = own.map(|own| own.from(now.local)).or(host);
        self.last = reading.or(self.last);
        reading
    }

    fn is_near_leap(&self, wall: Instant<Wall>) -> bool {
        self.leaps.since_leap(wall, BEFORE_LEAP).is_some_and(|since| since < AFTER_LEAP)
    }

    /// By whoever knows, in this order: a source that is there, the table, and any other.
    pub(super) fn utc(&self, time: Instant<Master>, now: Instant<Local>) -> Utc {
        let own = self.leaps.at(time);
        let source = self.reference().and_then(|reference| {
            let Time::Tai(_, utc) = reference.time else { return None };
            Some(Utc {
                is_valid: utc.is_valid && now - reference.at < OFFSET_LIFETIME,
                ..utc.at(time)
            })
        });
        let inherited = self.inherited_utc.map(|utc| Utc { is_valid: false, ..utc.at(time) });
        let (is_lost, excess) = (self.is_lost(now), self.excess());
        match source {
            Some(utc) if !is_lost && (utc.is_valid || excess != 0) => utc,
            Some(_) if excess != 0 && own.is_valid => {
                let tabled = self.leaps.at(time - Span::secs(excess.into()));
                Utc { offset: tabled.offset.saturating_add(excess), is_valid: false, ..tabled }
            }
            Some(utc) if excess != 0 => utc,
            _ if own.is_valid || self.expected_leap.is_some() => own,
            _ => source.or(inherited).unwrap_or(own),
        }
    }

    /// How many seconds more its time had added to UTC than the table has. Only that offset leads
    /// back to UTC, however sure the table is.
    fn excess(&self) -> i16 {
        self.heard.map_or(0, |(reference, Line { time, .. })| match reference.time {
            Time::Tai(_, utc) if self.is_relayed && reference.kind != Quality::TAI_ONLY => {
                utc.at(time).offset.saturating_sub(self.leaps.at(time).offset)
            }
            _ => 0,
        })
    }

    /// How wrong it may be. While our oscillator carries it, that may wander as fast as is configured.
    pub(super) fn error(&self, now: Instant<Local>, settings: &Settings) -> Option<Span> {
        let reference = self.reference()?;
        let since_heard = (now - reference.at).as_secs_f64().max(0.0);
        let interval = reference.interval.as_secs_f64();
        let (age, rate_age) = match self.is_lost(now) {
            true => (since_heard, RATE_AGE),
            false => ((since_heard - interval).max(0.0), interval),
        };
        let rate = reference.rate_error + settings.wander * (rate_age + age / 2.0);
        Some(reference.error? + Span::from_secs_f64(rate.min(settings.tolerance) * age))
    }

    /// What to announce for time that may be wrong by `error`.
    pub(super) fn quality(
        &self,
        error: Option<Span>,
        now: Instant<Local>,
        settings: &Settings,
    ) -> Quality {
        let Some(reference) = self.reference() else { return Quality::FREE };
        let floor = reference.class.max(if self.is_lost(now) { HOLDOVER } else { 0 });
        Quality::new(floor, error, reference.kind, reference.is_traceable, settings)
    }

    fn is_lost(&self, now: Instant<Local>) -> bool {
        self.reference().is_some_and(|reference| now - reference.at > reference.lifetime)
    }
}
