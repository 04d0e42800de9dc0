//! What a transparent clock and a slave both do with Announce, Sync and Follow_Up.
//!
//! Each message first meets the checks that need only itself; nothing is stored before its
//! signature has held, unless plain time is acceptable anyway. When a Sync and its Follow_Up have
//! both come, the chain and the flight are checked, and the pair goes to the role as an [`Arrival`].

mod announced;
mod counters;
mod directory;
mod pairing;
mod plain;
mod prober;
mod session;
mod source;

use vouchtime_auth::{Blame, CheckedChain, Reason, Rejection, Sealed, SignedSync};
use vouchtime_wire::record::{Chain, SyncProof};
use vouchtime_wire::{Body, Header, Instant, MacAddr, Master, Message, Reading, Span};

pub(crate) use self::announced::{Announced, RECEIPT_TIMEOUT, Rank, rank};
use self::counters::Age;
pub(crate) use self::directory::Directory;
use self::pairing::Pair;
pub(crate) use self::pairing::{Key, LIFETIME, Pairing};
use crate::context::{Context, Security};
use crate::estimate::Estimate;
use crate::port::Port;
use crate::refusal::Refusal;

/// A neighbour that is there answers the hurried peer delay well within this.
const NEIGHBOUR_GRACE: Span = Span::secs(1);

/// A Sync and its Follow_Up, as their standard fields have them.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) port: usize,
    pub(crate) sync: Header,
    pub(crate) received: Reading,
    /// Made up from the Sync, if that was one-step.
    pub(crate) follow_up: Message,
}

impl Arrival {
    pub(crate) fn new(port: usize, pair: Pair) -> Self {
        let Pair { sync, follow_up } = pair;
        Self { port, sync: sync.header, received: sync.received, follow_up: follow_up.message }
    }

    /// When the Sync left the neighbour, if the standard fields are true.
    pub(crate) fn plain_departure(&self) -> Option<Instant<Master>> {
        let Body::FollowUp(origin) = self.follow_up.body else { return None };
        Some(
            origin.instant()?
                + self.sync.correction.span()?
                + self.follow_up.header.correction.span()?,
        )
    }
}

/// An arrival that has passed every check but the aggregate.
#[derive(Debug)]
pub(crate) struct Vouched {
    pub(crate) checked: CheckedChain,
    /// The last link, in our seconds.
    pub(crate) flight: Estimate,
    pub(crate) timescale: u64,
}

/// A pair that may be used. Under `enforce` the second part is always there.
pub(crate) type Complete = (Arrival, Option<Vouched>);

/// A Sync that was stored.
pub(crate) struct Admitted {
    /// It is the copy to pass on, as far as its counter tells.
    pub(crate) is_first: bool,
    pub(crate) is_verified: bool,
    pub(crate) complete: Option<Complete>,
}

/// Takes in a Sync of our domain.
pub(crate) fn sync(
    cx: &mut Context,
    directory: &mut Directory,
    port: &mut Port,
    sender: MacAddr,
    message: &Message,
    received: Reading,
) -> Option<Admitted> {
    let checked =
        cx.security.clone().map(|security| check_sync(cx, &security, directory, port, message));
    let signed = checked.and_then(|result| port.passed(cx, result));
    if signed.is_none() && !cx.accepts_plain() {
        return None;
    }
    let proof = signed.map(|(proof, _)| proof);
    let pair = port.pairing.add_sync(cx.local(), sender, message, received, proof)?;
    let complete = pair.and_then(|pair| complete(cx, directory, port, pair));
    Some(Admitted {
        is_first: signed.is_none_or(|(_, is_first)| is_first),
        is_verified: signed.is_some(),
        complete,
    })
}

fn check_sync(
    cx: &Context,
    security: &Security,
    directory: &mut Directory,
    port: &mut Port,
    message: &Message,
) -> Result<(SignedSync, bool), Refusal> {
    let (now, interval) = (cx.local(), Span::from_log_secs(message.header.log_interval));
    let proof: SyncProof = security.verifier.read(message)?;
    let session = directory.live_session(cx, port, message.header.source.clock, proof.session)?;
    let age = session.syncs.age(port.index, proof.counter, interval, now)?;
    port.checks.spend(now)?;
    let signed = security.verifier.sync(message, &session.verified)?;
    if age == Age::Recent {
        return Err(Refusal::Quiet);
    }
    if !port.link.has_neighbour() {
        // Without one the Follow_Up cannot pass, and a forwarded Sync would alarm the next node.
        port.link.hurry();
        return Err(port.patience.refuse(Reason::NoPeerDelay, NEIGHBOUR_GRACE, now));
    }
    session.syncs.accept(port.index, proof.counter, now);
    // In a ring, a copy that is bound to fail must not take the place of one that is not.
    let is_viable = port.link.has_viable_neighbour(&cx.settings.ports[port.index]);
    Ok((signed, is_viable && session.syncs.claim(proof.counter)))
}

/// Takes in a Follow_Up of our domain.
pub(crate) fn follow_up(
    cx: &mut Context,
    directory: &mut Directory,
    port: &mut Port,
    sender: MacAddr,
    message: Message,
) -> Option<Complete> {
    let checked = cx
        .security
        .clone()
        .map(|security| check_follow_up(cx, &security, directory, port, &message));
    if let Some(Err(Refusal::Link(_) | Refusal::Blamed(_))) = checked {
        port.pairing.excuse(Key::of(&message.header));
    }
    let sealed = checked.and_then(|result| port.passed(cx, result));
    if sealed.is_none() && !cx.accepts_plain() {
        return None;
    }
    let pair = port.pairing.add_follow_up(cx.local(), sender, message, sealed)?;
    complete(cx, directory, port, pair)
}

fn check_follow_up(
    cx: &Context,
    security: &Security,
    directory: &mut Directory,
    port: &mut Port,
    message: &Message,
) -> Result<Sealed, Refusal> {
    let (now, key) = (cx.local(), Key::of(&message.header));
    let Chain { origin, .. } = security.verifier.read(message)?;
    let awaited = port.pairing.signed_sync(key).map(|sync| (sync.session, sync.counter));
    if awaited.is_some_and(|awaited| awaited != (origin.session, origin.counter)) {
        return Err(Reason::SyncMismatch.into());
    }
    let mut age = Age::Fresh;
    if awaited.is_none() {
        let session =
            directory.live_session(cx, port, message.header.source.clock, origin.session)?;
        let interval = Span::from_log_secs(message.header.log_interval);
        age = session.syncs.age(port.index, origin.counter, interval, now)?;
    }
    port.checks.spend(now)?;
    let sealed = security.verifier.follow_up(message)?;
    if port.pairing.conflicts(key, &sealed) {
        let blame = Blame::Node(sealed.sealer.name.clone());
        return Err(Rejection { reason: Reason::ConflictingFollowUp, blame }.into());
    }
    if age == Age::Recent { Err(Refusal::Quiet) } else { Ok(sealed) }
}

fn complete(
    cx: &mut Context,
    directory: &Directory,
    port: &mut Port,
    pair: Pair,
) -> Option<Complete> {
    let mut vouched = None;
    if let (Some(security), Some(proof), Some(sealed)) =
        (cx.security.clone(), &pair.sync.proof, &pair.follow_up.sealed)
    {
        let checked = check_pair(cx, &security, directory, port, proof, sealed, pair.sync.received);
        vouched = port.passed(cx, checked);
    }
    (vouched.is_some() || cx.accepts_plain()).then(|| (Arrival::new(port.index, pair), vouched))
}

fn check_pair(
    cx: &Context,
    security: &Security,
    directory: &Directory,
    port: &mut Port,
    sync: &SignedSync,
    sealed: &Sealed,
    received: Reading,
) -> Result<Vouched, Refusal> {
    // The session was live when the Sync came; if it has ended since, the Sync ends with it.
    let (timescale, time) = directory.proven_time(sync, received.local).ok_or(Refusal::Quiet)?;
    let Some(neighbour) = port.link.sealer(&sealed.seal) else {
        port.link.hurry();
        return Err(port.patience.refuse(Reason::NotNeighbour, NEIGHBOUR_GRACE, cx.local()));
    };
    if !cx.settings.ports[port.index].allows(&sealed.sealer.name) {
        return Err(Reason::NeighbourNotAllowed.into());
    }
    // Peer delay was provisional: there may have been no time to judge its key by.
    if !neighbour.member.in_date(time) {
        return Err(Reason::OutOfDate.into());
    }
    let checked = security.verifier.chain(sealed, sync, time, cx.settings.max_link_delay)?;
    let flight = neighbour.flight(cx, &sealed.seal, received)?;
    Ok(Vouched { checked, flight, timescale })
}
