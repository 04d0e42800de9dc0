//! Every line that a daemon prints is a value of one type, which is also its JSON. Other programs
//! read that, so a field may be added but never changed.

use serde::{Deserialize, Serialize};
use vouchtime_auth::{Name, Reason, Role};
use vouchtime_clock::{Policy, PortState, State};

use crate::alarm::Alarm;
use crate::program::{Program, role_of};
use crate::schema::values::Mode;

/// One line of output. `docs/configuration.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub enum Line {
    Started {
        name: Name,
        #[serde(deserialize_with = "role_of")]
        role: Role,
        ports: Vec<String>,
        mode: Mode,
        policy: Policy,
        steer: String,
    },
    Confined {
        capabilities: Vec<String>,
        landlock: bool,
    },
    Enrolled {
        roster_version: u64,
        key_generation: u16,
    },
    Reconfigured {
        applied: Vec<String>,
        needs_restart: Vec<String>,
    },
    Alarm {
        active: bool,
        #[serde(flatten)]
        alarm: Alarm,
    },
    Sample(Sample),
    CrossCheck(CrossCheck),
    Rejected {
        reason: Reason,
        blame: String,
        port: String,
        count: u64,
    },
    State {
        state: State,
        grandmaster: Option<Name>,
        bound_ns: Option<i64>,
        insider_bound_ns: Option<i64>,
    },
    Port {
        port: String,
        state: PortState,
    },
    Timestamps {
        port: String,
        timestamps: String,
        phc: Option<u32>,
    },
    Quality {
        clock_class: u8,
        clock_accuracy: u8,
        source_error_ns: Option<i64>,
        traceable: bool,
        utc_offset: i16,
        utc_offset_valid: bool,
        leap: i16,
    },
    Step {
        by_ns: i64,
    },
    Notice {
        message: String,
        count: u64,
    },
    Warning {
        message: String,
        count: u64,
    },
    Clock {
        host_ns: i64,
        clock_ns: i64,
    },
    Stopped,
    /// What is printed in place of `State`, which is released and so can gain no field. It is read
    /// as `State` by all but [`Line::parse`].
    #[serde(rename = "state", skip_deserializing)]
    #[doc(hidden)]
    Standing(Standing),
    /// What is printed in place of `Started`, whose role cannot be a boundary clock's.
    #[serde(rename = "started", skip_deserializing)]
    #[doc(hidden)]
    Starting {
        name: Name,
        role: Program,
        ports: Vec<String>,
        mode: Mode,
        policy: Policy,
        steer: String,
    },
}

impl Line {
    /// Reads a line of JSON with all of its fields.
    #[doc(hidden)]
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        match serde_json::from_str(text)? {
            Self::State { .. } => serde_json::from_str(text).map(Self::Standing),
            other => Ok(other),
        }
    }

    /// The state that it reports, if it is such a line.
    #[doc(hidden)]
    pub fn state(&self) -> Option<State> {
        match self {
            Self::State { state, .. } | Self::Standing(Standing { state, .. }) => Some(*state),
            _ => None,
        }
    }
}

/// A slave's state, and how wrong its clock can be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct Standing {
    pub state: State,
    pub grandmaster: Option<Name>,
    pub bound_ns: Option<i64>,
    pub insider_bound_ns: Option<i64>,
    #[serde(flatten)]
    pub guarantee: Guaranteed,
}

/// The guarantee of a sample or of the clock. There is none for time that is not verified.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[serde(default)]
#[non_exhaustive]
pub struct Guaranteed {
    pub guarantee_ns: Option<i64>,
    pub utc_guarantee_ns: Option<i64>,
    pub assumes: Vec<String>,
}

/// A measurement that a slave accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct Sample {
    pub offset_ns: i64,
    pub verified: bool,
    pub hops: usize,
    pub bound_ns: Option<i64>,
    pub insider_bound_ns: Option<i64>,
    #[serde(flatten)]
    pub guarantee: Guaranteed,
    pub unvouched_ns: Option<i64>,
    pub source_error_ns: Option<i64>,
    pub grandmaster: Name,
    pub link_delay_ns: i64,
    pub clock_class: u8,
    pub port: String,
    pub path: Vec<HopLine>,
}

/// One transparent clock's signed share of a sample.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct HopLine {
    pub name: Name,
    pub residence_ns: i64,
    pub link_delay_ns: i64,
    pub bound_ns: Option<i64>,
}

/// The node's time held against an NTS server's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct CrossCheck {
    pub server: String,
    pub offset_ns: i64,
    pub bound_ns: i64,
    pub agrees: bool,
}
