//! `vouchtime site add`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use vouchtime_auth::files;
use vouchtime_auth::{Name, NodeRole, PublicKeys, Role};
use vouchtime_daemon::Program;

use super::boundary::{self, DOWNSTREAM_EXAMPLE, UPSTREAM_EXAMPLE, Upstream, Upstreams};
use super::dates::{Period, date, in_utc, roster_now};
use super::editor::{Editor, Place};
use super::folder::{CONFIG_FILE, GATEWAY_EXAMPLE, certified_hosts, example_config, shown};
use super::nodes::Nodes;
use super::{addresses, init, key_server, limits, request};
use crate::console;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    upstreams: Upstreams,
    /// A key server, for the proxies. A site has one
    #[arg(long, value_name = "NAME")]
    key_server: Option<Name>,
    /// A node that has made its own keys with `site request`; repeat for more
    #[arg(long, value_name = "FILE")]
    request: Vec<PathBuf>,
    /// A spare with this node's name and configuration, and keys of its own, which are those of a
    /// --request for the name if there is one; repeat for more
    #[arg(long, value_name = "NAME")]
    spare_for: Vec<Name>,
    /// A new node's IP address on the second network; repeat for more
    #[arg(long, value_name = "NAME=IP")]
    address: Vec<addresses::Given>,
    /// How long the keys are valid
    #[arg(long, value_name = "TIME", default_value = "10years")]
    valid_for: Period,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let mut new: Vec<(Name, NodeRole, Option<PublicKeys>)> =
        arguments.nodes.list().into_iter().map(|(name, role)| (name, role, None)).collect();
    for path in &arguments.request {
        let request = request::load(path)?;
        new.push((request.name().clone(), request.role(), Some(request.keys())));
    }
    let upstreams = arguments.upstreams.check(&arguments.place.dir)?;
    for Upstream { name, .. } in &upstreams {
        // It may have made its own keys for this site.
        if !new
            .iter()
            .any(|own| own.0 == *name && own.1 == Role::Grandmaster.into() && own.2.is_some())
        {
            new.push((name.clone(), Role::Grandmaster.into(), None));
        }
    }
    let boundaries = &arguments.nodes.boundary_clock;
    let requested = Vec::from_iter(
        new.iter()
            .filter(|own| own.2.is_some() && own.1 == Role::Slave.into())
            .map(|own| own.0.clone()),
    );
    new.retain(|own| {
        own.2.is_some() || !(boundaries.contains(&own.0) && requested.contains(&own.0))
    });
    let has_nodes = !new.is_empty() || !arguments.spare_for.is_empty();
    ensure!(
        has_nodes || arguments.key_server.is_some(),
        "say whom to add: --grandmaster, --transparent-clock, --slave, --boundary-clock, --upstream, --gateway, --key-server, --spare-for or --request"
    );
    if let Some(given) = arguments
        .address
        .iter()
        .find(|given| new.iter().all(|(name, role, _)| *name != given.0 || role.clock().is_none()))
    {
        bail!("{} is given an address, but is not being added as a clock", given.0);
    }
    let (mut editor, until) =
        (Editor::open(&arguments.place)?, roster_now() + arguments.valid_for.0);
    if let Some(name) = &arguments.key_server {
        let mut others = editor
            .members
            .iter()
            .map(|own| &own.name)
            .chain(new.iter().map(|own| &own.0))
            .map(Name::as_str)
            .chain(init::OWN_FILES);
        ensure!(
            !others.any(|own| own.eq_ignore_ascii_case(name.as_str())),
            "the name {name} is taken: each node needs its own"
        );
        key_server::check_new(&editor.dir, name, editor.grant()?.as_ref())?;
    }
    editor.check_room(new.len().max(arguments.spare_for.len()))?;
    for name in &arguments.spare_for {
        let request = new
            .iter()
            .position(|(own, _, keys)| own == name && keys.is_some())
            .map(|index| new.remove(index));
        add_spare(
            &mut editor,
            name,
            until,
            request.and_then(|(_, role, keys)| Some((role, keys?))),
        )?;
    }
    let enrolled = editor.gateways.iter().flat_map(|own| own.enrolled()).count();
    limits::check_gateways(enrolled + new.iter().filter(|own| own.1 == NodeRole::Gateway).count())?;
    for (name, role, keys) in &new {
        let is_alike = |other: &str| other.eq_ignore_ascii_case(name.as_str());
        let is_taken = editor.members.iter().any(|member| {
            is_alike(member.name.as_str())
                && (!member.is_revoked
                    || member.name != *name
                    || member.roles.is_empty() != role.clock().is_none())
        });
        ensure!(
            !is_taken && !init::OWN_FILES.into_iter().any(is_alike),
            "the name {name} is taken: give that node new keys with `site rotate`, or a spare with --spare-for"
        );
        let held = Program::of(&editor.folder(name, 0).join(CONFIG_FILE), &[]);
        if let Some(own @ (Program::KeyServer | Program::Proxy)) = held {
            bail!("the name {name} is taken by the folder of a {own}");
        }
        editor.enrol(name, 0, Vec::from_iter(role.clock()), 0..until, keys.clone())?;
    }
    let known = addresses::known(&editor);
    addresses::check_distinct(&[&known[..], &arguments.address].concat())?;
    ensure!(
        !addresses::are_mixed(&[&known[..], &arguments.address].concat()),
        "the site's other addresses are loopback ones, or this one is: give every node's [addresses] one kind first"
    );
    let given = [&known[..], &arguments.address].concat();
    let tables = addresses::Table::new(editor.roster.site(), &editor.members, &given);
    for (name, role, _) in &new {
        let folder = editor.folder(name, 0);
        let table = tables.of(name);
        editor.notes.push(format!("Added {role} {name}. Give {} the site's own settings, and copy that folder to the node.", shown(&folder.join(CONFIG_FILE))));
        if folder.join(CONFIG_FILE).exists() {
            editor
                .notes
                .push("That file was there before, and is kept: check its node.role.".into());
        }
        let Some(role) = role.clock() else {
            editor.configure(folder, GATEWAY_EXAMPLE.into(), Vec::new());
            continue;
        };
        if role != Role::Slave {
            editor.notes.push(format!("If the site uses the second network, the other nodes need {name} under their [addresses]."));
        }
        let hosts = addresses::hosts(name, &arguments.address);
        let example = if boundaries.contains(name) {
            editor.notes.push(format!(
                "It is a boundary clock, so first enrol it in the site that it is to serve:\n  {}",
                boundary::next_step(&folder)
            ));
            UPSTREAM_EXAMPLE
        } else if upstreams.iter().any(|own| own.name == *name) {
            DOWNSTREAM_EXAMPLE
        } else {
            example_config(role)
        };
        editor.configure(folder, example.to_owned() + &table, hosts);
    }
    if let Some(name) = &arguments.key_server {
        key_server::create(
            &editor.dir,
            (&editor.authority, editor.roster.site()),
            name,
            editor.grant()?.as_ref(),
        )?;
        writeln!(
            console::Out,
            "Added key server {name}. Copy its folder to its host, and start it:\n  {}",
            key_server::start_command(&editor.dir, name)
        )?;
    }
    if !has_nodes {
        return Ok(());
    }
    editor.notes.push(format!("The new keys last until {}.", date(in_utc(until))));
    editor.publish()?;
    upstreams.iter().try_for_each(|own| {
        Ok(writeln!(console::Out, "Start it with:\n  {}", own.join(&arguments.place.dir)?)?)
    })
}

fn add_spare(
    editor: &mut Editor,
    name: &Name,
    until: u64,
    request: Option<(NodeRole, PublicKeys)>,
) -> Result<()> {
    let roles = editor.find(name)?.roles.clone();
    if let Some((role, _)) = &request {
        editor.check_role(name, *role)?;
    }
    let last = editor
        .members
        .iter()
        .filter(|member| member.name == *name)
        .map(|member| member.spare)
        .max();
    let spare = last
        .unwrap_or_default()
        .checked_add(1)
        .with_context(|| format!("{name} has had 255 spares"))?;
    let (folder, original) = (editor.folder(name, spare), editor.folder(name, 0).join(CONFIG_FILE));
    let config = files::read_text(&original, 1 << 20).with_context(|| {
        format!(
            "a spare gets a copy of {}, so put the node's configuration there",
            original.display()
        )
    })?;
    editor.enrol(name, spare, roles, 0..until, request.map(|(_, keys)| keys))?;
    editor.notes.push(format!(
        "Added spare {spare} of {name}. A board with the folder {} can take its place at any time.",
        shown(&folder)
    ));
    // Clients must find it under every name that they know its node by.
    editor.configure(folder, config, certified_hosts(&editor.folder(name, 0)));
    Ok(())
}
