//! Filters that select traffic by source, destination and port.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;
use std::str::FromStr;

use picket_model::{Cidr, Port, Protocol};
use serde::{Deserialize, Serialize};

use super::{Connection, ConnectionEnd};

/// Matches one end of a connection.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Socket(SocketAddr),
    Range(Cidr),
    /// `cluster`, `cluster/namespace` or `cluster/namespace/pod`.
    Path(String),
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(socket) = text.parse() {
            return Ok(Self::Socket(socket));
        }
        let head = text.split('/').next().unwrap_or_default();
        let is_numeric = head.contains('.') && head.chars().all(|c| c == '.' || c.is_ascii_digit());
        match text.parse::<Cidr>() {
            Ok(range) => Ok(Self::Range(range)),
            Err(_) if head.is_empty() || head.contains(':') || is_numeric => Err(
                "give an address, ADDRESS:PORT, a range, or cluster[/namespace[/pod]]".to_owned(),
            ),
            Err(_) => Ok(Self::Path(text.trim_end_matches('/').into())),
        }
    }
}

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(socket) => socket.fmt(f),
            Self::Range(range) => range.fmt(f),
            Self::Path(path) => path.fmt(f),
        }
    }
}

picket_model::serde_as_text!(Pattern);

impl Pattern {
    fn matches(&self, end: &ConnectionEnd) -> bool {
        match self {
            Self::Socket(socket) => socket.ip() == end.address && Some(socket.port()) == end.port,
            Self::Range(range) => range.contains(end.address),
            Self::Path(wanted) => {
                let mut path = end.path();
                wanted.split('/').all(|part| path.next() == Some(part))
            }
        }
    }
}

/// Matches the traffic that meets every condition given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub either: Option<Pattern>,
    pub from: Option<Pattern>,
    pub to: Option<Pattern>,
    pub protocol: Option<Protocol>,
    pub port: Option<Port>,
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn matches(&self, traffic: &Connection) -> bool {
        let (source, destination) = (&traffic.source, &traffic.destination);
        (self.either.iter()).all(|end| end.matches(source) || end.matches(destination))
            && self.from.iter().all(|end| end.matches(source))
            && self.to.iter().all(|end| end.matches(destination))
            && self.protocol.is_none_or(|it| Some(it) == traffic.protocol)
            && self.port.is_none_or(|port| Some(port) == traffic.port())
    }

    /// The cluster that each pattern names, if it names one.
    pub fn clusters(&self) -> impl Iterator<Item = &str> {
        let patterns = [&self.either, &self.from, &self.to].into_iter().flatten();
        patterns.filter_map(|pattern| match pattern {
            Pattern::Path(path) => path.split('/').next(),
            _ => None,
        })
    }
}
