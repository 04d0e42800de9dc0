//! Holds a guarantee against the truth, wherever the scenario keeps to all that it assumes.

use std::collections::BTreeSet;

use vouchtime_clock::{Assumption, Guarantee, Insiders};
use vouchtime_wire::Span;

use super::Simulation;
use crate::scenario::SourcePlan;

impl Simulation {
    /// `errors` are the slave's true ones: against `grandmaster`, and against UTC.
    pub(super) fn hold_guarantee(
        &mut self,
        slave: usize,
        grandmaster: usize,
        guarantee: &Guarantee,
        [error, utc_error]: [Span; 2],
    ) {
        let broken =
            guarantee.assumes.iter().filter(|own| !self.keeps_to(**own, slave, grandmaster));
        let broken = Vec::from_iter(broken.copied());
        let who = (self.now, &self.hosts[slave].settings.name);
        self.recorder.guaranteed(who, guarantee);
        if broken.iter().all(|own| matches!(own, Assumption::Source | Assumption::Quorum)) {
            self.recorder.hold(who, "its guarantee", guarantee.error, error);
        }
        if let Some(stated) = guarantee.utc_error.filter(|_| broken.is_empty()) {
            self.recorder.hold(who, "its guarantee against UTC", stated, utc_error);
        }
    }

    /// Whether its source is not as good as it says. A boundary clock's is not once anything has failed
    /// that a slave which feeds one assumes.
    pub(super) fn is_spoofed(&self, grandmaster: usize) -> bool {
        let nodes = &self.scenario.topology.nodes;
        let is_misled = |source: SourcePlan| {
            let SourcePlan::Boundary(slave) = source else { return false };
            let settings = &self.hosts[slave].settings;
            self.bad_groups() > settings.bad_sources.into()
                || settings.insiders == Insiders::None && !self.recorder.has_no_insider()
        };
        match nodes[grandmaster].source {
            SourcePlan::Boundary(_) => nodes.iter().any(|own| is_misled(own.source)),
            _ => self.has_spoof(grandmaster),
        }
    }

    fn has_spoof(&self, grandmaster: usize) -> bool {
        self.scenario.topology.spoofs(grandmaster, self.now).next().is_some()
    }

    pub(super) fn is_survey_true(&self) -> bool {
        let links = self.scenario.topology.links.iter().filter(|link| link.model.surveyed());
        links.map(|link| link.model.survey_slack().0).all(|slack| slack >= Span::ZERO)
    }

    fn keeps_to(&self, assumption: Assumption, slave: usize, grandmaster: usize) -> bool {
        let topology = &self.scenario.topology;
        match assumption {
            Assumption::HonestClocks => self.recorder.has_no_insider(),
            // Whatever keys an attack holds, its lies leave by one node.
            Assumption::OnePath => {
                let liars = topology
                    .attacks
                    .iter()
                    .filter_map(|own| topology.insiders(own).first().copied());
                BTreeSet::from_iter(liars).len() <= 1
            }
            Assumption::Survey => self.is_survey_true(),
            Assumption::Source => !self.is_spoofed(grandmaster),
            Assumption::Quorum => {
                self.bad_groups() <= self.hosts[slave].settings.bad_sources.into()
            }
            _ => true,
        }
    }

    pub(super) fn bad_groups(&self) -> usize {
        let spoofed = self.hosts.iter().enumerate().filter(|(index, _)| self.has_spoof(*index));
        let grandmasters = spoofed.map(|(_, own)| (&own.settings.group, &own.settings.name));
        let wrong = self.scenario.file.nts_server.iter().filter(|own| own.wrong_by.0 != Span::ZERO);
        let all = grandmasters.chain(wrong.map(|own| (&own.group, &own.name)));
        BTreeSet::from_iter(all.map(|(group, name)| group.as_ref().unwrap_or(name))).len()
    }
}
