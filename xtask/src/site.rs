//! A site in a temporary folder, and its daemons.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use vouchtime_linux::lab;

use crate::output_of;
use crate::running::Running;

pub(crate) struct Site(TempDir);

/// One of our programs, which are built beside this one.
pub(crate) fn program(name: &str) -> Result<Command> {
    Ok(lab::command(std::env::current_exe()?.parent().context("xtask has no folder")?.join(name)))
}

impl Site {
    /// With the nodes gm, tc1, tc2 and pmu1.
    pub(crate) fn usual() -> Result<Self> {
        Self::new("--grandmaster gm --transparent-clock tc1 --transparent-clock tc2 --slave pmu1")
    }

    pub(crate) fn new(arguments: &str) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        output_of(
            program("vouchtime")?.args(["site", "init"]).arg(dir.path()).args(arguments.split(' ')),
        )?;
        Ok(Self(dir))
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// At eight Syncs a second, and steering nothing unless `settings` say so.
    pub(crate) fn daemon(&self, node: &str, interfaces: &str, settings: &str) -> Result<Running> {
        let role = match node {
            "gm" => "grandmaster",
            "pmu1" => "slave",
            _ => "transparent-clock",
        };
        let mut command = program("vouchtime")?;
        command.args(["daemon", role, "--json", "--config"]).arg(self.path(node).join("node.toml"));
        command.args(interfaces.split(' ').flat_map(|interface| ["-i", interface]));
        let settings = ["clock.steer=none", "ptp.log-sync-interval=-3"]
            .into_iter()
            .chain(settings.split_whitespace());
        command.args(settings.flat_map(|setting| ["--set", setting]));
        Running::start(command)
    }
}
