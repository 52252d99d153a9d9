//! Finds the pod, node, Service or workload that has a name.
//!
//! If several have the same name, a pod or node is preferred to a Service, and a Service to a
//! workload. The long forms, `Service/web` and `Deployment/web`, are never ambiguous.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use picket_model::text::nearest;
use picket_model::{Endpoint, Name, Policy, Service, ServiceKind};

#[derive(Clone, Copy)]
pub enum Named<'a> {
    Endpoint(&'a Endpoint),
    Service(&'a Service),
    /// One pod of the workload.
    Workload(&'a Endpoint),
}

impl<'a> Named<'a> {
    /// Its cluster, and its real addresses there.
    pub fn addresses(self) -> (&'a Name, &'a [IpAddr]) {
        match self {
            Self::Endpoint(pod) | Self::Workload(pod) => (&pod.cluster, &pod.addresses),
            Self::Service(service) => (&service.cluster, &service.addresses),
        }
    }
}

type Names<'a> = BTreeMap<Name, Named<'a>>;

/// By cluster, then namespace. Nodes are in the namespace "".
pub struct NameIndex<'a>(HashMap<&'a str, HashMap<&'a str, Names<'a>>>);

impl<'a> NameIndex<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        let clusters = policy.clusters().iter();
        let mut name_index = Self(clusters.map(|c| (&*c.name, HashMap::new())).collect());
        for namespace in policy.namespaces() {
            let namespaces = name_index.0.entry(&namespace.cluster).or_default();
            namespaces.entry(&namespace.name).or_default();
        }
        let mut add = |cluster: &'a str, namespace: &'a str, name: &str, named| {
            let namespaces = name_index.0.entry(cluster).or_default();
            let names = namespaces.entry(namespace).or_default();
            names.entry(name.into()).or_insert(named);
        };
        let listings = || (policy.endpoints()).flat_map(|e| e.identities().map(move |id| (e, id)));
        for (endpoint, id) in listings() {
            let named = Named::Endpoint(endpoint);
            add(id.listed_in, id.namespace, id.name, named);
        }
        let services = policy.services();
        // A headless Service must not hide the workload that has its name.
        let is_dialled = |it: &Service| it.all_addresses().next().is_some() || it.has_node_ports();
        for service in services.filter(|it| it.kind == ServiceKind::Service && is_dialled(it)) {
            for name in [&*service.name, &format!("Service/{}", service.name)] {
                let named = Named::Service(service);
                add(&service.cluster, &service.namespace, name, named);
            }
        }
        for (pod, id) in listings() {
            let Some(workload) = pod.workload.as_deref() else {
                continue;
            };
            let short = workload.split_once('/').map_or(workload, |(_, name)| name);
            for name in [workload, short] {
                add(id.listed_in, id.namespace, name, Named::Workload(pod));
            }
        }
        name_index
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
        Err(match nearest(group, groups) {
            Some(near) => format!("{fault}: did you mean `{cluster}/{near}`?"),
            None => fault,
        })
    }

    /// `rest` is what followed the cluster's name, for the error.
    fn namespaces(
        &self,
        cluster: &str,
        rest: &str,
    ) -> Result<&HashMap<&'a str, Names<'a>>, String> {
        self.0.get(cluster).ok_or_else(|| {
            let mut known: Vec<&str> = self.0.keys().copied().collect();
            known.sort_unstable();
            let remedy = match nearest(cluster, known.iter().copied()) {
                Some(near) => format!("did you mean `{near}{rest}`?"),
                None => format!("start with one of {}", known.join(", ")),
            };
            format!("no cluster is named `{cluster}`: {remedy}")
        })
    }

    /// Looks up `cluster/namespace/name` or `cluster/name`. The error says what to write instead.
    pub fn find(&self, text: &str) -> Result<Named<'a>, String> {
        let Some((cluster, rest)) = text.split_once('/') else {
            return Err("write an address, or a name as cluster/namespace/pod".into());
        };
        let namespaces = self.namespaces(cluster, &text[cluster.len()..])?;
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        let names = namespaces.get(namespace);
        if let Some(named) = names.and_then(|names| names.get(name)) {
            return Ok(*named);
        }
        let meant = match names {
            Some(names) => nearest(name, names.keys().map(Name::as_str))
                .map(|near| format!("{}{near}", &rest[..rest.len() - name.len()])),
            None => nearest(namespace, namespaces.keys().copied()).map(|n| format!("{n}/{name}")),
        };
        let fault = match (namespace, names) {
            ("", _) => format!("{cluster} has no node `{name}`"),
            (_, None) => format!("{cluster} has no pod or service in a namespace `{namespace}`"),
            (_, Some(_)) => {
                format!("{cluster}/{namespace} has no pod, service or workload `{name}`")
            }
        };
        Err(match meant {
            Some(meant) => format!("{fault}: did you mean `{cluster}/{meant}`?"),
            None if namespace.is_empty() => format!("{fault}: a pod is cluster/namespace/pod"),
            None => format!("{fault}; a pod is known only while it has an address"),
        })
    }
}
