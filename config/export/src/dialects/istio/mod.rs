//! Istio's AuthorizationPolicy. A meshed cluster has one stage, in which denials come before grants.

mod identity;
mod ranges;
mod rules;

use compact_str::format_compact;
use picket_model::{Action, Document, End, Name, Ports, Protocol};

use self::identity::Identities;
use self::rules::Lowering;
use super::dialect::Dialect;
use super::over_limit::{self, closed_subject, try_lower};
use super::writer::{RuleWriter, Traffic, anyone, declare};
use crate::notice::NoticeKind;
use crate::objects::annotations::ISTIO_DRY_RUN;
use crate::objects::istio::{self, Policy};
use crate::objects::{Entry, PodQuery};
use crate::world::{ClusterState, World};

const DENY: &str = "deny";
const ALLOW: &str = "allow";

pub struct Istio;

impl Dialect for Istio {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        for cluster in &world.clusters {
            let stage = &format_compact!("{}/istio", cluster.name());
            if cluster.config.istio_mesh {
                declare(
                    out,
                    stage,
                    End::Destination,
                    Some(cluster.name()),
                    &[DENY, ALLOW],
                );
                report_ambient_mode(cluster, out);
            }
            let isolations = out.isolations.len();
            for policy in cluster.inventory.authorization_policies.iter() {
                match why_not_enforced(cluster, policy) {
                    Some((kind, message)) => {
                        kind.report(out, &cluster.origin(&policy.key), message)
                    }
                    None => lower_policy(world, cluster, stage, policy, out),
                }
            }
            if out.isolations.len() > isolations {
                pass_other_protocols(cluster, stage, out);
            }
        }
    }
}

fn why_not_enforced(
    cluster: &ClusterState<'_>,
    policy: &Entry<Policy>,
) -> Option<(NoticeKind, &'static str)> {
    // The spellings that Go's `strconv.ParseBool` reads as true.
    let is_dry_run = matches!(
        policy.meta.annotation(ISTIO_DRY_RUN),
        Some("true" | "True" | "TRUE" | "t" | "T" | "1")
    );
    let no_effect = |message| Some((NoticeKind::NoEffect, message));
    if !cluster.config.istio_mesh {
        no_effect("its cluster lacks `istio_mesh = true`, so the border does not enforce it")
    } else if is_dry_run {
        no_effect("it is a dry run, and changes no verdict")
    } else if policy.spec.action == istio::Action::Audit {
        no_effect("AUDIT changes no verdict")
    } else {
        let message = "`targetRef` and `targetRefs` select no pod, so it is left to the gateway \
                       or waypoint";
        (policy.spec.has_targets).then_some((NoticeKind::Unenforceable, message))
    }
}

fn lower_policy(
    world: &World<'_>,
    cluster: &ClusterState<'_>,
    stage: &Name,
    entry: &Entry<Policy>,
    out: &mut Document,
) {
    let (key, policy, origin) = (&entry.key, &entry.spec, &cluster.origin(&entry.key));
    let (action, tier, effect) = match policy.action {
        istio::Action::Allow => (
            Action::Allow,
            ALLOW,
            "it isolates its pods and allows nothing",
        ),
        _ => (Action::Deny, DENY, "it denies all TCP to its pods"),
    };
    let pods = PodQuery {
        namespace: Some(key.namespace.clone())
            .filter(|it| it != cluster.config.istio_root_namespace()),
        labels: policy.selector.clone(),
        ..PodQuery::default()
    };
    let writer = RuleWriter {
        stage,
        tier,
        origin,
    };
    let fits = try_lower(cluster, key, effect, out, |allowance, out| {
        if policy.action == istio::Action::Custom {
            let message = "picket cannot ask the `provider` of a CUSTOM policy, so its rules deny";
            NoticeKind::Unenforceable.report(out, origin, message);
        }
        let lowering = Lowering {
            cluster,
            identities: Identities::new(world, cluster, entry, allowance)?,
            subject: cluster.subject(&pods),
            action,
            writer: &writer,
            allowance,
        };
        for (at, rule) in policy.rules.iter().enumerate() {
            lowering.rule(&format!("rules[{at}]"), rule, out)?;
        }
        match action {
            Action::Allow => writer.metered_isolate(allowance, out, lowering.subject),
            _ => Ok(()),
        }
    });
    match (fits, action) {
        (true, _) => {}
        (false, Action::Allow) => writer.isolate(out, closed_subject(cluster, &pods)),
        (false, _) => {
            let traffic = Traffic {
                from: anyone(),
                to: vec![closed_subject(cluster, &pods)],
                ports: vec![Ports::all(Protocol::TCP)],
            };
            writer.rule(out, over_limit::RULE, action, traffic);
        }
    }
}

/// Istio intercepts only TCP, so its isolation does not cover anything else.
fn pass_other_protocols(cluster: &ClusterState<'_>, stage: &Name, out: &mut Document) {
    let others = (0..=u8::MAX)
        .map(Protocol)
        .filter(|&it| it != Protocol::TCP);
    let traffic = Traffic {
        from: anyone(),
        to: vec![cluster.subject(&PodQuery::default())],
        ports: others.map(Ports::all).collect(),
    };
    let writer = RuleWriter {
        stage,
        tier: ALLOW,
        origin: &format_compact!("Istio {}", cluster.name()),
    };
    writer.rule(out, "only TCP is judged", Action::Pass, traffic);
}

fn report_ambient_mode(cluster: &ClusterState<'_>, out: &mut Document) {
    let pods = cluster.pods.iter().map(|it| &it.pod.meta.labels);
    let mut labels = cluster.namespaces.values().chain(pods);
    if labels.any(|it| {
        it.get("istio.io/dataplane-mode")
            .is_some_and(|mode| mode == "ambient")
    }) {
        let message = "Istio's ambient mode carries connections to a pod's port 15008, so rules \
                       see that port and not the real one";
        NoticeKind::Unenforceable.report(out, &cluster.own_origin(), message);
    }
}
