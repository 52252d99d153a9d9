//! Interfaces, with their addresses and routes.

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use picket_netdev::Ethtool;

use crate::Netns;

/// An interface. It keeps its namespace alive.
#[derive(Clone, Debug)]
pub struct Link {
    netns: Netns,
    name: String,
    index: u32,
}

/// Joins two namespaces with a veth pair that has `queues` queues each way. Both ends are down.
pub fn veth(near: (&Netns, &str), far: (&Netns, &str), queues: u32) -> Result<(Link, Link)> {
    let end = |name| {
        let mut end = named(name);
        end.attributes.extend([
            LinkAttribute::NumRxQueues(queues),
            LinkAttribute::NumTxQueues(queues),
        ]);
        end
    };
    let (mut message, mut peer) = (end(near.1), end(far.1));
    peer.attributes
        .push(LinkAttribute::NetNsFd(far.0.as_fd().as_raw_fd()));
    message.attributes.push(LinkAttribute::LinkInfo(vec![
        LinkInfo::Kind(InfoKind::Veth),
        LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer))),
    ]));
    near.0
        .request(Message::NewLink(message), NLM_F_CREATE | NLM_F_EXCL)
        .with_context(|| format!("cannot make the veth pair {} and {}", near.1, far.1))?;
    Ok((near.0.link(near.1)?, far.0.link(far.1)?))
}

impl Netns {
    /// The interface with this name.
    pub fn link(&self, name: &str) -> Result<Link> {
        Ok(Link {
            netns: self.clone(),
            name: name.to_owned(),
            index: describe(self, name)?.header.index,
        })
    }

    /// Makes a bridge of `ports` and brings it up.
    pub fn bridge(&self, name: &str, ports: &[&Link]) -> Result<Link> {
        let mut message = named(name);
        let kind = LinkInfo::Kind(InfoKind::Bridge);
        message.attributes.push(LinkAttribute::LinkInfo(vec![kind]));
        self.request(Message::NewLink(message), NLM_F_CREATE | NLM_F_EXCL)
            .with_context(|| format!("cannot make the bridge {name}"))?;
        let bridge = self.link(name)?;
        for port in ports {
            port.set(LinkAttribute::Controller(bridge.index))?;
        }
        bridge.up()?;
        Ok(bridge)
    }
}

impl Link {
    pub fn netns(&self) -> &Netns {
        &self.netns
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn index(&self) -> u32 {
        self.index
    }

    /// Moves the interface to another namespace, which sets it down.
    pub fn move_to(self, netns: &Netns) -> Result<Self> {
        self.set(LinkAttribute::NetNsFd(netns.as_fd().as_raw_fd()))?;
        netns.link(&self.name)
    }

    pub fn up(&self) -> Result<()> {
        self.netns.set_link_up(&self.name, true)
    }

    pub fn down(&self) -> Result<()> {
        self.netns.set_link_up(&self.name, false)
    }

    /// Whether both this interface and the other end of its cable are up.
    pub fn has_carrier(&self) -> Result<bool> {
        let flags = describe(&self.netns, &self.name)?.header.flags;
        Ok(flags.contains(LinkFlags::LowerUp))
    }

    pub fn mac(&self) -> Result<[u8; 6]> {
        self.get("Ethernet address", |attribute| match attribute {
            LinkAttribute::Address(bytes) => bytes.try_into().ok(),
            _ => None,
        })
    }

    /// How many packets have arrived, including those that were then dropped.
    pub fn received(&self) -> Result<u64> {
        self.get("counters", |attribute| match attribute {
            LinkAttribute::Stats64(counters) => Some(counters.rx_packets),
            _ => None,
        })
    }

    pub fn set_mtu(&self, mtu: u32) -> Result<()> {
        self.set(LinkAttribute::Mtu(mtu))
    }

    /// Switches offloads, by the kernel's names for them, such as `tx-checksum-ip-generic`.
    pub fn set_offloads(&self, features: &[&str], on: bool) -> Result<()> {
        self.netns
            .run(|| Ethtool::open()?.set_features(&self.name, features, on))
            .with_context(|| format!("cannot switch {features:?} of {}", self.name))
    }

    /// The offloads that are on.
    pub fn offloads(&self) -> Result<Vec<String>> {
        Ok(self
            .netns
            .run(|| Ethtool::open()?.active_features(&self.name))?)
    }

    /// Adds an address such as `10.0.0.1/24` or `fd00::1/64`.
    pub fn add_address(&self, address: &str) -> Result<()> {
        let net = parse_net(address)?;
        let mut message = AddressMessage::default();
        message.header.family = family(net);
        message.header.prefix_len = net.prefix_len();
        message.header.index = self.index;
        message.header.flags = AddressHeaderFlags::Nodad;
        message.attributes = vec![
            AddressAttribute::Local(net.addr()),
            AddressAttribute::Address(net.addr()),
        ];
        self.netns
            .request(Message::NewAddress(message), NLM_F_CREATE | NLM_F_REPLACE)
            .with_context(|| format!("cannot give {} the address {address}", self.name))?;
        Ok(())
    }

    /// Routes a prefix out of this interface: through `gateway`, or else straight to each host.
    /// A route that the prefix already has is replaced.
    pub fn add_route(&self, prefix: &str, gateway: Option<IpAddr>) -> Result<()> {
        let net = parse_net(prefix)?;
        let mut message = RouteMessage::default();
        message.header.address_family = family(net);
        message.header.destination_prefix_length = net.prefix_len();
        message.header.table = RouteHeader::RT_TABLE_MAIN;
        message.header.protocol = RouteProtocol::Static;
        message.header.kind = RouteType::Unicast;
        message.attributes = vec![
            RouteAttribute::Destination(net.network().into()),
            RouteAttribute::Oif(self.index),
        ];
        match gateway {
            Some(gateway) => {
                message.header.flags = RouteFlags::Onlink;
                message
                    .attributes
                    .push(RouteAttribute::Gateway(gateway.into()));
            }
            None => message.header.scope = RouteScope::Link,
        }
        self.netns
            .request(Message::NewRoute(message), NLM_F_CREATE | NLM_F_REPLACE)
            .with_context(|| format!("cannot route {prefix} out of {}", self.name))?;
        Ok(())
    }

    fn get<T>(&self, what: &str, pick: impl Fn(LinkAttribute) -> Option<T>) -> Result<T> {
        let attributes = describe(&self.netns, &self.name)?.attributes;
        let found = attributes.into_iter().find_map(pick);
        found.with_context(|| format!("{} has no {what}", self.name))
    }

    fn set(&self, attribute: LinkAttribute) -> Result<()> {
        let mut message = named(&self.name);
        message.attributes.push(attribute.clone());
        self.netns
            .request(Message::SetLink(message), 0)
            .with_context(|| format!("cannot set {attribute:?} on {}", self.name))?;
        Ok(())
    }
}

fn describe(netns: &Netns, name: &str) -> Result<LinkMessage> {
    let replies = netns
        .request(Message::GetLink(named(name)), 0)
        .with_context(|| format!("cannot find the interface {name}"))?;
    match replies.into_iter().next() {
        Some(Message::NewLink(link)) => Ok(link),
        other => bail!("asked about the interface {name}, the kernel answered {other:?}"),
    }
}

fn named(name: &str) -> LinkMessage {
    let mut message = LinkMessage::default();
    message
        .attributes
        .push(LinkAttribute::IfName(name.to_owned()));
    message
}

fn parse_net(text: &str) -> Result<IpNet> {
    text.parse()
        .with_context(|| format!("{text} is not an address with a prefix length"))
}

fn family(net: IpNet) -> AddressFamily {
    match net {
        IpNet::V4(_) => AddressFamily::Inet,
        IpNet::V6(_) => AddressFamily::Inet6,
    }
}
