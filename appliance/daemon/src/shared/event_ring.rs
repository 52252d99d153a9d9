//! A wait-free ring from one worker to the event dispatcher, in which each side has a share.

use std::sync::Arc;

use picket_policy::Side;
use rtrb::{Consumer, Producer, RingBuffer};

use super::shares::Shares;

pub fn event_ring<T>(capacity: usize, sides: usize) -> (EventProducer<T>, EventConsumer<T>) {
    let (producer, consumer) = RingBuffer::new(capacity);
    let shares = Arc::new(Shares::new(capacity, sides));
    (
        EventProducer(producer, shares.clone()),
        EventConsumer(consumer, shares),
    )
}

pub struct EventProducer<T>(Producer<(Side, T)>, Arc<Shares>);

impl<T> EventProducer<T> {
    /// Builds the event and adds it, if `side` has room. False if it has none.
    #[inline]
    pub fn push(&mut self, side: Side, event: impl FnOnce() -> T) -> bool {
        !self.0.is_full() && self.1.take(side.0.into()) && self.0.push((side, event())).is_ok()
    }
}

pub struct EventConsumer<T>(Consumer<(Side, T)>, Arc<Shares>);

impl<T> EventConsumer<T> {
    /// Takes the oldest event, if it `is_due`.
    pub fn pop_if(&mut self, is_due: impl FnOnce(&T) -> bool) -> Option<(Side, T)> {
        self.0.peek().ok().filter(|(_, event)| is_due(event))?;
        let (side, event) = self.0.pop().ok()?;
        self.1.release(side.0.into());
        Some((side, event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_side_leaves_room_for_the_other() {
        let (mut producer, mut consumer) = event_ring(64, 2);
        for _ in 0..2 {
            let mut fill = |side| {
                (0..1000)
                    .filter(|_| producer.push(Side(side), || ()))
                    .count()
            };
            assert_eq!([fill(1), fill(0)], [48, 16]);
            assert_eq!(
                std::iter::from_fn(|| consumer.pop_if(|()| true)).count(),
                64
            );
        }
    }
}
