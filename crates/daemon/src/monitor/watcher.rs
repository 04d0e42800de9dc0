//! Takes in the node's events, and raises and clears the alarms that follow from them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use vouchtime_auth::{Name, Reason, Rejection, Role};
use vouchtime_clock::{
    Credentials, Event, LinkFault, Node, Notice, PortState, Quality, Settings, TimeSource,
};
use vouchtime_service::alarm::Alarms;
use vouchtime_service::enrolment::{Enrolment, Reloaded};
use vouchtime_wire::{Reading, Span, Wall};

use super::keys::Keys;
use super::links::{Fault, Redundancy};
use super::refusals::{Place, follows_from, merge_link};
use super::second_opinion::{Answer, SecondOpinions};
use super::state::{State, cause};
use crate::alarm::{Alarm, Condition, Kind};
use crate::header::Header;
use crate::output::{CrossCheck, Line, Sample};
use crate::port::Port;
use crate::schema::values::Mode;

/// A refusal's alarm is cleared after this long without it, or three of the longest interval.
const QUIET: Duration = Duration::from_secs(10);
/// A node may lack time for this long after its start before that is an alarm.
const START: Duration = Duration::from_secs(30);
/// And a transparent clock for this long at any time, as while a standby takes over.
const GAP: Duration = Duration::from_secs(10);

/// And the second half of a boundary clock may lack the first one's time for this long.
const HANDOVER_GAP: Duration = Duration::from_secs(3);

pub(crate) struct Monitor {
    pub(super) name: Name,
    pub(super) role: Role,
    pub(super) mode: Mode,
    is_boundary: bool,
    has_source: bool,
    /// When a boundary clock's second half last had the time of the first.
    pub(crate) handed_over: Option<Instant>,
    bad_sources: usize,
    leap_expiry: Option<vouchtime_wire::Instant<Wall>>,
    pub(super) started: Instant,
    pub(super) alarms: Alarms<Kind>,
    /// Absent in plain PTP.
    pub(super) keys: Option<Keys>,
    pub(super) opinions: SecondOpinions,
    pub(super) places: Vec<Place>,
    second_network: Place,
    pub(super) ports: Vec<PortState>,
    /// What is amiss with the links, whether or not that is an alarm yet.
    faults: Vec<Alarm>,
    redundancy: Redundancy,
    /// The ports that a foreign grandmaster keeps from serving.
    kept_out: BTreeSet<usize>,
    pub(super) sample: Option<Sample>,
    /// The last Follow_Up sent shows that time passes until then.
    passing_until: Instant,
    pub(super) samples: u64,
    pub(super) steps: u64,
    pub(super) follow_ups_sent: u64,
    pub(super) rejected: BTreeMap<Reason, u64>,
}

impl Monitor {
    /// `keys` is the node's enrolment, with the credentials that it starts with.
    pub(crate) fn new(
        settings: &Settings,
        mode: Mode,
        labels: Vec<String>,
        keys: Option<(Enrolment, Credentials)>,
    ) -> Self {
        let longest = settings.log_sync_interval.max(settings.log_announce_interval);
        let longest = Span::from_log_secs(longest.max(settings.log_pdelay_interval));
        let started = Instant::now();
        let plain = match &settings.source {
            TimeSource::Ptp(source) => std::slice::from_ref(&**source),
            _ => &settings.plain_ports,
        };
        let place = |(index, label): (usize, String)| {
            let own = index.checked_sub(settings.ports.len()).and_then(|index| plain.get(index));
            Place::new(label, own.unwrap_or(settings))
        };
        let is_downstream = matches!(settings.source, TimeSource::Boundary);
        let lanes = if settings.role == Role::Slave && !settings.is_boundary {
            settings.ports.len()
        } else {
            0
        };
        Self {
            name: settings.name.clone(),
            role: settings.role,
            mode,
            is_boundary: settings.is_boundary,
            has_source: !matches!(settings.source, TimeSource::Free),
            bad_sources: settings.bad_sources.into(),
            handed_over: is_downstream.then_some(started),
            // A boundary clock has the UTC offset from its first site.
            leap_expiry: settings
                .leaps
                .expires()
                .filter(|_| settings.role == Role::Grandmaster && !is_downstream),
            started,
            alarms: Alarms::new(QUIET.max((longest * 3).as_duration())),
            keys: keys.map(|(enrolment, in_use)| Keys::new(enrolment, in_use)),
            opinions: SecondOpinions::new(settings.max_error),
            ports: vec![PortState::Listening; labels.len()],
            places: labels.into_iter().enumerate().map(place).collect(),
            second_network: Place::new("udp".into(), settings),
            faults: Vec::new(),
            redundancy: Redundancy::new(lanes),
            kept_out: BTreeSet::new(),
            sample: None,
            passing_until: started,
            samples: 0,
            steps: 0,
            follow_ups_sent: 0,
            rejected: BTreeMap::new(),
        }
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    pub(crate) fn enrolment(&self) -> Option<&Enrolment> {
        self.keys.as_ref().map(|keys| keys.watch.enrolment())
    }

    /// Whether a lack of time is still only a part of starting.
    pub(crate) fn is_starting(&self) -> bool {
        self.started.elapsed() < START
    }

    /// Counts an incident. Its alarm is cleared once it has not happened for a while.
    pub(crate) fn happened(&mut self, alarm: Alarm) {
        self.alarms.happened(alarm, Instant::now());
    }

    /// A condition holds from now on, with this message, or no longer does.
    pub(crate) fn set(&mut self, condition: impl Into<Kind>, message: Option<String>) {
        self.set_about(condition, "", message);
    }

    pub(crate) fn set_about(
        &mut self,
        condition: impl Into<Kind>,
        subject: &str,
        message: Option<String>,
    ) {
        self.alarms.set(condition, subject, message);
    }

    /// What the node signs with.
    pub(crate) fn credentials(&self) -> Option<&Credentials> {
        self.keys.as_ref().map(|keys| &keys.in_use)
    }

    /// Returns true once, when a grandmaster's leap table has expired.
    pub(crate) fn leap_table_expires(&mut self, now: Reading) -> bool {
        let has_expired = self.leap_expiry.take_if(|expiry| now.wall >= *expiry).is_some();
        // A free-running grandmaster's UTC is a guess in any case.
        if has_expired && self.has_source {
            let message = "The UTC offset is not announced as valid.";
            self.set(Condition::LeapTableExpired, Some(message.into()));
        }
        has_expired
    }

    /// Takes what came of asking an NTS server. Returns the check, if there is one and it counts.
    pub(crate) fn cross_checked(&mut self, server: &str, answer: Answer) -> Option<CrossCheck> {
        self.opinions.take(&mut self.alarms, server, answer)
    }

    pub(crate) fn sent_follow_up(&mut self, Header { domain, log_interval, .. }: Header) {
        self.follow_ups_sent += 1;
        // A signing clock passes other domains on too, but that is not its job.
        if self.mode != Mode::Off && domain != self.second_network.domain {
            return;
        }
        // Some masters state 0x7F, and the power profiles' one a second is then the best guess.
        let log_interval = if (0..=4).contains(&log_interval) { log_interval } else { 0 };
        self.passing_until = Instant::now() + (Span::from_log_secs(log_interval) * 3).as_duration();
    }

    /// Takes an event. Returns its line if it has one, and for a refusal how often its alarm has
    /// had one, or its reason if another alarm explains it.
    pub(crate) fn observe(
        &mut self,
        event: &Event,
        node: &Node,
        now: Reading,
    ) -> Option<(Line, Option<u64>)> {
        if let Event::Notice(Notice::OverMaxGuarantee { guarantee, largest }) = event {
            let message =
                format!("The guarantee comes to {guarantee}, and {largest} costs the most.");
            self.happened(Alarm::new(Condition::MaxGuarantee, "", message));
            return None;
        }
        if let Event::Notice(Notice::MasterSilent { port, address, has_refused }) = event {
            let what = if *has_refused {
                "refuses to grant unicast"
            } else {
                "gives no answer that can be used"
            };
            let subject = format!("{}>{address}", self.places[*port].label);
            self.happened(Alarm::new(
                Condition::MasterSilent,
                &subject,
                format!("The master {address} {what}."),
            ));
            return None;
        }
        let line = Line::in_full(event, |port| self.places[port].label.clone())?;
        let mut count = None;
        match (event, &line) {
            (Event::Rejected { port, rejection }, _) => {
                count = Some(self.refused(node, now, Some(*port), rejection))
            }
            (Event::RejectedDatagram(rejection), _) => {
                count = Some(self.refused(node, now, None, rejection))
            }
            (_, Line::Sample(sample)) => {
                self.sample = Some(sample.clone());
                self.samples += 1;
            }
            (_, Line::Step { .. }) => self.steps += 1,
            (Event::Port { port, state }, _) => self.ports[*port] = *state,
            (Event::Notice(notice), _) => self.notice(notice),
            _ => {}
        }
        Some((line, count))
    }

    fn refused(
        &mut self,
        node: &Node,
        now: Reading,
        port: Option<usize>,
        rejection: &Rejection,
    ) -> u64 {
        let count = *self.rejected.entry(rejection.reason).and_modify(|own| *own += 1).or_insert(1);
        let place = port.map_or(&self.second_network, |port| &self.places[port]);
        let delay = port.and_then(|port| node.health(now, port)?.delay);
        let mut alarm = place.alarm(rejection, node.heard(port, rejection.reason), delay);
        let explains = |cause: &Alarm| follows_from(&alarm, cause, &self.places);
        if self.alarms.iter().chain(&self.faults).any(explains) {
            port.into_iter().for_each(|port| self.places[port].is_fault_urgent = true);
            return count;
        }
        merge_link(&mut self.alarms, &mut alarm, &rejection.blame, Instant::now());
        self.alarms.happened(alarm, Instant::now())
    }

    fn notice(&mut self, notice: &Notice) {
        match *notice {
            Notice::WaitingForForeign { port } => self.kept_out.extend([port]),
            Notice::NoTimestamp { port } => {
                let message = "Event messages come without a timestamp.";
                let alarm = Alarm::new(Condition::NoTimestamps, &self.places[port].label, message);
                self.happened(alarm);
            }
            Notice::ClockJumped => {
                let message = "Something else has moved the clock.";
                self.happened(Alarm::new(Condition::ClockJumped, "", message));
            }
            Notice::PulseUnnamed => {
                let message = "The system clock cannot say which second each pulse begins: no time daemon keeps it, or it is too far from them.";
                self.happened(Alarm::new(Condition::PulseUnnamed, "", message));
            }
            _ => {}
        }
    }

    /// Takes the roster and the keys as they have been read again. Returns the warnings to print.
    pub(crate) fn reloaded(&mut self, files: Reloaded) -> Vec<String> {
        self.keys.as_mut().map(|keys| keys.watch.reloaded(files)).unwrap_or_default()
    }

    /// The credentials that the node is to be given now, if they are not those that it has.
    pub(crate) fn take_credentials(&mut self, node: &Node, now: Reading) -> Option<Credentials> {
        self.keys.as_mut()?.take_change(node, now)
    }

    /// Raises and clears the conditions, and returns the state. Call it several times a second.
    pub(crate) fn review(&mut self, node: &Node, now: Reading, sockets: &[Port]) -> State {
        let state = self.state(node, now);
        let is_starting = self.is_starting();
        for (index, (place, port)) in self.places.iter_mut().zip(sockets).enumerate() {
            place.mtu = port.mtu();
            place.is_authenticated =
                node.health(now, index).is_some_and(|own| own.is_authenticated);
        }
        let mut found = self.review_links(node, now, state, sockets.len());
        self.kept_out.retain(|port| self.ports[*port] == PortState::Listening);
        for port in &self.kept_out {
            let message = "Devices there may depend on a foreign grandmaster.";
            found.push(Alarm::new(Condition::NotServing, &self.places[*port].label, message));
        }
        let is_in_gap = self.role == Role::TransparentClock && self.passing_until.elapsed() < GAP;
        let is_due = |alarm: &Alarm| {
            !(is_starting || is_in_gap) || alarm.kind() != Some(Condition::NoTime.into())
        };
        found.extend(self.shortfall(state, node, now).filter(is_due));
        let is_unverified = self.sample.as_ref().is_some_and(|sample| !sample.verified);
        if self.mode != Mode::Off && self.role == Role::Slave && is_unverified {
            let message = "The time in use has not been verified.";
            found.push(Alarm::new(Condition::UnverifiedTime, "", message));
        }
        // A holdover of its own has class 7, and one that has run out is not traceable.
        let is_lost = |quality: Quality| quality.clock.class == 7 || !quality.is_traceable;
        match self.handed_over {
            // A first site that runs free has no source to lose.
            Some(last) => {
                let is_worse =
                    node.quality().is_some_and(|own| own.error.is_some() && is_lost(own));
                if !is_starting && (is_worse || last.elapsed() > HANDOVER_GAP) {
                    let message = "The upstream half has no time, or none that is traceable.";
                    let mut alarm = Alarm::new(Condition::SourceLost, "", message);
                    alarm.remedy = "Run `vouchtime status` on this boundary clock, and then toward the first grandmaster.".into();
                    found.push(alarm);
                }
            }
            None if self.has_source && !is_starting && node.quality().is_none_or(is_lost) => {
                let message = "The source gives no traceable time.";
                found.push(Alarm::new(Condition::SourceLost, "", message));
            }
            None => {}
        }
        let (voters, needed) =
            (node.status(now).and_then(|own| own.voters), 2 * self.bad_sources + 1);
        if let Some(voters) = voters.filter(|voters| *voters < needed && !is_starting) {
            let message = format!(
                "Independent sources that are heard: {voters}. It takes {needed} to outvote {}.",
                self.bad_sources
            );
            found.push(Alarm::new(Condition::QuorumLost, "", message));
        }
        found.extend(self.keys.iter_mut().flat_map(|keys| keys.alarms(node, now)));
        self.alarms.review(found, Instant::now());
        state
    }

    /// Returns the alarms of the first `count` ports, and clears those that a cause explains.
    fn review_links(
        &mut self,
        node: &Node,
        now: Reading,
        state: State,
        count: usize,
    ) -> Vec<Alarm> {
        let lacks_time = self.role != Role::Grandmaster && state.shortfall(self.role).is_some();
        let (mut found, mut brings_time) = (Vec::new(), Vec::new());
        let follows = self.role != Role::TransparentClock;
        self.faults.clear();
        for port in 0..count {
            let (health, place) = (node.health(now, port), &self.places[port]);
            brings_time.push(health.as_ref().is_some_and(|health| health.brings_time));
            let mut is_urgent = false;
            if self.ports[port] == PortState::Faulty {
                let message =
                    place.mtu.map_or("There is no such interface.", |_| "The port has no link.");
                found.push(Alarm::new(Condition::PortDown, &place.label, message));
            } else if let Some(fault) =
                health.and_then(|own| Fault::of(&place.label, &own, lacks_time, follows))
                && !self.alarms.iter().any(|cause| follows_from(&fault.alarm, cause, &self.places))
            {
                let explains = |alarm: &Alarm| follows_from(alarm, &fault.alarm, &self.places);
                is_urgent = place.is_fault_urgent || self.alarms.iter().any(explains);
                found.extend((fault.is_lasting || is_urgent).then(|| fault.alarm.clone()));
                self.faults.push(fault.alarm);
            }
            self.places[port].is_fault_urgent = is_urgent;
        }
        let causes = Vec::from_iter(self.alarms.iter().chain(&self.faults).cloned());
        let is_explained =
            |alarm: &Alarm| causes.iter().any(|cause| follows_from(alarm, cause, &self.places));
        self.alarms.withdraw(is_explained, Instant::now());
        for port in self.redundancy.review(&brings_time, &self.ports, Instant::now()) {
            let message = "No time comes on this port, so the other has no reserve.";
            found.push(Alarm::new(Condition::RedundancyLost, &self.places[port].label, message));
        }
        found
    }

    /// The alarm or the fault that best explains a lack of time.
    pub(super) fn cause(&self) -> Option<Alarm> {
        cause(&[self.alarms.list(Instant::now()), self.faults.clone()].concat()).cloned()
    }

    /// What keeps the node from its job by its state, with all that is known of why.
    pub(super) fn shortfall(&self, state: State, node: &Node, now: Reading) -> Option<Alarm> {
        let mut alarm = state.shortfall(self.role)?;
        if self.role == Role::Grandmaster || state == State::Locking {
            return Some(alarm);
        }
        let is_silent = |(port, _): &(usize, &Place)| {
            let fault = node.health(now, *port).and_then(|health| health.fault);
            matches!(fault, Some((LinkFault::Silent, _)))
        };
        let silent = Vec::from_iter(
            self.places.iter().enumerate().filter(is_silent).map(|own| &*own.1.label),
        );
        // A clock on the way then refuses the time, so this node sees no refusal of its own.
        let is_orphan = self.enrolment().is_some_and(|own| {
            let members = own.roster().members();
            members.iter().all(|own| own.is_revoked || !own.roles.contains(&Role::Grandmaster))
        });
        if is_orphan {
            alarm.message += " The roster has no grandmaster that is not revoked.";
            alarm.remedy = "Enrol one with `vouchtime site add`.".into();
        }
        if let Some(cause) = self.cause() {
            alarm.remedy = format!("Mend its cause: {cause}.");
        }
        if !silent.is_empty() {
            alarm.message += &format!(" No PTP at all comes on {}.", silent.join(", "));
        }
        Some(alarm)
    }

    /// Each alarm that has been raised (true) or cleared since the last call.
    pub(crate) fn take_changes(&mut self) -> Vec<(bool, Alarm)> {
        self.alarms.take_changes()
    }

    pub(super) fn state(&self, node: &Node, now: Reading) -> State {
        let servo = node.status(now).map(|status| status.state);
        State::of(
            (self.role, self.is_boundary),
            servo,
            &self.ports,
            Instant::now() < self.passing_until,
        )
    }
}
