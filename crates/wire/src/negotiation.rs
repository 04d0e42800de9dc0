//! The TLVs by which a slave asks a master for unicast messages, in Signaling messages.

use crate::codec::{Codec, Reader};
use crate::{MessageType, Tlv};

const REQUEST: u16 = 0x0004;
const GRANT: u16 = 0x0005;
const CANCEL: u16 = 0x0006;
const ACKNOWLEDGE_CANCEL: u16 = 0x0007;
/// A grant ends with a reserved byte, and the flag that invites its renewal.
const RENEWAL_INVITED: [u8; 2] = [0, 1];

/// How often a kind of message is to come, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// One comes every 2^this seconds.
    pub log_interval: i8,
    /// In seconds. A grant of none is a refusal.
    pub duration: u32,
}

/// One step of the negotiation for one kind of message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are IEEE 1588's")]
pub enum Negotiation {
    Request(MessageType, Lease),
    Grant(MessageType, Lease),
    Cancel(MessageType),
    AcknowledgeCancel(MessageType),
}

impl Negotiation {
    /// The content of `tlv`, if it is one of these.
    pub fn of(tlv: &Tlv) -> Option<Self> {
        let mut reader = Reader::new(&tlv.value);
        let [kind, log_interval]: [u8; 2] = reader.read().ok()?;
        let kind = MessageType::from_nibble(kind >> 4).ok()?;
        let mut lease =
            || Some(Lease { log_interval: log_interval as i8, duration: reader.read().ok()? });
        match tlv.kind {
            REQUEST => Some(Self::Request(kind, lease()?)),
            GRANT => Some(Self::Grant(kind, lease()?)),
            CANCEL => Some(Self::Cancel(kind)),
            ACKNOWLEDGE_CANCEL => Some(Self::AcknowledgeCancel(kind)),
            _ => None,
        }
    }
}

impl From<Negotiation> for Tlv {
    fn from(step: Negotiation) -> Self {
        let (kind, wanted, lease) = match step {
            Negotiation::Request(wanted, lease) => (REQUEST, wanted, Some(lease)),
            Negotiation::Grant(wanted, lease) => (GRANT, wanted, Some(lease)),
            Negotiation::Cancel(wanted) => (CANCEL, wanted, None),
            Negotiation::AcknowledgeCancel(wanted) => (ACKNOWLEDGE_CANCEL, wanted, None),
        };
        let mut value = vec![(wanted as u8) << 4];
        if let Some(Lease { log_interval, duration }) = lease {
            log_interval.write(&mut value);
            duration.write(&mut value);
        }
        if kind == GRANT {
            value.extend(RENEWAL_INVITED);
        }
        Self::padded(kind, value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_has_the_bytes_of_linuxptps_structs_and_reads_back() {
        let lease = Lease { log_interval: -4, duration: 300 };
        let steps: [(Negotiation, u16, &[u8]); 4] = [
            (Negotiation::Request(MessageType::Announce, lease), 4, &[0xb0, 0xfc, 0, 0, 1, 44]),
            (Negotiation::Grant(MessageType::Sync, lease), 5, &[0, 0xfc, 0, 0, 1, 44, 0, 1]),
            (Negotiation::Cancel(MessageType::DelayResp), 6, &[0x90, 0]),
            (Negotiation::AcknowledgeCancel(MessageType::Sync), 7, &[0, 0]),
        ];
        for (step, kind, value) in steps {
            let tlv = Tlv { kind, value: value.into() };
            assert_eq!((Tlv::from(step), Negotiation::of(&tlv)), (tlv, Some(step)));
        }
        assert_eq!(Negotiation::of(&Tlv { kind: 4, value: vec![0xb0, 0, 0] }), None);
    }
}
