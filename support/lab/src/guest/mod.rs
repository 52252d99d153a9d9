//! A QEMU guest with two emulated NICs, in which picket runs on real Linux drivers.
//!
//! `.ci/guest` prepares QEMU and the kernels. QEMU runs in a network namespace of its own, and each
//! NIC is connected to a host in another:
//!
//! ```text
//! east [tap0] ---- [eth0] guest [eth1] ---- [tap1] west
//! ```

mod daemon;
mod hardware;
mod image;
mod machine;
mod shell;

pub use hardware::{Cabling, Hardware, Kernel, Nic};
pub use machine::Guest;
