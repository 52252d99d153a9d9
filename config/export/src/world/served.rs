//! A Service with its backends. Ports refer to pools of backends, so the two never multiply.

use std::net::IpAddr;
use std::rc::Rc;

use picket_model::Port;

use crate::objects::{Entry, Readiness, Service};

pub struct Served<'a> {
    pub service: &'a Entry<Service>,
    /// The positions, among the cluster's pods, of those that its selector matches.
    pub selected: Vec<usize>,
    /// From its slices or, if it has none, from its selector.
    pub pools: Vec<Pool>,
}

impl Served<'_> {
    /// How many entries its backends take in the export.
    pub fn size(&self) -> usize {
        let size = |pool: &Pool| pool.backends.len() + pool.port_count();
        self.pools.iter().map(size).sum()
    }

    /// How many pairs of a backend and a target port it has.
    pub fn pairs(&self) -> usize {
        let pairs = |pool: &Pool| pool.backends.len() * pool.targets.len();
        self.pools.iter().map(pairs).sum()
    }
}

/// Backends that serve the same ports on the same target ports.
#[derive(Default)]
pub struct Pool {
    /// Each address is as the Service's cluster sees it.
    pub backends: Vec<(IpAddr, Readiness)>,
    /// Each target port, with the Service's ports that lead to it.
    pub targets: Vec<(Port, Rc<[Port]>)>,
}

impl Pool {
    pub fn target_ports(&self) -> impl Iterator<Item = Port> {
        self.targets.iter().map(|(target, _)| *target)
    }

    pub fn port_count(&self) -> usize {
        self.targets.iter().map(|(_, ports)| ports.len()).sum()
    }
}
