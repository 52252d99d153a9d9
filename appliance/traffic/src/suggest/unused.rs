//! Finds the rules that allow something across the border that nothing used.

use std::collections::{BTreeSet, HashMap};

use picket_model::{Action, NamedPorts, Port, Ports, Rule, Selector, Stage};
use picket_policy::{Citation, Decider, Location, Side, reference};

use super::inventory::Inventory;
use super::needs::Need;
use super::suggestion::Unused;

pub fn grants(needs: &[Need], inventory: &Inventory) -> Vec<Unused> {
    let mut used = HashMap::<&Citation, BTreeSet<Port>>::new();
    for need in needs {
        for rule in &need.deciders {
            let targets = need.backends.iter().map(|(_, port)| *port);
            (used.entry(rule).or_default()).extend(targets.chain([need.seen.port]));
        }
    }
    let (snapshot, mut sides) = (inventory.snapshot, HashMap::<Side, Vec<Location>>::new());
    let examples = inventory.examples.values().flatten();
    for location in examples.flat_map(|it| inventory.addresses_of(it)) {
        let side = location.cluster().and_then(|id| snapshot.side_of(id));
        side.into_iter()
            .for_each(|side| sides.entry(side).or_default().push(location));
    }
    // The box does not see what stays on one side, so it cannot say that such a rule is unused.
    let can_cross = |rule: &Rule, stage: &Stage| {
        let sides_of = |selectors: &[Selector]| {
            let selects = |it| {
                selectors
                    .iter()
                    .any(|s| reference::selects(snapshot, stage, s, it))
            };
            let found = sides.iter().filter(|(_, all)| all.iter().any(selects));
            Vec::from_iter(found.map(|(side, _)| *side))
        };
        let [from, to] = rule.ends().map(sides_of);
        from.iter().any(|side| to.iter().any(|other| other != side))
    };

    let (policy, mut unused) = (snapshot.unresolved_policy(), Vec::<Unused>::new());
    let mut listed = BTreeSet::new();
    for rule in policy.rules() {
        let Some(stage) = policy.stages().iter().find(|it| it.name == rule.stage) else {
            continue;
        };
        // Requests are not recorded, so nothing is known of the rules that judge them.
        if rule.action != Action::Allow
            || rule.requests.is_some()
            || stage.border && rule.tier == Stage::INSIDE_TIER
        {
            continue;
        }
        let citation = Citation::from(Decider::Rule(rule));
        let ports = used.get(&citation).map(|used| {
            let is_used = |entry: &Ports| {
                matches!(entry, Ports::Named { .. })
                    || used
                        .iter()
                        .any(|&port| entry.contains(port, &NamedPorts::default()))
            };
            Vec::from_iter(rule.ports.iter().filter(|entry| !is_used(entry)).cloned())
        });
        let is_unused = match &ports {
            Some(ports) => !ports.is_empty(),
            None => stage.border || can_cross(rule, stage),
        };
        if is_unused && listed.insert(citation.clone()) {
            let (rule, ports) = (citation, ports.unwrap_or_default());
            unused.push(Unused { rule, ports });
        }
    }
    unused
}
