//! What the doctor sees of a gateway's host, and makes of that.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use vouchtime_daemon::Program;
use vouchtime_daemon::gateway::{Config, Report};
use vouchtime_daemon::{Access, key_files};
use vouchtime_gateway::{Settings, Transport};
use vouchtime_linux::Link;
use vouchtime_linux::sandbox::Capability;
use vouchtime_service::status::fetch;

use super::checks::{capabilities, files, landlock};
use super::finding::{Finding, Findings};
use super::host::{Folder, links};

/// Under this the kernel holds less than 20 ms of eight streams of samples.
const LEAST_ROOM: u64 = 1 << 20;

pub(super) fn all(
    path: &Path,
    interfaces: &[String],
    overrides: &[String],
) -> Result<Vec<Finding>> {
    ensure!(
        interfaces.is_empty(),
        "a gateway has no ports: use --set gateway.asset=NAME and --set gateway.network=NAME"
    );
    let mut found = Findings::default();
    let overrides = &[interfaces_in_use(path, overrides), overrides.into()].concat();
    let loaded = Config::load(path, overrides).and_then(|config| {
        let mut warnings = config.validate()?;
        Ok((config.settings(&mut warnings)?, config, warnings))
    });
    match loaded {
        Ok((settings, config, warnings)) => {
            found.ok("configuration", "It is valid for a gateway.".into());
            warnings
                .iter()
                .for_each(|own| found.note("configuration", own, "Change it, unless it is meant."));
            examine(&mut found, (path, &config), &settings)?;
        }
        Err(error) => found.problem(
            "configuration",
            format!("{error:#}"),
            "Mend that. `vouchtime check FILE` validates it.",
        ),
    }
    landlock(&mut found, vouchtime_linux::sandbox::has_landlock());
    Ok(found.0)
}

/// A daemon that runs may have had its interfaces from its flags.
fn interfaces_in_use(path: &Path, overrides: &[String]) -> Vec<String> {
    let running =
        Config::load(path, overrides).and_then(|own| fetch::<Report>(&own.paths().state, ""));
    let Ok(Report { transport, asset, network, .. }) = running else { return Vec::new() };
    let network = (transport == Transport::Macsec).then_some(("network", network));
    let all = [("asset", asset)].into_iter().chain(network);
    all.map(|(key, value)| format!("gateway.{key}={}", toml::Value::from(value))).collect()
}

fn setting(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/net/{name}")).ok()?.trim().parse().ok()
}

fn examine(
    found: &mut Findings,
    (path, config): (&Path, &Config),
    settings: &Settings,
) -> Result<()> {
    let (paths, enrolment) = (config.paths(), config.enrolment(Access::ReadOnly, &mut Vec::new()));
    let listed = enrolment.as_ref().ok().and_then(|own| Some(own.gateways()?.streams().len()));
    let enrolment = enrolment
        .map(|own| Some((own.name().to_string(), own.last_key().map_or(0, crate::site::expiry))));
    let folder =
        Folder::examine((path, Program::Gateway), enrolment, &key_files(&paths.key), &paths.state)?;
    files(found, &folder, crate::site::now());
    let needed = config.capabilities();
    capabilities(found, &folder, (&needed, &needed));

    let (links, (asset, is_tap)) = (links()?, config.asset().unwrap_or_default());
    let asset_link = if is_tap { None } else { interface(found, &links, ("asset", asset)) };
    let network = config.network().and_then(|name| interface(found, &links, ("network", name)));
    if is_tap && !Path::new("/dev/net/tun").exists() {
        found.problem(
            "interface",
            "There is no /dev/net/tun, so no TAP can be made.",
            "sudo modprobe tun",
        );
    }
    if let Some(link) = asset_link {
        isolation(found, link);
    }
    let least = asset_link
        .filter(|_| settings.mka.is_some())
        .map_or(Settings::MIN_MTU as u32, |own| own.mtu + 36);
    if let Some(Link { interface, mtu, .. }) = network.filter(|own| own.mtu < least) {
        let (name, why) = (
            &interface.name,
            if settings.mka.is_some() {
                "to carry the asset's longest frames under MKA"
            } else {
                "for a gateway"
            },
        );
        found.problem(
            "mtu",
            format!("The MTU of {name} is {mtu}, which is too small {why}."),
            format!("sudo ip link set {name} mtu {least}"),
        );
    }
    let may_force = folder.is_service || folder.capabilities.contains(&Capability::CAP_NET_ADMIN);
    if setting("core/rmem_max").is_some_and(|own| own < LEAST_ROOM) && !may_force {
        found.note(
            "buffers",
            "The kernel keeps only a few milliseconds of samples for a daemon that is held up.",
            "sudo sysctl net.core.rmem_max=4194304",
        );
    }
    if listed == Some(0) && settings.mka.is_none() && settings.transport != Transport::Udp {
        found.note(
            "streams",
            "No GOOSE stream is listed, so any gateway's asset can publish any trip.",
            "Save `vouchtime status --json`, and give it to `vouchtime site streams`.",
        );
    }
    Ok(())
}

fn interface<'a>(
    found: &mut Findings,
    links: &'a [Link],
    (key, name): (&str, &str),
) -> Option<&'a Link> {
    let link = links.iter().find(|own| own.interface.name == name);
    match link {
        None => {
            let all = Vec::from_iter(links.iter().map(|own| &*own.interface.name)).join(", ");
            found.problem(
                "interface",
                format!("There is no interface {name:?}."),
                format!("Set gateway.{key} to one of: {all}."),
            );
        }
        Some(own) => super::checks::link(found, name, (own.interface.is_up, own.has_carrier)),
    }
    link
}

/// The gateway cannot keep its own host from passing frames on, or from talking to the asset.
fn isolation(found: &mut Findings, link: &Link) {
    let name = &link.interface.name;
    if link.bridged.is_some() {
        found.problem(
            "bypass",
            format!("{name} is in a bridge, which passes frames around the gateway."),
            format!("sudo ip link set {name} nomaster"),
        );
    }
    for family in ["ipv4", "ipv6"]
        .into_iter()
        .filter(|own| setting(&format!("{own}/conf/{name}/forwarding")) == Some(1))
    {
        found.problem(
            "bypass",
            format!("This host routes {family} from {name}, around the gateway."),
            format!("sudo sysctl net/{family}/conf/{name}/forwarding=0"),
        );
    }
    let own = pnet::datalink::interfaces().into_iter().find(|own| own.name == *name);
    let addresses =
        Vec::from_iter(own.iter().flat_map(|own| &own.ips).map(|own| own.ip().to_string()))
            .join(", ");
    if !addresses.is_empty() {
        found.note(
            "bypass",
            format!("{name} has an IP address ({addresses}), so this host and the asset can talk to each other unprotected."),
            format!("sudo ip address flush {name}; sudo sysctl net/ipv6/conf/{name}/disable_ipv6=1"),
        );
    }
}
