//! A firewall between peered Kubernetes clusters.

fn main() {}
