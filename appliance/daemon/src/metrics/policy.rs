//! Metrics of the policy in force and of its rules.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use picket_control::reports::{ClusterStatus, HeldBack};
use picket_model::text::Plain;

use super::listed_rules::ListedRules;
use super::page::Page;
use crate::state::DaemonState;

impl DaemonState<'_, '_> {
    pub(super) fn rules(&self, page: &mut Page, listed_rules: &ListedRules) {
        let hits = self.policy.hits();
        let listed = listed_rules.update(&hits);
        // Two names may be the same once escaped, and a page must not have one series twice.
        let mut series = BTreeMap::<_, u64>::new();
        for rule in &listed {
            let labels = [
                ("action", rule.action.as_str()),
                ("kind", rule.kind.as_str()),
                ("name", rule.name.as_deref().unwrap_or_default()),
                ("origin", rule.origin.as_deref().unwrap_or_default()),
                ("stage", &rule.stage),
                ("tier", rule.tier.as_deref().unwrap_or_default()),
            ];
            let escaped = labels.map(|(name, value)| (name, Plain(value).to_string()));
            *series.entry(escaped).or_default() += hits[rule];
        }
        let mut family = page.counter(
            "rule_hits_total",
            "New connections that each rule has decided.",
        );
        for (labels, hits) in &series {
            family.add(
                &labels.each_ref().map(|(name, value)| (*name, &**value)),
                *hits,
            );
        }
        page.gauge(
            "rules_unlisted",
            "Rules that have hits but no series, because of max_rules.",
        )
        .add(&[], hits.len() - listed.len());
    }

    pub(super) fn clusters(&self, page: &mut Page) {
        let live = self.policy.live_clusters(self.clock.now());
        let mut by_cluster = |name, help, value: fn(&ClusterStatus) -> Option<u64>| {
            let mut family = page.gauge(name, help);
            for cluster in &live {
                if let Some(value) = value(cluster) {
                    family.add(&[("cluster", &cluster.name)], value);
                }
            }
        };
        by_cluster(
            "cluster_age_seconds",
            "Time since a live cluster's state was last confirmed.",
            |cluster| Some(cluster.age_seconds),
        );
        by_cluster(
            "cluster_max_stale_seconds",
            "The age at which a live cluster's state expires.",
            |cluster| cluster.max_stale_seconds,
        );
        by_cluster(
            "cluster_stale",
            "Whether a live cluster's state has expired, so that its pods are unknown.",
            |cluster| Some(cluster.stale.into()),
        );

        let over_budget = self.policy.over_budget();
        let mut family = page.gauge(
            "cluster_over_budget",
            "Whether a cluster is over its limits, so that it keeps its last good rules or is closed.",
        );
        for cluster in self.policy.snapshot().policy().clusters() {
            family.add(
                &[("cluster", &cluster.name)],
                over_budget.contains(&cluster.name),
            );
        }
    }

    pub(super) fn hold(&self, page: &mut Page) {
        let summary = self.policy.summary.load();
        page.gauge("policy_held", "Whether a rollback holds earlier rules.")
            .add(&[], summary.hold.is_some());
        let snapshot = self.policy.snapshot();
        let mut by_owner = |name, help, count: fn(&HeldBack) -> usize| {
            // Two names may be the same once escaped.
            let clusters = snapshot.policy().clusters().iter();
            let mut series =
                BTreeMap::from_iter(clusters.map(|it| (Plain(&it.name).to_string(), 0)));
            for it in summary.hold.iter().flat_map(|hold| &hold.held_back) {
                *series.entry(Plain(&it.owner).to_string()).or_default() += count(it);
            }
            let mut family = page.gauge(name, help);
            for (owner, count) in &series {
                family.add(&[("owner", owner)], *count);
            }
        };
        by_owner(
            "policy_held_back_changes",
            "Changes of the rules on disk that a rollback keeps out of force.",
            |it| it.changes,
        );
        by_owner(
            "policy_held_back_denies",
            "Those held-back changes that came after the rollback and may deny traffic.",
            |it| it.new_denies,
        );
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
        page.gauge(
            "policy_saved",
            "Whether the last write of the policy to state_dir succeeded.",
        )
        .add(&[], self.archive.failure().is_none());
    }
}
