//! Maps sides to clusters. A side is one port of the box, with the clusters behind it.

use picket_model::{MAX_CLUSTERS, Name, Policy};

use crate::Error;

/// An index into [`Policy::clusters`]. It may differ from one revision to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterId(pub u8);

impl ClusterId {
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn named(policy: &Policy, name: &str) -> Option<Self> {
        let at = policy.clusters().iter().position(|c| c.name == name)?;
        Some(Self(at as u8))
    }

    /// The id of a cluster that an entry of `policy` refers to, and that is therefore declared.
    pub(crate) fn declared(policy: &Policy, name: &str) -> Self {
        Self::named(policy, name).expect("a valid policy names only clusters that it declares")
    }
}

/// An index into [`Sides`]. An index past the end means a side with no cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Side(pub u8);

/// The names of the clusters behind each side. A name `CLUSTER/NODE` puts one node and its pods
/// behind that side, apart from the rest of their cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sides(Option<Vec<Vec<Name>>>);

impl Sides {
    pub fn new(sides: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>) -> Self {
        let sides = sides.into_iter();
        let names = sides.map(|side| side.into_iter().map(Name::new).collect());
        Self(Some(names.collect()))
    }

    /// A single side that holds every cluster, and on which every remap applies.
    pub fn single() -> Self {
        Self(None)
    }

    pub(crate) fn resolve(&self, policy: &Policy) -> Result<Layout, Error> {
        let Some(sides) = &self.0 else {
            return Ok(Layout {
                sides: vec![ClusterSet::ALL],
                is_single: true,
                split: None,
            });
        };
        let mut layout = Layout {
            sides: vec![ClusterSet::default(); sides.len()],
            is_single: false,
            split: None,
        };
        for (side, names) in sides.iter().enumerate() {
            for name in names {
                let (cluster, node) = match name.split_once('/') {
                    Some((cluster, node)) => (cluster, Some(node)),
                    None => (name.as_str(), None),
                };
                let cluster =
                    ClusterId::named(policy, cluster).ok_or_else(|| Error::UnknownCluster {
                        name: cluster.into(),
                        declared: policy.clusters().iter().map(|c| c.name.clone()).collect(),
                    })?;
                let Some(node) = node else {
                    layout.sides[side].0 |= 1 << cluster.0;
                    continue;
                };
                let nodes = Vec::new();
                let split = layout.split.get_or_insert(Split { cluster, nodes });
                if split.cluster != cluster {
                    return Err(Error::NodesOfTwoClusters { node: name.clone() });
                }
                split.nodes.push((node.into(), Side(side as u8)));
            }
        }
        Ok(layout)
    }
}

/// A set of clusters, as a bit mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterSet(u128);

const _: () = assert!(MAX_CLUSTERS <= u128::BITS as usize);

impl ClusterSet {
    const ALL: Self = Self(u128::MAX);

    #[inline]
    pub fn contains(self, cluster: ClusterId) -> bool {
        self.0 >> cluster.0 & 1 == 1
    }
}

impl FromIterator<ClusterId> for ClusterSet {
    fn from_iter<I: IntoIterator<Item = ClusterId>>(clusters: I) -> Self {
        Self(clusters.into_iter().fold(0, |set, id| set | 1 << id.0))
    }
}

/// [`Sides`] with the names resolved to one policy's cluster ids.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub sides: Vec<ClusterSet>,
    is_single: bool,
    pub split: Option<Split>,
}

/// The cluster that the box stands inside, between its workers and the nodes that lead to its peers.
#[derive(Clone, Debug)]
pub(crate) struct Split {
    pub cluster: ClusterId,
    /// The nodes that are behind another side than their cluster.
    pub nodes: Vec<(Name, Side)>,
}

impl Layout {
    #[inline]
    pub fn behind(&self, side: Side) -> ClusterSet {
        let clusters = self.sides.get(usize::from(side.0));
        clusters.copied().unwrap_or_default()
    }

    #[inline]
    pub fn is_shared(&self, side: Side) -> bool {
        let has_node = |split: &Split| split.nodes.iter().any(|(_, it)| *it == side);
        self.behind(side).0.count_ones() > 1 || self.split.as_ref().is_some_and(has_node)
    }

    /// Whether traffic between these clusters crosses the box. Only then does the box see their
    /// remapped addresses.
    pub fn separates(&self, one: ClusterId, other: ClusterId) -> bool {
        let holds_both = |side: &ClusterSet| side.contains(one) && side.contains(other);
        self.is_single || !self.sides.iter().any(holds_both)
    }
}
