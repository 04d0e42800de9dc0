//! A gateway as a node of its site: its documents, its reports, and the operator's tools.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// The nodes' folders get nothing from the authority but by the network, or by [`hand_over`].
fn apart(row: &Row) -> TempDir {
    let office = tempfile::tempdir().unwrap();
    for file in ["authority.key", "authority.pub", "roster.toml", "gateways.toml"] {
        fs::copy(row.site.path().join(file), office.path().join(file)).unwrap();
    }
    office
}

fn hand_over(office: &TempDir, file: &str, row: &Row, node: &str) {
    let text = fs::read_to_string(office.path().join(file)).unwrap();
    vouchtime_files::replace(&row.site.path().join(node).join(file), 0o644, &text).unwrap();
}

#[test]
fn a_listed_gateway_that_has_never_answered_is_a_fault_unless_it_is_not_expected() {
    in_a_lab(|| {
        let row = Row::new(THREE_GATEWAYS, 2);
        let mut gateways = [row.start(0, ""), row.start(1, "--set gateway.expect=['gw0']")];
        gateways[0].until(json!({"event": "alarm", "name": "peer-unseen", "subject": "gw2"}));
        assert_eq!(row.status(1, |own| own["ok"] == true)["dropped"]["cannot-send"], Value::Null);
        let doctor = row.bays[0]
            .gateway
            .within(|| vouchtime("doctor --config gw0/node.toml", row.site.path()))
            .unwrap();
        assert!(String::from_utf8_lossy(&doctor.stdout).contains("asset has a link"));
    });
}

#[test]
fn a_newcomer_brings_its_list_and_streams_and_revocations_travel_from_any_one_gateway() {
    in_a_lab(|| {
        let mut row = Row::new("--gateway gw0 --gateway gw1", 3);
        let office = apart(&row);
        let mut gateways = vec![row.start(0, ""), row.start(1, "")];
        stdout(&vouchtime("site add . --gateway gw2", office.path()));
        fs::rename(office.path().join("gw2"), row.site.path().join("gw2")).unwrap();
        gateways.push(row.start(2, ""));
        (0..3).for_each(|node| _ = row.with_peers(node, 2));
        row.assert_trips(1, &[1, 2]);
        assert_eq!(
            site_until(&row.site, "gw1", |own| own["ok"] == true)["nodes"][2]["role"],
            "gateway"
        );

        let seen = row.status(1, |own| own["streams"][0]["listed"] == false);
        fs::write(office.path().join("seen.json"), seen.to_string()).unwrap();
        assert!(
            stdout(&vouchtime("site streams . seen.json", office.path()))
                .contains("relay1PROT/LLN0$GO$trip")
        );
        hand_over(&office, "gateways.toml", &row, "gw0");
        row.status(1, |own| own["gateways_version"] == 3);
        row.devices[2].send(&goose(1, 2)).unwrap();
        gateways[1].until(json!({"event": "alarm", "name": "not-publisher", "blame": "gw2"}));
        gateways[2].until(json!({"event": "alarm", "name": "stream-refused"}));
        row.assert_trips(3, &[1, 2]);

        let old = fs::read_to_string(office.path().join("gateways.toml")).unwrap();
        stdout(&vouchtime("site revoke . gw2", office.path()));
        hand_over(&office, "gateways.toml", &row, "gw1");
        gateways[0].until(json!({"event": "rekeyed"}));
        gateways[1].until(json!({"event": "alarm", "name": "revoked", "blame": "gw2"}));
        row.status(2, |own| own["state"] == "not-enrolled");
        row.assert_trips(4, &[1]);
        assert_eq!(row.heard(2).len(), 0);

        // Neither an old file nor a damaged one brings it back, or stops a start.
        for text in [old, "damaged".into()] {
            gateways.remove(0).stop();
            fs::write(row.site.path().join("gw0/gateways.toml"), text).unwrap();
            gateways.insert(0, row.start(0, ""));
            assert_eq!(row.with_peers(0, 1)["gateways_version"], 4);
        }
    });
}

#[test]
fn a_rotation_and_a_new_authority_reach_running_gateways_and_stop_no_trip() {
    in_a_lab(|| {
        let mut row = Row::new("--gateway gw0 --gateway gw1", 2);
        let _gateways = row.start_all("");
        row.tool("site rotate . gw0 --after 0s");
        row.status(0, |own| own["key_generation"] == 2);
        row.tool("site revoke . gw0 --key 1");
        (0..2).for_each(|node| {
            _ = row.status(node, |own| own["gateways_version"] == 3 && own["state"] == "forwarding")
        });
        row.assert_trips(1, &[1]);

        let office = apart(&row);
        stdout(&vouchtime("site recovery-key . recovery.key", office.path()));
        hand_over(&office, "recovery.toml", &row, "gw0");
        stdout(&vouchtime("site recover . --recovery-key recovery.key", office.path()));
        ["recovery.toml", "roster.toml", "gateways.toml"]
            .iter()
            .for_each(|file| hand_over(&office, file, &row, "gw0"));
        row.status(1, |own| {
            own["gateways_version"] == 4
                && own["roster_version"] == 2
                && own["state"] == "forwarding"
        });
        row.assert_trips(2, &[1]);
    });
}

#[test]
fn a_slave_on_its_host_gives_it_the_time_and_joins_it_to_the_grandmasters_page() {
    in_a_lab(|| {
        let row =
            Row::new("--grandmaster gm --slave pmu1 --slave spare --gateway gw0 --gateway gw1", 2);
        let office = apart(&row);
        cable(&[("gm", "pmu1")]);
        let elsewhere = lab::Host::new(&[("gm", None)]).unwrap();
        let _grandmaster = elsewhere
            .within(|| {
                Daemon::start(&row.site, "grandmaster", "gm", "-i gm --set grandmaster.listen=0s")
            })
            .unwrap();
        row.bays[0].gateway.adopt("pmu1").unwrap();
        let mut slave = row.bays[0]
            .gateway
            .within(|| Daemon::start(&row.site, "slave", "pmu1", "-i pmu1"))
            .unwrap();
        let _gateways = row.start_all("");
        slave.locked();
        let report = row.status(0, |own| own["time_error_ns"].is_i64());
        assert_eq!(report["peers"][0]["age_checked"], false, "the other has no time");

        // Documents go both ways between clocks and gateways.
        stdout(&vouchtime("site revoke . spare", office.path()));
        stdout(&vouchtime("site streams . --publisher gw0 --appid 0001", office.path()));
        hand_over(&office, "roster.toml", &row, "gw1");
        hand_over(&office, "gateways.toml", &row, "gm");
        row.status(1, |own| own["gateways_version"] == 2);
        let page =
            site_until(&row.site, "gm", |own| own["ok"] == true && own["roster_version"] == 2);
        let states = Vec::from_iter(
            page["nodes"].as_array().unwrap().iter().map(|own| own["state"].as_str().unwrap()),
        );
        assert_eq!(states, ["serving", "locked", "revoked", "forwarding", "forwarding"]);

        slave.stop();
        row.status(0, |own| own["time_error_ns"].is_null() && own["state"] == "forwarding");
    });
}

#[test]
fn the_status_the_metrics_and_the_doctor_show_a_gateway_and_keep_a_peers_text_as_text() {
    in_a_lab(|| {
        let mut row = Row::new("--gateway gw0 --gateway gw1", 2);
        let mut gateways = row.start_all("--set metrics.listen=127.0.0.1:9589");
        let mut trip = goose(1, 1);
        trip[30..36].copy_from_slice(b"\x1b[2J\"\n");
        row.devices[0].send(&trip).unwrap();
        row.next(1, 1);
        row.status(1, |own| own["ok"] == true);
        let words = row.tool("status --config gw1/node.toml");
        assert!(
            words.starts_with("gateway gw1: forwarding, all is well")
                && words.contains("gw0 (unlisted)")
                && !words.contains('\x1b'),
            "{words}"
        );
        let mut stream =
            row.bays[1].gateway.within(|| TcpStream::connect("127.0.0.1:9589")).unwrap().unwrap();
        let mut page = String::new();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut page))
            .unwrap();
        let frames =
            page.lines().find(|own| own.starts_with("vouchtime_gateway_stream_frames_total{"));
        assert!(
            page.contains("vouchtime_gateway_peer_up{peer=\"gw0\"} 1")
                && frames.unwrap().ends_with("trip\"} 1.0"),
            "{page}"
        );

        let doctor = || {
            vouchtime(
                "doctor --config gw1/node.toml --set gateway.asset=asset --set gateway.network=network",
                row.site.path(),
            )
        };
        let host = &row.bays[1].gateway;
        assert!(stdout(&host.within(doctor).unwrap()).contains("No GOOSE stream is listed"));
        let is_bypassed = |own: &serde_json::Value| own["alarms"].to_string().contains("bypassed");
        for (family, address) in [("ipv4", "10.9.0.1"), ("ipv6", "fd09::1")] {
            let forward = |value: u32| {
                let path = format!("/proc/sys/net/{family}/conf/asset/forwarding");
                host.within(|| std::fs::write(path, value.to_string())).unwrap().unwrap();
                // The kernel announces this change, which saves the wait for the daemon's next look.
                host.within(|| now(lab::set_mtu("asset", 1500 + value))).unwrap();
            };
            host.within(|| now(lab::add_address("asset", address.parse().unwrap(), 24))).unwrap();
            forward(1);
            row.status(1, is_bypassed);
            forward(0);
            row.status(1, |own| !is_bypassed(own));
        }
        host.within(|| now(lab::switch("bridge", &["asset".into()]))).unwrap();
        gateways[1].until(json!({"event": "alarm", "name": "bypassed", "subject": "asset"}));
        let output = host.within(doctor).unwrap();
        assert!(
            !output.status.success()
                && String::from_utf8_lossy(&output.stdout)
                    .contains("sudo ip link set asset nomaster")
        );
    });
}

#[test]
fn a_revocation_from_a_backup_counts_and_a_gateway_starts_between_two_authorities() {
    in_a_lab(|| {
        let row = Row::new(THREE_GATEWAYS, 1);
        let backup = apart(&row);
        (1..3).for_each(|appid| {
            _ = row.tool(&format!("site streams . --publisher gw0 --appid {appid}"))
        });
        let mut gateway = row.start(0, "");
        row.status(0, |own| own["gateways_version"] == 3);
        stdout(&vouchtime("site revoke . gw2", backup.path()));
        hand_over(&backup, "gateways.toml", &row, "gw0");
        gateway.until(json!({"event": "alarm", "name": "revocation-undone"}));
        assert_eq!(
            row.status(0, |own| own["gateways_version"] == 3)["peers"].as_array().unwrap().len(),
            1
        );
        gateway.stop();

        stdout(&vouchtime("site recovery-key . recovery.key", backup.path()));
        stdout(&vouchtime("site recover . --recovery-key recovery.key", backup.path()));
        ["recovery.toml", "roster.toml"]
            .iter()
            .for_each(|file| hand_over(&backup, file, &row, "gw0"));
        let mut gateway = row.start(0, "");
        gateway.until(
            json!({"event": "alarm", "name": "document-refused", "message": "has been replaced"}),
        );
        hand_over(&backup, "gateways.toml", &row, "gw0");
        gateway.until(json!({"event": "alarm", "name": "document-refused", "active": false}));
    });
}
