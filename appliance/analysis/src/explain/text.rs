//! The terminal form of an answer.

use std::fmt::{self, Display, Formatter};

use picket_model::text::Plain;
use picket_model::{Action, AllowOrDeny};
use picket_policy::{Citation, CitationKind};

use super::answer::{
    Answer, Backend, CitedDecision, Miss, NearMiss, Outcome, Party, PartyKind, Reason, StageAnswer,
};

/// A phrase that starts with "allowed", "denied" or "rejected".
impl Display for CitedDecision {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.verdict, &self.rule) {
            (_, Some(rule)) if rule.action == Action::Reject => "rejected",
            (AllowOrDeny::Allow, _) => "allowed",
            (AllowOrDeny::Deny, _) => "denied",
        })?;
        if let Some(rule) = &self.rule {
            write!(f, " by {rule}")?;
        }
        f.write_str(match self.reason {
            Reason::Rule => "",
            Reason::DependsOnRequest => " only for some requests",
            Reason::Blocked => " by a block",
            Reason::UnknownPod => " since an address is in a pod range or Service range, but no known pod or Service has it",
            Reason::Ambiguous => " since an address belongs to more than one endpoint",
            Reason::NoBackends => " since the Service has no backend for this port and family",
            Reason::ServiceLimit => " since the Service has more kinds of backend or ports than the limit",
            Reason::EncryptedHttp => " since TLS hides the request, and `encrypted_http = \"allow\"` is not set",
            Reason::AmbiguousPath => " since the path has a dot segment, a backslash, a NUL or a `#`",
            Reason::RequestLimit => " since matching the conditions on requests takes more steps than the limit",
            Reason::StaleCluster => " since the state of a cluster at one end is older than its max_stale",
            Reason::NoCommonFamily => " since the two have no address family in common",
            Reason::SamePod => " since a pod can always reach itself",
            Reason::OwnNode => " since a pod can always be reached from its own node",
        })
    }
}

impl Display for Party {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let address = self.address;
        let cluster = Plain(self.cluster.as_deref().unwrap_or_default());
        match (&self.name, self.kind, &self.owner) {
            (Some(name), kind, _) if address.is_unspecified() => {
                write!(f, "{} ({kind})", Plain(name))
            }
            (Some(name), kind, None) => write!(f, "{} ({kind}, {address})", Plain(name)),
            (Some(name), kind, Some(owner)) => {
                let (name, owner) = (Plain(name), Plain(owner));
                write!(f, "{name} ({kind} owned by {owner}, {address})")
            }
            (None, PartyKind::Outside, _) => write!(f, "{address} (in no cluster)"),
            (None, PartyKind::Ambiguous, _) => write!(f, "{address} (ambiguous)"),
            (None, PartyKind::UnknownPod, _) => write!(f, "{address} (unknown pod in {cluster})"),
            (None, PartyKind::UnknownService, _) => {
                write!(f, "{address} (unknown Service in {cluster})")
            }
            (None, ..) => write!(f, "{address} (in {cluster})"),
        }
    }
}

impl Answer {
    /// The answer on one line.
    pub fn summary(&self) -> String {
        let (source, destination) = (&self.source, &self.destination);
        let request = self.request.as_ref().map(|it| format!(" ({it})"));
        let (port, request) = (self.port, request.unwrap_or_default());
        let mut line = format!(
            "{source} -> {destination} {port}{request}: {}",
            self.decision()
        );
        if let Some(block) = &self.block {
            line += &format!(" ({block})");
        }
        if let Some(other) = &self.other_family {
            line += &format!("; over {} {}", other.family.title(), other.decision);
        }
        if !self.crosses_border {
            line += "; would not cross the border";
        }
        line
    }
}

impl Display for Answer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (decision, port) = (self.decision(), self.port);
        let verdict = decision.outcome().as_str().to_uppercase();
        match (&self.request, decision.outcome()) {
            (Some(request), _) => writeln!(f, "{verdict}: {request} on {port} is {decision}"),
            (None, Outcome::Depends) => writeln!(f, "{verdict}: {port} depends on the request"),
            (None, _) => writeln!(f, "{verdict}: {port} is {decision}"),
        }?;
        writeln!(f, "  from  {}\n  to    {}", self.source, self.destination)?;
        if let Some(service) = &self.service
            && self.destination.kind != PartyKind::Service
        {
            writeln!(f, "  via   {}", Plain(service))?;
        }
        if let Some(block) = &self.block {
            writeln!(f, "  block {block}")?;
        }
        if let Some(backend) = self.deciding_backend()
            && (backend.destination.address, backend.port) != (self.destination.address, self.port)
        {
            let count = self.backends.len();
            let denied =
                (self.backends.iter()).filter(|it| it.decision.verdict != AllowOrDeny::Allow);
            write!(f, "  ends  at {} on {}", backend.destination, backend.port)?;
            match denied.count() {
                _ if count == 1 => writeln!(f),
                0 => writeln!(f, ", or another of {count} backends"),
                denied => writeln!(
                    f,
                    ": {denied} of {count} backends are denied, and one is enough"
                ),
            }?;
        }
        if !self.requests.is_empty() {
            writeln!(
                f,
                "\nEach request is judged by the first line that matches it:"
            )?;
            write!(f, "{:2}", self.requests)?;
        }
        if !self.near_misses.is_empty() {
            writeln!(f)?;
        }
        (self.near_misses.iter()).try_for_each(|miss| writeln!(f, "Nearest miss: {miss}"))?;
        if self.is_verbose {
            self.write_stages(f)?;
        }
        if !self.notes.is_empty() {
            writeln!(f)?;
        }
        (self.notes.iter()).try_for_each(|note| writeln!(f, "Note: {}", Plain(note)))
    }
}

impl Display for NearMiss {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let words = match self.differs_in {
            Miss::Order => "allows this connection, but is not reached",
            Miss::Port => "allows this peer, but only on ",
            Miss::Source => "allows this port, but only from ",
            Miss::Destination => "allows this port, but only to ",
        };
        write!(
            f,
            "{} {words}{}.",
            self.rule,
            Plain(self.allows.join(" or "))
        )
    }
}

impl Answer {
    fn deciding_backend(&self) -> Option<&Backend> {
        let denied = (self.backends.iter()).find(|it| it.decision.verdict == AllowOrDeny::Deny);
        denied.or(self.backends.first())
    }

    fn write_stages(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.block.is_some() {
            writeln!(f, "\nWithout the block, the policy would decide:")?;
        }
        if !self.backends.is_empty() {
            writeln!(f, "\nEvery backend must be allowed:")?;
        }
        for backend in &self.backends {
            let (destination, port) = (&backend.destination, backend.port);
            writeln!(f, "  {destination} {port}: {}", backend.decision)?;
        }
        if let Some(backend) = self.deciding_backend()
            && !self.stages.is_empty()
        {
            writeln!(f, "\nFor {}:", backend.destination)?;
        }
        let (unrelated, stages): (Vec<_>, Vec<_>) =
            self.stages.iter().partition(|stage| stage.is_unrelated);
        for stage in stages {
            write!(f, "\n{stage}")?;
        }
        if !unrelated.is_empty() {
            let names: Vec<&str> = unrelated.iter().map(|stage| &*stage.stage).collect();
            writeln!(f, "\nNo rule applies in: {}", Plain(names.join(", ")))?;
        }
        Ok(())
    }
}

impl Display for StageAnswer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tried = self.tiers.iter().map(|t| (&*t.tier, step(t.rule.as_ref())));
        let unreached = (self.unreached.iter()).map(|tier| (&**tier, "not reached".to_owned()));
        let default = (self.rule.kind == CitationKind::Default)
            .then(|| ("by default", verb(self.rule.action).to_owned()));
        let lines: Vec<(&str, String)> = tried.chain(unreached).chain(default).collect();
        let width = lines.iter().map(|(tier, _)| tier.len().min(40)).max();
        let width = width.unwrap_or_default();
        writeln!(f, "{}: {}", Plain(&self.stage), self.verdict)?;
        (lines.iter()).try_for_each(|(tier, step)| writeln!(f, "  {:width$}  {step}", Plain(tier)))
    }
}

fn step(rule: Option<&Citation>) -> String {
    match rule {
        None => "no rule matches".into(),
        Some(rule) if rule.kind == CitationKind::Isolation => {
            format!("no rule matches, so it is denied by {rule}")
        }
        Some(rule) => format!("{} by {rule}", verb(rule.action)),
    }
}

fn verb(action: Action) -> &'static str {
    match action {
        Action::Allow => "allowed",
        Action::Deny => "denied",
        Action::Reject => "rejected",
        Action::Pass => "passed on",
    }
}
