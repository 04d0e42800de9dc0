//! The demo on veth. Every node has a virtual clock over the one real clock, which is how the true
//! error can be known.

use std::future::pending;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use vouchtime_auth::{Blst, Name, Notary, Role, Site, Verifier};
use vouchtime_daemon::Line;
use vouchtime_daemon::config::Config;
use vouchtime_linux::lab::{self, Forbidden};
use vouchtime_linux::{HostReading, Interface, Received, Receiver};
use vouchtime_sim::attack::{Attack, Attacker, Cue, Knowledge, chain};
use vouchtime_wire::Span;

use super::daemons::{Daemons, Plan};
use super::view::View;
use super::{Arguments, LOG_SYNC_INTERVAL, tap};
use crate::capture::Capture;
use crate::site;

const TICK: Duration = Duration::from_millis(50);
/// With `--quick`, an attack lasts this long if the slave refuses nothing;
const QUICK_LENGTH: Span = Span::secs(8);
/// and this much longer once it has.
const QUICK_LINGER: Span = Span::secs(1);
/// With `--quick`, the run ends after so many settled samples since the attack.
const QUICK_SAMPLES: u64 = 8;

/// How far a node's oscillator is off, in ppm: spread over ±60, and never like its neighbour's.
fn drift_ppm(node: usize) -> i64 {
    (node as i64 * 47 + 83) % 121 - 60
}

fn port(name: &Name, side: &str) -> String {
    format!("{name}-{side}")
}

/// The inner result fails if there can be no network here; nothing has been shown then.
pub(super) fn run(
    arguments: &Arguments,
    capture: &mut Option<Capture>,
    view: &mut View,
) -> Result<Result<(), Forbidden>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let nodes = chain(arguments.hops.into());
        let (cables, taps) = wiring(&nodes, arguments.attack());
        if let Err(forbidden) = lab::cable(&cables).await {
            return Ok(Err(forbidden));
        }
        supervise(arguments, &nodes, taps, capture, view).await.map(Ok)
    })
}

/// The veth pairs, and the attacker's two interfaces at each of its places.
fn wiring(
    nodes: &[(Name, Role)],
    attack: Option<Attack>,
) -> (Vec<(String, String)>, Vec<[String; 2]>) {
    let (mut cables, mut taps) = (Vec::new(), Vec::new());
    for (place, pair) in nodes.windows(2).rev().enumerate() {
        let (upper, lower) = (port(&pair[0].0, "out"), port(&pair[1].0, "in"));
        if attack.is_some_and(|attack| place <= attack.reach()) {
            let ends = [format!("tap{place}-in"), format!("tap{place}-out")];
            cables.extend([(upper, ends[0].clone()), (ends[1].clone(), lower)]);
            taps.push(ends);
        } else {
            cables.push((upper, lower));
        }
    }
    (cables, taps)
}

fn plans(arguments: &Arguments, nodes: &[(Name, Role)], dir: &Path) -> Vec<Plan> {
    let plan = |(index, (name, role)): (usize, &(Name, Role))| {
        let sides: &[&str] = match role {
            Role::Grandmaster => &["out"],
            Role::TransparentClock => &["in", "out"],
            Role::Slave => &["in"],
        };
        let mut overrides = vec![
            format!("security.mode={}", arguments.mode),
            format!("ptp.log-sync-interval={LOG_SYNC_INTERVAL}"),
        ];
        overrides.extend(arguments.pinned_path().map(|pin| format!("security.{pin}")));
        overrides.extend(arguments.set.iter().cloned());
        // Last, so that nothing can turn the demo on the real clock.
        overrides.extend([
            "clock.steer=virtual".into(),
            format!("clock.virtual.offset={}ms", 137 * index),
            format!("clock.virtual.drift={}ppm", drift_ppm(index)),
        ]);
        if *role != Role::TransparentClock {
            overrides.push("clock.virtual.report-interval=100ms".into());
        }
        let config = dir.join(name.as_str()).join(site::CONFIG_FILE);
        Plan {
            name: name.clone(),
            role: *role,
            config,
            interfaces: sides.iter().map(|side| port(name, side)).collect(),
            overrides,
        }
    };
    nodes.iter().enumerate().map(plan).collect()
}

fn attacker(
    arguments: &Arguments,
    attack: Attack,
    site: &Site,
    config: &Config,
) -> Result<Attacker> {
    let (domain, vlan) = config.domain_and_vlan();
    let verifier = Verifier::new(site.roster.clone(), domain, vlan);
    let notary = |node: usize| Notary {
        scope: verifier.scope(),
        signer: site.roster.members()[node].signer,
        keys: site.keys[node].clone(),
    };
    let insiders =
        (1..=usize::from(arguments.hops)).rev().take(attack.insiders()).map(notary).collect();
    let knowledge = Knowledge { verifier, insiders, bls: Arc::new(Blst) };
    Ok(Attacker::new(
        attack,
        arguments.amount.map(|amount| amount.0),
        knowledge,
        vouchtime_daemon::system_rng()?,
    ))
}

async fn supervise(
    arguments: &Arguments,
    nodes: &[(Name, Role)],
    taps: Vec<[String; 2]>,
    capture: &mut Option<Capture>,
    view: &mut View,
) -> Result<()> {
    // Before there is anything to leave behind.
    let [interrupt, terminate, hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (mut interrupt, mut terminate, mut hangup) = (interrupt?, terminate?, hangup?);
    let dir = tempfile::Builder::new()
        .prefix("vouchtime-demo-")
        .tempdir()
        .context("cannot make a folder for the demo's keys")?;
    let site = site::create(dir.path(), nodes, Span::secs(7 * 86_400))?;
    let (plans, slave) = (plans(arguments, nodes, dir.path()), nodes.len() - 1);
    // A bad --set is reported once here, and not by every daemon.
    let config = Config::load(&plans[slave].config, &plans[slave].overrides)?;

    let start = Instant::now();
    let mut script = Script { arguments, stage: Stage::Before, attacker: None };
    let mut tap_failure = None;
    if let Some(attack) = arguments.attack() {
        let attacker = Arc::new(Mutex::new(attacker(arguments, attack, &site, &config)?));
        tap_failure = Some(tap::spawn(attacker.clone(), taps, start)?);
        script.attacker = Some((attack, attacker));
    }
    let slave_port = Interface::named(&plans[slave].interfaces[0])
        .context("the slave's interface is missing")?;
    let mut sniffer = capture.is_some().then(|| Receiver::sniff(&slave_port)).transpose()?;
    view.begin("veth", arguments.duration.0)?;
    let (mut daemons, mut lines) = Daemons::start(plans)?;

    let (mut tick, mut truth) = (tokio::time::interval(TICK), Truth::default());
    loop {
        tokio::select! {
            Some((node, line)) = lines.recv() => {
                let elapsed = start.elapsed().into();
                view.line(elapsed, &nodes[node].0, &line)?;
                truth.take(node == slave, node == 0, &line).map_or(Ok(()), |error| view.truth(elapsed, error))?;
            }
            received = async { or_never(sniffer.as_mut().map(Receiver::receive)).await } => {
                let Received { frame, timestamp } = received?;
                capture.as_mut().map_or(Ok(()), |capture| capture.write(timestamp.unwrap_or_else(HostReading::now).system, &frame))?;
            }
            failure = or_never(tap_failure.as_mut()) => return failure?.context("the attacker's relay has failed"),
            _ = tick.tick() => {
                daemons.check()?;
                if script.advance(start.elapsed().into(), &mut daemons, view).await? {
                    break;
                }
            }
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            _ = hangup.recv() => break,
        }
    }

    // The daemons' last lines have the counts of what they had folded.
    daemons.stop(0..nodes.len()).await?;
    drop(daemons);
    while let Some((node, line)) = lines.recv().await {
        view.line(start.elapsed().into(), &nodes[node].0, &line)?;
    }
    Ok(())
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

/// Compares the slave's reports of its virtual clock with the grandmaster's.
#[derive(Default)]
struct Truth {
    /// The host's time, and the grandmaster's clock then.
    grandmaster: Option<(Span, Span)>,
}

impl Truth {
    /// The slave's true error, if this line reveals it.
    fn take(&mut self, is_slave: bool, is_grandmaster: bool, line: &Line) -> Option<Span> {
        match *line {
            Line::Clock { host_ns, clock_ns } if is_slave => {
                // Nothing steers the grandmaster's clock, so it can be carried forward exactly.
                let (host, clock) = self.grandmaster?;
                let since = Span::nanos(host_ns) - host;
                return Some(
                    Span::nanos(clock_ns)
                        - (clock + since + since.times(drift_ppm(0) as f64 / 1e6)),
                );
            }
            Line::Clock { host_ns, clock_ns } if is_grandmaster => {
                self.grandmaster = Some((Span::nanos(host_ns), Span::nanos(clock_ns)))
            }
            _ => {}
        }
        None
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Before,
    Attacking { since: Span, until: Span },
    After { samples: u64 },
}

/// When the attack begins and ends, and when the run does.
struct Script<'a> {
    arguments: &'a Arguments,
    stage: Stage,
    attacker: Option<(Attack, Arc<Mutex<Attacker>>)>,
}

impl Script<'_> {
    /// Whether the run is over.
    async fn advance(&mut self, now: Span, daemons: &mut Daemons, view: &mut View) -> Result<bool> {
        let (arguments, quick) = (self.arguments, self.arguments.quick);
        let (earliest, length) =
            if quick { (Span::ZERO, QUICK_LENGTH) } else { arguments.attack_window() };
        match (self.stage, &self.attacker) {
            (Stage::Before, None) => self.stage = Stage::After { samples: 0 },
            (Stage::Before, Some((attack, attacker)))
                if now >= earliest && view.is_settled(now) =>
            {
                self.stage = Stage::Attacking { since: now, until: now + length };
                view.attack(now, *attack, true)?;
                schedule(attacker, now..now + length)?;
                follow(attack.cues().0, daemons).await?;
            }
            (Stage::Attacking { since, until }, Some((attack, attacker))) => {
                let refused =
                    attack.reason().and_then(|reason| view.first_refused(reason)).filter(|_| quick);
                if now >= refused.map_or(until, |at| until.min(at + QUICK_LINGER)) {
                    schedule(attacker, since..now)?;
                    view.attack(now, *attack, false)?;
                    follow(attack.cues().1, daemons).await?;
                    self.stage = Stage::After { samples: view.settled_samples() };
                }
            }
            (Stage::After { samples }, _)
                if quick && view.settled_samples() >= samples + QUICK_SAMPLES =>
            {
                return Ok(true);
            }
            _ => {}
        }
        Ok(now >= arguments.duration.0)
    }
}

fn schedule(attacker: &Mutex<Attacker>, window: std::ops::Range<Span>) -> Result<()> {
    attacker
        .lock()
        .map(|mut attacker| attacker.schedule(window))
        .map_err(|_| anyhow!("the attacker has failed"))
}

async fn follow(cues: &[Cue], daemons: &mut Daemons) -> Result<()> {
    for cue in cues {
        let node = if *cue == Cue::RestartVictim { daemons.plans.len() - 1 } else { 0 };
        daemons.stop([node]).await?;
        if *cue != Cue::StopGrandmaster {
            daemons.spawn(node)?;
        }
    }
    Ok(())
}
