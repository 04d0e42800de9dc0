//! The part behind every port that follows: it takes the elected master's samples, and steers by
//! them. A slave's time is its follower's. A grandmaster that stands by learns through it the time
//! that it may have to carry on.

use super::holdover::{Carried, Holdover};
use super::lanes::Lanes;
use super::proofs::{Claim, Proofs};
use super::quorum::Vote;
use super::sample::Sample;
use super::servo::{SLEW_TIME, Servo, Steered};
use super::utc::Belief;
use super::worst::Worst;
use crate::base::*;
use crate::config::{DelayMechanism, Mode};
use crate::estimate::{Line, Seam};
use crate::event::{Event, Measurement, Notice, PortState, State, Status};
use crate::io::{Checked, Env, Outbox, Refusal};
use crate::masters::{Announced, Masters, Trust};
use crate::port::{Arrival, Exchange, LIFETIME, Port};
use crate::verify::{Beacon, STATEMENT_WAIT};
use crate::work::Verified;

/// So many samples give a rate that a grandmaster can carry on.
const SETTLED_SAMPLES: u32 = 10;
/// A guarantee is held against its limit once a time has been followed for this long, and then this
/// often. Before that no rate is known.
const FIRST_GUARANTEE: Span = Span::secs(3);
const GUARANTEE_INTERVAL: Span = Span::secs(1);

/// What the followed time is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Aim {
    /// It is the node's own time, and a clock is brought to it.
    Steer,
    /// It is the node's own time, and no clock is touched.
    Measure,
    /// It is only learned. Nothing is said of it but its samples.
    Learn,
}

impl Aim {
    pub(crate) fn own_time(steer: bool) -> Self {
        if steer { Self::Steer } else { Self::Measure }
    }
}

pub(crate) struct Follower {
    pub(super) aim: Aim,
    lanes: Lanes,
    pub(super) servo: Option<Servo>,
    pub(super) latest: Option<Sample>,
    pub(super) proofs: Proofs,
    /// When the guarantee may next be reported to be over its limit.
    report_due: Option<Instant<Local>>,
    pub(super) belief: Belief,
    /// That of the port of the latest plain sample.
    pub(super) delay_doubt: Span,
    /// How long after a sample holdover begins.
    pub(super) timeout: Span,
    tick_due: Instant<Local>,
    pub(super) state: State,
    /// The time from before a restart, until the servo has locked.
    carried: Option<Carried>,
    /// Since it was last asked for, if it ever was.
    worst: Option<Worst>,
}

impl Follower {
    pub(crate) fn new(env: &Env, aim: Aim) -> Self {
        Self {
            aim,
            lanes: Lanes::new(env.settings.port_count()),
            servo: None,
            latest: None,
            proofs: Proofs::default(),
            report_due: None,
            belief: Belief::default(),
            delay_doubt: Span::ZERO,
            timeout: LIFETIME,
            tick_due: env.local(),
            state: State::Listening,
            carried: None,
            worst: None,
        }
    }

    /// The Announce of a pair's master, if that is the one to follow. The Syncs of another still
    /// show that the port has time to fall back on.
    fn elected(
        env: &Env,
        masters: &Masters,
        port: &mut Port,
        arrival: &Arrival,
    ) -> Checked<Announced> {
        let elected = masters.elected(env, port.index, arrival.sync.source);
        if matches!(elected, Err(Refusal::Quiet(Reason::NotElected))) {
            port.traffic.time(env.local(), arrival.interval());
        }
        elected
    }

    /// The Announce of a pair's master, and whether that is the one to follow. For a quorum the
    /// others' pairs are wanted too.
    pub(crate) fn wanted(
        &self,
        env: &Env,
        masters: &Masters,
        port: &mut Port,
        arrival: &Arrival,
    ) -> Checked<(Announced, bool)> {
        Self::elected(env, masters, port, arrival).map(|own| (own, true)).or_else(|refusal| {
            let mut voters = masters.signed(env).map(|(announced, ..)| announced);
            let own = voters.find(|own| own.sender.clock == arrival.sync.source.clock);
            let is_quiet = matches!(refusal, Refusal::Quiet(_));
            own.filter(|_| self.holds_votes(env) && is_quiet).map(|own| (own, false)).ok_or(refusal)
        })
    }

    fn holds_votes(&self, env: &Env) -> bool {
        env.settings.bad_sources > 0 && self.aim != Aim::Learn
    }

    fn hold_vote(&mut self, env: &Env, out: &mut Outbox, masters: &Masters) {
        if self.holds_votes(env) {
            self.proofs.hold_vote(env, out, masters, self.lanes.active().unwrap_or_default());
        }
    }

    /// Takes an NTS server's word.
    pub(crate) fn vote(&mut self, env: &Env, vote: &Vote) {
        self.note(env);
        if self.holds_votes(env) {
            self.proofs.vote(env, vote, self.belief.utc());
        }
    }

    /// What the quorum makes of a grandmaster.
    pub(crate) fn trust(&self, grandmaster: ClockIdentity) -> Trust {
        self.proofs.trust(grandmaster)
    }

    /// The survey has changed, and the last one may have been wrong.
    pub(crate) fn forget_credit(&mut self) {
        self.carried = None;
        self.proofs.forget();
    }

    /// Takes a pair that nothing vouches for.
    pub(crate) fn plain(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        port: &mut Port,
        arrival: &Arrival,
    ) -> Checked {
        let announced = Self::elected(env, masters, port, arrival)?;
        let departure = port.plain_syncs.check(env, arrival)?;
        port.traffic.time(env.local(), departure.interval);
        self.delay_doubt = port.delay_doubt();
        if env.settings.mechanism(port.index) == DelayMechanism::EndToEnd {
            port.path.sync(
                env,
                out,
                (arrival.sync.source, arrival.sender),
                departure.time,
                arrival.received,
            );
        }
        self.accept(env, out, Sample::plain(env, port, &announced, (arrival, departure))?, true)
    }

    /// Takes a pair whose aggregate has been checked. Under `monitor` a bad one is used all the same.
    pub(crate) fn verified(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        port: &mut Port,
        (arrival, verdict): (&Arrival, Result<Verified, Rejection>),
    ) -> Checked {
        let (announced, is_elected) = self.wanted(env, masters, port, arrival)?;
        self.note(env);
        let followed = self.servo.as_ref().map(Servo::syntony);
        let judged = verdict.map_err(Refusal::from).and_then(|verified| {
            Sample::verified(
                env,
                masters,
                &mut port.gate,
                &announced,
                followed,
                (arrival, &verified),
            )
        });
        match port.or_report(env, out, judged) {
            Some(sample) => {
                port.traffic.time(env.local(), arrival.interval());
                let expected = self.servo.as_ref().and_then(|servo| servo.expected(&sample));
                let may_steer = self.proofs.take(env, out, &sample, expected);
                self.hold_vote(env, out, masters);
                let is_followed = is_elected && self.trust(sample.grandmaster()) != Trust::Barred;
                let result =
                    if is_followed { self.accept(env, out, sample, may_steer) } else { Ok(()) };
                self.watch_guarantee(env, out);
                result
            }
            None if env.accepts_plain() => self.plain(env, out, masters, port, arrival),
            None => Ok(()),
        }
    }

    pub(crate) fn broadcast(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        beacon: Beacon,
        received: Reading,
    ) -> Checked {
        self.accept(env, out, Sample::broadcast(env, masters, beacon, received)?, true)?;
        self.watch_guarantee(env, out);
        Ok(())
    }

    /// Takes an exchange across routers, if its grandmaster is the one to follow.
    pub(crate) fn exchanged(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        masters: &Masters,
        announced: &Announced,
        exchange: &Exchange,
    ) -> Checked {
        masters.elected(env, exchange.port, announced.sender)?;
        self.accept(env, out, Sample::routed(env, masters, announced, exchange)?, true)?;
        self.watch_guarantee(env, out);
        Ok(())
    }

    fn accept(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        mut sample: Sample,
        may_steer: bool,
    ) -> Checked {
        self.note(env);
        let interval = sample.interval();
        let blame = Blame::Path(sample.measurement().grandmaster.clone());
        let blame_path = |reason| Rejection { reason, blame: blame.clone() };
        let distance = self.servo.as_ref().and_then(|servo| servo.distance(&sample));
        let admitted =
            self.lanes.admits(env, sample.measurement(), interval, (distance, may_steer));
        if !admitted.map_err(blame_path)? {
            return Ok(());
        }
        let (announced, time) = (sample.announced(), sample.measurement().master);
        let utc = self.belief.hear(out, &env.settings.leaps, announced, time);
        sample.set_utc(utc.ok_or(Refusal::Quiet(Reason::UnclearLeap))?);
        let Measurement { received: now, utc, voucher, .. } = sample.measurement();
        if let Some(bounds) = voucher.as_ref().map(|voucher| voucher.bounds) {
            let claim = Claim { time, now: *now, utc: *utc, bounds, floor: Span::ZERO };
            sample.set_guarantee(self.proofs.guarantee(env, &sample, claim));
        }
        out.ledger.time_passed();
        out.emit(Event::Sample(Box::new(sample.measurement().clone())));
        let wait = if env.settings.mode == Mode::SideChannel { STATEMENT_WAIT } else { Span::ZERO };
        self.timeout = interval * 3 + LIFETIME / 2 + wait;
        let judged =
            self.servo.get_or_insert_with(|| Servo::new(env, &sample)).sample(env, &sample);
        if let Err(rejection) = judged.map_err(blame_path) {
            // Now, so that the alarm comes before any step.
            out.reject(sample.measurement().port, rejection);
        }
        self.latest = Some(sample);
        self.act(env, out, false);
        Ok(())
    }

    /// Time that is only learned is looked after whenever the node wakes.
    pub(crate) fn deadline(&self) -> Option<Instant<Local>> {
        self.servo.as_ref().filter(|_| self.aim != Aim::Learn).map(|_| self.tick_due)
    }

    /// Probes can keep a holdover going for ever, so it must go on hearing of the source and of leaps.
    pub(crate) fn refresh(&mut self, env: &Env, out: &mut Outbox, masters: &Masters) {
        self.note(env);
        self.hold_vote(env, out, masters);
        let Some((servo, latest)) = self.servo.as_mut().zip(self.latest.as_mut()) else { return };
        servo.refresh_bracket(masters, self.proofs.trust(latest.grandmaster()));
        let Some(announced) = masters.best(env).filter(|best| best.is_signed) else { return };
        // With samples coming, a new offset is judged with the next of them, as a jump.
        if let (true, Some(line)) = (latest.renew(announced), servo.held())
            && self.state != State::Locked
        {
            let utc = self.belief.hear(out, &env.settings.leaps, &announced, line.at(env.local()));
            utc.into_iter().for_each(|utc| servo.set_utc(utc));
        }
    }

    pub(crate) fn handle_timeout(&mut self, env: &Env, out: &mut Outbox) {
        if self.servo.is_some() && env.local() >= self.tick_due {
            self.act(env, out, true);
            self.watch_guarantee(env, out);
        }
    }

    /// Reports a guarantee that will be over its limit by the time that it is next looked at.
    fn watch_guarantee(&mut self, env: &Env, out: &mut Outbox) {
        let limit = env.settings.max_guarantee.filter(|_| self.aim != Aim::Learn);
        let (Some(limit), Some(latest), Some(line)) = (limit, &self.latest, self.held()) else {
            return;
        };
        // After a step the present reading is stale, and another look follows at once.
        let is_read = self.tick_due > env.local();
        if env.local() < *self.report_due.get_or_insert(env.local() + FIRST_GUARANTEE) || !is_read {
            return;
        }
        let is_due = env.local() - latest.measurement().received.local < latest.interval();
        let ahead = if is_due { latest.interval().min(SLEW_TIME) } else { SLEW_TIME };
        let wall = env.now.wall + ahead + ahead.times(line.rate);
        let then = self.standing(env, Reading { local: env.local() + ahead, wall, ..env.now });
        if let Some(own) = then.guarantee.filter(|own| own.error > limit) {
            out.notice(Notice::OverMaxGuarantee { guarantee: own.error, largest: own.largest.0 });
            self.report_due = Some(env.local() + GUARANTEE_INTERVAL);
        }
    }

    fn act(&mut self, env: &Env, out: &mut Outbox, is_tick: bool) {
        self.note(env);
        self.tick_due = env.local() + SLEW_TIME;
        if let Some((servo, latest)) = self.servo.as_mut().zip(self.latest.as_ref()) {
            let limits = self.proofs.limits(latest, env.local());
            limits.into_iter().for_each(|limits| servo.confine(env.local(), limits));
        }
        let steered = self.servo.as_mut().map(|s| s.steer(env, out, self.aim == Aim::Steer));
        if steered == Some(Steered::Moved) {
            // Nothing is said of the clock until it has been read again.
            self.tick_due = env.local();
            return;
        }
        self.carried.take_if(|_| self.servo.as_ref().is_some_and(|own| own.held().is_some()));
        self.say_state(env, out, is_tick);
    }

    fn say_state(&mut self, env: &Env, out: &mut Outbox, is_tick: bool) {
        let status = self.standing(env, env.now);
        self.worst = self.worst.map(|own| own.and(Worst::of(&status)));
        let is_coasting = matches!(status.state, State::Holdover | State::Unsynchronised);
        let has_changed = std::mem::replace(&mut self.state, status.state) != status.state;
        if self.aim != Aim::Learn && (has_changed || is_tick && is_coasting) {
            out.emit(Event::Status(status));
        }
    }

    fn note(&mut self, env: &Env) {
        self.worst = self.worst.map(|own| own.and(Worst::of(&self.standing(env, env.now))));
    }

    pub(crate) fn take_worst(&mut self, env: &Env) -> Option<Worst> {
        let present = Worst::of(&self.status(env, env.now)?);
        Some(self.worst.replace(present).map_or(present, |own| own.and(present)))
    }

    /// Takes the time from before a restart, unless there has been a lock since.
    pub(crate) fn hold_over(&mut self, env: &Env, out: &mut Outbox, holdover: Holdover) -> bool {
        if self.aim == Aim::Learn || env.accepts_plain() || self.held().is_some() {
            return false;
        }
        self.note(env);
        self.carried = Some(Carried(env.local(), holdover));
        let is_good =
            self.carried(env).is_some_and(|own| own.at(&env.settings, env.local()).is_some());
        self.carried.take_if(|_| !is_good);
        self.say_state(env, out, false);
        is_good
    }

    /// The time from before a restart, while no sample has shown it to be wrong. The grandmaster may
    /// have been stepped meanwhile.
    pub(super) fn carried(&self, env: &Env) -> Option<&Carried> {
        let agrees = |carried: &&Carried| {
            let Some(last) = self.latest.as_ref().map(Sample::measurement) else { return true };
            let slack = last.voucher.as_ref().map_or(Span::ZERO, |own| own.bounds.outsider);
            let kept = carried.kept_time(&env.settings, last.received);
            kept.is_none_or(|own| (own.time - last.master).abs() <= own.error + slack)
        };
        self.carried.as_ref().filter(agrees)
    }

    pub(crate) fn set_steering(&mut self, env: &Env, out: &mut Outbox, steer: bool) {
        if self.aim == Aim::own_time(!steer) {
            self.aim = Aim::own_time(steer);
            self.servo.iter_mut().for_each(|servo| servo.let_go(env, out));
            self.tick_due = env.local();
        }
    }

    pub(crate) fn forget_clock(&mut self, env: &Env, out: &mut Outbox, is_same_oscillator: bool) {
        self.carried = None;
        self.proofs.forget();
        if let Some(servo) = &mut self.servo {
            servo.forget_clock(env, out, is_same_oscillator);
            self.act(env, out, false);
        }
    }

    pub(crate) fn cross(&mut self, seam: Seam) {
        self.carried = None;
        self.servo.iter_mut().for_each(|servo| servo.cross(seam));
        self.proofs.cross(seam);
        self.tick_due = seam.at;
    }

    /// How it stands, if its time is the node's own.
    pub(crate) fn status(&self, env: &Env, now: Reading) -> Option<Status> {
        (self.aim != Aim::Learn).then(|| self.standing(env, now))
    }

    fn standing(&self, env: &Env, now: Reading) -> Status {
        let has_clock = self.aim == Aim::Steer;
        if let Some(status) =
            self.carried(env).and_then(|own| own.status(&env.settings, now, has_clock))
        {
            return status;
        }
        let Some((servo, latest)) = self.servo.as_ref().zip(self.latest.as_ref()) else {
            return Status::LISTENING;
        };
        let guarantee = |claim| self.proofs.guarantee(env, latest, claim);
        let last = (self.timeout, latest.announced());
        let status = servo.status(&env.settings, now, has_clock, last, guarantee);
        Status { voters: self.proofs.voters(env, now.local), ..status }
    }

    pub(crate) fn port_state(&self, env: &Env, masters: &Masters, port: usize) -> PortState {
        let active =
            self.lanes.active().filter(|_| matches!(self.state, State::Locked | State::Locking));
        match (masters.best_on(env, port), active) {
            (None, _) => PortState::Listening,
            (_, Some(active)) if active != port => PortState::Passive,
            _ if self.state == State::Locked => PortState::Slave,
            _ => PortState::Uncalibrated,
        }
    }

    /// Whether its time is the node's own, and so needs looking after even while no port follows.
    pub(crate) fn is_own(&self) -> bool {
        self.aim != Aim::Learn
    }

    /// As last reported.
    pub(crate) fn state(&self) -> State {
        self.state
    }

    /// The last measurement of the node's own time.
    pub(crate) fn latest(&self) -> Option<&Measurement> {
        self.latest.as_ref().filter(|_| self.aim != Aim::Learn).map(Sample::measurement)
    }

    pub(crate) fn timescale(&self) -> Option<u64> {
        self.latest.as_ref()?.timescale()
    }

    /// The time that it last locked to.
    pub(crate) fn held(&self) -> Option<Line> {
        self.servo.as_ref()?.held()
    }

    /// Whether it has followed its grandmaster for long enough to know its rate well.
    pub(crate) fn is_settled(&self) -> bool {
        let samples = self.servo.as_ref().map_or(0, |servo| servo.syntony().readings());
        self.state == State::Locked && samples >= SETTLED_SAMPLES
    }
}
