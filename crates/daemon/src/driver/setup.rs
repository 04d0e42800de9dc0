//! From a configuration to a node and its clock, or to an error with its remedy. All that needs
//! privileges or files is done here, before the daemon gives those up.

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rand::RngExt;
use tokio::net::UdpSocket;
use tokio::sync::watch;
use vouchtime_auth::{Name, Role, Survey};
use vouchtime_clock::{Node, ValidSettings};
use vouchtime_linux::sandbox::Kept;
use vouchtime_linux::{Clock, Link, PhcOpener, Transport, process};
use vouchtime_service::alarm::Outlets;
use vouchtime_service::enrolment::{Access, Claim};

use vouchtime_service::host::system_rng;
use vouchtime_service::status::{Listeners, listen};
use vouchtime_wire::{ClockIdentity, MacAddr};

use super::pulse::Pulse;
use super::shared::SharedClock;
use super::timekeeper::{Telling, Timekeeper};
use crate::config::{Config, PortPlan};
use crate::confine::confine;
use crate::descriptors::ClientShares;
use crate::enrolment::Enrolment;
use crate::host_time::{ClockBound, Restart, Tie};
use crate::management::Management;
use crate::monitor::{Monitor, host_date};
use crate::ntp::{Prepare, Prepared, check_files};
use crate::port::left_stamping;
use crate::schema::values::Steer;
use crate::status::Report;
use crate::steering::Steering;

/// What the driver is made of, as far as that needs privileges or files.
pub(crate) struct Parts {
    pub(super) time: Timekeeper,
    pub(super) opener: Option<Rc<PhcOpener>>,
    pub(super) links: watch::Receiver<Vec<Link>>,
    pub(super) steering: Steering,
    /// The socket on the second network.
    pub(super) udp: Option<UdpSocket>,
    pub(super) ntp: Prepared,
    pub(super) monitor: Monitor,
    pub(super) listeners: Listeners<Report>,
    pub(super) web: Option<std::net::TcpListener>,
    pub(super) outlets: Outlets,
    /// Absent in plain PTP, where a clock's identity is not in its folder.
    pub(super) claim: Option<Claim>,
    pub(super) management: Option<Management>,
}

/// Makes the parts of a node, or of both halves of a boundary clock, and confines the daemon. Returns
/// what that has kept too.
pub(crate) async fn prepare(
    halves: &[Config],
    opener: Option<Rc<PhcOpener>>,
    ntp: Prepare,
    warnings: &mut Vec<String>,
) -> Result<(Vec<Parts>, Kept)> {
    let Some(first) = halves.first().map(|own| &own.file.clock) else { bail!("there is no node") };
    let mut clock = match first.steer {
        Steer::Virtual => Clock::new_virtual(first.simulated.offset.0, first.simulated.drift.0),
        _ => Clock::system(),
    };
    clock.set_wander(halves.iter().map(|own| own.bare_settings().wander).fold(0.0, f64::max));
    let mut all: Vec<Parts> = Vec::new();
    for (config, clock) in halves.iter().zip(SharedClock::among(clock, halves.len())) {
        all.push(prepare_one(config, clock, opener.clone(), ntp, warnings).await?);
    }

    Ok((all, confine(halves)?))
}

async fn prepare_one(
    config: &Config,
    mut clock: SharedClock,
    opener: Option<Rc<PhcOpener>>,
    ntp: Prepare,
    warnings: &mut Vec<String>,
) -> Result<Parts> {
    ensure!(!cfg!(fuzzing), "this program was built for a fuzzer, and checks no signature");
    let (state, shares) = (config.state_folder(), ClientShares::of(config));
    // If this fails, each thing that would be kept there says so.
    let _ = std::fs::create_dir_all(&state);
    let claim = config.is_signed().then(|| Claim::take(&config.paths())).transpose()?;

    let enrolment = Enrolment::load(config, Access::Update, warnings)?;
    let links = Link::watch().await.context("cannot list the interfaces")?;
    let asked = config.file.clock.steer;
    let mut rng = system_rng()?;
    let ports = config.port_plans();
    if let Some(port) = ports.iter().find(|port| port.transport == Transport::Ethernet)
        && !process::may_open_raw_sockets()
    {
        return Err(port.lacks_capability());
    }
    let steering = Steering::new(config)?;
    warnings.extend(ports.iter().filter_map(left_stamping));
    let pulse = config.pulse_plan()?.map(|plan| Pulse::new(plan, opener.clone()));
    let simulated = &config.file.clock.simulated;
    let macs = addresses(&ports, &links.borrow(), rng.random());
    let credentials = enrolment.as_ref().map(|own| own.credentials(host_date(clock.get().now())));
    let name = match &credentials {
        Some(credentials) => credentials.member.name.clone(),
        None => Name::from(ClockIdentity::from(macs.first().copied().unwrap_or_default())),
    };
    let mut settings = config.settings(name, &macs);
    config.read_leap_table(&mut settings, warnings)?;
    settings.steer = false;

    config.read_shared_keys(&mut settings)?;
    let bind = |address: SocketAddr| {
        vouchtime_linux::datagram_socket(address)
            .and_then(UdpSocket::from_std)
            .with_context(|| format!("cannot listen on {address}, on the second network"))
    };
    let udp = config.own_address(&settings.name)?.map(bind).transpose()?;

    let ntp = ntp(config, warnings)?;

    let web = config.file.web.listen.map(|address| listen(address, "web.listen")).transpose()?;
    let outlets = Outlets::new(
        settings.name.clone(),
        config.file.alarms.syslog.clone(),
        &config.alarm_command(),
    )?;
    let site =
        credentials.as_ref().filter(|_| config.role() == Role::Slave).map(|own| own.roster.site());
    let drift = if asked == Steer::Virtual { simulated.drift.0 } else { 0.0 };
    let survey = enrolment.as_ref().and_then(|own| own.0.followed(Survey::KIND));
    let programs =
        config.clockbound_path().map(|path| ClockBound::open(&path, settings.clone())).transpose();
    let host = Telling {
        tie: Tie::new(&settings),
        restart: site.and_then(|site| Restart::load(&state, (site, &settings), survey, drift)),
        unopened: programs
            .as_ref()
            .err()
            .map(|error| format!("It {error:#}. Mend that, and restart the daemon.")),
        programs: programs.ok().flatten(),
        moves_system_clock: false,
    };

    let keys = enrolment.map(|own| own.0).zip(credentials.clone());
    let monitor = Monitor::new(&settings, config.file.security.mode, config.port_labels(), keys);
    let node = Node::start(ValidSettings::new(settings, credentials)?, rng, clock.get().now());
    let time = Timekeeper::new(node, clock, pulse, host);
    let listeners =
        Listeners::open(&state, config.file.metrics.listen, shares.status, warnings).await?;
    let management = Management::open(config.management_socket(), warnings);
    Ok(Parts {
        time,
        opener,
        links,
        steering,
        udp,
        ntp,
        monitor,
        listeners,
        web,
        outlets,
        claim,
        management,
    })
}

/// Each port's address. A plain clock is named by its first, so an interface that is not there yet
/// gets a `random` one.
fn addresses(ports: &[PortPlan], links: &[Link], random: [u8; 5]) -> Vec<MacAddr> {
    let [a, b, c, d, e] = random;
    let mac = |port: &PortPlan| {
        let link = links.iter().find(|link| link.interface.name == port.interface);
        port.address.or(link.map(|link| link.interface.mac)).unwrap_or(MacAddr(2, a, b, c, d, e))
    };
    ports.iter().map(mac).collect()
}

impl Config {
    /// Reads the leap table, any `sa_file` and any certificates, to see that a daemon could.
    pub fn check_other_files(&self) -> Result<()> {
        let mut settings = self.bare_settings();
        self.read_leap_table(&mut settings, &mut Vec::new())?;
        check_files(self)?;
        self.read_shared_keys(&mut settings)
    }
}
