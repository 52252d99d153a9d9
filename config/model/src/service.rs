//! Services: addresses and ports whose connections a cluster passes on to backends.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::lenient::{self, Parsed, is_default};
use crate::name::Name;
use crate::port::Port;

crate::keywords! {
    #[derive(Default)]
    pub enum ServiceKind {
        #[default]
        Service = "service",
        /// The host ports of the pod that has the same name. The kind only affects reports.
        HostPort = "host-port",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: ServiceKind,
    pub cluster: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Name,
    pub name: Name,
    /// Addresses that only Services have. A port that no Service lists is denied there.
    #[serde(default, deserialize_with = "lenient::parsed_list")]
    pub addresses: Vec<IpAddr>,
    /// Addresses of nodes. The listed ports lead to the backends, and other ports to the node.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::parsed_list"
    )]
    pub node_addresses: Vec<IpAddr>,
    /// Addresses that may also belong to a host. A listed port must be allowed to both the host
    /// and the backends, so these never open anything. Other ports lead to the host.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::parsed_list"
    )]
    pub external_addresses: Vec<IpAddr>,
    /// Whether a node's address leads only to the backends on that node, as with
    /// `externalTrafficPolicy: Local`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local: bool,
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub ports: Vec<ServicePort>,
    /// Named lists of backend addresses, so that many ports can share one list.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "read_pools"
    )]
    pub pools: BTreeMap<Name, Vec<IpAddr>>,
    /// The backends that get new connections only where a port has no other backend.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::parsed_list"
    )]
    pub terminating: Vec<IpAddr>,
    /// The backends that are not ready, by port. They get no connection through the Service, but a
    /// border rule that names it still matches them, so that a failed probe cuts no open flow.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "lenient::list"
    )]
    pub unready: Vec<ServicePort>,
}

impl Service {
    pub fn has_node_ports(&self) -> bool {
        self.ports.iter().any(|port| port.node_port.is_some())
    }

    /// Its own addresses, then its node addresses, then its external addresses.
    pub fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        let shared = self.node_addresses.iter().chain(&self.external_addresses);
        self.addresses.iter().chain(shared).copied()
    }

    /// Whether it uses a key that format version 1 lacks.
    pub(crate) fn needs_version_2(&self) -> bool {
        self.kind != ServiceKind::Service
            || self.local
            || self.has_node_ports()
            || !(self.node_addresses.is_empty()
                && self.external_addresses.is_empty()
                && self.pools.is_empty()
                && self.terminating.is_empty()
                && self.unready.is_empty())
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        for port in self.ports.iter().chain(&self.unready) {
            if port.node_port.is_some() && !port.port.protocol.has_ports() {
                return Err(format!("{} cannot have a `node_port`", port.port));
            }
            for backend in &port.backends {
                if let Backend::Pool { name, .. } = backend
                    && !self.pools.contains_key(name)
                {
                    return Err(format!(
                        "`{backend}`: write an address and port, or add `{name}` to `pools`"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn read_pools<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<Name, Vec<IpAddr>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Pool(#[serde(deserialize_with = "lenient::parsed_list")] Vec<IpAddr>);
    let pools = BTreeMap::<Name, Pool>::deserialize(from)?.into_iter();
    Ok(pools.map(|(name, Pool(pool))| (name, pool)).collect())
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServicePort {
    pub port: Port,
    /// The number of the port, of the same protocol, that leads here from every node's address.
    #[serde(default, deserialize_with = "read_node_port")]
    pub node_port: Option<u16>,
    #[serde(default, deserialize_with = "lenient::parsed_list")]
    pub backends: Vec<Backend>,
}

impl ServicePort {
    /// The port on every node that leads here.
    pub fn on_nodes(&self) -> Option<Port> {
        Some(Port::new(self.port.protocol, self.node_port?))
    }
}

fn read_node_port<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u16>, D::Error> {
    Parsed::deserialize(from).map(|Parsed(number)| Some(number))
}

/// One backend or a pool of them, with the target port. Addresses are those that the Service's
/// cluster sees.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Backend {
    Address(SocketAddr),
    Pool { name: Name, port: u16 },
}

impl FromStr for Backend {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pool = || {
            let (name, port) = text.split_once(':')?;
            let (name, port) = (Name::from(name), port.parse().ok()?);
            name.starts_with(char::is_alphabetic)
                .then_some(Self::Pool { name, port })
        };
        let address = text.parse().ok().map(Self::Address);
        (address.or_else(pool)).ok_or("write ADDRESS:PORT, [ADDRESS]:PORT or POOL:PORT")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Pool { name, port } => write!(f, "{name}:{port}"),
        }
    }
}

crate::serde_as_text!(Backend);
