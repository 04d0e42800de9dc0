//! A scenario's `[settings]`, for all nodes or for one. A key that is left out keeps the value that
//! the node has so far.

use serde::Deserialize;
use vouchtime_auth::Name;
use vouchtime_auth::files::{Length, Rate, SECOND, Wander, Whole};
use vouchtime_clock::{DelayMechanism, Insiders, Policy, Profile, Settings, TimeSource};

use super::model::{Latency, Time, YEAR};

/// The daemons' settings that matter in a simulation, under the same names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Overrides {
    profile: Option<Profile>,
    domain: Option<Whole<0, 255>>,
    delay_mechanism: Option<DelayMechanism>,
    listen: Option<Time>,
    take_over: Option<bool>,
    accuracy_limit: Option<Time>,
    max_clock_class: Option<Whole<0, 255>>,
    max_step: Option<Time>,
    max_disagreement: Option<Time>,
    log_sync_interval: Option<Whole<-7, 4>>,
    log_announce_interval: Option<Whole<-7, 4>>,
    log_pdelay_interval: Option<Whole<-7, 4>>,
    priority1: Option<Whole<0, 255>>,
    allow_unsigned_hops: Option<bool>,
    max_unvouched: Option<Time>,
    probes_by_udp: Option<bool>,
    priority2: Option<Whole<0, 255>>,
    policy: Option<Policy>,
    max_link_delay: Option<Length<1, { SECOND / 2 }>>,
    max_path_delay: Option<Length<1_000, SECOND>>,
    max_error: Option<Length<1_000, { 3600 * SECOND }>>,
    insiders: Option<Insiders>,
    max_guarantee: Option<Length<1, { 3600 * SECOND }>>,
    strict_quality: Option<bool>,
    bad_sources: Option<Whole<0, 7>>,
    group: Option<Name>,
    allowed_paths: Option<Vec<Vec<Name>>>,
    neighbours: Option<Vec<Name>>,
    session_lifetime: Option<Length<{ 10 * SECOND }, YEAR>>,
    tolerance: Option<Rate<1_000, 500_000>>,
    wander: Option<Wander>,
    delay_asymmetry: Option<Latency>,
    ingress_latency: Option<Latency>,
    egress_latency: Option<Latency>,
    timestamp_error: Option<Length<1, { SECOND / 100 }>>,
    cable_delay: Option<Latency>,
    pulse_width: Option<Length<1, SECOND>>,
    hybrid_e2e: Option<bool>,
    unicast_listen: Option<bool>,
    unicast_duration: Option<Whole<10, 1_000>>,
    path_trace: Option<bool>,
    server_only: Option<bool>,
    local_priority: Option<Whole<1, 255>>,
    /// Those of its ports, in the order of their links.
    port_priorities: Vec<Whole<1, 255>>,
}

impl Overrides {
    pub(crate) fn apply(&self, settings: &mut Settings) {
        self.profile.into_iter().for_each(|profile| profile.apply(settings));
        settings.domain = self.domain.map_or(settings.domain, |value| value.0 as u8);
        settings.delay_mechanism = self.delay_mechanism.unwrap_or(settings.delay_mechanism);
        settings.listen = self.listen.map(|value| value.0).or(settings.listen);
        settings.take_over = self.take_over.unwrap_or(settings.take_over);
        settings.accuracy_limit =
            self.accuracy_limit.map_or(settings.accuracy_limit, |value| value.0);
        settings.max_class = self.max_clock_class.map_or(settings.max_class, |value| value.0 as u8);
        settings.max_step = self.max_step.map(|value| value.0).or(settings.max_step);
        settings.max_disagreement =
            self.max_disagreement.map_or(settings.max_disagreement, |value| value.0);
        settings.log_sync_interval =
            self.log_sync_interval.map_or(settings.log_sync_interval, |value| value.0 as i8);
        settings.log_announce_interval = self
            .log_announce_interval
            .map_or(settings.log_announce_interval, |value| value.0 as i8);
        settings.log_pdelay_interval =
            self.log_pdelay_interval.map_or(settings.log_pdelay_interval, |value| value.0 as i8);
        settings.priority1 = self.priority1.map_or(settings.priority1, |value| value.0 as u8);
        settings.priority2 = self.priority2.map_or(settings.priority2, |value| value.0 as u8);
        settings.max_unvouched = self.max_unvouched.map_or(settings.max_unvouched, |value| value.0);
        settings.probes_by_udp = self.probes_by_udp.unwrap_or(settings.probes_by_udp);
        settings.is_hybrid = self.hybrid_e2e.unwrap_or(settings.is_hybrid);
        settings.grants_unicast = self.unicast_listen.unwrap_or(settings.grants_unicast);
        settings.unicast_duration =
            self.unicast_duration.map_or(settings.unicast_duration, |value| value.0 as u32);
        settings.traces_path = self.path_trace.unwrap_or(settings.traces_path);
        settings.local_priority =
            self.local_priority.map_or(settings.local_priority, |value| value.0 as u8);
        for (port, priority) in settings.ports.iter_mut().zip(&self.port_priorities) {
            port.local_priority = priority.0 as u8;
        }
        for port in &mut settings.ports {
            port.is_server_only = self.server_only.unwrap_or(port.is_server_only);
            port.allows_unsigned_hops =
                self.allow_unsigned_hops.unwrap_or(port.allows_unsigned_hops);
            let own = &mut port.calibration;
            own.asymmetry = self.delay_asymmetry.map_or(own.asymmetry, |value| value.0);
            own.ingress_latency = self.ingress_latency.map_or(own.ingress_latency, |value| value.0);
            own.egress_latency = self.egress_latency.map_or(own.egress_latency, |value| value.0);
            own.timestamp_error = self.timestamp_error.map(|value| value.0).or(own.timestamp_error);
        }
        if let TimeSource::Pulse(pulse) = &mut settings.source {
            pulse.cable_delay = self.cable_delay.map_or(pulse.cable_delay, |value| value.0);
            pulse.width = self.pulse_width.map_or(pulse.width, |value| value.0);
        }
        settings.insiders = self.insiders.unwrap_or(settings.insiders);
        settings.max_guarantee = self.max_guarantee.map(|value| value.0).or(settings.max_guarantee);
        settings.is_quality_strict = self.strict_quality.unwrap_or(settings.is_quality_strict);
        settings.bad_sources = self.bad_sources.map_or(settings.bad_sources, |value| value.0 as u8);
        settings.group = self.group.clone().or(settings.group.take());
        settings.policy = self.policy.unwrap_or(settings.policy);
        settings.max_link_delay =
            self.max_link_delay.map_or(settings.max_link_delay, |value| value.0);
        settings.max_path_delay =
            self.max_path_delay.map_or(settings.max_path_delay, |value| value.0);
        settings.max_error = self.max_error.map_or(settings.max_error, |value| value.0);
        settings.session_lifetime =
            self.session_lifetime.map_or(settings.session_lifetime, |value| value.0);
        settings.tolerance = self.tolerance.map_or(settings.tolerance, |value| value.0);
        settings.wander = self.wander.map_or(settings.wander, |value| value.0);
        if let Some(paths) = &self.allowed_paths {
            settings.allowed_paths.clone_from(paths);
        }
        if let Some(neighbours) = &self.neighbours {
            settings.ports.iter_mut().for_each(|port| port.neighbours.clone_from(neighbours));
        }
    }
}
