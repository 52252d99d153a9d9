//! Finds the rules that almost allow a denied connection.
//!
//! Only the stage that denied is searched. A rule for the same two ends is nearer than a rule for
//! the same port.

use picket_model::{Action, End, Kind, NamedPorts, Port, Ports, Rule, Selector, Stage};
use picket_policy::reference::{Path, StageTrace, Step, selects};
use picket_policy::{Citation, Connection, Decider, FinalAction, Location, RuleId, Snapshot};

use super::answer::{Miss, NearMiss};
use super::selector_text::describe;
use crate::PortSet;

/// The most rules that an answer lists, and the most peers of one rule.
const LISTED: usize = 3;

/// `path` is the one that decided `dialled`.
pub(super) fn find(snapshot: &Snapshot, dialled: &Connection, path: &Path) -> Vec<NearMiss> {
    let Some(trace) = (path.stages.iter()).find(|it| it.action != FinalAction::Allow) else {
        return Vec::new();
    };
    let search = Search {
        snapshot,
        stage: trace.stage,
        dialled,
        path,
    };
    let is_grant = |rule: &Rule| {
        let is_own = trace.stage.border && rule.tier == Stage::INSIDE_TIER;
        rule.stage == trace.stage.name && rule.action == Action::Allow && !is_own
    };
    let mut misses = Vec::new();
    let mut tried = Tried::new(trace);
    for (id, rule) in snapshot.rules() {
        let was_tried = tried.includes(id, rule);
        if is_grant(rule) {
            misses.extend(search.miss(rule, was_tried).map(|miss| (miss, rule)));
        }
    }
    misses.sort_by_key(|(miss, _)| *miss);
    let nearest = misses.first().map(|(miss, _)| *miss);
    let misses = misses.into_iter().filter(|it| Some(it.0) == nearest);
    let mut listed = Vec::<NearMiss>::new();
    for near in misses.map(|(miss, rule)| search.report(miss, rule)) {
        if !listed.contains(&near) {
            listed.push(near);
        }
        if listed.len() == LISTED {
            break;
        }
    }
    listed
}

/// Tells which rules a stage tried, when it is given all the rules in order.
struct Tried<'a> {
    trace: &'a StageTrace<'a>,
    has_ended: Vec<bool>,
}

impl<'a> Tried<'a> {
    fn new(trace: &'a StageTrace<'a>) -> Self {
        let has_ended = vec![false; trace.tiers.len()];
        Self { trace, has_ended }
    }

    fn includes(&mut self, id: RuleId, rule: &Rule) -> bool {
        let tiers = &self.trace.tiers;
        let Some(at) = tiers.iter().position(|it| *it.tier == rule.tier) else {
            return false;
        };
        self.has_ended[at] |=
            matches!(tiers[at].step, Step::Passed(last) | Step::Decided(last, _) if last == id);
        !self.has_ended[at]
    }
}

struct Search<'a> {
    snapshot: &'a Snapshot,
    stage: &'a Stage,
    dialled: &'a Connection,
    path: &'a Path<'a>,
}

impl Search<'_> {
    /// The destinations and ports that the stage matches `selector` against.
    fn views(&self, selector: &Selector) -> impl Iterator<Item = (Location, Port)> + use<> {
        let (dialled, stage) = (self.dialled, self.stage);
        let is_remote = dialled.source.cluster() != dialled.destination.cluster();
        let is_for_pods = selector.required_kind() == Some(Kind::Pod);
        let only_dialled = is_remote && stage.sees_dialled && !is_for_pods;
        let backend = (!only_dialled).then_some((self.path.destination, self.path.port));
        let dialled = (only_dialled || is_remote && stage.border)
            .then_some((dialled.destination, dialled.port));
        backend.into_iter().chain(dialled)
    }

    fn port_names(&self, location: &Location) -> Option<&NamedPorts> {
        Some(&self.snapshot.endpoint(location)?.ports)
    }

    fn miss(&self, rule: &Rule, was_tried: bool) -> Option<Miss> {
        let matches = |it: &Selector, end: &Location| selects(self.snapshot, self.stage, it, end);
        let has_source = (rule.from.iter()).any(|it| matches(it, &self.dialled.source));
        let (mut has_destination, mut has_port, mut has_both) = (false, false, false);
        let unnamed = NamedPorts::default();
        for selector in &rule.to {
            for (destination, port) in self.views(selector) {
                let names = self.port_names(&destination).unwrap_or(&unnamed);
                let is_port = rule.ports.iter().any(|it| it.contains(port, names));
                let is_destination = matches(selector, &destination);
                has_port |= is_port;
                has_destination |= is_destination;
                has_both |= is_port && is_destination;
            }
        }
        match (has_source, self.stage.subject) {
            (true, _) if has_both => (!was_tried).then_some(Miss::Order),
            _ if !was_tried => None,
            (true, _) if has_destination => Some(Miss::Port),
            (true, End::Source) if has_port => Some(Miss::Destination),
            (false, End::Destination) if has_both => Some(Miss::Source),
            _ => None,
        }
    }

    fn report(&self, miss: Miss, rule: &Rule) -> NearMiss {
        let peers = |selectors: &[Selector]| {
            let mut peers = Vec::from_iter(selectors.iter().take(LISTED).map(describe));
            if let more @ 1.. = selectors.len().saturating_sub(LISTED) {
                peers.push(format!("{more} more"));
            }
            peers
        };
        NearMiss {
            differs_in: miss,
            rule: Citation::from(Decider::Rule(rule)),
            allows: match miss {
                Miss::Order => Vec::new(),
                Miss::Port => self.ports(rule),
                Miss::Source => peers(&rule.from),
                Miss::Destination => peers(&rule.to),
            },
        }
    }

    /// The rule's ports, with their names resolved on the destination.
    fn ports(&self, rule: &Rule) -> Vec<String> {
        let (mut numbered, mut lacking) = (rule.ports.clone(), Vec::new());
        let names = self.port_names(&self.path.destination);
        for entry in &rule.ports {
            let Ports::Named { protocol, name } = entry else {
                continue;
            };
            let ports = names.and_then(|it| it.get(name)).into_iter().flatten();
            let ports = ports.filter(|port| protocol.is_none_or(|it| it == port.protocol));
            let before = numbered.len();
            numbered.extend(ports.map(|&port| Ports::from(port)));
            if numbered.len() == before {
                lacking.push(format!(
                    "{entry}, a name that the destination does not have"
                ));
            }
        }
        let numbered = Some(PortSet::of(&numbered)).filter(|set| !set.is_empty());
        let numbered = numbered.map(|set| set.to_string());
        numbered.into_iter().chain(lacking).collect()
    }
}
