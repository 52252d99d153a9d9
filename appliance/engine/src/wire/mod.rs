//! What packets contain: the flow key, the parsed headers, and the rejects that picket sends.

mod key;
mod packet;
mod reject;
mod resets;
mod sctp;
mod tcp;

pub use key::{Address, End, IpTuple, Key, Scope, VRRP, ip_address, is_group, widen};
pub use packet::Packet;
pub(crate) use packet::{Body, Extent, Offsets};
pub(crate) use reject::is_rejectable;
pub use reject::{MAX_REJECT_LEN, build_reject};
pub use resets::{Direction, Resets};
pub use sctp::Chunks;
pub use tcp::{Flags, Scale, Segment, Seq};
