//! A node's state, whatever its role, and what follows from that alone: whether the node does its
//! job, which alarm explains it if not, and the quality codes of a substation.

use vouchtime_auth::Role;
use vouchtime_clock::{PortState, State as Servo};
use vouchtime_service::alarm::Common;

use super::refusals::is_absence;
use crate::alarm::{Alarm, Condition, Kind};

vouchtime_files::choices! {
    pub(crate) enum State {
        /// In any role, before there is time to use or to pass on.
        Listening => "listening",
        Locking => "locking",
        Locked => "locked",
        Holdover => "holdover",
        Unsynchronised => "unsynchronised",
        /// A grandmaster with a port that serves, or a plain boundary clock that has no master.
        Serving => "serving",
        /// A grandmaster that leaves the serving to a better one.
        Standby => "standby",
        /// A transparent clock through which time passes.
        Forwarding => "forwarding",
    }
}

impl State {
    /// The one place where the state is decided. `servo` is that of a node which follows another,
    /// and `forwards` says that a Follow_Up has left lately.
    pub(super) fn of(
        (role, is_boundary): (Role, bool),
        servo: Option<Servo>,
        ports: &[PortState],
        forwards: bool,
    ) -> Self {
        let follows =
            ports.iter().any(|own| matches!(own, PortState::Slave | PortState::Uncalibrated));
        match (servo, role) {
            (Some(Servo::Listening | Servo::Unsynchronised), _)
                if is_boundary && !follows && ports.contains(&PortState::Master) =>
            {
                Self::Serving
            }
            (Some(Servo::Listening), _) => Self::Listening,
            (Some(Servo::Locking), _) => Self::Locking,
            (Some(Servo::Locked), _) => Self::Locked,
            (Some(Servo::Holdover), _) => Self::Holdover,
            (Some(Servo::Unsynchronised), _) => Self::Unsynchronised,
            (None, Role::Grandmaster) if ports.contains(&PortState::Master) => Self::Serving,
            (None, Role::Grandmaster) if ports.contains(&PortState::Passive) => Self::Standby,
            (None, Role::TransparentClock) if forwards => Self::Forwarding,
            (None, _) => Self::Listening,
        }
    }

    /// What keeps the node from its job, as far as its state alone tells.
    pub(super) fn shortfall(self, role: Role) -> Option<Alarm> {
        use Condition::{Holdover, NoTime, Unsynchronised};
        let is_grandmaster = role == Role::Grandmaster;
        let (condition, message) = match self {
            Self::Serving if !is_grandmaster => (
                NoTime,
                "No better master is heard, so it serves its own clock, which nothing vouches for.",
            ),
            Self::Locked | Self::Serving | Self::Standby | Self::Forwarding => return None,
            Self::Holdover => {
                (Holdover, "The clock runs on from its last lock, and its error grows.")
            }
            Self::Unsynchronised => {
                (Unsynchronised, "The clock may be wrong by more than security.max-error.")
            }
            Self::Locking => (NoTime, "Time is coming, and the clock is not yet brought to it."),
            Self::Listening if is_grandmaster => {
                (NoTime, "No port serves yet: each listens first.")
            }
            Self::Listening => (NoTime, "No grandmaster's time is coming."),
        };
        let mut alarm = Alarm::new(condition, "", message);
        if is_grandmaster || self == Self::Locking {
            alarm.remedy = "Wait a few seconds.".into();
        }
        Some(alarm)
    }

    /// Whether the node's clock keeps the grandmaster's time.
    pub(super) fn is_in_step(self) -> bool {
        match self {
            Self::Locked | Self::Holdover => true,
            Self::Listening | Self::Locking | Self::Unsynchronised => false,
            Self::Serving | Self::Standby | Self::Forwarding => false,
        }
    }
}

/// The alarm that best explains a lack of time.
pub(super) fn cause(alarms: &[Alarm]) -> Option<&Alarm> {
    let rank = |alarm: &Alarm| match alarm.kind()? {
        Kind::Clock(Condition::NotServing | Condition::NoTimestamps) => Some(0),
        Kind::Common(Common::KeyOutOfDate) => Some(0),
        // What merely fails to come is mostly a consequence of something else.
        Kind::Refusal(reason) if is_absence(reason) => Some(3),
        Kind::Refusal(_) | Kind::Clock(Condition::Mtu) => Some(1),
        Kind::Clock(Condition::LinkOneWay | Condition::NoSync | Condition::CannotSend) => Some(2),
        Kind::Clock(Condition::LinkSilent | Condition::MasterSilent) => Some(4),
        Kind::Clock(Condition::PortDown) => Some(5),
        Kind::Clock(_) | Kind::Common(_) => None,
    };
    alarms.iter().filter(|alarm| rank(alarm).is_some()).min_by_key(|alarm| rank(alarm))
}

/// IEEE C37.118's PMU time quality, for an error against UTC: 1 is under 100 ns, and so by decades.
pub(super) fn pmu_time_quality(error_ns: Option<i64>) -> u8 {
    (1..=6)
        .find(|code| error_ns.is_some_and(|error| error < 10i64.pow(u32::from(*code) + 1)))
        .unwrap_or(7)
}

#[cfg(test)]
mod tests {
    use vouchtime_auth::Reason;

    use super::*;

    #[test]
    fn the_time_quality_follows_the_error() {
        let errors = [Some(99), Some(100), Some(25_000), Some(9_999_999), Some(10_000_000), None];
        assert_eq!(errors.map(pmu_time_quality), [1, 2, 4, 6, 7, 7]);
    }

    #[test]
    fn the_obstacle_is_the_cause_and_not_what_follows_from_it() {
        let alarms = [
            Alarm::new(Condition::Holdover, "", ""),
            Alarm::new(Kind::Refusal(Reason::NoPeerDelay), "eth0", ""),
            Alarm::new(Kind::Refusal(Reason::OtherSite), "eth0", ""),
        ];
        assert_eq!(
            [3, 2, 1].map(|count| cause(&alarms[..count]).map(|alarm| &*alarm.name)),
            [Some("other-site"), Some("no-peer-delay"), None]
        );
    }

    #[test]
    fn a_node_without_a_servo_takes_its_state_from_its_ports_or_its_traffic() {
        use PortState::{Faulty, Master, Passive};
        let grandmaster =
            |ports: &[PortState]| State::of((Role::Grandmaster, false), None, ports, true);
        assert_eq!(grandmaster(&[Passive, Master]), State::Serving);
        assert_eq!(grandmaster(&[Passive, Faulty]), State::Standby);
        assert_eq!(grandmaster(&[Faulty]), State::Listening);
        let clock =
            |is_passing| State::of((Role::TransparentClock, false), None, &[Master], is_passing);
        assert_eq!([true, false].map(clock), [State::Forwarding, State::Listening]);
    }

    #[test]
    fn a_slave_s_state_has_the_name_of_its_servo_s() {
        for servo in Servo::ALL {
            let state = State::of((Role::Slave, false), Some(*servo), &[PortState::Master], true);
            assert_eq!(state.as_str(), servo.as_str());
        }
    }
}
