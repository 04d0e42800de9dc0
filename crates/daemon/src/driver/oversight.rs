//! The driver's part in what is not timing: rosters and keys, alarms, evidence and systemd.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use vouchtime_clock::{Credentials, Event};
use vouchtime_wire::{Master, Reading};

use super::Driver;
use crate::alarm::Condition;
use crate::enrolment::News;
use crate::evidence::Evidence;
use crate::status::{Monitor, Present};
use crate::{Enrolment, Line, Report};

pub(crate) struct Oversight {
    pub(crate) monitor: Monitor,
    pub(crate) evidence: Option<Evidence>,
    /// With the credentials that the node has been given.
    pub(crate) enrolment: Option<(Enrolment, Credentials)>,
    /// How often systemd is to hear from us, and when next.
    watchdog: Option<(Duration, Instant)>,
}

impl Oversight {
    pub(crate) fn new(mut monitor: Monitor, enrolment: Option<(Enrolment, Credentials)>) -> Self {
        monitor.keys.missing_key =
            enrolment.as_ref().and_then(|(enrolment, _)| enrolment.missing_key());
        let watchdog = sd_notify::watchdog_enabled().map(|limit| (limit / 4, Instant::now()));
        Self { monitor, evidence: None, enrolment, watchdog }
    }
}

/// Without systemd there is nobody to tell, and with it a lost message is its to notice.
pub(super) fn notify(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(states);
}

impl Driver<'_> {
    pub(super) fn record(&mut self, event: &Event) {
        let Some(line) = Line::of(event, |port| self.labels[port].clone()) else {
            return;
        };
        let Oversight { monitor, evidence, .. } = &mut self.oversight;
        if let (Some(count), Some(evidence), Line::Rejected { reason, blame, port, .. }) =
            (monitor.observe(event, &line), evidence, &line)
        {
            let index = match event {
                Event::Rejected { port, .. } if *port < self.ports.len() => Some(*port),
                _ => None,
            };
            evidence.refused(index, port, reason.as_str(), blame, count);
        }
        self.output.report(line);
        self.log_alarms();
    }

    fn log_alarms(&mut self) {
        self.oversight.monitor.alarms.changes.drain(..).for_each(|line| self.output.print(&line));
    }

    pub(super) fn reloaded(&mut self, News { result, warnings }: News) {
        warnings.into_iter().for_each(|warning| self.output.warn(warning));
        let refusal =
            result.as_ref().err().map(|why| format!("The current roster stays, because {why}."));
        self.oversight.monitor.set(Condition::RosterRefused, refusal);
        if let (Ok(new), Some((enrolment, _))) = (result, &mut self.oversight.enrolment) {
            self.oversight.monitor.keys.missing_key = new.missing_key();
            *enrolment = new;
        }
        let now = self.now();
        self.oversee(now);
    }

    /// Call it several times a second.
    pub(super) fn oversee(&mut self, now: Reading) {
        self.change_credentials(now);
        let Oversight { monitor, evidence, enrolment, watchdog } = &mut self.oversight;
        monitor.set(Condition::EvidenceLost, evidence.as_ref().and_then(Evidence::failure));
        monitor.set(
            Condition::NotSteering,
            self.permit
                .warning
                .clone()
                .or(self.feed_failure.clone().filter(|_| self.permit.feeds_chrony)),
        );
        let site_time = self.node.site_time(now.local);
        let present = Present {
            status: self.node.status(now),
            enrolment: enrolment
                .as_ref()
                .map(|(enrolment, credentials)| (enrolment, &*credentials.member)),
            date: site_time.unwrap_or(host_date(now)),
            is_site_time: site_time.is_some(),
        };
        monitor.review(&present);
        if let Some((interval, due)) = watchdog.as_mut().filter(|(_, due)| *due <= Instant::now()) {
            *due = Instant::now() + *interval;
            notify(&[
                NotifyState::Watchdog,
                NotifyState::Status(monitor.state(present.status.as_ref())),
            ]);
        }
        self.log_alarms();
    }

    /// Gives the node a new roster at once, and a new key when the site's time has come for it.
    fn change_credentials(&mut self, now: Reading) {
        let Some((enrolment, current)) = &mut self.oversight.enrolment else { return };
        let has_new_roster = enrolment.roster().version() != current.roster.version();
        let Some(time) = self.node.site_time(now.local).or(has_new_roster.then(|| host_date(now)))
        else {
            return;
        };
        let best = enrolment.credentials(time);
        if has_new_roster || best.member.signer != current.member.signer {
            self.output.print(&Line::Enrolled {
                roster_version: best.roster.version(),
                key_generation: best.member.signer.generation,
            });
            current.clone_from(&best);
            self.node.handle_credentials(now, best);
        }
    }

    pub(super) fn report(&mut self) -> Report {
        let now = self.now();
        self.oversee(now);
        let enrolment = self
            .oversight
            .enrolment
            .as_ref()
            .map(|(enrolment, credentials)| (enrolment, &*credentials.member));
        let steer = self.steering.name(&self.permit, self.clock.leader().is_some());
        let timestamps =
            self.ports.iter().map(|port| port.timestamps().map(|kind| kind.to_string()));
        let report = self.oversight.monitor.report(
            self.node.status(now).as_ref(),
            enrolment,
            steer.to_string(),
            timestamps.chain(std::iter::repeat(None)),
        );
        Report { ntp: self.ntp.report(), ..report }
    }
}

/// Near enough to judge keys by, until a grandmaster has answered.
pub(crate) fn host_date(now: Reading) -> vouchtime_wire::Instant<Master> {
    vouchtime_wire::Instant::at(now.wall.since_epoch())
}
