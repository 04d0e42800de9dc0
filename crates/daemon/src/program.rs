//! Which daemon a configuration is for.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use vouchtime_auth::Role;
use vouchtime_service::config;

/// A daemon, by the `node.role` of its configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Program {
    /// One of the three that keep time.
    Clock(Role),
    /// `vouchtime-gateway`.
    Gateway,
    /// `vouchtime-key-server`.
    KeyServer,
    /// `vouchtime-proxy`.
    Proxy,
    /// `vouchtime-boundary-clock`.
    BoundaryClock,
}

impl Program {
    /// The one that the file at `path` names, whatever else may be wrong with that.
    pub fn of(path: &Path, overrides: &[String]) -> Option<Self> {
        #[derive(Deserialize)]
        struct File {
            node: Node,
        }
        #[derive(Deserialize)]
        struct Node {
            role: String,
        }
        let is_other = |own: &str| Ok(!own.trim_start().starts_with("node.role"));
        config::load::<File>(path, overrides, "", &mut Vec::new(), is_other)
            .ok()?
            .node
            .role
            .parse()
            .ok()
    }

    /// Its role, and what follows `vouchtime-` in its name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Clock(role) => role.as_str(),
            Self::Gateway => "gateway",
            Self::KeyServer => "key-server",
            Self::Proxy => "proxy",
            Self::BoundaryClock => "boundary-clock",
        }
    }

    /// Its role in the site that it takes its time from or serves, if it keeps time.
    pub fn role(self) -> Option<Role> {
        match self {
            Self::Clock(role) => Some(role),
            Self::BoundaryClock => Some(Role::Slave),
            Self::Gateway | Self::KeyServer | Self::Proxy => None,
        }
    }

    /// Fails if the file is plainly another daemon's, whose keys would only be called unknown.
    pub(crate) fn refuse_others(self, path: &Path, overrides: &[String]) -> Result<()> {
        match Self::of(path, overrides).filter(|own| *own != self) {
            Some(other) => bail!(
                "{} configures a {other}, not a {self}: run vouchtime-{other} with it",
                path.display()
            ),
            None => Ok(()),
        }
    }
}

impl FromStr for Program {
    type Err = String;

    fn from_str(role: &str) -> Result<Self, String> {
        let all = Vec::from_iter(Role::ALL.iter().copied().map(Self::Clock).chain([
            Self::BoundaryClock,
            Self::Gateway,
            Self::KeyServer,
            Self::Proxy,
        ]));
        let expected = || Vec::from_iter(all.iter().map(|own| own.as_str())).join(", ");
        let found = all.iter().find(|own| own.as_str().eq_ignore_ascii_case(role.trim()));
        found.copied().ok_or_else(|| format!("{role:?} is no role: expected {}", expected()))
    }
}

impl Serialize for Program {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Program {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// Reads the name of a daemon that keeps time as its [`Program::role`].
pub(crate) fn role_of<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Role, D::Error> {
    let program = Program::deserialize(deserializer)?;
    program.role().ok_or_else(|| de::Error::custom(format!("a {program} keeps no time")))
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
