//! The order in which Kubernetes' policy kinds are tried.

use crate::dialects::stages::Tier;

pub const DRAFT_DENY: &str = "draft-deny";
pub const ADMIN: &str = "admin";
pub const DRAFT_ALLOW: &str = "draft-allow";
pub const NETWORK_POLICY: &str = "network-policy";
pub const BASELINE: &str = "baseline";
pub const DRAFT_BASELINE: &str = "draft-baseline";

/// Each tier with its priority. The three that Calico also has use its numbers, so that a network
/// plugin's own tiers can lie between them.
const PRIORITIES: [(&str, f64); 6] = [
    (DRAFT_DENY, f64::NEG_INFINITY),
    (ADMIN, 1_000.0),
    (DRAFT_ALLOW, 999_999.0),
    (NETWORK_POLICY, 1_000_000.0),
    (BASELINE, 10_000_000.0),
    (DRAFT_BASELINE, f64::INFINITY),
];

pub fn all() -> Vec<Tier> {
    let tier = |(name, priority): (&str, f64)| Tier {
        name: name.into(),
        priority,
    };
    PRIORITIES.map(tier).into()
}

/// For a plugin that has its own names for the other three.
pub fn drafts() -> Vec<Tier> {
    let mut tiers = all();
    tiers.retain(|it| [DRAFT_DENY, DRAFT_ALLOW, DRAFT_BASELINE].contains(&it.name.as_str()));
    tiers
}
