//! The kernel's main and local routing tables, with nexthop objects and groups resolved to their hops.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::Netlink;
use crate::attributes::{self, u16_at, u32_at};

const RTM_GETNEXTHOP: u16 = 106;
const RTM_F_CLONED: u32 = 0x200;
const RTNH_F_DEAD: u32 = 1;
const RTNH_F_LINKDOWN: u32 = 16;
const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;
const RTA_NH_ID: u16 = 30;
const RTAX_MTU: u16 = 2;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const NHA_ENCAP: u16 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub network: IpAddr,
    pub prefix_len: u8,
    pub metric: u32,
    pub mtu: Option<u32>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// At least one hop. Those that the kernel marks as dead are left out.
    Hops(Vec<Hop>),
    /// One of the host's own addresses, or a broadcast address.
    Host,
    Blackhole,
    Unreachable,
    Prohibited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hop {
    pub interface: u32,
    /// It may be of either address family. Without a gateway, the destination is on the link.
    pub gateway: Option<IpAddr>,
    pub weight: u32,
    pub has_carrier: bool,
    /// The kernel would wrap the packet, as for MPLS or SRv6.
    pub encapsulates: bool,
}

impl Hop {
    /// `None` if `flags` say that it is dead.
    fn with_flags(self, flags: u32) -> Option<Self> {
        (flags & RTNH_F_DEAD == 0).then_some(Self {
            has_carrier: flags & RTNH_F_LINKDOWN == 0,
            ..self
        })
    }

    fn read(&mut self, kind: u16, value: &[u8]) {
        match kind {
            libc::RTA_OIF => self.interface = u32_at(value, 0),
            libc::RTA_GATEWAY => self.gateway = attributes::address(value),
            // The address follows its family.
            RTA_VIA => self.gateway = value.get(2..).and_then(attributes::address),
            RTA_ENCAP => self.encapsulates = true,
            _ => {}
        }
    }
}

/// The hops of each nexthop object, by its id.
type Objects = HashMap<u32, Vec<Hop>>;

impl Netlink {
    /// Calls `each` for every route that selects by destination alone, until it fails.
    pub fn routes(&mut self, mut each: impl FnMut(Route) -> io::Result<()>) -> io::Result<()> {
        let objects = self.nexthop_objects()?;
        self.dump(libc::RTM_GETROUTE, [0; 12], |header, rest| {
            route(header, rest, &objects).map_or(Ok(()), &mut each)
        })
    }

    fn nexthop_objects(&mut self) -> io::Result<Objects> {
        let (mut objects, mut groups) = (Objects::new(), Vec::new());
        // nhmsg: family, scope, protocol, reserved, flags
        self.dump(RTM_GETNEXTHOP, [0; 8], |header, rest| {
            let (mut id, mut members) = (0, None);
            let mut hop = Hop {
                weight: 1,
                ..Hop::default()
            };
            for (kind, value) in attributes::each(rest) {
                match kind {
                    NHA_ID => id = u32_at(value, 0),
                    NHA_GROUP => members = Some(value.as_chunks::<8>().0.to_vec()),
                    NHA_OIF => hop.interface = u32_at(value, 0),
                    NHA_GATEWAY => hop.gateway = attributes::address(value),
                    NHA_ENCAP => hop.encapsulates = true,
                    _ => {}
                }
            }
            match members {
                Some(members) => groups.push((id, members)),
                None => drop(objects.insert(id, Vec::from_iter(hop.with_flags(u32_at(header, 4))))),
            }
            Ok(())
        })?;
        for (id, members) in groups {
            // nexthop_grp: id, then the low and high bytes of the weight less one
            let hops = members.iter().filter_map(|member| {
                Some(Hop {
                    weight: u32::from(u16::from_le_bytes([member[4], member[5]])) + 1,
                    ..*objects.get(&u32_at(member, 0))?.first()?
                })
            });
            let hops = hops.collect();
            objects.insert(id, hops);
        }
        Ok(objects)
    }
}

fn route(header: &[u8; 12], rest: &[u8], objects: &Objects) -> Option<Route> {
    let [
        family,
        prefix_len,
        source_len,
        tos,
        table,
        _protocol,
        _scope,
        route_type,
        ..,
    ] = *header;
    let flags = u32_at(header, 8);
    let is_followed = matches!(table, libc::RT_TABLE_MAIN | libc::RT_TABLE_LOCAL);
    if !is_followed || source_len != 0 || tos != 0 || flags & RTM_F_CLONED != 0 {
        return None;
    }
    let mut network = match family.into() {
        libc::AF_INET => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        libc::AF_INET6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let (mut metric, mut mtu, mut object, mut several) = (0, None, None, None);
    let mut only = Hop {
        weight: 1,
        ..Hop::default()
    };
    for (kind, value) in attributes::each(rest) {
        match kind {
            libc::RTA_DST => network = attributes::address(value)?,
            libc::RTA_PRIORITY => metric = u32_at(value, 0),
            libc::RTA_METRICS => {
                let found = attributes::each(value).find(|(kind, _)| *kind == RTAX_MTU);
                mtu = found.map(|(_, value)| u32_at(value, 0));
            }
            libc::RTA_MULTIPATH => several = Some(multipath(value)),
            RTA_NH_ID => object = Some(objects.get(&u32_at(value, 0)).cloned().unwrap_or_default()),
            _ => only.read(kind, value),
        }
    }
    let target = match route_type {
        libc::RTN_UNICAST => {
            // Unless `nexthop_compat_mode` is off, a route repeats its object's hops. Those are
            // preferred: the object may be newer than the list of objects.
            let single = (only.interface != 0).then(|| Vec::from_iter(only.with_flags(flags)));
            Target::Hops(
                several
                    .or(single)
                    .or(object)
                    .filter(|hops| !hops.is_empty())?,
            )
        }
        libc::RTN_BLACKHOLE => Target::Blackhole,
        libc::RTN_UNREACHABLE | libc::RTN_THROW => Target::Unreachable,
        libc::RTN_PROHIBIT => Target::Prohibited,
        _ => Target::Host,
    };
    Some(Route {
        network,
        prefix_len,
        metric,
        mtu,
        target,
    })
}

fn multipath(mut rest: &[u8]) -> Vec<Hop> {
    let mut hops = Vec::new();
    // rtnexthop: length, flags, the weight less one, index
    while let Some((header, own)) = rest
        .get(..u16_at(rest, 0).into())
        .and_then(<[u8]>::split_first_chunk::<8>)
    {
        let mut hop = Hop {
            interface: u32_at(header, 4),
            weight: u32::from(header[3]) + 1,
            ..Hop::default()
        };
        attributes::each(own).for_each(|(kind, value)| hop.read(kind, value));
        hops.extend(hop.with_flags(header[2].into()));
        rest = rest
            .get(8 + own.len().next_multiple_of(4)..)
            .unwrap_or_default();
    }
    hops
}
