//! Benchmarks of picket beside its peers.

fn main() {}
