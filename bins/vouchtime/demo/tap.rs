//! The attacker's place on the wire: a thread that relays between two interfaces in each tapped link.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot};
use vouchtime_linux::{Interface, Receiver, Sender};
use vouchtime_sim::attack::{Attacker, Direction, Passing, Tap};

/// Frames that may be held at once. Further ones are dropped.
const MAX_HELD: usize = 16_384;

/// `ends` has the interfaces toward the grandmaster and toward the slave, for each place. The
/// attacker's time counts from `start`. The receiver yields only if the relay fails.
pub(super) fn spawn(
    attacker: Arc<Mutex<Attacker>>,
    ends: Vec<[String; 2]>,
    start: Instant,
) -> Result<oneshot::Receiver<Result<()>>> {
    let (done, failure) = oneshot::channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new()
        .name("tap".into())
        .spawn(move || done.send(runtime.block_on(relay(&attacker, &ends, start))))?;
    Ok(failure)
}

async fn relay(attacker: &Mutex<Attacker>, ends: &[[String; 2]], start: Instant) -> Result<()> {
    let (arrivals, mut queue) = mpsc::channel(64);
    let mut senders = Vec::new();
    for (place, names) in ends.iter().enumerate() {
        let find = |name: &String| {
            Interface::named(name).with_context(|| format!("there is no interface {name}"))
        };
        let (upper, lower) = (find(&names[0])?, find(&names[1])?);
        for (interface, direction) in [(&upper, Direction::Down), (&lower, Direction::Up)] {
            let (mut receiver, arrivals) = (Receiver::open(interface)?, arrivals.clone());
            tokio::spawn(async move {
                while let Ok(received) = receiver.receive().await {
                    let passing = Passing {
                        place,
                        direction,
                        after: vouchtime_wire::Span::ZERO,
                        frame: received.frame,
                    };
                    if arrivals.send(passing).await.is_err() {
                        return;
                    }
                }
            });
        }
        senders.push((Sender::<()>::open(&lower)?, Sender::<()>::open(&upper)?));
    }

    // By time, and then in the order in which they were taken.
    let mut held: BTreeMap<(Instant, u64), Passing> = BTreeMap::new();
    let mut taken = 0;
    loop {
        let wait = held
            .first_key_value()
            .map_or(Duration::MAX, |((due, _), _)| due.saturating_duration_since(Instant::now()));
        if let Ok(Some(passing)) = tokio::time::timeout(wait, queue.recv()).await {
            let now = Instant::now();
            let onward = attacker
                .lock()
                .map_err(|_| anyhow!("the attacker has failed"))?
                .intercept((now - start).into(), passing);
            for passing in onward.into_iter().take(MAX_HELD - held.len()) {
                taken += 1;
                held.insert((now + passing.after.as_duration(), taken), passing);
            }
        }
        while let Some(entry) = held.first_entry().filter(|entry| entry.key().0 <= Instant::now()) {
            let passing = entry.remove();
            let (down, up) = &senders[passing.place];
            // A full queue loses the frame, as on any wire.
            let _ = if passing.direction == Direction::Down { down } else { up }
                .send(&passing.frame, None);
        }
    }
}
