//! The number of a class: a set of endpoints that match the same selectors and named ports.

use crate::ClusterId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassId(pub u32);

impl ClassId {
    /// The class of an address that no endpoint has. These classes come first: one for outside
    /// addresses, then one for each cluster.
    #[inline]
    pub fn bare(cluster: Option<ClusterId>) -> Self {
        Self(cluster.map_or(0, |cluster| u32::from(cluster.0) + 1))
    }
}
