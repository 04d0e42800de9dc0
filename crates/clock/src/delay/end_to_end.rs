//! The delay of the whole path to a master, by Delay_Req. Nothing vouches for it.

use rand::RngExt;

use super::exchange::{Exchange, MeanDelay};
use crate::base::*;
use crate::estimate::{RoundTrip, remember};
use crate::io::{Env, Outbox, Purpose};

const MAX_REQUESTS: usize = 4;
/// The delay is used once so many exchanges have shown the master's rate. Until then every Sync
/// draws a request.
const FIRST_EXCHANGES: usize = 3;
/// It is forgotten after so many requests without an answer.
const TIMEOUT: u32 = 16;

/// When a Sync left the master, with what the clocks between have added, and when it came.
type Crossing = (Instant<Peer>, Instant<Local>);

struct Request {
    sequence: u16,
    sync: Crossing,
    sent: Option<Instant<Local>>,
    arrived: Option<Instant<Peer>>,
}

pub(crate) struct EndToEnd {
    port: usize,
    master: Option<PortIdentity>,
    /// Its address, if requests go to it alone.
    to: Option<Endpoint>,
    /// The latest Sync, until a request has been paired with it.
    sync: Option<Crossing>,
    due: Instant<Local>,
    /// The master's wish, once it has answered.
    interval: Span,
    sequence: u16,
    requests: VecDeque<Request>,
    delay: MeanDelay,
    unanswered: u32,
}

impl EndToEnd {
    pub(crate) fn new(env: &Env, out: &mut Outbox, port: usize) -> Self {
        Self {
            port,
            master: None,
            to: None,
            sync: None,
            due: env.local(),
            interval: Span::from_log_secs(env.settings.log_pdelay_interval),
            sequence: out.rng.random(),
            requests: VecDeque::new(),
            delay: MeanDelay::default(),
            unanswered: 0,
        }
    }

    /// Takes in a Sync of the master that is followed.
    pub(crate) fn sync(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        (master, sender): (PortIdentity, Endpoint),
        departure: Instant<Master>,
        received: Reading,
    ) {
        if self.master != Some(master) || self.unanswered > TIMEOUT {
            *self = Self { master: Some(master), ..Self::new(env, out, self.port) };
        }
        let is_unicast =
            env.settings.is_hybrid || !env.settings.ports[self.port].masters.is_empty();
        self.to = Some(sender).filter(|own| is_unicast && own.is_unicast());
        self.sync = Some((Instant::at(departure.since_epoch()), received.local));
        // Spread out, or every slave that heard this Sync would ask at once.
        let soon = env.local() + Span::millis(20).times(out.rng.random());
        self.due = if self.delay().is_none() { soon } else { self.due.max(soon) };
    }

    pub(crate) fn waiting(&self) -> Span {
        self.delay.waiting()
    }

    /// Forgets the exchanges that are under way. The delay stays.
    pub(crate) fn abandon(&mut self) {
        self.sync = None;
        self.requests.clear();
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        self.sync.map(|_| self.due)
    }

    pub(crate) fn handle_timeout(&mut self, env: &Env, out: &mut Outbox) {
        let Some(sync) = self.sync.take_if(|_| env.local() >= self.due) else { return };
        self.sequence = self.sequence.wrapping_add(1);
        let sequence = self.sequence;
        self.unanswered += 1;
        let message = env.message(self.port, sequence, Body::DelayReq(Timestamp::ZERO));
        out.send_to(env, (self.port, self.to), message, Some(Purpose::DelayReq { sequence }));
        let request = Request { sequence, sync, sent: None, arrived: None };
        remember(&mut self.requests, MAX_REQUESTS, request);
        self.due = env.local() + self.interval.times(out.rng.random_range(0.0..2.0));
    }

    pub(crate) fn request_sent(&mut self, sequence: u16, sent: Reading) {
        self.update(sequence, |request| request.sent = Some(sent.local));
    }

    pub(crate) fn handle_response(&mut self, message: &Message) {
        let Body::DelayResp(body) = message.body else { return };
        let Some(correction) = message.header.correction.span() else { return };
        if Some(message.header.source) != self.master {
            return;
        }
        if (-7..=5).contains(&message.header.log_interval) {
            self.interval = Span::from_log_secs(message.header.log_interval);
        }
        let arrived = body.timestamp.instant().map(|arrived| arrived - correction);
        self.update(message.header.sequence, |request| {
            request.arrived = request.arrived.or(arrived)
        });
    }

    /// The timestamp and the response may come in either order.
    fn update(&mut self, sequence: u16, change: impl FnOnce(&mut Request)) {
        let Some(index) = self.requests.iter().position(|r| r.sequence == sequence) else { return };
        change(&mut self.requests[index]);
        let Request { sync: (remote_sent, received), sent, arrived, .. } = self.requests[index];
        if let Some((sent, remote_received)) = sent.zip(arrived) {
            // As peer delay, but the "answer" came first.
            let times = RoundTrip { sent, remote_received, remote_sent, received };
            self.delay.add(Exchange { times, local_error: Span::ZERO, remote_error: Span::ZERO });
            self.requests.remove(index);
            self.unanswered = 0;
        }
    }

    /// The median, because a master's step between a Sync and a request errs either way.
    pub(crate) fn delay(&self) -> Option<Span> {
        self.delay.median().filter(|_| self.delay.exchanges() >= FIRST_EXCHANGES)
    }
}
