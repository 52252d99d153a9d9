//! Parses Pods, and the pod templates of workloads.

use std::collections::BTreeMap;
use std::net::IpAddr;

use picket_model::{Labels, Name, NamedPorts, Port};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked, FieldError};
use super::kinds::Kind;
use super::liqo;
use super::meta::Meta;
use super::schema::{self, Address, PortName, Transport, clip};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// Empty before the pod starts and after it finishes.
    pub addresses: Vec<IpAddr>,
    pub ports: NamedPorts,
    pub host_ports: Vec<HostPort>,
    pub node: Name,
    pub service_account: Name,
    pub host_network: bool,
    /// Whether the object has a status, as one from a running cluster does.
    pub has_status: bool,
    pub has_finished: bool,
    pub stand_in: bool,
    /// Whether it is Liqo's controller, set to masquerade all the cluster's pods.
    pub sets_full_masquerade: bool,
}

/// A port of the pod's node that leads to the pod.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    /// Its `hostIP`.
    pub address: Option<IpAddr>,
    pub port: Port,
    pub target: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    node_name: Name,
    service_account_name: Name,
    /// The deprecated name of `serviceAccountName`.
    service_account: Name,
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    restart_policy: Name,
    ports: Vec<ContainerPort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    #[serde(default)]
    name: Name,
    container_port: Option<u16>,
    #[serde(default)]
    protocol: Transport,
    host_port: Option<u16>,
    #[serde(default, rename = "hostIP")]
    host_ip: Name,
}

impl ContainerPort {
    fn on_host(&self) -> Option<HostPort> {
        let number = self.host_port.filter(|&number| number != 0)?;
        Some(HostPort {
            address: schema::address(&self.host_ip),
            port: Port::new(self.protocol.into(), number),
            target: self.container_port?,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Name,
    #[serde(rename = "podIP")]
    first: Name,
    #[serde(rename = "podIPs")]
    all: Vec<PodIp>,
}

#[derive(Deserialize)]
struct PodIp {
    ip: Address,
}

impl Pod {
    pub fn read(object: &Value) -> Checked<Self> {
        let status: Status = field::or_default(object, "status")?;
        let mut addresses: Vec<IpAddr> = status.all.iter().map(|listed| listed.ip.0).collect();
        if addresses.is_empty() && !status.first.is_empty() {
            let first = Address::try_from(status.first);
            addresses.push(first.map_err(|why| FieldError::at("status.podIP", why))?.0);
        }
        let has_status = !status.phase.is_empty() || !addresses.is_empty();
        let has_finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        if has_finished {
            addresses.clear();
        }
        Ok(Self {
            addresses,
            has_status,
            sets_full_masquerade: liqo::sets_full_masquerade(&object["spec"]),
            has_finished,
            ..Self::from_spec(field::or_default(object, "spec")?)
        })
    }

    fn from_spec(spec: Spec) -> Self {
        // The kubelet maps no host port for an init container, even one that keeps running.
        let declared = spec.containers.iter().flat_map(|it| &it.ports);
        let host_ports = declared.filter_map(ContainerPort::on_host).collect();
        // An init container that restarts is a sidecar: it runs as long as the pod does.
        let sidecars = spec
            .init_containers
            .into_iter()
            .filter(|it| it.restart_policy == "Always");
        let containers = spec.containers.into_iter().chain(sidecars);
        let mut ports = BTreeMap::<Name, Vec<Port>>::new();
        for port in containers.flat_map(|container| container.ports) {
            if let (Ok(PortName(name)), Some(number)) = (port.name.try_into(), port.container_port)
            {
                let port = Port::new(port.protocol.into(), number);
                ports.entry(name).or_default().push(port);
            }
        }
        let accounts = [spec.service_account_name, spec.service_account];
        let account = accounts.into_iter().find(|account| !account.is_empty());
        Self {
            ports: ports.into_iter().collect(),
            host_ports,
            node: spec.node_name,
            service_account: account.map_or("default".into(), clip),
            host_network: spec.host_network,
            ..Self::default()
        }
    }
}

/// A workload's pod template.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub labels: Labels,
    pub pod: Pod,
}

impl Workload {
    pub fn read(kind: Kind, object: &Value) -> Checked<Self> {
        let path = match kind {
            Kind::CronJob => "spec.jobTemplate.spec.template",
            _ => "spec.template",
        };
        let template = path.split('.').fold(object, |value, key| &value[key]);
        let read = || {
            let meta =
                Meta::read(Kind::Pod, &template["metadata"]).map_err(|f| f.within("metadata"))?;
            Ok(Self {
                labels: meta.labels,
                pod: Pod::from_spec(field::or_default(template, "spec")?),
            })
        };
        read().map_err(|error: FieldError| error.within(path))
    }
}
