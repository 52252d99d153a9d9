//! Renumbers the sides of flows that come from another configuration: a saved file, or the other
//! box.

use picket_control::SideNames;
use picket_engine::Record;
use picket_model::Name;
use picket_policy::{Side, Snapshot};

/// For each side of the other configuration, the local sides that share a cluster with it. The side
/// with the same number comes first.
pub struct SideMap(Vec<Vec<Side>>);

impl SideMap {
    pub fn new(there: &SideNames, here: &SideNames) -> Self {
        let candidates = |(at, theirs): (usize, &Vec<Name>)| {
            let is_related =
                |ours: &Vec<Name>| ours == theirs || ours.iter().any(|name| theirs.contains(name));
            let related = here
                .iter()
                .zip(0..=u8::MAX)
                .filter(|(ours, _)| is_related(ours));
            let mut sides: Vec<_> = related.map(|(_, side)| Side(side)).collect();
            sides.sort_by_key(|side| usize::from(side.0) != at);
            sides
        };
        Self(there.iter().enumerate().map(candidates).collect())
    }

    /// `None` if the clusters at one end of `flow` are behind no side here.
    pub fn of(&self, flow: Record, snapshot: &Snapshot) -> Option<Record> {
        let side = |old: Side, address| {
            let sides = self.0.get(usize::from(old.0))?;
            let has_it = |side: &&Side| !snapshot.locate(address, **side).is_elsewhere();
            match &sides[..] {
                [only] => Some(*only),
                _ => sides.iter().find(has_it).copied(),
            }
        };
        let [from, to] = flow.sides();
        let sides = [
            side(from, flow.source().ip())?,
            side(to, flow.destination().ip())?,
        ];
        Some(match sides == [from, to] {
            true => flow,
            false => flow.with_sides(sides),
        })
    }
}
