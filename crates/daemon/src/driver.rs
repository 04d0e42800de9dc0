//! The loop between the kernel and the state machine.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{MissedTickBehavior, interval, sleep};
use vouchtime_clock::{Adjustment, Event, Node, Token};
use vouchtime_linux::{Clock, HostReading, Received, Sender};

use crate::Line;
use crate::output::Output;
use crate::setup::{OpenPort, Ready};
use crate::workers::Workers;

/// Short, so that frames wait in the kernel, where each port has a queue of its own.
const INPUT_QUEUE: usize = 16;
/// The wait after a socket's error, so that a lasting one cannot spin.
const ERROR_PAUSE: Duration = Duration::from_millis(100);
/// How often the output sums up what it has folded.
const OUTPUT_TICK: Duration = Duration::from_millis(250);
/// So many sends in a row without a timestamp mean that the interface takes none.
const UNSTAMPED_LIMIT: u32 = 8;

enum Input {
    Frame(Received),
    Sent(Token, HostReading),
    Error(std::io::Error),
}

struct Egress {
    name: String,
    sender: Rc<Sender<Token>>,
    /// Sends since the last transmit timestamp, and whether they were too many at the last tick.
    unstamped: u32,
    was_unstamped: bool,
}

struct Driver<'a> {
    node: Node,
    clock: Clock,
    ports: Vec<Egress>,
    workers: Workers,
    output: &'a mut Output,
}

pub(crate) async fn run(ready: Ready, warnings: Vec<String>, output: &mut Output) -> Result<()> {
    let Ready { node, clock, ports, report_interval, started } = ready;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (workers, mut results) = Workers::start()?;
    let (inputs, mut queue) = mpsc::channel(INPUT_QUEUE);
    let ports =
        ports.into_iter().enumerate().map(|(index, port)| listen(index, port, &inputs)).collect();
    let mut driver = Driver { node, clock, ports, workers, output };
    let mut tick = interval(OUTPUT_TICK);
    let mut report = interval(report_interval.map_or(OUTPUT_TICK, |every| every.as_duration()));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    report.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Only now, so that whoever waits for this line can count on a clean exit.
    driver.output.print(&started);
    warnings.into_iter().for_each(|warning| driver.output.warn(warning));

    loop {
        let now = driver.clock.now();
        let wait = driver
            .node
            .poll_timeout()
            .map_or(Duration::MAX, |deadline| (deadline - now.local).as_duration());
        if wait.is_zero() {
            driver.node.handle_timeout(now);
            driver.drain()?;
        }
        tokio::select! {
            Some((port, input)) = queue.recv() => driver.input(port, input),
            Some(done) = results.recv() => driver.node.handle_job_done(driver.clock.now(), done),
            () = sleep(wait) => {}
            _ = tick.tick() => driver.tick(),
            _ = report.tick(), if report_interval.is_some() => {
                let host = HostReading::now();
                driver.output.print(&Line::clock(host, driver.clock.at(host)));
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        driver.drain()?;
    }
    driver.node.handle_stop(driver.clock.now());
    driver.drain()
}

/// Starts the two tasks that feed a port's frames and transmit timestamps into the queue. They wait
/// their turn for it, so a flooded port cannot starve another.
fn listen(index: usize, port: OpenPort, inputs: &mpsc::Sender<(usize, Input)>) -> Egress {
    let (mut receiver, sender) = (port.receiver, Rc::new(port.sender));
    let stamps = sender.clone();
    spawn_local(pump(index, inputs.clone(), async move || {
        receiver.receive().await.map(Input::Frame)
    }));
    spawn_local(pump(index, inputs.clone(), async move || {
        stamps.timestamp().await.map(|(token, at)| Input::Sent(token, at))
    }));
    Egress { name: port.name, sender, unstamped: 0, was_unstamped: false }
}

async fn pump(
    port: usize,
    inputs: mpsc::Sender<(usize, Input)>,
    mut next: impl AsyncFnMut() -> std::io::Result<Input>,
) {
    loop {
        let input = next().await.unwrap_or_else(Input::Error);
        let failed = matches!(input, Input::Error(_));
        if inputs.send((port, input)).await.is_err() {
            return;
        }
        if failed {
            sleep(ERROR_PAUSE).await;
        }
    }
}

impl Driver<'_> {
    fn input(&mut self, port: usize, input: Input) {
        let now = self.clock.now();
        match input {
            Input::Frame(Received { frame, timestamp }) => {
                self.node.handle_frame(now, port, &frame, timestamp.map(|at| self.clock.at(at)));
            }
            Input::Sent(token, at) => {
                self.ports[port].unstamped = 0;
                self.node.handle_tx_timestamp(now, token, self.clock.at(at));
            }
            Input::Error(error) => {
                self.output.warn(format!("cannot receive on {}: {error}", self.ports[port].name))
            }
        }
    }

    /// Frames first: a Sync is waiting in that queue.
    fn drain(&mut self) -> Result<()> {
        while let Some(transmit) = self.node.poll_transmit() {
            let (port, wants_stamp) = (&mut self.ports[transmit.port], transmit.token.is_some());
            match port.sender.send(&transmit.frame, transmit.token) {
                Ok(()) => port.unstamped = port.unstamped.saturating_add(wants_stamp.into()),
                Err(error) => self.output.warn(format!("cannot send on {}: {error}", port.name)),
            }
        }
        while let Some(job) = self.node.poll_job() {
            self.workers.submit(job)?;
        }
        while let Some(event) = self.node.poll_event() {
            match event {
                Event::Adjust(Adjustment::Step(by)) => {
                    self.clock.step(by).context("cannot step the clock")?
                }
                Event::Adjust(Adjustment::Frequency(to)) => {
                    self.clock.set_frequency(to).context("cannot slew the clock")?
                }
                _ => {}
            }
            if let Some(line) = Line::of(&event, |port| self.ports[port].name.clone()) {
                self.output.report(line);
            }
        }
        Ok(())
    }

    /// It takes two ticks to warn, so that a burst of sends whose timestamps are still queued is not mistaken.
    fn tick(&mut self) {
        for port in &mut self.ports {
            if std::mem::replace(&mut port.was_unstamped, port.unstamped >= UNSTAMPED_LIMIT)
                && port.was_unstamped
            {
                let name = &port.name;
                self.output.warn(format!("{name} gives no transmit timestamps: `ethtool -T {name}` must list software-transmit"));
            }
        }
        self.output.tick();
    }
}
