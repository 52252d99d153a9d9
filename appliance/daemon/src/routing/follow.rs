//! Keeping the snapshots in step with the kernel.
//!
//! Any notice makes a thread read its tables whole. Applying notices one by one would be quicker for
//! a large table, but they are lost in a burst, and IPv4 routes that go with a link or an address
//! get none. While a table cannot be read, the last snapshot stays in force.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use hashbrown::HashSet;
use picket_xdp::{Events, Netlink, Sleeper, Topic};

use super::Routing;
use super::table::Table;
use super::vicinity::Vicinity;
use crate::Error;
use crate::shift::Shift;

/// How often to retry a table that could not be read, and to confirm the neighbours in use.
const TICK: Duration = Duration::from_secs(1);
/// The pause after a reading, which lets the next one cover a whole burst.
const SETTLE: Duration = Duration::from_millis(2);
/// The gateways that are resolved before any packet needs them: well within the kernel's table.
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
            let _endings =
                [&self.following_routes, &self.following_neighbours].map(Shift::end_on_drop);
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
        let mut copy = Mirror::new("routes", &self.table, events, &self.following_routes);
        let read = |netlink: &mut Netlink, before: &Table| {
            Table::read(netlink, &self.berths, before.generation.wrapping_add(1))
        };
        while copy.refresh(read, wake) {
            copy.sleeper.sleep(TICK);
        }
    }

    fn follow_neighbours(&self, events: &Events, wake: &impl Fn()) {
        let mut copy = Mirror::new(
            "neighbours",
            &self.vicinity,
            events,
            &self.following_neighbours,
        );
        let read = |netlink: &mut Netlink, before: &Vicinity| {
            Vicinity::read(netlink, &self.berths, before)
        };
        let mut next_tick = Instant::now();
        while copy.refresh(read, wake) {
            let is_tick = Instant::now() >= next_tick;
            if is_tick {
                next_tick = Instant::now() + TICK;
            }
            self.ask_for_neighbours(is_tick);
            copy.sleeper
                .sleep(next_tick.saturating_duration_since(Instant::now()));
        }
    }

    /// The kernel sends none of the forwarded packets, so it must be told which neighbours matter.
    fn ask_for_neighbours(&self, is_tick: bool) {
        let vicinity = self.vicinity.load_full();
        let mut asking: HashSet<_> = (0..self.wanted.len())
            .map_while(|_| self.wanted.pop())
            .collect();
        if is_tick {
            asking.extend(self.table.load().gateways(READY_GATEWAYS));
        }
        asking.retain(|neighbour| !vicinity.knows(*neighbour));
        if is_tick {
            asking.extend(vicinity.take_doubtful());
        }
        if asking.is_empty() {
            return;
        }
        // Whatever fails here shows as `no_neighbour` drops, and the next packet asks again.
        let Ok(mut netlink) = Netlink::open() else {
            return;
        };
        for neighbour in asking {
            let interface = self.berths[usize::from(neighbour.port)].interface;
            if let Err(error) = netlink.use_neighbour(interface, neighbour.address) {
                log::debug!("cannot resolve {}: {error}", neighbour.address);
            }
        }
    }
}

/// One thread's copy of something that the kernel keeps.
struct Mirror<'a, T> {
    what: &'static str,
    published: &'a ArcSwap<T>,
    events: &'a Events,
    shift: &'a Shift,
    sleeper: Sleeper<'a>,
    /// Kept until every worker has let go, so that none has to free one.
    retired: Vec<Arc<T>>,
    is_behind: bool,
    is_failing: bool,
}

impl<'a, T> Mirror<'a, T> {
    fn new(
        what: &'static str,
        published: &'a ArcSwap<T>,
        events: &'a Events,
        shift: &'a Shift,
    ) -> Self {
        Self {
            what,
            published,
            events,
            shift,
            sleeper: Sleeper::new(&shift.doorbell, [events.as_fd()]),
            retired: Vec::new(),
            // It was first read before anyone listened for changes.
            is_behind: true,
            is_failing: false,
        }
    }

    /// Reads it again if it may have changed. False once the shift is over.
    fn refresh(
        &mut self,
        read: impl Fn(&mut Netlink, &T) -> io::Result<T>,
        wake: impl Fn(),
    ) -> bool {
        self.retired.retain(|old| Arc::strong_count(old) > 1);
        self.is_behind |= self.events.clear();
        if self.is_behind && !self.shift.is_over() {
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
            thread::sleep(SETTLE);
        }
        !self.shift.is_over()
    }
}
