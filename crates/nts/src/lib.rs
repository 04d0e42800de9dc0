//! NTP with Network Time Security (RFC 8915), and the envelope of a signed broadcast.
//!
//! Like `vouchtime-clock`, this crate does no I/O, reads no clock and is handed its random
//! generator. Only rustls and rcgen draw on the system's by themselves.
//!
//! A client gets its cookies and asks for the time. The caller carries the bytes:
//!
//! ```
//! use rand::{SeedableRng, rngs::ChaCha20Rng};
//! use vouchtime_nts::exchange::{self, Referral};
//! use vouchtime_nts::{Answer, CookieKeys, NTP_PORT, Server, Session, SessionKeys, Standing};
//! use vouchtime_wire::{Instant, Span};
//!
//! // Real ends seed their generators from the system, and take these keys from their TLS session.
//! let mut rng = ChaCha20Rng::seed_from_u64(1);
//! let keys = || SessionKeys::new([[1; 32], [2; 32]]);
//!
//! let utc = Instant::at(Span::secs(1_800_000_000));
//! let cookie_keys = CookieKeys::generate(utc, &mut rng);
//! let referral = Referral { host: None, port: NTP_PORT };
//! let response = exchange::respond(&exchange::request(), &keys(), &cookie_keys, &referral, &mut rng)
//!     .expect("the request is whole");
//! let (mut session, _) = Session::new(keys(), &response)?;
//!
//! let error = Span::micros(100);
//! let standing = Standing { stratum: 1, reference: *b"PTP\0", updated: utc, error, leap: None };
//! let server = Server { cookie_keys: &cookie_keys, standing: Some(&standing), serves_plain: false };
//! let request = session.request(&mut rng).expect("it has cookies");
//! let Answer::Time(reply) = server.answer(&request, utc, &|| utc, &mut rng) else { panic!() };
//!
//! // The round trip took 2 ms, so the time is proven to half of that and the server's own error.
//! let sent = Instant::at(Span::ZERO);
//! let proof = session.reply(&reply, sent, sent + Span::millis(2), utc)?;
//! assert!(Span::micros(1_100) <= proof.bound && proof.bound < Span::micros(1_200));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// In layers: each module uses only those before it.
mod packet;

mod authenticator;

mod cookie;

pub mod exchange;

pub mod tls;

mod certificate;

mod renewals;

mod limit;

mod client;

mod departures;

mod server;

pub mod broadcast;

pub use authenticator::SessionKeys;
pub use certificate::{Certified, Issuer, further_hosts, is_of_a_site, renews, revoked_holder};
pub use client::{Backoff, Kiss, Proof, ReplyError, Session};
pub use cookie::CookieKeys;
pub use departures::Departures;
pub use limit::Limiter;
pub use packet::{MAX_PACKET_LEN, NTP_PORT, Standing};
pub use renewals::{Renewal, Renewals};
pub use server::{Answer, Server};
