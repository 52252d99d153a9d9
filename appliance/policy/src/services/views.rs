//! Lists every backend of the compiled Services, former ones included, for blocks to be matched
//! against. Generations end at `u32::MAX` for what is still current.

use std::net::IpAddr;
use std::ops::Range;

use picket_model::{Port, Service};

use super::backends::Backends;
use super::index::ServiceIndex;
use super::pool::Pool;
use crate::ClusterId;

pub(crate) struct ServiceView<'a> {
    pub position: u32,
    pub cluster: ClusterId,
    pub definition: &'a Service,
    backends: &'a Backends,
}

pub(crate) struct PoolView<'a> {
    pool: &'a Pool,
    pub ports: Vec<PortView>,
}

/// A port of the Service that leads to a pool.
pub(crate) struct PortView {
    pub port: Port,
    pub target: Port,
    pub generations: Range<u32>,
}

impl ServiceIndex {
    pub fn views(&self) -> impl Iterator<Item = ServiceView<'_>> {
        (self.services.iter().zip(0..)).map(|(service, position)| ServiceView {
            position,
            cluster: service.cluster,
            definition: service.definition(),
            backends: &service.backends,
        })
    }
}

impl<'a> ServiceView<'a> {
    pub fn pools(&self) -> Vec<PoolView<'a>> {
        let view = |pool| PoolView {
            pool,
            ports: Vec::new(),
        };
        let mut pools = Vec::from_iter(self.backends.pools().map(view));
        let mut ports = Vec::from_iter(self.definition.ports.iter().map(|it| it.port));
        ports.sort_unstable();
        ports.dedup();
        for port in ports {
            for (target, _) in self.backends.targets(port) {
                pools[target.pool].ports.push(PortView {
                    port,
                    target: Port::new(port.protocol, target.port),
                    generations: target.membership.joined..target.membership.left,
                });
            }
        }
        pools
    }
}

impl PoolView<'_> {
    /// Each address as the Service's cluster sees it, and when it was a member.
    pub fn members(&self) -> impl Iterator<Item = (IpAddr, Range<u32>)> {
        (self.pool.memberships()).map(|(address, it)| (address, it.joined..it.left))
    }
}
