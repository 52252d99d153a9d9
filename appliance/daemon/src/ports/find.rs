//! Finding a port's interface and the NICs beneath it, and refusing those that cannot work.
//!
//! Sockets go only on NICs, veths and taps. A bond runs its XDP program on its members, whose
//! frames cannot reach a socket on the bond. Other stacked interfaces deliver merged frames and
//! unfinished checksums.

use std::fmt::{self, Display, Formatter};

use picket_netdev::{Layer, Netlink, Stacking, VlanTag};
use picket_xdp::Interface;

use crate::config::Mode;
use crate::{Config, Error};

/// The modes in which a bond has one Ethernet address, and sends each flow by one member.
const BOND_MODES: [&str; 3] = ["802.3ad", "active-backup", "balance-xor"];

/// A port's interface, and what lies beneath it.
#[derive(Clone)]
pub struct Stack {
    pub interface: Interface,
    pub vlan: Option<VlanTag>,
    /// The number of the bond that the interface is, or is a VLAN of.
    pub bond: Option<u32>,
    pub nics: Vec<Interface>,
}

impl Stack {
    pub fn find(name: &str, mode: Mode, stacking: &Stacking) -> Result<Self, Error> {
        let interface = Interface::find(name)?;
        let mut stack = Self {
            nics: vec![interface.clone()],
            interface,
            vlan: None,
            bond: None,
        };
        if mode == Mode::Routed {
            stack.descend(stacking)?;
        }
        for nic in &stack.nics {
            check_kind(nic, mode, stacking)?;
            if let Some(tag) = stack.vlan {
                picket_xdp::check_tags(nic, tag)?;
            }
        }
        Ok(stack)
    }

    /// Whether the port is a NIC itself, and not a bond or a VLAN.
    pub fn is_nic(&self) -> bool {
        self.vlan.is_none() && self.bond.is_none()
    }

    fn descend(&mut self, stacking: &Stacking) -> Result<(), Error> {
        let name = || self.interface.name.clone();
        let top = stacking.get(self.interface.index);
        let mut layer = top.ok_or_else(|| picket_xdp::Error::NoInterface { name: name() })?;
        check_free(layer, stacking)?;
        if layer.vlan.is_some() {
            self.vlan = layer.vlan;
            let parent = layer.parent.and_then(|index| stacking.get(index));
            layer = parent.ok_or_else(|| Error::HiddenParent { name: name() })?;
            check_free(layer, stacking)?;
            self.nics = vec![Interface::find(&layer.name)?];
        }
        if let Some(bond) = layer.bond {
            if !BOND_MODES.contains(&bond.mode) {
                return Err(Error::BondMode {
                    name: layer.name.clone(),
                    mode: bond.mode,
                });
            }
            let members = stacking.members_of(layer.index);
            let members = members.map(|member| Interface::find(&member.name));
            self.nics = members.collect::<Result<_, _>>()?;
            self.bond = Some(layer.index);
        }
        Ok(())
    }
}

/// Describes a bond or a VLAN, as in "VLAN 10 on a bond of eth1, eth2".
impl Display for Stack {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (self.vlan.iter()).try_for_each(|tag| write!(f, "VLAN {} on ", tag.id))?;
        let nics = Vec::from_iter(self.nics.iter().map(|nic| &*nic.name)).join(", ");
        match self.bond {
            Some(_) if nics.is_empty() => f.write_str("a bond with no members"),
            Some(_) => write!(f, "a bond of {nics}"),
            None => f.write_str(&nics),
        }
    }
}

pub fn read_stacking() -> Result<Stacking, Error> {
    let stacking = Netlink::open().and_then(|mut netlink| netlink.stacking());
    stacking.map_err(Error::system("list the interfaces"))
}

/// Finds two NICs and checks that they can be the ends of a wire.
pub fn find_pair(names: [&str; 2]) -> Result<Vec<Interface>, Error> {
    let stacking = read_stacking()?;
    let [one, other] = names.map(|name| Stack::find(name, Mode::Wire, &stacking));
    let (one, other) = (one?.interface, other?.interface);
    check_distinct(&one, &other)?;
    equal_mtus((&one.name, one.mtu), (&other.name, other.mtu))?;
    Ok(vec![one, other])
}

pub fn check_distinct(one: &Interface, other: &Interface) -> Result<(), Error> {
    if one.index != other.index {
        return Ok(());
    }
    let (one, other) = (one.name.clone(), other.name.clone());
    Err(Error::SameInterface { one, other })
}

fn check_free(layer: &Layer, stacking: &Stacking) -> Result<(), Error> {
    let name = layer.name.clone();
    match layer.controller.map(|index| stacking.get(index)) {
        None => Ok(()),
        Some(Some(bond)) if bond.bond.is_some() => Err(Error::BondMember {
            name,
            bond: bond.name.clone(),
        }),
        Some(_) => Err(Error::Member { name }),
    }
}

fn check_kind(nic: &Interface, mode: Mode, stacking: &Stacking) -> Result<(), Error> {
    let name = nic.name.clone();
    let member = stacking.members_of(nic.index).next();
    let instead = match (nic.kind.as_deref(), member.map(|layer| layer.name.clone())) {
        (None | Some("veth" | "tun"), None) => return Ok(()),
        // Azure's accelerated networking and virtio's failover make such a NIC.
        (None, Some(member)) => return Err(Error::HasMember { name, member }),
        (Some("bond"), _) if mode == Mode::Wire => {
            "delete it and list its NICs under `interface`, or write `mode = \"routed\"`".into()
        }
        (Some("vlan"), _) if mode == Mode::Wire => {
            "name the NIC beneath it: a wire carries the frames of every VLAN".into()
        }
        (Some("bond" | "vlan"), _) => {
            "stack at most a bond on NICs, and one VLAN on a NIC or a bond".into()
        }
        (_, Some(member)) => format!("take a NIC such as {member} out of it, and name that"),
        (Some("macvlan" | "macvtap" | "ipvlan" | "ipvtap"), _) => "name the NIC beneath it".into(),
        _ => "name a NIC, a veth or a tap".into(),
    };
    let kind = nic.kind.clone().unwrap_or_default();
    Err(Error::UnsupportedKind {
        name,
        kind,
        instead,
    })
}

pub fn equal_mtus(one: (&str, u32), other: (&str, u32)) -> Result<(), Error> {
    if one.1 == other.1 {
        return Ok(());
    }
    let (small, large) = if one.1 < other.1 {
        (one, other)
    } else {
        (other, one)
    };
    Err(Error::UnequalMtus {
        small: small.0.into(),
        small_mtu: small.1,
        large: large.0.into(),
        large_mtu: large.1,
    })
}

/// The interfaces that a configuration names, and the NICs beneath its bonds and VLANs.
pub fn interfaces_of(config: &Config) -> Result<Vec<String>, Error> {
    let names = config.interfaces().map(|(_, name)| name.into());
    with_nics(names.collect(), |_| config.mode == Mode::Routed)
}

/// `names`, and the members of the bonds among them. The NIC beneath a VLAN is not added, since it
/// may carry other ports.
pub fn with_members(names: Vec<String>) -> Result<Vec<String>, Error> {
    with_nics(names, |stack| stack.vlan.is_none())
}

fn with_nics(
    mut names: Vec<String>,
    wanted: impl Fn(&Stack) -> bool,
) -> Result<Vec<String>, Error> {
    let stacking = read_stacking()?;
    let stacks = (names.iter()).filter_map(|name| Stack::find(name, Mode::Routed, &stacking).ok());
    for nic in Vec::from_iter(stacks.filter(wanted).flat_map(|stack| stack.nics)) {
        if !names.contains(&nic.name) {
            names.push(nic.name);
        }
    }
    Ok(names)
}
