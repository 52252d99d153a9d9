//! Denies traffic for clusters whose state is unknown.
//!
//! Such a cluster's policies are unknown, and so are its addresses: any address that no other
//! cluster has may be one of its pods. Until it has been read, only traffic between the known
//! clusters is allowed.

use compact_str::format_compact;
use picket_export::NoticeKind;
use picket_model::{Action, Document, Name, Notice, Ports, Rule, Selector, Stage};

const STAGE: &str = "unseen-clusters";

pub fn deny_unknown_clusters(document: &mut Document, unseen: &[&Name]) {
    let stage = Stage {
        name: STAGE.into(),
        ..Stage::default()
    };
    let rule = |origin: &Name, name: &str, action, from: &[Selector], to: &[Selector]| Rule {
        origin: origin.clone(),
        name: name.into(),
        stage: stage.name.clone(),
        tier: stage.tiers[0].clone(),
        action,
        from: from.to_vec(),
        to: to.to_vec(),
        ports: vec![Ports::Any],
        requests: None,
        encrypted_http: Default::default(),
        border: None,
    };
    let anyone = [Selector::default()];
    for &name in unseen {
        let origin = format_compact!("cluster {name}");
        // This includes the pods that it has offloaded to a known cluster.
        let its = [Selector {
            owner: Some(name.clone()),
            ..Selector::default()
        }];
        document.rules.push(rule(
            &origin,
            "never read: from it",
            Action::Deny,
            &its,
            &anyone,
        ));
        document.rules.push(rule(
            &origin,
            "never read: to it",
            Action::Deny,
            &anyone,
            &its,
        ));
        document.notices.push(Notice {
            kind: NoticeKind::UnseenCluster.as_str().into(),
            origin,
            message: "it has never been read and exported, so only traffic between the other \
                      clusters is allowed; the exporter's log says why"
                .into(),
        });
    }
    let names = document.clusters.iter().map(|cluster| &cluster.name);
    let known = names.filter(|name| !unseen.contains(name));
    let known: Vec<_> = known
        .map(|name| Selector {
            cluster: Some(name.clone()),
            ..Selector::default()
        })
        .collect();
    if !known.is_empty() {
        document.rules.push(rule(
            &"picket export".into(),
            "between known clusters",
            Action::Allow,
            &known,
            &known,
        ));
    }
    // The stage goes first, so that `picket explain` gives it as the reason.
    document.stages.insert(0, stage);
}
