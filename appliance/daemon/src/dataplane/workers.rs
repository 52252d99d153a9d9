//! The workers, as the other threads and their fellow workers see them.

use std::io;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use picket_netdev::Queues;
use picket_xdp::Frame;

use super::layout::{QueueLayout, TxPath};
use super::routing::Routing;
use super::unjudged::Unjudged;
use crate::shared::{StopSignal, WorkerStatus};

pub struct WorkerHandle<'u> {
    pub core: usize,
    pub stop: StopSignal,
    pub status: CachePadded<WorkerStatus>,
    /// By port, the frames that this worker sends for other workers. `None` if it sends none there.
    pub relays: Box<[Option<ArrayQueue<Frame<'u>>>]>,
}

pub struct Workers<'u> {
    pub handles: Vec<WorkerHandle<'u>>,
    pub layout: QueueLayout,
    /// The number of NICs. Sockets, relays and [`QueueLayout`] call each of them a port.
    pub ports: usize,
    /// Only in routed mode.
    pub routing: Option<Routing>,
    /// Only on a wire that has such VLANs.
    pub unjudged: Option<Unjudged>,
}

impl Workers<'_> {
    /// A relay queue holds as many frames as a ring of `ring_size`.
    pub fn new(
        cores: &[usize],
        queues: &[Queues],
        ring_size: u32,
        routing: Option<Routing>,
        unjudged: Option<Unjudged>,
    ) -> io::Result<Self> {
        let ports = queues.len();
        let layout = QueueLayout::new(cores.len(), queues.iter().copied());
        let handle = |(worker, &core)| {
            // One queue for each port, so that a flood in one direction loses no frame in another.
            let relay = |port| {
                let mut paths = (0..cores.len()).map(|other| layout.tx_path(other, port));
                let is_used = paths.any(|path| path == TxPath::Relay(worker));
                is_used.then(|| ArrayQueue::new(ring_size as usize))
            };
            Ok(WorkerHandle {
                core,
                stop: StopSignal::new()?,
                status: CachePadded::new(WorkerStatus::new(ports)),
                relays: (0..ports).map(relay).collect(),
            })
        };
        let handles = cores
            .iter()
            .enumerate()
            .map(handle)
            .collect::<io::Result<_>>()?;
        Ok(Self {
            handles,
            layout,
            ports,
            routing,
            unjudged,
        })
    }

    pub fn wake_all(&self) {
        self.handles
            .iter()
            .for_each(|handle| handle.stop.doorbell.ring());
    }
}
