//! The draft `Policy`: pairs of service accounts that are allowed or denied, on every port.

use picket_model::{Action, Document, Name};
use serde::Deserialize;

use super::identity::{self, ACCOUNT};
use super::{ANY, DENIALS, GRANTS, Mesh};
use crate::NoticeKind;
use crate::dialects::{Traffic, anyone};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pairs {
    allow: Vec<Pair>,
    deny: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Pair {
    source: Account,
    destination: Account,
}

/// `account` or `namespace/account`, where the account may be `*`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Name")]
struct Account {
    namespace: Option<Name>,
    name: Name,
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
    /// Denies all that an invalid policy could have denied in its namespace.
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

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    let site = mesh.site;
    for policy in site.inventory.pairs.iter() {
        let (origin, own) = (&site.origin(&policy.key), &policy.key.namespace);
        let lists = [
            (&policy.spec.allow, GRANTS, Action::Allow),
            (&policy.spec.deny, DENIALS, Action::Deny),
        ];
        for (pairs, tier, action) in lists {
            for (
                at,
                Pair {
                    source,
                    destination,
                },
            ) in pairs.iter().enumerate()
            {
                let name = format!("{action}[{at}]");
                if destination
                    .namespace
                    .as_ref()
                    .is_some_and(|namespace| namespace != own)
                {
                    let message = format!("{name}: its destination is in another namespace");
                    NoticeKind::NoEffect.report(out, origin, message);
                    continue;
                }
                let from = match (&source.namespace, source.name.as_str()) {
                    (None, ANY) => anyone(),
                    (namespace, name) => {
                        let namespace = namespace.as_ref().unwrap_or(own);
                        site.peers(&identity::from_namespace(
                            identity::pods(ACCOUNT, name),
                            namespace,
                        ))
                    }
                };
                let to = site.subject(&identity::pods(ACCOUNT, &destination.name).within(own));
                mesh.slot(tier, origin)
                    .rule(out, name, action, Traffic::all_ports(from, vec![to]));
            }
        }
    }
}
