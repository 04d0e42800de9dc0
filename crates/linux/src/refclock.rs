//! chrony's SOCK reference clock.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use vouchtime_wire::{Instant, Leap, Span, Wall};

const MAGIC: libc::c_int = 0x534f_434b;

/// Tells the chronyd that listens on `socket` that the system clock was `ahead` of UTC when it
/// read `at`. It never waits.
pub fn feed_chrony(
    socket: &Path,
    at: Instant<Wall>,
    ahead: Span,
    leap: Option<Leap>,
) -> io::Result<()> {
    let micros = at.since_epoch().as_nanos() / 1_000;
    let leap: libc::c_int = leap.map_or(0, |leap| if leap.is_insertion { 1 } else { 2 });
    // chrony's `struct sock_sample`, in this machine's own layout.
    let mut sample = Vec::new();
    sample.extend(((micros / 1_000_000) as libc::time_t).to_ne_bytes());
    sample.extend(((micros % 1_000_000) as libc::suseconds_t).to_ne_bytes());
    sample.resize(size_of::<libc::timeval>(), 0);
    sample.extend((-ahead).as_secs_f64().to_ne_bytes());
    sample.extend([0, leap, 0, MAGIC].into_iter().flat_map(libc::c_int::to_ne_bytes));

    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to(&sample, socket).map(drop)
}
