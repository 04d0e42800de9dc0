//! `vouchtime`: the operator's tool.

mod audit;
mod bench;
mod capture;
mod check;
mod console;
mod date;
mod demo;
mod doctor;
mod history;
mod identity;
mod import;
mod json;
mod manuals;
mod nts;
mod report;
mod simulate;
mod site;
mod status;
mod table;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use vouchtime_auth::Role;
use vouchtime_daemon::identity::{key_server, proxy};

/// Precision time in which the grandmaster and every transparent clock sign what they did
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a signed chain of real daemons in a private network, and attack it
    Demo(demo::Arguments),
    /// Make and keep a site's keys and roster
    #[command(subcommand)]
    Site(site::Command),
    /// Invite, list and revoke the devices of a key server, or join one
    #[command(subcommand)]
    Identity(identity::Command),
    /// Validate a node's configuration, with its keys and roster
    Check(check::Arguments),
    /// Turn a configuration of ptp4l into one of ours
    Import(import::Arguments),
    /// Show how a running daemon stands. It exits with 0 only when all is well
    Status(status::Arguments),
    /// Look this host over for what would keep a daemon from good time
    Doctor(doctor::Arguments),
    /// Verify a capture, or a node's evidence, offline
    Audit(audit::Arguments),
    /// Say from a node's history whether it kept within a limit. It exits with 0 only if that is proven
    Report(history::Arguments),
    /// Network Time Security
    #[command(subcommand)]
    Nts(nts::Command),
    /// Time signing and checking on this machine, beside the figures of the thesis that vouchtime follows
    Bench(bench::Arguments),
    /// Write manual pages and shell completions
    Manuals(manuals::Arguments),
    /// Run a scenario in virtual time, and hold the claimed bounds against the true error
    Simulate(simulate::Arguments),
    /// One of the three daemons of time, so that the demo needs no other program to have been built
    #[command(hide = true)]
    Daemon {
        role: Role,
        #[command(flatten)]
        arguments: vouchtime_daemon::Arguments,
    },
    /// The gateway, likewise
    #[command(hide = true)]
    GatewayDaemon(vouchtime_daemon::gateway::Arguments),
    /// The key server, likewise
    #[command(hide = true)]
    KeyServerDaemon(key_server::Arguments),
    /// The proxy, likewise
    #[command(hide = true)]
    ProxyDaemon(proxy::Arguments),
}

fn main() -> ExitCode {
    let succeed = |()| ExitCode::SUCCESS;
    let result = match Command::parse() {
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Site(command) => site::run(&command),
        Command::Identity(command) => identity::run(&command).map(succeed),
        Command::KeyServerDaemon(arguments) => key_server::run(&arguments).map(succeed),
        Command::ProxyDaemon(arguments) => proxy::run(&arguments).map(succeed),
        Command::Report(arguments) => history::run(&arguments),
        Command::Status(arguments) => status::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Audit(arguments) => audit::run(&arguments),
        Command::Nts(command) => nts::run(&command).map(succeed),
        Command::Bench(arguments) => bench::run(&arguments).map(succeed),
        Command::Manuals(arguments) => manuals::run(&arguments, Command::command()).map(succeed),
        Command::Import(arguments) => import::run(&arguments).map(succeed),
        Command::Check(arguments) => check::run(&arguments).map(succeed),
        Command::Simulate(arguments) => simulate::run(&arguments),
        Command::Daemon { role, arguments } => vouchtime_daemon::run(role, &arguments).map(succeed),
        Command::GatewayDaemon(arguments) => {
            vouchtime_daemon::gateway::run(&arguments).map(succeed)
        }
    };
    vouchtime_daemon::exit(console::end_quietly(result))
}
