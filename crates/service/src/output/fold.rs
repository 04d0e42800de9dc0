//! Folds repeats, so that a flood of frames is not a flood of lines. The first of a kind is printed
//! at once, and the rest as one line with their count at the end of each window.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// The most different lines that are folded at once. Any further kind is dropped, and counted.
const MAX_KINDS: usize = 64;

/// A daemon's line of output. It is serialised for `--json`, and displayed for the log.
pub trait Line: Clone + PartialEq + Display + serde::Serialize {
    /// A warning that has come up `count` times.
    fn warning(message: String, count: u64) -> Self;
    /// How many times it happened, if it is a kind of line whose repeats are folded.
    fn count_mut(&mut self) -> Option<&mut u64>;
}

/// What ends the text of a line that stands for so many.
pub fn times(count: u64) -> String {
    if count > 1 { format!(" ({count} times)") } else { String::new() }
}

struct Repeat<L> {
    line: L,
    count: u64,
    until: Instant,
}

pub(super) struct Repeats<L> {
    window: Duration,
    repeats: Vec<Repeat<L>>,
    dropped: u64,
}

impl<L: Line> Repeats<L> {
    pub(super) fn new(window: Duration) -> Self {
        Self { window, repeats: Vec::new(), dropped: 0 }
    }

    /// The line, if it is to be printed now: the first of a kind always is.
    pub(super) fn admit(&mut self, line: L, now: Instant) -> Option<L> {
        let mut kind = line.clone();
        let Some(count) = kind.count_mut().map(|count| std::mem::replace(count, 1)) else {
            return Some(line);
        };
        if let Some(repeat) = self.repeats.iter_mut().find(|repeat| repeat.line == kind) {
            repeat.count += count;
            return None;
        }
        if self.repeats.len() == MAX_KINDS {
            self.dropped += 1;
            return None;
        }
        self.repeats.push(Repeat { line: kind, count: 0, until: now + self.window });
        Some(line)
    }

    /// One line with a count for each kind that has repeated within a window that is over.
    pub(super) fn due(&mut self, now: Instant) -> Vec<L> {
        self.repeats.retain(|repeat| repeat.count > 0 || repeat.until > now);
        let summarise = |repeat: &mut Repeat<L>| {
            let mut line = repeat.line.clone();
            *line.count_mut()? = std::mem::take(&mut repeat.count);
            repeat.until = now + self.window;
            Some(line)
        };
        self.repeats.iter_mut().filter(|repeat| repeat.until <= now).filter_map(summarise).collect()
    }

    /// How many lines have been dropped since the last call.
    pub(super) fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// All that is still held back.
    pub(super) fn rest(&mut self) -> Vec<L> {
        self.due(Instant::now() + self.window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, PartialEq, serde::Serialize)]
    struct Warning(String, u64);

    impl Display for Warning {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(&self.0)
        }
    }

    impl Line for Warning {
        fn warning(message: String, count: u64) -> Self {
            Self(message, count)
        }

        fn count_mut(&mut self) -> Option<&mut u64> {
            Some(&mut self.1)
        }
    }

    fn warning(message: &str, count: u64) -> Warning {
        Warning(message.into(), count)
    }

    #[test]
    fn the_first_is_printed_at_once_and_the_counts_add_up() {
        let (mut repeats, start) = (Repeats::new(Duration::from_secs(1)), Instant::now());
        let at = |secs| start + Duration::from_secs(secs);
        assert_eq!(repeats.admit(warning("a", 1), start), Some(warning("a", 1)));
        assert!((0..999).all(|_| repeats.admit(warning("a", 1), start).is_none()));
        assert_eq!(repeats.admit(warning("b", 1), start), Some(warning("b", 1)));
        assert_eq!(repeats.due(start), []);
        assert_eq!(repeats.due(at(1)), [warning("a", 999)]);
        assert_eq!(repeats.due(at(2)), []);
        assert_eq!(repeats.admit(warning("a", 1), at(2)), Some(warning("a", 1)));
    }

    #[test]
    fn ever_new_lines_are_cut_off_and_counted() {
        let (mut repeats, start) = (Repeats::new(Duration::from_secs(1)), Instant::now());
        let printed =
            (0..1000).filter_map(|n| repeats.admit(warning(&n.to_string(), 1), start)).count();
        assert_eq!((printed, repeats.take_dropped()), (MAX_KINDS, 1000 - MAX_KINDS as u64));
    }
}
