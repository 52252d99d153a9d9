//! Creates the rings between the workers and the threads that use their flow tables.

use std::io;
use std::sync::Arc;

use picket_engine::Steering;
use picket_xdp::Doorbell;
use rtrb::{Consumer, Producer, RingBuffer};

use super::saver::{ChangeStream, Saver};
use super::tables::{FlowTables, WorkerChannel};
use super::tap::ChangeTap;
use crate::dataplane::{ChangeReporter, FlowMailbox};
use crate::shared::{CHANGES, FlowChange, REPLIES, REQUESTS, Resync};

/// A ring whose pages have all been touched, so that a flood brings its worker no page faults.
fn change_ring() -> (Producer<FlowChange>, Consumer<FlowChange>) {
    let (mut producer, mut consumer) = RingBuffer::new(CHANGES);
    while producer.push(FlowChange::Slot(0, Some([0; _]))).is_ok() {}
    while consumer.pop().is_ok() {}
    (producer, consumer)
}

/// Both ends of every worker's rings.
pub struct FlowChannels<'a> {
    pub mailboxes: Vec<FlowMailbox>,
    pub tables: FlowTables<'a>,
    pub saver: Saver<'a>,
    pub tap: Arc<ChangeTap>,
}

impl<'a> FlowChannels<'a> {
    pub fn new(workers: &[&'a Doorbell], steering: Steering, sides: usize) -> io::Result<Self> {
        let (resync, saver_bell) = (Arc::<Resync>::default(), Arc::new(Doorbell::new()?));
        let (mut mailboxes, mut channels, mut streams) = (Vec::new(), Vec::new(), Vec::new());
        for &worker in workers {
            let (requests, replies) = (RingBuffer::new(REQUESTS), RingBuffer::new(REPLIES));
            let (changes, caller) = (change_ring(), Arc::new(Doorbell::new()?));
            let reporter =
                ChangeReporter::new(changes.0, saver_bell.clone(), resync.clone(), sides);
            mailboxes.push(FlowMailbox::new(
                requests.1,
                replies.0,
                caller.clone(),
                reporter,
            ));
            channels.push(WorkerChannel::new(requests.0, replies.1, worker, caller));
            streams.push(ChangeStream::new(changes.1, worker));
        }
        let tap = Arc::new(ChangeTap::new(workers.len(), resync.clone()));
        Ok(Self {
            mailboxes,
            tables: FlowTables::new(channels, steering),
            saver: Saver::new(streams, saver_bell, resync, tap.clone()),
            tap,
        })
    }
}
