//! A scenario file: the network, what happens to it, and the limits that the run must keep.

mod limits;
mod model;
mod random;
mod topology;

use std::path::Path;

use serde::Deserialize;
use vouchtime_auth::files::{self, FormatV1, Length, Rate, SECOND, Wander, Whole};
use vouchtime_auth::{Name, Role, choice};
use vouchtime_clock::{DelayMechanism, Mode, Policy, Profile, Settings, TimeSource};
use vouchtime_wire::{Instant, Leap, Master, Span, Utc, Wall};

pub(crate) use self::limits::Limits;
pub(crate) use self::model::{ClockModel, JitterShape, LinkModel};
use self::model::{Latency, YEAR};
pub(crate) use self::topology::{SourcePlan, Topology};
use crate::START;
use crate::attack::Attack;

const MAX_FILE_LEN: usize = 4 << 20;

/// How far TAI is ahead of UTC as a run begins.
const UTC_OFFSET: i16 = 37;

type Time = Length<0, YEAR>;

/// Which BLS a run uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signatures {
    /// blst, as in the daemons.
    #[default]
    Real,
    /// A fast stand-in with the same verdicts. Ed25519 stays real.
    Ideal,
    /// None at all: plain PTP.
    Off,
}

choice!(Signatures {
    Real => "real",
    Ideal => "ideal",
    Off => "off",
});

/// A scenario whose every name and value has been checked. `docs/simulator.md` has the format.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) file: File,
    pub(crate) topology: Topology,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct File {
    #[serde(default, rename = "format")]
    _format: FormatV1,
    #[serde(default)]
    description: String,
    duration: Length<SECOND, YEAR>,
    settle: Option<Time>,
    #[serde(default)]
    seed: u64,
    #[serde(default)]
    signatures: Signatures,
    #[serde(default)]
    pub(crate) mode: Mode,
    hops: Option<Whole<0, 64>>,
    /// Further slaves of the roster, which are not in the network.
    pub(crate) idle_members: Option<Whole<0, 19_000>>,
    leap_second: Option<LeapEntry>,
    /// How long after [`START`] it begins, or has its leap second.
    days_later: Option<Whole<0, 36_500>>,
    #[serde(default)]
    pub(crate) settings: Overrides,
    #[serde(default)]
    clocks: ClockModel,
    #[serde(default)]
    links: LinkModel,
    #[serde(default)]
    pub(crate) second_network: LinkModel,
    #[serde(default)]
    node: Vec<NodeEntry>,
    #[serde(default)]
    link: Vec<LinkEntry>,
    #[serde(default)]
    attack: Vec<AttackEntry>,
    #[serde(default)]
    fault: Vec<FaultEntry>,
    #[serde(default)]
    pub(crate) limits: Limits,
}

/// The daemons' settings that matter in a simulation, under the same names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Overrides {
    profile: Option<Profile>,
    domain: Option<Whole<0, 255>>,
    delay_mechanism: Option<DelayMechanism>,
    listen: Option<Time>,
    take_over: Option<bool>,
    accuracy_limit: Option<Time>,
    max_clock_class: Option<Whole<0, 255>>,
    max_step: Option<Time>,
    max_disagreement: Option<Time>,
    log_sync_interval: Option<Whole<-7, 4>>,
    log_announce_interval: Option<Whole<-7, 4>>,
    log_pdelay_interval: Option<Whole<-7, 4>>,
    priority1: Option<Whole<0, 255>>,
    allow_unsigned_hops: Option<bool>,
    max_unvouched: Option<Time>,
    probes_by_udp: Option<bool>,
    priority2: Option<Whole<0, 255>>,
    policy: Option<Policy>,
    max_link_delay: Option<Length<1, { SECOND / 2 }>>,
    max_path_delay: Option<Length<1_000, SECOND>>,
    max_error: Option<Length<1_000, { 3600 * SECOND }>>,
    allowed_paths: Option<Vec<Vec<Name>>>,
    neighbours: Option<Vec<Name>>,
    session_lifetime: Option<Length<{ 10 * SECOND }, YEAR>>,
    tolerance: Option<Rate<1_000, 500_000>>,
    wander: Option<Wander>,
    delay_asymmetry: Option<Latency>,
    ingress_latency: Option<Latency>,
    egress_latency: Option<Latency>,
    timestamp_error: Option<Length<1, { SECOND / 100 }>>,
    cable_delay: Option<Latency>,
    pulse_width: Option<Length<1, SECOND>>,
}

impl Overrides {
    pub(crate) fn apply(&self, s: &mut Settings) {
        self.profile.into_iter().for_each(|profile| profile.apply(s));
        s.domain = self.domain.map_or(s.domain, |value| value.0 as u8);
        s.delay_mechanism = self.delay_mechanism.unwrap_or(s.delay_mechanism);
        s.listen = self.listen.map(|value| value.0).or(s.listen);
        s.take_over = self.take_over.unwrap_or(s.take_over);
        s.accuracy_limit = self.accuracy_limit.map_or(s.accuracy_limit, |value| value.0);
        s.max_class = self.max_clock_class.map_or(s.max_class, |value| value.0 as u8);
        s.max_step = self.max_step.map(|value| value.0).or(s.max_step);
        s.max_disagreement = self.max_disagreement.map_or(s.max_disagreement, |value| value.0);
        s.log_sync_interval =
            self.log_sync_interval.map_or(s.log_sync_interval, |value| value.0 as i8);
        s.log_announce_interval =
            self.log_announce_interval.map_or(s.log_announce_interval, |value| value.0 as i8);
        s.log_pdelay_interval =
            self.log_pdelay_interval.map_or(s.log_pdelay_interval, |value| value.0 as i8);
        s.priority1 = self.priority1.map_or(s.priority1, |value| value.0 as u8);
        s.priority2 = self.priority2.map_or(s.priority2, |value| value.0 as u8);
        s.max_unvouched = self.max_unvouched.map_or(s.max_unvouched, |value| value.0);
        s.probes_by_udp = self.probes_by_udp.unwrap_or(s.probes_by_udp);
        for port in &mut s.ports {
            port.allows_unsigned_hops =
                self.allow_unsigned_hops.unwrap_or(port.allows_unsigned_hops);
            let own = &mut port.calibration;
            own.asymmetry = self.delay_asymmetry.map_or(own.asymmetry, |value| value.0);
            own.ingress_latency = self.ingress_latency.map_or(own.ingress_latency, |value| value.0);
            own.egress_latency = self.egress_latency.map_or(own.egress_latency, |value| value.0);
            own.timestamp_error = self.timestamp_error.map(|value| value.0).or(own.timestamp_error);
        }
        if let TimeSource::Pulse(pulse) = &mut s.source {
            pulse.cable_delay = self.cable_delay.map_or(pulse.cable_delay, |value| value.0);
            pulse.width = self.pulse_width.map_or(pulse.width, |value| value.0);
        }
        s.policy = self.policy.unwrap_or(s.policy);
        s.max_link_delay = self.max_link_delay.map_or(s.max_link_delay, |value| value.0);
        s.max_path_delay = self.max_path_delay.map_or(s.max_path_delay, |value| value.0);
        s.max_error = self.max_error.map_or(s.max_error, |value| value.0);
        s.session_lifetime = self.session_lifetime.map_or(s.session_lifetime, |value| value.0);
        s.tolerance = self.tolerance.map_or(s.tolerance, |value| value.0);
        s.wander = self.wander.map_or(s.wander, |value| value.0);
        if let Some(paths) = &self.allowed_paths {
            s.allowed_paths.clone_from(paths);
        }
        if let Some(neighbours) = &self.neighbours {
            s.ports.iter_mut().for_each(|port| port.neighbours.clone_from(neighbours));
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct NodeEntry {
    name: Name,
    /// A node of the `hops` chain has its role already.
    role: Option<Role>,
    #[serde(default)]
    clock: ClockModel,
    #[serde(default)]
    settings: Overrides,
    /// When its keys expire.
    valid_until: Option<Time>,
    /// It has no keys, and speaks plain PTP.
    #[serde(default)]
    plain: bool,
    /// A grandmaster's: `host`, `pps`, or the plain grandmaster that it has a link from.
    source: Option<Name>,
    /// The node that a slave has a link to, and serves plain PTP.
    plain_port: Option<Name>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LeapEntry {
    at: Length<SECOND, { 86_400 * SECOND }>,
    #[serde(default)]
    delete: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkEntry {
    /// The end nearer the grandmaster first.
    ends: [Name; 2],
    #[serde(default)]
    model: LinkModel,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AttackEntry {
    name: Attack,
    /// The last link if not given.
    link: Option<[Name; 2]>,
    start: Time,
    end: Time,
    amount: Option<Length<{ -YEAR }, YEAR>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultEntry {
    at: Time,
    node: Option<Name>,
    link: Option<[Name; 2]>,
    action: Action,
    by: Option<Length<{ -50 * YEAR }, { 50 * YEAR }>>,
}

/// What a fault does to a node or a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Stop,
    /// Starts it anew, whether or not it runs.
    Restart,
    /// Another program steps its clock.
    Step,
    /// Its hardware clock jumps, and its driver notices.
    Reset,
    LoseSource,
    RegainSource,
    /// The node is cut off from the second network.
    Jam,
    Unjam,
    /// Every node gets a roster with a further key of this node's, and it changes to that.
    Rotate,
    /// The same, but the roster revokes the node's earlier keys.
    Replace,
    /// Every node gets a roster that revokes all of its keys.
    Revoke,
    /// The link loses every frame, and neither end is told.
    Cut,
    Down,
    Block,
    Up,
}

impl Action {
    fn is_of_link(self) -> bool {
        matches!(self, Self::Cut | Self::Down | Self::Block | Self::Up)
    }
}

choice!(Action {
    Stop => "stop",
    Restart => "restart",
    Step => "step",
    Reset => "reset",
    LoseSource => "lose-source",
    RegainSource => "regain-source",
    Jam => "jam",
    Unjam => "unjam",
    Rotate => "rotate",
    Replace => "replace",
    Revoke => "revoke",
    Cut => "cut",
    Down => "down",
    Block => "block",
    Up => "up",
});

impl Scenario {
    /// Reads a scenario file. The error is for people.
    pub fn load(path: &Path) -> Result<Self, String> {
        let text = files::read_text(path, MAX_FILE_LEN)
            .map_err(|error| format!("cannot read the scenario {}: {error}", path.display()))?;
        Self::parse(path, &text)
    }

    /// Reads a scenario's text; `origin` is what errors call it.
    pub fn parse(origin: &Path, text: &str) -> Result<Self, String> {
        let file: File = files::parse_annotated(origin, text)?;
        let topology =
            Topology::of(&file).map_err(|error| format!("{}: {error}", origin.display()))?;
        Ok(Self { file, topology })
    }

    /// What it is for, in its author's words.
    pub fn description(&self) -> &str {
        &self.file.description
    }

    /// How much time it simulates.
    pub fn duration(&self) -> Span {
        self.file.duration.0
    }

    /// When accuracy starts to be measured: halfway, unless it says.
    pub fn settle(&self) -> Span {
        self.file.settle.map_or(self.duration() / 2, |settle| settle.0)
    }

    /// The date at which it begins: a midnight, or so long before one that its leap second falls there.
    pub fn start(&self) -> Instant<Wall> {
        let leap = self.utc().leap.zip(self.file.leap_second);
        leap.map_or(self.midnight(), |(leap, entry)| leap.moment() - entry.at.0)
    }

    fn midnight(&self) -> Instant<Wall> {
        Instant::at(START + Span::secs(86_400 * self.file.days_later.map_or(0, |days| days.0)))
    }

    pub(crate) fn utc(&self) -> Utc {
        let leap =
            |entry: LeapEntry| Leap { midnight: self.midnight(), is_insertion: !entry.delete };
        Utc { offset: UTC_OFFSET, is_valid: true, leap: self.file.leap_second.map(leap) }
    }

    /// TAI, so long into the run.
    pub(crate) fn true_time(&self, elapsed: Span) -> Instant<Master> {
        Instant::at(self.start().since_epoch() + Span::secs(UTC_OFFSET.into()) + elapsed)
    }

    /// Its own seed.
    pub fn seed(&self) -> u64 {
        self.file.seed
    }

    /// Which BLS it uses.
    pub fn signatures(&self) -> Signatures {
        self.file.signatures
    }
}
