//! The 34 bytes that start every PTP message.

use std::ops::BitOr;

use crate::codec::{Codec, DecodeError, Reader, transparent_codec};
use crate::{Correction, PortIdentity};

/// A messageType.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are IEEE 1588's")]
pub enum MessageType {
    Sync = 0x0,
    DelayReq = 0x1,
    PdelayReq = 0x2,
    PdelayResp = 0x3,
    FollowUp = 0x8,
    DelayResp = 0x9,
    PdelayRespFollowUp = 0xa,
    Announce = 0xb,
    Signaling = 0xc,
    Management = 0xd,
}

impl MessageType {
    pub(crate) fn from_nibble(nibble: u8) -> Result<Self, DecodeError> {
        Ok(match nibble {
            0x0 => Self::Sync,
            0x1 => Self::DelayReq,
            0x2 => Self::PdelayReq,
            0x3 => Self::PdelayResp,
            0x8 => Self::FollowUp,
            0x9 => Self::DelayResp,
            0xa => Self::PdelayRespFollowUp,
            0xb => Self::Announce,
            0xc => Self::Signaling,
            0xd => Self::Management,
            other => return Err(DecodeError::MessageType(other)),
        })
    }

    /// The controlField, which only version 1 hardware still reads.
    fn control(self) -> u8 {
        match self {
            Self::Sync => 0,
            Self::DelayReq => 1,
            Self::FollowUp => 2,
            Self::DelayResp => 3,
            Self::Management => 4,
            _ => 5,
        }
    }
}

/// The flagField.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(pub u16);
transparent_codec!(Flags);

impl Flags {
    /// The time follows in a second message.
    pub const TWO_STEP: Self = Self(0x0200);
    /// The message is for one station.
    pub const UNICAST: Self = Self(0x0400);
    /// The sender is not the best master, and knows it.
    pub const ALTERNATE_MASTER: Self = Self(0x0100);
    /// This day's last minute has 61 seconds.
    pub const LEAP_61: Self = Self(0x0001);
    /// This day's last minute has 59 seconds.
    pub const LEAP_59: Self = Self(0x0002);
    /// Both the time and the frequency come from a primary reference.
    pub const TRACEABLE: Self = Self(0x0030);
    /// The time comes from a primary reference.
    pub const TIME_TRACEABLE: Self = Self(0x0010);
    /// The grandmaster knows that currentUtcOffset is right.
    pub const UTC_OFFSET_VALID: Self = Self(0x0004);
    /// The timescale is PTP's, which runs currentUtcOffset ahead of UTC.
    pub const PTP_TIMESCALE: Self = Self(0x0008);

    /// These flags if `condition` holds, and otherwise none.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }

    /// Whether all of `other` is set.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Flags {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The header, less messageType and messageLength, which follow from the rest of the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// majorSdoId, once transportSpecific: 4 bits.
    pub major_sdo_id: u8,
    /// minorVersionPTP: 4 bits.
    pub minor_version: u8,
    /// domainNumber.
    pub domain: u8,
    /// minorSdoId.
    pub minor_sdo_id: u8,
    /// flagField.
    pub flags: Flags,
    /// correctionField.
    pub correction: Correction,
    /// messageTypeSpecific, which hardware may use as scratch space.
    pub type_specific: [u8; 4],
    /// sourcePortIdentity.
    pub source: PortIdentity,
    /// sequenceId.
    pub sequence: u16,
    /// controlField.
    pub control: u8,
    /// logMessageInterval.
    pub log_interval: i8,
}

impl Header {
    /// Minor version 0, because some PHYs timestamp nothing else.
    pub(crate) fn new(kind: MessageType, domain: u8, source: PortIdentity, sequence: u16) -> Self {
        Self {
            major_sdo_id: 0,
            minor_version: 0,
            domain,
            minor_sdo_id: 0,
            flags: Flags::default(),
            correction: Correction::ZERO,
            type_specific: [0; 4],
            source,
            sequence,
            control: kind.control(),
            log_interval: 0x7f,
        }
    }

    pub(crate) fn write(&self, kind: MessageType, length: u16, out: &mut Vec<u8>) {
        [self.major_sdo_id << 4 | kind as u8, self.minor_version << 4 | 2].write(out);
        length.write(out);
        [self.domain, self.minor_sdo_id].write(out);
        self.flags.write(out);
        self.correction.write(out);
        self.type_specific.write(out);
        self.source.write(out);
        self.sequence.write(out);
        self.control.write(out);
        self.log_interval.write(out);
    }

    /// Returns the header, messageType and messageLength.
    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<(Self, MessageType, u16), DecodeError> {
        let [first, version]: [u8; 2] = reader.read()?;
        if version & 0xf != 2 {
            return Err(DecodeError::PtpVersion(version & 0xf));
        }
        let kind = MessageType::from_nibble(first & 0xf)?;
        let length = reader.read()?;
        let header = Self {
            major_sdo_id: first >> 4,
            minor_version: version >> 4,
            domain: reader.read()?,
            minor_sdo_id: reader.read()?,
            flags: reader.read()?,
            correction: reader.read()?,
            type_specific: reader.read()?,
            source: reader.read()?,
            sequence: reader.read()?,
            control: reader.read()?,
            log_interval: reader.read()?,
        };
        Ok((header, kind, length))
    }
}
