//! A neighbour that has signed for peer delay, and the flight check: what its clock and ours say of
//! how long one very Sync took on the link.

use super::exchange::{Exchange, MeanDelay};
use super::request::Account;
use crate::base::*;
use crate::estimate::{Bracket, Estimate, Interval, Observed, Seam};
use crate::io::{Checked, Env, Refusal};

/// A link that was seen to be quicker than its survey gets no credit for this long.
pub(crate) const DISTRUST: Span = Span::secs(60);
/// The survey is for a frame of 64 bytes, and past a switch an exchange's two have up to this many each: a switch that
/// stores and forwards takes longer over those.
const LONGEST_DISTANT_FRAME: f64 = 192.0;

/// A Sync that is no more than so many times the link's jitter from the mean has not been held.
const USUAL_JITTERS: u32 = 8;

/// One Sync's time on a link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Flight {
    /// What is proved of it.
    pub(crate) delay: Estimate,
    /// What the servo adds to that, to get back the link's own jitter. Proof cuts off the earliest
    /// Syncs, and a filter learns most from those.
    pub(crate) jitter: Span,
    /// What leads from it to the middle of all that is possible.
    pub(crate) lean: Span,
}

pub(crate) struct Neighbour {
    pub(crate) port: PortIdentity,
    pub(crate) epoch: u64,
    /// Where its latest answer came from. Nobody signs that.
    pub(super) sender: Endpoint,
    /// The roster's entry for the key that signed the latest exchange.
    pub(crate) member: Arc<Member>,
    pub(super) heard: Instant<Local>,
    /// The sequenceId of the request that it last answered.
    pub(super) answered: u16,
    clock: Bracket<Peer>,
    delay: MeanDelay,
    /// What the way to us takes longer than the mean of both ways.
    asymmetry: Span,
    centring: Centring,
    /// The latest exchange was over the limit.
    pub(super) too_slow: bool,
    /// It was reached by a route, past switches.
    pub(super) is_distant: bool,
    /// Its last answer came with its tickets.
    pub(super) is_ticketed: bool,
    /// What the quickest exchange took at the least, each way, for a frame of 64 bytes.
    pub(super) least_delay: Option<Span>,
    /// When it last proved to be nearer than the survey allows.
    too_near: Option<Instant<Local>>,
}

/// Takes out the bias of choosing the nearest point.
///
/// Jitter has a long tail, so more of it is cut off above the mean than below, and the delays
/// applied would add up to too much. An interval's middle is noisy but has no such bias, so the
/// point aimed at is moved until the two agree on average.
#[derive(Default)]
struct Centring {
    shift: Span,
    count: u32,
}

impl Centring {
    /// The shift stays within the link's `jitter`, which is all that holding Syncs can move it by.
    fn learn(&mut self, flight: Interval<Span>, applied: Span, jitter: Span) {
        const MEMORY: u32 = 500;
        self.count = (self.count + u32::from(jitter > Span::ZERO)).min(3 * MEMORY);
        let middle = flight.middle();
        self.shift =
            (self.shift + (middle - applied) / (4 + self.count / 3)).clamp(-jitter, jitter);
    }
}

impl Neighbour {
    /// `asymmetry` is that of the port on which it has answered.
    pub(super) fn new(env: &Env, account: &Account, asymmetry: Span) -> Self {
        Self {
            port: account.port,
            epoch: account.proof.epoch,
            sender: account.sender,
            member: account.member.clone(),
            heard: env.local(),
            answered: 0,
            clock: env.settings.peer_bracket(),
            delay: MeanDelay::default(),
            asymmetry,
            centring: Centring::default(),
            too_slow: false,
            is_distant: account.way.is_some(),
            is_ticketed: false,
            least_delay: None,
            too_near: None,
        }
    }

    pub(super) fn measured(
        &mut self,
        env: &Env,
        Account { member, sender, way, is_ticketed, .. }: Account,
        exchange: Exchange,
    ) -> Checked {
        self.sender = sender;
        self.is_ticketed = is_ticketed;
        if std::mem::replace(&mut self.is_distant, way.is_some()) != way.is_some() {
            // The frames of the other way have another length.
            self.delay = MeanDelay::default();
        }
        if member.signer != self.member.signer {
            // Only the latest key's dates are judged, so no other's word may count.
            self.clock = env.settings.peer_bracket();
            self.member = member.clone();
        }
        let observed = self.clock.observe_round_trip(exchange.at_worst());
        if observed == Observed::Impossible {
            return Err(self.blame_link(env, Reason::PeerDelayImpossible));
        }
        self.member = member;
        self.heard = env.local();
        self.too_slow = exchange.delay(0.0) > env.settings.max_link_delay;
        if self.too_slow {
            return Err(self.blame_link(env, Reason::LinkDelay));
        }
        self.delay.add(exchange);
        if observed == Observed::Contradiction {
            return Err(self.blame_link(env, Reason::PeerDelayImpossible));
        }
        self.note_least_delay(exchange);
        // Each edge of the bracket is at least the least delay away from the truth.
        let reading = self.clock.reading(exchange.at_worst().received);
        if reading.is_some_and(|own| own.hi - own.lo < self.credit(env) * 2) {
            self.too_near = Some(env.local());
            return Err(self.blame_link(env, Reason::SurveyContradicted));
        }
        Ok(())
    }

    fn note_least_delay(&mut self, exchange: Exchange) {
        let slowest = self.clock.rate(exchange.times.received, Span::ZERO).lo;
        let least = exchange.delay(slowest)
            - exchange.local_error
            - exchange.remote_error
            - self.asymmetry.abs();
        let share = if self.is_distant { 64.0 / LONGEST_DISTANT_FRAME } else { 1.0 };
        // Until the rate is known, the turnaround is charged too much.
        if self.delay.exchanges() > 4 {
            let least = least.times(share).max(Span::ZERO);
            self.least_delay = Some(self.least_delay.map_or(least, |own| own.min(least)));
        }
    }

    /// What a slave will take off its bound for this link.
    fn credit(&self, env: &Env) -> Span {
        let link = env.survey.link(&self.member.name, &env.settings.name);
        link.map_or(Span::ZERO, |link| env.settings.credit(link.least_delay))
    }

    pub(super) fn cross(&mut self, seam: Seam) {
        self.clock.cross(seam);
    }

    /// The delay to apply for a Sync that this neighbour sealed, in our seconds.
    ///
    /// The seal says when the Sync left on the neighbour's clock, and peer delay what that clock
    /// read when it arrived, so this very Sync's time on the link is known to within an interval.
    /// The mean delay is only used to choose a point of it: holding a Sync moves the interval.
    /// So is `switches`, what those have added to the correction and the delay from the last of them.
    pub(crate) fn flight(
        &mut self,
        env: &Env,
        (seal, received): (&Seal, Reading),
        switches: (Span, Option<Span>),
    ) -> Checked<Flight> {
        let (arrived, mean) = self.mapping(env, received.local)?;
        let sent: Instant<Peer> = seal.sync_sent.instant().ok_or(Reason::Malformed)?;
        let limit = env.settings.max_link_delay;
        let rates = self.clock.rate(received.local, limit);
        let in_our_seconds = |at: Instant<Peer>| {
            rates.map(|rate| (at - sent) - (at - sent).times(rate / (1.0 + rate)))
        };
        let flight = in_our_seconds(arrived.lo).hull(in_our_seconds(arrived.hi));
        let aim = match (self.is_distant, switches) {
            (false, (added, _)) => mean + self.centring.shift + added,
            (true, (added, Some(last))) if added != Span::ZERO => added + last + self.asymmetry,
            // A Sync may have queued for any time, so no mean says anything of it.
            (true, _) => flight.middle() + self.asymmetry,
        };
        let stamps = received.error + Span::nanos(seal.error_ns.into());
        let applied = judge_flight(flight, stamps, aim, limit)
            .map_err(|reason| self.blame_link(env, reason))?;
        self.centring.learn(flight, applied.value - self.asymmetry, self.delay.jitter());
        let jitter = self.delay.jitter().max(self.delay.waiting() / 2);
        let is_usual = flight.widen(stamps + jitter * USUAL_JITTERS).contains(mean + switches.0);
        let plain = if is_usual && !self.is_distant { mean + switches.0 } else { applied.value };
        Ok(Flight {
            delay: applied,
            jitter: plain - applied.value,
            lean: flight.middle() - applied.value,
        })
    }

    /// What its clock read when ours read `at`, and the mean delay of the way to us.
    pub(crate) fn mapping(
        &self,
        env: &Env,
        at: Instant<Local>,
    ) -> Checked<(Interval<Instant<Peer>>, Span)> {
        if self.too_slow {
            return Err(self.blame_link(env, Reason::LinkDelay));
        }
        // It cancels the slave's credit.
        let is_too_near = self.too_near.is_some_and(|seen| at - seen < DISTRUST);
        let penalty = if is_too_near { self.credit(env) } else { Span::ZERO };
        self.clock
            .reading(at)
            .map(|reading| reading.widen(penalty))
            .zip(self.delay.get().map(|mean| mean + self.asymmetry))
            .ok_or_else(|| self.blame_link(env, Reason::PeerDelayImpossible))
    }

    fn blame_link(&self, env: &Env, reason: Reason) -> Refusal {
        env.blame_link(Some(self.member.name.clone()), reason).into()
    }
}

/// The delay to apply for a Sync whose two timestamps are `flight` apart, and wrong by up to `stamps`.
///
/// The error leaves `stamps` out. A chain carries the grandmaster's time from each clock's reading to
/// the next, and what one timestamp adds to a link it takes from the residence beside that.
pub(crate) fn judge_flight(
    flight: Interval<Span>,
    stamps: Span,
    aim: Span,
    limit: Span,
) -> Result<Estimate, Reason> {
    let on_the_wire = flight.widen(stamps);
    if on_the_wire.hi < Span::ZERO {
        return Err(Reason::SyncEarly);
    }
    if on_the_wire.lo > limit {
        return Err(Reason::SyncLate);
    }
    let value = on_the_wire.nearest(aim);
    // The times that were signed have been rounded down to nanoseconds.
    Ok(Estimate { value, error: flight.far_end(value) + Span::nanos(2) })
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha20Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn the_point_nearest_to_the_mean_is_biased_under_a_long_tail_and_the_centred_one_is_not() {
        let bias = |jitter: Span| {
            let (mut rng, mut centring) = (ChaCha20Rng::seed_from_u64(1), Centring::default());
            let errors = (0..40_000).map(|_| {
                let truth = Span::micros(10).times(-rng.random::<f64>().ln());
                let flight = Interval::point(truth).widen(Span::micros(10));
                let applied = flight.nearest(Span::micros(10) + centring.shift);
                centring.learn(flight, applied, jitter);
                applied - truth
            });
            (errors.sum::<Span>() / 40_000).abs()
        };
        assert!(bias(Span::ZERO) > Span::micros(1) && bias(Span::micros(10)) < Span::nanos(100));
    }
}
