//! The vocabulary of the whole crate: times, messages, records and proofs, as the crates below
//! define them. A module takes all of it at once, so that the rest of its imports show just which
//! of this crate's layers it uses.

pub(crate) use std::collections::{BTreeMap, HashMap, VecDeque};
pub(crate) use std::net::SocketAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
pub(crate) use std::sync::Arc;

pub(crate) use vouchtime_auth::{
    Association, Batcher, Blame, Bls, Blst, CheckedChain, CookieKey, Limits, MAX_HOPS,
    MAX_RESIDENCE, Member, Name, NodeKeys, Notary, PairKey, Proven, Reason, Rejection, Role,
    Roster, Sealed, SessionKey, SignedSync, Signer, Survey, Terms, TicketKey, VerifiedSession,
    Verifier, Witnessed,
};
pub(crate) use vouchtime_wire::record::{
    self, Aggregate, AnnounceProof, Broadcast, Chain, Challenge, Cookie, EXCHANGE_LEN, Grant,
    Group, Hello, Hop, Ingress, LeapNotice, Letter, Nonce, Origin, PROBE_LEN, PeerDelayProof,
    ProbeReply, ProbeRequest, Registration, SYNC_LEN, Seal, SessionId, SiteTag, Sought,
    SourceError, SyncId, SyncProof, TICKET, Witness,
};
pub(crate) use vouchtime_wire::{
    AlternateTime, Announce, Body, Budget, ClockIdentity, ClockQuality, Codec, Correction,
    DecodeError, Destination, Endpoint, Flags, Header, Instant, Leap, Lease, Local,
    MAX_MESSAGE_LEN, MacAddr, Management, Master, Message, MessageType, Negotiation, Packet, Peer,
    PortIdentity, Power, Reader, Reading, Response, Span, Timestamp, Tlv, Utc, Vlan,
};

/// What a [`Node`](crate::Node) is promised to be, and so each part that it holds behind a trait.
pub(crate) trait Portable: Send + Sync + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + UnwindSafe + RefUnwindSafe> Portable for T {}
