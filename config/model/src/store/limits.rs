//! Each cluster's share of an export.
//!
//! The exporter limits each object, and normally keeps a cluster well within this share. A cluster
//! that still exceeds it is closed and cut down to size, so that the export can be written and read
//! with every other cluster's changes in it.

use std::collections::BTreeMap;
use std::hash::Hash;

use crate::overrun::closing_entries;
use crate::size::{Size, bytes_of};
use crate::{
    Document, Effect, Endpoint, Name, Overrun, Pattern, RequestMatch, RuleOwners, Selector, Service,
};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_SELECTORS: usize = 2_000_000;
const MAX_BYTES: usize = 256 << 20;
const MAX_ENTRY_BYTES: usize = 4 << 20;
const MAX_REGEX_BYTES: usize = 16 << 20;
const MAX_RANGES: usize = 65_536;

/// What is kept of a closed cluster: this many endpoints and Services, each this small.
const KEPT_ENTRIES: usize = 250_000;
const KEPT_ENTRY_BYTES: usize = 1024;

/// How much of its share of an export one cluster has used.
#[derive(Default)]
struct Usage {
    size: Size,
    largest_entry: usize,
    ranges: usize,
    /// Every reader of the export parses these, which is slower than reading names.
    regex_bytes: usize,
}

impl Usage {
    fn add(&mut self, entry: &impl Hash, lists: [&[Selector]; 2]) {
        self.largest_entry = self.largest_entry.max(self.size.add(entry, lists));
    }

    /// The limit that it exceeds, if any.
    fn excess(&self) -> Option<String> {
        let limits = [
            (self.size.entries, MAX_ENTRIES, 0, "entries"),
            (self.size.selectors, MAX_SELECTORS, 0, "selectors"),
            (self.size.bytes, MAX_BYTES, 20, "MiB of names and numbers"),
            (self.largest_entry, MAX_ENTRY_BYTES, 20, "MiB in one entry"),
            (self.ranges, MAX_RANGES, 0, "address ranges"),
            (
                self.regex_bytes,
                MAX_REGEX_BYTES,
                20,
                "MiB of regular expressions",
            ),
        ];
        let (_, limit, shift, what) = limits.into_iter().find(|(used, limit, ..)| used > limit)?;
        Some(format!(
            "its objects need more than {} {what}, the limit",
            limit >> shift
        ))
    }
}

/// Closes and cuts down every cluster that exceeds its share.
pub(super) fn enforce(document: &mut Document) {
    let owners = RuleOwners::new(&document.stages);
    let overrun = |(cluster, usage): (&Name, Usage)| {
        Some(Overrun {
            cluster: cluster.clone(),
            peer: None,
            effect: Effect::Closed,
            cause: usage.excess()?,
        })
    };
    let overruns: Vec<_> = measure(document, &owners)
        .into_iter()
        .filter_map(overrun)
        .collect();
    for overrun in &overruns {
        cut_down(document, &overrun.cluster, &owners);
    }
    let closing = closing_entries(&overruns, &mut document.stages);
    document.append(closing);
}

fn measure<'a>(document: &'a Document, owners: &RuleOwners) -> BTreeMap<&'a Name, Usage> {
    const NONE: [&[Selector]; 2] = [&[], &[]];
    let mut all = BTreeMap::<&Name, Usage>::new();
    for cluster in &document.clusters {
        all.entry(&cluster.name).or_default().ranges =
            cluster.pod_cidrs.len() + cluster.service_cidrs.len() + cluster.networks.len();
    }
    for namespace in &document.namespaces {
        all.entry(&namespace.cluster)
            .or_default()
            .add(namespace, NONE);
    }
    for endpoint in &document.endpoints {
        let usage = all.entry(&endpoint.cluster).or_default();
        if endpoint.aliases.is_empty() {
            usage.add(endpoint, NONE);
            continue;
        }
        // An alias is written by the cluster that lists it, not by the one that runs the pod.
        usage.add(
            &Endpoint {
                aliases: Vec::new(),
                ..endpoint.clone()
            },
            NONE,
        );
        for alias in &endpoint.aliases {
            all.entry(&alias.listed_in).or_default().add(alias, NONE);
        }
    }
    for service in &document.services {
        all.entry(&service.cluster).or_default().add(service, NONE);
    }
    for rule in &document.rules {
        if let Some(owner) = owners.of_rule(rule) {
            let usage = all.entry(owner).or_default();
            usage.add(rule, rule.ends());
            let patterns = rule
                .request_matches()
                .iter()
                .flat_map(RequestMatch::patterns);
            let expressions = patterns.filter(|it| matches!(it, Pattern::Regex(_)));
            usage.regex_bytes += expressions.map(|it| it.text().len()).sum::<usize>();
        }
    }
    for isolation in &document.isolations {
        if let Some(owner) = owners.of_isolation(isolation) {
            all.entry(owner)
                .or_default()
                .add(isolation, [&isolation.subjects, &[]]);
        }
    }
    all
}

/// Keeps only what locates the addresses of `cluster`, so that the closing rules match them.
fn cut_down(document: &mut Document, cluster: &Name, owners: &RuleOwners) {
    document
        .rules
        .retain(|it| owners.of_rule(it) != Some(cluster));
    document
        .isolations
        .retain(|it| owners.of_isolation(it) != Some(cluster));
    document.namespaces.retain(|it| it.cluster != cluster);
    for declared in document.clusters.iter_mut().filter(|it| it.name == cluster) {
        declared.pod_cidrs.truncate(MAX_RANGES);
        declared.service_cidrs.truncate(MAX_RANGES);
        declared.networks.truncate(MAX_RANGES);
    }
    let mut room = 0..KEPT_ENTRIES;
    let mut fits = |bytes| bytes <= KEPT_ENTRY_BYTES && room.next().is_some();
    document.endpoints.retain_mut(|endpoint| {
        for alias in endpoint
            .aliases
            .iter_mut()
            .filter(|it| it.listed_in == cluster)
        {
            (alias.labels, alias.tags) = Default::default();
        }
        if endpoint.cluster != cluster {
            return true;
        }
        (
            endpoint.labels,
            endpoint.tags,
            endpoint.ports,
            endpoint.aliases,
        ) = Default::default();
        fits(bytes_of(&*endpoint))
    });
    document.services.retain_mut(|service| {
        if service.cluster != cluster {
            return true;
        }
        let Service {
            cluster,
            namespace,
            name,
            addresses,
            ..
        } = std::mem::take(service);
        *service = Service {
            cluster,
            namespace,
            name,
            addresses,
            ..Service::default()
        };
        fits(bytes_of(&*service))
    });
}
