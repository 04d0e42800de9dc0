//! Threads for the node's BLS jobs, so that the loop that timestamps frames never waits for one.
//! Jobs that a sample waits for have one thread, and checks that can wait a second.

use std::num::NonZero;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use anyhow::Result;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use vouchtime_auth::Batcher;
use vouchtime_clock::{Job, JobDone};
use vouchtime_linux::process::yield_to_others;
use vouchtime_service::host::system_rng;

/// A larger batch gains little, and holds its first chain up.
const MAX_BATCH: usize = 32;
/// The most cores that one chain is worth.
const MAX_THREADS: NonZero<usize> = NonZero::new(4).expect("it is not zero");
/// Nothing waits for the watchdog, so it waits for a batch.
const WATCHDOG_GATHERING: Duration = Duration::from_secs(1);

/// The channels need no bound of their own: the node limits the jobs that each port has out.
pub(crate) struct Workers {
    urgent: mpsc::Sender<Job>,
    background: mpsc::Sender<Job>,
}

impl Workers {
    /// The threads end when this is dropped.
    pub(crate) fn start() -> Result<(Self, UnboundedReceiver<JobDone>)> {
        let (done, results) = unbounded_channel();
        let one = NonZero::<usize>::MIN;
        let cores = thread::available_parallelism().unwrap_or(one);
        let urgent = spawn("crypto", || {}, cores.min(MAX_THREADS), Duration::ZERO, done.clone())?;
        let background = spawn("watchdog", yield_to_others, one, WATCHDOG_GATHERING, done)?;
        Ok((Self { urgent, background }, results))
    }

    pub(crate) fn submit(&self, job: Job) -> io::Result<()> {
        let queue = if job.is_background() { &self.background } else { &self.urgent };
        queue.send(job).map_err(|_| io::Error::other("a crypto thread has died"))
    }
}

/// Once a job has come, the thread waits up to `gathering` for others to do with it.
fn spawn(
    name: &str,
    prepare: fn(),
    threads: NonZero<usize>,
    gathering: Duration,
    done: UnboundedSender<JobDone>,
) -> Result<mpsc::Sender<Job>> {
    let (queue, jobs) = mpsc::channel::<Job>();
    let mut batcher = Batcher::new(threads, &mut system_rng()?);
    thread::Builder::new().name(name.into()).spawn(move || {
        prepare();
        while let Ok(first) = jobs.recv() {
            let until = Instant::now() + gathering;
            let more = iter::from_fn(|| {
                jobs.recv_timeout(until.saturating_duration_since(Instant::now())).ok()
            });
            let batch: Vec<Job> = iter::once(first).chain(more).take(MAX_BATCH).collect();
            Job::run_together(batch, &mut batcher, |result| drop(done.send(result)));
        }
    })?;
    Ok(queue)
}
