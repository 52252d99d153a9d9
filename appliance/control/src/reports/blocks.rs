//! What the daemon says about blocks.

use std::fmt::{self, Display, Formatter};

use picket_policy::Block;
use serde::{Deserialize, Serialize};

/// What a request to block did or, in a dry run, would do.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockOutcome {
    pub blocks: Vec<Block>,
    /// How many open flows are cut.
    pub flows: usize,
    /// The Services that have a blocked backend, and so take no connection on its ports.
    pub services: Vec<String>,
    /// False if `state_dir` is not set, so that a reboot may clear it.
    pub has_state_dir: bool,
    /// The box is in audit mode, where only a block makes it fail closed.
    #[serde(default)]
    pub closes_audit: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BlocksStatus {
    pub count: usize,
    /// The last few, oldest first.
    pub newest: Vec<Block>,
}

impl Display for BlocksStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (self.newest.iter()).try_for_each(|block| writeln!(f, "BLOCK      {block}"))?;
        match self.count.saturating_sub(self.newest.len()) {
            0 => Ok(()),
            more => writeln!(f, "           and {more} more: `picket blocks` lists them"),
        }
    }
}
