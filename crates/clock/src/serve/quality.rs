//! How a source's error becomes the class and accuracy of an Announce, and the TLVs that the power
//! profiles add to one.

use crate::base::*;
use crate::config::{Profile, Settings};
use crate::event::{
    BEYOND_FOUR_TIMES, BEYOND_THE_LIMIT, FREE_RUNNING, HOLDOVER, LOCKED, Quality, UNKNOWN_ACCURACY,
    accuracy_of,
};
use crate::io::{Env, error_ns};

/// A better class or accuracy is announced once it has lasted this long, so that a source on the
/// edge of one does not swing the election.
const STEADY: Span = Span::secs(20);
/// G.8275.1's lowest class for a grandmaster in holdover: it claims nothing of its frequency.
const OUT_OF_SPECIFICATION: u8 = 160;
/// A leap is flagged only this long ahead. ptp4l takes a flag that it sees in the morning for last
/// night's, and adds a second at once.
const LEAP_NOTICE: Span = Span::secs(12 * 3600);

impl Quality {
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
        // The telecom profiles have other classes for a grandmaster that is out of its specification.
        let is_degraded =
            settings.profile.is_telecom() && (HOLDOVER + 1..FREE_RUNNING).contains(&clock.class);
        let clock = ClockQuality {
            class: if is_degraded {
                OUT_OF_SPECIFICATION.max(floor.min(FREE_RUNNING))
            } else {
                clock.class
            },
            ..clock
        };
        let is_traceable = is_traceable && (floor == LOCKED || clock.class == HOLDOVER);
        Self { clock, error, kind, is_traceable, ..Self::FREE }
    }

    /// The fields and flags of an Announce that leaves at `time`.
    pub(super) fn data(&self, env: &Env, time: Option<Instant<Master>>) -> (Announce, Flags) {
        let data = Announce {
            origin: Timestamp::ZERO,
            utc_offset: self.utc.offset,
            reserved: 0,
            priority1: env.settings.priority1,
            quality: self.clock,
            priority2: env.settings.priority2,
            grandmaster: env.identity,
            steps_removed: 0,
            time_source: self.kind,
        };
        let is_due = |leap: &Leap| {
            time.is_some_and(|time| leap.midnight - self.utc.wall(time) <= LEAP_NOTICE)
        };
        let leap = self.utc.leap.filter(is_due).map(|leap| leap.is_insertion);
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

/// The TLVs of a grandmaster's Announce. An `error` that is unknown is stated as the largest.
pub(super) fn announce_tlvs(settings: &Settings, error: Option<Span>, utc: Utc) -> Vec<Tlv> {
    let own = error.map_or(u32::MAX, error_ns);
    let power = |subtype, grandmaster_inaccuracy_ns, inaccuracy_ns| {
        let grandmaster_id = settings.grandmaster_id;
        Power { subtype, grandmaster_id, grandmaster_inaccuracy_ns, inaccuracy_ns, reserved: 0 }
    };
    match settings.profile {
        Profile::Power2011 => {
            vec![power(Power::EDITION_2011, own, 0).into(), local_time(settings, utc).into()]
        }
        Profile::Power2017 => vec![power(Power::EDITION_2017, 0, own).into()],
        _ => Vec::new(),
    }
}

fn local_time(settings: &Settings, utc: Utc) -> AlternateTime<'_> {
    let jump_at = utc.leap.map(|leap| {
        Instant::<Master>::at(leap.moment().since_epoch() + Span::secs(utc.offset.into()))
    });
    AlternateTime {
        offset: settings.local_time_offset.as_secs_f64() as i32 - i32::from(utc.offset),
        jump: utc.leap.map_or(0, |leap| -i32::from(leap.seconds())),
        next_jump: jump_at.map_or(Timestamp::ZERO, Timestamp::floor),
        name: &settings.local_time_name,
    }
}
