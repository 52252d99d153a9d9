//! Compiles each revision of a policy into a snapshot, and reuses the work for unchanged files.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::{Document, Overrun, Policy};

use super::budget::Excess;
use super::classes::Classes;
use super::fallback;
use super::revision::Revision;
use super::rules::Rules;
use crate::blocks::{self, BlockIndex};
use crate::border_index::BorderIndex;
use crate::changes::Changes;
use crate::locate::{EndpointIndex, Locator, RangeIndex};
use crate::namespaces::Namespaces;
use crate::numbering::{Block, Numbering};
use crate::requests::RequestIndex;
use crate::services::{Inputs, ServiceIndex, Signatures, ZoneCache};
use crate::sides::Layout;
use crate::tables::Tables;
use crate::{Error, Limits, Meters, Sides, Snapshot};

pub struct Compiler {
    sides: Sides,
    limits: Limits,
    last: Option<Arc<Snapshot>>,
    /// The intermediate results behind the tables of `last`.
    work: Option<(Rules, Classes)>,
    /// The policy that was in force before this compiler's first.
    resumed: Option<Policy>,
    /// The policy given for `last`, if the compiler had to restrict it, and how it did.
    restricted: Option<(Policy, Vec<Overrun>)>,
    zones: ZoneCache,
    blocks: Arc<[blocks::Block]>,
    /// Flows that were judged before this generation must be judged again.
    reevaluate_in: u32,
}

impl Compiler {
    pub fn new(sides: Sides) -> Self {
        Self::with_limits(sides, Limits::default())
    }

    pub fn with_limits(sides: Sides, limits: Limits) -> Self {
        Self {
            sides,
            limits,
            last: None,
            work: None,
            resumed: None,
            restricted: None,
            zones: ZoneCache::default(),
            blocks: Arc::default(),
            reevaluate_in: 0,
        }
    }

    /// Gives the first compilation last good rules to fall back on, such as those in force before a
    /// restart. Without any, a cluster that is over a limit is closed.
    pub fn resume_from(&mut self, last_good: &Policy) {
        self.resumed = Some(last_good.clone());
    }

    /// Sets the blocks that later snapshots have, whatever their policy.
    pub fn set_blocks(&mut self, blocks: Arc<[blocks::Block]>) {
        self.blocks = blocks;
    }

    /// Makes the next snapshot count as a change for every connection, even if its policy is the same.
    pub fn reevaluate_all_flows(&mut self) {
        self.reevaluate_in = self.last.as_ref().map_or(0, |last| last.generation + 1);
    }

    /// Compiles the next revision. On error, no generation or rule id is used up.
    ///
    /// A cluster that is over a limit causes no error. It keeps its last good rules or is closed,
    /// and is listed in [`Snapshot::overruns`]. Border rules that have expired by [`Policy::now`] are
    /// left out, so compile the same policy again at [`Snapshot::next_expiry`].
    pub fn compile(&mut self, policy: &Policy) -> Result<Arc<Snapshot>, Error> {
        let layout = self.sides.resolve(policy)?;
        let in_force = self.last.as_ref().map(|last| &last.unresolved);
        let last_good = in_force.or(self.resumed.as_ref()).cloned();
        let mut overruns = match &self.restricted {
            Some((before, overruns))
                if same_declarations(before, policy)
                    && fallback::still_apply(overruns, before, policy) =>
            {
                overruns.clone()
            }
            _ => Vec::new(),
        };
        loop {
            let enforced = match overruns.is_empty() {
                true => policy.clone(),
                false => policy.restricted(&overruns, last_good.as_ref())?,
            };
            match self.attempt(&enforced, layout.clone(), &overruns) {
                Ok(snapshot) => {
                    self.restricted = (!overruns.is_empty()).then(|| (policy.clone(), overruns));
                    (self.last, self.resumed) = (Some(snapshot.clone()), None);
                    return Ok(snapshot);
                }
                Err(excess) => {
                    fallback::escalate(&mut overruns, excess, policy, last_good.as_ref())?
                }
            }
        }
    }

    /// Compiles `unresolved`, in which `overruns` have been applied.
    fn attempt(
        &mut self,
        unresolved: &Policy,
        layout: Layout,
        overruns: &[Overrun],
    ) -> Result<Arc<Snapshot>, Excess> {
        let policy = &unresolved.resolved(self.last.as_ref().map(|last| &last.policy));
        let generation = self.last.as_ref().map_or(1, |last| last.generation + 1);
        let last = self.last.clone();
        let last = (last.as_deref()).filter(|last| same_declarations(&last.policy, policy));

        let same_ranges = last.filter(|last| {
            last.policy.clusters() == policy.clusters() && last.policy.remaps().eq(policy.remaps())
        });
        let ranges = match same_ranges {
            Some(last) => last.locator.ranges.clone(),
            None => Arc::new(RangeIndex::new(policy, layout)),
        };
        let same_namespaces = last.filter(|l| l.policy.namespaces().eq(policy.namespaces()));
        let namespaces = match same_namespaces {
            Some(last) => last.namespaces.clone(),
            None => Arc::new(Namespaces::of(policy)),
        };
        let rule_ids = number_rules(self.last.as_deref(), policy);
        let same_rules = last.filter(|last| last.rule_ids.is_same(&rule_ids));

        let earlier = last.map(|last| EndpointIndex::clone(&last.locator.endpoints));
        let mut endpoints = earlier.unwrap_or_default();
        let update = endpoints.update(policy);
        let limits = self.limits;
        let revision = Revision {
            policy,
            rule_ids: &rule_ids,
            namespaces: &namespaces,
            limits: &limits,
            overruns,
        };
        if last.is_none() {
            self.work = None;
        }
        let added = same_rules.and(same_namespaces).map(|_| &update.added[..]);
        let tables = self.build_tables(revision, &mut endpoints, added)?;
        let requests = match same_rules {
            Some(last) => last.requests.clone(),
            None => self.index_requests(revision)?,
        };

        if same_rules.is_none() {
            self.zones = ZoneCache::default();
        }
        let locator = Locator {
            ranges,
            endpoints: Arc::new(endpoints),
        };
        let unchanged = same_ranges.and(same_namespaces).and(same_rules);
        let on_wire = |real: IpAddr| locator.ranges.wire_addresses(real);
        let changed: HashSet<IpAddr> = update.changed.into_iter().flat_map(on_wire).collect();
        let inputs = Inputs {
            locator: &locator,
            signatures: &Signatures::new(policy, &tables, &locator.ranges, &self.zones),
            generation,
        };
        let earlier = self.last.as_ref().map(|last| &last.services);
        let (services, dialled) =
            ServiceIndex::new(policy, inputs, earlier, unchanged.map(|_| &changed));

        let changes = match unchanged.filter(|_| generation != self.reevaluate_in) {
            Some(last) => {
                let mut changes = last.changes.clone();
                for address in dialled.into_iter().flat_map(on_wire).chain(changed) {
                    changes.record(address, generation);
                }
                changes
            }
            None => Changes::of_everything(generation),
        };
        let mut reported = policy.closed_clusters();
        reported.retain(|closed| {
            overruns
                .iter()
                .all(|it| it.cluster != closed.cluster || !it.closes_cluster())
        });
        reported.extend_from_slice(overruns);
        let mut snapshot = Snapshot {
            meters: Meters::default(),
            blocks: BlockIndex::default(),
            policy: policy.clone(),
            unresolved: unresolved.clone(),
            border: BorderIndex::new(policy, &rule_ids),
            generation,
            locator,
            namespaces,
            rule_ids,
            tables,
            requests,
            services,
            changes,
            overruns: reported,
        };
        let last = self.last.as_deref();
        snapshot.meters = snapshot.assign_meters(last.map_or(&Meters::default(), |it| &it.meters));
        snapshot.blocks =
            snapshot.index_blocks_after(self.blocks.clone(), last.map(|it| &it.blocks));
        Ok(Arc::new(snapshot))
    }

    /// An error discards the intermediate results, which are then ahead of the last snapshot.
    fn index_requests(&mut self, revision: Revision) -> Result<Option<Arc<RequestIndex>>, Excess> {
        let (policy, limits) = (revision.policy, revision.limits);
        let earlier = self.last.as_ref().and_then(|last| last.requests.as_deref());
        match RequestIndex::new(policy, revision.rule_ids, earlier, limits.pattern_states) {
            Ok(index) => Ok(index.map(Arc::new)),
            Err(error) => {
                self.work = None;
                Err(Excess::patterns(error, policy, limits))
            }
        }
    }

    /// Updates the tables and the endpoints' classes. `added` holds the new endpoints if nothing
    /// else changed. An error discards the intermediate results, which are then incomplete.
    fn build_tables(
        &mut self,
        revision: Revision,
        endpoints: &mut EndpointIndex,
        added: Option<&[Block]>,
    ) -> Result<Tables, Excess> {
        let (mut rules, classes) = self
            .work
            .take()
            .map_or_else(Default::default, |(r, c)| (r, Some(c)));
        let extended = (classes.zip(added))
            .and_then(|(it, added)| it.extend(&rules, revision, endpoints, added));
        let classes = match extended {
            Some(classes) => classes,
            None => {
                rules.lower(revision)?;
                Classes::new(&mut rules, revision, endpoints)?
            }
        };
        let tables = Tables::new(
            rules.stages.clone(),
            rules.ranks.clone(),
            classes.table(),
            rules.destination_conditions.clone(),
        );
        self.work = Some((rules, classes));
        Ok(tables)
    }
}

fn number_rules(last: Option<&Snapshot>, policy: &Policy) -> Numbering {
    let count = |document: &Document| document.rules.len() + document.isolations.len();
    let unnumbered = Numbering::default();
    let earlier = last.map_or(&unnumbered, |last| &last.rule_ids);
    earlier.next(policy, policy.stages().len() as u32, count).0
}

/// Whether cluster ids and stages are the same in both. If not, nothing can be reused.
fn same_declarations(one: &Policy, other: &Policy) -> bool {
    let [names, other_names] = [one, other].map(|p| p.clusters().iter().map(|c| &c.name));
    one.stages() == other.stages() && names.eq(other_names)
}
