//! The values that keys take, beyond numbers and names. Each type refuses a bad value as it is
//! read, and says what it expected.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use vouchtime_linux::Stamping;
use vouchtime_wire::{Endpoint, MacAddr};

/// A VLAN id, or `"none"` for untagged frames.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VlanId(pub(crate) Option<u16>);

impl<'de> Deserialize<'de> for VlanId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(id @ 0..=4094) => Ok(Self(Some(id as u16))),
            toml::Value::String(text) if text.eq_ignore_ascii_case("none") => Ok(Self(None)),
            _ => Err(Error::custom("expected a VLAN id from 0 to 4094, or \"none\"")),
        }
    }
}

/// An Ethernet address of one station.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Station(pub(crate) MacAddr);

impl<'de> Deserialize<'de> for Station {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mac = String::deserialize(deserializer)?.trim().replace('-', ":").parse::<MacAddr>();
        let station = mac.ok().filter(|mac| mac.is_unicast() && !mac.is_zero()).map(Self);
        let expected = "expected one station's MAC address, such as \"dc:a6:32:01:02:03\"";
        station.ok_or_else(|| Error::custom(expected))
    }
}

/// A master's address, on either kind of network.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Master(pub(crate) Endpoint);

impl FromStr for Master {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mac = || text.replace('-', ":").parse::<MacAddr>().ok().filter(|own| !own.is_zero());
        let address = text.parse().ok().map(Endpoint::Ip).or_else(|| mac().map(Endpoint::from));
        address.filter(|own| own.is_unicast()).map(Self).ok_or_else(|| {
format!("{text:?} is not one host's IP or MAC address, such as \"192.0.2.10\": it takes no name, and no port number")
})
    }
}

/// One text, or a list of them.
#[derive(Clone, Debug)]
pub(crate) struct Several<T>(pub(crate) Vec<T>);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Several<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            one => vec![one],
        };
        let parse = |value: &toml::Value| {
            let text = value.as_str().ok_or_else(|| Error::custom("expected text in quotes"))?;
            text.trim().parse().map_err(Error::custom)
        };
        values.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

vouchtime_files::choices! {
    /// `node.role`.
    pub(crate) enum Job {
        Grandmaster => "grandmaster",
        TransparentClock => "transparent-clock",
        Slave => "slave",
        BoundaryClock => "boundary-clock",
    }
}

/// A displayName.
#[derive(Clone, Debug)]
pub(crate) struct TimeName(pub(crate) String);

impl<'de> Deserialize<'de> for TimeName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fits = |name: &String| name.len() <= 10 && name.chars().all(|c| c.is_ascii_graphic());
        let name = Some(String::deserialize(deserializer)?).filter(fits);
        name.map(Self)
            .ok_or_else(|| Error::custom("expected up to 10 ASCII characters, such as \"CET\""))
    }
}

vouchtime_files::choices! {
    #[derive(Default)]
    pub(crate) enum Transport {
        #[default]
        Ethernet => "l2",
        Udp4 => "udp4",
        Udp6 => "udp6",
    }

    #[derive(Default)]
    pub(crate) enum Timestamps {
        #[default]
        Auto => "auto",
        Hardware => "hardware",
        Software => "software",
        ClockRead => "clock-read",
    }

    #[derive(Default)]
    pub(crate) enum Source {
        #[default]
        Free => "free",
        Chrony => "chrony",
        Ptp => "ptp",
        Pps => "pps",
        Boundary => "boundary",
    }

    /// How statements travel, or that there are none.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Mode {
        /// Hop records in the Follow_Up under one aggregate signature.
        #[default]
        InlineBls => "inline-bls",
        /// Each hop's record in the Follow_Up with its own signature.
        InlineEd25519 => "inline-ed25519",
        /// Statements by UDP, on a second network.
        SideChannel => "side-channel",
        /// Plain PTP.
        Off => "off",
    }

    #[derive(Default)]
    pub(crate) enum Probes {
        #[default]
        Ptp => "ptp",
        Udp => "udp",
    }

    #[derive(Default)]
    pub(crate) enum UnsignedHops {
        #[default]
        Reject => "reject",
        Allow => "allow",
    }

    #[derive(Default)]
    pub(crate) enum Steer {
        #[default]
        Auto => "auto",
        System => "system",
        Phc => "phc",
        Chrony => "chrony",
        Virtual => "virtual",
        None => "none",
    }

    #[derive(Default)]
    pub(crate) enum Edge {
        #[default]
        Rising => "rising",
        Falling => "falling",
    }
}

impl Transport {
    /// The one that reaches an address.
    pub(crate) fn to(address: Endpoint) -> Self {
        match address {
            Endpoint::Ip(IpAddr::V4(_)) => Self::Udp4,
            Endpoint::Ip(IpAddr::V6(_)) => Self::Udp6,
            _ => Self::Ethernet,
        }
    }
}

impl From<Transport> for vouchtime_linux::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Ethernet => Self::Ethernet,
            Transport::Udp4 => Self::Udp4,
            Transport::Udp6 => Self::Udp6,
        }
    }
}

impl From<Timestamps> for Option<Stamping> {
    fn from(timestamps: Timestamps) -> Self {
        let all = [Stamping::Hardware, Stamping::Software, Stamping::ClockRead];
        all.into_iter().find(|stamping| Timestamps::from(*stamping) == timestamps)
    }
}

impl From<Stamping> for Timestamps {
    fn from(stamping: Stamping) -> Self {
        match stamping {
            Stamping::Hardware => Self::Hardware,
            Stamping::Software => Self::Software,
            Stamping::ClockRead => Self::ClockRead,
        }
    }
}

impl Mode {
    /// The core's mode, unless there are no statements.
    pub fn signed(self) -> Option<vouchtime_clock::Mode> {
        match self {
            Self::InlineBls => Some(vouchtime_clock::Mode::InlineBls),
            Self::InlineEd25519 => Some(vouchtime_clock::Mode::InlineEd25519),
            Self::SideChannel => Some(vouchtime_clock::Mode::SideChannel),
            Self::Off => None,
        }
    }
}

/// A node's address on the second network: an IP address, with or without a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(pub SocketAddr);

impl Address {
    /// The port where none is given.
    pub const PORT: u16 = 31588;
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = || text.trim().parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, Self::PORT));
        let is_one_host = |at: &SocketAddr| {
            !at.ip().is_unspecified() && !at.ip().is_multicast() && at.port() != 0
        };
        let address = text.trim().parse().ok().or_else(bare).filter(is_one_host);
        address.map(Self).ok_or(
            "expected one host's IP address, such as \"192.168.1.10\" or \"192.168.1.10:31588\"",
        )
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(Error::custom)
    }
}
