//! What policies mean, and that the compiled lookup agrees with the reference evaluator.

mod against_reference;
mod border;
mod crowded;
mod limits;
mod location;
mod released;
mod requests;
mod revisions;
mod semantics;
mod service_costs;
mod service_flows;
mod services;
mod shapes;
mod support;
