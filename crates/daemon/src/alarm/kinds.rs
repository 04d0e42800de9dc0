//! The names of alarms, and what to do about each.

use vouchtime_auth::Reason;

macro_rules! conditions {
    ($($variant:ident => $name:literal: $remedy:expr,)*) => {
        /// An alarm that is not a rejection. The names are stable.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Condition {
            $($variant,)*
        }

        vouchtime_auth::choice!(Condition { $($variant => $name,)* });

        impl Condition {
            pub(crate) fn remedy(self) -> &'static str {
                match self { $(Self::$variant => $remedy,)* }
            }
        }
    };
}

const RENEW: &str =
    "Run `vouchtime site renew` or `site rotate`, and copy the roster to every node.";
const UPSTREAM: &str = "See this node's other alarms, then run `vouchtime status` on each clock toward the grandmaster.";
const COPY_ROSTER: &str = "Copy the site's current roster.toml to this node.";

conditions! {
    NoTime => "no-time": "Check that the grandmaster and each transparent clock run, and that all have the same ptp.domain and ptp.vlan.",
    Holdover => "holdover": UPSTREAM,
    Unsynchronised => "unsynchronised": UPSTREAM,
    UnverifiedTime => "unverified-time": "Mend what the other alarms name, then set security.policy = \"enforce\".",
    NotSteering => "not-steering": "Do as the message says, or set clock.steer = \"none\" to measure only.",
    PortDown => "port-down": "Check the cable and the interface's name. `vouchtime doctor` looks further.",
    NoTimestamps => "no-timestamps": "Run `vouchtime doctor`, or try clock.timestamps = \"software\".",
    ClockJumped => "clock-jumped": "Stop the other program that sets the clock. `vouchtime doctor` looks for it.",
    NotServing => "not-serving": "Stop the foreign grandmaster, or set grandmaster.take-over = true.",
    SourceLost => "source-lost": "Check the source: `chronyc tracking`, or the cable to the PTP clock or the receiver.",
    PulseUnnamed => "pulse-unnamed": "Keep the system clock within 0.4 s of UTC, by NTP or from the receiver's serial port. chronyd needs `rtcsync` to say that it does. If something else keeps it, set grandmaster.pps.trust-system-clock.",
    NoPulse => "no-pulse": "Do as the message says, and see this node's other alarms. `vouchtime doctor` looks at the pin.",
    NtsDisagrees => "nts-disagrees": "Suspect the grandmaster's source, such as a spoofed GNSS receiver. If other servers agree with us, suspect this one.",
    NtsUnreachable => "nts-unreachable": "Try `vouchtime nts query` with that server from this host.",
    NtpWithheld => "ntp-withheld": "Restore the grandmaster's source. To serve time that has none, set ntp.local-stratum.",
    LeapTableExpired => "leap-table-expired": "Update tzdata, and restart the daemon.",
    KeyExpires90Days => "key-expires-in-90-days": RENEW,
    KeyExpires30Days => "key-expires-in-30-days": RENEW,
    KeyExpires7Days => "key-expires-in-7-days": RENEW,
    KeyOutOfDate => "key-out-of-date": "Check the grandmaster's date. If that is right, run `vouchtime site renew`, and copy the roster to every node.",
    KeyMissing => "key-missing": "Copy the new key file here, and with the package run `sudo systemctl reload vouchtime-ROLE`.",
    NotEnrolled => "not-enrolled": "Enrol new keys with `vouchtime site add` or `site rotate`, and copy them here.",
    RosterRefused => "roster-refused": COPY_ROSTER,
    RosterBehind => "roster-behind": COPY_ROSTER,
    EvidenceLost => "evidence-lost": "Make room on the disk, or set node.state to a writable folder.",
    ManyAlarms => "many-alarms": "Look for a device that floods the network. The evidence has its frames.",
}

pub(super) fn remedy(reason: Reason) -> &'static str {
    use Reason::*;
    match reason {
        UnknownVersion => "Run the same release of vouchtime on every node.",
        Unsigned => {
            "Run vouchtime in a signed mode on the sender, and check that no switch between strips TLVs."
        }
        OtherSite => {
            "Give both ends folders of the same site, or the other site its own ptp.domain."
        }
        WrongVlan => "Give every node the same ptp.vlan.",
        WrongMode => "Give every node the same security.mode.",
        WrongDomain => "Give every node the same ptp.profile and ptp.domain.",
        DelayMechanism | NoDelayResponse => "Give both ends the same ptp.delay-mechanism.",
        NoAuthentication | BadAuthentication => "Give both ends the same sa-file, spp and key.",
        ForeignGrandmaster => {
            "Find that device. Stop it, move it to another domain, or make it grandmaster.source."
        }
        OverBudget => "Look for a device that floods the link, or lower the Sync rate.",
        UnknownSigner | WrongRole => {
            "Copy the site's current roster.toml to this node. If it has that, find the sender."
        }
        Revoked => "Replace the revoked node, or give it new keys.",
        OutOfDate => Condition::KeyOutOfDate.remedy(),
        TooManyHops => "Shorten the chain, or use inline-bls.",
        UnsignedHop | UnvouchedLimit => {
            "If such a switch belongs there, set security.unsigned-hops = \"allow\" and see security.max-unvouched."
        }
        NeighbourNotAllowed | PathNotAllowed => {
            "Check the cabling against port.neighbours and security.allowed-paths."
        }
        NotNeighbour | NoPeerDelay => {
            "Ordinary switches drop peer delay: cable the clocks directly, or use `site init --chain`."
        }
        SeveralPeers => "Leave one PTP device on the link, or give the port a peer.",
        SyncLate | BroadcastLate | LinkDelay => {
            "Inspect that link for a device that delays frames. If it is only slow, raise security.max-link-delay."
        }
        ProbeUnanswered | UnconfirmedSession => {
            "If a switch drops Signaling, set security.probes = \"udp\". If the path is slow, raise security.max-path-delay."
        }
        ProbeContradiction | PeerDelayImpossible => {
            "Look for an oscillator that changes fast. If that is normal here, raise clock.wander on every node."
        }
        PortsDisagree => "Compare the two paths' shares: one has a delay that nobody measures.",
        ClockClass => "Restore the grandmaster's source, or raise ptp.max-clock-class.",
        TimeJump => "Find out why the grandmaster's clock was stepped.",
        StepRefused => "Check the grandmaster's time. If it is right, restart this daemon.",
        MinorVersion => "Set `ptp_minor_version 0` in the sender's ptp4l.conf.",
        PeerDelayOverwritten => {
            "Use ptp.delay-mechanism = \"e2e\" at both ends, or run vouchtime on that neighbour. Until then the time is late by the link's delay."
        }
        NoStatement => "Check the second network to that clock, and its entry under [addresses].",
        NoFollowUp | NoAnnounce | UnknownSession => UPSTREAM,
        _ => {
            "Treat it as tampering: inspect what is blamed, and run `vouchtime audit` on this node's evidence."
        }
    }
}
