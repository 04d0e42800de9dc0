//! The monitor's answer to `vouchtime status`: what it has counted, and what the node says now.

use std::time::Instant;

use vouchtime_auth::{Document, Name, Survey};
use vouchtime_clock::{Node, PortState};
use vouchtime_wire::Reading;

use super::state::pmu_time_quality;
use super::watcher::Monitor;
use crate::output::{Guaranteed, Sample, bound};
use crate::port::Port;
use crate::program::Program;
use crate::schema::values::Steer;
use crate::status::{Cost, LinkReport, PortReport, Report};

impl Monitor {
    /// The last sample, unless it is of a master that a grandmaster has since taken over from.
    fn sample(&self) -> Option<&Sample> {
        let is_served = |sample: &&Sample| {
            let mut ports = self.places.iter().zip(&self.ports);
            ports.any(|(place, state)| place.label == sample.port && *state == PortState::Master)
        };
        self.sample.as_ref().filter(|sample| !is_served(sample))
    }

    /// The share of the last sample's bound that each link has, with the node at its end.
    pub(crate) fn shares(&self) -> Vec<(String, i64)> {
        let Some(sample) = self.sample() else { return Vec::new() };
        let sums = sample
            .path
            .iter()
            .map(|hop| (&hop.name, hop.bound_ns))
            .chain([(&self.name, sample.bound_ns)]);
        let share = |before: &mut i64, (name, sum): (&Name, Option<i64>)| {
            Some((name.to_string(), sum? - std::mem::replace(before, sum?)))
        };
        sums.scan(0, share).collect()
    }

    /// All but the parts of NTP and of the history. `sockets` lacks the port of a receiver of broadcasts.
    pub(crate) fn report(
        &self,
        node: &Node,
        now: Reading,
        steer: Steer,
        sockets: &[Port],
    ) -> Report {
        let (state, status) = (self.state(node, now), node.status(now));
        let (status, sample) = (status.as_ref(), self.sample());
        let alarms = self.alarms.list(Instant::now());
        let obstacle = self.shortfall(state, node, now).map(|own| self.cause().unwrap_or(own));
        let bounds = status.and_then(|status| status.bounds);
        let bound_ns = bounds.map(|bounds| bound(bounds.outsider));
        let (clock_class, source_error) = match (node.quality(), status) {
            (Some(own), _) => (Some(own.clock.class), own.error),
            (None, Some(status)) => (status.class, status.source_error),
            (None, None) => (None, None),
        };
        let source_error_ns = source_error.map(bound);
        let guarantee = status.and_then(|status| status.guarantee.as_ref());
        let total = guarantee.and_then(|own| own.coded_utc_error).map(bound);
        let ports = self.places.iter().enumerate().map(|(index, place)| {
            let (socket, health) = (sockets.get(index), node.health(now, index));
            let links = health.iter().flat_map(|own| &own.least_delays).map(|(name, least)| {
                let least_delay_ns = least.as_nanos().try_into().unwrap_or_default();
                LinkReport { neighbour: name.clone(), least_delay_ns }
            });
            PortReport {
                name: place.label.clone(),
                state: self.ports[index],
                timestamps: socket.and_then(Port::timestamps).map(|kind| kind.to_string()),
                links: links.collect(),
                neighbour: health.and_then(|health| health.neighbour),
                sent: socket.map(|port| port.counts.sent.iter().sum()),
                received: socket.map(|port| port.counts.received.iter().sum()),
            }
        });
        let rejected = self.rejected.iter().map(|(reason, count)| (reason.to_string(), *count));
        Report {
            ok: obstacle.is_none() && alarms.is_empty(),
            name: self.name.clone(),
            role: self.role,
            program: Program::Clock(self.role),
            downstream: None,
            mode: self.mode,
            steer: steer.to_string(),
            state: state.to_string(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            grandmaster: status.and_then(|status| status.grandmaster.clone()),
            offset_ns: sample.map(|sample| sample.offset_ns),
            verified: sample.is_some_and(|sample| sample.verified),
            bound_ns,
            insider_bound_ns: bounds.map(|bounds| bound(bounds.insider)),
            guarantee: Guaranteed::of(guarantee),
            largest_term: guarantee
                .map(|own| Cost { what: own.largest.0.to_string(), size_ns: bound(own.largest.1) }),
            voters: status.and_then(|status| status.voters),
            unvouched_ns: sample.and_then(|sample| sample.unvouched_ns),
            clock_class,
            source_error_ns,
            smp_synch: status.map(|status| status.smp_synch),
            pmu_time_quality: status
                .map(|_| pmu_time_quality(total.filter(|_| state.is_in_step()))),
            path: sample.map(|sample| sample.path.clone()).unwrap_or_default(),
            link_delay_ns: sample.map(|sample| sample.link_delay_ns),
            ports: ports.collect(),
            roster_version: self.enrolment().map(|enrolment| enrolment.roster().version()),
            survey_version: self
                .enrolment()
                .and_then(|own| own.followed(Survey::KIND))
                .map(Document::version),
            key_generation: self.keys.as_ref().map(|keys| keys.in_use.member.signer.generation),
            key_expires: self.keys.as_ref().and_then(|keys| keys.watch.expires()),
            samples: self.samples,
            steps: self.steps,
            follow_ups_sent: self.follow_ups_sent,
            rejected: rejected.collect(),
            ignored: node
                .ignored()
                .into_iter()
                .map(|(cause, count)| (cause.into(), count))
                .collect(),
            ntp: None,
            history_head: None,
            cross_checks: self.opinions.latest.values().cloned().collect(),
            obstacle,
            alarms,
        }
    }
}
