//! The tables of a scenario file, as they are written. Each value is checked here by its type;
//! `topology` checks the names, and how the entries fit together.

use serde::Deserialize;
use vouchtime_auth::files::{FormatV1, Length, SECOND, Whole};
use vouchtime_auth::{Name, Role, choice};
use vouchtime_clock::Mode;

use super::limits::Limits;
use super::model::{ClockModel, LinkModel, Time, YEAR};
use super::overrides::Overrides;
use crate::attack::Attack;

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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct File {
    #[serde(default, rename = "format")]
    _format: FormatV1,
    #[serde(default)]
    pub(super) description: String,
    pub(super) duration: Length<SECOND, YEAR>,
    pub(super) settle: Option<Time>,
    #[serde(default)]
    pub(super) seed: u64,
    #[serde(default)]
    pub(super) signatures: Signatures,
    #[serde(default)]
    pub(crate) mode: Mode,
    pub(super) hops: Option<Whole<0, 64>>,
    /// Further slaves of the roster, which are not in the network.
    pub(crate) idle_members: Option<Whole<0, 19_000>>,
    pub(super) leap_second: Option<LeapEntry>,
    /// How long after [`START`](crate::START) it begins, or has its leap second.
    pub(super) days_later: Option<Whole<0, 36_500>>,
    #[serde(default)]
    pub(crate) settings: Overrides,
    #[serde(default)]
    pub(super) clocks: ClockModel,
    #[serde(default)]
    pub(super) links: LinkModel,
    #[serde(default)]
    pub(crate) second_network: LinkModel,
    #[serde(default)]
    pub(super) node: Vec<NodeEntry>,
    #[serde(default)]
    pub(super) link: Vec<LinkEntry>,
    #[serde(default)]
    pub(crate) nts_server: Vec<ServerEntry>,
    #[serde(default)]
    pub(super) attack: Vec<AttackEntry>,
    #[serde(default)]
    pub(super) fault: Vec<FaultEntry>,
    #[serde(default)]
    pub(crate) limits: Limits,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct NodeEntry {
    pub(super) name: Name,
    /// A node of the `hops` chain has its role already.
    pub(super) role: Option<Role>,
    #[serde(default)]
    pub(super) clock: ClockModel,
    #[serde(default)]
    pub(super) settings: Overrides,
    /// When its keys expire.
    pub(super) valid_until: Option<Time>,
    /// It has no keys, and speaks plain PTP.
    #[serde(default)]
    pub(super) plain: bool,
    /// A plain slave is a boundary clock.
    #[serde(default)]
    pub(super) boundary: bool,
    /// The site that it has keys of, if not the first.
    pub(super) site: Option<Name>,
    /// A grandmaster's: `host`, `pps`, the plain grandmaster that it has a link from, or the slave of
    /// another site with which it makes a boundary clock.
    pub(super) source: Option<Name>,
    /// The node that a slave has a link to, and serves plain PTP.
    pub(super) plain_port: Option<Name>,
}

/// An NTS server that votes at every slave.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct ServerEntry {
    pub(crate) name: Name,
    pub(crate) group: Option<Name>,
    /// What each of its answers proves the time to within.
    pub(crate) error: Length<1, SECOND>,
    #[serde(default)]
    pub(crate) wrong_by: Length<{ -YEAR }, YEAR>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LeapEntry {
    pub(super) at: Length<SECOND, { 86_400 * SECOND }>,
    #[serde(default)]
    pub(super) delete: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkEntry {
    /// The end nearer the grandmaster first.
    pub(super) ends: [Name; 2],
    #[serde(default)]
    pub(super) model: LinkModel,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AttackEntry {
    pub(super) name: Attack,
    /// The last link if not given.
    pub(super) link: Option<[Name; 2]>,
    pub(super) start: Time,
    pub(super) end: Time,
    pub(super) amount: Option<Length<{ -YEAR }, YEAR>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FaultEntry {
    pub(super) at: Time,
    pub(super) node: Option<Name>,
    pub(super) link: Option<[Name; 2]>,
    pub(super) action: Action,
    pub(super) by: Option<Length<{ -50 * YEAR }, { 50 * YEAR }>>,
    /// How long a spoof takes to come to `by`.
    pub(super) over: Option<Time>,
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
    /// It does not run for a time, and its inputs wait.
    Pause,
    LoseSource,
    RegainSource,
    /// Its source moves away from UTC, and says nothing of that.
    Spoof,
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
    /// The link takes longer by `by`, each way.
    Reroute,
}

impl Action {
    pub(super) fn is_of_link(self) -> bool {
        matches!(self, Self::Cut | Self::Down | Self::Block | Self::Up | Self::Reroute)
    }
}

choice!(Action {
    Stop => "stop",
    Restart => "restart",
    Step => "step",
    Reset => "reset",
    Pause => "pause",
    LoseSource => "lose-source",
    RegainSource => "regain-source",
    Spoof => "spoof",
    Jam => "jam",
    Unjam => "unjam",
    Rotate => "rotate",
    Replace => "replace",
    Revoke => "revoke",
    Cut => "cut",
    Down => "down",
    Block => "block",
    Up => "up",
    Reroute => "reroute",
});
