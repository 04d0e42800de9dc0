//! Judges a chain of statements by the same rules as an inline one, and makes every link's flight
//! check in place of the transparent clocks.

use vouchtime_auth::{Blame, MAX_HOPS, Reason, Rejection, Witnessed};
use vouchtime_wire::{Instant, Peer, Span, Timestamp};

use crate::context::Context;
use crate::estimate::{Estimate, Interval};
use crate::link::judge_flight;
use crate::port::Port;
use crate::receive::{self, Arrival, Directory, Vouched};
use crate::refusal::Refusal;

/// `path` ends at our neighbour, and starts as near to the grandmaster as statements lead.
pub(super) fn judge(
    cx: &Context,
    directory: &mut Directory,
    port: &mut Port,
    arrival: &Arrival,
    origin_time: Timestamp,
    path: &[Witnessed],
) -> Result<Vouched, Refusal> {
    let (Some(security), [origin, hops @ ..], Some(last)) = (&cx.security, path, path.last())
    else {
        return Err(Refusal::Quiet);
    };
    let grandmaster = arrival.sync.source.clock;
    if !origin.is_origin() {
        let reason =
            if path.len() > MAX_HOPS { Reason::TooManyHops } else { Reason::RepeatedSigner };
        return Err(Rejection { reason, blame: Blame::Path(cx.name_of(grandmaster)) }.into());
    }
    if last.record.origin_time != origin_time
        || origin.record.log_interval != arrival.sync.log_interval.into()
    {
        return Err(Reason::SyncMismatch.into());
    }
    if last.record.correction != arrival.follow_up.header.correction {
        return Err(Reason::CorrectionAltered.into());
    }
    let (timescale, time) = directory.witnessed(cx, port, arrival, &origin.record)?;
    if hops.iter().any(|hop| hop.record.session != timescale.to_be_bytes()) {
        // A clock that has not yet heard of a step has the rate of another time.
        return Err(port.patience.refuse(
            Reason::StaleSession,
            super::collector::GRACE,
            cx.local(),
        ));
    }
    let mut checked =
        security.verifier.witnessed_chain(origin, hops, time, cx.settings.max_link_delay)?;

    let mut uncertainty = Span::ZERO;
    for (pair, hop) in path.windows(2).zip(&mut checked.chain.hops) {
        let stated = hop.link_delay.span().unwrap_or_default();
        let flight = flight(cx, &pair[0], &pair[1], stated)
            .map_err(|reason| pair[0].blame_link(&pair[1], reason))?;
        uncertainty += flight.error;
        checked.departure = checked.departure + (flight.value - stated);
        (hop.link_delay, hop.bound) = (flight.value.into(), hop.bound.plus(uncertainty));
    }
    checked.bound = checked.bound.map(|bound| bound + uncertainty);
    let flight = receive::last_link(cx, port, &last.member, &last.seal(), time, arrival.received)?;
    Ok(Vouched { checked, flight, unvouched: None, timescale })
}

fn flight(cx: &Context, from: &Witnessed, to: &Witnessed, mean: Span) -> Result<Estimate, Reason> {
    let read = |time: Timestamp| -> Result<Instant<Peer>, Reason> {
        time.instant().ok_or(Reason::Malformed)
    };
    let (sent, ingress) = (read(from.record.sync_sent)?, to.record.ingress);
    let (lo, hi) = (read(ingress.earliest)? - sent, read(ingress.latest)? - sent);
    if lo > hi {
        return Err(Reason::Malformed);
    }
    // It is in the sender's seconds, whose rate against the grandmaster's we do not know.
    let rate_error = lo.abs().max(hi.abs()).times(2.0 * cx.settings.tolerance);
    let flight = Interval { lo, hi }.widen(Span::nanos(from.record.error_ns.into()) + rate_error);
    judge_flight(flight, mean, cx.settings.max_link_delay)
}
