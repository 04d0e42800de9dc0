//! The one file that describes a whole site, and each node's configuration that follows from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use toml::{Table, Value};
use vouchtime_auth::{Name, Role, Survey, SurveyedLink};
use vouchtime_daemon::Program;
use vouchtime_daemon::config::Config;
use vouchtime_files::{FormatV1, parse_annotated, printable, read_text};

use super::addresses::Given;
use super::boundary::UPSTREAM_EXAMPLE;
use super::folder::example_config;
use super::survey::Figure;
use crate::console;

const MAX_LEN: usize = 4 << 20;
const GRANDMASTER: Program = Program::Clock(Role::Grandmaster);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    #[serde(default, rename = "format")]
    _format: FormatV1,
    /// Keys of the configuration for every node, and for those of each role.
    #[serde(default)]
    all: Table,
    #[serde(default)]
    grandmasters: Table,
    #[serde(default)]
    transparent_clocks: Table,
    #[serde(default)]
    slaves: Table,
    node: Vec<Node>,
    #[serde(default)]
    switch: Vec<Switch>,
    #[serde(default)]
    link: Vec<Link>,
}

#[derive(Deserialize)]
struct Node {
    name: Name,
    role: Program,
    /// On the second network.
    address: Option<String>,
    /// Further names that its NTS certificate is to have.
    #[serde(default)]
    hosts: Vec<String>,
    #[serde(flatten)]
    keys: Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Switch {
    name: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Link {
    ends: [String; 2],
    /// For the survey.
    length: Option<String>,
    least_delay: Option<String>,
}

/// An interface, and the node at the far end of its cable unless that is a switch.
type Cabled<'a> = (&'a str, Option<&'a Name>);

/// A site that is yet to be made.
#[derive(Clone, Default)]
pub(super) struct Plan {
    pub(super) nodes: Vec<(Name, Role)>,
    /// Each node's, without its addresses.
    pub(super) configs: BTreeMap<Name, String>,
    pub(super) hosts: BTreeMap<Name, Vec<String>>,
    pub(super) addresses: Vec<Given>,
    pub(super) survey: Survey,
}

/// Puts the keys of `over` into `base`. A list replaces a list.
fn overlay(base: &mut Table, over: &Table) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => overlay(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

impl File {
    /// Each node's ports, in the order of their links.
    fn cabling(&self, survey: &mut Survey) -> Result<BTreeMap<&Name, Vec<Cabled<'_>>>> {
        let nodes = BTreeMap::from_iter(self.node.iter().map(|own| (own.name.as_str(), &own.name)));
        let switches = BTreeSet::from_iter(self.switch.iter().map(|own| own.name.as_str()));
        let mut ports = BTreeMap::<_, Vec<(&str, _)>>::new();
        for Link { ends, length, least_delay } in &self.link {
            let context = || format!("the link between {} and {}", ends[0], ends[1]);
            let [a, b] = ends.each_ref().map(|end| match end.split_once(':') {
                Some((node, interface)) => nodes.get(node.trim()).map(|own| Some((*own, interface.trim()))).ok_or(anyhow!("{node} is not a [[node]]")),
                None if switches.contains(end.trim()) => Ok(None),
                None => Err(anyhow!("{end} is not a [[switch]], and a node's end needs its interface, as in \"gm:eth0\"")),
            });
            let (a, b) = (a.with_context(context)?, b.with_context(context)?);
            ensure!(
                a.is_none() || a.map(|own| own.0) != b.map(|own| own.0),
                "{} joins a node to itself",
                context()
            );
            for ((node, interface), other) in
                [(a, b), (b, a)].into_iter().filter_map(|(own, other)| Some((own?, other)))
            {
                let own = ports.entry(node).or_default();
                ensure!(
                    own.iter().all(|own| own.0 != interface),
                    "{node}:{interface} is in two links: put a [[switch]] between them"
                );
                own.push((interface, other.map(|own| own.0)));
            }
            let figure = match (length, least_delay) {
                (None, None) => continue,
                (Some(text), None) => text
                    .parse()
                    .ok()
                    .filter(|own| matches!(own, Figure::Metres(_)))
                    .context("expected a length such as \"100m\""),
                (None, Some(text)) => text
                    .parse()
                    .ok()
                    .filter(|own| matches!(own, Figure::Delay(_)))
                    .context("expected a least-delay such as \"480ns\""),
                _ => Err(anyhow!("give a length or a least-delay, and not both")),
            };
            let (a, b) = a.zip(b).with_context(|| format!("{} ends at a switch, so survey it with `vouchtime site survey` once the site runs", context()))?;
            let delay = figure.with_context(context)?.least_delay(Figure::USUAL_VELOCITY);
            // Of two cables between one pair, only the shorter bounds both.
            let delay = survey.link(a.0, b.0).map_or(delay, |own| own.least_delay.min(delay));
            survey.set(a.0, b.0, Some(SurveyedLink::new(delay, false)));
        }
        for own in self.link.iter().filter(|own| own.length.is_none() && own.least_delay.is_none())
        {
            let [a, b] = own.ends.each_ref().map(|end| nodes.get(end.split(':').next()?.trim()));
            a.zip(b).into_iter().for_each(|(a, b)| survey.set(a, b, None));
        }
        Ok(ports)
    }

    /// A node that has only the ports of its links, and that no grandmaster's time can reach by them.
    fn cut_off(&self) -> Option<&Name> {
        let mut next = BTreeMap::<&str, Vec<&str>>::new();
        for link in &self.link {
            let [a, b] =
                link.ends.each_ref().map(|end| end.split(':').next().unwrap_or_default().trim());
            [(a, b), (b, a)]
                .into_iter()
                .for_each(|(from, to)| next.entry(from).or_default().push(to));
        }
        self.node
            .iter()
            .filter(|own| own.role.role() == Some(Role::Slave))
            .for_each(|own| drop(next.remove(own.name.as_str())));
        let is_fed = |own: &&Node| {
            own.role == GRANDMASTER || own.keys.contains_key("port") || own.keys.contains_key("ntp")
        };
        let (mut open, mut reached) = (
            Vec::from_iter(self.node.iter().filter(is_fed).map(|own| own.name.as_str())),
            BTreeSet::new(),
        );
        while let Some(name) = open.pop() {
            reached.insert(name);
            open.extend(next.remove(name).unwrap_or_default());
        }
        self.node
            .iter()
            .map(|own| &own.name)
            .find(|own| !reached.contains(own.as_str()))
            .filter(|_| !self.link.is_empty())
    }

    fn config(&self, node: &Node, cabling: &[Cabled<'_>]) -> Result<String> {
        let role =
            node.role.role().context("only clocks belong here: add the others with `site add`")?;
        let example = if node.role == Program::BoundaryClock {
            UPSTREAM_EXAMPLE
        } else {
            example_config(role)
        };
        let mut table: Table = example.parse()?;
        table.remove("port");
        let of_role = match role {
            Role::Grandmaster => &self.grandmasters,
            Role::TransparentClock => &self.transparent_clocks,
            Role::Slave => &self.slaves,
        };
        [&self.all, of_role, &node.keys].into_iter().for_each(|keys| overlay(&mut table, keys));
        ensure!(
            !table.contains_key("addresses"),
            "give each node its own `address`, and no [addresses]"
        );
        let stated = table.get("node").and_then(|own| own.get("role")?.as_str());
        ensure!(
            stated == Some(node.role.as_str()),
            "its role belongs in its own [[node]] table, as `role`"
        );
        let mut given: Vec<Table> = table
            .remove("port")
            .map_or(Ok(Vec::new()), Value::try_into)
            .context("`port` must be a list of tables")?;
        let mut ports = Vec::new();
        for (interface, neighbour) in cabling {
            let mut port = Table::from_iter([("interface".into(), (*interface).into())]);
            port.extend(neighbour.map(|own| ("neighbours".into(), vec![own.as_str()].into())));
            let is_its_own =
                |own: &mut Table| own.get("interface").and_then(Value::as_str) == Some(interface);
            given.extract_if(.., is_its_own).for_each(|own| overlay(&mut port, &own));
            ports.push(port);
        }
        for interface in
            given.iter().filter_map(|own| own.get("interface")).filter(|_| !ports.is_empty())
        {
            console::remark(&printable(&format!(
                "note: the port {interface} of {} is in no [[link]], so it is a further one",
                node.name
            )));
        }
        ports.append(&mut given);
        let hears_broadcasts = table.get("ntp").is_some_and(|own| own.get("receive").is_some());
        ensure!(
            !ports.is_empty() || hears_broadcasts,
            "it is in no [[link]], and has no [[node.port]]"
        );
        table.insert("port".into(), ports.into());
        table.retain(|_, value| prune(value));
        Ok(format!(
            "# {}, as `vouchtime site init --from` has made it. docs/configuration.md has every key.\n{}",
            node.name,
            toml::to_string(&table)?
        ))
    }
}

/// Takes out the example's empty tables. Returns whether anything is left.
fn prune(value: &mut Value) -> bool {
    value.as_table_mut().is_none_or(|table| {
        table.retain(|_, own| prune(own));
        !table.is_empty()
    })
}

impl Plan {
    /// Reads the file, and sees that each node could start with what follows from it.
    pub(super) fn load(path: &Path) -> Result<Self> {
        let text =
            read_text(path, MAX_LEN).with_context(|| format!("cannot read {}", path.display()))?;
        let file: File = parse_annotated(path, &text).map_err(anyhow::Error::msg)?;
        Self::of(&file).with_context(|| format!("cannot make a site of {}", path.display()))
    }

    fn of(file: &File) -> Result<Self> {
        super::limits::check_size(file.node.len())?;
        let mut names = BTreeSet::new();
        if let Some(name) = file
            .node
            .iter()
            .map(|own| &own.name)
            .chain(file.switch.iter().map(|own| &own.name))
            .find(|own| !names.insert(*own))
        {
            bail!("the name {name} is given twice");
        }
        ensure!(file.node.iter().any(|own| own.role == GRANDMASTER), "it has no grandmaster");
        let (mut plan, scratch) = (Self::default(), tempfile::tempdir()?);
        let (cabling, trial) = (file.cabling(&mut plan.survey)?, scratch.path().join("node.toml"));
        let members = BTreeSet::from_iter(file.node.iter().map(|own| &own.name));
        let mut first = None;
        for node in &file.node {
            let mut make = || {
                let config =
                    file.config(node, cabling.get(&node.name).map_or(&[], Vec::as_slice))?;
                // Read as an override is, so that an error has no line of a file that the user cannot see.
                Config::check_keys(&config)?;
                std::fs::write(&trial, &config)?;
                let loaded = Config::load(&trial, &[])?;
                loaded.validate()?;
                let shared = (loaded.domain_and_vlan(), loaded.mode());
                let (name, expected) = *first.get_or_insert((&node.name, shared));
                ensure!(
                    shared == expected,
                    "its ptp.domain, ptp.vlan or security.mode is not that of {name}: set them under [all]"
                );
                if let Some(name) = loaded.pins().find(|own| !members.contains(own)) {
                    bail!("it pins {name}, which is not a [[node]]");
                }
                let address =
                    node.address.as_ref().map(|own| format!("{}={own}", node.name).parse());
                plan.addresses.extend(
                    address.transpose().map_err(|error: String| anyhow!("its address: {error}"))?,
                );
                node.hosts.iter().try_for_each(|own| {
                    super::certify::host(own)
                        .map(drop)
                        .map_err(|error| anyhow!("the host {own:?}: {error}"))
                })?;
                Ok(config)
            };
            let config = make().with_context(|| format!("node {}", node.name))?;
            plan.configs.insert(node.name.clone(), config);
            plan.hosts.insert(node.name.clone(), node.hosts.clone());
            plan.nodes.extend(node.role.role().map(|role| (node.name.clone(), role)));
        }
        if let Some(name) = file.cut_off() {
            bail!("no links lead from a grandmaster to {name}; a slave passes no time on");
        }
        Ok(plan)
    }
}
