//! The promise to the users of the last release, as checks.
//!
//! Their code still compiles, their files still open, and a site that upgrades one box at a time
//! keeps its time. The release is built from git history, so no copy of it can go stale.

mod api;
mod boundary;
mod chains;
mod checkout;
mod files;
mod programs;
mod rustdoc;
mod source;
mod state;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use vouchtime_linux::lab;

use crate::cases;
use crate::network::ip;

/// The hidden task that calls [`run_case`].
const CASE_TASK: &str = "released-case";
const FILES_CASE: &str = "files";
/// The chains mostly wait.
const CHAINS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Part {
    /// The released programs, benchmarks and their tests compile against today's crates
    Source,
    /// Today's programs open the released ones' files, and those open today's state
    Files,
    /// Released daemons and today's lock in one chain, in every position and mode
    Chains,
    /// cargo-semver-checks finds no break in any released library
    Api,
}

/// Runs these parts, or with none all. One that fails does not stop the others.
pub(crate) fn run(parts: &[Part]) -> Result<()> {
    checkout::unpack()?;
    let parts = if parts.is_empty() { Part::value_variants() } else { parts };
    let mut failed = Vec::new();
    for part in parts {
        let name = format!("{part:?}").to_lowercase();
        let start = Instant::now();
        match run_part(*part) {
            Ok(()) => println!("released {name}: passed in {} s", start.elapsed().as_secs()),
            Err(error) => {
                println!("released {name}: FAILED: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "these parts failed: {}", failed.join(", "));
    Ok(())
}

fn run_part(part: Part) -> Result<()> {
    match part {
        Part::Source => source::check(),
        Part::Files => {
            programs::build()?;
            cases::run(CASE_TASK, &[FILES_CASE.into()], 1, None)
        }
        Part::Chains => {
            programs::build()?;
            let names = [vec![boundary::CASE.into()], chains::names()].concat();
            cases::run(CASE_TASK, &names, CHAINS_AT_ONCE, None)
        }
        Part::Api => api::check(),
    }
}

/// Runs what needs daemons, in a private network.
pub(crate) fn run_case(name: &str) -> Result<()> {
    lab::enter()?;
    ip("link set lo up")?;
    let shown = match name {
        FILES_CASE => files::check(),
        boundary::CASE => boundary::check(),
        chain => chains::check(chain),
    };
    println!("{}", shown?);
    Ok(())
}
