//! A two-step grandmaster.

mod session;
mod timescale;

use rand::RngExt;
use vouchtime_auth::{Reason, SignedSync};
use vouchtime_wire::record::{Chain, Mode, Origin, PROBE_LEN, ProbeReply, ProbeRequest};
use vouchtime_wire::{
    Announce, Body, ClockQuality, Correction, Flags, Instant, Local, Master, Message, Reading,
    Span, Timestamp,
};

use self::session::Session;
use self::timescale::{CALIBRATION, SourceRate, Timescale};
use crate::Notice;
use crate::context::{Context, Purpose, next_period};
use crate::job::Draft;
use crate::port::Port;
use crate::refusal::Refusal;

/// The next session is announced so many times before it takes over.
const RENEWAL_ANNOUNCES: u32 = 5;
/// A new timescale's first Sync waits this long, for receivers to probe its session.
const PROBE_TIME: Span = Span::millis(100);
/// The source is looked at at least this often.
const FOLLOW_INTERVAL: Span = Span::secs(1);

/// Free-running: the default class, unknown accuracy and variance.
const QUALITY: ClockQuality = ClockQuality { class: 248, accuracy: 0xfe, variance: 0xffff };
const INTERNAL_OSCILLATOR: u8 = 0xa0;

/// A Sync that waits for its transmit timestamp.
#[derive(Debug)]
pub(crate) struct SentSync {
    sequence: u16,
    timescale: u64,
    signed: Option<SignedSync>,
}

pub(crate) struct Grandmaster {
    source_rate: SourceRate,
    /// None while the source's rate is first measured.
    timescale: Option<Timescale>,
    session: Option<Session>,
    next_session: Option<Session>,
    renewal_due: Instant<Local>,
    follow_due: Instant<Local>,
    sync_due: Instant<Local>,
    announce_due: Instant<Local>,
    sync_sequence: u16,
    announce_sequence: u16,
    /// The next Sync of each port.
    prepared: Vec<(Message, Option<SignedSync>)>,
}

impl Grandmaster {
    pub(crate) fn new(cx: &mut Context) -> Self {
        let start = cx.local() + CALIBRATION;
        Self {
            source_rate: SourceRate::new(cx.now),
            timescale: None,
            session: None,
            next_session: None,
            renewal_due: start,
            follow_due: start,
            sync_due: start,
            announce_due: start,
            // So that a quick restart does not reuse ids that receivers still remember.
            sync_sequence: cx.rng.random(),
            announce_sequence: cx.rng.random(),
            prepared: Vec::new(),
        }
    }

    pub(crate) fn deadline(&self) -> Instant<Local> {
        self.follow_due.min(self.sync_due).min(self.announce_due)
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context) {
        let now = cx.local();
        if now < self.deadline() {
            return;
        }
        self.follow_source(cx);
        if now >= self.sync_due {
            self.sync_due =
                next_period(self.sync_due, Span::from_log_secs(cx.settings.log_sync_interval), now);
            self.send_syncs(cx);
        }
        if now >= self.announce_due {
            self.announce_due = next_period(
                self.announce_due,
                Span::from_log_secs(cx.settings.log_announce_interval),
                now,
            );
            self.renew_session(cx);
            self.send_announces(cx);
        }
    }

    fn follow_source(&mut self, cx: &mut Context) {
        self.follow_due = cx.local() + FOLLOW_INTERVAL;
        let rate = self.source_rate.measure(cx.now, cx.settings.tolerance);
        if self
            .timescale
            .as_mut()
            .is_some_and(|timescale| timescale.follow(cx.now, rate, &cx.settings))
        {
            return;
        }
        let id = cx.rng.random();
        self.timescale = Some(Timescale::new(id, cx.now, rate, &cx.settings));
        self.next_session = None;
        let session = Session::open(cx, id);
        self.begin_session(cx, session);
        (self.announce_due, self.sync_due) = (cx.local(), cx.local() + PROBE_TIME);
        cx.notice(Notice::NewTimescale);
    }

    fn renew_session(&mut self, cx: &mut Context) {
        let lead = Span::from_log_secs(cx.settings.log_announce_interval) * RENEWAL_ANNOUNCES;
        let Some(timescale) = &self.timescale else { return };
        if self.next_session.is_none() && cx.local() + lead >= self.renewal_due {
            self.next_session = Session::open(cx, timescale.id);
            self.renewal_due = cx.local() + lead;
        }
        if let Some(next) = self.next_session.take_if(|_| cx.local() >= self.renewal_due) {
            self.begin_session(cx, Some(next));
            cx.notice(Notice::SessionRenewed);
        }
    }

    fn begin_session(&mut self, cx: &mut Context, session: Option<Session>) {
        self.session = session;
        self.renewal_due = cx.local() + cx.settings.session_lifetime;
        self.prepare_syncs(cx);
    }

    fn prepare_syncs(&mut self, cx: &mut Context) {
        self.sync_sequence = self.sync_sequence.wrapping_add(1);
        self.prepared.clear();
        for port in 0..cx.settings.ports.len() {
            let mut sync = cx.message(port, self.sync_sequence, Body::Sync(Timestamp::ZERO));
            (sync.header.flags, sync.header.log_interval) =
                (Flags::TWO_STEP, cx.settings.log_sync_interval);
            let signed = self.session.as_ref().map(|session| session.sign_next_sync(cx, &mut sync));
            self.prepared.push((sync, signed));
        }
    }

    fn send_syncs(&mut self, cx: &mut Context) {
        let Some(timescale) = &self.timescale else { return };
        for (port, (sync, signed)) in self.prepared.iter().enumerate() {
            let sent = SentSync {
                sequence: sync.header.sequence,
                timescale: timescale.id,
                signed: *signed,
            };
            cx.send(port, &cx.sync_for(port, sync), Some(Purpose::Sync(Box::new(sent))));
        }
        if let Some(session) = &mut self.session {
            session.syncs += 1;
        }
        self.prepare_syncs(cx);
    }

    pub(crate) fn sync_sent(&self, cx: &mut Context, port: usize, sync: &SentSync, sent: Reading) {
        let Some(timescale) =
            self.timescale.as_ref().filter(|timescale| timescale.id == sync.timescale)
        else {
            return;
        };
        let exact = timescale.at(sent.local);
        let origin_time = Timestamp::floor(exact);
        let fraction = origin_time.instant::<Master>().map_or(Span::ZERO, |whole| exact - whole);
        let mut message = cx.message(port, sync.sequence, Body::FollowUp(origin_time));
        (message.header.correction, message.header.log_interval) =
            (Correction::from(fraction), cx.settings.log_sync_interval);
        let (Some(security), Some(signed)) = (&cx.security, sync.signed) else {
            return cx.send(port, &message, None);
        };
        let origin = Origin {
            generation: security.notary.signer.generation,
            session: signed.session,
            counter: signed.counter,
            correction: message.header.correction,
        };
        let chain = Chain { mode: Mode::InlineBls, origin, hops: Vec::new(), aggregate: [0; 48] };
        let (statement, _) = signed.origin_statement(&security.notary.scope, &chain, origin_time);
        cx.jobs.sign(
            port,
            security.notary.keys.clone(),
            statement,
            Draft { message, chain, sync_sent: sent },
        );
    }

    fn send_announces(&mut self, cx: &mut Context) {
        self.announce_sequence = self.announce_sequence.wrapping_add(1);
        if let Some(session) = &mut self.session {
            session.announces += 1;
        }
        let data = Announce {
            origin: Timestamp::ZERO,
            utc_offset: cx.settings.utc_offset,
            reserved: 0,
            priority1: cx.settings.priority1,
            quality: QUALITY,
            priority2: cx.settings.priority2,
            grandmaster: cx.identity,
            steps_removed: 0,
            time_source: INTERNAL_OSCILLATOR,
        };
        for port in 0..cx.settings.ports.len() {
            let mut message = cx.message(port, self.announce_sequence, Body::Announce(data));
            // The UTC offset is a setting, not knowledge, so it is not announced as valid.
            (message.header.flags, message.header.log_interval) =
                (Flags::PTP_TIMESCALE, cx.settings.log_announce_interval);
            if let Some(session) = &self.session {
                session.sign_announce(&mut message, self.next_session.as_ref());
            }
            cx.send(port, &message, None);
        }
    }

    /// Answers a probe by the session that it asks for, or else by the current one.
    pub(crate) fn answer_probe(
        &self,
        cx: &mut Context,
        port: &mut Port,
        message: &Message,
        received: Reading,
    ) -> Result<(), Refusal> {
        let (Some(security), Some(timescale), Some(current)) =
            (&cx.security, &self.timescale, &self.session)
        else {
            return Err(Refusal::Quiet);
        };
        // Other Signaling is none of our business.
        let request: ProbeRequest = security.verifier.read(message).map_err(|_| Refusal::Quiet)?;
        if message.encode().len() < PROBE_LEN {
            return Err(Reason::Malformed.into());
        }
        port.probes.spend(cx.local())?;
        let session = self
            .next_session
            .as_ref()
            .filter(|next| next.key.record().id() == request.session)
            .unwrap_or(current);
        let reply = ProbeReply {
            request,
            received: Timestamp::floor(timescale.at(received.local + received.error)),
            sent: Timestamp::floor(timescale.at(cx.local() - cx.now.error)),
            sync_counter: session.syncs,
            announce_counter: session.announces,
            signature: [0; 64],
        };
        let mut answer =
            cx.message(port.index, message.header.sequence, Body::Signaling(message.header.source));
        session.sign_probe_reply(&mut answer, reply);
        cx.send(port.index, &answer, None);
        Ok(())
    }
}
