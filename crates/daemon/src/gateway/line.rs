//! Every line that a gateway prints is a value of one type, which is also its JSON.

use std::fmt;

use serde::{Deserialize, Serialize};
use vouchtime_auth::{Name, NodeRole};
use vouchtime_files::printable;
use vouchtime_gateway::{Cause, Transport};
use vouchtime_service::output::{self, times};

use super::alarm::Alarm;

/// One line of output. `docs/gateway.md` describes each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub enum Line {
    Started {
        name: Name,
        role: NodeRole,
        transport: Transport,
        asset: String,
        network: String,
    },
    Confined {
        capabilities: Vec<String>,
        landlock: bool,
    },
    Enrolled {
        roster_version: u64,
        gateways_version: u64,
        key_generation: u16,
    },
    Reconfigured {
        applied: Vec<String>,
        needs_restart: Vec<String>,
    },
    State {
        state: String,
    },
    Peer {
        peer: String,
        state: String,
    },
    Age {
        peer: String,
        checked: bool,
    },
    Rekeyed,
    Rejected {
        reason: Cause,
        blame: String,
        count: u64,
    },
    Alarm {
        active: bool,
        #[serde(flatten)]
        alarm: Alarm,
    },
    Warning {
        message: String,
        count: u64,
    },
    Stopped,
}

pub(super) type Output = output::Output<Line>;

impl output::Line for Line {
    fn warning(message: String, count: u64) -> Self {
        Self::Warning { message, count }
    }

    fn count_mut(&mut self) -> Option<&mut u64> {
        match self {
            Self::Rejected { count, .. } | Self::Warning { count, .. } => Some(count),
            _ => None,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Started { name, transport, asset, network, .. } => {
                format!("gateway {name} stands between {asset} and {network}, with {transport}")
            }
            Self::Confined { landlock: true, .. } => {
                "gave up every capability, and all files but its own".into()
            }
            Self::Confined { .. } => {
                "gave up every capability; this kernel cannot confine its access to files".into()
            }
            Self::Enrolled { roster_version, gateways_version, key_generation } => {
                format!(
                    "uses key {key_generation}, list of gateways {gateways_version} and roster {roster_version}"
                )
            }
            Self::Reconfigured { needs_restart, .. } if needs_restart.is_empty() => {
                "the configuration is unchanged".into()
            }
            Self::Reconfigured { needs_restart, .. } => {
                format!("these keys need a restart: {}", needs_restart.join(", "))
            }
            Self::State { state } => format!("is now {state}"),
            Self::Peer { peer, state } => format!("peer {peer} is {state}"),
            Self::Age { peer, checked: true } => {
                format!("the age of frames from {peer} is checked")
            }
            Self::Age { peer, .. } => format!(
                "the age of frames from {peer} is unchecked: the two have no verified time in common"
            ),
            Self::Rekeyed => "sends under a new key".into(),
            Self::Rejected { reason, blame, count } => {
                format!("{reason}, blame: {blame}{}", times(*count))
            }
            Self::Alarm { active: true, alarm } => {
                format!("ALARM {alarm}. {} {}", alarm.message, alarm.remedy)
            }
            Self::Alarm { alarm, .. } => format!("cleared {alarm}"),
            Self::Warning { message, count } => format!("warning: {message}{}", times(*count)),
            Self::Stopped => "stopped".into(),
        };
        f.write_str(&printable(&text))
    }
}
