//! The one place where settings are checked, whoever has made them.
//!
//! The messages name the keys of `docs/configuration.md`, since that is where a user meets them.

use super::profile::{DelayMechanism, Profile};
use super::settings::{Credentials, MAX_PORTS, Mode, Policy, PortSettings, Settings, TimeSource};
use crate::base::*;

const PLAIN_PORT_WANDER: f64 = 20e-6;
/// The most masters that one port asks.
const MAX_MASTERS: usize = 16;

/// Why a node cannot run with its settings. The text says what to change.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

/// Settings that go together, and with the node's credentials or its lack of them.
#[derive(Debug)]
pub struct ValidSettings {
    settings: Settings,
    credentials: Option<Credentials>,
}

impl ValidSettings {
    /// Without `credentials` the node speaks plain PTP.
    pub fn new(
        settings: Settings,
        credentials: Option<Credentials>,
    ) -> Result<Self, SettingsError> {
        settings.check(credentials.is_some())?;
        Ok(Self::on_trust(settings, credentials))
    }

    /// For [`Node::new`](crate::Node::new), which cannot fail, and for the settings within checked
    /// ones. What follows from the role or from the lack of keys is decided here.
    pub(crate) fn on_trust(mut settings: Settings, credentials: Option<Credentials>) -> Self {
        if settings.role == Role::Grandmaster {
            // It follows another only to learn a time that it will sign for.
            settings.policy = Policy::Enforce;
            settings.max_step = None;
            settings.max_class = u8::MAX;
        }
        if credentials.is_none() {
            settings.policy = Policy::Monitor;
            settings.mode = Mode::default();
            settings.bad_sources = 0;
        }
        settings.is_boundary &= settings.role == Role::Slave && credentials.is_none();
        for port in &mut settings.ports {
            port.is_routed &= credentials.is_some();
            if port.is_routed {
                // It has no neighbour to measure.
                port.delay_mechanism = Some(DelayMechanism::EndToEnd);
            }
        }
        if settings.mode == Mode::SideChannel {
            settings.ports.iter_mut().for_each(|port| port.allows_unsigned_hops = false);
        }
        settings.hears_broadcasts &= settings.role == Role::Slave;
        if settings.hears_broadcasts {
            settings.ports.clear();
            settings.probes_by_udp = true;
            // It gets no Syncs, so it waits for no statements.
            settings.mode = Mode::default();
        }
        Self { settings, credentials }
    }

    /// Those of the plain clocks beside the node's own.
    pub(crate) fn plain_instances(&self) -> impl Iterator<Item = Self> {
        let is_source = matches!(self.settings.source, TimeSource::Ptp(_));
        self.settings.plain_instances().iter().cloned().map(move |mut own| {
            own.steer = false;
            if !is_source {
                // No bound rests on a plain port's time, so it may follow the slave's as fast as
                // that moves.
                own.source = TimeSource::Slave;
                own.listen = Some(Span::ZERO);
                own.wander = PLAIN_PORT_WANDER;
                own.tolerance *= 2.0;
            }
            Self::on_trust(own, None)
        })
    }

    pub(crate) fn into_parts(self) -> (Settings, Option<Credentials>) {
        (self.settings, self.credentials)
    }
}

fn require(holds: bool, otherwise: impl Into<String>) -> Result<(), SettingsError> {
    if holds { Ok(()) } else { Err(SettingsError(otherwise.into())) }
}

impl Settings {
    /// The check of [`ValidSettings::new`], for a caller that has not read the keys.
    pub fn check(&self, is_signed: bool) -> Result<(), SettingsError> {
        let (role, count) = (self.role, self.port_count());
        let least = if role == Role::TransparentClock { 2 } else { 1 };
        require(
            (least..=MAX_PORTS).contains(&count),
            format!(
                "a {role} needs {least} to {MAX_PORTS} ports, and has {count}: give each as a [[port]] or with -i"
            ),
        )?;
        let plain = self.plain_instances();
        let all = format!("a node has at most {MAX_PORTS} ports, plain ones included");
        require(count + plain.len() <= MAX_PORTS, all)?;
        for own in plain {
            require(own.ports.len() == 1, "a plain port, or a source, must have just one port")?;
            own.check(false)?;
        }
        self.broken_rule(is_signed).map_or(Ok(()), |rule| Err(SettingsError(rule.into())))
    }

    /// The settings of the plain clocks beside the node's own: its source, or its plain ports.
    fn plain_instances(&self) -> &[Self] {
        match &self.source {
            TimeSource::Ptp(source) => std::slice::from_ref(source),
            _ => &self.plain_ports,
        }
    }

    #[rustfmt::skip]
    fn broken_rule(&self, is_signed: bool) -> Option<&'static str> {
        let is_verified_slave = self.role == Role::Slave && is_signed && self.policy == Policy::Enforce;
        let has_unsigned_hops = self.ports.iter().any(|port| port.allows_unsigned_hops);
        let has_family = |is_ipv4| self.addresses.values().any(|a| a.is_ipv4() == is_ipv4);
        let intervals = [self.log_sync_interval, self.log_announce_interval, self.log_pdelay_interval];
        let limits = [self.max_link_delay, self.max_path_delay, self.max_error, self.session_lifetime];
        let any_port = |is_so: fn(&PortSettings) -> bool| self.ports.iter().any(is_so);
let is_plain_only = self.profile.is_telecom() || self.profile == Profile::Gptp;
let is_end_to_end = (0..self.ports.len()).any(|port| !self.ports[port].is_routed && self.mechanism(port) == DelayMechanism::EndToEnd);
let rules = [
(is_signed && is_plain_only,
"the telecom profiles and 802.1AS are plain PTP: they need security.mode = off"),
(is_signed && (self.is_hybrid || self.grants_unicast || self.is_link_only || !self.serves_multicast),
"ptp.hybrid-e2e, unicast-listen, multicast and link-only are for plain PTP: they need security.mode = off"),
(is_signed && any_port(|port| port.is_server_only),
"server-only is for plain PTP: a signed grandmaster always yields to a better one of its site"),
(is_signed && self.is_boundary,
"a signed boundary clock is two nodes: a slave, and a grandmaster of another site"),
(!self.serves_multicast && !self.grants_unicast,
"with ptp.multicast = false nobody could be served: set ptp.unicast-listen = true too"),
(self.role == Role::TransparentClock && self.profile == Profile::Gptp,
"802.1AS has no transparent clocks: its bridge is vouchtime-boundary-clock"),
(self.role == Role::TransparentClock && any_port(|port| port.is_routed || !port.masters.is_empty()),
"a transparent clock passes on only what is sent to all: it can have no port.masters, and signs only on layer 2"),
(self.role == Role::TransparentClock && (0..self.ports.len()).any(|port| self.mechanism(port) != self.delay_mechanism),
"all ports of a transparent clock have one delay mechanism: set ptp.delay-mechanism alone"),
(any_port(|port| port.masters.len() > MAX_MASTERS),
"port.masters takes at most 16 addresses"),
(is_signed && any_port(|port| !port.is_routed && !port.masters.is_empty()),
"signed time comes from port.masters only over UDP: give IP addresses, or set the port's transport to udp4 or udp6"),
(is_signed && self.role == Role::Slave && any_port(|port| port.is_routed && port.masters.is_empty()),
"over UDP a signed slave has to ask for time: give its grandmasters' addresses in port.masters"),
(is_signed && self.role == Role::Grandmaster && any_port(|port| !port.masters.is_empty()),
"a signed grandmaster answers over UDP and asks nobody: leave port.masters out"),
(is_signed && !self.allowed_paths.is_empty() && any_port(|port| !port.masters.is_empty()) && self.allowed_paths.iter().all(|path| path.len() > 1),
"time across routers has only its grandmaster in its path, and security.allowed-paths allows no such path"),
            (self.hears_broadcasts && !is_verified_slave,
             "ntp.receive needs a slave with a signed security.mode and security.policy = enforce"),
            (self.hears_broadcasts && !self.plain_ports.is_empty(),
             "a slave with ntp.receive has no PTP ports, so it can have no [[plain-port]]"),
            (self.log_broadcast_interval.is_some() && !(self.role == Role::Grandmaster && is_signed),
             "ntp.broadcast is signed by the session key, so it needs a grandmaster in a signed security.mode"),
            (!self.plain_ports.is_empty() && !is_verified_slave,
             "a plain port serves only verified time, so it needs a signed security.mode and security.policy = enforce"),
            (is_signed && self.mode == Mode::SideChannel && has_unsigned_hops,
             "side-channel needs a statement from every clock on the path: unsigned-hops = allow needs an inline mode"),
            (is_signed && self.authentication.is_some(),
             "the AUTHENTICATION TLV is for plain PTP: ptp.sa-file needs security.mode = off"),
            (is_signed && is_end_to_end,
             "end-to-end delay cannot be signed: ptp.delay-mechanism = e2e needs security.mode = off"),
            (self.bad_sources > 7,
             "security.bad-sources can be at most 7: a node hears no more than 16 grandmasters"),
            (has_family(true) && has_family(false),
             "[addresses] has both IPv4 and IPv6 addresses: use one kind"),
            (intervals.iter().chain(&self.log_broadcast_interval).any(|log| !(-7..=5).contains(log)),
             "a log interval must be from -7 to 5"),
            (limits.iter().any(|limit| *limit <= Span::ZERO),
             "max-link-delay, max-path-delay, max-error and session-lifetime must be above zero"),
            (![self.tolerance, self.wander].iter().all(|rate| *rate > 0.0 && *rate < 0.01),
             "clock.tolerance and clock.wander must be above zero, and below one part in a hundred"),
        ];
        rules.into_iter().find_map(|(is_broken, rule)| is_broken.then_some(rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(role: Role, ports: usize) -> Settings {
        let ports = vec![crate::PortSettings::new(vouchtime_wire::MacAddr::zero()); ports];
        Settings::new(role, "a".parse().unwrap(), ports)
    }

    #[test]
    fn each_rule_refuses_what_breaks_it_and_says_which() {
        type Change = fn(&mut Settings);
        let cases: [(Change, bool, &str); 14] = [
            (|s| s.ports.clear(), true, "needs 1 to 256 ports, and has 0"),
            (|s| s.role = Role::TransparentClock, true, "needs 2 to 256 ports"),
            (|s| s.plain_ports = vec![settings(Role::Grandmaster, 1); 256], true, "at most 256"),
            (|s| s.plain_ports = vec![settings(Role::Grandmaster, 2)], true, "just one port"),
            (|s| s.plain_ports = vec![settings(Role::Grandmaster, 1)], false, "only verified time"),
            (|s| s.hears_broadcasts = true, false, "ntp.receive needs"),
            (|s| s.log_broadcast_interval = Some(0), true, "needs a grandmaster"),
            (|s| s.delay_mechanism = DelayMechanism::EndToEnd, true, "cannot be signed"),
            (|s| s.log_sync_interval = -100, true, "log interval"),
            (|s| s.max_error = Span::ZERO, true, "max-error"),
            (|s| s.tolerance = f64::NAN, true, "clock.tolerance"),
            (|s| s.wander = -1e-9, true, "clock.wander"),
            (
                |s| {
                    s.mode = Mode::SideChannel;
                    s.ports[0].allows_unsigned_hops = true;
                },
                true,
                "needs an inline mode",
            ),
            (
                |s| {
                    let mut source = settings(Role::Slave, 1);
                    source.tolerance = 0.0;
                    s.source = TimeSource::Ptp(source.into());
                },
                true,
                "clock.tolerance",
            ),
        ];
        for (change, is_signed, expected) in cases {
            let mut own = settings(Role::Slave, 1);
            assert_eq!(own.check(is_signed), Ok(()));
            change(&mut own);
            let error = own.check(is_signed).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
