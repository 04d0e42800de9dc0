//! The servo on the model in which ptp4l's was measured and on noise that it was not made for,
//! beside a PI servo that is tuned to each run.

use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use vouchtime_sim::{Rivalry, Scenario, Simulation};

use crate::command::root;
use crate::compare::quantile;

/// ptp4l 4.4's rms error in clknetsim, in ns, with the best of its three servos.
const PTP4L: [(&str, f64); 6] = [
    ("0hops-10ns", 9.4),
    ("0hops-100ns", 57.0),
    ("0hops-1us", 321.0),
    ("0hops-10us", 3262.0),
    ("16hops-10ns", 71.0),
    ("16hops-1us", 2674.0),
];
/// The medians of five differ by a quarter from one five to the next.
const SEEDS: u64 = 21;
const JITTER: &str = "jitter = \"1us\"";
const WALK: &str = "walk = \"1ppb\"";
/// Each changes `0hops-1us`, by more lines after the one named.
const OTHER_NOISE: [(&str, &str, &str); 8] = [
    ("uniform jitter", JITTER, "jitter-shape = \"uniform\""),
    ("Gaussian jitter", JITTER, "jitter-shape = \"gaussian\""),
    ("Pareto jitter", JITTER, "jitter-shape = \"pareto\""),
    ("bursts", JITTER, "jitter-shape = \"bursts\""),
    (
        "change of route",
        JITTER,
        "[[fault]]\nat = \"3000s\"\nlink = [\"gm\", \"pmu1\"]\naction = \"reroute\"\nby = \"20us\"",
    ),
    ("spikes of 5 ms", WALK, "spike = \"5ms\"\nspike-chance = 0.005"),
    ("2 ppm swing", WALK, "swing = \"2ppm\"\nswing-period = \"20min\""),
    ("20 % loss", JITTER, "loss = 0.2"),
];

/// Fails if ours is worse than either peer, or if signed time is over 10 % worse than plain.
pub(crate) fn run(only: Option<&str>) -> Result<()> {
    let read = |name: &str| {
        fs::read_to_string(root().join(format!("configs/scenarios/servo-{name}.toml")))
    };
    let mut cases: Vec<(&str, String, Option<f64>)> = Vec::new();
    for (name, stock) in PTP4L {
        cases.push((name, read(name)?, Some(stock)));
    }
    for (name, after, more) in OTHER_NOISE {
        cases.push((name, read("0hops-1us")?.replace(after, &format!("{after}\n{more}")), None));
    }
    println!("rms true error in ns, median of {SEEDS} seeds");
    println!("{:16}{:>8}{:>8}{:>10}{:>8}", "", "signed", "plain", "tuned PI", "ptp4l");
    let mut missed = Vec::new();
    for (name, text, stock) in cases.iter().filter(|own| own.0.contains(only.unwrap_or(""))) {
        let [signed, plain, tuned] = medians(text)?;
        let shown = stock.map_or(String::new(), |own| own.to_string());
        println!("{name:16}{signed:>8.1}{plain:>8.1}{tuned:>10.1}{shown:>8}");
        let is_met =
            signed.max(plain) <= stock.unwrap_or(tuned).min(tuned) && signed <= plain * 1.1;
        missed.extend((!is_met).then_some(*name));
    }
    ensure!(missed.is_empty(), "these miss their target: {}", missed.join(", "));
    Ok(())
}

/// Signed, plain, and the tuned PI servo.
fn medians(text: &str) -> Result<[f64; 3]> {
    // The guarantees are still checked.
    let text = text.split("[limits]").next().unwrap_or(text);
    let parse = |text: &str| Scenario::parse("servo".as_ref(), text).map_err(anyhow::Error::msg);
    let (signed, plain) = (parse(text)?, parse(&text.replace("\"ideal\"", "\"off\""))?);
    let run = |seed: u64| {
        let (outcome, rivals) =
            (Simulation::new(&signed, seed).run(&mut ()), Rivalry::run(&plain, seed));
        ensure!(outcome.failures.is_empty(), "seed {seed}: {}", outcome.failures.join("; "));
        Ok([outcome.true_error_rms, rivals.ours, rivals.tuned]
            .map(|own| (own.as_secs_f64() * 1e12) as i64))
    };
    let runs: Vec<[i64; 3]> = thread::scope(|scope| {
        let runs = Vec::from_iter((1..=SEEDS).map(|seed| scope.spawn(move || run(seed))));
        runs.into_iter()
            .map(|own| own.join().map_err(|_| anyhow!("a run panicked"))?)
            .collect::<Result<_>>()
    })?;
    Ok([0, 1, 2].map(|column| quantile(runs.iter().map(|own| own[column]), 0.5) as f64 / 1e3))
}
