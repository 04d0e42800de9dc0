//! Adjusting the kernel's clocks, and the system clock's state for other programs.

use std::io;

use libc::{CLOCK_REALTIME, clockid_t};
use vouchtime_wire::{Span, Utc};

use crate::sys;

/// `timex.freq` counts in these parts of one.
pub(super) const FREQUENCY_UNITS: f64 = 1e6 * 65_536.0;
/// What the system clock allows. Every PHC that we know of allows more.
pub(super) const MAX_FREQUENCY: f64 = 500e-6;

pub(super) fn step(clock: clockid_t, by: Span) -> io::Result<()> {
    // The kernel wants the fraction positive, and in `tv_usec` even as nanoseconds.
    let (secs, nanos) =
        (by.as_nanos().div_euclid(1_000_000_000), by.as_nanos().rem_euclid(1_000_000_000));
    let secs =
        secs.try_into().map_err(|_| io::Error::other("the step is beyond this system's time_t"))?;
    let fill = |request: &mut libc::timex| {
        request.modes = libc::ADJ_SETOFFSET | libc::ADJ_NANO;
        (request.time.tv_sec, request.time.tv_usec) = (secs, nanos as _);
    };
    sys::adjust_clock(clock, fill).map(drop)
}

pub(super) fn set_frequency(clock: clockid_t, frequency: f64) -> io::Result<()> {
    let units = (frequency * FREQUENCY_UNITS).round();
    sys::adjust_clock(clock, |request| {
        (request.modes, request.freq) = (libc::ADJ_FREQUENCY, units as _)
    })
    .map(drop)
}

/// Sets how far `CLOCK_TAI` is ahead of the system clock, which itself is left alone.
pub fn set_tai_offset(offset: i16) -> io::Result<()> {
    sys::adjust_clock(CLOCK_REALTIME, |request| {
        (request.modes, request.constant) = (libc::ADJ_TAI, offset.into())
    })
    .map(drop)
}

/// Whether a time daemon has told the kernel that it keeps the system clock.
pub fn is_system_clock_kept() -> bool {
    sys::adjust_clock(CLOCK_REALTIME, |_| {})
        .is_ok_and(|state| state.status & libc::STA_UNSYNC == 0)
}

/// `CLOCK_REALTIME`. Nothing is changed before a method is called.
#[derive(Debug, Default)]
pub(super) struct SystemClock {
    is_taken_over: bool,
    /// `STA_INS` or `STA_DEL`.
    leap: libc::c_int,
    is_synchronised: bool,
}

impl SystemClock {
    pub(super) fn step(&mut self, by: Span) -> io::Result<()> {
        self.take_over()?;
        step(CLOCK_REALTIME, by)?;
        // A step makes the kernel forget when a leap is due, until its state machine starts anew.
        self.restart_state_machine()
    }

    pub(super) fn set_frequency(&mut self, frequency: f64) -> io::Result<()> {
        self.take_over()?;
        set_frequency(CLOCK_REALTIME, frequency.clamp(-MAX_FREQUENCY, MAX_FREQUENCY))
    }

    /// Sets the TAI offset, if it is known, and has the kernel make the leap at midnight.
    pub(super) fn set_utc(&mut self, utc: Utc) -> io::Result<()> {
        self.take_over()?;
        self.leap = utc
            .leap
            .map_or(0, |leap| if leap.is_insertion { libc::STA_INS } else { libc::STA_DEL });
        self.adjust(|request| request.modes = libc::ADJ_STATUS)?;
        if utc.is_valid { set_tai_offset(utc.offset) } else { Ok(()) }
    }

    /// Tells other programs how wrong the clock can be, or that it is not to be trusted.
    pub(super) fn set_error(&mut self, error: Option<Span>) -> io::Result<()> {
        if !self.is_taken_over || error.is_none() && !self.is_synchronised {
            return Ok(());
        }
        self.is_synchronised = error.is_some();
        let micros = (error.unwrap_or(Span::secs(16)).as_secs_f64() * 1e6).ceil().min(16e6);
        self.adjust(|request| {
            request.modes = libc::ADJ_STATUS | libc::ADJ_MAXERROR | libc::ADJ_ESTERROR;
            (request.maxerror, request.esterror) = (micros as _, micros as _);
        })
    }

    /// Ends whatever an earlier time daemon left running, so that the frequency is all that acts.
    fn take_over(&mut self) -> io::Result<()> {
        if !self.is_taken_over {
            self.adjust(|request| request.modes = libc::ADJ_OFFSET_SINGLESHOT)?;
            self.restart_state_machine()?;
            // In microseconds, at USER_HZ, which is 100.
            self.adjust(|request| (request.modes, request.tick) = (libc::ADJ_TICK, 10_000))?;
            self.is_taken_over = true;
        }
        Ok(())
    }

    /// The phase-locked loop takes a new offset, here zero, only while it is on; and switching it
    /// off resets the leap second's state.
    fn restart_state_machine(&self) -> io::Result<()> {
        self.adjust(|request| {
            request.modes = libc::ADJ_STATUS | libc::ADJ_OFFSET;
            request.status |= libc::STA_PLL;
        })?;
        self.adjust(|request| request.modes = libc::ADJ_STATUS)
    }

    fn adjust(&self, fill: impl FnOnce(&mut libc::timex)) -> io::Result<()> {
        let with_status = |request: &mut libc::timex| {
            request.status = self.leap | if self.is_synchronised { 0 } else { libc::STA_UNSYNC };
            fill(request);
        };
        sys::adjust_clock(CLOCK_REALTIME, with_status).map(drop)
    }
}
