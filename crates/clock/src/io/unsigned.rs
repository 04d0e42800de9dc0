//! What a port that serves or forwards has to say of a Sync that it has sent, before that is signed.
//! The part only states it. The instance has it signed and sent, inline or on the second network.

use super::env::Env;
use super::keys::Keys;
use crate::base::*;

pub(crate) enum Unsigned {
    FollowUp(Box<Draft>),
    /// With the port that it speaks of.
    Witness(usize, Box<Witness>),
}

/// A Follow_Up that lacks only its aggregate and its seal.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) port: usize,
    /// Those that our record names. The node may change to others while a job is out.
    pub(crate) keys: Arc<Keys>,
    pub(crate) message: Message,
    pub(crate) chain: Chain,
    /// Our part of the chain, as it is signed.
    pub(crate) statement: Vec<u8>,
    pub(crate) sync_sent: Reading,
    /// The proof of its Sync, if that went bare.
    pub(crate) sync_proof: Option<Tlv>,
}

/// What every clock states of a Sync that left at `sent`. The rest is zero.
pub(crate) fn witness(env: &Env, follow_up: &Header, origin: Timestamp, sent: Reading) -> Witness {
    Witness {
        generation: 0,
        sync: SyncId { source: follow_up.source, sequence: follow_up.sequence },
        origin_time: origin,
        correction: follow_up.correction,
        sync_sent: Timestamp::floor(sent.local),
        error_ns: error_ns(sent.error),
        epoch: env.epoch,
        session: [0; 8],
        counter: 0,
        log_interval: 0,
        ingress: Ingress::default(),
        signature: [0; 64],
    }
}

/// What one clock on the way adds to a power profile's inaccuracy, unless that is set. With hardware
/// timestamps it is the profiles' allowance for a transparent clock.
pub(crate) fn hop_inaccuracy(env: &Env) -> Span {
    let is_hardware = env.attachments.iter().all(|port| port.is_hardware || !port.passes(false));
    env.settings.inaccuracy.unwrap_or(if is_hardware { Span::nanos(50) } else { Span::micros(50) })
}

/// A timestamp's error as a record states it.
pub(crate) fn error_ns(error: Span) -> u32 {
    u32::try_from(error.as_nanos_ceil()).unwrap_or(u32::MAX)
}
