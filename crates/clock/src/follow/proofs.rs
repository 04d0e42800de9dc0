//! All that a follower has proved beyond the servo's two bounds, and the guarantee that follows.
//! `docs/security.md` derives each row of it.

use super::paths::{Path, Paths, Time};
use super::quorum::{Quorum, Vote};
use super::sample::Sample;
use crate::base::*;
use crate::config::Insiders;
use crate::delay::DISTRUST;
use crate::estimate::{Seam, remember};
use crate::event::{Assumption, Bounds, Guarantee, Term};
use crate::io::{Env, Outbox};
use crate::masters::{Masters, Trust};

/// As many as a node knows.
const MAX_GRANDMASTERS: usize = 16;

/// A time whose error is to be guaranteed.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) time: Instant<Master>,
    pub(super) now: Reading,
    pub(super) utc: Utc,
    pub(super) bounds: Bounds,
    /// What no bound may be below, since the grandmaster has changed to another timescale.
    pub(super) floor: Span,
}

impl Claim {
    fn distance(&self, truth: Time) -> Span {
        (truth.far_end(self.time) + self.now.error + self.now.wall_error).max(self.floor)
    }
}

#[derive(Default)]
pub(super) struct Proofs {
    /// Those of each grandmaster's latest timescale.
    paths: VecDeque<Paths>,
    quorum: Quorum,
    /// When a chain last contradicted the survey.
    contradicted: Option<Instant<Local>>,
}

impl Proofs {
    pub(super) fn cross(&mut self, seam: Seam) {
        self.paths.iter_mut().for_each(|paths| paths.cross(seam));
        self.quorum.cross(seam);
    }

    /// The clock or the survey that they rest on has changed.
    pub(super) fn forget(&mut self) {
        self.contradicted = None;
        self.paths.clear();
        self.quorum.forget_times();
    }

    pub(super) fn trust(&self, grandmaster: ClockIdentity) -> Trust {
        self.quorum.trust(grandmaster)
    }

    pub(super) fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    /// Whether the word of the clocks on the path of `latest` is taken.
    pub(super) fn trusts_chain(&self, env: &Env, latest: &Sample) -> bool {
        let paths = self.paths_of(latest.grandmaster(), latest.timescale());
        row(env, paths, env.local()) == Insiders::None
    }

    pub(super) fn voters(&self, env: &Env, at: Instant<Local>) -> Option<usize> {
        (env.settings.bad_sources > 0).then(|| self.quorum.voices(at))
    }

    pub(super) fn vote(&mut self, env: &Env, vote: &Vote, utc: Utc) {
        self.quorum.hear_server(env, vote, utc);
    }

    fn paths_of(&self, grandmaster: ClockIdentity, timescale: Option<u64>) -> Option<&Paths> {
        self.paths
            .iter()
            .find(|own| (own.grandmaster, Some(own.timescale)) == (grandmaster, timescale))
    }

    /// Where the time of `latest` is, if clocks lie on at most one path and there is another.
    pub(super) fn limits(&self, latest: &Sample, at: Instant<Local>) -> Option<Time> {
        let paths = self.paths_of(latest.grandmaster(), latest.timescale());
        let is_followed = self.trust(latest.grandmaster()) != Trust::Barred;
        paths.filter(|paths| is_followed && paths.all().nth(1).is_some())?.if_one_lies(at)
    }

    /// Takes in a verified sample, and returns whether its path may be steered by. `expected` is
    /// what our own oscillator makes the time.
    pub(super) fn take(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        sample: &Sample,
        expected: Option<Instant<Master>>,
    ) -> bool {
        let Some((evidence, timescale)) = sample.evidence().zip(sample.timescale()) else {
            return true;
        };
        let (measurement, clock) = (sample.measurement(), sample.grandmaster());
        let (port, at) = (measurement.port, measurement.received.local);
        let is_doubted =
            |seen: Option<Instant<Local>>| seen.is_some_and(|seen| at - seen < DISTRUST);
        if let Some(rejection) = &evidence.too_quick {
            out.reject(port, rejection.clone());
            if !is_doubted(self.contradicted) {
                self.forget();
            }
            self.contradicted = Some(at);
        }
        let evidence = if is_doubted(self.contradicted) {
            evidence.without_credit()
        } else {
            evidence.clone()
        };
        let known = self.paths.iter().position(|paths| paths.grandmaster == clock);
        let known = known.and_then(|index| self.paths.remove(index));
        let mut paths = known
            .filter(|paths| paths.timescale == timescale)
            .unwrap_or_else(|| Paths::new(clock, timescale));
        paths.observe(env, port, evidence, (at, sample.interval()));
        let may_steer = paths.judge(env, out, (port, at), (&measurement.grandmaster, expected));
        remember(&mut self.paths, MAX_GRANDMASTERS, paths);
        may_steer
    }

    /// Has every grandmaster give its word, and judges each by all of them. Alarms are of `port`.
    pub(super) fn hold_vote(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        port: usize,
    ) {
        let (now, mut heard, mut leeway) = (env.local(), Vec::new(), Span::ZERO);
        for (said, name, (timescale, probed)) in masters.signed(env) {
            let Some(probed) = probed.reading(now) else { continue };
            let paths = self.paths_of(said.data.grandmaster, Some(*timescale));
            let chained = paths.and_then(|paths| match row(env, Some(paths), now) {
                Insiders::None => paths.if_all_honest(now),
                Insiders::OnePath => paths.if_one_lies(now),
                Insiders::Any => None,
            });
            let time = chained.and_then(|own| own.intersect(probed)).unwrap_or(probed);
            // A transparent clock can move its time by no more than the probes leave open.
            leeway = leeway.max((probed.hi - probed.lo) * 2);
            heard.push((said, name, time));
        }
        heard
            .iter()
            .for_each(|(said, name, time)| self.quorum.hear_grandmaster(env, name, said, *time));
        for (said, name, time) in &heard {
            self.quorum.judge(env, out, (name, said), (*time, leeway, port));
        }
    }

    /// The guarantee of a time that follows the grandmaster and the path of `latest`.
    pub(super) fn guarantee(&self, env: &Env, latest: &Sample, claim: Claim) -> Guarantee {
        let (settings, at) = (&env.settings, claim.now.local);
        let paths = self.paths_of(latest.grandmaster(), latest.timescale());
        let own = paths.and_then(|paths| paths.on(latest.measurement().port));
        let Bounds { outsider, insider } = claim.bounds;
        let by =
            |time: Option<Time>, most: Span| time.map_or(most, |own| claim.distance(own).min(most));
        let honest = by(own.and_then(|own| own.time(at)), outsider.min(insider));

        let mut assumes =
            vec![Assumption::HonestGrandmaster, Assumption::Oscillators, Assumption::Timestamps];
        let (error, trusted, credited) = match row(env, paths, at) {
            Insiders::None => (honest, Assumption::HonestClocks, Vec::from_iter(own)),
            Insiders::OnePath => (
                by(paths.and_then(|paths| paths.if_one_lies(at)), insider),
                Assumption::OnePath,
                paths.into_iter().flat_map(Paths::all).collect(),
            ),
            Insiders::Any => (insider, Assumption::HonestGrandmaster, Vec::new()),
        };
        let mut largest = (Term::Probes, error);
        if error < insider {
            assumes.push(trusted);
            assumes.extend(credited.iter().flat_map(|path| &path.evidence.assumes));
            largest = largest_term(own, claim.now, honest, error);
        }

        let source_error = latest.announced().stated_error(at, settings);
        let utc_error = match settings.bad_sources {
            0 => source_error.map(|source| error + source),
            _ => {
                self.quorum.time(settings, at, claim.utc).map(|own| claim.distance(own).max(error))
            }
        };
        if utc_error.is_some() {
            assumes.push(if settings.bad_sources == 0 {
                Assumption::Source
            } else {
                Assumption::Quorum
            });
        }
        if settings.bad_sources > 0 && utc_error.is_some() {
            assumes.extend(self.vote_assumes(env));
        }
        assumes.sort_by_key(|assumption| *assumption as u8);
        assumes.dedup();
        let (coded_error, coded_utc_error) = match settings.is_quality_strict {
            true => (error, utc_error),
            false => (honest, source_error.map(|source| honest + source)),
        };
        Guarantee { error, utc_error, assumes, largest, coded_error, coded_utc_error }
    }

    /// What the other grandmasters' intervals rest on.
    fn vote_assumes(&self, env: &Env) -> impl Iterator<Item = Assumption> {
        let trusted = match env.settings.insiders {
            Insiders::None => Some(Assumption::HonestClocks),
            Insiders::OnePath => Some(Assumption::OnePath),
            Insiders::Any => None,
        };
        let paths = self.paths.iter().flat_map(Paths::all).filter(move |_| trusted.is_some());
        paths.flat_map(|path| path.evidence.assumes.iter().copied()).chain(trusted)
    }
}

/// Which liars to allow for. Once one has been proved, the site's word that there is none is void.
fn row(env: &Env, paths: Option<&Paths>, at: Instant<Local>) -> Insiders {
    match env.settings.insiders {
        Insiders::None if paths.is_some_and(|paths| paths.has_liar(at)) => Insiders::OnePath,
        insiders => insiders,
    }
}

/// The largest part of `error`, of which `honest` is due to the path in use.
fn largest_term(own: Option<&Path>, now: Reading, honest: Span, error: Span) -> (Term, Span) {
    let reading = now.error + now.wall_error;
    let links = own.map_or(Span::ZERO, |own| (own.evidence.time.hi - own.evidence.time.lo) / 2);
    let others = [(Term::Drift, honest - links - reading), (Term::OtherPaths, error - honest)];
    let terms = own.map(|own| own.evidence.largest.clone()).into_iter().chain(others);
    let (term, size) =
        terms.fold((Term::Reading, reading), |a, b| std::cmp::max_by_key(a, b, |own| own.1));
    (term, size.min(error))
}
