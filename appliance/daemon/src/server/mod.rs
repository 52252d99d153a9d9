//! The daemon's end of the control socket. The `picket-control` crate defines the protocol.

mod accept;
mod commands;
mod context;
mod pair;
mod response;
mod socket;
mod status;
mod top;

pub use self::accept::serve;
pub use self::context::CommandContext;
pub use self::socket::Socket;
