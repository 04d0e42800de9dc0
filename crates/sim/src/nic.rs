//! The habits of timestamping hardware.

use rand::RngExt;
use rand::rngs::ChaCha20Rng;
use vouchtime_wire::{Frame, Span};

use crate::scenario::ClockModel;

/// The bytes of an event message that some PHYs write their own timestamp into.
const OVERWRITTEN: std::ops::Range<usize> = 34..44;

/// Where the message starts, and its version byte, if it is an event message.
fn event_message(frame: &[u8]) -> Option<(usize, u8)> {
    let payload = Frame::decode(frame).ok()?.payload;
    let [kind, version] = *payload.first_chunk()?;
    (kind & 0x08 == 0).then_some((frame.len() - payload.len(), version))
}

fn is_stamped(nic: &ClockModel, frame: &[u8], loss: f64, rng: &mut ChaCha20Rng) -> bool {
    let is_known = match event_message(frame) {
        Some((_, version)) => version == 0x02 || !nic.stamps_version_2_0_only(),
        None => !nic.stamps_events_only(),
    };
    is_known && !(loss > 0.0 && rng.random_bool(loss))
}

pub(crate) fn stamps_arrival(nic: &ClockModel, frame: &[u8], rng: &mut ChaCha20Rng) -> bool {
    is_stamped(nic, frame, nic.receive_stamp_loss().0, rng)
}

/// Does to a leaving frame what the hardware does. Returns how late its timestamp is handed over,
/// unless it never is.
pub(crate) fn transmit(nic: &ClockModel, frame: &mut [u8], rng: &mut ChaCha20Rng) -> Option<Span> {
    if let Some((start, _)) = event_message(frame).filter(|_| nic.overwrites_events())
        && let Some(field) = frame[start..].get_mut(OVERWRITTEN)
    {
        rng.fill(field);
    }
    let most = nic.transmit_stamp_delay().0;
    is_stamped(nic, frame, nic.transmit_stamp_loss().0, rng)
        .then(|| if most == Span::ZERO { most } else { most.times(rng.random()) })
}
