//! Works out who is who in two policies.
//!
//! A party outlives its pods: it is a workload, a cluster's nodes, a service or a set of bare
//! addresses. Parties that both policies treat alike share a role, and only roles are compared.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use picket_model::{Endpoint, Kind, Labels, Name, Port};
use picket_policy::Location;

use super::{Party, PartyKind, Presence};
use crate::Family;
use crate::space::{self, Bare, ClassId, Space, Span, Spans};

/// A value for the old policy and one for the new.
pub(super) type Both<T> = [T; 2];

/// What one address of a party leads to.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Member {
    Class(ClassId),
    /// The ports on which rules decide, each with its backends.
    Service(Vec<(Port, Vec<(ClassId, Port)>)>),
}

/// A party's members in one family.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Members {
    pub all: Both<Vec<Member>>,
    /// Those that are the same pod or node in both policies.
    pub kept: Vec<Both<Member>>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Role {
    pub by_family: [Members; 2],
    pub location: Option<Name>,
}

impl Role {
    fn tidy(mut self) -> Self {
        for members in &mut self.by_family {
            members.all.iter_mut().for_each(sort_and_dedup);
            sort_and_dedup(&mut members.kept);
            if let [[old], [new]] = members.all.each_ref().map(Vec::as_slice) {
                members.kept = vec![[old.clone(), new.clone()]];
            }
        }
        self
    }
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}

pub(super) fn cast(spaces: Both<&Space>, spans: &Spans) -> IndexMap<Role, Vec<Party>> {
    let mut named = BTreeMap::new();
    add_endpoints(spaces, &mut named);
    for (age, space) in spaces.into_iter().enumerate() {
        add_services(age, space, &mut named);
    }
    let mut roles = IndexMap::<Role, Vec<Party>>::new();
    for ((cluster, name, kind), by_family) in named {
        let exists = |age: usize| by_family.iter().any(|m: &Members| !m.all[age].is_empty());
        let party = Party {
            kind,
            name: Some(name),
            cluster: Some(cluster.clone()),
            addresses: Vec::new(),
            only_in: match (exists(0), exists(1)) {
                (true, false) => Some(Presence::Old),
                (false, true) => Some(Presence::New),
                _ => None,
            },
        };
        let location = Some(cluster);
        let role = Role {
            by_family,
            location,
        }
        .tidy();
        roles.entry(role).or_default().push(party);
    }
    for (role, mut addresses) in bare_roles(spaces, spans) {
        Span::tidy(&mut addresses);
        let party = Party {
            kind: PartyKind::Addresses,
            name: None,
            cluster: role.location.clone(),
            addresses,
            only_in: None,
        };
        roles.entry(role).or_default().push(party);
    }
    roles
}

/// By cluster and name.
type Named = BTreeMap<(Name, String, PartyKind), [Members; 2]>;

fn add_endpoints(spaces: Both<&Space>, named: &mut Named) {
    let lists = spaces.map(|space| space.endpoints().collect::<Vec<_>>());
    let by_name = lists.each_ref().map(|list| {
        let entries = list.iter().map(|(e, classes)| (full_name(e), classes));
        entries.collect::<HashMap<_, _>>()
    });
    let lookalikes = lists.each_ref().map(|list| {
        let loose = list.iter().filter(|(e, _)| is_loose(e)).rev();
        loose
            .map(|(e, classes)| (look(e), classes))
            .collect::<HashMap<_, _>>()
    });
    for (age, list) in lists.iter().enumerate() {
        for (endpoint, classes) in list {
            let kind = match endpoint.kind {
                Kind::Node => PartyKind::Nodes,
                _ => PartyKind::Workload,
            };
            let key = (
                endpoint.cluster.clone(),
                crate::workload_name(endpoint),
                kind,
            );
            let by_family = named.entry(key).or_default();
            let other = 1 - age;
            let itself = by_name[other].get(&full_name(endpoint));
            // A pod of no workload that comes back under another name is known by its labels.
            let stand_by = (lookalikes[other].get(&look(endpoint)))
                .filter(|_| itself.is_none() && is_loose(endpoint));
            for (age, classes) in [(age, Some(&classes)), (other, stand_by)] {
                for &class in classes.into_iter().copied().flatten() {
                    let members = &mut by_family[spaces[age].family(class) as usize];
                    members.all[age].push(Member::Class(class));
                }
            }
            if let (0, Some(later)) = (age, itself) {
                add_kept(spaces, [classes, later], by_family);
            }
        }
    }
}

/// Pairs an endpoint's addresses in the old policy with those in the new, by family and in order.
fn add_kept(spaces: Both<&Space>, classes: Both<&Vec<ClassId>>, by_family: &mut [Members; 2]) {
    for (family, members) in Family::BOTH.into_iter().zip(by_family) {
        let [old, new] = [0, 1].map(|age| {
            let classes = classes[age].iter().copied();
            classes.filter(move |&class| spaces[age].family(class) == family)
        });
        let pairs = old.zip(new).map(|(old, new)| [old, new].map(Member::Class));
        members.kept.extend(pairs);
    }
}

fn full_name(endpoint: &Endpoint) -> impl Hash + Eq {
    let name = (&endpoint.cluster, &endpoint.namespace, &endpoint.name);
    (endpoint.kind, &endpoint.workload, name)
}

fn look(endpoint: &Endpoint) -> (&Name, &Name, &Labels) {
    (&endpoint.cluster, &endpoint.namespace, &endpoint.labels)
}

fn is_loose(endpoint: &Endpoint) -> bool {
    endpoint.kind == Kind::Pod && endpoint.workload.is_none() && !endpoint.labels.is_empty()
}

fn add_services(age: usize, space: &Space, named: &mut Named) {
    for service in space.snapshot.policy().services() {
        let name = format!("Service/{}", service.name);
        let name = crate::path_name(&[&service.cluster, &service.namespace, &name]);
        let key = (service.cluster.clone(), name, PartyKind::Service);
        let by_family = named.entry(key).or_default();
        for front in space::fronts(space.snapshot, service) {
            let ports = service.ports.iter().map(|port| port.port);
            let ports = ports.filter_map(|port| Some((port, backends(space, &front, port)?)));
            let members = &mut by_family[Family::of(front.address()) as usize];
            members.all[age].push(Member::Service(ports.collect()));
        }
    }
}

/// Nothing, if the port is closed whatever the rules say.
fn backends(space: &Space, front: &Location, port: Port) -> Option<Vec<(ClassId, Port)>> {
    let backends = space.snapshot.backends(front, port);
    let backends = backends.map(|(place, target)| Some((space.class_of(&place)?, target)));
    let mut backends = backends.collect::<Option<Vec<_>>>()?;
    sort_and_dedup(&mut backends);
    (!backends.is_empty()).then_some(backends)
}

fn bare_roles(spaces: Both<&Space>, spans: &Spans) -> IndexMap<Role, Vec<Span>> {
    let clusters = spaces.iter().flat_map(|s| s.snapshot.policy().clusters());
    let mut clusters: Vec<&Name> = clusters.map(|cluster| &cluster.name).collect();
    sort_and_dedup(&mut clusters);
    let mut roles = IndexMap::<Role, Vec<Span>>::new();
    for span in spans.iter() {
        for classes in bare_pairs(spaces, span, &clusters) {
            let mut role = Role::default();
            for (age, space) in spaces.into_iter().enumerate() {
                let Some(class) = classes[age] else { continue };
                let location = space.classes[class as usize].location;
                role.location = location.map(|id| space.snapshot.cluster_name(id).clone());
                role.by_family[Family::of(span.first) as usize].all[age].push(Member::Class(class));
            }
            roles.entry(role.tidy()).or_default().push(span);
        }
    }
    roles
}

/// What a span was and what it becomes, on each side.
fn bare_pairs(spaces: Both<&Space>, span: Span, clusters: &[&Name]) -> Vec<Both<Option<ClassId>>> {
    let mut pairs = Vec::new();
    for cluster in clusters {
        let [old, new] = spaces.map(|space| match space.snapshot.cluster_id(cluster) {
            Some(id) => Bare::of(space.snapshot, span, id),
            None => [Bare::Absent; 2],
        });
        for ways in old.into_iter().zip(new).map(Both::from) {
            // A pod that moves away from an address opens no path to that address.
            if !ways.iter().any(|bare| matches!(bare, Bare::Taken)) {
                pairs.push([0, 1].map(|age| match ways[age] {
                    Bare::At(place) => spaces[age].class_of(&place),
                    _ => None,
                }));
            }
        }
    }
    // Addresses that live on by one way are not lost with another.
    let whole = pairs.iter().filter(|pair| pair.iter().all(Option::is_some));
    let lasting: HashSet<_> = whole
        .flat_map(|&[old, new]| [[old, None], [None, new]])
        .collect();
    pairs.retain(|pair| *pair != [None, None] && !lasting.contains(pair));
    sort_and_dedup(&mut pairs);
    pairs
}
