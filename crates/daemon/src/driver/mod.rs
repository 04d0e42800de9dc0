//! The loop between the kernel and the state machine.

mod clocks;
mod frames;
mod ntp;
mod oversight;
mod pulse;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use sd_notify::NotifyState;
use tokio::net::UdpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::{Interval, MissedTickBehavior, sleep};
use vouchtime_clock::Node;
use vouchtime_linux::{Clock, Envelope, HostReading, Link, PhcOpener, TimedSocket};
use vouchtime_wire::{Instant, Local, Span, Wall};

use self::frames::Waiting;
pub(crate) use self::frames::type_and_interval;
use self::oversight::notify;
pub(crate) use self::oversight::{Oversight, host_date};
use self::pulse::Pulse;
use crate::alarm::Condition;
use crate::enrolment::{News, Reloader};
use crate::ntp::Ntp;
use crate::output::Output;
use crate::port::{Inputs, Port, Queue, Surroundings};
use crate::setup::Ready;
use crate::status::Listeners;
use crate::steering::{Permit, Steering};
use crate::workers::Workers;
use crate::{Line, chrony};

/// Short, so that frames wait in the kernel, where each port has a queue of its own.
const INPUT_QUEUE: usize = 16;
/// How often clocks and ports are looked after, and the output sums up what it has folded.
const TICK: Duration = Duration::from_millis(250);
/// How often the host is searched for another time daemon.
const RIVAL_TICK: Duration = Duration::from_secs(5);

struct Driver<'a> {
    node: Node,
    clock: Clock,
    ports: Vec<Port>,
    /// The event messages of each NIC, by its clock.
    queues: BTreeMap<u32, Queue<Waiting>>,
    opener: Option<PhcOpener>,
    pulse: Option<Pulse>,
    labels: Vec<String>,
    ntp: Ntp,
    second_network: Option<UdpSocket>,
    inputs: Inputs,
    workers: Workers,
    steering: Steering,
    permit: Permit,
    /// Why the last sample did not reach chronyd.
    feed_failure: Option<String>,
    /// The best guess at a clock's error where no bound is proved, and when it was made.
    last_offset: (Span, Instant<Local>),
    leap_expiry: Option<(Instant<Wall>, String)>,
    oversight: Oversight,
    output: &'a mut Output,
}

pub(crate) async fn run(
    ready: Ready,
    opener: Option<PhcOpener>,
    mut links: watch::Receiver<Vec<Link>>,
    mut listeners: Listeners,
    (reloader, mut news): (Reloader, mpsc::Receiver<News>),
    warnings: Vec<String>,
    output: &mut Output,
) -> Result<()> {
    let Ready {
        node,
        clock,
        ports,
        steering,
        chrony,
        second_network,
        leap_expiry,
        report_interval,
        oversight,
        first_lines,
        labels,
        ntp,
        log_broadcast_interval,
        pulse,
        ..
    } = ready;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (workers, mut results) = Workers::start()?;
    let (ntp, mut ntp_news, mut receiver) = ntp.start()?;
    let (inputs, mut queue) = mpsc::channel(INPUT_QUEUE);
    let (reporter, mut reports) = mpsc::channel(1);
    if let Some(address) = chrony {
        tokio::spawn(chrony::poll(address, reporter));
    }
    let ports = ports.into_iter().enumerate().map(|(index, plan)| Port::new(index, plan)).collect();
    let (permit, last_offset) = (Permit::default(), (Span::ZERO, Instant::at(Span::ZERO)));
    let mut driver = Driver {
        node,
        clock,
        ports,
        queues: BTreeMap::new(),
        opener,
        pulse: pulse.map(Pulse::new),
        labels,
        ntp,
        second_network,
        inputs,
        workers,
        steering,
        permit,
        feed_failure: None,
        last_offset,
        leap_expiry,
        oversight,
        output,
    };
    // Only after the signals, so that whoever waits for the first line can count on a clean exit.
    driver.start(first_lines, &links.borrow_and_update(), warnings)?;
    notify(&[NotifyState::Ready]);

    let [mut tick, mut rival_tick, mut report] =
        [TICK, RIVAL_TICK, report_interval.map_or(TICK, Span::as_duration)].map(every);
    let mut broadcast =
        every(Span::from_log_secs(log_broadcast_interval.unwrap_or(0)).as_duration());
    let [mut datagram, mut packet] = [[0; vouchtime_wire::MAX_MESSAGE_LEN]; 2];
    loop {
        let wait = driver.catch_up()?;
        tokio::select! {
            Some((from, input)) = queue.recv() => driver.input(from, input),
            Some(done) = results.recv() => {
                let now = driver.now();
                driver.node.handle_job_done(now, done);
            }
            Ok((length, from)) = receive(driver.second_network.as_ref(), &mut datagram) => {
                let now = driver.now();
                driver.oversight.evidence.iter_mut().for_each(|evidence| evidence.datagram(&datagram[..length]));
                driver.node.handle_datagram(now, from, &datagram[..length]);
            }
            Ok(envelope) = receive_timed(receiver.as_mut(), &mut packet) => {
                driver.heard_broadcast(&packet[..envelope.length], envelope);
            }
            _ = broadcast.tick(), if log_broadcast_interval.is_some() => {
                driver.broadcast(log_broadcast_interval.unwrap_or(0));
            }
            Some(news) = ntp_news.recv() => driver.ntp_news(news),
            () = sleep(wait) => {}
            _ = tick.tick() => driver.tick()?,
            _ = rival_tick.tick() => driver.review_steering()?,
            Ok(()) = links.changed() => {
                let links = links.borrow_and_update().clone();
                driver.change_ports(|port, with| port.update(&links, false, with));
            }
            Some(report) = reports.recv() => match (report, driver.now()) {
                (Ok(report), now) => {
                    driver.ntp.rank.source_stratum = Some(report.stratum);
                    driver.node.handle_source_report(now, report);
                }
                (Err(error), _) => driver.output.warn(format!("{error:#}")),
            },
            _ = report.tick(), if report_interval.is_some() => {
                let host = HostReading::now();
                driver.output.print(&Line::clock(host, driver.clock.at(host)));
            }
            Some(news) = news.recv() => driver.reloaded(news),
            Some(question) = listeners.questions.recv() => {
                driver.settle()?;
                drop(question.send(driver.report()));
            }
            _ = hangup.recv() => reloader.ask(),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        driver.drain()?;
    }
    notify(&[NotifyState::Stopping]);
    let now = driver.now();
    driver.node.handle_stop(now);
    driver.drain()?;
    driver.clock.follow(None).context("cannot slew the clock")
}

async fn receive(socket: Option<&UdpSocket>, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
    socket.ok_or(io::ErrorKind::NotConnected)?.recv_from(buffer).await
}

async fn receive_timed(
    socket: Option<&mut TimedSocket>,
    buffer: &mut [u8],
) -> io::Result<Envelope> {
    socket.ok_or(io::ErrorKind::NotConnected)?.receive(buffer).await
}

fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

impl Driver<'_> {
    /// What is wrong with a port now is a mistake of the user's, and so ends the daemon.
    fn start(
        &mut self,
        mut first_lines: Vec<Line>,
        links: &[Link],
        warnings: Vec<String>,
    ) -> Result<()> {
        self.output.hold();
        warnings.into_iter().for_each(|warning| self.output.warn(warning));
        let mut with = Surroundings {
            clock: &mut self.clock,
            opener: self.opener.as_ref(),
            inputs: &self.inputs,
            output: self.output,
        };
        self.ports.iter_mut().try_for_each(|port| port.update(links, true, &mut with))?;
        self.review_steering()?;
        if let Some(Line::Started { steer, .. }) = first_lines.first_mut() {
            *steer = self.steering.name(&self.permit, self.clock.leader().is_some()).to_string();
        }
        self.output.release_after(&first_lines);
        self.change_ports(|_, _| Ok(()));
        self.drain()
    }

    /// Does what is due, and returns how long it is until more is.
    fn catch_up(&mut self) -> Result<Duration> {
        let now = self.now();
        let wait = self
            .node
            .poll_timeout()
            .map_or(Duration::MAX, |deadline| (deadline - now.local).as_duration());
        if wait.is_zero() {
            self.node.handle_timeout(now);
        }
        self.send_waiting();
        self.drain()?;
        let turn = self.queues.values().filter_map(Queue::deadline).min();
        Ok(turn.map_or(wait, |turn| {
            wait.min(turn.saturating_duration_since(std::time::Instant::now()))
        }))
    }

    /// Lets the node get over what has just happened to its clock, before anything is said of it: it
    /// may tell the clock of UTC, step it, and look where that has landed.
    fn settle(&mut self) -> Result<()> {
        for _ in 0..3 {
            if !self.catch_up()?.is_zero() {
                break;
            }
        }
        Ok(())
    }

    /// Frames first: a Sync is waiting in that queue.
    fn drain(&mut self) -> Result<()> {
        while let Some(transmit) = self.node.poll_transmit() {
            self.transmit(transmit);
        }
        while let Some(datagram) = self.node.poll_datagram() {
            self.send_datagram(&datagram.bytes, datagram.to);
        }
        while let Some(job) = self.node.poll_job() {
            self.workers.submit(job)?;
        }
        while let Some(event) = self.node.poll_event() {
            self.act_on(&event)?;
            self.record(&event);
        }
        Ok(())
    }

    fn send_datagram(&mut self, bytes: &[u8], to: SocketAddr) {
        if let Some(Err(error)) =
            self.second_network.as_ref().map(|socket| socket.try_send_to(bytes, to))
        {
            self.output.warn(format!("cannot send by UDP: {error}"));
        }
    }

    fn tick(&mut self) -> Result<()> {
        self.tend_pulse();
        self.clock.watch();
        self.change_ports(Port::tick);
        self.settle()?;
        let now = self.now();
        self.keep_clocks(now)?;
        if let Some((_, warning)) = self.leap_expiry.take_if(|(expires, _)| now.wall >= *expires) {
            // A free-running grandmaster's UTC is a guess in any case.
            if self.oversight.monitor.has_source() {
                let message = "The UTC offset is not announced as valid.".into();
                self.oversight.monitor.set(Condition::LeapTableExpired, Some(message));
            }
            self.output.warn(warning);
        }
        self.serve_ntp();
        self.oversee(now);
        self.output.tick();
        Ok(())
    }

    /// Lets each port change, and tells the clock and the node what has come of it.
    fn change_ports(
        &mut self,
        mut change: impl FnMut(&mut Port, &mut Surroundings<'_>) -> Result<()>,
    ) {
        let mut changed = Vec::new();
        for (index, port) in self.ports.iter_mut().enumerate() {
            let mut with = Surroundings {
                clock: &mut self.clock,
                opener: self.opener.as_ref(),
                inputs: &self.inputs,
                output: self.output,
            };
            if let Err(error) = change(port, &mut with) {
                self.output.warn(format!("{error:#}"));
            }
            changed.extend(port.take_change().map(|attachment| (index, attachment)));
        }
        for phc in self.clock.hardware() {
            if self.ports.iter().all(|port| port.phc != Some(phc)) {
                self.clock.detach(phc);
            }
        }
        self.review_queues();
        let now = self.now();
        changed
            .into_iter()
            .for_each(|(index, attachment)| self.node.handle_attachment(now, index, attachment));
        self.node.handle_steering(now, self.clock.is_steerable());
    }
}
