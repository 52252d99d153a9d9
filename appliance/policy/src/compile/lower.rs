//! Lowers the rules of one file into links. A link pairs one subject condition with one peer
//! condition.
//!
//! A selector is a condition on the endpoint plus a set of addresses. The selectors at one end of a
//! rule that share a condition become one term, with the union of their addresses.

use std::borrow::Cow;
use std::ops::Range;
use std::slice;

use hashbrown::HashMap;
use picket_model::{Action, End, Name, Policy, Ports, Selector};

use super::interner::Interner;
use super::spans;
use crate::RuleId;
use crate::error::{Error, MAX_LINKS};
use crate::key::{Key, Span};
use crate::numbering::Block;
use crate::tables::{ConditionId, GridBuilder, Hit, Sets, TierId};

/// How far the product of a rule's lists may exceed their sum before its conditions are joined.
const SPREAD: usize = 16;

/// The numbered conditions and port names of all rules. A condition holds if any of its selectors
/// does.
#[derive(Default)]
pub(super) struct Symbols {
    pub conditions: Interner<[Selector]>,
    pub port_names: Interner<str>,
}

#[derive(Clone)]
pub(super) struct Term {
    pub condition: ConditionId,
    /// Its selectors, as a range of [`Lowered::picks`]. An empty range means every address.
    picks: Range<u32>,
}

pub(super) struct Link {
    pub tier: TierId,
    pub hit: Hit,
    pub subject: Term,
    pub peer: Term,
}

impl Link {
    pub fn weight(&self) -> usize {
        1 + self.subject.picks.len() + self.peer.picks.len()
    }
}

pub(super) struct Lowered {
    block: Block,
    /// As written, the rules' before the isolations'.
    pub links: Vec<Link>,
    /// Positions in a rule's list of selectors.
    picks: Vec<u32>,
    pub port_names: Vec<u32>,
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

/// Each declared tier by its stage's name and its own, with the stage's subject.
pub(super) type Tiers<'a> = HashMap<(&'a Name, &'a Name), (TierId, End)>;

pub(super) fn tiers(policy: &Policy) -> Tiers<'_> {
    let mut tiers = Tiers::new();
    for (declared, stage) in policy.stages().iter().zip(0..) {
        for (name, tier) in declared.tiers.iter().zip(0..) {
            tiers.insert(
                (&declared.name, name),
                (TierId { stage, tier }, declared.subject),
            );
        }
    }
    tiers
}

/// Reorders `[source, destination]` into `[subject, peer]`, or back.
fn orient<T>(subject: End, [one, other]: [T; 2]) -> [T; 2] {
    match subject {
        End::Source => [one, other],
        End::Destination => [other, one],
    }
}

impl Lowered {
    /// Lowers `block`, given that other files have `spent` links.
    pub fn new(
        block: &Block,
        tiers: &Tiers,
        symbols: &mut Symbols,
        spent: usize,
    ) -> Result<Self, Error> {
        let mut lowered = Self {
            block: block.clone(),
            links: Vec::new(),
            picks: Vec::new(),
            port_names: Vec::new(),
        };
        let document = block.document();
        for at in 0..document.rules.len() + document.isolations.len() {
            let rule = Written::at(block, at);
            let (tier, subject) = tiers[&rule.tier];
            let [subjects, peers] = orient(subject, [rule.from, rule.to]);
            let anyone = [Selector::default()];
            let peers = if at < document.rules.len() {
                peers
            } else {
                &anyone
            };
            let [subjects, peers] = lowered.ends([subjects, peers], rule.ports.len(), symbols);
            if spent + lowered.links.len() + subjects.len() * peers.len() > MAX_LINKS {
                let origin = rule.origin.clone();
                return Err(Error::TooManyPairs { origin });
            }
            let hit = Hit::new(RuleId(block.first + at as u32), rule.action);
            for subject in &subjects {
                lowered.links.extend(peers.iter().map(|peer| Link {
                    tier,
                    hit,
                    subject: subject.clone(),
                    peer: peer.clone(),
                }));
            }
            for entry in rule.ports {
                if let Ports::Named { name, .. } = entry {
                    lowered.port_names.push(symbols.port_names.intern(name));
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
        symbols: &mut Symbols,
    ) -> [Vec<Term>; 2] {
        let mut terms = ends.map(|selectors| self.terms(selectors, false, symbols));
        let written = ends[0].len() + ends[1].len() + ports;
        for (end, selectors) in ends.into_iter().enumerate() {
            let [subjects, peers] = &terms;
            let ranges = |terms: &[Term]| terms.iter().map(|t| t.picks.len()).sum::<usize>();
            let copied = (subjects.len() * peers.len())
                .saturating_mul(ports)
                .saturating_add(ranges(subjects) * peers.len() + ranges(peers) * subjects.len());
            if copied > SPREAD * written && terms[end].len() > 1 {
                terms[end] = self.terms(selectors, true, symbols);
            }
        }
        terms
    }

    fn terms(&mut self, selectors: &[Selector], join: bool, symbols: &mut Symbols) -> Vec<Term> {
        let mut intern = |alternatives: &[Selector]| match alternatives {
            [only] if only.is_any() => ConditionId::NONE,
            _ => ConditionId(symbols.conditions.intern(alternatives)),
        };
        let (mut joined, mut members) = (Vec::new(), Vec::new());
        for (selector, at) in selectors.iter().zip(0..) {
            match condition(selector) {
                Cow::Borrowed(plain) if join => joined.push(plain.clone()),
                Cow::Borrowed(plain) => members.push((intern(slice::from_ref(plain)), None)),
                Cow::Owned(rest) => members.push((intern(&[rest]), Some(at))),
            }
        }
        if !joined.is_empty() {
            members.push((intern(&joined), None));
        }
        members.sort_unstable();
        let term = |alike: &[(ConditionId, Option<u32>)]| {
            let start = self.picks.len() as u32;
            // A selector without a range sorts first, and covers the ranges of the others.
            self.picks.extend(alike.iter().map_while(|(_, at)| *at));
            Term {
                condition: alike[0].0,
                picks: start..self.picks.len() as u32,
            }
        };
        members.chunk_by(|a, b| a.0 == b.0).map(term).collect()
    }

    /// Adds the addresses and ports of `link`, one of this file's, to `grid`.
    pub fn add_to_grid(
        &self,
        link: &Link,
        subject: End,
        symbols: &Symbols,
        grid: &mut GridBuilder,
    ) {
        let rule = Written::at(&self.block, (link.hit.id().0 - self.block.first) as usize);
        let ports = spans::ports(rule.ports, &symbols.port_names);
        let terms = orient(subject, [&link.subject, &link.peer]);
        if terms.iter().all(|term| term.picks.is_empty()) {
            return grid.add_unranged(&ports, link.hit);
        }
        grid.v4.add(self.sets(&rule, terms, &ports), link.hit);
        grid.v6.add(self.sets(&rule, terms, &ports), link.hit);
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

/// `selector` without its ranges. It is borrowed exactly when it has none.
fn condition(selector: &Selector) -> Cow<'_, Selector> {
    let is_range = |selector: &Selector| selector.cidr.is_some();
    if !is_range(selector) && !selector.except.iter().any(is_range) {
        return Cow::Borrowed(selector);
    }
    let mut rest = selector.clone();
    rest.cidr = None;
    rest.except.retain(|exception| !is_range(exception));
    Cow::Owned(rest)
}
