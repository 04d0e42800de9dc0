//! A grandmaster and a slave, back to back in virtual time, on a model of timestamping hardware.
//!
//! The real [`Clock`] and the real state machines run; only the devices and the wire are made up.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use vouchtime_auth::{Blst, Role, Site};
use vouchtime_clock::{Adjustment, Credentials, Event, Node, PortSettings, Settings, State, Token};
use vouchtime_wire::{MacAddr, Span};

use super::{Break, Clock, Cross, HardwareClock, Reach};
use crate::{HostReading, Stamp};

const DATE: Span = Span::secs(1_800_000_000);
const CABLE: Span = Span::nanos(500);

thread_local! {
    /// True time, which the hosts' own oscillators keep exactly.
    static NOW: Cell<Span> = const { Cell::new(Span::secs(100)) };
}

fn host() -> HostReading {
    HostReading { raw: NOW.get(), system: DATE + NOW.get(), error: Span::nanos(20) }
}

#[derive(Debug)]
struct Device {
    /// When it was last changed, and its reading then.
    since: (Span, Span),
    drift: f64,
    frequency: f64,
    /// How far off a reading can be, and what a step loses.
    access: Span,
    is_running: bool,
    rng: ChaCha20Rng,
}

#[derive(Clone, Debug)]
struct Nic(Rc<RefCell<Device>>);

impl Nic {
    fn new(time: Span, drift: f64, access: Span) -> Self {
        let rng = ChaCha20Rng::seed_from_u64(time.as_nanos() as u64);
        Self(Rc::new(
            Device {
                since: (NOW.get(), time),
                drift,
                frequency: 0.0,
                access,
                is_running: true,
                rng,
            }
            .into(),
        ))
    }

    fn at(&self, at: Span) -> Span {
        let device = self.0.borrow();
        let elapsed = if device.is_running { at - device.since.0 } else { Span::ZERO };
        device.since.1
            + elapsed
            + elapsed.times((1.0 + device.drift) * (1.0 + device.frequency) - 1.0)
    }

    fn stamp(&self, at: Span) -> Stamp {
        Stamp::Hardware(Span::nanos((self.at(at).as_nanos() / 8 * 8) as i64))
    }

    fn change(&self, by: Span, change: impl FnOnce(&mut Device)) {
        let since = (NOW.get(), self.at(NOW.get()) + by);
        self.0.borrow_mut().since = since;
        change(&mut self.0.borrow_mut());
    }
}

impl HardwareClock for Nic {
    fn read(&mut self) -> io::Result<Cross> {
        let error = self.0.borrow().access;
        let off_by = error.times(self.0.borrow_mut().rng.random_range(-1.0..1.0));
        Ok(Cross { raw: NOW.get() + off_by, time: self.at(NOW.get()), error })
    }

    fn frequency(&mut self) -> io::Result<f64> {
        Ok(self.0.borrow().frequency)
    }

    fn set_frequency(&mut self, frequency: f64) -> io::Result<()> {
        self.change(Span::ZERO, |device| device.frequency = frequency);
        Ok(())
    }

    fn step(&mut self, by: Span) -> io::Result<()> {
        let lost = self.0.borrow().access * 3;
        self.change(by - lost, |_| {});
        Ok(())
    }
}

enum Input {
    Frame(Vec<u8>, Option<Stamp>),
    Sent(Token, Stamp),
    Tick,
}

struct End {
    node: Node,
    clock: Clock,
    /// The first is on the cable.
    nics: Vec<Nic>,
    events: Vec<Event>,
    breaks: Vec<Break>,
}

impl End {
    fn now(&mut self) -> vouchtime_wire::Reading {
        let (broken, now) = (self.clock.take_break(), self.clock.now());
        broken
            .iter()
            .for_each(|_| self.node.handle_clock_jump(now, broken != Some(Break::Replaced)));
        self.breaks.extend(broken);
        now
    }
}

struct Bench {
    ends: [End; 2],
    queue: Vec<(Span, usize, Input)>,
    /// How late transmit timestamps are handed over.
    lateness: Span,
    worst_error: Span,
}

impl Bench {
    /// The slave steers the first of `nics`, but the cable is in the last.
    fn new(access: Span, lateness: Span, nics: &[Nic]) -> Self {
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
        let queue = vec![(NOW.get(), 0, Input::Tick), (NOW.get(), 1, Input::Tick)];
        Self { ends, queue, lateness, worst_error: Span::ZERO }
    }

    /// Does what the daemon's driver does, for so long. Every bound on the way must hold.
    fn run(&mut self, secs: i64) {
        let end_of_run = NOW.get() + Span::secs(secs);
        self.worst_error = Span::ZERO;
        while NOW.get() < end_of_run {
            let next = (0..self.queue.len()).min_by_key(|&index| self.queue[index].0).unwrap();
            let (at, index, input) = self.queue.remove(next);
            NOW.set(at);
            self.input(index, input);
            self.drain(index);
        }
    }

    fn input(&mut self, index: usize, input: Input) {
        let end = &mut self.ends[index];
        match input {
            Input::Frame(frame, stamp) => {
                let received = stamp.and_then(|stamp| end.clock.of_stamp(stamp, Some(0)));
                let now = end.now();
                end.node.handle_frame(now, 0, &frame, received);
            }
            Input::Sent(token, stamp) => {
                let (sent, now) = (end.clock.of_stamp(stamp, Some(0)), end.now());
                sent.into_iter()
                    .zip([token])
                    .for_each(|(sent, token)| end.node.handle_tx_timestamp(now, token, sent));
            }
            Input::Tick => {
                self.queue.push((NOW.get() + Span::millis(50), index, Input::Tick));
                let now = end.now();
                let status = end.node.status(now).filter(|status| status.state == State::Locked);
                end.clock
                    .keep(status.and_then(|status| status.bounds).map(|bounds| bounds.insider))
                    .unwrap();
                let now = end.now();
                end.node.handle_timeout(now);
                if let Some(bounds) = end.node.status(now).and_then(|status| status.bounds) {
                    let error = self.error(self.ends[1].nics.len() - 1).abs();
                    assert!(error <= bounds.outsider, "{error} is beyond {}", bounds.outsider);
                    self.worst_error = self.worst_error.max(error);
                }
            }
        }
    }

    fn drain(&mut self, index: usize) {
        let (other, end) = (self.ends[1 - index].nics[0].clone(), &mut self.ends[index]);
        while let Some(job) = end.node.poll_job() {
            let now = end.now();
            end.node.handle_job_done(now, job.run(&Blst));
        }
        while let Some(transmit) = end.node.poll_transmit() {
            let left = NOW.get() + Span::micros(30);
            // Only event messages are stamped.
            let stamp = transmit.token.as_ref().map(|_| other.stamp(left + CABLE));
            self.queue.push((
                left + Span::micros(40),
                1 - index,
                Input::Frame(transmit.frame, stamp),
            ));
            let sent = transmit.token.map(|token| Input::Sent(token, end.nics[0].stamp(left)));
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

    /// One of the slave's hardware clocks, less the time that the grandmaster serves.
    fn error(&self, nic: usize) -> Span {
        let End { node, clock, nics, .. } = &self.ends[0];
        let local = clock.hardware[0].stamp(nics[0].at(NOW.get()), NOW.get()).unwrap().time;
        self.ends[1].nics[nic].at(NOW.get())
            - node.served(vouchtime_wire::Instant::at(local)).unwrap().time.since_epoch()
    }

    /// The slave's steps, and all rejections.
    fn upsets(&self) -> (usize, Vec<&Event>) {
        let events = || self.ends.iter().flat_map(|end| &end.events);
        let steps = events().filter(|event| matches!(event, Event::Adjust(Adjustment::Step(_))));
        (steps.count(), events().filter(|event| matches!(event, Event::Rejected { .. })).collect())
    }
}

#[test]
fn a_clock_in_a_mac_and_one_behind_a_slow_phy_are_both_stepped_once_and_held_to_tai() {
    for (access, lateness, limit) in [(300, 50_000, 100), (10_000, 100_000_000, 2_000)] {
        let access = Span::nanos(access);
        let mut bench =
            Bench::new(access, Span::nanos(lateness), &[Nic::new(Span::secs(3), 45e-6, access)]);
        bench.run(90);
        bench.run(30);
        assert_eq!(bench.upsets(), (1, vec![]));
        assert!(bench.worst_error < Span::nanos(limit), "{}", bench.worst_error);
        let from_tai = bench.ends[1].nics[0].at(NOW.get()) - host().system - Span::secs(37);
        assert!(from_tai.abs() < access * 2, "{from_tai}");
    }
}

#[test]
fn a_reset_by_37_s_is_noticed_and_mended_by_one_step() {
    let nic = Nic::new(Span::secs(3), 45e-6, Span::nanos(300));
    let mut bench = Bench::new(Span::nanos(300), Span::micros(50), std::slice::from_ref(&nic));
    bench.run(30);
    nic.change(Span::secs(-37), |device| device.frequency = 0.0);
    bench.run(20);
    let jumps: Vec<_> = bench.ends[1]
        .breaks
        .iter()
        .filter_map(|b| {
            if let Break::Jump { by, .. } = b { Some(by.as_secs_f64().round()) } else { None }
        })
        .collect();
    assert_eq!((jumps, bench.upsets()), (vec![-37.0], (2, vec![])));
    assert!(bench.error(0).abs() < Span::nanos(200));
}

#[test]
fn a_restart_leaves_a_good_clock_where_it_is() {
    let nic = Nic::new(DATE + NOW.get() + Span::secs(37), 45e-6, Span::nanos(300));
    nic.change(Span::ZERO, |device| device.frequency = -45e-6);
    let mut bench = Bench::new(Span::nanos(300), Span::micros(50), &[nic]);
    bench.run(20);
    assert_eq!(bench.upsets(), (0, vec![]));
    assert!(bench.worst_error < Span::micros(3) && bench.error(0).abs() < Span::nanos(200));
}

#[test]
fn a_second_ports_clock_stamps_within_the_bound_and_is_kept_in_step() {
    let access = Span::nanos(300);
    let nics = [Nic::new(Span::secs(3), 45e-6, access), Nic::new(Span::secs(900), -70e-6, access)];
    let mut bench = Bench::new(access, Span::micros(50), &nics);
    bench.run(60);
    assert_eq!(bench.upsets(), (1, vec![]));
    assert!([0, 1].iter().all(|&nic| bench.error(nic).abs() < Span::nanos(500)));
}

#[test]
fn a_clock_that_does_not_run_is_found_broken_and_gives_no_timestamps() {
    let (nic, mut clock) = (Nic::new(Span::secs(3), 0.0, Span::nanos(300)), Clock::on(host));
    clock.attach(0, Box::new(nic.clone())).unwrap();
    let mut after = |is_running| {
        nic.change(Span::ZERO, |device| device.is_running = is_running);
        let before = clock.now();
        for _ in 0..12 {
            NOW.set(NOW.get() + Span::millis(250));
            clock.keep(None).unwrap();
        }
        assert!((clock.now().local - before.local - Span::secs(3)).abs() < Span::micros(2));
        (clock.is_broken(0), clock.of_stamp(nic.stamp(NOW.get()), Some(0)).is_some())
    };
    assert_eq!([true, false, true].map(&mut after), [(false, true), (true, false), (false, true)]);
}
