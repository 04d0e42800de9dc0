//! From ptp4l's options to our keys. ptp4l has no profiles, so the profile is the one whose election
//! and messages the options describe, and every key that differs from its defaults is written.

use anyhow::Result;
use toml::{Table, Value};
use vouchtime_auth::Role;
use vouchtime_clock::{Profile, Settings};
use vouchtime_daemon::Program;
use vouchtime_files::printable;
use vouchtime_wire::ClockIdentity;

use super::options::{are_alike, integer};
use super::reading::Reading;
use super::source::Source;

const TRANSPORTS: [(&str, &str); 3] = [("UDPv4", "udp4"), ("UDPv6", "udp6"), ("L2", "l2")];
const MECHANISMS: [(&str, &str); 2] = [("E2E", "e2e"), ("P2P", "p2p")];
/// The sockets of ptp4l 3 and 4, unless it is told of others.
const USUAL_SOCKETS: [&str; 4] =
    ["/var/run/ptp4l", "/var/run/ptp4lro", "/var/run/ptp/ptp4l", "/var/run/ptp/ptp4lro"];
const SLAVE: Program = Program::Clock(Role::Slave);
const TRANSPARENT: Program = Program::Clock(Role::TransparentClock);

struct Translation<'a> {
    source: &'a Source,
    from: Reading<'a>,
    program: Program,
    /// Each port's transport and delay mechanism.
    links: Vec<[&'static str; 2]>,
    to: Table,
}

/// The text of our configuration. `name` is that of the file, for its first line.
pub(super) fn translate(source: &Source, without: &[String], name: &str) -> Result<String> {
    let mut from = Reading::new(source, without);
    let program = program(&mut from, source.ports.len().max(1));
    let count = if source.ports.is_empty() {
        1 + usize::from(program == TRANSPARENT)
    } else {
        source.ports.len()
    };
    let link = |port| {
        [
            from.choice(Some(port), "network_transport", &TRANSPORTS),
            from.choice(Some(port), "delay_mechanism", &MECHANISMS),
        ]
    };
    let links = (0..count).map(link).collect();
    let mut own = Translation { source, from, program, links, to: Table::new() };
    own.to.insert("format".into(), 1.into());
    own.set("node", "role", program.as_str());
    own.set("security", "mode", "off");
    let usual = own.profile();
    own.network(&usual);
    own.election(&usual);
    own.ports();
    own.authentication();
    own.clock();
    own.management();
    let heading = format!(
        "Imported from {name}, for vouchtime-{program}. It is plain PTP: nothing is signed."
    );
    let comments = [heading].into_iter().chain(own.from.finish()?);
    Ok(comments.map(|line| wrapped(&printable(&line))).collect::<String>()
        + &toml::to_string(&own.to)?)
}

/// A comment, in lines that fit a terminal.
fn wrapped(text: &str) -> String {
    let mut lines = vec![String::from("#")];
    for word in text.split(' ') {
        match lines.last_mut().filter(|last| last.len() + word.len() < 100 || last.len() == 1) {
            Some(last) => *last += &format!(" {word}"),
            None => lines.push(format!("#   {word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// ptp4l's ordinary clock may be master or slave, as our boundary clock may with any number of ports.
fn program(from: &mut Reading<'_>, ports: usize) -> Program {
    let kinds = [("OC", None), ("BC", None), ("E2E_TC", Some("e2e")), ("P2P_TC", Some("p2p"))];
    if let Some(mechanism) = from.choice(None, "clock_type", &kinds) {
        let scope = from.shared("delay_mechanism");
        if from.choice(scope, "delay_mechanism", &MECHANISMS) != mechanism {
            from.refuse(None, "clock_type", "delay_mechanism must be the same");
        }
        return TRANSPARENT;
    }
    if from.flag(None, "clientOnly") || ports == 1 && !from.flag(None, "gmCapable") {
        return SLAVE;
    }
    let serves_only = (0..ports).all(|port| from.flag(Some(port), "serverOnly"));
    if serves_only { Program::Clock(Role::Grandmaster) } else { Program::BoundaryClock }
}

impl Translation<'_> {
    fn set(&mut self, table: &str, key: &str, value: impl Into<Value>) {
        if let Value::Table(table) = self.to.entry(table).or_insert(Table::new().into()) {
            table.insert(key.into(), value.into());
        }
    }

    /// Sets a key of `[ptp]`, unless it has that value anyway.
    fn vary<T: PartialEq + Into<Value>>(&mut self, key: &str, value: T, usual: T) {
        if value != usual {
            self.set("ptp", key, value);
        }
    }

    fn shared_flag(&mut self, option: &'static str) -> bool {
        let scope = self.from.shared(option);
        self.from.flag(scope, option)
    }

    fn shared_number(&mut self, option: &'static str, least: i64, most: i64) -> i64 {
        let scope = self.from.shared(option);
        self.from.number(scope, option, least..=most)
    }

    fn has(&self, transport_or_mechanism: &str) -> bool {
        self.links.iter().flatten().any(|own| *own == transport_or_mechanism)
    }

    fn may_serve(&self) -> bool {
        ![SLAVE, TRANSPARENT].contains(&self.program)
    }

    /// Returns the settings that it gives.
    fn profile(&mut self) -> Settings {
        let is_telecom = self.from.choice(
            None,
            "dataset_comparison",
            &[("ieee1588", false), ("G.8275.x", true)],
        );
        let scope = self.from.shared("transportSpecific");
        let is_gptp = self.from.choice(scope, "transportSpecific", &[("0", false), ("1", true)]);
        let editions = [
            ("none", None),
            ("2011", Some(Profile::Power2011)),
            ("2017", Some(Profile::Power2017)),
        ];
        let scope = self.from.shared("power_profile.version");
        let power = self.from.choice(scope, "power_profile.version", &editions);
        let telecom = is_telecom.then_some(if self.links[0][0] == "l2" {
            Profile::Telecom1
        } else {
            Profile::Telecom2
        });
        let asked = [
            ("transportSpecific", is_gptp.then_some(Profile::Gptp)),
            ("dataset_comparison", telecom),
            ("power_profile.version", power),
        ];
        let mut asked = asked.into_iter().filter_map(|(option, own)| Some((option, own?)));
        let profile = asked.next().map_or(Profile::Default, |own| own.1);
        asked.for_each(|(option, _)| {
            self.from.refuse(
                scope,
                option,
                &format!("the other options make it {profile}, and a node has one profile"),
            )
        });
        if self.shared_flag("follow_up_info") && !is_gptp {
            self.from.refuse(
                scope,
                "follow_up_info",
                "we send that TLV only under 802.1AS, which has transportSpecific 1",
            );
        }
        self.set("ptp", "profile", profile.as_str());
        let mut usual = Settings::new(Role::Slave, ClockIdentity::ALL.into(), Vec::new());
        usual.traces_path = self.program == Program::BoundaryClock && !is_telecom;
        profile.apply(&mut usual);
        if usual.vlan.is_some() {
            self.set("ptp", "vlan", "none");
        }
        if power.is_some() {
            let id = self.shared_number("power_profile.grandmasterID", 0, 0xffff);
            self.set("ptp", "grandmaster-id", id);
        }
        if is_gptp {
            let most = self.shared_number("neighborPropDelayThresh", 1, 500_000_000);
            self.set("security", "max-link-delay", format!("{most}ns"));
        }
        usual
    }

    fn network(&mut self, usual: &Settings) {
        let domain = self.from.number(None, "domainNumber", 0..=255);
        self.set("ptp", "domain", domain);
        self.set("ptp", "transport", self.links[0][0]);
        self.set("ptp", "delay-mechanism", self.links[0][1]);
        for (option, key) in [
            ("logSyncInterval", "log-sync-interval"),
            ("logAnnounceInterval", "log-announce-interval"),
        ] {
            let log = self.shared_number(option, -7, 4);
            self.set("ptp", key, log);
        }
        let delays = [("e2e", "logMinDelayReqInterval"), ("p2p", "logMinPdelayReqInterval")];
        let used = Vec::from_iter(delays.into_iter().filter(|own| self.has(own.0)));
        let logs = Vec::from_iter(used.iter().map(|own| self.shared_number(own.1, -7, 4)));
        if logs.iter().any(|own| *own != logs[0]) {
            self.from.refuse(
                Some(0),
                delays[1].1,
                "it differs from logMinDelayReqInterval, and here both mechanisms have one rate",
            );
        }
        self.set("ptp", "log-pdelay-interval", logs[0]);
        let has_udp = self.has("udp4") || self.has("udp6");
        if self.has("l2") {
            let groups = [("01:1B:19:00:00:00", false), ("01:80:C2:00:00:0E", true)];
            let scope = self.from.shared("ptp_dst_mac");
            let is_link_only =
                self.from.choice(scope, "ptp_dst_mac", &groups[..if has_udp { 1 } else { 2 }]);
            self.vary("link-only", is_link_only, usual.is_link_only);
        }
        if has_udp {
            let ttl = self.shared_number("udp_ttl", 1, 255);
            self.vary("multicast-ttl", ttl, 1);
            let [event, general] =
                ["dscp_event", "dscp_general"].map(|own| self.from.number(None, own, 0..=63));
            self.vary("dscp", event, 0);
            self.from.comments.extend((general != event).then(|| {
                format!("dscp_general {general} has no key: all our messages have ptp.dscp.")
            }));
        }
        if self.program != TRANSPARENT && self.has("e2e") {
            let is_hybrid = self.shared_flag("hybrid_e2e");
            self.vary("hybrid-e2e", is_hybrid, usual.is_hybrid);
        }
        if self.may_serve() {
            let [listens, is_quiet] =
                ["unicast_listen", "inhibit_multicast_service"].map(|own| self.shared_flag(own));
            if is_quiet && !listens {
                self.from.refuse(
                    Some(0),
                    "inhibit_multicast_service",
                    "without unicast_listen nobody could be served",
                );
            }
            self.vary("unicast-listen", listens, usual.grants_unicast);
            self.vary("multicast", !is_quiet, usual.serves_multicast);
        }
    }

    fn election(&mut self, usual: &Settings) {
        if self.program == TRANSPARENT {
            return;
        }
        let most = self.from.number(None, "maxStepsRemoved", 2..=255);
        self.vary("max-steps-removed", most, usual.max_steps_removed.into());
        let class = self.from.number(None, "clock_class_threshold", 6..=248);
        self.vary("max-clock-class", class, 248);
        if !self.may_serve() {
            return;
        }
        let [first, second] =
            ["priority1", "priority2"].map(|own| self.from.number(None, own, 0..=255));
        let is_capable = self.from.flag(None, "gmCapable");
        self.from.comments.extend((!is_capable).then(|| "gmCapable 0 has become priority1 255: it serves its own clock only where there is no other master.".into()));
        self.vary("priority1", if is_capable { first } else { 255 }, usual.priority1.into());
        self.vary("priority2", second, usual.priority2.into());
        let traces = self.shared_flag("path_trace_enabled");
        self.vary("path-trace", traces, usual.traces_path);
        if usual.profile.is_telecom() {
            let own = self.from.number(None, "G.8275.defaultDS.localPriority", 1..=255);
            self.vary("local-priority", own, usual.local_priority.into());
        }
    }

    fn ports(&mut self) {
        if self.source.ports.is_empty() {
            self.from.comments.push("It names no interface, so check those under [[port]].".into());
        }
        let ports = Vec::from_iter((0..self.links.len()).map(|index| self.port(index)));
        if ports.iter().any(|own| own.contains_key("masters")) {
            let asked = self.shared_number("unicast_req_duration", 10, i32::MAX.into());
            self.set("ptp", "unicast-duration", asked.min(1_000));
            self.from.comments.push(
                "A port with masters follows no others, and asks for at most 1000 s at a time."
                    .into(),
            );
        }
        for table in &self.source.tables {
            let id = table.options.get("table_id").map_or("", |own| &own.value);
            let is_used = (0..self.links.len())
                .any(|port| are_alike(self.from.text(Some(port), "unicast_master_table"), id));
            if !is_used {
                self.from
                    .comments
                    .push(format!("unicast_master_table {id} has no key: no port uses it."));
                continue;
            }
            for (option, entry) in table.options.iter().filter(|own| own.0 != "table_id") {
                match &**option {
                    "logQueryInterval" => self.from.comments.push(format!(
                        "{option} {} has no key: we ask each second until a master answers.",
                        entry.value
                    )),
                    "peer_address" => self.from.refuse_entry(
                        option,
                        Some(entry),
                        "we send peer delay only to its group, or to port.peer on layer 2",
                    ),
                    _ => self.from.refuse_entry(
                        option,
                        Some(entry),
                        "a table of masters has no such option",
                    ),
                }
            }
        }
        self.to.insert("port".into(), ports.into());
    }

    fn port(&mut self, index: usize) -> Table {
        let (scope, mut port) = (Some(index), Table::new());
        let interface =
            self.source.ports.get(index).map_or(format!("eth{index}"), |own| own.0.clone());
        port.insert("interface".into(), interface.into());
        for (kind, key) in ["transport", "delay-mechanism"].into_iter().enumerate() {
            let own = self.links[index][kind];
            port.extend((own != self.links[0][kind]).then(|| (key.into(), own.into())));
        }
        let corrections = [
            ("delayAsymmetry", "delay-asymmetry"),
            ("ingressLatency", "ingress-latency"),
            ("egressLatency", "egress-latency"),
        ];
        for (option, key) in corrections {
            let nanos = self.from.number(scope, option, -10_000_000..=10_000_000);
            port.extend((nanos != 0).then(|| (key.into(), format!("{nanos}ns").into())));
        }
        if self.may_serve() && self.from.flag(scope, "serverOnly") {
            port.insert("server-only".into(), true.into());
        }
        if are_alike(self.from.text(None, "dataset_comparison"), "G.8275.x") {
            let own = self.from.number(scope, "G.8275.portDS.localPriority", 1..=255);
            port.extend((own != 128).then(|| ("local-priority".into(), own.into())));
        }
        let id = self.from.number(scope, "unicast_master_table", 0..=i32::MAX.into());
        let (tables, transport) =
            (self.source.tables.iter(), self.from.text(scope, "network_transport"));
        match tables
            .rev()
            .find(|own| own.options.get("table_id").and_then(|own| integer(&own.value)) == Some(id))
        {
            _ if id == 0 => {}
            Some(table) if table.transports.iter().any(|own| !are_alike(own, transport)) => {
                self.from.refuse(
                    scope,
                    "unicast_master_table",
                    "it has a master of another network_transport than the port",
                )
            }
            Some(table) if !table.addresses.is_empty() => {
                drop(port.insert("masters".into(), table.addresses.clone().into()))
            }
            _ => {
                self.from.refuse(scope, "unicast_master_table", "no table of that id has a master")
            }
        }
        port
    }

    fn authentication(&mut self) {
        let spp = self.shared_number("spp", -1, 255);
        if spp < 0 {
            return;
        }
        let (key, file) = (
            self.shared_number("active_key_id", 1, u32::MAX.into()),
            self.from.text(None, "sa_file"),
        );
        self.set("ptp", "spp", spp);
        self.set("ptp", "active-key-id", key);
        match absolute(file) {
            Some(path) => self.set("ptp", "sa-file", path),
            None => self.from.refuse(Some(0), "spp", "it needs an sa_file"),
        }
    }

    fn clock(&mut self) {
        let is_hardware =
            self.from.choice(None, "time_stamping", &[("hardware", true), ("software", false)]);
        match is_hardware {
            true => self
                .from
                .comments
                .push("Timestamps are the NIC's if it has any, and otherwise the kernel's.".into()),
            false => self.set("clock", "timestamps", "software"),
        }
        let servos = [("pi", false), ("linreg", false), ("nullf", false), ("refclock_sock", true)];
        if self.from.flag(None, "free_running") {
            self.set("clock", "steer", "none");
        } else if self.from.choice(None, "clock_servo", &servos) {
            self.set("clock", "steer", "chrony");
            let socket = self.from.text(None, "refclock_sock_address");
            absolute(socket).into_iter().for_each(|own| self.set("clock", "chrony-socket", own));
        } else if [SLAVE, Program::BoundaryClock].contains(&self.program) {
            self.from.comments.push("Our own servo steers the system clock and every port's hardware clock, so phc2sys must not run beside it.".into());
            match self.from.text(None, "first_step_threshold").parse::<f64>() {
                Ok(0.00002) => {}
                // To ptp4l it means never.
                Ok(0.0) => {
                    self.from.comments.push("first_step_threshold 0 means never to step. A clock that is seconds off is then unsynchronised for hours: remove clock.step-threshold to have it stepped.".into());
                    self.set("clock", "step-threshold", "365d")
                }
                Ok(secs @ 1e-9..=31e6) => {
                    self.set("clock", "step-threshold", format!("{:.0}ns", secs * 1e9))
                }
                _ => {
                    self.from.refuse(None, "first_step_threshold", "expected seconds, up to a year")
                }
            }
        }
        if self.program != TRANSPARENT {
            let offset = self.from.number(None, "utc_offset", 0..=1_000);
            self.vary("utc-offset", offset, 37);
            absolute(self.from.text(None, "leapfile"))
                .into_iter()
                .for_each(|own| self.set("grandmaster", "leap-table", own));
        }
    }

    fn management(&mut self) {
        let sockets = ["uds_address", "uds_ro_address"].map(|own| self.from.text(None, own));
        let chosen =
            sockets.into_iter().filter(|own| !USUAL_SOCKETS.contains(own)).find_map(absolute);
        let place = chosen
            .as_ref()
            .map_or("state/management.sock beside this file", |_| "management.socket");
        self.from
            .comments
            .push(format!("There is one socket for `pmc -u -s`, which only reads: {place}."));
        if chosen.is_none() {
            let usual = if sockets[0].is_empty() { USUAL_SOCKETS[0] } else { sockets[0] };
            self.from.comments.push(format!("uds_address {usual} has no key, since the packaged daemon may not write there. For scripts that name no socket, set management.socket to it and run as root."));
        }
        chosen.into_iter().for_each(|own| self.set("management", "socket", own));
    }
}

/// ptp4l takes a path from the folder that it runs in, and we take one from that of the configuration.
fn absolute(path: &str) -> Option<String> {
    Some(std::path::absolute(path).ok()?.to_string_lossy().into())
}
