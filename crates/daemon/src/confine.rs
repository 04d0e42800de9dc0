//! What a daemon still needs once it has started. It gives up all else.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use vouchtime_auth::Role;
use vouchtime_auth::files::folder_of;
use vouchtime_linux::sandbox::{self, Capability, Needs};
use vouchtime_linux::{PhcOpener, Transport, process};

use crate::config::{Config, Mode, PulseUse, Steer, Timestamps};
use crate::{Line, key_files};

/// What the C library reads to look a name up. Its files are replaced at any time, and are often
/// links into `/run`.
const RESOLVER: [&str; 6] =
    ["/etc", "/lib", "/usr/lib", "/run/systemd/resolve", "/run/resolvconf", "/run/NetworkManager"];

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
        let (ports, clock, role) = (config.port_plans(), &config.file.clock, config.role());
        let may_use_hardware = clock.steer != Steer::Virtual
            && !ports.is_empty()
            && matches!(clock.timestamps, Timestamps::Auto | Timestamps::Hardware);
        let may_steer = role != Role::TransparentClock
            && matches!(clock.steer, Steer::Auto | Steer::System | Steer::Phc);
        let capabilities = [
            (
                Capability::CAP_NET_RAW,
                ports.iter().any(|port| port.transport == Transport::Ethernet),
            ),
            (
                Capability::CAP_NET_BIND_SERVICE,
                ports.iter().any(|port| port.transport != Transport::Ethernet),
            ),
            (Capability::CAP_NET_ADMIN, may_use_hardware),
            (Capability::CAP_SYS_TIME, may_steer),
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
            capabilities: capabilities
                .into_iter()
                .filter(|(_, is_needed)| *is_needed)
                .map(|(capability, _)| capability)
                .collect(),
            key_files: if config.file.security.mode == Mode::Off {
                Vec::new()
            } else {
                key_files(&config.paths().key)
            },
            chrony_socket: may_feed_chrony.then(|| config.chrony_socket()),
        }
    }
}

/// The helper that opens hardware clocks, if any may be used: the daemon itself can open no device.
/// Call it before any key is read.
pub(crate) fn start_opener(config: &Config) -> Result<Option<PhcOpener>> {
    let is_needed = Demands::of(config).capabilities.contains(&Capability::CAP_NET_ADMIN);
    is_needed
        .then(PhcOpener::start)
        .transpose()
        .context("cannot start the helper that opens clocks")
}

/// Call it before any thread is started.
pub(crate) fn confine(config: &Config) -> Result<Line> {
    let (Demands { capabilities, key_files, chrony_socket, .. }, paths) =
        (Demands::of(config), config.paths());
    crate::setup::user();
    let mut needs = Needs::default();
    needs.owned.push(paths.state);
    // A file is replaced by another of its name, so it is the folder that counts.
    let roster = (!key_files.is_empty()).then_some(paths.roster);
    let tls_files = config.file.nts.listen.iter().flat_map(|_| config.tls_files());
    for file in key_files.into_iter().chain(roster).chain(tls_files) {
        needs.readable.push(folder_of(&file).into());
        needs
            .readable
            .extend(file.canonicalize().ok().as_deref().map(folder_of).map(PathBuf::from));
        needs.readable.push(file);
    }
    if !config.file.nts.servers.0.is_empty() {
        needs.readable.extend(RESOLVER.map(PathBuf::from));
    }
    if config.role() == Role::Slave && capabilities.contains(&Capability::CAP_SYS_TIME) {
        // To look out for other time daemons.
        needs.readable.push("/proc".into());
        needs.readable.extend(
            process::may_set_time().then(process::steering_lock).flatten().map(PathBuf::from),
        );
    }
    let is_insisted = config.file.clock.steer == Steer::Chrony;
    needs.reached.extend(chrony_socket.filter(|socket| is_insisted || folder_of(socket).exists()));
    // A key may lie in `/`. Then only the file can be allowed, since that folder has the disks.
    let has_devices =
        |path: &PathBuf| path.canonicalize().is_ok_and(|path| Path::new("/dev").starts_with(path));
    needs.readable.retain(|path| !has_devices(path));
    needs.capabilities = capabilities;

    let kept = sandbox::enter(&needs).context("cannot give up privileges")?;
    Ok(Line::Confined { capabilities: kept.capabilities, landlock: kept.has_landlock })
}
