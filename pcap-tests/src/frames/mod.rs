//! Frames with valid lengths and checksums, built with `pnet` and so without picket's own parser.
//!
//! ```
//! use pcap_tests::frames::{Encap, Ip};
//!
//! let query = Ip::udp("10.1.0.5:4000".parse()?, "10.2.0.5:53".parse()?, 12);
//! let nodes = ["192.168.1.1".parse()?, "192.168.2.1".parse()?];
//! assert_eq!(query.frame().len(), 54);
//! assert_eq!(Encap::Vxlan.frame(&query, nodes).len(), 104);
//! # anyhow::Ok(())
//! ```

mod ethernet;
mod ip;
mod link;
mod sctp;
pub mod tcp;
mod transport;

pub use ethernet::ethernet;
pub use ip::Ip;
pub use link::{Encap, arp, tagged};
pub use sctp::Chunk;
pub use tcp::{Connection, Segment, Who};
pub use transport::IcmpError;
