//! The targets for speed, each as a ratio of two things that take turns in one run.
#![allow(clippy::unwrap_used, missing_docs)]

mod floor;

use std::num::NonZero;
use std::time::{Duration, Instant};

use vouchtime_auth::{Batcher, CheckedChain, Name};
use vouchtime_daemon::system_rng;
use vouchtime_sim::{Crowd, Meter, Observer, Scenario, Simulation, Step};
use vouchtime_wire::{MessageType, Span};

fn time(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn mean(times: Vec<Duration>) -> Duration {
    times.iter().sum::<Duration>() / times.len() as u32
}

fn compare(
    what: &str,
    target: &str,
    rounds: usize,
    mut ours: impl FnMut() -> Duration,
    mut other: impl FnMut() -> Duration,
) {
    let pairs = Vec::from_iter((0..rounds).map(|_| (ours(), other())));
    let mut ratios =
        Vec::from_iter(pairs.iter().map(|(ours, other)| ours.div_duration_f64(*other)));
    ratios.sort_by(f64::total_cmp);
    let (ours, other): (Vec<Duration>, Vec<Duration>) = pairs.into_iter().unzip();
    println!(
        "{what:58}{:>10.1?}{:>10.1?}{:>7.2}  {target}",
        median(ours),
        median(other),
        ratios[rounds / 2]
    );
}

/// A transparent clock with so many ports, each further one to a slave.
fn star(ports: usize) -> String {
    let slave = |n| {
        format!(
            "[[node]]\nname = \"s{n}\"\nrole = \"slave\"\n[[link]]\nends = [\"tc1\", \"s{n}\"]\n"
        )
    };
    (2..ports).map(slave).collect()
}

/// A grandmaster with a transparent clock for each hundred slaves.
fn tree(slaves: usize) -> String {
    let node = |name: String, role: &str, above: String| {
        format!(
            "[[node]]\nname = \"{name}\"\nrole = \"{role}\"\n[[link]]\nends = [\"{above}\", \"{name}\"]\n"
        )
    };
    let clocks =
        (2..=slaves / 100).map(|n| node(format!("tc{n}"), "transparent-clock", "gm".into()));
    clocks
        .chain((1..slaves).map(|n| node(format!("s{n}"), "slave", format!("tc{}", n / 100 + 1))))
        .collect()
}

/// The work that all nodes of a simulation do, and the grandmaster's part of it.
#[derive(Default)]
struct Work([Duration; 2]);

impl Observer for Work {
    fn worked(&mut self, _: Span, node: &Name, _: Step, took: Duration) {
        self.0[0] += took;
        self.0[1] += took * u32::from(node.as_str() == "gm");
    }
}

/// For each slave, over 20 s in which every one must lock.
fn work_of_a_site(slaves: usize) -> [Duration; 2] {
    let limits = "limits = { state = \"locked\", max-rejected = 0, min-used = 0.99 }";
    let text =
        format!("hops = 1\nduration = \"20s\"\nsignatures = \"ideal\"\n{limits}\n{}", tree(slaves));
    let (scenario, mut work) = (Scenario::parse("site".as_ref(), &text).unwrap(), Work::default());
    assert_eq!(Simulation::new(&scenario, 1).run(&mut work).failures, [""; 0]);
    work.0.map(|work| work / slaves as u32)
}

fn main() {
    println!("{:58}{:>10}{:>10}{:>7}  target", "", "ours", "against", "ratio");
    for hops in [1, 16] {
        let sent =
            Meter::run(hops, 1, "").unwrap().last(MessageType::FollowUp).unwrap().encode().len();
        let (seal, bls) = (floor::Ed25519::new(sent), floor::Bls::new(0));
        let bare = || {
            median((0..100).map(|_| time(|| (seal.verify(), bls.hop(), seal.sign()).0)).collect())
        };
        let ours =
            || median(Meter::run(hops, 100, "").unwrap().follow_up_cost(&format!("tc{hops}")));
        compare(
            &format!("Hop {hops}'s work on a Follow_Up, against its bare calls"),
            "1.15 at most",
            9,
            ours,
            bare,
        );
    }

    let (stock, batcher) = (floor::Bls::new(16), |threads| {
        Batcher::new(NonZero::new(threads).unwrap(), &mut system_rng().unwrap())
    });
    let chains = Vec::from_iter(
        (1..=64)
            .map(|syncs| Meter::run(16, syncs, "").unwrap())
            .map(|meter| meter.chain(&meter.sync().unwrap()).unwrap()),
    );
    let chains: Vec<&CheckedChain> = chains.iter().collect();
    for (what, target, threads, count) in [
        ("on one core", "1.1 at most", 1, 1),
        ("on two cores", "0.65 at most", 2, 1),
        ("in a batch of 16", "0.25 at most", 1, 16),
        ("in a batch of 32", "0.25 at most", 1, 32),
        ("in a batch of 64", "0.25 at most", 1, 64),
    ] {
        let mut batcher = batcher(threads);
        let ours =
            || time(|| assert!(!batcher.verify(&chains[..count]).contains(&false))) / count as u32;
        compare(
            &format!("A 16-hop chain {what}, against aggregate_verify"),
            target,
            101,
            ours,
            || time(|| stock.aggregate_verify()),
        );
    }

    let both = || {
        time(|| {
            std::thread::scope(|scope| {
                (scope.spawn(|| stock.aggregate_verify()), stock.aggregate_verify()).1
            })
        }) / 2
    };
    compare(
        "aggregate_verify on each of two cores, against one",
        "0.5 if they are whole cores",
        101,
        both,
        || time(|| stock.aggregate_verify()),
    );

    let a_port = |ports: usize| {
        mean(Meter::run(1, 24, &star(ports)).unwrap().cost("tc1", |_| true)) / (ports as u32 - 1)
    };
    compare(
        "A Sync and egress port, at 48 ports against 4",
        "flat",
        5,
        || a_port(48),
        || a_port(4),
    );
    let sites = [1_000, 100].map(work_of_a_site);
    for (part, whose) in ["All nodes'", "The grandmaster's"].into_iter().enumerate() {
        compare(
            &format!("{whose} work a slave, at 1,000 against 100"),
            "flat",
            1,
            || sites[0][part],
            || sites[1][part],
        );
    }
    let on_a_switch = |slaves: usize| {
        let crowd = Crowd::run(slaves, false);
        assert_eq!((crowd.least_samples, crowd.rejections), (10, 0));
        crowd.work / slaves as u32
    };
    compare(
        "A grandmaster's work a slave on one switch, at 1,000 against 10",
        "1.5 at most",
        1,
        || on_a_switch(1_000),
        || on_a_switch(10),
    );
    let a_sample = |entries: usize| {
        median(
            Meter::run(4, 200, &format!("idle-members = {}", entries - 6))
                .unwrap()
                .cost("pmu1", |_| true),
        )
    };
    compare(
        "A slave's sample, at 10,000 roster entries against 100",
        "flat",
        3,
        || a_sample(10_000),
        || a_sample(100),
    );
}
