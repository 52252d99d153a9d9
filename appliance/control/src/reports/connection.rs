//! The two ends of a connection, with their cluster, namespace and pod.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};

use picket_engine::{Packet, Record};
use picket_model::text::Plain;
use picket_model::{Kind, Name, Port, Protocol};
use picket_policy::{EndNames, Side, Snapshot};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionEnd {
    /// The address on the wire, with no remapping undone.
    pub address: IpAddr,
    /// Only if `address` is a remapped one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub real_address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Name>,
    /// The pod's controller, such as `Deployment/web`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Name>,
}

impl ConnectionEnd {
    /// A nonzero `token` identifies the pod or node that had the address when the flow opened. A
    /// later owner of the address is then not named.
    fn new(
        socket: SocketAddr,
        has_port: bool,
        side: Side,
        token: u32,
        snapshot: &Snapshot,
    ) -> Self {
        let location = snapshot.locate(socket.ip(), side);
        let endpoint = snapshot.endpoint(&location);
        let endpoint = endpoint.filter(|_| token == 0 || token == location.token());
        let service = snapshot.service(&location);
        let name_of = |kind| endpoint.filter(|e| e.kind == kind).map(|e| e.name.clone());
        let namespace = (endpoint.map(|e| &e.namespace)).or(service.map(|s| &s.namespace));
        Self {
            address: socket.ip(),
            real_address: Some(location.address()).filter(|it| *it != socket.ip()),
            port: has_port.then_some(socket.port()),
            cluster: location
                .cluster()
                .map(|id| snapshot.cluster_name(id).clone()),
            namespace: namespace.filter(|name| !name.is_empty()).cloned(),
            pod: name_of(Kind::Pod),
            workload: endpoint.and_then(|it| it.workload.clone()),
            node: name_of(Kind::Node),
            service: service.map(|service| service.name.clone()),
        }
    }

    pub fn names(&self) -> EndNames<'_> {
        EndNames {
            address: Some(self.address),
            real_address: self.real_address,
            port: self.port,
            cluster: self.cluster.as_deref(),
            namespace: self.namespace.as_deref(),
            pod: self.pod.as_deref(),
            node: self.node.as_deref(),
            workload: self.workload.as_deref(),
            service: self.service.as_deref(),
        }
    }

    /// As much as is known of `cluster/namespace/name`.
    pub fn path(&self) -> impl Iterator<Item = &str> {
        let location = [&self.cluster, &self.namespace, &self.pod, &self.node];
        let service = self.service.iter().flat_map(|name| ["Service", name]);
        location
            .into_iter()
            .flatten()
            .map(Name::as_str)
            .chain(service)
    }
}

impl Display for ConnectionEnd {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => write!(f, "{}", SocketAddr::new(self.address, port))?,
            None => write!(f, "{}", self.address)?,
        }
        match self.path().collect::<Vec<_>>().join("/").as_str() {
            "" => Ok(()),
            path => write!(f, " ({})", Plain(path)),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    /// `None` for a fragment that has no transport header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icmp_type: Option<u16>,
    pub source: ConnectionEnd,
    pub destination: ConnectionEnd,
}

impl Connection {
    pub fn of_flow(flow: &Record, snapshot: &Snapshot) -> Self {
        let sockets = [flow.source(), flow.destination()];
        let port = Some(flow.port());
        Self::new(sockets, port, flow.sides(), flow.tokens(), snapshot)
    }

    pub fn of_packet(packet: &Packet, sides: [Side; 2], snapshot: &Snapshot) -> Self {
        let sockets = [packet.source(), packet.destination()];
        Self::new(sockets, packet.port(), sides, [0, 0], snapshot)
    }

    fn new(
        sockets: [SocketAddr; 2],
        port: Option<Port>,
        sides: [Side; 2],
        tokens: [u32; 2],
        snapshot: &Snapshot,
    ) -> Self {
        let has_ports = port.is_some_and(|port| port.protocol.has_ports());
        let [source, destination] = [0, 1].map(|end| {
            ConnectionEnd::new(sockets[end], has_ports, sides[end], tokens[end], snapshot)
        });
        let icmp = port.filter(|port| port.protocol.is_icmp());
        Self {
            protocol: port.map(|port| port.protocol),
            icmp_type: icmp.map(|port| port.number),
            source,
            destination,
        }
    }

    /// The protocol and destination port, or ICMP type, that rules match on.
    pub fn port(&self) -> Option<Port> {
        let number = self.destination.port.or(self.icmp_type).unwrap_or(0);
        Some(Port::new(self.protocol?, number))
    }
}

impl Display for Connection {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.port() {
            Some(port) if port.protocol.has_ports() => write!(f, "{}", port.protocol)?,
            Some(port) => write!(f, "{port}")?,
            None => f.write_str("fragment")?,
        }
        write!(f, " {} > {}", self.source, self.destination)
    }
}
