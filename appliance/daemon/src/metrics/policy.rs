//! Metrics of the policy in force and of its rules.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use picket_policy::Citation;

use super::page::Page;
use crate::lock::lock;
use crate::state::DaemonState;

/// The rules that have a series. A rule keeps its series while it is in the policy, so that series
/// do not come and go with the traffic.
pub struct ListedRules {
    limit: usize,
    rules: Mutex<HashSet<Citation>>,
}

impl ListedRules {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            rules: Mutex::default(),
        }
    }
}

impl DaemonState<'_, '_> {
    pub(super) fn rules(&self, page: &mut Page, listed_rules: &ListedRules) {
        let mut listed = lock(&listed_rules.rules);
        let hits = self.policy.hits();
        listed.retain(|rule| hits.contains_key(rule));
        let mut others: Vec<_> = hits.iter().filter(|(r, _)| !listed.contains(r)).collect();
        others.sort_by_key(|(_, hits)| Reverse(**hits));
        let room = listed_rules.limit - listed.len();
        listed.extend(others.iter().take(room).map(|(rule, _)| (*rule).clone()));

        let mut family = page.counter(
            "rule_hits_total",
            "New connections that each rule has decided.",
        );
        for (rule, hits) in hits.iter().filter(|(rule, _)| listed.contains(rule)) {
            let labels = [
                ("action", rule.action.as_str()),
                ("kind", rule.kind.as_str()),
                ("name", rule.name.as_deref().unwrap_or_default()),
                ("origin", rule.origin.as_deref().unwrap_or_default()),
                ("stage", &rule.stage),
                ("tier", rule.tier.as_deref().unwrap_or_default()),
            ];
            family.add(&labels, *hits);
        }
        page.gauge(
            "rules_unlisted",
            "Rules that have hits but no series, because of max_rules.",
        )
        .add(&[], hits.len() - listed.len());
    }

    pub(super) fn reloads(&self, page: &mut Page) {
        let policy = self.policy;
        let summary = policy.summary.load();
        page.gauge("policy_info", "The revision of the policy in force.")
            .add(&[("revision", &summary.revision)], true);
        page.gauge("policy_rules", "Rules in the policy in force.")
            .add(&[], summary.rules);
        page.gauge("policy_endpoints", "Endpoints in the policy in force.")
            .add(&[], summary.endpoints);
        page.gauge(
            "policy_age_seconds",
            "Time since the policy in force was written.",
        )
        .add(
            &[],
            summary.written.elapsed().unwrap_or_default().as_secs_f64(),
        );
        page.gauge(
            "policy_load_duration_seconds",
            "Time that the last load took to read and compile.",
        )
        .add(&[], summary.load_time.as_secs_f64());
        page.counter(
            "policy_reloads_total",
            "Changes of the policy on disk that were applied or refused.",
        )
        .add(&[("result", "success")], policy.applied.load(Relaxed))
        .add(&[("result", "failure")], policy.refused.load(Relaxed));
        page.gauge(
            "policy_last_reload_successful",
            "Whether the policy on disk is the one in force.",
        )
        .add(&[], policy.refusal.load().is_none());
    }
}
