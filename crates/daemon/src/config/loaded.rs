//! Loads a configuration, and answers the plain questions about it: the node's role, its ports and
//! where its files are. The other modules of `config` build on these.

use std::path::{Path, PathBuf};

use anyhow::Result;
use vouchtime_auth::{Name, Role};
use vouchtime_service::config::{self, Folder, Paths, Values};
use vouchtime_service::enrolment::key_files;

use crate::program::Program;
use crate::schema::file::{File, Node, Port};
use crate::schema::hardware::{Flag, HardwareKeys, hardware_keys};
use crate::schema::ptp::PlainPort;
use crate::schema::values::{Job, Mode, Source};

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) path: PathBuf,
    pub(super) overrides: Vec<String>,
    pub(super) interfaces: Vec<String>,
    pub(super) values: Values,
}

/// What an assignment says to a boundary clock's second half, if it is for that.
pub(super) fn downstreams(assignment: &str) -> Option<&str> {
    assignment.trim_start().strip_prefix("downstream.")
}

/// A configuration whose every key and value is known.
#[derive(Debug)]
pub struct Config {
    pub(crate) file: File,
    pub(super) folder: Folder,
    pub(super) hardware_flags: Vec<Flag>,
    /// Of how its values are spelled.
    pub(super) warnings: Vec<String>,
    /// What it was made of, so that it can be read again.
    pub(super) origin: Origin,
}

impl Config {
    /// Reads a file, and applies each `KEY=VALUE` to it.
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self> {
        let (mut hardware_flags, mut warnings) = (Vec::new(), Vec::new());
        let (mut file, values): (File, _) = config::load_with_values(
            path,
            overrides,
            "clock.steer=none",
            &mut warnings,
            |assignment| {
                if downstreams(assignment).is_some() {
                    return Ok(true);
                }
                let flag = Flag::parse(assignment).transpose()?;
                hardware_flags.extend(flag);
                Ok(flag.is_some())
            },
        )?;
        if file.ntp.receive.is_some() {
            file.port.clear();
        }
        let origin = Origin {
            path: path.into(),
            overrides: overrides.into(),
            interfaces: Vec::new(),
            values,
        };
        Ok(Self { file, folder: Folder::of(path), hardware_flags, warnings, origin })
    }

    /// Sees that a text has only known keys with good values, for a tool that has made it.
    #[doc(hidden)]
    pub fn check_keys(text: &str) -> Result<()> {
        let file = text.parse::<toml::Table>()?.try_into::<File>();
        file.map(drop)
            .map_err(|error| anyhow::anyhow!("{}", error.to_string().trim().replace('\n', " ")))
    }

    /// Each node that it names as a neighbour, or in a path.
    #[doc(hidden)]
    pub fn pins(&self) -> impl Iterator<Item = &Name> {
        let neighbours = self.file.port.iter().flat_map(|port| &port.neighbours);
        neighbours.chain(self.file.security.allowed_paths.iter().flatten())
    }

    /// Its `security.mode`.
    pub fn mode(&self) -> Mode {
        self.file.security.mode
    }

    /// What the node does. A boundary clock is a slave first.
    pub fn role(&self) -> Role {
        match self.file.node.role {
            Job::Grandmaster => Role::Grandmaster,
            Job::TransparentClock => Role::TransparentClock,
            Job::Slave | Job::BoundaryClock => Role::Slave,
        }
    }

    /// The daemon that runs it. Both halves of a signed boundary clock have the same.
    pub fn program(&self) -> Program {
        let is_boundary = self.file.node.role == Job::BoundaryClock || self.is_downstream();
        if is_boundary { Program::BoundaryClock } else { Program::Clock(self.role()) }
    }

    /// Whether it is the half of a signed boundary clock that serves.
    pub fn is_downstream(&self) -> bool {
        self.source() == Source::Boundary
    }

    /// Whether it is the half that takes the time.
    pub(crate) fn is_upstream(&self) -> bool {
        self.file.node.role == Job::BoundaryClock && self.is_signed()
    }

    /// Whether it is a signed node's with none of that node's files beside it: an example.
    pub fn is_template(&self) -> bool {
        let Paths { key, roster, authority, .. } = self.paths();
        self.is_signed()
            && ![roster, authority].iter().any(|path| path.exists())
            && key_files(&key).is_empty()
    }

    /// Puts `interfaces`, if any, in place of the ports. One that is configured keeps its settings,
    /// and ports that all have peers or masters on one interface move to the one that is given.
    /// Returns a warning for each port whose settings are lost.
    pub fn replace_ports(&mut self, interfaces: &[String]) -> Vec<String> {
        self.origin.interfaces = interfaces.into();
        if interfaces.is_empty() {
            return Vec::new();
        }
        if self.hears_broadcasts() {
            return vec!["-i is ignored: a slave with ntp.receive has no PTP ports".into()];
        }
        let mut configured = std::mem::take(&mut self.file.port);
        let is_unicast = |port: &Port| port.peer.is_some() || port.masters.is_some();
        if let [only] = interfaces
            && configured
                .iter()
                .all(|port| is_unicast(port) && port.interface == configured[0].interface)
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
                || port.masters.is_some()
                || port.transport.is_some()
                || port.delay_mechanism.is_some()
                || port.server_only
                || port.local_priority.is_some()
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
    pub(super) fn hardware_keys(&self, index: usize) -> HardwareKeys {
        let flags =
            self.hardware_flags.iter().filter(|flag| flag.port.is_none_or(|own| own == index));
        flags.fold(hardware_keys!(self.file.port[index]), |keys, flag| flag.keys.or(keys))
    }

    /// The one folder that its daemon writes in.
    pub fn state_folder(&self) -> PathBuf {
        self.folder.state(&self.file.node.state)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.origin.path
    }

    pub(crate) fn paths(&self) -> Paths {
        let Node { key, roster, authority, state, .. } = &self.file.node;
        self.folder.paths([key, roster, authority, state])
    }

    pub(crate) fn is_signed(&self) -> bool {
        self.file.security.mode != Mode::Off
    }

    /// Whether it is a slave that takes its time from signed NTP broadcasts, and has no PTP ports.
    pub(crate) fn hears_broadcasts(&self) -> bool {
        self.file.ntp.receive.is_some()
    }

    pub(super) fn source(&self) -> Source {
        if self.role() == Role::Grandmaster { self.file.grandmaster.source } else { Source::Free }
    }

    /// A slave's plain ports, or that of a grandmaster's source.
    pub(super) fn plain_ports(&self) -> &[PlainPort] {
        match (self.role(), self.source()) {
            (Role::Slave, _) => &self.file.plain_port,
            (_, Source::Ptp) => self.file.grandmaster.ptp.as_slice(),
            _ => &[],
        }
    }
}
