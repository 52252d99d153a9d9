//! Reads the three admin kinds, which differ in spelling and limits, into one form.

use compact_str::format_compact;
use picket_model::{Action, Name, Port, Ports, Protocol};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::policy::{Peer, Policy, Rule, Tier};
use crate::objects::direction::Direction;
use crate::objects::field::{self, Checked, FieldError, ensure};
use crate::objects::key::Key;
use crate::objects::kinds::Kind;
use crate::objects::pod_query::PodQuery;
use crate::objects::schema::{
    KubeSelector, PortName, PortNumber, Range, Transport, is_misspelling,
};

const MAX_PRIORITY: u16 = 1000;
const MAX_NETWORKS: usize = 25;

/// What differs between the kinds.
struct Shape {
    is_v1alpha2: bool,
    spec_fields: &'static [&'static str],
    actions: &'static [(&'static str, Action)],
    ports_field: &'static str,
    /// The most rules in a direction, and the most entries in a rule's list.
    limit: usize,
}

impl Shape {
    fn of(kind: Kind) -> Self {
        use Action::{Allow, Deny, Pass};
        let admin = Self {
            is_v1alpha2: false,
            spec_fields: &["priority", "subject", "ingress", "egress"],
            actions: &[("Allow", Allow), ("Deny", Deny), ("Pass", Pass)],
            ports_field: "ports",
            limit: 100,
        };
        match kind {
            Kind::AdminNetworkPolicy => admin,
            Kind::BaselineAdminNetworkPolicy => Self {
                spec_fields: &["subject", "ingress", "egress"],
                actions: &[("Allow", Allow), ("Deny", Deny)],
                ..admin
            },
            _ => Self {
                is_v1alpha2: true,
                spec_fields: &["tier", "priority", "subject", "ingress", "egress"],
                actions: &[("Accept", Allow), ("Deny", Deny), ("Pass", Pass)],
                ports_field: "protocols",
                limit: 25,
            },
        }
    }

    /// Reads each entry of the list `key`, which if present must be within the limit.
    fn each<T>(
        &self,
        parent: &Value,
        key: &str,
        read: impl FnMut(usize, &Value) -> Checked<T>,
    ) -> Checked<Option<Vec<T>>> {
        let (limit, count) = (self.limit, parent[key].as_array().map_or(0, Vec::len));
        ensure(count <= limit, key, format!("more than {limit} entries"))?;
        let entries = field::each(parent, key, read)?;
        Ok((!parent[key].is_null()).then_some(entries))
    }

    fn subject(&self, spec: &Value) -> Checked<PodQuery> {
        let subject = &spec["subject"];
        let read = || {
            field::only(subject, &["namespaces", "pods"])?;
            match only_field(subject, &["namespaces", "pods"])? {
                Some(key) => self.pods(subject, key),
                None => Err(FieldError::custom("set `namespaces` or `pods`")),
            }
        };
        read().map_err(|error| error.within("subject"))
    }

    /// Reads the `namespaces` or `pods` of a subject or peer.
    fn pods(&self, entry: &Value, key: &str) -> Checked<PodQuery> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, rename_all = "camelCase")]
        struct Pods {
            namespace_selector: Option<KubeSelector>,
            pod_selector: KubeSelector,
        }
        let old = ["namespaceSelector", "sameLabels", "notSameLabels"];
        let old: &[&str] = if key == "pods" { &["namespaces"] } else { &old };
        if let Some(old) = field::keys(&entry[key]).find(|field| old.contains(field)) {
            let message = format!("`{old}` is from network-policy-api 0.1.2 or older: convert it");
            return Err(FieldError::at(key, message));
        }
        if key == "namespaces" {
            return Ok(PodQuery::matching(
                Some(&field::required(entry, key)?),
                None,
            ));
        }
        let pods: Pods = field::required(entry, key)?;
        let is_whole = self.is_v1alpha2 || pods.namespace_selector.is_some();
        ensure(is_whole, key, "missing field `namespaceSelector`")?;
        Ok(PodQuery::matching(
            pods.namespace_selector.as_ref(),
            Some(&pods.pod_selector),
        ))
    }

    fn peer(&self, direction: Direction, entry: &Value) -> Checked<Option<Peer>> {
        let known = ["namespaces", "pods", "networks", "nodes", "domainNames"];
        let Some(key) = only_field(entry, &known)? else {
            return Ok(None);
        };
        Ok(Some(match key {
            "namespaces" | "pods" => Peer::Pods(self.pods(entry, key)?),
            _ if direction == Direction::Ingress => {
                return Err(FieldError::at(
                    key,
                    "an ingress peer can only be `namespaces` or `pods`",
                ));
            }
            "nodes" => Peer::Nodes(field::required::<KubeSelector>(entry, key)?.0),
            "networks" => {
                let ranges: Vec<Range> = field::required(entry, key)?;
                let fits = (1..=MAX_NETWORKS).contains(&ranges.len());
                ensure(fits, key, format!("list 1 to {MAX_NETWORKS} ranges"))?;
                Peer::Networks(ranges.iter().map(|range| range.0).collect())
            }
            _ => field::required::<Vec<Name>>(entry, key).map(|_| Peer::DomainNames)?,
        }))
    }

    fn rule(&self, direction: Direction, at: usize, rule: &Value) -> Checked<Rule> {
        let (peers_field, ports_field) = (direction.peers_field(), self.ports_field);
        field::only(rule, &["name", "action", peers_field, ports_field])?;
        let word: Name = field::required(rule, "action")?;
        let Some(&(_, action)) = self.actions.iter().find(|(name, _)| word == *name) else {
            let words: Vec<&str> = self.actions.iter().map(|(name, _)| *name).collect();
            let message = format!("expected one of {}, found `{word}`", words.join(", "));
            return Err(FieldError::at("action", message));
        };
        let peers = self.each(rule, peers_field, |_, entry| self.peer(direction, entry))?;
        let peers = peers.unwrap_or_default();
        ensure(!peers.is_empty(), peers_field, "list at least one peer")?;
        let read_ports = if self.is_v1alpha2 {
            protocols_entry
        } else {
            ports_entry
        };
        let ports = self.each(rule, ports_field, |_, entry| read_ports(entry))?;
        let ports = ports.unwrap_or(vec![Some(Ports::Any)]);
        ensure(
            !ports.is_empty(),
            ports_field,
            "list an entry, or leave it out for all traffic",
        )?;

        let rule = Rule {
            direction,
            name: match field::or_default::<Name>(rule, "name")?.as_str() {
                "" => format_compact!("{direction}[{at}]"),
                name => format_compact!("{direction}[{at}] {name}"),
            },
            action,
            has_unknown_entry: peers.contains(&None) || ports.contains(&None),
            peers: peers.into_iter().flatten().collect(),
            ports: ports.into_iter().flatten().collect(),
        };
        // The standard v1alpha2 CRD accepts this. The v1alpha1 CRDs refuse it.
        let message = "a named port cannot share a rule with `networks`, `nodes` or `domainNames`";
        ensure(
            self.is_v1alpha2 || !rule.has_named_port_for_addresses(),
            ports_field,
            message,
        )?;
        Ok(rule)
    }
}

/// The name of an entry's only field. `None` if the field is unknown, as in a newer schema.
fn only_field<'a>(entry: &'a Value, known: &[&str]) -> Checked<Option<&'a str>> {
    let keys: Vec<&str> = field::keys(entry).collect();
    let is_meant = |key: &&str| known.iter().any(|known| is_misspelling(key, known));
    if !keys.iter().any(is_meant) {
        return Ok(None);
    }
    field::only(entry, known)?;
    ensure(
        keys.len() == 1,
        "",
        format!("set only one of {}", keys.join(", ")),
    )?;
    Ok(Some(keys[0]))
}

fn range(protocol: Protocol, start: PortNumber, end: PortNumber) -> Checked<Ports> {
    let (first, last) = (start.0, end.0);
    ensure(first <= last, "", "`start` must not be above `end`")?;
    Ok(Ports::Range {
        protocol,
        first,
        last,
    })
}

fn named(entry: &Value, key: &str) -> Checked<Ports> {
    let PortName(name) = field::required(entry, key)?;
    let protocol = None;
    Ok(Ports::Named { protocol, name })
}

fn ports_entry(entry: &Value) -> Checked<Option<Ports>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Single {
        #[serde(default)]
        protocol: Transport,
        port: PortNumber,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Span {
        #[serde(default)]
        protocol: Transport,
        start: PortNumber,
        end: PortNumber,
    }
    let read = |key| match key {
        "portNumber" => {
            let single: Single = field::required(entry, key)?;
            Ok(Port::new(single.protocol.into(), single.port.0).into())
        }
        "portRange" => {
            let span: Span = field::required(entry, key)?;
            range(span.protocol.into(), span.start, span.end).map_err(|error| error.within(key))
        }
        _ => named(entry, key),
    };
    only_field(entry, &["portNumber", "portRange", "namedPort"])?
        .map(read)
        .transpose()
}

fn protocols_entry(entry: &Value) -> Checked<Option<Ports>> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct OfProtocol {
        destination_port: Destination,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Destination {
        number: Option<PortNumber>,
        range: Option<Span>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Span {
        start: PortNumber,
        end: PortNumber,
    }
    let read = |key: &str| {
        let Ok(protocol) = key.parse() else {
            return named(entry, key);
        };
        let port = field::required::<OfProtocol>(entry, key)?.destination_port;
        let ports = match (port.number, port.range) {
            (Some(number), None) => Ok(Port::new(protocol, number.0).into()),
            // Unlike v1alpha1, this version's CRD refuses a range of one port.
            (None, Some(span)) if span.start == span.end => Err(FieldError::custom(
                "`start` must be below `end`: use `number` for one port",
            )),
            (None, Some(span)) => range(protocol, span.start, span.end),
            _ => Err(FieldError::custom("set either `number` or `range`")),
        };
        ports.map_err(|error| error.within("destinationPort").within(key))
    };
    only_field(entry, &["tcp", "udp", "sctp", "destinationNamedPort"])?
        .map(read)
        .transpose()
}

fn rank(kind: Kind, spec: &Value) -> Checked<(Tier, u16)> {
    let tier = match kind {
        // This kind is tried after every ClusterNetworkPolicy of the baseline tier.
        Kind::BaselineAdminNetworkPolicy => return Ok((Tier::Baseline, MAX_PRIORITY + 1)),
        Kind::AdminNetworkPolicy => Tier::Admin,
        _ => field::required(spec, "tier")?,
    };
    let priority = field::required(spec, "priority")?;
    ensure(
        priority <= MAX_PRIORITY,
        "priority",
        format!("expected 0 to {MAX_PRIORITY}"),
    )?;
    Ok((tier, priority))
}

impl Policy {
    pub fn read(key: &Key, object: &Value) -> Checked<Self> {
        field::top_level(object, &["spec"])?;
        let is_misnamed = key.kind == Kind::BaselineAdminNetworkPolicy && key.name != "default";
        ensure(
            !is_misnamed,
            "metadata.name",
            "the one object of this kind is named `default`",
        )?;
        let (shape, spec) = (Shape::of(key.kind), &object["spec"]);
        let read = || {
            field::only(spec, shape.spec_fields)?;
            let (tier, priority) = rank(key.kind, spec)?;
            let mut rules = Vec::new();
            for direction in Direction::BOTH {
                let read = |at, rule: &Value| shape.rule(direction, at, rule);
                rules.extend(
                    shape
                        .each(spec, &direction.to_string(), read)?
                        .unwrap_or_default(),
                );
            }
            let subject = shape.subject(spec)?;
            Ok(Self {
                tier,
                priority,
                subject,
                rules,
            })
        };
        read().map_err(|error: FieldError| error.within("spec"))
    }

    /// The replacement for an invalid policy: it denies all traffic of the policy's subjects, at
    /// the policy's priority. An invalid subject counts as all pods, and an invalid priority as the
    /// highest.
    pub fn closed(kind: Kind, object: &Value) -> Self {
        let spec = &object["spec"];
        let (tier, priority) = rank(kind, spec).unwrap_or((Tier::Admin, 0));
        let deny = |direction| Rule {
            direction,
            name: format_compact!("{direction}"),
            action: Action::Deny,
            peers: Vec::new(),
            ports: Vec::new(),
            has_unknown_entry: true,
        };
        Self {
            tier,
            priority,
            subject: Shape::of(kind).subject(spec).unwrap_or_default(),
            rules: Direction::BOTH.map(deny).into(),
        }
    }
}
