//! What real daemons take of a machine.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use vouchtime_auth::{Name, Role, files};
use vouchtime_linux::lab;
use vouchtime_wire::ClockIdentity;

use crate::chain::Chain;
use crate::compare::PLAIN;
use crate::running::Running;
use crate::site::{Site, use_release_build};

const LENGTH: Duration = Duration::from_secs(60);

fn number(text: Option<&str>) -> Result<u64> {
    text.and_then(|text| text.split_whitespace().next()?.parse().ok()).context("/proc has changed")
}

/// A figure of its status, in kB.
fn memory(process: &Running, label: &str) -> Result<u64> {
    number(fs::read_to_string(format!("/proc/{}/status", process.id()))?.split(label).nth(1))
}

/// A process's resident memory in kB, and the processor time of the threads and children that it has now.
pub(crate) fn usage(process: &Running) -> Result<(u64, Duration)> {
    let folder = format!("/proc/{}", process.id());
    let resident = memory(process, "VmRSS:")?;
    let children = fs::read_to_string(format!("{folder}/task/{}/children", process.id()))?;
    let mut nanos = 0;
    for id in children.split_whitespace().chain([&*process.id().to_string()]) {
        for thread in fs::read_dir(format!("/proc/{id}/task"))? {
            nanos += number(fs::read_to_string(thread?.path().join("schedstat")).ok().as_deref())
                .unwrap_or(0);
        }
    }
    Ok((resident, Duration::from_nanos(nanos)))
}

/// Pins a thread, or with 0 the caller and whatever it then starts.
pub(crate) fn keep_to_core(thread: i32, core: usize) -> Result<()> {
    let mut set = CpuSet::new();
    set.set(core)?;
    sched_setaffinity(Pid::from_raw(thread), &set).context("this needs two cores")
}

pub(crate) fn run() -> Result<()> {
    use_release_build()?;
    lab::enter()?;
    transparent_clocks()?;
    largest_roster()?;
    fastest_rate()
}

fn transparent_clocks() -> Result<()> {
    let mut chains = [
        Chain::start("ours", 1, Some(""))?,
        Chain::start("plain", 1, Some(PLAIN))?,
        Chain::start("theirs", 1, None)?,
    ];
    chains.iter_mut().try_for_each(Chain::wait)?;
    let look = |wait| {
        thread::sleep(wait);
        chains.iter().map(|chain| usage(&chain.nodes[1])).collect::<Result<Vec<(u64, Duration)>>>()
    };
    // By then every window of recent exchanges is full.
    let (before, after) = (look(LENGTH * 2 / 3)?, look(LENGTH)?);
    for (((name, chain), before), after) in
        ["signed", "plain", "ptp4l"].iter().zip(&chains).zip(before).zip(after)
    {
        let private = memory(&chain.nodes[1], "RssAnon:")?;
        let share = (after.1 - before.1).div_duration_f64(LENGTH) * 100.0;
        println!(
            "two-port transparent clock, {name}: {share:.2} % of a core; {} kB resident, and {} kB a minute later, of which {private} kB are no file's",
            before.0, after.0
        );
    }
    Ok(())
}

fn largest_roster() -> Result<()> {
    let idle =
        (0..9_999u64).map(|index| (Name::from(ClockIdentity(index.to_be_bytes())), Role::Slave));
    let nodes: Vec<(Name, Role)> =
        [("pmu1".parse()?, Role::Slave)].into_iter().chain(idle).collect();
    let large = vouchtime_auth::Site::generate(
        &nodes,
        0..u32::MAX.into(),
        &mut <rand::rngs::ChaCha20Rng as rand::SeedableRng>::seed_from_u64(1),
    )?;
    let site = Site::usual()?;
    ["node.key", "authority.pub"]
        .into_iter()
        .try_for_each(|file| fs::remove_file(site.path("pmu1").join(file)))?;
    large.keys[0].store(&site.path("pmu1/node.key"))?;
    large.authority.public().store(&site.path("pmu1/authority.pub"))?;
    files::replace(&site.path("pmu1/roster.toml"), 0o644, &large.roster.to_toml())?;
    let began = Instant::now();
    let mut slave = site.daemon("pmu1", "lo", "")?;
    slave.line_with("started")?;
    println!(
        "a slave with 10,000 roster entries starts in {:.2?}, with {} kB resident",
        began.elapsed(),
        usage(&slave)?.0
    );
    Ok(())
}

/// The slave is kept to one core. On a small machine the other 17 daemons need some of that too.
fn fastest_rate() -> Result<()> {
    const SECONDS: u64 = 30;
    let mut chain = Chain::start("fast", 16, Some("ptp.log-sync-interval=-7"))?;
    chain.wait()?;
    for thread in fs::read_dir(format!("/proc/{}/task", chain.slave().id()))? {
        keep_to_core(thread?.file_name().to_string_lossy().parse()?, 1)?;
    }
    thread::sleep(Duration::from_secs(5));
    let (before, _) = (usage(chain.slave())?.1, chain.offsets());
    thread::sleep(Duration::from_secs(SECONDS));
    let (used, share) = (
        chain.offsets()?.len(),
        (usage(chain.slave())?.1 - before).as_secs_f64() / SECONDS as f64 * 100.0,
    );
    println!(
        "a slave on one core at 16 hops verified {used} of {} Syncs, with {share:.0} % of that core",
        SECONDS * 128
    );
    ensure!(used as u64 >= SECONDS * 127, "it does not keep up");
    Ok(())
}
