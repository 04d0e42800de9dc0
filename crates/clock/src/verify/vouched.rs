//! What the checks hand on to a port's duty. Nothing outside `verify` can make or change a
//! [`Vouched`].

use super::reception::Reception;
use crate::base::*;
use crate::delay::Flight;
use crate::estimate::Estimate;
use crate::event::Share;
use crate::io::{Checked, Keys};
use crate::port::Arrival;

/// An arrival that has passed every check but the aggregate.
#[derive(Debug)]
pub(crate) struct Vouched {
    pub(super) keys: Arc<Keys>,
    pub(super) chain: Proven<CheckedChain>,
    /// The flights of the earlier links, where no transparent clock could check its own.
    pub(super) earlier: Vec<Estimate>,
    pub(super) flight: Flight,
    pub(super) unvouched: Option<Span>,
    pub(super) timescale: u64,
}

impl Vouched {
    /// Those that it was judged by.
    pub(crate) fn keys(&self) -> &Arc<Keys> {
        &self.keys
    }

    pub(crate) fn chain(&self) -> &CheckedChain {
        &self.chain
    }

    /// The last link, in our seconds.
    pub(crate) fn flight(&self) -> Estimate {
        self.flight.delay
    }

    /// The last link's [`Flight::jitter`] and [`Flight::lean`].
    pub(crate) fn jitter(&self) -> (Span, Span) {
        (self.flight.jitter, self.flight.lean)
    }

    /// What switches that cannot sign added on the last link, if it is not a signed one.
    pub(crate) fn unvouched(&self) -> Option<Span> {
        self.unvouched
    }

    pub(crate) fn timescale(&self) -> u64 {
        self.timescale
    }

    /// When the Sync left our neighbour, on the grandmaster's timescale.
    pub(crate) fn departure(&self) -> Instant<Master> {
        let flights = self.earlier.iter().zip(&self.chain.chain.hops);
        let moves = flights.map(|(own, hop)| own.value - hop.link_delay.span().unwrap_or_default());
        self.chain.departure + moves.sum::<Span>()
    }

    /// How wrong that can be if every signer is honest. Absent if any link was unsigned.
    pub(crate) fn bound(&self) -> Option<Span> {
        let signed = self.chain.bound.filter(|_| self.unvouched.is_none())?;
        Some(signed + self.earlier.iter().map(|flight| flight.error).sum::<Span>())
    }

    /// What each transparent clock signed, nearest the grandmaster first.
    pub(crate) fn shares(&self) -> Vec<Share> {
        let (mut flights, mut error) = (self.earlier.iter(), Span::ZERO);
        let shares = self.chain.hops().map(|(member, hop)| {
            let flight = flights.next();
            error += flight.map_or(Span::ZERO, |flight| flight.error);
            Share {
                name: member.name.clone(),
                residence: hop.residence.span().unwrap_or_default(),
                link_delay: flight
                    .map(|flight| flight.value)
                    .or(hop.link_delay.span())
                    .unwrap_or_default(),
                bound: hop.bound.plus(error).span(),
            }
        });
        shares.collect()
    }
}

/// What stands behind a Sync and its Follow_Up.
pub(crate) enum Backing {
    /// Only their standard fields. Under `enforce` no pair has this.
    Nothing,
    Chain(Arc<Vouched>),
    /// Statements that go over the second network.
    SideChannel,
}

/// A pair that may be used.
pub(crate) type Complete = (Arrival, Backing);

/// The pair with its chain. If that has failed, it is reported, and the pair is at best plain time.
pub(super) fn backed(
    rx: &mut Reception,
    arrival: Arrival,
    chain: Checked<Vouched>,
) -> Option<Complete> {
    let vouched = rx.signed_or_plain(chain).ok()?;
    Some((arrival, vouched.map_or(Backing::Nothing, |vouched| Backing::Chain(vouched.into()))))
}

/// A Sync that was stored.
pub(crate) struct Admitted {
    /// It is the copy to pass on, as far as its counter tells.
    pub(crate) is_first: bool,
    pub(crate) is_verified: bool,
    pub(crate) complete: Option<Complete>,
}
