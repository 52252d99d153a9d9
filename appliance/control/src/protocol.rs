//! The wire format. A client sends one request as a line of JSON. The daemon replies with a line
//! for each item, then a line that marks the end or gives an error.

use std::path::PathBuf;
use std::time::Duration;

use picket_engine::Record;
use picket_engine::settings::Mode;
use picket_model::Name;
use picket_policy::BlockSet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::monotonic::Monotonic;
use crate::reports::{EventKind, Filter, HoldRequest, Timestamp};

pub const VERSION: u32 = 1;

pub const MAX_REQUEST_BYTES: usize = 16 << 10;

/// The limit on the line that follows a command which has a body. Any set of blocks fits, unless
/// tens of thousands of them each have a long reason of their own.
pub const MAX_BODY_BYTES: usize = 64 << 20;

/// The names of the clusters behind each side.
pub type SideNames = Vec<Vec<Name>>;

#[derive(Serialize, Deserialize)]
pub struct Request<C> {
    pub version: u32,
    #[serde(flatten)]
    pub command: C,
}

/// The comment on each command names the items of its response. A command that has a body gets
/// [`Line::Listening`] first, and the client then sends the body as a line of JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case", deny_unknown_fields)]
pub enum Command {
    /// One `Status`.
    Status,
    /// A `Flow` for each that matches.
    Flows {
        #[serde(default)]
        filter: Filter,
    },
    /// A `Flow` for each that was ended. Unless `all`, only one may match.
    Kill {
        filter: Filter,
        #[serde(default)]
        all: bool,
    },
    /// One `Top`, measured over `seconds`.
    Top {
        #[serde(default)]
        filter: Filter,
        seconds: u64,
        limit: usize,
    },
    /// An endless stream of `Event`s. An empty `events` selects every kind.
    Monitor {
        #[serde(default)]
        filter: Filter,
        #[serde(default)]
        events: Vec<EventKind>,
    },
    /// The recorded `Event`s of a period. One without an end goes on as `Monitor` does.
    Events {
        #[serde(default)]
        filter: Filter,
        #[serde(default)]
        events: Vec<EventKind>,
        since: Timestamp,
        until: Option<Timestamp>,
    },
    /// The rows of the traffic record, and then how complete they are.
    Traffic {
        #[serde(default)]
        filter: Filter,
        since: picket_model::Timestamp,
    },
    /// An endless stream of `Event`s, each with its frame. Unless `all`, only those of denials.
    Capture {
        #[serde(default)]
        filter: Filter,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        all: bool,
    },
    /// One `PolicyStatus`.
    Rollback,
    /// One `PolicyStatus`.
    Release,
    /// One `PolicyStatus`. It is no form of `Rollback`, whose fields an older daemon would ignore.
    Hold { request: HoldRequest },
    /// One `HoldPreview`.
    PreviewHold { request: HoldRequest },
    /// A `KeptRevision` for each, oldest first.
    History,
    /// One `BlockOutcome`. The body is a `BlockRequest`.
    Block {
        /// Allows a whole cluster, or every address.
        #[serde(default)]
        yes: bool,
        #[serde(default)]
        dry_run: bool,
    },
    /// A `Block` for each that is in force.
    Blocks,
    /// A `Block` for each that was removed. The body lists ids or ends, or is `null` for all.
    Unblock,
    /// One [`SharedBlocks`], without the set if it has the version `known`.
    BlockSet { known: Option<u64> },
    /// One [`Merged`]. The body is a `BlockSet`, from the peer or, with a serial, from the fleet.
    MergeBlocks { fleet_serial: Option<u64> },
    /// One [`InForce`].
    Policy,
    /// A [`Stored`] for each flow.
    Records,
    /// One `PairStatus`.
    Pair,
    /// One `PairStatus`, after the heartbeat has been applied.
    Tell {
        #[serde(rename = "word")]
        heartbeat: Heartbeat,
    },
    /// One `PairStatus`, after offering the active role to the other box.
    Switch { force: bool },
    /// The clusters behind each side. Then a `Batch` for each byte that the client sends.
    Outflow,
    /// `null`. Then a byte for each `Batch` that the client sends, once it is applied.
    Inflow { sides: SideNames, mirror: bool },
}

/// The state of the pair, which `picket sync` sends to the daemon many times a second.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "said")]
    pub sent: Monotonic,
    /// Whether this box has the VRRP address.
    pub elected: bool,
    /// In wire mode, the other box has promised not to forward until this time.
    pub permit: Option<Monotonic>,
    /// Whether the other box could take over and lose no flow.
    pub standby_ready: bool,
}

impl Heartbeat {
    pub const MAX_PERMIT: Duration = Duration::from_secs(60);
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<T> {
    /// The subscription is active.
    Listening,
    Item(T),
    End,
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SharedBlocks {
    /// A random number that changes whenever the set does, and at a restart.
    pub version: u64,
    pub set: Option<BlockSet>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Merged {
    Done,
    /// The daemon has had a later serial, and changed nothing.
    Replayed,
}

/// What a client needs to judge flows as the daemon does.
#[derive(Debug, Serialize, Deserialize)]
pub struct InForce {
    /// An export of the policy in force.
    pub folder: PathBuf,
    /// The clusters behind each side.
    pub sides: SideNames,
    pub mode: Mode,
    pub held: bool,
}

/// A flow record in hexadecimal. Its times are relative to when it was sent.
#[derive(Clone, Debug)]
pub struct Stored(pub Box<Record>);

impl Serialize for Stored {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        hex::serialize(self.0.encode(), to)
    }
}

impl<'de> Deserialize<'de> for Stored {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes: Vec<u8> = hex::deserialize(from)?;
        let record = bytes.as_array().and_then(Record::decode);
        let record = record.ok_or_else(|| D::Error::custom("not a flow record"))?;
        Ok(Self(Box::new(record)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A `picket sync` of one release may talk to the daemon of the next during an upgrade.
    #[test]
    fn a_heartbeat_keeps_its_field_names() {
        let json = concat!(
            r#"{"version":1,"command":"tell","word":{"said":{"secs":5,"nanos":0},"#,
            r#""elected":true,"permit":null,"standby_ready":false}}"#
        );
        let request: Request<Command> = serde_json::from_str(json).unwrap();
        assert_eq!(serde_json::to_string(&request).unwrap(), json);
    }
}
