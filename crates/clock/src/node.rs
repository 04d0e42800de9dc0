//! The state machine's face to its driver.

use std::net::SocketAddr;

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use vouchtime_wire::{Instant, Local, Master, Reading, Span};

use crate::estimate::Seam;
use crate::instance::Instance;
use crate::{
    Attachment, Credentials, Datagram, Event, Job, JobDone, KeptTime, Served, Settings,
    SourceReport, Status, TimeSource, Token, Transmit,
};

/// One PTP clock.
///
/// Feed it with the `handle_*` methods. After each, drain [`poll_transmit`](Self::poll_transmit),
/// [`poll_datagram`](Self::poll_datagram), [`poll_job`](Self::poll_job) and
/// [`poll_event`](Self::poll_event), apply any adjustment, and set
/// one timer for [`poll_timeout`](Self::poll_timeout).
///
/// `now` must be read after the input came and before the output leaves: the bounds rest on that.
/// Ports are indices into [`Settings::ports`]. That of a [`TimeSource::Ptp`], or those of
/// [`Settings::plain_ports`], count on from there.
pub struct Node {
    main: Instance,
    /// A grandmaster's plain slave, or a slave's plain grandmasters. Each has one port and is a
    /// clock of its own, so that only time passes between it and the signed ports, and only one way.
    annexes: Vec<Instance>,
}

impl Node {
    /// Without `credentials` the node speaks plain PTP. Nonces and session keys come from `rng`, so
    /// outside a simulation it must be seeded from the system's random source.
    pub fn new(
        settings: Settings,
        credentials: Option<Credentials>,
        mut rng: ChaCha20Rng,
        now: Reading,
    ) -> Self {
        let annexes: Vec<Settings> = match &settings.source {
            TimeSource::Ptp(source) => vec![Settings { steer: false, ..Settings::clone(source) }],
            _ => settings.plain_ports.iter().map(plain_port).collect(),
        };
        let annexes = annexes
            .into_iter()
            .map(|annex| Instance::new(annex, None, ChaCha20Rng::from_rng(&mut rng), now))
            .collect();
        Self { main: Instance::new(settings, credentials, rng, now), annexes }
    }

    /// Takes a frame, from its destination address on and with any VLAN tag.
    pub fn handle_frame(
        &mut self,
        now: Reading,
        port: usize,
        bytes: &[u8],
        received: Option<Reading>,
    ) {
        self.at_port(now, port, |instance, port| instance.handle_frame(port, bytes, received));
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
        (header, signed): (&[u8; 48], &[u8]),
        received: Reading,
    ) {
        self.main.at(now).handle_broadcast(from, header, signed, received);
    }

    /// The message that signs a broadcast's header, if this is a signed grandmaster that serves.
    /// The header must have the time of `now`.
    pub fn sign_broadcast(&mut self, now: Reading, header: [u8; 48]) -> Option<Vec<u8>> {
        self.main.at(now).sign_broadcast(header)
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

    /// Takes what a grandmaster's [`TimeSource::Host`] says of itself. Call it about every second.
    pub fn handle_source_report(&mut self, now: Reading, report: SourceReport) {
        self.main.at(now).handle_source(Some(report.into_reference(now)));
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

    /// Takes an edge on the pin of a grandmaster's [`TimeSource::Pulse`]. Give them in order.
    /// `is_host_kept` says that something keeps the host's clock right, so that it can name seconds.
    pub fn handle_pulse(&mut self, now: Reading, edge: Reading, is_host_kept: bool) {
        self.main.at(now).handle_pulse(edge, is_host_kept);
    }

    /// Takes a newer roster of the same site, or another of this node's keys, with no gap in
    /// service. Those of another node or site are ignored, as are any in plain PTP.
    pub fn handle_credentials(&mut self, now: Reading, credentials: Credentials) {
        self.main.at(now).handle_credentials(credentials);
    }

    /// Changes [`Settings::steer`].
    pub fn handle_steering(&mut self, now: Reading, steer: bool) {
        self.main.at(now).set_steering(steer);
    }

    /// Does whatever is due. An early call is harmless.
    pub fn handle_timeout(&mut self, now: Reading) {
        self.main.at(now).handle_timeout();
        for annex in &mut self.annexes {
            annex.at(now).handle_source(self.main.verified_time());
            annex.handle_timeout();
        }
    }

    /// Call last. It ends any slew, which would otherwise go on for ever.
    pub fn handle_stop(&mut self, now: Reading) {
        self.handle_steering(now, false);
    }

    /// The next frame to send.
    pub fn poll_transmit(&mut self) -> Option<Transmit> {
        let first = self.main.port_count();
        self.main.cx.transmits.pop_front().or_else(|| {
            let mut annexes = (first..).zip(&mut self.annexes);
            let (port, Transmit { frame, token, .. }) =
                annexes.find_map(|(port, annex)| Some((port, annex.cx.transmits.pop_front()?)))?;
            Some(Transmit { port, frame, token: token.map(|token| Token { port, ..token }) })
        })
    }

    /// The next datagram to send on the second network.
    pub fn poll_datagram(&mut self) -> Option<Datagram> {
        self.main.cx.datagrams.pop_front()
    }

    /// The next job to run.
    pub fn poll_job(&mut self) -> Option<Job> {
        self.main.cx.jobs.next()
    }

    /// The next event.
    pub fn poll_event(&mut self) -> Option<Event> {
        let first = self.main.port_count();
        self.main.cx.events.pop_front().or_else(|| {
            (first..).zip(&mut self.annexes).find_map(|(own, annex)| {
                // A grandmaster reports how its source stands in its own terms.
                annex.cx.events.retain(|event| !matches!(event, Event::Status(_)));
                let mut event = annex.cx.events.pop_front()?;
                event.port_mut().into_iter().for_each(|port| *port = own);
                Some(event)
            })
        })
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). It may be in the past.
    pub fn poll_timeout(&self) -> Option<Instant<Local>> {
        [&self.main].into_iter().chain(&self.annexes).filter_map(Instance::deadline).min()
    }

    /// How a slave stands at `now`. Other roles keep no time of their own to stand by.
    pub fn status(&self, now: Reading) -> Option<Status> {
        self.main.status(now)
    }

    /// What a grandmaster serves at `at`, if it does.
    pub fn served(&self, at: Instant<Local>) -> Option<Served> {
        self.main.served(at)
    }

    /// The time that it keeps at `now`, which may be a moment in the near future.
    pub fn kept_time(&self, now: Reading) -> Option<KeptTime> {
        self.main.kept_time(now)
    }

    /// The time by which keys are judged at `at`: what it serves, or what probes have proved.
    pub fn site_time(&self, at: Instant<Local>) -> Option<Instant<Master>> {
        self.main.site_time(at)
    }

    fn instances(&mut self) -> impl Iterator<Item = &mut Instance> {
        [&mut self.main].into_iter().chain(&mut self.annexes)
    }

    /// Gives an input to the instance that has the port, by the number that it has there.
    fn at_port(&mut self, now: Reading, port: usize, handle: impl FnOnce(&mut Instance, usize)) {
        let Some(place) = port.checked_sub(self.main.port_count()) else {
            return handle(self.main.at(now), port);
        };
        if let Some(annex) = self.annexes.get_mut(place) {
            handle(annex.at(now), 0);
            if let Some(reference) = annex.reference() {
                self.main.at(now).handle_source(Some(reference));
            }
        }
    }
}

/// No bound rests on a plain port's time, so it may follow the slave's as fast as that moves.
fn plain_port(settings: &Settings) -> Settings {
    const WANDER: f64 = 20e-6;
    Settings {
        source: TimeSource::Slave,
        listen: Some(Span::ZERO),
        wander: WANDER,
        tolerance: 2.0 * settings.tolerance,
        ..settings.clone()
    }
}
