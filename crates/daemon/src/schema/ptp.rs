//! The keys that describe one PTP network: the node's own, or that of a plain port. A profile gives
//! the defaults, and each key that is present overrides one.

use std::path::PathBuf;

use serde::Deserialize;
use vouchtime_clock::{DelayMechanism, LeapTable, Profile, Settings};
use vouchtime_files::{Length, SECOND, Whole};
use vouchtime_wire::Vlan;

use super::hardware::{Correction, TimestampError};
use super::values::{Master, Several, TimeName, Transport, VlanId};

type LogInterval = Whole<-7, 4>;
type Byte = Whole<0, 255>;

/// Where the keys of the AUTHENTICATION TLV are, and which to use.
pub(crate) struct SharedKeys<'a> {
    pub(crate) file: &'a PathBuf,
    pub(crate) spp: Option<u8>,
    pub(crate) active: Option<u32>,
}

/// serde cannot both share fields between tables and refuse unknown keys, so a macro does.
macro_rules! network {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $ty:ty,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct $name {
            $(pub(crate) $field: $ty,)*
            pub(crate) profile: Profile,
            domain: Option<Byte>,
            vlan: Option<VlanId>,
            vlan_priority: Option<Whole<0, 7>>,
            transport: Option<Transport>,
            pub(crate) dscp: Option<Whole<0, 63>>,
            pub(crate) multicast_ttl: Option<Whole<1, 255>>,
            delay_mechanism: Option<DelayMechanism>,
            hybrid_e2e: Option<bool>,
            unicast_listen: Option<bool>,
            unicast_duration: Option<Whole<10, 1_000>>,
            multicast: Option<bool>,
            link_only: Option<bool>,
            path_trace: Option<bool>,
            local_priority: Option<Whole<1, 255>>,
            max_steps_removed: Option<Whole<2, 255>>,
            log_sync_interval: Option<LogInterval>,
            log_announce_interval: Option<LogInterval>,
            log_pdelay_interval: Option<LogInterval>,
            priority1: Option<Byte>,
            priority2: Option<Byte>,
            grandmaster_id: Option<Whole<0, 65_535>>,
            local_time_offset: Option<Length<{ -86_400 * SECOND }, { 86_400 * SECOND }>>,
            local_time_name: Option<TimeName>,
            sa_file: Option<PathBuf>,
            spp: Option<Byte>,
            active_key_id: Option<Whole<1, { u32::MAX as i64 }>>,
        }

        impl $name {
            /// Sets the profile, and then whatever is given. Each key's type has limited it, so
            /// the casts lose nothing.
            pub(crate) fn apply(&self, s: &mut Settings) {
                self.profile.apply(s);
                let tag = |id| Vlan { id, priority: Profile::VLAN_PRIORITY };
                s.vlan = self.vlan.map_or(s.vlan, |vlan| vlan.0.map(tag));
                if let Some((vlan, priority)) = s.vlan.as_mut().zip(self.vlan_priority) {
                    vlan.priority = priority.0 as u8;
                }
                let log = |given: Option<LogInterval>, default| given.map_or(default, |v| v.0 as i8);
                let byte = |given: Option<Byte>, default| given.map_or(default, |v| v.0 as u8);
                s.domain = byte(self.domain, s.domain);
                s.delay_mechanism = self.delay_mechanism.unwrap_or(s.delay_mechanism);
                s.is_hybrid = self.hybrid_e2e.unwrap_or(s.is_hybrid);
                s.grants_unicast = self.unicast_listen.unwrap_or(s.grants_unicast);
                s.unicast_duration = self.unicast_duration.map_or(s.unicast_duration, |v| v.0 as u32);
                s.serves_multicast = self.multicast.unwrap_or(s.serves_multicast);
                s.is_link_only = self.link_only.unwrap_or(s.is_link_only);
                s.traces_path = self.path_trace.unwrap_or(s.traces_path);
                s.local_priority = self.local_priority.map_or(s.local_priority, |v| v.0 as u8);
                s.max_steps_removed = self.max_steps_removed.map_or(s.max_steps_removed, |v| v.0 as u8);
                s.log_sync_interval = log(self.log_sync_interval, s.log_sync_interval);
                s.log_announce_interval = log(self.log_announce_interval, s.log_announce_interval);
                s.log_pdelay_interval = log(self.log_pdelay_interval, s.log_pdelay_interval);
                s.priority1 = byte(self.priority1, s.priority1);
                s.priority2 = byte(self.priority2, s.priority2);
                s.grandmaster_id = self.grandmaster_id.map_or(s.grandmaster_id, |id| id.0 as u16);
                s.local_time_offset = self.local_time_offset.map_or(s.local_time_offset, |v| v.0);
                if let Some(name) = &self.local_time_name {
                    s.local_time_name.clone_from(&name.0);
                }
            }

            pub(crate) fn transport(&self) -> Transport {
                let is_routed = self.profile == Profile::Telecom2;
                self.transport.unwrap_or(if is_routed { Transport::Udp4 } else { Transport::Ethernet })
            }

            pub(crate) fn shared_keys(&self) -> Option<SharedKeys<'_>> {
                Some(SharedKeys {
                    file: self.sa_file.as_ref()?,
                    spp: self.spp.map(|spp| spp.0 as u8),
                    active: self.active_key_id.map(|id| id.0 as u32),
                })
            }

            /// Whether it names a key, but no file to find that in.
            pub(crate) fn lacks_sa_file(&self) -> bool {
                self.sa_file.is_none() && (self.spp.is_some() || self.active_key_id.is_some())
            }
        }
    };
}

network!(
    /// The node's own.
    Ptp {
        utc_offset: Option<Whole<0, 1000>>,
        max_clock_class: Option<Byte>,
        inaccuracy: Option<Length<0, SECOND>>,
    }
);

network!(
    /// That of a grandmaster's source, or one that a slave serves.
    PlainPort {
        interface: String,
        masters: Option<Several<Master>>,
        accuracy_limit: Option<Length<1, SECOND>>,
        delay_asymmetry: Option<Correction>,
        ingress_latency: Option<Correction>,
        egress_latency: Option<Correction>,
        timestamp_error: Option<TimestampError>,
        overwrites_timestamps: Option<bool>,
    }
);

impl Ptp {
    /// What only the node's own network has.
    pub(crate) fn apply_own(&self, s: &mut Settings) {
        s.max_class = self.max_clock_class.map_or(s.max_class, |class| class.0 as u8);
        s.inaccuracy = self.inaccuracy.map(|inaccuracy| inaccuracy.0);
        if let Some(offset) = self.utc_offset {
            s.leaps = LeapTable::assumed(offset.0 as i16);
        }
    }
}
