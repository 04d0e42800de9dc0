//! Peer delay to a signing node that has switches in front of it.
//!
//! Ordinary switches drop peer delay's group, and those that speak PTP answer it themselves. So the
//! port that seals our Follow_Ups is asked at the address that they come from. If that fails, every
//! station is asked for it in a link-local datagram, and its answer gives the address to go on with.

use crate::base::*;
use crate::io::Way;

/// The most nodes that one port measures in this way.
const MAX_ROUTES: usize = 8;
/// A search tries another way this often, and a new route is measured so often to learn its rate.
const QUICK: Span = Span::millis(250);
const QUICK_REQUESTS: u8 = 3;
/// A search that has taken this long is worth an alarm,
const PATIENCE: Span = Span::secs(2);
/// and after this long it goes on only that often. In a flood it takes many tries.
const PERSISTENCE: Span = Span::secs(30);
/// A route is given up when no time has come by it for this long.
const LIFETIME: Span = Span::secs(60);

/// A node from which time comes.
#[derive(Clone, Copy)]
pub(crate) struct Upstream {
    /// The port that has sealed it. A bare Sync names none.
    pub(crate) sealer: Option<PortIdentity>,
    /// Where its frames come from, which may be a switch.
    pub(crate) sender: MacAddr,
    pub(crate) grandmaster: ClockIdentity,
}

impl Upstream {
    fn is(&self, other: &Self) -> bool {
        self.sealer == other.sealer && (self.sealer.is_some() || self.sender == other.sender)
    }
}

#[derive(Clone, Copy)]
enum Progress {
    Searching { since: Instant<Local>, tries: u32 },
    Found { way: Way, answered: Instant<Local>, quick_requests: u8 },
}

struct Route {
    upstream: Upstream,
    /// Something signed has come from it. Anyone can have us look for any other.
    is_vouched: bool,
    /// It has answered from there, so its requests do not hand a stranger our tickets.
    has_answered: bool,
    made: Instant<Local>,
    used: Instant<Local>,
    last_request: Instant<Local>,
    progress: Progress,
}

impl Route {
    fn deadline(&self, interval: Span) -> Instant<Local> {
        self.last_request
            + match self.progress {
                Progress::Searching { since, .. } if self.last_request - since < PERSISTENCE => {
                    QUICK
                }
                Progress::Searching { .. } => PATIENCE,
                Progress::Found { quick_requests: 0, .. } => interval,
                Progress::Found { .. } => interval.min(QUICK),
            }
    }

    fn next_way(&mut self, now: Instant<Local>, interval: Span) -> Way {
        let silence = interval.max(QUICK) * 3 + QUICK;
        if matches!(self.progress, Progress::Found { answered, .. } if now - answered > silence) {
            self.progress = Progress::Searching { since: now, tries: 0 };
        }
        self.last_request = now;
        match &mut self.progress {
            Progress::Found { way, quick_requests, .. } => {
                *quick_requests = quick_requests.saturating_sub(1);
                *way
            }
            Progress::Searching { tries, .. } => {
                *tries = tries.wrapping_add(1);
                let is_link_local = *tries % 2 == 0;
                let asks_all = is_link_local && self.upstream.sealer.is_some();
                let station = if asks_all { MacAddr::broadcast() } else { self.upstream.sender };
                Way { station: station.into(), is_link_local }
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Routes(Vec<Route>);

impl Routes {
    /// Time has come from this node again. Anyone can say so, and it only keeps a route alive.
    pub(super) fn keep(&mut self, upstream: &Upstream, now: Instant<Local>) {
        for route in self.0.iter_mut().filter(|route| route.upstream.is(upstream)) {
            route.used = now;
        }
    }

    pub(super) fn has(&self, upstream: &Upstream) -> bool {
        self.0.iter().any(|route| route.upstream.is(upstream))
    }

    /// Begins to look for this node, or goes on. Returns whether the search is still young.
    pub(super) fn seek(
        &mut self,
        upstream: Upstream,
        is_vouched: bool,
        now: Instant<Local>,
    ) -> bool {
        if !self.has(&upstream) && self.make_room(is_vouched, now) {
            self.0.push(Route {
                upstream,
                is_vouched,
                has_answered: false,
                made: now,
                used: now,
                last_request: now - QUICK,
                progress: Progress::Searching { since: now, tries: 0 },
            });
        }
        let Some(route) = self.0.iter_mut().find(|route| route.upstream.is(&upstream)) else {
            return true;
        };
        if is_vouched || !route.is_vouched {
            route.has_answered &= route.upstream.sender == upstream.sender;
            route.upstream = upstream;
            route.is_vouched = is_vouched;
        }
        route.used = now;
        matches!(route.progress, Progress::Searching { since, .. } if now - since < PATIENCE)
    }

    /// A route makes way for a better one at once, and for its like only when it has had its chance.
    /// So forgeries can neither push out a true search nor draw a request each.
    fn make_room(&mut self, is_vouched: bool, now: Instant<Local>) -> bool {
        let rank = |own: &Route| (matches!(own.progress, Progress::Found { .. }), own.is_vouched);
        if self.0.len() == MAX_ROUTES {
            self.0.sort_by_key(|own| (rank(own), own.used));
            let (worst, has_had_chance) = (rank(&self.0[0]), now - self.0[0].made >= PATIENCE);
            if worst < (false, is_vouched)
                || has_had_chance && (is_vouched || worst == (false, false))
            {
                self.0.remove(0);
            }
        }
        self.0.len() < MAX_ROUTES
    }

    /// Whether a request for this node goes to one that is known.
    pub(super) fn has_answered(&self, upstream: &Upstream) -> bool {
        self.0.iter().any(|route| route.upstream.is(upstream) && route.has_answered)
    }

    /// A request for `asked` has been answered by this way.
    pub(super) fn found(&mut self, asked: &Upstream, way: Way, now: Instant<Local>) {
        for route in self.0.iter_mut().filter(|route| route.upstream.is(asked)) {
            let quick_requests = match route.progress {
                Progress::Found { quick_requests, .. } => quick_requests,
                Progress::Searching { .. } => QUICK_REQUESTS,
            };
            route.progress = Progress::Found { way, answered: now, quick_requests };
            route.has_answered = true;
        }
    }

    /// This port answers peer delay's group, so it needs no route.
    pub(super) fn forget(&mut self, port: PortIdentity, sender: Endpoint) {
        self.0.retain(|Route { upstream, .. }| {
            upstream.sealer.map_or(sender != upstream.sender.into(), |own| own != port)
        });
    }

    pub(super) fn hurry(&mut self) {
        for route in &mut self.0 {
            if let Progress::Found { quick_requests, .. } = &mut route.progress {
                *quick_requests = (*quick_requests).max(1);
            }
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn deadline(&self, interval: Span) -> Option<Instant<Local>> {
        self.0.iter().map(|route| route.deadline(interval)).min()
    }

    /// Whom to send a request to now, and how.
    pub(super) fn take_due(&mut self, now: Instant<Local>, interval: Span) -> Vec<(Upstream, Way)> {
        self.0.retain(|route| now - route.used < LIFETIME);
        let due = self.0.iter_mut().filter(|route| route.deadline(interval) <= now);
        due.map(|route| (route.upstream, route.next_way(now, interval))).collect()
    }

    /// The way to where this grandmaster's time comes from, or else any other's.
    pub(super) fn way(&self, grandmaster: ClockIdentity) -> Option<Way> {
        let found = self.0.iter().filter_map(|route| match route.progress {
            Progress::Found { way, .. } => Some((route, way)),
            Progress::Searching { .. } => None,
        });
        let best = found.max_by_key(|(own, _)| (own.upstream.grandmaster == grandmaster, own.used));
        best.map(|(_, way)| way)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: MacAddr = MacAddr(2, 0, 0, 0, 0, 9);

    fn upstream(number: u16) -> Upstream {
        let sealer = Some(PortIdentity { clock: SENDER.into(), number });
        Upstream { sealer, sender: SENDER, grandmaster: SENDER.into() }
    }

    fn at(millis: i64) -> Instant<Local> {
        Instant::at(Span::millis(millis))
    }

    #[test]
    fn a_search_tries_both_ways_keeps_the_one_that_answers_and_begins_again_when_that_stops() {
        let (mut routes, true_way) = (
            Routes::default(),
            Way { station: MacAddr(2, 0, 0, 0, 0, 1).into(), is_link_local: true },
        );
        let way = |routes: &mut Routes, millis| routes.take_due(at(millis), Span::secs(1))[0].1;
        assert!(routes.seek(upstream(1), true, at(0)));
        let unicast = Way { station: SENDER.into(), is_link_local: false };
        assert_eq!(way(&mut routes, 0), unicast);
        assert_eq!(way(&mut routes, 250).station, MacAddr::broadcast().into());
        routes.found(&upstream(1), true_way, at(251));
        assert_eq!(
            [500, 3_000, 4_000].map(|at| way(&mut routes, at)),
            [true_way, true_way, unicast]
        );
        assert!(!routes.seek(upstream(1), true, at(6_000)));
    }

    #[test]
    fn searches_cannot_crowd_out_a_route_that_works() {
        let mut routes = Routes::default();
        routes.seek(upstream(0), true, at(0));
        routes.found(&upstream(0), Way { station: SENDER.into(), is_link_local: false }, at(1));
        (1..100).for_each(|number| {
            _ = routes.seek(upstream(number), true, at(3_000 * i64::from(number)))
        });
        assert_eq!(
            (routes.len(), routes.way(SENDER.into()).unwrap().station),
            (MAX_ROUTES, SENDER.into())
        );
    }

    #[test]
    fn forgeries_neither_push_out_a_true_search_nor_draw_a_request_each() {
        let (mut routes, mut requests) = (Routes::default(), Vec::new());
        for millis in 1..=1_000 {
            routes.seek(upstream(millis), millis == 500, at(millis.into()));
            requests.extend(routes.take_due(at(millis.into()), Span::secs(1)));
        }
        assert!(routes.has(&upstream(500)) && requests.len() <= 33, "{}", requests.len());
        assert!(requests.iter().all(|(asked, _)| !routes.has_answered(asked)));
    }
}
