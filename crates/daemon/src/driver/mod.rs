//! The loop between the kernel and the state machine. `setup` makes its parts, this module waits
//! for whatever comes next, and `dispatch` deals with that.

mod pulse;

mod shared;

mod timekeeper;

mod frames;

mod sieves;

mod site;

mod setup;

mod dispatch;

mod reconfigure;

use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use vouchtime_linux::sandbox::Kept;
use vouchtime_linux::{Filter, HostReading};
use vouchtime_service::enrolment::Reloader;
use vouchtime_service::supervisor::{Request, Supervisor};
use vouchtime_wire::{MAX_MESSAGE_LEN, Span};

use self::dispatch::Driver;
pub(crate) use self::setup::{Parts, prepare};
use self::sieves::Sieves;
use self::site::Site;
use crate::chronicle::Chronicle;
use crate::chrony;
use crate::config::Config;
use crate::evidence::Evidence;
use crate::host::every;
use crate::ntp::Ntp;
use crate::output::{Line, Output, nearest};
use crate::port::Port;
use crate::schema::values::Steer;
use crate::status::Report;
use crate::workers::Workers;

/// Short, so that frames wait in the kernel, where each port has a queue of its own.
const INPUT_QUEUE: usize = 16;
/// How often clocks and ports are looked after, and the output sums up what it has folded.
const TICK: Duration = Duration::from_millis(250);
/// How often the host is searched for another time daemon.
const RIVAL_TICK: Duration = Duration::from_secs(5);

/// A request for a report.
type Question = oneshot::Sender<Report>;

/// How a node stands to the rest of its daemon.
pub(crate) enum Half {
    /// It speaks for the daemon. It has what that has kept, and the way to ask any second half.
    First(Kept, Option<mpsc::Sender<Question>>),
    /// It is a signed boundary clock's grandmaster, with the first half's questions.
    Second(mpsc::Receiver<Question>),
}

async fn report_of(half: &mpsc::Sender<Question>) -> Option<Report> {
    let (question, answer) = oneshot::channel();
    half.send(question).await.ok()?;
    answer.await.ok()
}

/// Starts the threads, and runs until it is told to stop.
pub(crate) async fn run(
    config: &Config,
    parts: Parts,
    half: Half,
    output: &mut Output,
) -> Result<()> {
    let Parts { mut links, mut listeners, ntp, management, mut claim, mut outlets, .. } = parts;
    let (kept, second, mut questions) = match half {
        Half::First(kept, second) => (Some(kept), second, None),
        Half::Second(questions) => (None, None, Some(questions)),
    };
    let is_first = kept.is_some();
    let notices = ntp.notices.iter().cloned().map(|message| Line::Notice { message, count: 1 });
    let confined = kept
        .map(|own| Line::Confined { capabilities: own.capabilities, landlock: own.has_landlock });
    let first_lines = notices.chain(confined).collect();
    let evidence = Evidence::start(config, parts.monitor.name().clone())?;
    let reloader = Reloader::start(parts.monitor.enrolment().cloned())?;
    let enrolled = parts.monitor.enrolment().zip(parts.monitor.credentials());
    let site = enrolled
        .map(|(own, in_use)| Site::start(config, own, in_use.member.signer.clock, parts.web));
    let chronicle = config
        .history_limit()
        .map(|limit| Chronicle::start(&config.state_folder(), limit, config.bare_settings()));
    outlets.start()?;
    let mut supervisor = Supervisor::new()?;
    let (workers, mut results) = Workers::start()?;
    let (tell, mut ntp_news) = mpsc::channel(32);
    let mut receiver = ntp.receiver;
    let (inputs, mut queue) = mpsc::channel(INPUT_QUEUE);
    let (reporter, mut reports) = mpsc::channel(1);
    if let Some(address) = config.chrony_source() {
        tokio::spawn(chrony::poll(address, reporter));
    }
    let plans = config.port_plans().into_iter().enumerate();
    let ports = config.bare_settings().ports;
    let signed = (0..ports.len()).filter(|&port| config.is_signed() && !ports[port].is_routed);
    let sieves = Sieves::new(signed, parts.udp.as_ref().map(Filter::of_datagrams).transpose()?);
    let mut driver = Driver {
        sieves,
        config,
        time: parts.time,
        ports: plans.map(|(index, plan)| Port::new(index, plan)).collect(),
        queues: Default::default(),
        opener: parts.opener,
        inputs,
        udp: parts.udp,
        ntp: Ntp::start(config, ntp.start, tell, parts.monitor.enrolment())?,
        workers,
        steering: parts.steering,
        monitor: parts.monitor,
        evidence,
        reloader,
        site: site.transpose()?,
        chronicle: chronicle.transpose()?,
        outlets,
        log: Default::default(),
        output,
    };
    driver.start(&links.borrow_and_update(), first_lines)?;
    is_first.then(|| supervisor.ready());

    let clock = &config.file.clock;
    let report_interval = clock.simulated.report_interval.filter(|_| clock.steer == Steer::Virtual);
    let log_broadcast = config.bare_settings().log_broadcast_interval;
    let mut tick = every(TICK);
    let mut rival_tick = every(RIVAL_TICK);
    let mut report = every(report_interval.map_or(TICK, |interval| interval.0.as_duration()));
    let mut broadcast = every(Span::from_log_secs(log_broadcast.unwrap_or(0)).as_duration());
    let [mut datagram, mut packet] = [[0; MAX_MESSAGE_LEN]; 2];
    let mut reread = None;
    loop {
        let wait = driver.catch_up()?;
        let by_udp = async { Some(driver.udp.as_ref()?.recv_from(&mut datagram).await) };
        let heard = async { Some(receiver.as_mut()?.receive(&mut packet).await) };
        let managed = async { management.as_ref().zip(management.as_ref()?.next().await.ok()) };
        let asked = async { questions.as_mut()?.recv().await };
        let errand = async { driver.site.as_mut()?.next_errand().await };
        tokio::select! {
            Some(first) = queue.recv() => {
                // To look at every other source again costs more than most inputs do.
                let more = std::iter::from_fn(|| queue.try_recv().ok());
                for (from, input) in [first].into_iter().chain(more).take(INPUT_QUEUE) {
                    driver.input(from, input);
                    driver.drain()?;
                }
            }
            Some(done) = results.recv() => {
                driver.time.tell(|node, now| node.handle_job_done(now, done));
            }
            Some(Ok((length, from))) = by_udp => driver.datagram(from, &datagram[..length]),
            Some(Ok(envelope)) = heard => {
                driver.heard_broadcast(&packet[..envelope.length], envelope);
            }
            _ = broadcast.tick(), if log_broadcast.is_some() => driver.broadcast(),
            Some(news) = ntp_news.recv() => driver.ntp_news(news),
            () = sleep(wait) => {}
            _ = tick.tick() => {
                let state = driver.tick()?;
                is_first.then(|| supervisor.alive(state.as_str()));
            }
            Some((socket, query)) = managed => driver.manage(socket, &query),
            Some(question) = asked => drop(question.send(driver.report()?)),
            _ = rival_tick.tick() => driver.review_steering()?,
            Ok(()) = links.changed() => {
                let links = links.borrow_and_update().clone();
                driver.change_ports(|port, with| port.update(&links, with));
            }
            Some(report) = reports.recv() => driver.source_report(report),
            _ = report.tick(), if report_interval.is_some() => {
                let host = HostReading::now();
                let clock_ns = nearest(driver.time.clock.read().at(host).wall.since_epoch());
                driver.output.print(&Line::Clock { host_ns: nearest(host.raw), clock_ns });
            }
            Some(files) = driver.reloader.next() => {
                claim.iter_mut().for_each(|claim| drop(claim.renew()));
                driver.reloaded(files);
            }
            Some(errand) = errand => {
                driver.site.iter_mut().zip([errand]).for_each(|(site, own)| site.run(own, &driver.reloader));
            }
            Some(question) = listeners.next() => {
                let downstream = match &second {
                    Some(half) => report_of(half).await,
                    None => None,
                };
                let mut report = driver.report()?;
                report.ok &= second.is_none() || downstream.as_ref().is_some_and(|own| own.ok);
                report.downstream = downstream.map(Box::new);
                drop(question.send(report));
            }
            request = supervisor.next() => match request {
                Request::Reload => driver.reconfigure(&mut reread),
                Request::Stop => return driver.stop(),
            },
        }
        driver.drain()?;
    }
}
