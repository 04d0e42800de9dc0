//! What this process may do, and what else runs on the host.

use std::fs;

use caps::{CapSet, Capability};

use crate::sys;

/// Programs that steer the system clock, as `/proc/PID/comm` spells them.
const TIME_DAEMONS: [&str; 6] =
    ["chronyd", "ntpd", "ntp-daemon", "systemd-timesyn", "phc2sys", "ptpd"];

/// Whether the process may adjust the system clock: it has `CAP_SYS_TIME`, and not merely in a user
/// namespace of its own.
pub fn may_set_time() -> bool {
    let is_contained = fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    !is_contained
        && caps::has_cap(None, CapSet::Effective, Capability::CAP_SYS_TIME).unwrap_or(false)
}

/// The name of another running program that steers the system clock.
pub fn rival_time_daemon() -> Option<&'static str> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        TIME_DAEMONS.into_iter().find(|daemon| *daemon == name.trim_end())
    })
}

/// Makes the calling thread give way to all ordinary work.
pub fn yield_to_others() {
    // Any thread may lower its own priority; if this one cannot, it only competes a little more.
    let _ = sys::set_thread_niceness(19);
}
