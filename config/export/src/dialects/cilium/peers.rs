//! Turns the peers of one policy's rules into selectors.

use std::collections::BTreeSet;

use compact_str::format_compact;
use picket_model::{Cidr, Constraint, Kind, LabelSelector, Name, Selector};

use super::lookup::Lookup;
use crate::dialects::stages::Stages;
use crate::objects::cilium::{CidrGroup, Entity, Peer, Policy, Ranges};
use crate::objects::schema::all_addresses;
use crate::objects::{Entry, PodQuery, Service};
use crate::world::budget::{Allowance, Metered, STEP, labels_size};
use crate::world::{CLUSTER_LABEL, ClusterState};

/// What the peers of one rule come to.
#[derive(Default)]
pub struct Resolved {
    pub selectors: Vec<Selector>,
    /// The fields that name peers that picket cannot recognise.
    pub unchecked: Vec<Name>,
    /// The CIDR groups that are named and do not exist.
    pub missing_groups: Vec<Name>,
    /// How many selectors there are, counting their exceptions.
    size: usize,
}

pub struct Peers<'a, 'l> {
    cluster: &'a ClusterState<'a>,
    lookup: &'a Lookup<'l>,
    allowance: &'a Allowance<'a>,
    /// The pods and nodes that are not part of `world` to this policy.
    inside: Vec<Selector>,
}

impl<'a, 'l> Peers<'a, 'l> {
    pub fn new(
        stages: &'a Stages<'a>,
        lookup: &'a Lookup<'l>,
        allowance: &'a Allowance<'a>,
        policy: &Policy,
    ) -> Metered<Self> {
        let mut inside = own_pods_and_nodes(stages.cluster);
        let named = named_clusters(stages, policy, allowance)?;
        inside.extend(named.into_iter().map(|name| Selector {
            listed_in: Some(name.clone()),
            ..Selector::default()
        }));
        Ok(Self {
            cluster: stages.cluster,
            lookup,
            allowance,
            inside,
        })
    }

    pub fn resolve(&self, peers: &[Peer]) -> Metered<Resolved> {
        let mut all = Resolved::default();
        for peer in peers {
            match peer {
                Peer::Pods(pods) => self.add(&mut all, self.cluster.peers(pods))?,
                Peer::Nodes(labels) => self.add(&mut all, [self.cluster.nodes(labels)])?,
                Peer::Entity(entity) => self.add_entity(&mut all, *entity)?,
                Peer::Ranges(Ranges::One(range), except) => {
                    self.add_range(&mut all, *range, except)?;
                }
                Peer::Ranges(Ranges::Group(name), except) => match self.lookup.group(name) {
                    Some(group) => self.add_group(&mut all, group, except)?,
                    None => all.missing_groups.push(name.clone()),
                },
                Peer::Ranges(Ranges::Groups(labels), except) => {
                    for group in self.lookup.groups(labels, self.allowance)? {
                        self.add_group(&mut all, group, except)?;
                    }
                }
                Peer::Services(namespace, wanted) => {
                    for service in self.lookup.services(namespace, wanted, self.allowance)? {
                        self.add_service(&mut all, service)?;
                    }
                }
                Peer::Unchecked(field) => all.unchecked.push(field.clone()),
            }
        }
        Ok(all)
    }

    /// Stops as soon as the rule could no longer be paid for.
    fn add(&self, all: &mut Resolved, selectors: impl IntoIterator<Item = Selector>) -> Metered {
        for selector in selectors {
            all.size += 1 + selector.except.len();
            self.allowance.spend(STEP * (1 + selector.except.len()))?;
            self.allowance.check(all.size * size_of::<Selector>())?;
            all.selectors.push(selector);
        }
        Ok(())
    }

    fn add_entity(&self, all: &mut Resolved, entity: Entity) -> Metered {
        let of_kind = |kind| Selector {
            kind: Some(kind),
            ..Selector::default()
        };
        let [ipv4, ipv6] = all_addresses();
        let world = |cidr| Selector {
            cidr,
            except: self.inside.clone(),
            ..Selector::default()
        };
        let selectors = match entity {
            Entity::All => vec![Selector::default()],
            Entity::World => vec![world(None)],
            Entity::WorldIpv4 => vec![world(Some(ipv4))],
            Entity::WorldIpv6 => vec![world(Some(ipv6))],
            Entity::Cluster => own_pods_and_nodes(self.cluster),
            Entity::ClusterMesh => vec![of_kind(Kind::Pod), of_kind(Kind::Node)],
            // A pod's traffic with its own node never crosses the border.
            Entity::RemoteNode => vec![self.cluster.nodes(&LabelSelector::default())],
            Entity::KubeApiserver => {
                let servers = self.lookup.endpoints("default", "kubernetes").into_iter();
                (servers.flat_map(|it| self.cluster.addresses(it.into(), &[]))).collect()
            }
            _ => Vec::new(),
        };
        self.add(all, selectors)
    }

    /// A range covers only `world`. Of a group's exceptions, each concerns only some of its ranges.
    fn add_range(&self, all: &mut Resolved, range: Cidr, except: &[Cidr]) -> Metered {
        self.allowance.spend(except.len() * STEP)?;
        if except.iter().any(|hole| hole.covers(range)) {
            return Ok(());
        }
        let holes = Vec::from_iter(except.iter().copied().filter(|&hole| range.covers(hole)));
        let mut selectors = self.cluster.addresses(range, &holes);
        for selector in &mut selectors {
            selector.except.extend_from_slice(&self.inside);
        }
        self.add(all, selectors)
    }

    fn add_group(&self, all: &mut Resolved, group: &Entry<CidrGroup>, except: &[Cidr]) -> Metered {
        let Some(ranges) = &group.spec.ranges else {
            self.allowance.spend(STEP + group.key.name.len())?;
            all.unchecked.push(format_compact!("{}", group.key));
            return Ok(());
        };
        (ranges.iter()).try_for_each(|&range| self.add_range(all, range, except))
    }

    fn add_service(&self, all: &mut Resolved, service: &Entry<Service>) -> Metered {
        let (key, labels) = (&service.key, &service.spec.selector);
        self.allowance.spend(STEP + labels_size(labels))?;
        if labels.is_empty() {
            let mut addresses = self.lookup.endpoints(&key.namespace, &key.name).into_iter();
            return addresses.try_for_each(|address| self.add_range(all, address.into(), &[]));
        }
        let exactly = |(key, value)| (key, Constraint::one_of([value]));
        let pods = PodQuery {
            labels: labels.pairs().map(exactly).collect(),
            ..PodQuery::default()
        };
        self.add(all, self.cluster.peers(&pods.within(&key.namespace)))
    }
}

fn own_pods_and_nodes(cluster: &ClusterState<'_>) -> Vec<Selector> {
    let mut selectors = cluster.peers(&PodQuery::default());
    selectors.push(cluster.nodes(&LabelSelector::default()));
    selectors
}

/// The other clusters in which some peer of `policy` can select pods.
fn named_clusters<'a>(
    stages: &'a Stages<'a>,
    policy: &Policy,
    allowance: &Allowance<'_>,
) -> Metered<BTreeSet<&'a Name>> {
    let names = stages.world.clusters.iter().map(ClusterState::name);
    let others = names.filter(|name| *name != stages.cluster.name());
    let rules = policy.specs.iter().flat_map(|spec| &spec.rules);
    let mut named = BTreeSet::new();
    for peer in rules.flat_map(|rule| &rule.peers) {
        if *peer == Peer::Entity(Entity::ClusterMesh) {
            return Ok(others.collect());
        }
        if let Peer::Pods(pods) = peer
            && let Some(constraint) = pods.labels.get(CLUSTER_LABEL)
        {
            let steps = stages.world.clusters.len() * (1 + constraint.values().count());
            allowance.spend(steps * STEP)?;
            named.extend(others.clone().filter(|name| constraint.admits(Some(name))));
        }
    }
    Ok(named)
}
