//! Keeps the kernel's filters in step with the node's tickets, wherever there is a flood. Elsewhere
//! nothing is spent on that.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use vouchtime_linux::Filter;
use vouchtime_wire::Endpoint;
use vouchtime_wire::record::TICKET;

use super::timekeeper::Timekeeper;
use crate::alarm::{Alarm, Condition};
use crate::flood::Flood;
use crate::output::Output;
use crate::port::{Opening, Port};

/// A filter is renewed no more often than this, nor so often that it takes more than this part of the time.
const LEAST_GAP: Duration = Duration::from_millis(1);
const PART: u32 = 30;
/// One that the kernel has refused is tried again after this long.
const RETRY: Duration = Duration::from_secs(1);

const BACKLOG: Duration = Duration::from_millis(100);

/// A port, or else the second network.
type Place = Option<usize>;

/// What the kernel has been told of a flooded place.
struct Told {
    opening: Option<Opening>,
    tickets: Vec<u32>,
    due: Instant,
    /// The frames from before the port had its second socket have all been read by then.
    settled: Instant,
}

pub(super) struct Sieves {
    floods: BTreeMap<Place, Flood>,
    told: BTreeMap<Place, Told>,
    second_network: Option<Filter>,
}

impl Sieves {
    /// For the `signed` ports on layer 2, and for the second network's socket.
    pub(super) fn new(signed: impl Iterator<Item = usize>, second_network: Option<Filter>) -> Self {
        let places = signed.map(Some).chain(second_network.as_ref().map(|_| None));
        let floods = places.map(|place| (place, Flood::new(Instant::now()))).collect();
        Self { floods, told: BTreeMap::new(), second_network }
    }

    /// Counts a message that has shown no good ticket.
    pub(super) fn heard(&mut self, place: Place, source: Endpoint, is_sampled: bool) {
        let (Some(flood), now) = (self.floods.get_mut(&place), Instant::now()) else { return };
        flood.heard(source, is_sampled, now);
        if flood.is_wary(now) {
            self.told.entry(place).or_insert(Told {
                opening: None,
                tickets: Vec::new(),
                due: now,
                settled: now,
            });
        }
    }

    /// Whether a message that a port's common socket has had is on its other one too. It must be
    /// read there, in its turn, or a copy could overtake the true message.
    pub(super) fn is_expected(&self, port: usize, message: &[u8]) -> bool {
        let told = self.told.get(&Some(port)).filter(|own| own.settled <= Instant::now());
        let ticket =
            message.get(TICKET).and_then(|bytes| bytes.try_into().ok()).map(u32::from_be_bytes);
        told.zip(ticket).is_some_and(|(told, ticket)| told.tickets.binary_search(&ticket).is_ok())
    }

    /// Renews each filter that is due.
    pub(super) fn renew(&mut self, time: &mut Timekeeper, ports: &mut [Port], output: &mut Output) {
        let Self { floods, told, second_network } = self;
        told.retain(|&place, told| {
            let (Some(flood), began) =
                (floods.get_mut(&place).filter(|_| told.due <= Instant::now()), Instant::now())
            else {
                return true;
            };
            let mut port = place.map(|index| &mut ports[index]);
            let opening = port.as_ref().map(|port| port.opening());
            if std::mem::replace(&mut told.opening, opening) != opening {
                told.tickets.clear();
                told.settled = began + BACKLOG;
                flood.share = 1.0;
            }
            let is_wary = flood.is_wary(began);
            let sieve = time
                .tell(|node, now| node.sieve(now, place))
                .filter(|_| is_wary)
                .unwrap_or_default();
            let mut set = |tickets: Option<&[u32]>, share: Option<f64>| -> io::Result<()> {
                match (&mut port, &second_network) {
                    _ if tickets.is_none() && share.is_none() => Ok(()),
                    (Some(port), _) => port.sieve(tickets, share),
                    (None, filter) => filter.iter().try_for_each(|own| {
                        own.set(tickets.unwrap_or(&told.tickets), share.unwrap_or(1.0))
                    }),
                }
            };
            let tickets = Some(&sieve.tickets[..]).filter(|own| *own != told.tickets);
            // The second network's one filter has both.
            let kept = tickets.filter(|_| place.is_none()).map(|_| flood.share);
            let share = flood.new_share(sieve.others, began).or(kept);
            match set(tickets, share) {
                Ok(()) => {
                    flood.share = share.unwrap_or(flood.share);
                    told.tickets = sieve.tickets;
                    told.due = began + LEAST_GAP.max(began.elapsed() * PART).min(RETRY / 10);
                }
                Err(error) => {
                    output.warn(format!(
                        "cannot have the kernel drop a flood (see net.core.optmem_max): {error}"
                    ));
                    let _ = set(None, Some(1.0));
                    flood.share = 1.0;
                    told.due = began + RETRY;
                }
            }
            is_wary
        });
    }

    /// Call it several times a second.
    pub(super) fn alarms<'a>(&'a mut self, ports: &'a [Port]) -> impl Iterator<Item = Alarm> + 'a {
        self.floods.iter_mut().filter_map(|(place, flood)| {
            let label = place.map_or("udp", |index| &ports[index].plan().label);
            Some(Alarm::new(Condition::Flood, label, flood.take_alarm(Instant::now())?))
        })
    }
}
