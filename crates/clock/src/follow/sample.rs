//! The last checks, and the only way to make a [`Sample`], which is all that the servo takes. A signed
//! one must have come by an allowed path, and lie within what probes have proved.

use super::evidence::Evidence;
use crate::base::*;
use crate::estimate::{Interval, Syntony};
use crate::event::{Bounds, Guarantee, Measurement, Voucher};
use crate::io::{Checked, Env, Refusal};
use crate::masters::{Announced, Masters, Probed};
use crate::port::{Arrival, Departure, Exchange, Gate, Port};
use crate::verify::Beacon;
use crate::work::Verified;

/// Samples may fall just outside the bracket for this long before that is an alarm.
const BRACKET_GRACE: Span = Span::secs(2);

/// A measurement that the policy allows the servo to use.
pub(super) struct Sample {
    measurement: Measurement,
    announced: Announced,
    /// When the next is due.
    interval: Span,
    /// The timescale and what probes have proved of it, if the sample is verified.
    proven: Option<Probed>,
    /// What its chain proves, if every link was signed.
    evidence: Option<Evidence>,
    /// What the filter is to add to its time, and the times that it may then arrive at.
    jitter: Option<(Span, Interval<Instant<Master>>)>,
}

impl Sample {
    pub(super) fn verified(
        env: &Env,
        masters: &Masters,
        gate: &mut Gate,
        announced: &Announced,
        followed: Option<&Syntony>,
        (arrival, verified): (&Arrival, &Verified),
    ) -> Checked<Self> {
        let (vouched, received) = (verified.vouched(), arrival.received);
        let (checked, timescale) = (vouched.chain(), vouched.timescale());
        let (clock, name) = (checked.grandmaster().signer.clock, &checked.grandmaster().name);

        let names = || checked.claims.iter().map(|claim| &claim.signer.name);
        let allowed = &env.settings.allowed_paths;
        if !allowed.is_empty() && !allowed.iter().any(|path| path.iter().eq(names())) {
            return Err(Refusal::on_path(Reason::PathNotAllowed, name));
        }

        let fresh = env.settings.syntony(clock);
        let syntony = followed.filter(|s| s.follows(clock, Some(timescale))).unwrap_or(&fresh);
        let link = syntony.convert(received.local, vouched.flight());
        let master = vouched.departure() + vouched.unvouched().unwrap_or_default() + link.value;
        let own_error = link.error + received.error + received.wall_error;
        let outsider = vouched.bound().map(|bound| bound + own_error);

        let (proven, limits) = probed(masters, clock, timescale, received)?;
        if !limits.contains(master) {
            // Noise within the chain's own bound can do this to an honest path, now and then.
            let own = Interval::point(master).widen(outsider.unwrap_or(limits.hi - limits.lo));
            let is_excused = own.intersect(limits).is_some()
                && gate.alarms.refuse(Reason::OutsideBracket, BRACKET_GRACE, env.local())
                    == Refusal::Quiet(Reason::OutsideBracket);
            let blamed = Refusal::on_path(Reason::OutsideBracket, name);
            return Err(if is_excused { Refusal::Quiet(Reason::OutsideBracket) } else { blamed });
        }
        gate.alarms.forget(Reason::OutsideBracket);

        let insider = limits.far_end(master) + received.wall_error;
        let shares = checked.chain.hops.iter().filter_map(|hop| hop.unvouched.span());
        let voucher = Voucher {
            bounds: Bounds { outsider: outsider.unwrap_or(insider), insider },
            unvouched: outsider.is_none().then(|| shares.chain(vouched.unvouched()).sum()),
            source_error: announced.stated_error(received.local, &env.settings),
            hops: vouched.shares(),
            guarantee: None,
        };
        let sample =
            Self::new((arrival.port, received, arrival.interval()), announced, master, link.value);
        let evidence = Evidence::of(env, vouched, received);
        let (jitter, lean) = vouched.jitter();
        let possible = outsider.map(|own| Interval::point(master + lean).widen(own - lean.abs()));
        let jitter = possible.filter(|_| jitter != Span::ZERO).map(|own| (jitter, own));
        Ok(Self { evidence, jitter, ..sample.vouched(name.clone(), voucher, proven) })
    }

    /// The flight check of a broadcast, with the probes' bracket in place of a neighbour's clock.
    /// Holding it moves the sample no further than that bracket's edge.
    pub(super) fn broadcast(
        env: &Env,
        masters: &Masters,
        beacon: Beacon,
        received: Reading,
    ) -> Checked<Self> {
        let (announced, timescale, origin) = beacon.into_parts();
        let (clock, name) = (announced.data.grandmaster, env.name_of(announced.data.grandmaster));
        let (proven, limits) = probed(masters, clock, timescale, received)?;
        if origin > limits.hi {
            return Err(Refusal::on_path(Reason::OutsideBracket, &name));
        }
        if limits.lo - origin > env.settings.max_link_delay {
            return Err(Refusal::on_path(Reason::BroadcastLate, &name));
        }
        let master = limits.nearest(
            origin + masters.path_delay(clock).ok_or(Refusal::Quiet(Reason::UnconfirmedSession))?,
        );
        let voucher = Self::by_probes(env, &announced, received, limits.far_end(master));
        Ok(Self::new((0, received, announced.interval), &announced, master, master - origin)
            .vouched(name, voucher, proven))
    }

    /// The middle of what the exchanges across routers have proved. The quickest of them count most
    /// there, so queues do little harm.
    pub(super) fn routed(
        env: &Env,
        masters: &Masters,
        announced: &Announced,
        exchange: &Exchange,
    ) -> Checked<Self> {
        let Exchange { port, received, interval, ref answer, .. } = *exchange;
        let (clock, name) = (announced.data.grandmaster, &answer.session.grandmaster().name);
        let allowed = &env.settings.allowed_paths;
        if !allowed.is_empty() && !allowed.iter().any(|path| path.iter().eq([name])) {
            return Err(Refusal::on_path(Reason::PathNotAllowed, name));
        }
        if !env.settings.ports[port].allows(name) {
            return Err(env.blame_link(Some(name.clone()), Reason::NeighbourNotAllowed).into());
        }
        let (proven, limits) = probed(masters, clock, answer.session.record().timescale, received)?;
        let master = limits.nearest(limits.middle() + env.asymmetry(port));
        let voucher = Self::by_probes(env, announced, received, limits.far_end(master));
        let delay = masters.path_delay(clock).unwrap_or_default();
        Ok(Self::new((port, received, interval), announced, master, delay).vouched(
            name.clone(),
            voucher,
            proven,
        ))
    }

    /// For a time that no chain vouches for, and that probes put within `distance`.
    fn by_probes(env: &Env, announced: &Announced, received: Reading, distance: Span) -> Voucher {
        let bound = distance + received.wall_error;
        Voucher {
            bounds: Bounds { outsider: bound, insider: bound },
            source_error: announced.stated_error(received.local, &env.settings),
            unvouched: None,
            hops: Vec::new(),
            guarantee: None,
        }
    }

    /// From the standard fields alone. Under `enforce` there is no such sample.
    pub(super) fn plain(
        env: &Env,
        port: &mut Port,
        announced: &Announced,
        (arrival, departure): (&Arrival, Departure),
    ) -> Checked<Self> {
        if !env.accepts_plain() {
            return Err(Refusal::Reported);
        }
        let link_delay = port.plain_delay(env)?;
        let master = departure.time + link_delay;
        Ok(Self::new(
            (arrival.port, arrival.received, departure.interval),
            announced,
            master,
            link_delay,
        ))
    }

    fn new(
        (port, received, interval): (usize, Reading, Span),
        announced: &Announced,
        master: Instant<Master>,
        link_delay: Span,
    ) -> Self {
        let measurement = Measurement {
            port,
            received,
            master,
            offset: Span::ZERO,
            utc: Utc::default(),
            class: announced.data.quality.class,
            link_delay,
            grandmaster: announced.data.grandmaster.into(),
            voucher: None,
        };
        Self {
            measurement,
            announced: *announced,
            interval,
            proven: None,
            evidence: None,
            jitter: None,
        }
    }

    fn vouched(mut self, grandmaster: Name, voucher: Voucher, proven: &Probed) -> Self {
        self.measurement.grandmaster = grandmaster;
        self.measurement.voucher = Some(voucher);
        Self { proven: Some(proven.clone()), ..self }
    }

    /// Completes the measurement: only now can the steered clock be compared with it.
    pub(super) fn set_utc(&mut self, utc: Utc) {
        let Measurement { received, master, .. } = self.measurement;
        self.measurement.offset = utc.master(received.wall, master) - master;
        self.measurement.utc = utc;
    }

    pub(super) fn set_guarantee(&mut self, guarantee: Guarantee) {
        if let Some(voucher) = &mut self.measurement.voucher {
            voucher.guarantee = Some(guarantee);
        }
    }

    pub(super) fn evidence(&self) -> Option<&Evidence> {
        self.evidence.as_ref()
    }

    /// Takes a later Announce, if it is of the same grandmaster.
    pub(super) fn renew(&mut self, announced: Announced) -> bool {
        let is_same = announced.data.grandmaster == self.grandmaster();
        self.announced = if is_same { announced } else { self.announced };
        is_same
    }

    pub(super) fn jitter(&self) -> Option<(Span, Interval<Instant<Master>>)> {
        self.jitter
    }

    pub(super) fn interval(&self) -> Span {
        self.interval
    }

    pub(super) fn measurement(&self) -> &Measurement {
        &self.measurement
    }

    pub(super) fn grandmaster(&self) -> ClockIdentity {
        self.announced.data.grandmaster
    }

    pub(super) fn announced(&self) -> &Announced {
        &self.announced
    }

    pub(super) fn timescale(&self) -> Option<u64> {
        self.proven.as_ref().map(|(timescale, _)| *timescale)
    }

    pub(super) fn proven(&self) -> Option<&Probed> {
        self.proven.as_ref()
    }
}

/// What probes have proved of a timescale, and what it can have read at `at`.
fn probed(
    masters: &Masters,
    clock: ClockIdentity,
    timescale: u64,
    at: Reading,
) -> Checked<(&Probed, Interval<Instant<Master>>)> {
    let proven = masters
        .proven(clock)
        .filter(|(own, _)| *own == timescale)
        .ok_or(Refusal::Quiet(Reason::UnconfirmedSession))?;
    Ok((
        proven,
        proven
            .1
            .reading(at.local)
            .ok_or(Refusal::Quiet(Reason::UnconfirmedSession))?
            .widen(at.error),
    ))
}
