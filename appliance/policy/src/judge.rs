//! Judges connections, singly or in batches. Nothing on the packet path allocates.

use picket_model::{Port, Service};

use crate::services::{FlowHistory, OpenDecision, Route};
use crate::tables::Batch;
use crate::{
    AddressKind, Cause, ClusterId, Connection, Decision, Location, RuleId, Snapshot, reference,
};

impl Snapshot {
    /// Judges a new connection. The caller must check for a spoofed source.
    ///
    /// `on_rule` is called with the deciding entry of each stage, up to the first stage that
    /// denies. For a Service it reports one backend: the first that is denied, or else the first.
    #[inline]
    pub fn judge(
        &self,
        source: &Location,
        destination: &Location,
        port: Port,
        mut on_rule: impl FnMut(RuleId),
    ) -> Decision {
        if let Some(cause) = source.denial_cause().or(destination.denial_cause()) {
            return Decision::denied(cause);
        }
        if source.is_v6 != destination.is_v6 {
            return self.judge_across_families(source, destination, port, &mut on_rule);
        }
        if self.is_indirect([source, destination]) {
            let connection = Connection {
                source: *source,
                destination: *destination,
                port,
            };
            return self.judge_indirect(&connection, &mut on_rule);
        }
        (self.tables).judge(&self.locator.ranges, [source, destination], port, on_rule)
    }

    /// Judges each of `connections` as [`Self::judge`] would, and in order, but overlaps their
    /// memory accesses. The callbacks are given the connection's position.
    #[inline]
    pub fn judge_all(
        &self,
        connections: &[Connection],
        on_rule: impl FnMut(usize, RuleId),
        mut on_decision: impl FnMut(usize, Decision),
    ) {
        self.judge_batches(connections, on_rule, |at, it, _| on_decision(at, it));
    }

    /// Like [`Self::judge_all`]. `on_decision` also learns whether the decision holds for every
    /// connection of this family with these classes and this port that the tables decide.
    #[inline]
    pub(crate) fn judge_batches(
        &self,
        connections: &[Connection],
        mut on_rule: impl FnMut(usize, RuleId),
        mut on_decision: impl FnMut(usize, Decision, bool),
    ) {
        let mut at = 0;
        for chunk in connections.chunks(Batch::CONNECTIONS) {
            if self.is_decided_by_tables(&chunk[0])
                && let Some(tree) = self.tables.only_tree(&self.locator.ranges, chunk)
            {
                tree.judge(
                    chunk,
                    |position, id| on_rule(at + position, id),
                    |position, it| on_decision(at + position, it, false),
                );
                at += chunk.len();
                continue;
            }
            let mut batch = Batch::new(&self.tables);
            batch.search(&self.locator.ranges, chunk);
            for (position, connection) in chunk.iter().enumerate() {
                let (source, destination) = (&connection.source, &connection.destination);
                let decided = match self.is_indirect([source, destination]) {
                    true => None,
                    false => batch.decide(position, |id| on_rule(at, id)),
                };
                // Call `on_decision` in each arm. Merging the two results in memory first would
                // stall the read that follows.
                match decided {
                    Some(decision) => on_decision(at, decision, !batch.read_addresses(position)),
                    None => {
                        let on_rule = &mut |id| on_rule(at, id);
                        let it = self.judge_singly(source, destination, connection.port, on_rule);
                        on_decision(at, it, false);
                    }
                }
                at += 1;
            }
        }
    }

    /// Whether a connection may go to a Service, or meet rules with conditions on requests.
    #[inline(always)]
    fn is_indirect(&self, ends: [&Location; 2]) -> bool {
        self.may_be_service(ends[1]) || self.may_meet_request_rules(ends)
    }

    /// Whether one walk through the tables decides `connection`.
    #[inline(always)]
    pub(crate) fn is_decided_by_tables(&self, connection: &Connection) -> bool {
        connection.is_direct() && !self.is_indirect([&connection.source, &connection.destination])
    }

    #[inline(never)]
    fn judge_singly(
        &self,
        source: &Location,
        destination: &Location,
        port: Port,
        on_rule: &mut dyn FnMut(RuleId),
    ) -> Decision {
        self.judge(source, destination, port, on_rule)
    }

    /// Judges a connection that may go to a Service, or meet rules with conditions on requests.
    #[inline(never)]
    fn judge_indirect(&self, connection: &Connection, on_rule: &mut dyn FnMut(RuleId)) -> Decision {
        if self.has_request_rules() {
            let decision = self.judge_with_request_rules(connection, None, on_rule);
            return decision.unwrap_or(Decision::denied(Cause::NoBackends));
        }
        let ends = [&connection.source, &connection.destination];
        match self.route(connection) {
            Some(route) => route.judge(on_rule),
            None if ends[1].kind == AddressKind::Service => Decision::denied(Cause::NoBackends),
            None => (self.tables).judge(&self.locator.ranges, ends, connection.port, on_rule),
        }
    }

    pub(crate) fn route<'a>(&'a self, connection: &'a Connection) -> Option<Route<'a>> {
        self.may_be_service(&connection.destination).then_some(())?;
        (self.services).route(&self.locator, &self.tables, connection)
    }

    /// False if no Service can take a connection to `destination`, whatever the port.
    #[inline(always)]
    pub fn may_be_service(&self, destination: &Location) -> bool {
        self.services.may_serve(destination)
    }

    /// Judges an open flow to a Service by the backends that it may have, which need not be those
    /// that a new connection could get. For any other flow this returns `None`, and [`Self::judge`]
    /// applies.
    pub fn judge_open(&self, connection: &Connection, flow: FlowHistory) -> Option<OpenDecision> {
        let (source, route) = (&connection.source, self.route(connection)?);
        if source.denial_cause().is_some() {
            return None;
        }
        let decision = match self.has_request_rules() {
            true => self.judge_with_request_rules(connection, Some(flow), &mut |_| ()),
            false => route.judge_open(flow.opened),
        };
        Some(match decision {
            Some(decision) => OpenDecision::Decided(decision),
            None if self.changes.last(source.address()) <= flow.last_judged => {
                OpenDecision::Draining
            }
            None => OpenDecision::Decided(Decision::denied(Cause::NoBackends)),
        })
    }

    /// The Service that takes `connection`. If several do, the first by name.
    pub fn service_for<'a>(&'a self, connection: &'a Connection) -> Option<&'a Service> {
        self.route(connection)?.service()
    }

    /// Calls `visit` with the cluster of each backend that could take `connection`, at least once
    /// for each cluster. Returns the number of steps that judging the connection takes, which is
    /// zero if no Service takes it, and above [`crate::MAX_BACKEND_STEPS`] if it is denied for that.
    pub fn visit_backend_clusters(
        &self,
        connection: &Connection,
        mut visit: impl FnMut(Option<ClusterId>),
    ) -> usize {
        let route = self.route(connection);
        route.map_or(0, |it| {
            it.each_candidate(|backend| visit(backend.cluster()))
        })
    }

    /// Judges an IPv4 end against an IPv6 end. Only `explain` can ask this, so the tables omit it.
    #[cold]
    fn judge_across_families(
        &self,
        source: &Location,
        destination: &Location,
        port: Port,
        on_rule: &mut dyn FnMut(RuleId),
    ) -> Decision {
        let trace = reference::trace(self, source, destination, port);
        trace.deciders().for_each(on_rule);
        trace.decision
    }
}
