//! Answers NTP requests. In the basic mode it keeps nothing of any client.

use rand::{CryptoRng, RngExt};
use vouchtime_wire::{Instant, Wall};

use crate::authenticator::{self, BARE_LEN, NONCE_LEN, Split};
use crate::cookie::{COOKIE_LEN, COOKIES};
use crate::packet::*;
use crate::{CookieKeys, Departures};

/// What becomes of a request.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// This reply has the time, or says that there is none.
    Time(Vec<u8>),
    /// This one tells the client to fetch new cookies.
    Nak(Vec<u8>),
    /// The request is ill-formed, or is plain where that is not served.
    Nothing,
}

/// What a server answers by.
pub struct Server<'a> {
    /// Its master keys.
    pub cookie_keys: &'a CookieKeys,
    /// Absent if it has no time.
    pub standing: Option<&'a Standing>,
    /// Whether it answers requests without NTS.
    pub serves_plain: bool,
}

impl Server<'_> {
    /// No reply is longer than its request. `now` is called last, when only the tag is left to do.
    pub fn answer(
        &self,
        request: &[u8],
        received: Instant<Wall>,
        now: &dyn Fn() -> Instant<Wall>,
        rng: &mut dyn CryptoRng,
    ) -> Answer {
        self.answer_interleaved(request, received, now, rng, &mut Departures::default())
    }

    /// The same, but a client that asks for it is told when its last reply really left.
    pub fn answer_interleaved(
        &self,
        request: &[u8],
        received: Instant<Wall>,
        now: &dyn Fn() -> Instant<Wall>,
        rng: &mut dyn CryptoRng,
        departures: &mut Departures,
    ) -> Answer {
        departures.begin();
        self.try_to_answer(request, received, now, rng, departures).unwrap_or(Answer::Nothing)
    }

    fn try_to_answer(
        &self,
        request: &[u8],
        received: Instant<Wall>,
        now: &dyn Fn() -> Instant<Wall>,
        rng: &mut dyn CryptoRng,
        departures: &mut Departures,
    ) -> Option<Answer> {
        let asked = Header::decode(request)
            .filter(|asked| asked.mode == CLIENT && (3..=VERSION).contains(&asked.version))?;
        let header = |standing: Option<&Standing>| Header {
            version: asked.version,
            origin: asked.transmit,
            ..Header::of(standing, SERVER, asked.poll)
        };
        let mut timed = |reply: &mut [u8]| {
            let receive = departures.distinct(received);
            let earlier = self.standing.and_then(|own| departures.exchange(&asked, receive, own));
            let timed = match self.standing.zip(earlier) {
                Some((standing, earlier)) => {
                    // The root dispersion has to cover the timestamps of both replies.
                    let standing =
                        Standing { error: standing.error.max(earlier.error), ..*standing };
                    Header {
                        origin: asked.receive,
                        receive,
                        transmit: earlier.left,
                        ..header(Some(&standing))
                    }
                }
                None => Header { receive, transmit: Timestamp::of(now()), ..header(self.standing) },
            };
            reply[..HEADER_LEN].copy_from_slice(&timed.encode());
        };
        let (Split { covered, sealed }, mut reply) =
            (authenticator::split(request)?, Vec::with_capacity(request.len()));
        reply.resize(HEADER_LEN, 0);
        if sealed.is_none() && bodies(&covered, COOKIE).next().is_none() {
            // RFC 8915, section 5.3: the identifier is echoed with or without NTS.
            bodies(&covered, UNIQUE_ID).for_each(|id| push_field(&mut reply, UNIQUE_ID, &[id]));
            self.serves_plain.then(|| timed(&mut reply))?;
            return Some(Answer::Time(reply));
        }

        let only = |kind| {
            let mut bodies = bodies(&covered, kind);
            bodies.next().filter(|_| bodies.next().is_none())
        };
        let (id, cookie) = (only(UNIQUE_ID).filter(|id| id.len() >= UNIQUE_ID_LEN)?, only(COOKIE)?);
        let sealed =
            sealed.filter(|sealed| sealed.nonce_room >= NONCE_LEN && asked.version == VERSION)?;
        push_field(&mut reply, UNIQUE_ID, &[id]);
        let keys = self.cookie_keys.open(cookie);
        let Some((hidden, keys)) =
            keys.and_then(|keys| Some((sealed.open(keys.of_requests())?, keys)))
        else {
            reply[..HEADER_LEN]
                .copy_from_slice(&Header { reference: NAK, ..header(None) }.encode());
            return Some(Answer::Nak(reply));
        };

        // Each cookie is paid for by a field of its size.
        let hidden = fields(&hidden, 0)?;
        let placeholders = bodies(&covered, PLACEHOLDER).chain(bodies(&hidden, PLACEHOLDER));
        let count = 1 + placeholders.filter(|body| body.len() == COOKIE_LEN).count();
        let mut cookies = Vec::new();
        for cookie in self.cookie_keys.make(&keys, rng).take(count.min(COOKIES)) {
            push_field(&mut cookies, COOKIE, &[&cookie]);
        }
        debug_assert!(reply.len() + BARE_LEN + cookies.len() <= request.len());
        let (cipher, nonce) = (keys.of_replies(), rng.random());
        timed(&mut reply);
        authenticator::seal(&mut reply, cipher, &nonce, &cookies);
        Some(Answer::Time(reply))
    }
}
