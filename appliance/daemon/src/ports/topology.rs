//! Which NICs the configured ports use.
//!
//! On a wire each configured interface is a NIC. They are numbered in pairs, so NIC `n` is on side
//! `n & 1` and its partner is `n ^ 1`. In routed mode a port may have several NICs, which is a bond,
//! and a NIC may have several ports, which are VLANs.

use picket_netdev::{Link, Netlink};
use picket_policy::Side;
use picket_xdp::Interface;

use super::find::{Stack, check_distinct, equal_mtus, read_stacking};
use crate::config::Mode;
use crate::shared::MAX_NICS;
use crate::{Config, Error};

/// Whether the daemon has had the ports before, which decides what a port that cannot be used does
/// to the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It is an error, unless picket has had the port since the host started and it is now gone.
    First,
    /// It is left out.
    Later,
}

/// One interface that the configuration names.
pub struct PortLayout {
    pub name: String,
    /// The position of its `[[port]]` table.
    pub table: usize,
    pub side: Side,
    /// `None` if the interface is missing or cannot be used.
    pub stack: Option<Stack>,
    /// Why it is left out, if it is. The partner of a missing interface has no problem of its own.
    pub problem: Option<Error>,
    /// Positions in [`Topology::nics`]. On a wire it has none unless its partner has one too.
    pub nics: Vec<usize>,
}

pub struct Topology {
    /// The NICs that get sockets.
    pub nics: Vec<Interface>,
    /// On a wire, each is next to its partner.
    pub ports: Vec<PortLayout>,
}

impl Topology {
    pub fn find(config: &Config, attempt: Attempt) -> Result<Self, Error> {
        let stacking = read_stacking()?;
        let layout = |(table, name): (usize, &str)| {
            let mut found = Stack::find(name, config.mode, &stacking);
            if attempt == Attempt::Later {
                found = found.and_then(check_claimable);
            }
            let (stack, problem) = match found {
                Ok(stack) => (Some(stack), None),
                Err(error) => (None, Some(error)),
            };
            PortLayout {
                name: name.into(),
                table,
                side: config.side_of(table),
                stack,
                problem,
                nics: Vec::new(),
            }
        };
        let mut topology = Self {
            nics: Vec::new(),
            ports: config.interfaces().map(layout).collect(),
        };
        let found = Vec::from_iter(topology.stacks().map(|stack| &stack.interface));
        for (at, one) in found.iter().enumerate() {
            (found[at + 1..].iter()).try_for_each(|other| check_distinct(one, other))?;
        }
        match config.mode {
            Mode::Wire => topology.pair_nics(),
            Mode::Routed => topology.share_nics(),
        }
        let is_cut = config.mode == Mode::Wire && topology.nics.is_empty();
        for at in 0..topology.ports.len() {
            let is_excused =
                || !is_cut && (attempt == Attempt::Later || topology.was_removed(at, config.mode));
            if topology.ports[at].problem.is_some() && !is_excused() {
                topology.ports[at].problem.take().map_or(Ok(()), Err)?;
            }
        }
        match topology.nics.len() {
            count if count > MAX_NICS => Err(Error::TooManyNics {
                count,
                limit: MAX_NICS,
            }),
            _ => Ok(topology),
        }
    }

    fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.ports.iter().filter_map(|port| port.stack.as_ref())
    }

    fn pair_nics(&mut self) {
        for pair in self.ports.as_chunks_mut::<2>().0 {
            let [Some(one), Some(other)] = pair.each_ref().map(|port| port.stack.as_ref()) else {
                continue;
            };
            let [one, other] = [one, other].map(|stack| stack.interface.clone());
            pair[0].problem = equal_mtus((&one.name, one.mtu), (&other.name, other.mtu)).err();
            if pair[0].problem.is_none() {
                for (port, nic) in pair.iter_mut().zip([one, other]) {
                    port.nics.push(self.nics.len());
                    self.nics.push(nic);
                }
            }
        }
    }

    fn share_nics(&mut self) {
        for port in &mut self.ports {
            for nic in port.stack.iter().flat_map(|stack| &stack.nics) {
                let known = self.nics.iter().position(|other| other.index == nic.index);
                port.nics.push(known.unwrap_or(self.nics.len()));
                self.nics.extend(known.is_none().then(|| nic.clone()));
            }
        }
    }

    /// Tells an interface that was a port and is gone from a name that was mistyped.
    fn was_removed(&self, at: usize, mode: Mode) -> bool {
        let port = &self.ports[at];
        let is_marked = |partner: &Stack| {
            link_of(&partner.interface).is_ok_and(|link| picket_xdp::is_marked(&link))
        };
        port.is_missing()
            && match mode {
                Mode::Routed => picket_xdp::was_routed_port(&port.name),
                Mode::Wire => self.ports[at ^ 1].stack.as_ref().is_some_and(is_marked),
            }
    }

    /// The ports that use a NIC.
    pub fn ports_on(&self, nic: usize) -> impl Iterator<Item = (&PortLayout, &Stack)> {
        let ports = self.ports.iter();
        ports
            .filter(move |port| port.nics.contains(&nic))
            .filter_map(|port| Some((port, port.stack.as_ref()?)))
    }

    /// The kernel's numbers for each port's interface and for its NICs.
    pub fn numbers(&self) -> Vec<Option<(u32, Vec<u32>)>> {
        let numbers = |port: &PortLayout| {
            let nics = port.nics.iter().map(|&nic| self.nics[nic].index);
            Some((port.stack.as_ref()?.interface.index, nics.collect()))
        };
        self.ports.iter().map(numbers).collect()
    }
}

impl PortLayout {
    fn is_missing(&self) -> bool {
        matches!(
            &self.problem,
            Some(Error::Port(picket_xdp::Error::NoInterface { name })) if *name == self.name
        )
    }

    /// Why the port is left out, for an operator.
    pub fn absence(&self) -> Option<String> {
        let (name, problem) = (&self.name, self.problem.as_ref()?);
        Some(match self.is_missing() {
            true => format!("{name} is missing, and rejoins when it returns"),
            false => format!("{name} is left out: {problem}"),
        })
    }
}

/// Finds what [`claim`](super::Claimed::new) would refuse, which would stop the other ports too.
fn check_claimable(stack: Stack) -> Result<Stack, Error> {
    for nic in &stack.nics {
        picket_xdp::check_mtu(&nic.name, nic.mtu)?;
        picket_xdp::attached_mode(&link_of(nic)?)?;
    }
    Ok(stack)
}

pub fn link_of(interface: &Interface) -> Result<Link, Error> {
    let link = Netlink::open().and_then(|mut netlink| netlink.link(interface.index));
    let link = link.map_err(Error::system("read the port's settings"))?;
    let name = interface.name.clone();
    Ok(link.ok_or(picket_xdp::Error::NoInterface { name })?)
}
