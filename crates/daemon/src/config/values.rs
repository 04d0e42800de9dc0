//! The values that keys take, beyond numbers and names.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::Deserialize;
use vouchtime_auth::choice;
use vouchtime_linux::Stamping;
use vouchtime_wire::MacAddr;

/// A VLAN id, or `"none"` for untagged frames.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct VlanId(pub(crate) Option<u16>);

impl<'de> Deserialize<'de> for VlanId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(id @ 0..=4094) => Ok(Self(Some(id as u16))),
            toml::Value::String(text) if text.eq_ignore_ascii_case("none") => Ok(Self(None)),
            _ => Err(serde::de::Error::custom("expected a VLAN id from 0 to 4094, or \"none\"")),
        }
    }
}

/// An Ethernet address of one station.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Station(pub(crate) MacAddr);

impl<'de> Deserialize<'de> for Station {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mac = String::deserialize(deserializer)?.trim().replace('-', ":").parse::<MacAddr>();
        mac.ok().filter(|mac| mac.is_unicast() && !mac.is_zero()).map(Self).ok_or_else(|| {
            serde::de::Error::custom(
                "expected one station's MAC address, such as \"dc:a6:32:01:02:03\"",
            )
        })
    }
}

/// One text, or a list of them.
#[derive(Debug)]
pub(crate) struct Several<T>(pub(crate) Vec<T>);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Several<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            one => vec![one],
        };
        let parse = |value: &toml::Value| {
            let text = value
                .as_str()
                .ok_or_else(|| serde::de::Error::custom("expected text in quotes"))?;
            text.trim().parse().map_err(serde::de::Error::custom)
        };
        values.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// Any address and port of the kind that can reach `other`.
pub(crate) fn any_address_like(other: SocketAddr) -> SocketAddr {
    if other.is_ipv4() {
        (Ipv4Addr::UNSPECIFIED, 0).into()
    } else {
        (Ipv6Addr::UNSPECIFIED, 0).into()
    }
}

/// A displayName.
#[derive(Clone, Debug)]
pub(crate) struct TimeName(pub(crate) String);

impl<'de> Deserialize<'de> for TimeName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fits = |name: &String| name.len() <= 10 && name.chars().all(|c| c.is_ascii_graphic());
        let name = Some(String::deserialize(deserializer)?).filter(fits);
        name.map(Self).ok_or_else(|| {
            serde::de::Error::custom("expected up to 10 ASCII characters, such as \"CET\"")
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Transport {
    #[default]
    Ethernet,
    Udp4,
    Udp6,
}

choice!(Transport {
    Ethernet => "l2",
    Udp4 => "udp4",
    Udp6 => "udp6",
});

impl From<Transport> for vouchtime_linux::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Ethernet => Self::Ethernet,
            Transport::Udp4 => Self::Udp4,
            Transport::Udp6 => Self::Udp6,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Timestamps {
    #[default]
    Auto,
    Hardware,
    Software,
    ClockRead,
}

choice!(Timestamps {
    Auto => "auto",
    Hardware => "hardware",
    Software => "software",
    ClockRead => "clock-read",
});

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    #[default]
    Free,
    Chrony,
    Ptp,
    Pps,
}

choice!(Source {
    Free => "free",
    Chrony => "chrony",
    Ptp => "ptp",
    Pps => "pps",
});

/// How statements travel, or that there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Hop records in the Follow_Up under one aggregate signature.
    #[default]
    InlineBls,
    /// Each hop's record in the Follow_Up with its own signature.
    InlineEd25519,
    /// Statements by UDP, on a second network.
    SideChannel,
    /// Plain PTP.
    Off,
}

choice!(Mode {
    InlineBls => "inline-bls",
    InlineEd25519 => "inline-ed25519",
    SideChannel => "side-channel",
    Off => "off",
});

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
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Probes {
    #[default]
    Ptp,
    Udp,
}

choice!(Probes {
    Ptp => "ptp",
    Udp => "udp",
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum UnsignedHops {
    #[default]
    Reject,
    Allow,
}

choice!(UnsignedHops { Reject => "reject", Allow => "allow", });

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Steer {
    #[default]
    Auto,
    System,
    Phc,
    Chrony,
    Virtual,
    None,
}

choice!(Steer {
    Auto => "auto",
    System => "system",
    Phc => "phc",
    Chrony => "chrony",
    Virtual => "virtual",
    None => "none",
});
