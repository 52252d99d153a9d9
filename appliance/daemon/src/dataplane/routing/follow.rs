//! Keeps the snapshots current with the kernel.
//!
//! On any netlink notification a thread reads its tables in full. Applying notifications one by one
//! would be quicker for a large table. But they are lost in a burst, and the kernel sends none for
//! IPv4 routes that it removes with a link or an address. While a table cannot be read, the last
//! snapshot stays in force.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use hashbrown::HashSet;
use picket_netdev::{Events, Netlink, Topic};
use picket_xdp::Sleeper;

use super::neighbours::Neighbours;
use super::state::Routing;
use super::table::RouteTable;
use crate::Error;
use crate::shared::StopSignal;

/// How often to retry a table that could not be read, and to confirm the neighbours in use.
const TICK: Duration = Duration::from_secs(1);
/// The pause after each read, so that the next one covers a whole burst of changes.
const DEBOUNCE: Duration = Duration::from_millis(2);
/// How many gateways are resolved before a packet needs them. The kernel's table holds far more.
const READY_GATEWAYS: usize = 256;

impl Routing {
    /// Follows the kernel for as long as `work` runs, and calls `wake` after each change.
    pub fn follow_during<T>(
        &self,
        wake: impl Fn() + Sync,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let listen =
            |topics| Events::open(topics).map_err(Error::system("watch the routes and neighbours"));
        let routes = listen(&[Topic::Links, Topic::Addresses, Topic::Routes])?;
        let neighbours = listen(&[Topic::Links, Topic::Addresses, Topic::Neighbours])?;
        thread::scope(|scope| {
            let _guards = [&self.stop_routes, &self.stop_neighbours].map(StopSignal::set_on_drop);
            let named = |name: &str| thread::Builder::new().name(name.into());
            named("routes")
                .spawn_scoped(scope, || self.follow_routes(&routes, &wake))
                .and_then(|_| {
                    named("neighbours")
                        .spawn_scoped(scope, || self.follow_neighbours(&neighbours, &wake))
                })
                .map_err(Error::system("start a thread"))?;
            work()
        })
    }

    fn follow_routes(&self, events: &Events, wake: &impl Fn()) {
        let mut follower = Follower::new("routes", &self.table, events, &self.stop_routes);
        let read = |netlink: &mut Netlink, before: &RouteTable| {
            RouteTable::read(netlink, &self.ports, before.generation.wrapping_add(1))
        };
        while follower.refresh(read, wake) {
            follower.sleeper.sleep(TICK);
        }
    }

    fn follow_neighbours(&self, events: &Events, wake: &impl Fn()) {
        let mut follower = Follower::new(
            "neighbours",
            &self.neighbours,
            events,
            &self.stop_neighbours,
        );
        let read = |netlink: &mut Netlink, before: &Neighbours| {
            Neighbours::read(netlink, &self.ports, &self.nics, before)
        };
        let mut next_tick = Instant::now();
        while follower.refresh(read, wake) {
            let is_tick = Instant::now() >= next_tick;
            if is_tick {
                next_tick = Instant::now() + TICK;
            }
            self.resolve_neighbours(is_tick);
            follower
                .sleeper
                .sleep(next_tick.saturating_duration_since(Instant::now()));
        }
    }

    /// The kernel sends none of the forwarded packets, so it must be told which neighbours matter.
    fn resolve_neighbours(&self, is_tick: bool) {
        let neighbours = self.neighbours.load_full();
        let mut needed: HashSet<_> = (0..self.unresolved.len())
            .map_while(|_| self.unresolved.pop())
            .collect();
        if is_tick {
            needed.extend(self.table.load().gateways(READY_GATEWAYS));
        }
        needed.retain(|neighbour| !neighbours.knows(*neighbour));
        if is_tick {
            needed.extend(neighbours.take_stale_in_use());
        }
        if needed.is_empty() {
            return;
        }
        // Whatever fails here shows as `no_neighbour` drops, and the next packet asks again.
        let Ok(mut netlink) = Netlink::open() else {
            return;
        };
        for neighbour in needed {
            let interface = self.ports[usize::from(neighbour.port)].interface;
            if let Some(interface) = interface
                && let Err(error) = netlink.use_neighbour(interface, neighbour.address)
            {
                log::debug!("cannot resolve {}: {error}", neighbour.address);
            }
        }
    }
}

/// One thread's copy of something that the kernel keeps.
struct Follower<'a, T> {
    what: &'static str,
    published: &'a ArcSwap<T>,
    events: &'a Events,
    stop: &'a StopSignal,
    sleeper: Sleeper<'a>,
    /// Old snapshots, kept until no worker uses them, so that no worker has to free one.
    retired: Vec<Arc<T>>,
    is_behind: bool,
    is_failing: bool,
}

impl<'a, T> Follower<'a, T> {
    fn new(
        what: &'static str,
        published: &'a ArcSwap<T>,
        events: &'a Events,
        stop: &'a StopSignal,
    ) -> Self {
        Self {
            what,
            published,
            events,
            stop,
            sleeper: Sleeper::new(&stop.doorbell, [events.as_fd()]),
            retired: Vec::new(),
            // The first read came before the subscription to changes.
            is_behind: true,
            is_failing: false,
        }
    }

    /// Reads the table again if it may have changed. False once the thread must stop.
    fn refresh(
        &mut self,
        read: impl Fn(&mut Netlink, &T) -> io::Result<T>,
        wake: impl Fn(),
    ) -> bool {
        self.retired.retain(|old| Arc::strong_count(old) > 1);
        self.is_behind |= self.events.clear();
        if self.is_behind && !self.stop.is_set() {
            let before = self.published.load_full();
            match Netlink::open().and_then(|mut netlink| read(&mut netlink, &before)) {
                Ok(now) => {
                    self.retired.push(self.published.swap(Arc::new(now)));
                    (self.is_behind, self.is_failing) = (false, false);
                    wake();
                }
                Err(_) if self.is_failing => {}
                Err(error) => {
                    log::error!("keeping the {} as they were: {error}", self.what);
                    self.is_failing = true;
                }
            }
            thread::sleep(DEBOUNCE);
        }
        !self.stop.is_set()
    }
}
