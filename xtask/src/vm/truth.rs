//! What the rig's module saw: every clock against the guest's oscillator, and what crossed the wires.
//!
//! Moments are nanoseconds of that oscillator.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

pub(super) const SECOND: i64 = 1_000_000_000;

/// A clock's readings, in order. It is a straight line between two.
#[derive(Default)]
pub(super) struct Curve(pub(super) Vec<(i64, i64)>);

impl Curve {
    /// The line through the readings `first` and `first + 1`, at `moment`.
    fn line(&self, first: usize, moment: i64) -> Option<i64> {
        let (&(start, from), &(end, to)) = (self.0.get(first)?, self.0.get(first + 1)?);
        let gained =
            i128::from(to - from) * i128::from(moment - start) / i128::from((end - start).max(1));
        Some(from.saturating_add(gained as i64))
    }

    fn segment(&self, moment: i64) -> usize {
        let after = self.0.partition_point(|(at, _)| *at <= moment);
        after.min(self.0.len().saturating_sub(1)).saturating_sub(1)
    }

    pub(super) fn at(&self, moment: i64) -> Option<i64> {
        self.line(self.segment(moment), moment)
    }

    /// What it can have read, if it may have jumped between two readings.
    pub(super) fn around(&self, moment: i64) -> impl Iterator<Item = i64> {
        let segment = self.segment(moment);
        (segment.saturating_sub(1)..=segment + 1).filter_map(move |first| self.line(first, moment))
    }
}

/// The kinds of note, as `note()` in `hwpair.c` describes them.
#[derive(Clone, Copy)]
pub(super) enum Note {
    Reading = b'c' as isize,
    SyncArrived = b'a' as isize,
    SyncLeft = b's' as isize,
    Served = b'f' as isize,
    PhyRead = b'r' as isize,
    PulseLost = b'l' as isize,
    PulseOut = b'o' as isize,
}

pub(super) struct Truth(BTreeMap<(u8, String), Curve>);

impl Truth {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut curves: BTreeMap<(u8, String), Curve> = BTreeMap::new();
        for line in text.lines() {
            let [kind, clock, moment, value] =
                Vec::from_iter(line.split(' ')).try_into().ok().context("a note is cut off")?;
            let name = match clock {
                "6" => "gnss".into(),
                "7" => "system".into(),
                port => format!("p{port}"),
            };
            let curve = curves.entry((kind.as_bytes()[0], name)).or_default();
            curve.0.push((moment.parse()?, value.parse()?));
        }
        curves.values_mut().for_each(|curve| curve.0.sort_by_key(|(moment, _)| *moment));
        Ok(Self(curves))
    }

    /// Those of a port, of `gnss`, or of `system`, which is given as TAI.
    pub(super) fn of(&self, note: Note, clock: &str) -> &Curve {
        static NONE: Curve = Curve(Vec::new());
        self.0.get(&(note as u8, clock.into())).unwrap_or(&NONE)
    }

    pub(super) fn moments(
        &self,
        note: Note,
        clock: &str,
    ) -> impl DoubleEndedIterator<Item = i64> + use<'_> {
        self.of(note, clock).0.iter().map(|(moment, _)| *moment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_a_line_between_its_readings_and_beyond_them() {
        let truth = Truth::parse("c 1 10 1000\nc 1 30 5020\nc 1 20 1010\nc 1 21 5011\n").unwrap();
        let clock = truth.of(Note::Reading, "p1");
        assert_eq!([0, 15, 25, 40].map(|at| clock.at(at).unwrap()), [990, 1005, 5015, 5030]);
        assert_eq!(truth.of(Note::Reading, "p2").at(0), None);
    }
}
