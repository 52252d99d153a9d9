//! Reads and checks `border.toml`.

use std::collections::HashSet;
use std::path::Path;

use compact_str::{ToCompactString, format_compact};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::lenient::{self, Scalar};
use crate::text::{self, Lines};
use crate::{
    Action, AllowOrDeny, BorderTerms, Error, Limit, MAX_AUDITED_RULES, MAX_LIMITED_RULES, Name,
    Ports, RequestMatch, Rule, Selector, ServiceName, Timestamp, Version, validate,
};

/// The file's share of the compiler's limit on pairs of selectors and ports.
const MAX_PAIRS: usize = 2_000_000;

/// Kinds of workload that may be written in any case.
const WORKLOAD_KINDS: [&str; 7] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
];

/// A checked `border.toml`. Any export can take it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BorderFile {
    pub(super) default: AllowOrDeny,
    /// In order, without stage and tier.
    pub(super) rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<Version>,
    default: Option<AllowOrDeny>,
    #[serde(default)]
    rule: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<Scalar>,
    action: Action,
    #[serde(default = "anyone", deserialize_with = "lenient::list")]
    from: Vec<Party>,
    #[serde(default = "anyone", deserialize_with = "lenient::list")]
    to: Vec<Party>,
    #[serde(default = "any_port", deserialize_with = "lenient::list")]
    ports: Vec<Ports>,
    #[serde(default, deserialize_with = "lenient::some_list")]
    requests: Option<Vec<RequestMatch>>,
    #[serde(default)]
    encrypted_http: AllowOrDeny,
    expires: Option<Timestamp>,
    #[serde(default, deserialize_with = "lenient::parsed")]
    audit: bool,
    limit: Option<Limit>,
}

fn anyone() -> Vec<Party> {
    vec![Party::Selector(Box::default())]
}

fn any_port() -> Vec<Ports> {
    vec![Ports::Any]
}

/// One entry of `from` or `to`.
enum Party {
    Selector(Box<Selector>),
    Service(ServiceName),
}

impl<'de> Deserialize<'de> for Party {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        let party = match value.as_table().zip(value.get("service")) {
            Some((table, name)) if table.len() == 1 => name.clone().try_into().map(Self::Service),
            Some(_) => return Err(D::Error::custom("`service` takes no other key beside it")),
            None => value.try_into().map(Self::Selector),
        };
        party.map_err(|error| D::Error::custom(error.message()))
    }
}

impl BorderFile {
    /// The size limit of the file.
    pub const MAX_BYTES: u64 = 8 << 20;

    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(path, &text::read(path, Self::MAX_BYTES)?)
    }

    /// `path` names the file in messages and in the origins of its rules.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let file: File = text::parse_toml(path, text)?;
        let advice = "start the file with `default = \"allow\"` or `default = \"deny\"`";
        let name = path
            .file_name()
            .unwrap_or_default()
            .display()
            .to_compact_string();
        let mut border = Self {
            default: file.default.ok_or_else(|| Error::invalid(path, advice))?,
            rules: Vec::new(),
        };
        let (lines, mut totals) = (Lines::of(text), Totals::default());
        for entry in file.rule {
            let line = lines.at(entry.span().start);
            let rule = entry.into_inner().into_rule(&name, line);
            let rule = rule.and_then(|rule| totals.add(&rule).map(|()| rule));
            border.rules.push(rule.map_err(|message| Error::Invalid {
                path: path.into(),
                line: Some(line),
                message: format!("[[rule]]: {message}"),
            })?);
        }
        Ok(border)
    }

    /// The Services that its rules name.
    pub fn services(&self) -> impl Iterator<Item = &ServiceName> {
        self.rules.iter().flat_map(Rule::services)
    }
}

impl Entry {
    fn into_rule(self, file: &Name, line: usize) -> Result<Rule, String> {
        validate::check_filled("from", self.from.len())?;
        validate::check_filled("to", self.to.len())?;
        validate::check_filled("ports", self.ports.len())?;
        let action = match (self.action, self.audit) {
            (Action::Pass, _) => return Err("`action` must be allow, deny or reject".into()),
            (Action::Allow, true) => {
                return Err("`audit` reports what a rule would deny: remove it, or deny".into());
            }
            (_, true) => Action::Pass,
            (action, false) => action,
        };
        let (from, sources) = separate(self.from)?;
        if !sources.is_empty() {
            return Err("a Service opens no connections: in `from`, name its `workload`".into());
        }
        let (to, services) = separate(self.to)?;
        let terms = BorderTerms {
            services,
            expires: self.expires,
            audit: self.audit,
            limit: self.limit,
        };
        let name = self
            .name
            .map_or_else(Name::default, |it| it.0.trim().into());
        let rule = Rule {
            origin: match name.is_empty() {
                true => format_compact!("{file}:{line}"),
                false => file.clone(),
            },
            name,
            stage: Name::default(),
            tier: Name::default(),
            action,
            from,
            to,
            ports: self.ports,
            requests: self.requests,
            encrypted_http: self.encrypted_http,
            border: (terms != BorderTerms::default()).then(|| terms.into()),
        };
        validate::check_requests(&rule)?;
        validate::check_typed_requests(&rule)?;
        validate::check_border_terms(&rule).map(|()| rule)
    }
}

fn separate(parties: Vec<Party>) -> Result<(Vec<Selector>, Vec<ServiceName>), String> {
    let (mut selectors, mut services) = (Vec::new(), Vec::new());
    for party in parties {
        match party {
            Party::Selector(mut selector) => {
                split_workloads(&mut selector)?;
                selectors.push(*selector);
            }
            Party::Service(name) => services.push(name),
        }
    }
    validate::check_selectors(&selectors, &|_| Ok(()))?;
    Ok((selectors, services))
}

/// Turns each `workload = "CLUSTER/NAMESPACE/KIND/NAME"` into the keys that it stands for.
fn split_workloads(selector: &mut Selector) -> Result<(), String> {
    selector.except.iter_mut().try_for_each(split_workloads)?;
    let Some(path) = selector.workload.take() else {
        return Ok(());
    };
    let (cluster, namespace, kind, name) = match Vec::from_iter(path.split('/').map(str::trim))[..]
    {
        [a, b, c, d] if ![a, b, c, d].contains(&"") => (a, b, c, d),
        _ => {
            return Err(format!(
                "`{path}`: write a workload as CLUSTER/NAMESPACE/KIND/NAME, as in \
                 east/shop/Deployment/web"
            ));
        }
    };
    // Without the owner, a peer could match it with a pod that it offloads to that namespace.
    for (key, field, value) in [
        ("owner", &mut selector.owner, cluster),
        ("listed_in", &mut selector.listed_in, cluster),
        ("namespace", &mut selector.namespace, namespace),
    ] {
        if field.get_or_insert_with(|| value.into()).as_str() != value {
            return Err(format!("`{key}` contradicts the workload `{path}`"));
        }
    }
    let known = WORKLOAD_KINDS
        .into_iter()
        .find(|it| it.eq_ignore_ascii_case(kind));
    selector.workload = Some(format_compact!("{}/{name}", known.unwrap_or(kind)));
    Ok(())
}

/// What the rules so far add up to.
#[derive(Default)]
struct Totals {
    labels: HashSet<Name>,
    audited: usize,
    limited: usize,
    pairs: usize,
}

impl Totals {
    fn add(&mut self, rule: &Rule) -> Result<(), String> {
        if !self.labels.insert(rule.label().clone()) {
            let label = rule.label();
            return Err(format!(
                "two rules are called `{label}`: give each its own `name`"
            ));
        }
        self.audited += usize::from(rule.is_audited());
        if self.audited > MAX_AUDITED_RULES {
            return Err(format!(
                "more than {MAX_AUDITED_RULES} rules have `audit`, the limit"
            ));
        }
        self.limited += usize::from(rule.limit().is_some());
        if self.limited > MAX_LIMITED_RULES {
            return Err(format!(
                "more than {MAX_LIMITED_RULES} rules have a `limit`, which is the most"
            ));
        }
        self.pairs = self.pairs.saturating_add(rule.pair_count());
        if self.pairs > MAX_PAIRS {
            return Err(format!(
                "the rules combine into more than {MAX_PAIRS} pairs of selectors and ports, the \
                 limit: shorten their lists"
            ));
        }
        Ok(())
    }
}
