//! Finds Services that are denied because judging them would take too many steps.

use picket_policy::{Connection, Location, MAX_BACKEND_STEPS};

use super::finding::{Finding, Severity};
use crate::classes::AddressClasses;
use crate::frontends::frontends;

/// Reports a Service once, for its first such port. It considers the rules that protect the
/// backends, and no client's egress rules.
pub(super) fn past_limit(space: &AddressClasses) -> Vec<Finding> {
    let mut findings = Vec::<Finding>::new();
    for frontend in frontends(space) {
        let is_past_limit = |&&port: &&_| {
            let connection = Connection {
                source: Location::default(),
                destination: frontend.location,
                port,
            };
            space.snapshot.visit_backend_clusters(&connection, |_| {}) > MAX_BACKEND_STEPS
        };
        if let Some(port) = frontend.ports.iter().find(is_past_limit) {
            let message = format!(
                "{port} is denied, because judging it takes more than {MAX_BACKEND_STEPS} steps: \
                 give its backends fewer different policies or target ports"
            );
            let name = &*frontend.name;
            findings.push(Finding::new(Severity::Problem, "over-limit", name, message));
        }
    }
    findings.dedup_by(|one, other| one.origin == other.origin);
    findings
}
