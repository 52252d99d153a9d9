//! Blocks: what an operator has cut off by hand. `docs/blocks.md` defines what they match.
//!
//! Blocks are no part of a policy, and are not judged with it. The compiler resolves their names to
//! the addresses of each revision, and the engine consults the result when a flow opens or is judged
//! again.

mod block;
mod build;
mod find;
mod index;
mod request;
mod set;

pub use block::{Block, BlockTerms};
pub use find::BlockQuery;
pub use index::BlockIndex;
pub use request::BlockRequest;
pub use set::{BlockSet, MAX_BLOCKS};
