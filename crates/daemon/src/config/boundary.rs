//! The two configurations of a signed boundary clock. The first is that of a slave in one site, and it
//! names the second, which is that of a grandmaster in another.

use anyhow::{Context, Result, ensure};
use vouchtime_auth::Roster;

use super::loaded::{Config, downstreams};
use crate::program::Program;

/// The usual place of a boundary clock's second half, in the folder of its first.
pub const DOWNSTREAM_FOLDER: &str = "downstream";

impl Config {
    /// Loads the other half, if this is a signed boundary clock's first. That gets the overrides that
    /// begin with `downstream.`.
    pub fn downstream(&self) -> Result<Option<Self>> {
        if !self.is_upstream() {
            return Ok(None);
        }
        let usual = format!("{DOWNSTREAM_FOLDER}/node.toml");
        let path = self.folder.path(&self.file.boundary.downstream, &usual);
        ensure!(
            path.exists(),
            "a signed boundary clock serves another site, and {} is missing: enrol it there with `vouchtime site init` or `site add` and --upstream, or set security.mode = off",
            path.display()
        );
        let overrides = self.origin.overrides.iter().filter_map(|own| downstreams(own));
        let loaded = Self::load(&path, &Vec::from_iter(overrides.map(String::from)));
        let mut other = loaded.context("the boundary clock's downstream half")?;
        ensure!(
            other.is_downstream() && other.is_signed(),
            "{} must be a grandmaster's, with grandmaster.source = \"boundary\" and a signed security.mode",
            path.display()
        );
        // There is one clock, and the first half says what is done with it.
        other.file.clock.steer = self.file.clock.steer;
        Ok(Some(other))
    }

    /// This node and any other half, with `interfaces` as their ports, and their warnings. The first
    /// half gets the first interface, and the second half the rest.
    pub fn halves(mut self, interfaces: &[String]) -> Result<(Vec<Self>, Vec<String>)> {
        let mut other = self.downstream()?;
        let own = if other.is_some() { interfaces.len().min(1) } else { interfaces.len() };
        let mut warnings = self.replace_ports(&interfaces[..own]);
        warnings.extend(self.validate()?);
        if let Some(other) = &mut other {
            let mut found = other.replace_ports(&interfaces[own..]);
            found.extend(other.validate().context("the boundary clock's downstream half")?);
            warnings.extend(found.into_iter().map(|own| format!("downstream: {own}")));
            let first = self.port_plans();
            for port in other.port_plans() {
                let is_shared = first
                    .iter()
                    .any(|own| own.interface == port.interface && own.transport == port.transport);
                ensure!(
                    !is_shared,
                    "both halves of the boundary clock have the interface {:?}: give the upstream one with -i first, and then the others",
                    port.interface
                );
            }
            // Each half's roster is held to its authority when that half's keys are loaded.
            let site =
                |own: &Self| Roster::load_unpinned(&own.paths().roster).ok().map(|own| own.site());
            ensure!(
                site(&self).is_none_or(|own| Some(own) != site(other)),
                "both halves of the boundary clock are of one site, which could then take its own time back: enrol the downstream half in another"
            );
            ensure!(
                self.state_folder() != other.state_folder(),
                "each half of the boundary clock needs a node.state of its own"
            );
        }
        Ok(([self].into_iter().chain(other).collect(), warnings))
    }

    /// Fails for a second half, which cannot run by itself.
    pub(crate) fn refuse_alone(&self) -> Result<()> {
        ensure!(
            !self.is_downstream(),
            "{} is the downstream half of a boundary clock: run vouchtime-{} with the configuration of its upstream half",
            self.path().display(),
            Program::BoundaryClock
        );
        Ok(())
    }
}
