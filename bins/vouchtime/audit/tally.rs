//! What an audit has found so far. It does not grow with the capture.

use std::collections::BTreeMap;
use std::time::Duration;

use vouchtime_auth::{CheckedChain, Reason};
use vouchtime_wire::{Announce, Body, Correction, Flags, Master, Message, PortIdentity, Span};

use super::judge::{Captured, Failure, Gap, Verdict};

/// The most rows of any one table. What would be a further one is counted in `left_out`.
const MAX_ROWS: usize = 200;
/// The most points of a plot.
const MAX_POINTS: usize = 600;

/// Values over time. As they come, neighbours are merged, and their extremes kept.
pub(super) struct Series {
    /// Of a bucket, in seconds.
    width: f64,
    buckets: BTreeMap<u64, (f64, f64)>,
}

impl Default for Series {
    fn default() -> Self {
        Self { width: 1e-3, buckets: BTreeMap::new() }
    }
}

impl Series {
    fn add(&mut self, secs: f64, value: f64) {
        let merge =
            |buckets: &mut BTreeMap<u64, (f64, f64)>, index: u64, (least, most): (f64, f64)| {
                let bucket = buckets.entry(index).or_insert((least, most));
                *bucket = (bucket.0.min(least), bucket.1.max(most));
            };
        merge(&mut self.buckets, (secs / self.width) as u64, (value, value));
        while self.buckets.len() > MAX_POINTS {
            self.width *= 2.0;
            std::mem::take(&mut self.buckets)
                .into_iter()
                .for_each(|(index, bucket)| merge(&mut self.buckets, index / 2, bucket));
        }
    }

    /// Each bucket's least and largest value, at its start.
    pub(super) fn points(&self) -> Vec<(f64, f64)> {
        let mut points: Vec<(f64, f64)> = self
            .buckets
            .iter()
            .flat_map(|(index, (least, most))| {
                [least, most].map(|value| (*index as f64 * self.width, *value))
            })
            .collect();
        points.dedup();
        points
    }
}

/// One kind of fault.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Finding {
    /// The type of message, or the node whose evidence says so.
    pub(super) about: String,
    pub(super) reason: String,
    pub(super) blame: String,
}

/// How often, and in which packet first.
#[derive(Clone, Copy)]
pub(super) struct Count(pub(super) u64, pub(super) u64);

#[derive(Default)]
pub(super) struct Tally {
    pub(super) packets: u64,
    pub(super) messages: u64,
    pub(super) malformed: u64,
    pub(super) verified: u64,
    pub(super) rejected: u64,
    /// Messages other than Follow_Ups whose signatures do not hold.
    pub(super) others_rejected: u64,
    pub(super) left_out: u64,
    pub(super) start: Option<Duration>,
    /// From the start to the last message, in seconds.
    pub(super) length: f64,
    pub(super) types: BTreeMap<&'static str, u64>,
    pub(super) unchecked: BTreeMap<Gap, u64>,
    pub(super) findings: BTreeMap<Finding, Count>,
    /// What daemons said that they refused.
    pub(super) refusals: BTreeMap<Finding, Count>,
    pub(super) paths: BTreeMap<String, Count>,
    /// The latest Announce of each port in each domain.
    pub(super) masters: BTreeMap<(u8, PortIdentity), (Announce, Flags)>,
    /// When there was each verdict.
    pub(super) verdicts: BTreeMap<&'static str, Series>,
    pub(super) corrections: Series,
    pub(super) bounds: Series,
    /// The capturing host's clock, less the time that each Sync carried.
    pub(super) offsets: Series,
}

pub(super) fn type_name(message: &Message) -> &'static str {
    match message.body {
        Body::Sync(_) => "Sync",
        Body::DelayReq(_) => "Delay_Req",
        Body::PdelayReq(..) => "Pdelay_Req",
        Body::PdelayResp(_) => "Pdelay_Resp",
        Body::FollowUp(_) => "Follow_Up",
        Body::DelayResp(_) => "Delay_Resp",
        Body::PdelayRespFollowUp(_) => "Pdelay_Resp_Follow_Up",
        Body::Announce(_) => "Announce",
        Body::Signaling(_) => "Signaling",
        Body::Management(_) => "Management",
    }
}

/// False if the table is full.
fn count<K: Ord>(table: &mut BTreeMap<K, Count>, key: K, packet: u64) -> bool {
    let has_room = table.len() < MAX_ROWS || table.contains_key(&key);
    if has_room {
        table.entry(key).or_insert(Count(0, packet)).0 += 1;
    }
    has_room
}

impl Tally {
    fn secs(&self, time: Duration) -> f64 {
        time.saturating_sub(self.start.unwrap_or(time)).as_secs_f64()
    }

    pub(super) fn message(&mut self, captured: &Captured) {
        let (header, time) = (captured.message.header, captured.time);
        self.start.get_or_insert(time);
        self.length = self.length.max(self.secs(time));
        *self.types.entry(type_name(&captured.message)).or_default() += 1;
        match captured.message.body {
            Body::Announce(data) if self.masters.len() < MAX_ROWS => {
                self.masters.insert((header.domain, header.source), (data, header.flags));
            }
            Body::Sync(_) if !header.flags.contains(Flags::TWO_STEP) => {
                self.timing(&captured.message, time, Correction::ZERO)
            }
            _ => {}
        }
    }

    pub(super) fn finding(&mut self, about: &str, reason: Reason, blame: String, packet: u64) {
        let finding = Finding { about: about.into(), reason: reason.to_string(), blame };
        self.left_out += u64::from(!count(&mut self.findings, finding, packet));
    }

    pub(super) fn refusal(&mut self, finding: Finding, packet: u64) {
        self.left_out += u64::from(!count(&mut self.refusals, finding, packet));
    }

    /// `sync` is when the Follow_Up's Sync was captured, and its correction.
    pub(super) fn verdict(
        &mut self,
        follow_up: &Captured,
        verdict: &Verdict,
        sync: Option<(Duration, Correction)>,
    ) {
        let secs = self.secs(follow_up.time);
        let label = match verdict {
            Ok(checked) => {
                self.chain(checked, follow_up.packet, secs);
                "verified"
            }
            Err(Failure::Unchecked(gap)) => {
                *self.unchecked.entry(*gap).or_default() += 1;
                "not checked"
            }
            Err(Failure::Rejected(reason, _)) => {
                self.rejected += 1;
                reason.as_str()
            }
        };
        self.verdicts.entry(label).or_default().add(secs, 0.0);
        if let Some((time, correction)) =
            sync.filter(|_| !matches!(verdict, Err(Failure::Rejected(..))))
        {
            self.timing(&follow_up.message, time, correction);
        }
    }

    fn chain(&mut self, checked: &CheckedChain, packet: u64, secs: f64) {
        self.verified += 1;
        let names: Vec<&str> =
            checked.claims.iter().map(|claim| claim.signer.name.as_str()).collect();
        self.left_out += u64::from(!count(&mut self.paths, names.join(" → "), packet));
        checked.bound.iter().for_each(|bound| self.bounds.add(secs, bound.as_secs_f64()));
    }

    /// Plots the time that a one-step Sync or a Follow_Up gives for a Sync that was captured `at`.
    fn timing(&mut self, message: &Message, at: Duration, more: Correction) {
        let (Body::Sync(origin) | Body::FollowUp(origin)) = message.body else { return };
        let Some(correction) =
            more.span().and_then(|more| message.header.correction.plus(more).span())
        else {
            return;
        };
        self.corrections.add(self.secs(at), correction.as_secs_f64());
        // Without an Announce, nothing says how the time stands to UTC.
        if let (Some(origin), Some((data, flags))) = (
            origin.instant::<Master>(),
            self.masters.get(&(message.header.domain, message.header.source)),
        ) {
            let ahead =
                if flags.contains(Flags::PTP_TIMESCALE) { data.utc_offset.into() } else { 0 };
            let offset = Span::from(at) - (origin.since_epoch() + correction - Span::secs(ahead));
            self.offsets.add(self.secs(at), offset.as_secs_f64());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_stays_small_and_keeps_its_one_spike() {
        let mut series = Series::default();
        (0..1_000_000)
            .for_each(|n| series.add(f64::from(n) / 8.0, if n == 123_457 { 9.0 } else { 1.0 }));
        let points = series.points();
        assert!((MAX_POINTS / 2..=MAX_POINTS + 1).contains(&points.len()));
        assert!(
            points
                .iter()
                .any(|(secs, value)| *value == 9.0 && (15_000.0..=15_433.0).contains(secs))
        );
    }
}
