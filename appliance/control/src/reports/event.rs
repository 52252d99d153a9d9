//! One line of the flow log or of `picket monitor`.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::time::SystemTime;

use picket_engine::{DeniedRequest, DropReason};
use picket_model::Name;
use picket_policy::{Block, Citation};
use serde::{Deserialize, Serialize};

use super::{Connection, Usage};

picket_model::keywords! {
    pub enum EventKind {
        Opened = "opened",
        Dropped = "dropped",
        /// Forwarded only because of audit mode, or because the rule that denies it only audits.
        Audited = "audited",
        Closed = "closed",
        /// A count of events that could not be reported.
        Lost = "lost",
        /// Any packet that was forwarded. Only a capture has these.
        Forwarded = "forwarded",
    }
}

impl EventKind {
    /// The kinds that say what became of a connection.
    pub const VERDICTS: [Self; 4] = [Self::Opened, Self::Dropped, Self::Audited, Self::Closed];

    #[inline]
    pub fn is_denial(self) -> bool {
        matches!(self, Self::Dropped | Self::Audited)
    }
}

/// Written as RFC 3339, in UTC.
#[derive(Clone, Copy, Debug)]
pub struct Timestamp(pub SystemTime);

impl Display for Timestamp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros(self.0.max(SystemTime::UNIX_EPOCH)).fmt(f)
    }
}

impl FromStr for Timestamp {
    type Err = humantime::TimestampError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        humantime::parse_rfc3339(text).map(Self)
    }
}

picket_model::serde_as_text!(Timestamp);

/// The start of a frame.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    /// The length of the whole frame.
    pub length: u32,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub event: EventKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// The clusters behind the ingress port of the frame, or of the flow's first frame.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub side: Vec<Name>,
    #[serde(flatten)]
    pub connection: Option<Connection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<DeniedRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Citation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
    #[serde(flatten)]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<Excerpt>,
}

impl Event {
    pub fn new(event: EventKind, time: SystemTime) -> Self {
        Self {
            time: Timestamp(time),
            event,
            reason: None,
            side: Vec::new(),
            connection: None,
            request: None,
            rule: None,
            block: None,
            usage: None,
            count: None,
            frame: None,
        }
    }

    pub fn lost(count: u64) -> Self {
        Self {
            count: Some(count),
            ..Self::new(EventKind::Lost, SystemTime::now())
        }
    }

    /// The reason in words, with the rule if there is one.
    pub fn why(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or_default();
        if let Some(block) = &self.block {
            return format!("{reason}: by block {block}");
        }
        match (&self.rule, reason.parse::<DropReason>()) {
            (Some(rule), Ok(DropReason::Policy | DropReason::Revoked | DropReason::RuleLimit)) => {
                format!("{reason}: by {rule}")
            }
            (Some(rule), Ok(DropReason::RequestDenied)) if self.request.is_some() => {
                format!("{reason}: by {rule}")
            }
            (_, Ok(known)) => format!("{reason}: {}", known.meaning()),
            (Some(rule), _) if reason.is_empty() => format!("by {rule}"),
            _ => reason.into(),
        }
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:<7} ", self.time, self.event)?;
        match (&self.connection, self.count) {
            (_, Some(count)) => return write!(f, "{count} events"),
            (Some(connection), _) => write!(f, "{connection}")?,
            (None, _) => write!(f, "a frame from the side of {}", self.side.join(", "))?,
        }
        (self.request.iter()).try_for_each(|request| write!(f, "  {request}"))?;
        write!(f, "  {}", self.why())?;
        (self.usage.iter()).try_for_each(|usage| write!(f, "; {usage}"))
    }
}
