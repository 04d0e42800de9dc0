//! From a configuration to a node with open sockets and a clock, or to an error with its remedy.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use rand::SeedableRng;
use rand::rngs::{ChaCha20Rng, SysRng};
use vouchtime_auth::{Name, Role};
use vouchtime_clock::{Credentials, Node, Token};
use vouchtime_linux::{Clock, Interface, Receiver, Sender, process};
use vouchtime_wire::{ClockIdentity, MacAddr, Span};

use crate::Line;
use crate::config::{Config, Steer};

pub(crate) struct OpenPort {
    pub(crate) name: String,
    pub(crate) receiver: Receiver,
    pub(crate) sender: Sender<Token>,
}

/// All that the driver needs.
pub(crate) struct Ready {
    pub(crate) node: Node,
    pub(crate) clock: Clock,
    pub(crate) ports: Vec<OpenPort>,
    /// How often a virtual clock is reported.
    pub(crate) report_interval: Option<Span>,
    pub(crate) started: Line,
}

/// A generator seeded from the system's random source.
pub fn system_rng() -> Result<ChaCha20Rng> {
    ChaCha20Rng::try_from_rng(&mut SysRng).context("cannot read the system's random source")
}

pub(crate) fn prepare(
    config: &Config,
    credentials: Option<Credentials>,
    warnings: &mut Vec<String>,
) -> Result<Ready> {
    let known = Interface::all();
    let interfaces: Vec<&Interface> = config
        .file
        .port
        .iter()
        .map(|port| find(&known, &port.interface, warnings))
        .collect::<Result<_>>()?;
    let ports: Vec<OpenPort> =
        interfaces.iter().map(|interface| open(config.role(), interface)).collect::<Result<_>>()?;
    let macs: Vec<MacAddr> = interfaces.iter().map(|interface| interface.mac).collect();

    let steer = choose_steering(config, warnings)?;
    let simulated = &config.file.clock.simulated;
    let clock = match steer {
        Steer::Virtual => Clock::new_virtual(simulated.offset.0, simulated.drift.0),
        _ => Clock::system(),
    };

    let member = credentials.as_ref().map(|credentials| &credentials.member);
    let name = member
        .map_or_else(|| Name::from(ClockIdentity::from(macs[0])), |member| member.name.clone());
    let mut settings = config.settings(name, &macs);
    settings.steer = steer != Steer::None;
    let started = Line::Started {
        name: settings.name.clone(),
        role: config.role(),
        ports: ports.iter().map(|port| port.name.clone()).collect(),
        mode: config.file.security.mode,
        policy: settings.policy,
        steer: steer.to_string(),
    };
    let report_interval =
        simulated.report_interval.filter(|_| steer == Steer::Virtual).map(|interval| interval.0);
    let node = Node::new(settings, credentials, system_rng()?, clock.now());
    Ok(Ready { node, clock, ports, report_interval, started })
}

fn find<'a>(
    known: &'a [Interface],
    name: &str,
    warnings: &mut Vec<String>,
) -> Result<&'a Interface> {
    let interface = known.iter().find(|interface| interface.name == name).with_context(|| {
        let names: Vec<&str> = known.iter().map(|interface| interface.name.as_str()).collect();
        format!(
            "there is no interface {name:?}: choose from those of `ip link` ({}) with `-i NAME`",
            names.join(", ")
        )
    })?;
    if !interface.is_up {
        warnings.push(format!("interface {name} is down: run `sudo ip link set {name} up`"));
    }
    Ok(interface)
}

fn open(role: Role, interface: &Interface) -> Result<OpenPort> {
    let name = interface.name.clone();
    match Receiver::open(interface).and_then(|receiver| Ok((receiver, Sender::open(interface)?))) {
        Ok((receiver, sender)) => Ok(OpenPort { name, receiver, sender }),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(anyhow!(
            "a raw socket on {name} needs the capability CAP_NET_RAW: run `{}`",
            setcap(role)
        )),
        Err(error) => Err(error).with_context(|| format!("cannot open a raw socket on {name}")),
    }
}

fn setcap(role: Role) -> String {
    let capabilities = if role == Role::Slave { "cap_net_raw,cap_sys_time" } else { "cap_net_raw" };
    let program = std::env::current_exe().unwrap_or_else(|_| format!("vouchtime-{role}").into());
    format!("sudo setcap {capabilities}+ep {}", program.display())
}

/// What the node will do with its clock: never `Auto`.
fn choose_steering(config: &Config, warnings: &mut Vec<String>) -> Result<Steer> {
    let lacks = || {
        format!(
            "steering the system clock needs the capability CAP_SYS_TIME: run `{}`",
            setcap(Role::Slave)
        )
    };
    Ok(match config.file.clock.steer {
        Steer::Virtual => Steer::Virtual,
        _ if config.role() != Role::Slave => Steer::None,
        Steer::None => Steer::None,
        Steer::System => {
            ensure!(
                process::may_set_time(),
                "{}, or measure only with `--set clock.steer=none`",
                lacks()
            );
            warnings.extend(
                process::rival_time_daemon()
                    .map(|rival| format!("{rival} may be steering the system clock too")),
            );
            Steer::System
        }
        Steer::Auto => {
            let rival = process::rival_time_daemon()
                .map(|rival| format!("{rival} is running: stop it, or set clock.steer=system"));
            match rival.or_else(|| (!process::may_set_time()).then(lacks)) {
                Some(obstacle) => {
                    warnings.push(format!("the clock is only measured, because {obstacle}"));
                    Steer::None
                }
                None => Steer::System,
            }
        }
    })
}
