//! All of a node's tickets: it asks for them, grants its own, and looks at those that are shown.
//!
//! A responder's grant rides in its signed answer to peer delay. Past a switch only one end asks, so
//! there the requester puts its own into a request, until an answer says that it has arrived.

use rand::RngExt;

use super::book::{Book, Sieve};
use super::pairs::Pairs;
use super::post::Post;
use super::second_network::SecondNetwork;
use crate::base::*;
use crate::estimate::remember;
use crate::io::{ANSWER, Addressee, Checked, Env, Incoming, Issuer, Keys, Outbox, Standing, Way};

use MessageType::{Announce, FollowUp, PdelayReq, PdelayResp, PdelayRespFollowUp, Signaling, Sync};

/// Each kind of ticket that a responder may show, with the stream that it follows. One who only asks
/// shows the first two, and a slave the first four.
const KINDS: [(u8, usize); 8] = [
    (PdelayReq as u8, 3),
    (Signaling as u8, 4),
    (PdelayResp as u8 | ANSWER, 3),
    (PdelayRespFollowUp as u8 | ANSWER, 3),
    (Signaling as u8 | ANSWER, 4),
    (Sync as u8, 0),
    (FollowUp as u8, 1),
    (Announce as u8, 2),
];
/// As many as a port has routes.
const MAX_UNAWARE: usize = 8;
/// A slave registers on the second network once a minute.
const SECOND_NETWORK_SILENCE: Span = Span::secs(150);

/// A responder past a switch that does not know our tickets.
struct Unaware {
    station: Endpoint,
    clock: ClockIdentity,
    hello: Hello,
    /// A grant makes a request slower. Every other goes without, for the bound's sake.
    is_due: bool,
}

/// A neighbour that has shown no ticket for this long has none.
fn silence(env: &Env) -> Span {
    Span::from_log_secs(env.settings.log_pdelay_interval.max(0)) * 4
}

pub(crate) struct Desk {
    pairs: Pairs,
    ports: Vec<(Book, VecDeque<Unaware>)>,
    second_network: SecondNetwork,
    pub(crate) post: Post,
}

impl Desk {
    /// Gives every port a new key, too.
    pub(crate) fn new(env: &Env, out: &mut Outbox) -> Self {
        let ports = 0..env.settings.ports.len();
        out.issuers =
            ports.clone().map(|_| Issuer::new(TicketKey::generate(&mut out.rng))).collect();
        Self {
            pairs: Pairs::new(env, out),
            ports: ports.map(|_| Default::default()).collect(),
            second_network: SecondNetwork::new(out),
            post: Post::new(env),
        }
    }

    /// Starts afresh if someone who has been shut out may know our keys.
    pub(crate) fn recertify(&mut self, env: &Env, out: &mut Outbox, roster: &Roster) {
        if !self.pairs.recertify(roster) {
            let former = std::mem::replace(self, Self::new(env, out));
            // Letters go on, and they name the run.
            self.pairs.run = former.pairs.run;
            self.post = former.post;
        }
    }

    /// Spends the ticket of a message that has come on a port.
    pub(crate) fn admit(
        &mut self,
        env: &Env,
        keys: &Keys,
        out: &Outbox,
        port: usize,
        message: &[u8],
    ) -> Standing {
        let (book, now) = (&mut self.ports[port].0, env.local());
        book.follow(&out.issuers[port]);
        let standing = book.check(message, now);
        if standing != Standing::Stranger || message.first() != Some(&(PdelayReq as u8)) {
            return standing;
        }
        let granted = Message::decode(message).ok().and_then(|request| {
            let (from, grant) = (request.header.source, keys.verifier.read(&request).ok()?);
            let terms = self.pairs.open(env, keys, (from, PdelayReq), &grant)?;
            book.accept(from, &terms, &KINDS[..2], now).then_some(from)
        });
        let Some(from) = granted else { return standing };
        if book.check(message, now) == Standing::Stranger {
            book.pass_spoiled(from, PdelayReq as u8, now);
        }
        Standing::First
    }

    /// Has a Pdelay_Req ask for a grant, and perhaps give ours.
    pub(crate) fn introduce(
        &mut self,
        (env, keys): (&Env, &Keys),
        out: &mut Outbox,
        (port, way): (usize, Option<Way>),
        request: &mut Message,
    ) {
        let is_asked = |own: &&mut Unaware| way.is_some_and(|way| own.station == way.station);
        let grant = self.ports[port].1.iter_mut().find(is_asked).and_then(|own| {
            own.is_due = !own.is_due;
            let (from, terms) = (env.port_identity(port), out.issuers[port].terms(false));
            let to = Some((own.clock, own.hello)).filter(|_| !own.is_due)?;
            self.pairs.seal((env, keys), out, (from, PdelayReq), to, &terms)
        });
        // Past switches a longer request is a slower one, so half of them ask for nothing.
        let is_in_step =
            way.is_some() && self.ports[port].0.is_in_use(env.local(), silence(env) / 2);
        match grant {
            Some(grant) => request.set_record(keys.site(), &grant),
            None if is_in_step && out.rng.random() => {}
            None => request.set_record(keys.site(), &self.pairs.hello(keys)),
        }
    }

    /// The grant for the answer to a Pdelay_Req, if that asks for one.
    pub(crate) fn grant(
        &mut self,
        env: &Env,
        keys: &Keys,
        out: &mut Outbox,
        request: &Incoming,
    ) -> Option<Grant> {
        let (port, message) = (request.port, &request.message);
        let in_grant = || keys.verifier.read(message).map(|own: Grant| own.hello);
        let to = (
            message.header.source.clock,
            keys.verifier.read(message).or_else(|_| in_grant()).ok()?,
        );
        let terms = out.issuers[port].terms(env.is_ticketed());
        let from = (env.port_identity(port), PdelayRespFollowUp);
        let grant = self.pairs.seal((env, keys), out, from, to, &terms)?;
        out.issuers[port].is_wanted = true;
        Some(grant)
    }

    /// Takes the grant in a Pdelay_Resp_Follow_Up whose signature has held.
    pub(crate) fn take(&mut self, env: &Env, keys: &Keys, out: &mut Outbox, follow_up: &Incoming) {
        let (from, (book, unaware)) =
            (follow_up.message.header.source, &mut self.ports[follow_up.port]);
        let Ok(grant) = keys.verifier.read::<Grant>(&follow_up.message) else { return };
        let Some(terms) = self.pairs.open(env, keys, (from, PdelayRespFollowUp), &grant) else {
            return;
        };
        self.post.meet(env, keys, follow_up, [self.pairs.hello(keys), grant.hello]);
        let is_slave = env.member(from.clock).is_some_and(|own| own.roles == [Role::Slave]);
        book.accept(from, &terms, &KINDS[..if is_slave { 4 } else { KINDS.len() }], env.local());
        out.issuers[follow_up.port].is_wanted = true;
        let (station, clock) = (follow_up.sender, from.clock);
        let was = unaware.iter().position(|own| own.station == station);
        let is_due = was.and_then(|index| unaware.remove(index)).is_none_or(|own| own.is_due);
        if !terms.is_mutual && follow_up.way_back().is_some() {
            remember(unaware, MAX_UNAWARE, Unaware { station, clock, hello: grant.hello, is_due });
        }
    }

    /// Takes a letter. It says where its sender's Signaling has got to, which letters to others move too.
    pub(crate) fn letter(&mut self, env: &Env, keys: &Keys, incoming: &Incoming) -> Checked {
        let next = self.post.receive(env, keys, self.pairs.hello(keys), incoming)?;
        let (book, from) = (&mut self.ports[incoming.port].0, incoming.message.header.source);
        if !env.is_ticketed() {
            book.catch_up(from, Signaling as u8, (next, incoming.ticket));
        }
        Ok(())
    }

    /// What a grandmaster across routers says of itself, so that its slaves can write to it.
    pub(crate) fn hello(&self, keys: &Keys) -> Hello {
        self.pairs.hello(keys)
    }

    /// Takes such a grandmaster's answer, whose signature has held.
    pub(crate) fn meet(&mut self, env: &Env, keys: &Keys, answer: &Incoming) {
        if let Ok(theirs) = keys.verifier.read(&answer.message) {
            self.post.meet(env, keys, answer, [self.pairs.hello(keys), theirs]);
        }
    }

    /// Spends a datagram's ticket, and says whom its answers are for.
    pub(crate) fn admit_datagram(
        &mut self,
        env: &Env,
        keys: &Keys,
        datagram: &[u8],
    ) -> (Standing, Addressee) {
        self.second_network.admit(env, keys, &mut self.pairs, datagram)
    }

    pub(crate) fn stamp_datagram(
        &mut self,
        with: (&Env, &Keys),
        out: &mut Outbox,
        datagram: (&mut Vec<u8>, Addressee),
    ) {
        self.second_network.stamp(with, out, &mut self.pairs, datagram);
    }

    /// `all_have_tickets` is what the port's link knows of its neighbours.
    pub(crate) fn sieve(
        &mut self,
        env: &Env,
        out: &Outbox,
        port: usize,
        all_have_tickets: bool,
    ) -> Sieve {
        let (book, _) = &mut self.ports[port];
        book.follow(&out.issuers[port]);
        book.sieve(env.local(), silence(env), all_have_tickets)
    }

    /// `peers` are those that we have dealings with on the second network.
    pub(crate) fn datagram_sieve(
        &mut self,
        env: &Env,
        mut peers: impl Iterator<Item = ClockIdentity>,
    ) -> Sieve {
        let all_have_tickets = peers.all(|clock| self.second_network.knows(clock));
        self.second_network.book.sieve(env.local(), SECOND_NETWORK_SILENCE, all_have_tickets)
    }
}
