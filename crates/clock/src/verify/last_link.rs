//! The link between our neighbour and us: the one link of a chain that no other clock has checked.

use crate::base::*;
use crate::delay::Flight;
use crate::delay::Upstream;
use crate::estimate::Estimate;
use crate::io::{Checked, Env, Incoming};
use crate::port::Port;

/// A neighbour that is there answers the hurried peer delay well within this.
pub(super) const NEIGHBOUR_GRACE: Span = Span::secs(1);

/// The node that a Sync or Follow_Up has come from, if that is no neighbour yet and could become one
/// past a switch.
pub(super) fn unmet(
    env: &Env,
    port: &mut Port,
    half: &Incoming,
    sealer: Option<PortIdentity>,
) -> Option<Upstream> {
    let Endpoint::Ethernet(sender) = half.sender else { return None };
    let upstream = Upstream { sealer, sender, grandmaster: half.message.header.source.clock };
    let is_own = sealer.is_some_and(|own| own.clock == env.identity);
    let may_seek = env.settings.ports[port.index].peer.is_none() && sender.is_unicast() && !is_own;
    (may_seek && !port.link.knows(&upstream, env.local())).then_some(upstream)
}

/// Checks that `seal` is a neighbour's, and the Sync's flight from there. Switches between have
/// `added` to its correction.
pub(super) fn signed_link(
    env: &Env,
    port: &mut Port,
    sealer: &Member,
    seal: &Seal,
    time: Instant<Master>,
    (received, added): (Reading, Span),
) -> Checked<Flight> {
    let from_switch = port.link.plain_delay(env.local()).ok();
    let Some(neighbour) = port.link.sealer(seal) else {
        port.link.hurry();
        return Err(port.gate.alarms.refuse(Reason::NotNeighbour, NEIGHBOUR_GRACE, env.local()));
    };
    if !env.settings.ports[port.index].allows(&sealer.name) {
        return Err(Reason::NeighbourNotAllowed.into());
    }
    // Peer delay was provisional: there may have been no time to judge its key by.
    if !neighbour.member.in_date(time) {
        return Err(Reason::OutOfDate.into());
    }
    neighbour.flight(env, (seal, received), (added, from_switch))
}

/// The delay to the switch before us, which nothing vouches for.
pub(super) fn unsigned_link(env: &Env, port: &mut Port, sealer: &Member) -> Checked<Estimate> {
    if !env.settings.ports[port.index].allows(&sealer.name) {
        return Err(Reason::NeighbourNotAllowed.into());
    }
    let value =
        Some(port.plain_delay(env)?).filter(|delay| delay.abs() <= env.settings.max_link_delay);
    Ok(Estimate { value: value.ok_or(Reason::LinkDelay)?, error: Span::ZERO })
}
