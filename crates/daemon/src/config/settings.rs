//! From a configuration's keys to what the core and the ports are told.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use vouchtime_auth::files::{self, Whole};
use vouchtime_auth::{Name, Role};
use vouchtime_clock::{LeapTable, PortSettings, Profile, Settings, TimeSource};
use vouchtime_wire::{MacAddr, Vlan};

use super::Config;
use super::file::{File, PlainPort};
use super::values::{Source, Transport, VlanId};
use crate::port::Plan;

const CHRONY_COMMAND_PORT: u16 = 323;
const CHRONY_SOCKET: &str = "/run/chrony/vouchtime.sock";
const LEAP_TABLE: &str = "/usr/share/zoneinfo/leap-seconds.list";
const MAX_LEAP_TABLE_LEN: usize = 1 << 20;

/// Sets the profile, and then the domain and VLAN where they are given.
fn place(s: &mut Settings, profile: Profile, domain: Option<Whole<0, 255>>, vlan: Option<VlanId>) {
    profile.apply(s);
    s.domain = domain.map_or(s.domain, |value| value.0 as u8);
    s.vlan =
        vlan.map_or(s.vlan, |vlan| vlan.0.map(|id| Vlan { id, priority: Profile::VLAN_PRIORITY }));
}

impl PlainPort {
    /// A slave's, on the same oscillator as `node`.
    fn settings(&self, node: &Settings, mac: MacAddr) -> Settings {
        let mut s = Settings::new(Role::Slave, node.name.clone(), vec![PortSettings::new(mac)]);
        place(&mut s, self.profile, self.domain, self.vlan);
        s.delay_mechanism = self.delay_mechanism;
        (s.tolerance, s.wander, s.max_error) = (node.tolerance, node.wander, node.max_error);
        (s.max_class, s.max_step) = (node.max_class, node.max_step);
        s
    }
}

impl Config {
    /// The core's settings, given the address of each of [`Self::port_plans`].
    pub(crate) fn settings(&self, name: Name, macs: &[MacAddr]) -> Settings {
        let File { ptp, security, clock, grandmaster, .. } = &self.file;
        let ports = self.file.port.iter().zip(macs).map(|(port, mac)| {
            let mut settings = PortSettings::new(*mac);
            (settings.peer, settings.neighbours) =
                (port.peer.map(|peer| peer.0), port.neighbours.clone());
            settings
        });
        let mut s = Settings::new(self.role(), name, ports.collect());
        place(&mut s, ptp.profile, ptp.domain, ptp.vlan);
        // The casts cannot lose anything: each key's type has limited it.
        macro_rules! given {
            ($($field:ident = $key:expr $(=> $ty:ty)?;)*) => {
                $(s.$field = $key.map_or(s.$field, |value| value.0 $(as $ty)?);)*
            };
        }
        given! {
            log_sync_interval = ptp.log_sync_interval => i8;
            log_announce_interval = ptp.log_announce_interval => i8;
            log_pdelay_interval = ptp.log_pdelay_interval => i8;
            priority1 = ptp.priority1 => u8;
            priority2 = ptp.priority2 => u8;
            grandmaster_id = ptp.grandmaster_id => u16;
            local_time_offset = ptp.local_time_offset;
            max_class = ptp.max_clock_class => u8;
            accuracy_limit = grandmaster.accuracy_limit;
            max_link_delay = security.max_link_delay;
            max_path_delay = security.max_path_delay;
            max_error = security.max_error;
            max_disagreement = security.max_disagreement;
            session_lifetime = security.session_lifetime;
            step_threshold = clock.step_threshold;
            tolerance = clock.tolerance;
            wander = clock.wander;
        }
        if let Some((vlan, priority)) = s.vlan.as_mut().zip(ptp.vlan_priority) {
            vlan.priority = priority.0 as u8;
        }
        s.delay_mechanism = ptp.delay_mechanism;
        s.inaccuracy = ptp.inaccuracy.map(|value| value.0);
        s.local_time_name =
            ptp.local_time_name.as_ref().map_or(s.local_time_name, |name| name.0.clone());
        s.leaps = ptp.utc_offset.map_or(s.leaps, |offset| LeapTable::assumed(offset.0 as i16));
        (s.listen, s.take_over) = (grandmaster.listen.map(|value| value.0), grandmaster.take_over);
        s.policy = security.policy.unwrap_or(s.policy);
        s.allowed_paths.clone_from(&security.allowed_paths);
        s.max_step = clock.max_step.map(|value| value.0);
        s.source = match (self.source(), self.source_port().zip(macs.last())) {
            (_, Some((port, mac))) => TimeSource::Ptp(port.settings(&s, *mac).into()),
            (Source::Chrony, _) => TimeSource::Host,
            _ => TimeSource::Free,
        };
        s
    }

    /// The settings that need no host: all but the name and the ports.
    pub(super) fn bare_settings(&self) -> Settings {
        self.settings(vouchtime_wire::ClockIdentity::ALL.into(), &[MacAddr::zero()])
    }

    /// Every port, in the core's order: a grandmaster's source comes last.
    pub(crate) fn port_plans(&self) -> Vec<Plan> {
        let plan = |interface: &str, transport: Transport, settings: &Settings| Plan {
            role: self.role(),
            interface: interface.into(),
            label: interface.into(),
            address: None,
            transport: transport.into(),
            vlan: settings.vlan.map_or(0, |vlan| vlan.id),
            stamping: self.file.clock.timestamps.into(),
            allows_hardware: true,
            steers_hardware: false,
        };
        let settings = self.bare_settings();
        let ports = self.file.port.iter().map(|port| Plan {
            label: port
                .peer
                .map_or(port.interface.clone(), |peer| format!("{}>{}", port.interface, peer.0)),
            address: port.address.map(|address| address.0),
            ..plan(&port.interface, self.file.ptp.transport, &settings)
        });
        let source = self.source_port().map(|port| {
            plan(&port.interface, port.transport, &port.settings(&settings, MacAddr::zero()))
        });
        ports.chain(source).collect()
    }

    pub(super) fn source(&self) -> Source {
        if self.role() == Role::Grandmaster { self.file.grandmaster.source } else { Source::Free }
    }

    pub(super) fn source_port(&self) -> Option<&PlainPort> {
        self.file.grandmaster.ptp.as_ref().filter(|_| self.source() == Source::Ptp)
    }

    pub(crate) fn chrony_source(&self) -> Option<SocketAddr> {
        let usual = (Ipv4Addr::LOCALHOST, CHRONY_COMMAND_PORT).into();
        (self.source() == Source::Chrony).then(|| self.file.grandmaster.chrony.unwrap_or(usual))
    }

    pub(crate) fn chrony_socket(&self) -> PathBuf {
        self.path(&self.file.clock.chrony_socket, CHRONY_SOCKET)
    }

    /// A grandmaster's, unless `ptp.utc-offset` stands in for it. Only one that was asked for by
    /// name has to be there.
    pub fn leap_table(&self, warnings: &mut Vec<String>) -> Result<Option<LeapTable>> {
        if self.role() != Role::Grandmaster || self.file.ptp.utc_offset.is_some() {
            return Ok(None);
        }
        let given = &self.file.grandmaster.leap_table;
        let path = self.path(given, LEAP_TABLE);
        let text = files::read_text(&path, MAX_LEAP_TABLE_LEN);
        match text.and_then(|text| text.parse().map_err(io::Error::other)) {
            Ok(table) => Ok(Some(table)),
            Err(error) if given.is_some() => {
                Err(anyhow!("cannot use the leap table {}: {error}", path.display()))
            }
            Err(error) => {
                warnings.push(format!(
                    "cannot use the leap table {LEAP_TABLE} ({error}), so the UTC offset is assumed and not announced as valid: install tzdata"
                ));
                Ok(None)
            }
        }
    }

    pub(crate) fn leap_table_expired(&self) -> String {
        format!(
            "the leap table {} has expired, so the UTC offset is not announced as valid: update tzdata and restart",
            self.path(&self.file.grandmaster.leap_table, LEAP_TABLE).display()
        )
    }
}
