//! The part behind every port that serves: it follows a source, works out what may be said of that,
//! and offers the time on the ports that the role gives it.

use rand::RngExt;

use super::admission::Admission;
use super::announcement::{Announcement, Parent};
use super::grants::Grants;
use super::offer::Offer;
use super::pulse::{Pulses, Unnamed};
use super::quality::Damper;
use super::source::Source;
use super::timescale::{MAX_LAG, Timescale};
use crate::base::*;
use crate::config::TimeSource;
use crate::estimate::{Line, Seam};
use crate::event::{Event, KeptTime, Notice, Quality};
use crate::io::{Checked, Env, Incoming, Keys, Outbox, Refusal, SentAnswer};
use crate::masters::{Offering, Rank};
use crate::port::Port;
use crate::reference::{Handover, PlainTime, Reference};

/// A time that is served nowhere is given up after this long.
const RETIREMENT: Span = Span::secs(10);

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

/// The time of another grandmaster, which this server may carry on.
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    pub(crate) line: Line,
    /// Absent if it is UTC itself.
    pub(crate) utc: Option<Utc>,
    /// It has been followed for long enough to know its rate well.
    pub(crate) is_settled: bool,
}

pub(crate) struct Server {
    keys: Option<Arc<Keys>>,
    source: Source,
    pulses: Pulses,
    /// The source at the last look. Around a leap second it cannot be read.
    reading: Option<Line>,
    ports: Vec<usize>,
    /// Those on which it serves beside a better master, for the slaves' quorum.
    beaten: Vec<usize>,
    /// It outlasts the serving, so that probes on their way are still answered.
    offer: Option<Offer>,
    quality: Quality,
    /// When that was worked out.
    assessed: Instant<Local>,
    damper: Damper,
    /// It serves a slave's time, and that slave has none that is verified.
    lacks_time: bool,
    /// The latest from a signed boundary clock's slave.
    handover: Option<Handover>,
    pub(crate) grants: Grants,
    /// For each routed port that has had a request.
    admissions: BTreeMap<usize, Admission>,
}

impl Server {
    pub(crate) fn new(env: &Env, keys: Option<Arc<Keys>>) -> Self {
        Self {
            keys,
            source: Source::new(&env.settings, env.now),
            pulses: Pulses::default(),
            reading: None,
            ports: Vec::new(),
            beaten: Vec::new(),
            offer: None,
            quality: Quality::FREE,
            assessed: env.local(),
            damper: Damper::default(),
            lacks_time: matches!(env.settings.source, TimeSource::Slave),
            handover: None,
            grants: Grants::default(),
            admissions: BTreeMap::new(),
        }
    }

    pub(crate) fn quality(&self) -> Quality {
        self.quality
    }

    pub(crate) fn lacks_time(&self) -> bool {
        self.lacks_time
    }

    pub(crate) fn is_serving(&self) -> bool {
        !self.ports.is_empty()
    }

    /// Serves on just these ports from now on.
    pub(crate) fn serve_on(&mut self, ports: Vec<usize>) {
        self.ports = ports;
    }

    pub(crate) fn set_beaten(&mut self, ports: Vec<usize>) {
        self.beaten = ports;
    }

    pub(crate) fn served(&self, at: Instant<Local>) -> Option<Served> {
        let timescale = &self.offer.as_ref().filter(|_| self.is_serving())?.timescale;
        let Line { time, rate, .. } = timescale.line(at);
        Some(Served { timescale: timescale.id, time, rate, quality: self.quality })
    }

    /// How it stands in an election, as a grandmaster.
    pub(crate) fn offering(&self, env: &Env) -> Offering {
        let rank = Rank::of(&env.settings, &self.announce(env).0, env.settings.local_priority);
        (rank, 0, PortIdentity { clock: env.identity, number: 0 }, 0)
    }

    /// Serves a plain boundary clock's time just as it is: no bound rests on its being smooth.
    pub(crate) fn repeat(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        time: PlainTime,
        parent: Option<Parent>,
    ) {
        let line = time.line.from(env.local());
        // After a jump an Announce goes first, since the timescale may be another.
        let kept = self
            .offer
            .take()
            .filter(|own| (own.timescale.at(line.since) - line.time).abs() <= MAX_LAG);
        let mut offer = kept.unwrap_or_else(|| Offer::new(env, out, None, line));
        offer.timescale = Timescale::new(offer.timescale.id, line);
        offer.repeated = Some(Announcement::repeated(env, &time, parent));
        self.offer = Some(offer);
    }

    /// What a plain boundary clock announces, once it has had a master's time.
    pub(crate) fn repeated(&self) -> Option<(Announce, Flags)> {
        self.offer.as_ref()?.repeated.as_ref().map(|own| (own.data, own.flags))
    }

    /// What it announces as a grandmaster, or would.
    pub(crate) fn announce(&self, env: &Env) -> (Announce, Flags) {
        let served = self.served(env.local()).map(|served| served.time);
        self.quality.data(env, served.or(self.reading.map(|own| own.at(env.local()))))
    }

    pub(crate) fn kept_time(&self, env: &Env, now: Reading) -> Option<KeptTime> {
        let Served { time, rate, quality, .. } = self.served(now.local)?;
        let Quality { utc, error, kind, .. } = quality;
        let source_error = error.map(|error| env.settings.aged(error, now.local - self.assessed));
        let (error, age) = (now.error, self.source.age(now.local));
        Some(KeptTime { time, rate, utc, error, source_error, kind, age, is_verified: true })
    }

    pub(crate) fn handle_source(&mut self, env: &Env, reference: Option<Reference>) {
        self.lacks_time = reference.is_none() && matches!(env.settings.source, TimeSource::Slave);
        let wanted = reference.filter(|_| !matches!(env.settings.source, TimeSource::Free));
        wanted.into_iter().for_each(|reference| self.source.heard(reference, &env.settings));
    }

    pub(crate) fn handle_handover(&mut self, env: &Env, handover: Handover) {
        if matches!(env.settings.source, TimeSource::Boundary) {
            self.source.heard(handover.reference, &env.settings);
            self.handover = Some(handover);
        }
    }

    pub(crate) fn handle_pulse(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        edge: Reading,
        is_host_kept: bool,
    ) {
        let TimeSource::Pulse(pulse) = env.settings.source else { return };
        let (reference, unnamed) =
            self.pulses.edge(edge, is_host_kept, &pulse, &self.source, &env.settings);
        reference.into_iter().for_each(|reference| self.source.heard(reference, &env.settings));
        unnamed.into_iter().for_each(|Unnamed| out.notice(Notice::PulseUnnamed));
    }

    /// The time goes on, but as a new timescale, since no slave's bracket allows for the seam.
    pub(crate) fn cross(&mut self, env: &Env, out: &mut Outbox, seam: Seam) {
        self.source.cross(env.now, seam);
        self.pulses.cross(seam);
        self.handover.iter_mut().for_each(|own| own.cross(seam));
        if !seam.is_exact() {
            self.renew_timescale(env, out);
        }
    }

    /// The time goes on as nearly as it can, but as a new timescale: no bound covers the break.
    pub(crate) fn forget_clock(&mut self, env: &Env, out: &mut Outbox, is_same_oscillator: bool) {
        self.source.forget_clock(env.now);
        self.pulses = Pulses::default();
        self.handover = None;
        if !is_same_oscillator {
            // No rate that we have is of this oscillator, so serving waits for a new one.
            self.source.forget_oscillator();
            self.ports.clear();
        }
        self.renew_timescale(env, out);
    }

    fn renew_timescale(&mut self, env: &Env, out: &mut Outbox) {
        self.offer = self.offer.take().filter(|_| self.is_serving()).map(|old| {
            let mut offer =
                Offer::new(env, out, self.keys.as_ref(), old.timescale.line(env.local()));
            offer.repeated = old.repeated;
            offer
        });
    }

    pub(crate) fn recertify(&mut self, env: &Env, out: &mut Outbox, keys: &Arc<Keys>) {
        self.keys = Some(keys.clone());
        self.offer.iter_mut().for_each(|offer| offer.recertify(env, out, keys.clone()));
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        let offer = self.offer.as_ref().filter(|_| self.is_serving());
        offer.map(Offer::deadline).into_iter().chain(self.grants.deadline()).min()
    }

    /// Reads the source, and bends the served time toward it or else starts a new one.
    pub(crate) fn follow_source(&mut self, env: &Env, out: &mut Outbox, other: Option<Inherited>) {
        let was_leaping = self.reading.is_none();
        self.reading = self.source.read(env.now, &env.settings);
        let Some(Served { time, rate, .. }) = self.served(env.local()) else { return };
        let served = Line { since: env.local(), time, rate };
        let mut target = self.reading.unwrap_or(served);
        if !self.source.knows_its_rate() {
            target.rate = served.rate;
        }
        if !self.source.has_been_heard() {
            // With no source, a better grandmaster on another port is the time to keep to.
            let time = other.map(|other| self.source.inherit(other.line, other.utc, &env.settings));
            let leader = time.filter(|_| other.is_some_and(|other| other.is_settled));
            // Nobody has told this host of the leap second. That is no reason to undo it.
            let has_missed_leap = was_leaping && (target.time - served.time).abs() > MAX_LAG;
            if let Some(carried) = leader.or(has_missed_leap.then_some(served)) {
                self.source.carry(carried);
                target = carried;
            }
        }
        let error = self.source.error(env.local(), &env.settings);
        let must_restart = |Offer { timescale, .. }: &mut Offer| {
            error.is_some_and(|error| timescale.is_false_start(target, error, &env.settings))
                || !timescale.follow(target, &env.settings)
        };
        if self.offer.as_mut().is_some_and(must_restart) {
            self.offer = Some(Offer::new(env, out, self.keys.as_ref(), target));
        }
    }

    /// Whether waiting would teach it no more of its source.
    pub(crate) fn knows_its_source(&self, env: &Env) -> bool {
        let is_awaited = matches!(
            env.settings.source,
            TimeSource::Ptp(_) | TimeSource::Pulse(_) | TimeSource::Boundary
        );
        self.source.knows_its_rate() && self.source.is_settled().unwrap_or(!is_awaited)
    }

    /// Makes a new offer, if there is any time to make it of. Returns whether it has.
    pub(crate) fn begin(&mut self, env: &Env, out: &mut Outbox, other: Option<Inherited>) -> bool {
        let inherited =
            other.map(|other| self.source.inherit(other.line, other.utc, &env.settings));
        let time = match (self.reading, inherited) {
            (Some(own), Some(inherited)) if self.source.has_been_heard() => {
                // As near to the time so far as our own source allows.
                let error = self.source.error(env.local(), &env.settings);
                let room = error.unwrap_or(MAX_LAG).min(MAX_LAG / 2);
                Line { time: own.time + (inherited.time - own.time).clamp(-room, room), ..own }
            }
            (_, Some(inherited)) => {
                self.source.carry(inherited);
                inherited
            }
            (Some(own), None) => own,
            (None, None) => return false,
        };
        self.offer = Some(Offer::new(env, out, self.keys.as_ref(), time));
        self.damper = Damper::default();
        true
    }

    /// Gives up an offer that has been served nowhere for a while.
    pub(crate) fn retire(&mut self, now: Instant<Local>) {
        self.offer.take_if(|offer| self.ports.is_empty() && now - offer.deadline() > RETIREMENT);
    }

    /// Works out what to announce, and reports a change.
    pub(crate) fn assess(&mut self, env: &Env, out: &mut Outbox) {
        let (now, reading) = (env.local(), self.reading);
        let served = self.served(now);
        let error = self.source.error(now, &env.settings).map(|error| match served.zip(reading) {
            Some((served, own)) => {
                // A device that does not age it relies on it until the next Announce, or the one after.
                let ahead = Span::from_log_secs(env.settings.log_announce_interval.max(0)) * 2;
                let (lag, rate) = (own.time - served.time, own.rate - served.rate);
                let lagging = error + lag.abs().max((lag + ahead.times(rate)).abs());
                lagging.max(env.settings.covering(error, rate))
            }
            // On standby, announce the worst error that a takeover could bring. Otherwise we would
            // win the election, get worse, and lose it again.
            None => error + error.min(MAX_LAG / 2),
        });
        let error = match (&self.handover, served) {
            (Some(handover), Some(Served { time, rate, .. })) => {
                handover.error(&env.settings, Line { since: now, time, rate })
            }
            (Some(handover), None) => {
                let error = reading.and_then(|own| handover.error(&env.settings, own.from(now)));
                error.map(|error| error + error.min(MAX_LAG / 2))
            }
            (None, _) => error,
        };
        let mut quality = self.source.quality(error, now, &env.settings);
        quality.clock = self.damper.damp(quality.clock, now);
        let time = served.map(|own| own.time).or(reading.map(|own| own.time));
        quality.utc = time.map_or(self.quality.utc, |time| self.source.utc(time, now));
        let is_from_tai = match &self.handover {
            Some(own) => own.reference.kind == Quality::TAI_ONLY,
            None => matches!(env.settings.source, TimeSource::Ptp(_)),
        };
        if !quality.utc.is_valid && self.source.gives_tai() && is_from_tai {
            quality.kind = Quality::TAI_ONLY;
        }
        self.assessed = now;
        let before = std::mem::replace(&mut self.quality, quality);
        if (Quality { error: quality.error, ..before }) != quality {
            out.emit(Event::Quality(quality));
        }
    }

    pub(crate) fn handle_timeout(&mut self, env: &Env, out: &mut Outbox, ports: &[Port]) {
        let mut offer = self.offer.as_mut().filter(|_| !self.ports.is_empty());
        let is_open =
            |index: &usize| self.ports.contains(index) && ports[*index].capability(env).is_ok();
        while let Some(due) = self.grants.next_due(env.local()) {
            if let Some(offer) = offer.as_ref().filter(|_| is_open(&due.key.0)) {
                offer.send_granted(env, out, due, &self.quality);
            }
        }
        let sends_to_all = |index: &&usize| {
            env.settings.serves_multicast
                && !env.settings.ports[**index].is_routed
                && is_open(index)
        };
        let serving =
            Vec::from_iter(self.ports.iter().filter(sends_to_all).map(|&index| &ports[index]));
        offer.iter_mut().for_each(|offer| {
            offer.handle_timeout(env, out, (&serving, &self.beaten), &self.quality)
        });
    }

    /// Answers a request across routers, within its budgets. `asked` is its record, when it came, and our hello.
    pub(crate) fn answer_exchange(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        site: SiteTag,
        incoming: &Incoming,
        asked: (ProbeRequest, Reading, Hello),
    ) -> Checked {
        let offer = self.offer.as_ref().ok_or(Refusal::NotOurs)?;
        let admission = self
            .admissions
            .entry(incoming.port)
            .or_insert_with(|| Admission::new(env, out.rng.random()));
        admission.admit(env.local(), incoming.sender)?;
        offer.answer_exchange(env, out, site, incoming, asked);
        Ok(())
    }

    pub(crate) fn finish_exchange(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        port: usize,
        answer: &SentAnswer,
        sent: Reading,
    ) {
        // It was worked out up to a second ago, and the slave ages it only from its request on.
        let error =
            self.quality.error.map(|own| env.settings.aged(own, env.local() - self.assessed));
        let quality = Quality { error, ..self.quality };
        self.offer
            .iter_mut()
            .for_each(|offer| offer.finish_exchange(env, out, (port, answer, sent), &quality));
    }

    pub(crate) fn sign_broadcast(&mut self, env: &Env, header: [u8; 48]) -> Option<Message> {
        let offer = self.offer.as_mut().filter(|_| !self.ports.is_empty())?;
        offer.sign_broadcast(env, &self.quality, header)
    }

    /// What answers requests, and follows up the Syncs that have left.
    pub(crate) fn offer(&mut self) -> Option<&mut Offer> {
        self.offer.as_mut()
    }
}
