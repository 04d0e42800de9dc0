//! `vouchtime import`. `cargo xtask interop` runs what it makes against ptp4l.

use std::fs;
use std::process::Output;

use crate::harness::*;

/// Lines end at `;`.
fn import(text: &str, more: &str) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ptp4l.conf"), text.replace(';', "\n")).unwrap();
    vouchtime(&format!("import ptp4l.conf {more}"), dir.path())
}

fn imported(text: &str, more: &str) -> toml::Table {
    stdout(&import(text, more)).parse().unwrap()
}

#[test]
fn every_option_becomes_its_key() {
    let ours = imported(
        "[global];domainNumber 0x18;dataset_comparison g.8275.x;priority2 7;logSyncInterval -4;logAnnounceInterval 0;\
        logMinDelayReqInterval -2;unicast_listen 1;dscp_event 46;dscp_general 46;udp_ttl 4;utc_offset 38;free_running 1;\
        G.8275.defaultDS.localPriority 9;maxStepsRemoved 20;clock_class_threshold 7;uds_address /run/a;time_stamping software;\
        [unicast_master_table];table_id 3;UDPv6 fd00::1;UDPv6 fd00::2;\
        [eth1];network_transport UDPv6;unicast_master_table 3;delayAsymmetry -25;G.8275.portDS.localPriority 2;\
        [eth2];masterOnly 1;egressLatency 100",
        "--option hybrid_e2e=1",
    );
    let expected = toml::toml! {
        format = 1
        node = { role = "boundary-clock" }
        security = { mode = "off" }
        clock = { timestamps = "software", steer = "none" }
        management = { socket = "/run/a" }
        port = [
            { interface = "eth1", delay-asymmetry = "-25ns", local-priority = 2, masters = ["fd00::1", "fd00::2"] },
            { interface = "eth2", transport = "udp4", egress-latency = "100ns", server-only = true },
        ]
        [ptp]
        profile = "g.8275.2"
        domain = 24
        transport = "udp6"
        delay-mechanism = "e2e"
        log-sync-interval = -4
        log-announce-interval = 0
        log-pdelay-interval = -2
        multicast-ttl = 4
        dscp = 46
        hybrid-e2e = true
        multicast = true
        max-steps-removed = 20
        max-clock-class = 7
        priority2 = 7
        local-priority = 9
        unicast-duration = 1000
        utc-offset = 38
    };
    assert_eq!(ours, expected);
}

#[test]
fn the_role_follows_from_the_options() {
    let cases = [
        ("", "boundary-clock"),
        ("slaveOnly 1", "slave"),
        ("gmCapable 0", "slave"),
        ("gmCapable 0;[a];[b]", "boundary-clock"),
        ("serverOnly 1", "grandmaster"),
        ("clock_type E2E_TC", "transparent-clock"),
    ];
    for (options, role) in cases {
        assert_eq!(
            imported(&format!("[global];{options}"), "")["node"]["role"].as_str(),
            Some(role),
            "{options}"
        );
    }
}

#[test]
fn nothing_is_dropped_in_silence() {
    let text = stdout(&import(
        "[global];pi_integral_const 0.5;verbose 0;logMinPdelayReqInterval 2;clockClass 6;message_tag a\x1b[2J",
        "--without clockClass",
    ));
    for expected in [
        "# pi_integral_const 0.5 has no key",
        "need no key: verbose.",
        "# logMinPdelayReqInterval 2 has",
        "# clockClass 6 is LEFT OUT",
    ] {
        assert!(text.contains(expected) && !text.contains('\x1b'), "{expected}: {text}");
    }
    let cases = [
        ("[global];clockClass 6;BMCA noop", "line 2: clockClass 6: "),
        ("[global];clockClass 6;BMCA noop", "line 3: BMCA noop: "),
        ("[global];priorty1 3", "line 2: priorty1: ptp4l 4.4 has no such option"),
        ("[global];priority1 3 # best", "line 2: priority1 3 # best: expected a whole number"),
        ("[global];delay_mechanism Auto", "delay_mechanism Auto: we have only these: E2E, P2P"),
        ("[a];logSyncInterval -1;[b]", "line 2: logSyncInterval -1: the ports a and b differ"),
        ("[a];domainNumber 1", "line 2: domainNumber 1: it belongs under [global]"),
        ("[a];unicast_master_table 4", "no table of that id"),
        ("[global];spp 1;active_key_id 1", "it needs an sa_file"),
        ("priority1 1", "line 1: it comes before any section"),
        ("", "no section"),
    ];
    for (text, expected) in cases {
        let output = import(text, "");
        assert!(
            failure(&output).contains(expected) && output.stdout.is_empty(),
            "{}",
            failure(&output)
        );
    }
    assert!(failure(&import("[global];priorty1 7", "-i a")).contains("but it has priority1"));
    let table = "[global];network_transport L2;unicast_master_table 1;[unicast_master_table];table_id 1;UDPv4 10.0.0.1";
    assert!(failure(&import(table, "-i a")).contains("another network_transport"));
    for text in [
        "[security_association];1 SHA256 secret",
        "[Interface];Key=secret",
        "[a];secret",
        "[a];key secret",
    ] {
        assert!(!failure(&import(text, "")).contains("secret"), "{text}");
    }
}

#[test]
fn whatever_is_given_such_a_file_points_to_the_import_which_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("p.conf"), "\u{feff}# mine\r\n[global]\r\npriority1\t\t5\r\n")
        .unwrap();
    for command in ["check p.conf", "daemon slave --config p.conf", "status --config p.conf"] {
        assert!(
            failure(&vouchtime(command, dir.path())).contains("`vouchtime import p.conf`"),
            "{command}"
        );
    }
    assert!(
        stdout(&vouchtime("import p.conf -o node.toml", dir.path()))
            .contains("vouchtime-boundary-clock --config node.toml")
    );
    assert!(
        stdout(&vouchtime("check node.toml", dir.path())).contains("valid: a plain boundary-clock")
    );
    assert!(failure(&vouchtime("import p.conf -o node.toml", dir.path())).contains("exists"));
}
