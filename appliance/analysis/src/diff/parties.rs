//! Matches up the parties of two policies.
//!
//! A party is something that keeps its identity when pods are replaced: a workload, a cluster's nodes,
//! a Service or a set of bare addresses. Parties whose addresses fall into the same classes in both
//! policies share a profile, and only profiles are compared.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;
use picket_model::{Endpoint, Kind, Labels, Name};

use super::report::{Party, PartyKind, Presence};
use crate::Family;
use crate::classes::{self, AddressClasses, BareAddresses, ClassId, Span, Spans};
use crate::frontends::Frontend;

/// A value for the old policy and one for the new.
pub(super) type OldAndNew<T> = [T; 2];

/// What one address of a party leads to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Member {
    Class(ClassId),
    /// An index into the frontends of one policy.
    Service(usize),
    /// A Service's own address as the source of a connection, where it is only an address.
    Sender(ClassId),
}

/// A party's members in one family.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Members {
    pub all: OldAndNew<Vec<Member>>,
    /// The members that are the same pod or node in both policies.
    pub kept: Vec<OldAndNew<Member>>,
}

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Profile {
    pub by_family: [Members; 2],
    pub cluster: Option<Name>,
}

impl Profile {
    fn normalize(mut self) -> Self {
        for members in &mut self.by_family {
            members.all.iter_mut().for_each(sort_and_dedup);
            sort_and_dedup(&mut members.kept);
            if let [[old], [new]] = members.all.each_ref().map(Vec::as_slice) {
                members.kept = vec![[*old, *new]];
            }
        }
        self
    }
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}

pub(super) fn by_profile(
    spaces: OldAndNew<&AddressClasses>,
    frontends: OldAndNew<&[Frontend]>,
    spans: &Spans,
) -> IndexMap<Profile, Vec<Party>> {
    let mut named = BTreeMap::new();
    add_endpoints(spaces, &mut named);
    add_services(frontends, &mut named);
    let mut profiles = IndexMap::<Profile, Vec<Party>>::new();
    for ((cluster, name, kind), by_family) in named {
        let exists = |version: usize| {
            by_family
                .iter()
                .any(|m: &Members| !m.all[version].is_empty())
        };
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
        let profile = Profile {
            by_family,
            cluster: Some(cluster),
        }
        .normalize();
        profiles.entry(profile).or_default().push(party);
    }
    for (profile, mut addresses) in bare_profiles(spaces, spans) {
        Span::normalize(&mut addresses);
        let party = Party {
            kind: PartyKind::Addresses,
            name: None,
            cluster: profile.cluster.clone(),
            addresses,
            only_in: None,
        };
        profiles.entry(profile).or_default().push(party);
    }
    profiles
}

/// By cluster and name.
type Named = BTreeMap<(Name, String, PartyKind), [Members; 2]>;

fn add_endpoints(spaces: OldAndNew<&AddressClasses>, named: &mut Named) {
    let lists = spaces.map(|space| space.endpoints().collect::<Vec<_>>());
    let by_name = lists.each_ref().map(|list| {
        let entries = list.iter().map(|(e, classes)| (full_name(e), classes));
        entries.collect::<HashMap<_, _>>()
    });
    let by_labels = lists.each_ref().map(|list| {
        let standalone = list.iter().filter(|(e, _)| is_standalone(e)).rev();
        standalone
            .map(|(e, classes)| (label_identity(e), classes))
            .collect::<HashMap<_, _>>()
    });
    for (version, list) in lists.iter().enumerate() {
        for (endpoint, classes) in list {
            let kind = match endpoint.kind {
                Kind::Node => PartyKind::Nodes,
                _ => PartyKind::Workload,
            };
            let key = (
                endpoint.cluster.clone(),
                crate::names::workload_name(endpoint),
                kind,
            );
            let by_family = named.entry(key).or_default();
            let other = 1 - version;
            let itself = by_name[other].get(&full_name(endpoint));
            // A pod without a workload that is recreated under another name is matched by labels.
            let replacement = (by_labels[other].get(&label_identity(endpoint)))
                .filter(|_| itself.is_none() && is_standalone(endpoint));
            for (version, classes) in [(version, Some(&classes)), (other, replacement)] {
                for &class in classes.into_iter().copied().flatten() {
                    let members = &mut by_family[spaces[version].family(class) as usize];
                    members.all[version].push(Member::Class(class));
                }
            }
            if let (0, Some(later)) = (version, itself) {
                add_kept(spaces, [classes, later], by_family);
            }
        }
    }
}

/// Pairs an endpoint's addresses in the old policy with those in the new, by family and in order.
fn add_kept(
    spaces: OldAndNew<&AddressClasses>,
    classes: OldAndNew<&Vec<ClassId>>,
    by_family: &mut [Members; 2],
) {
    for (family, members) in Family::BOTH.into_iter().zip(by_family) {
        let [old, new] = [0, 1].map(|version| {
            let classes = classes[version].iter().copied();
            classes.filter(move |&class| spaces[version].family(class) == family)
        });
        let pairs = old.zip(new).map(|(old, new)| [old, new].map(Member::Class));
        members.kept.extend(pairs);
    }
}

fn full_name(endpoint: &Endpoint) -> impl Hash + Eq {
    let name = (&endpoint.cluster, &endpoint.namespace, &endpoint.name);
    (endpoint.kind, &endpoint.workload, name)
}

fn label_identity(endpoint: &Endpoint) -> (&Name, &Name, &Labels) {
    (&endpoint.cluster, &endpoint.namespace, &endpoint.labels)
}

fn is_standalone(endpoint: &Endpoint) -> bool {
    endpoint.kind == Kind::Pod && endpoint.workload.is_none() && !endpoint.labels.is_empty()
}

fn add_services(frontends: OldAndNew<&[Frontend]>, named: &mut Named) {
    let mut old = HashMap::new();
    for (version, frontends) in frontends.into_iter().enumerate() {
        for (at, frontend) in frontends.iter().enumerate() {
            let (name, address) = (frontend.name.clone(), frontend.location.address());
            let key = (frontend.service.cluster.clone(), name, PartyKind::Service);
            let members = &mut named.entry(key.clone()).or_default()[Family::of(address) as usize];
            members.all[version].push(Member::Service(at));
            if version == 0 {
                old.insert((key, address), at);
            } else if let Some(&before) = old.get(&(key, address)) {
                members.kept.push([before, at].map(Member::Service));
            }
        }
    }
}

fn bare_profiles(
    spaces: OldAndNew<&AddressClasses>,
    spans: &Spans,
) -> IndexMap<Profile, Vec<Span>> {
    let clusters = spaces.iter().flat_map(|s| s.snapshot.policy().clusters());
    let mut clusters: Vec<&Name> = clusters.map(|cluster| &cluster.name).collect();
    sort_and_dedup(&mut clusters);
    let mut profiles = IndexMap::<Profile, Vec<Span>>::new();
    for span in spans.iter() {
        for classes in bare_pairs(spaces, span, &clusters) {
            let mut profile = Profile::default();
            for (version, space) in spaces.into_iter().enumerate() {
                let Some(class) = classes[version] else {
                    continue;
                };
                let cluster = space.classes[class as usize].cluster;
                profile.cluster = cluster.map(|id| space.snapshot.cluster_name(id).clone());
                profile.by_family[Family::of(span.first) as usize].all[version]
                    .push(Member::Class(class));
            }
            profiles.entry(profile.normalize()).or_default().push(span);
        }
    }
    add_senders(spaces, spans, &mut profiles);
    profiles
}

/// Adds the Services' addresses that have no bare address in their span to stand for them, as when
/// a rule names just a load balancer's address.
fn add_senders(
    spaces: OldAndNew<&AddressClasses>,
    spans: &Spans,
    profiles: &mut IndexMap<Profile, Vec<Span>>,
) {
    let snapshot = spaces[1].snapshot;
    for new in classes::singled_out_services(snapshot, spans) {
        let name = new.cluster().map(|id| snapshot.cluster_name(id));
        let (mut profile, address) = (Profile::default(), new.address());
        profile.cluster = name.cloned();
        for (version, space) in spaces.into_iter().enumerate() {
            let cluster = name.and_then(|name| space.snapshot.cluster_id(name));
            let class =
                cluster.and_then(|id| space.class_of(&space.snapshot.locate_in(id, address)));
            profile.by_family[Family::of(address) as usize].all[version]
                .extend(class.map(Member::Sender));
        }
        let (first, last) = (address, address);
        (profiles.entry(profile.normalize()).or_default()).push(Span { first, last });
    }
}

/// The old and new class of a span, on each side.
fn bare_pairs(
    spaces: OldAndNew<&AddressClasses>,
    span: Span,
    clusters: &[&Name],
) -> Vec<OldAndNew<Option<ClassId>>> {
    let mut pairs = Vec::new();
    for cluster in clusters {
        let [old, new] = spaces.map(|space| match space.snapshot.cluster_id(cluster) {
            Some(id) => BareAddresses::of(space.snapshot, span, id),
            None => [BareAddresses::Absent; 2],
        });
        for ways in old.into_iter().zip(new).map(OldAndNew::from) {
            // A pod that moves away from an address opens no path to that address.
            if !ways.iter().any(|bare| matches!(bare, BareAddresses::Taken)) {
                pairs.push([0, 1].map(|version| match ways[version] {
                    BareAddresses::At(location) => spaces[version].class_of(&location),
                    _ => None,
                }));
            }
        }
    }
    // Addresses that exist in both policies in one form, real or remapped, are not reported as
    // gone or new in the other form.
    let whole = pairs.iter().filter(|pair| pair.iter().all(Option::is_some));
    let remaining: HashSet<_> = whole
        .flat_map(|&[old, new]| [[old, None], [None, new]])
        .collect();
    pairs.retain(|pair| *pair != [None, None] && !remaining.contains(pair));
    sort_and_dedup(&mut pairs);
    pairs
}
