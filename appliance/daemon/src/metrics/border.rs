//! Metrics of blocks, and of border rules' limits and audits.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use picket_model::text::Plain;

use super::page::Page;
use crate::state::DaemonState;

/// How many blocks get a series of their own.
const LISTED_BLOCKS: usize = 100;

impl DaemonState<'_, '_> {
    pub(super) fn blocks(&self, page: &mut Page) {
        let snapshot = self.policy.snapshot();
        let blocks = snapshot.blocks().list();
        page.gauge("blocks", "Blocks in force.")
            .add(&[], blocks.len());
        page.gauge(
            "blocks_saved",
            "Whether the last write of the blocks to state_dir succeeded.",
        )
        .add(&[], self.policy.blocks.problem().is_none());
        let mut family = page.gauge(
            "block_created_timestamp_seconds",
            "When each of the newest blocks was set.",
        );
        for block in blocks.iter().rev().take(LISTED_BLOCKS) {
            let terms = &block.terms;
            let labels = [
                ("end", &*block.end.to_string()),
                ("id", &block.id),
                ("ports", &terms.port_list()),
                ("reason", terms.reason.as_deref().unwrap_or_default()),
                ("user", terms.author()),
            ];
            family.add(&labels, terms.created.0);
        }
    }

    pub(super) fn border_rules(&self, page: &mut Page) {
        let snapshot = self.policy.snapshot();
        let meters = snapshot.meters();
        // Two names may be the same once escaped, and a page must not have one series twice.
        let rules: BTreeMap<_, _> = (meters.rules())
            .map(|rule| (Plain(&rule.label).to_string(), rule))
            .collect();
        let with_limit = |has_limit: bool| {
            let rules = (rules.iter()).filter(move |(_, rule)| rule.limit.is_some() == has_limit);
            rules.map(|(name, rule)| (name.as_str(), &meters.table[rule.meter]))
        };
        let mut family = page.gauge(
            "border_rule_flows",
            "Open flows that count against each border rule's limit.",
        );
        for (name, meter) in with_limit(true) {
            family.add(&[("rule", name)], u64::from(meter.flows()));
        }
        let mut family = page.counter(
            "border_rule_refusals_total",
            "Attempts to connect that each border rule's limit refused.",
        );
        for (name, meter) in with_limit(true) {
            for (limit, count) in [
                ("flows", &meter.refused_for_flows),
                ("new_per_second", &meter.refused_for_rate),
            ] {
                family.add(&[("limit", limit), ("rule", name)], count.load(Relaxed));
            }
        }
        let mut family = page.counter(
            "border_rule_audits_total",
            "New connections that each audited border rule would have denied.",
        );
        for (name, meter) in with_limit(false) {
            family.add(&[("rule", name)], meter.audited.load(Relaxed));
        }
    }
}
