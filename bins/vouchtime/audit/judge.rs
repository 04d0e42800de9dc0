//! Holds captured messages to the daemon's own verifier.
//!
//! A Follow_Up is judged a little after its place in the capture, when its Sync, its session and
//! any statements from the second network have had time to appear.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use vouchtime_auth::{
    Blame, CheckedChain, Limits, MAX_HOPS, Reason, Rejection, Roster, Sealed, SignedSync,
    VerifiedSession, Verifier, Witnessed,
};
use vouchtime_wire::record::{
    AnnounceProof, Chain, ProbeReply, ProbeRequest, Record, Seal, SessionId, SyncId, SyncProof,
    Witness,
};
use vouchtime_wire::{
    Body, ClockIdentity, Correction, Instant, MacAddr, Master, Message, PortIdentity, Timestamp,
    Tlv,
};

use super::recent::Recent;

/// How long a Follow_Up waits, and how far from it its Sync may be.
const WAIT: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 4096;

/// Different Syncs that are tried for one Follow_Up.
const MAX_CANDIDATES: usize = 32;
/// How often every VLAN id is tried, for a capture whose tags a switch has changed.
const SEARCHES: u8 = 2;

/// A message, and where it is in the capture.
pub(super) struct Captured {
    /// Counted from 1, as Wireshark does.
    pub(super) packet: u64,
    pub(super) time: Duration,
    pub(super) sender: MacAddr,
    pub(super) vlan: u16,
    pub(super) message: Message,
}

/// Why a Follow_Up is neither verified nor rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    Plain,
    NoRoster,
    NoSession,
    NoSync,
    NoStatements,
}

vouchtime_auth::choice!(Gap {
    Plain => "plain",
    NoRoster => "no-roster",
    NoSession => "no-session",
    NoSync => "no-sync",
    NoStatements => "no-statements",
});

impl Gap {
    pub(super) fn meaning(self) -> &'static str {
        match self {
            Self::Plain => "plain PTP, with nothing to verify",
            Self::NoRoster => "signed, but there is no --roster",
            Self::NoSession => "no Announce of their session is in the capture",
            Self::NoSync => "their Sync is not in the capture",
            Self::NoStatements => "bare, and their statements are not all in the capture",
        }
    }
}

pub(super) enum Failure {
    Unchecked(Gap),
    /// With no blame, the link that was captured is at fault.
    Rejected(Reason, Option<Blame>),
}

impl From<Gap> for Failure {
    fn from(gap: Gap) -> Self {
        Self::Unchecked(gap)
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self::Rejected(reason, None)
    }
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection.reason, Some(rejection.blame))
    }
}

pub(super) type Verdict = Result<CheckedChain, Failure>;

/// One Sync of one domain.
type Key = (u8, SyncId);

fn key(message: &Message) -> Key {
    (
        message.header.domain,
        SyncId { source: message.header.source, sequence: message.header.sequence },
    )
}

fn holds<R: Record>(message: &Message) -> bool {
    message.tlvs.iter().any(Tlv::holds::<R>)
}

pub(super) struct Judge {
    roster: Option<Arc<Roster>>,
    limits: Limits,
    /// The configured VLAN, once a signature has shown it or someone has said.
    vlan: Option<u16>,
    searches: u8,
    sessions: Recent<(u8, ClockIdentity, SessionId), VerifiedSession, 1024>,
    syncs: Recent<(Key, u64), Captured, 8192>,
    statements: Recent<(Key, PortIdentity), Witnessed, 16384>,
    /// The port that has answered peer delay from each address.
    senders: Recent<MacAddr, PortIdentity, 1024>,
    /// The grandmasters whose time has been seen signed in line.
    inline: Recent<ClockIdentity, (), 1024>,

    waiting: VecDeque<Captured>,
}

impl Judge {
    /// What follows is judged by this roster, in place of the one that was given.
    pub(super) fn set_roster(&mut self, roster: &Arc<Roster>) {
        self.roster = Some(roster.clone());
    }

    pub(super) fn new(roster: Option<Arc<Roster>>, limits: Limits, vlan: Option<u16>) -> Self {
        Self {
            roster,
            limits,
            vlan,
            searches: SEARCHES,
            sessions: Recent::default(),
            syncs: Recent::default(),
            statements: Recent::default(),
            senders: Recent::default(),
            inline: Recent::default(),

            waiting: VecDeque::new(),
        }
    }

    /// Takes in a message. Any but a Follow_Up is judged at once, as far as it can be.
    pub(super) fn take(&mut self, captured: Captured) -> Result<(), Reason> {
        let message = &captured.message;
        let is_signed = self.roster.is_some() && message.tlvs.iter().any(Tlv::is_record);
        match message.body {
            Body::FollowUp(_) => self.waiting.push_back(captured),
            // One that answers a request across routers is signed for in the Announce after it.
            Body::Sync(_) if holds::<ProbeRequest>(message) => {}
            Body::Sync(_) => {
                let checked =
                    if is_signed { self.sync(&captured, message).map(drop) } else { Ok(()) };
                self.syncs.insert((key(message), captured.packet), captured);
                if let Err(Failure::Rejected(reason, _)) = checked {
                    return Err(reason);
                }
            }
            _ if !is_signed => {}
            Body::Announce(_) if !holds::<ProbeReply>(message) => {
                let (verifier, sessions) = self.learn_sessions(&captured)?;
                let proof: AnnounceProof = verifier.read(message)?;
                let session =
                    sessions.iter().find(|session| session.record().id() == proof.session);
                verifier.announce(message, session.ok_or(Reason::BadAnnounce)?)?;
            }
            Body::PdelayRespFollowUp(_) => {
                self.in_scope(&captured, |verifier| verifier.peer_delay(message))?;
                self.senders.insert(captured.sender, message.header.source);
            }
            Body::Announce(_) | Body::Signaling(_) if holds::<ProbeReply>(message) => {
                let (verifier, sessions) = self.learn_sessions(&captured)?;
                verifier.probe_reply(message, sessions.first().ok_or(Reason::BadProbe)?)?;
            }
            Body::Signaling(_) if holds::<Witness>(message) => {
                let (_, witnessed) =
                    self.in_scope(&captured, |verifier| verifier.witness(message))?;
                self.statements.insert(
                    ((message.header.domain, witnessed.record.sync), witnessed.egress),
                    witnessed,
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// The next Follow_Up whose wait is over at `now`, or with none, at the capture's end. Its aggregate
    /// is still to be checked.
    pub(super) fn next(&mut self, now: Option<Duration>) -> Option<(Captured, Verdict)> {
        let is_due = now.is_none_or(|now| {
            self.waiting.front().is_some_and(|first| now.abs_diff(first.time) > WAIT)
        });
        let follow_up =
            (is_due || self.waiting.len() > MAX_WAITING).then(|| self.waiting.pop_front())??;
        let verdict = self.judge(&follow_up);
        Some((follow_up, verdict))
    }

    /// When the Sync of a Follow_Up was captured, and what it had been corrected by.
    pub(super) fn sync_of(&self, follow_up: &Captured) -> Option<(Duration, Correction)> {
        self.candidates(follow_up).first().map(|sync| (sync.time, sync.message.header.correction))
    }

    /// Runs a check under the configured VLAN, which a capture shows only by what then holds.
    fn in_scope<T>(
        &mut self,
        captured: &Captured,
        check: impl Fn(&Verifier) -> Result<T, Reason>,
    ) -> Result<(Verifier, T), Reason> {
        let roster = self.roster.clone().ok_or(Reason::UnknownSigner)?;
        let attempt = |vlan: u16| {
            let verifier = Verifier::new(roster.clone(), captured.message.header.domain, vlan);
            check(&verifier).map(|found| (verifier, found))
        };
        let first = attempt(self.vlan.unwrap_or(captured.vlan));
        let is_signature = |reason: &Reason| reason.as_str().starts_with("bad-");
        let result = match first {
            Err(reason) if self.vlan.is_none() && is_signature(&reason) => {
                let last = if self.searches > 0 { 4094 } else { 0 };
                self.searches = self.searches.saturating_sub(1);
                (0..=last).find_map(|vlan| attempt(vlan).ok()).ok_or(reason)
            }
            other => other,
        };
        result.inspect(|(verifier, _)| self.vlan = Some(verifier.scope().vlan))
    }

    fn learn_sessions(
        &mut self,
        captured: &Captured,
    ) -> Result<(Verifier, Vec<VerifiedSession>), Reason> {
        let (header, message) = (captured.message.header, &captured.message);
        let (verifier, sessions) = self.in_scope(captured, |verifier| {
            let records = verifier.read_sessions(message)?.into_iter();
            records
                .map(|record| verifier.session(header.source.clock, record))
                .collect::<Result<Vec<VerifiedSession>, Reason>>()
        })?;
        for session in &sessions {
            self.sessions.insert(
                (header.domain, header.source.clock, session.record().id()),
                session.clone(),
            );
        }
        Ok((verifier, sessions))
    }

    fn verifier(&self, message: &Message) -> Result<Verifier, Gap> {
        Ok(Verifier::new(
            self.roster.clone().ok_or(Gap::NoRoster)?,
            message.header.domain,
            self.vlan.unwrap_or(0),
        ))
    }

    fn session(&self, message: &Message, id: SessionId) -> Result<&VerifiedSession, Gap> {
        self.sessions
            .get(&(message.header.domain, message.header.source.clock, id))
            .ok_or(Gap::NoSession)
    }

    /// Checks a Sync, whose proof is in `carrier`: itself, or if it went bare, its Follow_Up.
    fn sync(&self, sync: &Captured, carrier: &Message) -> Result<SignedSync, Failure> {
        let (verifier, mut message) = (self.verifier(&sync.message)?, sync.message.clone());
        if !holds::<SyncProof>(&message) {
            message
                .tlvs
                .extend(carrier.tlvs.iter().filter(|tlv| tlv.holds::<SyncProof>()).cloned());
        }
        if self.limits.unvouched.is_some() {
            message.header.correction = Correction::ZERO;
        }
        let proof: SyncProof = verifier.read(&message)?;
        Ok(verifier.sync(&message, self.session(&message, proof.session)?)?)
    }

    /// The Syncs that a Follow_Up may belong to: those of its own sender first, then the nearest.
    fn candidates(&self, follow_up: &Captured) -> Vec<&Captured> {
        let key = key(&follow_up.message);
        let before = self.syncs.range((key, 0)..(key, follow_up.packet)).rev().take(MAX_CANDIDATES);
        let after =
            self.syncs.range((key, follow_up.packet)..=(key, u64::MAX)).take(MAX_CANDIDATES);
        let mut syncs: Vec<&Captured> = before
            .chain(after)
            .map(|(_, sync)| sync)
            .filter(|sync| sync.time.abs_diff(follow_up.time) <= WAIT)
            .collect();
        syncs.sort_by_key(|sync| {
            (sync.sender != follow_up.sender, sync.time.abs_diff(follow_up.time))
        });
        syncs
    }

    fn judge(&mut self, follow_up: &Captured) -> Verdict {
        let (message, grandmaster) = (&follow_up.message, follow_up.message.header.source.clock);
        match (&self.roster, message.tlvs.iter().any(Tlv::is_record)) {
            (None, true) => Err(Gap::NoRoster.into()),
            (Some(_), true) => self.judge_inline(follow_up),
            (Some(roster), false) if roster.knows(grandmaster) => self.judge_bare(follow_up),
            _ => Err(Gap::Plain.into()),
        }
    }

    fn judge_inline(&mut self, follow_up: &Captured) -> Verdict {
        let (message, allows_unsigned) = (&follow_up.message, self.limits.unvouched.is_some());
        let (verifier, sealed): (Verifier, Sealed) = self.in_scope(follow_up, |verifier| {
            if allows_unsigned {
                verifier.follow_up_with_any_correction(message)
            } else {
                verifier.follow_up(message)
            }
        })?;
        self.inline.insert(message.header.source.clock, ());
        let origin = verifier.read::<Chain>(message)?.origin;
        self.session(message, origin.session)?;

        let mut outcome: Result<(SignedSync, &Captured), Failure> = Err(Gap::NoSync.into());
        for sync in self.candidates(follow_up) {
            match self.sync(sync, message) {
                Ok(signed)
                    if (signed.session, signed.counter) == (origin.session, origin.counter) =>
                {
                    outcome = Ok((signed, sync));
                    break;
                }
                _ if matches!(outcome, Err(Failure::Rejected(..))) => {}
                Err(rejected @ Failure::Rejected(..)) => outcome = Err(rejected),
                _ => outcome = Err(Reason::SyncMismatch.into()),
            }
        }
        let (signed, sync) = outcome?;
        let Seal { correction: vouched, .. } = sealed.seal;
        let added = [sync.message.header.correction, message.header.correction, vouched]
            .map(Correction::span);
        if let Some(most) = self.limits.unvouched
            && !matches!(added, [Some(a), Some(b), Some(vouched)] if (a + b - vouched).abs() <= most)
        {
            return Err(Reason::UnvouchedLimit.into());
        }
        Ok(verifier.chain(&sealed, &signed, origin_time(message)?.1, self.limits)?)
    }

    /// A member's Follow_Up with no record: its statements went by the second network, or it has been stripped.
    fn judge_bare(&self, follow_up: &Captured) -> Verdict {
        let (message, key) = (&follow_up.message, key(&follow_up.message));
        let all = PortIdentity { clock: ClockIdentity::ALL, number: u16::MAX };
        let mut statements = self
            .statements
            .range((key, PortIdentity::default())..=(key, all))
            .map(|(_, statement)| statement);
        let last = match self.senders.get(&follow_up.sender).filter(|_| !follow_up.sender.is_zero())
        {
            Some(port) => statements.find(|statement| statement.egress == *port),
            None => statements
                .find(|statement| statement.record.correction == message.header.correction),
        };
        let Some(last) = last else {
            let is_stripped = self.inline.contains_key(&message.header.source.clock)
                || self.candidates(follow_up).iter().any(|sync| holds::<SyncProof>(&sync.message));
            return Err(if is_stripped {
                Reason::Unsigned.into()
            } else {
                Gap::NoStatements.into()
            });
        };
        let (stamp, time) = origin_time(message)?;
        if last.record.origin_time != stamp {
            return Err(Reason::SyncMismatch.into());
        }
        if last.record.correction != message.header.correction {
            return Err(Reason::CorrectionAltered.into());
        }
        let (mut origin, mut hops) = (last, Vec::new());
        while !origin.is_origin() {
            if hops.len() == MAX_HOPS {
                return Err(Reason::TooManyHops.into());
            }
            hops.insert(0, origin.clone());
            origin = self
                .statements
                .get(&(key, origin.record.ingress.upstream))
                .ok_or(Gap::NoStatements)?;
        }
        Ok(self.verifier(message)?.witnessed_chain(origin, &hops, time, self.limits.link_delay)?)
    }
}

fn origin_time(follow_up: &Message) -> Result<(Timestamp, Instant<Master>), Reason> {
    let Body::FollowUp(stamp) = follow_up.body else { return Err(Reason::Malformed) };
    Ok((stamp, stamp.instant().ok_or(Reason::Malformed)?))
}
