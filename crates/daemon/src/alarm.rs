//! The alarms of a clock's daemon, and what to do about each. There is one for each reason to
//! refuse a message, one for each of a clock's own conditions, and those that every daemon has.

use vouchtime_auth::Reason;
use vouchtime_service::alarm::{self, Common};

/// An alarm that is active.
pub type Alarm = alarm::Alarm<Kind>;

/// Which alarm it is. It is public only as a part of [`Alarm`]'s type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Refusal(Reason),
    Clock(Condition),
    Common(Common),
}

impl From<Condition> for Kind {
    fn from(condition: Condition) -> Self {
        Self::Clock(condition)
    }
}

impl From<Common> for Kind {
    fn from(condition: Common) -> Self {
        Self::Common(condition)
    }
}

impl alarm::Kind for Kind {
    fn all() -> impl Iterator<Item = Self> {
        let refusals = Reason::ALL.iter().copied().map(Self::Refusal);
        let own = Condition::ALL.iter().copied().map(Self::Clock);
        refusals.chain(own).chain(Common::ALL.iter().copied().map(Self::Common))
    }

    fn name_and_remedy(self) -> (&'static str, &'static str) {
        match self {
            Self::Refusal(reason) => (reason.as_str(), remedy(reason).unwrap_or(TAMPERING)),
            Self::Clock(condition) => (condition.as_str(), condition.remedy()),
            Self::Common(condition) => (condition.as_str(), condition.remedy()),
        }
    }
}

/// The usual remedy for an alarm of this name.
pub(crate) fn remedy_for(name: &str) -> Option<&'static str> {
    use alarm::Kind as _;
    Kind::all().map(Kind::name_and_remedy).find(|own| own.0 == name).map(|own| own.1)
}

const UPSTREAM: &str =
    "Run `vouchtime status` on each clock toward the grandmaster, the nearest first.";
const TAMPERING: &str = "Treat it as tampering: inspect what is blamed, and run `vouchtime audit` on this node's evidence.";

vouchtime_service::conditions! {
    /// What can be wrong with a clock, besides a refused message.
    #[non_exhaustive]
    pub enum Condition {
        NoTime => "no-time": "Check that the grandmaster and each transparent clock run, and that all have the same ptp.domain and ptp.vlan.",
        Holdover => "holdover": UPSTREAM,
        Unsynchronised => "unsynchronised": UPSTREAM,
        UnverifiedTime => "unverified-time": "Mend what the other alarms name, then set security.policy = \"enforce\".",
        MaxGuarantee => "max-guarantee": "Inspect what costs the most for a device that delays frames. If it is always so, survey the links, send Syncs and peer delay more often, or raise security.max-guarantee.",
        QuorumLost => "quorum-lost": "Give every grandmaster a source, a grandmaster.group of its own and the same security.bad-sources, and see that each runs.",
        Flood => "flood": "Find that station by its address in the switch, and unplug it or police its port. The address may be forged.",
        NotSteering => "not-steering": "Do as the message says, or set clock.steer = \"none\" to measure only.",
        PortDown => "port-down": "Check the cable and the interface's name. `vouchtime doctor` looks further.",
        LinkSilent => "link-silent": "Run `vouchtime status` on that neighbour. If it has `link-one-way`, mend the fibre, pair or filter from it to this port.",
        LinkOneWay => "link-one-way": "Mend the fibre, pair or filter from this port to that neighbour.",
        NoSync => "no-sync": UPSTREAM,
        MasterSilent => "master-silent":
            "Check that address, the route to it, any firewall for UDP ports 319 and 320, and that both ends have one ptp.domain. A plain master must grant unicast, and a signed one must have a UDP port and be of this site.",
        RedundancyLost => "redundancy-lost": "Mend that port's network now: one more fault stops the time.",
        Mtu => "mtu": "Raise the MTU at both ends of the link. 1500 is enough for every message.",
        CannotSend => "cannot-send": "Look for a filter or a full queue on that interface, and for another MTU at the far end.",
        NoTimestamps => "no-timestamps": "Run `vouchtime doctor`, or try clock.timestamps = \"software\".",
        ClockJumped => "clock-jumped": "Stop the other program that sets the clock. `vouchtime doctor` looks for it.",
        NotServing => "not-serving": "Stop the foreign grandmaster, or set grandmaster.take-over = true.",
        SourceLost => "source-lost": "Check the source: `chronyc tracking`, or the cable to the PTP clock or the receiver.",
        PulseUnnamed => "pulse-unnamed": "Keep the system clock within 0.4 s of UTC, by NTP or from the receiver's serial port. chronyd needs `rtcsync` to say that it does. If something else keeps it, set grandmaster.pps.trust-system-clock.",
        NoPulse => "no-pulse": "Do as the message says, and see this node's other alarms. `vouchtime doctor` looks at the pin.",
        NtsDisagrees => "nts-disagrees": "Suspect the grandmaster's source, such as a spoofed GNSS receiver. If other servers agree with us, suspect this one.",
        NtsUnreachable => "nts-unreachable": "Try `vouchtime nts query` with that server from this host.",
        NtsStopped => "nts-stopped": "Enrol new keys with `vouchtime site add`, and copy them here with the new certificate.",
        NtpWithheld => "ntp-withheld": "Restore the grandmaster's source. To serve time that has none, set ntp.local-stratum.",
        LeapTableExpired => "leap-table-expired": "Update tzdata, and restart the daemon.",
        NoClockBound => "no-clockbound": "Do as the message says. Until then programs read the status `unknown`.",
        EvidenceLost => "evidence-lost": "Make room on the disk, or set node.state to a writable folder.",
    }
}

/// `Reason` is non-exhaustive, so it takes a test to see that none is left out here.
fn remedy(reason: Reason) -> Option<&'static str> {
    use Reason::*;
    Some(match reason {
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
        DelayMechanism => "Give both ends the same ptp.delay-mechanism.",
        NoDelayResponse => {
            "Give both ends the same ptp.delay-mechanism. If they have it, the way to the master is dead."
        }
        NoAuthentication | BadAuthentication => "Give both ends the same sa-file, spp and key.",
        ForeignGrandmaster => {
            "Find that device. Stop it, move it to another domain, or make it grandmaster.source."
        }
        OverBudget => "Look for a device that floods the link, or lower the Sync rate.",
        UnknownSigner | WrongRole => {
            "Copy the site's current roster.toml to this node. If it has that, find the sender."
        }
        Revoked => "Stop or unplug the revoked node, and replace it or give it new keys.",
        OutOfDate => Common::KeyOutOfDate.remedy(),
        TooManyHops => "Shorten the chain, or use inline-bls.",
        UnsignedHop | UnvouchedLimit => {
            "Let that switch pass unicast PTP or link-local IPv6, so that the link can be measured across it. Failing that, set security.unsigned-hops = \"allow\" and see security.max-unvouched."
        }
        NeighbourNotAllowed | PathNotAllowed => {
            "Check the cabling against port.neighbours and security.allowed-paths."
        }
        NotNeighbour | NoPeerDelay => {
            "Run this release on the sender, and let any switch between pass unicast PTP or link-local IPv6."
        }
        SeveralPeers => "Leave one PTP device on the link, or give the port a peer.",
        SyncLate | BroadcastLate | LinkDelay => {
            "Inspect that link for a device that delays frames. If it is only slow, raise security.max-link-delay."
        }
        ProbeUnanswered | UnconfirmedSession => {
            "Run `vouchtime status` on each clock toward the grandmaster. If all are well, the path is slower than security.max-path-delay, or a switch drops Signaling, which security.probes = \"udp\" goes round."
        }
        ProbeContradiction | PeerDelayImpossible => {
            "Look for an oscillator that changes fast. If that is normal here, raise clock.wander on every node."
        }
        PortsDisagree => "Compare the two paths' shares: one has a delay that nobody measures.",
        PathsDisagree => {
            "Inspect the clocks that are blamed, and revoke the one that lies. If the links are surveyed, check the survey first."
        }
        SurveyContradicted => {
            "Compare that link's figure and unit in `vouchtime site survey` with `links` in `vouchtime status --json`. If the survey is right, look for a device that bypasses the cable."
        }
        RosterLag => Common::RosterBehind.remedy(),
        NoTicket => "Look for a device that injects PTP on that link. The time is not harmed.",
        Outvoted => {
            "Suspect that grandmaster's source, such as a spoofed GNSS receiver; or a stolen key, its own or a transparent clock's."
        }
        ClockClass => "Restore the grandmaster's source, or raise ptp.max-clock-class.",
        TimeJump => "Find out why the grandmaster's clock was stepped.",
        StepRefused => "Check the grandmaster's time. If it is right, restart this daemon.",
        MinorVersion => "Set `ptp_minor_version 0` in the sender's ptp4l.conf.",
        PeerDelayOverwritten => {
            "Use ptp.delay-mechanism = \"e2e\" at both ends, or run vouchtime on that neighbour. Until then the time is late by the link's delay."
        }
        NoStatement => "Check the second network to that clock, and its entry under [addresses].",
        NoFollowUp => {
            "Run `vouchtime status` on the sender. If it is well, look for a small MTU on the link: a Follow_Up is the longest message."
        }
        NoAnnounce | UnknownSession => UPSTREAM,
        NotElected => "Find out why the best master sends no Syncs, or stop it.",
        TooLate => {
            "Find out what keeps this daemon from running, such as swapping or a full processor."
        }
        ImpossibleDelay | ImpossibleRate | NoOrigin | TwoStepFlag => {
            "That device is broken: restart it, and ask its maker for new firmware."
        }
        UnclearLeap => "Wait: time is taken again a minute after midnight.",
        // A signature does not hold.
        BadSession | BadAnnounce | BadSync | BadSeal | BadAggregate => TAMPERING,
        BadPeerDelay | BadStatement | BadBroadcast | BadProbe => TAMPERING,
        // No honest clock sends this.
        Malformed | RepeatedSigner | WrongSealer | SyncMismatch | ConflictingFollowUp => TAMPERING,
        CorrectionAltered | CorrectionSum | CorrectionLimit => TAMPERING,
        // It is genuine, but it does not come when it was sent.
        Replayed | StaleSession | NonceMismatch | SyncEarly | OutsideBracket => TAMPERING,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_remedy_has_been_chosen_for_every_reason() {
        let lacking = Reason::ALL.iter().copied().filter(|reason| remedy(*reason).is_none());
        assert_eq!(Vec::from_iter(lacking), []);
    }

    #[test]
    fn no_two_kinds_of_alarm_share_a_name() {
        assert_eq!(BTreeSet::from_iter(Alarm::names()).len(), Alarm::names().count());
    }
}
