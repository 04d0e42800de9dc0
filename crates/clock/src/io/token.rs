//! What leaves with an event message, and returns with its transmit timestamp. A token carries all
//! that is needed to go on, so a lost timestamp leaves nothing behind in any table.

use super::keys::Keys;
use super::passage::Passage;
use crate::base::*;

/// Leaves with an event message and returns with its transmit timestamp.
#[derive(Debug)]
pub struct Token {
    pub(crate) port: usize,
    pub(crate) epoch: u64,
    pub(crate) purpose: Purpose,
}

impl Token {
    /// Says that the hardware has written `time`, since the epoch, over the timestamp field of the
    /// message that left with this token. An answer to peer delay allows for that.
    pub fn overwritten_with(&mut self, time: Span) {
        if let Purpose::PdelayResp(response) = &mut self.purpose {
            response.overwritten = Some(time);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Purpose {
    PdelayReq {
        sequence: u16,
    },
    DelayReq {
        sequence: u16,
    },
    PdelayResp(Box<SentResponse>),
    Sync(Box<SentSync>),
    Transit {
        id: u64,
    },
    /// A request across routers.
    Exchange {
        nonce: Nonce,
    },
    Answer(Box<SentAnswer>),
}

/// A Pdelay_Resp that waits for its transmit timestamp.
#[derive(Debug)]
pub(crate) struct SentResponse {
    pub(crate) request: Header,
    pub(crate) received: Reading,
    /// The request's nonce and the response's, if it is to be signed for.
    pub(crate) challenge: Option<(Arc<Keys>, [Nonce; 2])>,
    /// What hardware has written into the response, in place of the request's arrival.
    pub(crate) overwritten: Option<Span>,
    pub(crate) passage: Passage,
    pub(crate) grant: Option<Grant>,
}

/// A grandmaster's Sync that waits for its transmit timestamp.
#[derive(Debug)]
pub(crate) struct SentSync {
    pub(crate) sequence: u16,
    pub(crate) timescale: u64,
    /// With the keys that certified its session, which must also sign its Follow_Up.
    pub(crate) signed: Option<(SignedSync, Arc<Keys>)>,
    /// Its proof, if it went without.
    pub(crate) proof: Option<Tlv>,
    /// The one slave that it was for.
    pub(crate) to: Option<Endpoint>,
}

/// The Sync that answers a request across routers. The server keeps nothing else of that exchange.
#[derive(Debug)]
pub(crate) struct SentAnswer {
    pub(crate) to: Endpoint,
    pub(crate) sequence: u16,
    pub(crate) timescale: u64,
    pub(crate) request: ProbeRequest,
    pub(crate) received: Reading,
    pub(crate) challenge: Challenge,
    /// What the slave needs in order to write letters to us.
    pub(crate) hello: Hello,
}
