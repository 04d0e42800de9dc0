//! The state machine's face to its driver. A node is one PTP instance, and beside it a plain one for
//! its source or for each of its plain ports. Only time passes between them, and only one way.

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;

use crate::base::*;
use crate::config::{Credentials, Settings, ValidSettings};
use crate::estimate::Seam;
use crate::event::{Event, Heard, KeptTime, PortHealth, Quality, Status};
use crate::follow::{Holdover, Vote, Worst};
use crate::instance::{Instance, PortFacts};
use crate::io::{Attachment, Datagram, Outgoing, Place, Token, Transmit};
use crate::reference::{Handover, SourceReport};
use crate::serve::Served;
use crate::tickets::{Correspondent, Sieve};
use crate::work::{Job, JobDone};

/// One PTP clock.
///
/// Feed it with the `handle_*` methods. After each, drain [`poll_packet`](Self::poll_packet),
/// [`poll_datagram`](Self::poll_datagram), [`poll_job`](Self::poll_job) and
/// [`poll_event`](Self::poll_event), apply any adjustment, and set
/// one timer for [`poll_timeout`](Self::poll_timeout).
///
/// `now` must be read after the input came and before the output leaves: the bounds rest on that.
/// Ports are indices into [`Settings::ports`]. That of a [`TimeSource::Ptp`](crate::TimeSource::Ptp), or those of
/// [`Settings::plain_ports`], count on from there.
pub struct Node {
    main: Instance,
    /// Each has one port and is a clock of its own, with no table in common with the signed ports.
    plain: Vec<Instance>,
}

impl Node {
    /// Nonces and session keys come from `rng`, so outside a simulation it must be seeded from the
    /// system's random source.
    pub fn start(settings: ValidSettings, mut rng: ChaCha20Rng, now: Reading) -> Self {
        let start = |settings| Instance::new(settings, ChaCha20Rng::from_rng(&mut rng), now);
        let plain = settings.plain_instances().map(start).collect();
        Self { main: Instance::new(settings, rng, now), plain }
    }

    /// As [`start`](Self::start), but it takes the settings on trust. Without `credentials` the node
    /// speaks plain PTP.
    pub fn new(
        settings: Settings,
        credentials: Option<Credentials>,
        rng: ChaCha20Rng,
        now: Reading,
    ) -> Self {
        Self::start(ValidSettings::on_trust(settings, credentials), rng, now)
    }

    /// Takes a message from either transport.
    pub fn handle_packet(
        &mut self,
        now: Reading,
        port: usize,
        packet: Packet<'_>,
        received: Option<Reading>,
    ) {
        self.at_port(now, port, |instance, port| instance.handle_packet(port, packet, received));
    }

    /// Takes a frame, from its destination address on and with any VLAN tag.
    pub fn handle_frame(
        &mut self,
        now: Reading,
        port: usize,
        bytes: &[u8],
        received: Option<Reading>,
    ) {
        if let Some(packet) = Packet::decode(bytes) {
            self.handle_packet(now, port, packet, received);
        }
    }

    /// Takes a datagram from the second network.
    pub fn handle_datagram(&mut self, now: Reading, from: SocketAddr, bytes: &[u8]) {
        self.main.at(now).handle_datagram(from, bytes);
    }

    /// Takes an NTP broadcast, as its header and the message in its extension field. Probes go to
    /// where the latest came from.
    pub fn handle_broadcast(
        &mut self,
        now: Reading,
        from: SocketAddr,
        packet: (&[u8; 48], &[u8]),
        received: Reading,
    ) {
        self.main.at(now).handle_broadcast(from, packet, received);
    }

    /// The message that signs a broadcast's header, if this is a signed grandmaster that serves.
    /// The header must have the time of `now`.
    pub fn sign_broadcast(&mut self, now: Reading, header: [u8; 48]) -> Option<Vec<u8>> {
        let Instance { env, parts, .. } = self.main.at(now);
        Some(parts.server.sign_broadcast(env, header)?.encode())
    }

    /// Takes the transmit timestamp of the frame that left with `token`.
    pub fn handle_tx_timestamp(&mut self, now: Reading, token: Token, sent: Reading) {
        self.at_port(now, token.port, |instance, port| {
            instance.handle_tx_timestamp(Token { port, ..token }, sent)
        });
    }

    /// Takes the state of a port's interface. Until told otherwise, a port is forwarding, with the
    /// address in its settings and hardware timestamps.
    pub fn handle_attachment(&mut self, now: Reading, port: usize, attachment: Attachment) {
        self.at_port(now, port, |instance, port| instance.handle_attachment(port, attachment));
    }

    /// Takes the result of a job. Every job must come back, or its port runs out of them.
    pub fn handle_job_done(&mut self, now: Reading, done: JobDone) {
        self.main.at(now).handle_job_done(done);
    }

    /// Takes what a grandmaster's [`TimeSource::Host`](crate::TimeSource::Host) says of itself. Call it about every second.
    pub fn handle_source_report(&mut self, now: Reading, report: SourceReport) {
        let Instance { env, parts, .. } = self.main.at(now);
        parts.server.handle_source(env, Some(report.into_reference(now)));
    }

    /// A signed slave's time, for the grandmaster of another site that runs on the same oscillator.
    pub fn handover(&mut self, now: Reading) -> Option<Handover> {
        self.main.at(now).handover()
    }

    /// Takes that, as a grandmaster with [`TimeSource::Boundary`](crate::TimeSource::Boundary). Call it several times a second, and
    /// never with one from before a seam or a jump of the clock.
    pub fn handle_handover(&mut self, now: Reading, handover: Handover) {
        let Instance { env, parts, .. } = self.main.at(now);
        parts.server.handle_handover(env, handover);
    }

    /// The answers to a Management message from the node's own host. They change nothing, so they are
    /// given in every mode. `facts` has what the driver knows of each port.
    ///
    /// Each port answers for itself. For the clock, the first instance in the request's domain
    /// answers, or else the node's own.
    pub fn manage(
        &mut self,
        now: Reading,
        request: &[u8],
        mut facts: &[PortFacts],
    ) -> Vec<Vec<u8>> {
        let Ok(request) = Message::decode(request) else { return Vec::new() };
        let is_named = |own: &Instance| own.env.settings.domain == request.header.domain;
        let (has_named, mut answers) = (self.instances().any(|own| is_named(own)), Vec::new());
        for (index, instance) in self.instances().enumerate() {
            let own = facts.split_off(..instance.env.settings.ports.len()).unwrap_or_default();
            if is_named(instance) || !has_named && index == 0 {
                answers.extend(instance.at(now).answers(0, &request, own, answers.is_empty()));
            }
        }
        answers.iter().map(Message::encode).collect()
    }

    /// The unsteered clock is no longer the one that earlier readings came from: it has jumped, or
    /// other hardware has taken its place. All that was measured against it is forgotten.
    pub fn handle_clock_jump(&mut self, now: Reading, is_same_oscillator: bool) {
        self.instances()
            .for_each(|instance| instance.at(now).handle_clock_jump(is_same_oscillator));
    }

    /// The unsteered clock has been carried across a step or a change of its hardware, to within
    /// `doubt` in time and `rate_doubt` in rate. What was measured against it stays, less certain by
    /// that much, and the steered clock is looked at afresh. Hand in no timestamp from before this.
    pub fn handle_clock_seam(&mut self, now: Reading, doubt: Span, rate_doubt: f64) {
        let seam = Seam { at: now.local, doubt, rate_doubt };
        self.instances().for_each(|instance| instance.at(now).handle_clock_seam(seam));
    }

    /// Takes an edge on the pin of a grandmaster's [`TimeSource::Pulse`](crate::TimeSource::Pulse). Give them in order.
    /// `is_host_kept` says that something keeps the host's clock right, so that it can name seconds.
    pub fn handle_pulse(&mut self, now: Reading, edge: Reading, is_host_kept: bool) {
        let Instance { env, out, parts, .. } = self.main.at(now);
        parts.server.handle_pulse(env, out, edge, is_host_kept);
    }

    /// Takes a newer roster of the same site, or another of this node's keys, with no gap in
    /// service. Those of another node or site are ignored, as are any in plain PTP.
    pub fn handle_credentials(&mut self, now: Reading, credentials: Credentials) {
        self.main.at(now).handle_credentials(credentials);
    }

    /// Takes the site's survey in place of the one before. A node starts with an empty one.
    pub fn handle_survey(&mut self, now: Reading, survey: Survey) {
        self.main.at(now).handle_survey(survey);
    }

    /// Takes an NTS server's word on the time at `now`, for a slave's quorum.
    pub fn handle_vote(&mut self, now: Reading, vote: &Vote) {
        let Instance { env, parts, .. } = self.main.at(now);
        parts.follower.vote(env, vote);
    }

    /// Takes from `settings` what [can change](Settings::take_live) while it runs.
    pub fn handle_settings(&mut self, now: Reading, settings: ValidSettings) {
        self.main.at(now).handle_settings(settings.into_parts().0);
    }

    /// Has a slave hold over on the time that it had before a restart, until it locks. It is good for
    /// a second, and until the next seam or jump. Returns whether it is still of use.
    pub fn handle_holdover(&mut self, now: Reading, holdover: Holdover) -> bool {
        let Instance { env, out, parts, .. } = self.main.at(now);
        let is_taken = parts.follower.hold_over(env, out, holdover);
        if is_taken && !self.plain.is_empty() {
            self.handle_timeout(now);
        }
        is_taken
    }

    /// What a restart would need of a slave's time, if that is verified.
    pub fn holdover(&self, now: Reading) -> Option<Holdover> {
        self.main.parts.follower.holdover(&self.main.env, now)
    }

    /// How a slave has stood at worst since the last call. The first call begins the watch.
    pub fn take_worst(&mut self, now: Reading) -> Option<Worst> {
        let Instance { env, parts, .. } = self.main.at(now);
        parts.follower.take_worst(env)
    }

    /// The neighbours that take letters, each with whether it is for us to write first. Only that
    /// end knows of the other when there is a switch between them.
    pub fn correspondents(&mut self) -> Vec<(Correspondent, bool)> {
        self.main.correspondents()
    }

    /// Sends up to [`MAX_LETTER_LEN`](crate::MAX_LETTER_LEN) bytes to a neighbour. They may be lost.
    pub fn send_letter(&mut self, to: Correspondent, content: &[u8]) {
        self.main.send_letter(to, content);
    }

    /// The next letter that has come. It is that neighbour's, but may be from before its last restart.
    pub fn poll_letter(&mut self) -> Option<(Correspondent, Vec<u8>)> {
        self.main.next_letter()
    }

    /// Changes [`Settings::steer`].
    pub fn handle_steering(&mut self, now: Reading, steer: bool) {
        let Instance { env, out, parts, .. } = self.main.at(now);
        parts.follower.set_steering(env, out, steer);
    }

    /// Does whatever is due. An early call is harmless.
    pub fn handle_timeout(&mut self, now: Reading) {
        self.main.at(now).handle_timeout();
        let Instance { env, parts, .. } = &self.main;
        for plain in &mut self.plain {
            plain.parts.server.handle_source(&plain.env, parts.follower.verified_time(env));
            plain.at(now).handle_timeout();
        }
    }

    /// Call last. It ends any slew and any unicast, which would otherwise go on.
    pub fn handle_stop(&mut self, now: Reading) {
        self.instances().for_each(|instance| instance.at(now).cancel_leases());
        self.handle_steering(now, false);
    }

    /// The next message to send.
    pub fn poll_packet(&mut self) -> Option<Outgoing> {
        let first = self.main.env.settings.port_count();
        self.main.out.packets.pop_front().or_else(|| {
            let mut plain = (first..).zip(&mut self.plain);
            let (port, own) =
                plain.find_map(|(port, own)| Some((port, own.out.packets.pop_front()?)))?;
            Some(Outgoing { port, token: own.token.map(|token| Token { port, ..token }), ..own })
        })
    }

    /// The same as a frame, for a driver that has only Ethernet.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        std::iter::from_fn(|| self.poll_packet()).find_map(|own| {
            Some(Transmit { frame: own.packet().encode()?, port: own.port, token: own.token })
        })
    }

    /// The next datagram to send on the second network.
    pub fn poll_datagram(&mut self) -> Option<Datagram> {
        self.main.next_datagram()
    }

    /// The next job to run.
    pub fn poll_job(&mut self) -> Option<Job> {
        self.main.jobs.next()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        let first = self.main.env.settings.port_count();
        self.main.out.events.pop_front().or_else(|| {
            (first..).zip(&mut self.plain).find_map(|(own, plain)| {
                // A grandmaster reports how its source stands in its own terms.
                plain.out.events.retain(|event| !matches!(event, Event::Status(_)));
                let mut event = plain.out.events.pop_front()?;
                event.port_mut().into_iter().for_each(|port| *port = own);
                Some(event)
            })
        })
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It may be in the past.
    pub fn poll_timeout(&self) -> Option<Instant<Local>> {
        [&self.main].into_iter().chain(&self.plain).filter_map(Instance::deadline).min()
    }

    /// How a slave stands at `now`. Other roles keep no time of their own to stand by.
    pub fn status(&self, now: Reading) -> Option<Status> {
        self.main.parts.follower.status(&self.main.env, now)
    }

    /// The [`Served::timescale`] of the last verified sample.
    #[doc(hidden)]
    pub fn followed_timescale(&self) -> Option<u64> {
        self.main.parts.follower.timescale()
    }

    /// What a grandmaster serves at `at`, if it does.
    pub fn served(&self, at: Instant<Local>) -> Option<Served> {
        self.main.parts.server.served(at)
    }

    /// What a grandmaster announces of its time, or would if it served.
    pub fn quality(&self) -> Option<Quality> {
        (self.main.env.settings.role == Role::Grandmaster).then(|| self.main.parts.server.quality())
    }

    /// The time that it keeps at `now`, which may be a moment in the near future.
    pub fn kept_time(&self, now: Reading) -> Option<KeptTime> {
        let Instance { env, parts, .. } = &self.main;
        parts.follower.kept_time(env, now).or_else(|| parts.server.kept_time(env, now))
    }

    /// The time by which keys are judged at `at`: what it serves, or what probes have proved.
    pub fn site_time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        self.served(at).map(|served| served.time).or_else(|| self.main.masters.time(at))
    }

    /// The version of a grandmaster's roster, if that is above ours.
    pub fn newer_roster(&self, now: Reading) -> Option<u64> {
        self.main.masters.newer_roster(now.local)
    }

    /// Whether the message that was last handed in has shown a good ticket, and so is no part of a flood.
    pub fn was_ticketed(&self) -> bool {
        self.main.env.is_ticketed()
    }

    /// What may be dropped unread during a flood of a port, or else of the second network. A plain
    /// port has no tickets, and so no sieve.
    pub fn sieve(&mut self, now: Reading, port: Option<usize>) -> Option<Sieve> {
        self.main.at(now).sieve(port)
    }

    /// How a port's link stands at `now`.
    pub fn health(&self, now: Reading, port: usize) -> Option<PortHealth> {
        let (instance, port) = self.owner(Some(port))?;
        instance.health(now.local, port?)
    }

    /// What the last message said that was refused for `reason`, on a port or else on the second
    /// network. What merely failed to come has said nothing.
    pub fn heard(&self, port: Option<usize>, reason: Reason) -> Option<&Heard> {
        let (instance, place) = self.owner(port)?;
        instance.out.ledger.heard.get(&(place, reason))
    }

    /// How many messages were refused without an event, by the name of the cause: `duplicate`,
    /// `not-ours`, `unstamped`, or a [`Reason`] that did not last.
    pub fn ignored(&self) -> BTreeMap<&'static str, u64> {
        let mut sums = BTreeMap::new();
        let counts = [&self.main].into_iter().chain(&self.plain).map(|own| &own.out.ledger.ignored);
        counts.flatten().for_each(|(cause, count)| *sums.entry(*cause).or_default() += count);
        sums
    }

    /// The instance that has a place, and the number that it has there.
    fn owner(&self, place: Place) -> Option<(&Instance, Place)> {
        match place.and_then(|port| port.checked_sub(self.main.env.settings.port_count())) {
            Some(index) => Some((self.plain.get(index)?, Some(0))),
            None => Some((&self.main, place)),
        }
    }

    fn instances(&mut self) -> impl Iterator<Item = &mut Instance> {
        [&mut self.main].into_iter().chain(&mut self.plain)
    }

    /// Gives an input to the instance that has the port, by the number that it has there.
    fn at_port(&mut self, now: Reading, port: usize, handle: impl FnOnce(&mut Instance, usize)) {
        let Some(place) = port.checked_sub(self.main.env.settings.port_count()) else {
            return handle(self.main.at(now), port);
        };
        let Some(plain) = self.plain.get_mut(place) else { return };
        handle(plain.at(now), 0);
        if let Some(reference) = plain.parts.follower.reference(&plain.env) {
            let Instance { env, parts, .. } = self.main.at(now);
            parts.server.handle_source(env, Some(reference));
        }
    }
}
