//! The workers, as the other threads and their fellow workers see them.

use std::io;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use picket_xdp::{Frame, Queues};

use super::layout::{QueueLayout, TxPath};
use super::routing::Routing;
use crate::shared::{StopSignal, WorkerStatus};

pub struct WorkerHandle<'u> {
    pub core: usize,
    pub stop: StopSignal,
    pub status: CachePadded<WorkerStatus>,
    /// Frames that this worker sends for others, each with its port. `None` if no worker relays
    /// here.
    pub relay: Option<ArrayQueue<(Frame<'u>, usize)>>,
}

pub struct Workers<'u> {
    pub handles: Vec<WorkerHandle<'u>>,
    pub layout: QueueLayout,
    pub ports: usize,
    /// Only in routed mode.
    pub routing: Option<Routing>,
}

impl Workers<'_> {
    /// A relay queue holds as many frames as a ring of `ring_size`.
    pub fn new(
        cores: &[usize],
        queues: &[Queues],
        ring_size: u32,
        routing: Option<Routing>,
    ) -> io::Result<Self> {
        let ports = queues.len();
        let layout = QueueLayout::new(cores.len(), queues.iter().copied());
        let tx_paths: Vec<_> = (0..cores.len())
            .flat_map(|worker| (0..ports).map(move |port| (worker, port)))
            .map(|(worker, port)| layout.tx_path(worker, port))
            .collect();
        let handle = |(worker, &core)| {
            let is_relay = tx_paths.contains(&TxPath::Relay(worker));
            Ok(WorkerHandle {
                core,
                stop: StopSignal::new()?,
                status: CachePadded::new(WorkerStatus::new(ports)),
                relay: is_relay.then(|| ArrayQueue::new(ring_size as usize)),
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
        })
    }

    pub fn wake_all(&self) {
        self.handles
            .iter()
            .for_each(|handle| handle.stop.doorbell.ring());
    }
}
