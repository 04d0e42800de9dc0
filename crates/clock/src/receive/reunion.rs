//! Gives a bare Sync its proof back.
//!
//! A port that hears only plain devices sends its Syncs bare, and the proof in the Follow_Up. Behind
//! a switch that cannot sign, the two wait here for each other, and then go on as a signed pair.

use std::collections::VecDeque;

use vouchtime_wire::record::SyncProof;
use vouchtime_wire::{Body, Instant, Local, Message, Reading, Tlv};

use super::{Key, LIFETIME};
use crate::estimate::remember;

/// Nothing here has been checked, but a half seldom waits longer than a few milliseconds.
const MAX_WAITING: usize = 64;

/// A Sync has its timestamp.
pub(crate) type Half = (Message, Option<Reading>);

#[derive(Default)]
pub(crate) struct Reunion(VecDeque<(Instant<Local>, Half)>);

impl Reunion {
    /// Whether a message is a bare Sync, or a Follow_Up with the proof for one.
    pub(crate) fn concerns(message: &Message) -> bool {
        matches!(message.body, Body::Sync(_)) != message.tlvs.iter().any(Tlv::holds::<SyncProof>)
    }

    /// The Sync and then its Follow_Up, once both have come.
    pub(crate) fn add(&mut self, half: Half, now: Instant<Local>) -> Option<[Half; 2]> {
        self.0.retain(|(came, _)| now - *came < LIFETIME);
        let is_other = |(other, received): &Half| {
            Key::of(&other.header) == Key::of(&half.0.header)
                && received.is_some() != half.1.is_some()
        };
        let Some(index) = self.0.iter().position(|(_, other)| is_other(other)) else {
            remember(&mut self.0, MAX_WAITING, (now, half));
            return None;
        };
        let other = self.0.remove(index)?.1;
        let [mut sync, mut follow_up] =
            if half.1.is_some() { [half, other] } else { [other, half] };
        sync.0.tlvs.extend(follow_up.0.tlvs.extract_if(.., |tlv| tlv.holds::<SyncProof>()));
        Some([sync, follow_up])
    }
}
