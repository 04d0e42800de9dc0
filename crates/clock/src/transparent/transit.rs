//! Syncs on their way through the clock, and the Follow_Ups that are owed for them.

use std::collections::VecDeque;
use std::sync::Arc;

use vouchtime_auth::{CheckedChain, MAX_RESIDENCE};
use vouchtime_wire::record::{Chain, Hop, Ingress, Mode, Seal, SyncId, Witness};
use vouchtime_wire::{
    Body, Correction, Flags, Instant, Local, MacAddr, Message, Reading, Span, Timestamp, Tlv, Vlan,
};

use crate::context::{Context, Purpose, error_ns};
use crate::estimate::{Estimate, Syntony, remember};
use crate::job::Draft;
use crate::receive::{Key, LIFETIME};
use crate::side::Publisher;

/// A lifetime of the fastest Syncs from two grandmasters.
const MAX_TRANSITS: usize = 256;

/// How a message is addressed when it goes on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Envelope {
    pub(super) destination: MacAddr,
    pub(super) vlan: Option<Vlan>,
}

impl Envelope {
    pub(super) fn send(
        self,
        cx: &mut Context,
        port: usize,
        payload: &[u8],
        purpose: Option<Purpose>,
    ) {
        cx.send_payload(port, self.destination, self.vlan, payload, purpose);
    }
}

/// The Follow_Up to pass on, and the link that its Sync came over.
pub(super) struct Onward {
    pub(super) follow_up: Message,
    /// In our seconds.
    pub(super) link: Estimate,
    pub(super) vouching: Vouching,
}

/// What we say of a Sync, beyond correcting it.
pub(super) enum Vouching {
    Nothing,
    /// Our record goes after this chain's. `unvouched` is what unsigned switches added since.
    Inline {
        checked: Box<CheckedChain>,
        unvouched: Option<Span>,
    },
    /// A statement goes over the second network. This much of it is the same for every port.
    Apart {
        ingress: Ingress,
        timescale: u64,
    },
}

struct Transit {
    id: u64,
    key: Key,
    ingress: usize,
    envelope: Envelope,
    received: Reading,
    /// Egress ports that have sent the Sync, and when, but not yet its Follow_Up.
    sent: Vec<(usize, Reading)>,
    owed: usize,
    /// The ports that sent the Sync bare, and the proof that it lacked.
    proofs: Vec<(usize, Tlv)>,
    onward: Option<Arc<Onward>>,
}

/// An egress port whose Follow_Up can now be made.
pub(super) struct Due {
    port: usize,
    envelope: Envelope,
    received: Reading,
    sent: Reading,
    sync_proof: Option<Tlv>,
    pub(super) onward: Arc<Onward>,
}

#[derive(Default)]
pub(super) struct Transits {
    /// Oldest first. A finished one stays, so that a copy from a ring is not forwarded again.
    table: VecDeque<Transit>,
}

impl Transits {
    /// Sends a Sync out of every other port, unless it has been.
    pub(super) fn forward(
        &mut self,
        cx: &mut Context,
        id: u64,
        ingress: usize,
        envelope: Envelope,
        sync: &Message,
        received: Reading,
    ) {
        let (key, oldest) = (Key::of(&sync.header), cx.local() - LIFETIME);
        self.table.drain(..self.table.partition_point(|transit| transit.received.local < oldest));
        if self.table.iter().any(|transit| transit.key == key) {
            return;
        }
        let mut sync = sync.clone();
        // A one-step Sync leaves as a two-step one: its residence is known only once it has left.
        sync.header.flags = sync.header.flags | Flags::TWO_STEP;
        let ports = cx.settings.ports.len();
        for port in (0..ports).filter(|&port| port != ingress) {
            let payload = cx.sync_for(port, &sync).encode();
            envelope.send(cx, port, &payload, Some(Purpose::Transit { id }));
        }
        let transit = Transit {
            id,
            key,
            ingress,
            envelope,
            received,
            sent: Vec::new(),
            owed: ports - 1,
            proofs: (0..ports)
                .filter_map(|port| Some((port, cx.proof_left_out(port, &sync)?)))
                .collect(),
            onward: None,
        };
        remember(&mut self.table, MAX_TRANSITS, transit);
    }

    /// Whether the Sync that arrived at this moment on this port is the copy that was forwarded.
    pub(super) fn awaits(&self, ingress: usize, key: Key, received: Instant<Local>) -> bool {
        self.table
            .iter()
            .rev()
            .any(|t| (t.key, t.ingress, t.received.local) == (key, ingress, received))
    }

    pub(super) fn sync_sent(&mut self, id: u64, port: usize, sent: Reading) -> Vec<Due> {
        let Some(transit) = self.table.iter_mut().rfind(|transit| transit.id == id) else {
            return Vec::new();
        };
        transit.sent.push((port, sent));
        transit.take_due()
    }

    pub(super) fn follow_up_came(&mut self, key: Key, onward: Onward) -> Vec<Due> {
        let Some(transit) = self.table.iter_mut().rfind(|transit| transit.key == key) else {
            return Vec::new();
        };
        transit.onward = Some(Arc::new(onward));
        transit.take_due()
    }
}

impl Transit {
    fn take_due(&mut self) -> Vec<Due> {
        let Some(onward) = self.onward.clone() else { return Vec::new() };
        self.owed = self.owed.saturating_sub(self.sent.len());
        self.onward.take_if(|_| self.owed == 0);
        let due = |(port, sent)| Due {
            port,
            envelope: self.envelope,
            received: self.received,
            sent,
            sync_proof: self
                .proofs
                .iter()
                .find(|(own, _)| *own == port)
                .map(|(_, proof)| proof.clone()),
            onward: onward.clone(),
        };
        std::mem::take(&mut self.sent).into_iter().map(due).collect()
    }
}

impl Due {
    /// Adds this port's residence and the link's delay, and sends or signs. Without a `syntony`
    /// they are added in our own seconds.
    pub(super) fn pass_on(&self, cx: &mut Context, syntony: Option<&Syntony>) {
        let convert =
            |span| syntony.map_or(span, |syntony| syntony.convert(self.received.local, span));
        let error = self.received.error + self.sent.error;
        let stayed = self.sent.local - self.received.local;
        // Within the timestamps' error it may come out negative, and no true one is.
        let value = if stayed >= -error { stayed.max(Span::ZERO) } else { stayed };
        let residence = convert(Estimate { value, error });
        let link = convert(self.onward.link);
        let mut message = self.onward.follow_up.clone();
        message.header.correction = message.header.correction.plus(residence.value + link.value);
        // To sign this would be to incur the blame. The next node reports what it misses.
        let is_vouchable = (Span::ZERO..=MAX_RESIDENCE).contains(&residence.value);
        if let Vouching::Inline { checked, unvouched } = &self.onward.vouching {
            if is_vouchable {
                self.append(cx, message, checked, *unvouched, [residence, link]);
            }
            return;
        }
        cx.send_payload(
            self.port,
            self.envelope.destination,
            self.envelope.vlan,
            &message.encode(),
            None,
        );
        if let (
            Vouching::Apart { ingress, timescale },
            Some(security),
            Body::FollowUp(origin_time),
            true,
        ) = (&self.onward.vouching, &cx.security, message.body, is_vouchable)
        {
            let witness = Witness {
                generation: security.notary.signer.generation,
                sync: SyncId { source: message.header.source, sequence: message.header.sequence },
                origin_time,
                correction: message.header.correction,
                sync_sent: Timestamp::floor(self.sent.local),
                error_ns: error_ns(self.sent.error),
                epoch: cx.epoch,
                session: timescale.to_be_bytes(),
                log_interval: 0,
                counter: 0,
                ingress: Ingress {
                    link_delay: link.value.into(),
                    residence: residence.value.into(),
                    error: residence.error.into(),
                    ..*ingress
                },
                signature: [0; 64],
            };
            Publisher::publish(cx, self.port, witness);
        }
    }

    /// Puts our record into the Follow_Up's chain, and has it signed.
    fn append(
        &self,
        cx: &mut Context,
        mut message: Message,
        checked: &CheckedChain,
        unvouched: Option<Span>,
        [residence, link]: [Estimate; 2],
    ) {
        let Some(security) = &cx.security else { return };
        let Ok(seal) = security.verifier.read::<Seal>(&message) else { return };
        let bound = checked
            .bound
            .filter(|_| unvouched.is_none())
            .map(|bound| bound + link.error + residence.error);
        let hop = Hop {
            egress: cx.port_identity(self.port),
            generation: security.notary.signer.generation,
            residence: residence.value.into(),
            link_delay: link.value.into(),
            unvouched: unvouched.unwrap_or_default().into(),
            bound: bound.map_or(Correction::OVERFLOW, Correction::from),
        };
        // From the seal, since a one-step switch has put its share into the Sync.
        message.header.correction =
            seal.correction.plus(residence.value + link.value + unvouched.unwrap_or_default());
        message.tlvs.retain(|tlv| !tlv.holds::<vouchtime_wire::record::SyncProof>());
        let (statement, _) = security.notary.scope.hop(&checked.trail, &hop);
        let mut chain: Chain = checked.chain.clone();
        chain.hops.push(hop);
        if chain.mode == Mode::InlineEd25519 {
            chain.seals.push(seal.into());
        }
        message.set_record(security.site(), &chain);
        // Others' TLVs go on, but not so many that our record no longer fits the frame. Under
        // Ed25519 they must stay, since the earlier seals cover them.
        if chain.mode == Mode::InlineBls && message.encode().len() > vouchtime_wire::MAX_MESSAGE_LEN
        {
            message.tlvs.retain(Tlv::is_record);
        }
        Draft {
            notary: security.notary.clone(),
            message,
            chain,
            sync_sent: self.sent,
            sync_proof: self.sync_proof.clone(),
        }
        .sign(cx, self.port, statement);
    }
}
