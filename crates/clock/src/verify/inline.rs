//! The checks of a Sync and a Follow_Up that carry their own statements.
//!
//! Each message first meets the checks that need only itself, and nothing is stored before its
//! signature has held, unless plain time is acceptable anyway. When both have come, the chain and
//! the flight are checked. Only the aggregate is left, which is a job's work.

use std::borrow::Cow;

use super::last_link::{NEIGHBOUR_GRACE, signed_link, unmet, unsigned_link};
use super::reception::Reception;
use super::vouched::{Admitted, Complete, Vouched, backed};
use crate::base::*;
use crate::delay::Flight;
use crate::io::{Checked, Env, Incoming, Keys, Refusal};
use crate::masters::Age;
use crate::port::{Key, Pair, Port};

pub(crate) fn inline_sync(
    rx: &mut Reception,
    keys: &Arc<Keys>,
    sync: &Incoming,
) -> Checked<Admitted> {
    let checked = check_sync(rx, keys, &sync.message);
    let (proof, is_first) = rx.signed_or_plain(checked)?.unzip();
    let pair = rx.port.pairing.add_sync(rx.env.local(), sync, proof)?;
    let complete = pair.and_then(|pair| complete(rx, keys, pair));
    Ok(Admitted { is_first: is_first.unwrap_or(true), is_verified: proof.is_some(), complete })
}

/// Also returns whether this is the copy to pass on.
fn check_sync(
    rx: &mut Reception,
    keys: &Keys,
    message: &Message,
) -> Checked<(Proven<SignedSync>, bool)> {
    let (Reception { env, masters, port, .. }, clock) = (rx, message.header.source.clock);
    let (now, interval) = (env.local(), Span::from_log_secs(message.header.log_interval));
    let allows_unsigned = env.settings.ports[port.index].allows_unsigned_hops;
    // Its Follow_Up will show that a switch is in the way, which says more than "unsigned".
    if !allows_unsigned && port.link.has_only_a_stranger(env) && !env.is_stranger(clock) {
        return Err(Refusal::Quiet(Reason::UnsignedHop));
    }
    let proof: SyncProof = keys.verifier.read(message)?;
    let session = masters.live_session(env, &mut port.gate, clock, proof.session)?;
    let age = session.syncs.age(port.index, proof.counter, interval, now)?;
    port.gate.check(env, age == Age::Fresh)?;
    let mut as_sent = Cow::Borrowed(message);
    if allows_unsigned || port.link.may_be_switched() {
        // A one-step switch adds its share here. That is counted once the Follow_Up has come.
        as_sent.to_mut().header.correction = Correction::ZERO;
    }
    let signed = keys.verifier.prove_sync(&as_sent, &session.verified)?;
    if age == Age::Recent {
        return Err(Refusal::Duplicate);
    }
    let has_plain_link = allows_unsigned && port.link.plain_delay(now).is_ok();
    if !port.link.has_neighbour() && !has_plain_link {
        if port.link.revoked_neighbour(env).is_some() {
            return Err(Reason::Revoked.into());
        }
        // Without one the Follow_Up cannot pass, and a forwarded Sync would alarm the next node.
        port.link.hurry();
        return Err(port.gate.alarms.refuse(Reason::NoPeerDelay, NEIGHBOUR_GRACE, now));
    }
    session.syncs.accept(port.index, proof.counter, now);
    // In a ring, a copy that is bound to fail must not take the place of one that is not.
    let is_viable =
        has_plain_link || port.link.has_viable_neighbour(&env.settings.ports[port.index]);
    Ok((signed, is_viable && session.syncs.claim(proof.counter)))
}

pub(crate) fn inline_follow_up(
    rx: &mut Reception,
    keys: &Arc<Keys>,
    half: Incoming,
) -> Option<Complete> {
    let checked = seek(rx, keys, &half).and_then(|()| check_follow_up(rx, keys, &half.message));
    if let Err(Refusal::Link(_) | Refusal::Blamed(_) | Refusal::Quiet(Reason::NotNeighbour)) =
        checked
    {
        rx.port.pairing.excuse(Key::of(&half.message.header));
    }
    let sealed = rx.signed_or_plain(checked).ok()?;
    let pair = rx.add_follow_up(half, sealed)?;
    complete(rx, keys, pair)
}

/// Has the port look for a sealer that is no neighbour. That comes before all else, since the probes
/// that make a session live may need the way that it finds. A search takes a moment, with no alarm.
fn seek(Reception { env, port, .. }: &mut Reception, keys: &Keys, half: &Incoming) -> Checked {
    let sealer = keys.verifier.read::<Seal>(&half.message).ok().map(|seal| seal.egress);
    let Some(upstream) = sealer.and_then(|_| unmet(env, port, half, sealer)) else { return Ok(()) };
    // In a flood the true seal might never get its check, so a member is sought on its bare word too.
    let (is_plausible, is_vouched) = match port.gate.checks.spend(env) {
        Ok(()) => (keys.verifier.follow_up_with_any_correction(&half.message).is_ok(), true),
        Err(_) => (sealer.is_some_and(|own| !env.is_stranger(own.clock)), false),
    };
    let is_awaited = is_plausible && port.link.seek(upstream, is_vouched, env.local());
    match is_awaited && !env.settings.ports[port.index].allows_unsigned_hops {
        true => Err(Refusal::Quiet(Reason::NotNeighbour)),
        false => Ok(()),
    }
}

/// What the last link may have done to a Follow_Up. Where the flight spans the switches, what they
/// add can make no bound false, and so needs no leave.
fn last_link_limits(env: &Env, port: &Port, seal: Option<&Seal>) -> Limits {
    let mut limits = env.settings.limits(port.index);
    if seal.is_some_and(|seal| port.link.is_distant(seal.egress)) {
        limits.unvouched = Some(env.settings.max_unvouched);
    }
    limits
}

fn check_follow_up(rx: &mut Reception, keys: &Keys, message: &Message) -> Checked<Proven<Sealed>> {
    let (Reception { env, masters, port, .. }, clock) = (rx, message.header.source.clock);
    let (now, key) = (env.local(), Key::of(&message.header));
    let Chain { mode, origin, .. } = keys.verifier.read(message)?;
    if Some(mode) != env.settings.mode.inline() {
        return Err(Reason::WrongMode.into());
    }
    let allows_unsigned = env.settings.ports[port.index].allows_unsigned_hops;
    if !allows_unsigned && port.link.has_only_a_stranger(env) {
        return Err(Reason::UnsignedHop.into());
    }
    let awaited = port.pairing.signed_sync(key).map(|sync| (sync.session, sync.counter));
    if awaited.is_some_and(|awaited| awaited != (origin.session, origin.counter)) {
        return Err(Reason::SyncMismatch.into());
    }
    let mut age = Age::Fresh;
    if awaited.is_none() {
        let session = masters.live_session(env, &mut port.gate, clock, origin.session)?;
        let interval = Span::from_log_secs(message.header.log_interval);
        age = session.syncs.age(port.index, origin.counter, interval, now)?;
    }
    port.gate.check(env, age == Age::Fresh && !port.pairing.has_follow_up(key))?;
    let limits = last_link_limits(env, port, keys.verifier.read(message).ok().as_ref());
    let sealed = keys.verifier.prove_follow_up(message, limits)?;
    if port.pairing.conflicts(key, &sealed) {
        let blame = Blame::Node(sealed.sealer.name.clone());
        return Err(Rejection { reason: Reason::ConflictingFollowUp, blame }.into());
    }
    if age == Age::Recent { Err(Refusal::Duplicate) } else { Ok(sealed) }
}

fn complete(rx: &mut Reception, keys: &Arc<Keys>, pair: Pair) -> Option<Complete> {
    let checked = check_pair(rx, keys, &pair);
    backed(rx, pair.arrival, checked)
}

fn check_pair(rx: &mut Reception, keys: &Arc<Keys>, pair: &Pair) -> Checked<Vouched> {
    let (Reception { env, masters, port, .. }, Pair { arrival, sync, sealed }) = (rx, pair);
    // A half without its signature has been reported already.
    let (sync, sealed) = sync.as_ref().zip(sealed.as_ref()).ok_or(Refusal::Reported)?;
    let (received, limits) = (arrival.received, env.settings.limits(port.index));
    // The session was live when the Sync came; if it has ended since, the Sync ends with it.
    let (timescale, time) =
        masters.proven_time(sync, received.local).ok_or(Refusal::Quiet(Reason::StaleSession))?;
    let in_sync = arrival.sync.correction.span();
    let total = in_sync.and_then(|own| arrival.follow_up.header.correction.plus(own).span());
    let added = total.zip(sealed.seal.correction.span()).map(|(total, vouched)| total - vouched);
    let most = last_link_limits(env, port, Some(&sealed.seal)).unvouched;
    let added = match (added, most) {
        (Some(Span::ZERO), _) => Span::ZERO,
        (_, None) => return Err(Reason::CorrectionAltered.into()),
        (_, Some(most)) => added.filter(|own| own.abs() <= most).ok_or(Reason::UnvouchedLimit)?,
    };

    // A link that can be checked is, even where it need not be.
    let is_unsigned = limits.unvouched.is_some() && port.link.sealer(&sealed.seal).is_none();
    let (flight, unvouched) = match is_unsigned {
        true => {
            let delay = unsigned_link(env, port, &sealed.sealer);
            (delay.map(|delay| Flight { delay, jitter: Span::ZERO, lean: Span::ZERO }), Some(added))
        }
        false => {
            (signed_link(env, port, &sealed.sealer, &sealed.seal, time, (received, added)), None)
        }
    };
    if let Err(refusal @ (Refusal::Quiet(_) | Refusal::Link(_))) = flight {
        return Err(refusal);
    }
    // A chain that is bad in itself says more than a flight that it has made look wrong.
    let chain = keys.verifier.prove_chain(sealed, sync, time, limits)?;
    let (keys, flight) = (keys.clone(), flight?);
    Ok(Vouched { keys, chain, earlier: Vec::new(), flight, unvouched, timescale })
}
