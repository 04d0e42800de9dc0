//! A plain master's side of unicast negotiation: which slaves get which messages, and when.
//!
//! Anyone can ask in another's name, and one request draws many messages. So the sum of all rates is
//! limited, and so is the life of a grant.

use std::collections::BTreeSet;

use crate::base::*;
use crate::estimate::stated_interval;

/// Announces and Syncs a second, to all slaves together.
const MAX_RATE: f64 = 8192.0;
const MAX_STREAMS: usize = 4096;
/// In seconds. It is the longest of G.8275.2.
const MAX_DURATION: u32 = 1000;

/// A port of ours, a slave, and whether it is the Syncs or else the Announces.
pub(super) type Key = (usize, Endpoint, bool);

struct Stream {
    log_interval: i8,
    due: Instant<Local>,
    until: Instant<Local>,
    sequence: u16,
}

fn rate(log_interval: i8) -> f64 {
    2f64.powi(-i32::from(log_interval))
}

/// One message that is to go now.
pub(super) struct Due {
    pub(super) key: Key,
    pub(super) sequence: u16,
    pub(super) log_interval: i8,
}

#[derive(Default)]
pub(crate) struct Grants {
    streams: BTreeMap<Key, Stream>,
    order: BTreeSet<(Instant<Local>, Key)>,
    rate: f64,
}

impl Grants {
    /// The answer to a request. Its duration is zero if it is refused.
    pub(crate) fn request(
        &mut self,
        now: Instant<Local>,
        (port, slave): (usize, Endpoint),
        kind: MessageType,
        Lease { log_interval, duration }: Lease,
    ) -> Lease {
        let duration = duration.min(MAX_DURATION);
        let is_granted = stated_interval(log_interval).is_some()
            && match kind {
                MessageType::Sync | MessageType::Announce => {
                    let key = (port, slave, kind == MessageType::Sync);
                    self.open(now, key, log_interval, now + Span::secs(duration.into()))
                }
                // Every Delay_Req is answered anyway.
                kind => kind == MessageType::DelayResp,
            };
        Lease { log_interval, duration: if is_granted { duration } else { 0 } }
    }

    fn open(
        &mut self,
        now: Instant<Local>,
        key: Key,
        log_interval: i8,
        until: Instant<Local>,
    ) -> bool {
        let before = self.streams.get(&key);
        let others = self.rate - before.map_or(0.0, |own| rate(own.log_interval));
        if others + rate(log_interval) > MAX_RATE
            || before.is_none() && self.streams.len() == MAX_STREAMS
        {
            return false;
        }
        // A renewal keeps the beat, so that asking again draws nothing more.
        let next = now + Span::from_log_secs(log_interval);
        let (due, sequence) =
            self.close(key).map_or((now, 0), |own| (own.due.min(next), own.sequence));
        self.insert(key, Stream { log_interval, due, until, sequence });
        true
    }

    pub(crate) fn cancel(&mut self, (port, slave): (usize, Endpoint), kind: MessageType) {
        if matches!(kind, MessageType::Sync | MessageType::Announce) {
            self.close((port, slave, kind == MessageType::Sync));
        }
    }

    fn insert(&mut self, key: Key, stream: Stream) {
        self.rate += rate(stream.log_interval);
        self.order.insert((stream.due, key));
        self.streams.insert(key, stream);
    }

    fn close(&mut self, key: Key) -> Option<Stream> {
        let stream = self.streams.remove(&key)?;
        self.order.remove(&(stream.due, key));
        self.rate -= rate(stream.log_interval);
        Some(stream)
    }

    pub(super) fn deadline(&self) -> Option<Instant<Local>> {
        self.order.first().map(|(due, _)| *due)
    }

    pub(super) fn next_due(&mut self, now: Instant<Local>) -> Option<Due> {
        loop {
            let &(_, key) = self.order.first().filter(|(due, _)| *due <= now)?;
            let Some(mut stream) = self.close(key).filter(|own| own.until > now) else { continue };
            let (log_interval, sequence) = (stream.log_interval, stream.sequence);
            is_due(&mut stream.due, log_interval, now);
            self.insert(key, Stream { sequence: sequence.wrapping_add(1), ..stream });
            return Some(Due { key, sequence, log_interval });
        }
    }
}

/// Whether a periodic timer is due. If so it moves on: on its grid, unless a whole period was missed.
pub(super) fn is_due(due: &mut Instant<Local>, log_interval: i8, now: Instant<Local>) -> bool {
    let (period, is_due) = (Span::from_log_secs(log_interval), now >= *due);
    if is_due {
        *due = if *due + period > now { *due + period } else { now + period };
    }
    is_due
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Instant<Local> {
        Instant::at(Span::millis(millis))
    }

    fn slave(number: u32) -> (usize, Endpoint) {
        (0, Endpoint::Ip(std::net::Ipv4Addr::from(number).into()))
    }

    fn ask(grants: &mut Grants, now: i64, number: u32, log_interval: i8, duration: u32) -> u32 {
        let lease = Lease { log_interval, duration };
        grants.request(at(now), slave(number), MessageType::Sync, lease).duration
    }

    #[test]
    fn a_grant_is_served_at_its_rate_until_it_ends_however_often_it_is_asked_for() {
        let (mut grants, mut sent) = (Grants::default(), Vec::new());
        for now in 0..20_000 {
            if now < 2_000 {
                assert_eq!(ask(&mut grants, now, 1, -2, 8), 8);
            }
            sent.extend(grants.next_due(at(now)).map(|due| (now, due.sequence)));
        }
        assert_eq!(sent, Vec::from_iter((0..40).map(|count| (count * 250, count as u16))));
        assert_eq!((grants.deadline(), grants.rate), (None, 0.0));
    }

    #[test]
    fn requests_past_the_limits_are_refused_and_those_who_have_a_grant_keep_it() {
        let mut grants = Grants::default();
        assert_eq!(ask(&mut grants, 0, 0, -8, 60), 0);
        assert_eq!((0..100).filter(|&n| ask(&mut grants, 0, n, -7, u32::MAX) == 1000).count(), 64);
        assert_eq!(ask(&mut grants, 1, 3, -7, 60), 60);
        grants.cancel(slave(3), MessageType::Sync);
        assert_eq!(ask(&mut grants, 2, 99, -7, 60), 60);
        let mut grants = Grants::default();
        assert_eq!((0..5000).filter(|&n| ask(&mut grants, 0, n, 4, 60) > 0).count(), MAX_STREAMS);
    }
}
