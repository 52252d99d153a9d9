//! Sorts endpoints into classes. A class combines what an endpoint matches among each owner's rules.
//!
//! Classes last until a rule or a namespace changes. Until then a new pod joins a class or adds
//! one, and changes no rule's table.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use picket_model::{Effect, End, Endpoint};

use super::budget::{Excess, Ledger, Owner};
use super::descriptions::{Describer, Description, Names};
use super::lower::Declarations;
use super::matcher::{Crowding, Matcher};
use super::revision::Revision;
use super::rules::Rules;
use crate::ClusterId;
use crate::class::ClassId;
use crate::condition::Candidate;
use crate::locate::EndpointIndex;
use crate::numbering::Block;
use crate::tables::{Class, Peer, TierGroup};

/// The classes and signatures that may accumulate, beyond twice the number at the start.
const SPARE: usize = 4096;

/// One endpoint for all that have its description, or else the addresses of no endpoint.
struct Sample<'a> {
    candidate: Candidate<'a>,
    cluster: Option<ClusterId>,
    names: Names,
    /// A number from each matcher, or `None` where it is skipped.
    numbers: Vec<Option<u32>>,
}

/// Where an endpoint's class will come from.
enum Pending {
    Sample(u32),
    /// The first rule denies every address of this cluster, so nothing else about it matters.
    Closed(ClusterId),
}

pub(super) struct Classes {
    describer: Describer,
    matchers: Vec<Matcher>,
    crowding: Crowding,
    ledger: Ledger,
    /// Closed clusters, each with the owner whose rules it is closed to, or `None` for all.
    closed: HashSet<(ClusterId, Owner)>,
    table: Vec<Class>,
    known: HashMap<(Vec<Option<u32>>, Names), ClassId>,
    first_count: usize,
}

impl Classes {
    /// Classifies every endpoint, and brings the groups of `rules` up to date.
    pub fn new(
        rules: &mut Rules,
        revision: Revision,
        endpoints: &mut EndpointIndex,
    ) -> Result<Self, Excess> {
        let mut classes = Self::empty(rules, revision)?;
        let clusters = revision.policy.clusters().iter().zip((0..).map(ClusterId));
        let locations = std::iter::once(None).chain(clusters.map(Some));
        let bare = locations.map(|location| Sample {
            candidate: Candidate {
                endpoint: None,
                location: location.map(|(it, _)| &it.name),
                namespaces: revision.namespaces,
            },
            cluster: location.map(|(_, id)| id),
            names: Names::new(),
            numbers: Vec::new(),
        });
        let (blocks, mut samples): (_, Vec<_>) = (endpoints.blocks(), bare.collect());
        let order = classes.add_samples(rules, revision, &blocks, &mut samples)?;
        classes.survey(rules, revision, &mut samples)?;

        let (ungrouped, mut next_table_id) =
            (rules.regroup(revision, &classes.crowding.crowded), 0);
        for matcher in &mut classes.matchers {
            if let Some(links) = ungrouped.get(&matcher.owner) {
                let account = &mut classes.ledger.account(matcher.owner, None, revision.limits);
                matcher.build(links, rules, &classes.crowding, &mut next_table_id, account)?;
            }
        }
        classes.assign(rules, revision, endpoints, &blocks, samples, &order)?;
        classes.first_count = classes.count();
        Ok(classes)
    }

    fn empty(rules: &Rules, revision: Revision) -> Result<Self, Excess> {
        let mut by_owner = BTreeMap::from([(None, Vec::new())]);
        for (id, condition) in rules.symbols.conditions() {
            by_owner.entry(condition.owner).or_default().push(id);
        }
        let mut ledger = Ledger::default();
        let matcher = |(owner, conditions)| {
            Matcher::new(
                owner,
                conditions,
                rules,
                &mut ledger.account(owner, None, revision.limits),
            )
        };
        let matchers = by_owner
            .into_iter()
            .map(matcher)
            .collect::<Result<_, _>>()?;
        let id = |name| ClusterId::declared(revision.policy, name);
        let closed = revision
            .overruns
            .iter()
            .filter(|it| it.effect == Effect::Closed);
        let closed = closed.map(|it| match &it.peer {
            Some(peer) => (id(peer), Some(id(&it.cluster))),
            None => (id(&it.cluster), None),
        });
        Ok(Self {
            describer: Describer::new(&rules.symbols),
            matchers,
            crowding: Crowding {
                crowded: HashSet::new(),
                sizes: rules.sizes_by_condition(),
            },
            ledger,
            closed: closed.collect(),
            table: Vec::new(),
            known: HashMap::new(),
            first_count: 0,
        })
    }

    /// Classifies the endpoints of `blocks`. Returns `None` if the caller must start afresh: when
    /// they make more conditions crowded, or when most classes and spent steps may be those of pods
    /// that are gone.
    pub fn extend(
        mut self,
        rules: &Rules,
        revision: Revision,
        endpoints: &mut EndpointIndex,
        blocks: &[Block],
    ) -> Option<Self> {
        if self.count() > 2 * self.first_count + SPARE {
            return None;
        }
        let (crowded, mut samples) = (self.crowding.crowded.len(), Vec::new());
        let order = self
            .add_samples(rules, revision, blocks, &mut samples)
            .ok()?;
        self.survey(rules, revision, &mut samples).ok()?;
        if self.crowding.crowded.len() > crowded {
            return None;
        }
        self.assign(rules, revision, endpoints, blocks, samples, &order)
            .ok()?;
        Some(self)
    }

    pub fn table(&self) -> Box<[Class]> {
        self.table.as_slice().into()
    }

    fn count(&self) -> usize {
        self.table.len()
            + self
                .matchers
                .iter()
                .map(Matcher::signature_count)
                .sum::<usize>()
    }

    /// Adds a sample for each distinct endpoint of `blocks`. Returns an item for each endpoint.
    fn add_samples<'a>(
        &self,
        rules: &Rules,
        revision: Revision<'a>,
        blocks: &'a [Block],
        samples: &mut Vec<Sample<'a>>,
    ) -> Result<Vec<Pending>, Excess> {
        let declared = Declarations::of(revision.policy);
        let (mut seen, mut description, mut order) =
            (HashMap::new(), Description::default(), Vec::new());
        for endpoint in EndpointIndex::to_classify(blocks) {
            let cluster = declared.cluster(&endpoint.cluster);
            if self.closed.contains(&(cluster, None)) {
                order.push(Pending::Closed(cluster));
                continue;
            }
            self.describer
                .describe(endpoint, &rules.symbols, &mut description);
            if let Some(&sample) = seen.get(&description) {
                order.push(Pending::Sample(sample));
                continue;
            }
            let names = description.names.clone();
            check_names(endpoint, cluster, &names, revision.limits.port_names)?;
            seen.insert(description.clone(), samples.len() as u32);
            order.push(Pending::Sample(samples.len() as u32));
            samples.push(Sample {
                candidate: Candidate {
                    endpoint: Some(endpoint),
                    location: Some(&endpoint.cluster),
                    namespaces: revision.namespaces,
                },
                cluster: Some(cluster),
                names,
                numbers: Vec::new(),
            });
        }
        Ok(order)
    }

    fn survey(
        &mut self,
        rules: &Rules,
        revision: Revision,
        samples: &mut [Sample],
    ) -> Result<(), Excess> {
        for sample in samples {
            for matcher in &mut self.matchers {
                // The closing rules come first and belong to no cluster, so no other is reached.
                let is_closed = |cluster| {
                    [None, matcher.owner]
                        .iter()
                        .any(|&to| self.closed.contains(&(cluster, to)))
                };
                if matcher.owner.is_some() && sample.cluster.is_some_and(is_closed) {
                    sample.numbers.push(None);
                    continue;
                }
                let account =
                    &mut self
                        .ledger
                        .account(matcher.owner, sample.cluster, revision.limits);
                let number =
                    matcher.survey(sample.candidate, rules, &mut self.crowding, account)?;
                sample.numbers.push(Some(number));
            }
        }
        Ok(())
    }

    /// Finds or adds the class of each sample, and stores it with the endpoints.
    fn assign(
        &mut self,
        rules: &Rules,
        revision: Revision,
        endpoints: &mut EndpointIndex,
        blocks: &[Block],
        samples: Vec<Sample>,
        order: &[Pending],
    ) -> Result<(), Excess> {
        let mut classes = Vec::with_capacity(samples.len());
        for Sample {
            candidate,
            cluster,
            names,
            mut numbers,
        } in samples
        {
            for (matcher, number) in self.matchers.iter_mut().zip(&mut numbers) {
                if let Some(number) = number {
                    let account = &mut self.ledger.account(matcher.owner, cluster, revision.limits);
                    *number =
                        matcher.match_of(*number, candidate, rules, &self.crowding, account)?;
                    let matched = &matcher.matches[*number as usize];
                    account.spend(
                        matched.conditions.len()
                            + 2 * (matched.groups.len() + matched.peer_rows.len()),
                    )?;
                }
            }
            let key = (numbers, names);
            // The classes of bare addresses are found by position, so each is added.
            classes.push(
                match self
                    .known
                    .get(&key)
                    .filter(|_| candidate.endpoint.is_some())
                {
                    Some(&class) => class,
                    None => {
                        let class = ClassId(self.table.len() as u32);
                        self.table.push(self.combine(rules, &key.0, &key.1));
                        self.known.insert(key, class);
                        class
                    }
                },
            );
        }
        endpoints.classify(
            blocks,
            order.iter().map(|pending| match *pending {
                Pending::Sample(at) => classes[at as usize],
                Pending::Closed(cluster) => ClassId::bare(Some(cluster)),
            }),
        );
        Ok(())
    }

    fn combine(&self, rules: &Rules, numbers: &[Option<u32>], names: &Names) -> Class {
        let (mut conditions, mut groups, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        let matches = self.matchers.iter().zip(numbers);
        for matched in
            matches.filter_map(|(matcher, &number)| matcher.matches.get(number? as usize))
        {
            conditions.extend_from_slice(&matched.conditions);
            groups.extend(&matched.groups);
            rows.extend_from_slice(&matched.peer_rows);
        }
        conditions.sort_unstable();
        groups.sort_by_key(|group: &&TierGroup| group.0);
        let groups = [End::Source, End::Destination].map(|end| {
            let is_subject =
                |group: &&TierGroup| rules.stages[usize::from(group.0.stage)].subject == end;
            groups.iter().copied().filter(is_subject).cloned().collect()
        });
        Class {
            peer: Peer {
                conditions: conditions.into(),
                rows: (!rows.is_empty()).then(|| Arc::new(rows)),
            },
            names: names[..].into(),
            groups,
        }
    }
}

/// A lookup searches once for each name that the destination gives the port.
fn check_names(
    endpoint: &Endpoint,
    cluster: ClusterId,
    names: &Names,
    limit: usize,
) -> Result<(), Excess> {
    let Some(many) = names
        .chunk_by(|a, b| a.0 == b.0)
        .find(|it| it.len() > limit)
    else {
        return Ok(());
    };
    let (pod, port) = (endpoint.identity(), many[0].0);
    let cause = format!("rules use more than {limit} names for {port} of {pod}, the limit");
    Err(Excess {
        owner: Some(cluster),
        peer: None,
        cause,
    })
}
