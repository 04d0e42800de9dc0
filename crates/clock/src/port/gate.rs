//! What every way into a node has, be it a port, the second network or a socket for broadcasts:
//! budgets, so that it takes no more than its share of work, and the memory of its refusals.

use crate::base::*;
use crate::io::{AlarmDelay, Allowance, Checked, Env, Refusal, Spend};

// Where there are two rates, the first is for messages with a ticket and the second for all others.

/// Signature checks a second. The fastest Syncs need 256.
const CHECKS: [u32; 2] = [4096, 1024];
/// Checks of answers to our peer delay. They are apart, so that a link comes up in any other flood.
const EXCHANGES: [u32; 2] = [4096, 1024];
/// Checks of what is too late to be used, and can only be named.
const STRAGGLERS: u32 = 256;
/// Probes answered a second.
const PROBES: [u32; 2] = [8192, 2048];
/// Probes passed on a second: those of 5,000 slaves, and so few that one port leaves room for others.
const RELAYED_PROBES: [u32; 2] = [1536; 2];
/// Of those that have no ticket, so many go on with ours. They may be released slaves'.
const SPONSORED: u32 = 128;
/// Announces a second of sessions that have never answered a probe.
const NEWCOMERS: [u32; 2] = [32; 2];
/// Delay answers a second.
const ANSWERS: [u32; 2] = [8192, 512];
/// The same where unicast is granted, since each of many slaves then asks by itself.
const UNICAST_ANSWERS: [u32; 2] = [8192; 2];
/// Other messages forwarded a second.
const FORWARDS: u32 = 1024;
/// Management requests answered a second.
const QUERIES: u32 = 128;

pub(crate) struct Gate {
    /// The number by which events name it.
    pub(crate) index: usize,
    pub(crate) alarms: AlarmDelay,
    /// The last grandmaster whose Announce was refused for its key, and when.
    pub(crate) refused_master: Option<(ClockIdentity, Instant<Local>)>,
    pub(crate) checks: Allowance,
    pub(crate) exchanges: Allowance,
    pub(crate) stragglers: Budget,
    pub(crate) probes: Allowance,
    pub(crate) sponsored: Budget,
    pub(crate) newcomers: Allowance,
    pub(crate) answers: Allowance,
    pub(crate) forwards: Budget,
    pub(crate) queries: Budget,
}

impl Gate {
    pub(crate) fn new(env: &Env, index: usize) -> Self {
        let probes = if env.settings.role == Role::Grandmaster { PROBES } else { RELAYED_PROBES };
        let budget = |rate| Budget::per_second(rate, env.local());
        Self {
            index,
            alarms: AlarmDelay::default(),
            refused_master: None,
            checks: Allowance::new(env, CHECKS),
            exchanges: Allowance::new(env, EXCHANGES),
            stragglers: budget(STRAGGLERS),
            probes: Allowance::new(env, probes),
            sponsored: budget(SPONSORED),
            newcomers: Allowance::new(env, NEWCOMERS),
            answers: Allowance::new(
                env,
                if env.settings.grants_unicast { UNICAST_ANSWERS } else { ANSWERS },
            ),
            forwards: budget(FORWARDS),
            queries: budget(QUERIES),
        }
    }

    /// Pays for a signature check. That of a message whose place has been taken costs fresh ones nothing.
    pub(crate) fn check(&mut self, env: &Env, is_fresh: bool) -> Checked {
        match is_fresh {
            true => Ok(self.checks.spend(env)?),
            false => self.stragglers.spend(env.local()).map_err(|_| Refusal::Duplicate),
        }
    }
}
