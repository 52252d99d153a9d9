//! The bodies of the targets in `fuzz/`, which the test suite also runs on seeded input.
//!
//! Each takes any bytes, and panics only if the engine panics or violates an invariant.

mod engine;
mod fixtures;
mod parser;

pub use engine::engine;
pub use parser::parser;
