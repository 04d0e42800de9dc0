//! A scenario's names resolved to indices, with everything that can be wrong about them.

use std::ops::Range;

use vouchtime_auth::{Name, Role};
use vouchtime_clock::MAX_PORTS;
use vouchtime_wire::Span;

use super::file::{Action, AttackEntry, File, LinkEntry, NodeEntry, Signatures};
use super::model::{ClockModel, LinkModel};
use super::overrides::Overrides;
use crate::attack::{Attack, Cue, Direction};

const MAX_NODES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SourcePlan {
    Free,
    Host,
    Pulse,
    /// Over the node's last link.
    Ptp,
    /// This slave, which runs on the same oscillator.
    Boundary(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct NodePlan {
    pub(crate) is_plain: bool,
    pub(crate) is_boundary: bool,
    /// Its place in [`Topology::sites`].
    pub(crate) site: usize,
    /// It is a slave, and its last link is a plain port.
    pub(crate) has_plain_port: bool,
    pub(crate) source: SourcePlan,
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) clock: ClockModel,
    pub(crate) settings: Overrides,
    pub(crate) valid_until: Option<Span>,
    /// The link on each port.
    pub(crate) links: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct LinkPlan {
    /// The upstream node and the downstream one.
    pub(crate) ends: [usize; 2],
    pub(crate) model: LinkModel,
}

#[derive(Clone, Debug)]
pub(crate) struct AttackPlan {
    pub(crate) attack: Attack,
    /// The link attacked, then each one further upstream, up to the grandmaster's.
    pub(crate) route: Vec<usize>,
    pub(crate) window: Range<Span>,
    pub(crate) amount: Option<Span>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FaultPlan {
    pub(crate) at: Span,
    /// A node or a link, as the action has it.
    pub(crate) target: usize,
    pub(crate) action: Action,
    pub(crate) by: Span,
    pub(crate) over: Span,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Topology {
    pub(crate) nodes: Vec<NodePlan>,
    pub(crate) links: Vec<LinkPlan>,
    pub(crate) attacks: Vec<AttackPlan>,
    pub(crate) faults: Vec<FaultPlan>,
    /// The first has no name.
    pub(crate) sites: Vec<Option<Name>>,
}

impl Topology {
    pub(super) fn of(file: &File) -> Result<Self, String> {
        let mut topology = Self { sites: vec![None], ..Self::default() };
        if file.node.len() > MAX_NODES {
            return Err(format!(
                "it has {} nodes, and at most {MAX_NODES} are allowed",
                file.node.len()
            ));
        }
        if file.settle.is_some_and(|settle| settle.0 >= file.duration.0) {
            return Err("settle must be shorter than duration".into());
        }
        if let Some(hops) = file.hops {
            topology.add_chain(file, hops.0 as usize);
        }
        file.node.iter().try_for_each(|entry| topology.add_node(file, entry))?;
        file.link.iter().try_for_each(|entry| topology.add_link(file, entry))?;
        file.node.iter().try_for_each(|entry| topology.add_source(entry))?;
        file.node.iter().try_for_each(|entry| topology.add_plain_port(entry))?;
        topology.check_ports()?;
        file.attack.iter().try_for_each(|entry| topology.add_attack(entry))?;
        for fault in &file.fault {
            if matches!(
                fault.action,
                Action::Step | Action::Reset | Action::Pause | Action::Spoof | Action::Reroute
            ) != fault.by.is_some()
            {
                return Err(
                    "a fault has `by` exactly if its action is step, reset, pause, spoof or reroute".into(), );
            }
            if fault.action == Action::Reroute && fault.by.is_some_and(|by| by.0 < Span::ZERO) {
                return Err(
                    "a link's delay is its shortest route, so `by` of a reroute cannot be negative"
                        .into(),
                );
            }
            let (action, by) = (fault.action, fault.by.unwrap_or_default().0);
            let target = match (&fault.node, &fault.link, action.is_of_link()) {
                (Some(node), None, false) => topology.node(node)?,
                (None, Some(link), true) => topology.link(link)?,
                (.., true) => return Err(format!("fault {action} needs a link, and no node")),
                (.., false) => return Err(format!("fault {action} needs a node, and no link")),
            };
            let is_spoof = action == Action::Spoof;
            if is_spoof && topology.nodes[target].source != SourcePlan::Host {
                return Err("only a grandmaster whose source is \"host\" can be spoofed".into());
            }
            if fault.over.is_some() && !is_spoof {
                return Err("only a spoof has `over`".into());
            }
            let over = fault.over.unwrap_or_default().0;
            topology.faults.push(FaultPlan { at: fault.at.0, target, action, by, over });
        }
        Ok(topology)
    }

    fn add_chain(&mut self, file: &File, hops: usize) {
        for (index, (name, role)) in crate::attack::chain(hops).into_iter().enumerate() {
            self.push_node(file, name, role);
            if index > 0 {
                self.push_link([index - 1, index], file.links);
            }
        }
    }

    fn push_node(&mut self, file: &File, name: Name, role: Role) {
        let clock = if role == Role::Grandmaster { file.clocks.exact() } else { file.clocks };
        self.nodes.push(NodePlan {
            is_plain: false,
            is_boundary: false,
            site: 0,
            has_plain_port: false,
            source: SourcePlan::Free,
            name,
            role,
            clock,
            settings: Overrides::default(),
            valid_until: None,
            links: Vec::new(),
        });
    }

    fn push_link(&mut self, ends: [usize; 2], model: LinkModel) {
        ends.iter().for_each(|&end| self.nodes[end].links.push(self.links.len()));
        self.links.push(LinkPlan { ends, model });
    }

    fn add_node(&mut self, file: &File, entry: &NodeEntry) -> Result<(), String> {
        let name = &entry.name;
        match (self.node(name), entry.role) {
            (Ok(_), Some(_)) => {
                return Err(format!("node {name} exists already: leave out its role to change it"));
            }
            (Err(_), None) => return Err(format!("node {name} needs a role")),
            (Err(_), Some(role)) => self.push_node(file, name.clone(), role),
            (Ok(_), None) => {}
        }
        let index = self.node(name)?;
        if !self.sites.contains(&entry.site) {
            self.sites.push(entry.site.clone());
        }
        let node = &mut self.nodes[index];
        if entry.boundary
            && (node.role != Role::Slave || !entry.plain && file.signatures != Signatures::Off)
        {
            return Err(format!(
                "{name} has `boundary`, so it must be a plain slave. A signed boundary clock is a slave, and a grandmaster of another site with that as its source"
            ));
        }
        node.is_boundary = entry.boundary;
        node.site = self.sites.iter().position(|own| *own == entry.site).unwrap_or_default();
        (node.clock, node.settings) = (entry.clock.or(node.clock), entry.settings.clone());
        node.is_plain = entry.plain;
        node.valid_until = entry.valid_until.map(|time| time.0);
        Ok(())
    }

    fn add_source(&mut self, entry: &NodeEntry) -> Result<(), String> {
        let (Some(source), index) = (&entry.source, self.node(&entry.name)?) else { return Ok(()) };
        if self.nodes[index].role != Role::Grandmaster {
            return Err(format!("only a grandmaster has a source, and {} is none", entry.name));
        }
        self.nodes[index].source = if source.as_str() == "host" {
            SourcePlan::Host
        } else if source.as_str() == "pps" && self.node(source).is_err() {
            SourcePlan::Pulse
        } else if let Some(slave) = self
            .node(source)
            .ok()
            .filter(|own| self.nodes[*own].role == Role::Slave && !self.nodes[*own].is_boundary)
        {
            if self.nodes[slave].site == self.nodes[index].site {
                return Err(format!(
                    "{} has the slave {source} as its source, so it needs another `site`",
                    entry.name
                ));
            }
            self.nodes[index].clock = self.nodes[slave].clock;
            SourcePlan::Boundary(slave)
        } else {
            let link = self.link(&[source.clone(), entry.name.clone()]).map_err(|error| {
                format!("a source is \"host\", \"pps\" or a neighbour's name, and {error}")
            })?;
            self.nodes[index].links.sort_by_key(|own| *own == link);
            SourcePlan::Ptp
        };
        Ok(())
    }

    fn add_plain_port(&mut self, entry: &NodeEntry) -> Result<(), String> {
        let (Some(device), index) = (&entry.plain_port, self.node(&entry.name)?) else {
            return Ok(());
        };
        let (link, node) =
            (self.link(&[entry.name.clone(), device.clone()])?, &mut self.nodes[index]);
        if node.role != Role::Slave || node.links.len() < 2 {
            return Err(format!(
                "{} has a plain port, so it must be a slave with another link",
                entry.name
            ));
        }
        node.links.sort_by_key(|own| *own == link);
        node.has_plain_port = true;
        Ok(())
    }

    fn add_link(&mut self, file: &File, entry: &LinkEntry) -> Result<(), String> {
        let ends = [self.node(&entry.ends[0])?, self.node(&entry.ends[1])?];
        match self.link(&entry.ends) {
            Ok(index) => self.links[index].model = entry.model.or(file.links),
            Err(_) if ends[0] == ends[1] => {
                return Err(format!("a link joins {} to itself", entry.ends[0]));
            }
            Err(_) => self.push_link(ends, entry.model.or(file.links)),
        }
        Ok(())
    }

    fn check_ports(&self) -> Result<(), String> {
        for NodePlan { name, role, links, source, .. } in &self.nodes {
            let (least, most) = match role {
                Role::Grandmaster if *source == SourcePlan::Ptp => (2, MAX_PORTS),
                Role::Grandmaster | Role::Slave => (1, MAX_PORTS),
                Role::TransparentClock => (2, MAX_PORTS),
            };
            if !(least..=most).contains(&links.len()) {
                return Err(format!(
                    "{role} {name} has {} links, and needs {least} to {most}",
                    links.len()
                ));
            }
        }
        match [Role::Grandmaster, Role::Slave]
            .into_iter()
            .find(|role| self.nodes.iter().all(|node| node.role != *role))
        {
            Some(role) => Err(format!(
                "it has no {role}: give `hops` for a chain, or [[node]] and [[link]] tables"
            )),
            None => Ok(()),
        }
    }

    fn add_attack(&mut self, entry: &AttackEntry) -> Result<(), String> {
        let (attack, window) = (entry.name, entry.start.0..entry.end.0);
        let link = entry.link.as_ref().map_or(Ok(self.links.len() - 1), |ends| self.link(ends))?;
        let feeding = |link: &usize| {
            let sender = self.links[*link].ends[0];
            let is_origin = self.nodes[sender].role == Role::Grandmaster;
            self.links.iter().position(|other| other.ends[1] == sender && !is_origin)
        };
        let route: Vec<usize> =
            std::iter::successors(Some(link), feeding).take(self.links.len()).collect();
        if route.len() <= attack.least_hops() {
            return Err(format!(
                "attack {attack} needs {} transparent clocks before its link",
                attack.least_hops()
            ));
        }
        if window.is_empty() {
            return Err(format!("attack {attack} must end after it starts"));
        }
        let (victim, grandmaster) =
            (self.links[link].ends[1], self.links[route[route.len() - 1]].ends[0]);
        for (cues, at) in [(attack.cues().0, window.start), (attack.cues().1, window.end)] {
            self.faults.extend(cues.iter().map(|cue| {
                let (target, action) = match cue {
                    Cue::RestartVictim => (victim, Action::Restart),
                    Cue::RestartGrandmaster => (grandmaster, Action::Restart),
                    Cue::StopGrandmaster => (grandmaster, Action::Stop),
                };
                FaultPlan { at, target, action, by: Span::ZERO, over: Span::ZERO }
            }));
        }
        self.attacks.push(AttackPlan {
            attack,
            route,
            window,
            amount: entry.amount.map(|amount| amount.0),
        });
        Ok(())
    }

    fn node(&self, name: &Name) -> Result<usize, String> {
        self.nodes
            .iter()
            .position(|node| node.name == *name)
            .ok_or_else(|| format!("there is no node {name}"))
    }

    pub(crate) fn link(&self, [a, b]: &[Name; 2]) -> Result<usize, String> {
        let ends = [self.node(a)?, self.node(b)?];
        self.links
            .iter()
            .position(|link| link.ends == ends)
            .ok_or_else(|| format!("there is no link from {a} to {b}"))
    }

    /// The grandmasters whose source is this slave.
    pub(crate) fn fed_by(&self, slave: usize) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&own| self.nodes[own].source == SourcePlan::Boundary(slave))
            .collect()
    }

    /// The spoofs of a grandmaster's source that have begun by `now`.
    pub(crate) fn spoofs(&self, node: usize, now: Span) -> impl Iterator<Item = &FaultPlan> {
        let all = self.faults.iter().filter(|fault| fault.action == Action::Spoof);
        all.filter(move |fault| fault.target == node && fault.at <= now)
    }

    /// How far they have moved it.
    pub(crate) fn spoofed_by(&self, node: usize, now: Span) -> Span {
        let moved = |own: &FaultPlan| match now - own.at {
            elapsed if elapsed >= own.over => own.by,
            elapsed => own.by.times(elapsed.as_secs_f64() / own.over.as_secs_f64()),
        };
        self.spoofs(node, now).map(moved).sum()
    }

    /// The link on a node's port, and which way its frames go there.
    pub(crate) fn outlet(&self, node: usize, port: usize) -> (usize, Direction) {
        let link = self.nodes[node].links[port];
        (link, if self.links[link].ends[0] == node { Direction::Down } else { Direction::Up })
    }

    /// The node and port that a link leads to.
    pub(crate) fn inlet(&self, link: usize, direction: Direction) -> (usize, usize) {
        let node = self.links[link].ends[usize::from(direction == Direction::Down)];
        (
            node,
            self.nodes[node]
                .links
                .iter()
                .position(|&own| own == link)
                .expect("both ends list a link"),
        )
    }

    /// The nodes whose keys an attack holds: the sender on its link, then those further upstream.
    pub(crate) fn insiders(&self, plan: &AttackPlan) -> Vec<usize> {
        plan.route
            .iter()
            .take(plan.attack.insiders())
            .map(|&link| self.links[link].ends[0])
            .collect()
    }
}
