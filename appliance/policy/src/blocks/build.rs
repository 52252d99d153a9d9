//! Resolves the names in blocks against one revision.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use hashbrown::HashMap;
use picket_model::{Endpoint, Kind, Name, Port, Service, ServiceKind};

use super::block::Block;
use super::index::{BlockIndex, BlockedAddress, BlockedPort, Ranges};
use crate::name_index::paths_of;
use crate::services::{PoolView, ServiceView};
use crate::target::{Target, split_path};
use crate::{ClusterId, Location, Snapshot};

/// The blocks of each name, as [`split_path`] gives it.
type Paths<'a> = HashMap<[&'a str; 3], Vec<usize>>;

impl Snapshot {
    /// Resolves `list`, which need not be this snapshot's own blocks.
    pub fn index_blocks(&self, list: Arc<[Block]>) -> BlockIndex {
        self.index_blocks_after(list, None)
    }

    pub(crate) fn index_blocks_after(
        &self,
        list: Arc<[Block]>,
        earlier: Option<&BlockIndex>,
    ) -> BlockIndex {
        if list.is_empty() {
            return BlockIndex::default();
        }
        let earlier = earlier.filter(|it| Arc::ptr_eq(&it.list, &list));
        let mut index = BlockIndex {
            ranges: earlier.map_or_else(|| Arc::new(Ranges::new(&list)), |it| it.ranges.clone()),
            list: list.clone(),
            ..BlockIndex::default()
        };
        let mut paths = Paths::new();
        for (at, block) in list.iter().enumerate() {
            if let Target::Path(path) = &block.end {
                paths.entry(split_path(path)).or_default().push(at);
            }
        }
        if !paths.is_empty() {
            self.add_endpoints(&mut index, &paths);
            for service in self.services.views() {
                self.add_named_service(&mut index, &paths, &service);
            }
        }
        for service in self.services.views() {
            for pool in service.pools() {
                self.add_blocked_backends(&mut index, &service, &pool);
            }
        }
        let same = earlier.filter(|it| it.named == index.named);
        index.changed_in = same.map_or(self.generation, |it| it.changed_in);
        index
    }

    /// The Services that are not blocked themselves, but have a port with a blocked backend.
    pub fn services_with_blocked_backends(&self, index: &BlockIndex) -> BTreeSet<String> {
        let ports = index.named.services.iter();
        let closed = ports.filter(|(_, port)| port.current.is_some());
        let closed: BTreeSet<u32> = closed.map(|((service, _), _)| *service).collect();
        let is_blocked = |service: &ServiceView| {
            service.definition.addresses.iter().any(|&address| {
                let location = self.locate_in(service.cluster, address);
                self.blocks_at(index, &location, address).next().is_some()
            })
        };
        let services = self.services.views().filter(|it| !is_blocked(it));
        let services =
            (services.filter(|it| closed.contains(&it.position))).map(|it| it.definition);
        let is_dialled = |it: &Service| it.all_addresses().next().is_some() || it.has_node_ports();
        let services = services.filter(|it| it.kind == ServiceKind::Service && is_dialled(it));
        (services.map(|it| format!("{}/{}/{}", it.cluster, it.namespace, it.name))).collect()
    }

    fn add_endpoints(&self, index: &mut BlockIndex, paths: &Paths) {
        for (cluster, id) in self.policy.clusters().iter().zip(0..) {
            if let Some(blocks) = paths.get(&[&*cluster.name, "", ""]) {
                index.named.clusters.insert(ClusterId(id), blocks.clone());
            }
        }
        for endpoint in (self.policy.endpoints()).filter(|it| it.kind != Kind::HostPod) {
            let listings = endpoint.identities().filter(|id| id.namespace.is_empty());
            let clusters = listings.map(|id| id.listed_in).chain([&**endpoint.owner()]);
            let clusters = clusters.map(|cluster| [cluster, "", ""]);
            for &block in blocks_of(paths, paths_of(endpoint).chain(clusters)) {
                let cluster = ClusterId::declared(&self.policy, &endpoint.cluster);
                for &address in &endpoint.addresses {
                    add_address(index, (cluster, address), block, None);
                }
            }
        }
    }

    /// Adds a Service's own addresses if it or its namespace is blocked. If it is blocked by name,
    /// also adds its backends on their target ports.
    fn add_named_service(&self, index: &mut BlockIndex, paths: &Paths, service: &ServiceView) {
        let it = service.definition;
        if it.kind != ServiceKind::Service {
            return;
        }
        let long_name = format!("Service/{}", it.name);
        let path = |name| [&*it.cluster, &it.namespace, name];
        let by_name = [path(&it.name), path(&long_name)];
        let namespace = (!it.namespace.is_empty()).then_some(path(""));
        for &block in blocks_of(paths, by_name.into_iter().chain(namespace)) {
            for &address in &it.addresses {
                add_address(index, (service.cluster, address), block, None);
            }
        }
        for &block in blocks_of(paths, by_name) {
            for pool in service.pools() {
                self.add_backends_of(index, block, service, &pool);
            }
        }
    }

    fn add_backends_of(
        &self,
        index: &mut BlockIndex,
        block: usize,
        service: &ServiceView,
        pool: &PoolView,
    ) {
        let terms = &index.list[block].terms;
        let is_picked = |dialled, target| terms.has_port(dialled) || terms.has_port(target);
        let ports = pool.ports.iter().filter(|it| is_picked(it.port, it.target));
        let ports: BTreeSet<Port> = ports.map(|it| it.target).collect();
        let ports: Arc<[Port]> = ports.into_iter().collect();
        for (cluster, backend) in self.own_backends(service, pool) {
            let backend = (cluster, backend.address());
            add_address(index, backend, block, Some(ports.clone()));
        }
    }

    /// The present members of `pool` that belong to the Service's cluster. A cluster chooses its
    /// Services' backends, so it must not get another's pods blocked or their flows ended that way.
    pub(crate) fn own_backends(
        &self,
        service: &ServiceView,
        pool: &PoolView,
    ) -> impl Iterator<Item = (ClusterId, Location)> {
        let present = pool.members().filter(|(_, it)| it.end == u32::MAX);
        present.filter_map(|(address, _)| {
            let backend = self.locate_seen_by(service.cluster, address);
            let owner: Option<&Name> = self.endpoint(&backend).map(Endpoint::owner);
            let is_own =
                |id: &_| *id == service.cluster || owner == Some(&service.definition.cluster);
            Some((backend.cluster().filter(is_own)?, backend))
        })
    }

    /// Records the ports of `service` that lead to a blocked member of `pool`.
    fn add_blocked_backends(&self, index: &mut BlockIndex, service: &ServiceView, pool: &PoolView) {
        // Members are summed up for each block, so that they are not multiplied by the ports.
        let mut blocked = HashMap::<_, (BlockedPort, Option<Arc<[Port]>>)>::new();
        for (address, generations) in pool.members() {
            let backend = self.locate_seen_by(service.cluster, address);
            for (block, only) in self.blocks_at(index, &backend, address) {
                let key = (block, only.map(|ports| ports.as_ptr()));
                let entry = blocked
                    .entry(key)
                    .or_insert((Default::default(), only.cloned()));
                entry.0.add(generations.clone(), block);
            }
        }
        let mut blocked = Vec::from_iter(blocked);
        blocked.sort_by_key(|((block, _), _)| *block);
        for ((block, _), (members, only)) in blocked {
            let terms = &index.list[block].terms;
            for port in pool.ports.iter().filter(|it| match &only {
                Some(ports) => ports.binary_search(&it.target).is_ok(),
                None => terms.has_port(it.port) || terms.has_port(it.target),
            }) {
                let entry = (index.named.services).entry((service.position, port.port));
                let (entry, led) = (entry.or_default(), &port.generations);
                for (it, block) in members.entries() {
                    entry.add(it.start.max(led.start)..it.end.min(led.end), block);
                }
            }
        }
    }
}

fn add_address(
    index: &mut BlockIndex,
    (cluster, address): (ClusterId, IpAddr),
    block: usize,
    target_ports: Option<Arc<[Port]>>,
) {
    let entries = index.named.addresses.entry(address).or_default();
    entries.push(BlockedAddress {
        block,
        cluster,
        target_ports,
    });
}

fn blocks_of<'p, 'a: 'p>(
    paths: &'p Paths<'a>,
    names: impl IntoIterator<Item = [&'a str; 3]>,
) -> BTreeSet<&'p usize> {
    let found = names.into_iter().filter_map(|name| paths.get(&name));
    found.flatten().collect()
}
