//! The kernel's switches for forwarding what one interface receives.

use std::path::{Path, PathBuf};
use std::{fs, io};

const SETTINGS: &str = "/proc/sys/net";

#[derive(Clone, Copy)]
pub enum Forwarding {
    Ipv4,
    /// Linux has this from 6.17. Before that, IPv6 is forwarded on all interfaces or on none.
    Ipv6,
}

impl Forwarding {
    /// `None` if the interface has no such switch.
    pub fn is_on(self, interface: &str) -> Option<bool> {
        read(&self.path(interface))
    }

    pub fn set(self, interface: &str, on: bool) -> io::Result<()> {
        fs::write(self.path(interface), if on { "1" } else { "0" })
    }

    /// Whether the kernel forwards IPv6, or has a switch to make it do so for one interface.
    pub fn is_possible_for_ipv6() -> bool {
        Self::Ipv6.is_on("all").is_some()
            || read(&Path::new(SETTINGS).join("ipv6/conf/all/forwarding")) == Some(true)
    }

    fn path(self, interface: &str) -> PathBuf {
        let (family, switch) = match self {
            Self::Ipv4 => ("ipv4", "forwarding"),
            Self::Ipv6 => ("ipv6", "force_forwarding"),
        };
        PathBuf::from_iter([SETTINGS, family, "conf", interface, switch])
    }
}

fn read(path: &Path) -> Option<bool> {
    Some(fs::read_to_string(path).ok()?.trim() != "0")
}
