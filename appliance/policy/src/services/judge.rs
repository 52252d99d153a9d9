//! Judges a connection to a Service against the representatives of its backends. Nothing here
//! allocates, and the work for one connection is bounded by [`MAX_BACKEND_STEPS`].

use picket_model::{Port, Protocol, Service};

use super::backends::Backends;
use super::index::ServiceIndex;
use super::listeners::{Found, Listener};
use super::pool::{Placement, Subset};
use super::representatives::{MAX_BACKEND_STEPS, Membership, Representative};
use super::signature::Audience;
use crate::locate::Locator;
use crate::tables::{Filter, Tables};
use crate::{AddressKind, Cause, Connection, Decision, Location, RuleId};

/// The generations of the snapshots that judged an open flow.
#[derive(Clone, Copy, Debug)]
pub struct FlowHistory {
    /// The first. The flow's backend is one of those that the Service had then.
    pub opened: u32,
    /// The latest, or zero for a flow that comes from another process.
    pub last_judged: u32,
}

/// The result of judging an open flow to a Service again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenDecision {
    Decided(Decision),
    /// The Service has no backend to judge the flow by, and nothing else that bears on the flow has
    /// changed. It goes on.
    Draining,
}

/// Which backends to judge.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Selection {
    /// Those that could take a new connection.
    Candidates,
    /// The candidates, without those whose pod is unknown.
    KnownCandidates,
    /// The known backends that were candidates in this generation.
    CandidatesIn(u32),
}

/// A backend's place in the order of reporting: Service, port, target, and position in the pool.
type Rank = (u32, Port, u32, u32);

#[derive(Clone, Copy)]
struct Visited<'a> {
    rank: Rank,
    backend: &'a Representative,
    target: Port,
}

struct PastLimit;

/// One connection, and the Services that take it.
pub(crate) struct Route<'a> {
    index: &'a ServiceIndex,
    locator: &'a Locator,
    tables: &'a Tables,
    connection: &'a Connection,
    found: Found<'a>,
    filter: Filter<'a>,
}

impl ServiceIndex {
    /// Returns `None` if no Service takes the connection.
    pub fn route<'a>(
        &'a self,
        locator: &'a Locator,
        tables: &'a Tables,
        connection: &'a Connection,
    ) -> Option<Route<'a>> {
        let found = (self.listeners).find(&connection.destination, connection.port)?;
        Some(Route {
            index: self,
            locator,
            tables,
            connection,
            found,
            filter: &|_| true,
        })
    }
}

impl<'a> Route<'a> {
    /// The same route, judged by the rules that `filter` takes.
    pub fn filtered(self, filter: Filter<'a>) -> Self {
        Self { filter, ..self }
    }

    /// Judges a new connection. `on_rule` gets the deciding entries of one destination: the first
    /// that is denied, or else the first.
    pub fn judge(&self, on_rule: &mut dyn FnMut(RuleId)) -> Decision {
        let decision = self.decide(Selection::Candidates, on_rule);
        decision.unwrap_or(Decision::denied(Cause::NoBackends))
    }

    /// Judges an open flow by the backends that it may have. Returns `None` if there are none.
    pub fn judge_open(&self, opened: u32) -> Option<Decision> {
        let original = self.decide(Selection::CandidatesIn(opened), &mut |_| ());
        // A cluster moves a UDP flow to another backend once its own has left.
        let protocol = self.connection.port.protocol;
        let is_movable = !matches!(protocol, Protocol::TCP | Protocol::SCTP);
        let may_have_another = self.listeners().any(|(_, _, backends)| {
            opened < backends.complete_since || is_movable && opened < backends.last_departure
        });
        if original.is_some_and(|it| !it.is_allowed() || !may_have_another) {
            return original;
        }
        (self.decide(Selection::KnownCandidates, &mut |_| ())).or(original)
    }

    /// The first Service that takes the connection.
    pub fn service(&self) -> Option<&'a Service> {
        let first = self
            .listeners()
            .min_by_key(|(listener, ..)| listener.service);
        first.map(|(_, service, _)| service)
    }

    /// The position of each Service that takes the connection, and its port.
    pub fn service_ports(&self) -> impl Iterator<Item = (u32, Port)> {
        (self.listeners()).map(|(listener, ..)| (listener.service, listener.port))
    }

    /// The ports that the connection may have when it reaches a backend.
    pub fn target_ports(&self) -> impl Iterator<Item = Port> {
        let protocol = self.connection.port.protocol;
        let targets = (self.listeners()).flat_map(|(it, _, backends)| backends.targets(it.port));
        (targets.take(MAX_BACKEND_STEPS)).map(move |(target, _)| Port::new(protocol, target.port))
    }

    /// Calls `visit` with one candidate of each kind and cluster. Returns the number of steps.
    pub fn each_candidate(&self, mut visit: impl FnMut(&Location)) -> usize {
        let steps = self.visit(Selection::Candidates, &mut |it| visit(&it.backend.location));
        steps.unwrap_or(MAX_BACKEND_STEPS + 1)
    }

    /// Calls `on_match` with the border rules that the connection meets on its way to each kind of
    /// candidate, and to the dialled address if that is judged too.
    pub fn each_border_match(&self, on_match: &mut dyn FnMut(RuleId)) {
        let ranges = &self.locator.ranges;
        self.each_path(&mut |destination, port, dialled| {
            let ends = [&self.connection.source, destination];
            let view = (self.tables).border_view(ranges, ends, port, dialled, self.filter);
            self.tables.walk_border(ranges, view, on_match);
        });
    }

    /// Calls `visit` with each kind of known candidate, its target port and what was dialled, and
    /// with the dialled address if that is judged too.
    pub fn each_path(&self, visit: &mut impl FnMut(&Location, Port, Option<(&Location, Port)>)) {
        let it = self.connection;
        let mut has_foreign_backend = false;
        // A connection past the limit is denied, so its matches do not matter.
        let _ = self.visit(Selection::Candidates, &mut |next| {
            has_foreign_backend |= next.backend.is_foreign;
            if next.backend.denial_cause().is_none() {
                visit(&next.backend.location, next.target, self.dialled());
            }
        });
        if self.includes_host(has_foreign_backend) {
            visit(&it.destination, it.port, None);
        }
    }

    /// Whether the dialled address itself must be allowed too. A Service can list another cluster's
    /// pods and still deliver elsewhere, so a rule that allows those pods must not open its address.
    fn includes_host(&self, has_foreign_backend: bool) -> bool {
        has_foreign_backend && self.is_remote()
            || self.listeners().any(|(listener, ..)| listener.is_external)
    }

    /// What the client dialled, if it is outside the Service's cluster.
    fn dialled(&self) -> Option<(&'a Location, Port)> {
        let it = self.connection;
        self.is_remote().then_some((&it.destination, it.port))
    }

    /// Returns `None` if `selection` has no backend.
    fn decide(&self, selection: Selection, on_rule: &mut dyn FnMut(RuleId)) -> Option<Decision> {
        // The first denied backend if there is one, or else the first.
        let mut deciding: Option<(bool, Visited)> = None;
        let mut has_foreign_backend = false;
        let visited = self.visit(selection, &mut |next| {
            has_foreign_backend |= next.backend.is_foreign;
            if deciding.is_some_and(|(is_allowed, it)| !is_allowed && it.rank < next.rank) {
                return;
            }
            let is_allowed = self.judge_backend(next, &mut |_| ()).is_allowed();
            if deciding.is_none_or(|(was, it)| (is_allowed, next.rank) < (was, it.rank)) {
                deciding = Some((is_allowed, next));
            }
        });
        if visited.is_err() {
            return Some(Decision::denied(Cause::ServiceLimit));
        }
        let (is_allowed, backend) = deciding?;
        let includes_host = self.includes_host(has_foreign_backend);
        if includes_host && (is_allowed || !self.judge_host(&mut |_| ()).is_allowed()) {
            return Some(self.judge_host(on_rule));
        }
        Some(self.judge_backend(backend, on_rule))
    }

    fn judge_host(&self, on_rule: &mut dyn FnMut(RuleId)) -> Decision {
        let it = self.connection;
        let ends = [&it.source, &it.destination];
        (self.tables).judge_filtered(&self.locator.ranges, ends, it.port, self.filter, on_rule)
    }

    fn judge_backend(&self, visited: Visited, on_rule: &mut dyn FnMut(RuleId)) -> Decision {
        if let Some(cause) = visited.backend.denial_cause() {
            return Decision::denied(cause);
        }
        let (it, ranges) = (self.connection, &self.locator.ranges);
        let ends = [&it.source, &visited.backend.location];
        let (target, dialled) = (visited.target, self.dialled());
        (self.tables).judge_backend(ranges, ends, target, dialled, self.filter, on_rule)
    }

    /// Whether the client is outside the Service's cluster.
    fn is_remote(&self) -> bool {
        self.connection.source.cluster() != self.connection.destination.cluster()
    }

    /// At most one more than the limit, which is enough to reach it.
    fn listeners(&self) -> impl Iterator<Item = (&'a Listener, &'a Service, &'a Backends)> {
        let lists = match self.found {
            Found::Listeners(lists) => lists,
            Found::PastLimit => [&[][..]; 2],
        };
        let listeners = lists.into_iter().flatten().take(MAX_BACKEND_STEPS + 1);
        let services = &self.index.services;
        listeners.map(move |listener| {
            let service = &services[listener.service as usize];
            (listener, service.definition(), &*service.backends)
        })
    }

    /// Calls `visit` with the representatives of `selection`, and returns the number of steps.
    fn visit(
        &self,
        selection: Selection,
        visit: &mut dyn FnMut(Visited<'a>),
    ) -> Result<usize, PastLimit> {
        if let Found::PastLimit = self.found {
            return Err(PastLimit);
        }
        let mut walk = Walk {
            route: self,
            selection,
            steps: 0,
            visit,
        };
        let destination = &self.connection.destination;
        let node = (destination.kind == AddressKind::Node)
            .then(|| self.locator.endpoints.endpoint(destination))
            .flatten();
        for (listener, service, backends) in self.listeners() {
            walk.step()?;
            let placements = match node.filter(|_| service.local) {
                Some(node) => &[Placement::OnNode(&*node.name), Placement::OnUnknownNode][..],
                None => &[Placement::Anywhere],
            };
            if !walk.port(listener, backends, placements, false)? {
                walk.port(listener, backends, placements, true)?;
            }
        }
        Ok(walk.steps)
    }

    fn is_in(&self, audience: Audience) -> bool {
        match audience {
            Audience::Everyone => true,
            Audience::Subjects { stage, is_remote } => {
                is_remote == self.is_remote()
                    && self.tables.has_rules_for(&self.connection.source, stage)
            }
        }
    }
}

/// One pass over the representatives.
struct Walk<'w, 'a> {
    route: &'w Route<'a>,
    selection: Selection,
    steps: usize,
    visit: &'w mut dyn FnMut(Visited<'a>),
}

impl<'a> Walk<'_, 'a> {
    fn step(&mut self) -> Result<(), PastLimit> {
        self.steps += 1;
        match self.steps <= MAX_BACKEND_STEPS {
            true => Ok(()),
            false => Err(PastLimit),
        }
    }

    /// Visits either the ready or the terminating backends of one port. Returns whether it has any.
    fn port(
        &mut self,
        listener: &Listener,
        backends: &'a Backends,
        placements: &[Placement<&str>],
        is_terminating: bool,
    ) -> Result<bool, PastLimit> {
        let (route, selection) = (self.route, self.selection);
        let mut has_backends = false;
        for (target, pool) in backends.targets(listener.port) {
            if selection.ends_at(target.membership) {
                break;
            }
            self.step()?;
            if !selection.includes(target.membership) {
                continue;
            }
            let subsets = placements.iter().filter_map(|&placement| {
                pool.subset(&Subset {
                    is_v6: route.connection.destination.is_v6,
                    is_terminating,
                    placement,
                })
            });
            let lists = subsets.flat_map(|subset| subset.lists());
            for (_, list) in lists.filter(|(audience, _)| route.is_in(*audience)) {
                for backend in list {
                    if selection.ends_at(backend.membership) {
                        break;
                    }
                    self.step()?;
                    let is_known = backend.location.denial_cause().is_none();
                    if selection.includes(backend.membership)
                        && (is_known || selection == Selection::Candidates)
                    {
                        has_backends = true;
                        let rank = (
                            listener.service,
                            listener.port,
                            target.position,
                            backend.position,
                        );
                        (self.visit)(Visited {
                            rank,
                            backend,
                            target: Port::new(listener.port.protocol, target.port),
                        });
                    }
                }
            }
        }
        Ok(has_backends)
    }
}

impl Selection {
    /// Whether the rest of a list can be skipped. Former members come last in every list.
    fn ends_at(self, membership: Membership) -> bool {
        !membership.is_current() && !matches!(self, Self::CandidatesIn(_))
    }

    fn includes(self, membership: Membership) -> bool {
        match self {
            Self::CandidatesIn(generation) => membership.covers(generation),
            Self::Candidates | Self::KnownCandidates => membership.is_current(),
        }
    }
}
