//! The host's two clocks, and carrying a kernel timestamp from one to the other.
//!
//! The kernel stamps frames with `CLOCK_REALTIME`, which anyone may slew or step. The protocol
//! needs them on `CLOCK_MONOTONIC_RAW`, which nobody can.

use nix::time::{ClockId, clock_gettime};
use vouchtime_wire::Span;

/// A reading that took longer than this was interrupted, and is taken again.
const QUICK: Span = Span::micros(1);
const ATTEMPTS: usize = 4;
/// The system clock's rate is measured over at least this long.
const BASELINE: Span = Span::millis(100);
/// How far its rate may be from what was last measured: the range of the kernel's frequency offset.
const RATE_DOUBT: f64 = 500e-6;

fn read(clock: ClockId) -> Span {
    let time = clock_gettime(clock).expect("Linux always has these clocks");
    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit systems")]
    let (secs, nanos) = (time.tv_sec().into(), time.tv_nsec().into());
    Span::secs(secs) + Span::nanos(nanos)
}

/// One moment on both of the host's clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostReading {
    /// `CLOCK_MONOTONIC_RAW`.
    pub raw: Span,
    /// `CLOCK_REALTIME`.
    pub system: Span,
    /// How far apart the moments of the two may be.
    pub error: Span,
}

impl HostReading {
    /// The present.
    pub fn now() -> Self {
        let once = || {
            let (before, system, after) = (
                read(ClockId::CLOCK_MONOTONIC_RAW),
                read(ClockId::CLOCK_REALTIME),
                read(ClockId::CLOCK_MONOTONIC_RAW),
            );
            let error = (after - before) / 2;
            Self { raw: before + error, system, error }
        };
        (1..ATTEMPTS).fold(once(), |best, _| {
            if best.error <= QUICK {
                best
            } else {
                std::cmp::min_by_key(best, once(), |reading| reading.error)
            }
        })
    }
}

/// Changes when the system clock is stepped, and at no other time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StepMark(Span);

impl StepMark {
    /// The coarse clocks stand still between ticks, so their difference can be read exactly.
    pub(crate) fn now() -> Self {
        loop {
            let before = read(ClockId::CLOCK_MONOTONIC_COARSE);
            let system = read(ClockId::CLOCK_REALTIME_COARSE);
            if read(ClockId::CLOCK_MONOTONIC_COARSE) == before {
                return Self(system - before);
            }
        }
    }
}

/// Puts kernel timestamps on the raw clock.
#[derive(Debug)]
pub(crate) struct Converter {
    anchor: (HostReading, StepMark),
    /// How much faster the system clock has lately run than the raw one.
    rate: f64,
}

impl Converter {
    pub(crate) fn new() -> Self {
        Self { anchor: (HostReading::now(), StepMark::now()), rate: 0.0 }
    }

    /// `before` is from before the timestamp was taken. If the clock has been stepped since, there
    /// is no telling on which side of the step that was, and the timestamp is lost.
    pub(crate) fn convert(
        &mut self,
        [secs, nanos]: [i64; 2],
        before: StepMark,
    ) -> Option<HostReading> {
        let (now, mark) = (HostReading::now(), StepMark::now());
        self.convert_at(Span::secs(secs) + Span::nanos(nanos), now, mark).filter(|_| mark == before)
    }

    fn convert_at(
        &mut self,
        system: Span,
        now: HostReading,
        mark: StepMark,
    ) -> Option<HostReading> {
        let (anchor, anchor_mark) = self.anchor;
        let elapsed = now.raw - anchor.raw;
        if mark != anchor_mark || elapsed >= BASELINE {
            let rate = (now.system - anchor.system - elapsed).as_secs_f64() / elapsed.as_secs_f64();
            // chrony slews by up to a twelfth.
            if mark == anchor_mark && rate.abs() < 0.11 {
                self.rate = rate;
            }
            self.anchor = (now, mark);
        }
        let age = now.system - system;
        (age >= Span::ZERO).then(|| HostReading {
            raw: now.raw - age + age.times(self.rate / (1.0 + self.rate)),
            system,
            error: now.error + age.times(RATE_DOUBT + self.rate.abs()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The system clock runs 100 ppm fast.
    fn host(millis: i64) -> HostReading {
        HostReading {
            raw: Span::millis(millis),
            system: Span::secs(1_000) + Span::nanos(millis * 1_000_100),
            error: Span::ZERO,
        }
    }

    #[test]
    fn an_old_timestamp_is_carried_back_at_the_system_clocks_rate() {
        let mark = StepMark(Span::ZERO);
        let mut converter = Converter { anchor: (host(0), mark), rate: 0.0 };
        let stamp = converter.convert_at(host(990).system, host(1_000), mark).unwrap();
        assert!((stamp.raw - host(990).raw).abs() < Span::nanos(1));
        assert_eq!(stamp.error.as_nanos(), 6_000);
        assert_eq!(converter.convert_at(host(1_001).system, host(1_000), mark), None);
    }

    #[test]
    fn a_timestamp_from_before_a_step_is_dropped() {
        let nanos = HostReading::now().system.as_nanos() as i64;
        let (stamp, mark) = ([nanos / 1_000_000_000, nanos % 1_000_000_000], StepMark::now());
        assert!(Converter::new().convert(stamp, mark).is_some());
        assert!(Converter::new().convert(stamp, StepMark(mark.0 + Span::micros(1))).is_none());
    }
}
