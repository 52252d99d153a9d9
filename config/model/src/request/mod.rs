//! Conditions on the HTTP requests and the TLS server name of a connection.
//! `docs/requests.md` defines what they mean.

mod condition;
mod pattern;
mod regex;

pub use condition::{Field, FieldTest, RequestMatch};
pub use pattern::Pattern;
pub use regex::Regex;
