//! Keeps count of what the node says, and works out its alarms and its report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use vouchtime_auth::{Member, Name, Reason, Role};
use vouchtime_clock::{Event, Notice, PortState, Quality, Settings, State, Status, TimeSource};
use vouchtime_wire::{Master, Span};

use super::keys::KeyWatch;
use super::{PortReport, Report, pmu_time_quality, smp_synch};
use crate::alarm::{Alarms, Condition};
use crate::config::Mode;
use crate::output::bound;
use crate::{Alarm, CrossCheck, Enrolment, Line, Sample};

/// A refusal's alarm is cleared after this long without it, or three of the longest interval.
const QUIET: Duration = Duration::from_secs(10);
/// A node may lack time for this long after its start before that is an alarm.
const START: Duration = Duration::from_secs(30);
/// What only the driver can find out.
pub(crate) struct Present<'a> {
    pub(crate) status: Option<Status>,
    /// With the key in use.
    pub(crate) enrolment: Option<(&'a Enrolment, &'a Member)>,
    /// What keys are judged by: the site's time, or else the host's.
    pub(crate) date: vouchtime_wire::Instant<Master>,
    pub(crate) is_site_time: bool,
}

pub(crate) struct Monitor {
    pub(crate) alarms: Alarms,
    /// Conditions that the driver sets and clears, with their messages.
    standing: Vec<Alarm>,
    /// The latest of each server.
    cross_checks: BTreeMap<String, CrossCheck>,
    name: Name,
    role: Role,
    mode: Mode,
    has_source: bool,
    started: Instant,
    ports: Vec<(String, PortState)>,
    /// The ports that a foreign grandmaster keeps from serving.
    kept_out: BTreeSet<usize>,
    sample: Option<Sample>,
    quality: Option<Quality>,
    /// The last Follow_Up sent shows that time passes until then.
    passing_until: Instant,
    pub(crate) keys: KeyWatch,
    samples: u64,
    steps: u64,
    follow_ups_sent: u64,
    rejected: BTreeMap<Reason, u64>,
}

impl Monitor {
    pub(crate) fn new(settings: &Settings, mode: Mode, ports: &[String]) -> Self {
        let longest = settings
            .log_sync_interval
            .max(settings.log_announce_interval)
            .max(settings.log_pdelay_interval);
        let started = Instant::now();
        Self {
            alarms: Alarms::new(QUIET.max((Span::from_log_secs(longest) * 3).as_duration())),
            standing: Vec::new(),
            cross_checks: BTreeMap::new(),
            name: settings.name.clone(),
            role: settings.role,
            mode,
            has_source: !matches!(settings.source, TimeSource::Free),
            started,
            ports: ports.iter().map(|port| (port.clone(), PortState::Listening)).collect(),
            kept_out: BTreeSet::new(),
            sample: None,
            quality: None,
            passing_until: started,
            keys: KeyWatch::default(),
            samples: 0,
            steps: 0,
            follow_ups_sent: 0,
            rejected: BTreeMap::new(),
        }
    }

    pub(crate) fn has_source(&self) -> bool {
        self.has_source
    }

    /// Whether a lack of time is still only a part of starting.
    pub(crate) fn is_starting(&self) -> bool {
        self.started.elapsed() < START
    }

    /// Something has happened that is over once it has not for a while.
    pub(crate) fn happened(&mut self, condition: Condition, subject: &str, message: String) {
        self.alarms.happened(Alarm::of(condition, subject, message), Instant::now());
    }

    /// A condition holds from now on, with this message, or no longer does.
    pub(crate) fn set(&mut self, condition: Condition, message: Option<String>) {
        self.set_about(condition, "", message);
    }

    pub(crate) fn set_about(
        &mut self,
        condition: Condition,
        subject: &str,
        message: Option<String>,
    ) {
        self.standing.retain(|own| own.name != condition.as_str() || own.subject != subject);
        self.standing.extend(message.map(|message| Alarm::of(condition, subject, message)));
    }

    /// Takes a check in, unless it agrees only by being vague. Anyone can make it so, by delay.
    pub(crate) fn cross_check(&mut self, check: &CrossCheck, max_error_ns: i64) -> bool {
        let standing = self.cross_checks.get(&check.server).filter(|last| !last.agrees);
        let decisive = standing
            .map(|last| last.bound_ns.saturating_mul(2).max(last.offset_ns.saturating_abs() / 2));
        if check.agrees && check.bound_ns > decisive.unwrap_or(i64::MAX).min(max_error_ns) {
            return false;
        }
        self.set_about(
            Condition::NtsDisagrees,
            &check.server,
            (!check.agrees).then(|| format!("Our time is {check}.")),
        );
        self.cross_checks.insert(check.server.clone(), check.clone());
        true
    }

    pub(crate) fn sent_follow_up(&mut self, log_interval: i8) {
        self.follow_ups_sent += 1;
        self.passing_until =
            Instant::now() + (Span::from_log_secs(log_interval.clamp(0, 4)) * 3).as_duration();
    }

    /// Takes an event with its line. For a rejection, returns how often its alarm has had one.
    pub(crate) fn observe(&mut self, event: &Event, line: &Line) -> Option<u64> {
        match (event, line) {
            (_, Line::Rejected { reason, blame, port, .. }) => {
                *self.rejected.entry(*reason).or_default() += 1;
                return Some(
                    self.alarms.happened(Alarm::refusal(*reason, port, blame), Instant::now()),
                );
            }
            (_, Line::Sample(sample)) => {
                (self.sample, self.samples) = (Some(sample.clone()), self.samples + 1)
            }
            (_, Line::Step { .. }) => self.steps += 1,
            (Event::Port { port, state }, _) => self.ports[*port].1 = *state,
            (Event::Quality(quality), _) => self.quality = Some(*quality),
            (Event::Notice(notice), _) => self.notice(notice),
            _ => {}
        }
        None
    }

    fn notice(&mut self, notice: &Notice) {
        let alarm = match *notice {
            Notice::NewerRoster(version) => {
                return self.keys.newest_roster = self.keys.newest_roster.max(version);
            }
            Notice::WaitingForForeign { port } => return self.kept_out.extend([port]),
            Notice::NoTimestamp { port } => Alarm::of(
                Condition::NoTimestamps,
                &self.ports[port].0,
                "Event messages come without a timestamp.",
            ),
            Notice::ClockJumped => {
                Alarm::of(Condition::ClockJumped, "", "Something else has moved the clock.")
            }
            Notice::PulseUnnamed => Alarm::of(
                Condition::PulseUnnamed,
                "",
                "The system clock cannot say which second each pulse begins: no time daemon keeps it, or it is too far from them.",
            ),
            _ => return,
        };
        self.alarms.happened(alarm, Instant::now());
    }

    pub(crate) fn review(&mut self, present: &Present<'_>) {
        let mut found: Vec<Alarm> = self.standing.clone();
        let down = self.ports.iter().filter(|(_, state)| *state == PortState::Faulty);
        found.extend(
            down.map(|(port, _)| Alarm::of(Condition::PortDown, port, "The port has no link.")),
        );
        self.kept_out.retain(|port| self.ports[*port].1 == PortState::Listening);
        found.extend(self.kept_out.iter().map(|port| {
            Alarm::of(
                Condition::NotServing,
                &self.ports[*port].0,
                "Devices there may depend on a foreign grandmaster.",
            )
        }));
        let is_starting = self.is_starting();
        found.extend(
            self.shortfall(present.status.as_ref())
                .filter(|alarm| !is_starting || alarm.name != Condition::NoTime.as_str()),
        );
        if self.mode != Mode::Off
            && self.role == Role::Slave
            && self.sample.as_ref().is_some_and(|sample| !sample.verified)
        {
            found.push(Alarm::of(
                Condition::UnverifiedTime,
                "",
                "The time in use has not been verified.",
            ));
        }
        // A holdover of its own has class 7, and one that has run out is not traceable.
        let is_lost = |quality: Quality| quality.clock.class == 7 || !quality.is_traceable;
        if self.has_source && !is_starting && self.quality.is_none_or(is_lost) {
            found.push(Alarm::of(Condition::SourceLost, "", "The source gives no traceable time."));
        }
        if let Some((enrolment, own_key)) = present.enrolment {
            found.extend(self.keys.alarms(enrolment, own_key, present));
        }
        self.alarms.review(found, Instant::now());
    }

    /// What keeps the node from its job, as far as its state alone tells.
    fn shortfall(&self, status: Option<&Status>) -> Option<Alarm> {
        let (condition, message) = match (self.state(status), self.role) {
            ("locked" | "serving" | "standby" | "forwarding", _) => return None,
            ("holdover", _) => {
                (Condition::Holdover, "Time has stopped coming, and the bounds grow.")
            }
            ("unsynchronised", _) => (
                Condition::Unsynchronised,
                "The clock may be wrong by more than security.max-error.",
            ),
            ("locking", _) => {
                (Condition::NoTime, "Time is coming, and the clock is not yet brought to it.")
            }
            (_, Role::Grandmaster) => {
                (Condition::NoTime, "No port serves yet: each listens first.")
            }
            _ => (Condition::NoTime, "No grandmaster's time is coming."),
        };
        let mut alarm = Alarm::of(condition, "", message);
        if self.role == Role::Grandmaster || self.state(status) == "locking" {
            alarm.remedy = "Wait a few seconds.".into();
        }
        Some(alarm)
    }

    pub(crate) fn state(&self, status: Option<&Status>) -> &'static str {
        let has = |wanted| self.ports.iter().any(|(_, state)| *state == wanted);
        match (status, self.role) {
            (Some(status), _) => status.state.as_str(),
            (_, Role::Grandmaster) if has(PortState::Master) => "serving",
            (_, Role::Grandmaster) if has(PortState::Passive) => "standby",
            (_, Role::TransparentClock) if Instant::now() < self.passing_until => "forwarding",
            _ => "listening",
        }
    }

    pub(crate) fn report(
        &self,
        status: Option<&Status>,
        enrolment: Option<(&Enrolment, &Member)>,
        steer: String,
        timestamps: impl Iterator<Item = Option<String>>,
    ) -> Report {
        let alarms = self.alarms.list(Instant::now());
        let obstacle =
            self.shortfall(status).map(|shortfall| cause(&alarms).cloned().unwrap_or(shortfall));
        let sample = self.sample.as_ref();
        let bounds = status.and_then(|status| status.bounds);
        let (clock_class, source_error_ns) =
            match self.quality.filter(|_| self.role == Role::Grandmaster) {
                Some(quality) => (Some(quality.clock.class), quality.error.map(bound)),
                None => (
                    sample.map(|sample| sample.clock_class),
                    sample.and_then(|sample| sample.source_error_ns),
                ),
            };
        let is_in_step =
            status.is_some_and(|status| matches!(status.state, State::Locked | State::Holdover));
        let total = bounds
            .zip(source_error_ns)
            .map(|(bounds, source)| bound(bounds.outsider).saturating_add(source));
        let state = self.state(status).into();
        let ports = self.ports.iter().zip(timestamps);
        Report {
            ok: obstacle.is_none() && alarms.is_empty(),
            name: self.name.clone(),
            role: self.role,
            mode: self.mode,
            steer,
            state,
            uptime_ms: self.started.elapsed().as_millis() as u64,
            grandmaster: status.and_then(|status| status.grandmaster.clone()),
            offset_ns: sample.map(|sample| sample.offset_ns),
            verified: sample.is_some_and(|sample| sample.verified),
            bound_ns: bounds.map(|bounds| bound(bounds.outsider)),
            insider_bound_ns: bounds.map(|bounds| bound(bounds.insider)),
            unvouched_ns: sample.and_then(|sample| sample.unvouched_ns),
            clock_class,
            source_error_ns,
            smp_synch: status.map(|status| smp_synch(status.state, clock_class.unwrap_or(u8::MAX))),
            pmu_time_quality: status.map(|_| pmu_time_quality(total.filter(|_| is_in_step))),
            path: sample.map(|sample| sample.path.clone()).unwrap_or_default(),
            link_delay_ns: sample.map(|sample| sample.link_delay_ns),
            ports: ports
                .map(|((name, state), timestamps)| PortReport {
                    name: name.clone(),
                    state: *state,
                    timestamps,
                })
                .collect(),
            roster_version: enrolment.map(|(enrolment, _)| enrolment.roster().version()),
            key_generation: enrolment.map(|(_, own)| own.signer.generation),
            key_expires: enrolment
                .and_then(|(enrolment, _)| enrolment.last_key())
                .map(|own| own.validity.end),
            samples: self.samples,
            steps: self.steps,
            follow_ups_sent: self.follow_ups_sent,
            rejected: self
                .rejected
                .iter()
                .map(|(reason, count)| (reason.to_string(), *count))
                .collect(),
            ntp: None,
            cross_checks: self.cross_checks.values().cloned().collect(),
            obstacle,
            alarms,
        }
    }
}

/// The alarm that best explains a lack of time.
fn cause(alarms: &[Alarm]) -> Option<&Alarm> {
    // What merely fails to come is mostly a consequence of something that was refused.
    const SYMPTOMS: [Reason; 6] = [
        Reason::NoFollowUp,
        Reason::NoPeerDelay,
        Reason::NotNeighbour,
        Reason::NoAnnounce,
        Reason::UnknownSession,
        Reason::UnconfirmedSession,
    ];
    let rank = |alarm: &Alarm| match (alarm.name.parse(), alarm.name.parse::<Reason>()) {
        (Ok(Condition::NotServing | Condition::KeyOutOfDate | Condition::NoTimestamps), _) => {
            Some(0)
        }
        (_, Ok(reason)) => Some(1 + u8::from(SYMPTOMS.contains(&reason))),
        (Ok(Condition::PortDown), _) => Some(3),
        _ => None,
    };
    alarms
        .iter()
        .filter_map(|alarm| Some((rank(alarm)?, alarm)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, alarm)| alarm)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_neither_agrees_nor_clears_a_disagreement() {
        let settings = Settings::new(Role::Slave, "a".parse().unwrap(), Vec::new());
        let mut monitor = Monitor::new(&settings, Mode::Off, &[]);
        let mut check = |offset_ns: i64, bound_ns| {
            let check = CrossCheck {
                server: "b".into(),
                offset_ns,
                bound_ns,
                agrees: offset_ns.abs() <= bound_ns,
            };
            (monitor.cross_check(&check, 1_000), monitor.standing.len())
        };
        let results = [check(0, 1_001), check(500, 10), check(250, 260), check(5, 30)];
        assert_eq!(results, [(false, 0), (true, 1), (false, 1), (true, 0)]);
    }

    #[test]
    fn the_obstacle_is_the_cause_and_not_what_follows_from_it() {
        let alarms = [
            Alarm::of(Condition::Holdover, "", ""),
            Alarm::refusal(Reason::NoPeerDelay, "eth0", ""),
            Alarm::refusal(Reason::OtherSite, "eth0", ""),
        ];
        assert_eq!(
            [3, 2, 1].map(|count| cause(&alarms[..count]).map(|alarm| &*alarm.name)),
            [Some("other-site"), Some("no-peer-delay"), None]
        );
    }
}
