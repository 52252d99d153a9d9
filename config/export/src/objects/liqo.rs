//! Parses Liqo's kinds, for both Liqo 0.10 and 1.x.

use std::net::IpAddr;

use picket_model::{Cidr, Name};
use serde::Deserialize;
use serde_json::Value;

use super::field::{self, Checked, FieldError, ensure};
use super::meta::Entry;
use super::node::Node;
use super::schema::{Address, Range};

/// The label that names the peer, on a virtual node, a hosted namespace or a `Configuration`.
pub const REMOTE_CLUSTER: &str = "liqo.io/remote-cluster-id";

/// The value at a dotted path. `None` if it is missing, or is `""` or `"None"`, which Liqo 0.10
/// writes for an unset value.
fn at<T: serde::de::DeserializeOwned>(object: &Value, path: &str) -> Checked<Option<T>> {
    let value = path.split('.').fold(object, |value, key| &value[key]);
    match value.as_str() {
        Some("" | "None") => Ok(None),
        _ => field::read(value).map_err(|error: FieldError| error.within(path)),
    }
}

/// One range, or a list of them.
fn ranges(object: &Value, path: &str) -> Checked<Vec<Cidr>> {
    let single = || at::<Range>(object, path).map(Vec::from_iter);
    let list = at::<Vec<Range>>(object, path).map(Option::unwrap_or_default);
    let ranges = list.or_else(|error| single().map_err(|_| error))?;
    Ok(ranges.into_iter().map(|range| range.0).collect())
}

/// Whether a pod's `spec` has the flag that Liqo's chart sets for `fullMasquerade`.
pub fn sets_full_masquerade(spec: &Value) -> bool {
    let containers = spec["containers"].as_array().into_iter().flatten();
    let mut arguments = containers.filter_map(|it| it["args"].as_array()).flatten();
    arguments.any(|argument| {
        let value = argument
            .as_str()
            .and_then(|it| it.strip_prefix("--fabric-full-masquerade-enabled"));
        matches!(value, Some("" | "=true"))
    })
}

/// A real address range, and the range that the other cluster uses for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub real: Cidr,
    pub seen: Cidr,
    pub is_external: bool,
}

/// One cluster's record of its network peering with another.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub peer_id: Name,
    pub local_pods: Vec<Cidr>,
    pub local_external: Vec<Cidr>,
    /// How this cluster sees the peer.
    pub remote: Vec<Mapping>,
    /// How the peer sees this cluster, according to this cluster.
    pub local: Vec<Mapping>,
}

fn mappings(object: &Value, real: &str, seen: &str, is_external: bool) -> Checked<Vec<Mapping>> {
    let (reals, mut seens) = (ranges(object, real)?, ranges(object, seen)?.into_iter());
    let mapping = |real: Cidr| {
        let mapped = seens.next().unwrap_or(real);
        let fits = real.prefix_len() == mapped.prefix_len()
            && real.first().is_ipv4() == mapped.first().is_ipv4();
        ensure(fits, seen, format!("{mapped} is not the size of {real}"))?;
        Ok(Mapping {
            real,
            seen: mapped,
            is_external,
        })
    };
    reals.into_iter().map(mapping).collect()
}

impl Link {
    pub fn read_configuration(object: &Value) -> Checked<Self> {
        let pods = mappings(
            object,
            "spec.remote.cidr.pod",
            "status.remote.cidr.pod",
            false,
        )?;
        let (real, seen) = ("spec.remote.cidr.external", "status.remote.cidr.external");
        Ok(Self {
            peer_id: field::or_default(&object["metadata"]["labels"], REMOTE_CLUSTER)?,
            local_pods: ranges(object, "spec.local.cidr.pod")?,
            local_external: ranges(object, "spec.local.cidr.external")?,
            remote: [pods, mappings(object, real, seen, true)?].concat(),
            local: Vec::new(),
        })
    }

    pub fn read_tunnel_endpoint(object: &Value) -> Checked<Self> {
        let side = |side: &str| {
            let of = |kind: &str, is_external| {
                let (real, seen) = (
                    format!("spec.{side}{kind}CIDR"),
                    format!("spec.{side}NAT{kind}CIDR"),
                );
                mappings(object, &real, &seen, is_external)
            };
            Checked::Ok([of("Pod", false)?, of("External", true)?].concat())
        };
        let labels = &object["metadata"]["labels"];
        let ids = [
            at(object, "spec.clusterIdentity.clusterID")?,
            at(object, "spec.clusterID")?,
            field::optional(labels, "clusterID")?,
            field::optional(labels, REMOTE_CLUSTER)?,
        ];
        Ok(Self {
            peer_id: ids.into_iter().flatten().next().unwrap_or_default(),
            local_pods: ranges(object, "spec.localPodCIDR")?,
            local_external: ranges(object, "spec.localExternalCIDR")?,
            remote: side("remote")?,
            local: side("local")?,
        })
    }
}

/// An `IP` object: a host outside the pod range, and the external address that stands for it.
#[derive(Clone, Debug, PartialEq)]
pub struct ExternalIp {
    pub host: Option<IpAddr>,
    pub external: Option<IpAddr>,
}

impl ExternalIp {
    pub fn read(object: &Value) -> Checked<Self> {
        let address = |path| at::<Address>(object, path).map(|found| found.map(|a| a.0));
        let (host, external): (Option<IpAddr>, _) = (address("spec.ip")?, address("status.ip")?);
        let fits = (host.zip(external)).is_none_or(|(a, b)| a.is_ipv4() == b.is_ipv4());
        ensure(fits, "status.ip", "not of the same family as `spec.ip`")?;
        Ok(Self { host, external })
    }
}

/// A `NamespaceOffloading`: the node selector that picks its providers.
#[derive(Clone, Debug, PartialEq)]
pub struct Offloading {
    terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: Name,
    operator: Operator,
    #[serde(default)]
    values: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|v| v == value));
        let order = || {
            let (value, bound) = (value?.parse::<i64>(), self.values.first()?.parse());
            Some(value.ok()?.cmp(&bound.ok()?))
        };
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
        }
    }
}

impl Term {
    /// As in the scheduler, an empty term picks nothing.
    fn picks(&self, node: &Entry<Node>) -> bool {
        let field = |key: &str| (key == "metadata.name").then_some(node.key.name.as_str());
        *self != Self::default()
            && self
                .match_expressions
                .iter()
                .all(|r| r.holds(node.meta.label(&r.key)))
            && self.match_fields.iter().all(|r| r.holds(field(&r.key)))
    }
}

impl Offloading {
    pub fn read(object: &Value) -> Checked<Self> {
        // Strict, because a misspelt selector would offload to every peer.
        let selector = field::only(&object["spec"]["clusterSelector"], &["nodeSelectorTerms"]);
        selector.map_err(|error| error.within("spec.clusterSelector"))?;
        let terms = at(object, "spec.clusterSelector.nodeSelectorTerms")?.unwrap_or_default();
        Ok(Self { terms })
    }

    /// How many comparisons [`Self::reaches`] may make for each node.
    pub fn comparisons(&self) -> usize {
        let requirements = self
            .terms
            .iter()
            .flat_map(|it| it.match_expressions.iter().chain(&it.match_fields));
        self.terms.len() + requirements.map(|it| 1 + it.values.len()).sum::<usize>()
    }

    /// Whether the namespace is offloaded to the provider that has these virtual nodes.
    pub fn reaches(&self, nodes: &[&Entry<Node>]) -> bool {
        let picks = |term: &Term| nodes.iter().any(|node| term.picks(node));
        self.terms.is_empty() || self.terms.iter().any(picks)
    }
}
