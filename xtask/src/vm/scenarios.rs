//! The scenarios. Each runs on every kind of NIC, with default settings but for what it is about.

use super::scenario::Check::*;
use super::scenario::{Nic, Scenario};
use super::signs::PASSED;

const PAIR: &str = "node gm p0; node slave p1; begin";
const FROM_PTP4L: &str = "node ref p0; node slave p1; begin; reference";
const CHAIN: &str = "node gm p0; node tc p1 p2; node slave p3; begin; gm -i p0; tc -i p1 -i p2";
const BEHIND_PTP4L: &str = "node ref p0; node gm p1 p2; node slave p3; begin; reference
gm -i p2 --set grandmaster.source=ptp --set grandmaster.ptp.interface=p1 --set grandmaster.ptp.delay-mechanism=$DELAY";
const SWITCH: &str = "node gm p0; node tc p2; node slave p4; node switch p1 p3 p5
ip_on switch link add br0 up type bridge; for p in p1 p3 p5; do ip_on switch link set $p master br0; done; begin";

/// How far apart two hardware clocks may be with no other clock between them, in ns.
const DIRECT: i64 = 100;
/// How far a time may be off that has passed a Linux bridge or has software timestamps.
const SOFTWARE: i64 = 100_000;
/// What the loss of a link raises. Probes go on until the last Announce has timed out.
const LINK_ALARMS: [&str; 5] =
    ["port-down", "holdover", "no-time", "probe-unanswered", "max-guarantee"];

pub(super) fn all(nic: Nic) -> Vec<Scenario> {
    [ordinary, onward, with_ptp4l, links, steps, timestamps, calibration, pulses, host, macsec]
        .into_iter()
        .flat_map(|group: fn(Nic) -> Vec<Scenario>| group(nic))
        .collect()
}

impl Scenario {
    /// The guest has one system clock, so a slave whose source that is may steer only its PHC.
    fn without_system(self) -> Self {
        self.standing("not-steering")
    }

    /// The PHC of `slave` at `port` follows a grandmaster that serves the system clock on p0.
    fn signed(self, port: &'static str) -> Self {
        let limit = self.nic.carrying_error();
        self.without_system()
            .agree(port, "system", limit)
            .check(Bounds { node: "slave", clock: port, port, served: "p0" })
            .check(Serves { port: "p0", reference: "system", limit: limit.max(10_000) })
    }

    /// A plain slave at p1 brings its PHC and the system clock to ptp4l's.
    fn plain_with_system(self) -> Self {
        let limit = self.nic.carrying_error();
        self.agree("p1", "p0", DIRECT).agree("system", "p0", limit)
    }
}

fn ordinary(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: String| Scenario::new(name, about, nic, &script);
    vec![
        new("signed", "a signed grandmaster and slave", format!("{PAIR}; gm -i p0; phc_slave -i p1"))
            .signed("p1")
            .check(RareReads(&["p0"]))
            .check(RareReads(&["p1"])),
        new(
            "measure",
            "the same, steering nothing: both have one system clock, so the offset is the error",
            format!("{PAIR}; gm -i p0; slave -i p1 --set clock.steer=none"),
        )
        .check(Offsets(nic.carrying_error()))
        .check(SampleBounds),
        new("tc", "a signed transparent clock with two PHCs", format!("{CHAIN}; phc_slave -i p3"))
            .signed("p3")
            .check(RareReads(&["p1", "p2"])),
        new(
            "switch",
            "the layout of docs/pi.md: three nodes with one port each, on a Linux bridge",
            format!(
                "site --chain --grandmaster gm --transparent-clock tc --slave slave
                {SWITCH}; gm -i p0; tc -i p2; phc_slave -i p4"
            ),
        )
        .without_system()
        .agree("p4", "system", SOFTWARE)
        .check(Bounds { node: "slave", clock: "p4", port: "p4", served: "p0" }),
        new(
            "two-slaves",
            "a grandmaster with two ports on one NIC",
            format!(
                "site --grandmaster gm --slave slave --slave other
                {}
                M=02:00:00:00:01:0
                gm --set port.0.interface=p0 --set port.0.peer=${{M}}4 --set port.1.interface=p0 --set port.1.peer=${{M}}2
                phc_slave --set port.0.interface=p4 --set port.0.peer=${{M}}0
                phc_only other --set port.0.interface=p2 --set port.0.peer=${{M}}0",
                SWITCH.replace("node tc", "node other")
            ),
        )
        .without_system()
        .agree("p4", "system", SOFTWARE)
        .agree("p2", "system", SOFTWARE)
        .check(NeverSays("gm", "never came")),
        new(
            "vlan",
            "signed, with the tag of C37.238-2011",
            format!("{PAIR}; P=ptp.profile=c37.238-2011; gm -i p0 --set $P; phc_slave -i p1 --set $P"),
        )
        .signed("p1"),
        new(
            "vlan-5",
            "signed, in a VLAN that the NICs have not been told of",
            format!("{PAIR}; gm -i p0 --set ptp.vlan=5; phc_slave -i p1 --set ptp.vlan=5"),
        )
        .signed("p1"),
    ]
}

/// Boundary clocks, and the exchange that crosses routers.
fn onward(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: &str| Scenario::new(name, about, nic, script).without_system();
    let sites = "site --grandmaster gm --boundary-clock tc
        vouchtime site init /tmp/next --upstream /tmp/site/tc --slave slave > /log/next; ln -s /tmp/next/slave /tmp/site/slave
        node gm p0; node tc p1 p2; node slave p3; begin; gm -i p0; phc_boundary -i p1 -i p2; phc_slave -i p3";
    let signed = |name, about| {
        new(name, about, sites).agree("p3", "system", 2 * nic.carrying_error()).check(Bounds {
            node: "slave",
            clock: "p3",
            port: "p3",
            served: "p2",
        })
    };
    vec![
signed("boundary", "a signed boundary clock with two PHCs").steady([60.0..=80.0]),
signed("boundary-upset", "the same, whose upstream cable is pulled, and whose PHCs phc_ctl steps")
.upset_by(&["act cable 0 0; sleep 8; act cable 0 1".into(), "act on tc phc_ctl -q p1 -- adj 5".into(), "act on tc phc_ctl -q p2 -- adj -0.0005".into()])
.steady([63.0..=69.5, 98.0..=104.5, 133.0..=139.5])
.passing(&LINK_ALARMS)
// A foreign step and our own that undoes it are two seams, and the slave may miss the first epoch.
.passing(&["clock-jumped", "source-lost", "not-neighbour"]),
new(
"boundary-plain",
"a plain one with two PHCs, between two ptp4l",
"site --grandmaster gm --boundary-clock tc; node ref p0; node tc p1 p2; node slave p3; begin; reference
            phc_boundary -i p1 -i p2 $PLAIN; ptp slave -i p3 -s",
)
.steady([60.0..=80.0])
.without_system()
.agree("p1", "p0", DIRECT)
.agree("p3", "p0", nic.carrying_error()),
// The rig learns the served time from Follow_Ups, so the grandmaster has a port for those too.
new("routed", "signed time by unicast UDP", &format!("{PAIR}; gm --set port.0.interface=p0 --set port.1.interface=p0 --set port.1.transport=udp4
            phc_slave -i p1 --set port.0.masters=192.0.2.1"))
.signed("p1")
.passing(&["master-silent"])
.agree("p1", "served on p0", DIRECT),
]
}

fn with_ptp4l(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: String| Scenario::new(name, about, nic, &script);
    let peer_delay = new(
        "peer-delay",
        "a plain slave of ptp4l, whose answers to peer delay a CM4's PHY spoils",
        format!("delay p2p; {FROM_PTP4L}; phc_slave -i p1 $PLAIN"),
    )
    .without_system();
    let minor_version = new(
        "minor-version",
        "a plain slave of a master with minorVersionPTP 1, which a CM4's PHY does not know",
        format!("rig minor_1 1; {FROM_PTP4L}; phc_slave -i p1 $PLAIN; at 12"),
    )
    .without_system();
    vec![
        new(
            "beside-ptp4l",
            "our slave and ptp4l's, each behind a ptp4l master",
            format!(
                "node tc p2; node other p3; {FROM_PTP4L}; phc_slave -i p1 $PLAIN
                on tc phc_ctl -q p2 -- set adj 37.25 > /dev/null; ptp tc -i p2 --masterOnly 1; ptp other -i p3 -s"
            ),
        )
        .steady([60.0..=150.0])
        .without_system()
        .check(NoWorse(["p1", "p0", "p3", "p2"])),
        new(
            "to-ptp4l",
            "ptp4l as a plain slave, with peer delay",
            format!("delay p2p; {PAIR}; gm -i p0 $PLAIN; ptp slave -i p1 -s"),
        )
        .steady([50.0..=70.0])
        .check(Agree { clock: "p1", reference: "served on p0", offset: 0, limit: DIRECT }),
        if nic.is_phy() {
            // The cable is all that is left out.
            peer_delay
                .check(Agree { clock: "p1", reference: "p0", offset: -500, limit: DIRECT })
                .standing("peer-delay-overwritten")
                .says("slave", "peer-delay-overwritten")
        } else {
            peer_delay.agree("p1", "p0", DIRECT)
        },
        if nic.is_phy() {
            minor_version.steady([]).passing(&["minor-version"]).says("slave", "ptp_minor_version 0")
        } else {
            minor_version.agree("p1", "p0", DIRECT)
        },
        new(
            "udp",
            "a plain slave of ptp4l over UDP",
            format!("TRANSPORT=-4; {FROM_PTP4L}; phc_slave -i p1 $PLAIN --set ptp.transport=udp4"),
        )
        .without_system()
        .agree("p1", "p0", DIRECT),
        new(
            "udp-old-kernel",
            "our own two over UDP, where the kernel numbers only software timestamps",
            format!(
                "rig old_udp 1; {PAIR}; U='--set ptp.transport=udp4'; gm -i p0 $PLAIN $U; phc_slave -i p1 $PLAIN $U"
            ),
        )
        .without_system()
        .agree("p1", "served on p0", DIRECT),
        new(
            "tc-plain",
            "a plain transparent clock between two ptp4l",
            "node ref p0; node tc p1 p2; node slave p3; begin; reference
            tc -i p1 -i p2 $PLAIN; ptp slave -i p3 -s"
                .into(),
        )
        .steady([50.0..=70.0])
        .agree("p3", "p0", nic.carrying_error()),
        new(
            "system-only",
            "a plain slave steers the system clock, and leaves its PHC alone",
            format!("{FROM_PTP4L}; slave -i p1 $PLAIN --set clock.steer=system"),
        )
        .agree("system", "p0", nic.carrying_error()),
        new("system", "it steers both", format!("{FROM_PTP4L}; slave -i p1 $PLAIN")).plain_with_system(),
        new(
            "system-signed",
            "a signed slave does, behind a grandmaster whose source is ptp4l",
            format!("{BEHIND_PTP4L}; slave -i p3"),
        )
        .steady([60.0..=80.0])
        // ptp4l runs free, and says so.
        .standing("source-lost")
        .agree("p3", "p0", nic.carrying_error())
        .agree("system", "p0", nic.carrying_error())
        .check(Bounds { node: "slave", clock: "p3", port: "p3", served: "p2" }),
    ]
}

fn links(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: String, (host, port): (&str, &str)| {
        let events = [
            "act cable 0 0; sleep 8; act cable 0 1".into(),
            format!("act link {host} {port} down; sleep 8; act link {host} {port} up"),
            format!("act link {host} {port} down; act link {host} {port} up"),
        ];
        Scenario::new(name, about, nic, &script)
            .upset_by(&events)
            .passing(&LINK_ALARMS)
            .check(NeverSays("slave", "unsynchronised"))
    };
    let pair = format!("{PAIR}; gm -i p0; phc_slave -i p1");
    vec![
        new(
            "link",
            "a signed slave's cable is pulled, and its interface goes down for long and for short",
            pair.clone(),
            ("slave", "p1"),
        )
        .signed("p1"),
        new(
            "link-system",
            "the same for a plain slave that steers the system clock too",
            // ptp4l would not find the new clock of a Pi 5, so only our end goes down.
            format!("{FROM_PTP4L}; slave -i p1 $PLAIN"),
            ("slave", "p1"),
        )
        .plain_with_system()
        .check(Holds { clock: "system", reference: "p0", limit: nic.carrying_error().max(5_000) }),
        new("link-gm", "the same for a grandmaster", pair, ("gm", "p0")).signed("p1"),
        new(
            "link-tc",
            "the same for a transparent clock's first port",
            format!("{CHAIN}; phc_slave -i p3"),
            ("tc", "p1"),
        )
        .signed("p3"),
        Scenario::new(
            "bond",
            "a slave on a bond, whose active port loses its cable",
            nic,
            "node gm p0 p2; node slave p1 p3; ip_on slave link add bond type bond mode active-backup miimon 100
            for p in p1 p3; do link slave $p down; ip_on slave link set $p master bond; sleep 3; done
            link slave bond up; begin; gm -i p0 -i p2; phc_slave -i bond",
        )
        .upset_by(&["act cable 0 0".into()])
        .steady([63.0..=70.0])
        .without_system()
        .passing(&LINK_ALARMS)
        .standing("port-down")
        .agree("p3", "system", nic.carrying_error())
        .check(NeverSays("slave", r#""timestamps":"software""#)),
    ]
}

fn steps(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: String, (host, port): (&'static str, &str)| {
        let events = ["adj 5", "adj -0.0005", "adj 0.00001", "freq 50000"]
            .map(|what| format!("act on {host} phc_ctl -q {port} -- {what}"));
        Scenario::new(name, about, nic, &script)
            .upset_by(&events)
            // A jump of milliseconds rightly widens the guarantee until it has been measured.
            .passing(&["clock-jumped", "max-guarantee"])
            .says(host, "Something else has stepped /dev/ptp")
            .says(host, "Something else has changed the frequency of /dev/ptp")
    };
    let pair = format!("{PAIR}; gm -i p0; phc_slave -i p1");
    vec![
        new("step", "phc_ctl steps and slews a signed slave's PHC", pair.clone(), ("slave", "p1"))
            .signed("p1"),
        new(
            "step-system",
            "the same for a plain slave that steers the system clock too",
            format!("{FROM_PTP4L}; slave -i p1 $PLAIN"),
            ("slave", "p1"),
        )
        .plain_with_system()
        .check(Holds {
            clock: "system",
            reference: "p0",
            limit: nic.carrying_error().max(5_000),
        }),
        new("step-gm", "the same for a grandmaster", pair, ("gm", "p0")).signed("p1"),
        new(
            "step-tc",
            "the same for a transparent clock's second PHC",
            format!("{CHAIN}; phc_slave -i p3"),
            ("tc", "p2"),
        )
        .signed("p3"),
    ]
}

fn timestamps(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, fault: &str, why| {
        let script = format!("rig {fault} 2; {PAIR}; gm -i p0; slave -i p1 --set clock.steer=none");
        Scenario::new(name, about, nic, &script)
            // Hardware is tried again 10 s after the first failure, and 60 s after the second.
            .steady([45.0..=60.0])
            .in_software("p1")
            .passing(&["no-timestamps", "no-peer-delay", "no-time", "holdover"])
            .says("slave", why)
            .check(Offsets(SOFTWARE))
            .check(SampleBounds)
    };
    vec![
        new(
            "rx-missing",
            "a slave's NIC takes no receive timestamps",
            "rx_missing",
            "gives no receive timestamps",
        ),
        new("rx-foreign", "they are from another clock", "rx_foreign", "are not from /dev/ptp"),
        new(
            "tx-missing",
            "it takes no transmit timestamps",
            "tx_missing",
            "gives no transmit timestamps",
        ),
        Scenario::new(
            "software",
            "software timestamps are asked for, and another program has left the hardware's on",
            nic,
            &format!(
                "{PAIR}; on slave timeout 2 ptp4l -H -2 -s -i p1 -q --uds_address /tmp/left
                gm -i p0; slave -i p1 --set clock.steer=none --set clock.timestamps=software"
            ),
        )
        .in_software("p1")
        .check(Offsets(SOFTWARE)),
    ]
}

/// The rig's cables are even and its timestamps exact, so a calibration shows as an error.
fn calibration(nic: Nic) -> Vec<Scenario> {
    const KEYS: &str = "--set port.delay-asymmetry=200ns --set port.ingress-latency=300ns --set port.egress-latency=100ns";
    let shifted = |clock, reference| Agree { clock, reference, offset: 300, limit: 30 };
    vec![
        Scenario::new(
            "calibrated",
            "a signed slave's port is calibrated",
            nic,
            &format!("{PAIR}; gm -i p0; phc_slave -i p1 {KEYS}"),
        )
        .without_system()
        .check(shifted("p1", "served on p0"))
        .check(Bounds { node: "slave", clock: "p1", port: "p1", served: "p0" }),
        Scenario::new(
            "calibrated-plain",
            "a plain one is, and so is ptp4l's, with the same numbers",
            nic,
            &format!(
                "node tc p2; node other p3; {FROM_PTP4L}; phc_slave -i p1 $PLAIN {KEYS}
                on tc phc_ctl -q p2 -- set adj 37.25 > /dev/null; ptp tc -i p2 --masterOnly 1
                ptp other -i p3 -s --delayAsymmetry 200 --ingressLatency 300 --egressLatency 100"
            ),
        )
        .steady([55.0..=70.0])
        .without_system()
        .check(shifted("p1", "p0"))
        .check(shifted("p3", "p2")),
    ]
}

fn pulses(nic: Nic) -> Vec<Scenario> {
    let source = |keys| {
        format!(
            "rig pulse_ns 400; {PAIR}; G='--set grandmaster'
            gm -i p0 $G.source=pps $G.pps.cable-delay=400ns {keys}; phc_slave -i p1"
        )
    };
    let unkept = Scenario::new(
        "pps-unkept",
        "the same, where nothing vouches for the system clock that names the seconds",
        nic,
        &source(""),
    );
    // The guest's system clock is right, though no time daemon says so.
    let source = source("$G.pps.trust-system-clock=true");
    let output = format!(
        "{PAIR}; gm -i p0; phc_slave -i p1 --set pps-output.enabled=true --set pps-output.limit=5us"
    );
    let source = |name, about| Scenario::new(name, about, nic, &source).without_system();
    let output = Scenario::new(
        "pps-output",
        "a slave puts out a pulse a second, but not while its grandmaster is silent, nor once it is killed",
        nic,
        &output,
    )
    .without_system();
    let faults = "the receiver's pulses stop and return, and then stray ones come between them";
    let (steady, upset) = (
        source("pps", "a grandmaster's source is a GNSS receiver's pulse"),
        source("pps-faults", faults),
    );
    if nic == Nic::Pi5 {
        let refused = |scenario: Scenario, host| {
            scenario.steady([50.0..=55.0]).standing("no-pulse").says(host, "has no pin")
        };
        return vec![
            refused(steady, "gm").standing("source-lost").passing(&["no-time"]),
            refused(upset, "gm").standing("source-lost").passing(&["no-time"]),
            refused(unkept.without_system(), "gm").standing("source-lost").passing(&["no-time"]),
            refused(output, "slave"),
        ];
    }
    let from_pulses = |scenario: Scenario| {
        scenario
            .agree("p1", "gnss", DIRECT)
            .check(SourceError { port: "p0" })
            .check(Bounds { node: "slave", clock: "p1", port: "p1", served: "p0" })
            .says("gm", r#""clock_class":6,"#)
    };
    let silence = "act killall -KILL vouchtime-grandmaster; sleep 15; gm -i p0";
    let kill = "for p in $(pidof vouchtime-slave); do
        grep -q slave /proc/$p/comm && act kill -KILL $p; done; at 76";
    vec![
        from_pulses(steady)
            .check(RareReads(&["p0"]))
            .check(NeverSays("gm", r#""clock_class":7,"#))
            .check(NeverSays("slave", r#""clock_class":52,"#)),
        unkept
            .without_system()
            .standing("pulse-unnamed")
            .standing("source-lost")
            .agree("p1", "gnss", DIRECT)
            .says("gm", "pulse-unnamed")
            .check(NeverSays("gm", r#""clock_class":6,"#)),
        from_pulses(upset)
            .upset_by(&[
                "act rig pulses 0; sleep 6; act rig pulses 1".into(),
                "act rig strays 1".into(),
                "act on gm phc_ctl -q p0 -- adj 0.3".into(),
            ])
            .passing(&["source-lost", "clock-jumped", "max-guarantee"])
            .says("gm", "source-lost"),
        output
            .upset_by(&[silence.into(), kill.into()])
            .steady([28.0..=34.5, 63.0..=69.5])
            .passing(&["holdover", "probe-unanswered", "no-pulse", "no-time", "link-silent"])
            .check(Pulses {
                port: "p1",
                served: "p0",
                limit: 5_000,
                silent: &[44.0..=50.0, 71.5..=76.0],
            }),
    ]
}

fn host(nic: Nic) -> Vec<Scenario> {
    let new = |name, about, script: &str| Scenario::new(name, about, nic, script).steady([]);
    let doctor_of_gm = "vouchtime doctor --config /tmp/site/gm/node.toml -i p0";
    let doctor =
        new("doctor", "vouchtime doctor", &format!("{PAIR}; start gm.doctor {doctor_of_gm}; at 3"))
            .says("gm.doctor", "has hardware timestamps")
            .says("gm.doctor", "EXITED 0");
    let quirk = "writes its own time";
    let pins = new(
        "doctor-pps",
        "the same for a grandmaster whose source is a pulse",
        &format!("{PAIR}; start gm.doctor {doctor_of_gm} --set grandmaster.source=pps; at 3"),
    )
    .says("gm.doctor", if nic == Nic::Pi5 { "no clock with a pin" } else { "can capture a pulse" });
    vec![
        doctor.check(if nic.is_phy() { Says("gm.doctor", quirk) } else { NeverSays("gm.doctor", quirk) }),
        pins,
        new(
            "confined",
            "a daemon that runs as root is led to open a device that is no PHC",
            &format!("{PAIR}; gm -i p0; at 3; ln -sf /dev/zero /tmp/site/gm/roster.toml; at 8"),
        )
        .passing(&["roster-refused"])
        .says("gm", r#""timestamps":"hardware""#)
        .says("gm", "may not read"),
        new(
            "kernel",
            "the system clock through a leap second, an 802.1Q device, and Intel's driver on QEMU's NIC",
            "insmod /modules/e1000e.ko; begin; xtask vm-guest 2>&1 | stamp > /log/other.checks",
        )
        .says("other.checks", PASSED),
    ]
}

/// The hardware clocks play no part in these.
fn macsec(nic: Nic) -> Vec<Scenario> {
    let cases = [
        (
            "mka-we-serve",
            "our gateway is key server to wpa_supplicant and the kernel's MACsec",
            "mka 200 0 16",
        ),
        ("mka-it-serves", "wpa_supplicant is key server to our gateway", "mka 10 0 16"),
        (
            "mka-we-serve-256",
            "we serve, with integrity only and a CAK of 256 bits",
            "mka 200 1 32 --set macsec.protection=integrity",
        ),
        (
            "mka-it-serves-256",
            "wpa_supplicant serves, likewise",
            "mka 10 1 32 --set macsec.protection=integrity",
        ),
    ];
    let scenario = |(name, about, script)| {
        Scenario::new(name, about, nic, script).steady([]).says("other.checks", PASSED)
    };
    cases.into_iter().filter(|_| nic == Nic::Mac).map(scenario).collect()
}
