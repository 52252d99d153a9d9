//! Locates an address: finds its cluster, its side, and the pod, node or Service that has it.

mod address_table;
mod endpoints;
mod location;
mod locator;
mod ranges;

pub(crate) use endpoints::EndpointIndex;
pub use location::{AddressKind, Location};
pub(crate) use locator::Locator;
pub(crate) use ranges::RangeIndex;
