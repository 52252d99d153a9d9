//! Throwaway networks, for the demo, the live tests and the benchmarks.
//!
//! Everything lives in network namespaces that have no name: only file descriptors and child
//! processes hold them, and children die with their parent. However the program ends, the kernel
//! removes it all, and two labs never meet. Nothing here touches the caller's own network or needs
//! another program installed.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let wire = picket_lab::Wire::new(4)?;
//! wire.east.add_address("10.0.0.1/24")?;
//! let listener = wire.east.netns().run(|| std::net::TcpListener::bind("10.0.0.1:80"))?;
//! # Ok(()) }
//! ```

mod appliance;
#[cfg(feature = "binary")]
mod binary;
mod echo;
mod frame;
#[cfg(feature = "guest")]
pub mod guest;
mod link;
mod metrics;
mod needs;
mod netns;
mod packet;
mod process;
#[cfg(feature = "servers")]
pub mod servers;
mod tools;
mod user;
mod wait;
mod wire;

pub use appliance::{Appliance, usable_cores};
#[cfg(feature = "binary")]
pub use binary::built_picket;
pub use echo::{Echo, accept_one, begin_connecting, bind_udp, connect, is_silent, round_trip};
pub use frame::{SocketPair, TcpFlags};
pub use link::{Link, veth};
pub use metrics::MetricsClient;
pub use needs::{Need, Skipped, available};
pub use netns::Netns;
pub use packet::PacketSocket;
pub use process::Process;
pub use user::as_nobody;
pub use wait::{WAIT_LIMIT, wait_for};
pub use wire::Wire;
