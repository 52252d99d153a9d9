//! The members of a mesh, with their inbounds and tags: from their `Dataplane` objects, or else
//! derived from the Services that select them, as Kuma would.

use compact_str::{ToCompactString, format_compact};
use hashbrown::{HashMap, HashSet};
use picket_model::{Labels, Name, Protocol};

use crate::objects::annotations::KUMA_PROTOCOL_SUFFIX;
use crate::objects::kuma::Dataplane;
use crate::objects::kuma::labels::{
    DEFAULT_MESH, DISPLAY_NAME, MESH, NAMESPACE, ORIGIN, PROXY_TYPE, SERVICE, ZONE,
};
use crate::objects::kuma::permission::ProxyType;
use crate::objects::{Entry, Kind, Service};
use crate::world::{CLUSTER_LABEL, ClusterState, ListedPod, PodRole, World};

const INJECTION: &str = "kuma.io/sidecar-injection";
const PROTOCOL: &str = "kuma.io/protocol";
const INSTANCE: &str = "kuma.io/instance";
/// The port that Kuma writes for a pod with no Service. Nothing listens on it.
const RESERVED_PORT: u16 = 49151;

pub struct Proxy<'a> {
    /// The cluster that owns the pod.
    pub cluster: &'a ClusterState<'a>,
    pub listed: &'a ListedPod<'a>,
    /// Its zone, if the settings or its `Dataplane` state one.
    pub stated_zone: Option<&'a str>,
    pub proxy_type: ProxyType,
    /// What the kind `Dataplane` selects by.
    pub labels: Labels,
    pub inbounds: Vec<Inbound<'a>>,
    /// Tags that it presents as a client without having an inbound for them.
    client_tags: Vec<Labels>,
}

pub struct Inbound<'a> {
    pub port: u16,
    pub name: &'a str,
    pub tags: Labels,
}

pub fn of_mesh<'a>(world: &'a World<'a>, mesh: &Name) -> Vec<Proxy<'a>> {
    let is_member = |cluster: &ClusterState<'_>| cluster.config.kuma_meshes.contains(mesh);
    // A consumer writes its hosted pods' labels, but not those of the provider's namespace.
    let invited = world
        .clusters
        .iter()
        .filter(|cluster| is_member(cluster))
        .flat_map(|cluster| {
            let injects = |namespace| is_enabled(cluster.namespace_label(namespace, INJECTION));
            let pods = cluster
                .pods
                .iter()
                .filter(move |it| injects(&it.pod.key.namespace));
            pods.map(|listed| listed.endpoint)
        });
    let (invited, mut proxies) = (invited.collect::<HashSet<_>>(), Vec::new());
    for cluster in &world.clusters {
        let mut services = vec![Vec::new(); cluster.pods.len()];
        for served in &cluster.services {
            for &at in &served.selected {
                services[at].push(served.service);
            }
        }
        // One that belongs to a pod must not pass to the next pod to have its address.
        let is_free = |d: &&Entry<Dataplane>| {
            let namesake = (cluster.inventory.pods).get(Kind::Pod, &d.key.namespace, &d.key.name);
            namesake.is_none() && d.meta.controller.as_ref().is_none_or(|it| it.kind != "Pod")
        };
        let dataplanes = cluster.inventory.dataplanes.iter().filter(is_free);
        let by_address: HashMap<_, _> = dataplanes
            .map(|d| ((&d.key.namespace, d.spec.address), d))
            .collect();
        for (listed, services) in cluster.pods.iter().zip(services) {
            let counts = match listed.role {
                PodRole::Own => is_member(cluster),
                PodRole::Twin { .. } => is_member(cluster) || invited.contains(&listed.endpoint),
                PodRole::Hosted { .. } => false,
            };
            let (key, pod) = (&listed.pod.key, &listed.pod.spec);
            let at_address = |&address| by_address.get(&(&key.namespace, Some(address))).copied();
            let named =
                cluster
                    .inventory
                    .dataplanes
                    .get(Kind::Dataplane, &key.namespace, &key.name);
            let dataplane = named.or_else(|| pod.addresses.iter().find_map(at_address));
            let dataplane = dataplane.filter(|_| is_member(cluster));
            if counts && mesh_of(cluster, listed, dataplane) == Some(mesh) {
                proxies.push(Proxy::new(cluster, listed, mesh, dataplane, &services));
            }
        }
    }
    proxies
}

fn mesh_of<'a>(
    cluster: &'a ClusterState<'_>,
    listed: &'a ListedPod<'_>,
    dataplane: Option<&'a Entry<Dataplane>>,
) -> Option<&'a str> {
    let pod = listed.pod;
    let label = |key| {
        pod.meta
            .label(key)
            .or_else(|| cluster.namespace_label(&pod.key.namespace, key))
    };
    let recorded = dataplane.and_then(|d| d.spec.mesh.as_deref().or(d.meta.label(MESH)));
    let is_meshed = dataplane.is_some() || is_enabled(label(INJECTION));
    is_meshed.then(|| recorded.or(label(MESH)).unwrap_or(DEFAULT_MESH))
}

fn is_enabled(injection: Option<&str>) -> bool {
    matches!(injection, Some("enabled" | "true"))
}

/// `labels`, overridden by `more`.
fn with<'a>(labels: &'a Labels, more: impl IntoIterator<Item = (&'a str, &'a str)>) -> Labels {
    labels
        .pairs()
        .chain(more)
        .map(|(key, value)| (key, value.into()))
        .collect()
}

impl<'a> Proxy<'a> {
    fn new(
        cluster: &'a ClusterState<'a>,
        listed: &'a ListedPod<'a>,
        mesh: &str,
        dataplane: Option<&'a Entry<Dataplane>>,
        services: &[&'a Entry<Service>],
    ) -> Self {
        let reported_zone = dataplane.and_then(|d| {
            let tagged = d
                .spec
                .inbounds
                .iter()
                .find_map(|inbound| inbound.tags.get(ZONE));
            d.meta.label(ZONE).or(tagged.map(Name::as_str))
        });
        let is_gateway = dataplane.is_some_and(|d| d.spec.gateway.is_some());
        let mut proxy = Self {
            cluster,
            listed,
            stated_zone: cluster.config.kuma_zone.as_deref().or(reported_zone),
            proxy_type: if is_gateway {
                ProxyType::Gateway
            } else {
                ProxyType::Sidecar
            },
            labels: Labels::default(),
            inbounds: Vec::new(),
            client_tags: Vec::new(),
        };
        let pod = listed.pod;
        let recorded = dataplane.into_iter().flat_map(|d| d.meta.labels.pairs());
        let kumas_own = [
            (MESH, mesh),
            (ORIGIN, "zone"),
            (DISPLAY_NAME, &pod.key.name),
            (PROXY_TYPE, proxy.proxy_type.as_label()),
            ("kuma.io/env", "kubernetes"),
            ("k8s.kuma.io/service-account", &pod.spec.service_account),
        ];
        proxy.labels = with(
            &pod.meta.labels,
            recorded.chain(kumas_own).chain(proxy.place()),
        );
        match dataplane {
            Some(dataplane) => proxy.copy(&dataplane.spec),
            None => proxy.derive(services),
        }
        proxy
    }

    pub fn namespace(&self) -> &'a str {
        &self.listed.pod.key.namespace
    }

    pub fn zone(&self) -> &'a str {
        self.stated_zone.unwrap_or(self.cluster.name())
    }

    /// The tags that say where it is, which no object may set otherwise.
    fn place(&self) -> [(&'a str, &'a str); 3] {
        [
            (NAMESPACE, self.namespace()),
            (ZONE, self.zone()),
            (CLUSTER_LABEL, self.cluster.name()),
        ]
    }

    fn copy(&mut self, dataplane: &'a Dataplane) {
        let place = self.place();
        self.client_tags
            .extend(dataplane.gateway.iter().map(|tags| with(tags, place)));
        for inbound in dataplane
            .inbounds
            .iter()
            .filter(|inbound| inbound.state != "Ignored")
        {
            let (port, name, tags) = (inbound.port, &*inbound.name, with(&inbound.tags, place));
            match port {
                0 | RESERVED_PORT => self.client_tags.push(tags),
                _ => self.inbounds.push(Inbound { port, name, tags }),
            }
        }
    }

    fn derive(&mut self, services: &[&'a Entry<Service>]) {
        let (pod, namespace) = (self.listed.pod, self.namespace());
        let own = pod.meta.labels.pairs();
        let own = own.filter(|(key, value)| !value.is_empty() && !key.contains("kuma.io/"));
        let common = with(&Labels::default(), own.chain(self.place()));
        let instance = (INSTANCE, pod.key.name.as_str());
        for service in services {
            for port in service
                .spec
                .ports
                .iter()
                .filter(|p| p.port().protocol == Protocol::TCP)
            {
                let Some(target) = port.target_on(&pod.spec) else {
                    continue;
                };
                let (name, number) = (&service.key.name, port.port().number.to_compact_string());
                let annotated = service
                    .meta
                    .annotations
                    .get(&format!("{number}{KUMA_PROTOCOL_SUFFIX}"));
                let protocol = port
                    .app_protocol
                    .as_ref()
                    .or(annotated)
                    .map(|p| p.to_lowercase());
                let tags = [
                    (SERVICE, &*format!("{name}_{namespace}_svc_{number}")),
                    ("k8s.kuma.io/service-name", name),
                    ("k8s.kuma.io/service-port", &number),
                    (PROTOCOL, protocol.as_deref().unwrap_or("tcp")),
                ];
                self.inbounds.push(Inbound {
                    port: target.number,
                    name: &port.name,
                    tags: with(
                        &common,
                        tags.into_iter()
                            .chain(service.spec.headless.then_some(instance)),
                    ),
                });
            }
        }
        if self.inbounds.is_empty() {
            let workload = self
                .cluster
                .inventory
                .outermost(pod)
                .map_or(&*pod.key.name, |(_, name)| name);
            let service = format!("{workload}_{namespace}_svc");
            self.client_tags.push(with(
                &common,
                [(SERVICE, &*service), (PROTOCOL, "tcp"), instance],
            ));
        }
    }

    /// All that it presents as a client. A key may come with several values.
    pub fn presented(&self) -> impl Iterator<Item = (&str, &str)> {
        let sets = self
            .inbounds
            .iter()
            .map(|inbound| &inbound.tags)
            .chain(&self.client_tags);
        sets.flat_map(Labels::pairs)
            .chain([(PROXY_TYPE, self.proxy_type.as_label())])
    }

    pub fn spiffe_id(&self, mesh: &str) -> String {
        let default = || format_compact!("{mesh}.{}.mesh.local", self.zone());
        let domain = self
            .cluster
            .config
            .trust_domain
            .clone()
            .unwrap_or_else(default);
        let account = &self.listed.pod.spec.service_account;
        format!("spiffe://{domain}/ns/{}/sa/{account}", self.namespace())
    }

    /// Whether `section` names `inbound`: by its Service's or its container's name for the port,
    /// or by number if the Service has none.
    pub fn has_section(&self, inbound: &Inbound<'_>, section: &str) -> bool {
        let port = picket_model::Port::new(Protocol::TCP, inbound.port);
        let named = self.listed.pod.spec.ports.get(section);
        inbound.name == section
            || (inbound.name.is_empty() && section.parse() == Ok(inbound.port))
            || named.is_some_and(|ports| ports.contains(&port))
    }
}
