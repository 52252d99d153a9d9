//! The messages between the daemon and its store, each a line of JSON. Both are the same binary.

use std::io::{self, ErrorKind};
use std::time::SystemTime;

use picket_control::reports::Event;
use picket_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::row::{Missed, Row, Sums};

/// The most rows or events in one reply.
pub const PAGE: usize = 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub keep_seconds: u64,
    pub file_bytes: u64,
}

/// A request has the limits, and gets a `Result` of its reply and a [`Failure`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The reply is the size of the file.
    Write(Batch),
    Rows {
        since: Timestamp,
        from: Option<RowPosition>,
    },
    Events {
        from: EventPosition,
        until: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub now: Timestamp,
    /// How many accounts share the store.
    pub accounts: usize,
    /// Each with its account.
    pub rows: Vec<(Name, Row)>,
    pub events: Vec<StoredEvent>,
    pub missed: Missed,
    pub lost: LostEvents,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredEvent {
    pub account: Name,
    pub is_denial: bool,
    /// Since the Unix epoch.
    pub micros: u64,
    pub json: Box<str>,
}

impl StoredEvent {
    pub fn new(account: Name, event: &Event) -> Self {
        let json = serde_json::to_string(event).expect("an event is plain data");
        Self {
            account,
            is_denial: event.event.is_denial(),
            micros: micros(event.time.0),
            json: json.into(),
        }
    }

    /// `None` for a kind of event that only a later release has.
    pub fn parse(&self) -> Option<Event> {
        serde_json::from_str(&self.json).ok()
    }
}

pub fn micros(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
    elapsed.unwrap_or_default().as_micros() as u64
}

/// The events that there was no room for, counted as `flows`: those of connections, and denials.
pub type LostEvents = [Option<Sums>; 2];

/// An account and a row's key, as stored.
pub type RowPosition = (String, String);
/// A time in microseconds, and a serial number.
pub type EventPosition = (u64, u64);

#[derive(Serialize, Deserialize)]
pub struct RowPage {
    pub rows: Vec<Row>,
    pub next: Option<RowPosition>,
    /// The record has nothing from before this.
    pub began: Timestamp,
    pub missed: Missed,
}

#[derive(Serialize, Deserialize)]
pub struct EventPage {
    pub events: Vec<StoredEvent>,
    pub next: Option<EventPosition>,
    /// Since the page's first position.
    pub lost: LostEvents,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    /// Whether trying again with the same file is useless.
    pub is_damage: bool,
}

impl<E: Into<redb::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let is_garbled = |cause: &io::Error| {
            matches!(
                cause.kind(),
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof
            )
        };
        let (message, is_damage) = match error.into() {
            redb::Error::Io(cause) => (cause.to_string(), is_garbled(&cause)),
            error @ (redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen) => {
                (error.to_string(), false)
            }
            error => (error.to_string(), true),
        };
        Self { message, is_damage }
    }
}
