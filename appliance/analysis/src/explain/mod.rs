//! Says whether one connection is allowed, and why.
//!
//! The verdict always comes from the compiled tables that also judge packets. Only the tier-by-tier
//! trace comes from the reference evaluator, whose time grows with the number of rules.

mod answer;
mod blocks;
mod border_notes;
mod question;
mod resolve;
mod text;

use std::sync::Arc;

use picket_model::{Action, AllowOrDeny, End, Kind, Policy, Port, Protocol, Stage};
use picket_policy::reference::{self, StageTrace, Step, TierTrace};
use picket_policy::{
    AddressKind, Citation, Compiler, Connection, Decision, Location, RuleId, Sides, Snapshot,
};

pub use answer::{
    Answer, Backend, CitedDecision, OtherFamily, Party, PartyKind, Reason, StageAnswer, TierAnswer,
};
pub use question::{Error, Question, words};
use resolve::{Resolver, family};

use crate::Family;
use crate::border::crosses_border;
use crate::names::service_name;

/// Compiles `policy` for an [`Explainer`], with all clusters on one side.
pub fn compile(policy: &Policy) -> Arc<Snapshot> {
    let compiled = Compiler::new(Sides::single()).compile(policy);
    compiled.expect("a single side names no cluster")
}

/// How much detail an answer has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// What decided each stage, up to the first that denies.
    Stages,
    /// Every tier of every stage, and every backend.
    Tiers,
}

pub struct Explainer<'a> {
    snapshot: &'a Snapshot,
    resolver: Resolver<'a>,
    stand_ins: bool,
}

impl<'a> Explainer<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            resolver: Resolver::new(snapshot),
            stand_ins: crate::stand_ins::has_stand_ins(snapshot.policy()),
        }
    }

    pub fn answer(&self, question: &Question, depth: Depth) -> Result<Answer, Error> {
        let port = question.port;
        let mut ends = self.resolver.resolve(question)?;
        prefer_family_of(port.protocol, &mut ends.pairs);
        let pair = ends.pairs.first().copied().unwrap_or(ends.first);
        let mut deciders = Vec::new();
        let decision = self.judge(pair, port, |id| deciders.push(id));
        let other_family = ends.pairs.get(1).map(|&pair| OtherFamily {
            family: family(&pair[0]),
            decision: self.judge(pair, port, |_| {}),
        });
        let connection = Connection {
            source: pair[0],
            destination: pair[1],
            port,
        };
        let mut answer = Answer {
            verdict: decision.verdict,
            reason: decision.reason,
            rule: decision.rule,
            source: Party::at(self.snapshot, &pair[0]),
            destination: Party::at(self.snapshot, &pair[1]),
            port,
            service: self.snapshot.service_for(&connection).map(service_name),
            crosses_border: self.crosses(&connection),
            stages: deciders.iter().map(|&id| self.stage(id)).collect(),
            backends: Vec::new(),
            other_family: other_family.filter(|other| other.decision.verdict != decision.verdict),
            audits: Vec::new(),
            block: None,
            stand_ins: self.stand_ins,
            notes: ends.notes,
        };
        let was_judged = !matches!(
            answer.reason,
            Reason::SamePod | Reason::OwnNode | Reason::NoCommonFamily | Reason::ServiceLimit
        );
        if depth == Depth::Tiers && was_judged {
            self.trace(&mut answer, pair);
        }
        border_notes::add(self.snapshot, &connection, &deciders, &mut answer);
        blocks::apply(self.snapshot, &ends.pairs, &mut answer);
        add_notes(&mut answer);
        Ok(answer)
    }

    fn judge(&self, pair: [Location; 2], port: Port, on_rule: impl FnMut(RuleId)) -> CitedDecision {
        let [source, destination] = pair;
        let (verdict, reason) = if family(&source) != family(&destination) {
            (AllowOrDeny::Deny, Reason::NoCommonFamily)
        } else if source == destination && source.kind() == AddressKind::Pod {
            (AllowOrDeny::Allow, Reason::SamePod)
        } else if self.is_own_node(pair) {
            (AllowOrDeny::Allow, Reason::OwnNode)
        } else {
            return self.cite(self.snapshot.judge(&source, &destination, port, on_rule));
        };
        let rule = None;
        CitedDecision {
            verdict,
            reason,
            rule,
        }
    }

    fn is_own_node(&self, pair: [Location; 2]) -> bool {
        let [Some(node), Some(pod)] = pair.map(|location| self.snapshot.endpoint(&location)) else {
            return false;
        };
        node.kind == Kind::Node
            && node.cluster == pod.cluster
            && pod.node.as_ref() == Some(&node.name)
    }

    fn cite(&self, decision: Decision) -> CitedDecision {
        CitedDecision {
            verdict: verdict(decision.is_allowed()),
            reason: decision.cause.into(),
            rule: decision.rule().map(|id| Citation::of(self.snapshot, id)),
        }
    }

    fn crosses(&self, connection: &Connection) -> bool {
        let source = connection.source.cluster();
        let mut crosses = crosses_border(source, connection.destination.cluster());
        let visit = |backend| crosses |= crosses_border(source, backend);
        self.snapshot.visit_backend_clusters(connection, visit);
        crosses
    }

    fn stage(&self, decider: RuleId) -> StageAnswer {
        let rule = Citation::of(self.snapshot, decider);
        StageAnswer {
            stage: rule.stage.clone(),
            verdict: verdict(rule.action == Action::Allow),
            rule,
            tiers: Vec::new(),
            unreached: Vec::new(),
            is_unrelated: false,
        }
    }

    fn trace(&self, answer: &mut Answer, [source, destination]: [Location; 2]) {
        let trace = reference::trace(self.snapshot, &source, &destination, answer.port);
        if let Some(path) = trace.deciding_path() {
            let explain = |stage| self.trace_stage(stage, [source, path.destination]);
            answer.stages = path.stages.iter().map(explain).collect();
        }
        if answer.service.is_some() {
            let backends = trace.paths.iter().map(|path| Backend {
                destination: Party::at(self.snapshot, &path.destination),
                port: path.port,
                decision: self.cite(path.decision),
            });
            answer.backends = backends.collect();
        }
    }

    fn trace_stage(&self, trace: &StageTrace, pair: [Location; 2]) -> StageAnswer {
        let is_shown = |it: &&TierTrace| {
            !(trace.stage.border && it.tier == Stage::INSIDE_TIER && it.step == Step::NoMatch)
        };
        let tiers = trace.tiers.iter().filter(is_shown).map(|tried| TierAnswer {
            tier: tried.tier.clone(),
            rule: match tried.step {
                Step::NoMatch => None,
                Step::Passed(id) | Step::Decided(id, _) | Step::Isolated(id) => {
                    Some(Citation::of(self.snapshot, id))
                }
            },
        });
        let is_silent = trace.stage.default == AllowOrDeny::Allow
            && trace.tiers.iter().all(|tried| tried.step == Step::NoMatch);
        StageAnswer {
            tiers: tiers.collect(),
            unreached: trace.stage.tiers[trace.tiers.len()..].to_vec(),
            is_unrelated: is_silent && !self.concerns(trace.stage, pair),
            ..self.stage(trace.decider)
        }
    }

    /// Whether `stage` belongs to no cluster, or to one that runs or lists its subject.
    fn concerns(&self, stage: &Stage, [source, destination]: [Location; 2]) -> bool {
        let Some(view) = &stage.view else { return true };
        let subject = match stage.subject {
            End::Source => source,
            End::Destination => destination,
        };
        let endpoint = self.snapshot.endpoint(&subject);
        subject.cluster() == self.snapshot.cluster_id(view)
            || endpoint.is_some_and(|e| e.identities().any(|id| id.listed_in == view))
    }
}

fn verdict(is_allowed: bool) -> AllowOrDeny {
    if is_allowed {
        AllowOrDeny::Allow
    } else {
        AllowOrDeny::Deny
    }
}

/// ICMP and ICMPv6 each belong to one family. If the ends have both families, keeps only that one.
fn prefer_family_of(protocol: Protocol, pairs: &mut Vec<[Location; 2]>) {
    let wanted = match protocol {
        Protocol::ICMP => Family::V4,
        Protocol::ICMPV6 => Family::V6,
        _ => return,
    };
    if pairs.len() > 1 {
        pairs.retain(|[source, _]| family(source) == wanted);
    }
}

fn add_notes(answer: &mut Answer) {
    for party in [&answer.source, &answer.destination] {
        if party.kind == PartyKind::Ambiguous {
            answer.notes.push(format!(
                "More than one endpoint has {0}. Write CLUSTER/{0} or the pod's name. The border \
                 tells them apart only if their clusters are behind different ports.",
                party.address
            ));
        }
    }
    if let Some(other) = &answer.other_family {
        answer.notes.push(format!(
            "The families differ. This answer is for {}; over {} it is {}.",
            Family::of(answer.source.address).title(),
            other.family.title(),
            other.decision
        ));
    }
    if let (false, Some(cluster)) = (answer.crosses_border, &answer.source.cluster) {
        answer.notes.push(format!(
            "Both ends are in {cluster}, so this would not cross the border and picket would not \
             see it."
        ));
    }
}
