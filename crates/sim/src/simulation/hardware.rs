//! What a driver does for a node whose clock is a PHC: seams, and the edges on its pin.

use rand::RngExt;
use vouchtime_wire::Span;

use super::queue::Happening;
use super::{Observer, Simulation};

const SECOND: Span = Span::secs(1);
/// How well a driver knows a slow clock's rate against the host's oscillator.
const RATE_DOUBT: f64 = 5e-6;

impl Simulation {
    /// Carries a node's unsteered time across a break of its hardware clock.
    pub(super) fn seam(&mut self, index: usize, observer: &mut dyn Observer) {
        let (shift, doubt) = self.hosts[index].oscillator.seam();
        for index in [index].into_iter().chain(self.scenario.topology.fed_by(index)) {
            let host = &mut self.hosts[index];
            host.oscillator.shift_by(shift);
            host.valid_since = Some(host.oscillator.local(self.now) + doubt);
            self.timescales.shift(index, shift);
            self.tell(index, observer, |node, now| node.handle_clock_seam(now, doubt, RATE_DOUBT));
        }
    }

    /// Schedules the edges of the next second.
    pub(super) fn pulse(&mut self, index: usize) {
        let next =
            self.scenario.true_time(self.now).since_epoch().as_nanos() / SECOND.as_nanos() + 1;
        let begins = Span::secs(next as i64) - self.scenario.true_time(Span::ZERO).since_epoch();
        self.queue.push(begins, Happening::Pulse(index));
        let (host, rng) = (&self.hosts[index], &mut self.rng);
        let model = host.oscillator.model;
        let (rise, width) = (begins + model.pulse_delay().0, model.pulse_width().0);
        let edges = [
            (rise, host.has_source && !rng.random_bool(model.pulse_loss().0)),
            (rise + width, host.has_source && width > Span::ZERO),
            (rise + SECOND.times(rng.random()), rng.random_bool(model.pulse_strays().0)),
        ];
        for (at, _) in edges.into_iter().filter(|(_, is_there)| *is_there) {
            self.queue.push(at, Happening::Edge(index));
        }
    }

    pub(super) fn edge(&mut self, index: usize, observer: &mut dyn Observer) {
        let host = &mut self.hosts[index];
        if self.now < host.paused_until {
            return;
        }
        let is_kept = host.oscillator.model.kept() || host.has_been_set;
        let edge = host.oscillator.timestamp(self.now);
        self.tell(index, observer, |node, now| node.handle_pulse(now, edge, is_kept));
    }
}
