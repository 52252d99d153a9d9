//! Creates and reads nftables tables over netlink.
//!
//! The messages are encoded here because `netlink-packet-netfilter` lacks the `ct`, `range` and
//! `counter` expressions, and `nftnl` needs a C library.

mod connection;
mod encode;
mod rule;
mod table;

pub use self::connection::{Listing, Nftables};
pub use self::rule::{Offset, Rule};
pub use self::table::{Chain, Hook, Table};
