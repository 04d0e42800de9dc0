//! Turns a configuration into the core's `Settings`, and reads the other files that those need: the
//! leap table, and the keys of the AUTHENTICATION TLV.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use vouchtime_auth::{Association, Name, Role};
use vouchtime_clock::{LeapTable, PortSettings, Settings, TimeSource};
use vouchtime_files::read_text;
use vouchtime_wire::MacAddr;
use zeroize::Zeroizing;

use super::loaded::Config;
use crate::host::any_address_like;
use crate::schema::file::File;
use crate::schema::hardware::hardware_keys;
use crate::schema::ptp::{PlainPort, SharedKeys};
use crate::schema::values::{Job, Mode, Probes, Source, Transport, UnsignedHops};

const CHRONY_COMMAND_PORT: u16 = 323;
const CHRONY_SOCKET: &str = "/run/chrony/vouchtime.sock";
const LEAP_TABLE: &str = "/usr/share/zoneinfo/leap-seconds.list";
const MAX_LEAP_TABLE_LEN: usize = 1 << 20;
const MAX_SA_FILE_LEN: usize = 1 << 20;

impl PlainPort {
    /// A clock of its own, on the same oscillator as `node`, with the role that `node` lacks.
    pub(super) fn settings(&self, node: &Settings, mac: MacAddr) -> Settings {
        let role = if node.role == Role::Slave { Role::Grandmaster } else { Role::Slave };
        let mut s = Settings::new(role, node.name.clone(), vec![PortSettings::new(mac)]);
        self.apply(&mut s);
        s.ports[0].masters = self.masters.iter().flat_map(|own| &own.0).map(|own| own.0).collect();
        s.ports[0].calibration = hardware_keys!(self).calibration();
        s.accuracy_limit = self.accuracy_limit.map_or(node.global_limit, |limit| limit.0);
        s.tolerance = node.tolerance;
        s.wander = node.wander;
        s.max_error = node.max_error;
        s.max_class = node.max_class;
        s.max_step = node.max_step;
        s
    }
}

impl Config {
    /// The core's settings, given the address of each of [`Self::port_plans`].
    pub(crate) fn settings(&self, name: Name, macs: &[MacAddr]) -> Settings {
        let File { ptp, security, clock, grandmaster, addresses, ntp, .. } = &self.file;
        let mut macs = macs.iter().copied().chain(std::iter::repeat(MacAddr::zero()));
        let ports = self.file.port.iter().enumerate().zip(&mut macs).map(|((index, port), mac)| {
            let mut settings = PortSettings::new(mac);
            settings.calibration = self.hardware_keys(index).calibration();
            settings.peer = port.peer.map(|peer| peer.0);
            settings.neighbours.clone_from(&port.neighbours);
            settings.masters = port.masters().collect();
            settings.delay_mechanism = port.delay_mechanism;
            settings.is_routed =
                self.is_signed() && port.transport(ptp.transport()) != Transport::Ethernet;
            settings.is_server_only = port.server_only;
            settings.local_priority =
                port.local_priority.map_or(settings.local_priority, |own| own.0 as u8);
            settings.allows_unsigned_hops =
                port.unsigned_hops.unwrap_or(security.unsigned_hops) == UnsignedHops::Allow;
            settings
        });
        let mut s = Settings::new(self.role(), name, ports.collect());
        s.is_boundary = self.file.node.role == Job::BoundaryClock && !self.is_signed();
        // It keeps a ring's time from going round for ever.
        s.traces_path = s.is_boundary && !ptp.profile.is_telecom();
        ptp.apply(&mut s);
        if self.is_downstream() {
            s.accuracy_limit = s.global_limit;
        }
        s.max_exchanges = grandmaster.max_exchanges.map_or(s.max_exchanges, |own| own.0 as u32);
        ptp.apply_own(&mut s);
        macro_rules! given {
            ($($table:ident.$key:ident),*) => { $(s.$key = $table.$key.map_or(s.$key, |value| value.0);)* };
        }
        given!(grandmaster.accuracy_limit, clock.step_threshold, clock.tolerance, clock.wander);
        given!(security.max_link_delay, security.max_path_delay, security.max_error);
        given!(security.max_disagreement, security.max_unvouched, security.session_lifetime);
        s.global_limit = clock.accuracy_limit.map_or(s.global_limit, |limit| limit.0);
        s.listen = grandmaster.listen.map(|value| value.0);
        s.take_over = grandmaster.take_over;
        s.group.clone_from(&grandmaster.group);
        s.insiders = security.insiders;
        s.max_guarantee = security.max_guarantee.map(|value| value.0);
        s.max_roster_lag = security.max_roster_lag.map(|value| value.0);
        s.is_quality_strict = security.strict_quality;
        s.bad_sources = security.bad_sources.map_or(0, |count| count.0 as u8);
        s.mode = security.mode.signed().unwrap_or_default();
        s.policy = security.policy.unwrap_or(s.policy);
        s.addresses = addresses.iter().map(|(name, address)| (name.clone(), address.0)).collect();
        s.probes_by_udp = security.probes == Probes::Udp;
        s.log_broadcast_interval =
            ntp.broadcast.0.first().map(|_| ntp.log_broadcast_interval.0 as i8);
        s.hears_broadcasts = self.hears_broadcasts();
        s.allowed_paths.clone_from(&security.allowed_paths);
        s.max_step = clock.max_step.map(|value| value.0);
        s.plain_ports =
            self.plain_ports().iter().zip(macs).map(|(port, mac)| port.settings(&s, mac)).collect();
        s.source = match self.source() {
            Source::Ptp => {
                s.plain_ports.pop().map_or(TimeSource::Free, |port| TimeSource::Ptp(port.into()))
            }
            Source::Pps => TimeSource::Pulse(grandmaster.pps.settings()),
            Source::Chrony => TimeSource::Host,
            Source::Boundary => TimeSource::Boundary,
            Source::Free => TimeSource::Free,
        };
        s
    }

    /// Reads the keys of every AUTHENTICATION TLV into `settings`.
    pub(crate) fn read_shared_keys(&self, settings: &mut Settings) -> Result<()> {
        let read = |keys: Option<SharedKeys<'_>>| -> Result<Option<Arc<Association>>> {
            let Some(SharedKeys { file, spp, active }) = keys else { return Ok(None) };
            let path = self.folder.join(file);
            let text = read_text(&path, MAX_SA_FILE_LEN).map(Zeroizing::new);
            let explain = |error| anyhow!("cannot use the sa_file {}: {error}", path.display());
            let parsed =
                text.map_err(Into::into).and_then(|text| Association::parse(&text, spp, active));
            Ok(Some(parsed.map_err(explain)?.into()))
        };
        settings.authentication = read(self.file.ptp.shared_keys())?;
        let own: &mut [Settings] = match &mut settings.source {
            TimeSource::Ptp(source) => std::slice::from_mut(source),
            _ => &mut settings.plain_ports,
        };
        for (port, settings) in self.plain_ports().iter().zip(own) {
            settings.authentication = read(port.shared_keys())?;
        }
        Ok(())
    }

    /// Whether it has a socket on the second network.
    pub(super) fn uses_second_network(&self) -> bool {
        let security = &self.file.security;
        security.mode == Mode::SideChannel || self.is_signed() && security.probes == Probes::Udp
    }

    /// Where the node called `name` listens on the second network, if it uses that.
    pub(crate) fn own_address(&self, name: &Name) -> Result<Option<SocketAddr>> {
        let addresses = &self.file.addresses;
        let role = self.role();
        let is_asked = role == Role::Grandmaster
            || role == Role::TransparentClock && self.file.security.mode == Mode::SideChannel;
        match (addresses.get(name), addresses.values().next()) {
            // Probes come back to where broadcasts come from.
            _ if self.hears_broadcasts() => Ok(self.file.ntp.receive.map(any_address_like)),
            _ if !self.uses_second_network() => {
                Ok(self.file.ntp.broadcast.0.first().copied().map(any_address_like))
            }
            (Some(own), _) => Ok(Some(own.0)),
            (None, Some(other)) if !is_asked => Ok(Some(any_address_like(other.0))),
            _ => Err(anyhow!(
                "the second network needs an address for each grandmaster and transparent clock: add `{name} = \"IP\"` and the like under [addresses]"
            )),
        }
    }

    /// The settings that need no host: all but the name and the ports.
    pub(crate) fn bare_settings(&self) -> Settings {
        self.settings(vouchtime_wire::ClockIdentity::ALL.into(), &[])
    }

    /// The domain and the VLAN id, or 0, that its signatures bind.
    pub fn domain_and_vlan(&self) -> (u8, u16) {
        let settings = self.bare_settings();
        (settings.domain, settings.vlan.map_or(0, |vlan| vlan.id))
    }

    /// Whether it collects the site's reports.
    pub(crate) fn collects(&self) -> bool {
        let File { site, web, .. } = &self.file;
        self.is_signed()
            && site.collect.unwrap_or(self.role() == Role::Grandmaster || web.listen.is_some())
    }

    /// The bytes that its history may take, if it keeps one.
    pub(crate) fn history_limit(&self) -> Option<u64> {
        Some(self.file.history.max_megabytes.0 as u64 * 1_000_000)
            .filter(|own| *own > 0 && self.is_signed())
    }

    /// Where `pmc -u` finds it, and whether that was asked for.
    pub(crate) fn management_socket(&self) -> (PathBuf, bool) {
        match &self.file.management.socket {
            Some(path) => (self.folder.join(path), true),
            None => (self.state_folder().join("management.sock"), false),
        }
    }

    pub(crate) fn clockbound_path(&self) -> Option<PathBuf> {
        self.file.clockbound.path.as_ref().map(|path| self.folder.join(path))
    }

    /// A program with a `/` in its name is relative to the configuration, like any other path.
    pub(crate) fn alarm_command(&self) -> Vec<String> {
        self.file.alarms.command_in(&self.folder)
    }

    pub(crate) fn chrony_source(&self) -> Option<SocketAddr> {
        let usual = (Ipv4Addr::LOCALHOST, CHRONY_COMMAND_PORT).into();
        (self.source() == Source::Chrony).then(|| self.file.grandmaster.chrony.unwrap_or(usual))
    }

    pub(crate) fn chrony_socket(&self) -> PathBuf {
        self.folder.path(&self.file.clock.chrony_socket, CHRONY_SOCKET)
    }

    /// Reads the leap table into `settings`, unless `ptp.utc-offset` stands in for it. Only one that
    /// a grandmaster asks for by name has to be there: a slave only checks its master against it.
    pub(crate) fn read_leap_table(
        &self,
        settings: &mut Settings,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        if self.role() == Role::TransparentClock || self.file.ptp.utc_offset.is_some() {
            return Ok(());
        }
        let given = &self.file.grandmaster.leap_table;
        let path = self.folder.path(given, LEAP_TABLE);
        let text = read_text(&path, MAX_LEAP_TABLE_LEN);
        match text.and_then(|text| text.parse::<LeapTable>().map_err(io::Error::other)) {
            Ok(table) => settings.leaps = table,
            Err(_) if self.role() == Role::Slave => {}
            Err(error) if given.is_some() => {
                bail!("cannot use the leap table {}: {error}", path.display())
            }
            Err(error) => warnings.push(format!(
                "cannot use the leap table {LEAP_TABLE} ({error}), so the UTC offset is assumed and not announced as valid: install tzdata"
            )),
        }
        if let TimeSource::Ptp(source) = &mut settings.source {
            source.leaps = settings.leaps.clone();
        }
        Ok(())
    }

    pub(crate) fn leap_table_expired(&self) -> String {
        format!(
            "the leap table {} has expired, so the UTC offset is not announced as valid: update tzdata and restart",
            self.folder.path(&self.file.grandmaster.leap_table, LEAP_TABLE).display()
        )
    }
}
