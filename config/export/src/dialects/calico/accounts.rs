//! Copies the labels of each ServiceAccount to its pods, where selectors can test them.

use compact_str::format_compact;
use picket_model::{Document, Name};

use crate::notice::NoticeKind;
use crate::objects::Kind;
use crate::objects::calico::Label;
use crate::world::budget::{labels_size, text_size};
use crate::world::{ClusterState, PodRole, SERVICE_ACCOUNT_LABEL, World};

/// The pod label that holds the label `key` of the pod's ServiceAccount.
pub fn label(key: &str) -> Name {
    format_compact!("{SERVICE_ACCOUNT_LABEL}.{key}")
}

/// Any object counts, so that the labels are still there if deleted policies are rolled back.
fn has_calico(cluster: &ClusterState<'_>) -> bool {
    let inventory = cluster.inventory;
    !(inventory.calico_policies.is_empty()
        && inventory.calico_tiers.is_empty()
        && inventory.calico_sets.is_empty())
}

pub fn label_pods(world: &World<'_>, out: &mut Document) {
    if !world.clusters.iter().any(has_calico) {
        return;
    }
    for cluster in &world.clusters {
        let accounts = &cluster.inventory.service_accounts;
        // Another cluster's policies must not use up this one's budget, or close its pods.
        let for_others = (!has_calico(cluster)).then(|| cluster.budget.joint_allowance(0));
        for listed in &cluster.pods {
            let (key, name) = (&listed.pod.key, &listed.pod.spec.service_account);
            let account = accounts.get(Kind::ServiceAccount, &key.namespace, name);
            let Some(labels) = account.map(|it| &it.meta.labels) else {
                continue;
            };
            let size = labels_size(labels) + labels.len() * text_size([SERVICE_ACCOUNT_LABEL]);
            if let Some(joint) = &for_others {
                if size > cluster.budget.limits.reserved_bytes || joint.spend(size).is_err() {
                    continue;
                }
            } else if let Err(over) = cluster.budget.allowance(&key.namespace).spend_entry(size) {
                let tag = cluster.close(out, key, over);
                listed.add_tags(out, [tag]);
                continue;
            }
            let endpoint = &mut out.endpoints[listed.endpoint];
            let own = match listed.role {
                PodRole::Twin { .. } => &mut endpoint.aliases[0].labels,
                _ => &mut endpoint.labels,
            };
            let copied = labels
                .iter()
                .map(|(key, value)| (label(key), value.clone()));
            let earlier = own.iter().map(|(key, value)| (key.clone(), value.clone()));
            *own = earlier.chain(copied).collect();
        }
    }
}

/// Reports the policies that test labels of ServiceAccounts, if the cluster's were not read. Each
/// namespace of a running cluster has at least one.
pub fn report_missing(cluster: &ClusterState<'_>, out: &mut Document) {
    if !cluster.inventory.service_accounts.is_empty() {
        return;
    }
    for policy in cluster.inventory.calico_policies.iter() {
        let mut tests_labels = false;
        for expression in policy.spec.expressions() {
            expression
                .each_test(&mut |label, _| tests_labels |= matches!(label, Label::OfAccount(_)));
        }
        if tests_labels {
            let message = "it tests the labels of ServiceAccounts, but the cluster's objects include \
                           none: add them, or every account counts as having no labels";
            NoticeKind::Unresolved.report(out, &cluster.origin(&policy.key), message);
        }
    }
}
