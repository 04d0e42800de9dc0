//! The followed time as others are given it: the host, the node's next run, and the servers that pass
//! it on.

use super::follower::{Aim, Follower};
use super::handover::Proved;
use super::holdover::Holdover;
use super::servo::SLEW_TIME;
use crate::base::*;
use crate::event::{KeptTime, State};
use crate::io::Env;
use crate::reference::{Handover, PlainTime, Reference};

/// The samples of a source must span this long, since its error rests on their rate.
const SETTLED_TIME: Span = Span::secs(4);

impl Follower {
    pub(crate) fn holdover(&self, env: &Env, now: Reading) -> Option<Holdover> {
        if let Some(carried) = self.carried(env) {
            return carried.at(&env.settings, now.local);
        }
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let kept = self.kept_time(env, now).filter(|own| own.is_verified)?;
        let claim = servo.claim(kept.time, now)?;
        let (bounds, name) = (claim.bounds, latest.measurement().grandmaster.clone());
        Holdover::of(
            kept,
            bounds,
            &self.proofs.guarantee(env, latest, claim),
            name,
            (&self.verified_time(env)?, env.settings.tolerance),
        )
    }

    /// The time that it last locked to, for a plain boundary clock's other ports.
    pub(crate) fn plain_time(&self) -> Option<PlainTime> {
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let is_following = self.state == State::Locked && servo.has_rate();
        Some(PlainTime {
            line: servo.held()?,
            // A timescale that is not PTP's is held with no offset at all.
            utc: servo.held_utc().filter(|own| *own != Utc::default()),
            grandmaster: is_following.then_some(latest.announced().data),
        })
    }

    /// Its verified time, for the grandmaster of another site. The first must have a rate that is worth
    /// serving, since a timescale can change its own only slowly.
    pub(crate) fn handover(&self, env: &Env) -> Option<Handover> {
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let is_settled = self.is_settled() && servo.baseline() >= SETTLED_TIME;
        let is_ready = self.carried(env).is_none() && (is_settled || self.state == State::Holdover);
        let reference = self.verified_time(env).filter(|_| is_ready)?;
        let (probed, successor) = servo.probed()?;
        let chained =
            Some(servo.syntony().bracket()).filter(|_| self.proofs.trusts_chain(env, latest));
        let quorum = (env.settings.bad_sources > 0)
            .then(|| (self.proofs.quorum().clone(), self.belief.utc()));
        let truth = Proved {
            settings: env.settings.clone(),
            master: *latest.announced(),
            brackets: [probed].into_iter().chain(chained).cloned().collect(),
            successor: successor.cloned(),
            quorum,
        };
        Some(Handover {
            reference,
            truth: Arc::new(truth),
            seam: None,
            is_locked: self.state == State::Locked,
        })
    }

    /// The time that it last locked to, for its plain ports: if that is verified, and still within
    /// `max_error`.
    pub(crate) fn verified_time(&self, env: &Env) -> Option<Reference> {
        if let Some(carried) = self.carried(env) {
            return carried.reference(&env.settings, env.now);
        }
        let (servo, latest, now) = (self.servo.as_ref()?, self.latest.as_ref()?, env.local());
        let line = servo.held().filter(|_| !env.accepts_plain() && self.aim != Aim::Learn)?;
        let claim = servo.claim(line.at(now), env.now)?;
        let guarantee = self.proofs.guarantee(env, latest, claim);
        let (master, lifetime) = (latest.announced(), self.timeout + SLEW_TIME);
        let stated = master.stated_error(now, &env.settings).unwrap_or_default();
        let beyond = guarantee.coded_utc_error.map(|error| error - stated);
        let own_error = guarantee.coded_error.max(beyond.unwrap_or_default());
        let (time, error) = ((line, self.belief.utc()), (own_error, servo.baseline()));
        let mut reference = Reference::of_master(env, master, (now, lifetime), time, error);
        reference.error = beyond.and(reference.error);
        let is_good = claim.bounds.insider <= env.settings.max_error;
        is_good.then(|| reference.passed_on(self.state != State::Locked))
    }

    /// The time that it last locked to, while that is within `max_error`.
    pub(crate) fn kept_time(&self, env: &Env, now: Reading) -> Option<KeptTime> {
        if let Some(carried) = self.carried(env) {
            return carried.kept_time(&env.settings, now);
        }
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let state = self.status(env, now)?.state;
        let line = servo.held().filter(|_| matches!(state, State::Locked | State::Holdover))?;
        let (time, measurement) = (line.at(now.local), latest.measurement());
        let guarantee = servo.claim(time, now).map(|own| self.proofs.guarantee(env, latest, own));
        let age = now.local - measurement.received.local;
        let noise = measurement.link_delay.abs() + servo.syntony().noise() * 3;
        let apart = servo.syntony().time(now.local).map_or(Span::ZERO, |own| (own - time).abs());
        let guess = || noise + apart + age.times(env.settings.tolerance);
        let announced = latest.announced();
        Some(KeptTime {
            time,
            rate: line.rate,
            utc: self.belief.utc().at(time),
            error: guarantee.as_ref().map_or_else(guess, |own| own.error),
            source_error: match &guarantee {
                Some(own) => own.utc_error.map(|error| error - own.error),
                None => {
                    announced.source_error.and(announced.stated_error(now.local, &env.settings))
                }
            },
            kind: announced.data.time_source,
            age,
            is_verified: guarantee.is_some() && !env.accepts_plain(),
        })
    }

    /// Its time, for a grandmaster to serve.
    pub(crate) fn reference(&self, env: &Env) -> Option<Reference> {
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let Reading { local: at, error, .. } = self.latest()?.received;
        let is_settled = self.is_settled() && servo.baseline() >= SETTLED_TIME;
        let line = servo.held().filter(|_| is_settled && env.local() - at <= self.timeout)?;
        // How far the last sample was from the line shows how far that may stray until the next.
        let surprise = (latest.measurement().master - line.at(at)).abs();
        let error =
            (servo.syntony().uncertainty() + self.delay_doubt + surprise + error, servo.baseline());
        let time = (line, self.belief.utc());
        Some(Reference::of_master(env, latest.announced(), (at, self.timeout), time, error))
    }
}
