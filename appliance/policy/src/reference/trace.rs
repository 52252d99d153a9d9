//! Evaluates a connection rule by rule, and records each step.

use picket_model::{Action, End, Kind, Name, NamedPorts, Port, Protocol, Rule, Selector, Stage};

use super::requests;
use super::route::route;
use crate::condition::Candidate;
use crate::request::{AmbiguousPath, Request};
use crate::requests::Reading;
use crate::{AddressKind, Cause, Decider, Decision, FinalAction, Location, RuleId, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace<'a> {
    pub decision: Decision,
    /// One for a plain destination. For a Service, one for each backend, after one for the dialled
    /// address if that must be allowed too. None if an end is unknown or ambiguous, or there are no
    /// backends.
    pub paths: Vec<Path<'a>>,
}

impl<'a> Trace<'a> {
    /// The path that determines the decision: the first denied one, or else the first.
    pub fn deciding_path(&self) -> Option<&Path<'a>> {
        let denied = self.paths.iter().find(|path| !path.decision.opens());
        denied.or(self.paths.first())
    }

    /// The deciding entry of each stage of the deciding path, up to the first stage that denies.
    pub fn deciders(&self) -> impl Iterator<Item = RuleId> {
        let stages = self.deciding_path().map_or(&[][..], |path| &path.stages);
        let denial = stages.iter().position(|s| s.action != FinalAction::Allow);
        let reported = denial.map_or(stages.len(), |at| at + 1);
        stages[..reported].iter().map(|stage| stage.decider)
    }
}

/// The evaluation of a connection to one final destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path<'a> {
    pub destination: Location,
    pub port: Port,
    pub decision: Decision,
    /// Every stage, even after one that denies. None if the destination cannot be judged.
    pub stages: Vec<StageTrace<'a>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageTrace<'a> {
    pub stage: &'a Stage,
    /// The tiers that were tried. If none of them decided, the default did.
    pub tiers: Vec<TierTrace<'a>>,
    pub action: FinalAction,
    pub decider: RuleId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TierTrace<'a> {
    pub tier: &'a Name,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// No rule matched and no isolation selects the subject.
    NoMatch,
    Passed(RuleId),
    Decided(RuleId, FinalAction),
    /// No rule matched, and this is the first isolation that selects the subject.
    Isolated(RuleId),
}

/// Says whether a rule with conditions on requests counts, once the rest of it matches.
type Filter<'a> = &'a dyn Fn(&Rule) -> bool;

/// The paths of an inspected connection are those of a request that meets every allow and no deny.
pub fn trace<'a>(
    snapshot: &'a Snapshot,
    source: &Location,
    destination: &Location,
    port: Port,
) -> Trace<'a> {
    let run = |filter: Filter| trace_filtered(snapshot, source, destination, port, filter);
    let worst = run(&|rule| rule.action != Action::Allow);
    if worst.decision.is_allowed() || !snapshot.has_request_rules() {
        return worst;
    }
    let mut best = run(&|rule| rule.action == Action::Allow);
    if best.decision.is_allowed() {
        best.decision.action = FinalAction::Inspect;
        for (path, worst) in best.paths.iter_mut().zip(&worst.paths) {
            if !worst.decision.is_allowed() {
                path.decision.action = FinalAction::Inspect;
            }
        }
    }
    best
}

/// Traces one request of a connection. If servers may read the request in two ways, this is the
/// trace of a reading that is denied, or else of the request as it was sent.
pub fn trace_request<'a>(
    snapshot: &'a Snapshot,
    source: &Location,
    destination: &Location,
    port: Port,
    request: &Request,
) -> Trace<'a> {
    let read = |request: Request, is_decoded, trusts_encrypted| {
        let reading = Reading {
            request,
            is_decoded,
            trusts_encrypted,
        };
        let filter = &|rule: &Rule| requests::matches(rule, &reading);
        trace_filtered(snapshot, source, destination, port, filter)
    };
    let mut as_sent = read(*request, false, false);
    let Request::Http(http) = request else {
        let trusted = read(*request, false, true);
        return match as_sent.decision.cause {
            _ if as_sent.decision.is_allowed() => as_sent,
            Cause::Rule(id) if trusted.decision.is_allowed() => {
                as_sent.decision.cause = Cause::EncryptedHttp(id);
                as_sent
            }
            _ => trusted,
        };
    };
    match http.normalized(|it| read(Request::Http(it), true, false)) {
        Ok(Some(decoded)) if !decoded.decision.is_allowed() => decoded,
        Ok(_) => as_sent,
        Err(AmbiguousPath) => match trace(snapshot, source, destination, port) {
            it if it.decision.is_inspected() => Trace {
                decision: Decision::denied(Cause::AmbiguousPath),
                paths: Vec::new(),
            },
            whole => whole,
        },
    }
}

fn trace_filtered<'a>(
    snapshot: &'a Snapshot,
    source: &Location,
    destination: &Location,
    port: Port,
    filter: Filter,
) -> Trace<'a> {
    let mut trace = Trace {
        decision: Decision::denied(Cause::NoBackends),
        paths: Vec::new(),
    };
    if let Some(cause) = source.denial_cause().or(destination.denial_cause()) {
        trace.decision = Decision::denied(cause);
        return trace;
    }
    let direct = Walk {
        snapshot,
        source: *source,
        destination: *destination,
        port,
        dialled: None,
        filter,
    };
    match route(snapshot, destination, port) {
        None => trace.paths.push(direct.path()),
        Some(route) if route.backends.is_empty() => {}
        Some(route) => {
            let is_remote = source.cluster() != destination.cluster();
            let home = destination.cluster().map(|id| snapshot.cluster_name(id));
            let is_foreign = |(backend, _): &(Location, Port)| {
                backend.cluster().is_some()
                    && backend.cluster() != destination.cluster()
                    && snapshot
                        .endpoint(backend)
                        .is_none_or(|it| Some(it.owner()) != home)
            };
            if route.includes_host || is_remote && route.backends.iter().any(is_foreign) {
                trace.paths.push(direct.judged());
            }
            for (backend, target) in route.backends {
                let walk = Walk {
                    destination: backend,
                    port: target,
                    dialled: is_remote.then_some((*destination, port)),
                    ..direct
                };
                trace.paths.push(walk.path());
            }
        }
    }
    if let Some(path) = trace.deciding_path() {
        trace.decision = path.decision;
    }
    trace
}

struct Walk<'a, 'f> {
    snapshot: &'a Snapshot,
    source: Location,
    destination: Location,
    port: Port,
    /// What the client dialled, if `destination` is a backend of another cluster's Service.
    dialled: Option<(Location, Port)>,
    filter: Filter<'f>,
}

impl<'a> Walk<'a, '_> {
    fn path(&self) -> Path<'a> {
        let is_service = self.destination.kind() == AddressKind::Service;
        match (self.destination.denial_cause()).or(is_service.then_some(Cause::NoBackends)) {
            Some(cause) => self.denied(cause),
            None => self.judged(),
        }
    }

    fn denied(&self, cause: Cause) -> Path<'a> {
        Path {
            destination: self.destination,
            port: self.port,
            decision: Decision::denied(cause),
            stages: Vec::new(),
        }
    }

    /// Runs the stages, even if the destination is a Service's address.
    fn judged(&self) -> Path<'a> {
        let mut path = self.denied(Cause::NoBackends);
        let stages = (0..).map(RuleId).zip(self.snapshot.policy().stages());
        path.stages = stages.map(|(id, stage)| self.stage(stage, id)).collect();
        let is_rule = |id| matches!(self.snapshot.decider(id), Some(Decider::Rule(_)));
        let denial = path.stages.iter().find(|s| s.action != FinalAction::Allow);
        let grant = path.stages.iter().rfind(|s| is_rule(s.decider));
        if let Some(stage) = denial.or(grant).or(path.stages.last()) {
            path.decision = Decision::by(stage.decider, stage.action);
        }
        path
    }

    /// The same connection, taken to end at the address and port that were dialled.
    fn as_dialled(&self) -> Option<Self> {
        let (destination, port) = self.dialled?;
        Some(Self {
            destination,
            port,
            dialled: None,
            ..*self
        })
    }

    fn stage(&self, stage: &'a Stage, default: RuleId) -> StageTrace<'a> {
        if stage.border
            && let Some(dialled) = self.as_dialled()
            && dialled.destination.cluster() != self.destination.cluster()
        {
            let trace = dialled.stage(stage, default);
            if trace.action != FinalAction::Allow {
                return trace;
            }
        }
        let mut trace = StageTrace {
            stage,
            tiers: Vec::new(),
            action: stage.default.into(),
            decider: default,
        };
        for tier in &stage.tiers {
            let step = self.tier(stage, tier);
            trace.tiers.push(TierTrace { tier, step });
            (trace.decider, trace.action) = match step {
                Step::NoMatch | Step::Passed(_) => continue,
                Step::Decided(id, action) => (id, action),
                Step::Isolated(id) => (id, FinalAction::Deny),
            };
            break;
        }
        trace
    }

    fn tier(&self, stage: &Stage, tier: &Name) -> Step {
        let dialled = self.as_dialled().filter(|_| stage.border);
        if dialled.is_some() && tier == Stage::INSIDE_TIER {
            return Step::NoMatch;
        }
        let views = || dialled.iter().chain([self]);
        for (id, rule) in self.snapshot.rules() {
            if rule.stage == stage.name
                && rule.tier == *tier
                && views().any(|it| it.matches(stage, rule))
                && (rule.requests.is_none()
                    || self.port.protocol == Protocol::TCP && (self.filter)(rule))
            {
                let action = FinalAction::of(rule.action);
                return action.map_or(Step::Passed(id), |action| Step::Decided(id, action));
            }
        }
        let subject = match stage.subject {
            End::Source => &self.source,
            End::Destination => &self.destination,
        };
        for (id, isolation) in self.snapshot.isolations() {
            if isolation.stage == stage.name
                && isolation.tier == *tier
                && self.any_selects(stage, &isolation.subjects, subject)
            {
                return Step::Isolated(id);
            }
        }
        Step::NoMatch
    }

    fn matches(&self, stage: &Stage, rule: &Rule) -> bool {
        let unnamed = NamedPorts::default();
        let reaches = |selector: &Selector| {
            let is_for_pods = selector.required_kind() == Some(Kind::Pod);
            let dialled = self.dialled.filter(|_| stage.sees_dialled && !is_for_pods);
            let (destination, port) = dialled.unwrap_or((self.destination, self.port));
            let endpoint = self.snapshot.endpoint(&destination);
            let names = endpoint.map_or(&unnamed, |endpoint| &endpoint.ports);
            rule.ports.iter().any(|ports| ports.contains(port, names))
                && selects(self.snapshot, stage, selector, &destination)
        };
        self.any_selects(stage, &rule.from, &self.source) && rule.to.iter().any(reaches)
    }

    fn any_selects(&self, stage: &Stage, selectors: &[Selector], location: &Location) -> bool {
        (selectors.iter()).any(|selector| selects(self.snapshot, stage, selector, location))
    }
}

/// Whether `selector`, written in `stage`, matches `location`.
pub fn selects(
    snapshot: &Snapshot,
    stage: &Stage,
    selector: &Selector,
    location: &Location,
) -> bool {
    let is_in_range = || {
        let viewer = stage.view.as_ref().and_then(|v| snapshot.cluster_id(v));
        let address = viewer.map_or(location.address(), |viewer| {
            snapshot.seen_by(viewer, location)
        });
        let mut holes = selector.except.iter().filter_map(Selector::as_cidr);
        selector.cidr.is_none_or(|cidr| cidr.contains(address))
            && !holes.any(|hole| hole.contains(address))
    };
    let candidate = || Candidate {
        endpoint: snapshot.endpoint(location),
        location: location.cluster().map(|id| snapshot.cluster_name(id)),
        namespaces: &snapshot.namespaces,
    };
    is_in_range() && candidate().meets(selector)
}
