//! One line of the record: two parties, a port and a verdict, with their sums.

use std::fmt::{self, Display, Formatter};

use picket_engine::{DropReason, Uptake};
use picket_model::text::Plain;
use picket_model::{Action, Endpoint, Identity, Kind, Labels, Name, Port, Service, Timestamp};
use picket_policy::Citation;
use serde::{Deserialize, Serialize};

picket_model::keywords! {
    pub enum PartyKind {
        Workload = "workload",
        /// A pod that has no controller.
        Pod = "pod",
        Service = "service",
        Node = "node",
        /// An address that is no pod's.
        Address = "address",
        /// An address whose owner is unknown or gone, or that came from the wrong side.
        Unknown = "unknown",
    }
}

/// One end of the connections in a row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Party {
    #[serde(default, skip_serializing_if = "Name::is_empty")]
    pub cluster: Name,
    #[serde(default, skip_serializing_if = "Name::is_empty")]
    pub namespace: Name,
    /// A workload's has its kind: `Deployment/web`.
    pub name: Name,
    pub kind: PartyKind,
}

impl Party {
    /// An offloaded pod is named as the cluster that owns it names it.
    pub fn identity(endpoint: &Endpoint) -> Identity<'_> {
        let owned = (endpoint.identities()).find(|it| it.listed_in == endpoint.owner());
        owned.unwrap_or(endpoint.identity())
    }

    pub fn of_endpoint(endpoint: &Endpoint) -> Self {
        let identity = Self::identity(endpoint);
        let workload = endpoint.workload.as_deref();
        let (kind, name) = match workload.filter(|_| identity.listed_in == endpoint.owner()) {
            _ if endpoint.kind == Kind::Node => (PartyKind::Node, identity.name),
            Some(workload) => (PartyKind::Workload, workload),
            None => (PartyKind::Pod, identity.name),
        };
        Self {
            cluster: identity.listed_in.into(),
            namespace: identity.namespace.into(),
            name: name.into(),
            kind,
        }
    }

    pub fn of_service(service: &Service) -> Self {
        Self {
            cluster: service.cluster.clone(),
            namespace: service.namespace.clone(),
            name: service.name.clone(),
            kind: PartyKind::Service,
        }
    }

    /// Its name as commands take it, not yet escaped.
    pub fn path(&self) -> String {
        let kind = match self.kind {
            PartyKind::Service => "Service",
            _ => "",
        };
        let parts = [&*self.cluster, &self.namespace, kind, &self.name];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/")
    }
}

impl Display for Party {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Plain(self.path()).fmt(f)
    }
}

picket_model::keywords! {
    pub enum Outcome {
        Allowed = "allowed",
        /// It crossed only because the box, or the rule that denies it, audits.
        Audited = "audited",
        Denied = "denied",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowKey {
    pub source: Party,
    pub destination: Party,
    pub port: Port,
    pub verdict: Outcome,
    /// A drop reason. It is text, so that a release can read the reasons of a later one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Citation>,
}

impl RowKey {
    /// Whether its connections are in another row too, that of the rule that let them open. So it is
    /// with what a border rule audits, and with denied requests.
    pub fn repeats_connections(&self) -> bool {
        let reason = self.reason.as_ref().and_then(|it| it.parse().ok());
        self.rule
            .as_ref()
            .is_some_and(|it| it.action == Action::Pass)
            || reason.is_some_and(is_about_requests)
    }
}

/// Whether inspection gives this reason for what a client sent.
#[inline]
pub fn is_about_requests(reason: DropReason) -> bool {
    use DropReason::*;
    matches!(
        reason,
        RequestDenied
            | EncryptedHttp
            | UnknownProtocol
            | AmbiguousRequest
            | RetransmissionDiffers
            | RequestLimit
            | InspectionBuffers
    )
}

/// What `picket suggest` needs of a row when its workloads have no pod, as between two runs of a
/// CronJob. It is that of the row's latest connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// Those of a source pod and a destination pod.
    pub labels: [Labels; 2],
    /// The rule of each stage that allowed it.
    pub grants: Vec<Citation>,
}

impl Context {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sums {
    pub flows: u64,
    pub bytes: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// How far the connection got that got furthest.
    pub uptake: Uptake,
}

impl Sums {
    pub fn of_flows(flows: u64, time: Timestamp) -> Self {
        Self {
            flows,
            bytes: 0,
            first_seen: time,
            last_seen: time,
            uptake: Uptake::Unanswered,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.flows = self.flows.saturating_add(other.flows);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.first_seen = self.first_seen.min(other.first_seen);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.uptake = self.uptake.max(other.uptake);
    }

    pub fn add_to(self, total: &mut Option<Self>) {
        match total {
            Some(total) => total.add(self),
            None => *total = Some(self),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub key: RowKey,
    #[serde(flatten)]
    pub sums: Sums,
    /// How many of its flows are open now.
    #[serde(default)]
    pub open: u64,
    #[serde(default, skip_serializing_if = "Context::is_empty")]
    pub context: Context,
}

/// Traffic that is in no row, because there was no room for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Missed {
    pub crossed: Option<Sums>,
    pub denied: Option<Sums>,
}

impl Missed {
    pub fn count(&mut self, verdict: Outcome, sums: Sums) {
        sums.add_to(match verdict {
            Outcome::Allowed | Outcome::Audited => &mut self.crossed,
            Outcome::Denied => &mut self.denied,
        });
    }

    pub fn add(&mut self, other: Self) {
        (other.crossed.iter()).for_each(|sums| sums.add_to(&mut self.crossed));
        (other.denied.iter()).for_each(|sums| sums.add_to(&mut self.denied));
    }
}
