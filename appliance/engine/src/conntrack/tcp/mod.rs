//! The state of a TCP connection, as far as a box in the middle can know it.
//!
//! Two questions are kept apart. A segment is *forwarded* if the hosts could have a use for it, which
//! includes the odd ones by which they recover from a reused port or a crash. It *changes the
//! state* only if it fits exactly. A segment that is dropped changes nothing.

mod handshake;
mod state;
mod update;
mod window;

pub use state::{Handshake, Tcp};
pub use window::Half;
