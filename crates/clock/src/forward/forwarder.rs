//! The part behind every port that forwards: a two-step transparent clock.
//!
//! A Sync goes on as soon as its own signature has held. Its Follow_Up goes on, with our record,
//! once the seal, the chain's rules and the flight check have. The aggregate is checked afterwards,
//! in the background, as a watchdog over the neighbours.

use super::path_delay::{Answer, Requests};
use super::relay::Relay;
use super::transit::{Due, Onward, Transits, Vouching};
use crate::base::*;
use crate::config::DelayMechanism;
use crate::estimate::{Estimate, Seam, Syntony};
use crate::io::{Checked, Env, Envelope, Incoming, Outbox, Refusal, Spend, Ticketing};
use crate::masters::Masters;
use crate::port::{Arrival, Gate, Pair, Pairing, Port};
use crate::security::Probe;
use crate::verify::{Admitted, Backing, Complete, Vouched, sender_of};

/// The most grandmasters whose rate is followed.
const MAX_SYNTONIES: usize = 32;

#[derive(Default)]
pub(crate) struct Forwarder {
    transits: Transits,
    /// Other domains have tables of their own, so that they cannot crowd ours out.
    foreign_transits: Transits,
    foreign_pairings: BTreeMap<usize, Pairing>,
    requests: Requests,
    last_transit: u64,
    relay: Relay,
    /// Least recently used first, each with the transparent clocks that it was learned through. A
    /// liar on one way must not bend the rate that we sign with on another.
    syntonies: Vec<(Vec<ClockIdentity>, Syntony)>,
}

fn clocks_before(vouched: &Vouched) -> Vec<ClockIdentity> {
    vouched.chain().chain.hops.iter().map(|hop| hop.egress.clock).collect()
}

impl Forwarder {
    /// No residence may span a seam, so the messages on their way through are given up.
    pub(crate) fn cross(&mut self, seam: Seam) {
        let Self { relay, mut syntonies, .. } = std::mem::take(self);
        syntonies.iter_mut().for_each(|(_, syntony)| syntony.cross(seam));
        *self = Self { relay, syntonies, ..Self::default() };
    }

    /// An Announce, Signaling or Management of our domain. It leaves with our own tag, and with our
    /// ticket if it has been verified.
    pub(crate) fn flood(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        incoming: Incoming,
        is_verified: bool,
    ) {
        let envelope = Envelope { ticketing: Ticketing::next_if(is_verified), ..env.envelope() };
        self.relay.flood(env, out, &Incoming { envelope, ..incoming });
    }

    pub(crate) fn sync(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        ports: &mut [Port],
        mut sync: Incoming,
        admitted: &Admitted,
    ) -> Checked {
        if admitted.is_verified {
            // What a switch has added goes on in our record instead.
            sync.message.header.correction = Correction::ZERO;
        } else {
            plain_link(env, &mut ports[sync.port])?;
            ports[sync.port].gate.forwards.spend(env.local())?;
        }
        if admitted.is_first {
            self.last_transit += 1;
            sync.envelope =
                Envelope { ticketing: Ticketing::next_if(admitted.is_verified), ..env.envelope() };
            self.transits.forward(env, out, ports, self.last_transit, sync);
        }
        Ok(())
    }

    /// Takes the timestamp of a Sync or Delay_Req that it has passed on.
    pub(crate) fn event_sent(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        id: u64,
        port: usize,
        sent: Reading,
    ) {
        if let Some(answer) = self.requests.sent(id, port, sent) {
            return self.pass_back(env, out, answer);
        }
        let due = self.transits.sync_sent(id, port, sent);
        self.pass_on(env, out, due);
        let foreign = self.foreign_transits.sync_sent(id, port, sent);
        foreign.iter().flatten().for_each(|due| due.pass_on(env, out, None));
    }

    /// Passes a pair's Follow_Up on. Returns its chain, if there is one for the watchdog to check.
    pub(crate) fn arrived(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        port: &mut Port,
        (arrival, backing): &Complete,
    ) -> Checked<Option<Arc<Vouched>>> {
        if !self.transits.awaits(arrival) {
            return Err(Refusal::Duplicate);
        }
        let vouched = match backing {
            Backing::Chain(own) => port.or_report(env, out, refuse_own_record(env, own)),
            Backing::Nothing | Backing::SideChannel => None,
        };
        let (link, vouching) = match (backing, &vouched) {
            (Backing::SideChannel, _) => self.witness(env, masters, port, arrival)?,
            (_, Some(own)) => {
                let departure = own.departure() + own.unvouched().unwrap_or_default();
                let left = (Some(departure), own.bound());
                let time = (Some(own.timescale()), clocks_before(own));
                self.syntonise(env, arrival, time, own.flight(), left);
                (own.flight(), Vouching::Inline(own.clone()))
            }
            (_, None) if env.accepts_plain() => {
                let link = exact(plain_link(env, port)?);
                self.syntonise(
                    env,
                    arrival,
                    (None, Vec::new()),
                    link,
                    (arrival.plain_departure(), None),
                );
                (link, Vouching::Nothing)
            }
            (_, None) => return Err(Refusal::Reported),
        };
        let onward = Onward { follow_up: arrival.follow_up.clone(), link, vouching };
        out.ledger.time_passed();
        let due = self.transits.follow_up_came(onward);
        self.pass_on(env, out, due);
        Ok(vouched)
    }

    /// The link's delay for a bare pair, and our statement of how it came.
    fn witness(
        &mut self,
        env: &Env,
        masters: &Masters,
        port: &mut Port,
        arrival: &Arrival,
    ) -> Checked<(Estimate, Vouching)> {
        let (received, grandmaster) = (arrival.received, arrival.sync.source.clock);
        let (timescale, proven) = masters.standing(env, &mut port.gate, grandmaster)?;
        let neighbour = sender_of(env, port, arrival.sender)?;
        if proven.reading(received.local).is_none_or(|time| !neighbour.member.in_date(time.lo)) {
            return Err(Reason::OutOfDate.into());
        }
        let (arrived, mean) = neighbour.mapping(env, received.local)?;
        // With room for the rates, and for rounding down.
        let arrived = arrived.widen(received.error + received.error / 1000 + Span::nanos(1));
        let (earliest, latest) = (Timestamp::floor(arrived.lo), Timestamp::floor(arrived.hi));
        let (upstream, epoch) = (neighbour.port, neighbour.epoch);
        let ingress = Ingress { upstream, epoch, earliest, latest, ..Ingress::default() };

        // An outsider can bend a rate that comes from bare Syncs, but not beyond what probes allow.
        let left = (arrival.plain_departure(), None);
        self.syntonise(env, arrival, (Some(*timescale), Vec::new()), exact(mean), left)
            .adopt(proven);
        Ok((exact(mean), Vouching::SideChannel { ingress, timescale: *timescale }))
    }

    fn known(&self, grandmaster: ClockIdentity, clocks: &[ClockIdentity]) -> Option<&Syntony> {
        let mut all = self.syntonies.iter();
        all.find(|(by, own)| own.grandmaster == grandmaster && by == clocks).map(|(_, own)| own)
    }

    fn pass_on(&self, env: &Env, out: &mut Outbox, due: Option<Vec<Due>>) {
        for due in due.iter().flatten() {
            let grandmaster = due.onward.follow_up.header.source.clock;
            let clocks = match &due.onward.vouching {
                Vouching::Inline(vouched) => clocks_before(vouched),
                _ => Vec::new(),
            };
            let fresh = env.settings.syntony(grandmaster);
            due.pass_on(env, out, Some(self.known(grandmaster, &clocks).unwrap_or(&fresh)));
        }
    }

    /// Learns its grandmaster's rate from a pair. It left the neighbour at `departure`, within `bound`.
    fn syntonise(
        &mut self,
        env: &Env,
        arrival: &Arrival,
        (timescale, clocks): (Option<u64>, Vec<ClockIdentity>),
        link: Estimate,
        (departure, bound): (Option<Instant<Master>>, Option<Span>),
    ) -> &mut Syntony {
        let (at, grandmaster) = (arrival.received.local, arrival.sync.source.clock);
        let known = self
            .syntonies
            .extract_if(.., |(by, own)| own.grandmaster == grandmaster && *by == clocks)
            .next();
        let mut syntony = known.map_or_else(|| env.settings.syntony(grandmaster), |(_, own)| own);
        syntony.follow(grandmaster, timescale);
        let link = syntony.convert(at, link);
        if let Some(departure) = departure {
            syntony.observe(
                at,
                (departure + link.value, Span::ZERO),
                bound.map(|bound| bound + link.error),
            );
        }
        if self.syntonies.len() == MAX_SYNTONIES {
            self.syntonies.remove(0);
        }
        self.syntonies.push((clocks, syntony));
        &mut self.syntonies.last_mut().expect("just pushed").1
    }

    /// A Delay_Req or Delay_Resp of any domain, where delay is end to end.
    pub(crate) fn path_delay(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        gate: &mut Gate,
        mut incoming: Incoming,
    ) -> Checked {
        // Some masters send all to peer delay's address. In our domain it goes on as their Syncs do.
        if env.is_ours(&incoming.message.header) && incoming.envelope.destination.is_multicast() {
            incoming.envelope.destination = Destination::Primary;
        }
        admit_unchecked(env, gate, incoming.envelope)?;
        if matches!(incoming.message.body, Body::DelayReq(_)) {
            self.last_transit += 1;
            self.requests.forward(env, out, self.last_transit, &incoming)?;
        } else if let Some(answer) = self.requests.answered(&incoming)? {
            self.pass_back(env, out, answer);
        }
        Ok(())
    }

    fn pass_back(&self, env: &Env, out: &mut Outbox, answer: Answer) {
        let Answer { port, egress, envelope, mut response, residence } = answer;
        let master = self.known(response.header.source.clock, &[]);
        let residence =
            master.map_or(residence, |s| s.convert(env.local(), exact(residence)).value);
        response.header.correction =
            response.header.correction.plus(residence - env.asymmetry(egress));
        out.send_in(env, port, envelope, response.encode(), None);
    }

    /// Signaling or Management of our domain that is not for us alone.
    pub(crate) fn pass_by(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        gate: &mut Gate,
        incoming: Incoming,
        probe: Option<Probe>,
    ) -> Checked {
        if let Some(probe) = probe {
            return self.relay.probe(env, out, gate, &incoming, probe);
        }
        // It would leave with our tag, and nothing vouches that it belongs in our VLAN.
        if env.is_other_vlan(incoming.envelope.vlan) {
            return Err(Reason::WrongVlan.into());
        }
        gate.forwards.spend(env.local())?;
        self.flood(env, out, incoming, false);
        Ok(())
    }

    /// PTPv1, which we treat as any switch would.
    pub(crate) fn version_1(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        gate: &mut Gate,
        envelope: Envelope,
        payload: &[u8],
    ) -> Checked {
        admit_unchecked(env, gate, envelope)?;
        if self.relay.is_new(payload, env.local()) {
            out.flood(env, gate.index, envelope, payload, None);
        }
        Ok(())
    }

    /// A message of another domain. Its Syncs are corrected as by any transparent clock, but nothing
    /// is checked or vouched for.
    pub(crate) fn other_domain(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        ports: &mut [Port],
        incoming: Incoming,
    ) -> Checked {
        let (now, index, body) = (env.local(), incoming.port, incoming.message.body);
        let is_end_to_end = env.settings.delay_mechanism == DelayMechanism::EndToEnd;
        if is_end_to_end && matches!(body, Body::DelayReq(_) | Body::DelayResp(_)) {
            return self.path_delay(env, out, &mut ports[index].gate, incoming);
        }
        admit_unchecked(env, &mut ports[index].gate, incoming.envelope)?;
        let pairing = self.foreign_pairings.entry(index).or_default();
        pairing.expire(now);
        let pair = match body {
            Body::Sync(_) => {
                let pair = pairing.add_sync(now, &incoming, None)?;
                self.last_transit += 1;
                self.foreign_transits.forward(env, out, ports, self.last_transit, incoming);
                pair
            }
            Body::FollowUp(_) => pairing.add_follow_up(now, incoming, None)?,
            Body::Announce(_) | Body::Signaling(_) | Body::Management(_) => {
                self.relay.flood(env, out, &incoming);
                None
            }
            _ => None,
        };
        if let Some(Pair { arrival, .. }) =
            pair.filter(|pair| self.foreign_transits.awaits(&pair.arrival))
        {
            // A neighbour that is only in the other domain does not answer our peer delay.
            let mean = ports[index].link.plain_delay(now).unwrap_or_default();
            let link = exact(mean + env.asymmetry(index));
            let onward = Onward { follow_up: arrival.follow_up, link, vouching: Vouching::Nothing };
            let due = self.foreign_transits.follow_up_came(onward);
            due.iter().flatten().for_each(|due| due.pass_on(env, out, None));
        }
        Ok(())
    }
}

/// Our name in the chain is someone's forgery. To sign after it would repeat a signer.
fn refuse_own_record(env: &Env, vouched: &Arc<Vouched>) -> Checked<Arc<Vouched>> {
    if vouched.chain().claims.iter().any(|claim| claim.signer.signer.clock == env.identity) {
        let blame = Blame::SealerOrUpstream(vouched.chain().sealer().name.clone());
        return Err(Rejection { reason: Reason::RepeatedSigner, blame }.into());
    }
    Ok(vouched.clone())
}

/// What plain time is corrected by for the link before it. End to end, the slave measures the mean.
fn plain_link(env: &Env, port: &mut Port) -> Checked<Span> {
    match env.settings.delay_mechanism {
        DelayMechanism::PeerToPeer => port.plain_delay(env),
        DelayMechanism::EndToEnd => Ok(env.asymmetry(port.index)),
    }
}

fn exact(value: Span) -> Estimate {
    Estimate { value, error: Span::ZERO }
}

/// Only what is sent to all clocks goes on as it is: not unicast, and not what is meant for one link.
fn admit_unchecked(env: &Env, gate: &mut Gate, envelope: Envelope) -> Checked {
    if envelope.destination != Destination::Primary {
        return Err(Refusal::NotOurs);
    }
    Ok(gate.forwards.spend(env.local())?)
}
