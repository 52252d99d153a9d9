//! Lists and watches one cluster.

mod budget;
mod discovery;
mod follower;
mod kind_set;
mod kinds;
mod list;
mod object;
mod queue;
mod session;
mod snapshot;
mod unsupported;
mod update;
mod watch;

pub use budget::{check_cluster_size, stored_size};
pub use follower::Follower;
pub use kinds::ClusterMetrics;
pub use object::ApiObject;
pub use queue::UpdateQueue;
pub use snapshot::list_once;
pub use update::{Update, kind_in_origin};
