//! Messages that are passed on without being timed. Each goes out once, so that a ring cannot multiply
//! it, and a probe goes only toward its grandmaster and back.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::base::*;
use crate::io::{
    Checked, Env, Incoming, Outbox, Passage, Refusal, Ticketing, error_ns, hop_inaccuracy,
};
use crate::port::Gate;
use crate::security::Probe;

/// Longer than a frame takes around any ring, and shorter than a sender waits to repeat itself.
const RING_TIME: Span = Span::millis(500);
/// The most messages, and the most probes, that are remembered.
const MAX_REMEMBERED: usize = 4096;

/// A map that forgets by age and by size.
struct Recent<K, V> {
    values: HashMap<K, V>,
    order: VecDeque<(Instant<Local>, K)>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self { values: HashMap::new(), order: VecDeque::new() }
    }
}

impl<K: Copy + Eq + Hash, V> Recent<K, V> {
    /// False if the key is already there.
    fn insert(&mut self, key: K, value: V, now: Instant<Local>, lifetime: Span) -> bool {
        while let Some(&(expires, old)) = self.order.front()
            && (expires <= now || self.order.len() >= MAX_REMEMBERED)
        {
            self.order.pop_front();
            self.values.remove(&old);
        }
        let is_new = !self.values.contains_key(&key);
        if is_new {
            self.values.insert(key, value);
            self.order.push_back((now + lifetime, key));
        }
        is_new
    }
}

/// How a probe came.
struct WayBack {
    port: usize,
    passage: Passage,
    is_answered: bool,
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish()
}

#[derive(Default)]
pub(super) struct Relay {
    flooded: Recent<u64, ()>,
    /// Apart from those, so that a flood of others cannot have a reply go around.
    replies: Recent<u64, ()>,
    probes: Recent<Nonce, WayBack>,
}

impl Relay {
    /// Sends a message out of every other port, once.
    pub(super) fn flood(&mut self, env: &Env, out: &mut Outbox, incoming: &Incoming) {
        let message = &incoming.message;
        // Other transparent clocks in the ring may have changed these.
        let (mut constant, mut message) = (message.clone(), message.clone());
        constant.header.correction = Correction::ZERO;
        if let Body::Announce(announce) = &mut constant.body {
            announce.steps_removed = 0;
            constant.tlvs.iter_mut().for_each(|tlv| Power::change_inaccuracy(tlv, |_| 0));
            let own = error_ns(hop_inaccuracy(env));
            let add = |tlv: &mut Tlv| Power::change_inaccuracy(tlv, |sum| sum.saturating_add(own));
            message.tlvs.iter_mut().for_each(add);
        }
        if self.is_new(&constant.encode(), env.local()) {
            out.flood(env, incoming.port, incoming.envelope, &message.encode(), None);
        }
    }

    /// Whether no message with these bytes has just been flooded.
    pub(super) fn is_new(&mut self, bytes: &[u8], now: Instant<Local>) -> bool {
        self.flooded.insert(hash(bytes), (), now, RING_TIME)
    }

    /// Sends a request toward its grandmaster only, and its reply back the way that it came. Replies
    /// are not checked here, since that would lengthen the round trip. So a forged one closes no way.
    pub(super) fn probe(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        gate: &mut Gate,
        incoming: &Incoming,
        probe: Probe,
    ) -> Checked {
        let (now, message) = (env.local(), &incoming.message);
        let egress = match probe {
            Probe::Request(request, route) => {
                let (port, way) =
                    route.filter(|route| route.0 != gate.index).ok_or(Refusal::NotOurs)?;
                gate.probes.spend(env)?;
                let lifetime = RING_TIME.max(env.settings.max_path_delay);
                let passage = incoming.passage_back(env.is_ticketed());
                let back = WayBack { port: gate.index, passage, is_answered: false };
                self.probes.insert(request.nonce, back, now, lifetime).then(|| {
                    let ticketing =
                        Ticketing::next_if(env.is_ticketed() || gate.sponsored.admits(now));
                    (port, Passage { way, ticketing })
                })
            }
            Probe::Reply(request) => {
                let back = self.probes.values.get_mut(&request.nonce);
                let back = back.filter(|own| own.port != gate.index).ok_or(Refusal::NotOurs)?;
                let is_first = !std::mem::replace(&mut back.is_answered, true);
                let mut passage = back.passage;
                if !is_first && !env.is_ticketed() {
                    gate.probes.spend(env)?;
                    passage.ticketing = Ticketing::Without;
                }
                let is_new = self.replies.insert(hash(&message.encode()), (), now, RING_TIME);
                is_new.then_some((back.port, passage))
            }
        };
        egress.into_iter().for_each(|egress| out.send_by(env, egress, message, None));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use vouchtime_auth::Role;
    use vouchtime_wire::record::ProbeRequest;

    use super::*;

    fn signaling(env: &Env) -> Incoming {
        env.incoming(1, 1, Body::Signaling(env.port_identity(0)))
    }

    #[test]
    fn a_message_that_comes_around_a_ring_is_not_flooded_again() {
        let (mut env, mut out) = (Env::of_test(Role::TransparentClock, 3), Outbox::of_test());
        let mut relay = Relay::default();
        let mut flood = |millis, port, correction| {
            env.set_millis(millis);
            let mut incoming = Incoming { port, ..signaling(&env) };
            incoming.message.header.correction = Span::nanos(correction).into();
            relay.flood(&env, &mut out, &incoming);
            out.ports_sent()
        };
        assert_eq!(
            [flood(0, 0, 0), flood(1, 2, 700), flood(500, 2, 0)],
            [vec![1, 2], vec![], vec![0, 1]]
        );
    }

    #[test]
    fn a_probe_goes_one_way_and_each_reply_back_once() {
        let (env, mut out) = (Env::of_test(Role::TransparentClock, 3), Outbox::of_test());
        let (mut relay, message) = (Relay::default(), signaling(&env));
        let request = ProbeRequest { session: [1; 8], nonce: [2; 16] };
        let mut pass = |port, probe| {
            let _ = relay.probe(&env, &mut out, &mut Gate::new(&env, port), &message, probe);
            out.ports_sent()
        };
        assert_eq!(pass(0, Probe::Reply(request)), []);
        assert_eq!(pass(2, Probe::Request(request, Some((0, None)))), [0]);
        assert_eq!(pass(2, Probe::Reply(request)), []);
        assert_eq!(pass(0, Probe::Reply(request)), [2]);
        assert_eq!(pass(0, Probe::Reply(request)), []);
    }
}
