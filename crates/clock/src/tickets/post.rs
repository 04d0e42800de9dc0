//! Letters between neighbours, which carry the site's documents and reports. The core knows nothing of
//! what is in them.
//!
//! A correspondent is met by signed peer delay, by an exchange across routers, or by a letter that opens. It stays for as long as it
//! writes, whatever a roster says of it. So a revoked clock hears of its revocation and passes that on,
//! and a roster that revokes everyone can be followed by its remedy.

use rand::RngExt;

use crate::base::*;
use crate::estimate::remember;
use crate::io::{Checked, Env, Incoming, Keys, Outbox, Passage, Refusal, Spend, Ticketing, Way};

/// The longest letter that fits a frame of 1,500 bytes by any way.
pub const MAX_LETTER_LEN: usize = 1_300;
const HEAD_LEN: usize = 14;
const MAX_CORRESPONDENTS: usize = 4096;
/// So that one stolen key cannot fill the table.
const MAX_PORTS_OF_A_PEER: usize = 8;
const MAX_UNREAD: usize = 64;
/// A correspondent that has not written for this long is written to by each way in turn,
const SILENCE: Span = Span::secs(10);
/// and one that has not been heard at all for this long is forgotten.
const LIFETIME: Span = Span::secs(60);
/// Letters taken from one correspondent in a second.
const LETTERS: u32 = 4096;
/// Secrets worked out in a second for those that we have not met.
const AGREEMENTS: u32 = 512;

/// A neighbour that letters can go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Correspondent {
    /// Its own port.
    pub peer: PortIdentity,
    /// Ours.
    pub port: usize,
}

struct Entry {
    /// For the two hellos that follow.
    key: PairKey,
    ours: Hello,
    theirs: Hello,
    way: Way,
    /// When it last answered peer delay, and when it last wrote or else was met.
    answered: Option<Instant<Local>>,
    written: Instant<Local>,
    /// The ticket of its last letter, if that is yet to be answered. One that only asks us for peer
    /// delay, and is one of many, expects no others.
    open_ticket: Option<Ticketing>,
    budget: Budget,
    /// That of its last letter.
    serial: u64,
}

pub(crate) struct Post {
    entries: BTreeMap<Correspondent, Entry>,
    agreements: Budget,
    unread: VecDeque<(Correspondent, Vec<u8>)>,
    /// That of our last letter.
    serial: u64,
}

impl Post {
    pub(super) fn new(env: &Env) -> Self {
        let agreements = Budget::per_second(AGREEMENTS, env.local());
        Self { entries: BTreeMap::new(), agreements, unread: VecDeque::new(), serial: 0 }
    }

    /// A new entry for the sender of a message, if the roster has the key that it names.
    fn entry(
        &mut self,
        env: &Env,
        keys: &Keys,
        from: &Incoming,
        [ours, theirs]: [Hello; 2],
    ) -> Option<Entry> {
        let signer =
            Signer { clock: from.message.header.source.clock, generation: theirs.generation };
        let member = keys.verifier.roster().get(signer)?;
        let is_admitted = env.is_ticketed() || self.agreements.admits(env.local());
        let key = is_admitted.then(|| PairKey::new(&keys.notary, member))??;
        let (written, budget) = (env.local(), Budget::per_second(LETTERS, env.local()));
        let way = way_to(from)?;
        Some(Entry {
            key,
            ours,
            theirs,
            way,
            answered: None,
            written,
            open_ticket: None,
            budget,
            serial: 0,
        })
    }

    /// Each key has room of its own, and one that is revoked never takes the place of one that is not.
    fn insert(&mut self, roster: &Roster, who: Correspondent, entry: Entry) -> bool {
        let at = |number, port| Correspondent { peer: PortIdentity { number, ..who.peer }, port };
        let own = self.entries.range(at(0, 0)..=at(u16::MAX, usize::MAX));
        let own = own.filter(|(_, own)| own.theirs.generation == entry.theirs.generation).count();
        let is_good = |own: &Entry| {
            let signer = Signer { clock: who.peer.clock, generation: own.theirs.generation };
            roster.get(signer).is_some_and(|own| !own.is_revoked)
        };
        let has_room = match self.entries.get(&who) {
            Some(former) => is_good(&entry) || !is_good(former),
            None => self.entries.len() < MAX_CORRESPONDENTS && own < MAX_PORTS_OF_A_PEER,
        };
        has_room.then(|| self.entries.insert(who, entry)).is_some()
    }

    /// Takes a signed answer to a request of ours, which has had the second of these hellos.
    pub(super) fn meet(&mut self, env: &Env, keys: &Keys, answer: &Incoming, hellos: [Hello; 2]) {
        let who = Correspondent { peer: answer.message.header.source, port: answer.port };
        if self.entries.get(&who).is_none_or(|own| [own.ours, own.theirs] != hellos)
            && let Some(entry) = self.entry(env, keys, answer, hellos)
        {
            self.insert(keys.verifier.roster(), who, entry);
        }
        if let Some((entry, way)) = self.entries.get_mut(&who).zip(way_to(answer)) {
            entry.answered = Some(env.local());
            entry.way = Way { is_link_local: way.is_link_local || entry.way.is_link_local, ..way };
        }
    }

    /// Opens a letter for this run of ours. Returns where the sender's Signaling counter stood.
    pub(super) fn receive(
        &mut self,
        env: &Env,
        keys: &Keys,
        ours: Hello,
        incoming: &Incoming,
    ) -> Checked<u32> {
        let letter: Letter = keys.verifier.read(&incoming.message).map_err(|_| Refusal::NotOurs)?;
        let who = Correspondent { peer: incoming.message.header.source, port: incoming.port };
        let open = |entry: &Entry| entry.key.open_letter(who.peer, &letter, ours.run);
        let known = self.entries.get(&who).filter(|own| own.theirs == letter.hello).and_then(open);
        // One that does not open may be for our last run, and so is no fault.
        let plain = known.or_else(|| {
            // It may be a replay from an earlier run, which has no ticket.
            let former = self.entries.get(&who).map(|own| (own.answered, own.written));
            let is_live = former.is_some_and(|(_, written)| env.local() - written <= SILENCE);
            (env.is_ticketed() || !is_live).then_some(())?;
            let entry = self.entry(env, keys, incoming, [ours, letter.hello])?;
            let (plain, answered) = (open(&entry)?, former.and_then(|own| own.0));
            self.insert(keys.verifier.roster(), who, Entry { answered, ..entry }).then_some(plain)
        });
        let (plain, entry) = plain.zip(self.entries.get_mut(&who)).ok_or(Refusal::NotOurs)?;
        let (head, rest) = plain.split_at_checked(HEAD_LEN).ok_or(Refusal::NotOurs)?;
        let mut reader = Reader::new(head);
        let mut read = || {
            Ok::<_, DecodeError>((
                Codec::read(&mut reader)?,
                Codec::read(&mut reader)?,
                Codec::read(&mut reader)?,
            ))
        };
        let (serial, counter, [is_answer, padding]): (u64, u32, [u8; 2]) =
            read().map_err(Reason::from)?;
        if serial <= entry.serial {
            return Err(Refusal::Duplicate);
        }
        entry.serial = serial;
        // A copy that overtakes it can come from anywhere.
        if env.is_ticketed() || env.local() - entry.written > SILENCE {
            entry.way = way_to(incoming).unwrap_or(entry.way);
        }
        entry.budget.spend(env.local()).map_err(Refusal::Quiet)?;
        entry.written = env.local();
        if is_answer == 0 {
            entry.open_ticket = Some(incoming.passage_back(env.is_ticketed()).ticketing);
        }
        let content = rest[..rest.len().saturating_sub(padding.into())].to_vec();
        remember(&mut self.unread, MAX_UNREAD, (who, content));
        Ok(counter)
    }

    pub(crate) fn send(
        &mut self,
        env: &Env,
        keys: &Keys,
        out: &mut Outbox,
        to: Correspondent,
        content: &[u8],
    ) {
        let Some(entry) = self.entries.get_mut(&to).filter(|_| content.len() <= MAX_LETTER_LEN)
        else {
            return;
        };
        let answer = entry.open_ticket.take().filter(|_| entry.answered.is_none());
        let (counter, padding) = (out.issuers[to.port].counters[4], content.len() % 2);
        let head = [u8::from(answer.is_some()), padding as u8];
        self.serial += 1;
        let plain = [
            &self.serial.to_be_bytes()[..],
            &counter.to_be_bytes(),
            &head,
            content,
            &[0][..padding],
        ]
        .concat();
        let from = env.port_identity(to.port);
        let sealed =
            entry.key.seal_letter(from, entry.ours, entry.theirs.run, &plain, &mut out.rng);
        let Some((nonce, sealed)) = sealed else { return };
        let mut message = env.message(to.port, counter as u16, Body::Signaling(to.peer));
        message.header.flags = Flags::UNICAST;
        message.set_record(keys.site(), &Letter::new(entry.ours, nonce, sealed));
        // Some switches pass peer delay by unicast, and no Signaling.
        let is_switched = !env.settings.ports[to.port].is_routed;
        let tries_other = is_switched && env.local() - entry.written > SILENCE && out.rng.random();
        let way = Way { is_link_local: entry.way.is_link_local != tries_other, ..entry.way };
        let passage = Passage { way: Some(way), ticketing: answer.unwrap_or(Ticketing::Next) };
        out.send_by(env, (to.port, passage), &message, None);
    }

    pub(crate) fn take_letter(&mut self) -> Option<(Correspondent, Vec<u8>)> {
        self.unread.pop_front()
    }

    /// Each with whether it answers our peer delay, or once did. It is for that end to write first.
    pub(crate) fn correspondents(&mut self, now: Instant<Local>) -> Vec<(Correspondent, bool)> {
        self.entries
            .retain(|_, own| now - own.written.max(own.answered.unwrap_or(own.written)) < LIFETIME);
        self.entries.iter().map(|(who, own)| (*who, own.answered.is_some())).collect()
    }
}

fn way_to(from: &Incoming) -> Option<Way> {
    from.sender
        .is_unicast()
        .then_some(Way { station: from.sender, is_link_local: from.envelope.is_link_local })
}
