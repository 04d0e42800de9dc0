//! A signed slave's side of the exchange across routers.
//!
//! It sends a Delay_Req with a nonce. The grandmaster answers with a Sync that has a nonce of its own,
//! and then with an Announce that signs both nonces and its two timestamps. Neither event message can
//! be sent early by anyone else, so the round trip bounds the time, whatever the routers do.
//!
//! The transmit timestamp and the two answers may come in any order, more than once, or never.

use rand::RngExt;

use crate::base::*;
use crate::estimate::remember;
use crate::event::Notice;
use crate::io::{Carrier, Checked, Env, Outbox, Purpose, Refusal};

/// Requests to one grandmaster that wait for their answers: a second of the fastest.
const MAX_REQUESTS: usize = 128;
/// Syncs kept for one request. One that the network duplicates is honestly answered twice.
const MAX_SYNCS: usize = 8;
/// A grandmaster that has not answered for this long, and for four requests, is reported.
const PATIENCE: Span = Span::secs(4);
const REPORT_INTERVAL: Span = Span::secs(1);

/// An Announce whose signature has held.
pub(crate) struct Answer {
    pub(crate) session: VerifiedSession,
    pub(crate) reply: ProbeReply,
    /// That of the Sync which it speaks of.
    pub(crate) challenge: Challenge,
    pub(crate) message: Message,
}

/// A request with all its answers.
pub(crate) struct Exchange {
    pub(crate) port: usize,
    /// The earliest that the request can have left.
    pub(crate) sent: Instant<Local>,
    /// When the Sync came.
    pub(crate) received: Reading,
    /// When the next is due.
    pub(crate) interval: Span,
    pub(crate) answer: Answer,
}

struct Request {
    nonce: Nonce,
    made: Instant<Local>,
    sent: Option<Reading>,
    syncs: Vec<(Challenge, Reading)>,
    answers: Vec<Answer>,
}

struct Server {
    address: Endpoint,
    due: Instant<Local>,
    /// Its silence is next reported then.
    overdue: Instant<Local>,
    /// Oldest first.
    requests: VecDeque<Request>,
}

pub(crate) struct Exchanges {
    port: usize,
    servers: Vec<Server>,
    sequence: u16,
}

/// Each exchange stands for a probe too, so they are no further apart than those.
fn interval(env: &Env) -> Span {
    Span::from_log_secs(env.settings.log_sync_interval).min(env.settings.probe_interval())
}

fn patience(env: &Env) -> Span {
    PATIENCE.max(interval(env) * 4)
}

impl Exchanges {
    pub(super) fn new(env: &Env, port: usize) -> Self {
        let (own, due) = (&env.settings.ports[port], env.local());
        let overdue = due + patience(env);
        let server = |&address| Server { address, due, overdue, requests: VecDeque::new() };
        let servers = own.masters.iter().filter(|_| own.is_routed).map(server).collect();
        Self { port, servers, sequence: 0 }
    }

    pub(super) fn deadline(&self) -> Option<Instant<Local>> {
        self.servers.iter().map(|server| server.due).min()
    }

    /// Forgets the exchanges that are under way.
    pub(super) fn abandon(&mut self) {
        self.servers.iter_mut().for_each(|server| server.requests.clear());
    }

    /// The node has not run for `pause`, and must not take that for silence.
    pub(crate) fn resume(&mut self, pause: Span) {
        self.servers.iter_mut().for_each(|server| server.overdue = server.overdue + pause);
    }

    pub(crate) fn handle_timeout(&mut self, env: &Env, out: &mut Outbox, site: SiteTag) {
        let (now, port) = (env.local(), self.port);
        for server in self.servers.iter_mut().filter(|server| server.due <= now) {
            if now >= server.overdue && env.attachments[port].carrier == Carrier::Forwarding {
                server.overdue = now + REPORT_INTERVAL;
                let address = server.address;
                out.notice(Notice::MasterSilent { port, address, has_refused: false });
            }
            // Spread out, or slaves that start together would ask together for ever.
            server.due = now + interval(env).times(out.rng.random_range(0.9..1.0));
            self.sequence = self.sequence.wrapping_add(1);
            let nonce = out.rng.random();
            let mut message = env.message(port, self.sequence, Body::DelayReq(Timestamp::ZERO));
            message.set_record(site, &ProbeRequest { session: [0; 8], nonce });
            message.pad_to(EXCHANGE_LEN);
            let to = (port, Some(server.address));
            out.send_to(env, to, message, Some(Purpose::Exchange { nonce }));
            let (syncs, answers) = Default::default();
            let request = Request { nonce, made: now, sent: None, syncs, answers };
            server.requests.retain(|own| now - own.made <= env.settings.max_path_delay + PATIENCE);
            remember(&mut server.requests, MAX_REQUESTS, request);
        }
    }

    /// The server and the place of a request that is still open. An answer is known by its nonce and
    /// not by its address, since a host with several may answer from another.
    fn find(&self, nonce: Nonce) -> Checked<(usize, usize)> {
        let place = |server: &Server| server.requests.iter().rposition(|own| own.nonce == nonce);
        let mut all = self.servers.iter().enumerate();
        // A late answer and a replayed one look alike. If no other comes, the silence is reported.
        all.find_map(|(index, server)| Some((index, place(server)?))).ok_or(Refusal::Duplicate)
    }

    /// Whether an answer with this nonce is worth a look at its signature.
    pub(crate) fn awaits(&self, nonce: Nonce) -> Checked {
        self.find(nonce).map(drop)
    }

    pub(crate) fn sent(
        &mut self,
        env: &Env,
        nonce: Nonce,
        at: Reading,
    ) -> Checked<Option<Exchange>> {
        self.update(env, nonce, |request| request.sent = Some(at))
    }

    /// The earliest copy of each Sync counts.
    pub(crate) fn sync(
        &mut self,
        env: &Env,
        (nonce, challenge): (Nonce, Challenge),
        received: Reading,
    ) -> Checked<Option<Exchange>> {
        self.update(env, nonce, |Request { syncs, .. }| {
            if syncs.len() < MAX_SYNCS && syncs.iter().all(|own| own.0 != challenge) {
                syncs.push((challenge, received));
            }
        })
    }

    pub(crate) fn answer(&mut self, env: &Env, answer: Answer) -> Checked<Option<Exchange>> {
        self.update(env, answer.reply.request.nonce, |Request { answers, .. }| {
            if answers.len() < 2 && answers.iter().all(|own| own.challenge != answer.challenge) {
                answers.push(answer);
            }
        })
    }

    fn update(
        &mut self,
        env: &Env,
        nonce: Nonce,
        change: impl FnOnce(&mut Request),
    ) -> Checked<Option<Exchange>> {
        let (index, place) = self.find(nonce)?;
        let server = &mut self.servers[index];
        let request = &mut server.requests[place];
        change(request);
        let mut answers = request.answers.iter().enumerate();
        let pair = answers.find_map(|(index, answer)| {
            Some((index, request.syncs.iter().find(|own| own.0 == answer.challenge)?.1))
        });
        let Some((sent, (answer, received))) = request.sent.zip(pair) else { return Ok(None) };
        let answer = request.answers.swap_remove(answer);
        // The answer to an earlier request could only be older news.
        server.requests.drain(..=place);
        if received.local - sent.local > env.settings.max_path_delay {
            let grandmaster = &answer.session.grandmaster().name;
            return Err(Refusal::on_path(Reason::ProbeUnanswered, grandmaster));
        }
        server.overdue = env.local() + patience(env);
        let (port, sent) = (self.port, sent.local - sent.error);
        Ok(Some(Exchange { port, sent, received, interval: interval(env), answer }))
    }
}
