//! HTTP GET requests carried over NATS request and reply.
//!
//! The exporter sends a path to `picket.api.CLUSTER.open`. The agent replies with chunk 0 of the
//! response and the name of a stream. The exporter then requests chunks 1, 2 and so on from
//! `picket.api.CLUSTER.next.STREAM`, until one is marked as the last. If the agent has no data for
//! a second, it sends an empty chunk.
//!
//! The exporter pulls each chunk, so a long list cannot overload it or the NATS server. NATS may
//! lose any message. A late or out-of-order chunk ends the response with an error, so a response
//! never has a gap.

mod client;
mod protocol;
mod responder;

pub use client::Client;
pub use responder::Responder;
