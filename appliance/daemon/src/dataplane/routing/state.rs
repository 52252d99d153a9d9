//! The routing state that all workers share.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use crossbeam::queue::ArrayQueue;
use picket_netdev::Netlink;
use picket_xdp::Port;

use super::neighbour_queue;
use super::neighbours::{Neighbour, Neighbours};
use super::port::{RoutedNic, RoutedPort};
use super::table::RouteTable;
use crate::config::Mode;
use crate::shared::{PortStatus, StopSignal};
use crate::{Config, Error};

/// What the workers' routers share with the threads that follow the kernel.
pub struct Routing {
    pub sides: usize,
    /// By port.
    pub(super) ports: Vec<RoutedPort>,
    pub(super) nics: Vec<RoutedNic>,
    pub(super) table: ArcSwap<RouteTable>,
    pub(super) neighbours: ArcSwap<Neighbours>,
    /// Neighbours that a worker needs resolved. It has a place for every frame that the workers can
    /// queue, so the shares of their queues apply here too.
    pub(super) unresolved: ArrayQueue<Neighbour>,
    pub(super) stop_routes: StopSignal,
    pub(super) stop_neighbours: StopSignal,
}

impl Routing {
    /// Reads the kernel's tables, and gives the host's addresses to the ports. `None` in wire mode.
    pub fn of(
        config: &Config,
        ports: &[PortStatus],
        nics: &[Port],
        workers: usize,
    ) -> Result<Option<Self>, Error> {
        if config.mode == Mode::Wire {
            return Ok(None);
        }
        let nic = |(at, nic): (usize, &Port)| {
            let own = nic.own_addresses();
            let own = own.expect("the NIC was claimed for routed mode");
            RoutedNic::new(at, ports, Arc::clone(own))
        };
        let routing = Self::new(
            ports.iter().map(RoutedPort::of).collect(),
            nics.iter().enumerate().map(nic).collect(),
            config.first_ports().count(),
            workers,
        );
        routing
            .map(Some)
            .map_err(Error::system("read the kernel's routes and neighbours"))
    }

    fn new(
        ports: Vec<RoutedPort>,
        nics: Vec<RoutedNic>,
        sides: usize,
        workers: usize,
    ) -> io::Result<Self> {
        let mut netlink = Netlink::open()?;
        let neighbours = Neighbours::read(&mut netlink, &ports, &nics, &Neighbours::default())?;
        Ok(Self {
            table: ArcSwap::from_pointee(RouteTable::read(&mut netlink, &ports, 0)?),
            neighbours: ArcSwap::from_pointee(neighbours),
            sides,
            ports,
            nics,
            unresolved: ArrayQueue::new(workers * neighbour_queue::capacity(sides)),
            stop_routes: StopSignal::new()?,
            stop_neighbours: StopSignal::new()?,
        })
    }
}
