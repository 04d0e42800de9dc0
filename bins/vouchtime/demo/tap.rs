//! The attacker's place on the wire: a thread that relays between two interfaces in each tapped link.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use vouchtime_linux::{Interface, Receiver, Sender, lab};
use vouchtime_sim::attack::{Attacker, Direction, Passing, Tap};
use vouchtime_wire::Span;

/// Frames that may be held at once. Further ones are dropped.
const MAX_HELD: usize = 16_384;

/// The interfaces of one tapped link.
#[derive(Clone)]
pub(super) struct Place {
    /// The attacker's, toward the grandmaster and toward the slave.
    pub(super) ends: [String; 2],
    /// The downstream node's own. A socket there hears a frame after its timestamp was taken, and
    /// so does not disturb it.
    pub(super) far_end: String,
}

enum Order {
    Schedule(Range<Span>),
    /// Relay, or only listen.
    Relay(bool),
}

/// An attacker in the lab's links.
///
/// A relay in user space adds tens of microseconds of jitter. So while the attacker only listens,
/// kernel bridges carry the frames, where the kernel has them.
pub(super) struct Wiretap {
    places: Vec<Place>,
    bridges: Vec<String>,
    orders: mpsc::Sender<(Order, oneshot::Sender<()>)>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Wiretap {
    /// The attacker's time counts from `start`.
    pub(super) async fn new(
        attacker: Attacker,
        places: Vec<Place>,
        start: Instant,
    ) -> Result<Self> {
        let (orders, inbox) = mpsc::channel(1);
        let (runtime, its_places) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build()?, places.clone());
        let thread = thread::Builder::new()
            .name("tap".into())
            .spawn(move || runtime.block_on(run(attacker, &its_places, inbox, start)))?;
        let mut tap = Self { places, bridges: Vec::new(), orders, thread: Some(thread) };
        tap.stand_aside().await?;
        Ok(tap)
    }

    /// Takes over the links.
    pub(super) async fn cut_in(&mut self) -> Result<()> {
        self.order(Order::Relay(true)).await?;
        for bridge in self.bridges.drain(..) {
            lab::remove(&bridge).await?;
        }
        Ok(())
    }

    /// Hands the links back to the kernel, if it will take them.
    pub(super) async fn stand_aside(&mut self) -> Result<()> {
        for index in 0..self.places.len() {
            let bridge = format!("tap{index}");
            if lab::splice(&bridge, &self.places[index].ends).await.is_err() {
                return self.cut_in().await;
            }
            self.bridges.push(bridge);
        }
        self.order(Order::Relay(false)).await
    }

    pub(super) async fn schedule(&mut self, window: Range<Span>) -> Result<()> {
        self.order(Order::Schedule(window)).await
    }

    /// Returns once the thread has carried it out.
    async fn order(&mut self, order: Order) -> Result<()> {
        let (done, acknowledged) = oneshot::channel();
        if self.orders.send((order, done)).await.is_ok() && acknowledged.await.is_ok() {
            return Ok(());
        }
        let error = self.thread.take().and_then(|thread| thread.join().ok()?.err());
        Err(error
            .unwrap_or_else(|| anyhow!("it has ended"))
            .context("the attacker's relay has failed"))
    }
}

fn find(name: &str) -> Result<Interface> {
    Interface::named(name).with_context(|| format!("there is no interface {name}"))
}

/// Feeds `arrivals` until the set is dropped.
fn listen(
    places: &[Place],
    is_relaying: bool,
    arrivals: &mpsc::Sender<Passing>,
) -> Result<JoinSet<()>> {
    let mut listeners = JoinSet::new();
    for (place, Place { ends: [upper, lower], far_end }) in places.iter().enumerate() {
        let sources: &[_] = if is_relaying {
            &[(upper, Direction::Down), (lower, Direction::Up)]
        } else {
            &[(far_end, Direction::Down)]
        };
        for &(name, direction) in sources {
            let (mut receiver, arrivals) = (Receiver::open(&find(name)?)?, arrivals.clone());
            listeners.spawn(async move {
                while let Ok(received) = receiver.receive().await
                    && arrivals
                        .send(Passing {
                            place,
                            direction,
                            after: Span::ZERO,
                            frame: received.frame,
                        })
                        .await
                        .is_ok()
                {}
            });
        }
    }
    Ok(listeners)
}

async fn run(
    mut attacker: Attacker,
    places: &[Place],
    mut orders: mpsc::Receiver<(Order, oneshot::Sender<()>)>,
    start: Instant,
) -> Result<()> {
    let open = |name: &String| anyhow::Ok(Sender::<()>::open(&find(name)?)?);
    let senders: Vec<_> = places
        .iter()
        .map(|place| Ok((open(&place.ends[0])?, open(&place.ends[1])?)))
        .collect::<Result<_>>()?;
    let (arrivals, mut queue) = mpsc::channel(64);
    let (mut _listeners, mut is_relaying) = (JoinSet::new(), false);
    // By time, and then in the order in which they were taken.
    let (mut held, mut taken) = (BTreeMap::<(Instant, u64), Passing>::new(), 0);
    loop {
        let wait = held
            .first_key_value()
            .map_or(Duration::MAX, |((due, _), _)| due.saturating_duration_since(Instant::now()));
        tokio::select! {
            Some(passing) = queue.recv() => {
                let now = Instant::now();
                let onward = attacker.intercept((now - start).into(), passing);
                for passing in onward.into_iter().filter(|_| is_relaying).take(MAX_HELD - held.len()) {
                    taken += 1;
                    held.insert((now + passing.after.as_duration(), taken), passing);
                }
            }
            order = orders.recv() => {
                let Some((order, done)) = order else { return Ok(()) };
                match order {
                    Order::Schedule(window) => attacker.schedule(window),
                    Order::Relay(on) => (_listeners, is_relaying) = (listen(places, on, &arrivals)?, on),
                }
                let _ = done.send(());
            }
            () = tokio::time::sleep(wait) => {}
        }
        while let Some(entry) = held.first_entry().filter(|entry| entry.key().0 <= Instant::now()) {
            let passing = entry.remove();
            let (up, down) = &senders[passing.place];
            // A full queue loses the frame, as on any wire.
            let _ = if passing.direction == Direction::Down { down } else { up }
                .send(&passing.frame, None);
        }
    }
}
