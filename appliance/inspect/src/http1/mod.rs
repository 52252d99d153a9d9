//! HTTP/1.0 and 1.1 (RFC 9112).

mod chunks;
mod head;
mod requests;
mod responses;

pub use requests::{Outcome, Requests};
pub use responses::{Responses, Switch};
