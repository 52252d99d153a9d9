//! All the Services of a revision. A Service is compiled again only if it or a backend changed.

use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Kind, Part, Policy, Service};

use super::backends::{Backends, Inputs};
use super::listeners::Listeners;
use crate::{AddressKind, ClusterId, Location};

pub(super) struct CompiledService {
    part: Arc<Part>,
    position: usize,
    pub cluster: ClusterId,
    pub backends: Arc<Backends>,
}

impl CompiledService {
    pub fn definition(&self) -> &Service {
        &self.part.document.services[self.position]
    }

    /// Whether its representatives still have the classes that they were compiled with. The
    /// compiler renumbers classes from time to time.
    fn has_current_classes(&self, inputs: Inputs) -> bool {
        let subsets = self.backends.pools().flat_map(|pool| pool.subsets());
        let lists = subsets.flat_map(|subset| subset.lists());
        let mut locations = lists.flat_map(|(_, list)| list).map(|it| &it.location);
        locations.all(|location| match location.cluster() {
            Some(cluster) if location.token() != 0 => {
                let now = inputs.locator.in_cluster(cluster, location.address());
                now.class == location.class
            }
            _ => true,
        })
    }
}

#[derive(Default)]
pub(crate) struct ServiceIndex {
    /// By namespace and name.
    pub(super) services: Vec<CompiledService>,
    pub(super) listeners: Arc<Listeners>,
}

impl ServiceIndex {
    /// Compiles the Services of `policy`, which follows the revision of `earlier`. `changed` has the
    /// addresses on the wire whose endpoints changed, or is `None` if anything may have changed.
    ///
    /// Also returns the real addresses at which a Service's decisions may have changed.
    pub fn new(
        policy: &Policy,
        inputs: Inputs,
        earlier: Option<&Self>,
        changed: Option<&HashSet<IpAddr>>,
    ) -> (Self, Vec<IpAddr>) {
        let none = Self::default();
        let earlier = earlier.unwrap_or(&none);
        // Entries that share a name are matched in order.
        let mut unmatched = HashMap::<_, Vec<&CompiledService>>::new();
        for service in earlier.services.iter().rev() {
            let key = identity(service.definition());
            unmatched.entry(key).or_default().push(service);
        }
        let mut definitions = Vec::new();
        for part in policy.parts() {
            let services = part.document.services.iter().enumerate();
            definitions.extend(services.map(|(position, service)| (service, part, position)));
        }
        definitions.sort_by_key(|&(service, ..)| (&service.namespace, &service.name));

        let (mut services, mut touched) = (Vec::new(), Vec::new());
        let mut has_same_definitions =
            changed.is_some() && definitions.len() == earlier.services.len();
        for (service, part, position) in definitions {
            let cluster = ClusterId::declared(policy, &service.cluster);
            let before = unmatched.get_mut(&identity(service)).and_then(Vec::pop);
            let same = before
                .filter(|it| std::ptr::eq(it.definition(), service) || it.definition() == service);
            let here = earlier.services.get(services.len());
            has_same_definitions &= same.zip(here).is_some_and(|(a, b)| std::ptr::eq(a, b));
            let unchanged = same.zip(changed).filter(|(it, changed)| {
                let mut backends = it.backends.pools().flat_map(|pool| pool.addresses());
                changed.is_empty() || !backends.any(|address| changed.contains(&address))
            });
            if unchanged.is_none() {
                touched.push(service);
                touched.extend(before.map(CompiledService::definition));
            }
            let backends = match unchanged.filter(|(it, _)| it.has_current_classes(inputs)) {
                Some((it, _)) => it.backends.clone(),
                None => {
                    let before = before.map(|it| &*it.backends);
                    Arc::new(Backends::new(service, cluster, inputs, before))
                }
            };
            services.push(CompiledService {
                part: part.clone(),
                position,
                cluster,
                backends,
            });
        }
        touched.extend(unmatched.values().flatten().map(|it| it.definition()));

        let listeners = if has_same_definitions {
            earlier.listeners.clone()
        } else {
            let all = services.iter().map(|it| (it.cluster, it.definition()));
            let clusters = policy.clusters().len();
            Arc::new(Listeners::new(&all.collect::<Vec<_>>(), clusters))
        };
        let mut addresses = dialled_addresses(policy, &touched);
        if !has_same_definitions {
            addresses.extend(earlier.listeners.past_limit().chain(listeners.past_limit()));
        }
        let index = Self {
            services,
            listeners,
        };
        (index, addresses)
    }

    /// False if no Service can take a connection to `destination`. This is cheap enough for every
    /// new flow.
    #[inline(always)]
    pub fn may_serve(&self, destination: &Location) -> bool {
        match destination.kind {
            AddressKind::Service => true,
            AddressKind::Node | AddressKind::Network => self.listeners.has_shared_addresses,
            _ => false,
        }
    }

    /// The first of the Services whose own address `location` is.
    pub fn owner(&self, location: &Location) -> Option<&Service> {
        Some(self.services[self.listeners.owner(location)? as usize].definition())
    }
}

fn identity(service: &Service) -> impl std::hash::Hash + Eq {
    let name = (&service.namespace, &service.name);
    (service.kind, &service.cluster, name)
}

/// Every real address at which one of `services` takes connections.
fn dialled_addresses(policy: &Policy, services: &[&Service]) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = services.iter().flat_map(|it| it.all_addresses()).collect();
    let with_node_ports = services.iter().filter(|it| it.has_node_ports());
    let clusters: HashSet<_> = with_node_ports.map(|it| &it.cluster).collect();
    if !clusters.is_empty() {
        let nodes = policy.endpoints().filter(|it| it.kind == Kind::Node);
        let nodes = nodes.filter(|node| clusters.contains(&node.cluster));
        addresses.extend(nodes.flat_map(|node| &node.addresses));
    }
    addresses
}
