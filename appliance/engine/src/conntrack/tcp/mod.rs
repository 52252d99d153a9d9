//! TCP state tracking, as far as a middlebox can know the state.
//!
//! A segment is *forwarded* if the hosts could use it, including the unusual segments by which they
//! recover from a reused port or a crash. It *changes the state* only if it fits exactly. A dropped
//! segment changes nothing.

mod handshake;
mod state;
mod update;
mod window;

pub use state::{Handshake, Tcp};
pub use window::Half;
