//! What is wrong now. An alarm is raised once, and cleared once.

mod kinds;

use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use vouchtime_auth::Reason;
use vouchtime_auth::files::printable;

pub(crate) use self::kinds::Condition;
use crate::Line;

/// The most alarms that frames and datagrams can raise at once. Conditions are few by nature.
const MAX_PASSING: usize = 64;

/// An alarm that is active.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Alarm {
    /// A stable name: a rejection's reason, or a condition.
    pub name: String,
    /// The port or node that it is about, or nothing.
    pub subject: String,
    /// For a rejection, whose fault it is.
    pub blame: Option<String>,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub remedy: String,
    /// How many messages were refused for it, or 1.
    pub count: u64,
    /// How long ago it was raised.
    pub age_ms: u64,
}

impl Alarm {
    pub(crate) fn of(condition: Condition, subject: &str, message: impl Into<String>) -> Self {
        let (name, remedy) = (condition.to_string(), condition.remedy().into());
        Self {
            name,
            subject: subject.into(),
            blame: None,
            message: message.into(),
            remedy,
            count: 1,
            age_ms: 0,
        }
    }

    pub(crate) fn refusal(reason: Reason, port: &str, blame: &str) -> Self {
        Self {
            name: reason.to_string(),
            subject: port.into(),
            blame: Some(blame.into()),
            message: reason.meaning().into(),
            remedy: kinds::remedy(reason).into(),
            count: 1,
            age_ms: 0,
        }
    }

    /// Every name that an alarm can have.
    pub fn names() -> impl Iterator<Item = &'static str> {
        Reason::ALL
            .iter()
            .map(|reason| reason.as_str())
            .chain(Condition::ALL.iter().map(|own| own.as_str()))
    }

    fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.subject, &self.blame) == (&other.name, &other.subject, &other.blame)
    }
}

/// Which alarm it is, in a few words that are safe on a terminal.
impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.name))?;
        if !self.subject.is_empty() {
            write!(f, " ({})", printable(&self.subject))?;
        }
        self.blame.iter().try_for_each(|blame| write!(f, ", blame: {}", printable(blame)))
    }
}

struct Active {
    alarm: Alarm,
    raised: Instant,
    /// When it last happened, if it is a thing that happens and not one that lasts.
    last: Option<Instant>,
}

impl Active {
    fn at(&self, now: Instant) -> Alarm {
        Alarm { age_ms: (now - self.raised).as_millis() as u64, ..self.alarm.clone() }
    }
}

pub(crate) struct Alarms {
    /// How long a thing that happens must not have, to be cleared.
    quiet: Duration,
    /// Oldest first.
    active: Vec<Active>,
    /// What is still to be logged.
    pub(crate) changes: Vec<Line>,
}

impl Alarms {
    pub(crate) fn new(quiet: Duration) -> Self {
        Self { quiet, active: Vec::new(), changes: Vec::new() }
    }

    /// Something has happened, perhaps again. Returns how often it now has.
    pub(crate) fn happened(&mut self, alarm: Alarm, now: Instant) -> u64 {
        let known = |active: &[Active], alarm: &Alarm| {
            active.iter().position(|own| own.alarm.is_same(alarm))
        };
        let is_full = self.active.iter().filter(|own| own.last.is_some()).count() >= MAX_PASSING;
        let alarm = if is_full && known(&self.active, &alarm).is_none() {
            Alarm::of(
                Condition::ManyAlarms,
                "",
                "More kinds of message are refused than are listed.",
            )
        } else {
            alarm
        };
        let Some(index) = known(&self.active, &alarm) else {
            self.raise(alarm, now, Some(now));
            return 1;
        };
        let own = &mut self.active[index];
        (own.last, own.alarm.count) = (Some(now), own.alarm.count + 1);
        own.alarm.count
    }

    /// Takes every condition that holds now, and clears whatever is over.
    pub(crate) fn review(&mut self, conditions: Vec<Alarm>, now: Instant) {
        let is_over = |own: &mut Active| match own.last {
            Some(last) => now - last >= self.quiet,
            None => !conditions.iter().any(|alarm| alarm.is_same(&own.alarm)),
        };
        let cleared = self.active.extract_if(.., is_over);
        self.changes.extend(cleared.map(|own| Line::Alarm { active: false, alarm: own.at(now) }));
        for alarm in conditions {
            match self.active.iter_mut().find(|own| own.alarm.is_same(&alarm)) {
                Some(own) => own.alarm = alarm,
                None => self.raise(alarm, now, None),
            }
        }
    }

    pub(crate) fn list(&self, now: Instant) -> Vec<Alarm> {
        self.active.iter().map(|own| own.at(now)).collect()
    }

    fn raise(&mut self, alarm: Alarm, raised: Instant, last: Option<Instant>) {
        self.changes.push(Line::Alarm { active: true, alarm: alarm.clone() });
        self.active.push(Active { alarm, raised, last });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(alarms: &mut Alarms) -> Vec<String> {
        let brief = |line| match line {
            Line::Alarm { active, alarm } => format!("{} {active} {}", alarm.name, alarm.count),
            other => panic!("{other}"),
        };
        alarms.changes.drain(..).map(brief).collect()
    }

    #[test]
    fn an_alarm_is_logged_once_each_way() {
        let (mut alarms, start) = (Alarms::new(Duration::from_secs(10)), Instant::now());
        let at = |secs| start + Duration::from_secs(secs);
        for second in 0..100 {
            alarms.happened(Alarm::refusal(Reason::BadSeal, "eth0", "link into a"), at(second));
            alarms
                .review(vec![Alarm::of(Condition::Holdover, "", format!("{second}"))], at(second));
        }
        assert_eq!(logged(&mut alarms), ["bad-seal true 1", "holdover true 1"]);
        alarms.review(Vec::new(), at(108));
        assert_eq!(logged(&mut alarms), ["holdover false 1"]);
        alarms.review(Vec::new(), at(109));
        assert_eq!(logged(&mut alarms), ["bad-seal false 100"]);
        assert_eq!(alarms.list(at(109)), []);
    }

    #[test]
    fn ever_new_refusals_fill_no_table_and_hide_no_condition() {
        let (mut alarms, now) = (Alarms::new(Duration::from_secs(10)), Instant::now());
        for n in 0..1000 {
            alarms.happened(Alarm::refusal(Reason::BadSeal, "eth0", &n.to_string()), now);
        }
        alarms.review(vec![Alarm::of(Condition::Holdover, "", "")], now);
        let list = alarms.list(now);
        let rest =
            Vec::from_iter(list[MAX_PASSING..].iter().map(|alarm| (&*alarm.name, alarm.count)));
        assert_eq!(rest, [("many-alarms", 936), ("holdover", 1)]);
    }
}
