//! Divides the flow table among sides, clusters and sources.
//!
//! A side's share is fixed: it has a reserve that no other side can use, and a ceiling. Shares go by
//! side because a sender can choose its source address, but not the port that it arrives on.
//!
//! Within a side, a cluster or source may hold a percentage of the room that the others leave, so
//! some is always left for its neighbours. Only pinned flows count there: an evictable flow gives
//! way to any new one, so it locks nobody out.

use picket_policy::Side;

use super::source_counts::SourceCounts;
use crate::DropReason;
use crate::conntrack::flow::{Account, Flow};
use crate::conntrack::hash::Hasher;

#[derive(Clone, Copy, Default)]
struct Usage {
    /// Flows that cannot be evicted.
    pinned: usize,
    evictable: usize,
}

impl Usage {
    fn total(&self) -> usize {
        self.pinned + self.evictable
    }
}

/// Which flows may be evicted to make room.
#[derive(Clone, Copy, PartialEq)]
pub enum EvictFrom {
    /// Those of the new flow's side, and of any side that holds more than its reserve.
    AnySide,
    OwnSide,
}

pub struct Shares {
    capacity: usize,
    percent: usize,
    /// The most that one side may hold.
    ceiling: usize,
    /// What is kept for each side.
    reserve: usize,
    /// The capacity, less what is kept for all sides but one.
    unreserved: usize,
    sides: Box<[Usage]>,
    /// Indexed by [`Shares::account`].
    accounts: Box<[Usage]>,
    /// One more than the highest [`Account`] ever charged.
    accounts_used: usize,
    /// Pinned flows.
    sources: SourceCounts,
}

impl Shares {
    pub fn new(capacity: usize, sides: usize, percent: usize, hasher: Hasher) -> Self {
        let (ceiling, reserve) = match sides {
            ..=1 => (capacity, 0),
            _ => {
                let ceiling = (capacity * percent).div_ceil(100);
                (
                    ceiling,
                    ((capacity - ceiling) / (sides - 1)).min(capacity / sides),
                )
            }
        };
        Self {
            capacity,
            percent,
            ceiling,
            reserve,
            unreserved: capacity - reserve * sides.saturating_sub(1),
            sides: vec![Usage::default(); sides.max(1)].into(),
            accounts: vec![Usage::default(); sides.max(1) * Account::COUNT].into(),
            accounts_used: 0,
            sources: SourceCounts::new(hasher),
        }
    }

    pub fn account_count(&self) -> usize {
        self.accounts.len()
    }

    #[inline]
    pub fn side(&self, flow: &Flow) -> usize {
        self.number(flow.side())
    }

    #[inline]
    fn number(&self, side: Side) -> usize {
        usize::from(side.0).min(self.sides.len() - 1)
    }

    /// The number of the pair of side and cluster that `flow` is charged to.
    #[inline]
    pub fn account(&self, flow: &Flow) -> usize {
        self.side(flow) * Account::COUNT + flow.account.index()
    }

    /// Counts `flow` in with a `change` of 1, and out with -1.
    #[inline(always)]
    pub fn add(&mut self, flow: &Flow, change: i32) {
        let (side, account) = (self.side(flow), self.account(flow));
        let is_evictable = flow.is_evictable();
        self.accounts_used = self.accounts_used.max(flow.account.index() + 1);
        for usage in [&mut self.sides[side], &mut self.accounts[account]] {
            let count = match is_evictable {
                true => &mut usage.evictable,
                false => &mut usage.pinned,
            };
            *count = count.wrapping_add_signed(change as isize);
        }
        if !is_evictable {
            self.sources.add(flow, change);
        }
    }

    /// How many more flows `side` could hold, if each side holds what `count` says.
    #[inline]
    fn room(&self, side: usize, count: impl Fn(&Usage) -> usize) -> usize {
        let own = count(&self.sides[side]);
        let claims = self.sides.iter().map(|it| count(it).max(self.reserve));
        let others = claims.sum::<usize>() - own.max(self.reserve);
        (self.capacity.saturating_sub(others).min(self.ceiling)).saturating_sub(own)
    }

    /// A quick lower bound on how many more flows `side` could hold, when the table has `len`.
    #[inline(always)]
    pub fn least_room(&self, side: Side, len: usize) -> usize {
        let own = self.sides[self.number(side)].total();
        (self.unreserved.saturating_sub(len)).min(self.ceiling.saturating_sub(own))
    }

    /// A quick test that implies a free slot and [`Self::may_pin`]: both percentages would leave room even if one
    /// source held all of the side's pinned flows.
    #[inline(always)]
    pub fn is_far_from_limits(&self, side: Side, len: usize) -> bool {
        let pinned = self.sides[self.number(side)].pinned;
        // Each percentage is rounded down, which the two spare flows allow for.
        (pinned + self.least_room(side, len)) * self.percent * self.percent
            >= (pinned + 2) * 100 * 100
    }

    /// The account that must give up a flow before `flow` can be added, if any must.
    #[inline]
    pub fn payer(&self, flow: &Flow, from: EvictFrom) -> Result<Option<usize>, DropReason> {
        let own = self.side(flow);
        if self.room(own, Usage::total) > 0 {
            return Ok(None);
        }
        let (side, refusal) = if self.sides.len() > 1 && self.sides[own].total() >= self.ceiling {
            (own, DropReason::Quota)
        } else {
            let may_pay = |side: &usize| {
                *side == own
                    || from == EvictFrom::AnySide && self.sides[*side].total() > self.reserve
            };
            let sides = (0..self.sides.len()).filter(may_pay);
            let heaviest = sides.max_by_key(|side| self.sides[*side].evictable);
            (heaviest.unwrap_or(own), DropReason::TableFull)
        };
        let accounts = (side * Account::COUNT..).take(self.accounts_used);
        let heaviest = accounts.max_by_key(|account| self.accounts[*account].evictable);
        let payer = heaviest.filter(|account| self.accounts[*account].evictable > 0);
        payer.map(Some).ok_or(refusal)
    }

    /// Whether the cluster and the source of `flow` may have one more pinned flow. A cluster that is
    /// alone on its side may use all of the side's share.
    #[inline(never)]
    pub fn may_pin(&self, flow: &Flow, is_side_shared: impl FnOnce() -> bool) -> bool {
        let side = self.side(flow);
        let mut room = self.room(side, |usage| usage.pinned);
        // What is left to a holder of `own` flows. Its first flow needs only a free slot.
        let left = |own: usize, room: usize| {
            ((own + room) * self.percent / 100)
                .max(1)
                .saturating_sub(own)
        };
        // A side with no room is refused by `payer`, which can say why.
        if room == 0 {
            return true;
        }
        let cluster = self.accounts[self.account(flow)].pinned;
        if flow.account == Account::OUTSIDE || is_side_shared() {
            room = left(cluster, room);
        }
        // A source holds no more than its cluster, so its own count is seldom needed.
        room > 0 && (left(cluster, room) > 0 || left(self.sources.get(flow).min(cluster), room) > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conntrack::phase::Phase;

    #[test]
    fn the_quick_tests_never_pass_what_the_full_ones_refuse() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut passed = [0; 2];
        for _ in 0..300 {
            let (capacity, sides) = (random.usize(1..300), random.u8(1..5));
            let percent = random.usize(1..=100);
            let mut shares = Shares::new(capacity, sides.into(), percent, Hasher::new([7; 8]));
            let mut len = 0;
            for _ in 0..2 * capacity {
                let mut flow = Flow::vacant();
                flow.key.sides = [random.u8(..sides).min(random.u8(..sides)); 2];
                flow.tokens[0] = random.u32(1..3);
                if random.u8(..4) > 0 {
                    flow.phase = Phase::UdpStream;
                }
                let is_free = shares.payer(&flow, EvictFrom::AnySide) == Ok(None);
                let may_pin = shares.may_pin(&flow, || true);
                let quick = [
                    shares.least_room(flow.side(), len) > 0,
                    shares.is_far_from_limits(flow.side(), len),
                ];
                assert!((is_free || !quick[0]) && (is_free && may_pin || !quick[1]));
                (0..2).for_each(|at| passed[at] += usize::from(quick[at]));
                if is_free {
                    shares.add(&flow, 1);
                    len += 1;
                }
            }
        }
        assert!(passed.iter().all(|count| *count > 5000), "{passed:?}");
    }
}
