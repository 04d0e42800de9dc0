//! Brings each Sync together with its Follow_Up, whichever comes first.

use std::collections::VecDeque;

use vouchtime_auth::{Sealed, SignedSync};
use vouchtime_wire::record::{Origin, Seal};
use vouchtime_wire::{
    Body, Flags, Header, Instant, Local, MacAddr, Message, PortIdentity, Reading, Span,
};

use crate::estimate::remember;

/// How long one half waits for the other, and how long a pair is remembered.
pub(crate) const LIFETIME: Span = Span::secs(1);
/// A lifetime of the fastest Syncs from two grandmasters.
const MAX_ENTRIES: usize = 256;

/// What a Sync and its Follow_Up have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    sequence: u16,
    source: PortIdentity,
    domain: (u8, u8),
}

impl Key {
    pub(crate) fn of(header: &Header) -> Self {
        Self {
            sequence: header.sequence,
            source: header.source,
            domain: (header.major_sdo_id, header.domain),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct SyncSeen {
    pub(super) header: Header,
    pub(super) received: Reading,
    pub(super) proof: Option<SignedSync>,
}

pub(super) struct FollowUpSeen {
    pub(super) message: Message,
    pub(super) sealed: Option<Sealed>,
}

pub(crate) struct Pair {
    pub(super) sync: SyncSeen,
    pub(super) follow_up: FollowUpSeen,
}

struct Entry {
    key: Key,
    /// Whoever sent the first half. On a shared switch, copies from others took another path.
    sender: MacAddr,
    expires: Instant<Local>,
    sync: Option<SyncSeen>,
    /// Only while it waits for the Sync.
    follow_up: Option<FollowUpSeen>,
    has_follow_up: bool,
    sealed: Option<(Seal, Origin)>,
    /// Its Follow_Up was refused with a reason, so its absence needs no second one.
    excused: bool,
}

impl Entry {
    fn lacks_follow_up(&self) -> bool {
        !self.has_follow_up && !self.excused
    }

    fn take_pair(&mut self) -> Option<Pair> {
        Some(Pair { sync: self.sync?, follow_up: self.follow_up.take()? })
    }
}

#[derive(Default)]
pub(crate) struct Pairing {
    /// Oldest first.
    entries: VecDeque<Entry>,
}

impl Pairing {
    /// Stores the earliest copy of a Sync. Returns the pair if that is complete, or nothing at all
    /// for a later copy.
    pub(crate) fn add_sync(
        &mut self,
        now: Instant<Local>,
        sender: MacAddr,
        message: &Message,
        received: Reading,
        proof: Option<SignedSync>,
    ) -> Option<Option<Pair>> {
        let (header, Body::Sync(origin)) = (message.header, message.body) else { return None };
        let entry =
            self.entry(now, Key::of(&header), sender).filter(|entry| entry.sync.is_none())?;
        entry.sync = Some(SyncSeen { header, received, proof });
        // Signed operation is two-step whatever the flag says.
        if proof.is_none() && !header.flags.contains(Flags::TWO_STEP) {
            let mut message =
                Message::new(header.domain, header.source, header.sequence, Body::FollowUp(origin));
            (message.header.major_sdo_id, message.header.log_interval) =
                (header.major_sdo_id, header.log_interval);
            (entry.follow_up, entry.has_follow_up) =
                (Some(FollowUpSeen { message, sealed: None }), true);
        }
        Some(entry.take_pair())
    }

    /// Stores the first copy of a Follow_Up, and returns the pair if that is complete.
    pub(crate) fn add_follow_up(
        &mut self,
        now: Instant<Local>,
        sender: MacAddr,
        message: Message,
        sealed: Option<Sealed>,
    ) -> Option<Pair> {
        let entry = self
            .entry(now, Key::of(&message.header), sender)
            .filter(|entry| !entry.has_follow_up)?;
        entry.sealed = sealed.as_ref().map(|sealed| (sealed.seal, sealed.chain.origin));
        (entry.follow_up, entry.has_follow_up) = (Some(FollowUpSeen { message, sealed }), true);
        entry.take_pair()
    }

    /// The verified Sync that is stored under this key.
    pub(super) fn signed_sync(&self, key: Key) -> Option<SignedSync> {
        self.entries[self.find(key)?].sync?.proof
    }

    /// Whether the same port has sealed something else for the same Sync.
    pub(super) fn conflicts(&self, key: Key, sealed: &Sealed) -> bool {
        let subject = |seal: &Seal, origin: &Origin| {
            (seal.egress, seal.epoch, origin.session, origin.counter)
        };
        self.find(key).and_then(|index| self.entries[index].sealed).is_some_and(|(seal, origin)| {
            subject(&seal, &origin) == subject(&sealed.seal, &sealed.chain.origin)
                && seal != sealed.seal
        })
    }

    pub(super) fn excuse(&mut self, key: Key) {
        if let Some(index) = self.find(key) {
            self.entries[index].excused = true;
        }
    }

    /// When the next Sync gives up on its Follow_Up.
    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        self.entries.iter().find(|entry| entry.lacks_follow_up()).map(|entry| entry.expires)
    }

    /// Forgets what is old, and counts the Syncs whose Follow_Up never came. An orphaned Follow_Up
    /// goes without a word: every node that starts between the two has one.
    pub(crate) fn expire(&mut self, now: Instant<Local>) -> usize {
        let old = self.entries.partition_point(|entry| entry.expires <= now);
        self.entries.drain(..old).filter(Entry::lacks_follow_up).count()
    }

    fn find(&self, key: Key) -> Option<usize> {
        self.entries.iter().rposition(|entry| entry.key == key)
    }

    fn entry(&mut self, now: Instant<Local>, key: Key, sender: MacAddr) -> Option<&mut Entry> {
        let index = self
            .find(key)
            .filter(|&index| self.entries[index].expires > now)
            .unwrap_or_else(|| {
                let expires = now + LIFETIME;
                let entry = Entry {
                    key,
                    sender,
                    expires,
                    sync: None,
                    follow_up: None,
                    has_follow_up: false,
                    sealed: None,
                    excused: false,
                };
                remember(&mut self.entries, MAX_ENTRIES, entry);
                self.entries.len() - 1
            });
        Some(&mut self.entries[index]).filter(|entry| entry.sender == sender)
    }
}
