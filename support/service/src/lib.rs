//! What the processes that talk to other machines have in common. The daemon uses none of it.
//!
//! No secret is logged: the types that hold one do not implement `Debug`.

pub mod nats;
pub mod pages;
pub mod response;
pub mod secret;
pub mod server;
pub mod service;
pub mod tls;
pub mod trouble;
