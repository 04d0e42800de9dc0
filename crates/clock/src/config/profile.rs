//! The PTP profiles and delay mechanisms that a node can be set to, and what each profile allows.

use std::ops::RangeInclusive;

vouchtime_files::choices! {
    /// A set of rules for a PTP network.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Profile {
        /// The power utility profile, IEC/IEEE 61850-9-3.
        #[default]
        Iec61850 => "iec-61850-9-3",
        /// IEEE C37.238-2011.
        Power2011 => "c37.238-2011",
        /// IEEE C37.238-2017.
        Power2017 => "c37.238-2017",
        /// IEEE 1588's default profiles.
        Default => "default",
        /// ITU-T G.8275.1: telecom networks in which every switch is a PTP clock.
        Telecom1 => "g.8275.1",
        /// ITU-T G.8275.2: telecom networks with routers, by negotiated unicast.
        Telecom2 => "g.8275.2",
        /// IEEE 802.1AS, or gPTP.
        Gptp => "802.1as",
    }
}

/// How a port learns the delay from its master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DelayMechanism {
    /// By Delay_Req, over the whole path. It cannot be signed.
    EndToEnd = 1,
    /// By Pdelay_Req, link by link.
    #[default]
    PeerToPeer = 2,
}

vouchtime_files::choice!(DelayMechanism {
    PeerToPeer => "p2p",
    EndToEnd => "e2e",
});

impl Profile {
    /// The power profiles' 802.1Q priority.
    pub const VLAN_PRIORITY: u8 = 4;

    /// The log intervals that it allows for Sync, Announce and delay measurement.
    pub fn log_intervals(self) -> [RangeInclusive<i8>; 3] {
        match self {
            Self::Default => [-1..=1, 0..=4, 0..=5],
            Self::Telecom1 => [-4..=-4, -3..=-3, -4..=-4],
            Self::Telecom2 => [-7..=0, -3..=0, -7..=0],
            Self::Gptp => [-7..=0, -3..=3, -3..=3],
            Self::Iec61850 | Self::Power2011 | Self::Power2017 => [0..=0, 0..=0, 0..=0],
        }
    }

    /// The delay mechanism that it asks for. The default profiles have either.
    pub fn delay_mechanism(self) -> Option<DelayMechanism> {
        match self {
            Self::Default => None,
            Self::Telecom1 | Self::Telecom2 => Some(DelayMechanism::EndToEnd),
            _ => Some(DelayMechanism::PeerToPeer),
        }
    }

    /// Whether its election ignores priority1, and has local priorities.
    pub fn is_telecom(self) -> bool {
        matches!(self, Self::Telecom1 | Self::Telecom2)
    }

    /// Its majorSdoId.
    pub(crate) fn major_sdo_id(self) -> u8 {
        u8::from(self == Self::Gptp)
    }

    /// Its profileIdentity.
    pub(crate) fn identity(self, mechanism: DelayMechanism) -> [u8; 6] {
        match self {
            Self::Iec61850 => [0x00, 0x0c, 0xcd, 0x00, 0x01, 0x00],
            Self::Power2011 => [0x1c, 0x12, 0x9d, 0x00, 0x00, 0x00],
            Self::Power2017 => [0x1c, 0x12, 0x9d, 0x00, 0x01, 0x00],
            Self::Telecom1 => [0x00, 0x19, 0xa7, 0x01, 0x02, 0x03],
            Self::Telecom2 => [0x00, 0x19, 0xa7, 0x02, 0x01, 0x02],
            Self::Gptp => [0x00, 0x80, 0xc2, 0x00, 0x01, 0x00],
            Self::Default => [0x00, 0x1b, 0x19, 0x00, mechanism as u8, 0x00],
        }
    }
}
