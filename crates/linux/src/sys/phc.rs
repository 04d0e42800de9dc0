//! The ioctls of a PTP hardware clock, as `include/uapi/linux/ptp_clock.h` has them.

use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::ptp_clock_time;
use vouchtime_wire::Span;

use super::check;

const ENABLE_FEATURE: u32 = 1;
const RISING_EDGE: u32 = 2;
const FALLING_EDGE: u32 = 4;
const PEROUT_DUTY_CYCLE: u32 = 2;

/// Makes a request whose struct starts as zeros, and returns what the kernel has left in it.
///
/// # Safety
/// `request` takes one `T`, and that holds only integers.
unsafe fn ask<T>(
    phc: BorrowedFd<'_>,
    request: libc::Ioctl,
    fill: impl FnOnce(&mut T),
) -> io::Result<T> {
    // SAFETY: the caller vouches that all zeros is a valid `T`.
    let mut data: T = unsafe { zeroed() };
    fill(&mut data);
    // SAFETY: the kernel reads and writes one `T`, which outlives the call.
    check(unsafe { libc::ioctl(phc.as_raw_fd(), request, &raw mut data) }).map(|_| data)
}

fn span(time: ptp_clock_time) -> Span {
    Span::secs(time.sec) + Span::nanos(time.nsec.into())
}

/// Several readings of a PHC, each between two of `CLOCK_REALTIME`.
pub(crate) fn cross_timestamps(phc: BorrowedFd<'_>, count: u32) -> io::Result<Vec<[Span; 3]>> {
    let fill = |request: &mut libc::ptp_sys_offset_extended| request.n_samples = count;
    // SAFETY: the request takes that struct of integers.
    let answer = unsafe { ask(phc, libc::PTP_SYS_OFFSET_EXTENDED, fill) }?;
    Ok(answer.ts.iter().take(count as usize).map(|times| times.map(span)).collect())
}

pub(crate) fn clock_abilities(phc: BorrowedFd<'_>) -> io::Result<libc::ptp_clock_caps> {
    // SAFETY: the request takes that struct of integers.
    unsafe { ask(phc, libc::PTP_CLOCK_GETCAPS, |_| {}) }
}

pub(crate) fn assign_pin(
    phc: BorrowedFd<'_>,
    pin: u32,
    function: u32,
    channel: u32,
) -> io::Result<()> {
    let fill = |request: &mut libc::ptp_pin_desc| {
        request.index = pin;
        request.func = function;
        request.chan = channel;
    };
    // SAFETY: the request takes that struct of integers.
    unsafe { ask(phc, libc::PTP_PIN_SETFUNC, fill) }.map(drop)
}

/// Starts to capture the rising edges or the falling ones, or with `None` stops. This is the older
/// request, under which a driver that cannot tell them apart reports both.
pub(crate) fn capture_edges(
    phc: BorrowedFd<'_>,
    channel: u32,
    is_rising: Option<bool>,
) -> io::Result<()> {
    let fill = |request: &mut libc::ptp_extts_request| {
        request.index = channel;
        request.flags = is_rising.map_or(0, |is_rising| {
            ENABLE_FEATURE | if is_rising { RISING_EDGE } else { FALLING_EDGE }
        });
    };
    // SAFETY: the request takes that struct of integers.
    unsafe { ask(phc, libc::PTP_EXTTS_REQUEST, fill) }.map(drop)
}

/// Starts a pulse at a second of the clock's, with a width under a second; or with `None` stops it.
pub(crate) fn pulse_each_second(
    phc: BorrowedFd<'_>,
    channel: u32,
    start: Option<(i64, Option<Span>)>,
) -> io::Result<()> {
    let width = start.and_then(|(_, width)| width);
    let time = |sec, nsec| ptp_clock_time { sec, nsec, reserved: 0 };
    let fill = |request: &mut libc::ptp_perout_request| {
        request.index = channel;
        if let Some((first, _)) = start {
            request.anonymous_1.start = time(first, 0);
            request.period = time(1, 0);
        }
        if let Some(width) = width {
            request.flags = PEROUT_DUTY_CYCLE;
            request.anonymous_2.on = time(0, width.as_nanos() as u32);
        }
    };
    // The older request takes no width.
    let request =
        if width.is_some() { libc::PTP_PEROUT_REQUEST2 } else { libc::PTP_PEROUT_REQUEST };
    // SAFETY: both requests take that struct of integers.
    unsafe { ask(phc, request, fill) }.map(drop)
}

pub(crate) fn is_readable(fd: BorrowedFd<'_>) -> io::Result<bool> {
    let mut watched = libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the kernel reads and writes one `pollfd`, which outlives the call.
    check(unsafe { libc::poll(&mut watched, 1, 0) }).map(|_| watched.revents & libc::POLLIN != 0)
}
