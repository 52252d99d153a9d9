//! Finding the interface that a port will use.

use picket_netdev::{Ethtool, Netlink, Queues};

use crate::error::Context;
use crate::{Driver, Error};

/// The facts about an Ethernet interface that binding to it depends on.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    pub queues: Queues,
    /// The kind of a virtual interface, such as `bond`. A NIC has none.
    pub kind: Option<String>,
    /// As `ethtool -i` shows it.
    pub driver_name: String,
    pub driver: &'static Driver,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self, Error> {
        let missing = || Error::NoInterface { name: name.into() };
        let index = match nix::net::if_::if_nametoindex(name) {
            Err(nix::Error::ENODEV | nix::Error::EINVAL) => return Err(missing()),
            other => other.doing(format!("look up {name:?}"))?,
        };
        let link = Netlink::open()
            .and_then(|mut netlink| netlink.link(index))
            .doing(format!("read the settings of {name}"))?
            .ok_or_else(missing)?;
        if !link.ethernet {
            return Err(Error::NotEthernet { name: name.into() });
        }
        let driver_name = Ethtool::open().and_then(|ethtool| ethtool.driver(&link.name));
        let driver_name = driver_name.unwrap_or_else(|_| "its driver".into());
        Ok(Self {
            name: name.into(),
            index,
            mtu: link.mtu,
            queues: link.queues().doing(format!("count the queues of {name}"))?,
            kind: link.kind,
            driver: Driver::named(&driver_name),
            driver_name,
        })
    }
}
