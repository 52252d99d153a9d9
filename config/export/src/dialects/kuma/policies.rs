//! The permissions of one mesh, their ranking, and the inbounds that each selects.

use std::cmp::Reverse;

use compact_str::format_compact;
use picket_model::{Document, Labels, Name, Selector};

use super::proxy::{Inbound, Proxy};
use crate::dialects::over_limit::try_lower;
use crate::objects::Entry;
use crate::objects::kuma::labels::{ANY, DISPLAY_NAME, NAMESPACE, ORIGIN, ZONE};
use crate::objects::kuma::permission::{
    Form, Lists, Permission, TargetKind, TargetRef, confined_to,
};
use crate::world::budget::{Allowance, Metered, STEP, labels_size, text_size};
use crate::world::{ClusterState, LabelIndex, World};

pub struct Policy<'a> {
    pub cluster: &'a ClusterState<'a>,
    pub entry: &'a Entry<Permission>,
    /// The object's own form, unless it is over a limit.
    pub form: &'a Form,
    /// The tag of the pods that it governs, and the name of the governed ports.
    pub id: Name,
    pub origin: Name,
    /// The one namespace whose pods it may select, unless it may select any.
    confined_to: Option<&'a str>,
    /// Whether its `kuma.io/zone` label names the zone of another cluster.
    is_synced: bool,
    /// The cost of testing it against one inbound.
    test_cost: usize,
}

/// The policies of one mesh, from every cluster that enforces it.
pub struct Policies<'a> {
    /// The strongest first, as the `from` form ranks them.
    pub all: Vec<Policy<'a>>,
    /// For each cluster, an index of its policies and the position in `all` of each entry.
    indexes: Vec<(LabelIndex<'a>, Vec<usize>)>,
}

impl<'a> Policies<'a> {
    pub fn of_mesh(world: &'a World<'a>, mesh: &Name, out: &mut Document) -> Self {
        let mut all = Vec::new();
        for cluster in world
            .clusters
            .iter()
            .filter(|it| it.config.kuma_meshes.contains(mesh))
        {
            for entry in cluster.inventory.permissions.iter() {
                if entry.mesh() == mesh && entry.meta.label("kuma.io/effect") != Some("shadow") {
                    all.push(Policy::new(world, cluster, entry, out));
                }
            }
        }
        all.sort_by_cached_key(|policy| Reverse(policy.strength()));
        let index_of = |cluster: &ClusterState<'_>| {
            let (mut selectors, mut positions) = (Vec::new(), Vec::new());
            let own = all
                .iter()
                .enumerate()
                .filter(|(_, it)| it.cluster.name() == cluster.name());
            for (at, policy) in own {
                for required in policy.required_labels() {
                    positions.push(at);
                    selectors.push((policy.confined_to, required));
                }
            }
            (LabelIndex::new(selectors), positions)
        };
        let indexes = world.clusters.iter().map(index_of).collect();
        Self { all, indexes }
    }

    /// Whether the cluster at `author` has any.
    pub fn has_any_of(&self, author: usize) -> bool {
        !self.indexes[author].1.is_empty()
    }

    /// The positions of the policies of the cluster at `author` that select `inbound`.
    pub fn selecting(
        &self,
        author: usize,
        proxy: &Proxy<'_>,
        inbound: &Inbound<'_>,
        allowance: &Allowance<'_>,
    ) -> Metered<Vec<usize>> {
        let (index, positions) = &self.indexes[author];
        let labels = || inbound.tags.pairs().chain(proxy.labels.pairs());
        allowance.spend(labels().count() * STEP)?;
        allowance.spend(index.count(proxy.namespace(), labels()) * STEP)?;
        let candidates = index.candidates(proxy.namespace(), labels()).into_iter();
        let mut found: Vec<usize> = candidates.map(|at| positions[at]).collect();
        found.dedup();
        allowance.spend(found.iter().map(|&at| self.all[at].test_cost).sum())?;
        found.retain(|&at| self.all[at].selects(proxy, inbound));
        Ok(found)
    }
}

fn target_size(target: &TargetRef) -> usize {
    let tags = target.required_tags().flat_map(|(key, value)| [key, value]);
    let names = [&target.name, &target.section_name].into_iter().flatten();
    labels_size(&target.labels) + text_size(tags.chain(names.map(Name::as_str)))
}

/// Pays for one rule for each client entry of `form`. Each also has `text` bytes of the policy's names.
fn pay_for_rules(form: &Form, text: usize, allowance: &Allowance<'_>) -> Metered {
    let ends = [Selector::default(), Selector::default()];
    let pay = |client: usize| allowance.spend_rule(text + client, &ends, &[]);
    match form {
        Form::Legacy { sources, .. } => sources.iter().map(labels_size).try_for_each(pay),
        Form::From(_, entries) => entries
            .iter()
            .map(|it| target_size(&it.target_ref))
            .try_for_each(pay),
        Form::Rules(_, rules) => {
            let entries = rules
                .iter()
                .flat_map(|it| [&it.deny, &it.allow, &it.allow_with_shadow_deny])
                .flatten();
            entries
                .map(|it| {
                    it.spiffe_id
                        .iter()
                        .chain(&it.sni)
                        .map(|it| it.value.len())
                        .sum()
                })
                .try_for_each(pay)
        }
        Form::Closed => Ok(()),
    }
}

impl<'a> Policy<'a> {
    /// A policy that is over a limit fails closed, as an invalid one does.
    fn new(
        world: &World<'_>,
        cluster: &'a ClusterState<'a>,
        entry: &'a Entry<Permission>,
        out: &mut Document,
    ) -> Self {
        static CLOSED: Form = Form::Closed;
        let (key, origin) = (&entry.key, cluster.origin(&entry.key));
        let id = format_compact!(
            "{:?}:{}:{}:{}",
            key.kind,
            cluster.name(),
            key.namespace,
            key.name
        );
        let effect = "it denies every client at each inbound that it could select";
        let fits = try_lower(cluster, key, effect, out, |allowance, _| {
            pay_for_rules(&entry.spec.form, origin.len() + 2 * id.len(), allowance)
        });
        let form = if fits { &entry.spec.form } else { &CLOSED };
        let is_another_zone = |zone: &str| {
            let mut others = world
                .clusters
                .iter()
                .filter(|it| it.name() != cluster.name());
            others.any(|it| it.config.kuma_zone.as_ref().unwrap_or(it.name()) == zone)
        };
        let selector_size = match form {
            Form::Legacy { destinations, .. } => destinations.iter().map(labels_size).sum(),
            Form::From(target, _) | Form::Rules(target, _) => {
                target_size(target) + target.proxy_types.len()
            }
            Form::Closed => 0,
        };
        Self {
            cluster,
            entry,
            form,
            id,
            origin,
            confined_to: confined_to(key, &cluster.config),
            is_synced: entry.meta.label(ZONE).is_some_and(is_another_zone),
            test_cost: STEP + selector_size,
        }
    }

    /// How many rules it becomes, at most.
    pub fn rule_count(&self) -> usize {
        match self.form {
            Form::Legacy { sources, .. } => sources.len(),
            Form::From(_, entries) => entries.len(),
            Form::Rules(_, rules) => {
                let count =
                    |it: &Lists| it.deny.len() + it.allow.len() + it.allow_with_shadow_deny.len();
                rules.iter().map(count).sum()
            }
            Form::Closed => 1,
        }
    }

    fn target(&self) -> Option<&'a TargetRef> {
        match self.form {
            Form::From(target, _) | Form::Rules(target, _) => Some(target),
            Form::Legacy { .. } | Form::Closed => None,
        }
    }

    fn strength(&self) -> impl Ord + use<'a> {
        let (key, meta) = (&self.entry.key, &self.entry.meta);
        let kind = self.target().map(|target| {
            let by_name = target.kind == TargetKind::Dataplane && target.name.is_some();
            (target.kind, by_name, target.section_name.is_some())
        });
        let origin = match meta.label(ORIGIN) {
            Some("global") => 0,
            Some("zone") => 2,
            _ => 1,
        };
        let name = meta.label(DISPLAY_NAME).unwrap_or(&key.name);
        (kind, origin, self.confined_to.is_some(), Reverse(name))
    }

    /// For each selector of the policy, the labels or tags that an inbound must have to match it.
    fn required_labels(&self) -> Vec<Vec<(&'a str, &'a str)>> {
        if let Form::Legacy { destinations, .. } = self.form {
            let exact =
                |tags: &'a Labels| tags.pairs().filter(|(_, value)| *value != ANY).collect();
            return destinations.iter().map(exact).collect();
        }
        let of_target = |target: &'a TargetRef| {
            let name = target
                .name
                .as_deref()
                .filter(|_| target.kind == TargetKind::Dataplane);
            let labels = target
                .labels
                .pairs()
                .chain(name.map(|name| (DISPLAY_NAME, name)));
            target.required_tags().chain(labels).collect()
        };
        vec![self.target().map(of_target).unwrap_or_default()]
    }

    fn selects(&self, proxy: &Proxy<'_>, inbound: &Inbound<'_>) -> bool {
        if self.confined_to.is_some_and(|own| own != proxy.namespace())
            || !self.applies_in_zone_of(proxy)
        {
            return false;
        }
        let Some(target) = self.target() else {
            return *self.form == Form::Closed || self.best_fit(inbound).is_some();
        };
        let has = |labels: &Labels, (key, value)| labels.get(key).is_some_and(|v| v == value);
        let is_named = |name: &Name| {
            let namespace = target
                .namespace
                .as_ref()
                .unwrap_or(&self.entry.key.namespace);
            *name == proxy.listed.pod.key.name && namespace == proxy.namespace()
        };
        target.required_tags().all(|tag| has(&inbound.tags, tag))
            && target.labels.pairs().all(|label| has(&proxy.labels, label))
            && (target.proxy_types.is_empty() || target.proxy_types.contains(&proxy.proxy_type))
            && (target.kind != TargetKind::Dataplane || target.name.as_ref().is_none_or(is_named))
            && target
                .section_name
                .as_ref()
                .is_none_or(|name| proxy.has_section(inbound, name))
    }

    fn applies_in_zone_of(&self, proxy: &Proxy<'_>) -> bool {
        let is_local = self.cluster.name() == proxy.cluster.name();
        match (self.entry.meta.label(ORIGIN), self.entry.meta.label(ZONE)) {
            // An invalid object of one cluster must not close another's pods.
            _ if *self.form == Form::Closed => is_local,
            (Some("zone"), None) => is_local,
            // If the proxy's zone is not known, a policy's label is taken to name its own cluster's
            // zone.
            (Some("zone"), Some(zone)) => {
                zone == proxy.zone() || (is_local && proxy.stated_zone.is_none() && !self.is_synced)
            }
            _ => true,
        }
    }

    /// For a legacy permission, the number of tags and of exact values in its best matching
    /// selector. A namespaced permission counts its namespace as one more of each.
    pub fn best_fit(&self, inbound: &Inbound<'_>) -> Option<(usize, usize)> {
        let Form::Legacy { destinations, .. } = self.form else {
            return None;
        };
        let fit = |selector: &Labels| {
            let written = selector
                .pairs()
                .filter(|(key, _)| self.confined_to.is_none() || *key != NAMESPACE);
            let mut tags = written.chain(self.confined_to.map(|own| (NAMESPACE, own)));
            tags.try_fold((0, 0), |(all, exact), (key, wanted)| {
                let value = inbound.tags.get(key)?;
                (wanted == ANY || value == wanted)
                    .then_some((all + 1, exact + usize::from(wanted != ANY)))
            })
        };
        destinations.iter().filter_map(fit).max()
    }
}
