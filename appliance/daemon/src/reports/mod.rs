//! What the daemon says of itself and its traffic, to the control socket and the flow log.
//!
//! Field names are the JSON that users parse, and can only be added to. Each report also displays
//! as text for a terminal, in which names from clusters stay text.

mod event;
mod filter;
mod flow;
mod pair;
mod party;
mod status;
mod top;

pub use event::{Event, EventKind, Excerpt, Timestamp};
pub use filter::{Filter, Pattern};
pub use flow::{Flow, Usage};
pub use pair::{PairStatus, Role};
pub use party::{Connection, Party};
pub use status::{PolicyStatus, PortState, Status};
pub use top::{RuleHits, Talker, Top};
