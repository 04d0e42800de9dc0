//! The PTP profiles: their defaults, what they allow, and what they add to an Announce.

use std::ops::RangeInclusive;

use vouchtime_wire::{AlternateTime, Instant, Master, Power, Span, Timestamp, Tlv, Utc, Vlan};

use crate::Settings;
use crate::context::error_ns;

/// A set of rules for a PTP network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// The power utility profile, IEC/IEEE 61850-9-3.
    #[default]
    Iec61850,
    /// IEEE C37.238-2011.
    Power2011,
    /// IEEE C37.238-2017.
    Power2017,
    /// IEEE 1588's default profiles.
    Default,
}

vouchtime_auth::choice!(Profile {
    Iec61850 => "iec-61850-9-3",
    Power2011 => "c37.238-2011",
    Power2017 => "c37.238-2017",
    Default => "default",
});

/// How a port learns the delay from its master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DelayMechanism {
    /// By Delay_Req, over the whole path. It cannot be signed.
    EndToEnd = 1,
    /// By Pdelay_Req, link by link.
    #[default]
    PeerToPeer = 2,
}

vouchtime_auth::choice!(DelayMechanism {
    PeerToPeer => "p2p",
    EndToEnd => "e2e",
});

impl Profile {
    /// The power profiles' 802.1Q priority.
    pub const VLAN_PRIORITY: u8 = 4;

    /// Makes it the profile of `settings`, with its defaults.
    pub fn apply(self, settings: &mut Settings) {
        settings.profile = self;
        settings.domain = if self == Self::Power2017 { 254 } else { 0 };
        settings.vlan =
            (self == Self::Power2011).then_some(Vlan { id: 0, priority: Self::VLAN_PRIORITY });
        (settings.log_announce_interval, settings.accuracy_limit) = match self {
            Self::Default => (1, Span::micros(100)),
            _ => (0, Span::nanos(250)),
        };
    }

    /// The log intervals that it allows for Sync, Announce and delay measurement.
    pub fn log_intervals(self) -> [RangeInclusive<i8>; 3] {
        match self {
            Self::Default => [-1..=1, 0..=4, 0..=5],
            _ => [0..=0, 0..=0, 0..=0],
        }
    }

    /// Its profileIdentity.
    pub(crate) fn identity(self, mechanism: DelayMechanism) -> [u8; 6] {
        match self {
            Self::Iec61850 => [0x00, 0x0c, 0xcd, 0x00, 0x01, 0x00],
            Self::Power2011 => [0x1c, 0x12, 0x9d, 0x00, 0x00, 0x00],
            Self::Power2017 => [0x1c, 0x12, 0x9d, 0x00, 0x01, 0x00],
            Self::Default => [0x00, 0x1b, 0x19, 0x00, mechanism as u8, 0x00],
        }
    }
}

/// The TLVs of a grandmaster's Announce. An `error` that is unknown is stated as the largest.
pub(crate) fn announce_tlvs(settings: &Settings, error: Option<Span>, utc: Utc) -> Vec<Tlv> {
    let own = error.map_or(u32::MAX, error_ns);
    let power = |subtype, grandmaster_inaccuracy_ns, inaccuracy_ns| {
        let grandmaster_id = settings.grandmaster_id;
        Power { subtype, grandmaster_id, grandmaster_inaccuracy_ns, inaccuracy_ns, reserved: 0 }
    };
    match settings.profile {
        Profile::Power2011 => {
            vec![power(Power::EDITION_2011, own, 0).into(), local_time(settings, utc).into()]
        }
        Profile::Power2017 => vec![power(Power::EDITION_2017, 0, own).into()],
        Profile::Iec61850 | Profile::Default => Vec::new(),
    }
}

fn local_time(settings: &Settings, utc: Utc) -> AlternateTime<'_> {
    let jump_at = utc.leap.map(|leap| {
        Instant::<Master>::at(leap.moment().since_epoch() + Span::secs(utc.offset.into()))
    });
    AlternateTime {
        offset: settings.local_time_offset.as_secs_f64() as i32 - i32::from(utc.offset),
        jump: utc.leap.map_or(0, |leap| -i32::from(leap.seconds())),
        next_jump: jump_at.map_or(Timestamp::ZERO, Timestamp::floor),
        name: &settings.local_time_name,
    }
}
