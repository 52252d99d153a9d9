//! What a rollback holds: all the rules, or those of some clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use picket_control::reports::{HeldBack, HoldRequest, HoldStatus};
use picket_model::text::Plain;
use picket_model::{Error, Name, Policy, RuleChange, Ruleset, Timestamp};
use picket_policy::NameIndex;
use serde::{Deserialize, Serialize};

/// How many of one owner's changes `status` names.
const EXAMPLES: usize = 5;

/// The default holds all rules.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HoldTerms {
    /// Empty if all rules are held.
    clusters: BTreeSet<Name>,
    revision: Option<u64>,
    since: Option<Timestamp>,
    /// The fingerprints of the changes that the rollback was meant to undo.
    undone: BTreeSet<u64>,
}

/// A hold, applied to one revision of the rules on disk.
#[derive(Clone)]
pub struct Hold {
    pub terms: Arc<HoldTerms>,
    /// The earlier rules. With `terms.clusters`, only theirs count.
    pub earlier: Ruleset,
    /// The rules to enforce.
    pub rules: Ruleset,
    on_disk: Ruleset,
    held_back: Arc<[RuleChange]>,
}

impl Hold {
    pub fn new(earlier: Ruleset, terms: Arc<HoldTerms>, on_disk: &Policy) -> Result<Self, Error> {
        let on_disk = Ruleset::of(on_disk);
        let rules = match terms.clusters.is_empty() {
            true => earlier.clone(),
            false => on_disk.with_clusters_from(&terms.clusters, &earlier)?,
        };
        Ok(Self {
            held_back: rules.changes_to(&on_disk).into(),
            terms,
            earlier,
            rules,
            on_disk,
        })
    }

    /// The same hold, applied to another revision. A change of pods alone costs nothing.
    pub fn following(&self, on_disk: &Policy) -> Result<Self, Error> {
        let rules = Ruleset::of(on_disk);
        let [old, new] = [&self.on_disk, &rules].map(Ruleset::as_policy);
        let [parts, new_parts] = [old, new].map(|it| it.parts()[1..].iter().map(Arc::as_ptr));
        match old.stages() == new.stages() && parts.eq(new_parts) {
            true => Ok(self.clone()),
            false => Self::new(self.earlier.clone(), self.terms.clone(), on_disk),
        }
    }

    /// The hold that `request` leads to from `current`. `find` gives the revision that it means.
    pub fn after(
        current: Option<&Self>,
        request: &HoldRequest,
        on_disk: &Policy,
        find: impl FnOnce() -> Result<(u64, Ruleset), String>,
    ) -> Result<Option<Self>, String> {
        let held = current.map(|it| &it.terms.clusters);
        let holds_all = held.is_some_and(BTreeSet::is_empty);
        let cluster = request.cluster.as_ref();
        let is_held = cluster.map_or(holds_all, |it| held.is_some_and(|held| held.contains(it)));
        if let Some(cluster) = cluster.filter(|_| !is_held) {
            let known = NameIndex::of(on_disk).check_group(cluster, "");
            known.map_err(|why| Plain(why).to_string())?;
        }
        let mut terms = current.map(|it| (*it.terms).clone()).unwrap_or_default();
        let text = |error: Error| error.to_string();
        let earlier = match (current, cluster) {
            (_, None) | (None, _) if request.release => return Ok(None),
            (_, Some(_)) if request.release && holds_all => {
                return Err(
                    "all rules are held: release them all, or first narrow the hold with \
                            `picket rollback --cluster NAME`"
                        .into(),
                );
            }
            (Some(current), Some(cluster)) if request.release => {
                terms.clusters.remove(cluster);
                terms.revision.take_if(|_| is_held);
                if terms.clusters.is_empty() {
                    return Ok(None);
                }
                current.earlier.clone()
            }
            (Some(current), _) if request.to.is_none() && is_held => {
                return Ok(Some(current.clone()));
            }
            // This narrows the hold, and the cluster stays at the rules that it has now.
            (Some(current), Some(cluster)) if request.to.is_none() && holds_all => {
                terms.clusters.insert(cluster.clone());
                current.earlier.clone()
            }
            _ => {
                let (revision, found) = find()?;
                (terms.revision, terms.since) = (Some(revision), Some(Timestamp::now()));
                let partial = current.filter(|_| !holds_all);
                let mixed = match (cluster, partial) {
                    (Some(cluster), Some(partial)) => {
                        (partial.rules).with_clusters_from(&[cluster.clone()].into(), &found)
                    }
                    // The revision before may have the very rules that were rolled back.
                    (None, Some(partial)) if request.to.is_none() => {
                        found.with_clusters_from(&terms.clusters, &partial.earlier)
                    }
                    _ => Ok(found),
                };
                match cluster {
                    Some(cluster) => drop(terms.clusters.insert(cluster.clone())),
                    None => terms.clusters.clear(),
                }
                mixed.map_err(text)?
            }
        };
        let mut next = Self::new(earlier, Arc::new(terms), on_disk).map_err(text)?;
        // What was held back as new stays new.
        let new = current
            .iter()
            .flat_map(|hold| hold.held_back.iter().filter(|it| hold.is_new(it)));
        let new = BTreeSet::from_iter(new.map(|it| it.fingerprint));
        let undone = next.held_back.iter().map(|it| it.fingerprint);
        Arc::make_mut(&mut next.terms).undone = undone.filter(|it| !new.contains(it)).collect();
        Ok(Some(next))
    }

    fn is_new(&self, change: &RuleChange) -> bool {
        !self.terms.undone.contains(&change.fingerprint)
    }

    pub fn status(&self) -> HoldStatus {
        let mut by_owner = BTreeMap::<&Name, Vec<&RuleChange>>::new();
        for change in self.held_back.iter() {
            by_owner.entry(change.owner()).or_default().push(change);
        }
        let is_new_deny = |change: &RuleChange| change.may_deny && self.is_new(change);
        let held_back = by_owner.into_iter().map(|(owner, mut changes)| {
            changes.sort_by_key(|it| !is_new_deny(it));
            let example = |it: &&RuleChange| {
                let mark = if is_new_deny(it) { " (new)" } else { "" };
                format!("{} {}{mark}", it.edit, it.title)
            };
            HeldBack {
                owner: owner.clone(),
                changes: changes.len(),
                new_denies: changes.partition_point(|it| is_new_deny(it)),
                examples: changes.iter().take(EXAMPLES).map(example).collect(),
            }
        });
        HoldStatus {
            revision: self.terms.revision,
            since: self.terms.since,
            clusters: self.terms.clusters.clone(),
            held_back: held_back.collect(),
        }
    }
}
