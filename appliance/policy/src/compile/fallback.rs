//! Decides what happens to a cluster that is over a limit, so that the others are not affected.

use std::sync::Arc;

use hashbrown::HashSet;
use picket_model::{Effect, Name, Overrun, Part, Policy, RuleOwners};

use super::budget::Excess;
use crate::{ClusterId, Error};

/// Adds to `overruns` the mildest measure that has not been tried against `excess`: holding the
/// cluster's last good rules, or else closing it.
pub(super) fn escalate(
    overruns: &mut Vec<Overrun>,
    excess: Excess,
    policy: &Policy,
    last_good: Option<&Policy>,
) -> Result<(), Error> {
    let name = |id: ClusterId| policy.clusters()[id.index()].name.clone();
    let (cluster, peer) = match (excess.owner, excess.peer) {
        (Some(owner), peer) => (owner, peer),
        // An export's shared rules are few, so the pods that they were matched against are at
        // fault. A hand-written policy has a single author, and is refused.
        (None, Some(cluster)) if policy.parts().len() > 1 => (cluster, None),
        (None, _) => {
            return Err(Error::OverLimit {
                cause: excess.cause,
            });
        }
    };
    let mut overrun = Overrun {
        cluster: name(cluster),
        peer: peer.map(name),
        effect: Effect::Closed,
        cause: excess.cause,
    };
    let is_same = |it: &Overrun| (&it.cluster, &it.peer) == (&overrun.cluster, &overrun.peer);
    match overruns.iter().find(|it| is_same(it)) {
        // What is closed costs nothing, so this cannot happen. It ends the caller's loop if it does.
        Some(tried) if tried.effect == Effect::Closed => {
            return Err(Error::OverLimit {
                cause: overrun.cause,
            });
        }
        Some(held) => overrun.cause.clone_from(&held.cause),
        None if excess.owner.is_some()
            && peer.is_none()
            && last_good.is_some_and(|it| policy.can_hold(&overrun.cluster, it)) =>
        {
            overrun.effect = Effect::Held
        }
        None => {}
    }
    if overrun.closes_cluster() {
        overruns.retain(|it| it.cluster != overrun.cluster);
    }
    overruns.push(overrun);
    Ok(())
}

/// Whether `overruns`, found in `before`, must also hold in `now`, because no file that differs
/// concerns their clusters. Trying again would only delay the other clusters' changes.
pub(super) fn still_apply(overruns: &[Overrun], before: &Policy, now: &Policy) -> bool {
    let clusters = overruns
        .iter()
        .flat_map(|it| it.peer.iter().chain([&it.cluster]));
    let clusters: HashSet<&Name> = clusters.collect();
    let owners = RuleOwners::new(now.stages());
    let concerns_them = |part: &Arc<Part>| {
        let document = &part.document;
        let rules = document.rules.iter().filter_map(|it| owners.of_rule(it));
        let isolations = document
            .isolations
            .iter()
            .filter_map(|it| owners.of_isolation(it));
        let endpoints = document.endpoints.iter().map(|it| &it.cluster);
        let namespaces = document.namespaces.iter().map(|it| &it.cluster);
        (rules.chain(isolations).chain(endpoints).chain(namespaces)).any(|it| clusters.contains(it))
    };
    let differs = |one: &Policy, other: &Policy| {
        let shared: HashSet<_> = other.parts().iter().map(Arc::as_ptr).collect();
        (one.parts().iter()).any(|part| !shared.contains(&Arc::as_ptr(part)) && concerns_them(part))
    };
    !differs(before, now) && !differs(now, before)
}
