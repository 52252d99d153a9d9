//! Choosing the socket mode and the sizes of rings and buffers, before any port is touched.
//!
//! The kernel keeps a record of every buffer for every socket. If each queue added a full ring of
//! buffers, that memory would grow with the square of the queues. So the number of buffers has a
//! limit, and the rings shrink to fit it.

use std::time::{Duration, Instant};
use std::{fs, thread};

use picket_engine::Setup;
use picket_netdev::XdpMode;
use picket_xdp::{BindOptions, Interface, Pool, RingSizes, Support, UmemSize};

use crate::config::{Mode, XdpSettings};
use crate::dataplane::Router;
use crate::{Config, Error};

/// The buffers of all rings and pools together: this many times `ring_size`, or [`MIN_BUDGET`].
const BUDGET_IN_RINGS: usize = 32;
const MIN_BUDGET: usize = 65_536;
const MIN_RING: u32 = 64;
/// The kernel frees the buffers of closed sockets in the background, after the driver has let go.
const MEMORY_WAIT: Duration = Duration::from_secs(3);

/// What needs buffers, besides the ports' rings.
#[derive(Clone, Copy)]
pub struct Demand {
    pub workers: usize,
    /// Held as fragments, or waiting for a neighbour, by all workers together.
    pub held: usize,
}

impl Demand {
    pub fn of(config: &Config, workers: usize) -> Self {
        let waiting = match config.mode {
            Mode::Routed => workers * Router::capacity(config.first_ports().count()),
            Mode::Wire => 0,
        };
        let held = waiting + Setup::held_buffers(&config.settings(), workers);
        Self { workers, held }
    }
}

pub struct Plan {
    pub zero_copy: bool,
    pub rings: RingSizes,
    /// The most free buffers that a worker keeps to itself.
    pub pool: usize,
    pub umem: UmemSize,
    sockets: usize,
}

impl Plan {
    pub fn new(xdp: XdpSettings, demand: Demand, interfaces: &[Interface]) -> Result<Self, Error> {
        let zero_copy = interfaces.iter().all(|port| xdp.tries_zero_copy_on(port));
        let sockets = interfaces
            .iter()
            .map(|port| port.queues.receive as usize)
            .sum();
        let (rings, pool, buffers) =
            fit(xdp.ring_size.0, sockets, interfaces.len(), demand.workers);
        Ok(Self {
            zero_copy,
            rings,
            pool,
            umem: UmemSize::new(buffers + demand.held, interfaces, zero_copy)?,
            sockets,
        })
    }

    pub fn bind_options(&self, modes: &[XdpMode], spin: bool) -> BindOptions {
        BindOptions {
            rings: self.rings,
            zero_copy: self.zero_copy && modes.iter().all(|mode| *mode == XdpMode::Native),
            busy_poll: spin,
        }
    }

    pub fn kernel_bytes(&self) -> usize {
        self.sockets * self.umem.kernel_bytes_per_socket()
    }

    /// As [`Plan::check_memory`], but gives the sockets of the last session or process time to go.
    pub fn wait_for_memory(&self, mut available: impl FnMut() -> usize) -> Result<(), Error> {
        let deadline = Instant::now() + MEMORY_WAIT;
        loop {
            let is_last = Instant::now() >= deadline;
            match self.check_memory(available()) {
                Err(_) if !is_last => thread::sleep(Duration::from_millis(10)),
                other => return other,
            }
        }
    }

    pub fn check_memory(&self, available: usize) -> Result<(), Error> {
        let needed = self.umem.locked_bytes() + self.kernel_bytes();
        if needed <= available {
            return Ok(());
        }
        Err(Error::NoMemory {
            queues: self.sockets,
            needed: needed.div_ceil(1 << 20),
            available: available >> 20,
        })
    }
}

impl XdpSettings {
    pub fn tries_zero_copy_on(self, port: &Interface) -> bool {
        match self.zero_copy {
            Some(wanted) => wanted && port.driver.zero_copy != Support::No,
            None => port.driver.defaults_to_zero_copy(port.mtu),
        }
    }
}

/// The bytes of a line of `/proc/meminfo`, such as `MemAvailable`. With no such file there is no limit.
pub fn available_memory(line: &str) -> usize {
    let text = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let value = text
        .split_whitespace()
        .skip_while(|word| word.strip_suffix(':') != Some(line))
        .nth(1);
    let kibibytes = value.and_then(|value| value.parse::<usize>().ok());
    kibibytes.map_or(usize::MAX, |kibibytes| kibibytes << 10)
}

/// The ring sizes, the pool size, and enough buffers that full transmit rings and pools cannot
/// starve a receive ring. Whichever of receiving and sending takes more is halved until they fit.
fn fit(ring_size: u32, sockets: usize, ports: usize, workers: usize) -> (RingSizes, usize, usize) {
    let budget = MIN_BUDGET.max(BUDGET_IN_RINGS * ring_size as usize);
    let (mut receive, mut transmit, mut pool) = (ring_size, ring_size, Pool::DEFAULT_CAPACITY);
    loop {
        let receiving = sockets * receive as usize;
        let sending = workers * (ports * transmit as usize + pool);
        let sending_can_shrink = transmit > MIN_RING || pool > Pool::MIN_CAPACITY;
        if receiving + sending <= budget || (receive == MIN_RING && !sending_can_shrink) {
            return (RingSizes { receive, transmit }, pool, receiving + sending);
        }
        if receive > MIN_RING && (receiving > sending || !sending_can_shrink) {
            receive /= 2;
        } else {
            transmit = MIN_RING.max(transmit / 2);
            pool = Pool::MIN_CAPACITY.max(pool / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_still_being_freed_is_waited_for() {
        let demand = Demand {
            workers: 1,
            held: 0,
        };
        let plan = Plan::new(XdpSettings::default(), demand, &[]).unwrap();
        let mut readings = [0, usize::MAX].into_iter();
        assert!(plan.wait_for_memory(|| readings.next().unwrap()).is_ok());
        assert!(matches!(
            plan.wait_for_memory(|| 0),
            Err(Error::NoMemory { .. })
        ));
    }

    #[test]
    fn a_few_queues_get_whole_rings() {
        let (rings, pool, buffers) = fit(2048, 8, 2, 2);
        assert_eq!((rings.receive, rings.transmit, pool), (2048, 2048, 1024));
        assert_eq!(buffers, 8 * 2048 + 2 * (2 * 2048 + 1024));
    }

    #[test]
    fn the_buffers_stop_growing_with_queues_and_workers() {
        for queues in 1..=256 {
            for workers in 1..=picket_engine::MAX_WORKERS {
                let (rings, pool, buffers) = fit(2048, 2 * queues, 2, workers);
                assert!(buffers <= MIN_BUDGET, "{queues} queues, {workers} workers");
                assert!(rings.receive.is_power_of_two() && rings.transmit.is_power_of_two());
                assert!(pool.is_multiple_of(Pool::MIN_CAPACITY));
            }
        }
    }

    #[test]
    fn many_queues_on_few_workers_leave_the_transmit_rings_whole() {
        let (rings, ..) = fit(2048, 128, 2, 2);
        assert_eq!((rings.receive, rings.transmit), (256, 2048));
    }
}
