//! Rows for tests.

use picket_engine::Uptake;
use picket_model::Timestamp;

use crate::row::{Context, Outcome, Party, PartyKind, Row, RowKey, Sums};

/// Reads `cluster/namespace/Kind/name`, `cluster/namespace/pod` or `cluster/node`.
pub fn party(path: &str) -> Party {
    let (cluster, rest) = path.split_once('/').unwrap();
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    let (kind, name) = match name.split_once('/') {
        Some(("Service", name)) => (PartyKind::Service, name),
        Some(_) => (PartyKind::Workload, name),
        None if namespace.is_empty() => (PartyKind::Node, name),
        None => (PartyKind::Pod, name),
    };
    Party {
        cluster: cluster.into(),
        namespace: namespace.into(),
        name: name.into(),
        kind,
    }
}

/// One allowed connection that was used just now.
pub fn row(source: &str, destination: &str, port: &str) -> Row {
    Row {
        key: RowKey {
            source: party(source),
            destination: party(destination),
            port: port.parse().unwrap(),
            verdict: Outcome::Allowed,
            reason: None,
            rule: None,
        },
        sums: Sums {
            bytes: 1000,
            uptake: Uptake::Used,
            ..Sums::of_flows(1, Timestamp::now())
        },
        open: 0,
        context: Context::default(),
    }
}

impl Row {
    pub fn with(mut self, verdict: Outcome, uptake: Uptake) -> Self {
        (self.key.verdict, self.sums.uptake) = (verdict, uptake);
        self
    }
}
