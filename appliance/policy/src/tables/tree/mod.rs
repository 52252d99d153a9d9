//! A decision tree that finds the first rule matching a source, a destination and a port.
//!
//! Each rule is one or more boxes in that three-dimensional space. A node cuts one axis into equal
//! cells and indexes them directly, so even a wide level costs one memory access. A leaf holds a
//! few boxes, which are tested together without a branch.

mod build;
mod cut;
mod leaf;
mod node;
mod probes;
mod row;
mod search;

pub(super) use probes::{PROBES, Probes, find_all};
pub(super) use row::{Point, Row};
pub(super) use search::Tree;
