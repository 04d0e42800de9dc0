//! A configuration that is read again while its daemon runs: which of its changes can be made at once,
//! and which have to wait for a restart.

use anyhow::{Result, ensure};

use super::loaded::{Config, Origin};

/// These take effect at once, and so does each port's `neighbours`.
const LIVE: [&str; 7] = [
    "ptp.priority1",
    "ptp.priority2",
    "ptp.max-clock-class",
    "security.max-guarantee",
    "security.max-roster-lag",
    "security.allowed-paths",
    "alarms.syslog",
];

fn is_pin(key: &str) -> bool {
    key.starts_with("port.") && key.ends_with(".neighbours")
}

/// The file as it is now.
pub(crate) struct Changes {
    pub(crate) config: Config,
    /// The keys that have changed since it was last read, and can take effect.
    pub(crate) applied: Vec<String>,
    /// Those that differ from what the daemon runs with, and cannot.
    pub(crate) waiting: Vec<String>,
}

impl Config {
    /// Reads the file of a running daemon again. `last` is what it has last taken changes from.
    pub(crate) fn read_again(&self, last: &Self) -> Result<Changes> {
        let Origin { path, overrides, interfaces, values } = &self.origin;
        let mut config = Self::load(path, overrides)?;
        config.replace_ports(interfaces);
        ensure!(config.role() == self.role(), "it is now a {}'s", config.role());
        ensure!(config.program() == self.program(), "it is now a {}'s", config.program());
        config.validate()?;
        // A pin belongs to its port, so it waits if the ports are no longer the same.
        let are_ports_same = config.port_labels() == self.port_labels();
        if !are_ports_same {
            config.file.port.clone_from(&last.file.port);
        }
        let is_live = |key: &&str| LIVE.contains(key) || are_ports_same && is_pin(key);
        let (new, old) = (&config.origin.values, &last.origin.values);
        let applied = new.differences(old).into_iter().filter(is_live).map(Into::into).collect();
        let waiting = new
            .differences(values)
            .into_iter()
            .filter(|key| !is_live(key))
            .map(Into::into)
            .collect();
        Ok(Changes { config, applied, waiting })
    }
}
