//! Validates documents, so that code which takes a policy needs no checks of its own.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use crate::{
    Action, AllowOrDeny, Cluster, End, Endpoint, Error, Kind, MAX_AUDITED_RULES, Name, Part, Ports,
    Protocol, Remap, RequestMatch, Rule, Selector, Stage, text,
};

pub const MAX_CLUSTERS: usize = 128;
const MAX_STAGES: usize = 1024;
/// Room beyond the limit for the stages that picket adds to close clusters.
const SPARE_STAGES: usize = 8;
pub const MAX_TIERS: usize = 64;

type Check = Result<(), String>;

/// Runs `check` on each entry of one table, and reports the first error with its file and line.
fn each<'a, T>(
    part: &Part,
    table: &str,
    entries: &'a [T],
    mut check: impl FnMut(&'a T) -> Check,
) -> Result<(), Error> {
    entries.iter().enumerate().try_for_each(|(at, entry)| {
        check(entry).map_err(|message| Error::Invalid {
            path: part.path.clone(),
            line: part.lines.get(table).and_then(|all| all.get(at)).copied(),
            message: format!("[[{table}]]: {message}"),
        })
    })
}

impl Cluster {
    /// Checks that a cluster name is safe to use in a file name and in a metric label.
    pub fn check_name(name: &str) -> Result<(), String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure(
            (1..=100).contains(&name.len()) && name.chars().all(plain),
            || format!("`{name}`: a name is 1 to 100 letters, digits, `-`, `_` and `.`"),
        )
    }
}

fn ensure(holds: bool, message: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(message()) }
}

/// The error message for a reference to a `what` that is not among the `declared`.
fn undeclared<'a>(what: &str, name: &str, declared: impl Iterator<Item = &'a Name>) -> String {
    let mut declared: Vec<&str> = declared.map(Name::as_str).collect();
    declared.sort_unstable();
    match (name, text::nearest(name, declared.iter().copied())) {
        ("", _) => format!("add `{what}`, one of {}", declared.join(", ")),
        (_, Some(near)) => format!("no {what} is named `{name}`: did you mean `{near}`?"),
        (_, None) => format!(
            "no {what} is named `{name}`: declare it, or use one of {}",
            declared.join(", ")
        ),
    }
}

/// The clusters and stages that the first part declares, and that other entries may refer to.
pub(crate) struct Scope<'a> {
    clusters: HashSet<&'a Name>,
    stages: HashMap<&'a Name, &'a Stage>,
    spare_stages: usize,
}

impl<'a> Scope<'a> {
    pub fn of(first: &'a Part) -> Result<Self, Error> {
        let document = &first.document;
        if document.clusters.is_empty() {
            let message = "no [[cluster]] is declared: add one for each side of the border";
            return Err(Error::invalid(&first.path, message));
        }
        if document.stages.is_empty() {
            let message = "no [[stage]] is declared: export again";
            return Err(Error::invalid(&first.path, message));
        }
        let mut scope = Self {
            clusters: HashSet::new(),
            stages: HashMap::new(),
            spare_stages: 0,
        };
        each(first, "cluster", &document.clusters, |c| {
            scope.add_cluster(c)
        })?;
        each(first, "stage", &document.stages, |s| scope.add_stage(s))?;
        Ok(scope)
    }

    fn add_cluster(&mut self, cluster: &'a Cluster) -> Check {
        let name = &cluster.name;
        Cluster::check_name(name)?;
        ensure(self.clusters.insert(name), || {
            format!("`{name}` is declared twice")
        })?;
        ensure(self.clusters.len() <= MAX_CLUSTERS, || {
            format!("more than {MAX_CLUSTERS} clusters, the limit")
        })
    }

    fn add_stage(&mut self, stage: &'a Stage) -> Check {
        let name = &stage.name;
        ensure(self.stages.insert(name, stage).is_none(), || {
            format!("`{name}` is declared twice")
        })?;
        if stage.closes_clusters() && self.spare_stages < SPARE_STAGES {
            self.spare_stages += 1;
        }
        ensure(self.stages.len() <= MAX_STAGES + self.spare_stages, || {
            format!("more than {MAX_STAGES} stages, the limit")
        })?;
        ensure(stage.tiers.len() <= MAX_TIERS, || {
            format!("more than {MAX_TIERS} tiers, the limit")
        })?;
        let distinct: HashSet<&Name> = stage.tiers.iter().collect();
        ensure(distinct.len() == stage.tiers.len(), || {
            format!("`{name}` lists a tier twice")
        })?;
        ensure(!stage.sees_dialled || stage.subject == End::Source, || {
            "`sees_dialled` needs `subject = \"source\"`".into()
        })?;
        if stage.border {
            let count = self.stages.values().filter(|it| it.border).count();
            let is_as_exported = count == 1
                && stage.subject == End::Source
                && !stage.sees_dialled
                && stage
                    .tiers
                    .first()
                    .is_some_and(|it| it == Stage::INSIDE_TIER)
                && stage.tiers.len() <= MAX_AUDITED_RULES + 2;
            ensure(is_as_exported, || {
                "only `picket export` writes a border stage: put its rules in a border.toml".into()
            })?;
        }
        stage.view.iter().try_for_each(|view| self.cluster(view))
    }

    pub fn check(&self, part: &Part) -> Result<(), Error> {
        let document = &part.document;
        each(part, "remap", &document.remaps, |remap| self.remap(remap))?;
        let mut namespaces = HashSet::new();
        each(part, "namespace", &document.namespaces, |namespace| {
            self.cluster(&namespace.cluster)?;
            ensure(
                namespaces.insert((&namespace.cluster, &namespace.name)),
                || format!("`{}` is declared twice", namespace.name),
            )
        })?;
        let mut owners = HashMap::new();
        each(part, "endpoint", &document.endpoints, |endpoint| {
            self.endpoint(endpoint)?;
            claim_addresses(endpoint, &mut owners)
        })?;
        each(part, "service", &document.services, |service| {
            self.cluster(&service.cluster)?;
            service.validate()
        })?;
        each(part, "rule", &document.rules, |rule| {
            self.tier(&rule.stage, &rule.tier)?;
            ensure(
                rule.border.is_none() || self.stages[&rule.stage].border,
                || "`border` is only for the rules of a border stage".into(),
            )?;
            check_requests(rule)?;
            check_border_terms(rule)?;
            self.selectors(&rule.from)?;
            self.selectors(&rule.to)
        })?;
        each(part, "isolation", &document.isolations, |isolation| {
            self.tier(&isolation.stage, &isolation.tier)?;
            self.selectors(&isolation.subjects)
        })
    }

    fn cluster(&self, name: &Name) -> Check {
        ensure(self.clusters.contains(name), || {
            undeclared("cluster", name, self.clusters.iter().copied())
        })
    }

    fn tier(&self, stage: &Name, tier: &Name) -> Check {
        let Some(stage) = self.stages.get(stage) else {
            return Err(undeclared("stage", stage, self.stages.keys().copied()));
        };
        ensure(stage.tiers.contains(tier), || {
            undeclared("tier", tier, stage.tiers.iter())
        })
    }

    fn remap(&self, remap: &Remap) -> Check {
        self.cluster(&remap.cluster)?;
        self.cluster(&remap.seen_by)?;
        let (real, seen) = (remap.real, remap.seen);
        let same_family = real.first().is_ipv4() == seen.first().is_ipv4();
        ensure(
            same_family && real.prefix_len() == seen.prefix_len(),
            || format!("{real} and {seen} must be the same size"),
        )
    }

    fn endpoint(&self, endpoint: &Endpoint) -> Check {
        self.cluster(endpoint.owner())?;
        self.cluster(&endpoint.cluster)?;
        let mut clusters = endpoint.aliases.iter().map(|alias| &alias.listed_in);
        clusters.try_for_each(|cluster| self.cluster(cluster))?;
        ensure(!endpoint.addresses.is_empty(), || {
            format!("`{}` needs an address", endpoint.name)
        })
    }

    fn selectors(&self, selectors: &[Selector]) -> Check {
        check_selectors(selectors, &|name| self.cluster(name))
    }
}

/// `cluster` checks each name of a cluster.
pub(crate) fn check_selectors(selectors: &[Selector], cluster: &dyn Fn(&Name) -> Check) -> Check {
    selectors.iter().try_for_each(|s| {
        s.cluster_names().try_for_each(cluster)?;
        ensure(s.kind != Some(Kind::HostPod), || {
            "a host-network pod uses its node's address: select `kind = \"node\"` instead".into()
        })?;
        if let Some(name) = s.label_selectors().iter().find_map(|it| it.reference()) {
            return Err(format!(
                "this file has no [[label_selector]] named `{name}`: declare it, or write a \
                     table such as {{ app = \"web\" }}"
            ));
        }
        s.except
            .iter()
            .try_for_each(|except| exception(s, except))?;
        check_selectors(&s.except, cluster)
    })
}

pub(crate) fn check_border_terms(rule: &Rule) -> Check {
    let Some(terms) = &rule.border else {
        return Ok(());
    };
    ensure(!terms.audit || rule.action == Action::Pass, || {
        "an audited rule's action must be `pass`".into()
    })?;
    ensure(
        terms.limit.is_none() || rule.action == Action::Allow,
        || "`limit` applies to what a rule allows: remove it, or use `action = \"allow\"`".into(),
    )?;
    let is_named = |ports: &Ports| matches!(ports, Ports::Named { .. });
    ensure(
        terms.services.is_empty() || !rule.ports.iter().any(is_named),
        || "a rule with a `service` takes port numbers, not names".into(),
    )?;
    terms.limit.map_or(Ok(()), |limit| limit.validate())
}

pub(crate) fn check_requests(rule: &Rule) -> Check {
    ensure(
        rule.encrypted_http == AllowOrDeny::Deny || rule.tests_http(),
        || "`encrypted_http` needs `requests` that test a method, host, path or header".into(),
    )?;
    let Some(requests) = &rule.requests else {
        return Ok(());
    };
    ensure(
        !requests.is_empty() && !requests.iter().any(RequestMatch::is_any),
        || "an empty `requests`, or an empty entry in it, is ambiguous: remove it".into(),
    )?;
    ensure(!rule.is_audited() && rule.limit().is_none(), || {
        "`audit` and `limit` count connections, so a rule with `requests` cannot have them".into()
    })?;
    ensure(rule.action != Action::Pass, || {
        "a rule with `requests` must allow, deny or reject".into()
    })
}

/// Refuses conditions on requests that a person may write, and that could never match.
pub(crate) fn check_typed_requests(rule: &Rule) -> Check {
    let has_tcp = |ports: &Ports| match ports {
        Ports::Range { protocol, .. } => *protocol == Protocol::TCP,
        Ports::Named { protocol, .. } => protocol.is_none_or(|it| it == Protocol::TCP),
        Ports::Any => true,
    };
    ensure(
        rule.requests.is_none() || rule.ports.iter().any(has_tcp),
        || "`requests` are read only from TCP: add a TCP port".into(),
    )?;
    (rule.request_matches().iter()).try_for_each(RequestMatch::check_typed)
}

fn exception(from: &Selector, except: &Selector) -> Check {
    match (from.cidr, except.as_cidr()) {
        (Some(whole), Some(hole)) => ensure(whole.covers(hole), || {
            format!("the exception {hole} is not inside {whole}")
        }),
        (None, Some(_)) => Ok(()),
        (_, None) => ensure(!mentions_range(except), || {
            "an `except` entry must be only a range, or contain no range: split it".into()
        }),
    }
}

fn mentions_range(selector: &Selector) -> bool {
    selector.cidr.is_some() || selector.except.iter().any(mentions_range)
}

fn claim_addresses<'a>(
    endpoint: &'a Endpoint,
    owners: &mut HashMap<(&'a Name, IpAddr), &'a Name>,
) -> Check {
    if endpoint.kind == Kind::HostPod {
        return Ok(());
    }
    for &address in &endpoint.addresses {
        if let Some(other) = owners.insert((&endpoint.cluster, address), &endpoint.name) {
            return Err(format!(
                "`{other}` and `{}` both have {address}",
                endpoint.name
            ));
        }
    }
    Ok(())
}

/// Clusters and stages belong in the first part.
pub(crate) fn check_no_declarations(part: &Part) -> Result<(), Error> {
    if part.document.clusters.is_empty() && part.document.stages.is_empty() {
        return Ok(());
    }
    Err(Error::invalid(
        &part.path,
        "only the first file of an export may declare clusters and stages",
    ))
}

/// Refuses empty lists in a hand-written file: they mean everything in Kubernetes, and nothing in
/// most other tools.
pub(crate) fn check_no_empty_lists(part: &Part) -> Result<(), Error> {
    each(part, "rule", &part.document.rules, |rule| {
        check_filled("from", rule.from.len())?;
        check_filled("to", rule.to.len())?;
        check_filled("ports", rule.ports.len())?;
        check_typed_requests(rule)
    })?;
    each(part, "isolation", &part.document.isolations, |isolation| {
        check_filled("subjects", isolation.subjects.len())
    })
}

pub(crate) fn check_filled(key: &str, length: usize) -> Check {
    ensure(length > 0, || {
        format!("`{key} = []` is ambiguous: write \"any\" for everything, or remove the entry")
    })
}
