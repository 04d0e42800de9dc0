//! vouchtime's own TLVs. Each holds one record behind a common preamble.
//!
//! These are layouts only: what a signature covers is in `vouchtime-auth`, and the whole is
//! specified in `docs/protocol.md`.

mod fields;
mod follow_up;
mod grandmaster;
mod peer_delay;
mod side_channel;
mod ticket;

pub use fields::{Nonce, SessionId, Signature, SiteTag};
pub use follow_up::{Aggregate, Chain, Hop, KeptSeal, Mode, Origin, Seal};
pub use grandmaster::{
    AnnounceProof, Broadcast, Group, LeapNotice, ProbeReply, ProbeRequest, Session, SourceError,
    SyncProof,
};
pub use peer_delay::{Challenge, PeerDelayProof, Sought};
pub use side_channel::{Cookie, Ingress, Registration, SyncId, Witness};
pub use ticket::{Grant, Hello, Letter};

use crate::codec::{Codec, DecodeError, Reader};
use crate::{Message, Tlv};

/// The protocol version that this release speaks.
pub const PROTOCOL_VERSION: u8 = 1;
/// The messageLength of a signed Sync. Peer delay is padded to it, so that both take equally long
/// through a store-and-forward link.
pub const SYNC_LEN: usize = 152;
/// The messageLength of a probe reply. Requests are padded to it, so that probes amplify nothing.
pub const PROBE_LEN: usize = 306;

/// The least messageLength of a request across routers: that of both its answers, and the second
/// one's Ethernet, IPv6 and UDP headers. So a forged source address gains nothing.
pub const EXCHANGE_LEN: usize = 640;

/// Where a message has its ticket: in the header's messageTypeSpecific.
pub const TICKET: std::ops::Range<usize> = 16..20;

/// From IEEE 1588's experimental range, which boundary clocks do not propagate.
const TLV_TYPE: u16 = 0x2016;
/// Tells our TLV from another experiment with the same type.
const MAGIC: [u8; 2] = *b"vt";

/// The content of one of our TLVs.
pub trait Record: Codec {
    /// The preamble's byte that selects this layout.
    const KIND: u8;
}

impl Tlv {
    /// Whether this TLV holds a record, of any version and kind.
    pub fn is_record(&self) -> bool {
        self.kind == TLV_TYPE && self.value.starts_with(&MAGIC)
    }

    /// Whether this TLV holds an `R`.
    pub fn holds<R: Record>(&self) -> bool {
        self.is_record() && self.value.get(2..4) == Some(&[PROTOCOL_VERSION, R::KIND])
    }

    /// The TLV for a record.
    pub fn from_record<R: Record>(site: SiteTag, record: &R) -> Self {
        let mut value = [&MAGIC[..], &[PROTOCOL_VERSION, R::KIND], &site].concat();
        record.write(&mut value);
        Self { kind: TLV_TYPE, value }
    }

    /// Its `R` and the site that it claims, if it holds one that is well formed.
    pub fn record<R: Record>(&self) -> Option<(SiteTag, R)> {
        self.holds::<R>().then(|| self.read_record().ok()?)?
    }

    fn read_record<R: Record>(&self) -> Result<Option<(SiteTag, R)>, DecodeError> {
        let mut reader = Reader::new(&self.value);
        let [_, _, version, kind]: [u8; 4] = reader.read()?;
        if version != PROTOCOL_VERSION {
            return Err(DecodeError::ProtocolVersion(version));
        }
        if kind != R::KIND {
            return Ok(None);
        }
        let found = (reader.read()?, reader.read()?);
        if reader.is_empty() { Ok(Some(found)) } else { Err(DecodeError::Record) }
    }
}

impl Message {
    /// Every `R` in the message, each with the site that it claims.
    pub fn records<R: Record>(&self) -> Result<Vec<(SiteTag, R)>, DecodeError> {
        let ours = self.tlvs.iter().filter(|tlv| tlv.is_record());
        ours.filter_map(|tlv| tlv.read_record().transpose()).collect()
    }

    /// The message's one `R`, with the site that it claims. A second one is an error.
    pub fn record<R: Record>(&self) -> Result<Option<(SiteTag, R)>, DecodeError> {
        let mut records = self.records()?;
        let last = records.pop();
        if records.is_empty() { Ok(last) } else { Err(DecodeError::Record) }
    }

    /// Puts a record in place of the first of its kind, or else at the end.
    pub fn set_record<R: Record>(&mut self, site: SiteTag, record: &R) {
        let tlv = Tlv::from_record(site, record);
        match self.tlvs.iter_mut().find(|tlv| tlv.holds::<R>()) {
            Some(existing) => *existing = tlv,
            None => self.tlvs.push(tlv),
        }
    }
}

macro_rules! kinds {
    ($($kind:literal => $record:ty,)*) => {$(
        impl Record for $record {
            const KIND: u8 = $kind;
        }
    )*};
}

kinds! {
    1 => Session,
    2 => AnnounceProof,
    3 => SyncProof,
    4 => Chain,
    5 => Seal,
    6 => Challenge,
    7 => PeerDelayProof,
    8 => ProbeRequest,
    9 => ProbeReply,
    10 => Witness,
    11 => Registration,
    12 => Cookie,
    13 => Broadcast,
    14 => LeapNotice,
    15 => Sought,
    16 => Group,
    17 => Hello,
    18 => Grant,
    19 => Letter,
    20 => SourceError,
}
