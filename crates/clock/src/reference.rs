//! What a server hears of its source, in one form for every kind: the host's clock, a pulse, or the
//! time that a follower has locked to. It is all that passes between two instances.

use crate::base::*;
use crate::config::{RECEIPT_TIMEOUT, Settings};
use crate::estimate::{Line, Seam};
use crate::event::{HOLDOVER, LOCKED};
use crate::io::Env;
use crate::masters::Announced;

/// The next report of the host's clock is overdue after this long,
const REPORT_INTERVAL: Span = Span::millis(1_250);
/// and after this long the source is lost.
const REPORT_LIFETIME: Span = Span::secs(4);

/// A rate is taken to be known from no more than so many seconds of a source's news.
pub(crate) const RATE_BASELINE: f64 = 10.0;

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
    /// Its NTP stratum.
    pub stratum: u8,
    /// How long ago it last measured the clock. It cannot know of a step since then.
    pub age: Span,
}

impl SourceReport {
    /// A report of stratum 1, with no leap second, on a measurement made just now.
    pub fn new(error: Span, is_locked: bool, kind: u8) -> Self {
        Self { error, is_locked, kind, leap: None, stratum: 1, age: Span::ZERO }
    }

    pub(crate) fn into_reference(self, now: Reading) -> Reference {
        let leap = self.leap.map(|is_added| Leap::tonight(now.wall, is_added));
        Reference {
            at: now.local,
            interval: REPORT_INTERVAL,
            lifetime: REPORT_LIFETIME,
            error: Some(self.error + now.error + now.wall_error),
            class: if self.is_locked { LOCKED } else { HOLDOVER },
            kind: self.kind,
            is_traceable: true,
            rate_error: 0.0,
            time: Time::Host { now, measured: now.local - self.age, leap },
        }
    }
}

/// The time that a source gives.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Time {
    /// The host's clock has it. The program that keeps that clock expects `leap`.
    Host {
        now: Reading,
        measured: Instant<Local>,
        leap: Option<Leap>,
    },
    /// It is UTC itself.
    Utc(Line),
    Tai(Line, Utc),
}

/// The last that was heard of a source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reference {
    pub(crate) at: Instant<Local>,
    /// Until news is this overdue, the error holds as it is. It has in it how far the last news was
    /// from what was foreseen for it.
    pub(crate) interval: Span,
    /// With no news for this long, it is lost.
    pub(crate) lifetime: Span,
    pub(crate) error: Option<Span>,
    /// The best class that time from it can have.
    pub(crate) class: u8,
    pub(crate) kind: u8,
    pub(crate) is_traceable: bool,
    /// How wrong the rate that it leaves us with may be.
    pub(crate) rate_error: f64,
    pub(crate) time: Time,
}

impl Reference {
    /// A PTP master, measured at `at` to within `own_error`, and followed for `baseline`.
    pub(crate) fn of_master(
        env: &Env,
        announced: &Announced,
        (at, lifetime): (Instant<Local>, Span),
        (line, utc): (Line, Utc),
        (own_error, baseline): (Span, Span),
    ) -> Self {
        let stated = announced.stated_error(at, &env.settings);
        let is_tai = announced.flags.contains(Flags::PTP_TIMESCALE);
        let rate_error = own_error.as_secs_f64() / baseline.as_secs_f64().clamp(1.0, RATE_BASELINE);
        Self {
            at,
            interval: lifetime / 2,
            lifetime,
            error: stated.map(|stated| stated + own_error + (lifetime / 2).times(rate_error)),
            class: announced.data.quality.class,
            kind: announced.data.time_source,
            is_traceable: announced.flags.contains(Flags::TIME_TRACEABLE),
            rate_error,
            time: if is_tai { Time::Tai(line, utc) } else { Time::Utc(line) },
        }
    }

    /// The same, as a slave passes it on.
    pub(crate) fn passed_on(self, is_in_holdover: bool) -> Self {
        Self { class: if is_in_holdover { self.class.max(HOLDOVER) } else { self.class }, ..self }
    }
}

/// The time that a plain boundary clock has locked to.
pub(crate) struct PlainTime {
    pub(crate) line: Line,
    /// Absent if its master's timescale is not PTP's.
    pub(crate) utc: Option<Utc>,
    /// The grandmaster whose samples it rests on, while those come.
    pub(crate) grandmaster: Option<Announce>,
}

/// What is proved of true time at any moment, from what a slave knew at one.
pub(crate) trait Truth: Portable {
    /// How far `line` can be from it at `at`, if anything vouches for that.
    fn distance(&self, line: Line, at: Instant<Local>) -> Option<Span>;

    /// The part of that distance which the upstream site's own source has at `at`, and how much faster
    /// or slower than that site's time `line` can then run.
    fn drift(&self, line: Line, at: Instant<Local>) -> Option<(Span, f64)>;
}

/// What a signed boundary clock's slave hands to its grandmaster: the time, and all that is proved of
/// it. It is good only on the oscillator that both share.
#[derive(Clone)]
pub struct Handover {
    pub(crate) reference: Reference,
    pub(crate) truth: Arc<dyn Truth>,
    /// The seams that the oscillator has had since.
    pub(crate) seam: Option<Seam>,
    pub(crate) is_locked: bool,
}

impl Handover {
    /// False if the slave is in holdover.
    pub fn is_locked(&self) -> bool {
        self.is_locked
    }

    pub(crate) fn cross(&mut self, seam: Seam) {
        let earlier = self.seam.unwrap_or(Seam { doubt: Span::ZERO, rate_doubt: 0.0, ..seam });
        let (doubt, rate_doubt) =
            (earlier.doubt + seam.doubt, earlier.rate_doubt + seam.rate_doubt);
        self.seam = Some(Seam { doubt, rate_doubt, ..earlier });
    }

    /// The source error to sign for a timescale that is `served` now.
    ///
    /// It holds until an Announce that leaves before the next look has expired, since a released slave
    /// takes it as it is. A later slave ages it in holdover, and it is large enough for that too.
    pub(crate) fn error(&self, settings: &Settings, served: Line) -> Option<Span> {
        let interval = Span::from_log_secs(settings.log_announce_interval);
        let ahead = interval * RECEIPT_TIMEOUT.into() + interval / 2;
        let (now, then) = (served.since, served.since + ahead);
        let ends = self.truth.distance(served, now)?.max(self.truth.distance(served, then)?);
        // Between the ends the oscillator may bend true time by an eighth of this, and by the later
        // one the timescale may have left its line by half.
        let bent = Span::from_secs_f64(0.625 * settings.wander * ahead.as_secs_f64().powi(2));
        let (upstream, rate) = self.truth.drift(served, now)?;
        let (doubt, rate_doubt) = self.seam.map_or((Span::ZERO, 0.0), |seam| {
            (seam.doubt + (then - seam.at).times(seam.rate_doubt), seam.rate_doubt)
        });
        Some((ends + bent + doubt).max(settings.covering(upstream, rate + rate_doubt)))
    }
}
