//! The names of clocks and their ports.

use std::fmt;
use std::str::FromStr;

use crate::MacAddr;
use crate::codec::{layout, transparent_codec};

/// A clockIdentity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClockIdentity(pub [u8; 8]);
transparent_codec!(ClockIdentity);

impl ClockIdentity {
    /// Addresses every clock.
    pub const ALL: Self = Self([0xff; 8]);
}

/// The traditional identity of a plain clock. A signed clock takes its own from the roster.
impl From<MacAddr> for ClockIdentity {
    fn from(MacAddr(a, b, c, d, e, f): MacAddr) -> Self {
        Self([a, b, c, 0xff, 0xfe, d, e, f])
    }
}

/// As linuxptp prints it: `001b21.fffe.a0b1c2`.
impl fmt::Display for ClockIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u64::from_be_bytes(self.0);
        write!(f, "{:06x}.{:04x}.{:06x}", bits >> 40, bits >> 24 & 0xffff, bits & 0xff_ffff)
    }
}

/// The text is not a clockIdentity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected 16 hexadecimal digits, such as \"0a1b2c.3d4e.5f6071\"")]
pub struct ParseIdentityError;

/// Colons, dashes and dots may stand anywhere between the digits.
impl FromStr for ClockIdentity {
    type Err = ParseIdentityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits: String = text.chars().filter(|c| !matches!(c, ':' | '-' | '.')).collect();
        if digits.len() != 16 || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(ParseIdentityError);
        }
        let bits = u64::from_str_radix(&digits, 16).map_err(|_| ParseIdentityError)?;
        Ok(Self(bits.to_be_bytes()))
    }
}

layout! {
    /// A portIdentity.
    #[derive(Default, PartialOrd, Ord, Hash)]
    pub struct PortIdentity {
        /// The clock that has the port.
        pub clock: ClockIdentity,
        /// Counted from 1; all ones addresses every port.
        pub number: u16,
    }
}

impl fmt::Display for PortIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.clock, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_reads_the_same_however_it_is_punctuated() {
        let identity = ClockIdentity([0x0a, 0x1b, 0x2c, 0x3d, 0x4e, 0x5f, 0x60, 0x71]);
        assert_eq!(identity.to_string(), "0a1b2c.3d4e.5f6071");
        for text in ["0a1b2c.3d4e.5f6071", "0A:1B:2C:3D:4E:5F:60:71", "0a-1b-2c-3d-4e-5f-60-71"] {
            assert_eq!(text.parse(), Ok(identity));
        }
        assert_eq!("+a1b2c3d4e5f6071".parse::<ClockIdentity>(), Err(ParseIdentityError));
    }
}
