//! What policy says of a connection, and why.

use picket_model::{Action, AllowOrDeny, Isolation, Rule, Stage};

/// Names a rule, an isolation or a stage's default.
///
/// An entry keeps its id while its file and the declared stages stay the same. The id of a removed
/// entry may come back as another's, so ask the snapshot that gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub u32);

/// What a [`RuleId`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decider<'a> {
    Rule(&'a Rule),
    Isolation(&'a Isolation),
    Default(&'a Stage),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FinalAction {
    Allow,
    Deny,
    /// Deny, and tell the sender.
    Reject,
}

impl FinalAction {
    /// The ruling of an action that decides its stage.
    pub(crate) fn of(action: Action) -> Option<Self> {
        match action {
            Action::Allow => Some(Self::Allow),
            Action::Deny => Some(Self::Deny),
            Action::Reject => Some(Self::Reject),
            Action::Pass => None,
        }
    }
}

impl From<AllowOrDeny> for FinalAction {
    fn from(verdict: AllowOrDeny) -> Self {
        match verdict {
            AllowOrDeny::Allow => Self::Allow,
            AllowOrDeny::Deny => Self::Deny,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    /// What decided the first stage that denies. If all allow, the last rule that did, or without
    /// one the last stage's default.
    Rule(RuleId),
    UnknownPod,
    Ambiguous,
    /// The service has no backend for this port and address family, or one that is itself a service.
    NoBackends,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub ruling: FinalAction,
    pub cause: Cause,
}

impl Decision {
    pub fn is_allowed(self) -> bool {
        self.ruling == FinalAction::Allow
    }

    pub fn rule(self) -> Option<RuleId> {
        match self.cause {
            Cause::Rule(id) => Some(id),
            _ => None,
        }
    }

    pub(crate) fn by(rule: RuleId, ruling: FinalAction) -> Self {
        let cause = Cause::Rule(rule);
        Self { ruling, cause }
    }

    pub(crate) fn denied(cause: Cause) -> Self {
        let ruling = FinalAction::Deny;
        Self { ruling, cause }
    }
}
