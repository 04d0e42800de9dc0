//! Folds repeats, so that a flood of frames is not a flood of lines.

use std::time::{Duration, Instant};

use super::Line;

/// The most different lines that are folded at once. Any further kind is dropped, and counted.
const MAX_KINDS: usize = 64;

struct Repeat {
    line: Line,
    count: u64,
    until: Instant,
}

pub(super) struct Folder {
    window: Duration,
    repeats: Vec<Repeat>,
    pub(super) dropped: u64,
}

impl Folder {
    pub(super) fn new(window: Duration) -> Self {
        Self { window, repeats: Vec::new(), dropped: 0 }
    }

    /// The line, if it is to be printed now: the first of a kind always is.
    pub(super) fn admit(&mut self, line: Line, now: Instant) -> Option<Line> {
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
    pub(super) fn due(&mut self, now: Instant) -> Vec<Line> {
        self.repeats.retain(|repeat| repeat.count > 0 || repeat.until > now);
        let summarise = |repeat: &mut Repeat| {
            let mut line = repeat.line.clone();
            *line.count_mut()? = std::mem::take(&mut repeat.count);
            repeat.until = now + self.window;
            Some(line)
        };
        self.repeats.iter_mut().filter(|repeat| repeat.until <= now).filter_map(summarise).collect()
    }

    /// All that is still held back.
    pub(super) fn rest(&mut self) -> Vec<Line> {
        self.due(Instant::now() + self.window)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warning(message: &str, count: u64) -> Line {
        Line::Warning { message: message.into(), count }
    }

    #[test]
    fn the_first_is_printed_at_once_and_the_counts_add_up() {
        let (mut folder, start) = (Folder::new(Duration::from_secs(1)), Instant::now());
        let at = |secs| start + Duration::from_secs(secs);
        assert_eq!(folder.admit(warning("a", 1), start), Some(warning("a", 1)));
        assert!((0..999).all(|_| folder.admit(warning("a", 1), start).is_none()));
        assert_eq!(folder.admit(warning("b", 1), start), Some(warning("b", 1)));
        assert_eq!(folder.due(start), []);
        assert_eq!(folder.due(at(1)), [warning("a", 999)]);
        assert_eq!(folder.due(at(2)), []);
        assert_eq!(folder.admit(warning("a", 1), at(2)), Some(warning("a", 1)));
    }

    #[test]
    fn ever_new_lines_are_cut_off_and_counted() {
        let (mut folder, start) = (Folder::new(Duration::from_secs(1)), Instant::now());
        let printed =
            (0..1000).filter_map(|n| folder.admit(warning(&n.to_string(), 1), start)).count();
        assert_eq!((printed, folder.dropped), (MAX_KINDS, 1000 - MAX_KINDS as u64));
    }
}
