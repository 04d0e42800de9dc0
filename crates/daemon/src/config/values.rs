//! The values that keys take, beyond numbers and names.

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
}

choice!(Source {
    Free => "free",
    Chrony => "chrony",
    Ptp => "ptp",
});

/// How statements travel, or that there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Hop records in the Follow_Up under one aggregate signature.
    #[default]
    InlineBls,
    /// Plain PTP.
    Off,
}

choice!(Mode {
    InlineBls => "inline-bls",
    Off => "off",
});

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum UnsignedHops {
    #[default]
    Reject,
}

choice!(UnsignedHops { Reject => "reject", });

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
