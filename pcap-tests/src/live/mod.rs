//! What the live tests share: the real `picket` binary between two hosts, on four-queue veths.
//!
//! No test takes a pause as proof. That something is blocked is shown by a counter that says where
//! its packets ended, and everything that should happen gets [`picket_lab::WAIT_LIMIT`].

mod border;
mod frames;
pub mod pair;
mod routed;
mod traffic;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::OnceLock;

pub use border::{Border, Testbed};
pub use frames::RawSender;
pub use picket_lab::is_silent;
pub use routed::gateway_of;
pub use traffic::{Host, transfer};

pub const EAST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 1, 0, 10));
pub const WEST: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 2, 0, 20));
pub const EAST6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 1, 0, 0, 0, 0, 0, 0x10));
pub const WEST6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 2, 0, 0, 0, 0, 0, 0x20));

/// The eastern and the western host's address, in each family.
pub const FAMILIES: [(IpAddr, IpAddr); 2] = [(EAST, WEST), (EAST6, WEST6)];

/// The start of a policy, which places the hosts' addresses in two clusters.
pub const CLUSTERS: &str = r#"version = 1

[[cluster]]
name = "east"
networks = ["10.1.0.0/16", "fd00:1::/32"]

[[cluster]]
name = "west"
networks = ["10.2.0.0/16", "fd00:2::/32"]
"#;

/// A policy under which east may open `ports` in west, and nothing else may be opened.
pub fn allowing(ports: &[&str]) -> String {
    format!("{CLUSTERS}{}", rule("allow", "east", "west", ports))
}

/// A rule from one cluster to another.
pub fn rule(action: &str, from: &str, to: &str, ports: &[&str]) -> String {
    format!(
        "\n[[rule]]\naction = {action:?}\nfrom = {{ cluster = {from:?} }}\n\
         to = {{ cluster = {to:?} }}\nports = {ports:?}\n"
    )
}

pub fn at(address: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(address, port)
}

/// The binary under test.
pub fn picket() -> &'static Path {
    static BUILT: OnceLock<Box<Path>> = OnceLock::new();
    BUILT.get_or_init(|| picket_lab::built_picket().expect("picket builds").into())
}
