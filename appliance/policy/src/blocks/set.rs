//! The blocks of a box or a fleet, in a form that can be merged.
//!
//! A set holds blocks, and the ids of those that were removed. A merge takes the union of each, and
//! a removal wins. So copies agree whatever the order of the merges, and an old or incomplete copy
//! can neither lift a block nor bring one back.

use std::collections::{BTreeMap, HashMap};

use picket_model::text::{Plain, nearest};
use picket_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockTerms};
use crate::target::Target;

/// The most blocks that commands may add to one set. A merge may bring twice as many again: the
/// peer's and the fleet's.
pub const MAX_BLOCKS: usize = 50_000;
const MAX_MERGED: usize = 3 * MAX_BLOCKS;
/// How long a removal is remembered. Past [`MAX_MERGED`] removals, the oldest go earlier.
const REMOVAL_SECONDS: u64 = 90 * 24 * 3600;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct BlockSet {
    blocks: BTreeMap<Name, Block>,
    removed: BTreeMap<Name, Timestamp>,
}

impl BlockSet {
    /// The blocks, oldest first.
    pub fn list(&self) -> Vec<Block> {
        let mut blocks = Vec::from_iter(self.blocks.values().cloned());
        blocks.sort_by(|a, b| (a.terms.created, &a.end).cmp(&(b.terms.created, &b.end)));
        blocks
    }

    /// Adds `new`. Each replaces the blocks of its end and ports that would not outlast it. On an
    /// error nothing changes.
    pub fn add(&mut self, new: &[Block], now: Timestamp) -> Result<(), String> {
        let by_end: HashMap<_, _> = new.iter().map(|it| (&it.end, &it.terms)).collect();
        let is_replaced = |old: &&Block| {
            by_end.get(&old.end).is_some_and(|new| {
                (&new.ports, new.fleet) == (&old.terms.ports, old.terms.fleet)
                    && new.end_time() >= old.terms.end_time()
            })
        };
        let replaced = self.blocks.values().filter(is_replaced);
        let replaced = Vec::from_iter(replaced.map(|block| block.id.clone()));
        let total = self.blocks.len() - replaced.len() + new.len();
        if total > MAX_BLOCKS {
            return Err(format!(
                "that would make {total} blocks, and the limit is {MAX_BLOCKS}: block ranges \
                 instead of addresses, or unblock some first"
            ));
        }
        self.remove_ids(replaced, now);
        (self.blocks).extend(new.iter().map(|it| (it.id.clone(), it.clone())));
        Ok(())
    }

    /// Removes and returns the blocks that have one of `names` as their id or their end, or all if
    /// there is no list. If a name fits no block, nothing changes.
    pub fn remove(
        &mut self,
        names: Option<&[String]>,
        now: Timestamp,
    ) -> Result<Vec<Block>, String> {
        let mut removed = self.list();
        if let Some(names) = names {
            let canonical = |name: &String| match name.parse::<Target>() {
                Ok(end) => end.to_string(),
                Err(_) => name.clone(),
            };
            let mut is_found: BTreeMap<_, _> =
                names.iter().map(|it| (canonical(it), false)).collect();
            removed.retain(|block| {
                let mut mark = |name: &str| is_found.get_mut(name).map(|it| *it = true).is_some();
                mark(&block.id) | mark(&block.end.to_string())
            });
            if let Some((name, _)) = is_found.iter().find(|(_, is_found)| !**is_found) {
                return Err(self.no_such_block(name));
            }
        }
        self.remove_ids(removed.iter().map(|block| block.id.clone()), now);
        Ok(removed)
    }

    fn no_such_block(&self, name: &str) -> String {
        let names = self.blocks.values();
        let names = Vec::from_iter(names.flat_map(|it| [it.id.to_string(), it.end.to_string()]));
        let remedy = match nearest(name, names.iter().map(String::as_str)) {
            Some(near) => format!("did you mean `{}`?", Plain(near)),
            None => "`picket blocks` lists them".into(),
        };
        format!("no block has the id or end `{}`: {remedy}", Plain(name))
    }

    /// Records removals, also of blocks that this copy does not have.
    pub fn remove_ids(&mut self, ids: impl IntoIterator<Item = Name>, now: Timestamp) {
        for id in ids {
            self.blocks.remove(&id);
            self.removed.entry(id).or_insert(now);
        }
        self.forget_removals(now);
    }

    /// On an error nothing changes.
    pub fn merge(&mut self, other: Self, now: Timestamp) -> Result<(), String> {
        let mut merged = self.clone();
        merged.blocks.extend(other.blocks);
        for (id, time) in other.removed {
            let known = merged.removed.entry(id).or_insert(time);
            *known = time.max(*known);
        }
        (merged.blocks).retain(|id, _| !merged.removed.contains_key(id));
        merged.expire(now);
        merged.forget_removals(now);
        if merged.blocks.len() > MAX_MERGED {
            return Err(format!(
                "there would be over {MAX_MERGED} blocks, the limit"
            ));
        }
        *self = merged;
        Ok(())
    }

    /// Drops the blocks whose time is up. Every copy does so by itself.
    pub fn expire(&mut self, now: Timestamp) {
        self.blocks.retain(|_, it| it.terms.end_time() > now);
    }

    pub fn next_expiry(&self) -> Option<Timestamp> {
        self.blocks.values().filter_map(|it| it.terms.expires).min()
    }

    fn forget_removals(&mut self, now: Timestamp) {
        (self.removed).retain(|_, time| now.0.saturating_sub(time.0) < REMOVAL_SECONDS);
        if self.removed.len() > MAX_MERGED {
            let mut newest = Vec::from_iter(std::mem::take(&mut self.removed));
            newest.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
            self.removed = newest.into_iter().take(MAX_MERGED).collect();
        }
    }
}

/// A set on disk and in messages. Blocks are grouped by their terms, and removals by their time, so
/// that a long list of addresses stays small.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    blocks: Vec<(BlockTerms, BTreeMap<Name, Target>)>,
    removed: Vec<(Timestamp, Vec<Name>)>,
}

impl From<BlockSet> for Stored {
    fn from(set: BlockSet) -> Self {
        let mut blocks = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Block { id, end, terms } in set.blocks.into_values() {
            blocks.entry(terms).or_default().insert(id, end);
        }
        let mut removed = BTreeMap::<_, Vec<_>>::new();
        for (id, time) in set.removed {
            removed.entry(time).or_default().push(id);
        }
        Self {
            blocks: blocks.into_iter().collect(),
            removed: removed.into_iter().collect(),
        }
    }
}

impl From<Stored> for BlockSet {
    fn from(stored: Stored) -> Self {
        let mut set = Self::default();
        for (terms, ends) in stored.blocks {
            for (id, end) in ends {
                let terms = terms.clone();
                set.blocks.insert(id.clone(), Block { id, end, terms });
            }
        }
        for (time, ids) in stored.removed {
            set.removed.extend(ids.into_iter().map(|id| (id, time)));
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1000);

    fn block(id: &str, end: &str, expires: Option<u64>) -> Block {
        let terms = BlockTerms {
            created: NOW,
            expires: expires.map(Timestamp),
            ports: Vec::new(),
            reason: None,
            user: "root".into(),
            sudo_user: None,
            fleet: false,
        };
        let (id, end) = (id.into(), end.parse().unwrap());
        Block { id, end, terms }
    }

    fn ids(set: &BlockSet) -> String {
        set.blocks.keys().map(Name::as_str).collect()
    }

    #[test]
    fn an_old_or_empty_copy_neither_lifts_a_block_nor_brings_one_back() {
        let mut set = BlockSet::default();
        set.add(&[block("a", "10.0.0.1", None)], NOW).unwrap();
        let mut old = set.clone();
        set.add(&[block("b", "east/shop", None)], NOW).unwrap();
        set.remove(Some(&["10.0.0.1/32".into()]), NOW).unwrap();
        for copy in [old.clone(), BlockSet::default()] {
            set.merge(copy, NOW).unwrap();
            assert_eq!(ids(&set), "b");
        }
        old.merge(set.clone(), NOW).unwrap();
        assert_eq!(old, set);
    }

    #[test]
    fn blocking_an_end_again_never_shortens_its_block() {
        let mut set = BlockSet::default();
        for (id, expires, left) in [
            ("a", Some(2000), "a"),
            ("b", Some(3000), "b"),
            ("c", Some(2500), "bc"),
            ("d", None, "d"),
        ] {
            set.add(&[block(id, "east", expires)], NOW).unwrap();
            assert_eq!(ids(&set), left);
        }
    }

    #[test]
    fn a_command_past_the_limit_adds_nothing() {
        let numbered = |n: usize| block(&n.to_string(), &format!("east/ns-{n}"), None);
        let blocks = Vec::from_iter((0..=MAX_BLOCKS).map(numbered));
        let mut set = BlockSet::default();
        assert!(set.add(&blocks, NOW).unwrap_err().contains("limit"));
        assert_eq!(set, BlockSet::default());
        set.add(&blocks[1..], NOW).unwrap();
    }
}
