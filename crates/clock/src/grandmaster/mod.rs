//! A grandmaster: it follows its source, stands for election, and serves where it wins.
//!
//! Where it does not serve it follows the grandmaster that does, as a slave would. So it can carry
//! that time on when it takes over, and no slave has to step.

mod election;
mod pulse;
mod quality;
mod reference;
mod server;
mod session;
mod source;
mod succession;
mod timescale;

use vouchtime_wire::record::Broadcast;
use vouchtime_wire::{Announce, Flags, Instant, Local, Master, Message, Reading, Span};

use self::election::Seat;
pub use self::pulse::PulseSettings;
use self::pulse::{Pulses, Unnamed};
use self::quality::Damper;
pub use self::quality::Quality;
pub(crate) use self::reference::Reference;
pub use self::reference::SourceReport;
pub(crate) use self::server::SentSync;
use self::server::Server;
use self::source::Source;
use self::succession::Predecessor;
use self::timescale::MAX_LAG;
use crate::budget::Budget;
use crate::context::Context;
use crate::estimate::{Line, Seam};
use crate::receive::{Directory, rank};
use crate::refusal::Refusal;
use crate::slave::Slave;
use crate::{Event, Notice, PortState, TimeSource};

/// The source is looked at at least this often,
const FOLLOW_INTERVAL: Span = Span::secs(1);
/// and the election this often while a port does not serve.
const STANDBY_INTERVAL: Span = Span::millis(250);
/// A time that is served nowhere is given up after this long.
const RETIREMENT: Span = Span::secs(10);
/// A pre-master waits for no more than so many Syncs to learn a time from.
const LEARNING_SYNCS: u32 = 24;

/// The time that a grandmaster serves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Served {
    /// Changes when the time is broken.
    pub timescale: u64,
    /// The time.
    pub time: Instant<Master>,
    /// How much faster it runs than the unsteered oscillator.
    pub rate: f64,
    /// What it says of it.
    pub quality: Quality,
}

pub(crate) struct Grandmaster {
    source: Source,
    pulses: Pulses,
    seats: Vec<Seat>,
    /// It outlasts the serving, so that probes on their way are still answered.
    server: Option<Server>,
    follower: Slave,
    is_following: bool,
    predecessor: Option<Predecessor>,
    quality: Quality,
    damper: Damper,
    review_due: Instant<Local>,
    /// Since when it has had ports to serve, and has waited for a time to serve there.
    learning_since: Option<Instant<Local>>,
    /// The source could not be read the last time, because of a leap second.
    is_leaping: bool,
    /// It is a plain port, and its slave has no verified time.
    is_dry: bool,
}

impl Grandmaster {
    pub(crate) fn new(cx: &mut Context) -> Self {
        Self {
            source: Source::new(&cx.settings, cx.now),
            pulses: Pulses::default(),
            seats: cx.settings.ports.iter().map(|_| Seat::new(cx)).collect(),
            server: None,
            follower: Slave::new(cx),
            is_following: false,
            predecessor: None,
            quality: Quality::FREE,
            damper: Damper::default(),
            review_due: cx.local(),
            learning_since: None,
            is_leaping: false,
            is_dry: matches!(cx.settings.source, TimeSource::Slave),
        }
    }

    pub(crate) fn follower(&mut self) -> Option<&mut Slave> {
        self.is_following.then_some(&mut self.follower)
    }

    pub(crate) fn port_state(&self, port: usize) -> PortState {
        self.seats[port].state
    }

    pub(crate) fn data(&self, cx: &Context) -> (Announce, Flags) {
        self.quality.data(cx)
    }

    pub(crate) fn served(&self, at: Instant<Local>) -> Option<Served> {
        let timescale = &self.server.as_ref().filter(|_| self.is_serving())?.timescale;
        let Line { time, rate, .. } = timescale.line(at);
        Some(Served { timescale: timescale.id, time, rate, quality: self.quality })
    }

    pub(crate) fn stranger_heard(&mut self, port: usize, until: Instant<Local>) {
        self.seats[port].stranger_until = self.seats[port].stranger_until.max(Some(until));
    }

    pub(crate) fn handle_source(&mut self, cx: &mut Context, reference: Option<Reference>) {
        self.is_dry = reference.is_none() && matches!(cx.settings.source, TimeSource::Slave);
        if let Some(reference) =
            reference.filter(|_| !matches!(cx.settings.source, TimeSource::Free))
        {
            self.source.heard(reference);
        }
    }

    pub(crate) fn handle_pulse(&mut self, cx: &mut Context, edge: Reading, is_host_kept: bool) {
        let TimeSource::Pulse(pulse) = cx.settings.source else { return };
        let (reference, unnamed) =
            self.pulses.edge(edge, is_host_kept, &pulse, &self.source, &cx.settings);
        reference.into_iter().for_each(|reference| self.source.heard(reference));
        unnamed.into_iter().for_each(|Unnamed| cx.notice(Notice::PulseUnnamed));
    }

    /// The time goes on, but as a new timescale, since no slave's bracket allows for the seam.
    pub(crate) fn cross(&mut self, cx: &mut Context, seam: Seam) {
        self.source.cross(cx.now, seam);
        self.pulses.cross(seam);
        self.follower.cross(seam);
        self.predecessor.iter_mut().for_each(|predecessor| predecessor.cross(seam));
        if !seam.is_exact() {
            self.server = self.end_timescale(cx).map(|time| Server::new(cx, time));
        }
    }

    /// Returns the time that was being served, if any.
    fn end_timescale(&mut self, cx: &Context) -> Option<Line> {
        let server = self.server.take().filter(|_| self.is_serving());
        server.map(|old| old.timescale.line(cx.local()))
    }

    /// The time goes on as nearly as it can, but as a new timescale: no bound covers the break.
    pub(crate) fn forget_clock(&mut self, cx: &mut Context, is_same_oscillator: bool) {
        self.source.forget_clock(cx.now);
        (self.follower, self.predecessor) = (Slave::new(cx), None);
        self.pulses = Pulses::default();
        let served = self.end_timescale(cx);
        if is_same_oscillator {
            self.server = served.map(|time| Server::new(cx, time));
        } else {
            // No rate that we have is of this oscillator, so serving waits for a new one.
            self.source.forget_oscillator();
            let serving = self.seats.iter_mut().filter(|seat| seat.state == PortState::Master);
            serving.for_each(|seat| seat.state = PortState::PreMaster);
        }
    }

    pub(crate) fn recertify(&mut self, cx: &mut Context) {
        self.server.iter_mut().for_each(|server| server.recertify(cx));
    }

    fn ports_in(&self, state: PortState) -> Vec<usize> {
        (0..self.seats.len()).filter(|&port| self.seats[port].state == state).collect()
    }

    fn is_serving(&self) -> bool {
        self.seats.iter().any(|seat| seat.state == PortState::Master)
    }

    pub(crate) fn deadline(&self) -> Instant<Local> {
        let server = self.server.as_ref().filter(|_| self.is_serving());
        server.map_or(self.review_due, |server| server.deadline().min(self.review_due))
    }

    /// Looks at the source, and holds the election.
    pub(crate) fn review(&mut self, cx: &mut Context, directory: &Directory) {
        if self.is_following {
            self.predecessor = Predecessor::of(cx, directory).or(self.predecessor.take());
        }
        let reading = self.source.read(cx.now, &cx.settings);
        let was_leaping = std::mem::replace(&mut self.is_leaping, reading.is_none());
        if self.is_serving() {
            self.follow(cx, reading, was_leaping);
        }
        self.assess(cx, reading);

        let own = rank(&self.quality.data(cx).0);
        for (port, seat) in self.seats.iter_mut().enumerate() {
            let may_yield = !matches!(cx.settings.source, TimeSource::Slave);
            let rival = directory.best_on(cx, port).filter(|_| may_yield).map(|rival| rival.rank());
            seat.decide(cx, port, own, rival);
            if self.is_dry {
                seat.state = PortState::Listening;
            }
        }
        let winners = self.ports_in(PortState::PreMaster);
        if winners.is_empty() {
            self.learning_since = None;
        } else if self.is_serving() || self.begin(cx, directory, reading) {
            winners.into_iter().for_each(|port| self.seats[port].state = PortState::Master);
            self.assess(cx, reading);
        }

        let now = cx.local();
        self.server.take_if(|server| {
            now - server.deadline() > RETIREMENT
                && self.seats.iter().all(|seat| seat.state != PortState::Master)
        });

        // Plain time is learned only from a master that has beaten us.
        let is_beaten = self.seats.iter().any(|seat| seat.state == PortState::Passive);
        let was_following = self.is_following;
        self.is_following = is_beaten || cx.security.is_some() && !self.is_serving();
        if was_following && !self.is_following && self.is_serving() {
            (self.follower, self.predecessor) = (Slave::new(cx), None);
        }
        let serves_all = self.seats.iter().all(|seat| seat.state == PortState::Master);
        self.review_due = cx.local() + if serves_all { FOLLOW_INTERVAL } else { STANDBY_INTERVAL };
    }

    /// Bends the served time toward the source, or else starts a new one.
    fn follow(&mut self, cx: &mut Context, reading: Option<Line>, was_leaping: bool) {
        let Some(served) = self.server.as_ref().map(|server| server.timescale.line(cx.local()))
        else {
            return;
        };
        let mut target = reading.unwrap_or(served);
        if !self.source.knows_its_rate() {
            target.rate = served.rate;
        }
        if !self.source.has_been_heard() {
            // With no source, a better grandmaster on another port is the time to keep to.
            let leader = self.inheritance(cx).filter(|_| self.follower.is_settled());
            // Nobody has told this host of the leap second. That is no reason to undo it.
            let has_missed_leap = was_leaping && (target.time - served.time).abs() > MAX_LAG;
            if let Some(carried) = leader.or(has_missed_leap.then_some(served)) {
                (self.source.carried, target) = (Some(carried), carried);
            }
        }
        if let Some(server) = &mut self.server
            && !server.timescale.follow(target, &cx.settings)
        {
            *server = Server::new(cx, target);
        }
    }

    /// The predecessor's time. How that stands to UTC is taken over too.
    fn inheritance(&mut self, cx: &Context) -> Option<Line> {
        let (time, utc) =
            self.predecessor.as_ref()?.time(cx.local(), &self.follower, &self.source)?;
        self.source.inherited_utc = utc;
        // Early on the probes allow more than the slaves' brackets do.
        Some(Line { rate: time.rate.clamp(-cx.settings.tolerance, cx.settings.tolerance), ..time })
    }

    /// Starts to serve, unless it is worth waiting to learn the time. Returns whether it has.
    fn begin(&mut self, cx: &mut Context, directory: &Directory, reading: Option<Line>) -> bool {
        let now = cx.local();
        let patience = Span::from_log_secs(cx.settings.log_sync_interval.max(0)) * LEARNING_SYNCS;
        let is_patient = now - *self.learning_since.get_or_insert(now) < patience;
        let awaits_predecessor =
            self.is_following && directory.best(cx).is_some() && !self.follower.is_settled();
        let awaits_source = matches!(cx.settings.source, TimeSource::Ptp(_) | TimeSource::Pulse(_))
            && !self.source.has_been_heard();
        if is_patient && (awaits_predecessor || awaits_source || !self.source.knows_its_rate()) {
            return false;
        }
        let time = match (reading, self.inheritance(cx)) {
            (Some(own), Some(inherited)) if self.source.has_been_heard() => {
                // As near to the time so far as our own source allows.
                let room = self.source.error(now, &cx.settings).unwrap_or(MAX_LAG).min(MAX_LAG / 2);
                Line { time: own.time + (inherited.time - own.time).clamp(-room, room), ..own }
            }
            (_, Some(inherited)) => {
                self.source.carried = Some(inherited).filter(|_| !self.source.has_been_heard());
                inherited
            }
            (Some(own), None) => own,
            (None, None) => return false,
        };
        (self.server, self.learning_since, self.damper) =
            (Some(Server::new(cx, time)), None, Damper::default());
        true
    }

    /// Works out what to announce, and reports a change.
    fn assess(&mut self, cx: &mut Context, reading: Option<Line>) {
        let now = cx.local();
        let served = self.served(now).map(|served| served.time);
        let error = self.source.error(now, &cx.settings).map(|error| match served {
            Some(served) => error + reading.map_or(Span::ZERO, |own| (own.time - served).abs()),
            // What it could come to on taking over. Less would win elections that it then lost.
            None => error + error.min(MAX_LAG / 2),
        });
        let mut quality = self.source.quality(error, now, &cx.settings);
        quality.clock = self.damper.damp(quality.clock, now);
        let time = served.or(reading.map(|own| own.time));
        quality.utc = time.map_or(self.quality.utc, |time| self.source.utc(time, now));
        if !quality.utc.is_valid
            && self.source.gives_tai()
            && matches!(cx.settings.source, TimeSource::Ptp(_))
        {
            quality.kind = Quality::TAI_ONLY;
        }
        let before = std::mem::replace(&mut self.quality, quality);
        if (Quality { error: quality.error, ..before }) != quality {
            cx.events.push_back(Event::Quality(quality));
        }
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context) {
        let ports = self.ports_in(PortState::Master);
        if let Some(server) = self.server.as_mut().filter(|_| !ports.is_empty()) {
            server.handle_timeout(cx, &ports, &self.quality);
        }
    }

    pub(crate) fn sync_sent(&self, cx: &mut Context, port: usize, sync: &SentSync, sent: Reading) {
        if let Some(server) = &self.server {
            server.sync_sent(cx, port, sync, sent);
        }
    }

    pub(crate) fn sign_broadcast(&mut self, cx: &Context, record: Broadcast) -> Option<Message> {
        let is_serving = self.is_serving();
        self.server.as_mut().filter(|_| is_serving)?.sign_broadcast(cx, &self.quality, record)
    }

    pub(crate) fn answer_delay(
        &self,
        cx: &mut Context,
        port: usize,
        request: &Message,
        received: Reading,
    ) {
        if let Some(server) =
            self.server.as_ref().filter(|_| self.seats[port].state == PortState::Master)
        {
            server.answer_delay(cx, port, request, received);
        }
    }

    pub(crate) fn answer_probe(
        &self,
        cx: &Context,
        port: usize,
        budget: &mut Budget,
        message: &Message,
        received: Reading,
    ) -> Result<Message, Refusal> {
        self.server
            .as_ref()
            .ok_or(Refusal::Quiet)?
            .answer_probe(cx, port, budget, message, received)
    }
}
