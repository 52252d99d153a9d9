//! The two roles in a connection.

/// The client is the end that opened the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Server,
}
