//! Answering a Pdelay_Req: signed if it brought a challenge, plain if not.

use vouchtime_wire::record::{Challenge, Nonce, PeerDelayProof};
use vouchtime_wire::{
    Body, Flags, Header, Instant, Local, Message, Reading, Response, Span, Timestamp,
};

use crate::context::{Context, Purpose, error_ns};

/// A response that waits for its transmit timestamp.
#[derive(Debug)]
pub(crate) struct Answer {
    request: Header,
    received: Reading,
    /// The request's and the response's.
    nonces: Option<(Nonce, Nonce)>,
    /// What hardware has written into the response, in place of the request's arrival.
    pub(crate) overwritten: Option<Span>,
}

impl Answer {
    /// Sends the Pdelay_Resp.
    pub(super) fn begin(cx: &mut Context, port: usize, request: &Message, received: Reading) {
        let body = Response {
            timestamp: Timestamp::floor(received.local),
            requester: request.header.source,
        };
        let mut response = cx.message(port, request.header.sequence, Body::PdelayResp(body));
        response.header.flags = Flags::TWO_STEP;
        let mut nonces = None;
        if let (Some(security), Ok(Some((_, challenge)))) =
            (cx.security.clone(), request.record::<Challenge>())
        {
            let nonce = cx.nonce();
            response.set_record(security.site(), &Challenge { nonce });
            response.pad_to(cx.sync_length());
            nonces = Some((challenge.nonce, nonce));
        }
        let answer = Self { request: request.header, received, nonces, overwritten: None };
        cx.send(port, &response, Some(Purpose::PdelayResp(Box::new(answer))));
    }

    /// Sends the Pdelay_Resp_Follow_Up.
    pub(crate) fn finish(self, cx: &mut Context, port: usize, sent: Reading) {
        // A plain requester takes the difference of the two fields, so the second follows the first.
        // A signed one has both in the proof, which must agree with this field.
        let stated = match self.overwritten.filter(|_| self.nonces.is_none()) {
            Some(first) => Instant::<Local>::at(first) + (sent.local - self.received.local),
            None => sent.local,
        };
        let body = Response { timestamp: Timestamp::floor(stated), requester: self.request.source };
        let mut follow_up = cx.message(port, self.request.sequence, Body::PdelayRespFollowUp(body));
        match (&cx.security, self.nonces) {
            (Some(security), Some((request_nonce, response_nonce))) => {
                let proof = PeerDelayProof {
                    generation: security.notary.signer.generation,
                    request_nonce,
                    response_nonce,
                    request_received: Timestamp::floor(self.received.local),
                    response_sent: body.timestamp,
                    error_ns: error_ns(sent.error.max(self.received.error)),
                    epoch: cx.epoch,
                    signature: [0; 64],
                };
                security.notary.sign_peer_delay(&mut follow_up, proof);
            }
            // The standard returns the request's correction. Nobody vouches for it, so a signed
            // answer does not.
            _ => follow_up.header.correction = self.request.correction,
        }
        cx.send(port, &follow_up, None);
    }
}
