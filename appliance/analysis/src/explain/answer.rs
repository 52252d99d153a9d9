//! The result of `explain`. The field names are its JSON keys.

use std::net::IpAddr;

use picket_model::{AllowOrDeny, Name, Port, Service};
use picket_policy::{AddressKind, Block, Cause, Citation, Location, Snapshot};
use serde::Serialize;

use super::request::AskedRequest;
use crate::{Family, RequestRules};

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub verdict: AllowOrDeny,
    pub reason: Reason,
    /// What decided, if the reason is a rule.
    pub rule: Option<Citation>,
    pub source: Party,
    pub destination: Party,
    pub port: Port,
    /// The request that was asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<AskedRequest>,
    /// The rules that decide each request, if the connection is inspected.
    #[serde(skip_serializing_if = "RequestRules::is_empty")]
    pub requests: RequestRules,
    /// The Service or host port that takes the connection, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    pub crosses_border: bool,
    /// For a Service, the stages of the first denied backend, or of the first backend if none is
    /// denied.
    pub stages: Vec<StageAnswer>,
    /// Only in a full explanation of a service.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backends: Vec<Backend>,
    /// The rules that come nearest to allowing it. Only in a full explanation of a denial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub near_misses: Vec<NearMiss>,
    /// Set if both ends have a second family, and its verdict is the opposite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_family: Option<OtherFamily>,
    /// The audited border rules that would deny it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audits: Vec<Citation>,
    /// The block that drops it, whatever the stages say. Only a running daemon has blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
    pub stand_ins: bool,
    pub notes: Vec<String>,
    /// Whether the text form shows every backend, stage and tier.
    #[serde(skip)]
    pub is_verbose: bool,
}

/// A rule of the denying stage that almost allows the connection.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NearMiss {
    pub differs_in: Miss,
    pub rule: Citation,
    /// The ports, sources or destinations that it has instead.
    pub allows: Vec<String>,
}

picket_model::keywords! {
    /// The nearest comes first.
    pub enum Miss {
        /// It matches, but is not reached.
        Order = "order",
        Port = "port",
        Source = "source",
        Destination = "destination",
    }
}

picket_model::keywords! {
    pub enum Reason {
        Rule = "rule",
        /// The connection opens, and only some requests are allowed on it.
        DependsOnRequest = "depends-on-request",
        Blocked = "blocked",
        UnknownPod = "unknown-pod",
        Ambiguous = "ambiguous-address",
        NoBackends = "no-backends",
        ServiceLimit = "service-limit",
        EncryptedHttp = "encrypted-http",
        AmbiguousPath = "ambiguous-path",
        RequestLimit = "request-limit",
        /// Only a running daemon knows that a cluster's state is too old.
        StaleCluster = "stale-cluster",
        NoCommonFamily = "no-common-family",
        /// A pod can always reach itself.
        SamePod = "same-pod",
        /// A pod can always be reached from its own node.
        OwnNode = "own-node",
    }
}

impl Reason {
    pub(super) const fn denial(self) -> CitedDecision {
        CitedDecision {
            verdict: AllowOrDeny::Deny,
            reason: self,
            rule: None,
        }
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Rule(_) => Self::Rule,
            Cause::UnknownPod => Self::UnknownPod,
            Cause::Ambiguous => Self::Ambiguous,
            Cause::NoBackends => Self::NoBackends,
            Cause::ServiceLimit => Self::ServiceLimit,
            Cause::EncryptedHttp(_) => Self::EncryptedHttp,
            Cause::AmbiguousPath => Self::AmbiguousPath,
            Cause::RequestLimit => Self::RequestLimit,
        }
    }
}

/// A verdict and what led to it.
#[derive(Clone, Debug, Serialize)]
pub struct CitedDecision {
    pub verdict: AllowOrDeny,
    pub reason: Reason,
    pub rule: Option<Citation>,
}

picket_model::keywords! {
    /// A verdict that tells an inspected connection from one that is allowed whole. The more
    /// restrictive is the greater.
    pub enum Outcome {
        Allow = "allow",
        Depends = "depends",
        Deny = "deny",
    }
}

impl CitedDecision {
    pub fn outcome(&self) -> Outcome {
        match (self.verdict, self.reason) {
            (_, Reason::DependsOnRequest) => Outcome::Depends,
            (AllowOrDeny::Allow, _) => Outcome::Allow,
            (AllowOrDeny::Deny, _) => Outcome::Deny,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct OtherFamily {
    pub family: Family,
    #[serde(flatten)]
    pub decision: CitedDecision,
}

#[derive(Clone, Debug, Serialize)]
pub struct Backend {
    pub destination: Party,
    pub port: Port,
    #[serde(flatten)]
    pub decision: CitedDecision,
}

#[derive(Clone, Debug, Serialize)]
pub struct StageAnswer {
    pub stage: Name,
    pub verdict: AllowOrDeny,
    pub rule: Citation,
    /// The tiers that were tried. Only in a full explanation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<TierAnswer>,
    /// The tiers after the one that decided.
    #[serde(skip)]
    pub(super) unreached: Vec<Name>,
    /// Whether the stage belongs to a cluster that has neither end, and no rule of it matched.
    #[serde(skip)]
    pub(super) is_unrelated: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct TierAnswer {
    pub tier: Name,
    /// The rule that matched, or the isolation that applied.
    pub rule: Option<Citation>,
}

/// One end of a connection.
#[derive(Clone, Debug, Serialize)]
pub struct Party {
    pub kind: PartyKind,
    pub name: Option<String>,
    /// The real address.
    pub address: IpAddr,
    /// The cluster that it is in.
    pub cluster: Option<Name>,
    /// The cluster that owns it, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Name>,
}

picket_model::keywords! {
    pub enum PartyKind {
        Pod = "pod",
        Node = "node",
        Service = "service",
        Network = "network",
        Outside = "outside",
        UnknownPod = "unknown-pod",
        /// In a Service range, but no known Service has it.
        UnknownService = "unknown-service",
        Ambiguous = "ambiguous",
    }
}

impl Party {
    /// A Service that has no address. `address` is the unspecified one.
    pub(super) fn unaddressed(service: &Service, address: IpAddr) -> Self {
        let parts = [&*service.cluster, &service.namespace, &service.name];
        Self {
            kind: PartyKind::Service,
            name: Some(crate::names::path_name(&parts)),
            address,
            cluster: Some(service.cluster.clone()),
            owner: None,
        }
    }

    pub(super) fn at(snapshot: &Snapshot, location: &Location) -> Self {
        let endpoint = snapshot.endpoint(location);
        let service = || {
            let service = snapshot.service(location)?;
            let parts = [&*service.cluster, &service.namespace, &service.name];
            Some(crate::names::path_name(&parts))
        };
        Self {
            kind: match location.kind() {
                AddressKind::Pod => PartyKind::Pod,
                AddressKind::Node => PartyKind::Node,
                AddressKind::Service => PartyKind::Service,
                AddressKind::Network => PartyKind::Network,
                AddressKind::Outside => PartyKind::Outside,
                AddressKind::UnknownPod if is_in_service_range(snapshot, location) => {
                    PartyKind::UnknownService
                }
                AddressKind::UnknownPod => PartyKind::UnknownPod,
                AddressKind::Ambiguous => PartyKind::Ambiguous,
            },
            name: endpoint.map(|e| e.identity().to_string()).or_else(service),
            address: location.address(),
            cluster: location
                .cluster()
                .map(|id| snapshot.cluster_name(id).clone()),
            owner: endpoint.and_then(|e| e.owner.clone().filter(|owner| *owner != e.cluster)),
        }
    }
}

fn is_in_service_range(snapshot: &Snapshot, location: &Location) -> bool {
    let name = location.cluster().map(|id| snapshot.cluster_name(id));
    let cluster = (snapshot.policy().clusters().iter()).find(|it| Some(&it.name) == name);
    let mut ranges = cluster.into_iter().flat_map(|it| &it.service_cidrs);
    ranges.any(|range| range.contains(location.address()))
}

impl Answer {
    pub fn decision(&self) -> CitedDecision {
        CitedDecision {
            verdict: self.verdict,
            reason: self.reason,
            rule: self.rule.clone(),
        }
    }
}
