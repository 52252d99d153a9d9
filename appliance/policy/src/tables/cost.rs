//! Counts the work of a lookup, so that tests can bound it without a clock.

use picket_model::Port;

use super::tree::{Point, Tree};
use super::visitor::Visitor;
use super::{Hit, Tables, TierId};
use crate::Location;
use crate::locate::RangeIndex;

impl Tables {
    /// The groups, conditions, grids, scanned blocks and chunks of rows that a lookup may read.
    pub fn lookup_steps(&self, ranges: &RangeIndex, ends: [&Location; 2], port: Port) -> usize {
        let mut steps = Steps(0);
        self.walk(ranges, ends, port, &mut steps);
        steps.0
    }
}

struct Steps(usize);

impl Visitor<'_> for Steps {
    fn enter(&mut self, _: TierId) -> bool {
        true
    }

    fn hit(&mut self, _: Hit) {}
    fn tree_v4(&mut self, _: &Tree<u32>, _: Point<u32>) {}
    fn tree_v6(&mut self, _: &Tree<u128>, _: Point<u128>) {}

    fn count(&mut self, steps: impl FnOnce() -> usize) {
        self.0 += steps();
    }
}
