//! Derives the policy to enforce while some clusters are over their limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::overrun::closing_entries;
use crate::{Cluster, Document, Effect, Error, Name, Overrun, Part, Policy, RuleOwners};

impl Document {
    /// Denies every connection of a cluster that is over a limit, and adds a notice. A box that
    /// loads the document reports the cluster as closed.
    pub fn close_cluster(&mut self, cluster: &Name, cause: String) {
        let overrun = Overrun {
            cluster: cluster.clone(),
            peer: None,
            effect: Effect::Closed,
            cause,
        };
        let closing = closing_entries(&[overrun], &mut self.stages);
        self.append(closing);
    }
}

impl Policy {
    /// This policy with `overruns` applied: a closed cluster loses its rules, and a held one gets
    /// those of `last_good`. It keeps its revision, and shares every part that it can with `self`
    /// and `last_good`. Only a cluster for which [`Self::can_hold`] is true may be held.
    pub fn restricted(
        &self,
        overruns: &[Overrun],
        last_good: Option<&Self>,
    ) -> Result<Self, Error> {
        let owners = RuleOwners::new(self.stages());
        let closed = overruns.iter().filter(|it| it.closes_cluster());
        let closed: HashSet<&Name> = closed.map(|it| &it.cluster).collect();
        let mut held = HashSet::new();
        for overrun in overruns.iter().filter(|it| it.effect == Effect::Held) {
            held.extend(
                last_good
                    .into_iter()
                    .flat_map(|old| self.stages_to_hold(&overrun.cluster, old)),
            );
        }
        let is_current = |stage: &Name, owner: Option<&Name>| {
            !held.contains(stage) && owner.is_none_or(|owner| !closed.contains(owner))
        };
        let earlier = last_good.map_or(&[][..], Self::parts);
        let derive = |document: Document| {
            let same = earlier
                .iter()
                .find(|part| part.is_derived() && part.document == document);
            same.cloned().unwrap_or_else(|| Part::derived(document))
        };
        // A part that loses nothing is kept as it is, so that a reload can skip it.
        let filter = |part: &Arc<Part>,
                      is_kept: &dyn Fn(&Name, Option<&Name>) -> bool,
                      rest: Document| {
            let (rules, isolations) = (part.document.rules.iter(), part.document.isolations.iter());
            let rules = rules.filter(|it| is_kept(&it.stage, owners.of_rule(it)));
            let isolations = isolations.filter(|it| is_kept(&it.stage, owners.of_isolation(it)));
            let document = Document {
                rules: rules.cloned().collect(),
                isolations: isolations.cloned().collect(),
                ..rest
            };
            match document {
                _ if document == Document::default() => None,
                _ if document == part.document => Some(part.clone()),
                _ => Some(derive(document)),
            }
        };

        let mut stages = self.stages().to_vec();
        let closing = closing_entries(overruns, &mut stages);
        let first = Document {
            stages,
            ..self.parts()[0].document.clone()
        };
        let mut parts = Vec::from_iter(filter(&self.parts()[0], &is_current, first));
        parts.push(derive(closing));
        for part in &self.parts()[1..] {
            let rules = part
                .document
                .rules
                .iter()
                .map(|it| (&it.stage, owners.of_rule(it)));
            let isolations =
                (part.document.isolations.iter()).map(|it| (&it.stage, owners.of_isolation(it)));
            match rules
                .chain(isolations)
                .all(|(stage, owner)| is_current(stage, owner))
            {
                true => parts.push(part.clone()),
                false => parts.extend(filter(part, &is_current, part.document.clone())),
            }
        }
        let is_held = |stage: &Name, _: Option<&Name>| held.contains(stage);
        parts.extend(
            (earlier.iter()).filter_map(|part| filter(part, &is_held, Document::default())),
        );
        self.with_parts(parts)
    }

    /// Whether `last_good` has rules of `cluster` to fall back on. A policy made before the
    /// cluster was first read, or while it was closed, says nothing of what the cluster denies.
    pub fn can_hold(&self, cluster: &Name, last_good: &Self) -> bool {
        let stages = self.stages_to_hold(cluster, last_good);
        let mut used = (last_good.rules().map(|it| &it.stage))
            .chain(last_good.isolations().map(|it| &it.stage));
        let is_declared = |old: &Cluster| self.clusters().iter().any(|it| it.name == old.name);
        used.any(|stage| stages.contains(stage))
            && last_good.clusters().iter().all(is_declared)
            && last_good.endpoints().any(|it| it.cluster == cluster)
            && (last_good.closed_clusters().iter()).all(|it| it.cluster != cluster)
    }

    /// The stages that hold only rules of `cluster`, here and in `old`. A stage with other rules
    /// too is never held: the order between old and new rules would be unknown.
    fn stages_to_hold(&self, cluster: &Name, old: &Self) -> HashSet<&Name> {
        let [now, before] = [self, old].map(|policy| policy.is_sole_owner(cluster));
        let stages = self.stages().iter().filter(|stage| {
            now.get(&stage.name) == Some(&true)
                && before.get(&stage.name) != Some(&false)
                && old.stages().contains(stage)
        });
        stages.map(|stage| &stage.name).collect()
    }

    /// For each stage that has entries, whether `cluster` owns them all.
    fn is_sole_owner(&self, cluster: &Name) -> HashMap<&Name, bool> {
        let (owners, mut stages) = (RuleOwners::new(self.stages()), HashMap::new());
        let rules = self.rules().map(|it| (&it.stage, owners.of_rule(it)));
        let isolations = self
            .isolations()
            .map(|it| (&it.stage, owners.of_isolation(it)));
        for (stage, owner) in rules.chain(isolations) {
            *stages.entry(stage).or_insert(true) &= owner == Some(cluster);
        }
        stages
    }
}
