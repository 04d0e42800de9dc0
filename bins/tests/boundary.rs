//! The boundary clock, plain and signed.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::daemons::*;
use crate::harness::*;

const PROGRAM: &str = env!("CARGO_BIN_EXE_vouchtime-boundary-clock");

fn two_sites() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let said = stdout(&vouchtime("site init one --grandmaster gm --boundary-clock bc", dir.path()));
    assert!(said.contains("--upstream one/bc"), "{said}");
    let said = stdout(&vouchtime("site init two --upstream one/bc --slave pmu1", dir.path()));
    assert!(said.contains("vouchtime-boundary-clock --config one/bc/node.toml"), "{said}");
    dir
}

#[test]
fn a_signed_one_carries_the_time_to_another_site_and_reports_both_halves() {
    in_a_lab(|| {
        cable(&[("gm", "up"), ("down", "pmu1")]);
        let sites = two_sites();
        let grandmaster =
            Daemon::start(&sites, "grandmaster", "one/gm", "-i gm --set grandmaster.listen=0s");
        let arguments = "--json --config one/bc/node.toml -i up -i down --set clock.steer=virtual \
            --set downstream.ptp.log-sync-interval=-3 --set security.max-guarantee=1s";
        let mut boundary = Daemon::run(&sites, PROGRAM, &format!("{arguments} {WRONG_CLOCK}"));
        boundary.until(json!({"event": "started", "role": "boundary-clock", "part": "downstream"}));
        let mut slave =
            Daemon::start(&sites, "slave", "two/pmu1", "-i pmu1 --set clock.steer=none");
        slave.locked();
        // Its own clock was 3 s off, and the first site has no source.
        assert!(slave.offset() < 500_000);
        let sample = slave.until(json!({"event": "sample", "grandmaster": "bc", "verified": true}));
        assert!(sample["source_error_ns"].is_null() && sample["clock_class"] == 248, "{sample}");

        let report = status_until(&sites, "one/bc", |own| own["ok"] == true);
        assert_eq!(
            [&report["role"], &report["state"], &report["downstream"]["state"]],
            ["boundary-clock", "locked", "serving"]
        );
        let text =
            String::from_utf8(vouchtime("status --config one/bc/node.toml", sites.path()).stdout)
                .unwrap();
        assert!(
            text.contains("boundary-clock bc: ")
                && text.contains("downstream, boundary-clock bc: serving"),
            "{text}"
        );
        for node in ["one/gm", "one/bc/downstream"] {
            site_until(&sites, node, |own| {
                own["nodes"]
                    .as_array()
                    .is_some_and(|all| all.iter().any(|own| own["boundary"] == true))
            });
        }

        now(vouchtime_linux::lab::set_up("pmu1", false));
        let report = status_until(&sites, "one/bc", |own| {
            own["downstream"]["alarms"].to_string().contains("port-down")
        });
        assert_eq!(report["ok"], false);
        drop(grandmaster);
        boundary.until(
            json!({"event": "alarm", "name": "source-lost", "part": "downstream", "active": true}),
        );
        boundary.stop();
    });
}

#[test]
fn a_signed_one_that_is_set_up_wrongly_says_how() {
    let sites = two_sites();
    let dir = sites.path();
    let verdict = stdout(&vouchtime("check one/bc/node.toml", dir));
    assert_eq!(verdict.matches("valid: boundary-clock bc of site").count(), 2, "{verdict}");
    stdout(&vouchtime("site add one --boundary-clock other", dir));
    let cases = [
        ("check one/other/node.toml", "--upstream"),
        ("site add one --upstream one/other", "this very site"),
        ("site add two --upstream one/gm", "not a boundary clock's folder"),
        ("site init three --upstream one/bc", "serves a site already"),
        ("check one/bc/node.toml --set downstream.port.0.interface=eth0", "both halves"),
        ("check one/bc/node.toml --set security.policy=monitor", "only verified time"),
        (
            "check one/bc/node.toml --set boundary.downstream=../gm/node.toml",
            "source = \"boundary\"",
        ),
        ("check one/gm/node.toml --set downstream.ptp.domain=1", "only a signed boundary clock"),
        ("daemon grandmaster --config two/bc/node.toml", "downstream half"),
        ("daemon slave --config one/bc/node.toml", "run vouchtime-boundary-clock"),
    ];
    for (command, expected) in cases {
        let error = failure(&vouchtime(command, dir));
        assert!(error.contains(expected), "{command}: {error}");
    }
    // A grandmaster's keys of the upstream site are no second half.
    fs::copy(dir.join("two/bc/node.toml"), dir.join("one/gm/node.toml")).unwrap();
    let error = failure(&vouchtime(
        "check one/bc/node.toml --set boundary.downstream=../gm/node.toml",
        dir,
    ));
    assert!(error.contains("of one site"), "{error}");

    stdout(&vouchtime("site add two --upstream one/other", dir));
    fs::create_dir(dir.join("moved")).unwrap();
    ["one", "two"]
        .iter()
        .for_each(|own| fs::rename(dir.join(own), dir.join("moved").join(own)).unwrap());
    stdout(&vouchtime("check moved/one/other/node.toml", dir));
}

#[test]
fn a_plain_one_says_that_it_serves_its_own_clock_until_it_has_a_master() {
    in_a_lab(|| {
        cable(&[("gm", "up"), ("down", "pmu1")]);
        let site = site("--grandmaster gm --boundary-clock bc --slave pmu1");
        let plain = "--set security.mode=off";
        let arguments = format!(
            "--json --config bc/node.toml -i up -i down {plain} --set clock.steer=virtual --set ptp.log-sync-interval=-3 {WRONG_CLOCK}"
        );
        let _boundary = Daemon::run(&site, PROGRAM, &arguments);
        let report = status_until(&site, "bc", |own| own["state"] == "serving");
        assert!(
            report["ok"] == false && report["obstacle"].to_string().contains("its own clock"),
            "{report}"
        );
        let _grandmaster = Daemon::start(
            &site,
            "grandmaster",
            "gm",
            &format!("-i gm {plain} --set ptp.priority1=1"),
        );
        let report = status_until(&site, "bc", |own| {
            own["ok"] == true && own["ports"][0]["state"] == "slave"
        });
        assert_eq!([&report["state"], &report["ports"][1]["state"]], ["locked", "master"]);
        let mut slave = Daemon::start(
            &site,
            "slave",
            "pmu1",
            &format!("-i pmu1 {plain} --set clock.steer=none"),
        );
        slave.until(json!({"event": "sample", "grandmaster": report["grandmaster"]}));
        assert!(slave.offset() < 500_000);
    });
}

#[test]
fn the_next_site_gets_utc_though_the_first_has_assumed_a_wrong_offset() {
    in_a_lab(|| {
        cable(&[("gm", "up"), ("down", "pmu1")]);
        let sites = two_sites();
        let first = "-i gm --set grandmaster.listen=0s --set ptp.utc-offset=38";
        let _grandmaster = Daemon::start(&sites, "grandmaster", "one/gm", first);
        let arguments = "--json --config one/bc/node.toml -i up -i down --set clock.steer=none \
            --set downstream.ptp.utc-offset=37";
        let _boundary = Daemon::run(&sites, PROGRAM, arguments);
        let mut slave =
            Daemon::start(&sites, "slave", "two/pmu1", "-i pmu1 --set clock.steer=none");
        slave.locked();
        assert!(slave.offset() < 500_000);
    });
}
