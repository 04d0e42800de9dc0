//! Holds what the nodes say against the truth.

use rand::RngExt;
use vouchtime_auth::{Name, Role};
use vouchtime_clock::{Measurement, Node, TimeSource};
use vouchtime_wire::{ClockIdentity, Instant, Master, Span};

use super::queue::{Happening, Queue};
use super::{Host, Observer, Simulation};
use crate::truth::Reference;

/// The clocks are looked at about this often, at moments that no message is tied to.
const LOOK_INTERVAL: Span = Span::millis(250);
const LEAPING: Span = Span::millis(50);

impl Simulation {
    pub(super) fn sample(
        &mut self,
        index: usize,
        measurement: &Measurement,
        observer: &mut dyn Observer,
    ) {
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
        // Just after a change two times can be closer than a sample's noise, so its own word counts.
        let named = self.hosts[index].node.as_ref().and_then(Node::followed_timescale);
        let unlikeness =
            |(error, own): &(Span, _)| (named != Some(self.timescales.id(*own)), error.abs());
        let Some((error, reference)) = errors.min_by_key(unlikeness) else { return };
        observer.sampled(self.now, measurement, error);
        let outage = self.hosts[index].reference.map(|(_, last)| self.now - last);
        self.hosts[index].reference = Some((reference, self.now));
        let name = &self.hosts[index].settings.name;
        self.recorder.sample((self.now, name), measurement, error, outage);
        let Some(voucher) = &measurement.voucher else { return };
        let source_error = measurement.master - error - self.scenario.true_time(arrived);
        if let Some(stated) = voucher.source_error.filter(|_| !self.is_spoofed(grandmaster)) {
            self.recorder.hold((self.now, name), "a sample's source error", stated, source_error);
        }
        if let Some(guarantee) = &voucher.guarantee {
            self.hold_guarantee(index, grandmaster, guarantee, [error, error + source_error]);
        }
    }

    /// Holds what a grandmaster has just worked out to announce against the truth.
    pub(super) fn look_at_grandmaster(&mut self, index: usize) {
        if self.is_spoofed(index) {
            return;
        }
        let host = &mut self.hosts[index];
        let local = host.oscillator.local(self.now);
        let Some(served) = host.node.as_ref().and_then(|node| node.served(local)) else { return };
        let true_error = served.time - self.scenario.true_time(self.now);
        if matches!(host.settings.source, TimeSource::Boundary) {
            host.promises.retain(|(_, timescale, until)| {
                *timescale == served.timescale && *until > self.now
            });
            let least = host.promises.iter().map(|own| own.0).min();
            let who = (self.now, &host.settings.name);
            least.into_iter().for_each(|own| {
                self.recorder.hold(who, "an Announce's lasting error", own, true_error)
            });
            let until =
                self.now + Span::from_log_secs(host.settings.log_announce_interval).times(3.5);
            host.promises
                .extend(served.quality.error.map(|error| (error, served.timescale, until)));
        }
        let limit = host.settings.accuracy_limit;
        let by_class = match served.quality.clock.class {
            6 | 7 => Some(limit),
            52 => Some(limit * 4),
            _ => None,
        };
        for (what, stated) in [("its source error", served.quality.error), ("its class", by_class)]
        {
            let who = (self.now, &host.settings.name);
            stated.into_iter().for_each(|stated| self.recorder.hold(who, what, stated, true_error));
        }
    }

    fn time(&mut self, reference: Reference) -> Instant<Master> {
        self.timescales
            .time(reference, self.hosts[reference.grandmaster].oscillator.local(self.now))
    }

    pub(super) fn look(&mut self, observer: &mut dyn Observer) {
        let (first_slave, utc) = (self.first(Role::Slave), self.scenario.utc());
        let right = self.scenario.true_time(self.now);
        let default = self.timescales.candidates(self.first(Role::Grandmaster), self.now).last();
        let is_all_true = self.recorder.has_no_insider() && self.is_survey_true();
        for index in 0..self.hosts.len() {
            let source = self.hosts[index].reference.map_or(index, |(own, _)| own.grandmaster);
            let is_outnumbered = self.bad_groups() > self.hosts[index].settings.bad_sources.into();
            let has_true_source = !self.is_spoofed(source) && !is_outnumbered;
            let host = &mut self.hosts[index];
            let (Some(node), now) = (&host.node, host.oscillator.now(self.now)) else { continue };
            // A daemon that does not run says nothing.
            if self.now < host.paused_until {
                continue;
            }
            let (name, global_limit) = (host.settings.name.clone(), host.settings.global_limit);
            let (who, status, wall) =
                ((self.now, &name), node.status(now), host.oscillator.wall(self.now));
            let is_trusted = is_all_true && has_true_source && host.credentials.is_some();
            if let Some(kept) = node.kept_time(now).filter(|kept| kept.is_verified && is_trusted) {
                let stated = kept.source_error.map(|source| source + kept.error);
                // It makes a leap at its own midnight, so its offset is judged at its own time.
                let true_error =
                    kept.time - right + (kept.utc.wall(kept.time) - utc.wall(kept.time));
                stated
                    .into_iter()
                    .for_each(|own| self.recorder.hold(who, "NTP's error", own, true_error));
            }
            let Some(status) = status else { continue };
            let reference = host.reference.map(|(reference, _)| reference).or(default);
            let served = reference.map_or(right, |reference| self.time(reference));
            // A clock that is a little off makes its leap that much early or late.
            let error = |time| match utc.since_leap(time).is_some_and(|since| since.abs() < LEAPING)
            {
                true => utc.master(wall, time) - time,
                false => wall - utc.wall(time),
            };
            let (true_error, utc_error) = (error(served), error(right));
            self.recorder.clock(who, &status, true_error, utc_error);
            if let Some(bounds) = status.bounds.filter(|_| is_trusted) {
                let stated = [
                    ("its error against UTC", status.source_error.map(|own| own + bounds.outsider)),
                    ("SmpSynch 2", (status.smp_synch == 2).then_some(global_limit)),
                ];
                for (what, stated) in stated {
                    stated.into_iter().for_each(|own| {
                        self.recorder.hold(who, what, own, true_error + (served - right))
                    });
                }
            }
            if let Some(guarantee) = &status.guarantee {
                self.hold_guarantee(
                    index,
                    source,
                    guarantee,
                    [true_error, true_error + (served - right)],
                );
            }
            if index == first_slave && !observer.tick(self.now, true_error) {
                return self.queue = Queue::default();
            }
        }
        self.queue
            .push(self.now + LOOK_INTERVAL.times(self.rng.random_range(0.5..1.5)), Happening::Look);
    }
}
