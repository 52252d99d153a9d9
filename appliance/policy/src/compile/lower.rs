//! Lowers the rules of one file into links. A link pairs one subject condition with one peer
//! condition.
//!
//! A selector is a condition on the endpoint plus a set of addresses. The selectors at one end of a
//! rule that share a condition become one term, with the union of their addresses.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use hashbrown::HashMap;
use picket_model::{Action, End, Name, Policy, Ports, RuleOwners, Selector};

use super::budget::{Excess, Owner};
use super::spans;
use super::symbols::{Symbols, needs_pod};
use crate::key::{Key, Span};
use crate::numbering::Block;
use crate::tables::{BitRow, ConditionId, GridBuilder, Hit, Sets, TierId};
use crate::{ClusterId, Limits, RuleId};

/// How far the product of a rule's lists may exceed their sum before its conditions are joined.
const SPREAD: usize = 16;

#[derive(Clone)]
pub(super) struct Term {
    pub condition: ConditionId,
    /// Its selectors, as a range of [`Lowered::picks`]. An empty range means every address.
    picks: Range<u32>,
}

/// The terms of one end, each with its number of ranges.
type Terms = Vec<(Term, usize)>;

pub(super) struct Link {
    pub owner: Owner,
    /// The number of its ranges and ports.
    pub size: u32,
    pub tier: TierId,
    pub hit: Hit,
    pub subject: Term,
    pub peer: Term,
}

pub(super) struct Lowered {
    block: Block,
    /// As written, the rules' before the isolations'.
    pub links: Vec<Link>,
    /// Positions in a rule's list of selectors.
    picks: Vec<u32>,
    pub port_names: Vec<u32>,
    /// The total size of each owner's links.
    pub sizes: HashMap<Owner, usize>,
}

/// A rule or an isolation.
struct Written<'a> {
    origin: &'a Name,
    tier: (&'a Name, &'a Name),
    action: Action,
    from: &'a [Selector],
    to: &'a [Selector],
    ports: &'a [Ports],
}

impl<'a> Written<'a> {
    /// An isolation has its subjects at both ends; only the subject's end counts.
    fn at(block: &'a Block, at: usize) -> Self {
        let document = block.document();
        if let Some(rule) = document.rules.get(at) {
            return Self {
                origin: &rule.origin,
                tier: (&rule.stage, &rule.tier),
                action: rule.action,
                from: &rule.from,
                to: &rule.to,
                ports: &rule.ports,
            };
        }
        let isolation = &document.isolations[at - document.rules.len()];
        Self {
            origin: &isolation.origin,
            tier: (&isolation.stage, &isolation.tier),
            action: Action::Deny,
            from: &isolation.subjects,
            to: &isolation.subjects,
            ports: &[Ports::Any],
        }
    }
}

/// A policy's declarations, indexed by name.
pub(super) struct Declarations<'a> {
    /// Each tier by its stage's name and its own, with the stage's subject.
    tiers: HashMap<(&'a Name, &'a Name), (TierId, End)>,
    clusters: HashMap<&'a Name, ClusterId>,
    owners: RuleOwners,
}

impl<'a> Declarations<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let mut tiers = HashMap::new();
        for (declared, stage) in policy.stages().iter().zip(0..) {
            for (name, tier) in declared.tiers.iter().zip(0..) {
                tiers.insert(
                    (&declared.name, name),
                    (TierId { stage, tier }, declared.subject),
                );
            }
        }
        let names = policy.clusters().iter().map(|cluster| &cluster.name);
        Self {
            tiers,
            clusters: names.zip((0..).map(ClusterId)).collect(),
            owners: RuleOwners::new(policy.stages()),
        }
    }

    pub fn cluster(&self, name: &Name) -> ClusterId {
        self.clusters[name]
    }
}

/// Reorders `[source, destination]` into `[subject, peer]`, or back.
fn orient<T>(subject: End, [one, other]: [T; 2]) -> [T; 2] {
    match subject {
        End::Source => [one, other],
        End::Destination => [other, one],
    }
}

impl Lowered {
    /// Lowers `block`, and adds the size of its links to each owner's total in `sizes`.
    pub fn new(
        block: &Block,
        declared: &Declarations,
        symbols: &mut Symbols,
        sizes: &mut HashMap<Owner, usize>,
        limits: &Limits,
    ) -> Result<Self, Excess> {
        let mut lowered = Self {
            block: block.clone(),
            links: Vec::new(),
            picks: Vec::new(),
            port_names: Vec::new(),
            sizes: HashMap::new(),
        };
        let (document, anyone) = (block.document(), [Selector::default()]);
        for at in 0..document.rules.len() + document.isolations.len() {
            let rule = Written::at(block, at);
            let (tier, subject) = declared.tiers[&rule.tier];
            let [subjects, peers] = orient(subject, [rule.from, rule.to]);
            let (owner, peers) = match at.checked_sub(document.rules.len()) {
                None => (declared.owners.of_rule(&document.rules[at]), peers),
                Some(at) => (
                    declared.owners.of_isolation(&document.isolations[at]),
                    &anyone[..],
                ),
            };
            let (owner, ports) = (
                owner.map(|name| declared.cluster(name)),
                rule.ports.len().max(1),
            );
            let [subjects, peers] = lowered.ends([subjects, peers], ports, owner, symbols);
            let size = size_of_links([&subjects, &peers], ports);
            let total = sizes.entry(owner).or_default();
            *total = total.saturating_add(size);
            if *total > limits.pairs {
                return Err(Excess::pairs(owner, rule.origin, limits));
            }
            *lowered.sizes.entry(owner).or_default() += size;
            let hit = Hit::new(RuleId(block.first + at as u32), rule.action);
            for (subject, subject_ranges) in &subjects {
                lowered
                    .links
                    .extend(peers.iter().map(|(peer, peer_ranges)| Link {
                        owner,
                        size: (ports + subject_ranges + peer_ranges) as u32,
                        tier,
                        hit,
                        subject: subject.clone(),
                        peer: peer.clone(),
                    }));
            }
            for entry in rule.ports {
                if let Ports::Named { name, .. } = entry {
                    lowered
                        .port_names
                        .push(symbols.port_names.intern(name.as_str()));
                }
            }
        }
        lowered.links.shrink_to_fit();
        lowered.picks.shrink_to_fit();
        Ok(lowered)
    }

    /// The terms of both ends. Rules often share a single condition but rarely a joined one, so the
    /// conditions of an end are joined only if the rule would otherwise produce too many links.
    fn ends(
        &mut self,
        ends: [&[Selector]; 2],
        ports: usize,
        owner: Owner,
        symbols: &mut Symbols,
    ) -> [Terms; 2] {
        let mut terms = ends.map(|selectors| self.terms(selectors, false, owner, symbols));
        let written = ends[0].len() + ends[1].len() + ports;
        for (end, selectors) in ends.into_iter().enumerate() {
            if size_of_links(terms.each_ref(), ports) > SPREAD * written && terms[end].len() > 1 {
                terms[end] = self.terms(selectors, true, owner, symbols);
            }
        }
        terms
    }

    fn terms(
        &mut self,
        selectors: &[Selector],
        join: bool,
        owner: Owner,
        symbols: &mut Symbols,
    ) -> Terms {
        // Selectors of pods are joined apart from the others, since a lookup may want only those.
        let (mut joined, mut members) = ([Vec::new(), Vec::new()], Vec::new());
        for (selector, at) in selectors.iter().zip(0..) {
            match condition(selector) {
                Cow::Borrowed(plain) if join => {
                    joined[usize::from(needs_pod(plain))].push(plain.clone())
                }
                Cow::Borrowed(plain) => {
                    members.push((symbols.intern(owner, vec![plain.clone()]), None))
                }
                Cow::Owned(rest) => members.push((symbols.intern(owner, vec![rest]), Some(at))),
            }
        }
        for alternatives in joined.into_iter().filter(|it| !it.is_empty()) {
            members.push((symbols.intern(owner, alternatives), None));
        }
        members.sort_unstable();
        let term = |alike: &[(ConditionId, Option<u32>)]| {
            let start = self.picks.len();
            // A selector without a range sorts first, and covers the ranges of the others.
            self.picks.extend(alike.iter().map_while(|(_, at)| *at));
            let ranges =
                (self.picks[start..].iter()).map(|&at| 1 + selectors[at as usize].except.len());
            let term = Term {
                condition: alike[0].0,
                picks: start as u32..self.picks.len() as u32,
            };
            (term, ranges.sum::<usize>())
        };
        members.chunk_by(|a, b| a.0 == b.0).map(term).collect()
    }

    fn position(&self, link: &Link) -> usize {
        (link.hit.id().0 - self.block.first) as usize
    }

    pub fn is_isolation(&self, link: &Link) -> bool {
        self.position(link) >= self.block.document().rules.len()
    }

    /// Whether the rule of `link` has conditions on requests.
    pub fn is_conditional(&self, link: &Link) -> bool {
        let rule = self.block.document().rules.get(self.position(link));
        rule.is_some_and(|rule| rule.requests.is_some())
    }

    /// Adds the addresses and ports of `link`, one of this file's, to `grid` and to `content`.
    pub fn add_to_grid(
        &self,
        link: &Link,
        subject: End,
        symbols: &Symbols,
        grid: &mut GridBuilder,
        content: &mut impl Hasher,
    ) {
        let rule = Written::at(&self.block, self.position(link));
        let ports = spans::ports(rule.ports, &symbols.port_names);
        let terms = orient(subject, [&link.subject, &link.peer]);
        let is_unranged = terms.iter().all(|term| term.picks.is_empty());
        (is_unranged, &ports).hash(content);
        if is_unranged {
            return grid.add_unranged(&ports, link.hit);
        }
        let (v4, v6) = (
            self.sets(&rule, terms, &ports),
            self.sets(&rule, terms, &ports),
        );
        (&v4[..2], &v6[..2]).hash(content);
        grid.v4.add(v4, link.hit);
        grid.v6.add(v6, link.hit);
    }

    /// `link`, one of this file's, as a row of a bit table.
    pub fn bit_row(&self, link: &Link, subject: End, symbols: &Symbols) -> BitRow {
        let rule = Written::at(&self.block, self.position(link));
        let ports = spans::ports(rule.ports, &symbols.port_names);
        let terms = orient(subject, [&link.subject, &link.peer]);
        BitRow {
            hit: link.hit,
            peer_needs_pod: link.peer.condition.needs_pod(),
            v4: self.sets(&rule, terms, &ports),
            v6: self.sets(&rule, terms, &ports),
        }
    }

    fn sets<K: Key>(&self, rule: &Written, [from, to]: [&Term; 2], ports: &[Span<u32>]) -> Sets<K> {
        let addresses = |term: &Term, selectors: &[Selector]| match &self.picks
            [term.picks.start as usize..term.picks.end as usize]
        {
            [] => vec![K::ALL],
            picks => spans::addresses(picks.iter().map(|&at| &selectors[at as usize])),
        };
        let ports = ports
            .iter()
            .map(|&(first, last)| (first.into(), last.into()));
        [
            addresses(from, rule.from),
            addresses(to, rule.to),
            ports.collect(),
        ]
    }
}

/// The total size of the links between each of the subjects and each of the peers.
fn size_of_links([subjects, peers]: [&Terms; 2], ports: usize) -> usize {
    let ranges = |terms: &Terms| terms.iter().map(|(_, ranges)| ranges).sum::<usize>();
    let copied_ranges = ranges(subjects) * peers.len() + ranges(peers) * subjects.len();
    (subjects.len() * peers.len())
        .saturating_mul(ports)
        .saturating_add(copied_ranges)
}

/// `selector` without its ranges. It is borrowed exactly when it has none.
fn condition(selector: &Selector) -> Cow<'_, Selector> {
    let is_range = |selector: &Selector| selector.cidr.is_some();
    if !is_range(selector) && !selector.except.iter().any(is_range) {
        return Cow::Borrowed(selector);
    }
    Cow::Owned(selector.without_ranges())
}
