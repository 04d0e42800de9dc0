//! Bytes to typed messages and back: Ethernet and 802.1Q, PTP, TLVs and time.
//!
//! Decoding keeps every bit inside messageLength, reserved ones too, so a decoded message encodes
//! to the bytes that it came from. A signature over the typed value is therefore a signature over
//! what was on the wire.
//!
//! A Follow_Up is put in a frame, and read back:
//!
//! ```
//! use vouchtime_wire::{Body, Frame, Instant, MacAddr, Master, Message, PortIdentity, Span, Timestamp};
//!
//! let mac = MacAddr(0x02, 0, 0, 0, 0, 1);
//! let port = PortIdentity { clock: mac.into(), number: 1 };
//! let sent = Instant::<Master>::at(Span::secs(1_800_000_000));
//! let message = Message::new(0, port, 7, Body::FollowUp(Timestamp::floor(sent)));
//! let payload = &message.encode();
//! let bytes = Frame { destination: message.destination(), source: mac, vlan: None, payload }.encode();
//!
//! let received = Message::decode(Frame::decode(&bytes)?.payload)?;
//! assert_eq!(received.header.sequence, 7);
//! assert!(matches!(received.body, Body::FollowUp(origin) if origin.instant() == Some(sent)));
//! # Ok::<(), vouchtime_wire::DecodeError>(())
//! ```

// In layers: each module uses only those before it.
mod time;

mod utc;

mod budget;

mod codec;

mod ethernet;

mod link_local;

mod packet;

mod identity;

mod timestamp;

mod header;

mod body;

mod tlv;

mod message;

mod power;

mod negotiation;

pub mod management;

pub mod record;

pub use body::{Announce, Body, ClockQuality, Management, Response};
pub use budget::Budget;
pub use codec::{Codec, DecodeError, Reader};
pub use ethernet::{ETHERTYPE_PTP, Frame, MacAddr, PEER_DELAY_MULTICAST, PRIMARY_MULTICAST, Vlan};
pub use header::{Flags, Header, MessageType};
pub use identity::{ClockIdentity, ParseIdentityError, PortIdentity};
pub use message::{MAX_MESSAGE_LEN, Message};
pub use negotiation::{Lease, Negotiation};
pub use packet::{Destination, Endpoint, Packet};
pub use power::{AlternateTime, Power};
pub use time::{Instant, Local, Master, Peer, Reading, Span, Wall};
pub use timestamp::{Correction, Timestamp};
pub use tlv::Tlv;
pub use utc::{Leap, Utc};
