//! Carries each input to the part that it is for, and each of the core's outputs to the part that
//! acts on it. The parts do not call one another, so whatever joins two of them is here.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::net::UdpSocket;
use vouchtime_auth::Survey;
use vouchtime_clock::{Event, PortFacts, Vote};
use vouchtime_linux::{Envelope, HostReading, Link, PhcOpener};
use vouchtime_nts::{Proof, broadcast};
use vouchtime_service::alarm::{Common, Outlets};
use vouchtime_service::enrolment::{Reloaded, Reloader};
use vouchtime_wire::{Endpoint, Reading, Span};

use super::frames::{Frames, Queues};
use super::sieves::Sieves;
use super::site::Site;
use super::timekeeper::Timekeeper;
use crate::alarm::Condition;
use crate::chronicle::Chronicle;
use crate::config::Config;
use crate::evidence::Evidence;
use crate::host_time::ClockBound;
use crate::management::{Management, Query};
use crate::monitor::{Monitor, State};
use crate::ntp::{News, Ntp};
use crate::output::{Line, LogFilter, Output};
use crate::port::{Door, Input, Inputs, Opening, Port, Queue, Resources};
use crate::program::Program;
use crate::status::Report;
use crate::steering::Steering;
use crate::workers::Workers;

pub(super) struct Driver<'a> {
    pub(super) config: &'a Config,
    pub(super) time: Timekeeper,
    pub(super) ports: Vec<Port>,
    pub(super) queues: Queues,
    pub(super) sieves: Sieves,
    pub(super) opener: Option<Rc<PhcOpener>>,
    pub(super) inputs: Inputs,
    /// The socket on the second network.
    pub(super) udp: Option<UdpSocket>,
    pub(super) ntp: Ntp,
    pub(super) workers: Workers,
    pub(super) steering: Steering,
    pub(super) monitor: Monitor,
    pub(super) evidence: Option<Evidence>,
    pub(super) reloader: Reloader,
    /// Absent in plain PTP, as is the next.
    pub(super) site: Option<Site>,
    pub(super) chronicle: Option<Chronicle>,
    pub(super) outlets: Outlets,
    pub(super) log: LogFilter,
    pub(super) output: &'a mut Output,
}

impl Driver<'_> {
    /// Opens the ports, and prints the `started` line, then `lines`, then what the output holds.
    /// What is wrong with a port now is a mistake of the user's, and so ends the daemon.
    pub(super) fn start(&mut self, links: &[Link], mut lines: Vec<Line>) -> Result<()> {
        let (ports, mut with) = self.ports_and_resources();
        ports.iter_mut().try_for_each(|port| port.update(links, &mut with))?;
        drop(with);
        self.review_steering()?;
        self.review_enrolment();
        let started = Line::Starting {
            name: self.monitor.name().clone(),
            role: self.config.program(),
            ports: self.config.port_labels(),
            mode: self.config.file.security.mode,
            policy: self.config.bare_settings().policy,
            steer: self.steering.name(&self.time.clock.read()).to_string(),
        };
        lines.insert(0, started);
        self.output.release_after(&lines);
        self.change_ports(|_, _| Ok(()));
        self.time.hold_over();
        self.drain()
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        self.time.note_time(true);
        let now = self.time.now();
        let state = self.review(now);
        self.keep_history(now, state);
        self.chronicle.iter_mut().for_each(Chronicle::close);
        self.time.tell(|node, now| node.handle_stop(now));
        self.drain()?;
        self.time.adjust(false, |clock| clock.follow(None)).context("cannot slew the clock")
    }

    fn frames(&mut self) -> Frames<'_> {
        let Self { ports, queues, time, monitor, output, .. } = self;
        Frames { ports, queues, time, monitor, output }
    }

    fn ports_and_resources(&mut self) -> (&mut [Port], Resources<'_>) {
        let Self { ports, time: Timekeeper { clock, .. }, inputs, output, .. } = self;
        let may_steer = self.steering.wants_hardware();
        (
            ports,
            Resources {
                clock: clock.get(),
                opener: self.opener.as_deref(),
                may_steer,
                inputs,
                output,
            },
        )
    }

    pub(super) fn input(&mut self, from @ (index, _): Opening, input: Input) {
        let port = &self.ports[index];
        match input {
            _ if from != port.opening() => {}
            Input::Received(inbound, timing, door) => {
                let packet = inbound.packet();
                if door == Door::Common
                    && packet.is_some_and(|own| self.sieves.is_expected(index, own.payload))
                {
                    return;
                }
                let is_ticketed =
                    packet.is_some_and(|own| self.frames().received(index, own, timing));
                if let Some(source) = inbound.source().filter(|_| !is_ticketed) {
                    self.sieves.heard(Some(index), source, door == Door::Common);
                }
                let Some(evidence) = &mut self.evidence else { return };
                evidence.frame(index, &inbound.into_frame());
            }
            Input::Sent(sending, timing) => self.frames().sent(index, sending, timing),
            Input::Error(error) => {
                self.output.warn(format!("cannot receive on {}: {error}", port.plan().label))
            }
        }
    }

    pub(super) fn datagram(&mut self, from: SocketAddr, bytes: &[u8]) {
        self.time.tell(|node, now| node.handle_datagram(now, from, bytes));
        if !self.time.node.was_ticketed() {
            self.sieves.heard(None, Endpoint::Ip(from.ip()), true);
        }
        self.evidence.iter_mut().for_each(|evidence| evidence.datagram(bytes));
    }

    pub(super) fn manage(&mut self, socket: &Management, query: &Query) {
        let facts = Vec::from_iter(self.ports.iter().map(|port| {
            let mut facts = PortFacts::default();
            facts.interface.clone_from(&port.plan().interface);
            facts.address = port.plan().transport.address_on(&port.plan().interface);
            (facts.received, facts.sent) = (port.counts.received, port.counts.sent);
            facts
        }));
        let answers = self.time.tell(|node, now| node.manage(now, &query.message, &facts));
        socket.answer(query, &answers).into_iter().for_each(|warning| self.output.warn(warning));
    }

    pub(super) fn heard_broadcast(&mut self, packet: &[u8], envelope: Envelope) {
        let Some(parts) = broadcast::unwrap(packet) else { return };
        let received =
            self.time.clock.read().at(envelope.received.unwrap_or_else(HostReading::now));
        self.evidence.iter_mut().for_each(|evidence| evidence.datagram(parts.1));
        self.time.tell(|node, now| node.handle_broadcast(now, envelope.from, parts, received));
    }

    pub(super) fn broadcast(&mut self) {
        let packet = self.time.tell(|node, now| self.ntp.broadcast(node, now));
        let Some(packet) = packet else { return };
        self.config.file.ntp.broadcast.0.iter().for_each(|to| self.send_datagram(&packet, *to));
    }

    pub(super) fn ntp_news(&mut self, news: News) {
        let (server, result) = match news {
            News::Warning(message) => return self.output.warn(message),
            News::Checked(server, result) => (server, result),
        };
        self.time.now();
        result.iter().filter(|_| self.config.file.nts.vote).for_each(|own| self.vote(&server, own));
        let Timekeeper { node, clock, .. } = &self.time;
        let result = result.map(|proof| self.ntp.offset(&proof, node, &clock.read()));
        if let Some(check) = self.monitor.cross_checked(&server, result) {
            self.output.print(&Line::CrossCheck(check));
        }
    }

    /// Carries a server's proof to the present on the host's oscillator, and gives it to the quorum.
    fn vote(&mut self, server: &str, proof: &Proof) {
        let (nts, host) = (&self.config.file.nts, HostReading::now());
        let age = host.raw - proof.at.since_epoch();
        let drift = age.abs().times(2.0 * self.config.bare_settings().tolerance);
        let lifetime = nts.interval.0 * 3 + Span::secs(5);
        let mut vote = Vote::new(server, proof.time + age, proof.bound + drift, lifetime);
        vote.group.clone_from(&nts.group);
        self.time.node.handle_vote(self.time.clock.read().at(host), &vote);
    }

    pub(super) fn source_report(&mut self, report: Result<crate::chrony::Tracking>) {
        match report {
            Ok(tracking) => {
                self.ntp.set_chrony(tracking);
                self.time.tell(|node, now| node.handle_source_report(now, tracking.report));
            }
            Err(error) => self.output.warn(format!("{error:#}")),
        }
    }

    pub(super) fn reloaded(&mut self, files: Reloaded) {
        self.monitor.reloaded(files).into_iter().for_each(|warning| self.output.warn(warning));
        self.review_enrolment();
        let now = self.time.now();
        let state = self.review(now);
        self.keep_history(now, state);
        self.site
            .iter_mut()
            .zip(self.monitor.enrolment())
            .for_each(|(site, own)| site.enrolled(own));
    }

    fn review_enrolment(&mut self) {
        let document = self.monitor.enrolment().and_then(|own| own.followed(Survey::KIND));
        self.time.host.restart.iter_mut().for_each(|own| own.set_survey(document));
        let survey = document.map_or(Ok(Survey::default()), Survey::of).unwrap_or_else(|error| {
            self.output.warn(format!("cannot use the survey, so no link gets credit: {error}"));
            Survey::default()
        });
        self.time.tell(|node, now| node.handle_survey(now, survey));
        let is_barred = self.monitor.enrolment().is_some_and(|own| self.ntp.heed(own));
        let is_barred = is_barred && self.config.file.nts.listen.is_some();
        let message = "The roster has revoked this node, so it serves no NTS.";
        self.monitor.set(Condition::NtsStopped, is_barred.then(|| message.into()));
    }

    /// Does what is due, and returns how long it is until more is.
    pub(super) fn catch_up(&mut self) -> Result<Duration> {
        let now = self.time.now();
        let deadline = self.time.node.poll_timeout();
        let wait = deadline.map_or(Duration::MAX, |deadline| (deadline - now.local).as_duration());
        if wait.is_zero() {
            self.time.node.handle_timeout(now);
        }
        self.frames().send_waiting();
        self.drain()?;
        self.sieves.renew(&mut self.time, &mut self.ports, self.output);
        let turn = self.queues.values().filter_map(Queue::deadline).min();
        Ok(turn.map_or(wait, |turn| wait.min(turn.saturating_duration_since(Instant::now()))))
    }

    /// Lets the node get over what has just happened to its clock, before anything is said of it:
    /// it may tell the clock of UTC, step it, and look where that has landed.
    fn settle(&mut self) -> Result<()> {
        for _ in 0..3 {
            if !self.catch_up()?.is_zero() {
                break;
            }
        }
        Ok(())
    }

    /// Carries out all that the node has asked for. Frames go first: a Sync is waiting among them.
    pub(super) fn drain(&mut self) -> Result<()> {
        let Timekeeper { node, clock, .. } = &mut self.time;
        let now = || clock.read().at(HostReading::now());
        self.site.iter_mut().for_each(|site| site.exchange(node, now, &self.reloader));
        while let Some(message) = self.time.node.poll_packet() {
            self.frames().transmit(message);
        }
        while let Some(datagram) = self.time.node.poll_datagram() {
            self.send_datagram(&datagram.bytes, datagram.to);
        }
        while let Some(job) = self.time.node.poll_job() {
            self.workers.submit(job)?;
        }
        self.time.take_incidents().into_iter().for_each(|alarm| self.monitor.happened(alarm));
        while let Some(event) = self.time.node.poll_event() {
            let acted =
                self.time.act_on(&event).and(self.steering.pass_on(&event, &self.time.node));
            self.survive(acted)?;
            self.record(&event);
        }
        Ok(())
    }

    fn send_datagram(&mut self, bytes: &[u8], to: SocketAddr) {
        let Some(socket) = &self.udp else { return };
        if let Err(error) = socket.try_send_to(bytes, to) {
            self.output.warn(format!("cannot send by UDP: {error}"));
        }
    }

    /// A PHC can vanish, and the kernel refuses some dates. Only a lack of permission will last.
    fn survive(&mut self, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::PermissionDenied) {
            return Err(error);
        }
        self.output.warn(format!("{error:#}"));
        Ok(())
    }

    fn record(&mut self, event: &Event) {
        let now = self.time.clock.get().now();
        self.chronicle.iter_mut().for_each(|own| own.event(event));
        if matches!(event, Event::Status(_) | Event::Port { .. }) {
            self.site.iter_mut().for_each(Site::note_news);
        }
        let Some((line, refusals)) = self.monitor.observe(event, &self.time.node, now) else {
            return;
        };
        if let Some((evidence, count)) = self.evidence.as_mut().zip(refusals) {
            let index = match event {
                Event::Rejected { port, .. } if *port < self.ports.len() => Some(*port),
                _ => None,
            };
            evidence.refused(index, &line, count);
        }
        if self.output.is_json() || self.log.admits(&line, Instant::now()) {
            self.output.report(line);
        }
        self.tell_of_alarms();
    }

    fn tell_of_alarms(&mut self) {
        for (active, alarm) in self.monitor.take_changes() {
            self.outlets.send(active, &alarm);
            self.chronicle.iter_mut().for_each(|own| own.alarm(active, &alarm));
            self.site.iter_mut().for_each(Site::note_news);
            self.output.print(&Line::Alarm { active, alarm });
        }
    }

    fn keep_history(&mut self, now: Reading, state: State) {
        let steer = self.steering.name(&self.time.clock.read());
        let enrolled = self.monitor.enrolment().zip(self.monitor.credentials());
        if let Some((chronicle, (enrolment, in_use))) = self.chronicle.as_mut().zip(enrolled) {
            chronicle.tick((&mut self.time.node, now), state.as_str(), (enrolment, in_use, steer));
        }
    }

    fn tell_site(&mut self, now: Reading) {
        if self.site.as_mut().is_some_and(|site| site.tick(&mut self.time.node)) {
            let (report, shares) = (self.standing(now), self.monitor.shares());
            for (site, signer) in self.site.iter_mut().zip(self.monitor.credentials()) {
                site.report((&self.time.node, now), &report, shares.clone(), signer);
            }
        }
    }

    /// Looks after every part, and returns the node's state. Call it several times a second.
    pub(super) fn tick(&mut self) -> Result<State> {
        let trouble = self.time.tick_pulse(&self.ports, self.monitor.is_starting());
        self.monitor.set(Condition::NoPulse, trouble);
        self.sieves.alarms(&self.ports).for_each(|alarm| self.monitor.happened(alarm));
        self.time.clock.get().watch();
        self.change_ports(Port::tick);
        self.time.hold_over();
        self.settle()?;
        let now = self.time.now();
        if !self.config.is_downstream() {
            let kept = self.time.keep_clocks(now);
            self.survive(kept)?;
        }
        if self.config.program() == Program::BoundaryClock
            && self.time.hand_over(!self.config.is_downstream())
        {
            self.monitor.handed_over = Some(Instant::now());
        }
        if self.monitor.leap_table_expires(now) {
            self.output.warn(self.config.leap_table_expired());
        }
        let now = self.time.now();
        self.ntp.publish(&self.time.node, &self.time.clock.read());
        let message = "The grandmaster has no source, or knows no UTC offset, or may be wrong by more than security.max-error.";
        let is_withheld = self.ntp.withholds(&self.time.node, now);
        self.monitor.set(Condition::NtpWithheld, is_withheld.then(|| message.into()));
        let state = self.review(now);
        self.keep_history(now, state);
        self.tell_site(now);
        self.time.note_time(false);
        self.time.tell_programs();
        self.site.iter_mut().for_each(|site| site.tell_gateways(|| self.time.for_gateways()));
        self.output.tick();
        Ok(state)
    }

    /// Lets each port change, and tells the clock and the node what has come of it.
    pub(super) fn change_ports(&mut self, step: impl Fn(&mut Port, &mut Resources) -> Result<()>) {
        let (ports, mut with) = self.ports_and_resources();
        for port in ports.iter_mut() {
            step(port, &mut with).unwrap_or_else(|error| with.output.warn(format!("{error:#}")));
        }
        drop(with);
        self.time.clock.keep_only(self.ports.iter().filter_map(Port::phc).collect());
        self.frames().review_queues();
        let now = self.time.now();
        for (index, port) in self.ports.iter_mut().enumerate() {
            if let Some(attachment) = port.take_change() {
                self.time.node.handle_attachment(now, index, attachment);
            }
        }
        self.time.node.handle_steering(now, self.time.clock.read().is_steerable());
    }

    pub(super) fn review_steering(&mut self) -> Result<()> {
        let Some(permit) = self.steering.review() else { return Ok(()) };
        permit.warning.iter().for_each(|warning| self.output.warn(warning.clone()));
        // Slews end while we may still end them.
        self.time.tell(|node, now| node.handle_steering(now, false));
        self.drain()?;
        self.time.adjust(false, |clock| clock.follow(None)).context("cannot slew the clock")?;
        self.time.clock.get().set_reach(permit.reach);
        self.time.host.moves_system_clock = permit.reach.system;
        self.steering.adopt(permit);
        Ok(())
    }

    /// Brings the node's credentials and the alarms up to date.
    fn review(&mut self, now: Reading) -> State {
        if let Some(new) = self.monitor.take_credentials(&self.time.node, now) {
            let roster_version = new.roster.version();
            let key_generation = new.member.signer.generation;
            self.output.print(&Line::Enrolled { roster_version, key_generation });
            self.time.node.handle_credentials(now, new);
        }
        self.time.take_incidents().into_iter().for_each(|alarm| self.monitor.happened(alarm));
        self.monitor
            .set(Condition::EvidenceLost, self.evidence.as_ref().and_then(Evidence::failure));
        let history = self.chronicle.as_ref().and_then(|own| own.keeper().failure());
        self.monitor.set(Common::HistoryLost, history);
        let programs = self.time.host.programs.as_ref().and_then(ClockBound::trouble);
        self.monitor.set(Condition::NoClockBound, programs.or(self.time.host.unopened.clone()));
        for (outlet, failure) in self.outlets.failures() {
            self.monitor.set_about(Common::AlarmNotSent, outlet, failure);
        }
        self.monitor.set(Condition::NotSteering, self.steering.problem());
        let state = self.monitor.review(&self.time.node, now, &self.ports);
        self.tell_of_alarms();
        state
    }

    pub(super) fn report(&mut self) -> Result<Report> {
        self.settle()?;
        let now = self.time.now();
        self.review(now);
        Ok(self.standing(now))
    }

    fn standing(&self, now: Reading) -> Report {
        let steer = self.steering.name(&self.time.clock.read());
        let report = self.monitor.report(&self.time.node, now, steer, &self.ports);
        let history_head = self.chronicle.as_ref().and_then(|own| own.keeper().head());
        Report { program: self.config.program(), ntp: self.ntp.report(), history_head, ..report }
    }
}
