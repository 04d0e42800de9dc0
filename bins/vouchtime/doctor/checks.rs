//! What the doctor makes of what it sees. Every fault has its remedy.

use std::path::Path;

use vouchtime_auth::Role;
use vouchtime_daemon::{BRIDGE_RULE, Demands, Program};
use vouchtime_linux::Driver;
use vouchtime_linux::sandbox::Capability;

use super::finding::{Finding, Findings};
use super::host::{Folder, Host, Node, Port, SERVICE_USER};
use crate::date::date;

/// The start of 2026: a host's date before this has not been set.
const EARLIEST_DATE: u64 = 1_767_225_600;
const EXPIRY_WARNING: u64 = 90 * 86_400;
/// The default of `clock.chrony-socket`.
const CHRONY_SOCKET: &str = "/run/chrony/vouchtime.sock";

pub(super) fn all(host: &Host) -> Vec<Finding> {
    let mut found = Findings::default();
    let node = host.node.as_ref().and_then(|node| node.as_ref().ok());
    match &host.node {
        None => found.note(
            "configuration",
            "There is none, so only the host is looked at.",
            "Name one with --config.",
        ),
        Some(Err(error)) => {
            found.problem("configuration", error, "Mend that. `vouchtime check FILE` validates it.")
        }
        Some(Ok(node)) => {
            found.ok("configuration", format!("It is valid for a {}.", node.folder.role));
            node.warnings.iter().for_each(|warning| {
                found.note("configuration", warning, "Change it, unless it is meant.")
            });
            files(&mut found, &node.folder, host.date);
            let all = &node.demands.capabilities;
            let has_hardware = host.ports.iter().any(|port| port.phc.is_some());
            let needed =
                all.iter().copied().filter(|own| has_hardware || *own != Capability::CAP_NET_ADMIN);
            capabilities(&mut found, &node.folder, (all, &Vec::from_iter(needed)));
        }
    }
    host.ports.iter().for_each(|port| interface(&mut found, host, node, port));
    rivals(&mut found, host, node);
    board(&mut found, host);
    if host.date < EARLIEST_DATE && node.is_none_or(|node| node.role == Role::Grandmaster) {
        let message = format!(
            "This host's date is {}, and a grandmaster with no source would serve that.",
            date(host.date)
        );
        found.note("date", message, "Set the date, or give the grandmaster a source.");
    }
    landlock(&mut found, host.has_landlock);
    found.0
}

pub(super) fn landlock(found: &mut Findings, has_landlock: bool) {
    if has_landlock {
        found.ok("landlock", "The kernel can confine a daemon's access to files.".into());
    } else {
        found.note(
            "landlock",
            "This kernel cannot confine a daemon's access to files.",
            "Use the package's units, which do; or boot a kernel with Landlock.",
        );
    }
}

pub(super) fn files(found: &mut Findings, node: &Folder, now: u64) {
    match &node.enrolment {
        Err(error) => {
            found.problem("keys", error, "Do as that says. To read keys, the doctor may need sudo.")
        }
        Ok(Some((name, until))) if until.saturating_sub(now) <= EXPIRY_WARNING => {
            let (message, remedy) = (
                format!("The key of {name} is valid only until {}.", date(*until)),
                "Run `vouchtime site renew`, and copy the roster to every node.",
            );
            if *until <= now {
                found.problem("keys", message, remedy)
            } else {
                found.note("keys", message, remedy)
            }
        }
        Ok(Some((name, until))) => found.ok(
            "keys",
            format!("The authority has enrolled {name} until {}.", &date(*until)[..10]),
        ),
        Ok(None) => {}
    }
    for file in &node.key_files {
        let path = file.path.display();
        if file.mode & 0o077 != 0 {
            found.problem(
                "keys",
                format!("Others can open {path}."),
                format!("sudo chmod 600 {path}"),
            );
        }
        if node.is_service && file.owner.as_deref() != Some(SERVICE_USER) {
            found.note(
                "keys",
                format!("The service cannot read {path} until it is next started or reloaded."),
                format!("sudo systemctl reload-or-restart vouchtime-{}", node.role),
            );
        }
    }
    if let Some(path) = &node.authority_key {
        found.problem(
            "keys",
            format!("The authority's key is on this node, as {}.", path.display()),
            "Keep it offline, and remove it here.",
        );
    }
    if !node.is_service && !node.is_state_writable {
        let message = "The state folder cannot be written: no status, no evidence, and no memory of the roster's version.";
        found.problem("state", message, "Set node.state to a writable folder.");
    }
}

/// The daemon may use `all`, and on this host it would use those that are `needed`.
pub(super) fn capabilities(
    found: &mut Findings,
    node: &Folder,
    (all, needed): (&[Capability], &[Capability]),
) {
    if node.is_service {
        return found.ok("capabilities", "The package's unit gives them.".into());
    }
    let missing: Vec<&Capability> =
        needed.iter().filter(|own| !node.capabilities.contains(own)).collect();
    if missing.is_empty() {
        return found.ok("capabilities", "The daemon would have all that it needs.".into());
    }
    let names = |list: Vec<&Capability>| Vec::from_iter(list.iter().map(|own| own.to_string()));
    let all = names(all.iter().collect()).join(",").to_lowercase();
    // A grandmaster only tells the kernel the TAI offset.
    let is_slight =
        node.role == Program::Clock(Role::Grandmaster) && missing == [&Capability::CAP_SYS_TIME];
    let (message, remedy) = (
        format!("Run by this user, the daemon would lack {}.", names(missing).join(" and ")),
        format!("sudo setcap {all}+ep {}", node.program.display()),
    );
    if is_slight {
        found.note("capabilities", message, remedy)
    } else {
        found.problem("capabilities", message, remedy)
    }
}

/// Of an interface that exists: whether it is set up, and has a carrier.
pub(super) fn link(found: &mut Findings, name: &str, state: (bool, bool)) {
    match state {
        (false, _) => found.problem(
            "interface",
            format!("{name} is down."),
            format!("sudo ip link set {name} up"),
        ),
        (_, false) => found.problem(
            "interface",
            format!("{name} has no carrier."),
            "Check its cable, and that the other end is up.",
        ),
        _ => found.ok("interface", format!("{name} has a link.")),
    }
}

fn interface(found: &mut Findings, host: &Host, node: Option<&Node>, port: &Port) {
    let name = &port.name;
    match (port.exists, port.is_up, port.has_carrier) {
        (false, ..) => {
            let remedy =
                format!("Set port.interface, or -i, to one of: {}.", host.interfaces.join(", "));
            return found.problem("interface", format!("There is no interface {name:?}."), remedy);
        }
        (_, true, true) if port.is_wireless => found.note(
            "interface",
            format!("{name} is wireless, so its delay varies by milliseconds."),
            "Use a cable for PTP, and WiFi only as the second network.",
        ),
        (_, is_up, has_carrier) => link(found, name, (is_up, has_carrier)),
    }
    match (port.phc, port.stamps_in_software) {
        (Some((phc, true)), _) => found.ok("timestamps", format!("{name} has hardware timestamps, from /dev/ptp{phc}.")),
        (Some((phc, false)), _) => {
            let remedy = if node.is_some_and(|node| node.folder.is_service) { "sudo udevadm trigger --subsystem-match=ptp".into() } else { format!("sudo chown \"$USER\" /dev/ptp{phc}") };
            found.problem("phc", format!("The daemon may not open /dev/ptp{phc}, so {name} would have only software timestamps."), remedy)
        }
        (None, true) => found.note("timestamps", format!("{name} has only software timestamps, which are good to tens of microseconds."), "For better, use a NIC with a PHC, as a Pi 5 or a Compute Module has."),
        (None, false) => found.note("timestamps", format!("{name} gives no transmit timestamps, so the daemon reads the clock as it sends, with a wider bound."), "Use a newer kernel, or another NIC."),
    }
    hardware_clock(found, host, node, port);
    if port.is_bridged && node.is_none_or(|node| node.role == Role::TransparentClock) {
        let drops = |rules: &String| {
            rules.lines().any(|rule| {
                rule.contains("drop")
                    && ["01:1b:19:00:00:00", "0x88f7"].iter().any(|part| rule.contains(part))
            })
        };
        match host.bridge_rules.as_ref().map(drops) {
            Some(true) => found.ok(
                "bridge",
                format!("{name} is in a bridge, and a rule keeps that from forwarding PTP."),
            ),
            Some(false) => found.problem(
                "bridge",
                format!("{name} is in a bridge, which forwards an uncorrected copy of every Sync."),
                BRIDGE_RULE,
            ),
            None => found.note(
                "bridge",
                format!("{name} is in a bridge, whose rules cannot be read without nft and sudo."),
                format!("Unless it has been run: {BRIDGE_RULE}"),
            ),
        }
    }
}

fn hardware_clock(found: &mut Findings, host: &Host, node: Option<&Node>, port: &Port) {
    let name = &port.name;
    if port.driver == Driver::BroadcomPhy {
        found.note(
            "phy",
            format!("The PHY of {name} writes its own time into answers to peer delay. Our daemons allow for that, and ptp4l does not."),
            "Where ptp4l runs on such a PHY, use end-to-end delay.",
        );
        found.note(
            "phy",
            format!("The PHY of {name} spoils event messages that have minorVersionPTP 1."),
            "Give a ptp4l 4 peer `ptp_minor_version 0`, and use no AUTHENTICATION TLV on this port.",
        );
    }
    let Some(Demands { pulse_source, pulse_output, .. }) = node.map(|node| &node.demands) else {
        return;
    };
    for ((wanted, has_pin), verb) in
        [pulse_source, pulse_output].into_iter().zip(port.has_pins).zip(["capture", "put out"])
    {
        match (wanted.as_ref() == Some(name), has_pin) {
            (false, _) => {}
            (true, true) => found.ok("pulse", format!("The clock of {name} can {verb} a pulse.")),
            (true, false) => found.problem(
                "pulse",
                format!("{name} has no clock with a pin to {verb} a pulse."),
                "Use a Compute Module, or a NIC such as Intel's i210. A Pi 5's own port has no pin.",
            ),
        }
    }
    if pulse_source.as_ref() == Some(name) && !host.is_clock_kept {
        found.note(
            "pulse",
            "No time daemon says that it keeps the system clock, which names the second of each pulse. Until one does, the class is 248.",
            "Run chronyd with `rtcsync`, from NTP or from the receiver's serial port. If something else keeps it, set grandmaster.pps.trust-system-clock.",
        );
    }
}

fn rivals(found: &mut Findings, host: &Host, node: Option<&Node>) {
    let steers = node.is_none_or(|node| {
        node.role == Role::Slave && node.demands.capabilities.contains(&Capability::CAP_SYS_TIME)
    });
    let stop = |rival: &str| {
        let unit = match rival {
            "systemd-timesyn" => "systemd-timesyncd",
            "chronyd" => "chrony",
            other => other,
        };
        let stop = format!("sudo systemctl disable --now {unit}");
        if rival != "chronyd" {
            return stop;
        }
        let socket = node.and_then(|node| node.demands.chrony_socket.as_deref());
        let socket = socket.unwrap_or(Path::new(CHRONY_SOCKET)).display();
        format!(
            "Let chronyd keep the clock by our time: set clock.steer = \"chrony\", add `refclock SOCK {socket}` to its configuration, and restart it. Or stop it: {stop}"
        )
    };
    match (host.rival, node) {
        (Some("chronyd"), Some(node)) if node.has_chrony_socket => {
            found.ok("rivals", "chronyd steers the clock, and takes our time.".into())
        }
        (
            _,
            Some(Node {
                demands: Demands { chrony_socket: Some(socket), .. },
                has_chrony_socket: false,
                ..
            }),
        ) if !steers => found.problem(
            "rivals",
            "chronyd is not there to take our time.",
            format!("Add `refclock SOCK {}` to its configuration, and start it.", socket.display()),
        ),
        (Some(rival), Some(_)) if steers => found.problem(
            "rivals",
            format!("{rival} is running, so the slave would not have the clock to itself."),
            stop(rival),
        ),
        (Some(rival), None) => found.note(
            "rivals",
            format!("{rival} is running, so a slave here would only measure."),
            stop(rival),
        ),
        (Some(rival), _) => {
            found.ok("rivals", format!("{rival} is running, and this node steers no clock."))
        }
        (None, _) => found.ok("rivals", "No other time daemon is running.".into()),
    }
}

/// From public reports: none of this has been seen on a board by us.
fn board(found: &mut Findings, host: &Host) {
    let Some(model) = host.board.as_deref().filter(|model| model.starts_with("Raspberry Pi"))
    else {
        return;
    };
    if model.contains("Compute Module 5") && host.kernel < (6, 12) {
        found.problem(
            "board",
            "A Compute Module 5 needs Linux 6.12 for hardware timestamps.",
            "sudo apt full-upgrade",
        );
    } else if model.contains("Compute Module 4") || model.contains("Compute Module 5") {
        found.note(
            "board",
            format!("{model}: the clock in its PHY does not answer without a link."),
            "The daemon holds over on the host's oscillator meanwhile. A pulse needs the link too.",
        );
    } else if model.starts_with("Raspberry Pi 5") {
        found.note(
            "board",
            format!("{model}: receive timestamps are reported to go missing at times."),
            "The daemon skips such messages. If alarm no-timestamps stays, update the kernel.",
        );
    } else {
        let message = format!(
            "{model}: it has no hardware timestamps, and its Ethernet may add delay as it saves power."
        );
        found.note("board", message, "sudo ethtool --set-eee eth0 eee off");
    }
}

#[cfg(test)]
mod tests {
    use super::super::finding::Level;
    use super::*;

    fn levels(host: &Host, check: &str) -> Vec<Level> {
        let findings = all(host);
        assert!(
            findings.iter().all(|finding| (finding.level == Level::Ok) == finding.remedy.is_none())
        );
        findings
            .iter()
            .filter(|finding| finding.check == check)
            .map(|finding| finding.level)
            .collect()
    }

    #[test]
    fn feeding_chronyd_is_offered_wherever_it_would_be_a_slaves_rival() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("node.toml");
        std::fs::write(&path, "node.role = 'slave'\nport = [{ interface = 'eth0' }]").unwrap();
        let remedy = |rival, setting: Option<&str>| {
            let node = setting.map(|setting| Node::examine(&path, &[], &[setting.into()]).unwrap());
            let host = Host { rival: Some(rival), node: node.map(Ok), ..Host::default() };
            all(&host)
                .into_iter()
                .find(|finding| finding.check == "rivals")
                .unwrap()
                .remedy
                .unwrap()
        };
        let own_socket = Some("clock.chrony-socket=/no/such.sock");
        for setting in [None, own_socket, Some("clock.steer=system"), Some("clock.steer=phc")] {
            assert!(remedy("chronyd", setting).contains("clock.steer = \"chrony\""), "{setting:?}");
            assert!(!remedy("ntpd", setting).contains("chrony"));
        }
        assert!(remedy("chronyd", own_socket).contains("refclock SOCK /no/such.sock"));
    }

    #[test]
    fn a_boards_quirks_follow_its_model_and_its_kernel() {
        let on = |model: &str, kernel| {
            levels(&Host { board: Some(model.into()), kernel, ..Host::default() }, "board")
        };
        assert_eq!(on("Raspberry Pi Compute Module 5 Rev 1.0", (6, 6)), [Level::Problem]);
        assert_eq!(on("Raspberry Pi Compute Module 5 Rev 1.0", (6, 12)), [Level::Note]);
        assert_eq!(on("Raspberry Pi 3 Model B Rev 1.2", (6, 1)), [Level::Note]);
        assert_eq!(on("Pine64 RockPro64", (6, 1)), []);
    }

    #[test]
    fn a_phys_quirks_follow_its_driver_on_any_board() {
        let with = |driver| {
            let port = Port { exists: true, phc: Some((0, true)), driver, ..Port::default() };
            levels(&Host { ports: vec![port], ..Host::default() }, "phy")
        };
        assert_eq!(
            (with(Driver::BroadcomPhy), with(Driver::Other)),
            (vec![Level::Note; 2], vec![])
        );
    }

    #[test]
    fn a_phc_that_cannot_be_opened_and_a_leaking_bridge_are_problems() {
        let with = |may_open, rules: Option<&str>| {
            let port = Port {
                exists: true,
                is_bridged: true,
                phc: Some((0, may_open)),
                ..Port::default()
            };
            let host = Host {
                ports: vec![port],
                bridge_rules: rules.map(String::from),
                ..Host::default()
            };
            [levels(&host, "phc"), levels(&host, "bridge")].concat()
        };
        assert_eq!(with(false, Some("")), [Level::Problem, Level::Problem]);
        assert_eq!(with(true, Some("ether daddr 01:1b:19:00:00:00 drop")), [Level::Ok]);
        assert_eq!(with(true, None), [Level::Note]);
    }
}
