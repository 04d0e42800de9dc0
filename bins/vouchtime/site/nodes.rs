//! The flags that name new nodes, which `site init`, `site add` and `site request` share.

use vouchtime_auth::{Name, NodeRole, Role};

/// Nodes by role.
#[derive(clap::Args)]
pub(super) struct Nodes {
    /// A grandmaster; repeat for more
    #[arg(long, value_name = "NAME")]
    grandmaster: Vec<Name>,
    /// A transparent clock; repeat for more
    #[arg(long, value_name = "NAME")]
    transparent_clock: Vec<Name>,
    /// A slave; repeat for more
    #[arg(long, value_name = "NAME")]
    slave: Vec<Name>,
    /// A boundary clock, which takes this site's time to another site; repeat for more
    #[arg(long, value_name = "NAME")]
    pub(super) boundary_clock: Vec<Name>,
    /// A gateway; repeat for more
    #[arg(long, value_name = "NAME")]
    pub(super) gateway: Vec<Name>,
}

impl Nodes {
    pub(super) fn list(&self) -> Vec<(Name, NodeRole)> {
        let clocks = self.clocks().into_iter().map(|(name, role)| (name, role.into()));
        clocks.chain(self.gateway.iter().map(|name| (name.clone(), NodeRole::Gateway))).collect()
    }

    pub(super) fn clocks(&self) -> Vec<(Name, Role)> {
        let by_role = [
            (&self.grandmaster, Role::Grandmaster),
            (&self.transparent_clock, Role::TransparentClock),
            (&self.slave, Role::Slave),
            (&self.boundary_clock, Role::Slave),
        ];
        by_role
            .iter()
            .flat_map(|(names, role)| names.iter().map(|name| (name.clone(), *role)))
            .collect()
    }
}
