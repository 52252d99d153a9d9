//! Resolves a policy's subjects and peers, and the groups and Services that they refer to.

use std::collections::BTreeSet;

use picket_model::{Constraint, LabelSelector, Name, Selector};

use crate::objects::antrea::Peer;
use crate::objects::{Kind, PodQuery};
use crate::world::budget::{Allowance, Metered, labels_size};
use crate::world::{CLUSTER_LABEL, ClusterState, SERVICE_ACCOUNT_LABEL};

/// What stands for the members of an invalid group.
const INVALID_GROUP: &str = "group";

/// The entries of one list, with each group replaced by its members.
pub struct Members<'a> {
    cluster: &'a ClusterState<'a>,
    /// The policy's namespace, which is empty for a cluster-scoped one.
    home: &'a Name,
    pub peers: Vec<&'a Peer>,
    /// The fields that select something that a border cannot check.
    pub unchecked: BTreeSet<&'static str>,
    /// The groups and Services that do not exist.
    pub missing: Vec<String>,
}

/// Narrows `labels` to those that meet `constraints` too.
pub fn narrowed<'a>(
    labels: &LabelSelector,
    constraints: impl IntoIterator<Item = (&'a str, Constraint)>,
) -> LabelSelector {
    let merged = constraints.into_iter().map(|(key, mut constraint)| {
        labels.get(key).inspect(|other| constraint.require(other));
        (Name::from(key), constraint)
    });
    let own = labels.iter().map(|(key, it)| (key.clone(), it.clone()));
    own.chain(merged).collect()
}

/// Adds the cluster label to `labels`, because a peer that mentions it looks at every cluster.
pub fn in_all_clusters(labels: &LabelSelector) -> LabelSelector {
    let mut any = Constraint::default();
    any.require_exists(true);
    narrowed(labels, [(CLUSTER_LABEL, any)])
}

impl<'a> Members<'a> {
    pub fn of(
        cluster: &'a ClusterState<'a>,
        home: &'a Name,
        entries: impl IntoIterator<Item = &'a Peer>,
        allowance: &Allowance<'_>,
    ) -> Metered<Self> {
        let mut members = Self {
            cluster,
            home,
            peers: Vec::new(),
            unchecked: BTreeSet::new(),
            missing: Vec::new(),
        };
        for entry in entries {
            members.add(entry, 0, allowance)?;
        }
        Ok(members)
    }

    /// `depth` is the number of groups that led to `peer`. A child group's own children are ignored.
    fn add(&mut self, peer: &'a Peer, depth: usize, allowance: &Allowance<'_>) -> Metered {
        allowance.spend(size_of::<Peer>())?;
        match peer {
            Peer::Group(_) if depth == 2 => {}
            Peer::Group(name) => {
                let kind = match self.home.is_empty() {
                    true => Kind::AntreaClusterGroup,
                    false => Kind::AntreaGroup,
                };
                let group = (self.cluster.inventory.antrea_groups).get(kind, self.home, name);
                match group.map(|it| &it.spec.members) {
                    Some(Some(all)) => {
                        (all.iter()).try_for_each(|it| self.add(it, depth + 1, allowance))?;
                    }
                    Some(None) => _ = self.unchecked.insert(INVALID_GROUP),
                    None => self.miss(format!("{} {name}", kind.name()), allowance)?,
                }
            }
            Peer::Service(it) => match self.cluster.service(&it.namespace, &it.name) {
                Some(served) => {
                    allowance.spend(labels_size(&served.service.spec.selector))?;
                    self.peers.push(peer);
                }
                None => self.miss(format!("Service {}/{}", it.namespace, it.name), allowance)?,
            },
            Peer::Unchecked(field) => _ = self.unchecked.insert(field),
            Peer::Block(block) => {
                allowance.spend(block.except.len() * size_of::<Selector>())?;
                self.peers.push(peer);
            }
            _ => self.peers.push(peer),
        }
        Ok(())
    }

    fn miss(&mut self, what: String, allowance: &Allowance<'_>) -> Metered {
        allowance.spend(what.len())?;
        self.missing.push(what);
        Ok(())
    }

    fn query(&self, peer: &Peer) -> Option<PodQuery> {
        let within = |namespace: &str, labels| {
            let query = PodQuery {
                labels,
                ..PodQuery::default()
            };
            query.within(namespace)
        };
        let exactly = |(key, value): (&str, &str)| (Name::from(key), Constraint::one_of([value]));
        match peer {
            Peer::Pods {
                query,
                in_all_clusters: true,
            } => Some(PodQuery {
                labels: in_all_clusters(&query.labels),
                ..query.clone()
            }),
            Peer::Pods { query, .. } => Some(query.clone()),
            Peer::Account(it) => {
                let label = exactly((SERVICE_ACCOUNT_LABEL, &it.name));
                Some(within(&it.namespace, [label].into_iter().collect()))
            }
            Peer::Service(it) => {
                let served = self.cluster.service(&it.namespace, &it.name)?;
                let labels = &served.service.spec.selector;
                (!labels.is_empty())
                    .then(|| within(&it.namespace, labels.pairs().map(exactly).collect()))
            }
            _ => None,
        }
    }

    /// Whether, as subjects, they may include pods that picket cannot tell.
    pub fn has_invalid_group(&self) -> bool {
        self.unchecked.contains(INVALID_GROUP)
    }

    /// The pods among them, as subjects. A namespaced policy reaches only its own namespace.
    /// `widest` counts every pod as a member of an invalid group.
    pub fn subjects(&self, widest: bool) -> Vec<PodQuery> {
        let queries = match widest && self.has_invalid_group() {
            true => vec![PodQuery::default()],
            false => self.peers.iter().filter_map(|it| self.query(it)).collect(),
        };
        let at_home = |query: PodQuery| match &query.namespace {
            _ if self.home.is_empty() => Some(query),
            Some(namespace) if namespace != self.home => None,
            _ => Some(query.within(self.home)),
        };
        queries.into_iter().filter_map(at_home).collect()
    }

    /// Their selectors as peers, apart from those that depend on the subject's namespace.
    pub fn selectors(&self, allowance: &Allowance<'_>) -> Metered<Vec<Selector>> {
        let mut selectors = Vec::new();
        for peer in &self.peers {
            match peer {
                Peer::Block(it) => selectors.extend(self.cluster.addresses(it.cidr, &it.except)),
                Peer::Nodes(labels) => selectors.push(self.cluster.nodes(labels)),
                _ => selectors.extend(
                    self.query(peer)
                        .iter()
                        .flat_map(|it| self.cluster.peers(it)),
                ),
            }
            allowance.check(size_of_val(selectors.as_slice()))?;
        }
        Ok(selectors)
    }
}
