//! Chooses the revision to drop when the history is full.
//!
//! A peer can change its rules as often as it likes, so age alone cannot decide. These are kept
//! first: the revisions before and after each owner's latest changes, those that were in force
//! longest, and those that an operator has just asked about. The rest are thinned out, so that the
//! gaps between them grow with their age.

use std::cmp::Reverse;
use std::collections::HashMap;

use picket_control::reports::RevisionCause;

use super::entry::Entry;

pub const MAX_REVISIONS: usize = 200;
pub const MAX_BYTES: u64 = 256 << 20;
const CHANGES_PER_OWNER: usize = 8;
const LONGEST: usize = 16;
const DAY_MILLIS: u64 = 24 * 3600 * 1000;

/// The rank of an entry that nothing protects.
const UNPROTECTED: usize = usize::MAX;

/// For each entry, how late it is dropped. Rank 0 goes last.
fn ranks(entries: &[Entry], asked: &[u64], now: u64) -> Vec<usize> {
    let mut ranks = vec![UNPROTECTED; entries.len()];
    let mut protect = |at: usize, rank: usize| ranks[at] = ranks[at].min(rank);
    let mut counts = HashMap::<&str, usize>::new();
    for (at, entry) in entries.iter().enumerate().rev() {
        let it = &entry.facts.revision;
        let cause = (it.cause != RevisionCause::Policy).then(|| it.cause.as_str());
        let owners = it.clusters.iter().chain(&it.shared).map(|it| it.as_str());
        for owner in owners.chain(cause) {
            let count = counts.entry(owner).or_default();
            if *count < CHANGES_PER_OWNER {
                protect(at, *count);
                protect(at.saturating_sub(1), *count);
            }
            *count += 1;
        }
        if asked.contains(&entry.number()) {
            protect(at, 0);
        }
    }
    // The time in force counts for less as the days pass, so that old revisions make room.
    let service = |at: &usize| {
        let facts = &entries[*at].facts;
        let ended = facts.ended.unwrap_or(now);
        let days = now.saturating_sub(ended) / DAY_MILLIS;
        Reverse(ended.saturating_sub(facts.began) / (1 + days))
    };
    let mut longest = Vec::from_iter(0..entries.len());
    longest.sort_by_key(service);
    for (place, at) in longest.into_iter().take(LONGEST).enumerate() {
        protect(at, place / 2);
    }
    ranks
}

/// The position of the least wanted entry for which `is_eligible` holds. The last two always stay.
pub fn least_wanted(
    entries: &[Entry],
    asked: &[u64],
    now: u64,
    is_eligible: impl Fn(&Entry) -> bool,
) -> Option<usize> {
    let (ranks, began) = (ranks(entries, asked, now), |at: usize| {
        entries[at].facts.began
    });
    let gap_for_age = |at: usize| {
        let gap = began(at + 1).saturating_sub(began(at.saturating_sub(1)));
        gap as f64 / (1 + now.saturating_sub(began(at))) as f64
    };
    let eligible = (0..entries.len().saturating_sub(2)).filter(|&at| is_eligible(&entries[at]));
    eligible
        .min_by(|&a, &b| (ranks[b].cmp(&ranks[a])).then(gap_for_age(a).total_cmp(&gap_for_age(b))))
}

/// If the files take more than `limit`, the position of the entry to drop. It goes by the bytes that
/// only that entry uses, so that a peer's large revisions push out each other.
pub fn bulkiest(entries: &[Entry], asked: &[u64], now: u64, limit: u64) -> Option<usize> {
    let mut users = HashMap::<_, u64>::new();
    for file in entries.iter().flat_map(|it| &it.files) {
        *users.entry(file).or_default() += 1;
    }
    if users.keys().map(|(_, size)| size).sum::<u64>() <= limit {
        return None;
    }
    let ranks = ranks(entries, asked, now);
    let weight = |&at: &usize| {
        let own = entries[at].files.iter().filter(|file| users[file] == 1);
        let bytes: u64 = own.map(|(_, size)| size).sum();
        bytes.saturating_mul(1 + ranks[at].min(2 * CHANGES_PER_OWNER) as u64)
    };
    (0..entries.len().saturating_sub(2))
        .rev()
        .max_by_key(weight)
}

#[cfg(test)]
mod tests {
    use picket_control::reports::Revision;
    use picket_model::Timestamp;

    use super::*;
    use crate::reload::history::entry::{Facts, FileSize};

    #[derive(Default)]
    struct Simulation {
        entries: Vec<Entry>,
        count: u64,
        now: u64,
    }

    impl Simulation {
        /// `owner` makes a revision that lasts for `seconds`. Returns its number.
        fn change(&mut self, owner: &str, seconds: u64, files: &[FileSize], asked: &[u64]) -> u64 {
            self.count += 1;
            let revision = Revision {
                revision: self.count,
                time: Timestamp(self.now / 1000),
                cause: RevisionCause::Policy,
                clusters: [owner.into()].into(),
                shared: [].into(),
            };
            let (began, entries) = (self.now, &mut self.entries);
            self.now += seconds * 1000;
            let ended = Some(self.now);
            entries.push(Entry {
                facts: Facts {
                    revision,
                    began,
                    ended,
                },
                unsaved: None,
                is_dirty: false,
                files: files.into(),
            });
            if entries.len() > MAX_REVISIONS {
                entries.remove(least_wanted(entries, asked, self.now, |_| true).unwrap());
            }
            while let Some(at) = bulkiest(entries, asked, self.now, MAX_BYTES) {
                entries.remove(at);
            }
            self.count
        }

        fn has(&self, number: u64) -> bool {
            self.entries.iter().any(|it| it.number() == number)
        }
    }

    #[test]
    fn a_busy_peer_pushes_out_only_its_own_short_revisions() {
        let mut history = Simulation::default();
        let churn = |history: &mut Simulation, count, asked: &[u64]| {
            (0..count).fold(0, |_, _| history.change("west", 60, &[], asked))
        };
        let before_mistake = churn(&mut history, 300, &[]);
        let mistake = history.change("east", 1, &[], &[]);
        churn(&mut history, 300, &[]);
        let last_good = history.change("west", 3600, &[], &[]);
        let looked_at = churn(&mut history, 50, &[]) - 20;
        churn(&mut history, 1500, &[looked_at]);

        assert_eq!(history.entries.len(), MAX_REVISIONS);
        for number in [before_mistake, mistake, last_good, looked_at] {
            assert!(history.has(number), "{number}");
        }
        let times = history
            .entries
            .windows(2)
            .map(|it| [it[0].facts.began, it[1].facts.began]);
        for [earlier, later] in times {
            let allowed = ((history.now - earlier) / 8).max(60_000);
            assert!(later - earlier <= allowed, "{earlier} {later}");
        }
    }

    #[test]
    fn a_peers_large_revisions_push_out_each_other() {
        let mut history = Simulation::default();
        let small = [(1, 4096), (2, 4096)].map(|file| history.change("east", 1, &[file], &[]));
        for inode in 10..100 {
            history.change("west", 60, &[(2, 4096), (inode, 30 << 20)], &[]);
        }
        assert!(small.into_iter().all(|number| history.has(number)));
        assert_eq!(history.entries.len(), 2 + 8);
    }
}
