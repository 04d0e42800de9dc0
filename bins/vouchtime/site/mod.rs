//! `vouchtime site`: the authority's work, and a node's request to it.

mod add;
mod addresses;
mod boundary;
mod certify;
mod chain;
mod change;
mod copies;
mod dates;
mod editor;
mod folder;
mod gateways;
mod init;
mod key_server;
mod limits;
mod merge;
mod nodes;
mod passphrase;
mod plan;
mod recovery;
mod renewal;
mod request;
mod show;
mod status;
mod streams;
mod survey;

use std::process::ExitCode;

use anyhow::Result;

pub(crate) use self::dates::{expiry, now};
pub(crate) use self::folder::{AUTHORITY_SECRET, CONFIG_FILE};
pub(crate) use self::init::{Layout, create};
pub(crate) use self::show::open_roster;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a new site: an authority, a roster, and one folder for each node, ready to copy
    Init(Box<init::Arguments>),
    /// Enrol further nodes, or spares that can replace a node without the authority
    Add(add::Arguments),
    /// On a node: make keys that never leave it, and a signed request to enrol them
    Request(request::Arguments),
    /// Give nodes new keys, which overlap with the old
    Rotate(change::Rotate),
    /// Make keys last longer
    Renew(change::Renew),
    /// Make a node's keys good for nothing
    Revoke(change::Revoke),
    /// Join rosters that have gone separate ways, as after a restore from a backup
    Merge(merge::Arguments),
    /// Give a node a new certificate for NTS
    Certify(certify::Arguments),
    /// Sign how quick each link can be at the most, which slaves then take off their guarantee
    Survey(survey::Arguments),
    /// List the gateway that may publish each GOOSE stream, or show that list
    Streams(streams::Arguments),
    /// Give the site a recovery key, or replace the one that it has
    RecoveryKey(recovery::NewKey),
    /// Replace a lost or stolen authority's key, by the recovery key
    Recover(recovery::Recover),
    /// Show how every node stands, as a running grandmaster or another collector sees it. It exits with 0 only when all is well
    Status(crate::status::Daemon),
    /// List a roster, with the gateways, their streams and the key server
    Show(show::Arguments),
    /// Set, change or remove the passphrase of the authority's key
    Passphrase(passphrase::Arguments),
}

pub(crate) fn run(command: &Command) -> Result<ExitCode> {
    let done = match command {
        Command::Status(arguments) => return status::run(arguments),
        Command::RecoveryKey(arguments) => recovery::new_key(arguments),
        Command::Recover(arguments) => recovery::recover(arguments),
        Command::Init(arguments) => init::run(arguments),
        Command::Add(arguments) => add::run(arguments),
        Command::Request(arguments) => request::run(arguments),
        Command::Rotate(arguments) => change::rotate(arguments),
        Command::Renew(arguments) => change::renew(arguments),
        Command::Revoke(arguments) => change::revoke(arguments),
        Command::Merge(arguments) => merge::run(arguments),
        Command::Certify(arguments) => certify::run(arguments),
        Command::Survey(arguments) => survey::run(arguments),
        Command::Streams(arguments) => streams::run(arguments),
        Command::Show(arguments) => show::run(arguments),
        Command::Passphrase(arguments) => passphrase::run(arguments),
    };
    done.map(|()| ExitCode::SUCCESS)
}
