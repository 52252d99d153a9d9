//! The compiled policy that the workers use, with a hit counter for each rule.
//!
//! A rule id is valid only within its snapshot. So the counters belong to the snapshot, and later
//! snapshots share them while the ids stay the same. When no worker uses a set of counters any
//! more, its totals are carried over, keyed by each rule's identity.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use picket_engine::settings::Mode;
use picket_policy::{Citation, Decider, RuleId, Snapshot};

use super::freshness::Freshness;

/// By worker, then by rule id.
type Counters = [Box<[AtomicU64]>];

/// A snapshot with the counters of its rules, the age of its clusters, and the mode that it is
/// applied in.
pub struct ActivePolicy {
    pub snapshot: Arc<Snapshot>,
    pub freshness: Freshness,
    pub mode: Mode,
    counters: Arc<Counters>,
}

impl ActivePolicy {
    pub fn first(
        snapshot: Arc<Snapshot>,
        freshness: Freshness,
        mode: Mode,
        workers: usize,
    ) -> Self {
        let row = |_| (0..snapshot.rule_id_bound()).map(|_| 0.into()).collect();
        Self {
            counters: (0..workers).map(row).collect(),
            snapshot,
            freshness,
            mode,
        }
    }

    pub fn next(&self, snapshot: Arc<Snapshot>, freshness: Freshness, mode: Mode) -> Self {
        match Arc::ptr_eq(&self.snapshot, &snapshot)
            || are_numbered_alike(&self.snapshot, &snapshot)
        {
            true => Self {
                snapshot,
                freshness,
                mode,
                counters: self.counters.clone(),
            },
            false => Self::first(snapshot, freshness, mode, self.counters.len()),
        }
    }

    /// Only `worker` itself may call this.
    #[inline]
    pub fn hit(&self, worker: usize, rule: RuleId) {
        if let Some(counter) = self.counters[worker].get(rule.0 as usize) {
            counter.store(counter.load(Relaxed) + 1, Relaxed);
        }
    }

    fn counts(&self) -> impl Iterator<Item = (Decider<'_>, u64)> {
        (0..self.snapshot.rule_id_bound()).filter_map(|id| {
            let rows = self.counters.iter();
            let sum = rows.map(|row| row[id as usize].load(Relaxed)).sum();
            Some((self.snapshot.decider(RuleId(id))?, sum))
        })
    }

    fn add_to(&self, sums: &mut HashMap<u64, u64>) {
        for (decider, count) in self.counts().filter(|(_, count)| *count > 0) {
            *sums.entry(identity(decider)).or_default() += count;
        }
    }
}

fn are_numbered_alike(one: &Snapshot, other: &Snapshot) -> bool {
    fn place<T>((id, entry): (RuleId, &T)) -> (RuleId, *const T) {
        (id, ptr::from_ref(entry))
    }
    one.policy().stages() == other.policy().stages()
        && one.rules().map(place).eq(other.rules().map(place))
        && (one.isolations().map(place)).eq(other.isolations().map(place))
}

/// Identifies a rule across revisions, by its object and name. A hand-written rule has only a line
/// number, which any edit may change, so its content identifies it.
fn identity(decider: Decider<'_>) -> u64 {
    let is_line = |origin: &str| {
        (origin.rsplit_once(':')).is_some_and(|(_, line)| line.parse::<u32>().is_ok())
    };
    let mut hasher = DefaultHasher::new();
    match decider {
        Decider::Rule(r) if is_line(&r.origin) => {
            (&r.stage, &r.tier, r.action, &r.from, &r.to, &r.ports).hash(&mut hasher);
        }
        Decider::Isolation(i) if is_line(&i.origin) => {
            (&i.stage, &i.tier, &i.subjects).hash(&mut hasher);
        }
        _ => Citation::from(decider).hash(&mut hasher),
    }
    hasher.finish()
}

/// The replaced policies that are still in use, and the hit counts of those already freed.
#[derive(Default)]
pub struct HitHistory {
    retired: Vec<Arc<ActivePolicy>>,
    /// By identity, and only for rules of the current policy.
    carried: HashMap<u64, u64>,
}

impl HitHistory {
    pub fn retire(&mut self, active: Arc<ActivePolicy>) {
        self.retired.push(active);
    }

    /// Frees the replaced policies that no other thread holds. True if some remain.
    pub fn collect(&mut self, current: &ActivePolicy) -> bool {
        let mut has_carried = false;
        for active in std::mem::take(&mut self.retired) {
            match Arc::try_unwrap(active) {
                Err(held) => self.retired.push(held),
                Ok(last) if Arc::strong_count(&last.counters) == 1 => {
                    last.add_to(&mut self.carried);
                    has_carried = true;
                }
                Ok(_) => {}
            }
        }
        if has_carried && !self.carried.is_empty() {
            let present: HashSet<_> = current.counts().map(|(rule, _)| identity(rule)).collect();
            self.carried.retain(|rule, _| present.contains(rule));
        }
        !self.retired.is_empty()
    }

    /// The hit count of each rule of `current` that has any.
    pub fn hits(&self, current: &ActivePolicy) -> BTreeMap<Citation, u64> {
        let mut earlier = self.carried.clone();
        let mut seen = HashSet::from([current.counters.as_ptr()]);
        for active in &self.retired {
            if seen.insert(active.counters.as_ptr()) {
                active.add_to(&mut earlier);
            }
        }
        let mut hits = BTreeMap::new();
        for (decider, mut count) in current.counts() {
            if !earlier.is_empty() {
                count += earlier.remove(&identity(decider)).unwrap_or(0);
            }
            if count > 0 {
                *hits.entry(decider.into()).or_default() += count;
            }
        }
        hits
    }
}
