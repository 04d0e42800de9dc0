//! What a clock's daemon still needs once it has started. It gives up all else, and `vouchtime
//! doctor` holds the same list against the host.

use std::path::PathBuf;

use anyhow::{Context, Result};
use vouchtime_auth::Role;
use vouchtime_files::folder_of;
use vouchtime_linux::sandbox::{Capability, Kept, Needs};
use vouchtime_linux::{PhcOpener, Transport, process};
use vouchtime_service::confine::RESOLVER;
use vouchtime_service::enrolment::key_files;

use crate::config::{Config, PulseUse};
use crate::schema::values::{Steer, Timestamps};

/// What a configuration asks of its host.
#[derive(Debug)]
#[non_exhaustive]
pub struct Demands {
    /// Each port's.
    pub interfaces: Vec<String>,
    /// Ports are opened anew whenever their links change, so these are needed for good.
    pub capabilities: Vec<Capability>,
    /// Those that exist.
    pub key_files: Vec<PathBuf>,
    /// Where a slave may come to feed chronyd.
    pub chrony_socket: Option<PathBuf>,
    /// The interface whose clock is to capture a pulse.
    pub pulse_source: Option<String>,
    /// The interface whose clock is to put one out.
    pub pulse_output: Option<String>,
}

impl Demands {
    /// Those of `config`.
    pub fn of(config: &Config) -> Self {
        let ports = config.port_plans();
        let clock = &config.file.clock;
        let role = config.role();
        let may_use_hardware = clock.steer != Steer::Virtual
            && !ports.is_empty()
            && matches!(clock.timestamps, Timestamps::Auto | Timestamps::Hardware);
        let may_steer = role != Role::TransparentClock
            && matches!(clock.steer, Steer::Auto | Steer::System | Steer::Phc);
        let is_raw = Vec::from_iter(ports.iter().map(|port| port.transport == Transport::Ethernet));
        let capabilities = [
            is_raw.contains(&true).then_some(Capability::CAP_NET_RAW),
            is_raw.contains(&false).then_some(Capability::CAP_NET_BIND_SERVICE),
            may_use_hardware.then_some(Capability::CAP_NET_ADMIN),
            may_steer.then_some(Capability::CAP_SYS_TIME),
        ];
        let may_feed_chrony =
            role == Role::Slave && matches!(clock.steer, Steer::Auto | Steer::Chrony);
        let pulse = config.pulse_plan().ok().flatten();
        let pulse_at = |is_source| {
            let wanted =
                pulse.filter(|pulse| matches!(pulse.purpose, PulseUse::Source { .. }) == is_source);
            wanted.map(|pulse| ports[pulse.port].interface.clone())
        };
        Self {
            pulse_source: pulse_at(true),
            pulse_output: pulse_at(false),
            interfaces: ports.into_iter().map(|port| port.interface).collect(),
            capabilities: capabilities.into_iter().flatten().collect(),
            key_files: if config.is_signed() { key_files(&config.paths().key) } else { Vec::new() },
            chrony_socket: may_feed_chrony.then(|| config.chrony_socket()),
        }
    }
}

/// The helper that opens hardware clocks, if any may be used: the daemon itself can open no device.
/// Call it before any key is read.
pub(crate) fn start_opener(halves: &[Config]) -> Result<Option<PhcOpener>> {
    let is_needed =
        halves.iter().any(|own| Demands::of(own).capabilities.contains(&Capability::CAP_NET_ADMIN));
    let opener = is_needed.then(PhcOpener::start).transpose();
    opener.context("cannot start the helper that opens clocks")
}

/// Call it before any thread is started.
pub(crate) fn confine(halves: &[Config]) -> Result<Kept> {
    let mut needs = Needs::default();
    let followed = Vec::from_iter(halves.iter().flat_map(|config| add_needs(config, &mut needs)));
    vouchtime_service::confine::confine(needs, followed)
}

/// Returns the files that it reads again whenever they are replaced.
fn add_needs(config: &Config, needs: &mut Needs) -> Vec<PathBuf> {
    let Demands { capabilities, key_files, chrony_socket, .. } = Demands::of(config);
    needs.owned.push(config.state_folder());
    if !config.file.nts.servers.0.is_empty() {
        needs.readable.extend(RESOLVER.map(PathBuf::from));
    }
    if config.role() == Role::Slave && capabilities.contains(&Capability::CAP_SYS_TIME) {
        // To look out for other time daemons.
        needs.readable.push("/proc".into());
        let lock = process::may_set_time().then(process::steering_lock).flatten();
        needs.readable.extend(lock.map(PathBuf::from));
    }
    let is_insisted = config.file.clock.steer == Steer::Chrony;
    needs.reached.extend(chrony_socket.filter(|socket| is_insisted || folder_of(socket).exists()));
    needs.reached.extend(config.file.alarms.syslog.path().filter(|socket| socket.exists()));
    needs.capabilities.extend(capabilities);
    let roster = (!key_files.is_empty()).then_some(config.paths().roster);
    let tls_files = config.file.nts.listen.iter().flat_map(|_| config.tls_files());
    key_files.into_iter().chain(roster).chain(tls_files).chain([config.path().into()]).collect()
}
