//! Lists the paths and ports that open or close between two policies.

mod compare;
mod parties;
mod report;
mod requests;
mod terms;

use indexmap::IndexMap;
use indexmap::map::Entry;
use picket_model::Policy;
use picket_policy::{Citation, Snapshot};

use compare::{Comparer, PortChange};
use parties::{Member, OldAndNew, Profile};
pub use report::{Change, Diff, Direction, Party, PartyKind, Presence, RequestChange};
use requests::RequestComparer;
pub use terms::{Term, TermChange};

use crate::Family;
use crate::border::crosses_border;
use crate::classes::{self, AddressClasses, Span, Spans};
use crate::frontends::{Frontend, paired_frontends};
use crate::limit::{self, TooLarge};
use crate::paths::Paths;
use crate::ports::PortSets;
use crate::stand_ins::has_stand_ins;

/// Enough for 10,000 workloads that are all treated differently, in both families.
const MAX_PAIRS: u64 = 250_000_000;

/// Changes beyond this are counted, and not listed.
const MAX_LISTED: usize = 100_000;

/// Which paths to compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    /// Leaves out paths with both ends in one cluster.
    Border,
}

pub fn diff(old: &Policy, new: &Policy, scope: Scope) -> Result<Diff, TooLarge> {
    let snapshots = [old, new].map(classes::compile);
    let spans = Spans::of(&[snapshots[0].policy(), snapshots[1].policy()]);
    let spaces = [
        &AddressClasses::new(&snapshots[0], &spans)?,
        &AddressClasses::new(&snapshots[1], &spans)?,
    ];
    let frontends = paired_frontends(spaces);
    let frontends = frontends.each_ref().map(Vec::as_slice);
    let profiles = parties::by_profile(spaces, frontends, &spans);
    let pairs = pair_count(profiles.keys(), frontends);
    limit::at_most(MAX_PAIRS, pairs, "pairs of differently treated ends")?;

    let mut sets = PortSets::new();
    let paths = [
        Paths::of(spaces[0], &mut sets)?,
        Paths::of(spaces[1], &mut sets)?,
    ];
    let mut listing = Listing {
        comparer: Comparer {
            spaces,
            frontends,
            paths,
            sets,
        },
        requests: RequestComparer::default(),
        new: &snapshots[1],
        changes: Vec::new(),
        omitted: 0,
    };
    let sources: Vec<Group> = profiles
        .iter()
        .filter(|(profile, _)| opens_connections(profile))
        .collect();
    // Paths that cross come first, so that a list cut at the limit still has them.
    for crosses in [true, false] {
        if !crosses && scope == Scope::Border {
            break;
        }
        for chunk in sources.chunks(Paths::SOURCES_PER_PASS) {
            for destination in &profiles {
                let there = destination.0.cluster.as_ref();
                for &source in chunk {
                    if crosses_border(source.0.cluster.as_ref(), there) == crosses {
                        listing.add(source, destination, crosses);
                    }
                }
            }
        }
    }
    let changes = join_addresses(listing.changes, |c| [&mut c.destination, &mut c.source]);
    let mut changes = join_addresses(changes, |c| [&mut c.source, &mut c.destination]);
    changes.sort_by(|a, b| order(a).cmp(&order(b)));
    Ok(Diff {
        changes,
        terms: terms::changes(old, new),
        omitted: listing.omitted,
        stand_ins: has_stand_ins(old) || has_stand_ins(new),
    })
}

fn order(change: &Change) -> impl Ord {
    (
        !change.crosses_border,
        &change.source,
        &change.destination,
        change.direction,
    )
}

fn opens_connections(profile: &Profile) -> bool {
    let mut members = profile
        .by_family
        .iter()
        .flat_map(|m| m.all.iter().flatten());
    members.any(|member| !matches!(member, Member::Service(_)))
}

/// How many pairs of classes must be looked up in each policy.
fn pair_count<'a>(
    profiles: impl Iterator<Item = &'a Profile>,
    frontends: OldAndNew<&[Frontend]>,
) -> u64 {
    let size = |version: usize, member: &Member| match *member {
        Member::Class(_) | Member::Sender(_) => 1,
        Member::Service(at) => 1 + frontends[version][at].ports.len() as u64,
    };
    let (mut sources, mut destinations) = ([0; 2], [0; 2]);
    for profile in profiles {
        for (family, members) in profile.by_family.iter().enumerate() {
            let total = |version: usize| {
                members.all[version]
                    .iter()
                    .map(|it| size(version, it))
                    .sum()
            };
            let [old, new]: [u64; 2] = [0, 1].map(total);
            let count = old.max(new).max(members.kept.len() as u64);
            destinations[family] += count;
            sources[family] += count * u64::from(opens_connections(profile));
        }
    }
    sources[0] * destinations[0] + sources[1] * destinations[1]
}

struct Listing<'a> {
    comparer: Comparer<'a>,
    requests: RequestComparer,
    new: &'a Snapshot,
    changes: Vec<Change>,
    omitted: u64,
}

type Group<'a> = (&'a Profile, &'a Vec<Party>);

impl Listing<'_> {
    fn add(&mut self, (from, sources): Group, (to, destinations): Group, crosses_border: bool) {
        let mut changes: Vec<(PortChange, Vec<Family>)> = Vec::new();
        let mut shared_families = 0;
        for family in Family::BOTH {
            let ends = [from, to].map(|profile| &profile.by_family[family as usize]);
            if ends.iter().any(|end| end.all.iter().all(Vec::is_empty)) {
                continue;
            }
            shared_families += 1;
            let mut found = self.comparer.changes(ends[0], ends[1]);
            self.requests.refine(&mut self.comparer, ends, &mut found);
            for change in found {
                match changes.iter_mut().find(|(earlier, _)| *earlier == change) {
                    Some((_, families)) => families.push(family),
                    None => changes.push((change, vec![family])),
                }
            }
        }
        for (change, families) in changes {
            let count = sources.len() * destinations.len();
            let room = count.min(MAX_LISTED - self.changes.len());
            self.omitted += (count - room) as u64;
            if room == 0 {
                continue;
            }
            // The rules for requests say what decides the ports that have them.
            let is_inspected = change
                .requests
                .as_ref()
                .is_some_and(|it| !it.new.is_empty());
            let deciders = families
                .iter()
                .filter(|_| !is_inspected)
                .flat_map(|&family| {
                    let [from, to] = [from, to].map(|profile| &profile.by_family[family as usize]);
                    self.comparer.deciders(from, to, &change)
                });
            let rules: Vec<Citation> = deciders.map(|id| Citation::of(self.new, id)).collect();
            let pairs = (sources.iter()).flat_map(|s| destinations.iter().map(move |d| (s, d)));
            self.changes
                .extend(pairs.take(room).map(|(source, destination)| Change {
                    direction: change.direction,
                    source: source.clone(),
                    destination: destination.clone(),
                    ports: change.ports.clone(),
                    families: families.iter().copied().collect(),
                    partial: change.is_partial,
                    requests: change.requests.clone(),
                    crosses_border,
                    rules: rules.iter().cloned().collect(),
                    is_for_one_family: families.len() < shared_families,
                }));
        }
    }
}

/// Merges changes that differ only in the bare addresses at one end: the first that `ends` returns.
fn join_addresses(changes: Vec<Change>, ends: fn(&mut Change) -> [&mut Party; 2]) -> Vec<Change> {
    let mut rest = Vec::new();
    let mut joined = IndexMap::<_, Change>::new();
    for mut change in changes {
        let what = (
            change.direction,
            change.ports.clone(),
            change.partial,
            change.requests.clone(),
        );
        let [end, other] = ends(&mut change);
        if end.kind != PartyKind::Addresses {
            rest.push(change);
            continue;
        }
        match joined.entry((what, end.cluster.clone(), other.clone())) {
            Entry::Vacant(slot) => drop(slot.insert(change)),
            Entry::Occupied(slot) => {
                let earlier = slot.into_mut();
                ends(earlier)[0].addresses.append(&mut end.addresses);
                earlier.families.append(&mut change.families);
                earlier.rules.append(&mut change.rules);
            }
        }
    }
    for mut change in joined.into_values() {
        Span::normalize(&mut ends(&mut change)[0].addresses);
        rest.push(change);
    }
    rest
}
