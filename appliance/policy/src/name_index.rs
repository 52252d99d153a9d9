//! Finds the pod, node, Service and workload that have a name. Every command reads names this way.
//!
//! One name can belong to several of them. The long forms, `Service/web` and `Deployment/web`, name
//! only one. A source is never a Service, since a Service opens no connections.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use picket_model::text::{Plain, nearest};
use picket_model::{Backend, Endpoint, Kind, Name, Policy, Service, ServiceKind};

use crate::target::{Target, split_path};

/// The most names that an error suggests.
const SUGGESTED: usize = 3;

/// Everything that has one name. At least one field is set.
#[derive(Clone, Copy, Default)]
pub struct Named<'a> {
    pub endpoint: Option<&'a Endpoint>,
    pub service: Option<&'a Service>,
    /// The first pod of the workload.
    pub workload: Option<&'a Endpoint>,
}

impl<'a> Named<'a> {
    /// The pod or node of this name, or else a pod of the workload.
    pub fn host(self) -> Option<&'a Endpoint> {
        self.endpoint.or(self.workload)
    }
}

type Names<'a> = BTreeMap<Name, Named<'a>>;

pub struct NameIndex<'a> {
    policy: &'a Policy,
    /// By cluster, then namespace. Nodes are in the namespace "".
    clusters: BTreeMap<&'a str, HashMap<&'a str, Names<'a>>>,
}

impl<'a> NameIndex<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let clusters = policy.clusters().iter();
        let clusters = clusters.map(|it| (&*it.name, HashMap::new())).collect();
        let mut index = Self { policy, clusters };
        for namespace in policy.namespaces() {
            index.names(&namespace.cluster, &namespace.name);
        }
        for endpoint in policy.endpoints() {
            for id in endpoint.identities() {
                let names = index.names(id.listed_in, id.namespace);
                let named = names.entry(id.name.into()).or_default();
                named.endpoint.get_or_insert(endpoint);
                for name in workload_names(endpoint.workload.as_deref()) {
                    let named = names.entry(name.into()).or_default();
                    named.workload.get_or_insert(endpoint);
                }
            }
        }
        let services = policy.services();
        for service in services.filter(|it| it.kind == ServiceKind::Service) {
            let names = index.names(&service.cluster, &service.namespace);
            for name in [&*service.name, &format!("Service/{}", service.name)] {
                let named = names.entry(name.into()).or_default();
                named.service.get_or_insert(service);
            }
        }
        index
    }

    fn names(&mut self, cluster: &'a str, namespace: &'a str) -> &mut Names<'a> {
        let namespaces = self.clusters.entry(cluster).or_default();
        namespaces.entry(namespace).or_default()
    }

    /// Fails unless `target` names something whose traffic can be told from other traffic. The error
    /// is safe for a terminal.
    pub fn check(&self, target: &Target, is_source: bool) -> Result<(), String> {
        let checked = match target {
            Target::Range(None, _) => Ok(()),
            Target::Range(Some(cluster), _) => self.check_group(cluster, ""),
            Target::Path(path) => match split_path(path) {
                [cluster, group, ""] => self.check_group(cluster, group),
                _ if is_source => self.find_source(path).and_then(check_own_address),
                _ => self.find(path).and_then(check_own_address),
            },
        };
        checked.map_err(|why| format!("`{}`: {}", target.plain(), Plain(why)))
    }

    /// Checks that `cluster` exists, and that `group` is empty or one of its namespaces or nodes.
    pub fn check_group(&self, cluster: &str, group: &str) -> Result<(), String> {
        let rest = if group.is_empty() { "" } else { "/" };
        let namespaces = self.namespaces(cluster, &format!("{rest}{group}"))?;
        let nodes = namespaces.get("").into_iter().flat_map(Names::keys);
        let groups = namespaces.keys().copied().chain(nodes.map(Name::as_str));
        if group.is_empty() || groups.clone().any(|it| it == group) {
            return Ok(());
        }
        let fault = format!("{cluster} has no namespace or node `{group}`");
        let near = similar(group, groups).map(|near| format!("{cluster}/{near}"));
        Err(suggest(fault, near.chain(self.places_of(group)), ""))
    }

    /// `rest` is what followed the cluster's name, for the error.
    fn namespaces(
        &self,
        cluster: &str,
        rest: &str,
    ) -> Result<&HashMap<&'a str, Names<'a>>, String> {
        self.clusters.get(cluster).ok_or_else(|| {
            let known = Vec::from_iter(self.clusters.keys().copied());
            let near = similar(cluster, known.iter().copied()).take(1);
            let near = near.map(|near| format!("{near}{rest}"));
            let name = rest.rsplit('/').next().filter(|it| !it.is_empty());
            suggest(
                format!("no cluster is named `{cluster}`"),
                near.chain(self.places_of(name.unwrap_or(cluster))),
                &format!(
                    ": give an address, or start with one of {}",
                    known.join(", ")
                ),
            )
        })
    }

    /// Looks up `cluster/namespace/name` or `cluster/name`. The error says what to write instead.
    pub fn find(&self, text: &str) -> Result<Named<'a>, String> {
        let Some((cluster, rest)) = text.split_once('/') else {
            let fault = "write an address, or a name as cluster/namespace/name".into();
            return Err(suggest(fault, self.places_of(text), ""));
        };
        let namespaces = self.namespaces(cluster, &text[cluster.len()..])?;
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        let names = namespaces.get(namespace);
        if let Some(named) = names.and_then(|names| names.get(name)) {
            return Ok(*named);
        }
        let near: Vec<String> = match names {
            Some(names) => similar(name, names.keys().map(Name::as_str))
                .map(|near| format!("{}{near}", &text[..text.len() - name.len()]))
                .collect(),
            None => similar(namespace, namespaces.keys().copied())
                .map(|near| format!("{cluster}/{near}/{name}"))
                .collect(),
        };
        let known_while = "; a pod or workload is known only while a pod has an address";
        let (fault, remedy) = match (namespace, names) {
            ("", _) => (
                format!("{cluster} has no node `{name}`"),
                ": a pod is cluster/namespace/pod",
            ),
            (_, None) => (
                format!("{cluster} has no pod or Service in a namespace `{namespace}`"),
                known_while,
            ),
            (_, Some(_)) => (
                format!("{cluster}/{namespace} has no pod, Service or workload `{name}`"),
                known_while,
            ),
        };
        Err(suggest(fault, self.places_of(name).chain(near), remedy))
    }

    /// Like [`Self::find`], but leaves out the Service.
    pub fn find_source(&self, text: &str) -> Result<Named<'a>, String> {
        let mut named = self.find(text)?;
        match named.service.take().filter(|_| named.host().is_none()) {
            None => Ok(named),
            Some(service) => Err(suggest(
                "it is a Service, and a Service opens no connections".into(),
                self.workloads_behind(service),
                ": name a pod or a workload",
            )),
        }
    }

    /// The full name of everything that is called `name`, in any namespace.
    fn places_of(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let mut places = Vec::new();
        for (cluster, namespaces) in &self.clusters {
            let having = namespaces.iter().filter(|it| it.1.contains_key(name));
            places.extend(having.map(|(namespace, _)| join([cluster, namespace, name])));
        }
        places.sort_unstable();
        places.into_iter()
    }

    fn workloads_behind(&self, service: &Service) -> impl Iterator<Item = String> {
        let listed = service.ports.iter().flat_map(|port| &port.backends);
        let listed = listed.filter_map(|backend| match backend {
            Backend::Address(socket) => Some(socket.ip()),
            Backend::Pool { .. } => None,
        });
        let pooled = service.pools.values().flatten().copied();
        let addresses = hashbrown::HashSet::<_>::from_iter(listed.chain(pooled));
        let pods = self.policy.endpoints().filter(move |pod| {
            pod.cluster == service.cluster && pod.addresses.iter().any(|it| addresses.contains(it))
        });
        pods.map(|pod| {
            let name = pod.workload.as_ref().unwrap_or(&pod.name);
            join([&pod.cluster, &pod.namespace, name])
        })
    }
}

fn join(parts: [&str; 3]) -> String {
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("/")
}

fn check_own_address(named: Named) -> Result<(), String> {
    match (named.host(), named.service) {
        (Some(pod), None) if pod.kind == Kind::HostPod => {
            Err("it uses its node's address: give the node, or that address with --port".into())
        }
        _ => Ok(()),
    }
}

/// The candidates that `word` may be a misspelling of, the likeliest first.
fn similar<'c>(
    word: &str,
    candidates: impl Iterator<Item = &'c str>,
) -> impl Iterator<Item = &'c str> {
    let mut left = Vec::from_iter(candidates);
    let next = move || {
        // One slip in a name as short as `web` leaves too little in common for `nearest`.
        let slips = (left.iter().copied()).filter(|it| strsim::osa_distance(word, it) == 1);
        let near = nearest(word, left.iter().copied()).or_else(|| slips.min())?;
        left.retain(|it| *it != near);
        Some(near)
    };
    std::iter::from_fn(next).take(SUGGESTED)
}

/// `fault`, followed by the first few of `names`, or by `remedy` if there are none.
fn suggest(fault: String, names: impl Iterator<Item = String>, remedy: &str) -> String {
    let mut quoted = Vec::new();
    for name in names.map(|name| format!("`{name}`")) {
        if quoted.len() < SUGGESTED && !quoted.contains(&name) {
            quoted.push(name);
        }
    }
    match quoted.as_slice() {
        [] => fault + remedy,
        [only] => format!("{fault}: did you mean {only}?"),
        [first, more @ ..] => format!("{fault}: did you mean {first}? Or {}?", more.join(" or ")),
    }
}

/// A workload's long and short name, such as `Deployment/web` and `web`.
pub(crate) fn workload_names(workload: Option<&str>) -> impl Iterator<Item = &str> {
    let short = workload.and_then(|it| Some(it.split_once('/')?.1));
    workload.into_iter().chain(short)
}

/// Every path, as [`split_path`] gives it, that covers `endpoint` but is not a whole cluster.
pub(crate) fn paths_of(endpoint: &Endpoint) -> impl Iterator<Item = [&str; 3]> {
    let listed = endpoint.identities().flat_map(move |id| {
        let namespace = (!id.namespace.is_empty()).then_some("");
        let names = namespace.into_iter().chain([id.name]);
        let names = names.chain(workload_names(endpoint.workload.as_deref()));
        names.map(move |name| match id.namespace {
            "" => [id.listed_in, name, ""],
            namespace => [id.listed_in, namespace, name],
        })
    });
    listed.chain((endpoint.node.as_deref()).map(|node| [&*endpoint.cluster, node, ""]))
}
