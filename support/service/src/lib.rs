//! Shared code for the commands that talk to other machines: `export`, `proxy`, `agent`, `enroll`,
//! `sync` and `fleet`. The daemon uses none of it.
//!
//! Types that hold a secret do not implement `Debug`, so that it cannot be logged by accident.

pub mod backoff;
pub mod logging;
pub mod monitoring;
pub mod nats;
pub mod response;
pub mod runtime;
pub mod secret;
pub mod server;
pub mod tls;
