//! A slave: it chooses a grandmaster, has each chain's aggregate checked, and steers.

mod lanes;
mod policy;
mod servo;

use vouchtime_auth::{Blame, Reason, Rejection, Role};
use vouchtime_wire::{Flags, Instant, Local, Master, Reading, Span, Utc};

use self::lanes::Lanes;
use self::policy::Sample;
use self::servo::{SLEW_TIME, Servo, Steered};
use crate::context::Context;
use crate::estimate::{Line, Seam};
use crate::grandmaster::Reference;
use crate::job::Verified;
use crate::port::Port;
use crate::receive::{Announced, Arrival, Complete, Directory, LIFETIME};
use crate::refusal::Refusal;
use crate::{DelayMechanism, Event, KeptTime, Measurement, PortState, Settings, State, Status};

/// So close to a leap that we know of, Announces are not asked about UTC: a grandmaster's flags
/// and offset change a few of them late.
const LEAP_QUIET: Span = Span::secs(40);
/// So many samples give a rate that a grandmaster can carry on.
const SETTLED_SAMPLES: u32 = 10;

pub(crate) struct Slave {
    lanes: Lanes,
    servo: Option<Servo>,
    latest: Option<Sample>,
    utc: Utc,
    /// How long after a sample holdover begins.
    patience: Span,
    tick_due: Instant<Local>,
    state: State,
}

impl Slave {
    pub(crate) fn new(cx: &Context) -> Self {
        Self {
            lanes: Lanes::new(cx.settings.ports.len()),
            servo: None,
            latest: None,
            utc: Utc::default(),
            patience: LIFETIME,
            tick_due: cx.local(),
            state: State::Listening,
        }
    }

    pub(crate) fn arrived(
        &mut self,
        cx: &mut Context,
        directory: &Directory,
        port: &mut Port,
        (arrival, vouched): Complete,
    ) -> Result<(), Refusal> {
        let announced = directory.elected(cx, port.index, arrival.sync.source)?;
        if let Some(vouched) = vouched {
            return if cx.jobs.verify(cx.epoch, arrival, vouched, false) {
                Ok(())
            } else {
                Err(Reason::OverBudget.into())
            };
        }
        if let (DelayMechanism::EndToEnd, Some(departure)) =
            (cx.settings.delay_mechanism, arrival.plain_departure())
        {
            port.path.sync(cx, arrival.sync.source, departure, arrival.received);
        }
        let sample = Sample::plain(cx, port, &announced, &arrival)?;
        self.accept(cx, arrival.interval(), sample)
    }

    pub(crate) fn verified(
        &mut self,
        cx: &mut Context,
        directory: &Directory,
        port: &mut Port,
        arrival: &Arrival,
        verdict: Result<Verified, Rejection>,
    ) -> Result<(), Refusal> {
        let announced = directory.elected(cx, port.index, arrival.sync.source)?;
        let followed = self.servo.as_ref().map(Servo::syntony);
        let judged = verdict.map_err(Refusal::from).and_then(|verified| {
            Sample::verified(cx, directory, port, &announced, followed, arrival, &verified)
        });
        let sample = match port.passed(cx, judged) {
            Some(sample) => sample,
            None => Sample::plain(cx, port, &announced, arrival)?,
        };
        self.accept(cx, arrival.interval(), sample)
    }

    pub(crate) fn broadcast(
        &mut self,
        cx: &mut Context,
        directory: &Directory,
        announced: &Announced,
        timescale: u64,
        origin: Instant<Master>,
        received: Reading,
    ) -> Result<(), Refusal> {
        let sample = Sample::broadcast(cx, directory, announced, timescale, origin, received)?;
        self.accept(cx, announced.interval, sample)
    }

    fn accept(
        &mut self,
        cx: &mut Context,
        interval: Span,
        mut sample: Sample,
    ) -> Result<(), Refusal> {
        let grandmaster = sample.measurement().grandmaster.clone();
        let blame_path =
            |reason| Refusal::from(Rejection { reason, blame: Blame::Path(grandmaster.clone()) });
        let distance = self.servo.as_ref().and_then(|servo| servo.distance(&sample));
        if !self.lanes.admits(cx, sample.measurement(), interval, distance).map_err(blame_path)? {
            return Ok(());
        }
        self.follow_utc(sample.announced(), sample.measurement().master);
        sample.set_utc(self.utc);
        cx.events.push_back(Event::Sample(Box::new(sample.measurement().clone())));
        let wait = if cx.is_side_channel() { crate::side::TIMEOUT } else { Span::ZERO };
        self.patience = interval * 3 + LIFETIME / 2 + wait;
        let judged = self.servo.get_or_insert_with(|| Servo::new(cx, &sample)).sample(cx, &sample);
        if let Err(Refusal::Blamed(rejection)) = judged.map_err(blame_path) {
            // Now, so that the alarm comes before any step.
            cx.reject(sample.measurement().port, rejection);
        }
        self.latest = Some(sample);
        self.act(cx, false);
        Ok(())
    }

    fn follow_utc(&mut self, announced: &Announced, time: Instant<Master>) {
        if self.utc.since_leap(time).is_none_or(|since| since.abs() > LEAP_QUIET) {
            let (known, utc) = (self.utc.at(time), announced.utc(time));
            // A receiver that has just started has TAI, and only a guess at the offset.
            let is_guess = !utc.is_valid && announced.flags.contains(Flags::PTP_TIMESCALE);
            self.utc =
                if is_guess && known.is_valid && utc.offset != known.offset { known } else { utc };
        }
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        self.servo.as_ref().map(|_| self.tick_due)
    }

    pub(crate) fn refresh_bracket(&mut self, directory: &Directory) {
        self.servo.iter_mut().for_each(|servo| servo.refresh_bracket(directory));
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context, directory: &Directory) {
        if self.deadline().is_some_and(|due| cx.local() >= due) {
            self.refresh_announce(cx, directory);
            self.act(cx, true);
        }
    }

    /// Probes can keep a holdover going for ever, so it must go on hearing of the source and of leaps.
    fn refresh_announce(&mut self, cx: &Context, directory: &Directory) {
        let time =
            self.held().filter(|_| self.state != State::Locked).map(|line| line.at(cx.local()));
        let (Some(time), Some(announced), Some(latest)) =
            (time, directory.best(cx), &mut self.latest)
        else {
            return;
        };
        if announced.is_signed && latest.renew(announced) {
            self.follow_utc(&announced, time);
            self.servo.iter_mut().for_each(|servo| servo.set_utc(self.utc));
        }
    }

    fn act(&mut self, cx: &mut Context, is_tick: bool) {
        self.tick_due = cx.local() + SLEW_TIME;
        if self.servo.as_mut().is_some_and(|servo| servo.steer(cx) == Steered::Moved) {
            // Nothing is said of the clock until it has been read again.
            self.tick_due = cx.local();
            return;
        }
        let status = self.status(&cx.settings, cx.now);
        let is_coasting = matches!(status.state, State::Holdover | State::Unsynchronised);
        let has_changed = std::mem::replace(&mut self.state, status.state) != status.state;
        if cx.settings.role == Role::Slave && (has_changed || is_tick && is_coasting) {
            cx.events.push_back(Event::Status(status));
        }
    }

    pub(crate) fn set_steering(&mut self, cx: &mut Context, steer: bool) {
        if let Some(servo) = self.servo.as_mut().filter(|_| steer != cx.settings.steer) {
            servo.let_go(cx);
            self.tick_due = cx.local();
        }
        cx.settings.steer = steer;
    }

    pub(crate) fn forget_clock(&mut self, cx: &mut Context, is_same_oscillator: bool) {
        if let Some(servo) = &mut self.servo {
            servo.forget_clock(cx, is_same_oscillator);
            self.act(cx, false);
        }
    }

    pub(crate) fn cross(&mut self, seam: Seam) {
        self.servo.iter_mut().for_each(|servo| servo.cross(seam));
        self.tick_due = seam.at;
    }

    pub(crate) fn status(&self, settings: &Settings, now: Reading) -> Status {
        let listening = Status { state: State::Listening, grandmaster: None, bounds: None };
        self.servo.as_ref().map_or(listening, |servo| servo.status(settings, now, self.patience))
    }

    pub(crate) fn port_state(&self, cx: &Context, directory: &Directory, port: usize) -> PortState {
        let active =
            self.lanes.active().filter(|_| matches!(self.state, State::Locked | State::Locking));
        match (directory.best_on(cx, port), active) {
            (None, _) => PortState::Listening,
            (_, Some(active)) if active != port => PortState::Passive,
            _ if self.state == State::Locked => PortState::Slave,
            _ => PortState::Uncalibrated,
        }
    }

    /// The last measurement that it steered by.
    pub(crate) fn latest(&self) -> Option<&Measurement> {
        self.latest.as_ref().map(Sample::measurement)
    }

    /// The time that it last locked to.
    pub(crate) fn held(&self) -> Option<Line> {
        self.servo.as_ref()?.held()
    }

    /// Whether it has followed its grandmaster for long enough to know its rate well.
    pub(crate) fn is_settled(&self) -> bool {
        self.state == State::Locked
            && self
                .servo
                .as_ref()
                .is_some_and(|servo| servo.syntony().readings() >= SETTLED_SAMPLES)
    }

    /// The time that it last locked to, for its plain ports: if that is verified, and still within
    /// `max_error`.
    pub(crate) fn verified_time(&self, cx: &Context) -> Option<Reference> {
        let (servo, latest, now) = (self.servo.as_ref()?, self.latest.as_ref()?, cx.local());
        let line = servo.held().filter(|_| !cx.accepts_plain())?;
        let bounds = servo
            .bounds(line.at(now), cx.now)
            .filter(|bounds| bounds.insider <= cx.settings.max_error)?;
        let reference = Reference::of_master(
            latest.announced(),
            now,
            self.patience + SLEW_TIME,
            line,
            self.utc,
            bounds.outsider,
        );
        Some(reference.passed_on(self.state != State::Locked))
    }

    /// The time that it last locked to, while that is within `max_error`.
    pub(crate) fn kept_time(&self, cx: &Context, now: Reading) -> Option<KeptTime> {
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let state = self.status(&cx.settings, now).state;
        let line = servo.held().filter(|_| matches!(state, State::Locked | State::Holdover))?;
        let (time, measurement) = (line.at(now.local), latest.measurement());
        let (bounds, age) = (servo.bounds(time, now), now.local - measurement.received.local);
        let guess = || {
            measurement.link_delay.abs()
                + servo.syntony().noise() * 3
                + age.times(cx.settings.tolerance)
        };
        Some(KeptTime {
            time,
            rate: line.rate,
            utc: self.utc.at(time),
            error: bounds.map_or_else(guess, |bounds| bounds.outsider),
            source_error: latest.announced().source_error,
            kind: latest.announced().data.time_source,
            age,
            is_verified: bounds.is_some() && !cx.accepts_plain(),
        })
    }

    /// Its time, for a grandmaster to serve.
    pub(crate) fn reference(&self, cx: &Context) -> Option<Reference> {
        let (servo, latest) = (self.servo.as_ref()?, self.latest.as_ref()?);
        let received = latest.measurement().received;
        let line = servo.held().filter(|_| self.is_settled())?;
        let own_error = servo.syntony().noise() * 3 + received.error;
        let is_fresh = cx.local() - received.local <= self.patience;
        is_fresh.then(|| {
            Reference::of_master(
                latest.announced(),
                received.local,
                self.patience,
                line,
                self.utc,
                own_error,
            )
        })
    }
}
