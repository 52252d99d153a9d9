//! Builds one owner's bit tables, and the rows that each class matches in them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::budget::{Account, Excess};
use super::rules::{Rules, Ungrouped};
use crate::tables::bits::{self, Bits, Chunk, MAX_ROWS};
use crate::tables::{BitTable, ConditionId, Group, PeerRows, TierGroup, TierId};

/// The steps that one range or port of a rule costs in a bit table.
pub(super) const RANGE_STEPS: usize = 64;

/// The steps that it costs to keep a new chunk.
const CHUNK_STEPS: usize = 8;

/// A table's position, and whether these are the rows matched as a peer and not as a subject.
type Role = (u32, bool);

/// The rows that some conditions match. Clones share their memory.
#[derive(Clone, Default)]
pub(super) struct RowSets(BTreeMap<Role, Arc<Bits>>);

struct Table {
    tier: TierId,
    rows: usize,
    table: Arc<BitTable>,
}

#[derive(Default)]
pub(super) struct BitTables {
    tables: Vec<Table>,
    /// The rows of each condition, a chunk at a time. No two conditions share a row in one role.
    rows: HashMap<ConditionId, Vec<(Role, usize, Chunk)>>,
}

impl BitTables {
    /// The tables get ids from `next_id` up.
    pub fn new(ungrouped: &Ungrouped, rules: &Rules, next_id: &mut u32) -> Self {
        let mut all = Self::default();
        for (&tier, links) in &ungrouped.links {
            for links in links.chunks(MAX_ROWS) {
                let (rows, conditions): (Vec<_>, Vec<_>) =
                    links.iter().map(|id| rules.bit_row(id)).unzip();
                let position = all.tables.len() as u32;
                for is_peer in [false, true] {
                    for (row, ends) in conditions.iter().enumerate() {
                        all.add_row(ends[usize::from(is_peer)], (position, is_peer), row);
                    }
                }
                let table = Arc::new(BitTable::new(*next_id, &rows));
                all.tables.push(Table {
                    tier,
                    rows: rows.len(),
                    table,
                });
                *next_id += 1;
            }
        }
        all
    }

    fn add_row(&mut self, condition: ConditionId, role: Role, row: usize) {
        let (at, chunk) = bits::single(row);
        let chunks = self
            .rows
            .entry(condition)
            .or_insert_with(|| Vec::with_capacity(1));
        match chunks.last_mut() {
            Some(last) if (last.0, last.1) == (role, at) => bits::toggle(&mut last.2, &chunk),
            _ => chunks.push((role, at, chunk)),
        }
    }

    /// `sets` with the rows of each of `conditions` added if they are absent, or else removed.
    pub fn toggled(
        &self,
        sets: &RowSets,
        conditions: impl IntoIterator<Item = ConditionId>,
        account: &mut Account,
    ) -> Result<RowSets, Excess> {
        account.spend(sets.0.len())?;
        let mut sets = sets.clone();
        for (role, at, chunk) in conditions
            .into_iter()
            .filter_map(|it| self.rows.get(&it))
            .flatten()
        {
            let empty = || Bits::new(self.tables[role.0 as usize].rows);
            let is_copied = sets.0.get_mut(role).and_then(Arc::get_mut).is_none();
            let set = Arc::make_mut(sets.0.entry(*role).or_insert_with(|| Arc::new(empty())));
            let copied = if is_copied {
                CHUNK_STEPS + set.chunk_count()
            } else {
                0
            };
            account.spend(1 + copied + CHUNK_STEPS * usize::from(set.toggle(*at, chunk)))?;
        }
        Ok(sets)
    }

    /// Turns `sets` into a class's groups as a subject, and its rows as a peer.
    pub fn finish(&self, sets: RowSets) -> (Vec<TierGroup>, Vec<PeerRows>) {
        let (mut groups, mut peer_rows) = (Vec::new(), Vec::new());
        for ((position, is_peer), rows) in sets.0.into_iter().filter(|(_, rows)| !rows.is_empty()) {
            let Table { tier, table, .. } = &self.tables[position as usize];
            match is_peer {
                true => peer_rows.push(PeerRows {
                    table: table.id,
                    stage: tier.stage,
                    rows,
                }),
                false => groups.push((*tier, Arc::new(Group::of_rows(table.clone(), rows)))),
            }
        }
        (groups, peer_rows)
    }
}
