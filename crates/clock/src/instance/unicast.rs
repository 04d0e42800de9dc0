//! What comes to one port alone: plain PTP's negotiation of unicast, and signed time across routers.

use super::frames::timestamp;
use super::state::Instance;
use crate::base::*;
use crate::io::{Checked, Incoming, Refusal, SentAnswer};
use crate::port::{Exchange, PortDuty};

/// So many steps of one message are looked at. A slave needs three.
const MAX_STEPS: usize = 8;

impl Instance {
    /// Takes a Signaling message in which a plain slave asks for unicast, or a master answers us.
    pub(super) fn negotiate(&mut self, incoming: &Incoming, target: PortIdentity) -> Checked {
        let Self { env, out, parts, .. } = self;
        let (port, from) = (&mut self.ports[incoming.port], incoming.sender);
        let is_for_us = [ClockIdentity::ALL, env.identity].contains(&target.clock)
            && [u16::MAX, env.port_identity(port.index).number].contains(&target.number);
        if !is_for_us || !from.is_unicast() {
            return Err(Refusal::NotOurs);
        }
        let (now, slave) = (env.local(), (port.index, from));
        let grants = env.settings.grants_unicast && self.role.may_serve();
        for step in incoming.message.tlvs.iter().filter_map(Negotiation::of).take(MAX_STEPS) {
            let answer = match step {
                Negotiation::Request(kind, lease) if grants => {
                    port.gate.answers.spend(env)?;
                    Negotiation::Grant(kind, parts.server.grants.request(now, slave, kind, lease))
                }
                Negotiation::Grant(kind, lease) => {
                    port.leases.grant(now, from, kind, lease)?;
                    continue;
                }
                Negotiation::Cancel(kind) if port.leases.cancelled(from, kind) || grants => {
                    port.gate.answers.spend(env)?;
                    parts.server.grants.cancel(slave, kind);
                    Negotiation::AcknowledgeCancel(kind)
                }
                _ => continue,
            };
            let asker = incoming.message.header;
            let mut message =
                env.message(port.index, asker.sequence, Body::Signaling(asker.source));
            message.tlvs.push(answer.into());
            out.send_to(env, (port.index, Some(from)), message, None);
        }
        Ok(())
    }

    /// Has each plain port that has masters ask them for what it now needs.
    pub(super) fn review_leases(&mut self) {
        let Self { env, out, masters, .. } = self;
        for port in
            self.ports.iter_mut().filter(|own| !env.settings.ports[own.index].masters.is_empty())
        {
            let follows = self.role.duty(port.index) == PortDuty::Follow;
            let best = masters.best_on(env, port.index).filter(|_| follows);
            let address = best.and_then(|own| Some(masters.details(&own)?.0));
            port.leases.review(env, out, address);
        }
    }

    pub(crate) fn cancel_leases(&mut self) {
        self.ports.iter_mut().for_each(|port| port.leases.cancel_all(&self.env, &mut self.out));
    }

    /// Takes a message on a signed port with routers behind it. Only exchanges and letters come there.
    pub(super) fn routed(&mut self, incoming: Incoming) -> Checked {
        let Self { env, out, masters, parts, security, .. } = self;
        let (port, message) = (&mut self.ports[incoming.port], &incoming.message);
        let (desk, keys) = security.desk().ok_or(Refusal::NotOurs)?;
        // Plain PTP may share the network, and is no fault.
        if !message.tlvs.iter().any(Tlv::is_record) {
            return Err(Refusal::NotOurs);
        }
        let exchange = match (message.body, self.role.duty(port.index)) {
            (Body::Signaling(target), _) if target.clock == env.identity => {
                return desk.letter(env, keys, &incoming).map_err(Refusal::quietly);
            }
            (Body::DelayReq(_), PortDuty::Serve) => {
                // Anyone may send here, so what is not a request of our site raises no alarm.
                let request = keys.verifier.read(message).map_err(|_| Refusal::NotOurs)?;
                let is_fair =
                    incoming.sender.is_unicast() && message.encode().len() >= EXCHANGE_LEN;
                is_fair.then_some(()).ok_or(Refusal::NotOurs)?;
                let received = timestamp(out, &incoming)?;
                let asked = (request, received, desk.hello(keys));
                return parts.server.answer_exchange(env, out, keys.site(), &incoming, asked);
            }
            (Body::Sync(_), PortDuty::Follow) => {
                let request: ProbeRequest =
                    keys.verifier.read(message).map_err(|_| Refusal::NotOurs)?;
                port.exchanges.awaits(request.nonce)?;
                let nonces = (request.nonce, keys.verifier.read(message)?);
                port.exchanges.sync(env, nonces, timestamp(out, &incoming)?)?
            }
            (Body::Announce(_), PortDuty::Follow) => {
                let reply: ProbeReply =
                    keys.verifier.read(message).map_err(|_| Refusal::NotOurs)?;
                port.exchanges.awaits(reply.request.nonce)?;
                let answer = masters.check_answer(env, keys, &mut port.gate, message)?;
                desk.meet(env, keys, &incoming);
                port.exchanges.answer(env, answer)?
            }
            _ => return Err(Refusal::NotOurs),
        };
        exchange.map_or(Ok(()), |exchange| self.exchanged(&exchange))
    }

    /// Takes the transmit timestamp of a request across routers.
    pub(super) fn request_sent(&mut self, port: usize, nonce: Nonce, sent: Reading) -> Checked {
        let exchange = self.ports[port].exchanges.sent(&self.env, nonce, sent)?;
        exchange.map_or(Ok(()), |exchange| self.exchanged(&exchange))
    }

    /// Takes that of the Sync which has answered one.
    pub(super) fn answer_sent(&mut self, port: usize, answer: &SentAnswer, sent: Reading) {
        self.parts.server.finish_exchange(&self.env, &mut self.out, port, answer, sent);
    }

    fn exchanged(&mut self, exchange: &Exchange) -> Checked {
        let Self { env, out, masters, security, .. } = self;
        let announced =
            masters.exchanged(env, out, security.keys().ok_or(Refusal::NotOurs)?, exchange);
        // That holds the vote, which decides whether this grandmaster is the one to follow.
        self.review();
        let Self { env, out, masters, parts, .. } = self;
        self.ports[exchange.port].traffic.time(env.local(), exchange.interval);
        parts.follower.exchanged(env, out, masters, &announced?, exchange)
    }
}
