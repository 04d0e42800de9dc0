//! Checks chains several at a time, and on several cores.
//!
//! A chain holds if e(aggregate, g) is the product of e(hash of statement, key) over its signers.
//! Chains share their signers, so a sum of these equations needs one pairing for each key and not
//! for each statement. Every chain gets a secret random factor in that sum, or two errors could be
//! made to cancel; a batch with a bad chain then passes once in 2^64.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::thread;

use blst::min_sig::Signature;
use blst::{blst_fp12, blst_p1, blst_p2_affine};
use rand::rngs::ChaCha20Rng;
use rand::{CryptoRng, RngExt, SeedableRng};
use vouchtime_wire::record::Aggregate;

use crate::bls::SIGNATURE_SUITE;
use crate::chain::Evidence;
use crate::pairing::{self, Point};
use crate::{Blst, CheckedChain, Claim};

/// A thread is worth starting for so many pairings.
const PAIRINGS_A_THREAD: usize = 3;
/// And for so many chains of Ed25519.
const ED25519_A_THREAD: usize = 8;
/// A batch this small that has failed is checked chain by chain, and not split again.
const FEW: usize = 4;

/// Gives the verdicts of [`CheckedChain::holds`] under [`Blst`], sooner.
pub struct Batcher {
    rng: ChaCha20Rng,
    threads: usize,
}

/// A chain whose points are all in their groups.
struct Decoded<'a> {
    claims: &'a [Claim],
    keys: Vec<blst_p2_affine>,
    aggregate: Point,
}

/// A chain of a batch: its place among the verdicts, and its statements' hashes.
type Hashed<'a> = (usize, Decoded<'a>, Vec<Point>);

impl<'a> Decoded<'a> {
    fn new(claims: &'a [Claim], aggregate: &Aggregate) -> Option<Self> {
        let keys = claims
            .iter()
            .map(|claim| claim.signer.bls_key().map(|key| (*key).into()))
            .collect::<Option<_>>()?;
        let aggregate =
            Signature::uncompress(aggregate).ok().filter(|point| point.validate(true).is_ok())?;
        (!claims.is_empty()).then(|| Self { claims, keys, aggregate: aggregate.into() })
    }
}

fn hash(claims: &[Claim]) -> Vec<Point> {
    let points: Vec<blst_p1> = claims
        .iter()
        .map(|claim| pairing::hash_to_curve(&claim.statement, SIGNATURE_SUITE))
        .collect();
    pairing::to_points(&points)
}

impl Batcher {
    /// It uses up to `threads` at once. Nobody else may know what `rng` yields.
    pub fn new(threads: NonZero<usize>, rng: &mut impl CryptoRng) -> Self {
        Self { rng: ChaCha20Rng::from_rng(rng), threads: threads.get() }
    }

    /// Whether every clock of each chain signed its part.
    pub fn verify(&mut self, chains: &[&CheckedChain]) -> Vec<bool> {
        let aggregated =
            chains.iter().filter(|chain| matches!(chain.evidence, Evidence::Aggregate));
        let aggregated: Vec<(&[Claim], &Aggregate)> =
            aggregated.map(|chain| (&chain.claims[..], &chain.chain.aggregate)).collect();
        let mut verdicts = self.verify_aggregates(&aggregated).into_iter();
        let own = |chain: &&CheckedChain| {
            (!matches!(chain.evidence, Evidence::Aggregate)).then(|| chain.holds(&Blst))
        };
        let threads = ((chains.len() - aggregated.len()) / ED25519_A_THREAD).clamp(1, self.threads);
        let others = in_parallel(chains, threads, |part| Vec::from_iter(part.iter().map(own)));
        others
            .into_iter()
            .flatten()
            .map(|own| own.or_else(|| verdicts.next()) == Some(true))
            .collect()
    }

    /// Whether each aggregate is the sum of exactly its claims' signatures.
    #[doc(hidden)]
    pub fn verify_aggregates(&mut self, chains: &[(&[Claim], &Aggregate)]) -> Vec<bool> {
        if let [(claims, aggregate)] = chains {
            return vec![self.holds_alone(claims, aggregate)];
        }
        let places: Vec<usize> = (0..chains.len()).collect();
        let parts = in_parallel(&places, self.threads, |part| {
            let hashed = |&index: &usize| {
                let (claims, aggregate) = chains[index];
                Some((index, Decoded::new(claims, aggregate)?, hash(claims)))
            };
            part.iter().filter_map(hashed).collect::<Vec<Hashed<'_>>>()
        });
        let (hashed, mut verdicts): (Vec<Hashed<'_>>, Vec<bool>) =
            (parts.into_iter().flatten().collect(), vec![false; chains.len()]);
        self.sift(&hashed, &mut verdicts);
        verdicts
    }

    /// Marks the chains that hold, splitting a batch that fails.
    fn sift(&mut self, chains: &[Hashed<'_>], verdicts: &mut [bool]) {
        match chains.len() {
            0 => {}
            _ if self.hold_together(chains) => {
                chains.iter().for_each(|(index, ..)| verdicts[*index] = true)
            }
            1 => {}
            count => {
                let size = if count <= FEW { 1 } else { count.div_ceil(2) };
                chains.chunks(size).for_each(|part| self.sift(part, verdicts));
            }
        }
    }

    /// Each thread hashes and pairs its share of the statements.
    fn holds_alone(&self, claims: &[Claim], aggregate: &Aggregate) -> bool {
        let Some(chain) = Decoded::new(claims, aggregate) else { return false };
        let places: Vec<usize> = (0..=chain.claims.len()).collect();
        let loops = in_parallel(&places, self.threads_for(places.len()), |part| {
            let own = part[0]..(part[0] + part.len()).min(chain.claims.len());
            let (mut keys, mut points) =
                (chain.keys[own.clone()].to_vec(), hash(&chain.claims[own]));
            if part.len() > points.len() {
                keys.push(pairing::negated_generator());
                points.push(chain.aggregate);
            }
            pairing::miller_loops(&keys, &points)
        });
        cancel(loops)
    }

    fn hold_together(&mut self, chains: &[Hashed<'_>]) -> bool {
        type Terms = (blst_p2_affine, Vec<(Point, u64)>);
        let (mut by_key, mut aggregates) = (BTreeMap::<&[u8; 96], Terms>::new(), Vec::new());
        for (_, chain, hashes) in chains {
            let factor: u64 =
                if chains.len() == 1 { 1 } else { self.rng.random_range(1..=u64::MAX) };
            aggregates.push((chain.aggregate, factor));
            for ((claim, key), hash) in chain.claims.iter().zip(&chain.keys).zip(hashes) {
                by_key
                    .entry(&claim.signer.keys.bls)
                    .or_insert((*key, Vec::new()))
                    .1
                    .push((*hash, factor));
            }
        }
        let sums: Vec<Terms> =
            by_key.into_values().chain([(pairing::negated_generator(), aggregates)]).collect();
        cancel(in_parallel(&sums, self.threads_for(sums.len()), |part| {
            let sum = |(key, terms): &Terms| (*key, pairing::weighted_sum(terms.iter().copied()));
            let (keys, points): (Vec<blst_p2_affine>, Vec<blst_p1>) = part.iter().map(sum).unzip();
            pairing::miller_loops(&keys, &pairing::to_points(&points))
        }))
    }

    fn threads_for(&self, pairings: usize) -> usize {
        (pairings / PAIRINGS_A_THREAD).clamp(1, self.threads)
    }
}

fn cancel(loops: Vec<Option<blst_fp12>>) -> bool {
    loops
        .into_iter()
        .reduce(|a, b| Some(a? * b?))
        .flatten()
        .is_some_and(|product| pairing::is_one(&product))
}

/// Works on near-equal parts, none of them empty, in order. The first is the caller's, as is any
/// for which no thread can be started.
fn in_parallel<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a [T]) -> R + Sync,
) -> Vec<R> {
    let (mut parts, work) = (items.chunks(items.len().div_ceil(threads).max(1)), &work);
    thread::scope(|scope| {
        let own = parts.next();
        let others: Vec<_> = parts
            .map(|part| (part, thread::Builder::new().spawn_scoped(scope, move || work(part))))
            .collect();
        let own = own.map(work);
        let joined = others.into_iter().map(|(part, thread)| {
            thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| work(part))
        });
        own.into_iter().chain(joined).collect()
    })
}
