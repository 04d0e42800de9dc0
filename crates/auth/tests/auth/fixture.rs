//! A seeded site, and one honest message of each kind.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::*;
use vouchtime_wire::record::*;
use vouchtime_wire::*;

pub(crate) const NOW: Instant<Master> = Instant::at(Span::secs(1_800_000_000));
pub(crate) const MAX_LINK_DELAY: Span = Span::millis(10);

pub(crate) fn rng(seed: u64) -> ChaCha20Rng {
    ChaCha20Rng::seed_from_u64(seed)
}

pub(crate) fn name(text: &str) -> Name {
    text.parse().unwrap()
}

/// Node 0 is `gm`, the last is `pmu1`, and between them stand `tc1` and on.
pub(crate) struct Fixture {
    pub(crate) authority: AuthorityKey,
    pub(crate) notaries: Vec<Notary>,
    pub(crate) verifier: Verifier,
    pub(crate) session: SessionKey,
}

impl Fixture {
    pub(crate) fn new(hops: usize) -> Self {
        Self::with(hops, |_| {})
    }

    pub(crate) fn with(hops: usize, edit: impl Fn(&mut Vec<Member>)) -> Self {
        let mut rng = rng(1588);
        let scope = Scope { site: SiteId(*b"vouchtime vector"), domain: 3, vlan: 5 };
        let authority = AuthorityKey::generate(&mut rng);
        let (mut notaries, mut members) = (Vec::new(), Vec::new());
        for index in 0..hops + 2 {
            let (text, role) = match index {
                0 => ("gm".into(), Role::Grandmaster),
                _ if index <= hops => (format!("tc{index}"), Role::TransparentClock),
                _ => ("pmu1".into(), Role::Slave),
            };
            let keys = Arc::new(NodeKeys::generate(&mut rng));
            let signer = Signer { clock: ClockIdentity([index as u8 + 1; 8]), generation: 1 };
            members.push(Member::new(
                name(&text),
                signer,
                vec![role],
                0..2_000_000_000,
                keys.public(),
            ));
            notaries.push(Notary { scope, signer, keys });
        }
        edit(&mut members);
        let roster = Roster::issue(&authority, scope.site, 7, members).unwrap();
        let session = notaries[0].open_session(0x1122, 7, &mut rng);
        Self { authority, notaries, verifier: Verifier::new(Arc::new(roster), 3, 5), session }
    }

    pub(crate) fn port(&self, node: usize) -> PortIdentity {
        PortIdentity { clock: self.notaries[node].signer.clock, number: 2 }
    }

    pub(crate) fn tag(&self) -> SiteTag {
        self.verifier.scope().site.tag()
    }

    fn message(&self, node: usize, body: Body) -> Message {
        Message::new(3, self.port(node), 77, body)
    }

    pub(crate) fn announce(&self) -> Message {
        let data = Announce {
            origin: Timestamp::ZERO,
            utc_offset: 37,
            reserved: 0,
            priority1: 128,
            quality: ClockQuality { class: 248, accuracy: 0xfe, variance: 0xffff },
            priority2: 128,
            grandmaster: self.port(0).clock,
            steps_removed: 0,
            time_source: 0xa0,
        };
        let mut message = self.message(0, Body::Announce(data));
        let power = b"\x1c\x12\x9d\0\0\x01\0\x09\0\0\0\x32\0\0\0\x64\0\0".to_vec();
        message.tlvs.push(Tlv { kind: Tlv::ORGANIZATION_EXTENSION, value: power });
        message.set_record(self.tag(), self.session.record());
        let session = self.session.record().id();
        let proof = AnnounceProof { session, counter: 9, source_error_ns: 250, signature: [0; 64] };
        self.session.sign_announce(&mut message, proof);
        message
    }

    pub(crate) fn sync(&self, nonce: u8) -> (Message, SignedSync) {
        let mut message = self.message(0, Body::Sync(Timestamp::ZERO));
        let session = self.session.record().id();
        let proof = SyncProof { session, counter: 42, nonce: [nonce; 16], signature: [0; 64] };
        let signed = self.session.sign_sync(&mut message, proof);
        (message, signed)
    }

    /// The Follow_Up after the nodes of `path`, each of which signs its record as `edit` leaves it.
    pub(crate) fn follow_up(&self, path: &[usize], edit: impl Fn(usize, &mut Hop)) -> Message {
        let (scope, sync, time) = (self.verifier.scope(), self.sync(1).1, Timestamp::floor(NOW));
        let origin =
            Origin { generation: 1, session: sync.session, counter: 42, correction: Correction(3) };
        let mut chain = Chain::new(Mode::InlineBls, origin);
        let (statement, mut trail) = sync.origin_statement(&scope, &chain, time);
        chain.aggregate = Blst.sign(&self.notaries[0].keys, &statement, None).unwrap();
        for (index, &node) in path.iter().enumerate() {
            let mut hop = Hop {
                egress: self.port(node),
                generation: 1,
                residence: Span::micros(10 + node as i64).into(),
                link_delay: Span::nanos(500).into(),
                unvouched: Correction::ZERO,
                bound: Span::micros(index as i64 + 1).into(),
            };
            edit(node, &mut hop);
            let (statement, next) = scope.hop(&trail, &hop);
            let keys = &self.notaries[node].keys;
            chain.aggregate = Blst.sign(keys, &statement, Some(&chain.aggregate)).unwrap();
            chain.hops.push(hop);
            trail = next;
        }
        let mut message = self.message(0, Body::FollowUp(time));
        self.seal(path.last().map_or(0, |&node| node), &mut message, &chain);
        message
    }

    /// Puts `chain` in, with a correctionField to match, and seals as `node`.
    pub(crate) fn seal(&self, node: usize, message: &mut Message, chain: &Chain) {
        let shares = chain.hops.iter().map(|hop| hop.residence.0.wrapping_add(hop.link_delay.0));
        message.header.correction =
            Correction(shares.fold(chain.origin.correction.0, i64::wrapping_add));
        message.set_record(self.tag(), chain);
        self.reseal(node, message);
    }

    pub(crate) fn reseal(&self, node: usize, message: &mut Message) {
        let seal = Seal {
            egress: self.port(node),
            generation: 1,
            correction: message.header.correction,
            sync_sent: Timestamp::floor(Instant::<Local>::at(Span::secs(12))),
            error_ns: 8,
            epoch: 0x3344,
            signature: [0; 64],
        };
        self.notaries[node].seal(message, seal);
    }

    pub(crate) fn peer_delay(&self) -> Message {
        let at = |nanos| Timestamp::floor(Instant::<Local>::at(Span::nanos(nanos)));
        let body = Response { timestamp: at(2_000), requester: self.port(0) };
        let mut message = self.message(1, Body::PdelayRespFollowUp(body));
        let proof = PeerDelayProof {
            generation: 1,
            request_nonce: [2; 16],
            response_nonce: [3; 16],
            request_received: at(1_000),
            response_sent: at(2_000),
            error_ns: 8,
            epoch: 0x3344,
            signature: [0; 64],
        };
        self.notaries[1].sign_peer_delay(&mut message, proof);
        message
    }

    pub(crate) fn probe_reply(&self) -> Message {
        let mut message = self.message(0, Body::Signaling(self.port(1)));
        message.set_record(self.tag(), self.session.record());
        let reply = ProbeReply {
            request: ProbeRequest { session: self.session.record().id(), nonce: [4; 16] },
            received: Timestamp::floor(NOW),
            sent: Timestamp::floor(NOW + Span::micros(30)),
            sync_counter: 42,
            announce_counter: 9,
            signature: [0; 64],
        };
        self.session.sign_probe_reply(&mut message, reply);
        message
    }

    /// Every check of a Follow_Up against the Sync of [`Fixture::sync`], the pairing included.
    pub(crate) fn judge(
        &self,
        follow_up: &Message,
        nonce: u8,
    ) -> Result<CheckedChain, (Reason, String)> {
        let named = |rejection: Rejection| (rejection.reason, rejection.blame.to_string());
        let sealed =
            self.verifier.follow_up(follow_up).map_err(|reason| (reason, "link".into()))?;
        let sync = self.sync(nonce).1;
        let checked = self
            .verifier
            .chain(&sealed, &sync, NOW, Limits::new(MAX_LINK_DELAY, None))
            .map_err(named)?;
        if !Blst.verify(&checked.claims, &checked.chain.aggregate) {
            return Err(named(checked.bad_aggregate()));
        }
        Ok(checked)
    }
}
