//! Reads and changes network interfaces, addresses, routes, neighbours and nftables tables.
//!
//! Everything acts on the calling thread's network namespace, through netlink, `/proc/sys/net` and the
//! ethtool ioctl. Nothing reads sysfs, which shows the namespace that mounted it even after `setns`.

mod addresses;
mod attributes;
mod ethtool;
mod events;
mod forwarding;
mod link;
mod neighbours;
mod netlink;
pub mod nftables;
mod peer;
mod routes;
mod stacking;

pub use addresses::Address;
pub use ethtool::{Channels, Ethtool, Queues, Rss};
pub use events::{Events, Topic};
pub use forwarding::Forwarding;
pub use link::{Attachment, Link, LinkDrops, XdpMode};
pub use neighbours::NeighbourEntry;
pub use netlink::Netlink;
pub use peer::{PeerOffloads, peer_offloads};
pub use routes::{Hop, Route, Target};
pub use stacking::{Bond, Layer, Stacking, VlanTag};
