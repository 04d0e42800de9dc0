//! Syncs on their way through the clock, and the Follow_Ups that are owed for them.

use std::collections::VecDeque;
use std::sync::Arc;

use vouchtime_auth::{CheckedChain, MAX_RESIDENCE};
use vouchtime_wire::record::{Chain, Hop};
use vouchtime_wire::{Correction, Flags, Instant, Local, MacAddr, Message, Reading, Span, Vlan};

use crate::context::{Context, Purpose};
use crate::estimate::{Estimate, Syntony, remember};
use crate::job::Draft;
use crate::receive::{Key, LIFETIME};

/// A lifetime of the fastest Syncs from two grandmasters.
const MAX_TRANSITS: usize = 256;

/// How a message is addressed when it goes on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Envelope {
    pub(super) destination: MacAddr,
    pub(super) vlan: Option<Vlan>,
}

/// The Follow_Up to pass on, and the link that its Sync came over.
pub(super) struct Onward {
    pub(super) follow_up: Message,
    /// In our seconds.
    pub(super) link: Estimate,
    /// Absent if we do not vouch for it.
    pub(super) checked: Option<CheckedChain>,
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
    onward: Option<Arc<Onward>>,
}

/// An egress port whose Follow_Up can now be made.
pub(super) struct Due {
    port: usize,
    envelope: Envelope,
    received: Reading,
    sent: Reading,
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
            cx.send_payload(
                port,
                envelope.destination,
                envelope.vlan,
                &payload,
                Some(Purpose::Transit { id }),
            );
        }
        let transit = Transit {
            id,
            key,
            ingress,
            envelope,
            received,
            sent: Vec::new(),
            owed: ports - 1,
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
        let residence = convert(Estimate { value: self.sent.local - self.received.local, error });
        let link = convert(self.onward.link);
        let mut message = self.onward.follow_up.clone();
        message.header.correction = message.header.correction.plus(residence.value + link.value);
        let (Some(security), Some(checked)) = (&cx.security, &self.onward.checked) else {
            return cx.send_payload(
                self.port,
                self.envelope.destination,
                self.envelope.vlan,
                &message.encode(),
                None,
            );
        };
        // To sign this would be to incur the blame. The next node reports the Follow_Up missing.
        if !(Span::ZERO..=MAX_RESIDENCE).contains(&residence.value) {
            return;
        }
        let hop = Hop {
            egress: cx.port_identity(self.port),
            generation: security.notary.signer.generation,
            residence: residence.value.into(),
            link_delay: link.value.into(),
            unvouched: Correction::ZERO,
            bound: (checked.bound + link.error + residence.error).into(),
        };
        let (statement, _) = security.notary.scope.hop(&checked.trail, &hop);
        let chain = Chain { hops: [&checked.chain.hops[..], &[hop]].concat(), ..checked.chain };
        // Others' TLVs go on, but not so many that our record no longer fits the frame.
        message.set_record(security.site(), &chain);
        if message.encode().len() > vouchtime_wire::MAX_MESSAGE_LEN {
            message.tlvs.retain(vouchtime_wire::Tlv::is_record);
        }
        cx.jobs.sign(
            cx.epoch,
            self.port,
            security.notary.keys.clone(),
            statement,
            Draft { message, chain, sync_sent: self.sent },
        );
    }
}
