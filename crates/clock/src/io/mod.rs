//! What a part is given and where its results go: a read-only [`Env`], and an [`Outbox`]. No part
//! does anything to the world, or to another part, in any other way.

mod allowance;
mod attachment;
mod env;
mod keys;
mod ledger;
mod outbox;
mod packet;
mod passage;
mod refusal;
mod ticket;
mod token;
mod unsigned;

pub(crate) use self::allowance::Allowance;
pub use self::attachment::{Attachment, Carrier};
pub(crate) use self::env::Env;
pub(crate) use self::keys::Keys;
pub(crate) use self::ledger::Place;
pub(crate) use self::outbox::Outbox;
pub(crate) use self::packet::{Addressee, Envelope, Incoming};
pub use self::packet::{Datagram, Outgoing, Transmit};
pub(crate) use self::passage::{Passage, Way};
pub(crate) use self::refusal::{AlarmDelay, Checked, Losses, Refusal, Spend};
pub(crate) use self::ticket::{ANSWER, COUNTED, Issuer, Standing, Ticketing, ticket_of};
pub use self::token::Token;
pub(crate) use self::token::{Purpose, SentAnswer, SentResponse, SentSync};
pub(crate) use self::unsigned::{Draft, Unsigned, error_ns, hop_inaccuracy, witness};
