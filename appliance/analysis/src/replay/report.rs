//! One packet's verdict, as a line of text or of JSON.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use picket_engine::{DeniedRequest, DropReason, ForwardReason, Verdict};
use picket_model::text::Plain;
use picket_model::{Port, Protocol};
use picket_policy::{Citation, Connection, Side};
use serde::Serialize;

use super::replayer::PacketResult;

#[derive(Serialize)]
pub struct Report {
    packet: u64,
    verdict: &'static str,
    reason: &'static str,
    #[serde(skip)]
    meaning: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<Citation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<DeniedRequest>,
    /// The audited border rules that would have denied the flow that it opens.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    audits: Vec<Citation>,
    #[serde(flatten)]
    traffic: Option<Traffic>,
}

#[derive(Serialize)]
struct Traffic {
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<Protocol>,
    source: Endpoint,
    destination: Endpoint,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tunnelled: bool,
}

#[derive(Serialize)]
struct Endpoint {
    address: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    /// The name of its pod or node.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

impl Report {
    pub fn new(result: &PacketResult) -> Self {
        let snapshot = &*result.snapshot;
        let traffic = result.packet.map(|packet| {
            let protocol = packet.port().map(|Port { protocol, .. }| protocol);
            let endpoint = |socket: SocketAddr, side: Side| Endpoint {
                address: socket.ip(),
                port: protocol
                    .is_some_and(Protocol::has_ports)
                    .then_some(socket.port()),
                name: (snapshot.endpoint(&snapshot.locate(socket.ip(), side)))
                    .map(|found| found.identity().to_string()),
            };
            Traffic {
                protocol,
                source: endpoint(packet.source(), result.sides[0]),
                destination: endpoint(packet.destination(), result.sides[1]),
                tunnelled: packet.is_tunnelled(),
            }
        });
        let verdict = result.frame.verdict;
        Self {
            packet: result.record.number,
            verdict: if verdict.forwards() {
                "forward"
            } else {
                "drop"
            },
            reason: verdict.reason(),
            meaning: verdict.meaning(),
            rule: result.frame.rule.map(|rule| Citation::of(snapshot, rule)),
            request: result.request.as_deref().cloned(),
            audits: audits(result).unwrap_or_default(),
            traffic,
        }
    }

    /// The reason in words, with the rule if there is one.
    pub fn why(&self) -> String {
        let is_encrypted = self.reason == DropReason::EncryptedHttp.as_str();
        let why = match &self.rule {
            Some(rule) if !is_encrypted => format!("{}: by {rule}", self.reason),
            _ if self.verdict == "drop" => format!("{}: {}", self.reason, self.meaning),
            _ => self.reason.into(),
        };
        match &self.request {
            Some(request) => format!("{request}  {why}"),
            None => why,
        }
    }
}

fn audits(result: &PacketResult) -> Option<Vec<Citation>> {
    let (snapshot, opens) = (&result.snapshot, Verdict::Forward(ForwardReason::New));
    let packet = (result.packet)
        .filter(|_| result.frame.verdict == opens && snapshot.has_limits_or_audits())?;
    let matches = snapshot.border_matches(&Connection {
        source: snapshot.locate(packet.source().ip(), result.sides[0]),
        destination: snapshot.locate(packet.destination().ip(), result.sides[1]),
        port: packet.port()?,
    });
    Some(
        matches
            .audits
            .iter()
            .map(|&id| Citation::of(snapshot, id))
            .collect(),
    )
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>6} {:<7} ", self.packet, self.verdict)?;
        if let Some(Traffic {
            protocol,
            source,
            destination,
            ..
        }) = &self.traffic
        {
            match protocol {
                Some(protocol) => write!(f, "{protocol} {source} > {destination}  ")?,
                None => write!(f, "fragment {source} > {destination}  ")?,
            }
        }
        f.write_str(&self.why())?;
        (self.audits.iter()).try_for_each(|rule| write!(f, "; would be denied by {rule}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).fmt(f)?,
            None => self.address.fmt(f)?,
        }
        self.name
            .iter()
            .try_for_each(|name| write!(f, " ({})", Plain(name)))
    }
}
