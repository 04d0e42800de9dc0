//! `vouchtime`: the operator's tool.

mod capture;
mod check;
mod demo;
mod json;
mod report;
mod simulate;
mod site;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use vouchtime_auth::Role;

/// Precision time in which the grandmaster and every transparent clock sign what they did
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a signed chain of real daemons in a private network, and attack it
    Demo(demo::Arguments),
    /// Make and keep a site's keys and roster
    #[command(subcommand)]
    Site(SiteCommand),
    /// Validate a node's configuration, with its keys and roster
    Check(check::Arguments),
    /// Run a scenario in virtual time, and hold the claimed bounds against the true error
    Simulate(simulate::Arguments),
    /// One of the three daemons, so that the demo needs no other program to have been built
    #[command(hide = true)]
    Daemon {
        role: Role,
        #[command(flatten)]
        arguments: vouchtime_daemon::Arguments,
    },
}

#[derive(Subcommand)]
enum SiteCommand {
    /// Make a new site: an authority, a roster, and one folder for each node, ready to copy
    Init(site::Init),
}

fn main() -> ExitCode {
    let succeed = |()| ExitCode::SUCCESS;
    vouchtime_daemon::exit(match Command::parse() {
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Site(SiteCommand::Init(arguments)) => site::init(&arguments).map(succeed),
        Command::Check(arguments) => check::run(&arguments).map(succeed),
        Command::Simulate(arguments) => simulate::run(&arguments),
        Command::Daemon { role, arguments } => vouchtime_daemon::run(role, &arguments).map(succeed),
    })
}
