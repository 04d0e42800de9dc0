//! The keys of `node.toml`. An absent key takes its default from the profile or from the core.

use std::path::PathBuf;

use serde::Deserialize;
use vouchtime_auth::files::{FormatV1, Length, Rate, SECOND, Wander, Whole};
use vouchtime_auth::{Name, Role, choice};
use vouchtime_clock::Policy;

const YEAR: i64 = 366 * 86_400 * SECOND;

type LogInterval = Whole<-7, 4>;
type Byte = Whole<0, 255>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    #[serde(default, rename = "format")]
    _format: FormatV1,
    pub(crate) node: Node,
    #[serde(default)]
    pub(crate) port: Vec<Port>,
    #[serde(default)]
    pub(crate) ptp: Ptp,
    #[serde(default)]
    pub(crate) security: Security,
    #[serde(default)]
    pub(crate) clock: Clock,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub(crate) role: Role,
    pub(crate) key: Option<PathBuf>,
    pub(crate) roster: Option<PathBuf>,
    pub(crate) authority: Option<PathBuf>,
    pub(crate) state: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub(crate) interface: String,
    #[serde(default)]
    pub(crate) neighbours: Vec<Name>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Ptp {
    pub(crate) profile: Profile,
    pub(crate) domain: Option<Byte>,
    pub(crate) vlan: VlanId,
    pub(crate) vlan_priority: Option<Whole<0, 7>>,
    delay_mechanism: DelayMechanism,
    pub(crate) log_sync_interval: Option<LogInterval>,
    pub(crate) log_announce_interval: Option<LogInterval>,
    pub(crate) log_pdelay_interval: Option<LogInterval>,
    pub(crate) priority1: Option<Byte>,
    pub(crate) priority2: Option<Byte>,
    pub(crate) utc_offset: Option<Whole<0, 1000>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Security {
    pub(crate) mode: Mode,
    pub(crate) policy: Option<Policy>,
    unsigned_hops: UnsignedHops,
    pub(crate) max_link_delay: Option<Length<1, { SECOND / 2 }>>,
    pub(crate) max_path_delay: Option<Length<1_000, SECOND>>,
    pub(crate) max_error: Option<Length<1_000, { 3600 * SECOND }>>,
    pub(crate) allowed_paths: Vec<Vec<Name>>,
    pub(crate) session_lifetime: Option<Length<{ 10 * SECOND }, YEAR>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Clock {
    pub(crate) steer: Steer,
    pub(crate) step_threshold: Option<Length<0, YEAR>>,
    pub(crate) tolerance: Option<Rate<1_000, 500_000>>,
    pub(crate) wander: Option<Wander>,
    #[serde(rename = "virtual")]
    pub(crate) simulated: Virtual,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Virtual {
    pub(crate) offset: Length<{ -50 * YEAR }, { 50 * YEAR }>,
    pub(crate) drift: Rate<-500_000, 500_000>,
    pub(crate) report_interval: Option<Length<{ SECOND / 100 }, YEAR>>,
}

/// A VLAN id, or `"none"` for untagged frames.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VlanId(pub(crate) Option<u16>);

impl<'de> Deserialize<'de> for VlanId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(id @ 0..=4094) => Ok(Self(Some(id as u16))),
            toml::Value::String(text) if text.eq_ignore_ascii_case("none") => Ok(Self(None)),
            _ => Err(serde::de::Error::custom("expected a VLAN id from 0 to 4094, or \"none\"")),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Profile {
    #[default]
    Iec61850,
    Default,
}

choice!(Profile {
    Iec61850 => "iec-61850-9-3",
    Default => "default",
});

#[derive(Clone, Copy, Debug, Default)]
enum DelayMechanism {
    #[default]
    PeerToPeer,
}

choice!(DelayMechanism { PeerToPeer => "p2p", });

/// How statements travel, or that there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Hop records in the Follow_Up under one aggregate signature.
    #[default]
    InlineBls,
    /// Plain PTP.
    Off,
}

choice!(Mode {
    InlineBls => "inline-bls",
    Off => "off",
});

#[derive(Clone, Copy, Debug, Default)]
enum UnsignedHops {
    #[default]
    Reject,
}

choice!(UnsignedHops { Reject => "reject", });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Steer {
    #[default]
    Auto,
    System,
    Virtual,
    None,
}

choice!(Steer {
    Auto => "auto",
    System => "system",
    Virtual => "virtual",
    None => "none",
});
