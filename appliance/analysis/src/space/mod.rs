//! Sorts every address into classes that a policy cannot tell apart.
//!
//! Two places are of one class if they have the same family, location and port names, and every
//! selector matches both or neither. So what holds for one pair of places holds for their
//! classes, and an answer for all pairs of classes is exact.

mod selection;
mod sites;
mod spans;

use std::sync::Arc;

use hashbrown::HashMap;
use indexmap::IndexSet;
use picket_model::{Endpoint, Kind, Name, Policy, Port, Selector, Service, Stage};
use picket_policy::{AddressKind, ClusterId, Location, Sides, Snapshot};
use roaring::RoaringBitmap;

use selection::{Selection, View, has_ranges};
use sites::Sites;
pub use spans::Span;
pub(crate) use spans::{Bare, Spans};

use crate::Family;
use crate::limit::{Budget, TooLarge};

/// An index into [`Space::classes`].
pub(crate) type ClassId = u32;

/// An index into the distinct selectors of a policy.
pub(crate) type SelectorId = u32;

/// What the places of a class share, selectors aside.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Class {
    pub family: Family,
    pub location: Option<ClusterId>,
    /// The unused part of a pod range. Nothing passes there now, but pods may come.
    pub is_vacant: bool,
    /// Equal for classes that have the same port names.
    pub port_names: usize,
}

pub(crate) struct Space<'a> {
    pub snapshot: &'a Snapshot,
    pub classes: Vec<Class>,
    sites: Sites<'a>,
    class_of_site: Vec<ClassId>,
    selectors: IndexSet<(View, &'a Selector), hashbrown::DefaultHashBuilder>,
    selected: Vec<RoaringBitmap>,
    /// For each port name, the ports that it stands for and the classes where it does.
    named_ports: HashMap<&'a Name, HashMap<Port, RoaringBitmap>>,
}

/// Compiles `policy` for a [`Space`]. Each cluster has its own side, so overlaps do no harm.
pub(crate) fn compile(policy: &Policy) -> Arc<Snapshot> {
    let sides = policy.clusters().iter().map(|cluster| [&cluster.name]);
    crate::compile(policy, Sides::new(sides))
}

impl<'a> Space<'a> {
    /// `snapshot` is from [`compile`], and `spans` were cut for its policy.
    pub fn new(snapshot: &'a Snapshot, spans: &'a Spans) -> Result<Self, TooLarge> {
        let mut space = Self {
            snapshot,
            classes: Vec::new(),
            sites: all_sites(snapshot, spans),
            class_of_site: Vec::new(),
            selectors: IndexSet::default(),
            selected: Vec::new(),
            named_ports: HashMap::new(),
        };
        let policy = snapshot.policy();
        let stages: HashMap<&Name, &Stage> = policy.stages().iter().map(|s| (&s.name, s)).collect();
        for (stage, selector) in written_selectors(policy) {
            space.selectors.insert(space.key(stages[stage], selector));
        }
        let mut budget = Budget::new();
        let mut selection = Selection::new(snapshot, &space.sites.places);
        for &(view, selector) in &space.selectors {
            let sites = selection.sites(selector, view, &mut budget)?;
            budget.spend(sites.len() * 2 + sites.serialized_size() as u64 * Budget::BYTE)?;
            space.selected.push(sites);
        }
        drop(selection);
        space.classify();
        Ok(space)
    }

    /// Turns sites into classes, and with them the sets in `selected`.
    fn classify(&mut self) {
        let mut port_names = IndexSet::<_>::new();
        let shared = self.sites.places.iter().map(|place| Class {
            family: Family::of(place.address()),
            location: place.cluster(),
            is_vacant: place.kind() == AddressKind::UnknownPod,
            port_names: port_names.insert_full(self.sites.port_names(place)).0,
        });
        let shared: Vec<Class> = shared.collect();
        let groups = refine(shared.len(), &self.selected);
        // Neighbours in this order tend to be treated alike, which keeps sets of classes small.
        let mut order: Vec<usize> = (0..shared.len()).collect();
        order.sort_by_key(|&site| (shared[site].family, shared[site].location));
        let mut classes = IndexSet::<_>::new();
        self.class_of_site = vec![0; shared.len()];
        for site in order {
            self.class_of_site[site] = classes.insert_full((shared[site], groups[site])).0 as u32;
        }
        self.classes = classes.into_iter().map(|(class, _)| class).collect();
        for set in &mut self.selected {
            *set = set.iter().map(|s| self.class_of_site[s as usize]).collect();
        }
        for (class, id) in self.classes.iter().zip(0..) {
            for &(name, ports) in &port_names[class.port_names] {
                let by_port = self.named_ports.entry(name).or_default();
                for &port in ports {
                    by_port.entry(port).or_default().insert(id);
                }
            }
        }
    }

    fn key(&self, stage: &Stage, selector: &'a Selector) -> (View, &'a Selector) {
        let view = stage.view.as_ref().filter(|_| has_ranges(selector));
        (view.and_then(|v| self.snapshot.cluster_id(v)), selector)
    }

    /// The id of a selector that the policy has in `stage`.
    pub fn selector_id(&self, stage: &Stage, selector: &'a Selector) -> SelectorId {
        let at = self.selectors.get_index_of(&self.key(stage, selector));
        at.expect("every selector of the policy has been entered") as SelectorId
    }

    pub fn selected(&self, selector: SelectorId) -> &RoaringBitmap {
        &self.selected[selector as usize]
    }

    pub fn classes_where(&self, holds: impl Fn(&Class) -> bool) -> RoaringBitmap {
        let ids = (0..).zip(&self.classes).filter(|(_, class)| holds(class));
        ids.map(|(id, _)| id).collect()
    }

    /// The ports that some endpoint calls `name`, each with the classes that do.
    pub fn ports_named(&self, name: &Name) -> impl Iterator<Item = (&Port, &RoaringBitmap)> {
        self.named_ports.get(name).into_iter().flatten()
    }

    /// The class of `place`, unless nothing can pass to or from it.
    pub fn class_of(&self, place: &Location) -> Option<ClassId> {
        let class = self.class_of_site[self.sites.find(place)? as usize];
        Some(class).filter(|&class| !self.classes[class as usize].is_vacant)
    }

    pub fn family(&self, class: ClassId) -> Family {
        self.classes[class as usize].family
    }

    /// Each pod and node, with the class of each of its addresses.
    pub fn endpoints(&self) -> impl Iterator<Item = (&'a Endpoint, Vec<ClassId>)> {
        endpoints(self.snapshot).map(|endpoint| {
            let places = places(self.snapshot, &endpoint.cluster, &endpoint.addresses);
            (endpoint, places.filter_map(|p| self.class_of(&p)).collect())
        })
    }
}

/// Numbers `count` sites so that two have the same number just if each set has both or neither.
fn refine(count: usize, sets: &[RoaringBitmap]) -> Vec<u64> {
    let mut groups = vec![0; count];
    let mut next = 0;
    for set in sets {
        let mut split = HashMap::new();
        for site in set {
            let group = &mut groups[site as usize];
            *group = *split.entry(*group).or_insert_with(|| {
                next += 1;
                next
            });
        }
    }
    groups
}

fn all_sites<'a>(snapshot: &'a Snapshot, spans: &'a Spans) -> Sites<'a> {
    let mut sites = Sites::new(snapshot, spans);
    for endpoint in endpoints(snapshot) {
        places(snapshot, &endpoint.cluster, &endpoint.addresses).for_each(|p| sites.add(p));
    }
    for service in snapshot.policy().services() {
        for front in fronts(snapshot, service) {
            let ports = service.ports.iter();
            let backends = ports.flat_map(|port| snapshot.backends(&front, port.port));
            // Pods and nodes are there already.
            let bare = backends.filter(|(backend, _)| backend.token() == 0);
            bare.for_each(|(backend, _)| sites.add(backend));
        }
    }
    for span in spans.iter() {
        bare_places(snapshot, span).for_each(|place| sites.add(place));
    }
    sites
}

/// What the addresses of `span` that no endpoint has may be, on any side.
pub(crate) fn bare_places(snapshot: &Snapshot, span: Span) -> impl Iterator<Item = Location> {
    let clusters = (0..snapshot.policy().clusters().len() as u8).map(ClusterId);
    let bare = clusters.flat_map(move |cluster| Bare::of(snapshot, span, cluster));
    bare.filter_map(|bare| match bare {
        Bare::At(place) => Some(place),
        Bare::Absent | Bare::Taken => None,
    })
}

/// The addresses of `service` that are not an endpoint's.
pub(crate) fn fronts(snapshot: &Snapshot, service: &Service) -> impl Iterator<Item = Location> {
    let places = places(snapshot, &service.cluster, &service.addresses);
    places.filter(|place| place.kind() == AddressKind::Service)
}

fn endpoints(snapshot: &Snapshot) -> impl Iterator<Item = &Endpoint> {
    (snapshot.policy().endpoints()).filter(|endpoint| endpoint.kind != Kind::HostPod)
}

fn places(
    snapshot: &Snapshot,
    cluster: &str,
    addresses: &[std::net::IpAddr],
) -> impl Iterator<Item = Location> {
    let cluster = snapshot.cluster_id(cluster);
    (addresses.iter()).filter_map(move |&address| Some(snapshot.locate_in(cluster?, address)))
}

/// The selectors of every rule and isolation, each with the name of its stage.
fn written_selectors(policy: &Policy) -> impl Iterator<Item = (&Name, &Selector)> {
    let rules = policy.rules();
    let rules = rules.flat_map(|r| [(&r.stage, &r.from), (&r.stage, &r.to)]);
    let lists = rules.chain(policy.isolations().map(|i| (&i.stage, &i.subjects)));
    lists.flat_map(|(stage, selectors)| selectors.iter().map(move |selector| (stage, selector)))
}

/// Visits every selector of `policy`, exceptions included.
fn each_selector<'a>(policy: &'a Policy, visit: &mut impl FnMut(&'a Selector)) {
    let mut pending: Vec<&Selector> = written_selectors(policy).map(|(_, s)| s).collect();
    while let Some(selector) = pending.pop() {
        visit(selector);
        pending.extend(&selector.except);
    }
}
