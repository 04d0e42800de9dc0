//! The rules for a whole chain, short of the signatures inside it.

use std::sync::Arc;

use vouchtime_wire::record::{Chain, Hop, KeptSeal, Signature};
use vouchtime_wire::{Correction, Instant, Master, Message, Span};

use crate::{
    Blame, Bls, Claim, Member, Reason, Rejection, Role, Sealed, SignedSync, Signer, Trail,
    Verifier, keys,
};

/// The most transparent clocks that a chain may hold.
pub const MAX_HOPS: usize = 16;
/// The most whose records and Ed25519 signatures fit one frame.
pub const MAX_ED25519_HOPS: usize = 10;
/// The longest residence that a clock may sign. It is part of the protocol, not a setting, so that
/// a clock that signs more is at fault whatever its configuration.
pub const MAX_RESIDENCE: Span = Span::millis(500);

/// What a receiver puts up with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The longest delay of one link.
    pub link_delay: Span,
    /// The most that switches which cannot sign may add on one link. Absent if there may be none.
    pub unvouched: Option<Span>,
}

impl Limits {
    /// These two.
    pub fn new(link_delay: Span, unvouched: Option<Span>) -> Self {
        Self { link_delay, unvouched }
    }
}

/// What shows that a chain's claims were signed.
#[derive(Clone, Debug)]
pub(crate) enum Evidence {
    Aggregate,
    /// One for each claim but the last, which is the seal that has held already.
    Seals(Vec<Signature>),
    /// Each statement came by itself, and has held already.
    Witnessed,
}

/// A chain that meets every rule, if it also [`holds`](Self::holds).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckedChain {
    /// The records.
    pub chain: Chain,
    /// The origin's statement, then each hop's.
    pub claims: Vec<Claim>,
    /// What the next hop signs after.
    pub trail: Trail,
    /// When the Sync left the sealer, on the grandmaster's timescale.
    pub departure: Instant<Master>,
    /// How wrong `departure` can be if every signer is honest. Absent once a link was unsigned.
    pub bound: Option<Span>,
    pub(crate) evidence: Evidence,
}

impl CheckedChain {
    /// Whether every clock signed its part. This is the slow step.
    pub fn holds(&self, bls: &dyn Bls) -> bool {
        match &self.evidence {
            Evidence::Aggregate => bls.verify(&self.claims, &self.chain.aggregate),
            Evidence::Seals(signatures) => {
                self.claims.iter().zip(signatures).all(|(claim, signature)| {
                    claim
                        .signer
                        .ed25519_key()
                        .is_some_and(|key| keys::ed25519_holds(key, &claim.statement, signature))
                })
            }
            Evidence::Witnessed => true,
        }
    }

    /// The clock that originated the time.
    pub fn grandmaster(&self) -> &Arc<Member> {
        &self.claims[0].signer
    }

    /// The transparent clocks with their records, nearest the grandmaster first.
    pub fn hops(&self) -> impl Iterator<Item = (&Arc<Member>, &Hop)> {
        self.claims[1..].iter().map(|claim| &claim.signer).zip(&self.chain.hops)
    }

    /// The last clock that signed.
    pub fn sealer(&self) -> &Arc<Member> {
        &self.claims[self.chain.hops.len()].signer
    }

    /// The rejection for an aggregate that does not hold.
    pub fn bad_aggregate(&self) -> Rejection {
        Rejection {
            reason: Reason::BadAggregate,
            blame: Blame::SealerOrUpstream(self.sealer().name.clone()),
        }
    }
}

impl Verifier {
    /// Checks a sealed chain against the Sync that was timestamped, judging keys at `time`.
    ///
    /// Only the seal has been verified here, so only the sealer's own record can be held against
    /// anyone. For the rest the blame is "that sealer or upstream".
    pub fn chain(
        &self,
        sealed: &Sealed,
        sync: &SignedSync,
        time: Instant<Master>,
        limits: Limits,
    ) -> Result<CheckedChain, Rejection> {
        let chain = &sealed.chain;
        let sealer = || sealed.sealer.name.clone();
        let upstream = |reason| Rejection { reason, blame: Blame::SealerOrUpstream(sealer()) };

        let named =
            (sealed.source, chain.origin.generation, chain.origin.session, chain.origin.counter);
        if named != (sync.source, sync.generation, sync.session, sync.counter) {
            return Err(upstream(Reason::SyncMismatch));
        }
        let origin = Signer { clock: sync.source.clock, generation: sync.generation };
        let grandmaster = self.in_date(origin, Role::Grandmaster, time).map_err(upstream)?;
        if chain.hops.len() > MAX_HOPS {
            let blame = Blame::Path(grandmaster.name.clone());
            return Err(Rejection { reason: Reason::TooManyHops, blame });
        }
        let last = chain.hops.last().map(|hop| (hop.egress, hop.generation));
        if last.unwrap_or((sync.source, sync.generation))
            != (sealed.seal.egress, sealed.seal.generation)
        {
            return Err(Rejection { reason: Reason::WrongSealer, blame: Blame::Node(sealer()) });
        }

        // A seal that cannot be kept as it is would fail further down, behind an honest clock.
        let seal = sealed.seal;
        if sealed.envelope.is_some()
            && KeptSeal::from(seal).restore(seal.egress, seal.generation, seal.correction) != seal
        {
            return Err(Rejection { reason: Reason::Malformed, blame: Blame::Node(sealer()) });
        }

        let origin_time =
            sealed.origin_time.instant().ok_or_else(|| upstream(Reason::Malformed))?;
        let mut sum = within(chain.origin.correction, Span::ZERO, MAX_RESIDENCE)
            .ok_or_else(|| upstream(Reason::CorrectionLimit))?;
        let (mut bound, mut sums) = (Some(Span::ZERO), Vec::new());
        let (statement, mut trail) = sync.origin_statement(&self.scope, chain, sealed.origin_time);
        let mut claims = vec![Claim { signer: grandmaster, statement }];
        for hop in &chain.hops {
            let signer = Signer { clock: hop.egress.clock, generation: hop.generation };
            let member = self.in_date(signer, Role::TransparentClock, time).map_err(upstream)?;
            if claims.iter().any(|claim| claim.signer.signer.clock == signer.clock) {
                return Err(upstream(Reason::RepeatedSigner));
            }
            let (share, hop_bound) = share(hop, bound, limits).map_err(|reason| {
                let is_own = claims.len() == chain.hops.len() && reason == Reason::CorrectionLimit;
                match reason {
                    _ if is_own => Rejection { reason, blame: Blame::Node(sealer()) },
                    // Any outsider can pose as a switch to a clock that allows those.
                    Reason::UnsignedHop | Reason::UnvouchedLimit => {
                        Rejection { reason, blame: Blame::Path(claims[0].signer.name.clone()) }
                    }
                    _ => upstream(reason),
                }
            })?;
            sums.push(sum);
            (sum, bound) = (sum + share, hop_bound);
            let (statement, next) = self.scope.hop(&trail, hop);
            claims.push(Claim { signer: member, statement });
            trail = next;
        }
        if sealed.seal.correction.span() != Some(sum) {
            return Err(upstream(Reason::CorrectionSum));
        }
        let evidence = match &sealed.envelope {
            Some(envelope) => self.restate_as_seals(envelope, chain, &sums, &mut claims),
            None => Evidence::Aggregate,
        };
        Ok(CheckedChain {
            evidence,
            chain: chain.clone(),
            claims,
            trail,
            departure: origin_time + sum,
            bound,
        })
    }

    /// With Ed25519, what each earlier clock signed is the Follow_Up as it sent it. `sums` are the
    /// corrections that those had.
    fn restate_as_seals(
        &self,
        envelope: &Message,
        chain: &Chain,
        sums: &[Span],
        claims: &mut [Claim],
    ) -> Evidence {
        let mut earlier = envelope.clone();
        let ports =
            [envelope.header.source].into_iter().chain(chain.hops.iter().map(|hop| hop.egress));
        for (count, (egress, (kept, sum))) in ports.zip(chain.seals.iter().zip(sums)).enumerate() {
            let (hops, seals) = (chain.hops[..count].into(), chain.seals[..count].into());
            earlier.set_record(self.scope.site.tag(), &Chain { hops, seals, ..*chain });
            let signer = claims[count].signer.signer;
            let seal = kept.restore(egress, signer.generation, (*sum).into());
            claims[count].statement = self.scope.message(signer, &earlier, seal);
        }
        Evidence::Seals(chain.seals.iter().map(|kept| kept.signature).collect())
    }

    fn in_date(
        &self,
        signer: Signer,
        role: Role,
        time: Instant<Master>,
    ) -> Result<Arc<Member>, Reason> {
        let member = self.member(signer, &[role])?;
        if member.in_date(time) { Ok(member.clone()) } else { Err(Reason::OutOfDate) }
    }
}

/// A hop's part of the correction, and the bound after it.
///
/// `CorrectionLimit` is kept for what no honest clock signs. A link delay beyond our limit may be
/// within the hop's own, and so has a reason that does not accuse it.
fn share(
    hop: &Hop,
    bound_before: Option<Span>,
    limits: Limits,
) -> Result<(Span, Option<Span>), Reason> {
    let (bound, max_link_delay) = (hop.bound.span(), limits.link_delay);
    let unvouched = match (bound, limits.unvouched) {
        (Some(_), _) if hop.unvouched == Correction::ZERO => Span::ZERO,
        (None, Some(most)) => within(hop.unvouched, -most, most).ok_or(Reason::UnvouchedLimit)?,
        _ => return Err(Reason::UnsignedHop),
    };
    let has_fallen = bound.is_some_and(|bound| bound_before.is_none_or(|before| bound < before));
    let residence = within(hop.residence, Span::ZERO, MAX_RESIDENCE)
        .filter(|_| !has_fallen)
        .ok_or(Reason::CorrectionLimit)?;
    // The hop applied the limit in its own seconds and signed in the grandmaster's.
    let limit = max_link_delay + max_link_delay / 1000;
    let link_delay = within(hop.link_delay, -limit, limit).ok_or(Reason::LinkDelay)?;
    Ok((residence + link_delay + unvouched, bound))
}

fn within(correction: Correction, least: Span, most: Span) -> Option<Span> {
    correction.span().filter(|span| (least..=most).contains(span))
}
