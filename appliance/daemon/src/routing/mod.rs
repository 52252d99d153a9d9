//! Routed mode. `docs/routed.md` describes it.
//!
//! The kernel keeps the routes and the neighbours, and two threads copy them into immutable
//! snapshots, one each, so that a large routing table never delays a neighbour. Each worker's
//! [`Router`] reads those without a lock, and never holds the last reference to one.

mod datagram;
mod follow;
mod notice;
mod router;
mod table;
mod vicinity;
mod waiting;

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use crossbeam::queue::ArrayQueue;
use picket_policy::Side;
use picket_xdp::{Netlink, OwnAddresses, Port};

pub use self::datagram::fragment;
pub use self::notice::MAX_NOTICE;
pub use self::router::{Departure, Obstacle, Router};
use self::table::Table;
use self::vicinity::{Neighbour, Vicinity};
use crate::config::Mode;
use crate::shift::Shift;
use crate::{Config, Error};

/// The neighbours that may wait to be asked for.
const WANTED: usize = 1024;

/// What stays the same about a port.
struct Berth {
    interface: u32,
    side: Side,
    own: Arc<OwnAddresses>,
}

/// What the workers' routers share with the threads that follow the kernel.
pub struct Routing {
    /// By port.
    berths: Vec<Berth>,
    table: ArcSwap<Table>,
    vicinity: ArcSwap<Vicinity>,
    /// Neighbours that a worker has a packet for, and no address of.
    wanted: ArrayQueue<Neighbour>,
    following_routes: Shift,
    following_neighbours: Shift,
}

impl Routing {
    /// Reads the kernel's tables, and tells the ports which addresses are the host's. A wire has none.
    pub fn of(config: &Config, ports: &[Port]) -> Result<Option<Self>, Error> {
        if config.mode == Mode::Wire {
            return Ok(None);
        }
        let berth = |(at, port): (usize, &Port)| Berth {
            interface: port.interface().index,
            side: config.side_of(at),
            own: Arc::clone(
                port.own_addresses()
                    .expect("the port was claimed for routed mode"),
            ),
        };
        let routing = Self::new(ports.iter().enumerate().map(berth).collect());
        routing
            .map(Some)
            .map_err(Error::system("read the kernel's routes and neighbours"))
    }

    fn new(berths: Vec<Berth>) -> io::Result<Self> {
        let mut netlink = Netlink::open()?;
        let vicinity = Vicinity::read(&mut netlink, &berths, &Vicinity::default())?;
        Ok(Self {
            table: ArcSwap::from_pointee(Table::read(&mut netlink, &berths, 0)?),
            vicinity: ArcSwap::from_pointee(vicinity),
            berths,
            wanted: ArrayQueue::new(WANTED),
            following_routes: Shift::new()?,
            following_neighbours: Shift::new()?,
        })
    }
}
