//! A plain port's side of unicast negotiation as a slave. It asks each of its masters for Announces,
//! and only the one that it follows for Syncs and Delay_Resps.
//!
//! A master that restarts forgets what it has granted. So whatever stops coming is asked for again.

use crate::base::*;
use crate::config::{DelayMechanism, RECEIPT_TIMEOUT};
use crate::event::Notice;
use crate::io::{Checked, Env, Incoming, Outbox, Refusal};

const KINDS: [MessageType; 3] = [MessageType::Announce, MessageType::Sync, MessageType::DelayResp];
/// The least time between two requests to one master.
const RETRY: Span = Span::secs(1);
/// So many requests in a row without a grant are reported.
const PATIENCE: u32 = 4;

#[derive(Clone, Copy)]
struct Granted {
    renew: Instant<Local>,
    /// Unless a message of its kind comes by then, the grant is taken to be lost.
    silent: Instant<Local>,
    interval: Span,
}

impl Granted {
    fn heard(&mut self, now: Instant<Local>) {
        self.silent = now + (self.interval * RECEIPT_TIMEOUT.into()).max(RETRY);
    }
}

struct Contract {
    address: Endpoint,
    /// By [`KINDS`].
    granted: [Option<Granted>; 3],
    is_followed: bool,
    asked: Instant<Local>,
    ungranted: u32,
    has_refused: bool,
}

impl Contract {
    /// When to ask for each kind that is wanted.
    fn wants(&self, kinds: usize) -> impl Iterator<Item = (usize, Instant<Local>)> {
        let (wanted, earliest) = (if self.is_followed { kinds } else { 1 }, self.asked + RETRY);
        let due = move |own: Granted| own.renew.min(own.silent).max(earliest);
        (0..wanted).map(move |kind| (kind, self.granted[kind].map_or(earliest, due)))
    }
}

pub(crate) struct Leases {
    port: usize,
    contracts: Vec<Contract>,
    /// How many of [`KINDS`] it needs. With peer delay it sends no Delay_Req.
    kinds: usize,
    sequence: u16,
}

impl Leases {
    pub(super) fn new(env: &Env, port: usize) -> Self {
        let own = &env.settings.ports[port];
        let contract = |&address| Contract {
            address,
            granted: [None; 3],
            is_followed: false,
            asked: env.local() - RETRY,
            ungranted: 0,
            has_refused: false,
        };
        Self {
            port,
            contracts: own.masters.iter().filter(|_| !own.is_routed).map(contract).collect(),
            kinds: 2 + usize::from(env.settings.mechanism(port) == DelayMechanism::EndToEnd),
            sequence: 0,
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant<Local>> {
        self.contracts.iter().flat_map(|own| own.wants(self.kinds)).map(|(_, due)| due).min()
    }

    /// Asks for what is due. `followed` is the master whose time the port is to take, if any.
    pub(crate) fn review(&mut self, env: &Env, out: &mut Outbox, followed: Option<Endpoint>) {
        let (now, settings) = (env.local(), &env.settings);
        let logs = [
            settings.log_announce_interval,
            settings.log_sync_interval,
            settings.log_pdelay_interval,
        ];
        for index in 0..self.contracts.len() {
            let contract = &mut self.contracts[index];
            let (address, mut steps) = (contract.address, Vec::new());
            let is_followed = followed == Some(address);
            if std::mem::replace(&mut contract.is_followed, is_followed) != is_followed {
                contract.asked = now - RETRY;
                let ended = (1..self.kinds).filter(|&kind| contract.granted[kind].take().is_some());
                steps.extend(ended.map(|kind| Negotiation::Cancel(KINDS[kind])));
            }
            let due = contract.wants(self.kinds).filter(|(_, due)| *due <= now);
            let requests = Vec::from_iter(due.map(|(kind, _)| {
                let lease = Lease { log_interval: logs[kind], duration: settings.unicast_duration };
                Negotiation::Request(KINDS[kind], lease)
            }));
            if !requests.is_empty() {
                contract.asked = now;
                contract.ungranted = contract.ungranted.saturating_add(1);
                if contract.ungranted > PATIENCE {
                    let has_refused = std::mem::take(&mut contract.has_refused);
                    out.notice(Notice::MasterSilent { port: self.port, address, has_refused });
                }
            }
            steps.extend(requests);
            self.send(env, out, address, steps);
        }
    }

    /// Notes that a master's messages come.
    pub(crate) fn heard(&mut self, now: Instant<Local>, incoming: &Incoming) {
        let kind = incoming.message.body.message_type();
        self.granted(incoming.sender, kind).into_iter().flatten().for_each(|own| own.heard(now));
    }

    fn granted(&mut self, from: Endpoint, kind: MessageType) -> Option<&mut Option<Granted>> {
        let contract = self.contracts.iter_mut().find(|own| own.address == from)?;
        Some(&mut contract.granted[KINDS.iter().position(|own| *own == kind)?])
    }

    /// Takes a master's grant, or its refusal.
    pub(crate) fn grant(
        &mut self,
        now: Instant<Local>,
        from: Endpoint,
        kind: MessageType,
        lease: Lease,
    ) -> Checked {
        let slot = self.granted(from, kind).ok_or(Refusal::NotOurs)?;
        let renew = now + Span::secs(lease.duration.into()).times(0.75);
        let interval = Span::from_log_secs(lease.log_interval);
        *slot = (lease.duration > 0).then_some(Granted { renew, silent: now, interval });
        slot.iter_mut().for_each(|own| own.heard(now));
        let kinds = self.kinds;
        for contract in self.contracts.iter_mut().filter(|own| own.address == from) {
            contract.has_refused |= lease.duration == 0;
            if contract.wants(kinds).all(|(kind, _)| contract.granted[kind].is_some()) {
                contract.ungranted = 0;
                contract.has_refused = false;
            }
        }
        Ok(())
    }

    /// A master has taken a grant back. Returns whether it was one of ours.
    pub(crate) fn cancelled(&mut self, from: Endpoint, kind: MessageType) -> bool {
        self.granted(from, kind).map(Option::take).is_some()
    }

    /// Gives every grant back, so that no master goes on sending to a slave that has stopped.
    pub(crate) fn cancel_all(&mut self, env: &Env, out: &mut Outbox) {
        for Contract { address, granted, .. } in std::mem::take(&mut self.contracts) {
            let held = KINDS.into_iter().zip(granted).filter(|(_, own)| own.is_some());
            self.send(env, out, address, held.map(|own| Negotiation::Cancel(own.0)).collect());
        }
    }

    fn send(&mut self, env: &Env, out: &mut Outbox, to: Endpoint, steps: Vec<Negotiation>) {
        if steps.is_empty() {
            return;
        }
        self.sequence = self.sequence.wrapping_add(1);
        let anyone = PortIdentity { clock: ClockIdentity::ALL, number: u16::MAX };
        let mut message = env.message(self.port, self.sequence, Body::Signaling(anyone));
        message.tlvs = steps.into_iter().map(Tlv::from).collect();
        out.send_to(env, (self.port, Some(to)), message, None);
    }
}
