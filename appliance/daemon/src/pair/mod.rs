//! Copies flows between the boxes of an active and standby pair. See `docs/failover.md`.
//!
//! The daemon never talks to the other box. `picket sync` does: over the control socket it reads
//! batches of flows from the active box's daemon and writes them to the standby's.

mod receiver;
mod sender;
mod sent_keys;

pub use self::receiver::FlowReceiver;
pub use self::sender::FlowSender;
