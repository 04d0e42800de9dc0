//! Between a grandmaster's unbroken time and UTC, which has leap seconds.

use crate::{Instant, Master, Span, Wall};

const DAY: i128 = 86_400;

/// A leap second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leap {
    /// The end of the day that has it.
    pub midnight: Instant<Wall>,
    /// That day is a second longer, not shorter.
    pub is_insertion: bool,
}

impl Leap {
    /// So close to a leap, a UTC clock may or may not have made it.
    const DOUBT: Span = Span::secs(2);

    /// The leap at the end of the day of `now`.
    pub fn tonight(now: Instant<Wall>, is_insertion: bool) -> Self {
        let days = now.since_epoch().as_nanos().div_euclid(DAY * 1_000_000_000) + 1;
        Self { midnight: Instant::at(Span::wide_nanos(days * DAY * 1_000_000_000)), is_insertion }
    }

    /// What it adds to the UTC offset.
    pub fn seconds(self) -> i16 {
        if self.is_insertion { 1 } else { -1 }
    }

    /// What a UTC clock reads as it jumps.
    pub fn moment(self) -> Instant<Wall> {
        self.midnight - Span::secs((!self.is_insertion).into())
    }

    /// Whether a UTC clock that reads `now` may be on either side of it.
    pub fn is_near(self, now: Instant<Wall>) -> bool {
        (now - self.moment()).abs() < Self::DOUBT
    }

    /// What a clock that makes this leap reads, when it would otherwise read `unleapt`.
    pub fn apply(self, unleapt: Instant<Wall>) -> Instant<Wall> {
        if unleapt < self.moment() { unleapt } else { unleapt - Span::secs(self.seconds().into()) }
    }
}

/// How a grandmaster's time stands to UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Utc {
    /// The seconds by which it is ahead, before `leap`.
    pub offset: i16,
    /// The offset is known, not assumed.
    pub is_valid: bool,
    /// The leap that ends this day.
    pub leap: Option<Leap>,
}

impl Utc {
    /// How things stand at `time`, when the leap may be over.
    pub fn at(self, time: Instant<Master>) -> Self {
        match self.leap {
            Some(leap) if self.unleapt(time) >= leap.moment() => {
                Self { offset: self.offset.saturating_add(leap.seconds()), leap: None, ..self }
            }
            _ => self,
        }
    }

    /// How long ago the leap was at `time`: negative before it.
    pub fn since_leap(self, time: Instant<Master>) -> Option<Span> {
        Some(self.unleapt(time) - self.leap?.moment())
    }

    /// What a UTC clock reads at `time`.
    pub fn wall(self, time: Instant<Master>) -> Instant<Wall> {
        self.at(time).unleapt(time)
    }

    /// The time that a UTC clock's reading means. Around a leap it can mean two, and the one
    /// `near` the given time is taken.
    pub fn master(self, wall: Instant<Wall>, near: Instant<Master>) -> Instant<Master> {
        let with = |offset: i16| Instant::at(wall.since_epoch() + Span::secs(offset.into()));
        match self.leap.filter(|leap| leap.is_near(self.unleapt(near))) {
            Some(leap) => {
                let (before, after) =
                    (with(self.offset), with(self.offset.saturating_add(leap.seconds())));
                std::cmp::min_by_key(before, after, |time| (*time - near).abs())
            }
            None => with(self.at(near).offset),
        }
    }

    fn unleapt(self, time: Instant<Master>) -> Instant<Wall> {
        Instant::at(time.since_epoch() - Span::secs(self.offset.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIDNIGHT: i64 = 1_798_761_600_000;

    fn at<C>(millis: i64) -> Instant<C> {
        Instant::at(Span::millis(MIDNIGHT + millis))
    }

    fn utc(is_insertion: bool) -> Utc {
        let leap = Leap::tonight(at(-5_000_000), is_insertion);
        assert_eq!(leap.midnight, at(0));
        Utc { offset: 37, is_valid: true, leap: Some(leap) }
    }

    #[test]
    fn the_last_second_of_the_day_comes_twice_or_never() {
        let walls = |utc: Utc| [35_500, 36_500, 37_500, 38_500].map(|time| utc.wall(at(time)));
        assert_eq!(walls(utc(true)), [-1_500, -500, -500, 500].map(at));
        assert_eq!(walls(utc(false)), [-1_500, 500, 1_500, 2_500].map(at));
    }

    #[test]
    fn a_clock_that_has_not_leapt_is_excused_only_for_a_moment() {
        assert_eq!(utc(true).master(at(-500), at(36_500)), at(36_500));
        assert_eq!(utc(true).master(at(-500), at(37_500)), at(37_500));
        assert_eq!(utc(true).master(at(500), at(37_500)), at(37_500));
        assert_eq!(utc(true).master(at(5_000), at(42_000)), at(43_000));
    }
}
