//! The records of a grandmaster's session.

use super::fields::{Nonce, SessionId, Signature};
use crate::Timestamp;
use crate::codec::layout;

layout! {
    /// A session key, certified by the long-term key of the clock that sent the message.
    pub struct Session {
        /// Which of the grandmaster's keys in the roster signed this.
        pub generation: u16,
        /// The session's Ed25519 public key.
        pub key: [u8; 32],
        /// Random at every start and step; sessions that share it serve one unbroken time.
        pub timescale: u64,
        /// The version of the grandmaster's roster.
        pub roster_version: u64,
        /// By the long-term key.
        pub signature: Signature,
    }
}

impl Session {
    /// The name by which other records refer to this session.
    pub fn id(&self) -> SessionId {
        std::array::from_fn(|index| self.key[index])
    }
}

layout! {
    /// Vouches for an Announce.
    pub struct AnnounceProof {
        /// The session that signed.
        pub session: SessionId,
        /// Counts the session's Announces from 1.
        pub counter: u64,
        /// How far the grandmaster may be from its source; all ones when it has none.
        pub source_error_ns: u64,
        /// By the session key.
        pub signature: Signature,
    }
}

layout! {
    /// Makes a Sync impossible to predict, and so to send early.
    pub struct SyncProof {
        /// The session that signed.
        pub session: SessionId,
        /// Counts the session's Syncs from 1.
        pub counter: u64,
        /// Secret until the Sync leaves.
        pub nonce: Nonce,
        /// By the session key.
        pub signature: Signature,
    }
}

layout! {
    /// Asks the grandmaster that the Signaling message targets for its time.
    pub struct ProbeRequest {
        /// The session that should answer.
        pub session: SessionId,
        /// Secret until the request leaves.
        pub nonce: Nonce,
    }
}

layout! {
    /// The grandmaster's answer. The [`Session`] that signed it travels beside it.
    pub struct ProbeReply {
        /// The request, as it arrived.
        pub request: ProbeRequest,
        /// No earlier than the request's arrival.
        pub received: Timestamp,
        /// No later than this reply's departure.
        pub sent: Timestamp,
        /// The session's last Sync.
        pub sync_counter: u64,
        /// The session's last Announce.
        pub announce_counter: u64,
        /// By the session key.
        pub signature: Signature,
    }
}

layout! {
    /// Makes an Announce the signature of an NTP broadcast. Its originTimestamp is then the time.
    pub struct Broadcast {
        /// The NTP header, as sent.
        pub header: [u8; 48],
    }
}

layout! {
    /// In an Announce, says that this day ends with a leap second, until the standard flags do.
    #[non_exhaustive]
    pub struct LeapNotice {
        /// 1 if the day is a second longer, and 0 if it is shorter.
        pub is_insertion: u16,
    }
}

impl LeapNotice {
    /// For a day that is a second longer, or else shorter.
    pub fn new(is_insertion: bool) -> Self {
        Self { is_insertion: is_insertion.into() }
    }
}

layout! {
    /// In an Announce, says which sources can be spoofed together with the grandmaster's own.
    #[non_exhaustive]
    pub struct Group {
        /// The start of the SHA-256 of the group's name.
        pub id: [u8; 16],
    }
}

impl Group {
    /// The one with this id.
    pub fn new(id: [u8; 16]) -> Self {
        Self { id }
    }
}

layout! {
    /// In the answer to an exchange across routers, says what an [`AnnounceProof`] would.
    #[non_exhaustive]
    pub struct SourceError {
        /// How far the grandmaster may be from its source; all ones when it has none.
        pub nanos: u64,
    }
}

impl SourceError {
    /// One of so many nanoseconds.
    pub fn new(nanos: u64) -> Self {
        Self { nanos }
    }
}
