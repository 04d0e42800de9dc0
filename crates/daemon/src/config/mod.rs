//! A node's configuration: its file, the command line's overrides, and the checks of the whole.

mod file;
mod overrides;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use vouchtime_auth::files::{self, Whole};
use vouchtime_auth::{Name, Role};
use vouchtime_clock::{MAX_PORTS, Policy, PortSettings, Settings};
use vouchtime_wire::{MacAddr, Vlan};

pub use self::file::Mode;
pub(crate) use self::file::Steer;
use self::file::{File, Port, Profile};

const MAX_FILE_LEN: usize = 1 << 20;
/// The power profiles' 802.1Q priority.
const VLAN_PRIORITY: u8 = 4;

/// The default name of a node's secret keys, beside its configuration.
pub const KEY_FILE: &str = "node.key";
/// The default name of its roster.
pub const ROSTER_FILE: &str = "roster.toml";
/// The default name of its authority's public key.
pub const AUTHORITY_FILE: &str = "authority.pub";
const STATE_FILE: &str = "state.toml";

/// A configuration whose every key and value is known.
#[derive(Debug)]
pub struct Config {
    pub(crate) file: File,
    /// Paths in the file are relative to it.
    folder: PathBuf,
}

/// A node's files.
pub(crate) struct Paths {
    pub(crate) key: PathBuf,
    pub(crate) roster: PathBuf,
    pub(crate) authority: PathBuf,
    pub(crate) state: PathBuf,
}

impl Config {
    /// Reads a file, and applies each `KEY=VALUE` to it.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        let text = files::read_text(path, MAX_FILE_LEN)
            .with_context(|| format!("cannot read the configuration {}", path.display()))?;
        let mut file: File =
            files::parse_annotated(path, &text).map_err(|message| anyhow!(message))?;
        let mut table: toml::Table = text.parse()?;
        for assignment in overrides {
            let overridden = overrides::apply(&mut table, assignment).and_then(|()| {
                table
                    .clone()
                    .try_into()
                    .map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
            });
            file = overridden.with_context(|| format!("--set {assignment}"))?;
        }
        Ok(Self { file, folder: path.parent().unwrap_or(Path::new("")).into() })
    }

    /// What the node does.
    pub fn role(&self) -> Role {
        self.file.node.role
    }

    /// The domain and the VLAN id, or 0, that its signatures bind.
    pub fn domain_and_vlan(&self) -> (u8, u16) {
        (self.file.ptp.domain.map_or(0, |domain| domain.0 as u8), self.file.ptp.vlan.0.unwrap_or(0))
    }

    /// Whether it is a signed node's with none of that node's files beside it: an example.
    pub fn is_template(&self) -> bool {
        let Paths { key, roster, authority, .. } = self.paths();
        self.file.security.mode != Mode::Off
            && ![key, roster, authority].iter().any(|path| path.exists())
    }

    /// Puts `interfaces`, if any, in place of the ports. One that is configured keeps its settings.
    /// Returns a warning for each pin that is lost.
    pub(crate) fn replace_ports(&mut self, interfaces: &[String]) -> Vec<String> {
        if interfaces.is_empty() {
            return Vec::new();
        }
        let configured = std::mem::take(&mut self.file.port);
        let port = |interface: &String| {
            let known = configured.iter().find(|port| port.interface == *interface).cloned();
            known.unwrap_or_else(|| Port { interface: interface.clone(), neighbours: Vec::new() })
        };
        self.file.port = interfaces.iter().map(port).collect();
        let lost = configured
            .iter()
            .filter(|port| !port.neighbours.is_empty() && !interfaces.contains(&port.interface));
        lost.map(|port| {
            format!("-i replaces port {:?}, so its pinned neighbours do not apply", port.interface)
        })
        .collect()
    }

    /// Checks what no single key shows. Returns the warnings.
    pub fn validate(&self) -> Result<Vec<String>> {
        let (ports, role) = (&self.file.port, self.role());
        let (allowed, needs) = match role {
            Role::Grandmaster => (1..=MAX_PORTS, format!("1 to {MAX_PORTS} ports")),
            Role::TransparentClock => (2..=MAX_PORTS, format!("2 to {MAX_PORTS} ports")),
            Role::Slave => (1..=1, "one port".into()),
        };
        let count = ports.len();
        ensure!(
            allowed.contains(&count),
            "a {role} needs {needs}, and has {count}: give each as a [[port]] or with -i"
        );
        for (index, Port { interface, .. }) in ports.iter().enumerate() {
            ensure!(
                ports[..index].iter().all(|port| port.interface != *interface),
                "interface {interface:?} is given twice"
            );
        }

        let ptp = &self.file.ptp;
        let [sync, announce, pdelay] = ptp.profile.log_intervals();
        let intervals = [
            ("sync", ptp.log_sync_interval, sync),
            ("announce", ptp.log_announce_interval, announce),
            ("pdelay", ptp.log_pdelay_interval, pdelay),
        ];
        let mut warnings = Vec::new();
        for (message, value, (allowed, _)) in intervals {
            if let Some(Whole(value)) = value.filter(|value| !allowed.contains(&value.0)) {
                warnings.push(format!(
                    "ptp.log-{message}-interval = {value} is outside profile {}",
                    ptp.profile
                ));
            }
        }
        if self.file.security.mode != Mode::Off
            && self.file.security.policy == Some(Policy::Monitor)
        {
            warnings.push(
                "security.policy is monitor: time that fails verification is used all the same"
                    .into(),
            );
        }
        Ok(warnings)
    }

    pub(crate) fn paths(&self) -> Paths {
        let node = &self.file.node;
        let path = |given: &Option<PathBuf>, default: &str| {
            self.folder.join(given.as_deref().unwrap_or(Path::new(default)))
        };
        Paths {
            key: path(&node.key, KEY_FILE),
            roster: path(&node.roster, ROSTER_FILE),
            authority: path(&node.authority, AUTHORITY_FILE),
            state: path(&node.state, STATE_FILE),
        }
    }

    /// Every node that a pin names.
    pub(crate) fn pinned_names(&self) -> impl Iterator<Item = &Name> {
        let neighbours = self.file.port.iter().flat_map(|port| &port.neighbours);
        neighbours.chain(self.file.security.allowed_paths.iter().flatten())
    }

    /// The core's settings, given each port's address.
    pub(crate) fn settings(&self, name: Name, macs: &[MacAddr]) -> Settings {
        let File { ptp, security, clock, .. } = &self.file;
        let ports = self.file.port.iter().zip(macs).map(|(port, mac)| {
            let mut settings = PortSettings::new(*mac);
            settings.neighbours.clone_from(&port.neighbours);
            settings
        });
        let mut s = Settings::new(self.role(), name, ports.collect());
        // The casts cannot lose anything: each key's type has limited it.
        let [sync, announce, pdelay] = ptp.profile.log_intervals().map(|(_, default)| default);
        s.log_sync_interval = ptp.log_sync_interval.map_or(sync, |value| value.0 as i8);
        s.log_announce_interval = ptp.log_announce_interval.map_or(announce, |value| value.0 as i8);
        s.log_pdelay_interval = ptp.log_pdelay_interval.map_or(pdelay, |value| value.0 as i8);
        s.domain = self.domain_and_vlan().0;
        let priority = ptp.vlan_priority.map_or(VLAN_PRIORITY, |value| value.0 as u8);
        s.vlan = ptp.vlan.0.map(|id| Vlan { id, priority });
        s.priority1 = ptp.priority1.map_or(s.priority1, |value| value.0 as u8);
        s.priority2 = ptp.priority2.map_or(s.priority2, |value| value.0 as u8);
        s.utc_offset = ptp.utc_offset.map_or(s.utc_offset, |value| value.0 as i16);
        s.policy = security.policy.unwrap_or(s.policy);
        s.max_link_delay = security.max_link_delay.map_or(s.max_link_delay, |value| value.0);
        s.max_path_delay = security.max_path_delay.map_or(s.max_path_delay, |value| value.0);
        s.max_error = security.max_error.map_or(s.max_error, |value| value.0);
        s.allowed_paths.clone_from(&security.allowed_paths);
        s.session_lifetime = security.session_lifetime.map_or(s.session_lifetime, |value| value.0);
        s.step_threshold = clock.step_threshold.map_or(s.step_threshold, |value| value.0);
        s.tolerance = clock.tolerance.map_or(s.tolerance, |value| value.0);
        s.wander = clock.wander.map_or(s.wander, |value| value.0);
        s
    }
}

impl Profile {
    /// The allowed and the default log interval of Sync, Announce and peer delay.
    fn log_intervals(self) -> [(RangeInclusive<i64>, i8); 3] {
        match self {
            Self::Iec61850 => [(0..=0, 0), (0..=0, 0), (0..=0, 0)],
            Self::Default => [(-1..=1, 0), (0..=4, 1), (0..=5, 0)],
        }
    }
}
