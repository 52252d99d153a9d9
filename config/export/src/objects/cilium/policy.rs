//! CiliumNetworkPolicy and CiliumClusterwideNetworkPolicy.

use compact_str::format_compact;
use picket_model::{Action, Name, Ports, RequestMatch};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::icmp::IcmpEntry;
use super::peers::{self, Entity, PEER_FIELDS, Peer};
use super::ports::PortEntry;
use super::selector;
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, FieldError};
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::KubeSelector;

const RULE_LISTS: [(&str, Direction, Action); 4] = [
    ("ingress", Direction::Ingress, Action::Allow),
    ("ingressDeny", Direction::Ingress, Action::Deny),
    ("egress", Direction::Egress, Action::Allow),
    ("egressDeny", Direction::Egress, Action::Deny),
];

const SPEC_FIELDS: &[&str] = &[
    "endpointSelector",
    "nodeSelector",
    "ingress",
    "ingressDeny",
    "egress",
    "egressDeny",
    "enableDefaultDeny",
    "description",
    "labels",
    "log",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// Those that can select a pod.
    pub specs: Vec<Spec>,
    /// The path of the first spec that selects nodes.
    pub node_spec: Option<Name>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub subjects: PodQuery,
    pub isolates: Vec<Direction>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Such as `ingressDeny[0]` or `specs[1].egress[0]`.
    pub name: Name,
    pub direction: Direction,
    pub action: Action,
    pub peers: Vec<Peer>,
    /// The ports on which it matches whole connections.
    pub ports: Vec<Ports>,
    /// The entries of `toPorts` that allow only some requests, each with its position.
    pub requests: Vec<(usize, Vec<Ports>, Vec<RequestMatch>)>,
    /// The fields of an allow that picket cannot check. What depends on them has been left out.
    pub unchecked: Vec<Name>,
}

impl Policy {
    /// `namespace` is empty for a cluster-wide policy.
    pub fn read(namespace: &str, object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec", "specs"])?;
        field::each(object, "specs", |_, _| Ok(()))?;
        let has_spec = specs(object).next().is_some();
        field::ensure(has_spec, "", "missing field `spec` or `specs`")?;
        let mut policy = Self::default();
        for (path, spec) in specs(object) {
            (policy.add(&path, spec, namespace)).map_err(|error| error.within(path))?;
        }
        Ok(policy)
    }

    fn add(&mut self, path: &Name, spec: &Value, namespace: &str) -> Checked<()> {
        field::only(spec, SPEC_FIELDS)?;
        let prefix = match path.as_str() {
            "spec" => Name::default(),
            path => format_compact!("{path}."),
        };
        let mut rules = Vec::new();
        for (list, direction, action) in RULE_LISTS {
            rules.extend(field::each(spec, list, |at, rule| {
                let name = format_compact!("{prefix}{list}[{at}]");
                Rule::read(name, direction, action, rule, namespace)
            })?);
        }
        let remedy = "it has no rule: to deny all ingress, write `ingress: [{}]`";
        field::ensure(!rules.is_empty(), "", remedy)?;
        let isolates = isolated_directions(spec, &rules)?;
        let nodes = field::optional::<KubeSelector>(spec, "nodeSelector")?;
        match (subject_selector(spec, namespace)?, nodes) {
            (Some(selector), None) => {
                let spec = selector::subjects(&selector, namespace).map(|subjects| Spec {
                    subjects,
                    isolates,
                    rules,
                });
                self.specs.extend(spec);
            }
            (None, Some(_)) if namespace.is_empty() => {
                _ = self.node_spec.get_or_insert(path.clone())
            }
            (None, Some(_)) => {
                let message = "only a CiliumClusterwideNetworkPolicy can select nodes";
                return Err(FieldError::at("nodeSelector", message));
            }
            _ => {
                let message = "set either `endpointSelector` or `nodeSelector`";
                return Err(FieldError::at("", message));
            }
        }
        Ok(())
    }

    /// The replacement for an invalid policy. It allows nothing, and isolates and denies wherever
    /// the policy might have.
    pub fn closed(namespace: &str, object: &Value) -> Self {
        let is_list = object["specs"].is_null() || object["specs"].is_array();
        let is_readable = is_list && field::top_level(object, &["spec", "specs"]).is_ok();
        let unreadable = (!is_readable).then_some(&Value::Null);
        let written = specs(object).map(|(_, spec)| spec).chain(unreadable);
        Self {
            specs: Vec::from_iter(written.filter_map(|spec| Spec::closed(spec, namespace))),
            node_spec: None,
        }
    }
}

impl Spec {
    fn closed(spec: &Value, namespace: &str) -> Option<Self> {
        let is_readable = spec.is_object() && field::only(spec, SPEC_FIELDS).is_ok();
        if is_readable && spec["endpointSelector"].is_null() && !spec["nodeSelector"].is_null() {
            return None;
        }
        let selector = subject_selector(spec, namespace).unwrap_or_default();
        let might_have = |list: &str| {
            let is_empty = spec[list].is_null() || spec[list].as_array().is_some_and(Vec::is_empty);
            !is_readable || !is_empty
        };
        let lists = RULE_LISTS.into_iter().filter(|(list, ..)| might_have(list));
        let rules = Vec::from_iter(lists.map(|(list, direction, action)| Rule {
            peers: Vec::from_iter((action == Action::Deny).then_some(Peer::Entity(Entity::All))),
            ports: vec![Ports::Any],
            ..Rule::empty(format_compact!("{list} (invalid)"), direction, action)
        }));
        Some(Self {
            subjects: selector::subjects(&selector.unwrap_or_default(), namespace)?,
            isolates: isolated_directions(spec, &rules).unwrap_or(Direction::BOTH.into()),
            rules,
        })
    }
}

/// `spec` and each entry of `specs`, with its path.
fn specs(object: &Value) -> impl Iterator<Item = (Name, &Value)> {
    let one = Some(("spec".into(), &object["spec"])).filter(|(_, spec)| !spec.is_null());
    let more = object["specs"].as_array().into_iter().flatten().enumerate();
    one.into_iter()
        .chain(more.map(|(at, spec)| (format_compact!("specs[{at}]"), spec)))
}

fn subject_selector(spec: &Value, namespace: &str) -> Checked<Option<KubeSelector>> {
    /// In a namespaced policy, Cilium overwrites this entry with the policy's namespace.
    const OVERWRITTEN: &str = "k8s:io.kubernetes.pod.namespace";
    let mut selector = spec["endpointSelector"].clone();
    if let Some(Value::Object(labels)) = selector.get_mut("matchLabels")
        && !namespace.is_empty()
    {
        labels.remove(OVERWRITTEN);
    }
    field::read(&selector).map_err(|error| error.within("endpointSelector"))
}

fn isolated_directions(spec: &Value, rules: &[Rule]) -> Checked<Vec<Direction>> {
    #[derive(Default, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct DefaultDeny {
        egress: Option<bool>,
        ingress: Option<bool>,
    }
    let DefaultDeny { egress, ingress } = field::or_default(spec, "enableDefaultDeny")?;
    let enabled = [(Direction::Egress, egress), (Direction::Ingress, ingress)].into_iter();
    let enabled = enabled.filter_map(|(direction, it)| it.unwrap_or(true).then_some(direction));
    let has_rule = |direction: &Direction| rules.iter().any(|it| it.direction == *direction);
    Ok(enabled.filter(has_rule).collect())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Authentication {
    mode: AuthenticationMode,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum AuthenticationMode {
    Disabled,
    Required,
    TestAlwaysFail,
}

impl Rule {
    fn empty(name: Name, direction: Direction, action: Action) -> Self {
        Self {
            name,
            direction,
            action,
            peers: Vec::new(),
            ports: Vec::new(),
            requests: Vec::new(),
            unchecked: Vec::new(),
        }
    }

    fn read(
        name: Name,
        direction: Direction,
        action: Action,
        value: &Value,
        namespace: &str,
    ) -> Checked<Self> {
        check_fields(value, direction, action)?;
        let mut rule = Self::empty(name, direction, action);
        let entries: Vec<PortEntry> = field::or_default(value, "toPorts")?;
        let icmps: Vec<IcmpEntry> = field::or_default(value, "icmps")?;
        let message = "it cannot share a rule with `toPorts`: split the rule";
        field::ensure(entries.is_empty() || icmps.is_empty(), "icmps", message)?;
        let has_ports = !entries.is_empty() || !icmps.is_empty();
        // Unlike in NetworkPolicy, a rule with neither peers nor ports matches nothing.
        let everyone = || Vec::from_iter(has_ports.then_some(Peer::Entity(Entity::All)));
        rule.peers = peers::read(value, direction, namespace)?.unwrap_or_else(everyone);
        if !has_ports {
            rule.ports.push(Ports::Any);
        }
        let types = icmps.iter().flat_map(|entry| &entry.fields);
        rule.ports.extend(types.map(|it| Ports::from(it.0)));
        for (at, entry) in entries.into_iter().enumerate() {
            let unchecked = entry.unchecked.iter();
            (rule.unchecked).extend(unchecked.map(|it| format_compact!("toPorts[{at}].{it}")));
            match entry.requests {
                Some(requests) => rule.requests.push((at, entry.ports, requests)),
                None => rule.ports.extend(entry.ports),
            }
        }
        let authentication = field::optional::<Authentication>(value, "authentication")?;
        if authentication.is_some_and(|it| it.mode != AuthenticationMode::Disabled) {
            rule.peers.clear();
            rule.unchecked.push("authentication".into());
        }
        Ok(rule)
    }
}

/// Checks that a rule has only the fields of its direction and action.
fn check_fields(rule: &Value, direction: Direction, action: Action) -> Checked<()> {
    let is_allow = action == Action::Allow;
    let peer_fields = PEER_FIELDS.into_iter().filter(|field| match *field {
        "Services" => direction == Direction::Egress,
        "FQDNs" => direction == Direction::Egress && is_allow,
        _ => true,
    });
    let key = |field| format_compact!("{}{field}", direction.peers_field());
    let peer_keys = Vec::from_iter(peer_fields.chain(["Requires"]).map(key));
    let known = peer_keys.iter().map(Name::as_str);
    let known = known.chain(["toPorts", "icmps"]);
    let known = known.chain(is_allow.then_some("authentication"));
    field::only(rule, &Vec::from_iter(known))?;

    let requires: Vec<IgnoredAny> = field::or_default(rule, &key("Requires"))?;
    let message = "Cilium 1.19 removed this field: add its labels to each selector instead";
    field::ensure(requires.is_empty(), key("Requires"), message)?;
    if !is_allow {
        field::each(rule, "toPorts", |_, entry| field::only(entry, &["ports"]))?;
    }
    Ok(())
}
