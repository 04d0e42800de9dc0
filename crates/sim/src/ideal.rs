//! A stand-in for BLS, for runs too long to pay for pairings.
//!
//! A signature is a hash of the signer and the statement, and an aggregate is their sum. That is
//! trivial to forge, and it stands for an unforgeable one only because the simulated attackers sign
//! through [`Bls`] with the keys that they hold. No daemon links to this type.

use sha2::{Digest, Sha256};
use vouchtime_auth::{Bls, Claim, NodeKeys};
use vouchtime_wire::record::Aggregate;

pub(crate) struct Ideal;

fn signature(signer: &[u8; 32], statement: &[u8]) -> u128 {
    let digest = Sha256::new().chain_update(signer).chain_update(statement).finalize();
    u128::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

/// The sum and its checksum, so that, as with a curve point, random bytes do not decode.
fn encode(sum: u128) -> Aggregate {
    let mut aggregate = [0; 48];
    aggregate[..16].copy_from_slice(&sum.to_be_bytes());
    aggregate[16..].copy_from_slice(&Sha256::digest(sum.to_be_bytes()));
    aggregate
}

fn decode(aggregate: &Aggregate) -> Option<u128> {
    Some(u128::from_be_bytes(*aggregate.first_chunk()?)).filter(|&sum| encode(sum) == *aggregate)
}

impl Bls for Ideal {
    fn sign(
        &self,
        keys: &NodeKeys,
        statement: &[u8],
        onto: Option<&Aggregate>,
    ) -> Option<Aggregate> {
        let before = onto.map_or(Some(0), decode)?;
        Some(encode(before.wrapping_add(signature(&keys.ed25519_public(), statement))))
    }

    fn verify(&self, claims: &[Claim], aggregate: &Aggregate) -> bool {
        let signatures =
            claims.iter().map(|claim| signature(&claim.signer.keys().ed25519, &claim.statement));
        decode(aggregate) == Some(signatures.fold(0, u128::wrapping_add))
    }
}
