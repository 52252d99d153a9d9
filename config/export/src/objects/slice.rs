//! The lists of a Service's backends: EndpointSlices, and the older Endpoints.

use std::net::IpAddr;

use picket_model::{Name, Port};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked};
use super::kinds::Kind;
use super::meta::Entry;
use super::schema::{self, Transport};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// An EndpointSlice has one subset, and an Endpoints object may have several.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub subsets: Vec<Subset>,
}

impl Entry<Slice> {
    pub fn service_name(&self) -> Option<&str> {
        match self.key.kind {
            Kind::Endpoints => Some(&self.key.name),
            _ => self.meta.label(SERVICE_NAME),
        }
    }
}

/// Every endpoint serves every port.
#[derive(Clone, Debug, PartialEq)]
pub struct Subset {
    pub endpoints: Vec<SliceEndpoint>,
    /// The target ports, each with the name of the Service port that leads to it.
    pub ports: Vec<(Name, Port)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SliceEndpoint {
    pub address: IpAddr,
    pub node: Name,
    pub readiness: Readiness,
    pub pod: Option<PodReference>,
}

/// Whether kube-proxy sends an endpoint new connections, from most likely to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// Serving and terminating. It is used only where no endpoint is ready.
    Terminating,
    NotReady,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodReference {
    kind: Name,
    /// Empty for the slice's own namespace.
    pub namespace: Name,
    pub name: Name,
    pub uid: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SlicePort {
    name: Name,
    protocol: Transport,
    port: Option<u16>,
}

/// An entry of either kind of object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Host {
    /// In an Endpoints object.
    ip: Name,
    /// In an EndpointSlice.
    addresses: Vec<Name>,
    conditions: Conditions,
    node_name: Name,
    target_ref: Option<PodReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

impl Conditions {
    /// A missing condition is read as kube-proxy reads it: ready, serving, and not terminating.
    fn readiness(&self) -> Readiness {
        if self.ready != Some(false) {
            Readiness::Ready
        } else if self.serving != Some(false) && self.terminating == Some(true) {
            Readiness::Terminating
        } else {
            Readiness::NotReady
        }
    }
}

impl Subset {
    fn new(hosts: impl Iterator<Item = (Host, Readiness)>, ports: Vec<SlicePort>) -> Self {
        let mut endpoints = Vec::new();
        for (host, readiness) in hosts {
            let pod = host.target_ref.filter(|it| it.kind == Kind::Pod.name());
            let addresses = host.addresses.iter().chain([&host.ip]);
            let addresses = addresses.filter_map(|text| schema::address(text));
            endpoints.extend(addresses.map(|address| SliceEndpoint {
                address,
                node: host.node_name.clone(),
                readiness,
                pod: pod.clone(),
            }));
        }
        let port = |p: SlicePort| Some((p.name, Port::new(p.protocol.into(), p.port?)));
        let ports = ports.into_iter().filter_map(port).collect();
        Self { endpoints, ports }
    }
}

impl Slice {
    pub fn read(object: &Value) -> Checked<Self> {
        let hosts: Vec<Host> = field::or_default(object, "endpoints")?;
        let hosts = hosts.into_iter().map(|host| {
            let readiness = host.conditions.readiness();
            (host, readiness)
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
            let ready = raw.addresses.into_iter().map(|it| (it, Readiness::Ready));
            let others = raw.not_ready_addresses.into_iter();
            let others = others.map(|it| (it, Readiness::NotReady));
            Subset::new(ready.chain(others), raw.ports)
        };
        let raw: Vec<Raw> = field::or_default(object, "subsets")?;
        let subsets = raw.into_iter().map(subset).collect();
        Ok(Self { subsets })
    }
}
