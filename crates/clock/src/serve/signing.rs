//! How a server's messages are signed: by session keys that its long-term key certifies, each with
//! its own counters. An offer chooses once between that and plain PTP.

use rand::RngExt;

use crate::base::*;
use crate::config::Mode;
use crate::event::{Notice, Quality};
use crate::io::{Checked, Env, Keys, Outbox, Refusal, SentAnswer};
use crate::port::Gate;

/// The next session is announced so many times before it takes over.
const RENEWAL_ANNOUNCES: u32 = 5;

/// The defaults are plain PTP.
#[allow(unused_variables, reason = "the names say what sessions are given")]
pub(super) trait Signing: Portable {
    /// Signs the Sync that will be next, ahead of time.
    fn sign_sync(
        &self,
        env: &Env,
        out: &mut Outbox,
        sync: &mut Message,
    ) -> Option<(SignedSync, Arc<Keys>)> {
        None
    }

    /// That Sync has left, on every port.
    fn count_sync(&mut self) {}

    /// Call it before each round of Announces. Returns whether another session has taken over.
    fn begin_announces(&mut self, env: &Env, out: &mut Outbox) -> bool {
        false
    }

    /// It vouches for what `quality` has beyond the standard fields.
    fn sign_announce(&self, announce: &mut Message, quality: &Quality) {}

    /// The sessions themselves, for what plain PTP lacks altogether.
    fn sessions(&mut self) -> Option<&mut Sessions> {
        None
    }
}

pub(super) struct NoSigning;

impl Signing for NoSigning {}

struct Session {
    /// Those that certified it, which must also sign its Follow_Ups.
    keys: Arc<Keys>,
    key: SessionKey,
    /// The counters of the last messages that have left.
    syncs: u64,
    announces: u64,
}

impl Session {
    fn open(out: &mut Outbox, keys: &Arc<Keys>, timescale: u64) -> Self {
        let key =
            keys.notary.open_session(timescale, keys.verifier.roster().version(), &mut out.rng);
        Self { keys: keys.clone(), key, syncs: 0, announces: 0 }
    }

    /// Signs `answer` as the reply to a request, which came and was answered at these times.
    fn reply(&self, answer: &mut Message, request: ProbeRequest, times: [Instant<Master>; 2]) {
        let [received, sent] = times.map(Timestamp::floor);
        let (sync_counter, announce_counter) = (self.syncs, self.announces);
        let reply = ProbeReply {
            request,
            received,
            sent,
            sync_counter,
            announce_counter,
            signature: [0; 64],
        };
        answer.set_record(self.keys.site(), self.key.record());
        self.key.sign_probe_reply(answer, reply);
    }
}

fn source_error_ns(quality: &Quality) -> u64 {
    quality.error.and_then(|error| error.as_nanos_ceil().try_into().ok()).unwrap_or(u64::MAX)
}

/// Those of one timescale.
pub(super) struct Sessions {
    keys: Arc<Keys>,
    group: Option<Group>,
    current: Session,
    /// It rides along in Announces, so that receivers can probe it before it takes over.
    next: Option<Session>,
    renewal_due: Instant<Local>,
}

impl Sessions {
    pub(super) fn new(env: &Env, out: &mut Outbox, keys: Arc<Keys>, timescale: u64) -> Self {
        let current = Session::open(out, &keys, timescale);
        let group = env.settings.group.as_ref().map(|name| vouchtime_auth::group_of(name.as_str()));
        let renewal_due = env.local() + env.settings.session_lifetime;
        Self { keys, group, current, next: None, renewal_due }
    }

    /// Starts a session that names the new roster and key. Returns whether it has taken over at
    /// once, because the old key is no longer good at `time`.
    pub(super) fn recertify(
        &mut self,
        env: &Env,
        out: &mut Outbox,
        keys: Arc<Keys>,
        time: Instant<Master>,
    ) -> bool {
        let old = keys.verifier.roster().get(self.current.keys.notary.signer);
        let old =
            old.filter(|old| old.keys().ed25519 == self.current.keys.notary.keys.ed25519_public());
        if old.is_none_or(|old| old.is_revoked || !old.in_date(time)) {
            *self = Self::new(env, out, keys, self.current.key.record().timescale);
            return true;
        }
        self.keys = keys;
        self.next = None;
        self.renewal_due = env.local();
        false
    }

    /// A broadcast is an Announce, and takes its place in their count.
    pub(super) fn sign_broadcast(
        &mut self,
        message: &mut Message,
        header: [u8; 48],
        quality: &Quality,
    ) {
        message.set_record(self.keys.site(), &Broadcast { header });
        self.current.announces += 1;
        self.sign_announce(message, quality);
    }

    /// Answers a probe by the session that it asks for, or else by the current one. `times` are
    /// when it came and when the answer leaves.
    pub(super) fn answer_probe(
        &self,
        env: &Env,
        gate: &mut Gate,
        probe: &Message,
        times: [Instant<Master>; 2],
    ) -> Checked<Message> {
        // Another site's probe is none of our business.
        let request: ProbeRequest = self.keys.verifier.read(probe).map_err(|_| Refusal::NotOurs)?;
        if probe.encode().len() < PROBE_LEN {
            return Err(Reason::Malformed.into());
        }
        gate.probes.spend(env)?;
        let next = self.next.as_ref().filter(|next| next.key.record().id() == request.session);
        let mut answer =
            env.message(gate.index, probe.header.sequence, Body::Signaling(probe.header.source));
        next.unwrap_or(&self.current).reply(&mut answer, request, times);
        Ok(answer)
    }

    /// Makes an Announce the last message of an exchange across routers. It has no [`AnnounceProof`],
    /// so no node takes it for one of those that go to all.
    pub(super) fn sign_exchange(
        &self,
        announce: &mut Message,
        quality: &Quality,
        answer: &SentAnswer,
        times: [Instant<Master>; 2],
    ) {
        let site = self.keys.site();
        self.describe(announce, quality);
        announce.set_record(site, &SourceError::new(source_error_ns(quality)));
        announce.set_record(site, &answer.challenge);
        announce.set_record(site, &answer.hello);
        self.current.reply(announce, answer.request, times);
    }

    /// Adds what `quality` has that no standard field holds, but for the source error.
    fn describe(&self, announce: &mut Message, quality: &Quality) {
        let is_flagged =
            [Flags::LEAP_61, Flags::LEAP_59].map(|f| announce.header.flags.contains(f));
        if let Some(leap) = quality.utc.leap.filter(|_| !is_flagged.contains(&true)) {
            announce.set_record(self.keys.site(), &LeapNotice::new(leap.is_insertion));
        }
        self.group.iter().for_each(|group| announce.set_record(self.keys.site(), group));
    }
}

impl Signing for Sessions {
    fn sign_sync(
        &self,
        env: &Env,
        out: &mut Outbox,
        sync: &mut Message,
    ) -> Option<(SignedSync, Arc<Keys>)> {
        let Session { keys, key, syncs, .. } = &self.current;
        let (session, nonce) = (key.record().id(), out.rng.random());
        let proof = SyncProof { session, counter: syncs + 1, nonce, signature: [0; 64] };
        let signed = key.sign_sync(sync, proof);
        if env.settings.mode == Mode::SideChannel {
            sync.tlvs.clear();
        }
        Some((signed, keys.clone()))
    }

    fn count_sync(&mut self) {
        self.current.syncs += 1;
    }

    fn begin_announces(&mut self, env: &Env, out: &mut Outbox) -> bool {
        let (settings, now) = (&env.settings, env.local());
        let announces = Span::from_log_secs(settings.log_announce_interval) * RENEWAL_ANNOUNCES;
        let broadcasts = settings.log_broadcast_interval.map_or(Span::ZERO, Span::from_log_secs);
        let lead = announces.max(broadcasts * 2);
        if self.next.is_none() && now + lead >= self.renewal_due {
            self.next = Some(Session::open(out, &self.keys, self.current.key.record().timescale));
            self.renewal_due = now + lead;
        }
        let renewed = self.next.take_if(|_| now >= self.renewal_due).map(|next| {
            self.current = next;
            self.renewal_due = now + settings.session_lifetime;
            out.notice(Notice::SessionRenewed);
        });
        self.current.announces += 1;
        renewed.is_some()
    }

    fn sign_announce(&self, announce: &mut Message, quality: &Quality) {
        self.describe(announce, quality);
        let offered = [&self.current].into_iter().chain(&self.next);
        announce.tlvs.extend(offered.map(|s| Tlv::from_record(self.keys.site(), s.key.record())));

        let proof = AnnounceProof {
            session: self.current.key.record().id(),
            counter: self.current.announces,
            source_error_ns: source_error_ns(quality),
            signature: [0; 64],
        };
        self.current.key.sign_announce(announce, proof);
    }

    fn sessions(&mut self) -> Option<&mut Sessions> {
        Some(self)
    }
}
