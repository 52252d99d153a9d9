//! The control socket. `docs/operations.md` describes what is said over it.

mod client;
mod commands;
mod pair;
mod protocol;
mod server;
mod socket;
mod top;

pub use client::{Client, ClientError};
pub use pair::{Intake, Outlet};
pub use protocol::{Command, InForce, Stored, Word};
pub(crate) use server::{Failure, Services, serve};
pub(crate) use socket::Socket;

/// The socket's name in `runtime_dir`.
pub const SOCKET_NAME: &str = "control.sock";
