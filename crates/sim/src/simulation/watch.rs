//! Holds what the nodes say against the truth.

use rand::RngExt;
use vouchtime_auth::{Name, Role};
use vouchtime_clock::Measurement;
use vouchtime_wire::{ClockIdentity, Instant, Master, Span};

use super::queue::{Happening, Queue};
use super::{Host, Observer, Simulation};
use crate::truth::Reference;

/// The clocks are looked at about this often, at moments that no message is tied to.
const LOOK_INTERVAL: Span = Span::millis(250);

impl Simulation {
    pub(super) fn sample(&mut self, index: usize, measurement: &Measurement) {
        let arrived = self.hosts[index].oscillator.when(measurement.received.local, self.now);
        let is_named = |host: &Host| {
            let plain = Name::from(ClockIdentity::from(host.settings.ports[0].mac));
            [&host.settings.name, &plain].contains(&&measurement.grandmaster)
        };
        let grandmaster =
            self.hosts.iter().position(is_named).unwrap_or_else(|| self.first(Role::Grandmaster));
        let local = self.hosts[grandmaster].oscillator.local(arrived);
        let errors = self.timescales.candidates(grandmaster, self.now).map(|reference| {
            (measurement.master - self.timescales.time(reference, local), reference)
        });
        let Some((error, reference)) = errors.min_by_key(|(error, _)| error.abs()) else { return };
        let outage = self.hosts[index].reference.map(|(_, last)| self.now - last);
        self.hosts[index].reference = Some((reference, self.now));
        self.recorder.sample(self.now, measurement, error, outage);
    }

    fn time(&mut self, reference: Reference) -> Instant<Master> {
        self.timescales
            .time(reference, self.hosts[reference.grandmaster].oscillator.local(self.now))
    }

    pub(super) fn look(&mut self, observer: &mut dyn Observer) {
        let (first_slave, utc) = (self.first(Role::Slave), self.scenario.utc());
        let right = self.scenario.true_time(self.now);
        let default = self.timescales.candidates(self.first(Role::Grandmaster), self.now).last();
        for index in 0..self.hosts.len() {
            let host = &mut self.hosts[index];
            let (Some(node), now) = (&host.node, host.oscillator.now(self.now)) else { continue };
            if let Some(served) = node.served(host.oscillator.local(self.now)) {
                self.recorder.source(served.quality.error, served.time - right);
            }
            let Some(status) = node.status(now) else { continue };
            let wall = host.oscillator.wall(self.now);
            let reference = host.reference.map(|(reference, _)| reference).or(default);
            let served = reference.map_or(right, |reference| self.time(reference));
            let true_error = wall - utc.wall(served);
            self.recorder.clock(self.now, &status, true_error, wall - utc.wall(right));
            if index == first_slave && !observer.tick(self.now, true_error) {
                return self.queue = Queue::default();
            }
        }
        self.queue
            .push(self.now + LOOK_INTERVAL.times(self.rng.random_range(0.5..1.5)), Happening::Look);
    }
}
