//! Which requests across routers a grandmaster answers. Each costs it a signature, and anyone can
//! send one.
//!
//! It keeps nothing for any one slave. Addresses share a fixed number of budgets by a keyed hash, so
//! a host that floods from its own address starves only the few that share its budget.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::base::*;
use crate::io::{Checked, Env, Refusal, Spend};

const SHARES: usize = 1024;
/// Requests a second for each share: those of two slaves at the fastest rate, with room to spare.
const SHARE_RATE: u32 = 320;

pub(super) struct Admission {
    key: u64,
    shares: Vec<Budget>,
    all: Budget,
}

impl Admission {
    pub(super) fn new(env: &Env, key: u64) -> Self {
        let budget = |rate| Budget::per_second(rate, env.local());
        Self {
            key,
            shares: vec![budget(SHARE_RATE); SHARES],
            all: budget(env.settings.max_exchanges),
        }
    }

    /// Only a lack of the whole budget is an alarm, since only that keeps time from everyone.
    pub(super) fn admit(&mut self, now: Instant<Local>, sender: Endpoint) -> Checked {
        let mut hasher = DefaultHasher::new();
        (self.key, sender).hash(&mut hasher);
        self.shares[hasher.finish() as usize % SHARES].spend(now).map_err(Refusal::Quiet)?;
        Ok(self.all.spend(now)?)
    }
}
