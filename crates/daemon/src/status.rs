//! How a clock's daemon stands: its report for `vouchtime status`, and the same as metrics for
//! Prometheus. The monitor fills the report in, and `vouchtime-service` serves it.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use vouchtime_auth::{Name, Reason, Role};
use vouchtime_clock::PortState;
use vouchtime_service::status::{Metrics, fetch};

use crate::alarm::Alarm;
use crate::config::{Config, Mode};
use crate::output::{CrossCheck, Guaranteed, HopLine};
use crate::program::Program;

/// A daemon's answer. `docs/operations.md` describes each field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[serde(remote = "Self")]
#[non_exhaustive]
pub struct Report {
    pub ok: bool,
    pub name: Name,
    /// In the site that it reports of. JSON has `program` under this name.
    #[serde(skip, default = "any_role")]
    pub role: Role,
    #[serde(rename = "role")]
    pub program: Program,
    pub mode: Mode,
    pub steer: String,
    pub state: String,
    pub uptime_ms: u64,
    pub grandmaster: Option<Name>,
    pub offset_ns: Option<i64>,
    pub verified: bool,
    pub bound_ns: Option<i64>,
    pub insider_bound_ns: Option<i64>,
    #[serde(flatten)]
    pub guarantee: Guaranteed,
    pub largest_term: Option<Cost>,
    pub voters: Option<usize>,
    pub unvouched_ns: Option<i64>,
    pub clock_class: Option<u8>,
    pub source_error_ns: Option<i64>,
    pub smp_synch: Option<u8>,
    pub pmu_time_quality: Option<u8>,
    pub path: Vec<HopLine>,
    pub link_delay_ns: Option<i64>,
    pub ports: Vec<PortReport>,
    pub roster_version: Option<u64>,
    pub survey_version: Option<u64>,
    pub key_generation: Option<u16>,
    pub key_expires: Option<u64>,
    pub history_head: Option<String>,
    pub samples: u64,
    pub steps: u64,
    pub follow_ups_sent: u64,
    pub rejected: BTreeMap<String, u64>,
    #[serde(default)]
    pub ignored: BTreeMap<String, u64>,
    pub ntp: Option<NtpReport>,
    pub cross_checks: Vec<CrossCheck>,
    pub obstacle: Option<Alarm>,
    pub alarms: Vec<Alarm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub downstream: Option<Box<Report>>,
}

fn any_role() -> Role {
    Role::Slave
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut own = Self::deserialize(deserializer)?;
        own.role = match own.program {
            // Only a slave states SmpSynch.
            Program::BoundaryClock if own.smp_synch.is_none() => Role::Grandmaster,
            program => program.role().ok_or_else(|| de::Error::custom("it keeps no time"))?,
        };
        Ok(own)
    }
}

/// One port of a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct PortReport {
    pub name: String,
    pub state: PortState,
    pub timestamps: Option<String>,
    pub neighbour: Option<Name>,
    pub sent: Option<u64>,
    pub received: Option<u64>,
    #[serde(default)]
    pub links: Vec<LinkReport>,
}

/// What a port has measured of the link to one neighbour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct LinkReport {
    pub neighbour: Name,
    pub least_delay_ns: i64,
}

/// The largest part of a guarantee.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct Cost {
    pub what: String,
    pub size_ns: i64,
}

/// The NTP server's part of a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the manual has them")]
#[non_exhaustive]
pub struct NtpReport {
    pub stratum: Option<u8>,
    pub answered: u64,
    pub refused: u64,
    pub key_exchanges: u64,
}

impl Report {
    /// Asks the daemon that runs with this configuration.
    pub fn fetch(config: &Config) -> anyhow::Result<Self> {
        fetch(&config.state_folder(), &format!("vouchtime-{}", config.program()))
    }
}

impl Collector for Report {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Metrics(encoder);
        let secs = |nanos: i64| nanos as f64 / 1e9;
        let flag = |is: bool| f64::from(u8::from(is));
        let whole = |count: u64| count as f64;

        out.gauge("ok", "1 if the node does its job and has no alarm.", Some(flag(self.ok)))?;
        let help = "The last sample: our clock less the grandmaster's.";
        out.gauge("offset_seconds", help, self.offset_ns.map(secs))?;
        let help = "How wrong the clock can be, under the site's assumptions.";
        out.gauge("guarantee_seconds", help, self.guarantee.guarantee_ns.map(secs))?;
        let help = "The same against UTC.";
        out.gauge("utc_guarantee_seconds", help, self.guarantee.utc_guarantee_ns.map(secs))?;
        let assumes = self.guarantee.assumes.iter().map(|name| ([("name", &**name)], 1.0));
        out.family(Gauge, "assumes", "1 for each thing that the guarantees rest on.", assumes)?;
        let help = "Groups of sources that have a present word in the quorum.";
        out.gauge("voters", help, self.voters.map(|count| count as f64))?;
        let help = "How wrong the clock can be, against outsiders.";
        out.gauge("bound_seconds", help, self.bound_ns.map(secs))?;
        let help = "How wrong the clock can be, against insiders.";
        out.gauge("insider_bound_seconds", help, self.insider_bound_ns.map(secs))?;
        let help = "How wrong the grandmaster says that it can be.";
        out.gauge("source_error_seconds", help, self.source_error_ns.map(secs))?;
        out.gauge("clock_class", "The grandmaster's clockClass.", self.clock_class.map(f64::from))?;
        out.gauge("smp_synch", "IEC 61850's SmpSynch.", self.smp_synch.map(f64::from))?;
        let help = "IEEE C37.118's PMU time quality.";
        out.gauge("pmu_time_quality", help, self.pmu_time_quality.map(f64::from))?;
        let help = "Transparent clocks in the last verified sample.";
        out.gauge("hops", help, self.verified.then_some(self.path.len() as f64))?;
        out.gauge("roster_version", "The roster in use.", self.roster_version.map(whole))?;
        let help = "When the node's last key expires.";
        out.gauge("key_expiry_timestamp_seconds", help, self.key_expires.map(whole))?;
        out.counter("samples", "Measurements accepted.", Some(self.samples))?;
        out.counter("steps", "Steps of the clock.", Some(self.steps))?;
        out.counter("follow_ups_sent", "Follow_Ups sent.", Some(self.follow_ups_sent))?;

        let ntp = self.ntp.as_ref();
        let help = "16 while NTP gives no time.";
        out.gauge("ntp_stratum", help, ntp.map(|ntp| ntp.stratum.unwrap_or(16).into()))?;
        out.counter("ntp_answered", "NTP requests answered.", ntp.map(|ntp| ntp.answered))?;
        let help = "NTP requests and key exchanges refused.";
        out.counter("ntp_refused", help, ntp.map(|ntp| ntp.refused))?;
        let help = "Key exchanges that gave cookies.";
        out.counter("nts_key_exchanges", help, ntp.map(|ntp| ntp.key_exchanges))?;

        let node = [
            ("node", self.name.as_str()),
            ("role", self.program.as_str()),
            ("mode", self.mode.as_str()),
            ("version", env!("CARGO_PKG_VERSION")),
        ];
        out.family(Gauge, "node", "Who this is.", [(node, 1.0)])?;
        out.family(Gauge, "state", "1 for the node's state.", [([("state", &*self.state)], 1.0)])?;
        let is_up = |port: &PortReport| flag(port.state != PortState::Faulty);
        let ports = self.ports.iter().map(|port| ([("port", &*port.name)], is_up(port)));
        out.family(Gauge, "port_up", "1 if the port has a link.", ports)?;
        let by_port = |count: fn(&PortReport) -> Option<u64>| {
            self.ports
                .iter()
                .filter_map(move |port| Some(([("port", &*port.name)], whole(count(port)?))))
        };
        out.family(Counter, "port_sent", "Messages sent.", by_port(|port| port.sent))?;
        out.family(Counter, "port_received", "Messages received.", by_port(|port| port.received))?;
        let checks = self.cross_checks.iter();
        let offsets = checks.map(|check| ([("server", &*check.server)], secs(check.offset_ns)));
        out.family(Gauge, "nts_offset_seconds", "Our time less an NTS server's.", offsets)?;
        // Each from 0, or `increase` would miss the first.
        let count = |reason: &str| whole(self.rejected.get(reason).copied().unwrap_or_default());
        let reasons = Reason::ALL.iter().map(|reason| reason.as_str());
        let rejected = reasons.map(|reason| ([("reason", reason)], count(reason)));
        out.family(Counter, "rejected", "Messages refused.", rejected)?;
        let ignored =
            self.ignored.iter().map(|(cause, count)| ([("cause", &**cause)], whole(*count)));
        out.family(
            Counter,
            "ignored",
            "Messages left unused, for a cause that is no fault.",
            ignored,
        )?;
        let second = self.downstream.as_ref();
        let help = "1 if a signed boundary clock's second half does its job and has no alarm.";
        out.gauge("downstream_ok", help, second.map(|own| flag(own.ok)))?;
        let help = "How wrong that half says that it can be.";
        out.gauge(
            "downstream_source_error_seconds",
            help,
            second.and_then(|own| own.source_error_ns).map(secs),
        )?;
        out.alarms(&self.alarms)
    }
}
