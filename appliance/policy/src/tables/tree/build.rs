//! Builds a tree within a memory budget.
//!
//! A row that crosses a cut is copied into each cell. If that would exceed the budget or gain
//! little, the rows that are long on one axis go into a second tree, and a lookup searches both.

use super::cut::{RowSet, TrialCut, covers};
use super::leaf::Packer;
use super::node::{Link, Node, Nodes};
use super::row::{AXES, Row};
use super::search::Tree;
use crate::key::{Key, LANES};

/// The target number of copies of a row in a whole tree, and the most that one cut may make.
const COPIES: usize = 24;
const COPIES_PER_CUT: usize = 4;

/// A row is short on an axis if it spans no more than the region shifted right by this.
const SHORT: u32 = 4;

/// Bounds recursion, both here and in a lookup.
const MAX_DEPTH: usize = 40;

impl<K: Key> Tree<K> {
    /// `rows` are in order of precedence. `is_exact` means that a row matches everywhere in its
    /// box.
    pub fn new(rows: &[Row<K>], is_exact: bool) -> Option<Self> {
        rows.first()?;
        let mut builder = Builder::default();
        let set = RowSet {
            rows,
            region: [K::ALL; AXES],
            is_exact,
        };
        let root = builder.subtree(set, COPIES * rows.len(), 0);
        builder.nodes.shrink_to_fit();
        Some(Self {
            root,
            nodes: builder.nodes,
            longest_run: builder.longest_run,
            blocks: builder.packer.finish(),
        })
    }
}

#[derive(Default)]
struct Builder<K> {
    nodes: Nodes<K>,
    longest_run: usize,
    packer: Packer<K>,
}

impl<K: Key> Builder<K> {
    fn subtree(&mut self, mut set: RowSet<K>, budget: usize, depth: usize) -> Link {
        let fills = |row: &Row<K>| (0..AXES).all(|axis| covers(row.span(axis), set.region[axis]));
        if let Some(last) = set.rows.iter().position(fills).filter(|_| set.is_exact) {
            set.rows = &set.rows[..=last];
        }
        let count = set.rows.len();
        if count <= LANES || depth == MAX_DEPTH {
            return self.leaf(set.rows);
        }
        let limit = budget.clamp(count + count / 4, COPIES_PER_CUT * count);
        let best = best_cut(&set, limit);
        let is_good = |trial: &TrialCut<K>| {
            trial.crowding() <= LANES.max(count / 2) || trial.total <= count + count / 8
        };
        if !best.as_ref().is_some_and(is_good)
            && count > 2 * LANES
            && let Some(halves) = short_and_long(&set)
        {
            let node = self.nodes.add(Node::Both);
            for (number, rows) in halves.iter().enumerate() {
                let link = self.subtree(set.with(rows), budget * rows.len() / count, depth + 1);
                self.nodes.set_link(node, number, link);
            }
            return Link(Link::NODES + node);
        }
        match best.filter(|trial| is_good(trial) || trial.total <= budget) {
            Some(trial) => self.cut(set, &trial, budget, depth),
            None => self.leaf(set.rows),
        }
    }

    fn cut(&mut self, set: RowSet<K>, trial: &TrialCut<K>, budget: usize, depth: usize) -> Link {
        let cut = trial.cut;
        let starts = trial.loads.iter().scan(0, |end, load| {
            Some(std::mem::replace(end, *end + *load as usize))
        });
        let mut ends: Vec<usize> = starts.collect();
        let mut members = vec![0; trial.total];
        set.distribute(&cut, |cell, row| {
            members[ends[cell]] = row as u32;
            ends[cell] += 1;
            true
        });

        let node = self.nodes.add(Node::Cut(cut));
        let (mut rows, mut last_leaf) = (Vec::new(), (&[][..], Link::EMPTY));
        for (cell, (end, load)) in ends.into_iter().zip(&trial.loads).enumerate() {
            let members = &members[end - *load as usize..end];
            if members.is_empty() {
                continue;
            }
            if members.iter().all(|row| last_leaf.0.contains(row)) {
                self.nodes.set_link(node, cell, last_leaf.1);
                continue;
            }
            rows.clear();
            rows.extend(members.iter().map(|&row| set.rows[row as usize]));
            let mut inner = set.with(&rows);
            inner.region[cut.axis()] = cut.span(cell, set.region[cut.axis()]);
            let link = if rows.len() <= LANES {
                last_leaf = (members, self.leaf(&rows));
                last_leaf.1
            } else {
                self.subtree(inner, budget * rows.len() / trial.total, depth + 1)
            };
            self.nodes.set_link(node, cell, link);
        }
        Link(Link::NODES + node)
    }

    fn leaf(&mut self, rows: &[Row<K>]) -> Link {
        if rows.len() <= LANES {
            return Link(self.packer.add(rows));
        }
        let run = self.packer.add_run(rows);
        self.longest_run = self.longest_run.max(run.len());
        Link(Link::NODES + self.nodes.add(Node::Run(run)))
    }
}

/// The cut with the least crowded cells, among those that leave no cell with every row.
fn best_cut<K: Key>(set: &RowSet<K>, limit: usize) -> Option<TrialCut<K>> {
    let mut best: Option<(usize, TrialCut<K>)> = None;
    for trial in (0..AXES).filter_map(|axis| set.try_cut(axis, limit)) {
        let (heaviest, crowding) = (trial.heaviest(), trial.crowding());
        if heaviest <= LANES {
            return Some(trial);
        }
        if heaviest < set.rows.len() && best.as_ref().is_none_or(|(least, _)| crowding < *least) {
            best = Some((crowding, trial));
        }
    }
    best.map(|(_, trial)| trial)
}

/// Splits the rows into short and long, on the axis that has the most short rows but also some long
/// ones.
fn short_and_long<K: Key>(set: &RowSet<K>) -> Option<[Vec<Row<K>>; 2]> {
    let tests = (0..AXES).filter_map(|axis| {
        let (lowest, highest, _) = set.edges(axis)?;
        let (start, end) = set.region[axis];
        let is_short = move |row: &&Row<K>| {
            let (first, last) = row.span(axis);
            last.min(end) - first.max(start) <= (highest - lowest) >> SHORT
        };
        Some((set.rows.iter().filter(is_short).count(), is_short))
    });
    let tests = tests.filter(|(short, _)| (1..set.rows.len()).contains(short));
    let (_, is_short) = tests.max_by_key(|(short, _)| *short)?;
    let (short, long) = set.rows.iter().partition(is_short);
    Some([short, long])
}
