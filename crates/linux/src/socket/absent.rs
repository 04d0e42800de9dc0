//! The hosts whose Ethernet address the kernel cannot find.
//!
//! A datagram for one waits for three seconds, and holds its room in the socket's buffer meanwhile.
//! A few slaves that have been unplugged would so leave no room for all the others.

use std::collections::BTreeMap;
use std::net::IpAddr;

use vouchtime_wire::Span;

/// So many datagrams may wait, since a host that is there is often found a moment later.
const GRACE: u8 = 3;
/// After that, one is tried at an interval that grows fourfold from the first to the last of these.
const FIRST_RETRY: Span = Span::millis(10);
const RETRY: Span = Span::secs(2);
/// The kernel itself looks for no more than a quarter of so many hosts at once.
const MAX_HOSTS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Absent {
    /// How many datagrams in a row have had to wait, and when the last was sent.
    hosts: BTreeMap<IpAddr, (u8, Span)>,
    swept: Span,
}

impl Absent {
    pub(super) fn is_worth_trying(&self, host: IpAddr, now: Span) -> bool {
        self.hosts.get(&host).is_none_or(|&(count, last)| {
            count < GRACE
                || now - last >= RETRY.min(FIRST_RETRY * 4u32.pow((count - GRACE).min(8).into()))
        })
    }

    pub(super) fn note(&mut self, host: IpAddr, has_left: bool, now: Span) {
        if now - self.swept >= RETRY {
            self.hosts.retain(|_, (_, last)| now - *last < RETRY * 4);
            self.swept = now;
        }
        let count = self.hosts.remove(&host).map_or(0, |(count, _)| count);
        if !has_left && self.hosts.len() < MAX_HOSTS {
            self.hosts.insert(host, (count.saturating_add(1), now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_is_gone_is_tried_seldom_and_gets_everything_once_it_is_back() {
        let (mut absent, host) = (Absent::default(), IpAddr::from([10, 0, 0, 1]));
        let sent = Vec::from_iter((0..6_000).step_by(100).filter(|&millis| {
            let is_sent = absent.is_worth_trying(host, Span::millis(millis));
            is_sent.then(|| absent.note(host, millis > 4_000, Span::millis(millis)));
            is_sent
        }));
        assert_eq!(sent[..11], [0, 100, 200, 300, 400, 600, 1_300, 3_300, 5_300, 5_400, 5_500]);
    }
}
