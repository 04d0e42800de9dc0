//! A PI servo like ptp4l's, tuned as an expert would tune it, on the very noise that our servo had.
//!
//! It gets each Sync of a plain run with the mean of the last link's latest 256 peer delays. Its
//! gains are `kp = 1.41 ω` and `ki = ω²`, and ω is chosen afterwards, as whichever did best.

use std::collections::VecDeque;

use vouchtime_clock::Measurement;
use vouchtime_wire::{Instant, Local, Message, MessageType, Packet, PortIdentity, Span};

use crate::{Observer, Scenario, Simulation};

/// Each exchange is a request and a response.
const FRAMES: usize = 256 * 2;

/// The rms errors of one run, after settling.
#[derive(Clone, Copy, Debug)]
pub struct Rivalry {
    /// Of our servo.
    pub ours: Span,
    /// Of the best PI servo.
    pub tuned: Span,
}

/// One Sync, in seconds.
struct Reading {
    at: f64,
    /// The grandmaster's time less the slave's oscillator.
    truth: f64,
    error: f64,
}

#[derive(Default)]
struct Tape {
    last_link: usize,
    /// The clock whose exchanges count.
    asker: Option<PortIdentity>,
    delays: VecDeque<Span>,
    /// The oscillator's reading as the run began, and the large part of every truth.
    first: Option<(Instant<Local>, Span)>,
    readings: Vec<Reading>,
}

impl Observer for Tape {
    fn crossing(&mut self, link: usize, frame: &[u8], takes: Span) {
        let message = Packet::decode(frame).and_then(|own| Message::decode(own.payload).ok());
        let Some(message) = message.filter(|_| link == self.last_link) else { return };
        let source = message.header.source;
        let counts = match message.body.message_type() {
            MessageType::PdelayReq => *self.asker.get_or_insert(source) == source,
            MessageType::PdelayResp => self.asker != Some(source),
            _ => false,
        };
        self.delays.extend(counts.then_some(takes));
        self.delays.drain(..self.delays.len().saturating_sub(FRAMES));
    }

    fn sampled(&mut self, now: Span, sample: &Measurement, error: Span) {
        let mean = self.delays.iter().copied().sum::<Span>() / self.delays.len().max(1) as u32;
        let truth = (sample.master - error).since_epoch() - sample.received.local.since_epoch();
        let (start, first) = *self.first.get_or_insert((sample.received.local - now, truth));
        self.readings.push(Reading {
            at: (sample.received.local - start).as_secs_f64(),
            truth: (truth - first).as_secs_f64(),
            error: (error - sample.link_delay + mean).as_secs_f64(),
        });
    }
}

impl Tape {
    /// It starts with the right phase and rate, so that a slow loop is not judged by its start.
    fn rms(&self, omega: f64, settle: f64) -> f64 {
        let [first, second, ..] = &self.readings[..] else { return f64::INFINITY };
        let mut drift = (second.truth - first.truth) / (second.at - first.at);
        let (mut clock, mut rate, mut at) = (first.truth, drift, first.at);
        let (mut squares, mut count) = (0.0, 0.0);
        for reading in &self.readings {
            clock += rate * (reading.at - std::mem::replace(&mut at, reading.at));
            let offset = reading.truth + reading.error - clock;
            drift += omega * omega * offset;
            rate = drift + 1.41 * omega * offset;
            if at >= settle {
                squares += (clock - reading.truth).powi(2);
                count += 1.0;
            }
        }
        (squares / count).sqrt()
    }
}

impl Rivalry {
    /// Runs a chain of plain clocks at one Sync a second.
    pub fn run(scenario: &Scenario, seed: u64) -> Self {
        let last_link = scenario.topology.links.len().saturating_sub(1);
        let mut tape = Tape { last_link, ..Tape::default() };
        let ours = Simulation::new(scenario, seed).run(&mut tape).true_error_rms;
        let settle = scenario.settle().as_secs_f64();
        let errors = (1..=18).map(|step| tape.rms(0.5f64.powf(f64::from(step) / 2.0), settle));
        Self { ours, tuned: Span::from_secs_f64(errors.fold(f64::INFINITY, f64::min)) }
    }
}
