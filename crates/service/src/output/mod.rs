//! A daemon's output, as JSON or as a log. A thread does the writing, so a reader that stalls
//! cannot stall the daemon: lines are then dropped, and counted.

mod fold;

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use self::fold::Repeats;
pub use self::fold::{Line, times};

/// Lines that may wait for the reader.
const QUEUE: usize = 1024;
/// How long the last lines may take to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// An object of JSON, with the field `time` added.
#[derive(serde::Serialize)]
pub struct Timed<T> {
    #[serde(flatten)]
    object: T,
    time: String,
}

impl<T> Timed<T> {
    /// By the host's clock.
    pub fn now(object: T) -> Self {
        Self::at(object, SystemTime::now())
    }

    /// With this time.
    pub fn at(object: T, time: SystemTime) -> Self {
        Self { object, time: humantime::format_rfc3339_micros(time).to_string() }
    }
}

/// Where a daemon prints its lines, of type `L`.
pub struct Output<L> {
    json: bool,
    queue: SyncSender<String>,
    /// Disconnects when the writer has ended.
    writer: Receiver<()>,
    repeats: Repeats<L>,
    /// Lines that were lost, and that the reader has not been told of.
    dropped: u64,
    held: Option<Vec<L>>,
    part: Option<&'static str>,
}

/// A line, with the part of the daemon that it is about.
#[derive(serde::Serialize)]
struct Marked<'a, L> {
    #[serde(flatten)]
    line: &'a L,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<&'static str>,
}

impl<L: Line> Output<L> {
    /// Starts the thread. JSON goes to standard output, the log to standard error.
    pub fn start(json: bool) -> io::Result<Self> {
        let (queue, lines) = mpsc::sync_channel::<String>(QUEUE);
        let (alive, writer) = mpsc::channel();
        thread::Builder::new().name("output".into()).spawn(move || {
            let mut sink: Box<dyn Write> =
                if json { Box::new(io::stdout()) } else { Box::new(io::stderr()) };
            for line in lines {
                // The daemon works whether or not anyone reads about it.
                let _ = sink.write_all(line.as_bytes());
            }
            drop(alive);
        })?;
        let repeats = Repeats::new(Duration::from_secs(if json { 1 } else { 10 }));
        Ok(Self { json, queue, writer, repeats, dropped: 0, held: None, part: None })
    }

    /// Has every line say that it is about this part of the daemon.
    pub fn mark(&mut self, part: &'static str) {
        self.part = Some(part);
    }

    /// Whether it prints JSON, and not a log for people.
    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints a warning, unless it repeats a recent one.
    pub fn warn(&mut self, message: String) {
        self.report(L::warning(message, 1));
    }

    /// Prints a line, unless it repeats a recent one.
    pub fn report(&mut self, line: L) {
        if let Some(line) = self.repeats.admit(line, Instant::now()) {
            self.print(&line);
        }
    }

    /// Holds lines back until [`Self::release_after`], for a daemon that cannot word its first line
    /// until it has done things that print others.
    pub fn hold(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Prints `first`, and then what was held back.
    pub fn release_after(&mut self, first: &[L]) {
        let held = self.held.take().unwrap_or_default();
        first.iter().chain(&held).for_each(|line| self.print(line));
    }

    /// Prints a line, repeat or not.
    pub fn print(&mut self, line: &L) {
        if let Some(held) = &mut self.held {
            held.push(line.clone());
        } else if !self.enqueue(line) {
            self.dropped += 1;
        }
    }

    fn enqueue(&self, line: &L) -> bool {
        let json = || serde_json::to_string(&Timed::now(Marked { line, part: self.part })).ok();
        let text = self.json.then(json).flatten().unwrap_or_else(|| {
            let part = self.part.map_or(String::new(), |own| format!("{own}: "));
            format!("{} {part}{line}", humantime::format_rfc3339_millis(SystemTime::now()))
        });
        self.queue.try_send(text + "\n").is_ok()
    }

    /// Sums up what has been folded or dropped. Call it several times a second.
    pub fn tick(&mut self) {
        self.repeats.due(Instant::now()).iter().for_each(|line| self.print(line));
        self.dropped += self.repeats.take_dropped();
        let message = "a line of output was dropped";
        if self.dropped > 0 && self.enqueue(&L::warning(message.into(), self.dropped)) {
            self.dropped = 0;
        }
    }

    /// Prints what is still folded and then `last`, and waits a moment for them to be written.
    pub fn finish(mut self, last: &L) {
        self.repeats.rest().iter().chain([last]).for_each(|line| self.print(line));
        drop(self.queue);
        let _ = self.writer.recv_timeout(FLUSH_TIMEOUT);
    }
}
