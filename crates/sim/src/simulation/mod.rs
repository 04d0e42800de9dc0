//! The event loop.

mod assumptions;
mod build;
mod faults;
mod hardware;
mod queue;
mod second_network;
mod watch;

use std::sync::Arc;
use std::time::{self, Duration};

use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use vouchtime_auth::{Bls, Name, Role, Site, Survey};
use vouchtime_clock::{
    Adjustment, Carrier, Credentials, Datagram, Event, Measurement, Node, Notice, Settings, State,
    Token,
};
use vouchtime_wire::{Instant, Local, Packet, Reading, Span, Wall};

use self::queue::{Happening, Input, Life, Queue, Ticket};
use crate::attack::{Direction, Passing, Tap};
use crate::network::{Wire, exponential, stack_delay};
use crate::oscillator::Oscillator;
use crate::recorder::Recorder;
use crate::scenario::SourcePlan;
use crate::truth::{Reference, Timescales};
use crate::{Outcome, Scenario, nic};

/// Watches a run. Times count from its start.
pub trait Observer {
    /// A node reported something.
    fn event(&mut self, _now: Span, _node: &Name, _event: &Event) {}

    /// A frame reached or left the first slave, at this date.
    fn frame(&mut self, _date: Instant<Wall>, _frame: &[u8]) {}

    /// A node has done a step of its work, which took this much real time.
    #[doc(hidden)]
    fn worked(&mut self, _now: Span, _node: &Name, _step: Step, _took: Duration) {}

    /// A slave has had a sample, whose time is wrong by this much.
    #[doc(hidden)]
    fn sampled(&mut self, _now: Span, _sample: &Measurement, _error: Span) {}

    /// A frame will take this long on a link.
    #[doc(hidden)]
    fn crossing(&mut self, _link: usize, _frame: &[u8], _takes: Span) {}

    /// Time has passed, and the first slave's clock is wrong by this much. False ends the run.
    fn tick(&mut self, _now: Span, _true_error: Span) -> bool {
        true
    }
}

impl Observer for () {}

/// What a node is given to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Step {
    /// A frame with this messageType.
    Frame(u8),
    /// A datagram.
    Datagram,
    /// A transmit timestamp.
    Timestamp,
    /// Its timer.
    Timeout,
    /// A job that a frame or a sample waits for, or its result.
    Job,
    /// A job of the watchdog's.
    Watchdog,
}

struct Host {
    settings: Settings,
    credentials: Option<Credentials>,
    oscillator: Oscillator,
    /// None while it is stopped.
    node: Option<Node>,
    life: u32,
    timer: Option<(Instant<Local>, Ticket)>,
    /// A daemon sees its inputs in order.
    busy_until: Span,
    paused_until: Span,
    /// A slave's: the time that its latest sample came from, and when that was.
    reference: Option<(Reference, Span)>,
    /// A grandmaster's, if its host keeps the time.
    has_source: bool,
    is_jammed: bool,
    /// A fault has stepped its clock, as a time daemon does when it starts to keep it.
    has_been_set: bool,
    /// Its driver hands in no earlier timestamp, since its last seam.
    valid_since: Option<Instant<Local>>,
    /// A boundary clock's: each source error that a released slave may still rely on, with its timescale
    /// and until when.
    promises: Vec<(Span, u64, Span)>,
}

struct Link {
    /// Downward, then upward.
    wires: [Wire; 2],
    carrier: Carrier,
    is_cut: bool,
    /// Each tap's index, and the place that this link has for it.
    taps: Vec<(usize, usize)>,
}

/// One run of a scenario.
pub struct Simulation {
    scenario: Scenario,
    now: Span,
    queue: Queue,
    hosts: Vec<Host>,
    links: Vec<Link>,
    /// Each with its links, by place.
    taps: Vec<(Vec<usize>, Box<dyn Tap>)>,
    timescales: Timescales,
    bls: Arc<dyn Bls + Send + Sync>,
    sites: Vec<Site>,
    survey: Survey,
    rng: ChaCha20Rng,
    recorder: Recorder,
}

impl Simulation {
    /// Puts a tap into links, counted in the scenario's order. The first is its place 0.
    pub fn add_tap(&mut self, links: Vec<usize>, tap: Box<dyn Tap>) {
        links
            .iter()
            .enumerate()
            .for_each(|(place, &link)| self.links[link].taps.push((self.taps.len(), place)));
        self.taps.push((links, tap));
    }

    /// Runs to the end.
    pub fn run(mut self, observer: &mut dyn Observer) -> Outcome {
        for node in 0..self.hosts.len() {
            match self.hosts[node].oscillator.model.starts_within().0 {
                Span::ZERO => self.start(node, observer),
                most => _ = self.queue.push(most.times(self.rng.random()), Happening::Start(node)),
            }
            let first = match self.scenario.topology.nodes[node].source {
                SourcePlan::Host => Happening::Source(node),
                SourcePlan::Pulse => Happening::Pulse(node),
                SourcePlan::Boundary(slave) => Happening::Handover { slave, grandmaster: node },
                SourcePlan::Free | SourcePlan::Ptp => continue,
            };
            self.queue.push(Span::ZERO, first);
        }
        self.queue.push(Span::ZERO, Happening::Look);
        if !self.scenario.file.nts_server.is_empty() {
            self.queue.push(Span::ZERO, Happening::Votes);
        }
        while let Some((at, happening)) =
            self.queue.pop().filter(|(at, _)| *at < self.scenario.duration())
        {
            self.now = at;
            match happening {
                Happening::Departure { from, port, frame, token } => {
                    self.depart(from, port, frame, token, observer)
                }
                Happening::Passage { link, direction, tap, frame } => {
                    self.pass(link, direction, tap, frame, observer)
                }
                Happening::Input(life, input) => self.input(life, input, observer),
                Happening::Delivery(node, input) => self.deliver(node, input),
                Happening::Fault(index) => self.fault(index, observer),
                Happening::Source(node) => self.keep_source(node, observer),
                Happening::Handover { slave, grandmaster } => {
                    self.hand_over(slave, grandmaster, observer)
                }
                Happening::Pulse(node) => self.pulse(node),
                Happening::Edge(node) => self.edge(node, observer),
                Happening::Start(node) => self.start(node, observer),
                Happening::Votes => self.vote(observer),
                Happening::Look => self.look(observer),
            }
        }
        self.finish()
    }

    fn finish(mut self) -> Outcome {
        let (sum, count) = self.links.iter().flat_map(|link| &link.wires).fold(
            (0.0, 0.0),
            |(sum, count), wire| {
                (sum + wire.jitter.0.as_secs_f64(), count + f64::from(wire.jitter.1))
            },
        );
        self.recorder.outcome.link_jitter_mean = Span::from_secs_f64(sum / count);
        let interval = Span::from_log_secs(
            self.hosts[self.first(Role::Grandmaster)].settings.log_sync_interval,
        );
        let mut syncs = 0.0;
        for host in self.hosts.iter_mut().filter(|host| host.settings.role == Role::Slave) {
            let status =
                host.node.as_ref().and_then(|node| node.status(host.oscillator.now(self.now)));
            self.recorder.outcome.final_states.push((
                host.settings.name.clone(),
                status.map_or(State::Listening, |status| status.state),
            ));
            syncs += (self.scenario.duration() - self.scenario.settle()).as_secs_f64()
                / interval.as_secs_f64();
        }
        self.recorder.finish(&self.scenario, syncs)
    }

    fn first(&self, role: Role) -> usize {
        self.hosts
            .iter()
            .position(|host| host.settings.role == role)
            .expect("a scenario has one of each")
    }

    fn start(&mut self, index: usize, observer: &mut dyn Observer) {
        let (host, rng) = (&mut self.hosts[index], ChaCha20Rng::from_rng(&mut self.rng));
        host.node = Some(Node::new(
            host.settings.clone(),
            host.credentials.clone(),
            rng,
            host.oscillator.now(self.now),
        ));
        (host.life, host.timer) = (host.life + 1, None);
        if host.oscillator.model.has_survey() && self.survey != Survey::default() {
            let survey = self.survey.clone();
            self.tell(index, observer, |node, now| node.handle_survey(now, survey));
        }
        for port in 0..self.scenario.topology.nodes[index].links.len() {
            self.attach(index, port, observer);
        }
    }

    /// Gives a node that runs an input at once.
    fn tell(
        &mut self,
        index: usize,
        observer: &mut dyn Observer,
        input: impl FnOnce(&mut Node, Reading),
    ) {
        let host = &mut self.hosts[index];
        if let Some(node) = &mut host.node {
            input(node, host.oscillator.now(self.now));
            self.drain(index, observer);
        }
    }

    fn input(&mut self, life: Life, input: Input, observer: &mut dyn Observer) {
        let host = &mut self.hosts[life.node];
        if self.now < host.paused_until {
            self.queue.push(host.paused_until, Happening::Input(life, input));
            return;
        }
        let Some(node) = host.node.as_mut().filter(|_| host.life == life.number) else { return };
        let now = host.oscillator.now(self.now);
        let step = match &input {
            Input::Frame { frame, .. } => Step::Frame(
                Packet::decode(frame)
                    .and_then(|frame| frame.payload.first())
                    .map_or(0xf, |first| first & 0xf),
            ),
            Input::Datagram { .. } => Step::Datagram,
            Input::Timestamp(..) => Step::Timestamp,
            Input::Job(_) => Step::Job,
            Input::Timeout => Step::Timeout,
        };
        let began = time::Instant::now();
        match input {
            Input::Frame { received: Some(stamp), .. } if Some(stamp.local) < host.valid_since => {}
            Input::Frame { port, frame, received } => {
                node.handle_frame(now, port, &frame, received)
            }
            Input::Datagram { from, bytes } => node.handle_datagram(now, from, &bytes),
            Input::Timestamp(token, sent) => node.handle_tx_timestamp(now, token, sent),
            Input::Job(done) => node.handle_job_done(now, done),
            Input::Timeout => {
                host.timer = None;
                node.handle_timeout(now);
            }
        }
        // A driver asks for this after every input, so it is part of the cost.
        std::hint::black_box(node.poll_timeout());
        observer.worked(self.now, &host.settings.name, step, began.elapsed());
        if step == Step::Timeout {
            self.look_at_grandmaster(life.node);
        }
        self.drain(life.node, observer);
    }

    /// Does for a node what the daemon's driver does.
    fn drain(&mut self, index: usize, observer: &mut dyn Observer) {
        let host = &mut self.hosts[index];
        let (Some(node), model) = (&mut host.node, host.oscillator.model) else { return };
        let life = Life { node: index, number: host.life };
        while let Some(transmit) = node.poll_transmit() {
            let (link, direction) = self.scenario.topology.outlet(index, transmit.port);
            let ready = self.now
                + model.latency().0 / 2
                + exponential(model.latency().0 / 2, &mut self.rng);
            let at = self.links[link].wires[direction as usize].departure(ready, &mut self.rng);
            self.queue.push(
                at,
                Happening::Departure {
                    from: life,
                    port: transmit.port,
                    frame: transmit.frame,
                    token: transmit.token,
                },
            );
        }
        while let Some(job) = node.poll_job() {
            let (step, began) = (
                if job.is_background() { Step::Watchdog } else { Step::Job },
                time::Instant::now(),
            );
            if step == Step::Watchdog && !model.runs_watchdog() {
                continue;
            }
            let done = job.run(&*self.bls);
            observer.worked(self.now, &host.settings.name, step, began.elapsed());
            self.queue
                .push(self.now + model.job_time().0, Happening::Input(life, Input::Job(done)));
        }
        self.timescales.note(index, node, host.oscillator.local(self.now), self.now);
        let deadline = node.poll_timeout();
        if deadline != host.timer.map(|(deadline, _)| deadline) {
            host.timer.into_iter().for_each(|(_, ticket)| self.queue.cancel(ticket));
            host.timer = deadline.map(|deadline| {
                let at = host.oscillator.when(deadline, self.now).max(self.now) + Span::nanos(1);
                (deadline, self.queue.push(at, Happening::Input(life, Input::Timeout)))
            });
        }
        let events: Vec<Event> = std::iter::from_fn(|| node.poll_event()).collect();
        let datagrams: Vec<Datagram> = std::iter::from_fn(|| node.poll_datagram()).collect();
        datagrams.into_iter().for_each(|datagram| self.send_datagram(index, datagram));
        let mut has_stepped = false;
        for event in events {
            let host = &mut self.hosts[index];
            observer.event(self.now, &host.settings.name, &event);
            match event {
                Event::Adjust(Adjustment::Step(by)) => {
                    self.recorder.outcome.steps += 1;
                    host.oscillator.step(self.now, by);
                    has_stepped = true;
                }
                Event::Adjust(adjustment) => host.oscillator.adjust(self.now, adjustment),
                Event::Rejected { rejection, .. } | Event::RejectedDatagram(rejection) => {
                    self.recorder.rejected(self.now, &host.settings.name, &rejection)
                }
                Event::Notice(Notice::OverMaxGuarantee { .. }) => {
                    self.recorder.over_max_guarantee(self.now, &host.settings.name)
                }
                Event::Sample(measurement) if host.settings.role == Role::Slave => {
                    self.sample(index, &measurement, observer)
                }
                _ => {}
            }
        }
        if has_stepped && model.hardware_clock() {
            self.seam(index, observer);
        }
    }

    /// Lets a daemon see something once it gets round to it.
    fn deliver(&mut self, index: usize, input: Input) {
        let host = &mut self.hosts[index];
        let latency = host.oscillator.model.latency().0;
        host.busy_until =
            host.busy_until.max(self.now + latency / 2 + exponential(latency / 2, &mut self.rng));
        self.queue.push(
            host.busy_until,
            Happening::Input(Life { node: index, number: host.life }, input),
        );
    }

    fn depart(
        &mut self,
        from: Life,
        port: usize,
        mut frame: Vec<u8>,
        token: Option<Token>,
        observer: &mut dyn Observer,
    ) {
        let oscillator = &mut self.hosts[from.node].oscillator;
        let model = oscillator.model;
        let sent =
            token.as_ref().map(|_| oscillator.timestamp(self.now - model.egress_latency().0));
        let written = sent.map(|sent| sent.local).filter(|_| model.overwrites_events());
        let lateness = nic::transmit(&model, &mut frame, written, &mut self.rng);
        if from.node == self.first(Role::Slave) {
            observer.frame(self.scenario.start() + self.now, &frame);
        }
        if let Some((mut token, sent)) =
            token.zip(sent).filter(|_| self.hosts[from.node].life == from.number)
        {
            if let Some(written) = written.filter(|_| model.knows_of_overwriting()) {
                token.overwritten_with(written.since_epoch());
            }
            match (lateness, Input::Timestamp(token, sent)) {
                (Some(Span::ZERO), input) => self.deliver(from.node, input),
                (Some(late), input) => {
                    self.queue.push(self.now + late, Happening::Input(from, input));
                }
                (None, _) => {}
            }
        }
        let (link, direction) = self.scenario.topology.outlet(from.node, port);
        if self.links[link].is_cut {
            return;
        }
        let stacks = self.scenario.topology.links[link]
            .ends
            .map(|end| stack_delay(&self.hosts[end].oscillator.model, &mut self.rng));
        for at in self.links[link].wires[direction as usize].arrivals(
            self.now + stacks[0] + stacks[1],
            &mut frame,
            &mut self.rng,
        ) {
            observer.crossing(link, &frame, at - self.now);
            self.queue
                .push(at, Happening::Passage { link, direction, tap: 0, frame: frame.clone() });
        }
    }

    fn pass(
        &mut self,
        link: usize,
        direction: Direction,
        tap: usize,
        mut frame: Vec<u8>,
        observer: &mut dyn Observer,
    ) {
        let Some(&(index, place)) = self.links[link].taps.get(tap) else {
            let (node, port) = self.scenario.topology.inlet(link, direction);
            if node == self.first(Role::Slave) {
                observer.frame(self.scenario.start() + self.now, &frame);
            }
            let oscillator = &mut self.hosts[node].oscillator;
            let received = nic::receive(&oscillator.model, &mut frame, &mut self.rng)
                .then(|| oscillator.timestamp(self.now + oscillator.model.ingress_latency().0));
            return self.deliver(node, Input::Frame { port, frame, received });
        };
        let (links, tap) = &mut self.taps[index];
        for Passing { place, direction, after, frame } in
            tap.intercept(self.now, Passing { place, direction, after: Span::ZERO, frame })
        {
            let link = links[place];
            let next = self.links[link]
                .taps
                .iter()
                .position(|(other, _)| *other == index)
                .map_or(0, |own| own + 1);
            self.queue
                .push(self.now + after, Happening::Passage { link, direction, tap: next, frame });
        }
    }
}
