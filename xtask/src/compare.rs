//! Our chains and ptp4l's, at the same time. All read one clock, so every offset is an error.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use vouchtime_linux::lab;

use crate::chain::Chain;
use crate::site::use_release_build;

pub(crate) const PLAIN: &str = "security.mode=off ptp.profile=default ptp.log-announce-interval=0";
/// Two are alike, to show how far chance alone sets chains apart.
const KINDS: [(&str, Option<&str>); 4] =
    [("signed", Some("")), ("plain", Some(PLAIN)), ("plain again", Some(PLAIN)), ("ptp4l", None)];
const STEERED: &str = "clock.steer=virtual clock.virtual.report-interval=125ms";
/// For the delays to be measured.
const SETTLE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The chains' lengths
    #[arg(long, value_delimiter = ',', default_value = "1,4,16")]
    hops: Vec<usize>,
    /// How many runs each figure is the median of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The length of each
    #[arg(long, default_value_t = 30)]
    seconds: u64,
}

pub(crate) fn quantile(values: impl IntoIterator<Item = i64>, share: f64) -> i64 {
    let mut values: Vec<i64> = values.into_iter().collect();
    values.sort();
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or_default()
}

/// The median absolute deviation, the 99th percentile of the size, and the median.
pub(crate) fn figures(offsets: &[i64]) -> [i64; 3] {
    let median = quantile(offsets.iter().copied(), 0.5);
    [
        quantile(offsets.iter().map(|offset| (offset - median).abs()), 0.5),
        quantile(offsets.iter().map(|offset| offset.abs()), 0.99),
        median,
    ]
}

fn rms(errors: &[i64]) -> i64 {
    (errors.iter().map(|own| (*own as f64).powi(2)).sum::<f64>() / errors.len() as f64).sqrt()
        as i64
}

/// The errors that ptp4l's clock would have had. It can steer only the real one, so this is its PI
/// servo with its gains for software timestamps, run over its raw offsets as if it had long been locked.
fn steered_by_ptp4l(offsets: &[i64]) -> Vec<i64> {
    const INTERVAL: f64 = 0.125;
    let (kp, ki) = (0.1 * INTERVAL.powf(-0.3), 0.001 * INTERVAL.powf(0.4));
    let (mut error, mut drift) = (-quantile(offsets.iter().copied(), 0.5) as f64, 0.0);
    let step = |noise: &i64| {
        let offset = error + *noise as f64;
        drift += ki * offset;
        error -= (kp * offset + drift) * INTERVAL;
        error as i64
    };
    offsets.iter().map(step).collect()
}

/// Fails if the signed chain is worse than another by more than the two plain ones differ, or if its
/// steered clock is more than half as wrong as ptp4l's.
pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    use_release_build()?;
    lab::enter()?;
    let mut is_worse = false;
    println!("hops  chain          spread, ns  99th percentile  median");
    for &hops in &arguments.hops {
        let runs: Vec<Vec<[i64; 3]>> = (0..arguments.runs)
            .map(|run| once(hops, run, arguments.seconds))
            .collect::<Result<_>>()?;
        let median =
            |kind: usize, figure: usize| quantile(runs.iter().map(|run| run[kind][figure]), 0.5);
        for (kind, (name, _)) in KINDS.iter().enumerate() {
            println!(
                "{hops:<6}{name:15}{:>10}{:>17}{:>8}",
                median(kind, 0),
                median(kind, 1),
                median(kind, 2)
            );
        }
        let chance = [0, 1].map(|figure| {
            quantile(runs.iter().map(|run| (run[1][figure] - run[2][figure]).abs()), 0.5)
        });
        println!("{hops:<6}{:15}{:>10}{:>17}", "chance", chance[0], chance[1]);
        let [ours, theirs] = [0, 1].map(|figure| median(KINDS.len(), figure));
        println!("{hops:<6}steered clock: {ours} ns rms signed, {theirs} ns with ptp4l's servo");
        is_worse |= ours * 2 > theirs;
        is_worse |= [0, 1].into_iter().any(|figure| {
            [1, 3]
                .into_iter()
                .any(|other| median(0, figure) > median(other, figure) + chance[figure])
        });
    }
    ensure!(!is_worse, "the signed chain misses a target");
    Ok(())
}

/// The figures of each kind, and last the rms errors of our steered clock and of ptp4l's.
fn once(hops: usize, run: u32, seconds: u64) -> Result<Vec<[i64; 3]>> {
    let start = |(kind, (_, settings)): (usize, &(&str, Option<&str>))| {
        Chain::start(&format!("h{hops}r{run}k{kind}"), hops, *settings)
    };
    let mut chains: Vec<Chain> = KINDS.iter().enumerate().map(start).collect::<Result<_>>()?;
    let mut steered = Chain::start(&format!("h{hops}r{run}s"), hops, Some(STEERED))?;
    chains.iter_mut().chain([&mut steered]).try_for_each(Chain::wait)?;
    thread::sleep(SETTLE);
    chains.iter_mut().for_each(|chain| drop(chain.offsets()));
    steered.errors()?;
    thread::sleep(Duration::from_secs(seconds));
    let offsets: Vec<Vec<i64>> = chains.iter_mut().map(Chain::offsets).collect::<Result<_>>()?;
    let counts: Vec<usize> = offsets.iter().map(Vec::len).collect();
    ensure!(
        counts.iter().all(|count| *count as u64 >= seconds * 7),
        "of {} Syncs, the chains used only {counts:?}",
        seconds * 8
    );
    let clocks = [rms(&steered.errors()?), rms(&steered_by_ptp4l(&offsets[3])), 0];
    Ok(offsets.iter().map(|offsets| figures(offsets)).chain([clocks]).collect())
}
