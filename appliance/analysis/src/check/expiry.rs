//! Finds the border rules that are about to expire. Those that have expired are notices.

use picket_model::Timestamp;
use picket_policy::{Citation, Snapshot};

use super::finding::{Finding, Severity};

/// How far ahead an expiry is reported.
const SOON_SECONDS: u64 = 14 * 24 * 3600;

pub(super) fn expiring(snapshot: &Snapshot) -> Vec<Finding> {
    let horizon = Timestamp(snapshot.policy().now().0.saturating_add(SOON_SECONDS));
    let finding = |(id, rule): (_, &picket_model::Rule)| {
        let time = rule.expires().filter(|&time| time <= horizon)?;
        let message = format!("it expires at {time}");
        Some(Finding {
            rule: Some(Citation::of(snapshot, id)),
            ..Finding::new(Severity::Note, "expires-soon", &*rule.origin, message)
        })
    };
    let mut findings = Vec::from_iter(snapshot.rules().filter_map(finding));
    // A rule that names a Service is resolved into several.
    findings.dedup_by(|a, b| a.rule == b.rule);
    findings
}
