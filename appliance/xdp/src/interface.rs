//! Finding the interface that a port will use.

use picket_netdev::{Netlink, Queues};

use crate::Error;
use crate::error::Context;

/// The facts about an Ethernet interface that binding to it depends on.
#[derive(Clone, Debug)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub mtu: u32,
    pub queues: Queues,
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
        Ok(Self {
            name: name.into(),
            index,
            mtu: link.mtu,
            queues: link.queues().doing(format!("count the queues of {name}"))?,
        })
    }
}
