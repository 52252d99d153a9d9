//! What the kernel knows of a network interface, and the requests that change it.

use std::fmt;
use std::io;
use std::os::fd::RawFd;

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::link::{
    LinkAttribute, LinkExtentMask, LinkFlags, LinkInfo, LinkLayerType, LinkMessage, LinkXdp, Prop,
};

use crate::{Ethtool, Netlink, Queues};

const XDP_FLAGS_UPDATE_IF_NOEXIST: u32 = 1;

/// Where an XDP program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpMode {
    /// In the driver.
    Native,
    /// In the network stack, for drivers without XDP.
    Generic,
    /// On the card. picket never attaches there, but others may.
    Offloaded,
}

impl XdpMode {
    fn flag(self) -> u32 {
        match self {
            Self::Generic => 1 << 1,
            Self::Native => 1 << 2,
            Self::Offloaded => 1 << 3,
        }
    }

    /// The mode as `ip link set` spells it.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Native => "xdpdrv",
            Self::Generic => "xdpgeneric",
            Self::Offloaded => "xdpoffload",
        }
    }
}

impl fmt::Display for XdpMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Native => "native",
            Self::Generic => "generic",
            Self::Offloaded => "offloaded",
        })
    }
}

/// An XDP program on an interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub program: u32,
    pub mode: XdpMode,
}

/// An interface's counts of received frames that never reached its XDP program. Drivers differ in
/// which of them they use for a frame that found no free buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkDrops {
    pub missed: u64,
    pub fifo: u64,
    pub dropped: u64,
    pub too_long: u64,
}

/// The state of an interface at one moment.
#[derive(Clone, Debug, Default)]
pub struct Link {
    pub name: String,
    pub mtu: u32,
    pub mac: [u8; 6],
    /// A member of a bridge, a bond or a VRF.
    pub is_member: bool,
    /// Administratively up.
    pub up: bool,
    /// Up, and connected to something that is up.
    pub carrier: bool,
    pub promiscuous: bool,
    pub xdp: Option<Attachment>,
    pub ethernet: bool,
    /// The kind of a virtual interface, as in `ip link add type KIND`. A NIC has none.
    pub kind: Option<String>,
    pub alternative_names: Vec<String>,
    pub(crate) peer_index: Option<u32>,
    /// The id of the peer's network namespace, if the peer is in another.
    pub(crate) peer_namespace: Option<i32>,
    allocated_queues: Queues,
}

impl Link {
    /// The queues in use. A driver without channel settings uses all that it allocated.
    pub fn queues(&self) -> io::Result<Queues> {
        let channels = Ethtool::open()?.channels(&self.name)?;
        Ok(channels.map_or(self.allocated_queues, |channels| channels.queues))
    }

    pub fn is_veth(&self) -> bool {
        self.kind.as_deref() == Some("veth")
    }

    fn parse(message: LinkMessage) -> Self {
        let flags = message.header.flags;
        let mut link = Self {
            up: flags.contains(LinkFlags::Up),
            carrier: flags.contains(LinkFlags::LowerUp),
            promiscuous: flags.contains(LinkFlags::Promisc),
            ethernet: message.header.link_layer_type == LinkLayerType::Ether,
            ..Self::default()
        };
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(name) => link.name = name,
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Address(mac) => link.mac = mac.try_into().unwrap_or_default(),
                LinkAttribute::Controller(_) => link.is_member = true,
                LinkAttribute::NumRxQueues(count) => link.allocated_queues.receive = count,
                LinkAttribute::NumTxQueues(count) => link.allocated_queues.transmit = count,
                LinkAttribute::Link(index) => link.peer_index = Some(index),
                LinkAttribute::LinkNetNsId(id) => link.peer_namespace = Some(id),
                LinkAttribute::LinkInfo(info) => {
                    link.kind = info.iter().find_map(|info| match info {
                        LinkInfo::Kind(kind) => Some(kind.to_string()),
                        _ => None,
                    });
                }
                LinkAttribute::Xdp(xdp) => link.xdp = xdp.iter().find_map(attachment),
                LinkAttribute::PropList(properties) => {
                    for property in properties {
                        if let Prop::AltIfName(name) = property {
                            link.alternative_names.push(name);
                        }
                    }
                }
                _ => {}
            }
        }
        link
    }
}

fn attachment(attribute: &LinkXdp) -> Option<Attachment> {
    let (program, mode) = match *attribute {
        LinkXdp::DrvProgId(id) => (id, XdpMode::Native),
        LinkXdp::SkbProgId(id) => (id, XdpMode::Generic),
        LinkXdp::HwProgId(id) => (id, XdpMode::Offloaded),
        _ => return None,
    };
    Some(Attachment { program, mode })
}

fn link_message(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message.attributes = attributes;
    message
}

fn alternative_name(index: u32, name: String) -> LinkMessage {
    link_message(
        index,
        vec![LinkAttribute::PropList(vec![Prop::AltIfName(name)])],
    )
}

impl Netlink {
    /// The interface numbered `index`, if there is one.
    pub fn link(&mut self, index: u32) -> io::Result<Option<Link>> {
        // Some drivers ask their firmware for statistics, which is slow.
        let brief = LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]);
        match self.request(Message::GetLink(link_message(index, vec![brief])), 0) {
            Ok(replies) => Ok(replies.into_iter().find_map(|reply| match reply {
                Message::NewLink(message) => Some(Link::parse(message)),
                _ => None,
            })),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The receive drops of the interface numbered `index`.
    pub fn link_drops(&mut self, index: u32) -> io::Result<LinkDrops> {
        let replies = self.request(Message::GetLink(link_message(index, Vec::new())), 0)?;
        let attributes = replies.into_iter().flat_map(|reply| match reply {
            Message::NewLink(message) => message.attributes,
            _ => Vec::new(),
        });
        let mut drops = attributes.filter_map(|attribute| match attribute {
            LinkAttribute::Stats64(counters) => Some(LinkDrops {
                missed: counters.rx_missed_errors,
                fifo: counters.rx_fifo_errors,
                dropped: counters.rx_dropped,
                too_long: counters.rx_length_errors,
            }),
            _ => None,
        });
        drops.next().ok_or(io::ErrorKind::NotFound.into())
    }

    pub fn set_flag(&mut self, index: u32, flag: LinkFlags, on: bool) -> io::Result<()> {
        let mut message = link_message(index, Vec::new());
        message.header.change_mask = flag;
        message.header.flags.set(flag, on);
        self.request(Message::SetLink(message), 0).map(drop)
    }

    /// Attaches a program, which stays attached when the process ends. With `replace` it replaces
    /// an attached program atomically. Without, the request fails if one is attached.
    pub fn attach_xdp(
        &mut self,
        index: u32,
        program: RawFd,
        mode: XdpMode,
        replace: bool,
    ) -> io::Result<()> {
        let flags = mode.flag()
            | if replace {
                0
            } else {
                XDP_FLAGS_UPDATE_IF_NOEXIST
            };
        let xdp = LinkAttribute::Xdp(vec![LinkXdp::Fd(program), LinkXdp::Flags(flags)]);
        self.request(Message::SetLink(link_message(index, vec![xdp])), 0)
            .map(drop)
    }

    pub fn detach_xdp(&mut self, index: u32, mode: XdpMode) -> io::Result<()> {
        self.attach_xdp(index, -1, mode, true)
    }

    pub fn add_name(&mut self, index: u32, name: String) -> io::Result<()> {
        self.request(
            Message::NewLinkProp(alternative_name(index, name)),
            NLM_F_CREATE,
        )
        .map(drop)
    }

    pub fn remove_name(&mut self, index: u32, name: String) -> io::Result<()> {
        self.request(Message::DelLinkProp(alternative_name(index, name)), 0)
            .map(drop)
    }
}
