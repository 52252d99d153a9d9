//! Parses Istio's AuthorizationPolicy. The fields of a source or an operation, and the entries of
//! `when`, all become conditions of one form.

use picket_model::{Cidr, Constraint, Field, LabelSelector, Labels, Name, Pattern};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked, FieldError, ensure};
use super::schema::{self, Net};

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub action: Action,
    pub selector: LabelSelector,
    /// Whether it is attached to a gateway or a waypoint, and not to pods.
    pub has_targets: bool,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Action {
    #[default]
    Allow,
    Deny,
    Audit,
    Custom,
}

/// Matches when all conditions hold of some source, of some operation, and of `when`.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Neither list is empty. One that is missing has one entry without conditions.
    pub sources: Vec<Vec<Condition>>,
    pub operations: Vec<Vec<Condition>>,
    pub when: Vec<Condition>,
}

/// Holds if one of the values matches or, when negated, if none does.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub is_negated: bool,
    pub values: Values,
}

/// No list is empty.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    Identity(Part, Vec<Pattern>),
    SourceRanges(Vec<Cidr>),
    DestinationRanges(Vec<Cidr>),
    Ports(Vec<u16>),
    Request(Field, Vec<Pattern>),
    /// The name of a field or key that a border cannot check.
    Unchecked(Name),
}

/// A part of the source's identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Principal,
    TrustDomain,
    Namespace,
    /// `name` or `namespace/name`.
    Account,
}

/// Each field of a source or operation, its negation, and the `when` key that means the same.
const SOURCE: &[[&str; 3]] = &[
    ["principals", "notPrincipals", "source.principal"],
    ["trustDomains", "notTrustDomains", "source.trustDomain"],
    ["namespaces", "notNamespaces", "source.namespace"],
    [
        "serviceAccounts",
        "notServiceAccounts",
        "source.serviceAccount",
    ],
    ["ipBlocks", "notIpBlocks", "source.ip"],
    ["remoteIpBlocks", "notRemoteIpBlocks", "remote.ip"],
    [
        "requestPrincipals",
        "notRequestPrincipals",
        "request.auth.principal",
    ],
];
const OPERATION: &[[&str; 3]] = &[
    ["ports", "notPorts", "destination.port"],
    ["hosts", "notHosts", "request.headers[:authority]"],
    ["methods", "notMethods", "request.headers[:method]"],
    ["paths", "notPaths", "request.headers[:path]"],
];

impl Policy {
    pub fn read(object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        Self::read_spec(&object["spec"]).map_err(|error| error.within("spec"))
    }

    fn read_spec(spec: &Value) -> Checked<Self> {
        mapping(
            spec,
            &[
                "selector",
                "targetRef",
                "targetRefs",
                "action",
                "provider",
                "rules",
            ],
        )?;
        let targets: Vec<Value> = field::or_default(spec, "targetRefs")?;
        let has_targets = !targets.is_empty() || !spec["targetRef"].is_null();
        let selector = read_selector(spec)?;
        ensure(
            !has_targets || selector.is_empty(),
            "selector",
            "set either this or `targetRefs`",
        )?;
        Ok(Self {
            action: field::or_default(spec, "action")?,
            selector,
            has_targets,
            rules: field::each(spec, "rules", |_, rule| Rule::read(rule))?,
        })
    }

    /// The replacement for an invalid policy. One that allows still isolates, and any other denies
    /// everything to each pod that it might have selected.
    pub fn closed(object: &Value) -> Self {
        let spec = &object["spec"];
        // A misspelt `action` must not turn a deny into an allow.
        let is_unknown = |key| schema::is_misspelling(key, "action") && key != "action";
        let action = field::or_default(spec, "action").ok();
        let action = action.filter(|_| !field::keys(spec).any(is_unknown));
        let everything = Rule {
            sources: vec![Vec::new()],
            operations: vec![Vec::new()],
            when: Vec::new(),
        };
        let has_targets = spec["targetRef"].is_object() || spec["targetRefs"][0].is_object();
        Self {
            action: action.unwrap_or(Action::Deny),
            selector: read_selector(spec).unwrap_or_default(),
            has_targets: has_targets && spec["selector"].is_null(),
            rules: Vec::from_iter((action != Some(Action::Allow)).then_some(everything)),
        }
    }
}

fn read_selector(spec: &Value) -> Checked<LabelSelector> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    struct Selector {
        #[serde(deserialize_with = "schema::labels")]
        match_labels: Labels,
    }
    let labels = field::or_default::<Selector>(spec, "selector")?.match_labels;
    ensure(
        !labels
            .pairs()
            .any(|(key, value)| key.contains('*') || value.contains('*')),
        "selector.matchLabels",
        "a selector takes no wildcard",
    )?;
    let exact = labels
        .pairs()
        .map(|(key, value)| (key, Constraint::one_of([value])));
    Ok(exact.collect())
}

/// Checks that `value` is missing, or is a mapping with only the `known` fields.
fn mapping(value: &Value, known: &[&str]) -> Checked<()> {
    ensure(
        value.is_null() || value.is_object(),
        "",
        "expected a mapping",
    )?;
    field::only(value, known)
}

impl Rule {
    fn read(rule: &Value) -> Checked<Self> {
        mapping(rule, &["from", "to", "when"])?;
        let entries = |list, key: &str, fields| {
            let mut entries = field::each(rule, list, |_, entry| {
                mapping(entry, &[key])?;
                read_fields(&entry[key], fields).map_err(|error| error.within(key))
            })?;
            entries.resize_with(entries.len().max(1), Vec::new);
            Checked::Ok(entries)
        };
        Ok(Self {
            sources: entries("from", "source", SOURCE)?,
            operations: entries("to", "operation", OPERATION)?,
            when: field::each(rule, "when", |_, entry| read_when(entry))?.concat(),
        })
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        let entries = self.sources.iter().chain(&self.operations);
        entries.flatten().chain(&self.when)
    }
}

fn read_fields(entry: &Value, fields: &[[&str; 3]]) -> Checked<Vec<Condition>> {
    mapping(
        entry,
        &Vec::from_iter(fields.iter().flat_map(|it| [it[0], it[1]])),
    )?;
    let mut conditions = Vec::new();
    for &[wanted, unwanted, key] in fields {
        conditions.extend(Condition::read(entry, wanted, false, key, wanted)?);
        conditions.extend(Condition::read(entry, unwanted, true, key, unwanted)?);
    }
    Ok(conditions)
}

fn read_when(entry: &Value) -> Checked<Vec<Condition>> {
    mapping(entry, &["key", "values", "notValues"])?;
    let key: Name = field::required(entry, "key")?;
    let wanted = Condition::read(entry, "values", false, &key, &key)?;
    let unwanted = Condition::read(entry, "notValues", true, &key, &key)?;
    let conditions = Vec::from_iter(wanted.into_iter().chain(unwanted));
    ensure(!conditions.is_empty(), "", "set `values` or `notValues`")?;
    Ok(conditions)
}

impl Condition {
    /// Reads the list `list` of `entry` as values of `key`. Notices call the condition `title`.
    fn read(
        entry: &Value,
        list: &str,
        is_negated: bool,
        key: &str,
        title: &str,
    ) -> Checked<Option<Self>> {
        let texts: Vec<Name> = field::or_default(entry, list)?;
        if texts.is_empty() {
            return Ok(None);
        }
        let values = Values::parse(key, &texts).map_err(|cause| FieldError::at(list, cause))?;
        // Unlike `paths`, the header `:path` includes the query, which picket does not match.
        let is_when = key == title;
        let values = values.filter(|it| !(is_when && it.may_test_query()));
        let values = values.unwrap_or_else(|| Values::Unchecked(title.into()));
        Ok(Some(Self { is_negated, values }))
    }
}

impl Values {
    fn may_test_query(&self) -> bool {
        let may = |it: &Pattern| matches!(it, Pattern::Suffix(_)) || it.text().contains('?');
        matches!(self, Self::Request(Field::Path, patterns) if patterns.iter().any(may))
    }

    /// Returns `None` for a condition that a border cannot check.
    fn parse(key: &str, texts: &[Name]) -> Result<Option<Self>, String> {
        let wildcards = || Vec::from_iter(texts.iter().map(|text| Pattern::wildcard(text)));
        let has_inner_wildcard = || wildcards().iter().any(|it| it.text().contains('*'));
        let header = key
            .strip_prefix("request.headers[")
            .and_then(|it| it.strip_suffix(']'));
        Ok(Some(match key {
            "source.principal" => Self::Identity(Part::Principal, wildcards()),
            // Istio's documents give these no meaning, and its code does.
            "source.trustDomain" | "source.namespace" if has_inner_wildcard() => return Ok(None),
            "source.trustDomain" => Self::Identity(Part::TrustDomain, wildcards()),
            "source.namespace" => Self::Identity(Part::Namespace, wildcards()),
            "source.serviceAccount" => Self::Identity(Part::Account, all(texts, account)?),
            "source.ip" => Self::SourceRanges(all(texts, range)?),
            "destination.ip" => Self::DestinationRanges(all(texts, range)?),
            "destination.port" => Self::Ports(all(texts, |text| {
                (text.trim().parse()).map_err(|_| format!("`{text}` is not a port number"))
            })?),
            "connection.sni" => Self::Request(Field::ServerName, wildcards()),
            "remote.ip" => return Ok(None),
            _ if key.starts_with("request.auth.") || key.starts_with("experimental.") => {
                return Ok(None);
            }
            _ => match header.map(Field::header) {
                Some(Ok(Field::Path)) => Self::Request(Field::Path, all(texts, path)?),
                Some(Ok(field @ Field::Header(_))) => {
                    Self::Request(field, all(texts, header_value)?)
                }
                Some(Ok(field)) => Self::Request(field, wildcards()),
                Some(Err(_)) => return Ok(None),
                None => return Err(format!("`{key}` is not one of Istio's keys")),
            },
        }))
    }
}

fn all<T>(texts: &[Name], parse: impl Fn(&Name) -> Result<T, String>) -> Result<Vec<T>, String> {
    texts.iter().map(parse).collect()
}

fn account(text: &Name) -> Result<Pattern, String> {
    let is_name = |part: &str| !part.is_empty() && !part.contains(['*', '/']);
    match text.splitn(2, '/').all(is_name) {
        true => Ok(Pattern::Exact(text.clone())),
        false => Err(format!(
            "`{text}`: write `name` or `namespace/name`, without a wildcard"
        )),
    }
}

fn range(text: &Name) -> Result<Cidr, String> {
    Net::try_from(text.clone()).map(|net| net.0)
}

fn header_value(text: &Name) -> Result<Pattern, String> {
    match &**text {
        "*" => Pattern::regex(".+"),
        _ => Ok(Pattern::wildcard(text)),
    }
}

/// A path with a wildcard at one end, or a template: `{*}` is one segment, and `{**}` any number.
fn path(text: &Name) -> Result<Pattern, String> {
    if !text.contains("{*}") && !text.contains("{**}") {
        return Ok(Pattern::wildcard(text));
    }
    let mut is_open = false;
    let segments = text.split('/').map(|segment| match segment {
        "{*}" | "{**}" if is_open => Err(format!("`{text}`: `{{**}}` must be the last operator")),
        "{*}" => Ok("[^/]+".into()),
        "{**}" => {
            is_open = true;
            Ok(".*".into())
        }
        _ if segment.contains(['*', '{', '}']) => Err(format!(
            "`{text}`: in a template, `*`, `{{` and `}}` must be an operator that fills its segment"
        )),
        _ => Ok(Pattern::escape(segment)),
    });
    Pattern::regex(&segments.collect::<Result<Vec<_>, _>>()?.join("/"))
}
