//! What a receiver knows of one session of one grandmaster.

use vouchtime_auth::VerifiedSession;
use vouchtime_wire::record::SessionId;
use vouchtime_wire::{Announce, Body, Flags, Instant, Local, Message, Span};

use super::counters::Counters;

/// announceReceiptTimeout, and half an interval for the third Announce to be late in.
const ANNOUNCE_TIMEOUT: f64 = 3.5;

/// A grandmaster's latest Announce.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Announced {
    pub(crate) data: Announce,
    flags: Flags,
    pub(crate) source_error: Option<Span>,
    pub(crate) expires: Instant<Local>,
}

impl Announced {
    pub(crate) fn new(
        message: &Message,
        source_error: Option<Span>,
        now: Instant<Local>,
    ) -> Option<Self> {
        let Body::Announce(data) = message.body else { return None };
        // No profile announces more slowly than every 16 s.
        let interval = Span::from_log_secs(message.header.log_interval.min(4));
        Some(Self {
            data,
            flags: message.header.flags,
            source_error,
            expires: now + interval.times(ANNOUNCE_TIMEOUT),
        })
    }

    /// How far the grandmaster's time runs ahead of UTC. An arbitrary timescale is taken as UTC.
    pub(crate) fn utc_offset(&self) -> Span {
        if self.flags.contains(Flags::PTP_TIMESCALE) {
            Span::secs(self.data.utc_offset.into())
        } else {
            Span::ZERO
        }
    }

    /// Less is better. It leaves out stepsRemoved, which hops change and nobody signs.
    pub(crate) fn rank(&self) -> impl Ord + use<> {
        (self.data.priority1, self.data.quality, self.data.priority2, self.data.grandmaster)
    }
}

pub(super) struct Session {
    pub(super) verified: VerifiedSession,
    /// The port toward its grandmaster.
    pub(super) route: usize,
    pub(super) learned: Instant<Local>,
    /// It is worth probing until the last Announce that carried it times out.
    pub(super) offered_until: Instant<Local>,
    /// When it last answered a probe.
    pub(super) confirmed: Option<Instant<Local>>,
    /// When a probe showed that the grandmaster no longer has it.
    pub(super) ended: Option<Instant<Local>>,
    /// With its counter.
    pub(super) announced: Option<(u64, Announced)>,
    pub(super) announces: Counters,
    pub(super) syncs: Counters,
}

impl Session {
    pub(super) fn new(verified: VerifiedSession, route: usize, now: Instant<Local>) -> Self {
        Self {
            verified,
            route,
            learned: now,
            offered_until: now,
            confirmed: None,
            ended: None,
            announced: None,
            announces: Counters::default(),
            syncs: Counters::default(),
        }
    }

    pub(super) fn id(&self) -> SessionId {
        self.verified.record().id()
    }

    /// Whether it has answered a probe lately: within three intervals, and a second for retries.
    pub(super) fn is_live(&self, probe_interval: Span, now: Instant<Local>) -> bool {
        self.ended.is_none()
            && self.confirmed.is_some_and(|at| now - at <= probe_interval * 3 + Span::secs(1))
    }
}
