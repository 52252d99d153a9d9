//! Assigns the ports' queues to workers.
//!
//! Each queue has one worker, since its rings allow one reader and one writer. A worker with no
//! queue on a port relays its frames for that port through a worker that has one.

use picket_netdev::Queues;

/// How a worker sends on one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TxPath {
    /// On this queue, which the worker owns.
    Queue(u32),
    /// Through this worker.
    Relay(usize),
}

pub struct QueueLayout {
    workers: usize,
    /// For each port, its queues and the worker of the first.
    ports: Vec<(Queues, usize)>,
}

impl QueueLayout {
    pub fn new(workers: usize, ports: impl IntoIterator<Item = Queues>) -> Self {
        let mut next = 0;
        let ports = ports.into_iter().map(|queues| {
            // A port with a queue for every worker starts at worker 0, so that equally numbered
            // queues share a worker. Ports with fewer queues take turns, to spread them over all
            // the workers.
            if queues.receive as usize >= workers {
                return (queues, 0);
            }
            let first = next;
            next += queues.receive as usize;
            (queues, first)
        });
        Self {
            workers,
            ports: ports.collect(),
        }
    }

    pub fn worker_of(&self, port: usize, queue: u32) -> usize {
        (self.ports[port].1 + queue as usize) % self.workers
    }

    pub fn tx_path(&self, worker: usize, port: usize) -> TxPath {
        let Queues { receive, transmit } = self.ports[port].0;
        let senders = receive.min(transmit);
        match (0..senders).find(|&queue| self.worker_of(port, queue) == worker) {
            Some(queue) => TxPath::Queue(queue),
            None => TxPath::Relay(self.worker_of(port, worker as u32 % senders)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queues(receive: u32, transmit: u32) -> Queues {
        Queues { receive, transmit }
    }

    #[test]
    fn every_worker_reaches_every_port_in_at_most_one_step() {
        let shapes =
            (1..=6).flat_map(|receive| (1..=6).map(move |transmit| queues(receive, transmit)));
        for shape in shapes {
            for workers in 1..=9 {
                let ports = [queues(2, 2), shape];
                let layout = QueueLayout::new(workers, ports);
                for (worker, port) in (0..workers).flat_map(|worker| [(worker, 0), (worker, 1)]) {
                    let sender = match layout.tx_path(worker, port) {
                        TxPath::Queue(_) => worker,
                        TxPath::Relay(other) => other,
                    };
                    let TxPath::Queue(queue) = layout.tx_path(sender, port) else {
                        panic!("a second relay for {shape:?} and {workers} workers");
                    };
                    assert!(queue < ports[port].transmit.min(ports[port].receive));
                    assert_eq!(layout.worker_of(port, queue), sender);
                }
            }
        }
    }

    #[test]
    fn few_queues_are_spread_and_many_are_paired() {
        let few = QueueLayout::new(4, [queues(2, 2); 2]);
        let served =
            [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(port, queue)| few.worker_of(port, queue));
        assert_eq!(served, [0, 1, 2, 3]);

        let many = QueueLayout::new(3, [queues(4, 4); 2]);
        assert!((0..4).all(|queue| many.worker_of(0, queue) == many.worker_of(1, queue)));
    }
}
