//! The daemon's end of the control socket. The `picket-control` crate defines the protocol.

mod blocks;
mod commands;
mod context;
mod pair;
mod ports;
mod record;
mod request;
mod response;
mod rollback;
mod socket;
mod status;
mod top;

pub use self::context::CommandContext;
pub use self::request::serve;
pub use self::socket::Socket;
