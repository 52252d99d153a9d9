//! Giving orders to workers and waiting for their replies.
//!
//! A caller holds a worker's line for one step only, and never while it does anything else, so a
//! slow caller delays no other.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use picket_engine::{Record, Steering};
use picket_xdp::{Doorbell, Sleeper};
use rtrb::{Consumer, Producer};

use super::{Edit, Effect, ORDERS, Order, Reply};
use crate::lock;

#[derive(Debug, thiserror::Error)]
#[error("the workers have stopped")]
pub struct Gone;

pub(super) struct Line<'a> {
    orders: Producer<Order>,
    replies: Consumer<Reply>,
    worker: &'a Doorbell,
    caller: Arc<Doorbell>,
}

impl<'a> Line<'a> {
    pub(super) fn new(
        orders: Producer<Order>,
        replies: Consumer<Reply>,
        worker: &'a Doorbell,
        caller: Arc<Doorbell>,
    ) -> Self {
        Self {
            orders,
            replies,
            worker,
            caller,
        }
    }

    /// Gives one scan or up to [`ORDERS`] edits, and returns all replies.
    fn call(&mut self, orders: impl Iterator<Item = Order>) -> Result<Vec<Reply>, Gone> {
        let mut outstanding = 0;
        for order in orders {
            self.orders.push(order).map_err(|_| Gone)?;
            outstanding += 1;
        }
        self.worker.ring();
        let (mut sleeper, mut replies) = (Sleeper::new(&self.caller, []), Vec::new());
        while outstanding > 0 {
            match self.replies.pop() {
                Ok(reply) => {
                    outstanding -= usize::from(!matches!(reply, Reply::Flow(_)));
                    replies.push(reply);
                }
                Err(_) if self.replies.is_abandoned() => return Err(Gone),
                Err(_) => sleeper.sleep(Duration::from_millis(20)),
            }
        }
        Ok(replies)
    }
}

/// How far a scan has come.
#[derive(Default)]
pub struct Cursor {
    worker: usize,
    slot: u32,
}

pub struct Tables<'a> {
    lines: Vec<Mutex<Line<'a>>>,
    steering: Steering,
}

impl<'a> Tables<'a> {
    pub(super) fn new(lines: Vec<Line<'a>>, steering: Steering) -> Self {
        Self {
            lines: lines.into_iter().map(Mutex::new).collect(),
            steering,
        }
    }

    fn call(&self, worker: usize, orders: impl Iterator<Item = Order>) -> Result<Vec<Reply>, Gone> {
        lock(&self.lines[worker]).call(orders)
    }

    /// Shows `visit` every flow that lasts throughout, and some that do not.
    pub fn scan<E: From<Gone>>(
        &self,
        mut visit: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut cursor = Cursor::default();
        while self.scan_step(&mut cursor, &mut visit)? {}
        Ok(())
    }

    /// A few hundred slots of a scan. False once it is over.
    pub fn scan_step<E: From<Gone>>(
        &self,
        cursor: &mut Cursor,
        mut visit: impl FnMut(&Record) -> Result<(), E>,
    ) -> Result<bool, E> {
        if cursor.worker == self.lines.len() {
            return Ok(false);
        }
        for reply in self.call(cursor.worker, [Order::Scan(cursor.slot)].into_iter())? {
            match reply {
                Reply::Flow(flow) => visit(&flow)?,
                Reply::Scanned(Some(slot)) => cursor.slot = slot,
                Reply::Scanned(None) => (cursor.worker, cursor.slot) = (cursor.worker + 1, 0),
                Reply::Edited(_) => {}
            }
        }
        Ok(true)
    }

    /// Has each flow's owner make its edit, and shows `note` what came of it. The edits of one flow
    /// are made in the order given.
    pub fn edit(
        &self,
        edits: impl IntoIterator<Item = (Edit, Record)>,
        mut note: impl FnMut(Edit, &Record, Effect),
    ) -> Result<(), Gone> {
        let hands = self.deal_by(edits, |(_, flow)| flow);
        for (worker, hand) in hands.iter().enumerate() {
            for batch in hand.chunks(ORDERS) {
                let orders = batch.iter().map(|&(edit, flow)| Order::Edit(edit, flow));
                for ((edit, flow), reply) in batch.iter().zip(self.call(worker, orders)?) {
                    if let Reply::Edited(effect) = reply {
                        note(*edit, flow, effect);
                    }
                }
            }
        }
        Ok(())
    }

    /// The flows of each worker, in the order given.
    pub fn deal(&self, flows: &[Record]) -> Vec<Vec<Record>> {
        self.deal_by(flows.iter().copied(), |flow| flow)
    }

    fn deal_by<T: Clone>(
        &self,
        items: impl IntoIterator<Item = T>,
        flow_of: impl Fn(&T) -> &Record,
    ) -> Vec<Vec<T>> {
        let mut hands = vec![Vec::new(); self.lines.len()];
        for item in items {
            hands[self.steering.owner_of(flow_of(&item))].push(item);
        }
        hands
    }
}
