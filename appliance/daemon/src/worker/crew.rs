//! What the workers share, besides the engine's own queues.

use std::io;

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use picket_xdp::{Frame, Queues};

use super::layout::{Layout, Outlet};
use crate::routing::Routing;
use crate::shift::Shift;
use crate::status::WorkerStatus;

/// One worker, as the other threads see it.
pub struct Post<'u> {
    pub core: usize,
    pub shift: Shift,
    pub status: CachePadded<WorkerStatus>,
    /// Frames that other workers want sent, each with its port. Missing if none ever will.
    pub relay: Option<ArrayQueue<(Frame<'u>, usize)>>,
}

pub struct Crew<'u> {
    pub posts: Vec<Post<'u>>,
    pub layout: Layout,
    pub ports: usize,
    /// Only in routed mode.
    pub routing: Option<Routing>,
}

impl Crew<'_> {
    /// A relay queue holds as many frames as a ring of `ring_size`.
    pub fn new(
        cores: &[usize],
        queues: &[Queues],
        ring_size: u32,
        routing: Option<Routing>,
    ) -> io::Result<Self> {
        let ports = queues.len();
        let layout = Layout::new(cores.len(), queues.iter().copied());
        let outlets: Vec<_> = (0..cores.len())
            .flat_map(|worker| (0..ports).map(move |port| (worker, port)))
            .map(|(worker, port)| layout.outlet(worker, port))
            .collect();
        let post = |(worker, &core)| {
            let is_relay = outlets.contains(&Outlet::Relay(worker));
            Ok(Post {
                core,
                shift: Shift::new()?,
                status: CachePadded::new(WorkerStatus::new(ports)),
                relay: is_relay.then(|| ArrayQueue::new(ring_size as usize)),
            })
        };
        let posts = cores
            .iter()
            .enumerate()
            .map(post)
            .collect::<io::Result<_>>()?;
        Ok(Self {
            posts,
            layout,
            ports,
            routing,
        })
    }

    pub fn wake_all(&self) {
        self.posts
            .iter()
            .for_each(|post| post.shift.doorbell.ring());
    }
}
