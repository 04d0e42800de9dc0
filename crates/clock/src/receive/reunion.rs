//! Gives a bare Sync its proof back.
//!
//! A port that hears only plain devices sends its Syncs bare, and the proof in the Follow_Up. Behind
//! a switch that cannot sign, the two wait here for each other, and then go on as a signed pair.

use std::collections::VecDeque;

use vouchtime_wire::record::SyncProof;
use vouchtime_wire::{Instant, Local, Message, Reading, Tlv};

use super::{Key, LIFETIME};
use crate::estimate::remember;

/// Nothing here has been checked, but a half seldom waits longer than a few milliseconds.
const MAX_WAITING: usize = 64;

/// A Sync has its timestamp.
pub(crate) type Half = (Message, Option<Reading>);

#[derive(Default)]
pub(crate) struct Reunion(VecDeque<(Instant<Local>, Half)>);

impl Reunion {
    /// What can go on now: nothing, the message itself, or a Sync and then its Follow_Up.
    pub(crate) fn add(&mut self, half: Half, now: Instant<Local>) -> Vec<Half> {
        let (is_sync, has_proof) =
            (half.1.is_some(), half.0.tlvs.iter().any(Tlv::holds::<SyncProof>));
        let is_other = |(other, received): &Half| {
            Key::of(&other.header) == Key::of(&half.0.header) && received.is_some() != is_sync
        };
        let waiting = self
            .0
            .iter()
            .position(|(_, other)| is_other(other))
            .filter(|_| !(is_sync && has_proof));
        let Some((_, other)) = waiting.and_then(|index| self.0.remove(index)) else {
            if is_sync == has_proof {
                return vec![half];
            }
            remember(&mut self.0, MAX_WAITING, (now, half));
            return Vec::new();
        };
        // Without a proof the two go on all the same, to be refused by name or used as plain time.
        let [mut sync, mut follow_up] = if is_sync { [half, other] } else { [other, half] };
        sync.0.tlvs.extend(follow_up.0.tlvs.extract_if(.., |tlv| tlv.holds::<SyncProof>()));
        vec![sync, follow_up]
    }

    /// Forgets what is old, and counts the Syncs whose Follow_Up never came.
    pub(crate) fn expire(&mut self, now: Instant<Local>) -> usize {
        let old = self.0.partition_point(|(came, _)| now - *came >= LIFETIME);
        self.0.drain(..old).filter(|(_, (_, received))| received.is_some()).count()
    }
}
