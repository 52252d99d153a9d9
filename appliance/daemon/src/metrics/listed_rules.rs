//! Chooses the rules that get a series of their own.
//!
//! A rule keeps its series while it is in the policy, so that series do not come and go with the
//! traffic. The exception keeps one cluster from taking them all: at the limit, a cluster takes a
//! series from one that has at least two more.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Mutex;

use picket_policy::Citation;

use crate::lock::lock;

pub struct ListedRules {
    limit: usize,
    /// Sorted.
    rules: Mutex<Vec<Citation>>,
}

/// The cluster in an exported rule's origin, `KIND cluster/name`. It is empty for other rules.
fn cluster_of(rule: &Citation) -> &str {
    let object = rule
        .origin
        .as_ref()
        .and_then(|origin| origin.split_once(' '));
    let path = object.and_then(|(_, path)| path.split_once('/'));
    path.map_or("", |(cluster, _)| cluster)
}

impl ListedRules {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            rules: Mutex::default(),
        }
    }

    /// Returns the rules of `hits` that now have a series.
    pub fn update(&self, hits: &BTreeMap<Citation, u64>) -> Vec<Citation> {
        let mut listed = lock(&self.rules);
        // Within each cluster, rules that have a series come first, and then the busiest.
        let mut rules: Vec<_> = hits.iter().collect();
        rules.sort_by_cached_key(|(rule, hits)| {
            (listed.binary_search(rule).is_err(), Reverse(**hits))
        });
        let mut counts = BTreeMap::<_, usize>::new();
        let rank = |(rule, _)| {
            let count = counts.entry(cluster_of(rule)).or_default();
            *count += 1;
            (*count, rule)
        };
        // The clusters take turns.
        let mut ranked: Vec<(usize, &Citation)> = rules.into_iter().map(rank).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.truncate(self.limit);
        *listed = ranked.into_iter().map(|(_, rule)| rule.clone()).collect();
        listed.sort();
        listed.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(cluster: &str, number: u64) -> Citation {
        let origin = format!("NetworkPolicy {cluster}/shop/policy-{number}");
        let json = serde_json::json!({"kind": "rule", "action": "allow", "origin": origin, "stage": "ingress"});
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_cluster_that_has_every_series_gives_up_to_half_to_another() {
        let listed = ListedRules::new(10);
        let mut hits: BTreeMap<_, _> = (0..50).map(|n| (rule("west", n), 1000 + n)).collect();
        let first = listed.update(&hits);
        hits.insert(rule("west", 0), 1_000_000);
        assert_eq!(listed.update(&hits), first);

        for (eastern, expected) in [(2, 2), (50, 5)] {
            hits.extend((0..eastern).map(|n| (rule("east", n), 1)));
            let now = listed.update(&hits);
            let kept = now.iter().filter(|rule| first.contains(rule));
            assert_eq!((now.len(), kept.count()), (10, 10 - expected));
        }
    }
}
