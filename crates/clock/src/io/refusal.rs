//! How a check says no, and when that is worth an alarm. Honest networks lose, repeat and reorder
//! messages, so a refusal is reported only if it lasts or if no honest cause explains it. Each has
//! its cause all the same, and is counted under that.

use crate::base::*;

/// What has passed a check.
pub(crate) type Checked<T = ()> = Result<T, Refusal>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// A copy of a message that has had its verdict, or a straggler behind a later one.
    Duplicate,
    /// It is meant for another clock, link or site, or is of a kind that the port does not take.
    NotOurs,
    /// An event message without its timestamp, of which the driver has a notice.
    Unstamped,
    /// An earlier check has given its own cause.
    Reported,
    /// It is normal for a moment, as when a node has just started.
    Quiet(Reason),
    /// An outsider could have caused it, so the link is blamed.
    Link(Reason),
    Blamed(Rejection),
}

impl Refusal {
    /// The same, but what an outsider could have caused raises no alarm.
    pub(crate) fn quietly(self) -> Self {
        match self {
            Self::Link(reason) => Self::Quiet(reason),
            other => other,
        }
    }

    /// For a fault that any link or clock between us and this grandmaster may have caused.
    pub(crate) fn on_path(reason: Reason, grandmaster: &Name) -> Self {
        Self::Blamed(Rejection { reason, blame: Blame::Path(grandmaster.clone()) })
    }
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

/// A token bucket whose refusal has its reason.
pub(crate) trait Spend {
    fn spend(&mut self, now: Instant<Local>) -> Result<(), Reason>;
}

impl Spend for Budget {
    fn spend(&mut self, now: Instant<Local>) -> Result<(), Reason> {
        self.admits(now).then_some(()).ok_or(Reason::OverBudget)
    }
}

/// Tells a condition that is normal for a moment, such as an unknown neighbour, from one that
/// lasts. The message is refused either way: only the alarm waits.
#[derive(Default)]
pub(crate) struct AlarmDelay {
    /// When each reason first and last came up.
    watched: BTreeMap<Reason, (Instant<Local>, Instant<Local>)>,
}

impl AlarmDelay {
    /// Quiet until `reason` has kept coming up for `grace`.
    pub(crate) fn refuse(&mut self, reason: Reason, grace: Span, now: Instant<Local>) -> Refusal {
        let ongoing = self.watched.get(&reason).filter(|(_, last)| now - *last <= grace * 3);
        let since = ongoing.map_or(now, |(since, _)| *since);
        self.watched.insert(reason, (since, now));
        if now - since > grace { reason.into() } else { Refusal::Quiet(reason) }
    }

    /// The condition is over.
    pub(crate) fn forget(&mut self, reason: Reason) {
        self.watched.remove(&reason);
    }
}

/// Tells messages that keep going missing from the few that a clock upstream cannot send while its
/// hardware clock is stepped.
#[derive(Default)]
pub(crate) struct Losses {
    /// When the first and the last of the present run went missing.
    run: Option<(Instant<Local>, Instant<Local>)>,
    unreported: usize,
}

impl Losses {
    /// A run that lasts longer than this is reported, from its start.
    const EXCUSED: Span = Span::millis(250);
    /// A run is over after this long, which is more than any interval between Syncs.
    const OVER: Span = Span::secs(20);

    /// Takes `count` more, and returns how many are now to be reported.
    pub(crate) fn add(&mut self, count: usize, now: Instant<Local>) -> usize {
        if count == 0 {
            return 0;
        }
        if self.run.is_some_and(|(_, last)| now - last > Self::OVER) {
            *self = Self::default();
        }
        let first = self.run.map_or(now, |(first, _)| first);
        self.run = Some((first, now));
        self.unreported += count;
        if now - first > Self::EXCUSED { std::mem::take(&mut self.unreported) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_loss_is_excused_and_a_run_is_reported_whole() {
        let mut losses = Losses::default();
        let at = |millis| losses.add(1, Instant::at(Span::millis(millis)));
        assert_eq!([0, 100, 30_000, 46_000, 47_000, 90_000].map(at), [0, 0, 0, 2, 1, 0]);
    }

    #[test]
    fn only_a_condition_that_lasts_is_reported() {
        let mut alarms = AlarmDelay::default();
        let mut at = |reason, millis| {
            alarms.refuse(reason, Span::secs(1), Instant::at(Span::millis(millis)))
        };
        assert_eq!(at(Reason::NotNeighbour, 0), Refusal::Quiet(Reason::NotNeighbour));
        assert_eq!(at(Reason::NotNeighbour, 900), Refusal::Quiet(Reason::NotNeighbour));
        assert_eq!(at(Reason::NoAnnounce, 1_100), Refusal::Quiet(Reason::NoAnnounce));
        assert_eq!(at(Reason::NotNeighbour, 1_100), Reason::NotNeighbour.into());
        assert_eq!(at(Reason::NotNeighbour, 60_000), Refusal::Quiet(Reason::NotNeighbour));
    }
}
