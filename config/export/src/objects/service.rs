//! Services and the lists of their backends.

use std::net::IpAddr;

use picket_model::{Labels, Name, Port, Protocol};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked};
use super::kinds::Kind;
use super::meta::Entry;
use super::pod::Pod;
use super::schema::{self, Address, PortNumber, Transport};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// How a Service came by an address, from the least trustworthy way to the most.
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
    pub app_protocol: Option<Name>,
}

impl ServicePort {
    pub fn port(&self) -> Port {
        Port::new(self.protocol.into(), self.port.0)
    }

    /// Where this port leads on `pod`, unless that is a name which the pod lacks.
    pub fn target_on(&self, pod: &Pod) -> Option<Port> {
        let protocol: Protocol = self.protocol.into();
        match (self.target_port.as_str(), self.target_port.parse()) {
            ("" | "0", _) => Some(self.port()),
            (_, Ok(number)) => Some(Port::new(protocol, number)),
            (name, Err(_)) => {
                let mut named = pod.ports.get(name)?.iter().copied();
                named.find(|port| port.protocol == protocol)
            }
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    r#type: Name,
    #[serde(rename = "clusterIP")]
    cluster_ip: Name,
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<Name>,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<Address>,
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
    ingress: Vec<Host>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Host {
    ip: Name,
    node_name: Name,
}

impl Service {
    pub fn read(object: &Value) -> Checked<Self> {
        let spec: Spec = field::or_default(object, "spec")?;
        let status: Status = field::or_default(object, "status")?;
        let cluster_ips = || spec.cluster_ips.iter().chain([&spec.cluster_ip]);
        let balanced = status.load_balancer.ingress.iter();
        let written = cluster_ips().map(|ip| (ip, Claim::ClusterIp));
        let written = written.chain(balanced.map(|host| (&host.ip, Claim::LoadBalancer)));
        let parsed = written.filter_map(|(ip, claim)| Some((schema::address(ip)?, claim)));
        let external = spec.external_ips.iter().map(|ip| (ip.0, Claim::External));
        let mut addresses: Vec<_> = parsed.chain(external).collect();
        addresses.sort_by_key(|&(address, claim)| (address, std::cmp::Reverse(claim)));
        addresses.dedup_by_key(|(address, _)| *address);
        Ok(Self {
            addresses,
            headless: cluster_ips().any(|ip| ip == "None"),
            selector: match spec.r#type.as_str() {
                "ExternalName" => Labels::default(),
                _ => spec.selector,
            },
            ports: spec.ports,
        })
    }
}

/// An EndpointSlice, or the older Endpoints with its several subsets.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub subsets: Vec<Subset>,
}

/// Every backend serves every port. Readiness plays no part.
#[derive(Clone, Debug, PartialEq)]
pub struct Subset {
    /// Each with the name of its node.
    pub backends: Vec<(IpAddr, Name)>,
    /// Each with the name of the Service port that leads to it.
    pub ports: Vec<(Name, Port)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlicePort {
    name: Name,
    protocol: Transport,
    port: Option<u16>,
}

impl Subset {
    fn new(hosts: impl Iterator<Item = Host>, ports: Vec<SlicePort>) -> Self {
        let backend = |host: Host| Some((schema::address(&host.ip)?, host.node_name));
        let port = |p: SlicePort| Some((p.name, Port::new(p.protocol.into(), p.port?)));
        Self {
            backends: hosts.filter_map(backend).collect(),
            ports: ports.into_iter().filter_map(port).collect(),
        }
    }
}

impl Slice {
    pub fn read(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Endpoint {
            addresses: Vec<Name>,
            node_name: Name,
        }
        let endpoints: Vec<Endpoint> = field::or_default(object, "endpoints")?;
        let hosts = endpoints.into_iter().flat_map(|endpoint| {
            endpoint.addresses.into_iter().map(move |ip| Host {
                ip,
                node_name: endpoint.node_name.clone(),
            })
        });
        let subsets = vec![Subset::new(hosts, field::or_default(object, "ports")?)];
        Ok(Self { subsets })
    }

    pub fn read_endpoints(object: &Value) -> Checked<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Raw {
            addresses: Vec<Host>,
            not_ready_addresses: Vec<Host>,
            ports: Vec<SlicePort>,
        }
        let subset = |raw: Raw| {
            let hosts = raw.addresses.into_iter().chain(raw.not_ready_addresses);
            Subset::new(hosts, raw.ports)
        };
        let raw: Vec<Raw> = field::or_default(object, "subsets")?;
        let subsets = raw.into_iter().map(subset).collect();
        Ok(Self { subsets })
    }
}

impl Entry<Slice> {
    pub fn service_name(&self) -> Option<&str> {
        match self.key.kind {
            Kind::Endpoints => Some(&self.key.name),
            _ => self.meta.label(SERVICE_NAME),
        }
    }
}
