//! What a link, and the hosts at its ends, do to a frame.

use rand::RngExt;
use rand::rngs::ChaCha20Rng;
use rand_distr::{Exp1, StandardNormal};
use vouchtime_wire::{Body, Destination, Message, Packet, Span};

use crate::attack::Direction;
use crate::scenario::{ClockModel, JitterShape, LinkModel, Passes};

/// The competing traffic is in frames of this many bytes on the wire.
const LOAD_FRAME: usize = 1538;
/// A burst of jitter lasts so long on average.
const BURST: Span = Span::secs(10);
const SHORTEST_FRAME: usize = 64;
/// The most that a reordered frame is held back by.
const REORDERING: Span = Span::millis(2);

pub(crate) fn exponential(mean: Span, rng: &mut ChaCha20Rng) -> Span {
    if mean == Span::ZERO { mean } else { mean.times(rng.sample(Exp1)) }
}

/// The time between a software timestamp and the wire. It only ever lengthens the link.
pub(crate) fn stack_delay(host: &ClockModel, rng: &mut ChaCha20Rng) -> Span {
    let is_spike = rng.random_bool(host.spike_chance().0);
    exponential(host.stack_jitter().0, rng)
        + if is_spike { host.spike().0.times(rng.random()) } else { Span::ZERO }
}

/// One direction of a link.
pub(crate) struct Wire {
    model: LinkModel,
    direction: Direction,
    /// Frames leave in order, and arrive in order unless they are picked not to.
    last_departure: Span,
    last_arrival: Span,
    /// The sum and number of the jitters drawn.
    pub(crate) jitter: (Span, u32),
    /// Whether there is a burst, and until when that stays so.
    burst: (bool, Span),
    /// What changes of route have added to the delay.
    pub(crate) detour: Span,
}

impl Wire {
    pub(crate) fn new(model: LinkModel, direction: Direction) -> Self {
        Self {
            model,
            direction,
            last_departure: Span::ZERO,
            last_arrival: Span::ZERO,
            jitter: (Span::ZERO, 0),
            burst: (true, Span::ZERO),
            detour: Span::ZERO,
        }
    }

    /// When a frame that is ready at `ready` gets its turn, and with it its transmit timestamp.
    pub(crate) fn departure(&mut self, ready: Span, rng: &mut ChaCha20Rng) -> Span {
        self.last_departure = self.last_departure.max(ready + self.queueing(rng));
        self.last_departure
    }

    /// When each copy arrives of a frame that is on the wire from `sent`: none if it is lost.
    pub(crate) fn arrivals(
        &mut self,
        sent: Span,
        frame: &mut Vec<u8>,
        rng: &mut ChaCha20Rng,
    ) -> Vec<Span> {
        if rng.random_bool(self.model.loss().0) || !self.switches_pass(frame) {
            return Vec::new();
        }
        let mean = self.model.jitter().0;
        let jitter = match self.model.jitter_shape() {
            JitterShape::Exponential => exponential(mean, rng),
            JitterShape::Uniform => mean.times(rng.random_range(0.0..2.0)),
            JitterShape::Pareto => mean.times((1.0 - rng.random::<f64>()).powf(-0.5) - 1.0),
            JitterShape::Gaussian => {
                mean.times((1.0 + rng.sample::<f64, _>(StandardNormal) / 4.0).max(0.0))
            }
            JitterShape::Bursts => {
                while self.burst.1 <= sent {
                    let (was_on, end) = self.burst;
                    self.burst =
                        (!was_on, end + exponential(BURST * if was_on { 9 } else { 1 }, rng));
                }
                exponential(mean.times(if self.burst.0 { 5.5 } else { 0.5 }), rng)
            }
        };
        self.jitter = (self.jitter.0 + jitter, self.jitter.1.saturating_add(1));
        let mut arrival = sent + self.model.delay().0 + self.detour + jitter;
        if self.direction == Direction::Down {
            arrival += self.model.asymmetry().0;
        }
        let bytes = frame.len().max(SHORTEST_FRAME);
        let residence =
            (0..self.stops()).map(|_| self.serialisation(bytes) + self.queueing(rng)).sum();
        arrival += residence;
        if self.model.switches_correct() {
            correct(frame, residence);
        }
        if rng.random_bool(self.model.reordering().0) {
            arrival += REORDERING.times(rng.random());
        } else {
            arrival = arrival.max(self.last_arrival);
            self.last_arrival = arrival;
        }
        let copy = rng
            .random_bool(self.model.duplication().0)
            .then(|| arrival + REORDERING.times(rng.random()));
        [arrival].into_iter().chain(copy).collect()
    }

    /// What the survey says of the link, if anything.
    pub(crate) fn surveyed_delay(&self) -> Option<Span> {
        let least = self.model.delay().0 + self.serialisation(SHORTEST_FRAME) * self.stops();
        self.model.surveyed().then(|| (least - self.model.survey_slack().0).max(Span::ZERO))
    }

    /// How often a frame is stored and forwarded.
    fn stops(&self) -> u32 {
        (self.model.switches().0 + self.model.routers().0) as u32
            + u32::from(self.model.store_and_forward())
    }

    fn switches_pass(&self, frame: &[u8]) -> bool {
        if self.model.routers().0 > 0 {
            return Packet::decode(frame)
                .is_some_and(|own| !own.destination.is_multicast() && !own.is_link_local);
        }
        let Some(packet) = Packet::decode(frame).filter(|_| self.model.switches().0 > 0) else {
            return true;
        };
        let is_signaling = packet.payload.first().is_some_and(|kind| kind & 0x0f == 0x0c);
        match packet.destination {
            _ if packet.is_link_local => self.model.switches_pass() != Passes::Nothing,
            _ if is_signaling && self.model.switches_drop_signaling() => false,
            Destination::Primary => true,
            Destination::PeerDelay => false,
            _ => self.model.switches_pass() == Passes::Unicast,
        }
    }

    /// The port is busy for the load's share of the time, and the wait then has an M/D/1 queue's mean.
    fn queueing(&self, rng: &mut ChaCha20Rng) -> Span {
        let load = self.model.load().0.min(0.99);
        let mean = self.serialisation(LOAD_FRAME).times(0.5 / (1.0 - load));
        if rng.random_bool(load) { exponential(mean, rng) } else { Span::ZERO }
    }

    fn serialisation(&self, bytes: usize) -> Span {
        Span::from_secs_f64(bytes as f64 * 8.0 / (self.model.speed_mbps().0 as f64 * 1e6))
    }
}

/// Adds to the correctionField, if the frame has a Sync.
fn correct(frame: &mut Vec<u8>, residence: Span) {
    let corrected = Packet::decode(frame).and_then(|packet| {
        let is_sync = |message: &Message| matches!(message.body, Body::Sync(_));
        let mut sync = Message::decode(packet.payload).ok().filter(is_sync)?;
        sync.header.correction = sync.header.correction.plus(residence);
        Packet::new(packet.source, packet.destination, &sync.encode()).tagged(packet.vlan).encode()
    });
    corrected.into_iter().for_each(|corrected| *frame = corrected);
}
