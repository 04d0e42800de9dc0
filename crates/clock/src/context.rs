//! What every part of a node shares: who it is, the present moment, and the queues to the driver.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::ChaCha20Rng;
use vouchtime_auth::{Blame, CookieKey, Name, Notary, Reason, Rejection, Role, Verifier};
use vouchtime_wire::record::{Nonce, SYNC_LEN, SiteTag, SyncProof};
use vouchtime_wire::{
    Body, ClockIdentity, Frame, Instant, Local, MacAddr, Message, PEER_DELAY_MULTICAST,
    PortIdentity, Reading, Span, Tlv, Vlan,
};

use crate::job::Jobs;
use crate::side::Publisher;
use crate::{Attachment, Carrier, Credentials, Event, Notice, Policy, Settings, grandmaster, link};
use crate::{Datagram, Mode};

/// A frame to send.
#[derive(Debug)]
pub struct Transmit {
    /// Where.
    pub port: usize,
    /// From the destination address on, with any VLAN tag.
    pub frame: Vec<u8>,
    /// If present, return it with the frame's transmit timestamp; or drop it if none comes.
    pub token: Option<Token>,
}

/// Leaves with an event message and returns with its transmit timestamp.
#[derive(Debug)]
pub struct Token {
    pub(crate) port: usize,
    pub(crate) epoch: u64,
    pub(crate) purpose: Purpose,
}

impl Token {
    /// Says that the hardware has written `time`, since the epoch, over the timestamp field of the
    /// message that left with this token. An answer to peer delay allows for that.
    pub fn overwritten_with(&mut self, time: Span) {
        if let Purpose::PdelayResp(answer) = &mut self.purpose {
            answer.overwritten = Some(time);
        }
    }
}

/// A token carries all that is needed to go on, so a lost timestamp leaves nothing behind.
#[derive(Debug)]
pub(crate) enum Purpose {
    PdelayReq { sequence: u16 },
    DelayReq { sequence: u16 },
    PdelayResp(Box<link::Answer>),
    Sync(Box<grandmaster::SentSync>),
    Transit { id: u64 },
}

pub(crate) struct Security {
    pub(crate) verifier: Verifier,
    pub(crate) notary: Notary,
}

impl Security {
    pub(crate) fn new(credentials: Credentials, settings: &Settings) -> Arc<Self> {
        let Credentials { roster, member, keys } = credentials;
        let verifier =
            Verifier::new(roster, settings.domain, settings.vlan.map_or(0, |vlan| vlan.id));
        Arc::new(Self {
            notary: Notary { scope: verifier.scope(), signer: member.signer, keys },
            verifier,
        })
    }

    pub(crate) fn site(&self) -> SiteTag {
        self.notary.scope.site.tag()
    }
}

pub(crate) struct Context {
    pub(crate) settings: Settings,
    pub(crate) identity: ClockIdentity,
    /// Absent in plain PTP.
    pub(crate) security: Option<Arc<Security>>,
    /// Names this run of the unsteered clock.
    pub(crate) epoch: u64,
    pub(crate) rng: ChaCha20Rng,
    pub(crate) now: Reading,
    pub(crate) attachments: Vec<Attachment>,
    /// The ports whose event messages go without TLVs, because only plain devices listen there.
    pub(crate) is_bare: Vec<bool>,
    pub(crate) transmits: VecDeque<Transmit>,
    pub(crate) datagrams: VecDeque<Datagram>,
    pub(crate) publisher: Publisher,
    pub(crate) events: VecDeque<Event>,
    pub(crate) jobs: Jobs,
}

impl Context {
    pub(crate) fn new(
        mut settings: Settings,
        credentials: Option<Credentials>,
        mut rng: ChaCha20Rng,
        now: Reading,
    ) -> Self {
        if settings.role == Role::Grandmaster {
            // It follows another only to learn a time that it will sign for.
            (settings.steer, settings.policy, settings.max_step) = (false, Policy::Enforce, None);
            settings.max_class = u8::MAX;
        }
        let identity = match &credentials {
            Some(credentials) => credentials.member.signer.clock,
            None => settings.ports.first().map_or(MacAddr::zero(), |port| port.mac).into(),
        };
        let attached =
            |port: &crate::PortSettings| Attachment::new(port.mac, Carrier::Forwarding, true);
        let security = credentials.map(|credentials| Security::new(credentials, &settings));
        Self {
            jobs: Jobs::new(settings.ports.len()),
            attachments: settings.ports.iter().map(attached).collect(),
            datagrams: VecDeque::new(),
            publisher: Publisher::new(
                CookieKey::generate(&mut rng),
                settings.ports.len(),
                now.local,
            ),
            is_bare: vec![false; settings.ports.len()],
            settings,
            identity,
            security,
            epoch: rng.random(),
            rng,
            now,
            transmits: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub(crate) fn local(&self) -> Instant<Local> {
        self.now.local
    }

    /// Whether time that is not verified may be used and passed on.
    pub(crate) fn accepts_plain(&self) -> bool {
        self.security.is_none() || self.settings.policy == Policy::Monitor
    }

    /// Whether there is a roster, and this clock is not in it.
    pub(crate) fn is_stranger(&self, clock: ClockIdentity) -> bool {
        self.security.as_ref().is_some_and(|security| !security.verifier.roster().knows(clock))
    }

    /// Whether statements go over the second network.
    pub(crate) fn is_side_channel(&self) -> bool {
        self.security.is_some() && self.settings.mode == Mode::SideChannel
    }

    /// What the way to a port takes longer than the mean of both ways.
    pub(crate) fn asymmetry(&self, port: usize) -> Span {
        self.settings.ports[port].calibration.asymmetry
    }

    /// What peer delay is padded to. A bare Sync is shorter than it anyway.
    pub(crate) fn sync_length(&self) -> usize {
        if self.is_side_channel() { 0 } else { SYNC_LEN }
    }

    /// A clock's name in the roster, or else its identity.
    pub(crate) fn name_of(&self, clock: ClockIdentity) -> Name {
        let member =
            self.security.as_ref().and_then(|security| security.verifier.roster().find(clock));
        member.map_or_else(|| clock.into(), |member| member.name.clone())
    }

    pub(crate) fn address_of(&self, clock: ClockIdentity) -> Option<SocketAddr> {
        self.settings.addresses.get(&self.name_of(clock)).copied()
    }

    pub(crate) fn blame_link(&self, from: Option<Name>, reason: Reason) -> Rejection {
        Rejection { reason, blame: Blame::Link { from, to: self.settings.name.clone() } }
    }

    pub(crate) fn send_datagram(&mut self, to: SocketAddr, message: &Message) {
        self.datagrams.push_back(Datagram { to, bytes: message.encode() });
    }

    pub(crate) fn nonce(&mut self) -> Nonce {
        self.rng.random()
    }

    pub(crate) fn port_identity(&self, port: usize) -> PortIdentity {
        PortIdentity { clock: self.identity, number: port as u16 + 1 }
    }

    pub(crate) fn message(&self, port: usize, sequence: u16, body: Body) -> Message {
        Message::new(self.settings.domain, self.port_identity(port), sequence, body)
    }

    /// A Sync as `port` sends it.
    pub(crate) fn sync_for<'a>(&self, port: usize, sync: &'a Message) -> Cow<'a, Message> {
        let mut sync = Cow::Borrowed(sync);
        if self.is_bare[port] && sync.header.domain == self.settings.domain {
            sync.to_mut().tlvs.retain(|tlv| !tlv.is_record());
        }
        sync
    }

    /// What [`Self::sync_for`] has left out, for the Follow_Up to carry.
    pub(crate) fn proof_left_out(&self, port: usize, sync: &Message) -> Option<Tlv> {
        sync.tlvs.iter().find(|tlv| self.is_bare[port] && tlv.holds::<SyncProof>()).cloned()
    }

    /// Sends a message of our own domain.
    pub(crate) fn send(&mut self, port: usize, message: &Message, purpose: Option<Purpose>) {
        self.send_payload(
            port,
            message.destination(),
            self.settings.vlan,
            &message.encode(),
            purpose,
        );
    }

    pub(crate) fn send_payload(
        &mut self,
        port: usize,
        destination: MacAddr,
        vlan: Option<Vlan>,
        payload: &[u8],
        purpose: Option<Purpose>,
    ) {
        let attachment = self.attachments[port];
        if !attachment.passes(destination == PEER_DELAY_MULTICAST) {
            return;
        }
        let destination = self.settings.ports[port].peer.unwrap_or(destination);
        let protected = self.settings.authentication.as_ref().and_then(|association| {
            let mut message = Message::decode(payload)
                .ok()
                .filter(|message| message.header.domain == self.settings.domain)?;
            association.protect(&mut message);
            Some(message.encode())
        });
        let payload = protected.as_deref().unwrap_or(payload);
        let frame = Frame { destination, source: attachment.mac, vlan, payload }.encode();
        let token = purpose.map(|purpose| Token { port, epoch: self.epoch, purpose });
        self.transmits.push_back(Transmit { port, frame, token });
    }

    pub(crate) fn reject(&mut self, port: usize, rejection: Rejection) {
        if rejection.reason == Reason::UnsignedHop {
            self.notice(Notice::UnsignedSwitch { port });
        }
        self.events.push_back(Event::Rejected { port, rejection });
    }

    pub(crate) fn notice(&mut self, notice: Notice) {
        self.events.push_back(Event::Notice(notice));
    }
}

/// A timestamp's error as a record states it.
pub(crate) fn error_ns(error: Span) -> u32 {
    u32::try_from(error.as_nanos_ceil()).unwrap_or(u32::MAX)
}

/// The next deadline of a periodic timer: on its grid, unless a whole period was missed.
pub(crate) fn next_period(
    due: Instant<Local>,
    period: Span,
    now: Instant<Local>,
) -> Instant<Local> {
    if due + period > now { due + period } else { now + period }
}
