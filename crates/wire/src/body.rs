//! What stands between the header and the TLVs, for each message type.

use crate::codec::{Codec, DecodeError, Reader, layout};
use crate::{ClockIdentity, MessageType, PortIdentity, Timestamp};

/// The fixed fields of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Sync, with its originTimestamp.
    Sync(Timestamp),
    /// Delay_Req, with its originTimestamp.
    DelayReq(Timestamp),
    /// Pdelay_Req, with its originTimestamp and reserved bytes.
    PdelayReq(Timestamp, [u8; 10]),
    /// Pdelay_Resp, with the time at which the request arrived.
    PdelayResp(Response),
    /// Follow_Up, with its preciseOriginTimestamp.
    FollowUp(Timestamp),
    /// Delay_Resp, with the time at which the request arrived.
    DelayResp(Response),
    /// Pdelay_Resp_Follow_Up, with the time at which the response left.
    PdelayRespFollowUp(Response),
    /// Announce.
    Announce(Announce),
    /// Signaling, with its targetPortIdentity.
    Signaling(PortIdentity),
    /// Management.
    Management(Management),
}

layout! {
    /// The answer to a delay request.
    pub struct Response {
        /// Which time this is depends on the message type.
        pub timestamp: Timestamp,
        /// requestingPortIdentity.
        pub requester: PortIdentity,
    }
}

layout! {
    /// A clockQuality. The order is the election's: less is better.
    #[derive(PartialOrd, Ord)]
    pub struct ClockQuality {
        /// clockClass.
        pub class: u8,
        /// clockAccuracy.
        pub accuracy: u8,
        /// offsetScaledLogVariance.
        pub variance: u16,
    }
}

layout! {
    /// A grandmaster's data set.
    pub struct Announce {
        /// originTimestamp.
        pub origin: Timestamp,
        /// currentUtcOffset, in seconds.
        pub utc_offset: i16,
        /// Reserved.
        pub reserved: u8,
        /// grandmasterPriority1.
        pub priority1: u8,
        /// grandmasterClockQuality.
        pub quality: ClockQuality,
        /// grandmasterPriority2.
        pub priority2: u8,
        /// grandmasterIdentity.
        pub grandmaster: ClockIdentity,
        /// stepsRemoved.
        pub steps_removed: u16,
        /// timeSource.
        pub time_source: u8,
    }
}

layout! {
    /// The fixed fields of a Management message.
    pub struct Management {
        /// targetPortIdentity.
        pub target: PortIdentity,
        /// startingBoundaryHops.
        pub starting_boundary_hops: u8,
        /// boundaryHops.
        pub boundary_hops: u8,
        /// actionField, in the low 4 bits.
        pub action: u8,
        /// Reserved.
        pub reserved: u8,
    }
}

impl Body {
    /// The messageType that carries this body.
    pub fn message_type(&self) -> MessageType {
        match self {
            Self::Sync(_) => MessageType::Sync,
            Self::DelayReq(_) => MessageType::DelayReq,
            Self::PdelayReq(..) => MessageType::PdelayReq,
            Self::PdelayResp(_) => MessageType::PdelayResp,
            Self::FollowUp(_) => MessageType::FollowUp,
            Self::DelayResp(_) => MessageType::DelayResp,
            Self::PdelayRespFollowUp(_) => MessageType::PdelayRespFollowUp,
            Self::Announce(_) => MessageType::Announce,
            Self::Signaling(_) => MessageType::Signaling,
            Self::Management(_) => MessageType::Management,
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Sync(time) | Self::DelayReq(time) | Self::FollowUp(time) => time.write(out),
            Self::PdelayReq(time, reserved) => {
                time.write(out);
                reserved.write(out);
            }
            Self::PdelayResp(response)
            | Self::DelayResp(response)
            | Self::PdelayRespFollowUp(response) => response.write(out),
            Self::Announce(announce) => announce.write(out),
            Self::Signaling(target) => target.write(out),
            Self::Management(management) => management.write(out),
        }
    }

    pub(crate) fn read(kind: MessageType, reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(match kind {
            MessageType::Sync => Self::Sync(reader.read()?),
            MessageType::DelayReq => Self::DelayReq(reader.read()?),
            MessageType::PdelayReq => Self::PdelayReq(reader.read()?, reader.read()?),
            MessageType::PdelayResp => Self::PdelayResp(reader.read()?),
            MessageType::FollowUp => Self::FollowUp(reader.read()?),
            MessageType::DelayResp => Self::DelayResp(reader.read()?),
            MessageType::PdelayRespFollowUp => Self::PdelayRespFollowUp(reader.read()?),
            MessageType::Announce => Self::Announce(reader.read()?),
            MessageType::Signaling => Self::Signaling(reader.read()?),
            MessageType::Management => Self::Management(reader.read()?),
        })
    }
}
