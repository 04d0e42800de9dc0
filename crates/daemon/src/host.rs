//! Small facts about the host that several parts of a clock's daemon need: its oscillator and its
//! timers, its wildcard addresses, and the command that grants a role its capabilities.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::{Interval, MissedTickBehavior};
use vouchtime_auth::Role;
use vouchtime_linux::HostReading;
use vouchtime_linux::sandbox::Capability::*;
use vouchtime_wire::{Instant, Local};

use crate::program::Program;

/// The command that gives this program all that its role can need.
pub(crate) fn setcap(program: Program) -> String {
    let mut capabilities = vec![CAP_NET_RAW, CAP_NET_ADMIN, CAP_NET_BIND_SERVICE];
    capabilities
        .extend((program != Program::Clock(Role::TransparentClock)).then_some(CAP_SYS_TIME));
    vouchtime_service::host::setcap(&format!("vouchtime-{program}"), &capabilities)
}

/// A reading of the host's oscillator, which nothing steers.
pub(crate) fn raw(host: HostReading) -> Instant<Local> {
    Instant::at(host.raw)
}

/// The present, on that oscillator.
pub(crate) fn raw_now() -> Instant<Local> {
    raw(HostReading::now())
}

/// The present by the host's own clock, in seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// A timer that does not hurry to make up for ticks that it has missed.
pub(crate) fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Any address and port of the kind that can reach `other`.
pub(crate) fn any_address_like(other: SocketAddr) -> SocketAddr {
    if other.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    }
}
