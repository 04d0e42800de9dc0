//! The checks that no single key shows, of what only the daemon knows: interfaces, transports and
//! files. The core checks its own settings. What cannot work is an error, and what merely departs
//! from the profile or weakens security is a warning.

use anyhow::{Result, bail, ensure};
use vouchtime_auth::Role;
use vouchtime_clock::{DelayMechanism, Policy, PortSettings, Profile};

use super::loaded::{Config, downstreams};
use super::ports::PortPlan;
use crate::schema::file::Port;
use crate::schema::ptp::PlainPort;
use crate::schema::values::{Job, Source, Steer, Timestamps, Transport};

impl Config {
    /// Returns the warnings.
    pub fn validate(&self) -> Result<Vec<String>> {
        self.bare_settings().check(self.is_signed())?;
        self.check_boundary()?;
        self.check_ports()?;
        self.check_protocol()?;
        self.pulse_plan()?;
        let (clock, source) = (&self.file.clock, self.source());
        ensure!(
            source != Source::Ptp
                || self.plain_ports().iter().any(|port| !port.interface.is_empty()),
            "grandmaster.source is ptp, so grandmaster.ptp.interface must name the port to that clock"
        );
        ensure!(
            self.chrony_source().is_none_or(|address| address.ip().is_loopback()),
            "grandmaster.chrony must be a loopback address: only this host's chronyd keeps this host's clock"
        );
        ensure!(
            self.file.web.listen.is_none() || self.collects(),
            "web.listen shows the site's reports, so it needs a signed security.mode, and site.collect must not be false"
        );
        ensure!(
            self.file.clockbound.path.is_none() || self.role() == Role::Slave && self.is_signed(),
            "clockbound.path is for a slave in a signed mode: no other node has a bound to publish"
        );
        ensure!(
            self.file.clockbound.path.is_none() || clock.steer != Steer::Chrony,
            "clockbound.path cannot work with clock.steer = chrony, since chronyd may move the clock at any time"
        );
        let needed = match clock.steer {
            Steer::Phc => [Timestamps::Auto, Timestamps::Hardware].contains(&clock.timestamps),
            Steer::Virtual => clock.timestamps != Timestamps::Hardware,
            _ => true,
        };
        ensure!(
            needed,
            "clock.steer = {} cannot work with clock.timestamps = {}",
            clock.steer,
            clock.timestamps
        );

        let search = std::env::var_os("PATH").unwrap_or_default();
        let is_there = |program: &String| match program.contains('/') {
            true => std::path::Path::new(program).is_file(),
            false => std::env::split_paths(&search).any(|folder| folder.join(program).is_file()),
        };
        let absent = self.alarm_command().into_iter().take(1).filter(|own| !is_there(own));
        let absent = absent.map(|own| format!("alarms.command names {own:?}, which is not there: give the program and each argument as an item of its own"));

        let profile = self.file.ptp.profile;
        let outside = self.outside_the_profile().into_iter();
        let mut warnings: Vec<String> =
            outside.map(|what| format!("{what} is outside profile {profile}")).collect();
        let has_masters = self.file.port.iter().any(|port| port.masters.is_some());
        if self.role() == Role::Slave && !has_masters && profile == Profile::Telecom2 {
            warnings.push(
                "under g.8275.2 a master sends only to those who ask, and no port has port.masters"
                    .into(),
            );
        }
        self.check_ntp(&mut warnings)?;
        warnings.extend(absent);
        warnings.extend(self.warnings.iter().cloned().chain(self.idle_pulse_keys()));
        if self.is_signed() && self.file.security.policy == Some(Policy::Monitor) {
            let message =
                "security.policy is monitor: time that fails verification is used all the same";
            warnings.push(message.into());
        }
        Ok(warnings)
    }

    fn check_boundary(&self) -> Result<()> {
        let has_overrides = self.origin.overrides.iter().any(|own| downstreams(own).is_some());
        ensure!(
            self.is_upstream() || !has_overrides && self.file.boundary.downstream.is_none(),
            "only a signed boundary clock has a downstream half"
        );
        ensure!(
            !self.is_upstream() || self.file.security.policy != Some(Policy::Monitor),
            "a signed boundary clock passes on only verified time, so it needs security.policy = enforce"
        );
        ensure!(
            self.file.grandmaster.source != Source::Boundary
                || self.role() == Role::Grandmaster && self.is_signed(),
            "grandmaster.source = boundary is for the downstream half of a signed boundary clock. A plain one is a single node, with node.role = {}",
            Job::BoundaryClock
        );
        Ok(())
    }

    fn check_ports(&self) -> Result<()> {
        let (ports, count) = (&self.file.port, self.file.port.len());
        let usual = self.file.ptp.transport();
        for (index, port @ Port { interface, peer, .. }) in ports.iter().enumerate() {
            let transport = port.transport(usual);
            if let Some(master) = port.masters().find(|own| Transport::to(*own) != transport) {
                bail!(
                    "the port on {interface:?} has the transport {transport}, which cannot reach the master {master}: give each kind of address a [[port]] of its own"
                );
            }
            ensure!(
                transport == Transport::Ethernet || peer.or(port.address).is_none(),
                "port.peer and port.address are Ethernet addresses, so they need ptp.transport = l2"
            );
            let is_apart = |other: &Port| {
                other.peer.zip(*peer).is_some_and(|(a, b)| a != b)
                    || other.transport(usual) != transport
            };
            ensure!(
                ports[..index].iter().all(|other| other.interface != *interface || is_apart(other)),
                "interface {interface:?} is given twice: ports that share one each need a peer or a transport of their own"
            );
        }
        if let Some(index) = self.hardware_flags.iter().filter_map(|flag| flag.port).max() {
            ensure!(
                index < count,
                "--set names port.{index}, but the ports count from 0 and there are {count}"
            );
        }
        let plans = self.port_plans();
        for PlainPort { interface, .. } in self.plain_ports() {
            ensure!(
                !interface.is_empty() || self.role() != Role::Slave,
                "each [[plain-port]] needs an interface"
            );
            ensure!(
                plans.iter().filter(|plan| plan.interface == *interface).count() == 1,
                "interface {interface:?} is given twice: plain time is unsigned, so it needs a cable of its own"
            );
        }
        Ok(())
    }

    fn check_protocol(&self) -> Result<()> {
        let ptp = &self.file.ptp;
        let is_plain = !self.is_signed();
        // The core would refuse it too, but only after the secrets had been read.
        ensure!(
            is_plain || ptp.shared_keys().is_none(),
            "the AUTHENTICATION TLV is for plain PTP: ptp.sa-file needs security.mode = off"
        );
        ensure!(
            !ptp.lacks_sa_file() && !self.plain_ports().iter().any(PlainPort::lacks_sa_file),
            "spp and active-key-id choose from an sa-file, and none is given"
        );

        let is_ethernet = |plan: &PortPlan| plan.transport == vouchtime_linux::Transport::Ethernet;
        ensure!(
            self.port_plans().iter().all(|plan| plan.vlan == 0 || is_ethernet(plan)),
            "UDP cannot be tagged here: leave the VLAN out, and use an 802.1Q device as the interface"
        );
        for port in self.plain_ports() {
            let masters = Vec::from_iter(port.masters.iter().flat_map(|own| &own.0));
            ensure!(
                masters.is_empty() || self.role() == Role::Grandmaster,
                "a [[plain-port]] only serves, so it has no masters"
            );
            ensure!(
                masters.iter().all(|own| Transport::to(own.0) == port.transport()),
                "grandmaster.ptp.transport is {}, which cannot reach all of grandmaster.ptp.masters",
                port.transport()
            );
        }
        Ok(())
    }

    fn outside_the_profile(&self) -> Vec<String> {
        let (ptp, s) = (&self.file.ptp, self.bare_settings());
        let intervals = [
            ("sync", s.log_sync_interval),
            ("announce", s.log_announce_interval),
            ("pdelay", s.log_pdelay_interval),
        ];
        let is_only_routed = !s.ports.is_empty() && s.ports.iter().all(|own| own.is_routed);
        let mut outside: Vec<String> = std::iter::zip(intervals, ptp.profile.log_intervals())
            .filter(|((_, value), allowed)| !allowed.contains(value) && !is_only_routed)
            .map(|((message, value), _)| format!("ptp.log-{message}-interval = {value}"))
            .collect();
        let is_2011 = ptp.profile == Profile::Power2011;
        // Signed time across routers is of no profile.
        let ports =
            Vec::from_iter(s.ports.iter().zip(self.port_plans()).filter(|own| !own.0.is_routed));
        let has_other = |mechanism| {
            let has = |port: &PortSettings| {
                port.delay_mechanism.unwrap_or(s.delay_mechanism) == mechanism
            };
            ptp.profile.delay_mechanism().is_some_and(|own| own != mechanism)
                && ports.iter().any(|own| has(own.0))
        };
        let has = |is_udp| {
            ports
                .iter()
                .any(|own| (own.1.transport != vouchtime_linux::Transport::Ethernet) == is_udp)
        };
        let is_routed = ptp.profile == Profile::Telecom2;
        let others = [
            (has_other(DelayMechanism::EndToEnd), "end-to-end delay"),
            (has_other(DelayMechanism::PeerToPeer), "peer delay"),
            (has(true) && !is_routed && ptp.profile != Profile::Default, "UDP"),
            (has(false) && is_routed, "layer 2"),
            (is_2011 && s.vlan.is_none(), "ptp.vlan = none"),
            (
                is_2011 && !(3..=254).contains(&s.grandmaster_id),
                "a ptp.grandmaster-id that is not 3 to 254",
            ),
        ];
        outside.extend(
            others.into_iter().filter(|(applies, _)| *applies).map(|(_, what)| what.into()),
        );
        outside
    }
}
