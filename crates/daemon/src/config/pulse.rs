//! The keys of a pulse a second: a grandmaster's source, and a slave's output.

use anyhow::{Result, ensure};
use serde::Deserialize;
use vouchtime_auth::files::{Length, SECOND, Whole};
use vouchtime_auth::{Role, choice};
use vouchtime_clock::{Policy, PulseSettings};
use vouchtime_linux::Pin;
use vouchtime_wire::Span;

use super::values::Source;
use super::{Config, Mode, Steer, Timestamps};

/// About all that a PMU can bear.
const OUTPUT_LIMIT: Span = Span::micros(25);

type Width = Length<1, { SECOND - SECOND / 100 }>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Edge {
    #[default]
    Rising,
    Falling,
}

choice!(Edge { Rising => "rising", Falling => "falling", });

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct PulseSource {
    interface: Option<String>,
    pin: Option<Whole<0, 255>>,
    channel: Option<Whole<0, 255>>,
    edge: Edge,
    width: Option<Width>,
    cable_delay: Length<{ -SECOND / 100 }, { SECOND / 100 }>,
    error: Option<Length<0, { SECOND / 100 }>>,
    trust_system_clock: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct PulseOutput {
    enabled: bool,
    interface: Option<String>,
    pin: Option<Whole<0, 255>>,
    channel: Option<Whole<0, 255>>,
    width: Option<Width>,
    limit: Option<Length<1, { SECOND / 10 }>>,
}

/// What a node does with a pin.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PulseUse {
    Source { is_rising: bool, trusts_host: bool },
    Output { width: Option<Span>, limit: Span },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PulsePlan {
    /// The port whose clock has the pin.
    pub(crate) port: usize,
    pub(crate) pin: Pin,
    pub(crate) purpose: PulseUse,
}

impl PulseSource {
    pub(super) fn settings(&self) -> PulseSettings {
        let mut settings = PulseSettings::default();
        settings.cable_delay = self.cable_delay.0;
        settings.error = self.error.map_or(settings.error, |error| error.0);
        settings.width = self.width.map_or(settings.width, |width| width.0);
        settings
    }
}

impl Config {
    /// Says which keys of pulses are given and have no effect.
    pub(super) fn idle_pulse_keys(&self) -> impl Iterator<Item = String> {
        let (grandmaster, output) = (&self.file.grandmaster, &self.file.pps_output);
        let has_source =
            grandmaster.pps != PulseSource::default() || grandmaster.source == Source::Pps;
        let idle = [
            (
                has_source && self.source() != Source::Pps,
                "no pulse is captured: that takes a grandmaster with grandmaster.source = \"pps\"",
            ),
            (
                *output != PulseOutput::default()
                    && !(output.enabled && self.role() == Role::Slave),
                "no pulse is put out: that takes a slave with pps-output.enabled = true",
            ),
        ];
        idle.into_iter().filter(|(is_idle, _)| *is_idle).map(|(_, warning)| warning.into())
    }

    /// Absent if the node has no use for a pin.
    pub(crate) fn pulse_plan(&self) -> Result<Option<PulsePlan>> {
        let (source, output) = (&self.file.grandmaster.pps, &self.file.pps_output);
        let (clock, security) = (&self.file.clock, &self.file.security);
        let (table, interface, [pin, channel], purpose) = if self.source() == Source::Pps {
            let purpose = PulseUse::Source {
                is_rising: source.edge == Edge::Rising,
                trusts_host: source.trust_system_clock,
            };
            ("grandmaster.pps", &source.interface, [source.pin, source.channel], purpose)
        } else if self.role() == Role::Slave && output.enabled {
            ensure!(
                security.mode != Mode::Off && security.policy != Some(Policy::Monitor),
                "pps-output stops when the bound is past its limit, and only verified time has one: it needs a signed security.mode and security.policy = enforce"
            );
            ensure!(
                matches!(clock.steer, Steer::Auto | Steer::Phc),
                "pps-output comes from the PHC, which clock.steer = {} does not steer",
                clock.steer
            );
            let limit = output.limit.map_or(OUTPUT_LIMIT, |limit| limit.0);
            let purpose = PulseUse::Output { width: output.width.map(|width| width.0), limit };
            ("pps-output", &output.interface, [output.pin, output.channel], purpose)
        } else {
            return Ok(None);
        };
        ensure!(
            matches!(clock.timestamps, Timestamps::Auto | Timestamps::Hardware)
                && clock.steer != Steer::Virtual,
            "{table} uses a pin of a port's PHC, so it needs hardware timestamps and a real clock"
        );
        let is_named =
            |port: &super::Port| interface.as_ref().is_none_or(|name| *name == port.interface);
        let Some(port) = self.file.port.iter().position(is_named) else {
            anyhow::bail!("{table}.interface must be that of one of the node's ports");
        };
        let [pin, channel] = [pin, channel].map(|given| given.map_or(0, |number| number.0 as u32));
        Ok(Some(PulsePlan { port, pin: Pin::new(pin, channel), purpose }))
    }
}
