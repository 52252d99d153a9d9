//! Matches endpoints against the conditions of one owner.
//!
//! It works in two passes. The survey finds the conditions that each endpoint meets, and marks them
//! as crowded where there are too many. Once the groups and bit tables are built accordingly, the
//! second pass gives each endpoint its groups and rows.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::bit_tables::{BitTables, RANGE_STEPS, RowSets};
use super::budget::{Account, Excess, Owner};
use super::crowded::{Crowded, Met};
use super::facts::{Fact, Facts, Signature};
use super::rules::{Rules, Ungrouped};
use super::selector_index::SelectorIndex;
use crate::condition::Candidate;
use crate::tables::{ConditionId, PeerRows, TierGroup};

/// The most selectors to try on one endpoint, and the most conditions that it may meet, outside
/// the bit tables. The second bounds the groups and grids that a lookup visits.
const MAX_TRIED: usize = 64;
const MAX_MET: usize = 16;

/// Past either limit, all but this many of the conditions become crowded. Those with the most rules
/// stay, since they would make the bit tables largest.
const STAYING: usize = 4;

/// What an endpoint matches among one owner's rules.
#[derive(Default)]
pub(super) struct Match {
    pub conditions: Vec<ConditionId>,
    pub groups: Vec<TierGroup>,
    pub peer_rows: Vec<PeerRows>,
}

/// The endpoints that have one signature.
struct Surveyed {
    signature: Arc<Signature>,
    /// The conditions that they meet, of those that were not crowded at the time.
    met: Vec<ConditionId>,
    /// An index into [`Matcher::matches`], after the second pass.
    matched: Option<u32>,
}

/// Which conditions are crowded, for all owners.
pub(super) struct Crowding {
    pub crowded: HashSet<ConditionId>,
    /// The total size of the links that use each condition.
    pub sizes: HashMap<ConditionId, usize>,
}

impl Crowding {
    /// Marks all but the largest of `conditions` as crowded. The endpoint that forces this pays for
    /// the bit tables, so that no cluster's pods can exhaust what another spends on its own.
    fn thin_out(
        &mut self,
        mut conditions: Vec<ConditionId>,
        staying: usize,
        account: &mut Account,
    ) -> Result<(), Excess> {
        conditions.sort_unstable_by_key(|id| (self.sizes[id], *id));
        conditions.dedup();
        conditions.truncate(conditions.len().saturating_sub(staying));
        account.spend(
            conditions
                .iter()
                .map(|id| RANGE_STEPS * self.sizes[id])
                .sum(),
        )?;
        self.crowded.extend(conditions);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Matcher {
    pub owner: Owner,
    conditions: Vec<ConditionId>,
    facts: Facts,
    index: SelectorIndex,
    signature: Vec<Fact>,
    surveyed: Vec<Surveyed>,
    by_signature: HashMap<Arc<Signature>, u32>,

    crowded: Crowded,
    tables: BitTables,
    /// The rows that everyone matches, and those of each baseline of `crowded`.
    common_rows: RowSets,
    baseline_rows: HashMap<usize, RowSets>,
    pub matches: Vec<Match>,
    by_conditions: HashMap<(Vec<ConditionId>, Met), u32>,
}

impl Matcher {
    pub fn new(
        owner: Owner,
        conditions: Vec<ConditionId>,
        rules: &Rules,
        account: &mut Account,
    ) -> Result<Self, Excess> {
        let mut facts = Facts::default();
        let index =
            SelectorIndex::new(&conditions, &rules.symbols, &mut facts, account, |_, _| ())?;
        Ok(Self {
            owner,
            conditions,
            facts,
            index,
            ..Self::default()
        })
    }

    pub fn signature_count(&self) -> usize {
        self.surveyed.len()
    }

    /// The first pass. Returns a number to give to [`Self::match_of`].
    pub fn survey(
        &mut self,
        candidate: Candidate,
        rules: &Rules,
        crowding: &mut Crowding,
        account: &mut Account,
    ) -> Result<u32, Excess> {
        (self.facts).signature(candidate, account, &mut self.signature)?;
        account.spend(self.signature.len())?;
        if let Some(&known) = self.by_signature.get(&self.signature[..]) {
            return Ok(known);
        }
        let buckets = self.index.buckets(&self.signature, account)?;
        self.index
            .remove(&buckets, |id| crowding.crowded.contains(id));
        // One condition may have many selectors, so even the few that stay can be too many.
        for staying in [STAYING, 0] {
            if self.index.count(&buckets) > MAX_TRIED {
                let tried = self.index.selectors(&buckets).map(|(id, _)| id).collect();
                crowding.thin_out(tried, staying, account)?;
                self.index
                    .remove(&buckets, |id| crowding.crowded.contains(id));
            }
        }
        let met = self
            .index
            .met_by(&buckets, candidate, &rules.symbols, account)?;
        if met.len() > MAX_MET {
            crowding.thin_out(met.clone(), STAYING, account)?;
        }
        let (signature, number) = (
            Arc::<Signature>::from(&self.signature[..]),
            self.surveyed.len() as u32,
        );
        self.by_signature.insert(signature.clone(), number);
        self.surveyed.push(Surveyed {
            signature,
            met,
            matched: None,
        });
        Ok(number)
    }

    /// Builds the bit tables, between the passes.
    pub fn build(
        &mut self,
        ungrouped: &Ungrouped,
        rules: &Rules,
        crowding: &Crowding,
        next_table_id: &mut u32,
        account: &mut Account,
    ) -> Result<(), Excess> {
        account.spend(RANGE_STEPS * ungrouped.slow_size)?;
        let conditions = self.conditions.iter().copied();
        let crowded: Vec<_> = conditions
            .filter(|id| crowding.crowded.contains(id))
            .collect();
        self.crowded = Crowded::new(&crowded, &rules.symbols, &mut self.facts, account)?;
        self.tables = BitTables::new(ungrouped, rules, next_table_id);
        self.common_rows =
            (self.tables).toggled(&RowSets::default(), [ConditionId::NONE], account)?;
        Ok(())
    }

    /// The second pass. Returns an index into [`Self::matches`].
    pub fn match_of(
        &mut self,
        surveyed: u32,
        candidate: Candidate,
        rules: &Rules,
        crowding: &Crowding,
        account: &mut Account,
    ) -> Result<u32, Excess> {
        let Surveyed {
            signature,
            met,
            matched,
        } = &mut self.surveyed[surveyed as usize];
        if let Some(matched) = matched {
            return Ok(*matched);
        }
        let mut conditions = std::mem::take(met);
        conditions.retain(|id| !crowding.crowded.contains(id));
        let key = (
            conditions,
            self.crowded
                .met_by(signature, candidate, &rules.symbols, account)?,
        );
        let number = match self.by_conditions.get(&key) {
            Some(&known) => known,
            None => {
                let new = self.new_match(&key.0, &key.1, rules, account)?;
                let number = self.matches.len() as u32;
                self.matches.push(new);
                self.by_conditions.insert(key, number);
                number
            }
        };
        self.surveyed[surveyed as usize].matched = Some(number);
        Ok(number)
    }

    fn new_match(
        &mut self,
        conditions: &[ConditionId],
        crowded: &Met,
        rules: &Rules,
        account: &mut Account,
    ) -> Result<Match, Excess> {
        if let Some(at) = crowded
            .baseline
            .filter(|at| !self.baseline_rows.contains_key(at))
        {
            let met = self.crowded.baseline(at).iter().copied();
            self.baseline_rows
                .insert(at, self.tables.toggled(&self.common_rows, met, account)?);
        }
        let base = crowded
            .baseline
            .map_or(&self.common_rows, |at| &self.baseline_rows[&at]);
        let own = conditions.iter().chain(&crowded.differences).copied();
        let (mut groups, peer_rows) = self.tables.finish(self.tables.toggled(base, own, account)?);
        // Only a rule that belongs to no cluster can apply to every subject.
        let everyone = self.owner.is_none().then_some(ConditionId::NONE);
        let subjects = conditions.iter().copied().chain(everyone);
        groups.extend(subjects.flat_map(|subject| rules.groups_of(subject)));
        Ok(Match {
            conditions: conditions.to_vec(),
            groups,
            peer_rows,
        })
    }
}
