//! How a check says no, and when that is worth an alarm.

use std::collections::BTreeMap;

use vouchtime_auth::{Reason, Rejection};
use vouchtime_wire::{Instant, Local, Span};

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
    /// When each reason first and last came up.
    watched: BTreeMap<Reason, (Instant<Local>, Instant<Local>)>,
}

impl Patience {
    /// Quiet until `reason` has kept coming up for `grace`.
    pub(crate) fn refuse(&mut self, reason: Reason, grace: Span, now: Instant<Local>) -> Refusal {
        let ongoing = self.watched.get(&reason).filter(|(_, last)| now - *last <= grace * 3);
        let since = ongoing.map_or(now, |(since, _)| *since);
        self.watched.insert(reason, (since, now));
        if now - since > grace { reason.into() } else { Refusal::Quiet }
    }

    /// The condition is over.
    pub(crate) fn forget(&mut self, reason: Reason) {
        self.watched.remove(&reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_condition_that_lasts_is_reported() {
        let mut patience = Patience::default();
        let mut at = |reason, millis| {
            patience.refuse(reason, Span::secs(1), Instant::at(Span::millis(millis)))
        };
        assert_eq!(at(Reason::NotNeighbour, 0), Refusal::Quiet);
        assert_eq!(at(Reason::NotNeighbour, 900), Refusal::Quiet);
        assert_eq!(at(Reason::NoAnnounce, 1_100), Refusal::Quiet);
        assert_eq!(at(Reason::NotNeighbour, 1_100), Reason::NotNeighbour.into());
        assert_eq!(at(Reason::NotNeighbour, 60_000), Refusal::Quiet);
    }
}
