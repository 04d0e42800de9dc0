//! The last two checks of a Follow_Up: its aggregate, and that it is no replay.
//!
//! Aggregates are nearly all of an audit's work, so they wait for each other and are checked in
//! batches on every core. Verdicts still come in the capture's order.

use std::num::NonZero;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use vouchtime_auth::{Batcher, CheckedChain, Reason};
use vouchtime_daemon::system_rng;
use vouchtime_wire::record::SessionId;
use vouchtime_wire::{Correction, PortIdentity, Span};

use super::judge::{Captured, Verdict};
use super::recent::Recent;

const BATCH: usize = 256;
/// A capture that is still being made waits no longer than this for a batch to fill.
const LIVE_WAIT: Duration = Duration::from_secs(5);
/// A copy this long after a Sync's first is a replay.
const LIFETIME: Duration = Duration::from_secs(1);

/// A Follow_Up, and what is known of it so far.
pub(super) struct Case {
    pub(super) follow_up: Captured,
    pub(super) verdict: Verdict,
    /// When its Sync was captured, and what that had been corrected by.
    pub(super) sync: Option<(Duration, Correction)>,
}

pub(super) struct Closing {
    cases: Vec<Case>,
    batcher: Batcher,
    is_live: bool,
    /// The highest counter that each port has passed on in each session, and when.
    counters: Recent<(SessionId, PortIdentity), (u64, Duration), 4096>,
}

impl Closing {
    pub(super) fn new(is_live: bool) -> Result<Self> {
        let cores = thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN);
        let batcher = Batcher::new(cores, &mut system_rng()?);
        Ok(Self { cases: Vec::new(), batcher, is_live, counters: Recent::default() })
    }

    pub(super) fn add(&mut self, case: Case) {
        self.cases.push(case);
    }

    /// The cases that are now closed. At the capture's end there is no `now`, and all are.
    pub(super) fn close(&mut self, now: Option<Duration>) -> Vec<Case> {
        let has_waited = |now: Duration| {
            self.is_live
                && self
                    .cases
                    .first()
                    .is_some_and(|own| now.abs_diff(own.follow_up.time) > LIVE_WAIT)
        };
        if self.cases.len() < BATCH && !now.is_none_or(has_waited) {
            return Vec::new();
        }
        let mut cases = std::mem::take(&mut self.cases);
        let chains = Vec::from_iter(cases.iter().filter_map(|own| own.verdict.as_ref().ok()));
        let holds = self.batcher.verify(&chains);
        for (case, holds) in cases.iter_mut().filter(|own| own.verdict.is_ok()).zip(holds) {
            match &case.verdict {
                Ok(checked) if !holds => case.verdict = Err(checked.bad_aggregate().into()),
                Ok(checked) if self.is_replay(&case.follow_up, checked) => {
                    case.verdict = Err(Reason::Replayed.into())
                }
                _ => {}
            }
        }
        cases
    }

    fn is_replay(&mut self, follow_up: &Captured, checked: &CheckedChain) -> bool {
        let (header, chain) = (follow_up.message.header, &checked.chain);
        let last = chain.hops.last().map_or(header.source, |hop| hop.egress);
        let (route, counter) = ((chain.origin.session, last), chain.origin.counter);
        let Some(&(highest, when)) = self.counters.get(&route).filter(|own| counter <= own.0)
        else {
            self.counters.insert(route, (counter, follow_up.time));
            return false;
        };
        let behind = Span::from_log_secs(header.log_interval)
            .as_duration()
            .saturating_mul((highest - counter).try_into().unwrap_or(u32::MAX));
        // Files that overlap, or were merged, go back in time too.
        follow_up
            .time
            .checked_sub(when)
            .is_some_and(|later| later.saturating_add(behind) >= LIFETIME)
    }
}
