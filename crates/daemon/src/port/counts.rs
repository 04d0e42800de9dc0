//! What a port has sent and received since the daemon's start, and whether it fails to send.

use std::io;
use std::time::{Duration, Instant};

/// A full queue loses a frame now and then. Failures must go on for this long to be a fault,
const PATIENCE: Duration = Duration::from_secs(3);
/// with no longer gap between them than this.
const LONGEST_GAP: Duration = Duration::from_millis(2_500);

/// A count for each messageType.
type ByType = [u64; 16];

pub(crate) fn count(counts: &mut ByType, message: &[u8]) {
    counts[usize::from(message.first().map_or(0x0f, |first| first & 0x0f))] += 1;
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) sent: ByType,
    pub(crate) received: ByType,
    /// The first and the last of the latest run of failures.
    failing: Option<(Instant, Instant)>,
}

/// Why a message has not left.
#[derive(Debug)]
pub(crate) enum Unsent {
    /// The port is closed, which has its own alarm.
    Closed,
    TooLong {
        mtu: u32,
    },
    Failed {
        error: io::Error,
        has_lasted: bool,
    },
}

impl Counts {
    /// Takes the error of a message that was to leave `now`.
    pub(super) fn failed(&mut self, error: io::Error, mtu: u32, now: Instant) -> Unsent {
        if vouchtime_linux::is_too_long(&error) {
            return Unsent::TooLong { mtu };
        }
        let run = self.failing.filter(|(_, last)| now - *last <= LONGEST_GAP);
        let first = run.map_or(now, |(first, _)| first);
        self.failing = Some((first, now));
        Unsent::Failed { error, has_lasted: now - first >= PATIENCE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_failures_that_go_on_are_a_fault() {
        let (mut counts, start) = (Counts::default(), Instant::now());
        let has_lasted = |secs| {
            let (error, now) =
                (io::ErrorKind::WouldBlock.into(), start + Duration::from_secs(secs));
            matches!(counts.failed(error, 1500, now), Unsent::Failed { has_lasted: true, .. })
        };
        assert_eq!([0, 5, 7, 8, 20].map(has_lasted), [false, false, false, true, false]);
    }
}
