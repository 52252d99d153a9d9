//! Says whether one connection is allowed, and why.
//!
//! The verdict always comes from the compiled tables that also judge packets. Only the tier-by-tier
//! trace comes from the reference evaluator, whose time grows with the number of rules.

mod answer;
mod backends;
mod blocks;
mod border_notes;
mod hints;
mod near_miss;
mod question;
mod request;
mod resolve;
mod selector_text;
mod text;

use std::sync::Arc;

use picket_model::{Action, AllowOrDeny, End, Kind, Name, Policy, Port, Protocol, Service, Stage};
use picket_policy::reference::{self, StageTrace, Step, TierTrace};
use picket_policy::{
    AddressKind, Citation, ClusterId, Compiler, Connection, Decision, Location, RuleId, Sides,
    Snapshot,
};

pub use answer::{
    Answer, Backend, CitedDecision, Miss, NearMiss, OtherFamily, Outcome, Party, PartyKind, Reason,
    StageAnswer, TierAnswer,
};
pub use question::{Error, Question, words};
pub use request::AskedRequest;
use resolve::{Ends, Resolved, Resolver, family};

use crate::border::crosses_border;
use crate::names::service_name;
use crate::{Family, RequestRules};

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
    /// Every tier of every stage, every backend, and the nearest misses.
    Tiers,
}

pub struct Explainer<'a> {
    snapshot: &'a Snapshot,
    resolver: Resolver<'a>,
    stand_ins: bool,
    stale: Vec<ClusterId>,
}

impl<'a> Explainer<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        Self {
            snapshot,
            resolver: Resolver::new(snapshot),
            stand_ins: crate::stand_ins::has_stand_ins(snapshot.policy()),
            stale: Vec::new(),
        }
    }

    /// Denies the connections that a daemon drops because the state of these clusters is too old.
    pub fn with_stale_clusters(self, names: &[Name]) -> Self {
        let stale = names.iter().filter_map(|it| self.snapshot.cluster_id(it));
        Self {
            stale: stale.collect(),
            ..self
        }
    }

    pub fn answer(&self, question: &Question, depth: Depth) -> Result<Answer, Error> {
        let (mut notes, request) = (Vec::new(), question.request.as_ref());
        let mut answer = match self.resolver.resolve(question, &mut notes)? {
            Resolved::Direct(ends) => self.answer_for(ends, request, depth),
            Resolved::Backends {
                service,
                each,
                nowhere,
            } => self.answer_for_backends(service, each, nowhere, question, depth),
        };
        answer.request.clone_from(&question.request);
        answer.notes.splice(..0, notes);
        hints::add(&mut answer);
        Ok(answer)
    }

    /// The answer for the first backend that is denied, or else inspected, or else for the first.
    fn answer_for_backends(
        &self,
        service: &Service,
        mut each: Vec<Ends>,
        nowhere: [Location; 2],
        question: &Question,
        depth: Depth,
    ) -> Answer {
        let (port, request) = (question.port, question.request.as_ref());
        let backend = |ends: &Ends| Backend {
            destination: Party::at(self.snapshot, &ends.pair()[1]),
            port: ends.port,
            decision: self.judge(ends.pair(), ends.port, request, |_| {}),
        };
        let backends = Vec::from_iter(each.iter().map(backend));
        let deciding = (0..backends.len())
            .rev()
            .max_by_key(|&at| backends[at].decision.outcome());
        let mut answer = match each.is_empty() {
            false => self.answer_for(each.swap_remove(deciding.unwrap_or(0)), request, depth),
            true => {
                let mut answer = self.bare_answer(nowhere, port, Reason::NoBackends.denial());
                answer.destination = Party::unaddressed(service, nowhere[1].address());
                answer.crosses_border =
                    crosses_border(answer.source.cluster.as_ref(), Some(&service.cluster));
                hints::add_service_ports(service, &mut answer);
                answer
            }
        };
        (answer.port, answer.service) = (port, Some(service_name(service)));
        if depth == Depth::Tiers {
            answer.backends = backends;
        }
        let note = "The Service has no address, so each backend is judged as a direct connection.";
        answer.notes.insert(0, note.into());
        answer
    }

    fn bare_answer(&self, pair: [Location; 2], port: Port, decision: CitedDecision) -> Answer {
        Answer {
            verdict: decision.verdict,
            reason: decision.reason,
            rule: decision.rule,
            source: Party::at(self.snapshot, &pair[0]),
            destination: Party::at(self.snapshot, &pair[1]),
            port,
            request: None,
            requests: RequestRules::default(),
            service: None,
            crosses_border: true,
            stages: Vec::new(),
            backends: Vec::new(),
            near_misses: Vec::new(),
            other_family: None,
            audits: Vec::new(),
            block: None,
            stand_ins: self.stand_ins,
            notes: Vec::new(),
            is_verbose: false,
        }
    }

    fn answer_for(&self, mut ends: Ends, request: Option<&AskedRequest>, depth: Depth) -> Answer {
        let port = ends.port;
        prefer_family_of(port.protocol, &mut ends.pairs);
        let pair = ends.pair();
        let mut deciders = Vec::new();
        let decision = self.judge(pair, port, request, |id| deciders.push(id));
        let other_family = ends.pairs.get(1).map(|&pair| OtherFamily {
            family: family(&pair[0]),
            decision: self.judge(pair, port, request, |_| {}),
        });
        let connection = Connection {
            source: pair[0],
            destination: pair[1],
            port,
        };
        let mut answer = Answer {
            service: self.snapshot.service_for(&connection).map(service_name),
            crosses_border: self.crosses(&connection),
            stages: deciders.iter().map(|&id| self.stage(id)).collect(),
            other_family: other_family
                .filter(|other| other.decision.outcome() != decision.outcome()),
            ..self.bare_answer(pair, port, decision)
        };
        let was_judged = !matches!(
            answer.reason,
            Reason::SamePod
                | Reason::OwnNode
                | Reason::NoCommonFamily
                | Reason::ServiceLimit
                | Reason::RequestLimit
                | Reason::StaleCluster
        );
        if was_judged && self.is_inspected(pair, port) {
            answer.request = request.cloned();
            hints::add_request_rules(self.snapshot, &connection, &mut answer);
        } else if request.is_some() && answer.reason != Reason::RequestLimit {
            let note = "This connection is not inspected, so every request has this answer.";
            answer.notes.push(note.into());
        }
        if depth == Depth::Tiers && was_judged {
            self.trace(&mut answer, &connection);
            hints::add_other_denials(&mut answer);
            hints::add_masquerade(self.snapshot, &connection, &mut answer);
        }
        if let Some(service) = self.snapshot.service(&connection.destination) {
            hints::add_service_ports(service, &mut answer);
        }
        border_notes::add(self.snapshot, &connection, &deciders, &mut answer);
        blocks::apply(self.snapshot, &ends.pairs, &mut answer);
        answer
    }

    fn judge(
        &self,
        pair: [Location; 2],
        port: Port,
        request: Option<&AskedRequest>,
        on_rule: impl FnMut(RuleId),
    ) -> CitedDecision {
        let [source, destination] = pair;
        let (verdict, reason) = if family(&source) != family(&destination) {
            (AllowOrDeny::Deny, Reason::NoCommonFamily)
        } else if source == destination && source.kind() == AddressKind::Pod {
            (AllowOrDeny::Allow, Reason::SamePod)
        } else if self.is_own_node(pair) {
            (AllowOrDeny::Allow, Reason::OwnNode)
        } else if self.is_stale(pair, port) {
            (AllowOrDeny::Deny, Reason::StaleCluster)
        } else if let Some(request) = request.filter(|_| self.is_inspected(pair, port)) {
            let connection = Connection {
                source,
                destination,
                port,
            };
            return self.cite(
                request.with(|it| self.snapshot.judge_request(&connection, None, it, on_rule)),
            );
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

    fn is_inspected(&self, [source, destination]: [Location; 2], port: Port) -> bool {
        self.snapshot.has_request_rules()
            && (self.snapshot.judge(&source, &destination, port, |_| {})).is_inspected()
    }

    fn is_stale(&self, [source, destination]: [Location; 2], port: Port) -> bool {
        let connection = Connection {
            source,
            destination,
            port,
        };
        if self.stale.is_empty() || !self.crosses(&connection) {
            return false;
        }
        let is_listed = |end: &Location| {
            use AddressKind::{Pod, Service, UnknownPod};
            matches!(end.kind(), Pod | Service | UnknownPod)
        };
        let ends = [source, destination].into_iter().filter(is_listed);
        let mut clusters = Vec::from_iter(ends.map(|end| end.cluster()));
        (self.snapshot).visit_backend_clusters(&connection, |it| clusters.push(it));
        clusters.iter().flatten().any(|it| self.stale.contains(it))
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
        if decision.is_inspected() {
            return CitedDecision {
                verdict: AllowOrDeny::Allow,
                reason: Reason::DependsOnRequest,
                rule: None,
            };
        }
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

    fn trace(&self, answer: &mut Answer, connection: &Connection) {
        let (source, destination) = (connection.source, connection.destination);
        let (snapshot, port) = (self.snapshot, answer.port);
        let trace = match &answer.request {
            Some(request) => request
                .with(|it| reference::trace_request(snapshot, &source, &destination, port, it)),
            None => reference::trace(snapshot, &source, &destination, port),
        };
        if let Some(path) = trace.deciding_path() {
            let explain = |stage| self.trace_stage(stage, [source, path.destination]);
            answer.stages = path.stages.iter().map(explain).collect();
            if answer.requests.is_empty() {
                answer.near_misses = near_miss::find(self.snapshot, connection, path);
            }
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
