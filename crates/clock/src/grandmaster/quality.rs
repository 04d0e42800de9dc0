//! What a grandmaster says of its time.

use vouchtime_wire::{Announce, ClockQuality, Flags, Instant, Local, Span, Timestamp, Utc};

use crate::Settings;
use crate::context::Context;

// The clockClass values of IEC 61850-9-3.
pub(super) const LOCKED: u8 = 6;
pub(super) const HOLDOVER: u8 = 7;
const BEYOND_THE_LIMIT: u8 = 52;
const BEYOND_FOUR_TIMES: u8 = 187;
pub(super) const FREE_RUNNING: u8 = 248;

const INTERNAL_OSCILLATOR: u8 = 0xa0;
/// clockAccuracy counts from 1 ps at this value, in steps of 1, 2.5, 10, 25 and so on, up to 1 s.
const ACCURACY_1_PS: u8 = 0x17;
const ACCURACY_25_NS: u8 = 0x20;
const ACCURACY_10_S: u8 = 0x30;
const UNKNOWN_ACCURACY: u8 = 0xfe;
/// A better class or accuracy is announced once it has lasted this long, so that a source on the
/// edge of one does not swing the election.
const STEADY: Span = Span::secs(20);

/// The error that a clockAccuracy stands for.
pub(super) fn error_of(accuracy: u8) -> Option<Span> {
    match accuracy {
        ACCURACY_10_S => Some(Span::secs(10)),
        ACCURACY_1_PS..ACCURACY_10_S => {
            let step = i32::from(accuracy - ACCURACY_1_PS);
            let picos = 10f64.powi(step / 2) * if step % 2 == 1 { 2.5 } else { 1.0 };
            Some(Span::from_secs_f64(picos / 1e12))
        }
        _ => None,
    }
}

fn accuracy_of(error: Span) -> u8 {
    let covers = |accuracy: &u8| error_of(*accuracy) >= Some(error);
    (ACCURACY_25_NS..=ACCURACY_10_S).find(covers).unwrap_or(ACCURACY_10_S + 1)
}

/// A grandmaster's account of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quality {
    /// clockClass and clockAccuracy.
    pub clock: ClockQuality,
    /// The most that it is from its source's reference, if that is known.
    pub error: Option<Span>,
    /// timeSource.
    pub kind: u8,
    /// It comes from a primary reference, and has not strayed far since.
    pub is_traceable: bool,
    /// How it stands to UTC.
    pub utc: Utc,
}

impl Quality {
    /// The timeSource PTP. With an offset that is not valid, it says that UTC itself is a guess. From
    /// any other source UTC is right, and it is TAI that may be wrong.
    pub const TAI_ONLY: u8 = 0x40;

    pub(crate) const FREE: Self = Self {
        clock: ClockQuality { class: FREE_RUNNING, accuracy: UNKNOWN_ACCURACY, variance: 0xffff },
        error: None,
        kind: INTERNAL_OSCILLATOR,
        is_traceable: false,
        utc: Utc { offset: 0, is_valid: false, leap: None },
    };

    /// `floor` is the best class that the source allows, whatever the error.
    pub(super) fn new(
        floor: u8,
        error: Option<Span>,
        kind: u8,
        is_traceable: bool,
        settings: &Settings,
    ) -> Self {
        let earned = match error {
            Some(error) if error <= settings.accuracy_limit => LOCKED,
            Some(error) if error <= settings.accuracy_limit * 4 => BEYOND_THE_LIMIT,
            _ => BEYOND_FOUR_TIMES,
        };
        let accuracy = error.map_or(UNKNOWN_ACCURACY, accuracy_of);
        let clock =
            ClockQuality { class: floor.clamp(earned, FREE_RUNNING), accuracy, ..Self::FREE.clock };
        let is_traceable = is_traceable && (floor == LOCKED || clock.class == HOLDOVER);
        Self { clock, error, kind, is_traceable, ..Self::FREE }
    }

    /// An Announce's fields and flags.
    pub(crate) fn data(&self, cx: &Context) -> (Announce, Flags) {
        let data = Announce {
            origin: Timestamp::ZERO,
            utc_offset: self.utc.offset,
            reserved: 0,
            priority1: cx.settings.priority1,
            quality: self.clock,
            priority2: cx.settings.priority2,
            grandmaster: cx.identity,
            steps_removed: 0,
            time_source: self.kind,
        };
        let leap = self.utc.leap.map(|leap| leap.is_insertion);
        let flags = Flags::PTP_TIMESCALE
            | Flags::UTC_OFFSET_VALID.when(self.utc.is_valid)
            | Flags::LEAP_61.when(leap == Some(true))
            | Flags::LEAP_59.when(leap == Some(false))
            | Flags::TRACEABLE.when(self.is_traceable);
        (data, flags)
    }
}

/// Lets a quality fall at once, and rise only to the worst of the last while.
#[derive(Default)]
pub(super) struct Damper {
    /// Each with the last moment at which it applied. There are few distinct values.
    recent: Vec<(ClockQuality, Instant<Local>)>,
}

impl Damper {
    pub(super) fn damp(&mut self, clock: ClockQuality, now: Instant<Local>) -> ClockQuality {
        // The first lock is no swing.
        self.recent
            .retain(|(old, at)| *old != clock && old.class != FREE_RUNNING && now - *at < STEADY);
        self.recent.push((clock, now));
        self.recent.iter().fold(clock, |worst, (old, _)| ClockQuality {
            class: worst.class.max(old.class),
            accuracy: worst.accuracy.max(old.accuracy),
            ..worst
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_accuracy_is_the_least_that_covers_the_error() {
        let nanos =
            [1, 25, 26, 250, 1_000, 1_001, 1_000_000, 1_000_000_000, 2_000_000_000, 10_000_000_001];
        let expected = [0x20, 0x20, 0x21, 0x22, 0x23, 0x24, 0x29, 0x2f, 0x30, 0x31];
        assert_eq!(nanos.map(|nanos| accuracy_of(Span::nanos(nanos))), expected);
        assert_eq!([0x31, 0xfe].map(error_of), [None; 2]);
    }
}
