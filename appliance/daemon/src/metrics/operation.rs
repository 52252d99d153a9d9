//! Metrics of rules, modes, saved flows, the flow log and the pair.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use picket_engine::settings::Mode;
use picket_policy::Citation;

use super::Sources;
use super::page::Page;
use crate::lock;
use crate::reports::Role;

/// The rules that have a series. One keeps its place for as long as it is in the policy, so that
/// series do not come and go with the traffic.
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

impl Sources<'_, '_> {
    pub(super) fn rules(&self, page: &mut Page) {
        let mut listed = lock(&self.listed_rules.rules);
        let hits = self.policy.hits();
        listed.retain(|rule| hits.contains_key(rule));
        let mut others: Vec<_> = hits.iter().filter(|(r, _)| !listed.contains(r)).collect();
        others.sort_by_key(|(_, hits)| Reverse(**hits));
        let room = self.listed_rules.limit - listed.len();
        listed.extend(others.iter().take(room).map(|(rule, _)| (*rule).clone()));

        let mut family = page.counter("rule_hits_total", "Openings that each rule has decided.");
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
            "Rules with hits and no series, for want of room.",
        )
        .add(&[], hits.len() - listed.len());
    }

    pub(super) fn operation(&self, page: &mut Page) {
        page.gauge("audit_mode", "Whether what policy denies is forwarded.")
            .add(&[], self.mode == Mode::Audit);
        page.gauge(
            "policy_held",
            "Whether a rollback holds the previous rules.",
        )
        .add(&[], self.policy.summary.load().is_held);
        page.gauge(
            "flows_saved",
            "Whether flows are being saved for a restart.",
        )
        .add(&[], !self.saving_fails.load(Relaxed));
        let log = self.flow_log;
        page.counter("flow_log_lines_total", "Events written to the flow log.")
            .add(&[], log.written.load(Relaxed));
        page.counter("flow_log_lost_total", "Events missing from the flow log.")
            .add(&[("reason", "rate_limit")], log.over_rate.load(Relaxed))
            .add(&[("reason", "overflow")], log.overflowed.load(Relaxed))
            .add(&[("reason", "write_error")], log.unwritable.load(Relaxed));
    }

    pub(super) fn pair(&self, page: &mut Page) {
        let Some(pair) = self.pair else { return };
        let status = self.status_in(pair);
        page.gauge("pair_active", "Whether this box is the active one.")
            .add(&[], status.role == Role::Active);
        page.gauge(
            "pair_standby_ready",
            "Whether the other box could take over from this one.",
        )
        .add(&[], status.standby_ready);
        page.counter(
            "pair_updates_total",
            "Changes of flows that went between the boxes.",
        )
        .add(&[("direction", "sent")], pair.sent.load(Relaxed))
        .add(&[("direction", "received")], pair.received.load(Relaxed));
        page.counter(
            "pair_unplaced_total",
            "The other box's flows that found no room.",
        )
        .add(&[], pair.unplaced.load(Relaxed));
        page.counter(
            "pair_overflows_total",
            "Times that the standby fell too far behind.",
        )
        .add(&[], self.tap.overflows.load(Relaxed));
    }
}
