//! Which Calico policies a cluster has, and their tiers and order.

use std::collections::BTreeMap;

use compact_str::format_compact;

use super::copies::distinct;
use crate::objects::calico::{Policy, Tier};
use crate::objects::{Entry, Inventory, Key, Kind};

/// Every tier, by name.
pub fn tiers(inventory: &Inventory) -> BTreeMap<&str, Tier> {
    let declared = distinct(&inventory.calico_tiers, |tier| tier.key.name.clone());
    let declared = declared.into_iter().map(|it| (&*it.key.name, it.spec));
    declared.chain(Tier::built_in()).collect()
}

/// Calico's tools list each of Kubernetes' NetworkPolicies as a policy of their own too.
fn is_translation(inventory: &Inventory, key: &Key) -> bool {
    let name = key.name.strip_prefix("knp.default.");
    let original = name.map(|name| Key::new(Kind::NetworkPolicy, &key.namespace, name));
    !key.kind.is_stored_by_calico() && original.is_some_and(|it| inventory.holds(&it))
}

/// Each policy once, in the order of a tier: by `order`, then by the text `name/namespace/kind`.
pub fn policies(inventory: &Inventory) -> Vec<&Entry<Policy>> {
    let prefixed = |it: &Entry<Policy>| format_compact!("{}.{}", it.spec.tier, it.key.name);
    let mut policies = distinct(&inventory.calico_policies, prefixed);
    policies.retain(|it| !is_translation(inventory, &it.key));
    policies.sort_by_cached_key(|policy| {
        let Key {
            namespace, kind, ..
        } = &policy.key;
        format!(
            "{}/{namespace}/{}",
            public_name(inventory, policy),
            kind.name()
        )
    });
    policies.sort_by(|a, b| a.spec.order.total_cmp(&b.spec.order));
    policies
}

/// The name without the tier's prefix, if Calico added that only to store the policy.
fn public_name<'a>(inventory: &Inventory, policy: &'a Entry<Policy>) -> &'a str {
    let (key, tier) = (&policy.key, &policy.spec.tier);
    let public_kind = match key.namespace.is_empty() {
        true => Kind::CalicoGlobalPolicy,
        false => Kind::CalicoPolicy,
    };
    let is_public = |name| inventory.holds(&Key::new(public_kind, &key.namespace, name));
    let short = key.name.strip_prefix(tier.as_str());
    let short = short.and_then(|rest| rest.strip_prefix('.'));
    let is_added = |short: &&'a str| {
        key.kind.is_stored_by_calico()
            && !is_public(&key.name)
            && (tier == Tier::DEFAULT || is_public(short))
    };
    short.filter(is_added).unwrap_or(&key.name)
}
