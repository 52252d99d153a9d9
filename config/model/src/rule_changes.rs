//! Compares two rulesets entry by entry, and takes some clusters' rules from an earlier one.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use compact_str::format_compact;

use crate::{
    Action, AllowOrDeny, Document, Error, Isolation, Name, Part, Policy, Rule, RuleOwners, Ruleset,
    Stage,
};

crate::keywords! {
    pub enum Edit {
        Added = "added",
        Removed = "removed",
        Changed = "changed",
    }
}

/// A rule, isolation or stage that differs between two rulesets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleChange {
    pub edit: Edit,
    pub title: Name,
    pub stage: Name,
    /// The cluster that it belongs to. Border rules and other shared rules have none.
    pub cluster: Option<Name>,
    /// False if it can only allow more than before.
    pub may_deny: bool,
    /// The same whenever one build of picket finds this change.
    pub fingerprint: u64,
}

impl RuleChange {
    /// Its cluster, or else its stage.
    pub fn owner(&self) -> &Name {
        self.cluster.as_ref().unwrap_or(&self.stage)
    }
}

/// A rule or an isolation.
#[derive(Clone, Copy)]
enum Entry<'a> {
    Rule(&'a Rule),
    Isolation(&'a Isolation),
}

impl<'a> Entry<'a> {
    fn all(part: &'a Part) -> impl Iterator<Item = Self> {
        let rules = part.document.rules.iter().map(Self::Rule);
        rules.chain(part.document.isolations.iter().map(Self::Isolation))
    }

    fn stage(self) -> &'a Name {
        match self {
            Self::Rule(it) => &it.stage,
            Self::Isolation(it) => &it.stage,
        }
    }

    fn cluster(self, owners: &RuleOwners) -> Option<&'a Name> {
        match self {
            Self::Rule(it) => owners.of_rule(it),
            Self::Isolation(it) => owners.of_isolation(it),
        }
    }

    /// A hash of what it does, whatever it is called.
    fn content(self) -> u64 {
        let (origin, name) = Default::default();
        match self {
            Self::Rule(it) => hash(Rule {
                origin,
                name,
                ..it.clone()
            }),
            Self::Isolation(it) => hash(Isolation {
                origin,
                ..it.clone()
            }),
        }
    }

    fn change(self, edit: Edit, content: u64, owners: &RuleOwners) -> RuleChange {
        let (title, action) = match self {
            Self::Rule(it) => (it.title(), it.action),
            Self::Isolation(it) => (format_compact!("isolation of {}", it.origin), Action::Deny),
        };
        let only_allows = matches!(
            (edit, action),
            (Edit::Added, Action::Allow) | (Edit::Removed, Action::Deny | Action::Reject)
        );
        RuleChange {
            edit,
            title,
            stage: self.stage().clone(),
            cluster: self.cluster(owners).cloned(),
            may_deny: !only_allows,
            fingerprint: hash((edit, content)),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The entries of `one`, each with its content, except in the parts that `other` shares.
fn unshared<'a>(one: &'a Policy, other: &Policy) -> Vec<(Entry<'a>, u64)> {
    let shared = HashSet::<_>::from_iter(other.parts().iter().map(Arc::as_ptr));
    let parts = one.parts().iter();
    let parts = parts.filter(|part| !shared.contains(&Arc::as_ptr(part)));
    let entries = parts.flat_map(|part| Entry::all(part));
    entries.map(|entry| (entry, entry.content())).collect()
}

fn stage<'a>(policy: &'a Policy, name: &Name) -> Option<&'a Stage> {
    policy.stages().iter().find(|it| it.name == name)
}

fn stage_changes(old: &Policy, new: &Policy) -> Vec<RuleChange> {
    let gone = (old.stages().iter()).filter(|it| stage(new, &it.name).is_none());
    let changes = new.stages().iter().chain(gone).filter_map(|it| {
        let [before, after] = [old, new].map(|policy| stage(policy, &it.name));
        let denies = |it: Option<&Stage>| it.is_some_and(|it| it.default == AllowOrDeny::Deny);
        (before != after).then(|| RuleChange {
            edit: match (before, after) {
                (None, _) => Edit::Added,
                (_, None) => Edit::Removed,
                _ => Edit::Changed,
            },
            title: format_compact!("stage {}", it.name),
            stage: it.name.clone(),
            cluster: it.view.clone(),
            may_deny: denies(after) && !denies(before),
            fingerprint: hash((&it.name, after.map(|it| (it.default, &it.tiers)))),
        })
    });
    changes.collect()
}

impl Ruleset {
    /// What differs in `new`, ignoring names and origins. An edited rule is removed and added.
    pub fn changes_to(&self, new: &Self) -> Vec<RuleChange> {
        let (old, new) = (self.as_policy(), new.as_policy());
        let owners = [old, new].map(|policy| RuleOwners::new(policy.stages()));
        let mut entries = [unshared(old, new), unshared(new, old)];
        let mut surplus = HashMap::<u64, i64>::new();
        for (entries, sign) in entries.iter().zip([-1, 1]) {
            (entries.iter()).for_each(|it| *surplus.entry(it.1).or_default() += sign);
        }
        let mut changes = stage_changes(old, new);
        for (at, edit, sign) in [(0, Edit::Removed, -1), (1, Edit::Added, 1)] {
            entries[at].retain(|&(entry, content)| {
                let left = surplus.entry(content).or_default();
                let is_change = left.signum() == sign;
                if is_change {
                    *left -= sign;
                    changes.push(entry.change(edit, content, &owners[at]));
                }
                !is_change
            });
            entries[at].retain(|it| matches!(it.0, Entry::Rule(_)));
            entries[at].sort_by_key(|it| it.0.stage());
        }
        // What is left is in both, and differs only if its order does.
        let mut reordered = HashSet::new();
        for (before, &(entry, content)) in entries[0].iter().zip(&entries[1]) {
            if before.1 != content && reordered.insert(entry.stage()) {
                changes.push(RuleChange {
                    title: format_compact!("order of the rules of stage {}", entry.stage()),
                    ..entry.change(Edit::Changed, content, &owners[1])
                });
            }
        }
        changes
    }

    /// These rules, with those of `clusters` as `old` has them.
    ///
    /// A stage in which those have changed is taken whole from `old` if its declaration differs or
    /// it has shared rules, since the order between old and new rules would be unknown.
    pub fn with_clusters_from(&self, clusters: &BTreeSet<Name>, old: &Self) -> Result<Self, Error> {
        let is_held = |cluster: Option<&Name>| cluster.is_some_and(|it| clusters.contains(it));
        let changes = old.changes_to(self).into_iter();
        let changes = changes.filter(|it| is_held(it.cluster.as_ref()));
        let touched = HashSet::<Name>::from_iter(changes.map(|it| it.stage));
        let (old, new) = (old.as_policy(), self.as_policy());
        let mut whole = HashSet::<&Name>::from_iter(touched.iter().filter(|name| {
            match [old, new].map(|policy| stage(policy, name)) {
                [Some(before), Some(after)] => before != after,
                [only, other] => only
                    .or(other)
                    .is_none_or(|it| it.default == AllowOrDeny::Deny),
            }
        }));
        for policy in [old, new] {
            let owners = RuleOwners::new(policy.stages());
            let entries = policy.parts().iter().flat_map(|part| Entry::all(part));
            let entries = entries.filter(|it| touched.contains(it.stage()));
            whole.extend(
                entries
                    .filter(|it| it.cluster(&owners).is_none())
                    .map(Entry::stage),
            );
        }

        let current = new.stages().iter();
        let current = current.filter_map(|it| match whole.contains(&it.name) {
            true => stage(old, &it.name),
            false => Some(it),
        });
        let gone = (old.stages().iter())
            .filter(|it| touched.contains(&it.name) && stage(new, &it.name).is_none());
        let mut parts = vec![Part::derived(Document {
            clusters: new.clusters().to_vec(),
            stages: current.chain(gone).cloned().collect(),
            ..Document::default()
        })];
        for (policy, is_old) in [(new, false), (old, true)] {
            let owners = RuleOwners::new(policy.stages());
            let comes_from_old = |entry: Entry| {
                whole.contains(entry.stage())
                    || touched.contains(entry.stage()) && is_held(entry.cluster(&owners))
            };
            let kept = |part| filtered(part, |entry| comes_from_old(entry) == is_old);
            parts.extend(policy.parts()[1..].iter().filter_map(kept));
        }
        let revision = format!("{}\n{}", old.revision(), new.revision());
        Policy::assemble(parts, crate::digest::digest(&revision), |_| true).map(Self)
    }
}

/// A part that loses nothing is kept as it is, so that a reload can skip it.
fn filtered(part: &Arc<Part>, is_kept: impl Fn(Entry) -> bool) -> Option<Arc<Part>> {
    if Entry::all(part).all(&is_kept) {
        return Some(part.clone());
    }
    let (rules, isolations) = (part.document.rules.iter(), part.document.isolations.iter());
    let isolations = isolations.filter(|it| is_kept(Entry::Isolation(it)));
    let document = Document {
        rules: (rules.filter(|it| is_kept(Entry::Rule(it))).cloned()).collect(),
        isolations: isolations.cloned().collect(),
        ..Document::default()
    };
    (document != Document::default()).then(|| Part::derived(document))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rule is `ACTION CLUSTER PORT`. The cluster `any` makes a shared rule.
    fn rules(rules: &[&str]) -> Ruleset {
        let mut text = "version = 1\ncluster = [{ name = 'east' }, { name = 'west' }]\n".to_owned();
        for rule in rules {
            let [action, to, port] = Vec::from_iter(rule.split(' '))[..] else {
                panic!("{rule}");
            };
            text += &format!("[[rule]]\norigin = '{rule}'\naction = '{action}'\n");
            text += &format!("ports = 'tcp/{port}'\n");
            if to != "any" {
                text += &format!("to = {{ cluster = '{to}' }}\n");
            }
        }
        Ruleset::of(&Policy::parse("policy".as_ref(), &text).unwrap())
    }

    #[test]
    fn changes_have_their_owner_and_say_whether_they_may_deny() {
        let changes = |old: &[&str], new: &[&str]| {
            let changes = rules(old).changes_to(&rules(new)).into_iter();
            Vec::from_iter(changes.map(|it| format!("{} {} {}", it.edit, it.owner(), it.may_deny)))
        };
        let (allow, deny) = ("allow east 1", "deny west 1");
        assert_eq!(changes(&[allow, deny], &[allow, deny]), [""; 0]);
        assert_eq!(
            changes(&[allow], &[deny]),
            ["removed east true", "added west true"]
        );
        assert_eq!(
            changes(&[deny], &[allow]),
            ["removed west false", "added east false"]
        );
        assert_eq!(
            changes(&[allow], &[allow, "deny any 2"]),
            ["added filter true"]
        );
        assert_eq!(
            changes(&[allow, deny], &[deny, allow]),
            ["changed west true"]
        );
    }

    #[test]
    fn only_a_held_cluster_keeps_its_old_rules_unless_they_are_among_shared_ones() {
        let held = |old: &[&str], new: &[&str]| {
            let mixed = rules(new).with_clusters_from(&["west".into()].into(), &rules(old));
            let mixed = mixed.unwrap();
            Vec::from_iter(mixed.as_policy().rules().map(|it| it.origin.to_string()))
        };
        let (old, new) = (
            ["allow west 1", "allow east 1"],
            ["deny west 1", "deny east 1"],
        );
        assert_eq!(held(&old, &new), ["deny east 1", "allow west 1"]);
        assert_eq!(held(&old, &["deny any 2", "deny west 1"]), old);
        let unchanged = ["deny any 2", "allow west 1"];
        assert_eq!(held(&old, &unchanged), unchanged);
    }
}
