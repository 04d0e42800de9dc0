//! `site init`, `check`, and what a daemon says when it cannot start.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use vouchtime_auth::{AuthorityKey, Member, Roster};

use crate::harness::*;

const SLAVE: &str = env!("CARGO_BIN_EXE_vouchtime-slave");
const INIT: &str = "site init . --grandmaster gm --transparent-clock tc1 --slave pmu1";

fn site() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    stdout(&vouchtime(INIT, dir.path()));
    dir
}

/// A daemon in an empty network of its own, where it has no power over the host's clock.
fn contained(namespaces: &str, program: &str, arguments: &str, dir: &Path) -> Command {
    let mut command = Command::new("unshare");
    command.args(namespaces.split(' ')).arg(program).args(arguments.split(' ')).current_dir(dir);
    command
}

fn slave_fails(arguments: &str, dir: &Path) -> String {
    failure(&contained("--map-root-user --net", SLAVE, arguments, dir).output().unwrap())
}

fn edit(path: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(from));
    fs::write(path, text.replacen(from, to, 1)).unwrap();
}

#[test]
fn each_folder_of_a_new_site_is_valid_wherever_it_is_copied() {
    let (site, elsewhere) = (site(), tempfile::tempdir().unwrap());
    for node in ["gm", "tc1", "pmu1"] {
        fs::rename(site.path().join(node), elsewhere.path().join(node)).unwrap();
        let output = vouchtime(&format!("check {node}/node.toml"), elsewhere.path());
        assert!(stdout(&output).contains(&format!(" {node} of site ")) && output.stderr.is_empty());
        let mode = fs::metadata(elsewhere.path().join(node).join("node.key"))
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn site_init_never_overwrites_keys() {
    let site = site();
    let keys =
        || ["authority.key", "gm/node.key"].map(|path| fs::read(site.path().join(path)).ok());
    let before = keys();
    assert!(failure(&vouchtime(INIT, site.path())).contains("never overwritten"));
    assert_eq!(keys(), before);
    // Not even when the authority's key has been taken offline.
    for file in ["authority.key", "authority.pub", "roster.toml", "nts-ca.pem"] {
        fs::remove_file(site.path().join(file)).unwrap();
    }
    assert!(failure(&vouchtime(INIT, site.path())).contains("./gm exists"));
    assert_eq!(keys(), [None, before[1].clone()]);
    assert!(
        failure(&vouchtime("site init new --grandmaster a --slave A", site.path()))
            .contains("is taken")
    );
}

#[test]
fn every_default_in_the_examples_comments_is_a_valid_setting() {
    let site = site();
    for node in ["gm", "tc1", "pmu1"] {
        let path = site.path().join(node).join("node.toml");
        let uncomment = |line: &str| {
            let setting = line.strip_prefix("# ").filter(|rest| {
                rest.split(' ').nth(1) == Some("=") || rest.starts_with('[') && rest.ends_with(']')
            });
            format!("{}\n", setting.unwrap_or(line))
        };
        let text: String = fs::read_to_string(&path).unwrap().lines().map(uncomment).collect();
        assert!(text.contains("\nmode = \"inline-bls\""));
        fs::write(&path, text).unwrap();
        stdout(&vouchtime(&format!("check {node}/node.toml"), site.path()));
    }
}

#[test]
fn a_mistyped_key_or_value_is_shown_with_its_line_and_what_was_expected() {
    let cases = [
        ("# policy = \"enforce\"", "polcy = \"enforce\"", "expected one of `mode`, `policy`"),
        ("# policy = \"enforce\"", "policy = \"enforse\"", "expected enforce, monitor"),
        ("# domain = 0", "domain = 256", "expected a whole number from 0 to 255"),
        ("# vlan = \"none\"", "vlan = 4095", "expected a VLAN id from 0 to 4094"),
        ("# max-error = \"100ms\"", "max-error = 100", "with its unit"),
        ("# steer = \"auto\"", "steer = auto", "must be quoted"),
        ("format = 1", "format = 2", "expected 1"),
    ];
    for (from, to, expected) in cases {
        let site = site();
        let path = site.path().join("pmu1/node.toml");
        let line =
            1 + fs::read_to_string(&path).unwrap().lines().position(|line| line == from).unwrap();
        edit(&path, from, to);
        let message = failure(&vouchtime("check pmu1/node.toml", site.path()));
        assert!(
            [&format!("pmu1/node.toml:{line}:"), to, expected]
                .iter()
                .all(|part| message.contains(part)),
            "{message}"
        );
    }
}

#[test]
fn an_override_is_checked_like_the_file_and_a_value_outside_the_profile_only_warns() {
    let site = site();
    let check =
        |assignment| vouchtime(&format!("check pmu1/node.toml --set {assignment}"), site.path());
    assert!(
        failure(&check("clock.steer=nome"))
            .contains("--set clock.steer=nome: \"nome\" is not a choice")
    );
    assert!(failure(&check("clock.stear=none")).contains("unknown field `stear`"));
    assert!(
        failure(&check("port.0.neighbours=[\"tc9\"]"))
            .contains("pins tc9, which is not in the roster")
    );
    assert!(
        failure(&check("node.role=grandmaster"))
            .contains("does not allow pmu1 to be a grandmaster")
    );
    stdout(&check("security.max-link-delay=250us"));
    let fast = check("ptp.log-sync-interval=-3");
    stdout(&fast);
    assert!(String::from_utf8_lossy(&fast.stderr).contains("outside profile iec-61850-9-3"));
}

#[test]
fn each_profiles_example_is_valid_with_no_warning() {
    let site = site();
    for profile in
        ["iec-61850-9-3", "c37.238-2011", "c37.238-2017", "default", "g.8275.1", "802.1as"]
    {
        let example = format!("{}/configs/profiles/{profile}.toml", env!("CARGO_MANIFEST_DIR"));
        for (node, role) in [("gm", "grandmaster"), ("pmu1", "slave")] {
            fs::copy(&example, site.path().join(node).join("node.toml")).unwrap();
            let output =
                vouchtime(&format!("check {node}/node.toml --set node.role={role}"), site.path());
            assert!(stdout(&output).contains("valid") && output.stderr.is_empty(), "{profile}");
        }
    }
}

#[test]
fn settings_that_cannot_work_together_are_refused_with_the_remedy() {
    let site = site();
    fs::write(site.path().join("gm/leaps"), "#@ 4023129600\n2272060800 10\n").unwrap();
    for (assignments, expected) in [
        ("ptp.delay-mechanism=e2e", "needs security.mode = off"),
        ("ptp.transport=udp6 --set node.role=slave", "in port.masters"),
        ("ptp.transport=udp4 --set security.mode=off --set ptp.vlan=5", "802.1Q device"),
        ("grandmaster.source=ptp", "grandmaster.ptp.interface must name"),
        ("grandmaster.source=ptp --set grandmaster.ptp.interface=eth0", "a cable of its own"),
        ("grandmaster.source=chrony --set grandmaster.chrony=192.0.2.1:323", "loopback"),
        ("grandmaster.leap-table=leaps", "gm/leaps: it ends before the leap second of 2016"),
        ("port.0.peer=01:1b:19:00:00:00", "one station's MAC address"),
        ("security.mode=side-channel --set security.unsigned-hops=allow", "needs an inline mode"),
        ("ptp.sa-file=sa", "needs security.mode = off"),
        ("ptp.sa-file=leaps --set security.mode=off", "gm/leaps: line 2: expected spp first"),
        ("addresses.gm=wifi", "one host's IP address"),
        (
            "node.role=slave --set plain-port.0.interface=eth1 --set security.policy=monitor",
            "only verified time",
        ),
        ("clock.steer=phc --set clock.timestamps=software", "cannot work with"),
    ] {
        let message =
            failure(&vouchtime(&format!("check gm/node.toml --set {assignments}"), site.path()));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn site_init_gives_every_node_the_clocks_addresses_and_takes_all_or_none() {
    let dir = tempfile::tempdir().unwrap();
    let init = |addresses: &str| vouchtime(&format!("{INIT} {addresses}"), dir.path());
    assert!(failure(&init("--address gm=192.0.2.1")).contains("tc1 needs an --address too"));
    assert!(
        failure(&init("--address gn=192.0.2.1"))
            .contains("gn is given an address, but is not a node")
    );
    stdout(&init("--address gm=192.0.2.1 --address tc1=192.0.2.2:99"));
    let config = fs::read_to_string(dir.path().join("pmu1/node.toml")).unwrap();
    assert!(
        config.ends_with("\"gm\" = \"192.0.2.1:31588\"\n\"tc1\" = \"192.0.2.2:99\"\n"),
        "{config}"
    );
}

#[test]
fn a_key_file_given_as_a_configuration_is_not_shown() {
    let site = site();
    let secrets = fs::read_to_string(site.path().join("gm/node.key")).unwrap();
    let message = failure(&vouchtime("check gm/node.key", site.path()));
    assert!(secrets.contains('"'));
    assert!(
        secrets.split('"').skip(1).step_by(2).all(|secret| !message.contains(&secret[..8])),
        "{message}"
    );
}

#[test]
fn what_a_daemon_lacks_is_named_with_the_command_that_mends_it() {
    let site = site();
    let (dir, start) = (site.path(), "--config pmu1/node.toml -i lo");
    assert!(
        slave_fails("--config gm/node.toml", dir).contains("run vouchtime-grandmaster with it")
    );
    let steering = slave_fails(&format!("{start} --set clock.steer=system"), dir);
    assert!(
        steering.contains("CAP_SYS_TIME: run `sudo setcap cap_net_raw,cap_net_admin,cap_net_bind_service,cap_sys_time+ep /"),
        "{steering}"
    );
    // Not being root in its namespaces, it has no capabilities.
    let socket = failure(&contained("--user --net", SLAVE, start, dir).output().unwrap());
    assert!(socket.contains("CAP_NET_RAW: run `sudo setcap cap_net_raw"), "{socket}");
    fs::remove_file(dir.join("pmu1/node.key")).unwrap();
    let key = slave_fails(start, dir);
    assert!(
        key.contains("key file pmu1/node.key does not exist")
            && key.contains("`vouchtime site init"),
        "{key}"
    );
}

#[test]
fn a_roster_that_is_older_edited_or_another_sites_is_refused() {
    let (site, other) = (site(), site());
    let (dir, roster) = (site.path(), site.path().join("pmu1/roster.toml"));
    let authority = AuthorityKey::load(&dir.join("authority.key"), None).unwrap();
    let first = Roster::load(&roster, authority.public()).unwrap();
    let members = first.members().iter().map(|member| Member::clone(member)).collect();
    fs::write(&roster, Roster::issue(&authority, first.site(), 2, members).unwrap().to_toml())
        .unwrap();
    // It gets as far as the clock, having stored the version.
    let start = || slave_fails("--config pmu1/node.toml --set clock.steer=system", dir);
    assert!(start().contains("CAP_SYS_TIME"));

    let check = || failure(&vouchtime("check pmu1/node.toml", dir));
    fs::write(&roster, first.to_toml()).unwrap();
    assert!(check().contains("is version 1, but this node has seen version 2"));
    // A daemon has a good one to fall back on, unless it is new from the first release.
    assert!(start().contains("CAP_SYS_TIME"));
    fs::remove_file(dir.join("pmu1/state/last-roster.toml")).unwrap();
    assert!(start().contains("is version 1, but this node has seen version 2"));
    edit(&roster, "version = 1", "version = 3");
    assert!(start().contains("its signature does not hold"));
    fs::copy(other.path().join("roster.toml"), &roster).unwrap();
    assert!(start().contains("not the one that this node pins"));
}

#[test]
fn each_daemon_ends_cleanly_on_sigterm() {
    let site = site();
    let daemons = [(env!("CARGO_BIN_EXE_vouchtime-grandmaster"), "gm"), (SLAVE, "pmu1")];
    for (program, node) in daemons {
        let arguments = format!("--config {node}/node.toml -i lo --json --set clock.steer=none");
        let mut daemon = contained("--map-root-user --net", program, &arguments, site.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(daemon.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(
            lines
                .next()
                .unwrap()
                .starts_with(&format!("{{\"event\":\"started\",\"name\":\"{node}\""))
        );
        assert!(lines.any(|line| line.contains("sudo ip link set lo up")));
        kill(Pid::from_raw(daemon.id() as i32), Signal::SIGTERM).unwrap();
        assert!(lines.last().unwrap().starts_with("{\"event\":\"stopped\",\"time\":"));
        assert!(daemon.wait().unwrap().success());
    }
    let one_port = contained(
        "--map-root-user --net",
        env!("CARGO_BIN_EXE_vouchtime-transparent-clock"),
        "--config tc1/node.toml -i lo",
        site.path(),
    )
    .output();
    assert!(failure(&one_port.unwrap()).contains("needs 2 to 256 ports, and has 1"));
}

#[test]
fn files_as_people_save_them_give_the_same_result_as_clean_ones() {
    let site = site();
    let dir = site.path();
    edit(&dir.join("pmu1/node.toml"), "# max-link-delay = \"10ms\"", "max-link-delay = \"250us\"");
    fs::copy(
        concat!(env!("CARGO_MANIFEST_DIR"), "/configs/scenarios/held-sync.toml"),
        dir.join("scenario.toml"),
    )
    .unwrap();
    let commands = ["check pmu1/node.toml", "site show pmu1", "simulate scenario.toml --json"];
    let clean = commands.map(|command| stdout(&vouchtime(command, dir)));

    let identity = fs::read_to_string(dir.join("roster.toml"))
        .unwrap()
        .split("clock-identity = \"")
        .nth(1)
        .unwrap()[..18]
        .to_owned();
    let digits: Vec<char> = identity.to_uppercase().chars().filter(|c| *c != '.').collect();
    let with_colons = Vec::from_iter(digits.chunks(2).map(String::from_iter)).join(":");
    for (file, from, to) in [
        ("pmu1/node.toml", "250us", "250 µs"),
        ("pmu1/node.toml", "\"slave\"", "\"Slave\""),
        ("pmu1/node.toml", "iec-61850-9-3", "IEC-61850-9-3"),
        ("pmu1/roster.toml", &identity, &with_colons),
        ("pmu1/roster.toml", "\"1970-01-01T00:00:00Z\"", "1970-01-01T00:00:00Z"),
        ("scenario.toml", "\"hold-sync\"", "\"Hold-Sync\""),
    ] {
        edit(&dir.join(file), from, to);
    }
    for file in [
        "pmu1/node.toml",
        "pmu1/roster.toml",
        "pmu1/node.key",
        "pmu1/authority.pub",
        "scenario.toml",
        "authority.key",
    ] {
        let text = fs::read_to_string(dir.join(file)).unwrap();
        fs::write(dir.join(file), format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")))
            .unwrap();
    }
    assert_eq!(commands.map(|command| stdout(&vouchtime(command, dir))), clean);
    stdout(&vouchtime("site renew .", dir));
}

#[test]
fn what_is_past_a_limit_is_refused_with_that_limit() {
    let site = site();
    let ports =
        |count| String::from_iter((1..count).map(|n| format!("[[port]]\ninterface = \"e{n}\"\n")));
    let config = fs::read_to_string(site.path().join("pmu1/node.toml")).unwrap();
    let check = |more: String, settings: &str| {
        fs::write(site.path().join("pmu1/node.toml"), config.clone() + &more).unwrap();
        vouchtime(&format!("check pmu1/node.toml {settings}"), site.path())
    };
    stdout(&check(ports(256), ""));
    for (output, limit) in [
        (check(ports(257), ""), "1 to 256 ports"),
        (check("#".repeat(1 << 20), ""), "limit of 1048576 bytes"),
        (check(String::new(), "--set node.roster=/dev/zero"), "limit of 20480000 bytes"),
        (check(String::new(), "--set node.key=/dev/zero"), "limit of 4096 bytes"),
        (check(String::new(), "--set ptp.log-sync-interval=-8"), "from -7 to 4"),
    ] {
        assert!(failure(&output).contains(limit), "{}", failure(&output));
    }
}

#[test]
fn calibration_and_pulse_keys_are_checked_and_a_mistake_is_named() {
    let site = site();
    let check = |node: &str, settings: &str| {
        let settings = settings.replace(' ', " --set ");
        vouchtime(&format!("check {node}/node.toml --set {settings}"), site.path())
    };
    stdout(&check(
        "pmu1",
        "port.delay-asymmetry=-20ns port.0.timestamp-error=8ns pps-output.enabled=true",
    ));
    stdout(&check(
        "gm",
        "grandmaster.source=pps grandmaster.pps.edge=Falling grandmaster.pps.cable-delay=50ns",
    ));
    for (node, settings, warning) in [
        ("gm", "grandmaster.pps.cable-delay=50ns", "no pulse is captured"),
        ("gm", "pps-output.enabled=true", "no pulse is put out"),
        ("pmu1", "pps-output.limit=1us", "no pulse is put out"),
    ] {
        let output = check(node, settings);
        let said = stdout(&output) + &String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(warning), "{said}");
    }
    for (node, settings, cause) in [
        ("pmu1", "port.ingress-latency=300", "with its unit"),
        ("pmu1", "port.ingressLatency=300ns", "ingress-latency"),
        ("pmu1", "port.delay-asymmetry=2.5ns", "whole nanoseconds"),
        ("pmu1", "port.timestamp-error=0ns", "at least 1 ns"),
        ("pmu1", "port.3.egress-latency=1ns", "there are 1"),
        ("pmu1", "pps-output.enabled=true security.mode=off", "only verified time has one"),
        ("pmu1", "pps-output.enabled=true clock.steer=system", "does not steer"),
        ("gm", "grandmaster.source=pps grandmaster.pps.interface=eth7", "one of the node's ports"),
        ("gm", "grandmaster.source=pps clock.timestamps=software", "needs hardware timestamps"),
    ] {
        let message = failure(&check(node, settings));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_large_site_stores_its_roster_once_and_each_folder_still_has_it() {
    use std::os::unix::fs::MetadataExt;
    let slaves: String = (0..110).map(|index| format!(" --slave pmu{index}")).collect();
    let site = crate::daemons::site(&format!("--grandmaster gm{slaves}"));
    let path = |node: &str| site.path().join(node).join("roster.toml");
    let read = |node: &str| fs::read_to_string(path(node)).unwrap();
    let first = read(".");
    // A copy that is written over is all of them, but never the site's own.
    fs::write(path("pmu3"), "damaged").unwrap();
    assert_eq!((read("."), read("pmu4")), (first.clone(), "damaged".into()));
    stdout(&vouchtime("site add . --slave new", site.path()));
    assert!(
        read(".") != first
            && ["gm", "pmu3", "pmu109", "new"].iter().all(|own| read(own) == read("."))
    );
    assert_eq!([".", "new"].map(|node| path(node).metadata().unwrap().nlink()), [1, 112]);
    stdout(&vouchtime("check pmu109/node.toml", site.path()));
}
