//! Every line that the two daemons print is a value of one type, which is also its JSON.

use std::fmt;

use serde::{Deserialize, Serialize};
use vouchtime_auth::Name;
use vouchtime_files::printable;
use vouchtime_identity::Cause;
use vouchtime_service::output::{self, times};

use super::alarm::Alarm;

/// One line of output. `docs/identity.md` describes each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub enum Line {
    Started {
        name: Name,
        role: String,
        site: String,
    },
    Confined {
        capabilities: Vec<String>,
        landlock: bool,
    },
    Listening {
        address: String,
        to: Option<String>,
    },
    Reconfigured {
        applied: Vec<String>,
        needs_restart: Vec<String>,
    },
    State {
        state: String,
    },
    Epoch {
        epoch: u64,
    },
    Joined {
        peer: Name,
        from: String,
    },
    Device {
        peer: Name,
        from: String,
        connected: bool,
    },
    Opened {
        id: u64,
        route: String,
        peer: Name,
        from: String,
        to: String,
    },
    Closed {
        id: u64,
        route: String,
        peer: Name,
        reason: String,
        sent: u64,
        received: u64,
        duration_ms: u64,
    },
    Rejected {
        reason: Cause,
        route: String,
        blame: String,
        message: String,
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
        let listed =
            |keys: &[String]| if keys.is_empty() { "nothing".into() } else { keys.join(", ") };
        let text = match self {
            Self::Started { name, role, site } => format!("{role} {name} of site {site}"),
            Self::Confined { landlock: true, .. } => {
                "gave up its privileges, and all files but its own".into()
            }
            Self::Confined { .. } => {
                "gave up its privileges; this kernel cannot confine its access to files".into()
            }
            Self::Listening { address, to: Some(to) } => format!("listens on {address}, for {to}"),
            Self::Listening { address, .. } => format!("listens on {address}"),
            Self::Reconfigured { applied, needs_restart } => {
                format!(
                    "read the configuration again; applied: {}; needs a restart: {}",
                    listed(applied),
                    listed(needs_restart)
                )
            }
            Self::State { state } => format!("is now {state}"),
            Self::Epoch { epoch } => format!("is in epoch {epoch}"),
            Self::Joined { peer, from } => format!("{peer} has joined from {from}"),
            Self::Device { peer, from, connected: true } => {
                format!("{peer} is connected from {from}")
            }
            Self::Device { peer, from, .. } => format!("{peer} at {from} has gone"),
            Self::Opened { id, route, peer, from, to } => {
                format!("connection {id} on {route} with {peer}: from {from} to {to}")
            }
            Self::Closed { id, route, peer, reason, sent, received, duration_ms } => {
                format!(
                    "connection {id} on {route} with {peer}: {reason} after {duration_ms} ms, {sent} bytes sent and {received} received"
                )
            }
            Self::Rejected { reason, route, blame, message, count } => {
                format!("{reason} on {route}, blame: {blame}: {message}{}", times(*count))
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
