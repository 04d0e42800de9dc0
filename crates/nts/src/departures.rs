//! When recent replies really left, for NTP's interleaved mode (RFC 9769).
//!
//! A reply cannot carry its own transmit timestamp, so the next one does. A client names the earlier
//! reply by the receive timestamp that was in it, and so nothing here is kept by address.

use vouchtime_wire::{Instant, Span, Wall};

use crate::packet::{Header, Standing, Timestamp};

/// A reply whose slot another has taken is forgotten, and its client gets one in the basic mode.
const SLOTS: usize = 1 << 14;
/// Receive timestamps that are closer than this, in units of 2⁻³² s, are taken for the same moment.
const TIE: u64 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Departure {
    received: Timestamp,
    pub(crate) left: Timestamp,
    /// How wrong the server's time could be then.
    pub(crate) error: Span,
    /// Its stratum and reference. The error of a time from another source says nothing now.
    source: (u8, [u8; 4]),
}

/// What a server remembers between requests.
#[derive(Default)]
pub struct Departures {
    /// Empty until a client has a use for it.
    slots: Vec<Option<Departure>>,
    last_received: Timestamp,
    /// That of the latest reply, if its client may ask when it left.
    wanted: Option<Departure>,
}

impl Departures {
    /// Whether the latest reply should be sent with a timestamp, for [`Self::left`].
    pub fn is_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    /// The latest reply has left at `time`, or later.
    pub fn left(&mut self, time: Instant<Wall>) {
        if let Some(wanted) = self.wanted.take() {
            self.slots.resize(SLOTS, None);
            self.slots[slot(wanted.received)] =
                Some(Departure { left: Timestamp::of(time), ..wanted });
        }
    }

    pub(crate) fn begin(&mut self) {
        self.wanted = None;
    }

    /// A receive timestamp that neither the last reply nor a remembered one has too.
    pub(crate) fn distinct(&mut self, time: Instant<Wall>) -> Timestamp {
        let (own, last) = (Timestamp::of(time), self.last_received.0);
        self.last_received =
            if last.wrapping_sub(own.0) < TIE { Timestamp(last.wrapping_add(1)) } else { own };
        let held = self.slots.get(slot(self.last_received)).copied().flatten();
        if held.is_some_and(|held| held.received == self.last_received) {
            self.last_received.0 = self.last_received.0.wrapping_add(1);
        }
        self.last_received
    }

    /// The earlier reply that a request names. Each is told of only once. The reply to this one has
    /// `received`, and `standing`.
    pub(crate) fn exchange(
        &mut self,
        asked: &Header,
        received: Timestamp,
        standing: &Standing,
    ) -> Option<Departure> {
        let may_interleave =
            asked.origin != Timestamp::default() && asked.receive != asked.transmit;
        let (error, source) = (standing.error, (standing.stratum, standing.reference));
        self.wanted =
            may_interleave.then_some(Departure { received, left: received, error, source });
        let slot = self.slots.get_mut(slot(asked.origin)).filter(|_| may_interleave)?;
        slot.take_if(|own| own.received == asked.origin).filter(|own| own.source == source)
    }
}

fn slot(received: Timestamp) -> usize {
    (received.0 >> 2) as usize % SLOTS
}
