//! The small types that many Kubernetes kinds share.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hashbrown::HashSet;
use ipnet::IpNet;
use picket_model::{Cidr, Constraint, LabelSelector, Labels, Name, Protocol};
use serde::{Deserialize, Deserializer};

/// Whether `word` is within one or two typing errors of `wanted`.
pub fn is_misspelling(word: &str, wanted: &str) -> bool {
    let slips = if wanted.len() > 6 { 2 } else { 1 };
    word.len().abs_diff(wanted.len()) <= slips
        && strsim::osa_distance(&word.to_lowercase(), &wanted.to_lowercase()) <= slips
}

/// Cuts a name that is far longer than Kubernetes allows. Rules and tags copy names many times.
pub fn clip(mut name: Name) -> Name {
    const MAX_NAME_BYTES: usize = 512;
    if name.len() > MAX_NAME_BYTES {
        name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].into();
    }
    name
}

/// For `deserialize_with`: a mapping of text to text.
pub fn labels<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    BTreeMap::<Name, Name>::deserialize(from).map(Labels::from_iter)
}

/// `matchLabels` and `matchExpressions`. Read strictly: a misspelt one would match everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "RawSelector")]
pub struct KubeSelector(pub LabelSelector);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RawSelector {
    match_labels: BTreeMap<Name, Name>,
    match_expressions: Vec<Expression>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: Name,
    operator: Operator,
    #[serde(default)]
    values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl TryFrom<RawSelector> for KubeSelector {
    type Error = String;

    fn try_from(raw: RawSelector) -> Result<Self, String> {
        let exact = raw.match_labels.into_iter();
        let mut all: BTreeMap<_, _> = exact.map(|(k, v)| (k, Constraint::one_of([v]))).collect();
        for expression in raw.match_expressions {
            let (key, operator) = (expression.key, expression.operator);
            let constraint = all.entry(key.clone()).or_default();
            match (operator, expression.values.as_slice()) {
                (Operator::In | Operator::NotIn, []) => {
                    return Err(format!("`{key}`: {operator:?} needs at least one value"));
                }
                (Operator::In, values) => {
                    // Repeated values would make each further `In` on this key cost the whole list.
                    let mut seen = HashSet::new();
                    let values = values.iter().filter(|value| seen.insert(*value)).cloned();
                    constraint.require_one_of(&values.collect::<Vec<_>>());
                }
                (Operator::NotIn, values) => constraint.require_none_of(values),
                (Operator::Exists, []) => constraint.require_exists(true),
                (Operator::DoesNotExist, []) => constraint.require_exists(false),
                _ => return Err(format!("`{key}`: {operator:?} takes no values")),
            }
        }
        Ok(Self(all.into_iter().collect()))
    }
}

/// Parses an address as the API server does, which reads octets with leading zeros as decimal.
pub fn address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let padded = || {
        let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
        <[u8; 4]>::try_from(octets?).ok().map(IpAddr::from)
    };
    text.parse().ok().or_else(padded).map(|a| a.to_canonical())
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct Address(pub IpAddr);

impl TryFrom<Name> for Address {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let parsed = address(&text).map(Self);
        parsed.ok_or_else(|| format!("`{text}` is not an IP address"))
    }
}

/// A range parsed as the API server does, which drops the host bits.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct Range(pub Cidr);

impl TryFrom<Name> for Range {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(first, length)| {
            IpNet::new(address(first)?, length.trim().parse().ok()?).ok()
        });
        let range = parsed.map(|net| Self(net.into()));
        range.ok_or_else(|| format!("`{text}` is not a range such as 10.1.0.0/16"))
    }
}

/// A range, or a single address.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct Net(pub Cidr);

impl TryFrom<Name> for Net {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        match text.contains('/') {
            true => Range::try_from(text).map(|range| Self(range.0)),
            false => Address::try_from(text).map(|address| Self(address.0.into())),
        }
    }
}

/// All of IPv4, and all of IPv6.
pub fn all_addresses() -> [Cidr; 2] {
    let firsts: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    firsts.map(|first| IpNet::new_assert(first, 0).into())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl From<Transport> for Protocol {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Tcp => Self::TCP,
            Transport::Udp => Self::UDP,
            Transport::Sctp => Self::SCTP,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct PortNumber(pub u16);

impl TryFrom<i64> for PortNumber {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let port = u16::try_from(number).ok().filter(|port| *port > 0);
        port.map(Self)
            .ok_or_else(|| format!("{number} is not a port from 1 to 65535"))
    }
}

/// A container's name for a port. It cannot contain `:`, so it never collides with the port names
/// that the export generates.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct PortName(pub Name);

impl TryFrom<Name> for PortName {
    type Error = String;

    fn try_from(name: Name) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match plain && name.contains(char::is_alphabetic) {
            true => Ok(Self(name)),
            false => Err(format!("`{name}` is neither a port nor a port's name")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub enum NumberOrName {
    Number(u16),
    Name(Name),
}

impl TryFrom<Name> for NumberOrName {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        match text.trim().parse::<i64>() {
            Ok(number) => PortNumber::try_from(number).map(|port| Self::Number(port.0)),
            Err(_) => PortName::try_from(text).map(|name| Self::Name(name.0)),
        }
    }
}
