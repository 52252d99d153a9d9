//! Judges connections, singly or in batches. Nothing on the packet path allocates.

use picket_model::Port;

use crate::tables::Batch;
use crate::{AddressKind, Cause, Connection, Decision, Location, RuleId, Snapshot, reference};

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
        if destination.kind == AddressKind::Service {
            return self.judge_service(source, destination, port, &mut on_rule);
        }
        (self.tables).judge(&self.locator.ranges, [source, destination], port, on_rule)
    }

    /// Judges each of `connections` as [`Self::judge`] would, and in order, but overlaps their
    /// memory accesses. The callbacks are given the connection's position.
    #[inline]
    pub fn judge_all(
        &self,
        connections: &[Connection],
        mut on_rule: impl FnMut(usize, RuleId),
        mut on_decision: impl FnMut(usize, Decision),
    ) {
        let mut at = 0;
        for chunk in connections.chunks(Batch::CONNECTIONS) {
            let mut batch = Batch::new(&self.tables);
            batch.search(&self.locator.ranges, chunk);
            for (
                position,
                Connection {
                    source,
                    destination,
                    port,
                },
            ) in chunk.iter().enumerate()
            {
                // Call `on_decision` in each arm. Merging the two results in memory first would
                // stall the read that follows.
                match batch.decide(position, |id| on_rule(at, id)) {
                    Some(decision) => on_decision(at, decision),
                    None => {
                        let on_rule = &mut |id| on_rule(at, id);
                        on_decision(at, self.judge_singly(source, destination, *port, on_rule));
                    }
                }
                at += 1;
            }
        }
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

    fn judge_service(
        &self,
        source: &Location,
        service: &Location,
        port: Port,
        on_rule: &mut dyn FnMut(RuleId),
    ) -> Decision {
        let judge = |(backend, port): &(Location, Port), on_rule: &mut dyn FnMut(RuleId)| {
            let is_nested = backend.kind == AddressKind::Service;
            match backend
                .denial_cause()
                .or(is_nested.then_some(Cause::NoBackends))
            {
                Some(cause) => Decision::denied(cause),
                None => {
                    (self.tables).judge(&self.locator.ranges, [source, backend], *port, on_rule)
                }
            }
        };
        let mut backends = self.backends(service, port).peekable();
        let Some(&first) = backends.peek() else {
            return Decision::denied(Cause::NoBackends);
        };
        let denied = backends.find(|backend| !judge(backend, &mut |_| ()).is_allowed());
        judge(&denied.unwrap_or(first), on_rule)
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
