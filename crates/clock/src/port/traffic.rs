//! When each kind of message last came on a port, and what follows from that of its link. Peer delay
//! goes both ways, so each end can tell which direction has failed.

use crate::base::*;
use crate::config::DelayMechanism;
use crate::event::{LinkFault, PortHealth};
use crate::io::{Env, Incoming};

/// An unbroken run of requests for peer delay.
#[derive(Clone, Copy)]
struct Asking {
    first: Instant<Local>,
    /// It is over unless another comes by then.
    until: Instant<Local>,
    /// Absent once one of them has been in ours.
    other_domain: Option<u8>,
}

pub(crate) struct Traffic {
    /// The last frame of any kind, or else when the port was opened.
    frame: Instant<Local>,
    /// Who last spoke peer delay, and from where.
    neighbour: Option<(ClockIdentity, Endpoint)>,
    is_untagged: bool,
    has_answered: bool,
    /// The neighbour's requests since its last answer to one of ours.
    asked: Option<Asking>,
    /// The first Announce since the last Sync, and until when the latest one counts.
    announced: Option<(Instant<Local>, Instant<Local>)>,
    /// The last Sync that passed its checks shows that time comes until then.
    timed_until: Instant<Local>,
}

impl Traffic {
    pub(crate) fn new(now: Instant<Local>) -> Self {
        Self {
            frame: now,
            neighbour: None,
            is_untagged: false,
            has_answered: false,
            asked: None,
            announced: None,
            timed_until: now,
        }
    }

    pub(crate) fn frame(&mut self, now: Instant<Local>) {
        self.frame = now;
    }

    /// Takes a message, whatever its checks will make of it.
    pub(crate) fn message(&mut self, env: &Env, incoming: &Incoming) {
        let (now, message) = (env.local(), &incoming.message);
        let sender = Some((message.header.source.clock, incoming.sender));
        let other_domain = Some(message.header.domain).filter(|own| *own != env.settings.domain);
        match message.body {
            // One that has come past a switch says nothing of the link to that switch.
            Body::PdelayReq(..) if incoming.way_back().is_some() => {}
            Body::PdelayReq(..) => {
                let until =
                    now + Span::from_log_secs(env.settings.log_pdelay_interval.max(0)).times(2.5);
                let run = self.asked.filter(|run| run.until > now);
                self.asked = Some(match run {
                    Some(run) => {
                        Asking { until, other_domain: run.other_domain.and(other_domain), ..run }
                    }
                    None => Asking { first: now, until, other_domain },
                });
                self.is_untagged = incoming.envelope.vlan.is_none_or(|tag| tag.id == 0);
                self.neighbour = self.neighbour.filter(|_| self.has_answered).or(sender);
            }
            _ if other_domain.is_some() => {}
            Body::PdelayResp(body) if body.requester == env.port_identity(incoming.port) => {
                self.neighbour = sender;
                self.has_answered = true;
                self.asked = None;
            }
            Body::Announce(_) => {
                let until = now + env.settings.listening_time().max(Span::secs(3));
                let lasting = self.announced.filter(|(_, until)| *until > now);
                self.announced = Some((lasting.map_or(now, |(first, _)| first), until));
            }
            Body::Sync(_) => self.announced = None,
            _ => {}
        }
    }

    /// The neighbour and its domain, if it has lately asked for peer delay in another one alone.
    pub(crate) fn foreign_neighbour(&self, now: Instant<Local>) -> Option<(ClockIdentity, u8)> {
        let domain = self.asked.filter(|run| run.until > now)?.other_domain?;
        Some((self.neighbour?.0, domain))
    }

    /// A Sync has passed its checks, and the next is due in `interval`.
    pub(crate) fn time(&mut self, now: Instant<Local>, interval: Span) {
        self.timed_until = now + interval * 3 + Span::secs(1);
    }

    /// The node has not run for `pause`, and must not take that for silence.
    pub(crate) fn resume(&mut self, pause: Span) {
        self.frame = self.frame + pause;
        self.timed_until = self.timed_until + pause;
        self.asked = None;
        self.announced = None;
    }

    /// `takes_time` says that the port follows or forwards.
    pub(crate) fn health(
        &self,
        env: &Env,
        port: usize,
        now: Instant<Local>,
        takes_time: bool,
    ) -> PortHealth {
        let settings = &env.settings;
        let interval = |log: i8| Span::from_log_secs(log.max(0));
        let is_peer_to_peer = settings.mechanism(port) == DelayMechanism::PeerToPeer;
        // End to end, only a master speaks unasked.
        let patience = match is_peer_to_peer {
            true => interval(settings.log_pdelay_interval).times(1.25),
            false => interval(settings.log_announce_interval.max(1)) * 3,
        };
        let has_vlan = settings.vlan.is_some_and(|own| own.id != 0);
        let asked = self.asked.filter(|run| is_peer_to_peer && run.until > now);
        let deaf = match asked.and_then(|run| run.other_domain) {
            Some(domain) => LinkFault::OtherDomain(domain),
            None if has_vlan && self.is_untagged && !self.has_answered => LinkFault::Untagged,
            None => LinkFault::Unanswered,
        };
        let announced = self.announced.filter(|(_, until)| takes_time && *until > now);
        let faults = [
            (LinkFault::Silent, Some(self.frame), patience),
            (deaf, asked.map(|run| run.first), patience),
            (
                LinkFault::NoSync,
                announced.map(|own| own.0),
                interval(settings.log_sync_interval) * 3,
            ),
        ];
        let lasting = |(fault, since, patience): (LinkFault, Option<Instant<Local>>, Span)| {
            Some((fault, now - since?)).filter(|(_, lasted)| *lasted > patience)
        };
        let (clock, address) = self.neighbour.unzip();
        PortHealth {
            neighbour: clock.map(|clock| env.name_of(clock)),
            address,
            is_expected: self.has_answered || clock.is_some_and(|own| env.member(own).is_some()),
            fault: faults.into_iter().find_map(lasting),
            brings_time: now < self.timed_until,
            is_authenticated: false,
            delay: None,
            least_delays: Vec::new(),
            signed_neighbours: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_neighbour_is_deaf_only_while_it_goes_on_asking_and_never_answers() {
        let mut env = Env::of_test(Role::Slave, 1);
        let mut traffic = Traffic::new(env.local());
        let asks = |secs: i64| {
            env.set_millis(secs * 1_000);
            traffic.frame(env.local());
            traffic.message(&env, &env.incoming(1, 0, Body::PdelayReq(Timestamp::ZERO, [0; 10])));
            traffic.health(&env, 0, env.local(), true).fault
        };
        assert_eq!(
            [0, 20, 21, 22].map(asks),
            [None, None, None, Some((LinkFault::Unanswered, Span::secs(2)))]
        );
    }
}
