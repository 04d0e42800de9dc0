//! A table that keeps only its newest entries.

use std::collections::{BTreeMap, VecDeque};

pub(super) struct Recent<K, V, const LIMIT: usize> {
    entries: BTreeMap<K, V>,
    /// Oldest first.
    order: VecDeque<K>,
}

impl<K, V, const LIMIT: usize> Default for Recent<K, V, LIMIT> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), order: VecDeque::new() }
    }
}

impl<K: Ord + Clone, V, const LIMIT: usize> Recent<K, V, LIMIT> {
    pub(super) fn insert(&mut self, key: K, value: V) {
        if self.entries.insert(key.clone(), value).is_none() {
            self.order.push_back(key);
        }
        if self.order.len() > LIMIT
            && let Some(oldest) = self.order.pop_front()
        {
            self.entries.remove(&oldest);
        }
    }
}

impl<K, V, const LIMIT: usize> std::ops::Deref for Recent<K, V, LIMIT> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}
