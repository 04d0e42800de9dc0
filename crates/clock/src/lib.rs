//! The grandmaster, the transparent clock and the slave, as one state machine: [`Node`].
//!
//! This crate does no I/O, reads no clock and is handed its random generator, so the daemon and the
//! simulator drive the very same code. `docs/architecture.md` follows a Sync through it.
//!
//! This is a whole driver, for a plain grandmaster whose frames go nowhere:
//!
//! ```
//! use rand::SeedableRng;
//! use rand::rngs::ChaCha20Rng;
//! use vouchtime_auth::Role;
//! use vouchtime_clock::{Node, PortSettings, Settings, ValidSettings};
//! use vouchtime_wire::{Body, Instant, MacAddr, Message, Reading, Span};
//!
//! let reading = |time: Span| Reading {
//!     local: Instant::at(time),
//!     wall: Instant::at(Span::secs(1_800_000_000) + time),
//!     error: Span::ZERO,
//!     wall_error: Span::ZERO,
//! };
//! let port = PortSettings::new(MacAddr(2, 0, 0, 0, 0, 1));
//! let settings = Settings::new(Role::Grandmaster, "gm".parse()?, vec![port]);
//! let (rng, mut now) = (ChaCha20Rng::seed_from_u64(1), reading(Span::ZERO));
//! let mut node = Node::start(ValidSettings::new(settings, None)?, rng, now);
//!
//! let mut follow_ups = 0;
//! while now.local.since_epoch() < Span::secs(10) {
//!     node.handle_timeout(now);
//!     while let Some(packet) = node.poll_packet() {
//!         follow_ups += u32::from(matches!(Message::decode(&packet.payload)?.body, Body::FollowUp(_)));
//!         if let Some(token) = packet.token {
//!             node.handle_tx_timestamp(now, token, now);
//!         }
//!     }
//!     while node.poll_event().is_some() {}
//!     now = reading(node.poll_timeout().ok_or("it has no timer")?.since_epoch());
//! }
//! // It listened for three seconds, and then sent a Sync in each.
//! assert_eq!(follow_ups, 7);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// A module imports only those above it.
mod base;

mod estimate;

mod config;

mod event;

mod io;

mod tickets;

mod delay;

mod port;

mod masters;

mod verify;

mod publish;

mod work;

mod security;

mod reference;

mod follow;

mod serve;

mod forward;

mod role;

mod instance;

mod node;

pub use config::{
    Calibration, Credentials, DelayMechanism, Insiders, LeapTable, MAX_PORTS, Mode, Policy,
    PortSettings, Profile, PulseSettings, Settings, SettingsError, TimeSource, ValidSettings,
};
pub use event::{
    Adjustment, Assumption, Bounds, Event, Guarantee, Heard, KeptTime, LinkFault, Measurement,
    Notice, PortHealth, PortState, Quality, Share, State, Status, Term, Voucher,
};
pub use follow::{Holdover, Vote, Worst};
pub use instance::PortFacts;
pub use io::{Attachment, Carrier, Datagram, Outgoing, Token, Transmit};
pub use node::Node;
pub use reference::{Handover, SourceReport};
pub use serve::Served;
pub use tickets::{Correspondent, MAX_LETTER_LEN, Sieve};
pub use work::{Job, JobDone};
