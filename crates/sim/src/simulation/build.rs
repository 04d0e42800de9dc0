//! From a scenario to its site, hosts, wires and attackers.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::{
    Bls, Blst, Member, Name, Notary, Role, Roster, Site, Survey, SurveyedLink, Verifier,
};
use vouchtime_clock::{
    Adjustment, Carrier, Credentials, LeapTable, PortSettings, PulseSettings, Settings, TimeSource,
};
use vouchtime_wire::{ClockIdentity, MacAddr, Span};

use super::queue::{Happening, Queue};
use super::{Host, Link, Simulation};
use crate::attack::{Attacker, Direction, Knowledge};
use crate::ideal::Ideal;
use crate::network::Wire;
use crate::oscillator::Oscillator;
use crate::recorder::Recorder;
use crate::scenario::SourcePlan;
use crate::truth::Timescales;
use crate::{Scenario, Signatures};

/// Far beyond any run.
const END_OF_VALIDITY: u64 = 10_000_000_000;

impl Simulation {
    /// Everything that is random in a run follows from `seed`.
    pub fn new(scenario: &Scenario, seed: u64) -> Self {
        let (mut rng, topology) = (ChaCha20Rng::seed_from_u64(seed), &scenario.topology);
        let sites = Vec::from_iter(
            (0..topology.sites.len()).map(|site| found_site(scenario, site, &mut rng)),
        );
        let bls: Arc<dyn Bls + Send + Sync> = if scenario.signatures() == Signatures::Ideal {
            Arc::new(Ideal)
        } else {
            Arc::new(Blst)
        };

        let hosts = topology.nodes.iter().enumerate().map(|(index, plan)| {
            let settings = settings(scenario, index);
            let mut oscillator = Oscillator::new(plan.clock, scenario.start(), &mut rng);
            if plan.role == Role::Grandmaster && plan.clock.leaps() {
                oscillator.adjust(Span::ZERO, Adjustment::Utc(scenario.utc()));
            }
            let credentials = first_credentials(scenario, &sites, index);
            Host {
                settings,
                credentials: (scenario.signatures() != Signatures::Off && !plan.is_plain)
                    .then_some(credentials),
                oscillator,
                node: None,
                life: 0,
                timer: None,
                busy_until: Span::ZERO,
                paused_until: Span::ZERO,
                reference: None,
                has_source: true,
                is_jammed: false,
                has_been_set: false,
                valid_since: None,
                promises: Vec::new(),
            }
        });
        let mut hosts: Vec<Host> = hosts.collect();
        for (index, plan) in topology.nodes.iter().enumerate() {
            if let SourcePlan::Boundary(slave) = plan.source
                && let Ok([slave, own]) = hosts.get_disjoint_mut([slave, index])
            {
                slave.oscillator.share_with(&mut own.oscillator);
            }
        }
        let links = topology.links.iter().map(|plan| Link {
            wires: [Direction::Down, Direction::Up]
                .map(|direction| Wire::new(plan.model, direction)),
            carrier: Carrier::Forwarding,
            is_cut: false,
            taps: Vec::new(),
        });
        let links: Vec<Link> = links.collect();
        let mut survey = Survey::default();
        for (plan, link) in topology.links.iter().zip(&links) {
            let [a, b] = plan.ends.map(|end| &topology.nodes[end].name);
            let least = link.wires[0].surveyed_delay().map(|own| SurveyedLink::new(own, false));
            // With a second link between the same nodes, this need not be the fastest route.
            let is_alone =
                topology.links.iter().all(|other| other.ends != [plan.ends[1], plan.ends[0]]);
            survey.set(a, b, least.filter(|_| is_alone));
        }
        let insiders = topology.attacks.iter().flat_map(|plan| topology.insiders(plan));
        let mut simulation = Self {
            recorder: Recorder::new(
                scenario,
                insiders.map(|node| topology.nodes[node].name.clone()).collect(),
            ),
            scenario: scenario.clone(),
            now: Span::ZERO,
            queue: Queue::default(),
            hosts,
            links,
            survey,
            taps: Vec::new(),
            timescales: Timescales::new(topology.nodes.len()),
            bls,
            sites,
            rng,
        };

        for plan in &topology.attacks {
            let victim = topology.links[plan.route[0]].ends[1];
            let knowledge = simulation.knowledge_against(victim, &topology.insiders(plan));
            let mut attacker = Attacker::new(
                plan.attack,
                plan.amount,
                knowledge,
                ChaCha20Rng::from_rng(&mut simulation.rng),
            );
            attacker.schedule(plan.window.clone());
            simulation.add_tap(plan.route[..=plan.attack.reach()].to_vec(), Box::new(attacker));
        }
        for (index, fault) in topology.faults.iter().enumerate() {
            simulation.queue.push(fault.at, Happening::Fault(index));
        }
        simulation
    }

    /// What an attacker knows who holds the keys of these nodes, counted in the scenario's order.
    pub fn knowledge(&self, insiders: &[usize]) -> Knowledge {
        self.knowledge_against(0, insiders)
    }

    /// The same, in the site of `victim`.
    fn knowledge_against(&self, victim: usize, insiders: &[usize]) -> Knowledge {
        let roster = self.sites[self.scenario.topology.nodes[victim].site].roster.clone();
        let verifier = Verifier::new(roster, self.hosts[0].settings.domain, 0);
        let notary = |&node: &usize| {
            let Credentials { member, keys, .. } =
                first_credentials(&self.scenario, &self.sites, node);
            Notary { scope: verifier.scope(), signer: member.signer, keys }
        };
        Knowledge {
            insiders: insiders.iter().map(notary).collect(),
            verifier,
            mode: self.scenario.file.mode,
            bls: self.bls.clone(),
        }
    }
}

fn first_credentials(scenario: &Scenario, sites: &[Site], node: usize) -> Credentials {
    let nodes = &scenario.topology.nodes;
    let site = &sites[nodes[node].site];
    let place = nodes[..node].iter().filter(|own| own.site == nodes[node].site).count();
    Credentials {
        roster: site.roster.clone(),
        member: site.roster.members()[place].clone(),
        keys: site.keys[place].clone(),
    }
}

fn port(scenario: &Scenario, node: usize, port: usize) -> PortSettings {
    let (topology, mut settings) = (&scenario.topology, PortSettings::new(mac(node, port)));
    let (link, direction) = topology.outlet(node, port);
    settings.is_routed = topology.links[link].model.routers().0 > 0;
    if settings.is_routed && direction == Direction::Up {
        let (master, port) = topology.inlet(link, direction);
        settings.masters.push(mac(master, port).into());
    }
    settings
}

pub(super) fn mac(node: usize, port: usize) -> MacAddr {
    let [high, low] = (node as u16).to_be_bytes();
    MacAddr(2, 0, high, low, 0, port as u8)
}

fn settings(scenario: &Scenario, index: usize) -> Settings {
    let (plan, utc) = (&scenario.topology.nodes[index], scenario.utc());
    let mut ports: Vec<PortSettings> =
        (0..plan.links.len()).map(|own| port(scenario, index, own)).collect();
    let configured = |role, ports| {
        let mut settings = Settings::new(role, plan.name.clone(), ports);
        // As `site init` sets it.
        settings.max_guarantee = Some(Span::millis(1));
        settings.is_boundary = plan.is_boundary;
        settings.traces_path = plan.is_boundary;
        if plan.source == SourcePlan::Pulse {
            settings.source = TimeSource::Pulse(PulseSettings::default());
        }
        scenario.file.settings.apply(&mut settings);
        plan.settings.apply(&mut settings);
        settings
    };
    let mut source = match plan.source {
        SourcePlan::Free | SourcePlan::Pulse => None,
        SourcePlan::Host => Some(TimeSource::Host),
        SourcePlan::Boundary(_) => Some(TimeSource::Boundary),
        SourcePlan::Ptp => {
            Some(TimeSource::Ptp(configured(Role::Slave, ports.pop().into_iter().collect()).into()))
        }
    };
    let plain_port = plan
        .has_plain_port
        .then(|| configured(Role::Grandmaster, ports.pop().into_iter().collect()));
    let mut settings = configured(plan.role, ports);
    (settings.mode, settings.plain_ports) = (scenario.file.mode, plain_port.into_iter().collect());
    let senders =
        scenario.topology.nodes.iter().enumerate().filter(|(_, node)| node.role != Role::Slave);
    settings.addresses = senders
        .map(|(index, node)| (node.name.clone(), super::second_network::address(index)))
        .collect();
    let expires = scenario.start() + Span::secs(END_OF_VALIDITY as i64);
    settings.leaps = LeapTable::new(utc.offset, utc.leap.into_iter().collect(), Some(expires));
    if let Some(TimeSource::Ptp(own)) = &mut source {
        own.leaps = settings.leaps.clone();
    }
    settings.source = source.unwrap_or(settings.source);
    settings
}

fn found_site(scenario: &Scenario, place: usize, rng: &mut ChaCha20Rng) -> Site {
    let nodes = Vec::from_iter(scenario.topology.nodes.iter().filter(|own| own.site == place));
    let idle = (0..scenario.file.idle_members.map_or(0, |count| count.0))
        .map(|index| (ClockIdentity(index.to_be_bytes()).into(), Role::Slave));
    let roles: Vec<(Name, Role)> =
        nodes.iter().map(|node| (node.name.clone(), node.role)).chain(idle).collect();
    let mut site =
        Site::generate(&roles, 0..END_OF_VALIDITY, rng).expect("the scenario's names differ");
    if nodes.iter().any(|node| node.valid_until.is_some()) {
        let members = site.roster.members().iter().zip(nodes).map(|(member, node)| {
            let mut member = Member::clone(member);
            member.validity.end = node.valid_until.map_or(END_OF_VALIDITY, |until| {
                scenario.true_time(until).since_epoch().as_secs_f64() as u64
            });
            member
        });
        site.roster = Roster::issue(&site.authority, site.roster.site(), 1, members.collect())
            .expect("only dates changed")
            .into();
    }
    site
}
