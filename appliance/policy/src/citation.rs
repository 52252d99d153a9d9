//! Names a rule, an isolation or a stage's default in a report.

use std::fmt;

use picket_model::text::Plain;
use picket_model::{Action, AllowOrDeny, Name};

use serde::{Deserialize, Serialize};

use crate::{Decider, RuleId, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Citation {
    pub kind: CitationKind,
    pub action: Action,
    /// The object it came from. A default has none.
    pub origin: Option<Name>,
    /// Which of the object's rules it is.
    pub name: Option<Name>,
    pub stage: Name,
    pub tier: Option<Name>,
}

picket_model::keywords! {
    pub enum CitationKind {
        Rule = "rule",
        Isolation = "isolation",
        Default = "default",
    }
}

impl Citation {
    /// Cites an id that `snapshot` returned.
    pub fn of(snapshot: &Snapshot, id: RuleId) -> Self {
        let decider = snapshot.decider(id);
        decider.expect("a snapshot knows its own ids").into()
    }
}

impl From<Decider<'_>> for Citation {
    fn from(decider: Decider) -> Self {
        let given = |name: &Name| Some(name.clone()).filter(|name| !name.is_empty());
        match decider {
            Decider::Rule(rule) => Self {
                kind: CitationKind::Rule,
                action: rule.action,
                origin: given(&rule.origin),
                name: given(&rule.name),
                stage: rule.stage.clone(),
                tier: given(&rule.tier),
            },
            Decider::Isolation(isolation) => Self {
                kind: CitationKind::Isolation,
                action: Action::Deny,
                origin: given(&isolation.origin),
                name: None,
                stage: isolation.stage.clone(),
                tier: given(&isolation.tier),
            },
            Decider::Default(stage) => Self {
                kind: CitationKind::Default,
                action: match stage.default {
                    AllowOrDeny::Allow => Action::Allow,
                    AllowOrDeny::Deny => Action::Deny,
                },
                origin: None,
                name: None,
                stage: stage.name.clone(),
                tier: None,
            },
        }
    }
}

/// A noun phrase, to follow "denied by".
impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = Plain(self.origin.as_deref().unwrap_or("an unnamed object"));
        match (self.kind, &self.name) {
            (CitationKind::Rule, Some(name)) => write!(f, "{origin}, rule {}", Plain(name)),
            (CitationKind::Rule, None) => write!(f, "{origin}"),
            (CitationKind::Isolation, _) => write!(f, "the isolation of {origin}"),
            (CitationKind::Default, _) if self.action == Action::Allow => f.write_str("default"),
            (CitationKind::Default, _) => write!(f, "the default of stage {}", Plain(&self.stage)),
        }
    }
}
