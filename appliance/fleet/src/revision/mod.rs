//! Distributes revisions of the policy from one exporter to any number of boxes.

mod bucket;
mod follow;
mod format;
mod keys;
mod publish;

pub use self::follow::{Follower, Progress};
pub use self::format::HEAD_KEY;
pub use self::keys::{PrivateKey, PublicKeys, parse_unverified};
pub use self::publish::{PublishHandle, Publisher};
