//! `vouchtime site init`.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use vouchtime_auth::files::{self, printable};
use vouchtime_auth::{Gateways, Member, Name, NodeKeys, Role, Signer, Site, Stream};
use vouchtime_daemon::Program;
use vouchtime_daemon::config::{AUTHORITY_FILE, KEY_FILE, NTS_CA_FILE, ROSTER_FILE};
use vouchtime_files::{Length, SECOND};
use vouchtime_identity::Grant;
use vouchtime_nts::Issuer;
use vouchtime_wire::Span;

use super::boundary::{self, DOWNSTREAM_EXAMPLE, UPSTREAM_EXAMPLE, Upstreams};
use super::chain::{self, OwnAddress};
use super::dates::{Period, date, expiry, now, roster_now};
use super::folder::{
    AUTHORITY_SECRET, CERTIFICATES_FILE, CONFIG_FILE, GATEWAY_EXAMPLE, GATEWAYS_FILE,
    RECOVERY_FILE, SURVEY_FILE, example_config, write_certificate,
};
use super::nodes::Nodes;
use super::plan::Plan;
use super::{addresses, copies, key_server, limits, passphrase};
use crate::console;

/// What a site's folder has besides its nodes.
pub(super) const OWN_FILES: [&str; 9] = [
    AUTHORITY_SECRET,
    AUTHORITY_FILE,
    ROSTER_FILE,
    NTS_CA_FILE,
    SURVEY_FILE,
    GATEWAYS_FILE,
    RECOVERY_FILE,
    CERTIFICATES_FILE,
    Grant::FILE,
];

#[derive(clap::Args)]
#[command(mut_arg("grandmaster", |argument| argument.required_unless_present_any(["from", "gateway", "key_server", "upstream"])))]
pub(crate) struct Arguments {
    /// Where to write the site
    dir: PathBuf,
    /// A file that describes the whole site, such as configs/sites/two-bays.toml
    #[arg(long, value_name = "FILE", conflicts_with_all = ["grandmaster", "transparent_clock", "slave", "boundary_clock", "upstream", "chain", "address", "max_guarantee"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    upstreams: Upstreams,
    /// A key server, for the proxies
    #[arg(long, value_name = "NAME")]
    key_server: Option<Name>,
    #[command(flatten)]
    layout: Layout,
    /// How long the keys are valid
    #[arg(long, value_name = "TIME", default_value = "10years")]
    valid_for: Period,
    /// Encrypt the authority's key with a passphrase
    #[arg(long)]
    encrypt: bool,
    /// Encrypt it with the passphrase in this file's first line
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

/// What goes into the nodes' configurations.
#[derive(Clone, Default, clap::Args)]
pub(crate) struct Layout {
    /// Write ports for nodes that are all on one ordinary switch, with one interface each. The time
    /// passes the transparent clocks in the order given
    #[arg(long)]
    chain: bool,
    /// With --chain, use this node's own MAC address, in place of one made up for it; repeat for more
    #[arg(long, value_name = "NAME=MAC", requires = "chain")]
    mac: Vec<OwnAddress>,
    /// A node's IP address on the second network, perhaps with a port; repeat for more. Without
    /// any, all get loopback addresses, which work on one host
    #[arg(long, value_name = "NAME=IP")]
    address: Vec<addresses::Given>,
    /// The guarantee beyond which a slave raises the alarm, such as 1us for a surveyed substation
    /// [default: 1ms, which software timestamps can meet]
    #[arg(long, value_name = "TIME")]
    max_guarantee: Option<Length<1, SECOND>>,
    #[arg(skip)]
    plan: Plan,
    #[arg(skip)]
    gateways: Vec<Name>,
    #[arg(skip)]
    streams: Vec<Stream>,
    #[arg(skip)]
    key_server: Option<Name>,
}

impl Layout {
    pub(crate) fn of_gateways(gateways: Vec<Name>, streams: Vec<Stream>) -> Self {
        Self { gateways, streams, ..Self::default() }
    }

    pub(crate) fn of_key_server(name: Name) -> Self {
        Self { key_server: Some(name), ..Self::default() }
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let planned = arguments.from.as_deref().map(Plan::load).transpose()?;
    let planned =
        planned.map(|plan| Layout { address: plan.addresses.clone(), plan, ..Layout::default() });
    let upstreams = arguments.upstreams.check(&arguments.dir)?;
    let mut nodes =
        Vec::from_iter(upstreams.iter().map(|own| (own.name.clone(), Role::Grandmaster)));
    nodes.extend(
        planned.as_ref().map_or_else(|| arguments.nodes.clocks(), |own| own.plan.nodes.clone()),
    );
    let (gateways, key_server) = (arguments.nodes.gateway.clone(), arguments.key_server.clone());
    let mut layout =
        Layout { gateways, key_server, ..planned.unwrap_or_else(|| arguments.layout.clone()) };
    let configs = &mut layout.plan.configs;
    configs.extend(upstreams.iter().map(|own| (own.name.clone(), DOWNSTREAM_EXAMPLE.into())));
    configs.extend(
        arguments.nodes.boundary_clock.iter().map(|own| (own.clone(), UPSTREAM_EXAMPLE.into())),
    );
    let layout = &layout;
    ensure!(
        nodes.is_empty()
            || arguments.from.is_some()
            || nodes.iter().any(|own| own.1 == Role::Grandmaster),
        "the site's clocks need a --grandmaster"
    );
    limits::check_size(nodes.len())?;
    limits::check_gateways(layout.gateways.len())?;
    for name in
        layout.mac.iter().map(|own| &own.0).chain(layout.address.iter().map(|given| &given.0))
    {
        ensure!(
            nodes.iter().any(|(node, _)| node == name),
            "{name} is given an address, but is not a node of this site that keeps time"
        );
    }
    if layout.chain {
        limits::check_chain(&nodes, &layout.mac)?;
    }
    addresses::check(&nodes, &layout.address)?;
    let file = arguments.passphrase_file.as_deref();
    let passphrase =
        (arguments.encrypt || file.is_some()).then(|| passphrase::choose(file)).transpose()?;
    let valid_for = Span::secs(arguments.valid_for.0 as i64);
    let site = create(
        &arguments.dir,
        &nodes,
        layout,
        valid_for,
        passphrase.as_deref().map(String::as_str),
    )?;

    let (dir, mut out) = (printable(&arguments.dir.to_string_lossy()), console::Out);
    let until = site.roster.members().iter().map(|member| expiry(member)).min();
    // A key server's grant has no end.
    let until = until.or((!layout.gateways.is_empty()).then(|| now() + arguments.valid_for.0));
    let lasting = until.map_or(String::new(), |own| format!(" Its keys last until {}.", date(own)));
    writeln!(
        out,
        "Made site {} in {dir}.{lasting}\n\nCopy each node's folder to that node, and start it:",
        site.roster.site()
    )?;
    for upstream in &upstreams {
        writeln!(out, "  {}", upstream.join(&arguments.dir)?)?;
    }
    let is_boundary = |name: &Name| {
        Program::of(&arguments.dir.join(name.as_str()).join(CONFIG_FILE), &[])
            == Some(Program::BoundaryClock)
    };
    let (boundaries, others): (Vec<_>, Vec<_>) = nodes[upstreams.len()..]
        .iter()
        .partition(|own| layout.plan.configs.contains_key(&own.0) && is_boundary(&own.0));
    for (name, role) in others {
        let ports = match role {
            _ if arguments.from.is_some() => "",
            Role::TransparentClock if !layout.chain => " -i eth0 -i eth1",
            _ => " -i eth0",
        };
        writeln!(out, "  vouchtime-{role} --config {dir}/{name}/{CONFIG_FILE}{ports}")?;
    }
    for name in &layout.gateways {
        writeln!(
            out,
            "  vouchtime-gateway --config {dir}/{name}/{CONFIG_FILE} --asset eth0 --network eth1"
        )?;
    }
    if let Some(name) = &layout.key_server {
        writeln!(out, "  {}", key_server::start_command(&arguments.dir, name))?;
    }
    for (name, _) in boundaries {
        writeln!(
            out,
            "\nEnrol boundary clock {name} in the site that it is to serve:\n  {}",
            boundary::next_step(&arguments.dir.join(name.as_str()))
        )?;
    }
    Ok(writeln!(
        out,
        "\nKeep {dir}/{AUTHORITY_SECRET} offline: whoever has it can enrol any node."
    )?)
}

/// Writes a new site into `dir`. Nothing that is there already is touched.
pub(crate) fn create(
    dir: &Path,
    nodes: &[(Name, Role)],
    layout: &Layout,
    valid_for: Span,
    passphrase: Option<&str>,
) -> Result<Site> {
    let names =
        || nodes.iter().map(|(name, _)| name).chain(&layout.gateways).chain(&layout.key_server);
    let entries = || OWN_FILES.into_iter().chain(names().map(Name::as_str));
    // Folders travel on memory sticks, whose file systems ignore case.
    let mut taken = HashSet::new();
    for entry in entries() {
        ensure!(
            taken.insert(entry.to_ascii_lowercase()),
            "the name {entry} is taken: each node needs its own"
        );
        let path = dir.join(entry);
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and keys are never overwritten: choose another folder",
            path.display()
        );
    }

    // Valid from 1970, so that a grandmaster that boots with an old date still locks.
    let until = roster_now() + valid_for.as_duration().as_secs();
    let site = Site::generate(nodes, 0..until, &mut vouchtime_daemon::system_rng()?)
        .context("cannot make the roster")?;
    let secret = site.authority.to_toml(passphrase, &mut vouchtime_daemon::system_rng()?)?;
    let publish = || -> io::Result<()> {
        fs::create_dir_all(dir)?;
        // This fails if another `site init` got there first.
        files::create(&dir.join(AUTHORITY_SECRET), 0o600, &secret)?;
        // Each key is written under its own name, so a kill leaves none where nobody would look. A
        // full disk leaves no half of a site.
        write(dir, (&site, until), nodes, layout).inspect_err(|_| {
            for path in entries().map(|entry| dir.join(entry)) {
                let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
            }
        })
    };
    publish().with_context(|| format!("cannot write the site into {}", dir.display()))?;
    Ok(site)
}

/// Writes each gateway's folder, and returns the text of their list.
fn write_gateways(dir: &Path, (site, until): (&Site, u64), layout: &Layout) -> Result<String> {
    let (mut rng, mut members) = (vouchtime_daemon::system_rng()?, Vec::new());
    for name in &layout.gateways {
        let (folder, keys) = (dir.join(name.as_str()), NodeKeys::generate(&mut rng));
        fs::create_dir(&folder)?;
        files::create(&folder.join(CONFIG_FILE), 0o644, GATEWAY_EXAMPLE)?;
        keys.store(&folder.join(KEY_FILE))?;
        site.authority.public().store(&folder.join(AUTHORITY_FILE))?;
        members.push(Member::new(
            name.clone(),
            Signer::generate(&mut rng),
            Vec::new(),
            0..until,
            keys.public(),
        ));
    }
    Ok(Gateways::issue(&site.authority, site.roster.site(), 1, members, layout.streams.clone())?
        .to_toml())
}

fn write(
    dir: &Path,
    (site, until): (&Site, u64),
    nodes: &[(Name, Role)],
    layout: &Layout,
) -> io::Result<()> {
    let (roster, ports) =
        (site.roster.to_toml(), layout.chain.then(|| chain::ports(site, &layout.mac)));
    let addresses =
        addresses::Table::new(site.roster.site(), site.roster.members(), &layout.address);
    let issuer = Issuer::new(&site.authority, site.roster.site()).map_err(io::Error::other)?;
    files::create(&dir.join(NTS_CA_FILE), 0o644, &issuer.certificate())?;
    for (index, ((name, role), keys)) in nodes.iter().zip(&site.keys).enumerate() {
        let folder = dir.join(name.as_str());
        let config = layout.plan.configs.get(name).map_or(example_config(*role), String::as_str);
        let config =
            ports.as_ref().map_or(config.into(), |ports| chain::with_ports(config, &ports[index]));
        let config = layout.max_guarantee.map_or(config.clone(), |limit| {
            let own = format!("max-guarantee = \"{}ns\"", limit.0.as_nanos());
            config.replace("max-guarantee = \"1ms\"", &own)
        });
        fs::create_dir(&folder)?;
        files::create(&folder.join(CONFIG_FILE), 0o644, &(config + &addresses.of(name)))?;
        keys.store(&folder.join(KEY_FILE))?;
        site.authority.public().store(&folder.join(AUTHORITY_FILE))?;
        let (member, mut hosts) =
            (&site.roster.members()[index], addresses::hosts(name, &layout.address));
        hosts.extend(layout.plan.hosts.get(name).into_iter().flatten().cloned());
        write_certificate(
            &issuer,
            &folder,
            (member, member.signer.generation),
            &hosts,
            expiry(member),
        )?;
    }
    let plain = |error: anyhow::Error| io::Error::other(format!("{error:#}"));
    let spread = |file: &str, text: &str| {
        let names = nodes.iter().map(|(name, _)| name).chain(&layout.gateways);
        let places = Vec::from_iter(names.map(|name| dir.join(name.as_str()).join(file)));
        copies::spread(places.into_iter(), text).map_err(plain)
    };
    if !layout.gateways.is_empty() {
        let list = write_gateways(dir, (site, until), layout).map_err(plain)?;
        spread(GATEWAYS_FILE, &list)?;
        files::create(&dir.join(GATEWAYS_FILE), 0o644, &list)?;
    }
    if let Some(name) = &layout.key_server {
        key_server::create(dir, (&site.authority, site.roster.site()), name, None)
            .map_err(plain)?;
    }
    spread(ROSTER_FILE, &roster)?;
    if layout.plan.survey.links().next().is_some() {
        let survey = layout
            .plan
            .survey
            .issue(&site.authority, site.roster.site(), 1)
            .map_err(io::Error::other)?
            .to_toml();
        spread(SURVEY_FILE, &survey)?;
        files::create(&dir.join(SURVEY_FILE), 0o644, &survey)?;
    }
    site.authority.public().store(&dir.join(AUTHORITY_FILE))?;
    // Last, so that a site which has its roster is whole.
    files::create(&dir.join(ROSTER_FILE), 0o644, &roster)
}
