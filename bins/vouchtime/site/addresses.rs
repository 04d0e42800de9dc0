//! The nodes' addresses on the second network.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use anyhow::{Result, ensure};
use vouchtime_auth::{Name, Role, Site};
use vouchtime_daemon::config::Address;

/// `NAME=IP`.
#[derive(Clone)]
pub(crate) struct Given(pub(super) Name, SocketAddr);

impl FromStr for Given {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, address) = text
            .split_once('=')
            .ok_or("expected a node and its address, such as gm=192.168.1.10")?;
        Ok(Self(name.parse().map_err(|error| format!("{error}"))?, address.parse::<Address>()?.0))
    }
}

/// Real addresses and loopback ones do not mix.
pub(super) fn check(nodes: &[(Name, Role)], given: &[Given]) -> Result<()> {
    for (name, _) in nodes.iter().filter(|(_, role)| *role != Role::Slave && !given.is_empty()) {
        ensure!(
            given.iter().any(|given| given.0 == *name),
            "{name} needs an --address too, as every grandmaster and transparent clock does"
        );
    }
    Ok(())
}

/// The `[addresses]` table of the node `own`. Nobody else needs a slave's.
pub(super) fn table(site: &Site, own: &Name, given: &[Given]) -> String {
    let mut table = "\n# Where each clock is on the second network, for side-channel and for probes by UDP.\n[addresses]\n".to_owned();
    // A part of 127.0.0.0/8 that follows from the site, so that sites on one host do not collide.
    let [a, b, c, _] = site.roster.site().tag();
    let first = u32::from_be_bytes([127, 1 + a % 250, b, c]);
    for (index, member) in (0..).zip(site.roster.members()) {
        let is_slave = member.roles == [Role::Slave];
        let address = match given.iter().rfind(|given| given.0 == member.name) {
            Some(given) if !is_slave || member.name == *own => given.1,
            None if !is_slave => (Ipv4Addr::from(first + index), Address::PORT).into(),
            _ => continue,
        };
        let _ = writeln!(table, "\"{}\" = \"{address}\"", member.name);
    }
    table
}
