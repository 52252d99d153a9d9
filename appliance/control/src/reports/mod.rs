//! The reports that the control socket returns and the flow log writes.
//!
//! Users parse the JSON, so fields may be added but never renamed or removed. Each report also
//! displays as text for a terminal, with the control characters in names escaped.

mod blocks;
mod connection;
mod event;
mod filter;
mod flow;
mod history;
mod pair;
mod ports;
mod status;
mod top;

pub use blocks::{BlockOutcome, BlocksStatus};
pub use connection::{Connection, ConnectionEnd};
pub use event::{Event, EventKind, Excerpt, Timestamp};
pub use filter::{Filter, Matcher, Pattern};
pub use flow::{Flow, Usage};
pub use history::{
    HeldBack, HoldPreview, HoldRequest, HoldStatus, KeptRevision, Revision, RevisionCause,
};
pub use pair::{PairStatus, Role};
pub use ports::{NicState, PortState, UnjudgedVlans};
pub use status::{ClusterStatus, PolicyStatus, Status};
pub use top::{RuleHits, Talker, Top};
