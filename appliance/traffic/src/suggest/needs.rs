//! Judges the traffic that was seen again, under the policy in force.

use std::collections::BTreeSet;

use picket_model::{End, Endpoint, Port, Stage};
use picket_policy::{Citation, CitationKind, Decision, Snapshot, reference};

use super::evidence::Seen;
use super::inventory::Inventory;
use super::suggestion::{Form, LeftOut, Options};

/// Traffic that the suggestion must allow.
pub struct Need<'a> {
    pub seen: Seen<'a>,
    /// An end has no pod now, so `deciders` are those that were recorded.
    pub is_past: bool,
    /// What decides it in each stage.
    pub deciders: BTreeSet<Citation>,
    /// For a Service, its backends with their target ports.
    pub backends: Vec<(&'a Endpoint, Port)>,
    /// Some rule judges its requests.
    pub is_inspected: bool,
}

pub fn judge<'a>(
    seen: Vec<Seen<'a>>,
    inventory: &Inventory<'a>,
    options: &Options,
    left_out: &mut Vec<LeftOut>,
) -> Vec<Need<'a>> {
    let (snapshot, mut needs) = (inventory.snapshot, Vec::new());
    for seen in seen {
        let connections = inventory.connections([seen.source, seen.destination], seen.port);
        let mut need = Need {
            is_past: connections.is_empty(),
            deciders: BTreeSet::new(),
            backends: Vec::new(),
            is_inspected: false,
            seen,
        };
        let (mut is_allowed, mut denial) = (false, None);
        for it in &connections {
            let mut ids = Vec::new();
            let decision = snapshot.judge(&it.source, &it.destination, it.port, |id| ids.push(id));
            let is_lifted =
                options.include_audited && is_liftable(decision, snapshot, options.form);
            if !decision.opens() && !is_lifted {
                denial = denial.or(decision.rule());
                continue;
            }
            (is_allowed, need.is_inspected) = (true, need.is_inspected || decision.is_inspected());
            let route = reference::route(snapshot, &it.destination, it.port);
            for (backend, port) in route.into_iter().flat_map(|route| route.backends) {
                need.backends
                    .extend(snapshot.endpoint(&backend).map(|pod| (pod, port)));
                // The border has judged the Service as a whole. The clusters judge each backend.
                snapshot.judge(&it.source, &backend, port, |id| {
                    ids.extend(
                        Some(id).filter(|&id| !is_border(&Citation::of(snapshot, id), snapshot)),
                    );
                });
            }
            need.deciders
                .extend(ids.into_iter().map(|id| Citation::of(snapshot, id)));
        }
        // A Service that has no backend just now is denied by no rule.
        if !is_allowed && denial.is_none() {
            need.is_past = true;
            need.deciders
                .extend(need.seen.context.grants.iter().cloned());
            is_allowed = need.seen.was_allowed;
        }
        let why = match denial.map(|id| Citation::of(snapshot, id)) {
            _ if is_allowed => {
                needs.push(need);
                continue;
            }
            Some(rule) => format!("it is denied by {rule}"),
            None => "it was only audited".into(),
        };
        left_out.push(need.seen.left_out(why));
    }
    needs
}

pub fn is_border(rule: &Citation, snapshot: &Snapshot) -> bool {
    (snapshot.policy().border_stage()).is_some_and(|stage| stage.name == rule.stage)
}

/// Whether a cluster's NetworkPolicies judge its ingress in this stage.
pub fn is_ingress(stage: &Stage) -> bool {
    stage.subject == End::Destination && stage.name.ends_with("ingress")
}

/// Whether a denial is only the lack of a rule of this form.
fn is_liftable(decision: Decision, snapshot: &Snapshot, form: Form) -> bool {
    let Some(rule) = decision.rule().map(|id| Citation::of(snapshot, id)) else {
        return false;
    };
    let mut stages = snapshot.policy().stages().iter();
    rule.kind != CitationKind::Rule
        && match form {
            Form::Border => is_border(&rule, snapshot),
            Form::NetworkPolicy => stages.any(|it| it.name == rule.stage && is_ingress(it)),
        }
}
