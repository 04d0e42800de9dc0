//! What the doctor can see of this host. It only looks.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use vouchtime_auth::Role;
use vouchtime_auth::files::folder_of;
use vouchtime_daemon::config::{Config, SYSTEM_CONFIG};
use vouchtime_daemon::{Access, Demands, Enrolment, Program};
use vouchtime_linux::sandbox::{self, Capability};
use vouchtime_linux::{Driver, HardwareStamping, Link, Transport, process};
use vouchtime_service::cli::block_on;
use vouchtime_service::config::GATEWAY_CONFIG;

use crate::site::AUTHORITY_SECRET;

/// The user that the package's units run as.
pub(super) const SERVICE_USER: &str = "vouchtime";

#[derive(Default)]
pub(super) struct Host {
    /// With no configuration, only the host itself is looked at.
    pub(super) node: Option<Result<Node, String>>,
    pub(super) ports: Vec<Port>,
    pub(super) interfaces: Vec<String>,
    pub(super) rival: Option<&'static str>,
    /// nftables' rules for bridges, if they can be read.
    pub(super) bridge_rules: Option<String>,
    pub(super) board: Option<String>,
    pub(super) kernel: (u32, u32),
    pub(super) has_landlock: bool,
    /// A time daemon has told the kernel that it keeps the system clock.
    pub(super) is_clock_kept: bool,
    /// Seconds since 1970.
    pub(super) date: u64,
}

pub(super) struct Node {
    pub(super) role: Role,
    pub(super) demands: Demands,
    pub(super) warnings: Vec<String>,
    pub(super) folder: Folder,
    pub(super) has_chrony_socket: bool,
}

/// What is looked at for a node of any role.
pub(super) struct Folder {
    pub(super) role: Program,
    /// The node's name and when its last key expires, unless it is plain; or what is wrong with its files.
    pub(super) enrolment: Result<Option<(String, u64)>, String>,
    /// The package's unit runs it, and gives it its capabilities.
    pub(super) is_service: bool,
    pub(super) program: PathBuf,
    /// What the daemon would have, if this user ran it.
    pub(super) capabilities: Vec<Capability>,
    pub(super) key_files: Vec<KeyFile>,
    pub(super) authority_key: Option<PathBuf>,
    pub(super) is_state_writable: bool,
}

pub(super) struct KeyFile {
    pub(super) path: PathBuf,
    pub(super) mode: u32,
    pub(super) owner: Option<String>,
}

#[derive(Default)]
pub(super) struct Port {
    pub(super) name: String,
    pub(super) exists: bool,
    pub(super) is_up: bool,
    pub(super) has_carrier: bool,
    pub(super) is_bridged: bool,
    pub(super) is_wireless: bool,
    pub(super) stamps_in_software: bool,
    /// The PHC, and whether the daemon could open it.
    pub(super) phc: Option<(u32, bool)>,
    pub(super) driver: Driver,
    /// Whether that clock can capture a pulse, and put one out.
    pub(super) has_pins: [bool; 2],
}

impl Host {
    pub(super) fn examine(
        config: Option<&Path>,
        interfaces: &[String],
        overrides: &[String],
    ) -> Result<Self> {
        let links = links()?;
        let node = config.map(|path| {
            Node::examine(path, interfaces, overrides).map_err(|error| format!("{error:#}"))
        });
        let all: Vec<String> = links.iter().map(|link| link.interface.name.clone()).collect();
        let (mut names, is_service) = match &node {
            Some(Ok(node)) => (node.demands.interfaces.clone(), node.folder.is_service),
            _ if interfaces.is_empty() => (
                links
                    .iter()
                    .filter(|link| link.has_carrier && link.interface.name != "lo")
                    .map(|link| link.interface.name.clone())
                    .collect(),
                false,
            ),
            _ => (interfaces.into(), false),
        };
        names.dedup();
        let ports: Vec<Port> =
            names.into_iter().map(|name| Port::examine(name, &links, is_service)).collect();

        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
        Ok(Self {
            node,
            bridge_rules: ports.iter().any(|port| port.is_bridged).then(bridge_rules).flatten(),
            ports,
            interfaces: all,
            rival: process::rival_time_daemon(),
            board: fs::read_to_string("/proc/device-tree/model")
                .ok()
                .map(|model| model.trim_end_matches('\0').into()),
            kernel: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)),
            has_landlock: sandbox::has_landlock(),
            is_clock_kept: vouchtime_linux::is_system_clock_kept(),
            date: crate::site::now(),
        })
    }
}

pub(super) fn links() -> Result<Vec<Link>> {
    block_on(async {
        Ok(Link::watch().await.context("cannot list the interfaces")?.borrow().clone())
    })
}

fn bridge_rules() -> Option<String> {
    let list = |program| Command::new(program).args(["list", "ruleset", "bridge"]).output().ok();
    let output = ["nft", "/usr/sbin/nft"]
        .into_iter()
        .find_map(list)
        .filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

impl Node {
    pub(super) fn examine(
        path: &Path,
        interfaces: &[String],
        overrides: &[String],
    ) -> Result<Self> {
        let (halves, warnings) = Config::load(path, overrides)?.halves(interfaces)?;
        halves.iter().try_for_each(Config::check_other_files)?;
        let config = halves.first().context("there is no node")?;
        let (role, mut demands) = (config.role(), Demands::of(config));
        for other in halves[1..].iter().map(Demands::of) {
            demands.interfaces.extend(other.interfaces);
            demands.key_files.extend(other.key_files);
            let further = Vec::from_iter(
                other.capabilities.into_iter().filter(|own| !demands.capabilities.contains(own)),
            );
            demands.capabilities.extend(further);
        }
        // Of a boundary clock's two, the one that ends first.
        let enrolments =
            halves.iter().map(|own| Enrolment::load(own, Access::ReadOnly, &mut Vec::new()));
        let enrolment = enrolments.collect::<Result<Vec<_>>>().map(|all| {
            let ends = all
                .iter()
                .flatten()
                .map(|own| (own.name().to_string(), own.last_key().map_or(0, crate::site::expiry)));
            ends.min_by_key(|own| own.1)
        });
        Ok(Self {
            role,
            warnings,
            folder: Folder::examine(
                (path, config.program()),
                enrolment,
                &demands.key_files,
                &config.state_folder(),
            )?,
            has_chrony_socket: demands.chrony_socket.as_ref().is_some_and(|socket| socket.exists()),
            demands,
        })
    }
}

impl Folder {
    /// That of the configuration at `path`.
    pub(super) fn examine(
        (path, role): (&Path, Program),
        enrolment: Result<Option<(String, u64)>>,
        key_files: &[PathBuf],
        state: &Path,
    ) -> Result<Self> {
        let key_files = key_files.iter().filter_map(|path| {
            let file = path.metadata().ok()?;
            Some(KeyFile {
                path: path.clone(),
                mode: file.permissions().mode(),
                owner: process::name_of_user(file.uid()),
            })
        });
        let program = env::current_exe()?.with_file_name(format!("vouchtime-{role}"));
        let packaged = Path::new(role.role().map_or(GATEWAY_CONFIG, |_| SYSTEM_CONFIG));
        Ok(Self {
            role,
            enrolment: enrolment.map_err(|error| format!("{error:#}")),
            is_service: std::path::absolute(path).is_ok_and(|path| path == packaged)
                && process::has_user(SERVICE_USER),
            capabilities: sandbox::capabilities_of(&program),
            program,
            key_files: key_files.collect(),
            authority_key: Some(folder_of(path).join(AUTHORITY_SECRET))
                .filter(|path| path.exists()),
            is_state_writable: sandbox::may_write(if state.exists() {
                state
            } else {
                folder_of(state)
            }),
        })
    }
}

impl Port {
    fn examine(name: String, links: &[Link], is_service: bool) -> Self {
        let Some(link) = links.iter().find(|link| link.interface.name == name) else {
            return Self { name, ..Self::default() };
        };
        let phc = HardwareStamping::discover(&name, Transport::Ethernet).map(|hardware| {
            let device = PathBuf::from(format!("/dev/ptp{}", hardware.phc));
            let is_shared = || {
                device.metadata().is_ok_and(|file| {
                    file.mode() & 0o060 == 0o060
                        && process::name_of_group(file.gid()).as_deref() == Some(SERVICE_USER)
                })
            };
            (hardware.phc, if is_service { is_shared() } else { sandbox::may_write(&device) })
        });
        let has = |kind: &str| {
            let count = phc.and_then(|(phc, _)| {
                fs::read_to_string(format!("/sys/class/ptp/ptp{phc}/{kind}")).ok()
            });
            count.is_some_and(|count| count.trim() != "0")
        };
        Self {
            driver: phc.map(|(phc, _)| Driver::of(phc)).unwrap_or_default(),
            has_pins: ["n_external_timestamps", "n_periodic_outputs"].map(has),
            exists: true,
            is_up: link.interface.is_up,
            has_carrier: link.has_carrier,
            is_bridged: link.bridged.is_some(),
            is_wireless: Path::new("/sys/class/net").join(&name).join("wireless").exists(),
            stamps_in_software: vouchtime_linux::has_software_transmit_stamps(&name),
            phc,
            name,
        }
    }
}
