//! Masters that nothing vouches for: IEEE 1588's foreign master list.

use super::announced::Announced;
use crate::base::*;
use crate::estimate::Cadence;
use crate::io::{Env, Incoming};

/// The most that one port remembers.
const MAX_MASTERS: usize = 16;
/// A master stands for election once two of its Announces have come within so many intervals.
const WINDOW: u32 = 4;
/// One that is silent is remembered for this long, in case it is slower than it says.
const MEMORY: Span = Span::secs(64);

struct Record {
    announced: Announced,
    sequence: u16,
    cadence: Cadence,
    is_qualified: bool,
    address: Endpoint,
    tlvs: Vec<Tlv>,
}

/// Those of one port, best first.
#[derive(Default)]
pub(crate) struct PlainMasters(Vec<Record>);

impl PlainMasters {
    pub(crate) fn heard(&mut self, env: &Env, announced: Announced, incoming: &Incoming) {
        let (now, Message { header, tlvs, .. }) = (announced.heard, &incoming.message);
        if !may_stand(env, &announced, incoming) {
            // It may have been our master until its time began to come through us.
            return self.0.retain(|record| record.announced.sender != announced.sender);
        }
        let usual = Span::from_log_secs(env.settings.log_announce_interval);
        self.0.retain(|record| now - record.announced.heard <= MEMORY);
        let known = self.0.iter().position(|record| record.announced.sender == announced.sender);
        if known.is_some_and(|index| self.0[index].sequence == header.sequence) {
            return;
        }
        let before = known.map(|index| self.0.remove(index));
        let last = before.as_ref().map(|record| record.announced.heard);
        let mut cadence = before.map(|record| record.cadence).unwrap_or_default();
        let interval = cadence.interval(now, header.log_interval, usual);
        self.0.push(Record {
            announced: Announced { interval, ..announced },
            sequence: header.sequence,
            cadence,
            address: incoming.sender,
            tlvs: tlvs.clone(),
            is_qualified: last.is_some_and(|last| now - last <= interval * WINDOW),
        });
        // Those that have gone, and then one-off senders, go last: they cannot crowd a real master out.
        self.0.sort_by_key(|Record { announced, is_qualified, .. }| {
            let standing = (now - announced.heard > announced.interval * WINDOW, !is_qualified);
            (standing, announced.offering())
        });
        self.0.truncate(MAX_MASTERS);
    }

    /// Those that stand for election, best first.
    pub(crate) fn qualified(&self, now: Instant<Local>) -> impl Iterator<Item = Announced> {
        let live = self.0.iter().filter(move |r| r.is_qualified && r.announced.expires() > now);
        live.map(|record| record.announced)
    }

    /// Where a master's last Announce came from, and its TLVs.
    pub(crate) fn details(&self, sender: PortIdentity) -> Option<(Endpoint, &[Tlv])> {
        let record = self.0.iter().find(|record| record.announced.sender == sender)?;
        Some((record.address, &record.tlvs))
    }
}

/// Whether the port may follow it at all. Our own time, come back around a ring, is no master's.
fn may_stand(env: &Env, announced: &Announced, incoming: &Incoming) -> bool {
    let port = &env.settings.ports[incoming.port];
    let traced = incoming.message.tlvs.iter().flat_map(Tlv::traced);
    !port.is_server_only
        && (port.masters.is_empty() || port.masters.contains(&incoming.sender))
        && !announced.flags.contains(Flags::ALTERNATE_MASTER)
        && announced.data.steps_removed < env.settings.max_steps_removed.into()
        && traced.chain([announced.data.grandmaster]).all(|clock| clock != env.identity)
}
