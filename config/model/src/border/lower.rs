//! Adds the rules of a `border.toml` to an export, as its first stage.

use std::collections::HashSet;

use compact_str::format_compact;

use super::file::BorderFile;
use crate::{
    Action, Document, End, Name, Notice, Ports, Rule, Selector, ServiceKind, ServiceName, Stage,
};

const STAGE: &str = "border";

impl BorderFile {
    /// `document` must already have its clusters, endpoints and Services.
    pub fn add_to(&self, document: &mut Document) {
        let (inside, known) = (Name::from(Stage::INSIDE_TIER), Known::of(document));
        let mut rules = Vec::new();
        for cluster in &document.clusters {
            let here = vec![Selector {
                cluster: Some(cluster.name.clone()),
                ..Selector::default()
            }];
            rules.push(Rule {
                origin: "the border".into(),
                name: format_compact!("inside {}", cluster.name),
                stage: STAGE.into(),
                tier: inside.clone(),
                action: Action::Allow,
                from: here.clone(),
                to: here,
                ports: vec![Ports::Any],
                requests: None,
                encrypted_http: Default::default(),
                border: None,
            });
        }
        let (mut tiers, mut notices) = (vec![inside], Vec::new());
        // An audited rule passes to the next tier, so it must be the last of its own.
        let runs = self.rules.split_inclusive(Rule::is_audited);
        for (run, number) in runs.zip(1..) {
            let tier = match number {
                1 => "rules".into(),
                _ => format_compact!("rules-{number}"),
            };
            for rule in run {
                notices.extend(known.unmatched(rule).into_iter().map(|what| Notice {
                    kind: "unresolved".into(),
                    origin: rule.title(),
                    message: format!("{what} matches nothing now"),
                }));
                rules.push(Rule {
                    stage: STAGE.into(),
                    tier: tier.clone(),
                    from: known.without_unknown_clusters(&rule.from),
                    to: known.without_unknown_clusters(&rule.to),
                    ..rule.clone()
                });
            }
            tiers.push(tier);
        }
        let stage = Stage {
            name: STAGE.into(),
            subject: End::Source,
            border: true,
            tiers,
            default: self.default,
            ..Stage::default()
        };
        document.stages.insert(0, stage);
        document.rules.append(&mut rules);
        document.notices.append(&mut notices);
    }
}

/// The names that an export has.
struct Known<'a> {
    clusters: HashSet<&'a str>,
    namespaces: HashSet<&'a str>,
    endpoints: HashSet<&'a str>,
    /// Each with its cluster and namespace.
    workloads: HashSet<[&'a str; 3]>,
    services: HashSet<[&'a str; 3]>,
}

impl<'a> Known<'a> {
    fn of(document: &'a Document) -> Self {
        let mut known = Self {
            clusters: document.clusters.iter().map(|it| &*it.name).collect(),
            namespaces: document.namespaces.iter().map(|it| &*it.name).collect(),
            endpoints: HashSet::new(),
            workloads: HashSet::new(),
            services: (document.services.iter())
                .filter(|it| it.kind == ServiceKind::Service)
                .map(|it| [&*it.cluster, &it.namespace, &it.name])
                .collect(),
        };
        for endpoint in &document.endpoints {
            for identity in endpoint.identities() {
                known.namespaces.insert(identity.namespace);
                known.endpoints.insert(identity.name);
                if let Some(workload) = &endpoint.workload
                    && endpoint.owner() == identity.listed_in
                {
                    (known.workloads).insert([identity.listed_in, identity.namespace, workload]);
                }
            }
        }
        known
    }

    fn unknown_cluster<'s>(&self, selector: &'s Selector) -> Option<&'s Name> {
        (selector.cluster_names()).find(|name| !self.clusters.contains(name.as_str()))
    }

    /// A selector that names an unknown cluster matches nothing, and no policy may hold it.
    fn without_unknown_clusters(&self, selectors: &[Selector]) -> Vec<Selector> {
        let kept = (selectors.iter()).filter(|it| self.unknown_cluster(it).is_none());
        kept.map(|selector| Selector {
            except: self.without_unknown_clusters(&selector.except),
            ..selector.clone()
        })
        .collect()
    }

    /// The names in `rule` that nothing has, each as a noun phrase.
    fn unmatched(&self, rule: &Rule) -> Vec<String> {
        let mut names = Vec::new();
        for selector in rule.ends().into_iter().flatten() {
            selector.walk(&mut |it| names.extend(self.unmatched_in(it)));
        }
        let is_missing =
            |it: &&ServiceName| !(self.services).contains(&[&*it.cluster, &it.namespace, &it.name]);
        let missing = rule.services().iter().filter(is_missing);
        names.extend(missing.map(|name| format!("the Service `{name}`")));
        names.sort_unstable();
        names.dedup();
        names
    }

    fn unmatched_in(&self, selector: &Selector) -> Option<String> {
        if let (Some(cluster), Some(namespace), Some(workload)) =
            (&selector.listed_in, &selector.namespace, &selector.workload)
            && !(self.workloads).contains(&[&**cluster, namespace, workload])
        {
            return Some(format!("the workload `{cluster}/{namespace}/{workload}`"));
        }
        if let Some(cluster) = self.unknown_cluster(selector) {
            return Some(format!("the cluster `{cluster}`"));
        }
        let missing = |what, name: &Option<Name>, known: &HashSet<&str>| {
            let name = name.as_deref().filter(|name| !known.contains(name))?;
            Some(format!("the {what} `{name}`"))
        };
        missing("namespace", &selector.namespace, &self.namespaces)
            .or_else(|| missing("name", &selector.name, &self.endpoints))
    }
}
