use std::collections::{HashMap, HashSet};

use picket_analysis::check::check;
use picket_model::{Kind, Name, Port, Rule, Selector};
use picket_policy::reference::{self, Step};
use picket_policy::testing::Generator;
use picket_policy::{Location, RuleId, Snapshot};

use crate::{
    add_conditions_on_odd_seeds, compile, document_without_services, endpoint_pairs, probes,
    random_connections, seeds,
};

/// The kind of finding for each rule that has one. Generated rules have distinct origins.
fn kinds(snapshot: &Snapshot) -> HashMap<Name, Name> {
    let findings = check(snapshot.policy()).findings.into_iter();
    findings
        .map(|finding| (finding.origin, finding.kind))
        .collect()
}

fn matching_rules(
    snapshot: &Snapshot,
    [source, destination]: [Location; 2],
    port: Port,
) -> Vec<RuleId> {
    let trace = reference::trace(snapshot, &source, &destination, port);
    let tiers = trace.paths[0].stages.iter().flat_map(|stage| &stage.tiers);
    let matching_rules = tiers.filter_map(|tier| match tier.step {
        Step::Passed(id) | Step::Decided(id, _) => Some(id),
        Step::NoMatch | Step::Isolated(_) => None,
    });
    matching_rules.collect()
}

fn crosses([source, destination]: [Location; 2]) -> bool {
    source.cluster().is_none() || source.cluster() != destination.cluster()
}

fn matches(snapshot: &Snapshot, rule: &Rule, [source, destination]: [Location; 2]) -> bool {
    let stages = snapshot.policy().stages();
    let stage = stages.iter().find(|s| s.name == rule.stage).unwrap();
    let selects = |end: &[Selector], location| {
        end.iter()
            .any(|s| reference::selects(snapshot, stage, s, location))
    };
    let names = &snapshot.endpoint(&destination).unwrap().ports;
    selects(&rule.from, &source)
        && selects(&rule.to, &destination)
        && (probes().iter()).any(|&port| rule.ports.iter().any(|p| p.contains(port, names)))
}

#[test]
fn rules_about_endpoints_are_classified_exactly() {
    let mut seen = HashSet::new();
    for seed in seeds() {
        let mut document = document_without_services(&mut Generator::new(seed));
        for rule in &mut document.rules {
            for selector in rule.from.iter_mut().chain(&mut rule.to) {
                selector.kind.get_or_insert(Kind::Pod);
            }
        }
        // Random rules seldom stay inside one cluster, or cover each other.
        if let Some(rule) = document.rules.first_mut() {
            let inside = Selector {
                cluster: Some(document.endpoints[0].cluster.clone()),
                kind: Some(Kind::Pod),
                ..Selector::default()
            };
            (rule.from, rule.to) = (vec![inside.clone()], vec![inside]);
        }
        let mut copies = document.rules.clone();
        copies.iter_mut().for_each(|rule| rule.origin.push('+'));
        document.rules.extend(copies.into_iter().step_by(2));
        let snapshot = compile(&document);
        let (kinds, pairs) = (kinds(&snapshot), endpoint_pairs(&snapshot));
        let mut reached = HashSet::new();
        for &pair in &pairs {
            let rules = probes()
                .into_iter()
                .flat_map(|port| matching_rules(&snapshot, pair, port));
            reached.extend(rules.map(|id| (id, crosses(pair))));
        }
        for (id, rule) in snapshot.rules() {
            let expected: &[&str] = match () {
                () if reached.contains(&(id, true)) => &["fine"],
                () if reached.contains(&(id, false)) => &["local"],
                () if pairs.iter().any(|&pair| matches(&snapshot, rule, pair)) => {
                    &["shadowed", "redundant", "overridden"]
                }
                () => &["unused", "never-matches"],
            };
            let kind = kinds.get(&rule.origin).map_or("fine", Name::as_str);
            assert!(
                expected.contains(&kind),
                "seed {seed}: {} is {kind}",
                rule.origin
            );
            seen.insert(expected);
        }
    }
    assert_eq!(seen.len(), 4, "the seeds bring up only {seen:?}");
}

#[test]
fn a_rule_that_acts_at_the_border_is_never_reported() {
    for seed in seeds() {
        let mut generator = Generator::new(seed);
        let mut document = generator.document();
        add_conditions_on_odd_seeds(seed, &mut document);
        let snapshot = compile(&document);
        let kinds = kinds(&snapshot);
        let origins: HashMap<_, _> = snapshot.rules().map(|(id, r)| (id, &r.origin)).collect();
        for (pair, port) in random_connections(&mut generator, &snapshot) {
            for id in matching_rules(&snapshot, pair, port)
                .iter()
                .filter(|_| crosses(pair))
            {
                assert_eq!(kinds.get(origins[id]), None, "seed {seed}, {pair:?} {port}");
            }
        }
    }
}
