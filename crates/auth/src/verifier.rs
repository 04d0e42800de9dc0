//! Checks of single messages. Anyone on the wire could cause any of these failures, so they carry
//! a reason and accuse nobody.

use std::sync::Arc;

use ed25519_dalek::VerifyingKey;
use vouchtime_wire::record::{
    AnnounceProof, Chain, Mode, PeerDelayProof, ProbeReply, Record, Seal, Session, SessionId,
    SiteTag, SyncProof,
};
use vouchtime_wire::{
    Body, ClockIdentity, Correction, DecodeError, Message, PortIdentity, Timestamp,
};

use crate::statement::{Digest, Proof, digest};
use crate::{Member, Reason, Role, Roster, Scope, Signer, keys};

/// Judges messages against one roster, for one domain and VLAN.
#[derive(Clone, Debug)]
pub struct Verifier {
    pub(crate) scope: Scope,
    roster: Arc<Roster>,
}

/// A session key that a grandmaster of the roster certified. Whether it is live, only a probe shows.
#[derive(Clone, Debug)]
pub struct VerifiedSession {
    grandmaster: Arc<Member>,
    record: Session,
    key: VerifyingKey,
}

impl VerifiedSession {
    /// Who certified it.
    pub fn grandmaster(&self) -> &Arc<Member> {
        &self.grandmaster
    }

    /// What was certified.
    pub fn record(&self) -> &Session {
        &self.record
    }
}

/// A Sync whose signature has held, or was just made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignedSync {
    /// The grandmaster's port.
    pub source: PortIdentity,
    pub(crate) generation: u16,
    /// Its session.
    pub session: SessionId,
    /// Its place in the session.
    pub counter: u64,
    pub(crate) digest: Digest,
}

/// A Follow_Up whose seal has held. Nothing is known yet of the chain inside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sealed {
    /// Who sealed it.
    pub sealer: Arc<Member>,
    /// The seal.
    pub seal: Seal,
    /// The chain as the sealer sent it.
    pub chain: Chain,
    pub(crate) source: PortIdentity,
    pub(crate) origin_time: Timestamp,
    /// The whole Follow_Up, where the earlier seals have to be checked against it.
    pub(crate) envelope: Option<Box<Message>>,
}

impl From<DecodeError> for Reason {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::PtpVersion(_) | DecodeError::ProtocolVersion(_) => Self::UnknownVersion,
            _ => Self::Malformed,
        }
    }
}

impl Verifier {
    /// `vlan` is the configured VLAN, or 0.
    pub fn new(roster: Arc<Roster>, domain: u8, vlan: u16) -> Self {
        Self { scope: Scope { site: roster.site(), domain, vlan }, roster }
    }

    /// Where the statements that it accepts are good.
    pub fn scope(&self) -> Scope {
        self.scope
    }

    /// The roster that it judges by.
    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// The message's record of this site, unchecked.
    pub fn read<R: Record>(&self, message: &Message) -> Result<R, Reason> {
        self.of_this_site(message.record()?.ok_or(Reason::Unsigned)?)
    }

    /// The message's sessions, unchecked: the current one, and the next during a renewal.
    pub fn read_sessions(&self, message: &Message) -> Result<Vec<Session>, Reason> {
        match message.records()? {
            none if none.is_empty() => Err(Reason::Unsigned),
            many if many.len() > 2 => Err(Reason::Malformed),
            records => records.into_iter().map(|record| self.of_this_site(record)).collect(),
        }
    }

    /// Checks that `clock` is a grandmaster and certified the session.
    pub fn session(
        &self,
        clock: ClockIdentity,
        record: Session,
    ) -> Result<VerifiedSession, Reason> {
        let signer = Signer { clock, generation: record.generation };
        let grandmaster = self.member(signer, &[Role::Grandmaster])?;
        let statement = self.scope.session(signer, &record);
        grandmaster
            .ed25519_key()
            .filter(|key| keys::ed25519_holds(key, &statement, &record.signature))
            .and_then(|_| keys::ed25519_key(&record.key))
            .map(|key| VerifiedSession { grandmaster: grandmaster.clone(), record, key })
            .ok_or(Reason::BadSession)
    }

    /// Checks an Announce against the session that it names.
    pub fn announce(
        &self,
        message: &Message,
        session: &VerifiedSession,
    ) -> Result<AnnounceProof, Reason> {
        let proof = self.read(message)?;
        self.check(message, proof, session.grandmaster.signer, Some(&session.key))?;
        Ok(proof)
    }

    /// Checks a Sync against the session that it names.
    pub fn sync(&self, message: &Message, session: &VerifiedSession) -> Result<SignedSync, Reason> {
        let proof: SyncProof = self.read(message)?;
        if message.header.correction != Correction::ZERO {
            return Err(Reason::CorrectionAltered);
        }
        let statement =
            self.check(message, proof, session.grandmaster.signer, Some(&session.key))?;
        Ok(SignedSync {
            source: message.header.source,
            generation: session.record.generation,
            session: proof.session,
            counter: proof.counter,
            digest: digest(&statement),
        })
    }

    /// Checks a probe reply against the session beside it.
    pub fn probe_reply(
        &self,
        message: &Message,
        session: &VerifiedSession,
    ) -> Result<ProbeReply, Reason> {
        let reply = self.read(message)?;
        self.check(message, reply, session.grandmaster.signer, Some(&session.key))?;
        Ok(reply)
    }

    /// Checks a Follow_Up's seal. [`Verifier::chain`] goes on from there.
    pub fn follow_up(&self, message: &Message) -> Result<Sealed, Reason> {
        let sealed = self.follow_up_with_any_correction(message)?;
        let is_as_sent = message.header.correction == sealed.seal.correction;
        if is_as_sent { Ok(sealed) } else { Err(Reason::CorrectionAltered) }
    }

    /// The same, for a Follow_Up that may have passed switches that cannot sign. Only the seal's
    /// copy of the correction is vouched for.
    pub fn follow_up_with_any_correction(&self, message: &Message) -> Result<Sealed, Reason> {
        let Body::FollowUp(origin_time) = message.body else {
            return Err(Reason::Malformed);
        };
        let (seal, chain): (Seal, Chain) = (self.read(message)?, self.read(message)?);
        let signer = Signer { clock: seal.egress.clock, generation: seal.generation };
        let sealer = self.member(signer, &[Role::Grandmaster, Role::TransparentClock])?;
        self.check(message, seal, signer, sealer.ed25519_key())?;
        let envelope = (chain.mode == Mode::InlineEd25519).then(|| message.clone().into());
        Ok(Sealed {
            sealer: sealer.clone(),
            seal,
            chain,
            source: message.header.source,
            origin_time,
            envelope,
        })
    }

    /// Checks a Pdelay_Resp_Follow_Up, and returns the responder with its account.
    pub fn peer_delay(&self, message: &Message) -> Result<(Arc<Member>, PeerDelayProof), Reason> {
        let proof: PeerDelayProof = self.read(message)?;
        let signer = Signer { clock: message.header.source.clock, generation: proof.generation };
        let responder = self.member(signer, Role::ALL)?;
        self.check(message, proof, signer, responder.ed25519_key())?;
        match message.body {
            Body::PdelayRespFollowUp(body) if body.timestamp == proof.response_sent => {
                Ok((responder.clone(), proof))
            }
            _ => Err(Reason::Malformed),
        }
    }

    /// The roster's entry for `signer`, if it has one of `roles`.
    pub(crate) fn member(&self, signer: Signer, roles: &[Role]) -> Result<&Arc<Member>, Reason> {
        let member = self.roster.get(signer).ok_or(Reason::UnknownSigner)?;
        let in_role = roles.iter().any(|role| member.roles.contains(role));
        match (member.is_revoked, in_role) {
            (true, _) => Err(Reason::Revoked),
            (_, false) => Err(Reason::WrongRole),
            _ => Ok(member),
        }
    }

    fn of_this_site<R>(&self, (tag, record): (SiteTag, R)) -> Result<R, Reason> {
        if tag == self.scope.site.tag() { Ok(record) } else { Err(Reason::OtherSite) }
    }

    /// Returns the statement, if `proof` signs it.
    pub(crate) fn check<P: Proof>(
        &self,
        message: &Message,
        mut proof: P,
        signer: Signer,
        key: Option<&VerifyingKey>,
    ) -> Result<Vec<u8>, Reason> {
        let statement = self.scope.message(signer, message, proof);
        let holds = key.is_some_and(|key| keys::ed25519_holds(key, &statement, proof.signature()));
        if holds { Ok(statement) } else { Err(P::FAILURE) }
    }
}
