//! From a configuration to a node and its clock, or to an error with its remedy.

use std::net::SocketAddr;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rand::rngs::{ChaCha20Rng, SysRng};
use rand::{RngExt, SeedableRng};
use tokio::net::UdpSocket;
use vouchtime_auth::{Name, Role};
use vouchtime_clock::Node;
use vouchtime_linux::{Clock, Driver, HardwareStamping, Link, Stamping, Transport, process};
use vouchtime_wire::{ClockIdentity, Instant, MacAddr, Span, Wall};

use crate::config::{Config, PulsePlan, Steer};
use crate::driver::{Oversight, host_date};
use crate::evidence::Evidence;
use crate::port::Plan;
use crate::status::Monitor;
use crate::steering::Steering;
use crate::{Enrolment, Line, ntp};

/// All that the driver needs.
pub(crate) struct Ready {
    pub(crate) node: Node,
    pub(crate) clock: Clock,
    pub(crate) ports: Vec<Plan>,
    /// What the node's ports are called. A receiver of broadcasts has one, and no plan for it.
    pub(crate) labels: Vec<String>,
    pub(crate) ntp: ntp::Prepared,
    pub(crate) log_broadcast_interval: Option<i8>,
    pub(crate) steering: Steering,
    pub(crate) pulse: Option<PulsePlan>,
    /// Where a grandmaster's source answers, if that is chronyd.
    pub(crate) chrony: Option<SocketAddr>,
    pub(crate) second_network: Option<UdpSocket>,
    /// When a grandmaster's leap table expires, and what to say then.
    pub(crate) leap_expiry: Option<(Instant<Wall>, String)>,
    /// How often a virtual clock is reported.
    pub(crate) report_interval: Option<Span>,
    pub(crate) name: Name,
    pub(crate) oversight: Oversight,
    /// The first, `started`, lacks what is steered, which depends on the ports.
    pub(crate) first_lines: Vec<Line>,
}

/// A generator seeded from the system's random source.
pub fn system_rng() -> Result<ChaCha20Rng> {
    ChaCha20Rng::try_from_rng(&mut SysRng).context("cannot read the system's random source")
}

pub(crate) fn prepare(
    config: &Config,
    enrolment: Option<Enrolment>,
    links: &[Link],
    prepare_ntp: ntp::Prepare,
    warnings: &mut Vec<String>,
) -> Result<Ready> {
    let (role, asked, mut rng) = (config.role(), config.file.clock.steer, system_rng()?);
    let mut ports = config.port_plans();
    if let Some(port) = ports.iter().find(|port| port.transport == Transport::Ethernet)
        && !process::may_open_raw_sockets()
    {
        return Err(port.lacks_capability());
    }
    let steering = Steering::new(role, asked, config.chrony_socket())?;
    for port in &mut ports {
        port.steers_hardware = steering.wants_hardware();
        port.stamping = match asked {
            // A virtual clock is made from the host's, so its timestamps must be too.
            Steer::Virtual => port.stamping.filter(|kind| *kind != Stamping::Hardware),
            Steer::Phc if role == Role::Slave => Some(Stamping::Hardware),
            _ => port.stamping,
        };
        port.allows_hardware = asked != Steer::Virtual;
    }
    warnings.extend(ports.iter().filter_map(left_stamping));
    let pulse = config.pulse_plan()?;
    let simulated = &config.file.clock.simulated;
    let mut clock = match asked {
        Steer::Virtual => Clock::new_virtual(simulated.offset.0, simulated.drift.0),
        _ => Clock::system(),
    };

    // A plain clock is named by its first address, which an interface that is late cannot give.
    let [a, b, c, d, e]: [u8; 5] = rng.random();
    let mac = |port: &Plan| {
        let link = links.iter().find(|link| link.interface.name == port.interface);
        port.address.or(link.map(|link| link.interface.mac)).unwrap_or(MacAddr(2, a, b, c, d, e))
    };
    let macs: Vec<MacAddr> = ports.iter().map(mac).collect();
    let credentials =
        enrolment.as_ref().map(|enrolment| enrolment.credentials(host_date(clock.now())));
    let member = credentials.as_ref().map(|credentials| &credentials.member);
    let name = member.map_or_else(
        || Name::from(ClockIdentity::from(macs.first().copied().unwrap_or_default())),
        |member| member.name.clone(),
    );
    let mut settings = config.settings(name, &macs);
    let mut leap_expiry = None;
    if let Some(table) = config.leap_table(warnings)? {
        leap_expiry = table.expires().map(|expires| (expires, config.leap_table_expired()));
        settings.leaps = table;
    }
    settings.steer = false;
    clock.set_wander(settings.wander);
    config.read_shared_keys(&mut settings)?;
    let listen = |address: SocketAddr| {
        vouchtime_linux::datagram_socket(address)
            .and_then(UdpSocket::from_std)
            .with_context(|| format!("cannot listen on {address}, on the second network"))
    };
    let second_network = config.own_address(&settings.name)?.map(listen).transpose()?;

    let mut ntp = prepare_ntp(config, warnings)?;

    let (name, mut labels): (Name, Vec<String>) =
        (settings.name.clone(), ports.iter().map(|port| port.label.clone()).collect());
    labels.extend(config.hears_broadcasts().then(|| "ntp".into()));
    let monitor = Monitor::new(&settings, config.file.security.mode, &labels);
    let oversight = Oversight::new(monitor, enrolment.zip(credentials.clone()));
    let started = Line::Started {
        name: name.clone(),
        role,
        ports: labels.clone(),
        mode: config.file.security.mode,
        policy: settings.policy,
        steer: String::new(),
    };
    let report_interval =
        simulated.report_interval.filter(|_| asked == Steer::Virtual).map(|interval| interval.0);
    let notices = ntp.notices.drain(..).map(|message| Line::Notice { message, count: 1 });
    let first_lines = [started].into_iter().chain(notices).collect();
    let log_broadcast_interval = settings.log_broadcast_interval;
    let node = Node::new(settings, credentials, rng, clock.now());
    Ok(Ready {
        node,
        clock,
        ports,
        steering,
        pulse,
        chrony: config.chrony_source(),
        second_network,
        leap_expiry,
        report_interval,
        name,
        oversight,
        first_lines,
        labels,
        ntp,
        log_broadcast_interval,
    })
}

/// A warning for a port that is to have software timestamps behind a PHY that another program has
/// left stamping. Only hardware timestamps say what it has written into a message.
fn left_stamping(port: &Plan) -> Option<String> {
    let is_in_software =
        !port.allows_hardware || port.stamping.is_some_and(|kind| kind != Stamping::Hardware);
    let name = &port.interface;
    let hardware = HardwareStamping::discover(name, port.transport)?;
    (is_in_software && hardware.is_on() && Driver::of(hardware.phc) == Driver::BroadcomPhy).then(|| {
        format!("the PHY of {name} is left stamping, and so spoils our answers to plain peer delay: run `sudo hwstamp_ctl -i {name} -t 0 -r 0`")
    })
}

/// Starts the store of evidence, unless it is switched off.
pub(crate) fn evidence(config: &Config, ready: &Ready) -> std::io::Result<Option<Evidence>> {
    let limit = config.file.evidence.max_megabytes.0 as u64 * 1_000_000;
    let start = || Evidence::start(config.state_folder(), limit, ready.name.clone(), &ready.labels);
    (limit > 0).then(start).transpose()
}

/// Who runs this, for a command that mends a permission.
pub(crate) fn user() -> &'static str {
    // The list of users cannot be read once the daemon is confined.
    static NAME: OnceLock<String> = OnceLock::new();
    NAME.get_or_init(|| process::user_name().unwrap_or("\"$USER\"".into()))
}

/// The command that gives this program all that its role can need.
pub(crate) fn setcap(role: Role) -> String {
    let time = if role == Role::TransparentClock { "" } else { ",cap_sys_time" };
    let program = std::env::current_exe().unwrap_or_else(|_| format!("vouchtime-{role}").into());
    format!(
        "sudo setcap cap_net_raw,cap_net_admin,cap_net_bind_service{time}+ep {}",
        program.display()
    )
}
