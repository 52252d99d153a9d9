//! Which policies govern an inbound.

use std::cmp::Reverse;

use picket_model::{Labels, Name};

use super::proxy::{Inbound, Proxy};
use crate::objects::Entry;
use crate::objects::kuma::labels::{ANY, DISPLAY_NAME, NAMESPACE, ORIGIN, ZONE};
use crate::objects::kuma::permission::{Form, Permission, TargetKind, TargetRef, reach};
use crate::world::{ClusterState, LabelIndex, World};

pub struct Policy<'a> {
    pub cluster: &'a ClusterState<'a>,
    pub entry: &'a Entry<Permission>,
    /// The one namespace whose pods it may pick, if it is confined.
    reach: Option<&'a str>,
    /// Whether its `kuma.io/zone` label names the zone of another cluster.
    is_synced: bool,
}

/// The policies of one mesh, from every cluster that enforces it.
pub struct Policies<'a> {
    /// The strongest first, as the `from` form ranks them.
    pub all: Vec<Policy<'a>>,
    /// For each entry of `index`, the position of its policy.
    indexed: Vec<usize>,
    index: LabelIndex<'a>,
}

impl<'a> Policies<'a> {
    pub fn of_mesh(world: &'a World<'a>, mesh: &Name) -> Self {
        let mut all = Vec::new();
        for cluster in world
            .clusters
            .iter()
            .filter(|cluster| cluster.config.kuma_meshes.contains(mesh))
        {
            let is_another = |zone: &str| {
                let others = world
                    .clusters
                    .iter()
                    .filter(|other| other.name() != cluster.name());
                others
                    .map(|o| o.config.kuma_zone.as_ref().unwrap_or(o.name()))
                    .any(|z| z == zone)
            };
            let entries = cluster
                .inventory
                .permissions
                .iter()
                .filter(|entry| entry.mesh() == mesh);
            let entries =
                entries.filter(|entry| entry.meta.label("kuma.io/effect") != Some("shadow"));
            all.extend(entries.map(|entry| Policy {
                cluster,
                entry,
                reach: reach(&entry.key, &cluster.config),
                is_synced: entry.meta.label(ZONE).is_some_and(is_another),
            }));
        }
        all.sort_by_cached_key(|policy| Reverse(policy.strength()));
        let (mut indexed, mut selectors) = (Vec::new(), Vec::new());
        for (at, policy) in all.iter().enumerate() {
            for required in policy.required_labels() {
                indexed.push(at);
                selectors.push((policy.reach, required));
            }
        }
        let index = LabelIndex::new(selectors);
        Self {
            all,
            indexed,
            index,
        }
    }

    /// The positions of the policies that decide for `inbound`, ascending. All have one form.
    pub fn governing(&self, proxy: &Proxy<'_>, inbound: &Inbound<'_>) -> Vec<usize> {
        let labels = inbound.tags.pairs().chain(proxy.labels.pairs());
        let candidates = self.index.candidates(proxy.namespace(), labels);
        let mut picking: Vec<usize> = candidates.into_iter().map(|at| self.indexed[at]).collect();
        picking.dedup();
        picking.retain(|&at| self.all[at].picks(proxy, inbound));

        let level = |&at: &usize| match self.all[at].entry.spec.form {
            Form::Legacy { .. } => 0,
            Form::From(..) => 1,
            Form::Rules(..) => 2,
            Form::Closed => 3,
        };
        let highest = picking.iter().map(level).max();
        picking.retain(|at| Some(level(at)) == highest);
        if highest != Some(0) {
            return picking;
        }
        let rank = |&at: &usize| {
            let policy = &self.all[at];
            let (entry, fit) = (policy.entry, policy.best_fit(inbound));
            (
                fit,
                entry.meta.created,
                Reverse(&entry.key.name),
                Reverse(at),
            )
        };
        Vec::from_iter(picking.into_iter().max_by_key(rank))
    }
}

impl<'a> Policy<'a> {
    fn target(&self) -> Option<&'a TargetRef> {
        match &self.entry.spec.form {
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
        (kind, origin, self.reach.is_some(), Reverse(name))
    }

    /// For each way in which it may pick an inbound, labels or tags that this needs.
    fn required_labels(&self) -> Vec<Vec<(&'a str, &'a str)>> {
        if let Form::Legacy { destinations, .. } = &self.entry.spec.form {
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

    fn picks(&self, proxy: &Proxy<'_>, inbound: &Inbound<'_>) -> bool {
        if self.reach.is_some_and(|own| own != proxy.namespace()) || !self.reaches_zone_of(proxy) {
            return false;
        }
        let Some(target) = self.target() else {
            return self.entry.spec.form == Form::Closed || self.best_fit(inbound).is_some();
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

    fn reaches_zone_of(&self, proxy: &Proxy<'_>) -> bool {
        let is_local = self.cluster.name() == proxy.cluster.name();
        match (self.entry.meta.label(ORIGIN), self.entry.meta.label(ZONE)) {
            // An invalid object of one cluster must not close another's pods.
            _ if self.entry.spec.form == Form::Closed => is_local,
            (Some("zone"), None) => is_local,
            // Where no zone is stated, the label is the only word on what it is called.
            (Some("zone"), Some(zone)) => {
                zone == proxy.zone() || (is_local && proxy.stated_zone.is_none() && !self.is_synced)
            }
            _ => true,
        }
    }

    /// For a legacy permission, the number of tags and of exact values in its best selector that
    /// matches. A namespace's own name counts as one more of each.
    fn best_fit(&self, inbound: &Inbound<'_>) -> Option<(usize, usize)> {
        let Form::Legacy { destinations, .. } = &self.entry.spec.form else {
            return None;
        };
        let fit = |selector: &Labels| {
            let written = selector
                .pairs()
                .filter(|(key, _)| self.reach.is_none() || *key != NAMESPACE);
            let mut tags = written.chain(self.reach.map(|own| (NAMESPACE, own)));
            tags.try_fold((0, 0), |(all, exact), (key, wanted)| {
                let value = inbound.tags.get(key)?;
                (wanted == ANY || value == wanted)
                    .then_some((all + 1, exact + usize::from(wanted != ANY)))
            })
        };
        destinations.iter().filter_map(fit).max()
    }
}
