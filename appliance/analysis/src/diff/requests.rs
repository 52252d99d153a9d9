//! Compares the requests that are allowed on inspected ports.

use std::sync::Arc;

use hashbrown::HashMap;
use indexmap::{IndexMap, IndexSet};
use picket_policy::{Connection, StageRules};

use super::compare::{Comparer, PortChange};
use super::parties::{Member, Members, OldAndNew};
use super::report::{Direction, RequestChange};
use crate::paths::inspected_ports;
use crate::ports::{PortSet, SetId};
use crate::request_rules::{Meaning, RequestRules};

/// The open ports of some pairs of members, by the meaning of the rules for their requests: an index
/// into [`RequestComparer::meanings`], or `None` where they are not inspected.
type OpenPorts = IndexMap<Option<usize>, (PortSet, Arc<RequestRules>)>;

/// Some rules, with the index of their meaning.
type Known = (usize, Arc<RequestRules>);

#[derive(Default)]
pub(super) struct RequestComparer {
    meanings: IndexSet<Meaning>,
    known: OldAndNew<HashMap<Vec<StageRules>, Known>>,
}

impl RequestComparer {
    /// Takes the ports that open or close, and sets apart those that open only for some requests.
    /// Adds the ports that stay open, but not for the same requests.
    pub fn refine(
        &mut self,
        comparer: &mut Comparer,
        [source, destination]: [&Members; 2],
        changes: &mut Vec<PortChange>,
    ) {
        if !comparer
            .spaces
            .iter()
            .any(|it| it.snapshot.has_request_rules())
        {
            return;
        }
        let all = [0, 1].map(|version| {
            let ends = [source, destination].map(|end| &end.all[version][..]);
            self.open_ports(comparer, version, ends)
        });
        if all.iter().flat_map(IndexMap::keys).all(Option::is_none) {
            return;
        }
        separate_inspected(changes, &all[1]);
        let mut altered = IndexMap::new();
        compare(&all, &mut altered);
        // If members differ, two may trade their rules while the totals stay the same.
        if all.iter().any(|ports| ports.len() > 1) {
            for from in &source.kept {
                for to in &destination.kept {
                    let pair = [0, 1].map(|version| {
                        self.open_ports(comparer, version, [&[from[version]], &[to[version]]])
                    });
                    compare(&pair, &mut altered);
                }
            }
        }
        changes.extend(altered.into_iter().map(|(meanings, (ports, [old, new]))| {
            let is_shared = |(open, meaning): (&OpenPorts, _)| {
                (open.iter()).any(|(other, it)| *other != meaning && !it.0.and(&ports).is_empty())
            };
            PortChange {
                direction: match meanings {
                    [_, None] => Direction::Opened,
                    [None, _] => Direction::Closed,
                    _ => Direction::Changed,
                },
                is_partial: all.iter().zip(meanings).any(is_shared),
                ports,
                requests: Some(RequestChange {
                    old: Some(old),
                    new,
                }),
            }
        }));
    }

    fn open_ports(
        &mut self,
        comparer: &mut Comparer,
        version: usize,
        [sources, destinations]: [&[Member]; 2],
    ) -> OpenPorts {
        let (snapshot, mut open) = (comparer.spaces[version].snapshot, OpenPorts::new());
        let mut add = |meaning, ports: &PortSet, rules: &Arc<RequestRules>| {
            let so_far = open
                .entry(meaning)
                .or_insert_with(|| (PortSet::none(), rules.clone()));
            so_far.0 = so_far.0.or(ports);
        };
        for source in sources {
            for destination in destinations {
                let allowed = comparer.allowed(version, source, destination);
                if allowed == SetId::NONE {
                    continue;
                }
                let mut whole = comparer.sets.get(allowed).clone();
                for (ports, stages) in inspected(comparer, version, source, destination) {
                    let entry = self.known[version].entry(stages);
                    let (meaning, rules) = entry.or_insert_with_key(|stages| {
                        let rules = RequestRules::of(snapshot, stages);
                        (self.meanings.insert_full(rules.meaning()).0, rules.into())
                    });
                    add(Some(*meaning), &ports, rules);
                    whole = whole.minus(&ports);
                }
                if !whole.is_empty() {
                    add(None, &whole, &Arc::default());
                }
            }
        }
        open
    }
}

fn inspected(
    comparer: &mut Comparer,
    version: usize,
    source: &Member,
    destination: &Member,
) -> Vec<(PortSet, Vec<StageRules>)> {
    let (space, paths) = (comparer.spaces[version], &comparer.paths[version]);
    match (*source, *destination) {
        (Member::Service(_), _) | (_, Member::Sender(_)) => Vec::new(),
        (Member::Class(from) | Member::Sender(from), Member::Class(to)) => {
            match paths.inspected(from, to, &mut comparer.sets) {
                SetId::NONE => Vec::new(),
                _ => inspected_ports(space, [from, to], &paths.decisions(from, to)),
            }
        }
        (Member::Class(from) | Member::Sender(from), Member::Service(at)) => {
            let frontend = &comparer.frontends[version][at];
            let ports = frontend.ports.iter().copied();
            let ports =
                ports.filter(|&port| comparer.judge(version, from, at, port).is_inspected());
            let rules = ports.map(|port| {
                let connection = Connection {
                    source: *space.example(from),
                    destination: frontend.location,
                    port,
                };
                (
                    PortSet::from_iter([port]),
                    space.snapshot.request_rules(&connection),
                )
            });
            rules.collect()
        }
    }
}

/// Gives each set of rules in `new` a change of its own, for the ports that open under it.
fn separate_inspected(changes: &mut Vec<PortChange>, new: &OpenPorts) {
    let Some(at) = changes
        .iter()
        .position(|it| it.direction == Direction::Opened)
    else {
        return;
    };
    let opened = changes.remove(at);
    for (meaning, (ports, rules)) in new {
        let ports = ports.and(&opened.ports);
        let mut others = new.iter().filter(|(other, _)| *other != meaning);
        if !ports.is_empty() {
            changes.push(PortChange {
                direction: Direction::Opened,
                is_partial: opened.is_partial || others.any(|(_, it)| !it.0.and(&ports).is_empty()),
                ports,
                requests: meaning.map(|_| RequestChange {
                    old: None,
                    new: rules.clone(),
                }),
            });
        }
    }
}

type Altered = IndexMap<OldAndNew<Option<usize>>, (PortSet, OldAndNew<Arc<RequestRules>>)>;

/// Adds the ports that are open in both, and have rules in one that they lack in the other.
fn compare([old, new]: &OldAndNew<OpenPorts>, altered: &mut Altered) {
    let none = PortSet::none();
    for (before, (old_ports, old_rules)) in old {
        for (after, (new_ports, new_rules)) in new.iter().filter(|(after, _)| *after != before) {
            let [had, keeps] =
                [old.get(after), new.get(before)].map(|it| it.map_or(&none, |it| &it.0));
            let ports = old_ports.and(new_ports).minus(&had.and(keeps));
            if !ports.is_empty() {
                let rules = [old_rules.clone(), new_rules.clone()];
                let so_far = (altered.entry([*before, *after])).or_insert((PortSet::none(), rules));
                so_far.0 = so_far.0.or(&ports);
            }
        }
    }
}
