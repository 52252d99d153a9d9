//! The counts behind border rules' limits and audits, which all workers share.
//!
//! One compiler's snapshots all use one fixed table. A rule keeps its meter from one revision to the
//! next by its label, and a meter is given to another rule only once no flow counts against it.
//! Workers change a meter with single atomic operations, and only when a flow opens or ends.

use std::num::NonZeroU16;
use std::ops::Index;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use hashbrown::{HashMap, HashSet};
use picket_model::{Limit, MAX_AUDITED_RULES, MAX_LIMITED_RULES, Name};

use crate::RuleId;

/// Room for the rules of four revisions that have none in common.
const METERS: usize = 4 * (MAX_LIMITED_RULES + MAX_AUDITED_RULES);
const NANOS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MeterId(NonZeroU16);

/// It has a cache line to itself, so that workers contend only over the same rule.
#[derive(Default)]
#[repr(align(64))]
pub struct Meter {
    /// When the connections admitted so far will have been paid for, in nanoseconds. This is the
    /// generic cell rate algorithm, which is a token bucket in one word.
    paid_until: AtomicU64,
    flows: AtomicU32,
    pub refused_for_rate: AtomicU64,
    pub refused_for_flows: AtomicU64,
    pub audited: AtomicU64,
}

impl Meter {
    /// Counts a new flow if `limit` has room for it at `millis`. Otherwise counts a refusal.
    pub fn try_add_flow(&self, limit: Limit, millis: u64) -> bool {
        let most = limit.flows.unwrap_or(u32::MAX);
        let add = |flows| (flows < most).then(|| flows + 1);
        if self.flows.try_update(Relaxed, Relaxed, add).is_err() {
            self.refused_for_flows.fetch_add(1, Relaxed);
            return false;
        }
        let has_token = (limit.new_per_second).is_none_or(|rate| self.take_token(rate, millis));
        if !has_token {
            self.remove_flow();
            self.refused_for_rate.fetch_add(1, Relaxed);
        }
        has_token
    }

    /// The burst is one second's tokens.
    fn take_token(&self, per_second: u32, millis: u64) -> bool {
        let (now, cost) = (
            millis.saturating_mul(1_000_000),
            NANOS_PER_SECOND / u64::from(per_second.max(1)),
        );
        let pay = |paid_until: u64| {
            let next = paid_until.max(now).saturating_add(cost);
            (next - now <= NANOS_PER_SECOND).then_some(next)
        };
        self.paid_until.try_update(Relaxed, Relaxed, pay).is_ok()
    }

    /// Counts a flow that is open already, whatever the limit.
    pub fn add_flow(&self) {
        self.flows.fetch_add(1, Relaxed);
    }

    pub fn remove_flow(&self) {
        self.flows.fetch_sub(1, Relaxed);
    }

    pub fn flows(&self) -> u32 {
        self.flows.load(Relaxed)
    }

    fn reset(&self) {
        let (rate, flows) = (&self.refused_for_rate, &self.refused_for_flows);
        for count in [&self.paid_until, rate, flows, &self.audited] {
            count.store(0, Relaxed);
        }
    }
}

/// Empty until a policy first needs a meter.
#[derive(Clone, Default)]
pub struct MeterTable(Arc<[Meter]>);

impl Index<MeterId> for MeterTable {
    type Output = Meter;

    fn index(&self, id: MeterId) -> &Meter {
        &self.0[usize::from(id.0.get() - 1)]
    }
}

/// A limited or audited rule, with its meter.
pub struct MeteredRule {
    pub label: Name,
    /// `None` for an audited rule.
    pub limit: Option<Limit>,
    pub meter: MeterId,
}

/// The meters of one snapshot's rules.
#[derive(Default)]
pub struct Meters {
    pub table: MeterTable,
    rules: HashMap<RuleId, MeteredRule>,
}

impl Meters {
    /// Assigns the meters of the snapshot that follows this one.
    pub(crate) fn next<'a>(
        &self,
        rules: impl Iterator<Item = (RuleId, &'a Name, Option<Limit>)>,
    ) -> Self {
        let mut rules = rules.peekable();
        let table = match self.table.0.is_empty() && rules.peek().is_some() {
            true => MeterTable((0..METERS).map(|_| Meter::default()).collect()),
            false => self.table.clone(),
        };
        let known: HashMap<_, _> = self.rules().map(|it| (&it.label, it.meter)).collect();
        let taken: HashSet<_> = known.values().collect();
        let ids = (1..=table.0.len() as u16).filter_map(NonZeroU16::new);
        let mut free =
            (ids.map(MeterId)).filter(|id| !taken.contains(id) && table[*id].flows() == 0);
        let assign = |(id, label, limit): (RuleId, &Name, _)| {
            let unused = || free.next().inspect(|id| table[*id].reset());
            let meter = known.get(label).copied().or_else(unused)?;
            let label = label.clone();
            Some((
                id,
                MeteredRule {
                    label,
                    limit,
                    meter,
                },
            ))
        };
        let rules = rules.filter_map(assign).collect();
        Self { table, rules }
    }

    /// `None` if the table had no meter left for the rule. Its limit then refuses every new flow.
    pub fn of(&self, rule: RuleId) -> Option<&MeteredRule> {
        self.rules.get(&rule)
    }

    pub fn rules(&self) -> impl Iterator<Item = &MeteredRule> {
        self.rules.values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_race_get_exactly_the_limit() {
        let limit = |new_per_second, flows| Limit {
            new_per_second,
            flows,
        };
        for limit in [limit(Some(1000), None), limit(None, Some(1000))] {
            let meter = Meter::default();
            let race = || (0..2000).filter(|_| meter.try_add_flow(limit, 5)).count();
            let admitted: usize = std::thread::scope(|scope| {
                let threads = [(); 4].map(|()| scope.spawn(race));
                threads.map(|it| it.join().unwrap()).iter().sum()
            });
            assert_eq!((admitted, meter.flows()), (1000, 1000));
        }
    }
}
