//! Finds the CIDR groups and Services that a rule refers to, without a scan for each rule.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{LabelSelector, Name};

use crate::objects::cilium::{CidrGroup, Services};
use crate::objects::{Entry, Inventory, Kind, Service};
use crate::world::LabelledIndex;
use crate::world::budget::{Allowance, Metered, STEP};

/// Each index is built when a rule first needs it.
pub struct Lookup<'a> {
    inventory: &'a Inventory,
    groups: OnceCell<Labelled<'a, CidrGroup>>,
    /// By namespace. The empty name has those of all namespaces.
    services: OnceCell<HashMap<&'a str, Labelled<'a, Service>>>,
    /// By a Service's namespace and name.
    endpoints: OnceCell<HashMap<(&'a str, &'a str), BTreeSet<IpAddr>>>,
}

impl<'a> Lookup<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        Self {
            inventory,
            groups: OnceCell::new(),
            services: OnceCell::new(),
            endpoints: OnceCell::new(),
        }
    }

    pub fn group(&self, name: &str) -> Option<&'a Entry<CidrGroup>> {
        (self.inventory.cidr_groups).get(Kind::CiliumCidrGroup, "", name)
    }

    pub fn groups(
        &self,
        labels: &LabelSelector,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<&'a Entry<CidrGroup>>> {
        let all = || Labelled::new(self.inventory.cidr_groups.iter().collect());
        self.groups.get_or_init(all).matching(labels, allowance)
    }

    /// An empty `namespace` stands for all.
    pub fn services(
        &self,
        namespace: &str,
        wanted: &Services,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<&'a Entry<Service>>> {
        let by_namespace = self.services.get_or_init(|| {
            let all = Vec::from_iter(self.inventory.services.iter());
            let namespaces = all.chunk_by(|a, b| a.key.namespace == b.key.namespace);
            let namespaces = namespaces.map(|it| (it[0].key.namespace.as_str(), it));
            let lists = namespaces.chain([("", all.as_slice())]);
            (lists.map(|(name, services)| (name, Labelled::new(services.into())))).collect()
        });
        match (by_namespace.get(namespace), wanted) {
            (None, _) => Ok(Vec::new()),
            (Some(services), Services::Named(name)) => Ok(services.named(name)),
            (Some(services), Services::Labelled(labels)) => services.matching(labels, allowance),
        }
    }

    /// The addresses that a Service's EndpointSlices or Endpoints list, ready or not.
    pub fn endpoints(&self, namespace: &str, name: &str) -> Vec<IpAddr> {
        let all: &HashMap<(&str, &str), _> = self.endpoints.get_or_init(|| {
            let mut all = HashMap::<_, BTreeSet<_>>::new();
            for slice in self.inventory.slices.iter() {
                let listed = slice.spec.subsets.iter().flat_map(|it| &it.endpoints);
                let service = (&*slice.key.namespace, slice.service_name().unwrap_or(""));
                (all.entry(service).or_default()).extend(listed.map(|it| it.address));
            }
            all
        });
        let found = all.get(&(namespace, name)).into_iter().flatten();
        found.copied().collect()
    }
}

struct Labelled<'a, T> {
    objects: Vec<&'a Entry<T>>,
    index: LabelledIndex<'a>,
}

impl<'a, T> Labelled<'a, T> {
    fn new(mut objects: Vec<&'a Entry<T>>) -> Self {
        objects.sort_by_key(|it| &it.key.name);
        let index = LabelledIndex::new(objects.iter().map(|it| &it.meta.labels));
        Self { objects, index }
    }

    fn named(&self, name: &Name) -> Vec<&'a Entry<T>> {
        let first = self.objects.partition_point(|it| it.key.name < *name);
        let from_first = self.objects[first..].iter().copied();
        from_first.take_while(|it| it.key.name == *name).collect()
    }

    fn matching(
        &self,
        labels: &LabelSelector,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<&'a Entry<T>>> {
        let candidates = self.index.candidates(labels);
        allowance.spend(candidates.len() * (1 + labels.len()) * STEP)?;
        let candidates = candidates.iter().map(|&at| self.objects[at]);
        Ok(Vec::from_iter(
            candidates.filter(|it| labels.matches(&it.meta.labels)),
        ))
    }
}
