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

/// The names of the clusters behind each side.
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
            });
        };
        let id = |name: &Name| {
            ClusterId::named(policy, name).ok_or_else(|| Error::UnknownCluster {
                name: name.clone(),
                declared: policy.clusters().iter().map(|c| c.name.clone()).collect(),
            })
        };
        let sides = sides.iter().map(|names| names.iter().map(id).collect());
        Ok(Layout {
            sides: sides.collect::<Result<_, _>>()?,
            is_single: false,
        })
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
}

impl Layout {
    pub fn behind(&self, side: Side) -> ClusterSet {
        let clusters = self.sides.get(usize::from(side.0));
        clusters.copied().unwrap_or_default()
    }

    /// Whether traffic between these clusters crosses the box. Only then does the box see their
    /// remapped addresses.
    pub fn separates(&self, one: ClusterId, other: ClusterId) -> bool {
        let holds_both = |side: &ClusterSet| side.contains(one) && side.contains(other);
        self.is_single || !self.sides.iter().any(holds_both)
    }
}
