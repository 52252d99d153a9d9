//! Numbers destination addresses so that two have the same number if the same ranges match them.
//!
//! Each set of ranges in the rules gets a random weight, and an address's number is the sum of the
//! weights of the sets that hold it. A rule that lists a thousand addresses thus makes two zones.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::{End, Kind, Policy, Selector, Stage};

use crate::ClusterId;
use crate::address_spans;
use crate::key::{Key, bits};

/// The zones of one stage.
pub(super) struct StageZones {
    pub stage: u16,
    pub view: Option<ClusterId>,
    /// From the selectors that require a pod.
    of_pods: Sums,
    of_others: Sums,
}

impl StageZones {
    /// The zone of `address`, as the stage sees it.
    pub fn at(&self, address: IpAddr, pods_only: bool) -> u64 {
        let others = (!pods_only).then(|| self.of_others.at(address));
        self.of_pods.at(address).wrapping_add(others.unwrap_or(0))
    }
}

/// The zones of the stages that have a range at their destination end, in stage order.
pub(super) fn stage_zones(policy: &Policy) -> Vec<StageZones> {
    let stages = policy.stages();
    let positions: HashMap<_, usize> = stages.iter().map(|it| &it.name).zip(0..).collect();
    let empty = |(stage, declared): (u16, &Stage)| StageZones {
        stage,
        view: (declared.view.as_ref()).map(|name| ClusterId::declared(policy, name)),
        of_pods: Sums::default(),
        of_others: Sums::default(),
    };
    let mut all: Vec<StageZones> = (0..).zip(stages).map(empty).collect();

    let rules = policy.rules().map(|it| (positions[&it.stage], &it.to[..]));
    let isolations = (policy.isolations()).map(|it| (positions[&it.stage], &it.subjects[..]));
    let isolations = isolations.filter(|&(at, _)| stages[at].subject == End::Destination);
    let (hasher, mut sets) = (RandomState::new(), 0_u64);
    let mut weight = || {
        sets += 1;
        hasher.hash_one(sets)
    };
    for (at, selectors) in rules.chain(isolations) {
        let zones = &mut all[at];
        let ranged = selectors.iter().filter(|it| it.has_ranges());
        let (plain, conditional): (Vec<_>, Vec<_>) = ranged.partition(|it| is_only_ranges(it));
        if !plain.is_empty() {
            zones.of_others.add(&plain, weight());
        }
        for selector in conditional {
            match selector.required_kind() {
                Some(Kind::Pod) => zones.of_pods.add(&[selector], weight()),
                _ => zones.of_others.add(&[selector], weight()),
            }
        }
    }
    all.retain(|zones| !(zones.of_pods.0.is_empty() && zones.of_others.0.is_empty()));
    for zones in &mut all {
        zones.of_pods.accumulate();
        zones.of_others.accumulate();
    }
    all
}

fn is_only_ranges(selector: &Selector) -> bool {
    selector.cluster.is_none()
        && selector.owner.is_none()
        && selector.required_kind().is_none()
        && selector.except.iter().all(|it| it.cidr.is_some())
}

/// The points where the sum changes, each a family and an address. The value is the change until
/// [`Self::accumulate`], and then the sum.
#[derive(Default)]
struct Sums(Vec<((bool, u128), u64)>);

impl Sums {
    fn add(&mut self, selectors: &[&Selector], weight: u64) {
        self.add_family::<u32>(false, selectors, weight);
        self.add_family::<u128>(true, selectors, weight);
    }

    fn add_family<K: Key + Into<u128>>(
        &mut self,
        is_v6: bool,
        selectors: &[&Selector],
        weight: u64,
    ) {
        for (first, last) in address_spans::addresses::<K>(selectors.iter().copied()) {
            self.0.push(((is_v6, first.into()), weight));
            let end = last.into().checked_add(1);
            (self.0).extend(end.map(|end| ((is_v6, end), weight.wrapping_neg())));
        }
    }

    fn accumulate(&mut self) {
        self.0.sort_unstable();
        let mut sum = 0_u64;
        for (_, value) in &mut self.0 {
            sum = sum.wrapping_add(*value);
            *value = sum;
        }
    }

    fn at(&self, address: IpAddr) -> u64 {
        let point = (address.is_ipv6(), bits(address));
        let after = self.0.partition_point(|(start, _)| *start <= point);
        after.checked_sub(1).map_or(0, |at| self.0[at].1)
    }
}
