//! How a check says no, and when that is worth an alarm.

use vouchtime_auth::{Reason, Rejection};
use vouchtime_wire::{Instant, Local, Span};

/// The most lasting conditions that a port keeps track of.
const MAX_WATCHED: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// Honest networks do this: a duplicate, a straggler, a node that has only just started.
    Quiet,
    /// An outsider could have caused it, so the link is blamed.
    Link(Reason),
    Blamed(Rejection),
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self::Link(reason)
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        Self::Blamed(rejection)
    }
}

/// Tells a condition that is normal for a moment, such as an unknown neighbour, from one that
/// lasts. The message is refused either way: only the alarm waits.
#[derive(Default)]
pub(crate) struct Patience {
    watched: Vec<Condition>,
}

struct Condition {
    reason: Reason,
    subject: [u8; 8],
    since: Instant<Local>,
    last: Instant<Local>,
}

impl Patience {
    /// Quiet until `reason` has kept coming up about `subject` for `grace`.
    pub(crate) fn refuse(
        &mut self,
        reason: Reason,
        subject: [u8; 8],
        grace: Span,
        now: Instant<Local>,
    ) -> Refusal {
        let found = self.watched.iter().position(|c| (c.reason, c.subject) == (reason, subject));
        let known = found.map(|index| self.watched.remove(index));
        let since = known.filter(|c| now - c.last <= grace * 3).map_or(now, |c| c.since);
        if self.watched.len() == MAX_WATCHED {
            self.watched.remove(0);
        }
        self.watched.push(Condition { reason, subject, since, last: now });
        if now - since > grace { reason.into() } else { Refusal::Quiet }
    }

    /// The condition is over.
    pub(crate) fn forget(&mut self, reason: Reason) {
        self.watched.retain(|condition| condition.reason != reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_condition_that_lasts_is_reported() {
        let mut patience = Patience::default();
        let mut at = |subject, millis| {
            let now = Instant::at(Span::millis(millis));
            patience.refuse(Reason::NotNeighbour, [subject; 8], Span::secs(1), now)
        };
        assert_eq!(at(1, 0), Refusal::Quiet);
        assert_eq!(at(1, 900), Refusal::Quiet);
        assert_eq!(at(2, 1_100), Refusal::Quiet);
        assert_eq!(at(1, 1_100), Reason::NotNeighbour.into());
        assert_eq!(at(1, 60_000), Refusal::Quiet);
    }
}
