//! A master's latest Announce, signed or not, and how two of them compare in an election.

use std::ops::Range;

use crate::base::*;
use crate::config::{RECEIPT_TIMEOUT, Settings};
use crate::estimate::stated_interval;
use crate::event::error_of;
use crate::io::{Env, Keys};

/// The default profile's, for a master that states none.
const USUAL_INTERVAL: Span = Span::secs(2);
/// A leap flag that is seen this soon after midnight may be last night's: an Announce counts for up
/// to 56 s, and some masters lower the flag late.
const LATE_FLAG: Span = Span::secs(60);
/// How far off the leap of a notice can be. The flags take over at noon.
const NOTICE_AHEAD: Range<Span> = Span::secs(11 * 3600)..Span::secs(86_400 - 2);

/// How a grandmaster stands in an election. Less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    priority1: u8,
    quality: ClockQuality,
    priority2: u8,
    local_priority: u8,
    grandmaster: Option<ClockIdentity>,
}

/// A rank, and then the way to that grandmaster: stepsRemoved, the sender, and our own port.
pub(crate) type Offering = (Rank, u16, PortIdentity, usize);

impl Rank {
    /// The telecom profiles ignore priority1 and have a local priority. Of their grandmasters that
    /// have a source and are equally good, the nearest wins.
    pub(crate) fn of(settings: &Settings, data: &Announce, local_priority: u8) -> Self {
        let is_telecom = settings.profile.is_telecom();
        Self {
            priority1: if is_telecom { 0 } else { data.priority1 },
            quality: data.quality,
            priority2: data.priority2,
            local_priority: if is_telecom { local_priority } else { 0 },
            grandmaster: Some(data.grandmaster).filter(|_| !is_telecom || data.quality.class > 127),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Announced {
    pub(crate) sender: PortIdentity,
    /// Where it came.
    pub(crate) port: usize,
    pub(crate) rank: Rank,
    pub(crate) data: Announce,
    pub(crate) flags: Flags,
    /// As the grandmaster signed it, or as a power profile's TLV has it.
    pub(crate) source_error: Option<Span>,
    /// A leap that is signed for but not yet flagged, and whether it adds a second.
    pub(super) coming_leap: Option<bool>,
    /// The sources that can be spoofed together with its own, if it has signed for any.
    pub(crate) group: Option<Group>,
    pub(crate) is_signed: bool,
    pub(crate) heard: Instant<Local>,
    /// How long it was on its way, as far as that is known.
    pub(super) delay: Span,
    pub(crate) interval: Span,
}

impl Announced {
    pub(crate) fn new(env: &Env, port: usize, message: &Message) -> Option<Self> {
        let Body::Announce(data) = message.body else { return None };
        let inaccuracy = message.tlvs.iter().find_map(Power::of).and_then(|power| {
            let sum = power.grandmaster_inaccuracy_ns.checked_add(power.inaccuracy_ns);
            sum.filter(|ns| *ns < u32::MAX)
        });
        let local_priority = env.settings.ports.get(port).map_or(0, |own| own.local_priority);
        Some(Self {
            sender: message.header.source,
            port,
            rank: Rank::of(&env.settings, &data, local_priority),
            data,
            flags: message.header.flags,
            source_error: inaccuracy.map(|ns| Span::nanos(ns.into())),
            coming_leap: None,
            group: None,
            is_signed: false,
            heard: env.local(),
            delay: Span::ZERO,
            interval: stated_interval(message.header.log_interval).unwrap_or(USUAL_INTERVAL),
        })
    }

    /// How long it counts for: half an interval more, for the last Announce to be late in.
    pub(crate) fn lifetime(&self) -> Span {
        self.interval * RECEIPT_TIMEOUT.into() + self.interval / 2
    }

    pub(crate) fn expires(&self) -> Instant<Local> {
        self.heard + self.lifetime()
    }

    /// How the grandmaster's time stands to UTC at `time`. An arbitrary timescale is taken as UTC.
    pub(crate) fn utc(&self, time: Instant<Master>) -> Utc {
        if !self.flags.contains(Flags::PTP_TIMESCALE) {
            return Utc::default();
        }
        let is_valid = self.flags.contains(Flags::UTC_OFFSET_VALID);
        let utc = Utc { offset: self.data.utc_offset, is_valid, leap: None };
        let tonight = |is_added| Leap::tonight(utc.wall(time), is_added);
        // A Sync of the evening before may still be on its way when the first notice comes.
        let is_morning = |leap: &Leap| NOTICE_AHEAD.contains(&(leap.midnight - utc.wall(time)));
        let noticed = self.coming_leap.map(tonight).filter(is_morning);
        Utc { leap: self.flagged_leap().map(tonight).or(noticed), ..utc }
    }

    fn flagged_leap(&self) -> Option<bool> {
        let [longer, shorter] = [Flags::LEAP_61, Flags::LEAP_59].map(|f| self.flags.contains(f));
        (longer != shorter).then_some(longer)
    }

    /// Whether, at `time`, its leap flag may be for the day that has just ended or for this one.
    pub(crate) fn is_leap_unclear(&self, time: Instant<Master>) -> bool {
        let day = Span::secs(86_400);
        let ahead = self.utc(time).since_leap(time).filter(|_| self.flagged_leap().is_some());
        ahead.is_some_and(|since| since + day < LATE_FLAG)
    }

    /// How far it can be from its source at `at`, by its own word. What a grandmaster signs is its
    /// error at that moment, while a plain master's is a limit that it keeps to.
    pub(crate) fn stated_error(&self, at: Instant<Local>, settings: &Settings) -> Option<Span> {
        match self.is_signed {
            true => self
                .source_error
                .map(|error| settings.aged(error, (at - self.heard).abs() + self.delay)),
            false => self.source_error.max(error_of(self.data.quality.accuracy)),
        }
    }

    pub(crate) fn offering(&self) -> Offering {
        (self.rank, self.data.steps_removed, self.sender, self.port)
    }

    /// The same, with what its signature covers beyond the standard fields.
    pub(super) fn signed(self, keys: &Keys, message: &Message, source_error_ns: u64) -> Self {
        Self {
            source_error: i64::try_from(source_error_ns).ok().map(Span::nanos),
            coming_leap: keys
                .verifier
                .read(message)
                .ok()
                .map(|own: LeapNotice| own.is_insertion == 1),
            group: keys.verifier.read(message).ok(),
            is_signed: true,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::Env;

    #[test]
    fn a_notice_of_a_leap_is_for_the_morning_alone() {
        let env = Env::of_test(Role::Slave, 1);
        let data = Announce {
            origin: Timestamp::ZERO,
            utc_offset: 0,
            reserved: 0,
            priority1: 128,
            quality: crate::event::Quality::FREE.clock,
            priority2: 128,
            grandmaster: env.identity,
            steps_removed: 0,
            time_source: 0x20,
        };
        let mut message = env.message(0, 0, Body::Announce(data));
        message.header.flags = Flags::PTP_TIMESCALE;
        let announced =
            Announced { coming_leap: Some(true), ..Announced::new(&env, 0, &message).unwrap() };
        let has_leap = |secs: i64| {
            announced.utc(Instant::at(Span::secs(20_000 * 86_400 + secs))).leap.is_some()
        };
        assert_eq!([-1, 1, 3, 43_201].map(has_leap), [false, false, true, true]);
    }
}
