//! Parses NetworkPolicy.

use picket_model::{Cidr, Ports, Protocol};
use serde::Deserialize;
use serde_json::Value;

use super::direction::Direction;
use super::field::{self, Checked};
use super::schema::{KubeSelector, NumberOrName, PortNumber, Range, Transport};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Policy {
    pub pod_selector: KubeSelector,
    policy_types: Vec<Direction>,
    ingress: Vec<Ingress>,
    egress: Vec<Egress>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Ingress {
    from: Vec<Peer>,
    ports: Vec<PortEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Egress {
    to: Vec<Peer>,
    ports: Vec<PortEntry>,
}

/// A rule of either direction. An empty list matches everything.
pub struct Rule<'a> {
    pub peers: &'a [Peer],
    pub ports: &'a [PortEntry],
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPeer")]
pub enum Peer {
    Block(IpBlock),
    Pods {
        namespaces: Option<KubeSelector>,
        pods: Option<KubeSelector>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawPeer {
    pod_selector: Option<KubeSelector>,
    namespace_selector: Option<KubeSelector>,
    ip_block: Option<IpBlock>,
}

impl TryFrom<RawPeer> for Peer {
    type Error = &'static str;

    fn try_from(raw: RawPeer) -> Result<Self, Self::Error> {
        match (raw.ip_block, raw.namespace_selector, raw.pod_selector) {
            (None, None, None) => Err("set `podSelector`, `namespaceSelector` or `ipBlock`"),
            (Some(block), None, None) => Ok(Self::Block(block)),
            (Some(_), ..) => Err("`ipBlock` cannot share an entry with a selector"),
            (None, namespaces, pods) => Ok(Self::Pods { namespaces, pods }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawBlock")]
pub struct IpBlock {
    pub cidr: Cidr,
    pub except: Vec<Cidr>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawBlock {
    cidr: Range,
    #[serde(default)]
    except: Vec<Range>,
}

impl TryFrom<RawBlock> for IpBlock {
    type Error = String;

    fn try_from(raw: RawBlock) -> Result<Self, String> {
        let cidr = raw.cidr.0;
        let except: Vec<Cidr> = raw.except.iter().map(|range| range.0).collect();
        match except
            .iter()
            .find(|&&hole| hole == cidr || !cidr.covers(hole))
        {
            Some(hole) => Err(format!("`except` {hole} is not strictly inside {cidr}")),
            None => Ok(Self { cidr, except }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawPort")]
pub struct PortEntry(pub Ports);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct RawPort {
    #[serde(default)]
    protocol: Transport,
    port: Option<NumberOrName>,
    end_port: Option<PortNumber>,
}

impl TryFrom<RawPort> for PortEntry {
    type Error = &'static str;

    fn try_from(raw: RawPort) -> Result<Self, Self::Error> {
        let protocol = Protocol::from(raw.protocol);
        let range = |first, last| Ports::Range {
            protocol,
            first,
            last,
        };
        Ok(Self(match (raw.port, raw.end_port.map(|end| end.0)) {
            (None, None) => Ports::all(protocol),
            (Some(NumberOrName::Name(name)), None) => Ports::Named {
                protocol: Some(protocol),
                name,
            },
            (Some(NumberOrName::Number(port)), None) => range(port, port),
            (Some(NumberOrName::Number(first)), Some(last)) if first <= last => range(first, last),
            _ => return Err("`endPort` needs a numeric `port` no larger than itself"),
        }))
    }
}

pub fn ports(entries: &[PortEntry]) -> Vec<Ports> {
    match entries {
        [] => vec![Ports::Any],
        _ => entries.iter().map(|entry| entry.0.clone()).collect(),
    }
}

impl Policy {
    pub fn read(object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        field::or_default(object, "spec")
    }

    /// The replacement for an invalid policy: it isolates every pod that the policy might have
    /// selected, and allows nothing.
    pub fn closed(object: &Value) -> Self {
        Self {
            pod_selector: field::or_default(&object["spec"], "podSelector").unwrap_or_default(),
            policy_types: Direction::BOTH.into(),
            ..Self::default()
        }
    }

    pub fn isolates(&self, direction: Direction) -> bool {
        match self.policy_types.as_slice() {
            [] => direction == Direction::Ingress || !self.egress.is_empty(),
            listed => listed.contains(&direction),
        }
    }

    /// The rules of one direction. They apply only if the policy isolates in that direction.
    pub fn rules(&self, direction: Direction) -> impl Iterator<Item = Rule<'_>> {
        let (ingress, egress) = match direction {
            Direction::Ingress => (self.ingress.as_slice(), [].as_slice()),
            Direction::Egress => ([].as_slice(), self.egress.as_slice()),
        };
        let ingress = ingress.iter().map(|it| Rule {
            peers: &it.from,
            ports: &it.ports,
        });
        ingress.chain(egress.iter().map(|it: &Egress| Rule {
            peers: &it.to,
            ports: &it.ports,
        }))
    }
}
