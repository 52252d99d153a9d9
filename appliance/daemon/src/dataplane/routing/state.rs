//! The routing state that all workers share.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use crossbeam::queue::ArrayQueue;
use picket_xdp::{Netlink, Port};

use super::neighbours::{Neighbour, Neighbours};
use super::port::RoutedPort;
use super::table::RouteTable;
use crate::config::Mode;
use crate::shared::StopSignal;
use crate::{Config, Error};

/// The most neighbours that may be queued for resolution.
const MAX_UNRESOLVED: usize = 1024;

/// What the workers' routers share with the threads that follow the kernel.
pub struct Routing {
    /// By port.
    pub(super) ports: Vec<RoutedPort>,
    pub(super) table: ArcSwap<RouteTable>,
    pub(super) neighbours: ArcSwap<Neighbours>,
    /// Neighbours that a worker needs resolved.
    pub(super) unresolved: ArrayQueue<Neighbour>,
    pub(super) stop_routes: StopSignal,
    pub(super) stop_neighbours: StopSignal,
}

impl Routing {
    /// Reads the kernel's tables, and gives the host's addresses to the ports. `None` in wire mode.
    pub fn of(config: &Config, ports: &[Port]) -> Result<Option<Self>, Error> {
        if config.mode == Mode::Wire {
            return Ok(None);
        }
        let port = |(at, port): (usize, &Port)| RoutedPort {
            interface: port.interface().index,
            side: config.side_of(at),
            own: Arc::clone(
                port.own_addresses()
                    .expect("the port was claimed for routed mode"),
            ),
        };
        let routing = Self::new(ports.iter().enumerate().map(port).collect());
        routing
            .map(Some)
            .map_err(Error::system("read the kernel's routes and neighbours"))
    }

    fn new(ports: Vec<RoutedPort>) -> io::Result<Self> {
        let mut netlink = Netlink::open()?;
        let neighbours = Neighbours::read(&mut netlink, &ports, &Neighbours::default())?;
        Ok(Self {
            table: ArcSwap::from_pointee(RouteTable::read(&mut netlink, &ports, 0)?),
            neighbours: ArcSwap::from_pointee(neighbours),
            ports,
            unresolved: ArrayQueue::new(MAX_UNRESOLVED),
            stop_routes: StopSignal::new()?,
            stop_neighbours: StopSignal::new()?,
        })
    }
}
