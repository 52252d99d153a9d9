//! What policies mean, and that the compiled lookup agrees with the reference evaluator.

mod location;
mod meaning;
mod revisions;
mod shapes;
mod support;
mod twin;
