//! The command line that the three daemons share.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use vouchtime_auth::Role;
use vouchtime_linux::Link;

use crate::config::Config;
use crate::confine::{confine, start_opener};
use crate::enrolment::{Reloader, stamps};
use crate::ntp::{Prepare, Prepared};
use crate::output::Output;
use crate::status::Listeners;
use crate::{Access, Enrolment, driver, setup};

/// A daemon's arguments.
#[derive(Debug, Parser)]
#[command(version, about = None, long_about = None)]
pub struct Arguments {
    /// The node's configuration, as `vouchtime site init` writes it
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// Use this interface in place of the configured ports; repeat for more
    #[arg(short, long = "interface", value_name = "NAME")]
    interfaces: Vec<String>,
    /// Override a key of the configuration, such as clock.steer=none; repeat for more
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print one JSON object a line on standard output, in place of the log
    #[arg(long)]
    json: bool,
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

/// Prints an error with its causes, and turns it into the exit status.
pub fn exit(result: Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        use std::io::Write;
        let text: Vec<String> =
            format!("{error:#}").lines().map(vouchtime_auth::files::printable).collect();
        let _ = writeln!(std::io::stderr(), "error: {}", text.join("\n"));
        ExitCode::FAILURE
    })
}

/// Runs a daemon until SIGTERM or SIGINT.
// Inlined into a program of one role, it lets the linker leave out what that role never runs.
#[inline(always)]
pub fn run(role: Role, arguments: &Arguments) -> Result<()> {
    let has_ntp = !matches!(role, Role::TransparentClock);
    run_with(role, arguments, if has_ntp { Prepared::new } else { Prepared::none })
}

fn run_with(role: Role, arguments: &Arguments, prepare_ntp: Prepare) -> Result<()> {
    let mut config = Config::load(&arguments.config, &arguments.set)?;
    let (path, configured) = (arguments.config.display(), config.role());
    ensure!(
        configured == role,
        "{path} configures a {configured}, not a {role}: run vouchtime-{configured} with it"
    );
    let mut warnings = config.replace_ports(&arguments.interfaces);
    warnings.extend(config.validate()?);
    let opener = start_opener(&config)?;
    // If this fails, each thing that would be kept there says so.
    let _ = std::fs::create_dir_all(config.state_folder());
    let settled = stamps(&config.paths());
    let enrolment = Enrolment::load(&config, Access::Update, &mut warnings)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let links = Link::watch().await.context("cannot list the interfaces")?;
        let mut ready = setup::prepare(
            &config,
            enrolment.clone(),
            &links.borrow(),
            prepare_ntp,
            &mut warnings,
        )?;
        let listeners =
            Listeners::open(&config.state_folder(), config.file.metrics.listen, &mut warnings)
                .await?;
        ready.first_lines.push(confine(&config)?);

        // Only now, since a thread keeps the privileges that it was started with.
        ready.oversight.evidence = setup::evidence(&config, &ready)?;
        let reloader = Reloader::start(config.paths(), settled, enrolment)?;
        let mut output = Output::start(arguments.json)?;
        let result =
            driver::run(ready, opener, links, listeners, reloader, warnings, &mut output).await;
        output.finish();
        result
    })
}
