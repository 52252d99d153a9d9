//! What policies mean, and that the compiled lookup agrees with the reference evaluator.

mod against_reference;
mod crowded;
mod limits;
mod location;
mod released;
mod revisions;
mod semantics;
mod shapes;
mod support;
