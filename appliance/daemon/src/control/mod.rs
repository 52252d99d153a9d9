//! The control socket. `docs/operations.md` describes what is said over it.

mod client;
mod commands;
mod protocol;
mod server;
mod socket;
mod top;

pub use client::{Client, ClientError};
pub use protocol::{Command, InForce, Stored};
pub(crate) use server::{Services, serve};
pub(crate) use socket::Socket;

/// The socket's name in `runtime_dir`.
pub const SOCKET_NAME: &str = "control.sock";
