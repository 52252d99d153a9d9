//! The decision on a connection, and its cause.

use picket_model::{Action, AllowOrDeny, Isolation, Rule, Stage};

/// Identifies a rule, an isolation or a stage's default.
///
/// An entry keeps its id while its file and the declared stages are unchanged. The id of a removed
/// entry may be reused, so resolve an id with the snapshot that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuleId(pub u32);

/// The policy entry that a [`RuleId`] identifies.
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
    /// Deny, and send a TCP reset or an ICMP error.
    Reject,
    /// Open the connection, and judge each of its requests with
    /// [`Snapshot::judge_request`](crate::Snapshot::judge_request).
    Inspect,
}

impl FinalAction {
    /// Converts an action that decides its stage. `pass` does not.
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
    /// The entry that decided the first denying stage. If every stage allows, the last rule that
    /// allowed, or the last stage's default if no rule did.
    Rule(RuleId),
    UnknownPod,
    Ambiguous,
    /// The Service has no backend for this port and address family, or one that is itself a Service.
    NoBackends,
    /// The Service has too many kinds of backend, or its address too many ports, to be judged.
    ServiceLimit,
    /// TLS hides the HTTP that rules test, and they do not have `encrypted_http = "allow"`. The entry
    /// is the one that denies as a result.
    EncryptedHttp(RuleId),
    /// The request's path has a dot segment, a backslash, a NUL or a `#`.
    AmbiguousPath,
    /// Matching conditions on requests took too many steps.
    RequestLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    pub action: FinalAction,
    pub cause: Cause,
}

impl Decision {
    /// Whether everything that it covers may pass, without inspection.
    pub fn is_allowed(self) -> bool {
        self.action == FinalAction::Allow
    }

    pub fn is_inspected(self) -> bool {
        self.action == FinalAction::Inspect
    }

    /// Whether the connection may open, inspected or not.
    pub fn opens(self) -> bool {
        self.is_allowed() || self.is_inspected()
    }

    pub fn rule(self) -> Option<RuleId> {
        match self.cause {
            Cause::Rule(id) | Cause::EncryptedHttp(id) => Some(id),
            _ => None,
        }
    }

    pub(crate) fn by(rule: RuleId, action: FinalAction) -> Self {
        let cause = Cause::Rule(rule);
        Self { action, cause }
    }

    pub(crate) fn denied(cause: Cause) -> Self {
        let action = FinalAction::Deny;
        Self { action, cause }
    }
}
