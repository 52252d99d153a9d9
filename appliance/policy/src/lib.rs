//! Judges connections: compiled lookup and the reference evaluator.
