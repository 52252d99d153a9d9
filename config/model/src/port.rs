//! Protocols, ports, and the sets of them that rules name.

use std::fmt;
use std::str::FromStr;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lenient::{self, Form, Scalar};
use crate::{Map, Name};

/// An IP protocol number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Protocol(pub u8);

impl Protocol {
    pub const ICMP: Self = Self(1);
    pub const TCP: Self = Self(6);
    pub const UDP: Self = Self(17);
    pub const ESP: Self = Self(50);
    pub const ICMPV6: Self = Self(58);
    pub const SCTP: Self = Self(132);

    const NAMES: [(Self, &str); 7] = [
        (Self::TCP, "tcp"),
        (Self::UDP, "udp"),
        (Self::SCTP, "sctp"),
        (Self::ICMP, "icmp"),
        (Self::ICMPV6, "icmpv6"),
        (Self(47), "gre"),
        (Self::ESP, "esp"),
    ];

    pub fn has_ports(self) -> bool {
        matches!(self, Self::TCP | Self::UDP | Self::SCTP)
    }

    pub fn is_icmp(self) -> bool {
        matches!(self, Self::ICMP | Self::ICMPV6)
    }

    /// The highest [`Port::number`] that this protocol can carry.
    pub fn last_number(self) -> u16 {
        match self {
            _ if self.has_ports() => u16::MAX,
            _ if self.is_icmp() => u8::MAX.into(),
            _ => 0,
        }
    }

    fn parse_number(self, text: &str) -> Result<u16, String> {
        let last = self.last_number();
        let number = text.trim().parse().ok().filter(|number| *number <= last);
        number.ok_or_else(|| match self {
            _ if self.has_ports() => format!("a port is a number from 0 to {last}"),
            _ if self.is_icmp() => format!("an ICMP type is a number from 0 to {last}"),
            _ => format!("{self} has no ports"),
        })
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let named = Self::NAMES.iter().find(|(_, name)| *name == text);
        let numbered = || text.strip_prefix("ip-")?.parse().ok().map(Self);
        let found = named.map(|(protocol, _)| *protocol).or_else(numbered);
        found.ok_or_else(|| {
            "start with a protocol, as in tcp/443, udp/53, sctp/9000, icmp, icmpv6 or ip-89".into()
        })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(protocol, _)| protocol == self) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "ip-{}", self.0),
        }
    }
}

crate::serde_as_text!(Protocol);

/// The protocol and destination port of a connection, such as `tcp/443`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub protocol: Protocol,
    /// The destination port, the ICMP type, or zero for a protocol that has neither.
    pub number: u16,
}

impl Port {
    pub const fn new(protocol: Protocol, number: u16) -> Self {
        Self { protocol, number }
    }
}

/// `icmp` or `icmpv6` without a type means an echo request.
impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (protocol, number) = split(text);
        let protocol: Protocol = protocol.parse()?;
        let number = match (number, protocol) {
            (Some(number), _) => protocol.parse_number(number)?,
            (None, Protocol::ICMP) => 8,
            (None, Protocol::ICMPV6) => 128,
            (None, _) if protocol.has_ports() => {
                return Err(format!("add a port, as in {protocol}/443"));
            }
            (None, _) => 0,
        };
        Ok(Self { protocol, number })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol.last_number() {
            0 => self.protocol.fmt(f),
            _ => write!(f, "{}/{}", self.protocol, self.number),
        }
    }
}

crate::serde_as_text!(Port);

fn split(text: &str) -> (&str, Option<&str>) {
    match text.split_once('/') {
        Some((protocol, rest)) => (protocol.trim(), Some(rest.trim())),
        None => (text.trim(), None),
    }
}

/// An endpoint's named ports. One name may map to several ports.
pub type NamedPorts = Map<Vec<Port>>;

impl<'de> Deserialize<'de> for NamedPorts {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Several(#[serde(deserialize_with = "lenient::list")] Vec<Port>);
        Self::read(from, |Several(ports)| ports)
    }
}

/// One entry of a rule's `ports`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ports {
    /// Every IP protocol.
    Any,
    /// Both bounds are included.
    Range {
        protocol: Protocol,
        first: u16,
        last: u16,
    },
    /// The destination's port named `name`. Without a protocol, the name matches in every protocol.
    Named {
        protocol: Option<Protocol>,
        name: Name,
    },
}

impl Ports {
    /// Every port of one protocol.
    pub fn all(protocol: Protocol) -> Self {
        Self::Range {
            protocol,
            first: 0,
            last: protocol.last_number(),
        }
    }

    /// Whether this entry matches `port` on a destination whose named ports are `names`.
    pub fn contains(&self, port: Port, names: &NamedPorts) -> bool {
        match self {
            Self::Any => true,
            Self::Range {
                protocol,
                first,
                last,
            } => *protocol == port.protocol && (*first..=*last).contains(&port.number),
            Self::Named { protocol, name } => {
                protocol.is_none_or(|protocol| protocol == port.protocol)
                    && names.get(name).is_some_and(|ports| ports.contains(&port))
            }
        }
    }
}

impl From<Port> for Ports {
    fn from(port: Port) -> Self {
        Self::Range {
            protocol: port.protocol,
            first: port.number,
            last: port.number,
        }
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (protocol, rest) = split(text);
        let is_name = |rest: &&str| rest.contains(char::is_alphabetic);
        let named = |protocol, name: &str| Self::Named {
            protocol,
            name: name.into(),
        };
        if protocol.eq_ignore_ascii_case("any") {
            return match rest {
                None => Ok(Self::Any),
                Some(name) if is_name(&name) => Ok(named(None, name)),
                Some(_) => Err("a port number needs its protocol, as in tcp/443".into()),
            };
        }
        let protocol: Protocol = protocol.parse()?;
        let Some(rest) = rest else {
            return Ok(Self::all(protocol));
        };
        if protocol.has_ports() && is_name(&rest) {
            return Ok(named(Some(protocol), rest));
        }
        let (first, last) = rest.split_once('-').unwrap_or((rest, rest));
        let (first, last) = (protocol.parse_number(first)?, protocol.parse_number(last)?);
        if first > last {
            return Err("the range ends before it starts".into());
        }
        Ok(Self::Range {
            protocol,
            first,
            last,
        })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Named { protocol, name } => match protocol {
                Some(protocol) => write!(f, "{protocol}/{name}"),
                None => write!(f, "any/{name}"),
            },
            &Self::Range {
                protocol,
                first,
                last,
            } => match () {
                () if *self == Self::all(protocol) => protocol.fmt(f),
                () if first == last => write!(f, "{protocol}/{first}"),
                () => write!(f, "{protocol}/{first}-{last}"),
            },
        }
    }
}

impl Serialize for Ports {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Ports {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Long {
            protocol: Name,
            port: Option<Scalar>,
        }
        let text = match Form::<IgnoredAny, Long>::deserialize(from)? {
            Form::Scalar(text) => text.into_string(),
            Form::Table(Long { protocol, port }) => match port {
                Some(Scalar(port)) => format!("{protocol}/{port}"),
                None => protocol.into_string(),
            },
            Form::List(_) => return Err(D::Error::custom("remove the inner brackets")),
        };
        let parsed = text.parse();
        parsed.map_err(|error| D::Error::custom(format_args!("`{text}`: {error}")))
    }
}
