//! A grandmaster and a slave, back to back in virtual time, driven as the daemon drives them.

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::{Blst, Role, Site};
use vouchtime_clock::{Adjustment, Credentials, Event, Node, PortSettings, Settings, State, Token};
use vouchtime_wire::{Instant, MacAddr, Reading, Span};

use super::nic::{NOW, Nic, host};
use crate::{Aim, Break, Clock, HARDWARE_ERROR, HardwareStamp, Moment, Reach};

const CABLE: Span = Span::nanos(500);

enum Input {
    Frame(Vec<u8>, Option<HardwareStamp>),
    Sent(Token, HardwareStamp, bool),
    Tick(u32),
}

pub(super) struct End {
    node: Node,
    pub(super) clock: Clock,
    /// The first is on the cable.
    pub(super) nics: Vec<Nic>,
    events: Vec<Event>,
    pub(super) breaks: Vec<Break>,
}

impl End {
    fn now(&mut self) -> Reading {
        let (upset, now) = (self.clock.take_upset(), self.clock.now());
        if let Some(upset) = upset {
            match upset.seam {
                Some(seam) => self.node.handle_clock_seam(now, seam.doubt, seam.rate_doubt),
                None => self.node.handle_clock_jump(now, false),
            }
            self.node.handle_steering(now, self.clock.is_steerable());
            self.breaks.extend(upset.causes);
        }
        now
    }

    fn reading(&mut self, stamp: HardwareStamp, is_sync: bool) -> Option<Reading> {
        let moment = if is_sync { Moment::Quiet } else { Moment::Ordinary };
        self.clock.of_hardware(0, stamp, HARDWARE_ERROR, moment).ok()
    }
}

fn is_sync(frame: &[u8]) -> bool {
    frame[14] & 0x0f == 0
}

pub(super) struct Bench {
    pub(super) ends: [End; 2],
    queue: Vec<(Span, usize, Input)>,
    /// How late transmit timestamps are handed over.
    lateness: Span,
    pub(super) is_plugged: bool,
    pub(super) worst_error: Span,
}

impl Bench {
    /// The slave steers the first of `nics`, but the cable is in the last.
    pub(super) fn new(access: Span, lateness: Span, nics: &[Nic]) -> Self {
        let mut rng = ChaCha20Rng::seed_from_u64(1);
        let nodes = [("gm", Role::Grandmaster), ("pmu1", Role::Slave)]
            .map(|(name, role)| (name.parse().unwrap(), role));
        let site = Site::generate(&nodes, 0..2_000_000_000, &mut rng).unwrap();
        let ends = [(0, vec![Nic::new(Span::secs(7), -20e-6, access)]), (1, nics.to_vec())].map(
            |(index, mut nics)| {
                let mut clock = Clock::on(host);
                clock.set_reach(Reach { system: false, hardware: index == 1 });
                nics.iter().enumerate().for_each(|(place, nic)| {
                    clock.attach((nics.len() - 1 - place) as u32, Box::new(nic.clone())).unwrap()
                });
                clock.take_break();
                nics.reverse();
                let (name, role) = nodes[index].clone();
                let settings = Settings::new(
                    role,
                    name,
                    vec![PortSettings::new(MacAddr(2, 0, 0, 0, 0, index as u8))],
                );
                let (roster, keys) = (site.roster.clone(), site.keys[index].clone());
                let credentials =
                    Credentials { member: roster.members()[index].clone(), roster, keys };
                let node = Node::new(
                    settings,
                    Some(credentials),
                    ChaCha20Rng::from_rng(&mut rng),
                    clock.now(),
                );
                End { node, clock, nics, events: Vec::new(), breaks: Vec::new() }
            },
        );
        let queue = vec![(NOW.get(), 0, Input::Tick(0)), (NOW.get(), 1, Input::Tick(0))];
        Self { ends, queue, lateness, is_plugged: true, worst_error: Span::ZERO }
    }

    /// Does what the daemon's driver does, for so long. Every bound on the way must hold.
    pub(super) fn run(&mut self, secs: i64) {
        let end_of_run = NOW.get() + Span::secs(secs);
        self.worst_error = Span::ZERO;
        while NOW.get() < end_of_run {
            let next = (0..self.queue.len()).min_by_key(|&index| self.queue[index].0).unwrap();
            let (at, index, input) = self.queue.remove(next);
            NOW.set(at.max(NOW.get()));
            self.input(index, input);
            self.drain(index);
        }
    }

    fn input(&mut self, index: usize, input: Input) {
        let end = &mut self.ends[index];
        match input {
            Input::Frame(frame, stamp) => {
                let received = stamp.map(|stamp| end.reading(stamp, is_sync(&frame)));
                let now = end.now();
                if received != Some(None) {
                    end.node.handle_frame(now, 0, &frame, received.flatten());
                }
            }
            Input::Sent(token, stamp, is_sync) => {
                if let (Some(sent), now) = (end.reading(stamp, is_sync), end.now()) {
                    end.node.handle_tx_timestamp(now, token, sent);
                }
            }
            Input::Tick(count) => {
                self.queue.push((NOW.get() + Span::millis(50), index, Input::Tick(count + 1)));
                if count % 5 == 0 {
                    end.clock.watch();
                    self.settle(index);
                    self.look(index);
                }
            }
        }
        self.settle(index);
    }

    fn settle(&mut self, index: usize) {
        for _ in 0..3 {
            let (now, node) = (self.ends[index].now(), &mut self.ends[index].node);
            if node.poll_timeout().is_some_and(|due| due <= now.local) {
                node.handle_timeout(now);
            }
            self.drain(index);
        }
    }

    /// Has the other clocks follow, and holds the bound against the truth.
    fn look(&mut self, index: usize) {
        let end = &mut self.ends[index];
        let now = end.now();
        let Some(bounds) = end.node.status(now).and_then(|status| status.bounds) else { return };
        let aim = end
            .node
            .kept_time(now)
            .map(|kept| Aim::new(now.local, kept.time, kept.rate, bounds.insider));
        end.clock.follow(aim).unwrap();
        let error = match (end.clock.leader(), end.node.kept_time(now)) {
            (Some(phc), _) => self.error(phc as usize),
            (None, kept) => kept.unwrap().time.since_epoch() - self.served(),
        };
        assert!(error.abs() <= bounds.outsider, "{error} is beyond {}", bounds.outsider);
        self.worst_error = self.worst_error.max(error.abs());
    }

    fn drain(&mut self, index: usize) {
        let (other, end) = (self.ends[1 - index].nics[0].clone(), &mut self.ends[index]);
        while let Some(job) = end.node.poll_job() {
            let now = end.now();
            end.node.handle_job_done(now, job.run(&Blst));
        }
        while let Some(transmit) = end.node.poll_transmit() {
            if !self.is_plugged {
                continue;
            }
            let (left, is_sync) = (NOW.get() + Span::micros(30), is_sync(&transmit.frame));
            let seen = left + Span::micros(40);
            // Only event messages are stamped.
            let stamp = transmit
                .token
                .as_ref()
                .map(|_| HardwareStamp::arrival(other.stamp(left + CABLE), seen));
            self.queue.push((seen, 1 - index, Input::Frame(transmit.frame, stamp)));
            let stamp = HardwareStamp::departure(end.nics[0].stamp(left), NOW.get());
            let sent = transmit.token.map(|token| Input::Sent(token, stamp, is_sync));
            self.queue.extend(sent.map(|sent| (left + self.lateness, index, sent)));
        }
        while let Some(event) = end.node.poll_event() {
            match event {
                Event::Adjust(Adjustment::Step(by)) => end.clock.step(by).unwrap(),
                Event::Adjust(Adjustment::Frequency(to)) => end.clock.set_frequency(to).unwrap(),
                Event::Adjust(Adjustment::Utc(utc)) => end.clock.set_utc(utc).unwrap(),
                _ => {}
            }
            end.events.push(event);
        }
    }

    /// The time that the grandmaster serves. Its own clock is left alone in every test.
    fn served(&self) -> Span {
        let End { node, clock, nics, .. } = &self.ends[0];
        let unsteered = clock.leading().unwrap().steering.unsteered(nics[0].at(NOW.get()));
        node.served(Instant::at(clock.timeline.local(unsteered))).unwrap().time.since_epoch()
    }

    /// One of the slave's hardware clocks, less that.
    pub(super) fn error(&self, nic: usize) -> Span {
        self.ends[1].nics[nic].at(NOW.get()) - self.served()
    }

    /// Each state that the slave has had, in order.
    pub(super) fn states(&self) -> Vec<State> {
        let state = |event: &Event| {
            if let Event::Status(status) = event { Some(status.state) } else { None }
        };
        let mut states = Vec::from_iter(self.ends[1].events.iter().filter_map(state));
        states.dedup();
        states
    }

    /// The slave's steps, and all rejections.
    pub(super) fn upsets(&self) -> (usize, Vec<&Event>) {
        let events = || self.ends.iter().flat_map(|end| &end.events);
        let steps = events().filter(|event| matches!(event, Event::Adjust(Adjustment::Step(_))));
        (steps.count(), events().filter(|event| matches!(event, Event::Rejected { .. })).collect())
    }
}
