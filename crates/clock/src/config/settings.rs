//! What a node is told at its start. Any caller can set these fields to anything, so the rest of the
//! crate sees them only after they have become [`ValidSettings`](crate::ValidSettings).

use super::calibration::Calibration;
use super::leaps::{LeapTable, OFFSET_SINCE_2017};
use super::profile::{DelayMechanism, Profile};
use crate::base::*;
use crate::estimate::{Bracket, Syntony};

/// The most ports that a node has.
pub const MAX_PORTS: usize = 256;
/// announceReceiptTimeout.
pub(crate) const RECEIPT_TIMEOUT: u8 = 3;

vouchtime_files::choices! {
    /// What becomes of time that cannot be verified. Nothing on the wire changes it.
    pub enum Policy {
        /// It is never used.
        Enforce => "enforce",
        /// It is used, marked, and raises the alarm.
        Monitor => "monitor",
    }

    /// How statements travel. One set of rules judges them all.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Mode {
        /// In the Follow_Up, under one aggregate signature.
        #[default]
        InlineBls => "inline-bls",
        /// In the Follow_Up, each with its own signature.
        InlineEd25519 => "inline-ed25519",
        /// By UDP, on a second network.
        SideChannel => "side-channel",
    }

    /// Which transparent clocks the guarantee allows to lie.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Insiders {
        /// None does.
        #[default]
        None => "none",
        /// Those of one path may, if the slave has another that shares no clock with it.
        OnePath => "one-path",
        /// All may.
        Any => "any",
    }
}

impl Mode {
    /// The mode of its Follow_Ups' chains, if they have any.
    pub(crate) fn inline(self) -> Option<record::Mode> {
        match self {
            Self::InlineBls => Some(record::Mode::InlineBls),
            Self::InlineEd25519 => Some(record::Mode::InlineEd25519),
            Self::SideChannel => None,
        }
    }
}

/// What a node needs to sign and verify. A node without them speaks plain PTP.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// Who belongs to the site.
    pub roster: Arc<Roster>,
    /// This node's entry in it.
    pub member: Arc<Member>,
    /// That entry's secret keys.
    pub keys: Arc<NodeKeys>,
}

/// Where a grandmaster's time comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TimeSource {
    /// The host's clock, which nothing vouches for.
    Free,
    /// The host's clock, as kept by a program that reports on it.
    Host,
    /// A plain PTP master, which a slave with these settings follows.
    Ptp(Box<Settings>),
    /// The slave of which it is a plain port. It serves nothing else, and yields to nobody.
    Slave,
    /// A pulse at each second, which the host's clock names.
    Pulse(PulseSettings),
    /// The slave of another site, on the same oscillator. The two make a signed boundary clock.
    Boundary,
}

/// What is known of the receiver and its cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PulseSettings {
    /// How long after its second a pulse reaches the pin.
    pub cable_delay: Span,
    /// How wrong the pulse can be, once that is allowed for.
    pub error: Span,
    /// About how long it lasts. That tells it from its end, where both edges are reported.
    pub width: Span,
}

impl Default for PulseSettings {
    fn default() -> Self {
        Self { cable_delay: Span::ZERO, error: Span::nanos(100), width: Span::millis(100) }
    }
}

/// One port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortSettings {
    /// The source address of its frames.
    pub mac: MacAddr,
    /// The one station that it talks to, by unicast, where the interface is on a shared switch.
    pub peer: Option<MacAddr>,
    /// The only nodes that it takes time from. Empty allows all.
    pub neighbours: Vec<Name>,
    /// Whether it takes time that has passed switches which cannot sign.
    pub allows_unsigned_hops: bool,
    /// Corrections to its timestamps and its link's delay.
    pub calibration: Calibration,
    /// In place of the node's own.
    pub delay_mechanism: Option<DelayMechanism>,
    /// The masters that it asks for unicast. If there are any, it follows no other.
    pub masters: Vec<Endpoint>,
    /// Routers may lie between it and its peers. Signed time then comes by one exchange of messages
    /// for each sample, and nothing is sent unasked.
    pub is_routed: bool,
    /// It ignores other plain masters, and always serves.
    pub is_server_only: bool,
    /// In the telecom profiles, that of the masters that it hears.
    pub local_priority: u8,
}

impl PortSettings {
    /// A port that takes time from any neighbour.
    pub fn new(mac: MacAddr) -> Self {
        Self {
            mac,
            peer: None,
            neighbours: Vec::new(),
            allows_unsigned_hops: false,
            calibration: Calibration::default(),
            delay_mechanism: None,
            masters: Vec::new(),
            is_routed: false,
            is_server_only: false,
            local_priority: 128,
        }
    }

    pub(crate) fn allows(&self, neighbour: &Name) -> bool {
        self.neighbours.is_empty() || self.neighbours.contains(neighbour)
    }
}

/// Everything about a node but its keys. `docs/configuration.md` explains each default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// What it does.
    pub role: Role,
    /// What it calls itself when it blames a link.
    pub name: Name,
    /// Its ports, which calls and events name by index.
    pub ports: Vec<PortSettings>,
    /// Which TLVs a grandmaster announces. [`Profile::apply`] sets it, with its defaults.
    pub profile: Profile,
    /// End-to-end delay is for plain PTP only.
    pub delay_mechanism: DelayMechanism,
    /// domainNumber.
    pub domain: u8,
    /// The tag that it sends.
    pub vlan: Option<Vlan>,
    /// A grandmaster sends a Sync every 2^this seconds.
    pub log_sync_interval: i8,
    /// A grandmaster sends an Announce every 2^this seconds.
    pub log_announce_interval: i8,
    /// Every port measures its delay every 2^this seconds.
    pub log_pdelay_interval: i8,
    /// A grandmaster's priority1.
    pub priority1: u8,
    /// A grandmaster's priority2.
    pub priority2: u8,
    /// Where a grandmaster's time comes from.
    pub source: TimeSource,
    /// How a grandmaster's time stands to UTC.
    pub leaps: LeapTable,
    /// The error up to which a grandmaster claims class 6 or 7.
    pub accuracy_limit: Span,
    /// The error against UTC up to which a slave states SmpSynch 2.
    pub global_limit: Span,
    /// How long a grandmaster's port listens before it serves, if not three Announce intervals.
    pub listen: Option<Span>,
    /// Whether a grandmaster starts to serve beside one that is not in the roster.
    pub take_over: bool,
    /// C37.238's grandmasterID.
    pub grandmaster_id: u16,
    /// How far the local time that C37.238-2011 announces is ahead of UTC.
    pub local_time_offset: Span,
    /// That time's name.
    pub local_time_name: String,
    /// What a transparent clock adds to C37.238's inaccuracy, if not a figure for its timestamps.
    pub inaccuracy: Option<Span>,
    /// A slave follows no grandmaster with a higher clockClass.
    pub max_class: u8,
    /// A slave that has locked follows no larger jump of the grandmaster's time.
    pub max_step: Option<Span>,
    /// The most that a slave's ports may differ by without an alarm.
    pub max_disagreement: Span,
    /// How statements travel, if the node has credentials.
    pub mode: Mode,
    /// The nodes' addresses on the second network.
    pub addresses: BTreeMap<Name, SocketAddr>,
    /// Whether probes go over that network.
    pub probes_by_udp: bool,
    /// A grandmaster's NTP broadcasts are 2^this seconds apart, if it sends any.
    pub log_broadcast_interval: Option<i8>,
    /// A slave takes its time from such broadcasts. It then has no ports: any that are given are
    /// left out, and events call the broadcasts port 0. Its probes go by UDP.
    pub hears_broadcasts: bool,
    /// The most that switches which cannot sign may add on one link.
    pub max_unvouched: Span,
    /// What a plain node's messages are protected by, and must be.
    pub authentication: Option<Arc<Association>>,
    /// A slave's plain ports, each as the settings of a grandmaster with one port.
    pub plain_ports: Vec<Settings>,
    /// What becomes of time that cannot be verified.
    pub policy: Policy,
    /// The longest that a Sync may take over one link.
    pub max_link_delay: Span,
    /// The longest round trip of a probe that counts.
    pub max_path_delay: Span,
    /// Beyond this bound a slave is unsynchronised.
    pub max_error: Span,
    /// Which clocks the guarantee allows to lie.
    pub insiders: Insiders,
    /// Beyond this guarantee a slave raises the alarm.
    pub max_guarantee: Option<Span>,
    /// No time is taken from a grandmaster that has had a newer roster than ours for this long.
    pub max_roster_lag: Option<Span>,
    /// The quality codes allow for those liars and for bad sources too. They can block protection.
    pub is_quality_strict: bool,
    /// How many groups of sources may be wrong. Above zero, a grandmaster that has a source serves
    /// beside a better one, and a slave holds them against each other.
    pub bad_sources: u8,
    /// The name that a grandmaster shares with the sources that can be spoofed together with its own.
    pub group: Option<Name>,
    /// The only chains that a slave uses, each from the grandmaster on. Empty allows all.
    pub allowed_paths: Vec<Vec<Name>>,
    /// How long a grandmaster uses one session key.
    pub session_lifetime: Span,
    /// The most that the rates of any two oscillators differ by, as a fraction.
    pub tolerance: f64,
    /// The most that any one oscillator's rate changes in a second, as a fraction.
    pub wander: f64,
    /// Whether a slave adjusts its clock, or only measures it.
    pub steer: bool,
    /// An error smaller than this is never stepped.
    pub step_threshold: Span,
    /// A plain slave is a boundary clock: it serves wherever the election says that it should.
    pub is_boundary: bool,
    /// In the telecom profiles, that of the clock itself.
    pub local_priority: u8,
    /// A plain master that is so many boundary clocks from its grandmaster is ignored.
    pub max_steps_removed: u8,
    /// Whether a plain master lists in its Announces the clocks that its time has come through.
    pub traces_path: bool,
    /// Every plain message goes to peer delay's address, which no switch forwards.
    pub is_link_only: bool,
    /// A Delay_Req goes to the master alone, whose Syncs still go to all.
    pub is_hybrid: bool,
    /// Whether a plain master grants unicast to those who ask.
    pub grants_unicast: bool,
    /// Whether it sends to PTP's group, too.
    pub serves_multicast: bool,
    /// For how long a plain slave asks for unicast, in seconds.
    pub unicast_duration: u32,
    /// How many exchanges a signed grandmaster answers in a second, on each routed port.
    pub max_exchanges: u32,
}

impl Settings {
    /// The defaults, which are those of IEC 61850-9-3.
    pub fn new(role: Role, name: Name, ports: Vec<PortSettings>) -> Self {
        Self {
            role,
            name,
            ports,
            profile: Profile::Iec61850,
            delay_mechanism: DelayMechanism::PeerToPeer,
            domain: 0,
            vlan: None,
            log_sync_interval: 0,
            log_announce_interval: 0,
            log_pdelay_interval: 0,
            priority1: 128,
            priority2: 128,
            source: TimeSource::Free,
            leaps: LeapTable::assumed(OFFSET_SINCE_2017),
            accuracy_limit: Span::nanos(250),
            global_limit: Span::micros(25),
            listen: None,
            take_over: false,
            grandmaster_id: 3,
            local_time_offset: Span::ZERO,
            local_time_name: "UTC".into(),
            inaccuracy: None,
            max_class: u8::MAX,
            max_step: None,
            max_disagreement: Span::micros(100),
            mode: Mode::InlineBls,
            addresses: BTreeMap::new(),
            probes_by_udp: false,
            log_broadcast_interval: None,
            hears_broadcasts: false,
            max_unvouched: Span::millis(10),
            authentication: None,
            plain_ports: Vec::new(),
            policy: Policy::Enforce,
            max_link_delay: Span::millis(10),
            max_path_delay: Span::millis(50),
            max_error: Span::millis(100),
            insiders: Insiders::None,
            max_guarantee: None,
            max_roster_lag: None,
            is_quality_strict: false,
            bad_sources: 0,
            group: None,
            allowed_paths: Vec::new(),
            session_lifetime: Span::secs(3600),
            tolerance: 200e-6,
            wander: 100e-9,
            steer: true,
            step_threshold: Span::micros(20),
            is_boundary: false,
            local_priority: 128,
            max_steps_removed: u8::MAX,
            traces_path: false,
            is_link_only: false,
            is_hybrid: false,
            grants_unicast: false,
            serves_multicast: true,
            unicast_duration: 300,
            max_exchanges: 16_384,
        }
    }

    /// How many port numbers its events use. Broadcasts have one, though they are no port.
    pub(crate) fn port_count(&self) -> usize {
        if self.hears_broadcasts { 1 } else { self.ports.len() }
    }

    /// Never so short that a grandmaster of a usual profile could go unheard, unless it is set.
    pub(crate) fn listening_time(&self) -> Span {
        let interval = Span::from_log_secs(self.log_announce_interval.max(0));
        self.listen.unwrap_or(interval * RECEIPT_TIMEOUT.into())
    }

    pub(crate) fn mechanism(&self, port: usize) -> DelayMechanism {
        self.ports[port].delay_mechanism.unwrap_or(self.delay_mechanism)
    }

    pub(crate) fn limits(&self, port: usize) -> Limits {
        let unvouched = self.ports[port].allows_unsigned_hops.then_some(self.max_unvouched);
        Limits::new(self.max_link_delay, unvouched)
    }

    /// What a link's surveyed delay is at the least, in the seconds of any clock.
    pub(crate) fn credit(&self, least_delay: Span) -> Span {
        least_delay.times(1.0 - 2.0 * self.tolerance)
    }

    /// Takes from `new` what a running node can change: the priorities, the highest class, the pinned
    /// neighbours and paths, and the limits on the guarantee and on the roster's lag.
    pub fn take_live(&mut self, new: Self) {
        self.priority1 = new.priority1;
        self.priority2 = new.priority2;
        self.max_class = new.max_class;
        self.max_guarantee = new.max_guarantee;
        self.max_roster_lag = new.max_roster_lag;
        self.allowed_paths = new.allowed_paths;
        for (own, new) in self.ports.iter_mut().zip(new.ports) {
            own.neighbours = new.neighbours;
        }
    }

    /// Between two neighbours, both oscillators wander.
    pub(crate) fn peer_bracket(&self) -> Bracket<Peer> {
        Bracket::new(self.tolerance, 2.0 * self.wander)
    }

    /// A grandmaster's timescale may, in following its source, differ from its oscillator by the
    /// tolerance again, and wander by itself.
    pub(crate) fn master_bracket(&self) -> Bracket<Master> {
        Bracket::new(2.0 * self.tolerance, 3.0 * self.wander)
    }

    /// What an error that had kept within `error` can have grown to `age` later. It changes its rate
    /// by no more than two oscillators' wander, so a rate above 2 √(wander × error) would have carried
    /// it beyond that already.
    #[doc(hidden)]
    pub fn aged(&self, error: Span, age: Span) -> Span {
        let (wander, age) = (2.0 * self.wander, age.as_secs_f64().max(0.0));
        let rate = 2.0 * (wander * error.as_secs_f64()).sqrt() + wander * age / 2.0;
        error + Span::from_secs_f64(rate.min(2.0 * self.tolerance) * age)
    }

    /// The least to state of an `error` that may be growing by `rate` more than [`Self::aged`] allows
    /// for it. Whoever ages what is stated then stays ahead of the truth.
    pub(crate) fn covering(&self, error: Span, rate: f64) -> Span {
        let rate = rate.abs().min(2.0 * self.tolerance);
        let root = error.as_secs_f64().sqrt() + rate / (2.0 * (2.0 * self.wander).sqrt());
        Span::from_secs_f64(root * root).max(error)
    }

    /// What is known of a grandmaster's time before any of its Syncs.
    pub(crate) fn syntony(&self, grandmaster: ClockIdentity) -> Syntony {
        Syntony::new(grandmaster, self.master_bracket())
    }

    /// Short enough that, even at the full rate tolerance, three lost probes in a row leave the
    /// bound under `max_error`.
    pub(crate) fn probe_interval(&self) -> Span {
        let headroom = (self.max_error - self.max_path_delay).max(self.max_error / 2);
        headroom.times(1.0 / (4.0 * 2.0 * self.tolerance)).clamp(Span::millis(250), Span::secs(4))
    }
}

impl Profile {
    /// Makes it the profile of `settings`, with its defaults.
    pub fn apply(self, settings: &mut Settings) {
        settings.profile = self;
        settings.domain = match self {
            Self::Power2017 => 254,
            Self::Telecom1 => 24,
            Self::Telecom2 => 44,
            _ => 0,
        };
        settings.vlan =
            (self == Self::Power2011).then_some(Vlan { id: 0, priority: Self::VLAN_PRIORITY });
        settings.log_announce_interval = i8::from(self == Self::Default);
        settings.accuracy_limit = match self {
            Self::Default | Self::Gptp => Span::micros(100),
            Self::Telecom1 | Self::Telecom2 => Span::nanos(100),
            _ => Span::nanos(250),
        };
        if self.is_telecom() {
            settings.delay_mechanism = DelayMechanism::EndToEnd;
            settings.log_sync_interval = -4;
            settings.log_pdelay_interval = -4;
        }
        match self {
            Self::Telecom1 => {
                settings.log_announce_interval = -3;
                settings.is_link_only = true;
            }
            Self::Telecom2 => {
                settings.grants_unicast = true;
                settings.serves_multicast = false;
            }
            Self::Gptp => {
                settings.log_sync_interval = -3;
                settings.priority1 = 248;
                settings.priority2 = 248;
                settings.is_link_only = true;
                settings.traces_path = true;
            }
            _ => {}
        }
    }
}
