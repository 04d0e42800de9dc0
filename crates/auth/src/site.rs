//! A new site: an authority, keys for every node, and the first roster.

use std::ops::Range;
use std::sync::Arc;

use rand::{CryptoRng, RngExt};

use crate::{AuthorityKey, Member, Name, NodeKeys, Role, Roster, RosterError, Signer, SiteId};

/// Everything that founding a site makes.
#[non_exhaustive]
pub struct Site {
    /// Signs the roster.
    pub authority: AuthorityKey,
    /// Version 1, with the nodes in the order given.
    pub roster: Arc<Roster>,
    /// Each node's secret keys, in the same order.
    pub keys: Vec<Arc<NodeKeys>>,
}

impl Site {
    /// `validity` is in seconds since 1970.
    pub fn generate(
        nodes: &[(Name, Role)],
        validity: Range<u64>,
        rng: &mut impl CryptoRng,
    ) -> Result<Self, RosterError> {
        let (authority, site) = (AuthorityKey::generate(rng), SiteId(rng.random()));
        let keys: Vec<Arc<NodeKeys>> =
            nodes.iter().map(|_| NodeKeys::generate(rng).into()).collect();
        let members = nodes.iter().zip(&keys).map(|((name, role), keys)| {
            Member::new(
                name.clone(),
                Signer::generate(rng),
                vec![*role],
                validity.clone(),
                keys.public(),
            )
        });
        let roster = Roster::issue(&authority, site, 1, members.collect())?.into();
        Ok(Self { authority, roster, keys })
    }
}
