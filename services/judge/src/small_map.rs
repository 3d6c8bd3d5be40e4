//! A map in order of key, for the many that hold an entry or two. A `BTreeMap` would make room for eleven.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// It reads as a slice of its entries.
#[derive(Serialize, Deserialize)]
pub(crate) struct SmallMap<K, V>(Vec<(K, V)>);

impl<K: Ord, V> SmallMap<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.place(key).ok().map(|index| &self.0[index].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.place(key).ok().map(|index| &mut self.0[index].1)
    }

    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let index = self.place(&key).unwrap_or_else(|index| {
            insert_tightly(&mut self.0, index, (key, make()));
            index
        });
        &mut self.0[index].1
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (&*key, value))
    }

    /// The entries whose keys are `first` or later.
    pub fn since(&self, first: &K) -> &[(K, V)] {
        &self.0[self.0.partition_point(|(key, _)| key < first)..]
    }

    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        self.0.retain(|(key, _)| keep(key));
        self.0.shrink_to_fit();
    }

    fn place(&self, key: &K) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| known.cmp(key))
    }
}

/// Leaves out a repeat. Most items come in order, so the end is tried first.
pub(crate) fn insert_in_order<T>(items: &mut Vec<T>, item: T, order: impl Fn(&T, &T) -> Ordering) {
    let is_latest = items.last().is_none_or(|last| order(last, &item).is_lt());
    if let Err(index) = if is_latest { Err(items.len()) } else { items.binary_search_by(|known| order(known, &item)) } {
        insert_tightly(items, index, item);
    }
}

/// Leaves a short list no spare room.
fn insert_tightly<T>(items: &mut Vec<T>, index: usize, item: T) {
    items.reserve_exact(usize::from(items.len() < 4));
    items.insert(index, item);
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K, V> std::ops::Deref for SmallMap<K, V> {
    type Target = [(K, V)];

    fn deref(&self) -> &[(K, V)] {
        &self.0
    }
}
