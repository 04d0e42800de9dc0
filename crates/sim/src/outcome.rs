//! What a run showed.

use std::collections::BTreeMap;

use vouchtime_auth::{Blame, Name, Reason, Rejection};
use vouchtime_clock::{Bounds, Measurement, State, Status};
use vouchtime_wire::Span;

use crate::Scenario;

/// The most slices that a run's history is kept in, however long it is.
const SLICES: u32 = 600;

/// One kind of rejection at one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alarm {
    /// Who raised it.
    pub node: Name,
    /// Why, and whose fault.
    pub rejection: Rejection,
    /// How often.
    pub count: u64,
    /// When: the first time in each slice of the run in which it was raised.
    pub times: Vec<Span>,
}

/// The worst of all slaves over one slice of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Point {
    /// The start of the slice.
    pub at: Span,
    /// The steered clock less the grandmaster's.
    pub true_error: Span,
    /// What was claimed for that clock at that moment.
    pub bounds: Option<Bounds>,
}

/// The result of a run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The most hops of any verified sample.
    pub hops: usize,
    /// Samples that slaves accepted.
    pub accepted: u64,
    /// Those of them that were verified.
    pub verified: u64,
    /// Rejections at all nodes.
    pub rejected: u64,
    /// Steps that slaves made.
    pub steps: u64,
    /// The share of Syncs after settling that slaves used.
    pub used: f64,
    /// Of the slaves' clocks, after settling.
    pub true_error_rms: Span,
    /// Of the slaves' clocks, after settling.
    pub true_error_max: Span,
    /// Of the slaves' clocks against UTC itself, after settling: the grandmaster's own error too.
    pub utc_error_max: Span,
    /// The longest that a slave waited between two samples, after settling.
    pub outage_max: Span,
    /// The clockClass of the samples, each time that it changed.
    pub classes: Vec<u8>,
    /// Of any verified sample, before filtering.
    pub sample_error_max: Span,
    /// The largest that a sample claimed after settling.
    pub bounds_max: Option<Bounds>,
    /// How many claimed bounds were held against the truth.
    pub bound_checks: u64,
    /// How many of them were wrong.
    pub bound_violations: u64,
    /// The largest share of its bound that any sample's true error came to.
    pub closest_to_bound: f64,
    /// Rejections that blamed an honest node alone.
    pub framed: u64,
    /// The mean of the links' jitter, as drawn.
    pub link_jitter_mean: Span,
    /// Every rejection, by node and kind.
    pub alarms: Vec<Alarm>,
    /// The run's history, from each slave's first lock on.
    pub history: Vec<Point>,
    /// Each slave's state at the end.
    pub final_states: Vec<(Name, State)>,
    /// A sentence for each limit that was broken. The run passed if there is none.
    pub failures: Vec<String>,
}

impl Outcome {
    /// Where the watchdogs put a bad aggregate: each first node to see it, after its sealer. One of
    /// the two is at fault, and which cannot be told, since an accuser may lie.
    pub fn suspects(&self) -> Vec<(&Name, &Name)> {
        let accusations: Vec<(&Name, &Name)> = self
            .alarms
            .iter()
            .filter_map(|alarm| match &alarm.rejection {
                Rejection {
                    reason: Reason::BadAggregate,
                    blame: Blame::SealerOrUpstream(sealer),
                } => Some((sealer, &alarm.node)),
                _ => None,
            })
            .collect();
        accusations
            .iter()
            .copied()
            .filter(|(sealer, _)| accusations.iter().all(|(_, accuser)| accuser != sealer))
            .collect()
    }
}

/// Gathers an [`Outcome`] in memory that does not grow with the run's length.
pub(crate) struct Recorder {
    pub(crate) outcome: Outcome,
    settle: Span,
    slice: Span,
    insiders: Vec<Name>,
    alarms: BTreeMap<(Name, Rejection), (u64, Vec<Span>)>,
    settled_samples: u64,
    /// The sum of the squared true errors, in seconds, and their number.
    squares: (f64, u64),
}

impl Recorder {
    pub(crate) fn new(scenario: &Scenario, insiders: Vec<Name>) -> Self {
        let (settle, slice) = (scenario.settle(), scenario.duration() / SLICES);
        Self {
            outcome: Outcome::default(),
            settle,
            slice,
            insiders,
            alarms: BTreeMap::new(),
            settled_samples: 0,
            squares: (0.0, 0),
        }
    }

    /// `outage` is the time since that slave's last sample.
    pub(crate) fn sample(
        &mut self,
        now: Span,
        sample: &Measurement,
        error: Span,
        outage: Option<Span>,
    ) {
        let classes = &mut self.outcome.classes;
        if classes.last() != Some(&sample.class) && classes.len() < SLICES as usize {
            classes.push(sample.class);
        }
        if let Some(outage) = outage.filter(|_| now >= self.settle) {
            self.outcome.outage_max = self.outcome.outage_max.max(outage);
        }
        self.outcome.accepted += 1;
        self.settled_samples += u64::from(now >= self.settle);
        let Some((hops, bounds)) = sample.voucher.as_ref().map(|v| (v.hops.len(), v.bounds)) else {
            return;
        };
        let share = error.abs().as_secs_f64() / self.check(bounds, error).as_secs_f64();
        let outcome = &mut self.outcome;
        outcome.closest_to_bound = outcome.closest_to_bound.max(share);
        outcome.verified += 1;
        (outcome.hops, outcome.sample_error_max) =
            (outcome.hops.max(hops), outcome.sample_error_max.max(error.abs()));
        if now >= self.settle {
            let most = outcome.bounds_max.unwrap_or(bounds);
            outcome.bounds_max = Some(Bounds {
                outsider: most.outsider.max(bounds.outsider),
                insider: most.insider.max(bounds.insider),
            });
        }
    }

    /// A look at a grandmaster's time. What it states of its source is a bound like any other.
    pub(crate) fn source(&mut self, stated: Option<Span>, true_error: Span) {
        if let Some(stated) = stated {
            self.check(Bounds { outsider: stated, insider: stated }, true_error);
        }
    }

    /// A look at a slave's clock.
    pub(crate) fn clock(&mut self, now: Span, status: &Status, true_error: Span, utc_error: Span) {
        if let Some(bounds) = status.bounds {
            self.check(bounds, true_error);
        }
        if now >= self.settle {
            self.squares = (self.squares.0 + true_error.as_secs_f64().powi(2), self.squares.1 + 1);
            self.outcome.true_error_max = self.outcome.true_error_max.max(true_error.abs());
            self.outcome.utc_error_max = self.outcome.utc_error_max.max(utc_error.abs());
        }
        if matches!(status.state, State::Listening | State::Locking) {
            return;
        }
        let point = Point { at: now, true_error, bounds: status.bounds };
        match self.outcome.history.last_mut().filter(|last| now - last.at < self.slice) {
            Some(last) if true_error.abs() > last.true_error.abs() => {
                *last = Point { at: last.at, ..point }
            }
            Some(_) => {}
            None => self.outcome.history.push(point),
        }
    }

    /// Returns the bound that applies: the outsiders' is claimed only for a site without insiders.
    fn check(&mut self, bounds: Bounds, error: Span) -> Span {
        let bound = if self.insiders.is_empty() {
            bounds.outsider.min(bounds.insider)
        } else {
            bounds.insider
        };
        self.outcome.bound_checks += 1;
        self.outcome.bound_violations += u64::from(error.abs() > bound);
        bound
    }

    pub(crate) fn rejected(&mut self, now: Span, node: &Name, rejection: &Rejection) {
        self.outcome.rejected += 1;
        self.outcome.framed += u64::from(
            matches!(&rejection.blame, Blame::Node(name) if !self.insiders.contains(name)),
        );
        let (count, times) = self.alarms.entry((node.clone(), rejection.clone())).or_default();
        *count += 1;
        if times.last().is_none_or(|last| now - *last >= self.slice) {
            times.push(now);
        }
    }

    /// `syncs` is how many the slaves should have had after settling.
    pub(crate) fn finish(mut self, scenario: &Scenario, syncs: f64) -> Outcome {
        let alarms = self.alarms.into_iter().map(|((node, rejection), (count, times))| Alarm {
            node,
            rejection,
            count,
            times,
        });
        self.outcome.alarms = alarms.collect();
        self.outcome.alarms.sort_by_key(|alarm| alarm.times.first().copied());
        self.outcome.used = (self.settled_samples as f64 / syncs).min(1.0);
        self.outcome.true_error_rms =
            Span::from_secs_f64((self.squares.0 / self.squares.1 as f64).sqrt());
        self.outcome.failures = scenario.file.limits.broken_by(&self.outcome);
        self.outcome
    }
}
