//! The keys that describe a port's hardware. Every kind of port has them.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use vouchtime_auth::files::{Length, SECOND};
use vouchtime_clock::Calibration;

const MOST: i64 = SECOND / 100;

pub(super) type Correction = Length<{ -MOST }, MOST>;
pub(super) type TimestampError = Length<1, MOST>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct HardwareKeys {
    pub(super) delay_asymmetry: Option<Correction>,
    pub(super) ingress_latency: Option<Correction>,
    pub(super) egress_latency: Option<Correction>,
    pub(super) timestamp_error: Option<TimestampError>,
    pub(super) overwrites_timestamps: Option<bool>,
}

/// Those of a table that has them among its own. serde cannot both share fields between tables and
/// refuse unknown keys.
macro_rules! hardware_keys {
    ($table:expr) => {
        $crate::config::calibration::HardwareKeys {
            delay_asymmetry: $table.delay_asymmetry,
            ingress_latency: $table.ingress_latency,
            egress_latency: $table.egress_latency,
            timestamp_error: $table.timestamp_error,
            overwrites_timestamps: $table.overwrites_timestamps,
        }
    };
}
pub(super) use hardware_keys;

impl HardwareKeys {
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            delay_asymmetry: self.delay_asymmetry.or(other.delay_asymmetry),
            ingress_latency: self.ingress_latency.or(other.ingress_latency),
            egress_latency: self.egress_latency.or(other.egress_latency),
            timestamp_error: self.timestamp_error.or(other.timestamp_error),
            overwrites_timestamps: self.overwrites_timestamps.or(other.overwrites_timestamps),
        }
    }

    pub(super) fn calibration(&self) -> Calibration {
        let mut calibration = Calibration::default();
        calibration.asymmetry = self.delay_asymmetry.unwrap_or_default().0;
        calibration.ingress_latency = self.ingress_latency.unwrap_or_default().0;
        calibration.egress_latency = self.egress_latency.unwrap_or_default().0;
        calibration.timestamp_error = self.timestamp_error.map(|error| error.0);
        calibration
    }
}

/// One of these keys from the command line. It is for the ports that the daemon ends up with, since
/// whoever types it beside `-i` means those.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flag {
    /// Absent for every port.
    pub(super) port: Option<usize>,
    pub(super) keys: HardwareKeys,
}

impl Flag {
    const NAMES: [&str; 5] = [
        "delay-asymmetry",
        "ingress-latency",
        "egress-latency",
        "timestamp-error",
        "overwrites-timestamps",
    ];

    /// Absent unless the assignment is `port.KEY=VALUE` or `port.N.KEY=VALUE` with such a key.
    /// Any other key of the first form is an error.
    pub(super) fn parse(assignment: &str) -> Option<Result<Self>> {
        let (path, value) = assignment.split_once('=')?;
        let path = path.trim().strip_prefix("port.")?;
        let (port, key) =
            path.split_once('.').map_or((None, path), |(port, key)| (Some(port), key));
        if port.is_none() && !Self::NAMES.contains(&key) && key.parse::<usize>().is_err() {
            let names = Self::NAMES.join(", ");
            return Some(Err(anyhow!(
                "expected a port's number, as in port.0.{key}, or one of the keys for every port: {names}"
            )));
        }
        Self::NAMES.contains(&key).then(|| {
            let port =
                port.map(str::parse).transpose().context("expected a port's number, from 0")?;
            let table = toml::Table::from_iter([(key.into(), super::overrides::value(value))]);
            let keys = table
                .try_into()
                .map_err(|error: toml::de::Error| anyhow!("{}", error.message()))?;
            Ok(Self { port, keys })
        })
    }
}
