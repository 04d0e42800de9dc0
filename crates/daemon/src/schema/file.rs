//! The tables of `node.toml`. An unknown key is an error, so that a misspelt one cannot go
//! unnoticed. An absent key takes its default from the profile or from the core.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Deserialize;
use vouchtime_auth::Name;
use vouchtime_clock::{DelayMechanism, Insiders, Policy};
use vouchtime_files::{FormatV1, Length, Rate, SECOND, Wander, Whole};
use vouchtime_service::alarm::Syslog;
use vouchtime_service::config::Folder;
use vouchtime_wire::Endpoint;

use super::hardware::{Correction, TimestampError};
use super::ntp::{Ntp, Nts};
use super::ptp::{PlainPort, Ptp};
use super::pulse::{PulseOutput, PulseSource};
use super::values::{
    Address, Job, Master, Mode, Probes, Several, Source, Station, Steer, Timestamps, Transport,
    UnsignedHops,
};

const YEAR: i64 = 366 * 86_400 * SECOND;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct File {
    #[serde(default, rename = "format")]
    _format: FormatV1,
    pub(crate) node: Node,
    #[serde(default)]
    pub(crate) port: Vec<Port>,
    #[serde(default)]
    pub(crate) plain_port: Vec<PlainPort>,
    #[serde(default)]
    pub(crate) ptp: Ptp,
    #[serde(default)]
    pub(crate) grandmaster: Grandmaster,
    #[serde(default)]
    pub(crate) boundary: Boundary,
    #[serde(default)]
    pub(crate) management: Management,
    #[serde(default)]
    pub(crate) security: Security,
    #[serde(default)]
    pub(crate) clock: Clock,
    #[serde(default)]
    pub(crate) pps_output: PulseOutput,
    #[serde(default)]
    pub(crate) nts: Nts,
    #[serde(default)]
    pub(crate) ntp: Ntp,
    #[serde(default)]
    pub(crate) metrics: Metrics,
    #[serde(default)]
    pub(crate) evidence: Evidence,
    #[serde(default)]
    pub(crate) history: History,
    #[serde(default)]
    pub(crate) site: Site,
    #[serde(default)]
    pub(crate) web: Web,
    #[serde(default)]
    pub(crate) alarms: Alarms,
    #[serde(default)]
    pub(crate) clockbound: ClockBound,
    #[serde(default)]
    pub(crate) addresses: BTreeMap<Name, Address>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Node {
    pub(crate) role: Job,
    pub(crate) key: Option<PathBuf>,
    pub(crate) roster: Option<PathBuf>,
    pub(crate) authority: Option<PathBuf>,
    pub(crate) state: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Port {
    pub(crate) interface: String,
    pub(crate) peer: Option<Station>,
    pub(crate) address: Option<Station>,
    pub(crate) unsigned_hops: Option<UnsignedHops>,
    #[serde(default)]
    pub(crate) neighbours: Vec<Name>,
    pub(crate) masters: Option<Several<Master>>,
    pub(crate) transport: Option<Transport>,
    pub(crate) delay_mechanism: Option<DelayMechanism>,
    #[serde(default)]
    pub(crate) server_only: bool,
    pub(crate) local_priority: Option<Whole<1, 255>>,
    pub(crate) delay_asymmetry: Option<Correction>,
    pub(crate) ingress_latency: Option<Correction>,
    pub(crate) egress_latency: Option<Correction>,
    pub(crate) timestamp_error: Option<TimestampError>,
    pub(crate) overwrites_timestamps: Option<bool>,
}

impl Port {
    pub(crate) fn masters(&self) -> impl Iterator<Item = Endpoint> {
        self.masters.iter().flat_map(|own| &own.0).map(|own| own.0)
    }

    /// Its own, or else the one that its masters' addresses call for, or else `usual`.
    pub(crate) fn transport(&self, usual: Transport) -> Transport {
        self.transport.or(self.masters().next().map(Transport::to)).unwrap_or(usual)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Grandmaster {
    pub(crate) source: Source,
    pub(crate) chrony: Option<SocketAddr>,
    pub(crate) ptp: Option<PlainPort>,
    pub(crate) pps: PulseSource,
    pub(crate) leap_table: Option<PathBuf>,
    pub(crate) accuracy_limit: Option<Length<1, SECOND>>,
    pub(crate) listen: Option<Length<0, { 3600 * SECOND }>>,
    pub(crate) take_over: bool,
    pub(crate) group: Option<Name>,
    pub(crate) max_exchanges: Option<Whole<1, 1_000_000>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Boundary {
    pub(crate) downstream: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Management {
    pub(crate) socket: Option<PathBuf>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Security {
    pub(crate) mode: Mode,
    pub(crate) policy: Option<Policy>,
    pub(crate) unsigned_hops: UnsignedHops,
    pub(crate) max_unvouched: Option<Length<0, { SECOND / 2 }>>,
    pub(crate) probes: Probes,
    pub(crate) max_link_delay: Option<Length<1, { SECOND / 2 }>>,
    pub(crate) max_path_delay: Option<Length<1_000, SECOND>>,
    pub(crate) max_error: Option<Length<1_000, { 3600 * SECOND }>>,
    pub(crate) insiders: Insiders,
    pub(crate) max_guarantee: Option<Length<1, SECOND>>,
    pub(crate) max_roster_lag: Option<Length<SECOND, YEAR>>,
    pub(crate) strict_quality: bool,
    pub(crate) bad_sources: Option<Whole<0, 7>>,
    pub(crate) max_disagreement: Option<Length<1, SECOND>>,
    pub(crate) allowed_paths: Vec<Vec<Name>>,
    pub(crate) session_lifetime: Option<Length<{ 10 * SECOND }, YEAR>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Clock {
    pub(crate) steer: Steer,
    pub(crate) timestamps: Timestamps,
    pub(crate) chrony_socket: Option<PathBuf>,
    pub(crate) accuracy_limit: Option<Length<1, SECOND>>,
    pub(crate) max_step: Option<Length<0, { 100 * YEAR }>>,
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

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metrics {
    pub(crate) listen: Option<SocketAddr>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Evidence {
    pub(crate) max_megabytes: Whole<0, 10_000>,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { max_megabytes: Whole(16) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct History {
    pub(crate) max_megabytes: Whole<0, 100_000>,
}

impl Default for History {
    fn default() -> Self {
        Self { max_megabytes: Whole(256) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Site {
    pub(crate) letters: bool,
    pub(crate) collect: Option<bool>,
}

impl Default for Site {
    fn default() -> Self {
        Self { letters: true, collect: None }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Web {
    pub(crate) listen: Option<SocketAddr>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Alarms {
    pub(crate) syslog: Syslog,
    pub(crate) command: Vec<String>,
}

impl Alarms {
    /// With a program's path taken from the configuration's folder.
    pub(crate) fn command_in(&self, folder: &Folder) -> Vec<String> {
        let mut command = self.command.clone();
        if let Some(program) = command.first_mut().filter(|own| own.contains('/')) {
            *program = folder.join(&*program).to_string_lossy().into();
        }
        command
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClockBound {
    pub(crate) path: Option<PathBuf>,
}
