//! Partitions all addresses into classes that a policy treats the same.
//!
//! Two addresses are in the same class if they have the same family, cluster and port names, and
//! every selector matches both or neither. A verdict for one pair of addresses therefore holds for
//! every pair from their classes, and an answer computed on classes is exact.

mod samples;
mod selection;
mod selectors;
mod spans;

use std::sync::Arc;

use hashbrown::HashMap;
use indexmap::IndexSet;
use picket_model::{Endpoint, Kind, Name, Policy, Port, Selector, Stage};
use picket_policy::{AddressKind, ClusterId, Compiler, Location, Sides, Snapshot};
use roaring::RoaringBitmap;

use samples::Samples;
use selection::{Selection, View};
use selectors::written_selectors;
pub use spans::Span;
pub(crate) use spans::{BareAddresses, Spans};

use crate::Family;
use crate::limit::{Budget, TooLarge};

/// An index into [`AddressClasses::classes`].
pub(crate) type ClassId = u32;

/// An index into the distinct selectors of a policy.
pub(crate) type SelectorId = u32;

/// The properties that the addresses of a class share, apart from the selectors that match them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Class {
    pub family: Family,
    pub cluster: Option<ClusterId>,
    /// Whether this is the unassigned part of a pod or Service range. It is denied now, but may be
    /// assigned later.
    pub is_unassigned: bool,
    /// Equal for classes that have the same port names.
    pub port_names: usize,
}

pub(crate) struct AddressClasses<'a> {
    pub snapshot: &'a Snapshot,
    pub classes: Vec<Class>,
    samples: Samples<'a>,
    class_of_sample: Vec<ClassId>,
    /// One address of each class.
    examples: Vec<Location>,
    selectors: IndexSet<(View, &'a Selector), hashbrown::DefaultHashBuilder>,
    selected: Vec<RoaringBitmap>,
    /// For each port name, each port that it resolves to and the classes in which it does.
    named_ports: HashMap<&'a Name, HashMap<Port, RoaringBitmap>>,
}

/// Compiles `policy` for [`AddressClasses`]. Each cluster gets its own side, so that addresses
/// which several clusters use are not ambiguous.
pub(crate) fn compile(policy: &Policy) -> Arc<Snapshot> {
    let sides = policy.clusters().iter().map(|cluster| [&cluster.name]);
    let compiled = Compiler::new(Sides::new(sides)).compile(policy);
    compiled.expect("the sides name only the policy's own clusters")
}

impl<'a> AddressClasses<'a> {
    /// `snapshot` must come from [`compile`], and `spans` must include its policy.
    pub fn new(snapshot: &'a Snapshot, spans: &'a Spans) -> Result<Self, TooLarge> {
        let mut space = Self {
            snapshot,
            classes: Vec::new(),
            samples: all_samples(snapshot, spans),
            class_of_sample: Vec::new(),
            examples: Vec::new(),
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
        let mut selection = Selection::new(snapshot, &space.samples.locations);
        for &(view, selector) in &space.selectors {
            let samples = selection.samples(selector, view, &mut budget)?;
            budget.spend(samples.len() * 2 + samples.serialized_size() as u64 * Budget::BYTE)?;
            space.selected.push(samples);
        }
        drop(selection);
        space.classify();
        Ok(space)
    }

    /// Groups the samples into classes, and converts the sets in `selected` from samples to classes.
    fn classify(&mut self) {
        let mut port_names = IndexSet::<_>::new();
        let shared = self.samples.locations.iter().map(|location| Class {
            family: Family::of(location.address()),
            cluster: location.cluster(),
            is_unassigned: location.kind() == AddressKind::UnknownPod,
            port_names: port_names.insert_full(self.samples.port_names(location)).0,
        });
        let shared: Vec<Class> = shared.collect();
        let groups = refine(shared.len(), &self.selected);
        // Rules tend to treat neighbours in this order the same, so the bitmaps compress well.
        let mut order: Vec<usize> = (0..shared.len()).collect();
        order.sort_by_key(|&sample| (shared[sample].family, shared[sample].cluster));
        let mut classes = IndexSet::<_>::new();
        self.class_of_sample = vec![0; shared.len()];
        for sample in order {
            self.class_of_sample[sample] =
                classes.insert_full((shared[sample], groups[sample])).0 as u32;
        }
        self.examples = vec![Location::default(); classes.len()];
        for (&class, location) in self.class_of_sample.iter().zip(&self.samples.locations) {
            self.examples[class as usize] = *location;
        }
        self.classes = classes.into_iter().map(|(class, _)| class).collect();
        for set in &mut self.selected {
            *set = set
                .iter()
                .map(|s| self.class_of_sample[s as usize])
                .collect();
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
        let view = stage.view.as_ref().filter(|_| selector.has_ranges());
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

    /// The class of `location`, or `None` if it is denied whatever the rules say.
    pub fn class_of(&self, location: &Location) -> Option<ClassId> {
        let class = self.class_of_sample[self.samples.find(location)? as usize];
        Some(class).filter(|&class| !self.classes[class as usize].is_unassigned)
    }

    /// One address of `class`. Any other gets the same decisions.
    pub fn example(&self, class: ClassId) -> &Location {
        &self.examples[class as usize]
    }

    pub fn family(&self, class: ClassId) -> Family {
        self.classes[class as usize].family
    }

    /// Each pod and node, with the class of each of its addresses.
    pub fn endpoints(&self) -> impl Iterator<Item = (&'a Endpoint, Vec<ClassId>)> {
        endpoints(self.snapshot).map(|endpoint| {
            let locations = locations(self.snapshot, &endpoint.cluster, &endpoint.addresses);
            (
                endpoint,
                locations.filter_map(|p| self.class_of(&p)).collect(),
            )
        })
    }
}

/// Numbers `count` samples so that two share a number if and only if each set has both or neither.
fn refine(count: usize, sets: &[RoaringBitmap]) -> Vec<u64> {
    let mut groups = vec![0; count];
    let mut next = 0;
    for set in sets {
        let mut split = HashMap::new();
        for sample in set {
            let group = &mut groups[sample as usize];
            *group = *split.entry(*group).or_insert_with(|| {
                next += 1;
                next
            });
        }
    }
    groups
}

fn all_samples<'a>(snapshot: &'a Snapshot, spans: &'a Spans) -> Samples<'a> {
    let mut samples = Samples::new(snapshot, spans);
    for endpoint in endpoints(snapshot) {
        locations(snapshot, &endpoint.cluster, &endpoint.addresses).for_each(|p| samples.add(p));
    }
    // Rules see a Service's own address only in a stage that sees what was dialled.
    if snapshot
        .policy()
        .stages()
        .iter()
        .any(|it| it.sees_dialled || it.border)
    {
        for service in snapshot.policy().services() {
            locations(snapshot, &service.cluster, &service.addresses).for_each(|p| samples.add(p));
        }
    }
    for span in spans.iter() {
        bare_locations(snapshot, span).for_each(|location| samples.add(location));
    }
    singled_out_services(snapshot, spans).for_each(|location| samples.add(location));
    samples
}

/// The Services' own addresses whose span has no bare address. A packet can come from one.
pub(crate) fn singled_out_services(
    snapshot: &Snapshot,
    spans: &Spans,
) -> impl Iterator<Item = Location> {
    let (spans_in_order, mut is_full) = (Vec::from_iter(spans.iter()), HashMap::new());
    let services = snapshot.policy().services();
    let own = services.flat_map(|it| locations(snapshot, &it.cluster, &it.addresses));
    own.filter(move |location| {
        let at = spans.index_of(location.address());
        let has_no_bare = || {
            bare_locations(snapshot, spans_in_order[at])
                .next()
                .is_none()
        };
        location.kind() == AddressKind::Service && *is_full.entry(at).or_insert_with(has_no_bare)
    })
}

/// The locations, on every side, of the addresses in `span` that no endpoint has.
pub(crate) fn bare_locations(snapshot: &Snapshot, span: Span) -> impl Iterator<Item = Location> {
    let clusters = (0..snapshot.policy().clusters().len() as u8).map(ClusterId);
    let bare = clusters.flat_map(move |cluster| BareAddresses::of(snapshot, span, cluster));
    bare.filter_map(|bare| match bare {
        BareAddresses::At(location) => Some(location),
        BareAddresses::Absent | BareAddresses::Taken => None,
    })
}

fn endpoints(snapshot: &Snapshot) -> impl Iterator<Item = &Endpoint> {
    (snapshot.policy().endpoints()).filter(|endpoint| endpoint.kind != Kind::HostPod)
}

fn locations(
    snapshot: &Snapshot,
    cluster: &str,
    addresses: &[std::net::IpAddr],
) -> impl Iterator<Item = Location> {
    let cluster = snapshot.cluster_id(cluster);
    (addresses.iter()).filter_map(move |&address| Some(snapshot.locate_in(cluster?, address)))
}
