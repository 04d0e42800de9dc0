//! The records of a Follow_Up: what every clock on the path did, and the last one's seal.

use super::{SessionId, Signature};
use crate::codec::{Codec, DecodeError, Reader, layout};
use crate::{Correction, PortIdentity, Timestamp};

/// A compressed BLS12-381 G1 point: one signature, or the sum of several.
pub type Aggregate = [u8; 48];

/// How a chain's signatures travel. The byte leaves room for other layouts after the origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Hop records under one aggregate signature.
    InlineBls = 1,
}

impl Codec for Mode {
    fn write(&self, out: &mut Vec<u8>) {
        (*self as u8).write(out);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        match reader.read::<u8>()? {
            1 => Ok(Self::InlineBls),
            _ => Err(DecodeError::Record),
        }
    }
}

layout! {
    /// The grandmaster's part. Its port and preciseOriginTimestamp are the Follow_Up's own.
    pub struct Origin {
        /// Which of the grandmaster's keys in the roster signed this.
        pub generation: u16,
        /// The Sync's session.
        pub session: SessionId,
        /// The Sync's counter.
        pub counter: u64,
        /// What the grandmaster put into the correctionField.
        pub correction: Correction,
    }
}

layout! {
    /// One transparent clock's part. Times are in the grandmaster's seconds.
    pub struct Hop {
        /// The port by which the Sync left.
        pub egress: PortIdentity,
        /// Which of the clock's keys in the roster signed this.
        pub generation: u16,
        /// How long the Sync stayed in the clock.
        pub residence: Correction,
        /// How long the Sync took on the link before it.
        pub link_delay: Correction,
        /// What switches that cannot sign added on that link.
        pub unvouched: Correction,
        /// How wrong the corrections up to here can be; overflow once a link was unsigned.
        pub bound: Correction,
    }
}

/// The origin and every hop since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    /// How the signatures travel.
    pub mode: Mode,
    /// The grandmaster's part.
    pub origin: Origin,
    /// The transparent clocks' parts, nearest the grandmaster first.
    pub hops: Vec<Hop>,
    /// The sum of the origin's and every hop's signature.
    pub aggregate: Aggregate,
}

impl Codec for Chain {
    fn write(&self, out: &mut Vec<u8>) {
        self.mode.write(out);
        (self.hops.len() as u8).write(out);
        self.origin.write(out);
        self.hops.iter().for_each(|hop| hop.write(out));
        self.aggregate.write(out);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (mode, count, origin): (Mode, u8, Origin) =
            (reader.read()?, reader.read()?, reader.read()?);
        let hops = (0..count).map(|_| reader.read()).collect::<Result<_, _>>()?;
        Ok(Self { mode, origin, hops, aggregate: reader.read()? })
    }
}

layout! {
    /// The sender's signature over the Follow_Up as it sent it. Replaced at every hop.
    pub struct Seal {
        /// The sender's port.
        pub egress: PortIdentity,
        /// Which of the sender's keys in the roster signed this.
        pub generation: u16,
        /// The correctionField as sent.
        pub correction: Correction,
        /// When the Sync left, on the sender's unsteered clock.
        pub sync_sent: Timestamp,
        /// How wrong that timestamp can be.
        pub error_ns: u32,
        /// Random at every start of that clock.
        pub epoch: u64,
        /// By the sender's Ed25519 key.
        pub signature: Signature,
    }
}
