//! A slave: it chooses a grandmaster, has each chain's aggregate checked, and steers.

mod policy;
mod servo;

use vouchtime_auth::{Reason, Rejection};
use vouchtime_wire::{ClockIdentity, Instant, Local, Message, Reading, Span};

use self::policy::Sample;
use self::servo::{SLEW_TIME, Servo};
use crate::context::Context;
use crate::job::Verified;
use crate::port::Port;
use crate::receive::{Announced, Arrival, Complete, Directory, LIFETIME};
use crate::refusal::Refusal;
use crate::{Event, Settings, State, Status};

/// The most senders of unverified Announces that are remembered.
const MAX_PLAIN_MASTERS: usize = 16;

pub(crate) struct Slave {
    /// Only where plain time is acceptable.
    plain_masters: Vec<(ClockIdentity, Announced)>,
    servo: Option<Servo>,
    /// How long after a sample holdover begins.
    patience: Span,
    tick_due: Instant<Local>,
    state: State,
}

impl Slave {
    pub(crate) fn new(cx: &Context) -> Self {
        Self {
            plain_masters: Vec::new(),
            servo: None,
            patience: LIFETIME,
            tick_due: cx.local(),
            state: State::Listening,
        }
    }

    /// An Announce that was not verified, where that is acceptable.
    pub(crate) fn plain_announce(&mut self, cx: &Context, message: &Message) {
        let (now, sender) = (cx.local(), message.header.source.clock);
        self.plain_masters.retain(|(clock, announced)| *clock != sender && announced.expires > now);
        self.plain_masters
            .extend(Announced::new(message, None, now).map(|announced| (sender, announced)));
        self.plain_masters.sort_by_key(|(clock, announced)| {
            (announced.rank(), announced.data.steps_removed, *clock)
        });
        self.plain_masters.truncate(MAX_PLAIN_MASTERS);
    }

    /// The Announce of `sender`, if that is the master to follow. A verified one beats any other.
    fn elected(
        &self,
        cx: &Context,
        directory: &Directory,
        sender: ClockIdentity,
    ) -> Result<Announced, Refusal> {
        let plain = || {
            self.plain_masters.iter().copied().find(|(_, announced)| announced.expires > cx.local())
        };
        let best = directory.best(cx).or_else(plain);
        best.filter(|(clock, _)| *clock == sender)
            .map(|(_, announced)| announced)
            .ok_or(Refusal::Quiet)
    }

    pub(crate) fn arrived(
        &mut self,
        cx: &mut Context,
        directory: &Directory,
        port: &mut Port,
        (arrival, vouched): Complete,
    ) -> Result<(), Refusal> {
        let announced = self.elected(cx, directory, arrival.sync.source.clock)?;
        if let Some(vouched) = vouched {
            return if cx.jobs.verify(arrival, vouched, false) {
                Ok(())
            } else {
                Err(Reason::OverBudget.into())
            };
        }
        let sample = Sample::plain(cx, port, &announced, &arrival)?;
        self.accept(cx, &arrival, &sample);
        Ok(())
    }

    pub(crate) fn verified(
        &mut self,
        cx: &mut Context,
        directory: &Directory,
        port: &mut Port,
        arrival: &Arrival,
        verdict: Result<Verified, Rejection>,
    ) -> Result<(), Refusal> {
        let announced = self.elected(cx, directory, arrival.sync.source.clock)?;
        let followed = self.servo.as_ref().map(Servo::syntony);
        let judged = verdict.map_err(Refusal::from).and_then(|verified| {
            Sample::verified(cx, directory, port, &announced, followed, arrival, &verified)
        });
        let sample = match port.passed(cx, judged) {
            Some(sample) => sample,
            None => Sample::plain(cx, port, &announced, arrival)?,
        };
        self.accept(cx, arrival, &sample);
        Ok(())
    }

    fn accept(&mut self, cx: &mut Context, arrival: &Arrival, sample: &Sample) {
        cx.events.push_back(Event::Sample(Box::new(sample.measurement().clone())));
        self.patience = Span::from_log_secs(arrival.sync.log_interval.min(4)) * 3 + LIFETIME / 2;
        self.servo.get_or_insert_with(|| Servo::new(cx, sample)).sample(cx, sample);
        self.act(cx, false);
    }

    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        self.servo.as_ref().map(|_| self.tick_due)
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context, directory: &Directory) {
        if let Some(servo) = self.servo.as_mut().filter(|_| cx.local() >= self.tick_due) {
            servo.refresh_bracket(directory);
            self.act(cx, true);
        }
    }

    fn act(&mut self, cx: &mut Context, is_tick: bool) {
        self.tick_due = cx.local() + SLEW_TIME;
        if let Some(servo) = &mut self.servo {
            servo.steer(cx);
        }
        let status = self.status(&cx.settings, cx.now);
        let is_coasting = matches!(status.state, State::Holdover | State::Unsynchronised);
        if std::mem::replace(&mut self.state, status.state) != status.state
            || is_tick && is_coasting
        {
            cx.events.push_back(Event::Status(status));
        }
    }

    pub(crate) fn stop(&self, cx: &mut Context) {
        if let Some(servo) = &self.servo {
            servo.rest(cx);
        }
    }

    pub(crate) fn status(&self, settings: &Settings, now: Reading) -> Status {
        let listening = Status { state: State::Listening, grandmaster: None, bounds: None };
        self.servo.as_ref().map_or(listening, |servo| servo.status(settings, now, self.patience))
    }
}
