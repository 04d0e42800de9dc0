//! Signed time across a real router.

use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;

use serde_json::json;
use vouchtime_linux::lab::Host;
use vouchtime_wire::{Body, ClockIdentity, Lease, Message, MessageType, Negotiation, PortIdentity};

use crate::daemons::*;
use crate::harness::*;

fn ip(commands: &str) {
    for command in commands.split("; ") {
        let status = Command::new("ip")
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .args(command.split(' '))
            .status();
        assert!(status.unwrap().success(), "{command}");
    }
}

/// This namespace is the router. Host N has 10.0.N.1 and fd00:N::1 on an interface of its node's name.
fn hosts<const N: usize>(nodes: [&str; N]) -> [Host; N] {
    for setting in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
        fs::write(format!("/proc/sys/net/{setting}"), "1").unwrap();
    }
    std::array::from_fn(|n| {
        let name = nodes[n];
        cable(&[(name, &format!("to-{name}"))]);
        ip(&format!(
            "address add 10.0.{n}.2/24 dev to-{name}; address add fd00:{n}::2/64 dev to-{name} nodad"
        ));
        let host = Host::new(&[(name, Some([10, 0, n as u8, 1].into()))]).unwrap();
        let own = format!(
            "address add fd00:{n}::1/64 dev {name} nodad; route add default via 10.0.{n}.2; route add default via fd00:{n}::2"
        );
        host.within(|| ip(&own)).unwrap();
        host
    })
}

#[test]
fn a_slave_asks_over_ipv4_and_ipv6_fails_over_and_names_the_silent_master() {
    in_a_lab(|| {
        let (site, hosts) =
            (site("--grandmaster a --grandmaster b --slave pmu1"), hosts(["a", "b", "pmu1"]));
        let start = |host: usize, role, node, more: &str| {
            hosts[host].within(|| Daemon::start(&site, role, node, more)).unwrap()
        };
        let first =
            start(0, "grandmaster", "a", "-i a --set ptp.transport=udp4 --set ptp.priority1=1");
        let _second = start(
            1,
            "grandmaster",
            "b",
            "--set port.0.interface=b --set port.1.interface=b --set port.1.transport=udp6",
        );
        let ports = "--set port.0.interface=pmu1 --set port.0.masters=10.0.0.1 --set port.1.interface=pmu1 --set port.1.masters=fd00:1::1";
        let mut slave = start(2, "slave", "pmu1", &format!("{ports} {WRONG_CLOCK}"));
        slave.locked();
        slave.until(
            json!({"event": "sample", "grandmaster": "a", "verified": true, "port": "pmu1/udp4"}),
        );
        assert!(slave.offset() < 500_000);
        // Reports and rosters travel there too.
        site_until(&site, "a", |own| {
            own["nodes"].as_array().is_some_and(|all| {
                all.iter().any(|own| own["name"] == "pmu1" && own["state"] == "locked")
            })
        });
        stdout(&vouchtime("site add . --slave pmu2", site.path()));
        // Anyone may send to a routed port, so noise there is no alarm.
        UdpSocket::bind("10.0.0.2:0").unwrap().send_to(b"noise", "10.0.0.1:319").unwrap();
        let report = status_until(&site, "a", |own| own["ignored"]["unknown-version"] == 1);
        assert!(!report["alarms"].to_string().contains("unknown-version"), "{report}");

        drop(first);
        slave.until(
            json!({"event": "sample", "grandmaster": "b", "verified": true, "port": "pmu1/udp6"}),
        );
        slave.until(json!({"event": "alarm", "name": "master-silent", "message": "10.0.0.1"}));
        assert!(slave.offset() < 500_000);
        assert_eq!(slave.count("step"), 1);
    });
}

#[test]
fn a_master_that_cannot_be_reached_costs_the_port_none_of_its_timestamps() {
    in_a_lab(|| {
        let (site, hosts) = (site("--grandmaster gm --slave pmu1"), hosts(["gm", "pmu1"]));
        // Nobody has the first address, so its datagrams never leave.
        let arguments = "-i pmu1 --set port.0.masters=['10.0.1.77','10.0.0.1']";
        hosts[1].within(|| ip("route add unreachable 10.0.0.1")).unwrap();
        let mut slave =
            hosts[1].within(|| Daemon::start(&site, "slave", "pmu1", arguments)).unwrap();
        slave.until(json!({"event": "alarm", "name": "master-silent", "message": "10.0.1.77"}));
        hosts[1].within(|| ip("route del unreachable 10.0.0.1")).unwrap();
        let _grandmaster = hosts[0]
            .within(|| Daemon::start(&site, "grandmaster", "gm", "-i gm --set ptp.transport=udp4"))
            .unwrap();
        slave.locked();
        assert_eq!(slave.count("timestamps"), 1, "{:?}", slave.seen);
    });
}

#[test]
fn requests_from_hosts_that_are_not_there_cost_a_slave_no_time() {
    in_a_lab(|| {
        let (site, hosts) = (site("--grandmaster gm --slave pmu1"), hosts(["gm", "pmu1"]));
        let plain = "--set security.mode=off --set ptp.profile=g.8275.2";
        let start = |host: usize, role, node, more: &str| {
            hosts[host]
                .within(|| Daemon::start(&site, role, node, &format!("{plain} {more}")))
                .unwrap()
        };
        let _grandmaster = start(0, "grandmaster", "gm", "-i gm");
        let mut slave = start(1, "slave", "pmu1", "-i pmu1 --set port.0.masters=10.0.0.1");
        slave.locked();
        // Each asks for 128 Syncs and 128 Announces a second, and then answers no ARP.
        for host in 10..22 {
            ip(&format!("address add 10.0.0.{host}/32 dev to-gm"));
            let mut message = Message::new(
                44,
                PortIdentity::default(),
                0,
                Body::Signaling(PortIdentity { clock: ClockIdentity::ALL, number: u16::MAX }),
            );
            let lease = Lease { log_interval: -7, duration: 300 };
            message.tlvs.extend(
                [MessageType::Sync, MessageType::Announce]
                    .map(|own| Negotiation::Request(own, lease).into()),
            );
            UdpSocket::bind((Ipv4Addr::new(10, 0, 0, host), 0))
                .unwrap()
                .send_to(&message.encode(), "10.0.0.1:320")
                .unwrap();
            ip(&format!("address del 10.0.0.{host}/32 dev to-gm"));
        }
        hosts[0].within(|| ip("neigh flush all")).unwrap();
        for _ in 0..100 {
            slave.until(json!({"event": "sample"}));
        }
        let neighbours =
            hosts[0].within(|| fs::read_to_string("/proc/thread-self/net/arp")).unwrap().unwrap();
        assert!(neighbours.contains("10.0.0.21 "), "{neighbours}");
        let said =
            String::from_utf8(vouchtime("status --json --config gm/node.toml", site.path()).stdout)
                .unwrap();
        assert!(said.contains("serving") && !said.contains("cannot-send"), "{said}");
    });
}
