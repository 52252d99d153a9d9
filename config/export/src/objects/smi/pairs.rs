//! Parses the draft `Policy`, which lists pairs of service accounts.

use picket_model::Name;
use serde::Deserialize;

use super::identity::ANY;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pairs {
    pub allow: Vec<Pair>,
    pub deny: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    pub source: Account,
    pub destination: Account,
}

/// `account` or `namespace/account`, where the account may be `*`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
pub struct Account {
    pub namespace: Option<Name>,
    pub name: Name,
}

impl TryFrom<Name> for Account {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let (namespace, name) = match text.split_once('/') {
            Some((namespace, name)) => (Some(namespace), name),
            None => (None, text.as_str()),
        };
        let is_plain = |part: &str| !part.is_empty() && !part.contains(['/', '*']);
        if !(namespace.is_none_or(is_plain) && (is_plain(name) || name == ANY)) {
            return Err(format!(
                "`{text}`: write `account`, `namespace/account` or \"*\""
            ));
        }
        Ok(Self {
            namespace: namespace.map(Into::into),
            name: name.into(),
        })
    }
}

impl Pairs {
    /// The replacement for an invalid policy: it denies all traffic to the policy's namespace.
    pub fn closed() -> Self {
        let any = || Account {
            namespace: None,
            name: ANY.into(),
        };
        let (source, destination) = (any(), any());
        Self {
            allow: Vec::new(),
            deny: vec![Pair {
                source,
                destination,
            }],
        }
    }
}
