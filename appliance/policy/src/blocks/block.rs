//! One block. The field names are its JSON keys.

use std::fmt;

use picket_model::text::Plain;
use picket_model::{Name, NamedPorts, Port, Ports, Timestamp};
use serde::{Deserialize, Serialize};

use crate::target::Target;

/// A block never changes. Its id is random, so that boxes need not agree on one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub id: Name,
    pub end: Target,
    #[serde(flatten)]
    pub terms: BlockTerms,
}

impl Block {
    const ID_DIGITS: usize = 12;

    pub(super) fn id_from(random: u64) -> Name {
        format!("{random:016x}")[..Self::ID_DIGITS].into()
    }

    pub fn is_id(text: &str) -> bool {
        text.len() == Self::ID_DIGITS && text.bytes().all(|it| it.is_ascii_hexdigit())
    }
}

/// What the blocks that one command set have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlockTerms {
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    /// The servers' ports. If there are none, all traffic is blocked.
    pub ports: Vec<Ports>,
    pub reason: Option<String>,
    pub user: Name,
    /// The user who became `user` through sudo.
    pub sudo_user: Option<Name>,
    /// Whether it was sent to every box of the fleet.
    pub fleet: bool,
}

impl BlockTerms {
    pub(super) fn has_port(&self, port: Port) -> bool {
        let contains = |ports: &Ports| ports.contains(port, &NamedPorts::default());
        self.ports.is_empty() || self.ports.iter().any(contains)
    }

    pub(super) fn end_time(&self) -> Timestamp {
        self.expires.unwrap_or(Timestamp(u64::MAX))
    }

    pub fn port_list(&self) -> String {
        Vec::from_iter(self.ports.iter().map(Ports::to_string)).join(",")
    }

    /// The person who set it, as far as that is known.
    pub fn author(&self) -> &Name {
        self.sudo_user.as_ref().unwrap_or(&self.user)
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = &self.terms;
        write!(f, "{} {}", Plain(&self.id), self.end.plain())?;
        if !terms.ports.is_empty() {
            write!(f, " on {}", Plain(terms.port_list()))?;
        }
        write!(f, ", set by {}", Plain(terms.author()))?;
        if terms.sudo_user.is_some() {
            write!(f, " (as {})", Plain(&terms.user))?;
        }
        if terms.fleet {
            f.write_str(" for the fleet")?;
        }
        write!(f, " at {}", terms.created)?;
        (terms.expires.iter()).try_for_each(|time| write!(f, ", until {time}"))?;
        (terms.reason.iter()).try_for_each(|reason| write!(f, ": {}", Plain(reason)))
    }
}
