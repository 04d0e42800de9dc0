//! Our daemons against other people's programs. A tool that is missing is a failure.

mod bays;
mod browser;
mod chrony;
mod clockbound;
mod dissector;
mod examples;
mod features;
mod gateway;
mod identity;
mod kernel;
pub(crate) mod linuxptp;
mod management;
mod mixed;
pub(crate) mod nts;
mod offset;
mod operations;
mod switches;
mod twins;
mod wireshark;

use std::fs;

use anyhow::{Context, Result, ensure};
use vouchtime_linux::lab;

use crate::command::{cargo, succeed};
use crate::network::ip;

/// The cases mostly wait.
const AT_ONCE: usize = 6;

/// It returns what it has shown.
type Check = fn() -> Result<String>;
type Case = (String, Box<dyn Fn() -> Result<String>>);

fn cases() -> Vec<Case> {
    let named: [(&str, Check); 35] = [
        ("identity-py_ecc", identity::a_second_implementation_agrees),
        ("two-bays", bays::a_whole_site_runs_from_one_file),
        ("clockbound", clockbound::its_client_always_has_the_true_time),
        ("browser", browser::the_page_renders_and_renews_itself),
        ("end-to-end", mixed::signed_time_joins_two_unmodified_devices),
        ("gateway-scapy", gateway::scapy_reads_our_frames_and_we_read_its),
        ("gateway-pion-client", || gateway::pion_is_a_peer("client", "chacha20")),
        ("gateway-pion-server", || gateway::pion_is_a_peer("server", "auto")),
        ("gateway-libiec61850-macsec", || gateway::libiec61850_works_through_it("macsec")),
        ("gateway-libiec61850-dtls", || gateway::libiec61850_works_through_it("dtls")),
        ("identity-openvswitch", identity::a_switch_obeys_its_controller_through_two_proxies),
        ("identity-libiec61850", identity::mms_works_through_two_proxies),
        ("dissector", dissector::shows_every_record),
        ("prometheus", operations::prometheus_scrapes_and_alerts),
        ("package", operations::the_package_is_accepted),
        ("foreign-switch", mixed::a_foreign_switch_is_allowed_or_named),
        ("p2p-switch", || switches::there_is_a_bound_behind_ptp4l("P2P")),
        ("e2e-switch", || switches::there_is_a_bound_behind_ptp4l("E2E")),
        ("authentication-openssl", mixed::the_authentication_tlv_is_what_openssl_computes),
        ("tshark-demo", wireshark::decodes_the_demo),
        ("tshark-c37.238-2011", || wireshark::decodes_the_power_tlvs(2011)),
        ("tshark-c37.238-2017", || wireshark::decodes_the_power_tlvs(2017)),
        ("ptp4l-behind-signed", linuxptp::follows_a_signed_chain),
        ("ptp4l-before-monitor", linuxptp::leads_a_monitoring_chain),
        ("ptp4l-as-source", linuxptp::is_a_grandmasters_source),
        ("pmc", linuxptp::pmc_reads_every_role),
        ("pmc-socket", management::pmc_reads_signed_daemons),
        ("ptpd", linuxptp::ptpd_leads_our_slave),
        ("chronyd", chrony::takes_our_time_and_is_a_source),
        ("chronyd-after-iburst", chrony::is_no_lost_source_after_iburst),
        ("chronyd-loses-its-server", chrony::is_a_lost_source_once_its_server_has_gone),
        ("nts-to-chronyd", nts::chronyd_takes_our_time),
        ("nts-from-chronyd", nts::we_take_chronyds_time),
        ("bridge", kernel::a_bridge_is_followed_and_its_leak_stopped),
        ("no-transmit-timestamps", kernel::a_clock_is_read_where_nothing_stamps),
    ];
    let mut cases: Vec<Case> = named.map(|(name, case)| (name.into(), Box::new(case) as _)).into();
    if std::env::var_os("PTP4L").is_some() {
        cases.push(("authentication-ptp4l".into(), Box::new(mixed::ptp4l_shares_the_key)));
    }
    for ours in ["grandmaster", "transparent-clock", "slave"] {
        for mechanism in ["p2p", "e2e"] {
            for transport in ["l2", "udp4", "udp6"] {
                let case = move || linuxptp::fills_the_other_roles(ours, mechanism, transport);
                cases.push((
                    format!("ptp4l-with-our-{ours}-{mechanism}-{transport}"),
                    Box::new(case),
                ));
            }
        }
    }
    for feature in &features::FEATURES {
        for (is_middle_ours, ours) in [(true, "middle"), (false, "ends")] {
            cases.push((
                format!("ptp4l-{}-our-{ours}", feature.name),
                Box::new(move || feature.check(is_middle_ours)),
            ));
        }
    }
    for name in examples::names() {
        for (is_first_ours, first) in
            [(true, "our"), (false, "their")].into_iter().take(examples::runs_of(&name))
        {
            let own = name.clone();
            cases.push((
                format!("example-{name}-{first}-master"),
                Box::new(move || examples::check(&own, is_first_ours)),
            ));
        }
    }
    cases
}

/// Runs every case whose name contains `filter`, each as a process with a network of its own.
pub(crate) fn run(filter: &str) -> Result<()> {
    // With a test, so that the libraries have the features that `cargo test` has built them with.
    succeed(&mut cargo("build --quiet --locked --workspace --bins --test programs"))?;
    let names: Vec<String> =
        cases().into_iter().map(|(name, _)| name).filter(|name| name.contains(filter)).collect();
    ensure!(!names.is_empty(), "no case has {filter:?} in its name");
    if names.iter().any(|name| name.starts_with("gateway") || name.starts_with("identity")) {
        crate::peers::prepare()?;
    }
    crate::cases::run("interop-case", &names, AT_ONCE, Some("the median offset is"))
}

pub(crate) fn run_case(name: &str) -> Result<()> {
    let (_, case) =
        cases().into_iter().find(|(own, _)| own == name).context("there is no such case")?;
    lab::enter()?;
    // The nodes share one namespace, so each other's packets come from local addresses.
    for (setting, value) in [
        ("ipv4/conf/all/accept_local", "1"),
        ("ipv4/conf/all/rp_filter", "0"),
        ("ipv4/conf/default/rp_filter", "0"),
        ("ipv6/conf/default/accept_dad", "0"),
    ] {
        fs::write(format!("/proc/sys/net/{setting}"), value)?;
    }
    ip("link set lo up")?;
    println!("{}", case()?);
    Ok(())
}
