//! What is known about another clock: for certain ([`Bracket`]) and most likely ([`Filter`]).

mod average;
mod bracket;
mod filter;
mod interval;
mod kalman;
mod line;
mod seam;
mod syntony;

pub(crate) use average::Average;
pub(crate) use bracket::{Bracket, Observed, RoundTrip};
pub(crate) use filter::Filter;
pub(crate) use interval::Interval;
pub(crate) use line::Line;
pub(crate) use seam::Seam;
pub(crate) use syntony::{Estimate, Syntony};

/// The middle value, or the upper of the two.
pub(crate) fn median<T: Copy + PartialOrd>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.collect();
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values.get(values.len() / 2).copied()
}

/// Appends to a history that keeps its newest `limit` entries.
pub(crate) fn remember<T>(history: &mut std::collections::VecDeque<T>, limit: usize, entry: T) {
    if history.len() >= limit {
        history.pop_front();
    }
    history.push_back(entry);
}
