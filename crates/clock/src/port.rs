//! The state that a node keeps for each port.

use vouchtime_auth::{Reason, Role};
use vouchtime_wire::{Instant, Local, MacAddr, Span};

use crate::DelayMechanism;
use crate::budget::Budget;
use crate::context::Context;
use crate::estimate::Seam;
use crate::link::{EndToEnd, Link};
use crate::receive::{Pairing, Reunion, Window};
use crate::refusal::{Losses, Patience, Refusal};

/// Signature checks a second. The fastest Syncs need a quarter of this.
pub(crate) const CHECKS: u32 = 1024;
/// Delay answers a second.
const ANSWERS: u32 = 512;
/// Probes answered a second.
pub(crate) const PROBES: u32 = 2048;
/// Probes passed on a second: those of 5,000 slaves, and so few that one port leaves room for others.
const RELAYED_PROBES: u32 = 1536;
/// Announces a second of sessions that have never answered a probe.
const NEWCOMERS: u32 = 32;
/// Other messages forwarded a second.
const FORWARDS: u32 = 1024;
/// Management requests answered a second.
const QUERIES: u32 = 128;

/// What a port's link lets through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// Nothing.
    Down,
    /// Only peer delay, because a bridge has blocked the port.
    Blocked,
    /// Everything.
    Forwarding,
}

/// What the driver knows of a port's interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// The source address of its frames.
    pub mac: MacAddr,
    /// What gets through.
    pub carrier: Carrier,
    /// Whether hardware takes its timestamps.
    pub is_hardware: bool,
    /// Its hardware knows only minorVersionPTP 0, and spoils the event messages of any other.
    pub is_version_2_0_only: bool,
}

impl Attachment {
    /// An interface with this address and these timestamps.
    pub fn new(mac: MacAddr, carrier: Carrier, is_hardware: bool) -> Self {
        Self { mac, carrier, is_hardware, is_version_2_0_only: false }
    }

    pub(crate) fn passes(&self, is_peer_delay: bool) -> bool {
        self.carrier == Carrier::Forwarding || self.carrier == Carrier::Blocked && is_peer_delay
    }
}

/// IEEE 1588's portState.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortState {
    /// Its link is down.
    Faulty,
    /// A bridge has blocked it.
    Disabled,
    /// It waits to hear who else is there.
    Listening,
    /// It has won the election, and first learns the time that it will carry on.
    PreMaster,
    /// It serves time.
    Master,
    /// It stands by.
    Passive,
    /// It has a master, whose time the clock does not follow yet.
    Uncalibrated,
    /// The clock follows its master.
    Slave,
    /// A transparent clock's port that is at work. The standard has no state for it.
    Forwarding,
}

vouchtime_auth::choice!(PortState {
    Faulty => "faulty",
    Disabled => "disabled",
    Listening => "listening",
    PreMaster => "pre-master",
    Master => "master",
    Passive => "passive",
    Uncalibrated => "uncalibrated",
    Slave => "slave",
    Forwarding => "forwarding",
});

pub(crate) struct Port {
    pub(crate) index: usize,
    /// As last reported.
    pub(crate) state: Option<PortState>,
    pub(crate) link: Link,
    pub(crate) path: EndToEnd,
    /// When a request of the delay mechanism that we do not use last came.
    pub(crate) other_mechanism_heard: Option<Instant<Local>>,
    pub(crate) pairing: Pairing,
    pub(crate) reunion: Reunion,
    pub(crate) window: Window,
    pub(crate) patience: Patience,
    missing_follow_ups: Losses,
    /// Time has been used without the link's delay, and that is yet to be reported.
    has_lacked_delay: bool,
    pub(crate) checks: Budget,
    pub(crate) answers: Budget,
    pub(crate) probes: Budget,
    pub(crate) forwards: Budget,
    pub(crate) queries: Budget,
    pub(crate) newcomers: Budget,
}

impl Port {
    pub(crate) fn new(cx: &mut Context, index: usize) -> Self {
        let now = cx.local();
        Self {
            index,
            state: None,
            link: Link::new(cx, index),
            path: EndToEnd::new(cx, index),
            other_mechanism_heard: None,
            pairing: Pairing::default(),
            reunion: Reunion::default(),
            window: Window::default(),
            patience: Patience::default(),
            missing_follow_ups: Losses::default(),
            has_lacked_delay: false,
            checks: Budget::per_second(CHECKS, now),
            answers: Budget::per_second(ANSWERS, now),
            probes: Budget::per_second(
                if cx.settings.role == Role::Grandmaster { PROBES } else { RELAYED_PROBES },
                now,
            ),
            newcomers: Budget::per_second(NEWCOMERS, now),
            forwards: Budget::per_second(FORWARDS, now),
            queries: Budget::per_second(QUERIES, now),
        }
    }

    /// Forgets all that it has measured: the link or the clock is no longer the same.
    pub(crate) fn restart(&mut self, cx: &mut Context) {
        *self = Self { state: self.state, ..Self::new(cx, self.index) };
    }

    /// Forgets every message that waits for another: its timestamp is from before the seam.
    pub(crate) fn cross(&mut self, seam: Seam) {
        self.link.cross(seam);
        self.path.abandon();
        self.pairing = Pairing::default();
        self.reunion = Reunion::default();
    }

    pub(crate) fn handle_timeout(&mut self, cx: &mut Context) {
        let now = cx.local();
        let result = self.link.handle_timeout(cx);
        self.passed(cx, result);
        self.path.handle_timeout(cx);
        let expired = self.pairing.expire(now) + self.reunion.expire(now);
        for _ in 0..self.missing_follow_ups.add(expired, now) {
            self.report(cx, Reason::NoFollowUp);
        }
        if std::mem::take(&mut self.has_lacked_delay) {
            self.report(cx, Reason::PeerDelayOverwritten);
        }
    }

    /// The delay from the master by the standard's arithmetic, or why there is none.
    pub(crate) fn plain_delay(&mut self, cx: &Context) -> Result<Span, Refusal> {
        let grace = Span::from_log_secs(cx.settings.log_pdelay_interval.max(0)) * 3;
        let is_mismatched =
            self.other_mechanism_heard.is_some_and(|heard| cx.local() - heard < grace * 3);
        let measured = match cx.settings.delay_mechanism {
            DelayMechanism::PeerToPeer => self.link.plain_delay(cx.local()),
            DelayMechanism::EndToEnd => self.path.delay().ok_or(Reason::NoDelayResponse),
        };
        self.has_lacked_delay |= self.link.is_spoiled();
        measured.map(|mean| mean + cx.asymmetry(self.index)).map_err(|reason| {
            self.link.hurry();
            let reason = if is_mismatched { Reason::DelayMechanism } else { reason };
            self.patience.refuse(reason, grace, cx.local())
        })
    }

    /// Tells the driver, unless the refusal is quiet.
    pub(crate) fn report(&self, cx: &mut Context, refusal: impl Into<Refusal>) {
        let rejection = match refusal.into() {
            Refusal::Quiet => return,
            Refusal::Blamed(rejection) => rejection,
            Refusal::Link(reason) => cx.blame_link(
                self.link.sole_neighbour().or_else(|| self.link.revoked_neighbour(cx)),
                reason,
            ),
        };
        cx.reject(self.index, rejection);
    }

    /// The value of a check that passed; a failure is reported.
    pub(crate) fn passed<T>(&self, cx: &mut Context, result: Result<T, Refusal>) -> Option<T> {
        result.map_err(|refusal| self.report(cx, refusal)).ok()
    }
}
