//! A node's configuration: its file, the command line's overrides, and the checks of the whole.

mod calibration;
mod file;
mod ntp;
mod overrides;
mod ptp;
mod pulse;
mod settings;
mod validate;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use vouchtime_auth::files;
use vouchtime_auth::{Name, Role};

use self::calibration::{Flag, HardwareKeys, hardware_keys};
use self::file::{File, Port};
pub(crate) use self::pulse::{PulsePlan, PulseUse};
pub use self::values::{Address, Mode};
pub(crate) use self::values::{Steer, Timestamps, any_address_like};

const MAX_FILE_LEN: usize = 1 << 20;

/// The default name of a node's secret keys, beside its configuration.
pub const KEY_FILE: &str = "node.key";
/// The default name of its roster.
pub const ROSTER_FILE: &str = "roster.toml";
/// The default name of its authority's public key.
pub const AUTHORITY_FILE: &str = "authority.pub";
/// The default name of its certificate for NTS.
pub const NTS_CERTIFICATE_FILE: &str = "nts.pem";
/// The default name of that certificate's secret key.
pub const NTS_KEY_FILE: &str = "nts.key";
/// The name of the certificate that a site's NTS clients trust.
pub const NTS_CA_FILE: &str = "nts-ca.pem";
/// Where a package's daemon has its configuration.
pub const SYSTEM_CONFIG: &str = "/etc/vouchtime/node.toml";
/// What a daemon of a configuration under the first writes goes under the second.
const SYSTEM_FOLDERS: [&str; 2] = ["/etc/vouchtime", "/var/lib/vouchtime"];
const STATE_FOLDER: &str = "state";

/// A configuration whose every key and value is known.
#[derive(Debug)]
pub struct Config {
    pub(crate) file: File,
    /// Paths in the file are relative to it.
    folder: PathBuf,
    hardware_flags: Vec<Flag>,
}

/// A node's files.
pub(crate) struct Paths {
    pub(crate) key: PathBuf,
    pub(crate) roster: PathBuf,
    pub(crate) authority: PathBuf,
    /// A folder.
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
        let mut hardware_flags = Vec::new();
        for assignment in overrides {
            if let Some(flag) = Flag::parse(assignment) {
                hardware_flags.push(flag.with_context(|| format!("--set {assignment}"))?);
                continue;
            }
            let overridden = overrides::apply(&mut table, assignment).and_then(|()| {
                table
                    .clone()
                    .try_into()
                    .map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
            });
            file = overridden.with_context(|| format!("--set {assignment}"))?;
        }
        if file.ntp.receive.is_some() {
            file.port.clear();
        }
        Ok(Self { file, folder: path.parent().unwrap_or(Path::new("")).into(), hardware_flags })
    }

    /// What the node does.
    pub fn role(&self) -> Role {
        self.file.node.role
    }

    /// The domain and the VLAN id, or 0, that its signatures bind.
    pub fn domain_and_vlan(&self) -> (u8, u16) {
        let settings = self.bare_settings();
        (settings.domain, settings.vlan.map_or(0, |vlan| vlan.id))
    }

    /// Whether it is a signed node's with none of that node's files beside it: an example.
    pub fn is_template(&self) -> bool {
        let Paths { key, roster, authority, .. } = self.paths();
        self.file.security.mode != Mode::Off
            && ![roster, authority].iter().any(|path| path.exists())
            && crate::key_files(&key).is_empty()
    }

    /// Puts `interfaces`, if any, in place of the ports. One that is configured keeps its settings,
    /// and ports that all have peers on one interface move to the one that is given.
    /// Returns a warning for each port whose settings are lost.
    pub fn replace_ports(&mut self, interfaces: &[String]) -> Vec<String> {
        if interfaces.is_empty() {
            return Vec::new();
        }
        if self.hears_broadcasts() {
            return vec!["-i is ignored: a slave with ntp.receive has no PTP ports".into()];
        }
        let mut configured = std::mem::take(&mut self.file.port);
        if let [only] = interfaces
            && configured
                .iter()
                .all(|port| port.peer.is_some() && port.interface == configured[0].interface)
        {
            configured.iter_mut().for_each(|port| port.interface.clone_from(only));
        }
        for interface in interfaces {
            let mut ports: Vec<Port> =
                configured.iter().filter(|port| port.interface == *interface).cloned().collect();
            if ports.is_empty() {
                ports.push(Port { interface: interface.clone(), ..Port::default() });
            }
            self.file.port.append(&mut ports);
        }
        let lost = configured.iter().filter(|port| {
            (port.peer.is_some()
                || port.unsigned_hops.is_some()
                || !port.neighbours.is_empty()
                || hardware_keys!(port) != HardwareKeys::default())
                && !interfaces.contains(&port.interface)
        });
        lost.map(|port| {
            format!("-i replaces port {:?}, so its own settings do not apply", port.interface)
        })
        .collect()
    }

    /// Those of the port with this number: the command line's, and then the file's.
    fn hardware_keys(&self, index: usize) -> HardwareKeys {
        let flags =
            self.hardware_flags.iter().filter(|flag| flag.port.is_none_or(|own| own == index));
        flags.fold(hardware_keys!(self.file.port[index]), |keys, flag| flag.keys.or(keys))
    }

    fn path(&self, given: &Option<PathBuf>, default: &str) -> PathBuf {
        self.folder.join(given.as_deref().unwrap_or(Path::new(default)))
    }

    /// The one folder that its daemon writes in.
    pub fn state_folder(&self) -> PathBuf {
        let ([system, writable], given) = (SYSTEM_FOLDERS.map(Path::new), &self.file.node.state);
        let folder = std::path::absolute(self.folder.join(".")).unwrap_or_default();
        match folder.strip_prefix(system) {
            Ok(rest) if given.is_none() => writable.components().chain(rest.components()).collect(),
            _ => self.path(given, STATE_FOLDER),
        }
    }

    pub(crate) fn paths(&self) -> Paths {
        let (node, path) = (&self.file.node, |given, default| self.path(given, default));
        Paths {
            key: path(&node.key, KEY_FILE),
            roster: path(&node.roster, ROSTER_FILE),
            authority: path(&node.authority, AUTHORITY_FILE),
            state: self.state_folder(),
        }
    }

    /// Every node that a pin names.
    pub(crate) fn pinned_names(&self) -> impl Iterator<Item = &Name> {
        let neighbours = self.file.port.iter().flat_map(|port| &port.neighbours);
        neighbours.chain(self.file.security.allowed_paths.iter().flatten())
    }
}
