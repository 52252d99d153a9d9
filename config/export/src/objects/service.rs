//! Services, and the ranges that their cluster IPs come from.

use std::net::IpAddr;

use picket_model::{Cidr, Labels, Name, Port, Protocol};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked};
use super::pod::Pod;
use super::schema::{self, Address, PortNumber, Transport};

/// How a Service got an address, from the least trusted way to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Its author wrote it in `externalIPs`.
    External,
    LoadBalancer,
    ClusterIp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub addresses: Vec<(IpAddr, Claim)>,
    pub headless: bool,
    /// Whether its `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
    /// Empty if it selects no pods.
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: Name,
    #[serde(default)]
    protocol: Transport,
    port: PortNumber,
    #[serde(default)]
    target_port: Name,
    node_port: Option<u16>,
    pub app_protocol: Option<Name>,
}

impl ServicePort {
    pub fn port(&self) -> Port {
        Port::new(self.protocol.into(), self.port.0)
    }

    pub fn node_port(&self) -> Option<u16> {
        self.node_port.filter(|&number| number != 0)
    }

    /// The target port, or else the port name that each pod resolves for itself.
    pub fn target(&self) -> Result<Port, &str> {
        match (self.target_port.as_str(), self.target_port.parse()) {
            ("" | "0", _) => Ok(self.port()),
            (_, Ok(number)) => Ok(Port::new(self.protocol.into(), number)),
            (name, Err(_)) => Err(name),
        }
    }

    /// The target port on `pod`, or `None` if it is a name that the pod lacks.
    pub fn target_on(&self, pod: &Pod) -> Option<Port> {
        let protocol: Protocol = self.protocol.into();
        self.target().map_or_else(
            |name| {
                let mut named = pod.ports.get(name)?.iter().copied();
                named.find(|port| port.protocol == protocol)
            },
            Some,
        )
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: Name,
    #[serde(rename = "clusterIP")]
    cluster_ip: Name,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<Name>,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<Address>,
    external_traffic_policy: Name,
    #[serde(deserialize_with = "schema::labels")]
    selector: Labels,
    ports: Vec<ServicePort>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<Ingress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ingress {
    ip: Name,
}

impl Service {
    pub fn read(object: &Value) -> Checked<Self> {
        let spec: Spec = field::or_default(object, "spec")?;
        let status: Status = field::or_default(object, "status")?;
        let cluster_ips = || spec.cluster_ips.iter().chain([&spec.cluster_ip]);
        let balanced = status.load_balancer.ingress.iter();
        let written = cluster_ips().map(|ip| (ip, Claim::ClusterIp));
        let written = written.chain(balanced.map(|ingress| (&ingress.ip, Claim::LoadBalancer)));
        let parsed = written.filter_map(|(ip, claim)| Some((schema::address(ip)?, claim)));
        let external = spec.external_ips.iter().map(|ip| (ip.0, Claim::External));
        let mut addresses: Vec<_> = parsed.chain(external).collect();
        addresses.sort_by_key(|&(address, claim)| (address, std::cmp::Reverse(claim)));
        addresses.dedup_by_key(|(address, _)| *address);
        Ok(Self {
            addresses,
            headless: cluster_ips().any(|ip| ip == "None"),
            is_local: spec.external_traffic_policy == "Local",
            selector: match spec.r#type.as_str() {
                "ExternalName" => Labels::default(),
                _ => spec.selector,
            },
            ports: spec.ports,
        })
    }
}

/// The `spec` of a ServiceCIDR.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServiceCidr {
    pub cidrs: Vec<Cidr>,
}

impl ServiceCidr {
    pub fn read(object: &Value) -> Checked<Self> {
        field::or_default(object, "spec")
    }
}
