//! A hardware clock with the habits of real drivers, and the host that it is in.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use rand::rngs::ChaCha20Rng;
use rand::{RngExt, SeedableRng};
use vouchtime_wire::Span;

use crate::{Cross, HardwareClock, HostReading};

pub(super) const DATE: Span = Span::secs(1_800_000_000);
/// How wrong a reading is of a clock in a MAC, and of one behind a PHY's bus.
pub(super) const MAC: Span = Span::nanos(300);
pub(super) const PHY: Span = Span::micros(25);

thread_local! {
    /// True time, which the hosts' own oscillators keep exactly.
    pub(super) static NOW: Cell<Span> = const { Cell::new(Span::secs(100)) };
}

pub(super) fn host() -> HostReading {
    HostReading { raw: NOW.get(), system: DATE + NOW.get(), error: Span::nanos(20) }
}

pub(super) fn wait(span: Span) {
    NOW.set(NOW.get() + span);
}

#[derive(Debug)]
pub(super) struct Device {
    /// When it was last changed, and its reading then.
    since: (Span, Span),
    drift: f64,
    pub(super) frequency: f64,
    /// How far off a reading can be.
    access: Span,
    pub(super) step_loss: Span,
    pub(super) is_running: bool,
    /// Reading it fails with this error.
    pub(super) failure: Option<i32>,
    pub(super) readings: u32,
    rng: ChaCha20Rng,
}

#[derive(Clone, Debug)]
pub(super) struct Nic(pub(super) Rc<RefCell<Device>>);

impl Nic {
    pub(super) fn new(time: Span, drift: f64, access: Span) -> Self {
        let device = Device {
            since: (NOW.get(), time),
            drift,
            frequency: 0.0,
            access,
            step_loss: if access == PHY { Span::micros(1_360) } else { Span::micros(1) },
            is_running: true,
            failure: None,
            readings: 0,
            rng: ChaCha20Rng::seed_from_u64(time.as_nanos() as u64),
        };
        Self(Rc::new(device.into()))
    }

    pub(super) fn at(&self, at: Span) -> Span {
        let device = self.0.borrow();
        let elapsed = if device.is_running { at - device.since.0 } else { Span::ZERO };
        device.since.1
            + elapsed
            + elapsed.times((1.0 + device.drift) * (1.0 + device.frequency) - 1.0)
    }

    pub(super) fn stamp(&self, at: Span) -> Span {
        Span::nanos((self.at(at).as_nanos() / 8 * 8) as i64)
    }

    pub(super) fn change(&self, by: Span, change: impl FnOnce(&mut Device)) {
        let since = (NOW.get(), self.at(NOW.get()) + by);
        self.0.borrow_mut().since = since;
        change(&mut self.0.borrow_mut());
    }
}

impl HardwareClock for Nic {
    fn read(&mut self) -> io::Result<Cross> {
        let (time, device) = (self.at(NOW.get()), &mut *self.0.borrow_mut());
        device.readings += 1;
        let off_by = device.access.times(device.rng.random_range(-1.0..1.0));
        let cross = Cross { raw: NOW.get() + off_by, time, error: device.access };
        device.failure.map_or(Ok(cross), |errno| Err(io::Error::from_raw_os_error(errno)))
    }

    fn frequency(&mut self) -> io::Result<f64> {
        let device = self.0.borrow();
        let is_gone = device.failure == Some(libc::ENODEV);
        if is_gone { Err(io::Error::from_raw_os_error(libc::ENODEV)) } else { Ok(device.frequency) }
    }

    /// Behind a bus the call takes a while, and the change comes at its end.
    fn set_frequency(&mut self, frequency: f64) -> io::Result<()> {
        wait(self.0.borrow().access * 16);
        self.change(Span::ZERO, |device| device.frequency = frequency);
        Ok(())
    }

    fn step(&mut self, by: Span) -> io::Result<()> {
        let lost = self.0.borrow().step_loss;
        self.change(by - lost, |_| {});
        Ok(())
    }
}
