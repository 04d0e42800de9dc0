//! The command line that the daemons of time share, and the steps from it to a running
//! driver.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use tokio::sync::mpsc;
use vouchtime_auth::Role;
use vouchtime_service::cli::{Flags, block_on, exit};

use crate::config::Config;
use crate::confine::start_opener;
use crate::driver::{self, Half, Parts};
use crate::ntp::{Prepare, Prepared};
use crate::output::{Line, Output};
use crate::program::Program;

const SET_HELP: &str =
    "Override a key of the configuration, such as clock.steer=none; repeat for more";

/// A daemon's arguments.
#[derive(Debug, Parser)]
#[command(version, about = None, long_about = None, mut_arg("set", |set| set.help(SET_HELP)))]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Use this interface in place of the configured ports; repeat for more
    #[arg(short, long = "interface", value_name = "NAME", display_order = 0)]
    interfaces: Vec<String>,
}

/// The command line of a role's daemon.
pub fn command(role: Role) -> clap::Command {
    let (name, about) = match role {
        Role::Grandmaster => ("vouchtime-grandmaster", "Serve signed PTP time"),
        Role::TransparentClock => {
            ("vouchtime-transparent-clock", "Pass PTP time on, and sign what was done to it")
        }
        Role::Slave => ("vouchtime-slave", "Verify signed PTP time, and steer a clock by it"),
    };
    Arguments::command().name(name).about(about)
}

/// The whole of a daemon's `main`.
#[inline(always)]
pub fn main(role: Role) -> ExitCode {
    let matches = command(role).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    exit(run(role, &arguments).map(|()| ExitCode::SUCCESS))
}

/// Runs a daemon until SIGTERM or SIGINT.
// Inlined into a program of one role, it lets the linker leave out what that role never runs.
#[inline(always)]
pub fn run(role: Role, arguments: &Arguments) -> Result<()> {
    let has_ntp = !matches!(role, Role::TransparentClock);
    run_with(
        Program::Clock(role),
        arguments,
        if has_ntp { Prepared::new } else { |_, _| Ok(Prepared::default()) },
    )
}

/// The command line of `vouchtime-boundary-clock`.
pub fn boundary_command() -> clap::Command {
    let help = "Use this interface in place of the configured ports; repeat for more. In a signed mode the first leads upstream, and the others downstream";
    Arguments::command()
        .name("vouchtime-boundary-clock")
        .about("Take PTP time on one port, and serve it on the others")
        .mut_arg("interfaces", |own| own.help(help))
}

/// The whole of that daemon's `main`.
pub fn boundary_clock() -> ExitCode {
    let matches = boundary_command().get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    exit(run_boundary_clock(&arguments).map(|()| ExitCode::SUCCESS))
}

/// Runs it until SIGTERM or SIGINT.
pub fn run_boundary_clock(arguments: &Arguments) -> Result<()> {
    run_with(Program::BoundaryClock, arguments, Prepared::new)
}

fn run_with(program: Program, arguments: &Arguments, prepare_ntp: Prepare) -> Result<()> {
    let Flags { config: path, set, json, .. } = &arguments.flags;
    Config::load(path, set).iter().try_for_each(Config::refuse_alone)?;
    program.refuse_others(path, set)?;
    let (halves, mut warnings) = Config::load(path, set)?.halves(&arguments.interfaces)?;
    let opener = start_opener(&halves)?.map(Rc::new);
    block_on(async {
        let (parts, kept) = driver::prepare(&halves, opener, prepare_ntp, &mut warnings).await?;
        let (ask, questions) = mpsc::channel(1);
        let mut nodes = halves.iter().zip(parts);
        let (first, second) = (nodes.next(), nodes.next());
        let half = Half::First(kept, second.is_some().then_some(ask));
        let second = run_half(second, Half::Second(questions), Vec::new(), *json);
        tokio::try_join!(biased; run_half(first, half, warnings, *json), second).map(drop)
    })
}

async fn run_half(
    node: Option<(&Config, Parts)>,
    half: Half,
    warnings: Vec<String>,
    json: bool,
) -> Result<()> {
    let Some((config, parts)) = node else { return Ok(()) };
    // Threads start only now, since each keeps the privileges that it was started with.
    let mut output = Output::start(json)?;
    if config.is_downstream() {
        output.mark("downstream");
    }
    // They follow the first lines, which the driver prints once its ports are open.
    output.hold();
    warnings.into_iter().for_each(|warning| output.warn(warning));
    let result = Box::pin(driver::run(config, parts, half, &mut output)).await;
    output.finish(&Line::Stopped);
    result
}
