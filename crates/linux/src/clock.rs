//! The clock that a node reads, and a slave steers: the system's, or a virtual one on top of it.

use std::io;

use vouchtime_wire::{Instant, Reading, Span};

use crate::{HostReading, sys};

/// A node's unsteered oscillator and its steered clock.
#[derive(Debug)]
pub struct Clock(Kind);

#[derive(Debug)]
enum Kind {
    System { is_taken_over: bool },
    Virtual(Virtual),
}

/// Every namespace shares the system clock, so a lab gives each node one of these instead.
#[derive(Debug)]
struct Virtual {
    /// How much faster the oscillator runs than the host's.
    drift: f64,
    /// The oscillator and the clock at the last adjustment.
    local: Span,
    wall: Span,
    frequency: f64,
}

impl Virtual {
    fn oscillator(&self, raw: Span) -> Span {
        raw + raw.times(self.drift)
    }

    fn wall(&self, local: Span) -> Span {
        self.wall + (local - self.local) + (local - self.local).times(self.frequency)
    }
}

impl Clock {
    /// `CLOCK_REALTIME` over `CLOCK_MONOTONIC_RAW`.
    pub fn system() -> Self {
        Self(Kind::System { is_taken_over: false })
    }

    /// A clock that starts `offset` ahead of the system's, on an oscillator that is fast by the
    /// fraction `drift`. Steering it touches nothing else.
    pub fn new_virtual(offset: Span, drift: f64) -> Self {
        let now = HostReading::now();
        let mut clock =
            Virtual { drift, local: Span::ZERO, wall: now.system + offset, frequency: 0.0 };
        clock.local = clock.oscillator(now.raw);
        Self(Kind::Virtual(clock))
    }

    /// The present.
    pub fn now(&self) -> Reading {
        self.at(HostReading::now())
    }

    /// What this clock read at a moment of the host's.
    pub fn at(&self, host: HostReading) -> Reading {
        let whole = |exact: Span| Span::nanos(exact.as_nanos() as i64);
        let (local, wall) = match &self.0 {
            Kind::System { .. } => (whole(host.raw), host.system),
            Kind::Virtual(clock) => {
                let local = whole(clock.oscillator(host.raw));
                (local, clock.wall(local))
            }
        };
        Reading {
            local: Instant::at(local),
            wall: Instant::at(wall),
            error: host.error + Span::nanos(1),
        }
    }

    /// Adds `by` to the clock.
    pub fn step(&mut self, by: Span) -> io::Result<()> {
        if let Kind::Virtual(clock) = &mut self.0 {
            clock.wall += by;
            return Ok(());
        }
        self.take_over()?;
        // The kernel wants the fraction positive, and in `tv_usec` even as nanoseconds.
        let (secs, nanos) =
            (by.as_nanos().div_euclid(1_000_000_000), by.as_nanos().rem_euclid(1_000_000_000));
        let secs = secs
            .try_into()
            .map_err(|_| io::Error::other("the step is beyond this system's time_t"))?;
        sys::adjust_system_clock(|request| {
            request.modes = libc::ADJ_SETOFFSET | libc::ADJ_NANO;
            (request.time.tv_sec, request.time.tv_usec) = (secs, nanos as _);
        })
    }

    /// Runs the clock faster than its oscillator by this fraction, at most 500 ppm either way.
    pub fn set_frequency(&mut self, frequency: f64) -> io::Result<()> {
        if let Kind::Virtual(clock) = &mut self.0 {
            let local = clock.oscillator(HostReading::now().raw);
            (clock.wall, clock.local, clock.frequency) = (clock.wall(local), local, frequency);
            return Ok(());
        }
        self.take_over()?;
        sys::adjust_system_clock(|request| {
            request.modes = libc::ADJ_FREQUENCY;
            request.freq = (frequency * 1e6 * 65_536.0).round() as _;
        })
    }

    /// Ends whatever an earlier time daemon left running, so that the frequency is all that acts.
    fn take_over(&mut self) -> io::Result<()> {
        let Kind::System { is_taken_over: done @ false } = &mut self.0 else { return Ok(()) };
        sys::adjust_system_clock(|request| request.modes = libc::ADJ_OFFSET_SINGLESHOT)?;
        // The phase-locked loop takes a new offset, here zero, only while it is on.
        sys::adjust_system_clock(|request| {
            (request.modes, request.status) =
                (libc::ADJ_STATUS | libc::ADJ_OFFSET, libc::STA_PLL | libc::STA_UNSYNC);
        })?;
        sys::adjust_system_clock(|request| {
            (request.modes, request.status) = (libc::ADJ_STATUS | libc::ADJ_TICK, libc::STA_UNSYNC);
            request.tick = 10_000; // microseconds at USER_HZ, which is 100
        })?;
        *done = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_clock_has_its_own_offset_and_drift_and_can_be_steered() {
        let mut clock = Clock::new_virtual(Span::secs(100), 50e-6);
        let start = HostReading::now();
        let later = HostReading { raw: start.raw + Span::secs(10), ..start };
        let gained = |clock: &Clock| {
            (clock.at(later).wall - clock.at(start).wall - Span::secs(10)).as_secs_f64()
        };
        assert!(
            (clock.at(start).wall.since_epoch() - start.system - Span::secs(100)).abs()
                < Span::secs(1)
        );
        assert!((gained(&clock) - 500e-6).abs() < 2e-9);

        let before = clock.at(start);
        clock.step(Span::secs(-100)).unwrap();
        assert_eq!(clock.at(start).wall, before.wall - Span::secs(100));
        clock.set_frequency(-20e-6).unwrap();
        assert!((gained(&clock) - 299.99e-6).abs() < 2e-9);
        assert_eq!(clock.at(start).local, before.local);
    }
}
