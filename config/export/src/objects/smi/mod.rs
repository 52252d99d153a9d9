//! The Service Mesh Interface's kinds, and those of its 2019 drafts.

mod identity;
mod pairs;
mod roles;
mod routes;
mod target;

pub use identity::{ANY, Identities};
pub use pairs::{Pair, Pairs};
pub use roles::{Binding, Reference, Role};
pub use routes::{Route, RouteEntry};
pub use target::{RouteRef, Subject, Target};
