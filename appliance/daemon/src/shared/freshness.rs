//! The age of each live cluster's state, and which clusters are past their `max_stale`.
//!
//! The exporter stamps the state with Unix time. That becomes a time on the engine's monotonic
//! clock, which each worker compares for itself. So a cluster expires on time even if the exporter
//! is dead and the reload thread is blocked.

use std::time::Duration;

use picket_engine::Time;
use picket_model::LiveCluster;
use picket_policy::{ClusterId, ClusterSet, Snapshot};

#[derive(Clone)]
pub struct ClusterAge {
    pub exported: LiveCluster,
    id: ClusterId,
    /// `exported.confirmed`, on the engine's clock.
    confirmed: Time,
    expires: Time,
}

impl ClusterAge {
    pub fn age(&self, now: Time) -> Duration {
        Duration::from_millis(now.0.saturating_sub(self.confirmed.0))
    }

    #[inline]
    pub fn is_stale(&self, now: Time) -> bool {
        now >= self.expires
    }
}

#[derive(Clone, Default)]
pub struct Freshness {
    clusters: Vec<ClusterAge>,
    first_expiry: Time,
}

impl Freshness {
    /// The freshness of `live`, when the engine's clock reads `now` and the wall clock `unix_time`.
    ///
    /// A stamp that `self` has too never becomes younger. So one from the future, or a wall clock
    /// that is set back, cannot postpone an expiry.
    pub fn next(
        &self,
        live: &[LiveCluster],
        snapshot: &Snapshot,
        now: Time,
        unix_time: Duration,
    ) -> Self {
        let age_of = |exported: &LiveCluster| {
            let age = unix_time.saturating_sub(Duration::from_secs(exported.confirmed));
            let by_wall_clock = Time(now.0.saturating_sub(Time::from(age).0));
            let known = self.clusters.iter().filter(|known| {
                (&known.exported.cluster, known.exported.confirmed)
                    == (&exported.cluster, exported.confirmed)
            });
            let confirmed = known.fold(by_wall_clock, |at, known| at.min(known.confirmed));
            let limit = exported.max_stale_seconds.unwrap_or(u64::MAX);
            Some(ClusterAge {
                exported: exported.clone(),
                id: snapshot.cluster_id(&exported.cluster)?,
                confirmed,
                expires: Time(confirmed.0.saturating_add(limit.saturating_mul(1000))),
            })
        };
        let clusters: Vec<_> = live.iter().filter_map(age_of).collect();
        let first_expiry = clusters.iter().map(|cluster| cluster.expires).min();
        Self {
            first_expiry: first_expiry.unwrap_or(Time(u64::MAX)),
            clusters,
        }
    }

    /// Whether the two differ by no more than the rounding of their clocks.
    pub fn is_close_to(&self, other: &Self) -> bool {
        let is_close = |(one, other): (&ClusterAge, &ClusterAge)| {
            one.exported == other.exported && one.confirmed.0.abs_diff(other.confirmed.0) < 1000
        };
        self.clusters.len() == other.clusters.len()
            && self.clusters.iter().zip(&other.clusters).all(is_close)
    }

    pub fn clusters(&self) -> &[ClusterAge] {
        &self.clusters
    }

    #[inline]
    pub fn stale_at(&self, now: Time) -> ClusterSet {
        if now < self.first_expiry {
            return ClusterSet::default();
        }
        let stale = self.clusters.iter().filter(|cluster| cluster.is_stale(now));
        stale.map(|cluster| cluster.id).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use picket_model::Policy;
    use picket_policy::{Compiler, Sides};

    use super::*;

    const WALL: u64 = 1_800_000_000;
    /// The engine's clock at that moment, in seconds.
    const START: u64 = 1_000_000_000;

    fn snapshot() -> Arc<Snapshot> {
        let text = "version = 1\n[[cluster]]\nname = 'east'\n[[cluster]]\nname = 'west'\n";
        let policy = Policy::parse("policy".as_ref(), text).unwrap();
        Compiler::new(Sides::single()).compile(&policy).unwrap()
    }

    /// The freshness `elapsed` seconds after the start. East never expires, and west after an hour.
    fn read(before: &Freshness, west_confirmed: u64, elapsed: u64, wall: u64) -> Freshness {
        let live = [("east", 0, None), ("west", west_confirmed, Some(3600))];
        let live = live.map(|(cluster, confirmed, max_stale_seconds)| LiveCluster {
            cluster: cluster.into(),
            confirmed,
            max_stale_seconds,
        });
        let now = Time((START + elapsed) * 1000);
        before.next(&live, &snapshot(), now, Duration::from_secs(wall))
    }

    #[track_caller]
    fn assert_west_expires(freshness: &Freshness, elapsed: u64) {
        let at = (START + elapsed) * 1000;
        assert_eq!(freshness.stale_at(Time(at - 1)), ClusterSet::default());
        for now in [at, at * 2] {
            assert_eq!(
                freshness.stale_at(Time(now)),
                ClusterSet::from_iter([ClusterId(1)])
            );
        }
    }

    #[test]
    fn the_age_counts_from_the_confirmation_and_a_new_one_resets_it() {
        let first = read(&Freshness::default(), WALL - 600, 0, WALL);
        assert_west_expires(&first, 3000);
        assert!(read(&first, WALL - 600, 50, WALL + 50).is_close_to(&first));
        let second = read(&first, WALL + 5000, 5000, WALL + 5000);
        assert_west_expires(&second, 8600);
        assert!(!second.is_close_to(&first));
    }

    #[test]
    fn no_error_of_the_wall_clock_postpones_the_expiry() {
        let from_the_future = read(&Freshness::default(), u64::MAX, 0, WALL);
        assert_west_expires(&read(&from_the_future, u64::MAX, 3000, WALL + 3000), 3600);

        let first = read(&Freshness::default(), WALL, 0, WALL);
        assert_west_expires(&read(&first, WALL, 100, 0), 3600);
        // The monotonic clock stands still while a virtual machine is paused.
        assert_west_expires(&read(&first, WALL, 100, WALL + 2100), 1600);
    }
}
