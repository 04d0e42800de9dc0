//! `status`, alarms, metrics, evidence, `doctor`, and what a daemon gives up.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::{fs, iter};

use serde_json::{Value, json};
use vouchtime_linux::lab;

use crate::daemons::*;
use crate::harness::*;

fn scrape(path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect("127.0.0.1:9588").unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn status_follows_every_role_through_a_fault_and_each_alarm_is_logged_once_each_way() {
    in_a_lab(|| {
        let site = site(THREE);
        assert!(
            failure(&vouchtime("status --config pmu1/node.toml", site.path()))
                .contains("start vouchtime-slave")
        );
        let [_grandmaster, _clock, mut slave] = three_in_a_row(&site, "");
        let socket = site.path().join("pmu1/state/status.sock");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o660);
        let _stalled = Vec::from_iter((0..40).map(|_| UnixStream::connect(&socket).unwrap()));

        let is_well = |report: &Value| report["ok"] == true;
        let [grandmaster, clock, report] =
            ["gm", "tc1", "pmu1"].map(|node| status_until(&site, node, is_well));
        assert_eq!(
            [&grandmaster, &clock, &report].map(|own| &own["state"]),
            ["serving", "forwarding", "locked"]
        );
        assert_eq!(
            (
                &report["path"][0]["name"],
                int(&report, "smp_synch"),
                int(&report, "pmu_time_quality")
            ),
            (&json!("tc1"), 1, 7)
        );
        assert!(int(&report, "bound_ns") <= int(&report, "insider_bound_ns"));
        assert!(
            stdout(&vouchtime("status --config pmu1/node.toml", site.path()))
                .starts_with("slave pmu1: locked to gm, all is well")
        );

        now(lab::set_up("pmu1", false));
        assert_eq!(
            status_until(&site, "pmu1", |report| report["state"] == "holdover")["obstacle"]["name"],
            "port-down"
        );
        now(lab::set_up("pmu1", true));
        slave.until(json!({"event": "alarm", "name": "holdover", "active": false}));
        for name in ["port-down", "holdover"] {
            let lines = slave.seen.iter().filter(|line| line["name"] == name);
            assert_eq!(Vec::from_iter(lines.map(|line| &line["active"])), [true, false]);
        }
    });
}

#[test]
fn with_no_lock_status_names_the_obstacle_and_its_remedy() {
    in_a_lab(|| {
        cable(&[("gm", "pmu1")]);
        let (site, other) = (site(THREE), site(THREE));
        let cases = [
            (&site, "--set ptp.domain=3", "wrong-domain", "ptp.domain"),
            (&site, "--set ptp.vlan=3", "wrong-vlan", "ptp.vlan"),
            (&site, "--set security.mode=inline-ed25519", "wrong-mode", "security.mode"),
            (&other, "", "other-site", "same site"),
        ];
        for (theirs, setting, name, remedy) in cases {
            let _slave = Daemon::start(&site, "slave", "pmu1", "-i pmu1");
            let _grandmaster = Daemon::start(
                theirs,
                "grandmaster",
                "gm",
                &format!(
                    "-i gm --set grandmaster.listen=0s --set grandmaster.take-over=true {setting}"
                ),
            );
            let report = status_until(&site, "pmu1", |report| report["obstacle"]["name"] == name);
            assert!(
                report["obstacle"]["remedy"].as_str().unwrap().contains(remedy)
                    && report["smp_synch"] == 0
            );
        }
    });
}

#[test]
fn a_hostile_name_stays_text_in_the_status_and_the_metrics() {
    in_a_lab(|| {
        now(lab::set_up("lo", true));
        let site = site(THREE);
        let config = "[node]\nrole = \"slave\"\n[[port]]\ninterface = \"<b>\\\"\\u001b[2J\\n\"\n[metrics]\nlisten = \"127.0.0.1:9588\"";
        fs::write(site.path().join("pmu1/node.toml"), config).unwrap();
        let _slave = Daemon::start(&site, "slave", "pmu1", "");
        status_until(&site, "pmu1", |report| report["obstacle"]["name"] == "port-down");
        for command in ["status", "doctor"] {
            let text = String::from_utf8(
                vouchtime(&format!("{command} --config pmu1/node.toml"), site.path()).stdout,
            )
            .unwrap();
            assert!(text.contains("\\u{1b}[2J\\n") && !text.contains('\u{1b}'), "{text}");
        }
        let page = scrape("/metrics");
        assert!(
            page.contains("vouchtime_port_up{port=\"<b>\\\"\\\\u{1b}[2J\\\\n\"} 0")
                && page.contains("vouchtime_ok 0"),
            "{page}"
        );
        assert!(scrape("/../node.key").starts_with("HTTP/1.1 404"));
    });
}

#[test]
fn a_daemon_keeps_only_the_capabilities_that_its_configuration_needs_in_every_thread() {
    in_a_lab(|| {
        cable(&[("gm", "pmu1")]);
        let site = site(THREE);
        let (raw, admin, bind) = (1 << 13, 1 << 12, 1 << 10);
        for (settings, expected) in [
            ("", raw),
            ("--set clock.steer=none", raw | admin),
            ("--set security.mode=off --set ptp.transport=udp6", bind),
        ] {
            let mut slave = Daemon::start(&site, "slave", "pmu1", &format!("-i pmu1 {settings}"));
            slave.until(json!({"event": "timestamps"}));
            let threads = Vec::from_iter(
                fs::read_dir(format!("/proc/{}/task", slave.child.id())).unwrap().flatten(),
            );
            assert!(threads.len() > 3);
            for thread in threads {
                let status = fs::read_to_string(thread.path().join("status")).unwrap();
                assert!(
                    status.contains(&format!("CapPrm:\t{expected:016x}"))
                        && status.contains("NoNewPrivs:\t1"),
                    "{status}"
                );
            }
        }
    });
}

#[test]
fn the_evidence_of_a_refusal_is_verified_again_offline_in_every_mode() {
    in_a_lab(|| {
        now(lab::set_up("lo", true));
        for mode in ["inline-bls", "inline-ed25519", "side-channel"] {
            let site = site(THREE);
            fs::copy(site.path().join("roster.toml"), site.path().join("before.toml")).unwrap();
            let [_grandmaster, _clock, mut slave] =
                three_in_a_row(&site, &format!("--set security.mode={mode}"));
            slave.offset();
            stdout(&vouchtime("site revoke . tc1", site.path()));
            slave.until(json!({"event": "alarm", "name": "revoked"}));
            let audit = |roster| {
                Lines::of(&vouchtime(&format!("audit pmu1 --json --roster {roster}"), site.path()))
            };
            let stored = || {
                Some(audit("before.toml")).filter(|lines| {
                    lines.events("refused").iter().any(|line| line["reason"] == "revoked")
                })
            };
            let before = iter::repeat_with(stored).take(1000).flatten().next().unwrap();
            assert!(
                int(before.summary(), "verified") > 0 && before.summary()["rejected"] == 0,
                "{mode}: {}",
                before.summary()
            );
            let after = audit("roster.toml");
            assert!(
                after.summary()["verified"] == 0
                    && after.events("rejected").iter().any(|line| line["reason"] == "revoked")
            );
            ["gm", "out"].into_iter().for_each(|cable| now(lab::remove(cable)));
        }
    });
}

#[test]
fn the_doctor_finds_each_fault_and_gives_its_remedy() {
    in_a_lab(|| {
        let site = site(THREE);
        cable(&[("in", "a"), ("out", "b")]);
        let problems = || {
            let output =
                vouchtime("doctor --json --config tc1/node.toml -i in -i out", site.path());
            let lines = Lines::of(&output).0;
            let problems = lines.iter().filter(|line| line["level"] == "problem");
            let remedies =
                Vec::from_iter(problems.map(|line| line["remedy"].as_str().unwrap().to_owned()));
            assert_eq!(output.status.success(), remedies.is_empty());
            (
                remedies,
                lines.iter().any(|line| {
                    line["check"] == "bridge" && line["remedy"].to_string().contains("nft")
                }),
            )
        };
        assert_eq!(problems(), (vec![], false));
        fs::set_permissions(site.path().join("tc1/node.key"), fs::Permissions::from_mode(0o644))
            .unwrap();
        fs::copy(site.path().join("authority.key"), site.path().join("tc1/authority.key")).unwrap();
        now(lab::set_up("in", false));
        assert_eq!(
            problems().0,
            [
                "sudo chmod 600 tc1/node.key",
                "Keep it offline, and remove it here.",
                "sudo ip link set in up"
            ]
        );
        now(lab::switch("bridge", &["out".into()]));
        assert!(problems().1);
    });
}

#[test]
fn the_manual_lists_every_alarm() {
    let manual =
        [include_str!("../../docs/operations.md"), include_str!("../../docs/configuration.md")]
            .concat();
    let missing = Vec::from_iter(
        vouchtime_daemon::Alarm::names().filter(|name| !manual.contains(&format!("`{name}`"))),
    );
    assert_eq!(missing, [""; 0]);
}
