//! An authenticated neighbour, and the flight check.

use std::sync::Arc;

use vouchtime_auth::{Blame, Member, Reason, Rejection};
use vouchtime_wire::record::Seal;
use vouchtime_wire::{Instant, Local, Peer, PortIdentity, Reading, Span};

use super::delay::{Exchange, MeanDelay};
use crate::context::Context;
use crate::estimate::{Bracket, Estimate, Interval, Observed};
use crate::refusal::Refusal;

pub(crate) struct Neighbour {
    pub(super) port: PortIdentity,
    pub(super) epoch: u64,
    /// The roster's entry for the key that signed the latest exchange.
    pub(crate) member: Arc<Member>,
    pub(super) heard: Instant<Local>,
    clock: Bracket<Peer>,
    delay: MeanDelay,
    /// The latest exchange was over the limit.
    pub(super) too_slow: bool,
}

impl Neighbour {
    pub(super) fn new(cx: &Context, port: PortIdentity, member: Arc<Member>, epoch: u64) -> Self {
        let clock = cx.settings.peer_bracket();
        Self {
            port,
            epoch,
            member,
            heard: cx.local(),
            clock,
            delay: MeanDelay::default(),
            too_slow: false,
        }
    }

    pub(super) fn measured(
        &mut self,
        cx: &Context,
        member: Arc<Member>,
        exchange: Exchange,
    ) -> Result<(), Refusal> {
        let observed = self.clock.observe_round_trip(exchange.at_worst());
        if observed == Observed::Impossible {
            return Err(self.blame_link(cx, Reason::PeerDelayImpossible));
        }
        (self.member, self.heard) = (member, cx.local());
        self.too_slow = exchange.delay(0.0) > cx.settings.max_link_delay;
        if self.too_slow {
            return Err(self.blame_link(cx, Reason::LinkDelay));
        }
        self.delay.add(exchange);
        match observed {
            Observed::Contradiction => Err(self.blame_link(cx, Reason::PeerDelayImpossible)),
            _ => Ok(()),
        }
    }

    /// The delay to apply for a Sync that this neighbour sealed, in our seconds.
    ///
    /// The seal says when the Sync left on the neighbour's clock, and peer delay what that clock
    /// read when it arrived, so this very Sync's time on the link is known to within an interval.
    /// The mean delay is only used to choose a point of it: holding a Sync moves the interval.
    pub(crate) fn flight(
        &self,
        cx: &Context,
        seal: &Seal,
        received: Reading,
    ) -> Result<Estimate, Refusal> {
        if self.too_slow {
            return Err(self.blame_link(cx, Reason::LinkDelay));
        }
        let (Some(arrived), Some(mean)) = (self.clock.reading(received.local), self.delay.get())
        else {
            return Err(self.blame_link(cx, Reason::PeerDelayImpossible));
        };
        let sent: Instant<Peer> = seal.sync_sent.instant().ok_or(Reason::Malformed)?;
        let limit = cx.settings.max_link_delay;
        let rates = self.clock.rate(received.local, limit);
        let in_our_seconds = |at: Instant<Peer>| {
            rates.map(|rate| (at - sent) - (at - sent).times(rate / (1.0 + rate)))
        };
        let flight: Interval<Span> = in_our_seconds(arrived.lo)
            .hull(in_our_seconds(arrived.hi))
            .widen(received.error + Span::nanos(seal.error_ns.into()));
        if flight.hi < Span::ZERO {
            return Err(self.blame_link(cx, Reason::SyncEarly));
        }
        if flight.lo > limit {
            return Err(self.blame_link(cx, Reason::SyncLate));
        }
        let value = flight.nearest(mean);
        Ok(Estimate { value, error: flight.far_end(value) })
    }

    fn blame_link(&self, cx: &Context, reason: Reason) -> Refusal {
        let blame =
            Blame::Link { from: Some(self.member.name.clone()), to: cx.settings.name.clone() };
        Rejection { reason, blame }.into()
    }
}
