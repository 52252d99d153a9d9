//! An END as the user types it: what a block cuts off, a filter selects, or a question is about.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use picket_model::text::Plain;
use picket_model::{Cidr, Name};

/// Above the longest cluster, namespace, kind and name together.
const MAX_PATH_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    /// Addresses in one cluster, or anywhere.
    Range(Option<Name>, Cidr),
    /// Everything that has this name: `CLUSTER`, `CLUSTER/NAMESPACE`, `CLUSTER/NODE`,
    /// `CLUSTER/NAMESPACE/NAME` or `CLUSTER/NAMESPACE/KIND/NAME`.
    Path(Name),
}

/// The cluster, the namespace or node, and the rest. Missing parts are empty.
pub(crate) fn split_path(path: &str) -> [&str; 3] {
    let mut parts = path.splitn(3, '/');
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

fn is_address_like(text: &str) -> bool {
    let head = text.split('/').next().unwrap_or_default();
    head.contains(':') || head.contains('.') && head.chars().all(|c| c == '.' || c.is_ascii_digit())
}

fn parse_range(text: &str) -> Result<Cidr, String> {
    let bracketed = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    match bracketed.unwrap_or(text).parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().into()),
        Err(_) => text.parse(),
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        if text.len() > MAX_PATH_BYTES || text.split('/').any(str::is_empty) {
            return Err("write an address, a range, or CLUSTER[/NAMESPACE[/NAME]]".into());
        }
        Ok(match text.split_once('/') {
            _ if is_address_like(text) => Self::Range(None, parse_range(text)?),
            Some((cluster, rest)) if is_address_like(rest) => {
                Self::Range(Some(cluster.into()), parse_range(rest)?)
            }
            _ => Self::Path(text.into()),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Range(cluster, range) => {
                cluster.iter().try_for_each(|it| write!(f, "{it}/"))?;
                match range.first() == range.last() {
                    true => range.first().fmt(f),
                    false => range.fmt(f),
                }
            }
        }
    }
}

impl Target {
    /// Its text, safe for a terminal.
    pub fn plain(&self) -> impl fmt::Display {
        Plain(self.to_string())
    }
}

picket_model::serde_as_text!(Target);
