//! What a server says in its Announces: of itself as a grandmaster, or as a plain boundary clock of
//! the master that it follows.

use super::quality::announce_tlvs;
use crate::base::*;
use crate::event::Quality;
use crate::io::{Env, error_ns, hop_inaccuracy};
use crate::masters::Announced;
use crate::reference::PlainTime;

/// What a boundary clock copies of its master's TLVs must leave room for its own, in any frame.
const MAX_COPIED_LEN: usize = 1024;

/// A plain boundary clock's master, with the TLVs of its last Announce.
pub(crate) struct Parent {
    pub(crate) announced: Announced,
    pub(crate) tlvs: Vec<Tlv>,
}

#[derive(Clone)]
pub(crate) struct Announcement {
    pub(crate) data: Announce,
    pub(crate) flags: Flags,
    pub(super) tlvs: Vec<Tlv>,
}

impl Announcement {
    /// That of a grandmaster, which leaves at `time`.
    pub(super) fn own(env: &Env, quality: &Quality, time: Option<Instant<Master>>) -> Self {
        let (data, flags) = quality.data(env, time);
        let mut tlvs = announce_tlvs(&env.settings, quality.error, quality.utc);
        tlvs.extend(env.settings.traces_path.then(|| Tlv::path_trace([env.identity])));
        Self { data, flags, tlvs }
    }

    /// That of a boundary clock. Without a `parent` it is the grandmaster, and carries the time on.
    ///
    /// The timescale and the UTC offset are always those that `time` came with, since a new master's
    /// may differ.
    pub(super) fn repeated(env: &Env, time: &PlainTime, parent: Option<Parent>) -> Self {
        let (now, is_tai) = (time.line.at(env.local()), time.utc.is_some());
        let utc = time.utc.unwrap_or_default().at(now);
        let utc = Utc { is_valid: utc.is_valid && parent.is_some(), ..utc };
        let mut own = Self::own(env, &Quality { utc, ..Quality::FREE }, Some(now));
        if !is_tai {
            own.flags = Flags::default();
            own.data.utc_offset = env.settings.leaps.at(now).offset;
        }
        let Some(Parent { announced: Announced { data, flags, .. }, tlvs }) = parent else {
            return own;
        };
        let (steps_removed, utc_offset) = (data.steps_removed + 1, own.data.utc_offset);
        Self {
            data: Announce {
                steps_removed,
                utc_offset,
                origin: Timestamp::ZERO,
                reserved: 0,
                ..data
            },
            flags: own.flags | Flags(flags.0 & Flags::TRACEABLE.0),
            tlvs: copied(env, tlvs, own.tlvs),
        }
    }
}

/// The TLVs to pass on, of the master's. Our profile's `own` stand in for those that it lacks.
fn copied(env: &Env, masters: Vec<Tlv>, mut own: Vec<Tlv>) -> Vec<Tlv> {
    let path = masters.iter().flat_map(Tlv::traced).chain([env.identity]);
    let path = env.settings.traces_path.then(|| Tlv::path_trace(path));
    let wanted = masters.into_iter().filter(|tlv| tlv.is_propagated() || Power::of(tlv).is_some());
    let (mut room, added) = (MAX_COPIED_LEN, error_ns(hop_inaccuracy(env)));
    let mut fits =
        |tlv: &Tlv| room.checked_sub(tlv.value.len() + 4).map(|left| room = left).is_some();
    let path = path.filter(&mut fits);
    let mut copies = Vec::from_iter(wanted.filter(fits));
    copies
        .iter_mut()
        .for_each(|tlv| Power::change_inaccuracy(tlv, |sum| sum.saturating_add(added)));
    own.retain(|own| {
        own.kind != Tlv::PATH_TRACE && copies.iter().all(|copy| copy.kind != own.kind)
    });
    own.into_iter().chain(copies).chain(path).collect()
}
