//! The answers that go on until the client leaves.

use std::time::Duration;

use picket_engine::Record;

use super::protocol::{FlowChange, Stored};
use super::server::{Answer, Failure, Services};
use crate::events::{Interest, Topics};
use crate::reports::{Event, Filter};

/// How often a quiet stream looks whether its client is still there.
const LOOK: Duration = Duration::from_millis(50);

impl Services<'_, '_> {
    pub(super) fn monitor(
        &self,
        topics: Topics,
        filter: Filter,
        answer: &mut Answer,
    ) -> Result<(), Failure> {
        self.check(&filter)?;
        let subscription = self.feed.subscribe(Interest { topics, filter });
        answer.listening()?;
        while let Some(events) = subscription.take(LOOK) {
            events.iter().try_for_each(|event| answer.item(event))?;
            if let lost @ 1.. = subscription.take_losses() {
                answer.item(&Event::lost(lost))?;
            }
            answer.pause(Duration::ZERO)?;
        }
        Ok(())
    }

    pub(super) fn changes(&self, answer: &mut Answer) -> Result<(), Failure> {
        let follower = self.followers.join();
        answer.listening()?;
        answer.item(&FlowChange::Sides(self.sides.clone()))?;
        loop {
            answer.pause(Duration::ZERO)?;
            let backlog = follower.take(LOOK);
            // A flow may have moved, so the slots that are now vacant go first.
            let (vacant, taken): (Vec<_>, Vec<_>) =
                (backlog.slots.iter()).partition(|(_, flow)| flow.is_none());
            for (&(worker, slot), flow) in vacant.into_iter().chain(taken) {
                let flow = flow.and_then(|(bytes, reported)| {
                    let record = Record::decode(&bytes)?.aged(reported.elapsed());
                    Some(Stored(Box::new(record)))
                });
                answer.item(&FlowChange::Slot { worker, slot, flow })?;
            }
            if backlog.completes {
                answer.item(&FlowChange::Complete)?;
            }
        }
    }
}
