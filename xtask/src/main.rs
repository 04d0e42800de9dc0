//! The project's own chores.

mod captures;
mod cases;
mod chain;
mod command;
mod compare;
mod dist;
mod exchanges;
mod flood;
mod footprint;
mod fuzz;
mod gateway;
mod identity;
mod imports;
mod interop;
mod network;
mod nts;
mod peers;
mod proofs;
mod proxies;
mod released;
mod row;
mod running;
mod scale;
mod servo;
mod simulations;
mod site;
mod soak;
mod toolchain;
mod traffic;
mod vm;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use vouchtime_clock::Mode;

use self::command::{cargo, succeed};
use self::toolchain::Architecture;

/// The project's own chores
#[derive(Parser)]
enum Task {
    /// Run rustfmt, clippy and the compiler's and rustdoc's checks, with warnings as errors, `imports`, and the linters of the scripts
    Lint,
    /// Check that no modules import each other in a circle, and that each lib.rs lists them in order
    Imports {
        /// Folders with a lib.rs or main.rs [default: every crate's]
        folders: Vec<PathBuf>,
    },
    /// Check the daemons against linuxptp, ptpd, chrony, tshark, scapy, pion, libiec61850, Open vSwitch and py_ecc, in private networks
    Interop {
        /// Run only the cases with this in their name
        #[arg(default_value = "")]
        filter: String,
    },
    #[command(hide = true)]
    InteropCase { name: String },
    /// Check today's code against the last release, which is built from git history
    Released {
        /// [default: all]
        parts: Vec<released::Part>,
    },
    #[command(hide = true)]
    ReleasedCase { name: String },
    /// Run our signed and plain chains and ptp4l's at the same time on veth, and compare their offsets
    Compare(compare::Arguments),
    /// Measure real daemons: a transparent clock's memory and processor time, the fastest rate, the largest roster
    Footprint,
    /// Measure how many signed exchanges across routers a grandmaster answers on one core
    Exchanges,
    /// Flood each role's ports and the second network, in a private network
    Flood(flood::Arguments),
    /// Measure a grandmaster with many real slaves, and the making and changing of large sites
    Scale(scale::Arguments),
    /// Run real daemons at 64 Syncs a second and watch their memory, then pause each for a minute
    Soak {
        #[arg(long, default_value_t = 30)]
        minutes: u32,
    },
    /// Run the fuzz targets. It needs cargo-fuzz and a C++ compiler
    Fuzz {
        /// Only those with this in their name
        #[arg(default_value = "")]
        filter: String,
        /// How long each runs
        #[arg(long, default_value_t = 300)]
        seconds: u32,
    },
    /// Measure or check real gateways
    #[command(subcommand)]
    Gateway(gateway::Task),
    /// Measure identity-based TLS beside certificates, and the proxy beside stunnel. It fails if a target is missed
    Identity(identity::Arguments),
    /// Measure our NTS server beside chronyd
    Nts,
    /// Run the servo's scenarios on many seeds each, beside a tuned PI servo and ptp4l's figures
    Servo {
        /// Only the cases that have this in their name
        only: Option<String>,
    },
    /// Build for a Pi, and run the core's tests and some scenarios under emulation
    Cross {
        #[arg(default_value = "arm64")]
        architecture: Architecture,
    },
    /// Make Debian packages in target/dist
    Dist {
        #[arg(default_values = ["amd64", "arm64"])]
        architectures: Vec<Architecture>,
    },
    /// Run the daemons on ticking hardware clocks, in an emulated machine with Debian's kernel
    Vm(vm::Arguments),
    #[command(hide = true)]
    VmGuest,
    /// Check that every PTP message of these captures parses as tshark shows it, and encodes again
    Captures {
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Have z3 check the arithmetic of the bounds
    Prove,
    /// Run the long scenarios of configs/scenarios/long
    Scenarios,
    /// Run every scenario of configs/scenarios on many seeds
    Seeds {
        /// Only those with this in their name
        #[arg(default_value = "")]
        filter: String,
        /// The seeds are 1 to this
        #[arg(long, default_value_t = 20)]
        count: u64,
    },
    /// Test the guarantees on random networks under random attacks and faults
    Random {
        /// How many seeds
        #[arg(long, default_value_t = 1000)]
        runs: u64,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        first: u64,
        /// Only this mode, not each in turn
        #[arg(long)]
        mode: Option<Mode>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Lint => lint(),
        Task::Imports { folders } => imports::run(&folders),
        Task::Interop { filter } => interop::run(&filter),
        Task::InteropCase { name } => interop::run_case(&name),
        Task::Released { parts } => released::run(&parts),
        Task::ReleasedCase { name } => released::run_case(&name),
        Task::Compare(arguments) => compare::run(&arguments),
        Task::Exchanges => exchanges::run(),
        Task::Footprint => footprint::run(),
        Task::Flood(arguments) => flood::run(&arguments),
        Task::Scale(arguments) => scale::run(&arguments),
        Task::Soak { minutes } => soak::run(minutes),
        Task::Fuzz { filter, seconds } => fuzz::run(&filter, seconds),
        Task::Gateway(task) => gateway::run(&task),
        Task::Identity(arguments) => identity::run(&arguments),
        Task::Nts => nts::run(),
        Task::Servo { only } => servo::run(only.as_deref()),
        Task::Cross { architecture } => toolchain::cross(architecture),
        Task::Dist { architectures } => dist::run(&architectures),
        Task::Vm(arguments) => vm::run(&arguments),
        Task::VmGuest => vm::guest::run(),
        Task::Captures { files } => captures::run(&files),
        Task::Prove => proofs::run(),
        Task::Scenarios => simulations::long_scenarios(),
        Task::Seeds { filter, count } => simulations::seeds(&filter, count),
        Task::Random { runs, first, mode } => {
            let modes = mode.map_or(Mode::ALL.to_vec(), |mode| vec![mode]);
            simulations::random(first..first.saturating_add(runs), &modes)
        }
    }
}

fn lint() -> Result<()> {
    succeed(&mut cargo("fmt --all --check"))?;
    imports::run(&[])?;
    peers::lint()?;
    succeed(&mut cargo("check --locked --workspace --all-targets --all-features"))?;
    succeed(&mut cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings"))?;
    succeed(cargo("doc --locked --workspace --lib --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}
