//! What a signed boundary clock's slave has proved of true time, as its grandmaster needs it.
//!
//! The survey gets no credit here. Slaves of the next site cannot see that it was assumed, and a
//! released one could not say so.

use super::quorum::Quorum;
use crate::base::*;
use crate::config::Settings;
use crate::estimate::{Bracket, Line};
use crate::masters::Announced;
use crate::reference::Truth;

pub(super) struct Proved {
    pub(super) settings: Settings,
    pub(super) master: Announced,
    /// The master's time is within each of these,
    pub(super) brackets: Vec<Bracket<Master>>,
    /// unless it has gone on to this one.
    pub(super) successor: Option<Bracket<Master>>,
    /// Where the site does not take one source's word, with how the master's time stands to UTC.
    pub(super) quorum: Option<(Quorum, Utc)>,
}

impl Proved {
    /// The least that any bracket allows, unless the successor needs more.
    fn tightest<T: PartialOrd>(&self, by: impl Fn(&Bracket<Master>) -> Option<T>) -> Option<T> {
        let least =
            self.brackets.iter().filter_map(&by).reduce(|a, b| if b < a { b } else { a })?;
        Some(self.successor.as_ref().and_then(by).filter(|own| *own > least).unwrap_or(least))
    }

    fn distance_from_master(&self, line: Line, at: Instant<Local>) -> Option<Span> {
        self.tightest(|bracket| Some(bracket.reading(at)?.far_end(line.at(at))))
    }
}

impl Truth for Proved {
    fn distance(&self, line: Line, at: Instant<Local>) -> Option<Span> {
        let own = self.distance_from_master(line, at)?;
        match &self.quorum {
            None => Some(own + self.master.stated_error(at, &self.settings)?),
            Some((quorum, utc)) => {
                Some(quorum.time(&self.settings, at, *utc)?.far_end(line.at(at)).max(own))
            }
        }
    }

    fn drift(&self, line: Line, at: Instant<Local>) -> Option<(Span, f64)> {
        let source = self.distance(line, at)? - self.distance_from_master(line, at)?;
        let rate =
            self.tightest(|bracket| Some(bracket.rate(at, Span::ZERO).far_end(line.rate)))?;
        Some((source.max(self.master.stated_error(at, &self.settings).unwrap_or_default()), rate))
    }
}
