//! The state that a node keeps for each port.

use vouchtime_auth::{Blame, Rejection};

use crate::budget::Budget;
use crate::context::Context;
use crate::link::Link;
use crate::receive::Pairing;
use crate::refusal::{Patience, Refusal};

/// Signature checks a second. The fastest Syncs need a quarter of this.
const CHECKS: u32 = 1024;
/// Peer-delay answers a second.
const ANSWERS: u32 = 512;
/// Probes a second, answered or passed on: those of 4,000 slaves.
const PROBES: u32 = 2048;
/// Other messages forwarded a second.
const FORWARDS: u32 = 1024;

pub(crate) struct Port {
    pub(crate) index: usize,
    pub(crate) link: Link,
    pub(crate) pairing: Pairing,
    pub(crate) patience: Patience,
    pub(crate) checks: Budget,
    pub(crate) answers: Budget,
    pub(crate) probes: Budget,
    pub(crate) forwards: Budget,
}

impl Port {
    pub(crate) fn new(cx: &mut Context, index: usize) -> Self {
        let now = cx.local();
        Self {
            index,
            link: Link::new(cx, index),
            pairing: Pairing::default(),
            patience: Patience::default(),
            checks: Budget::per_second(CHECKS, now),
            answers: Budget::per_second(ANSWERS, now),
            probes: Budget::per_second(PROBES, now),
            forwards: Budget::per_second(FORWARDS, now),
        }
    }

    /// Tells the driver, unless the refusal is quiet.
    pub(crate) fn report(&self, cx: &mut Context, refusal: impl Into<Refusal>) {
        let rejection = match refusal.into() {
            Refusal::Quiet => return,
            Refusal::Blamed(rejection) => rejection,
            Refusal::Link(reason) => {
                let blame =
                    Blame::Link { from: self.link.sole_neighbour(), to: cx.settings.name.clone() };
                Rejection { reason, blame }
            }
        };
        cx.reject(self.index, rejection);
    }

    /// The value of a check that passed; a failure is reported.
    pub(crate) fn passed<T>(&self, cx: &mut Context, result: Result<T, Refusal>) -> Option<T> {
        result.map_err(|refusal| self.report(cx, refusal)).ok()
    }
}
