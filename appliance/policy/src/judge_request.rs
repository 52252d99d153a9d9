//! Judges requests, and the connections that rules with conditions on requests bear on. Nothing
//! here allocates.
//!
//! Each answer comes from ordinary walks through the tables, in which a filter says whether each
//! such rule matches. For a connection there are two. If it is allowed even when every condition
//! goes against it, it needs no inspection. If it is denied even when all go its way, it is denied.

use std::cell::Cell;

use arrayvec::ArrayVec;
use hashbrown::HashSet;
use picket_model::{Port, Protocol};

use crate::request::{AmbiguousPath, Request};
use crate::requests::{Budget, Conditions, Reading};
use crate::tables::{Hit, StageRules};
use crate::{
    AddressKind, Cause, Connection, Decision, FinalAction, FlowHistory, Location, RuleId, Snapshot,
    reference,
};

/// The steps that it costs to find one rule and its conditions.
const RULE_STEPS: usize = 4;
/// How many results one walk remembers. A Service's backends mostly meet the same rules.
const REMEMBERED: usize = 128;

impl Snapshot {
    /// False if no decision is ever [`FinalAction::Inspect`].
    #[inline(always)]
    pub fn has_request_rules(&self) -> bool {
        self.requests.is_some()
    }

    /// Judges one request of a connection. The decision is never [`FinalAction::Inspect`].
    ///
    /// Give the `flow` of an open connection, so that one to a Service is judged by the backends
    /// that it may have. `on_rule` is as in [`Self::judge`], except that for such a flow it gets
    /// only the deciding entry.
    pub fn judge_request(
        &self,
        connection: &Connection,
        flow: Option<FlowHistory>,
        request: &Request,
        on_rule: impl FnMut(RuleId),
    ) -> Decision {
        let (source, destination) = (&connection.source, &connection.destination);
        if let Some(cause) = source.denial_cause().or(destination.denial_cause()) {
            return Decision::denied(cause);
        }
        if source.is_v6 != destination.is_v6 {
            let trace =
                reference::trace_request(self, source, destination, connection.port, request);
            trace.deciders().for_each(on_rule);
            return trace.decision;
        }
        let mut lookup = Lookup::new(self, connection, flow, request.len());
        let decision = lookup.request(request);
        (lookup.finish(decision, on_rule)).unwrap_or(Decision::denied(Cause::NoBackends))
    }

    /// The rules that decide the requests of an inspected connection. A request must be allowed by
    /// each item. A Service has the items of all its backends. This allocates.
    pub fn request_rules(&self, connection: &Connection) -> Vec<StageRules> {
        let Some(route) = self.route(connection) else {
            return self.direct_request_rules(connection);
        };
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        route.each_path(&mut |backend, target, dialled| {
            all.extend(self.stage_rules([&connection.source, backend], target, dialled));
        });
        all.retain(|stage| seen.insert(stage.clone()));
        all
    }

    /// Like [`Self::request_rules`], as if no Service took the connection.
    pub fn direct_request_rules(&self, connection: &Connection) -> Vec<StageRules> {
        let ends = [&connection.source, &connection.destination];
        self.stage_rules(ends, connection.port, None)
    }

    fn stage_rules(
        &self,
        ends: [&Location; 2],
        port: Port,
        dialled: Option<(&Location, Port)>,
    ) -> Vec<StageRules> {
        if ends[0].is_v6 != ends[1].is_v6 {
            return Vec::new();
        }
        let is_plain = &|hit| self.is_unconditional(hit);
        (self.tables).stage_rules(&self.locator.ranges, ends, port, dialled, is_plain)
    }

    /// False if no rule with conditions on requests bears on a connection that no Service takes.
    #[inline(always)]
    pub(crate) fn may_meet_request_rules(&self, ends: [&Location; 2]) -> bool {
        self.has_request_rules() && self.tables.has_rows(ends)
    }

    /// Judges a connection whose ends are known and of one family. Returns `None` if it goes to a
    /// Service that has no backend to judge it by.
    #[inline(never)]
    pub(crate) fn judge_with_request_rules(
        &self,
        connection: &Connection,
        flow: Option<FlowHistory>,
        on_rule: &mut dyn FnMut(RuleId),
    ) -> Option<Decision> {
        let mut lookup = Lookup::new(self, connection, flow, 0);
        let decision = lookup.connection();
        lookup.finish(decision, on_rule)
    }

    /// The filter that passes over every rule with conditions on requests.
    pub(crate) fn is_unconditional(&self, hit: Hit) -> bool {
        (self.requests.as_ref()).is_none_or(|index| index.conditions(hit.id()).is_none())
    }
}

/// The walks for one decision. Each returns `None` if there is no backend to judge.
struct Lookup<'a> {
    snapshot: &'a Snapshot,
    connection: &'a Connection,
    flow: Option<FlowHistory>,
    budget: Budget,
    /// The deciding entries of the last walk. It has room for every stage.
    deciders: ArrayVec<RuleId, 2048>,
}

impl<'a> Lookup<'a> {
    #[inline(always)]
    fn new(
        snapshot: &'a Snapshot,
        connection: &'a Connection,
        flow: Option<FlowHistory>,
        bytes: usize,
    ) -> Self {
        Self {
            snapshot,
            connection,
            flow,
            budget: Budget::for_bytes(bytes),
            deciders: ArrayVec::new(),
        }
    }

    fn finish(&self, decision: Option<Decision>, on_rule: impl FnMut(RuleId)) -> Option<Decision> {
        if self.budget.is_spent() {
            return Some(Decision::denied(Cause::RequestLimit));
        }
        if decision?.rule().is_some() {
            self.deciders.iter().copied().for_each(on_rule);
        }
        decision
    }

    fn connection(&mut self) -> Option<Decision> {
        let has_conditions = Cell::new(false);
        let worst = self.walk(&|rule, _| {
            has_conditions.set(true);
            !rule.allows
        })?;
        if worst.is_allowed() || !has_conditions.get() {
            return Some(worst);
        }
        let mut best = self.walk(&|rule, _| rule.allows)?;
        if best.is_allowed() {
            best.action = FinalAction::Inspect;
        }
        Some(best)
    }

    fn request(&mut self, request: &Request) -> Option<Decision> {
        let as_sent = Reading {
            request: *request,
            is_decoded: false,
            trusts_encrypted: false,
        };
        let Request::Http(http) = request else {
            return self.client_hello(as_sent);
        };
        let normalized = http.normalized(|it| {
            let decoded = Reading {
                request: Request::Http(it),
                is_decoded: true,
                trusts_encrypted: false,
            };
            self.read(&decoded, || ())
        });
        match normalized {
            Ok(Some(decision)) if !decision?.is_allowed() => decision,
            Ok(_) => self.read(&as_sent, || ()),
            Err(AmbiguousPath) => Some(match self.connection()? {
                it if it.is_inspected() => Decision::denied(Cause::AmbiguousPath),
                decision => decision,
            }),
        }
    }

    /// A denial names `encrypted_http` only if that setting would lift it.
    fn client_hello(&mut self, hello: Reading) -> Option<Decision> {
        let trusted = Reading {
            trusts_encrypted: true,
            ..hello
        };
        let is_hidden = Cell::new(false);
        let decision = self.read(&hello, || is_hidden.set(true))?;
        if decision.is_allowed() || !is_hidden.get() {
            return Some(decision);
        }
        let lenient = self.read(&trusted, || ())?;
        if !lenient.is_allowed() {
            return Some(lenient);
        }
        let mut decision = self.read(&hello, || ())?;
        if let Cause::Rule(id) = decision.cause {
            decision.cause = Cause::EncryptedHttp(id);
        }
        Some(decision)
    }

    fn read(&mut self, reading: &Reading, on_hidden: impl Fn()) -> Option<Decision> {
        let results = [const { Cell::new(u32::MAX) }; REMEMBERED];
        self.walk(&|rule, budget| {
            let result = &results[rule.number as usize % REMEMBERED];
            if result.get() >> 1 != rule.number {
                let matches = rule.matches(reading, budget, &on_hidden);
                result.set(rule.number << 1 | u32::from(matches));
            }
            result.get() & 1 == 1
        })
    }

    /// `matches` says whether a rule with conditions on requests counts.
    fn walk(&mut self, matches: &dyn Fn(&Conditions, &Budget) -> bool) -> Option<Decision> {
        let (snapshot, connection, budget) = (self.snapshot, self.connection, &self.budget);
        let takes = &|hit: Hit| {
            let index = snapshot.requests.as_ref();
            index
                .and_then(|it| it.conditions(hit.id()))
                .is_none_or(|rule| {
                    // Once the budget is spent, taking the rule ends the search soonest.
                    !budget.spend(RULE_STEPS)
                        || connection.port.protocol == Protocol::TCP && matches(rule, budget)
                })
        };
        self.deciders.clear();
        let on_rule = &mut |id| _ = self.deciders.try_push(id);
        let ends = [&connection.source, &connection.destination];
        match (snapshot.route(connection), self.flow) {
            (Some(route), None) => Some(route.filtered(takes).judge(on_rule)),
            (Some(route), Some(flow)) => {
                let decision = route.filtered(takes).judge_open(flow.opened)?;
                decision.rule().into_iter().for_each(on_rule);
                Some(decision)
            }
            (None, _) if ends[1].kind == AddressKind::Service => None,
            (None, _) => {
                let ranges = &snapshot.locator.ranges;
                let tables = &snapshot.tables;
                Some(tables.judge_filtered(ranges, ends, connection.port, takes, on_rule))
            }
        }
    }
}
