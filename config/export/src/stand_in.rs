//! Creates a stand-in pod for each workload of a cluster that has no running pods, and gives its
//! Services cluster IPs, so that `explain` and `check` work on manifests from a repository.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use compact_str::format_compact;
use ipnet::IpNet;
use picket_model::Cidr;

use crate::config::Config;
use crate::objects::{Claim, Inventories, Inventory, Key, Kind, Meta, Object, Owner, Pod};

pub fn add(config: &Config, inventories: &mut Inventories) {
    let mut taken = HashSet::new();
    for inventory in inventories.values() {
        taken.extend(inventory.nodes.iter().flat_map(|node| &node.spec.addresses));
        taken.extend(
            inventory
                .nodes
                .iter()
                .flat_map(|it| &it.spec.plugin_addresses),
        );
        taken.extend(inventory.pods.iter().flat_map(|pod| &pod.spec.addresses));
        let services = inventory.services.iter().flat_map(|it| &it.spec.addresses);
        taken.extend(services.map(|(address, _)| address));
    }
    for (at, (name, inventory)) in inventories.iter_mut().enumerate() {
        if inventory.pods.iter().any(|pod| pod.spec.has_status) {
            continue;
        }
        let declared = config.cluster(name).pod_cidrs.clone();
        let family = |v4: bool| declared.iter().filter(move |c| c.first().is_ipv4() == v4);
        let (mut v4, mut v6) = (hosts(family(true)), hosts(family(false)));
        let spare = [reserved(at)];
        let mut spare = hosts(spare.iter());
        for (key, meta, mut pod) in templates(inventory) {
            let mut is_free = |address: &IpAddr| taken.insert(*address);
            if !pod.host_network {
                pod.addresses.extend(v4.find(&mut is_free));
                pod.addresses.extend(v6.find(&mut is_free));
            }
            if pod.addresses.is_empty() {
                pod.addresses.extend(spare.find(&mut is_free));
            }
            pod.stand_in = true;
            let body = pod.into();
            inventory.insert(Object { key, meta, body });
        }
        // Without a stand-in pod, nothing would mark the export as made up.
        let first = inventory.pods.iter().find(|pod| !pod.spec.host_network);
        let first = first.or(inventory.pods.iter().next());
        let Some(is_v4) = first.and_then(|pod| Some(pod.spec.addresses.first()?.is_ipv4())) else {
            continue;
        };
        let mut ranges = config.cluster(name).service_cidrs.clone();
        ranges.extend([reserved(at), reserved_v6(at)]);
        let free = hosts(ranges.iter().filter(|it| it.first().is_ipv4() == is_v4));
        add_cluster_ips(inventory, free.filter(|address| taken.insert(*address)));
    }
}

/// Gives an address to each Service that an API server would give one to.
fn add_cluster_ips(inventory: &mut Inventory, addresses: impl Iterator<Item = IpAddr>) {
    let waiting = inventory.services.iter().filter(|it| {
        let has_one = (it.spec.addresses.iter()).any(|(_, claim)| *claim == Claim::ClusterIp);
        !has_one && !it.spec.headless && !it.spec.selector.is_empty()
    });
    let addressed = waiting.zip(addresses).map(|(it, address)| {
        let mut service = it.spec.clone();
        service.addresses.push((address, Claim::ClusterIp));
        Object {
            key: it.key.clone(),
            meta: it.meta.clone(),
            body: service.into(),
        }
    });
    for object in Vec::from_iter(addressed) {
        inventory.insert(object);
    }
}

fn hosts<'a>(ranges: impl Iterator<Item = &'a Cidr>) -> impl Iterator<Item = IpAddr> {
    ranges.flat_map(|range| range.net().hosts().filter(|host| *host != range.first()))
}

/// The cluster's share of 240.0.0.0/4, which no network uses (RFC 1112, section 4).
fn reserved(cluster: usize) -> Cidr {
    const PREFIX: u8 = 12;
    let first = Ipv4Addr::from(0xf000_0000 | u32::from(cluster as u8) << (32 - PREFIX));
    IpNet::new_assert(first.into(), PREFIX).into()
}

/// The cluster's share of 100::/64, whose traffic is discarded (RFC 6666).
fn reserved_v6(cluster: usize) -> Cidr {
    let first = Ipv6Addr::new(0x100, 0, 0, 0, cluster as u16, 0, 0, 0);
    IpNet::new_assert(first.into(), 80).into()
}

/// The bare Pods of the manifests, and one pod for each workload that no other workload controls.
fn templates(inventory: &Inventory) -> Vec<(Key, Meta, Pod)> {
    let written = inventory.pods.iter();
    let mut pods: Vec<_> = written
        .map(|p| (p.key.clone(), p.meta.clone(), p.spec.clone()))
        .collect();
    let mut names: HashSet<Key> = pods.iter().map(|(key, ..)| key.clone()).collect();
    for workload in inventory.workloads.iter() {
        let Key {
            namespace,
            name,
            kind,
        } = &workload.key;
        let owner = workload.meta.controller.as_ref();
        if owner.is_some_and(|owner| inventory.workload(namespace, owner).is_some()) {
            continue;
        }
        let mut key = Key::new(Kind::Pod, namespace, name);
        while !names.insert(key.clone()) {
            key.name = format_compact!("{}-{}", key.name, kind.name().to_lowercase());
        }
        let meta = Meta {
            labels: workload.spec.labels.clone(),
            controller: Some(Box::new(Owner {
                kind: kind.name().into(),
                name: name.clone(),
                uid: None,
                controller: true,
            })),
            ..Meta::default()
        };
        pods.push((key, meta, workload.spec.pod.clone()));
    }
    pods
}
