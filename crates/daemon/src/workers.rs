//! Threads for the node's BLS jobs, so that the loop that timestamps frames never waits for one.

use std::sync::mpsc;
use std::{io, thread};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use vouchtime_auth::Blst;
use vouchtime_clock::{Job, JobDone};

/// The channels need no bound of their own: the node limits the jobs that each port has out.
pub(crate) struct Workers {
    urgent: mpsc::Sender<Job>,
    background: mpsc::Sender<Job>,
}

impl Workers {
    /// The threads end when this is dropped.
    pub(crate) fn start() -> io::Result<(Self, UnboundedReceiver<JobDone>)> {
        let (done, results) = unbounded_channel();
        let urgent = spawn("crypto", || {}, done.clone())?;
        let background = spawn("watchdog", vouchtime_linux::process::yield_to_others, done)?;
        Ok((Self { urgent, background }, results))
    }

    pub(crate) fn submit(&self, job: Job) -> io::Result<()> {
        let queue = if job.is_background() { &self.background } else { &self.urgent };
        queue.send(job).map_err(|_| io::Error::other("a crypto thread has died"))
    }
}

fn spawn(
    name: &str,
    prepare: fn(),
    done: UnboundedSender<JobDone>,
) -> io::Result<mpsc::Sender<Job>> {
    let (queue, jobs) = mpsc::channel::<Job>();
    thread::Builder::new().name(name.into()).spawn(move || {
        prepare();
        jobs.iter().try_for_each(|job| done.send(job.run(&Blst)))
    })?;
    Ok(queue)
}
