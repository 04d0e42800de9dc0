//! A hardware clock's pins: timestamps of the edges that come in, and a pulse that goes out.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use vouchtime_wire::Span;

use crate::sys;

/// The most edges that are taken at once. The kernel keeps 128, and drops the oldest.
const MAX_EDGES: usize = 30;
const EVENT_LEN: usize = size_of::<libc::ptp_extts_event>();

/// One of a clock's pins, and the channel that serves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pin {
    /// As `/sys/class/ptp/ptpN/pins` counts them.
    pub index: u32,
    /// Among the clock's inputs, or among its outputs.
    pub channel: u32,
}

impl Pin {
    /// This pin, on this channel.
    pub fn new(index: u32, channel: u32) -> Self {
        Self { index, channel }
    }
}

/// The pins of one clock.
#[derive(Debug)]
pub struct Pins(File);

impl Pins {
    pub(super) fn new(file: File) -> Self {
        Self(file)
    }

    /// Has the clock timestamp the pin's rising edges, or its falling ones. Some report both.
    pub fn capture(&self, pin: Pin, is_rising: bool) -> io::Result<()> {
        self.assign(pin, libc::PTP_PF_EXTTS)?;
        sys::capture_edges(self.0.as_fd(), pin.channel, Some(is_rising))
    }

    /// Ends that.
    pub fn stop_capture(&self, pin: Pin) -> io::Result<()> {
        sys::capture_edges(self.0.as_fd(), pin.channel, None)
    }

    /// The clock's readings at the edges since the last call. It never waits.
    pub fn edges(&mut self, pin: Pin) -> io::Result<Vec<Span>> {
        // The device ignores O_NONBLOCK.
        if !sys::is_readable(self.0.as_fd())? {
            return Ok(Vec::new());
        }
        let mut buffer = [0; EVENT_LEN * MAX_EDGES];
        let length = self.0.read(&mut buffer)?;
        let events = buffer[..length].as_chunks().0.iter().filter_map(edge);
        Ok(events.filter(|(channel, _)| *channel == pin.channel).map(|(_, time)| time).collect())
    }

    /// Makes the pin an output, and stops any pulse that an earlier program has left on it.
    pub fn prepare_pulse(&self, pin: Pin) -> io::Result<()> {
        self.assign(pin, libc::PTP_PF_PEROUT)?;
        self.stop_pulse(pin.channel)
    }

    /// Puts out a pulse at each of the clock's seconds, from its second `first` on. Without a
    /// `width` the driver chooses.
    pub fn pulse(&self, channel: u32, first: i64, width: Option<Span>) -> io::Result<()> {
        sys::pulse_each_second(self.0.as_fd(), channel, Some((first, width)))
    }

    /// Ends that.
    pub fn stop_pulse(&self, channel: u32) -> io::Result<()> {
        sys::pulse_each_second(self.0.as_fd(), channel, None)
    }

    /// Some clocks have channels that are wired to their pins for good, and so list no pins.
    fn assign(&self, pin: Pin, function: u32) -> io::Result<()> {
        let has = sys::clock_abilities(self.0.as_fd())?;
        let channels = if function == libc::PTP_PF_EXTTS { has.n_ext_ts } else { has.n_per_out };
        let lacking = match (i64::from(channels), i64::from(has.n_pins)) {
            (0, _) => "it has no pin for that".into(),
            (count, _) if count <= pin.channel.into() => {
                format!("its channels are 0 to {}", count - 1)
            }
            (_, 0) => return Ok(()),
            (_, count) if count <= pin.index.into() => format!("its pins are 0 to {}", count - 1),
            _ => return sys::assign_pin(self.0.as_fd(), pin.index, function, pin.channel),
        };
        Err(io::Error::new(io::ErrorKind::Unsupported, lacking))
    }
}

/// The channel and the time of a `ptp_extts_event`.
fn edge(event: &[u8; EVENT_LEN]) -> Option<(u32, Span)> {
    let word = |at: usize| event[at..].first_chunk().copied().map(u32::from_ne_bytes);
    let secs = i64::from_ne_bytes(*event.first_chunk()?);
    Some((word(16)?, Span::secs(secs) + Span::nanos(word(8)?.into())))
}
