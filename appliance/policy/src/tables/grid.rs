//! A grid: the rules that share a subject condition and a peer condition, indexed by address and
//! port.

use super::Hit;
use super::ports::PortMap;
use super::tree::{Point, Row, Tree};
use super::visitor::{Query, Visitor};
use crate::key::{Key, Span};

/// A rule may expand into this many boxes for each range that it lists.
const BOXES_PER_RANGE: usize = 8;

/// The sources, destinations and ports of a rule, each sorted and disjoint.
pub(crate) type Sets<K> = [Vec<Span<K>>; 3];

#[derive(Default)]
pub(crate) struct Grid {
    /// The rules that name no range.
    ports: PortMap,
    ranged: Option<Box<(Ranged<u32>, Ranged<u128>)>>,
}

impl Grid {
    /// The most blocks that one search may have to scan in order.
    pub fn longest_scan(&self) -> usize {
        let ranged = self.ranged.as_deref();
        ranged.map_or(0, |(v4, v6)| v4.longest_scan().max(v6.longest_scan()))
    }

    #[inline(always)]
    pub(super) fn search<'a>(&'a self, query: &Query, visitor: &mut impl Visitor<'a>) {
        visitor.count(|| 1 + self.longest_scan());
        if !self.ports.is_empty() {
            visitor.hit(self.ports.find(query.port));
        }
        let Some((v4, v6)) = self.ranged.as_deref() else {
            return;
        };
        visitor.reads_addresses();
        let [from, to] = query.addresses();
        if query.is_v6() {
            let point = [from, to, query.port.into()];
            v6.search_inexact(&point, visitor);
            if let Some(tree) = &v6.exact {
                visitor.tree_v6(tree, point);
            }
        } else {
            let point = [from as u32, to as u32, query.port];
            v4.search_inexact(&point, visitor);
            if let Some(tree) = &v4.exact {
                visitor.tree_v4(tree, point);
            }
        }
    }
}

struct Ranged<K> {
    exact: Option<Tree<K>>,
    /// Rules whose lists would expand into too many boxes. A box here spans the whole extent of the
    /// shorter lists, so a match must be confirmed in `sets`.
    inexact: Option<Tree<K>>,
    sets: Box<[Sets<K>]>,
}

impl<K: Key> Ranged<K> {
    fn longest_scan(&self) -> usize {
        self.exact
            .iter()
            .chain(&self.inexact)
            .map(Tree::longest_run)
            .sum()
    }

    #[inline(always)]
    fn search_inexact<'a>(&self, point: &Point<K>, visitor: &mut impl Visitor<'a>) {
        if let Some(tree) = &self.inexact {
            visitor.hit(self.find_inexact(tree, point));
        }
    }

    #[inline(never)]
    fn find_inexact(&self, tree: &Tree<K>, point: &Point<K>) -> Hit {
        let holds = |(spans, key): (&Vec<Span<K>>, &K)| {
            let at = spans.partition_point(|(_, last)| last < key);
            spans.get(at).is_some_and(|(first, _)| first <= key)
        };
        tree.find(point, |rule| self.sets[rule].iter().zip(point).all(holds))
    }
}

/// Takes rules in order of precedence.
#[derive(Default)]
pub(crate) struct GridBuilder {
    ports: Vec<(Span<u32>, Hit)>,
    pub v4: RangedBuilder<u32>,
    pub v6: RangedBuilder<u128>,
}

impl GridBuilder {
    pub fn add_unranged(&mut self, ports: &[Span<u32>], hit: Hit) {
        self.ports.extend(ports.iter().map(|&span| (span, hit)));
    }

    pub fn finish(self) -> Grid {
        let is_ranged = !self.v4.is_empty() || !self.v6.is_empty();
        Grid {
            ports: PortMap::new(&self.ports),
            ranged: is_ranged.then(|| Box::new((self.v4.finish(), self.v6.finish()))),
        }
    }
}

#[derive(Default)]
pub(crate) struct RangedBuilder<K> {
    exact: Vec<Row<K>>,
    inexact: Vec<Row<K>>,
    sets: Vec<Sets<K>>,
}

impl<K: Key> RangedBuilder<K> {
    pub fn add(&mut self, sets: Sets<K>, hit: Hit) {
        let mut lists = sets.each_ref().map(Vec::as_slice);
        let boxes = |lists: [&[_]; 3]| lists.iter().fold(1, |n, l| l.len().saturating_mul(n));
        let allowed = BOXES_PER_RANGE * lists.iter().map(|list| list.len()).sum::<usize>();
        if boxes(lists) <= allowed {
            let order = self.exact.len();
            return multiply(lists, order, hit, &mut self.exact);
        }
        let hulls = lists.map(|list| [(list[0].0, list[list.len() - 1].1)]);
        let mut axes = [0, 1, 2];
        axes.sort_by_key(|&axis| lists[axis].len());
        for axis in axes {
            if boxes(lists) > allowed {
                lists[axis] = &hulls[axis];
            }
        }
        multiply(lists, self.sets.len(), hit, &mut self.inexact);
        self.sets.push(sets);
    }

    fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.inexact.is_empty()
    }

    fn finish(self) -> Ranged<K> {
        Ranged {
            exact: Tree::new(&self.exact, true),
            inexact: Tree::new(&self.inexact, false),
            sets: self.sets.into(),
        }
    }
}

fn multiply<K: Key>(lists: [&[Span<K>]; 3], order: usize, hit: Hit, rows: &mut Vec<Row<K>>) {
    let [sources, destinations, ports] = lists;
    for &source in sources {
        for &destination in destinations {
            let row = |&port| Row::new([source, destination, port], order, hit);
            rows.extend(ports.iter().map(row));
        }
    }
}
