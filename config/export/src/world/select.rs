//! Turns a policy's selection into selectors, which say in which clusters to look.

use ipnet::IpNet;
use picket_model::{Cidr, Kind, LabelSelector, Name, Selector};

use super::cluster::{CLUSTER_LABEL, ClusterState};
use crate::objects::PodQuery;
use crate::objects::liqo::Mapping;

impl PodQuery {
    fn mentions_cluster(&self) -> bool {
        let selectors = [&self.namespace_labels, &self.labels].into_iter();
        let mut selectors = selectors.chain(&self.except_namespaces);
        selectors.any(|selector| selector.get(CLUSTER_LABEL).is_some())
    }

    fn selector(&self, listed_in: Option<&Name>, namespaces_from: Option<&Name>) -> Selector {
        let scope = Selector {
            kind: listed_in.is_none().then_some(Kind::Pod),
            listed_in: listed_in.cloned(),
            namespaces_from: namespaces_from.cloned(),
            ..Selector::default()
        };
        let except = |labels: &LabelSelector| Selector {
            namespace_labels: labels.clone(),
            ..scope.clone()
        };
        Selector {
            namespace: self.namespace.clone(),
            namespace_labels: self.namespace_labels.clone(),
            labels: self.labels.clone(),
            tags: self.tags.clone(),
            except: self.except_namespaces.iter().map(except).collect(),
            ..scope
        }
    }
}

impl ClusterState<'_> {
    /// Selects the pods that a policy of this cluster applies to. They are always pods that this
    /// cluster lists.
    pub fn subject(&self, pods: &PodQuery) -> Selector {
        pods.selector(Some(self.name()), None)
    }

    /// Selects the pods that a policy of this cluster names as peers.
    pub fn peers(&self, pods: &PodQuery) -> Vec<Selector> {
        if pods.mentions_cluster() {
            return vec![pods.selector(None, None)];
        }
        let at_peer = |peer| pods.selector(Some(peer), Some(self.name()));
        let own = std::iter::once(self.subject(pods));
        own.chain(self.sameness_peers.iter().map(at_peer)).collect()
    }

    /// Selects the addresses of `range`, without those of `except`, for a policy of this cluster.
    ///
    /// A stage matches a remapped host by its remapped address. But Liqo remaps only what passes
    /// its gateway, and nodes can also reach each other directly, so a node matches by both.
    pub fn addresses(&self, range: Cidr, except: &[Cidr]) -> Vec<Selector> {
        let mut selectors = vec![Selector {
            except: except.iter().map(|&hole| hole.into()).collect(),
            ..range.into()
        }];
        for (owner, mapping) in &self.remapped_nodes {
            let Some(seen) = remapped_part(range, mapping) else {
                continue;
            };
            let holes = except.iter().filter_map(|&it| remapped_part(it, mapping));
            selectors.push(Selector {
                cluster: Some(owner.clone()),
                kind: Some(Kind::Node),
                except: holes.map(Selector::from).collect(),
                ..seen.into()
            });
        }
        selectors
    }

    /// Selects the nodes that a policy of this cluster names as peers.
    pub fn nodes(&self, labels: &LabelSelector) -> Selector {
        let is_local = labels.get(CLUSTER_LABEL).is_none();
        Selector {
            kind: Some(Kind::Node),
            listed_in: is_local.then(|| self.name().clone()),
            labels: labels.clone(),
            ..Selector::default()
        }
    }
}

/// The range that `mapping` turns its part of `range` into.
fn remapped_part(range: Cidr, mapping: &Mapping) -> Option<Cidr> {
    if range.covers(mapping.real) {
        return Some(mapping.seen);
    }
    let first = mapping.seen.with_host_bits(range.first())?;
    (mapping.real.covers(range)).then(|| IpNet::new_assert(first, range.prefix_len()).into())
}
