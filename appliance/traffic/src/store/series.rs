//! A row's sums over time. Older periods are merged into longer ones, so a row stays small.

use picket_engine::Uptake;
use picket_model::Timestamp;

use crate::row::Sums;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Each age, with the length of the periods that are younger than it.
const PERIODS: [(u64, u64); 3] = [(HOUR, 300), (DAY, HOUR), (32 * DAY, DAY)];
const LONGEST: u64 = 10 * DAY;

/// The stored form of a period: first and last second, flows, bytes and uptake.
pub type Period = (u32, u32, u64, u64, u8);
pub const PERIOD_BYTES: usize = 25;

/// Oldest first.
#[derive(Default)]
pub struct Series(pub Vec<Sums>);

impl Series {
    pub fn decode(periods: Vec<Period>) -> Self {
        let decode = |(first, last, flows, bytes, uptake): Period| Sums {
            flows,
            bytes,
            first_seen: Timestamp(first.into()),
            last_seen: Timestamp(last.into()),
            uptake: *Uptake::ALL
                .get(usize::from(uptake))
                .unwrap_or(&Uptake::Used),
        };
        Self(periods.into_iter().map(decode).collect())
    }

    pub fn encode(&self) -> Vec<Period> {
        let encode = |it: &Sums| {
            let [first, last] = [it.first_seen, it.last_seen].map(|time| time.0 as u32);
            (first, last, it.flows, it.bytes, it.uptake as u8)
        };
        self.0.iter().map(encode).collect()
    }

    /// Forgets the periods that ended before `oldest`, and merges the others by their age.
    pub fn tidy(&mut self, now: Timestamp, oldest: Timestamp) {
        self.0.retain(|period| period.last_seen >= oldest);
        self.0.sort_by_key(|period| period.last_seen);
        self.0.dedup_by(|later, earlier| {
            let age = now.0.saturating_sub(later.last_seen.0);
            let young = PERIODS.iter().find(|(limit, _)| age < *limit);
            let length = young.map_or(LONGEST, |(_, length)| *length);
            let is_same = later.last_seen.0 / length == earlier.last_seen.0 / length;
            if is_same {
                earlier.add(*later);
            }
            is_same
        });
    }

    /// The sum of the periods that have traffic at or after `since`.
    pub fn since(&self, since: Timestamp) -> Option<Sums> {
        let mut total = None;
        let periods = self.0.iter().filter(|period| period.last_seen >= since);
        periods.for_each(|period| period.add_to(&mut total));
        total
    }

    pub fn is_answered(&self) -> bool {
        self.0.iter().any(|it| it.uptake > Uptake::Unanswered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_row_stays_small_and_keeps_its_sums_until_they_are_too_old() {
        let (start, mut series) = (20_000 * DAY, Series::default());
        let end = start + 40 * DAY;
        for second in (start..end).step_by(600) {
            series.0.push(Sums::of_flows(1, Timestamp(second)));
            series.tidy(Timestamp(second), Timestamp(second - 30 * DAY));
            assert!(series.0.len() <= 70);
        }
        let flows_in = |seconds| series.since(Timestamp(end - seconds)).unwrap().flows;
        assert_eq!([1800, 5 * HOUR, 7 * DAY].map(flows_in), [3, 30, 7 * 144]);
        assert_eq!(flows_in(40 * DAY), 31 * 144);
    }
}
