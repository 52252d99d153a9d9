//! One request to a connection, as a line of JSON; then lines of items, and an end or an error.

use std::path::PathBuf;
use std::time::Duration;

use picket_engine::Record;
use picket_engine::settings::Mode;
use picket_model::Name;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Monotonic;
use crate::reports::{EventKind, Filter};

pub const VERSION: u32 = 1;

pub const MAX_REQUEST_BYTES: u64 = 16 << 10;

#[derive(Serialize, Deserialize)]
pub struct Request<C> {
    pub version: u32,
    #[serde(flatten)]
    pub command: C,
}

/// Each says what its items are.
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
    /// `Event`s without end. No `events` stands for all.
    Monitor {
        #[serde(default)]
        filter: Filter,
        #[serde(default)]
        events: Vec<EventKind>,
    },
    /// `Event`s without end, each with its frame.
    Capture {
        #[serde(default)]
        filter: Filter,
    },
    /// One `PolicyStatus`.
    Rollback,
    /// One `PolicyStatus`.
    Release,
    /// One [`InForce`].
    Policy,
    /// A [`Stored`] for each flow.
    Records,
    /// One `PairStatus`.
    Pair,
    /// One `PairStatus`, as it is after taking this in.
    Tell { word: Word },
    /// One `PairStatus`, having offered the active role to the other box.
    Switch { force: bool },
    /// The clusters behind each side. Then a `Batch` for each byte that the client sends.
    Outflow,
    /// `null`. Then a byte for each `Batch` that the client sends, once it is applied.
    Inflow { sides: Vec<Vec<Name>>, mirror: bool },
}

/// What `picket sync` tells the daemon of a pair, many times a second.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Word {
    pub said: Monotonic,
    /// Whether this box has the VRRP address.
    pub elected: bool,
    /// Until when the other wire is sure not to forward.
    pub permit: Option<Monotonic>,
    /// Whether the other box could take over and lose no flow.
    pub standby_ready: bool,
}

impl Word {
    pub const MAX_PERMIT: Duration = Duration::from_secs(60);
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Line<T> {
    /// A stream has begun: nothing that happens from now on is missed.
    Listening,
    Item(T),
    End,
    Error(String),
}

/// What is needed to judge flows as the daemon does.
#[derive(Debug, Serialize, Deserialize)]
pub struct InForce {
    /// An export of the policy in force.
    pub folder: PathBuf,
    /// The clusters behind each side.
    pub sides: Vec<Vec<Name>>,
    pub mode: Mode,
    pub held: bool,
}

/// A flow in its stored form, in hexadecimal. Its times count back from when it was sent.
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
