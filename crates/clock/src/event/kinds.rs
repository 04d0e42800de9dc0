//! What a node tells its driver. The enums that are exhaustive are promised to stay as they are.

use super::guarantee::{Guarantee, Term};
use super::port_state::PortState;
use super::quality::{HOLDOVER, LOCKED, Quality};
use crate::base::*;

/// Something that happened.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "the variants are released as they are")]
pub enum Event {
    /// The steered clock is to be changed, before the next reading is taken.
    Adjust(Adjustment),
    /// A slave accepted a measurement.
    Sample(Box<Measurement>),
    /// A message was refused, or never came.
    Rejected {
        /// Where.
        port: usize,
        /// Why, and whose fault.
        rejection: Rejection,
    },
    /// Something that came over the second network was refused.
    RejectedDatagram(Rejection),
    /// A slave's state changed, or its bounds grew by another second of holdover.
    Status(Status),
    /// A port's state changed.
    Port {
        /// Which.
        port: usize,
        /// To what.
        state: PortState,
    },
    /// What a grandmaster says of its time changed, by more than its error alone.
    Quality(Quality),
    /// Worth a line in the log.
    Notice(Notice),
}

impl Event {
    pub(crate) fn port_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::Sample(measurement) => Some(&mut measurement.port),
            Self::Rejected { port, .. }
            | Self::Port { port, .. }
            | Self::Notice(
                Notice::Neighbour { port, .. }
                | Notice::NoTimestamp { port }
                | Notice::UnsignedSwitch { port }
                | Notice::OtherDomain { port, .. }
                | Notice::ForeignGrandmaster { port, .. }
                | Notice::WaitingForForeign { port }
                | Notice::MasterSilent { port, .. },
            ) => Some(port),
            _ => None,
        }
    }
}

/// A change to the steered clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Adjustment {
    /// Add this to its reading.
    Step(Span),
    /// Run it faster than the unsteered oscillator by this fraction.
    Frequency(f64),
    /// This is how TAI stands to it. It is to make the leap, if there is one, by itself.
    Utc(Utc),
}

/// One comparison with the grandmaster, before filtering.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Measurement {
    /// Where the Sync arrived.
    pub port: usize,
    /// When.
    pub received: Reading,
    /// The grandmaster's time at that moment.
    pub master: Instant<Master>,
    /// The steered clock less `master`, the UTC offset left out.
    pub offset: Span,
    /// How `master` stands to UTC.
    pub utc: Utc,
    /// The grandmaster's clockClass.
    pub class: u8,
    /// The delay that was applied for the last link.
    pub link_delay: Span,
    /// Its name in the roster, or else its clockIdentity.
    pub grandmaster: Name,
    /// Absent if the time is not verified.
    pub voucher: Option<Voucher>,
}

/// What was verified about a measurement.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Voucher {
    /// How wrong it can be.
    pub bounds: Bounds,
    /// How wrong the grandmaster says that it can be itself, if it has a source.
    pub source_error: Option<Span>,
    /// What switches that cannot sign added, if the time passed any. The bound against outsiders
    /// is then only the probes'.
    pub unvouched: Option<Span>,
    /// What each transparent clock signed, nearest the grandmaster first.
    pub hops: Vec<Share>,
    /// How wrong it can be under the site's assumptions. Every sample that is reported has one.
    pub guarantee: Option<Guarantee>,
}

/// How far from the grandmaster's time a time can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// Whatever is done to the wires, if every clock on the path is honest.
    pub outsider: Span,
    /// Whatever the clocks on the path do too.
    pub insider: Span,
}

/// One transparent clock's signed record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Share {
    /// The clock.
    pub name: Name,
    /// How long the Sync stayed in it.
    pub residence: Span,
    /// How long the Sync took on the link before it.
    pub link_delay: Span,
    /// How wrong the corrections up to it can be. Absent once a link was unsigned.
    pub bound: Option<Span>,
}

vouchtime_files::choices! {
    /// How a slave stands.
    pub enum State {
        /// It has had no time yet.
        Listening => "listening",
        /// It has time, and is bringing its clock to it.
        Locking => "locking",
        /// It follows the grandmaster.
        Locked => "locked",
        /// The clock runs on from its last lock: time has stopped coming, or comes from elsewhere.
        Holdover => "holdover",
        /// The clock may be wrong by more than `max_error`.
        Unsynchronised => "unsynchronised",
    }
}

/// A slave's state, and how wrong its clock can be now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The state.
    pub state: State,
    /// Whose time it last used.
    pub grandmaster: Option<Name>,
    /// For the steered clock; for the slave's estimate if it steers none. Absent for plain time.
    pub bounds: Option<Bounds>,
    /// The clockClass that its grandmaster last announced.
    pub class: Option<u8>,
    /// How far the grandmaster's time can be from its source by now. Absent for plain time.
    pub source_error: Option<Span>,
    /// IEC 61850's SmpSynch: 2 for global time, 1 for local, and 0 for none.
    pub smp_synch: u8,
    /// For the same clock as `bounds`, under the site's assumptions.
    pub guarantee: Option<Guarantee>,
    /// How many groups of sources have a present word in the quorum, if there is to be one.
    pub voters: Option<usize>,
}

impl Status {
    pub(crate) const LISTENING: Self = Self {
        state: State::Listening,
        grandmaster: None,
        bounds: None,
        class: None,
        source_error: None,
        smp_synch: 0,
        guarantee: None,
        voters: None,
    };
}

/// SmpSynch, for a clock that may be `error` from UTC. It is 2 just while a plain port with that
/// `limit` would announce class 6 or 7.
pub(crate) fn smp_synch(state: State, class: u8, error: Option<Span>, limit: Span) -> u8 {
    let is_global = [LOCKED, HOLDOVER].contains(&class) && error.is_some_and(|own| own <= limit);
    match state {
        State::Listening | State::Locking | State::Unsynchronised => 0,
        State::Locked | State::Holdover => 1 + u8::from(is_global),
    }
}

/// The time that a node keeps, and how good it is: what a grandmaster serves, or what a slave has
/// locked to, whether or not it steers a clock.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct KeptTime {
    /// The time.
    pub time: Instant<Master>,
    /// How much faster it runs than the unsteered oscillator.
    pub rate: f64,
    /// How it stands to UTC.
    pub utc: Utc,
    /// Its guarantee against the grandmaster's; a guess if it is not verified.
    pub error: Span,
    /// What the guarantee against UTC is larger by, if there is one.
    pub source_error: Option<Span>,
    /// IEEE 1588's timeSource.
    pub kind: u8,
    /// How long ago it was last measured.
    pub age: Span,
    /// It is a grandmaster's own, or verified.
    pub is_verified: bool,
}

/// A change, or a detail of a fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Notice {
    /// A grandmaster began to serve, or serves a new time because its clock jumped.
    NewTimescale,
    /// A grandmaster changed to its next session key.
    SessionRenewed,
    /// A neighbour authenticated on a port.
    Neighbour {
        /// Where.
        port: usize,
        /// Who.
        name: Name,
    },
    /// A grandmaster's session answered a probe for the first time.
    SessionConfirmed(Name),
    /// A grandmaster uses this roster version, which is newer than ours.
    NewerRoster(u64),
    /// A grandmaster that is not in the roster announces itself.
    ForeignGrandmaster {
        /// Where.
        port: usize,
        /// Who it says that it is.
        identity: ClockIdentity,
    },
    /// A grandmaster does not start to serve on a port, because a foreign one does.
    WaitingForForeign {
        /// Where.
        port: usize,
    },
    /// A slave with no grandmaster hears one in another domain.
    OtherDomain {
        /// Where.
        port: usize,
        /// Which.
        domain: u8,
    },
    /// Time is refused, because it has passed a switch that does not sign.
    UnsignedSwitch {
        /// Where.
        port: usize,
    },
    /// This node has to be asked over the second network, and has no address there.
    NoAddress(Name),
    /// Something other than this slave has moved its clock.
    ClockJumped,
    /// A grandmaster's host cannot name its pulses: its clock is too far from them, or is not kept.
    PulseUnnamed,
    /// A master announces a UTC offset that our leap table rules out.
    DoubtfulUtcOffset {
        /// Its own.
        announced: i16,
        /// The table's, unless the master says that its own is valid.
        used: i16,
    },
    /// By the next sample the guarantee will be over its limit, if it is not already.
    OverMaxGuarantee {
        /// What it comes to.
        guarantee: Span,
        /// Its largest part.
        largest: Term,
    },
    /// An event message came without a timestamp, and was skipped.
    NoTimestamp {
        /// Where.
        port: usize,
    },
    /// One of a port's [`masters`](crate::PortSettings::masters) does not answer, or refuses us.
    MasterSilent {
        /// Where.
        port: usize,
        /// Which.
        address: Endpoint,
        /// It has answered, and granted nothing.
        has_refused: bool,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn smp_synch_follows_the_state_the_class_and_the_error() {
        let cases = [
            (State::Locked, 6, Some(25)),
            (State::Holdover, 7, Some(1)),
            (State::Holdover, 6, Some(26)),
            (State::Locked, 6, None),
            (State::Locked, 52, Some(1)),
            (State::Unsynchronised, 6, Some(1)),
            (State::Locking, 6, Some(1)),
        ];
        let code = |(state, class, micros): (_, _, Option<i64>)| {
            smp_synch(state, class, micros.map(Span::micros), Span::micros(25))
        };
        assert_eq!(cases.map(code), [2, 2, 1, 1, 1, 0, 0]);
    }
}
