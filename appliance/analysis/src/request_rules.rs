//! The rules that decide the requests of an inspected connection, as reports show them.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_model::{Action, AllowOrDeny, Name, RequestMatch};
use picket_policy::{Citation, Decider, Snapshot, StageRules};
use serde::Serialize;

/// A request must be allowed by each stage. Without any, the connection is not inspected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct RequestRules(pub Vec<StageRequests>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct StageRequests {
    pub stage: Name,
    /// The first that matches a request decides it.
    pub rules: Vec<RequestRule>,
    pub otherwise: AllowOrDeny,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct RequestRule {
    pub rule: Citation,
    /// As in the policy format.
    pub requests: Vec<RequestMatch>,
    pub encrypted_http: AllowOrDeny,
}

impl RequestRules {
    pub fn of(snapshot: &Snapshot, stages: &[StageRules]) -> Self {
        let rule = |&id| match snapshot.decider(id)? {
            Decider::Rule(rule) => Some(RequestRule {
                rule: Citation::of(snapshot, id),
                requests: rule.request_matches().to_vec(),
                encrypted_http: rule.encrypted_http,
            }),
            _ => None,
        };
        let stages = stages.iter().filter_map(|stage| {
            let rules: Vec<RequestRule> = stage.rules.iter().filter_map(rule).collect();
            Some(StageRequests {
                stage: rules.first()?.rule.stage.clone(),
                rules,
                otherwise: stage.otherwise,
            })
        });
        Self(stages.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Its conditions, without the names of their rules and any order that has no effect. If two are
    /// equal, they allow the same requests.
    pub(crate) fn meaning(&self) -> Meaning {
        let stages = self.0.iter().map(|stage| {
            let runs = stage.rules.chunk_by(|a, b| a.allows() == b.allows());
            let runs = runs.map(|run| {
                let entries = run.iter().flat_map(|rule| {
                    let trusts = rule.encrypted_http == AllowOrDeny::Allow;
                    (rule.requests.iter()).map(move |it| (it.clone(), trusts && it.tests_http()))
                });
                entries.collect()
            });
            (runs.collect(), stage.otherwise)
        });
        Meaning(stages.collect())
    }
}

/// For each stage, the runs of entries with one effect, which alternate, and the effect of no match.
/// Each entry has whether it is left to the mesh under TLS.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Meaning(BTreeSet<(Vec<Run>, AllowOrDeny)>);

type Run = BTreeSet<(RequestMatch, bool)>;

impl RequestRule {
    fn allows(&self) -> bool {
        self.rule.action == Action::Allow
    }
}

/// A line for each entry. Every line is indented by the formatter's width.
impl Display for RequestRules {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut indent = " ".repeat(f.width().unwrap_or(0));
        let outer = indent.clone();
        if self.0.len() > 1 {
            indent += "  ";
        }
        for stage in &self.0 {
            if self.0.len() > 1 {
                writeln!(f, "{outer}in stage {}:", Plain(&stage.stage))?;
            }
            for it in &stage.rules {
                for entry in &it.requests {
                    let remark = match it.encrypted_http {
                        AllowOrDeny::Allow if entry.tests_http() => "; TLS is left to the mesh",
                        _ => "",
                    };
                    writeln!(
                        f,
                        "{indent}{} {entry} ({}{remark})",
                        it.rule.action, it.rule
                    )?;
                }
            }
            writeln!(f, "{indent}{} any other request", stage.otherwise)?;
        }
        Ok(())
    }
}
