//! Judging connections, one or many at a time. Nothing that a packet can ask allocates.

use picket_model::{Port, Protocol};

use crate::tables::Batch;
use crate::{AddressKind, Cause, Decision, Location, RuleId, Snapshot, reference};

#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub source: Location,
    pub destination: Location,
    pub port: Port,
}

impl Default for Connection {
    /// One that is denied.
    fn default() -> Self {
        Self {
            source: Location::default(),
            destination: Location::default(),
            port: Port::new(Protocol(0), 0),
        }
    }
}

impl Connection {
    /// Whether one walk through the tables decides it.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.source.fault().or(self.destination.fault()).is_none()
            && self.source.is_v6 == self.destination.is_v6
            && self.destination.standing != AddressKind::Service
    }
}

impl Snapshot {
    /// Judges the opening of a connection. Whether an end is elsewhere plays no part.
    ///
    /// `on_rule` hears what decided each stage, up to the first that denies. For a service it
    /// hears of one backend: the first that is denied, or else the first.
    #[inline]
    pub fn judge(
        &self,
        source: &Location,
        destination: &Location,
        port: Port,
        mut on_rule: impl FnMut(RuleId),
    ) -> Decision {
        if let Some(cause) = source.fault().or(destination.fault()) {
            return Decision::denied(cause);
        }
        if source.is_v6 != destination.is_v6 {
            return self.judge_across_families(source, destination, port, &mut on_rule);
        }
        if destination.standing == AddressKind::Service {
            return self.judge_service(source, destination, port, &mut on_rule);
        }
        (self.tables).judge(&self.locator.atlas, [source, destination], port, on_rule)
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
            batch.search(&self.locator.atlas, chunk);
            for (
                position,
                Connection {
                    source,
                    destination,
                    port,
                },
            ) in chunk.iter().enumerate()
            {
                // Two calls, since a decision that met the other in memory would stall on being read.
                match batch.decide(position, |id| on_rule(at, id)) {
                    Some(decision) => on_decision(at, decision),
                    None => {
                        let on_rule = &mut |id| on_rule(at, id);
                        on_decision(at, self.judge_alone(source, destination, *port, on_rule));
                    }
                }
                at += 1;
            }
        }
    }

    #[inline(never)]
    fn judge_alone(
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
            let is_nested = backend.standing == AddressKind::Service;
            match backend.fault().or(is_nested.then_some(Cause::NoBackends)) {
                Some(cause) => Decision::denied(cause),
                None => (self.tables).judge(&self.locator.atlas, [source, backend], *port, on_rule),
            }
        };
        let mut backends = self.backends(service, port).peekable();
        let Some(&first) = backends.peek() else {
            return Decision::denied(Cause::NoBackends);
        };
        let denied = backends.find(|backend| !judge(backend, &mut |_| ()).is_allowed());
        judge(&denied.unwrap_or(first), on_rule)
    }

    /// A person can ask this, but no packet can, so the tables leave it out.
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
