//! The time of the grandmaster before this one, so that it can be carried on.

use vouchtime_wire::{Flags, Instant, Local, Master, Span, Utc};

use super::source::Source;
use crate::context::Context;
use crate::estimate::{Bracket, Line, Seam};
use crate::receive::{Announced, Directory};
use crate::slave::Slave;

/// The best other grandmaster, as it was last heard.
pub(super) struct Predecessor {
    announced: Announced,
    /// What probes proved of its time. There are none in plain PTP.
    proven: Option<Bracket<Master>>,
}

impl Predecessor {
    pub(super) fn of(cx: &Context, directory: &Directory) -> Option<Self> {
        let announced = directory.best(cx)?;
        Some(Self {
            announced,
            proven: directory.proven(announced.sender.clock).map(|(_, bracket)| bracket.clone()),
        })
    }

    pub(super) fn cross(&mut self, seam: Seam) {
        self.proven.iter_mut().for_each(|proven| proven.cross(seam));
    }

    /// Its time now, as TAI, and how that stands to UTC. Whoever can drop or bend its Syncs must
    /// not decide this, so the probes have the last word, and do without Syncs if need be.
    pub(super) fn time(
        &self,
        now: Instant<Local>,
        follower: &Slave,
        source: &Source,
    ) -> Option<(Line, Option<Utc>)> {
        let held = follower.held().map(|held| held.from(now));
        let line =
            match self.proven.as_ref().and_then(|proven| Some((proven.reading(now)?, proven))) {
                Some((limits, proven)) => {
                    let held = held.filter(|held| limits.contains(held.time));
                    let time =
                        held.map_or(limits.lo + (limits.hi - limits.lo) / 2, |held| held.time);
                    let rates = proven.rate(now, Span::ZERO);
                    let rate =
                        held.map_or(rates.lo.midpoint(rates.hi), |held| rates.nearest(held.rate));
                    Line { since: now, time, rate }
                }
                None => held?,
            };
        if !self.announced.flags.contains(Flags::PTP_TIMESCALE) {
            return Some((source.of_utc(line), None));
        }
        Some((line, Some(self.announced.utc(line.at(self.announced.heard)))))
    }
}
