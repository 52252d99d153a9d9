//! What policies mean, and that the compiled lookup agrees with the reference evaluator.

mod twin;
