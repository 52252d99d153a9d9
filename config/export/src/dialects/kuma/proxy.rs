//! One member of a mesh, with its inbounds and tags. They come from its Dataplane, or else are
//! derived from the Services that select it, as Kuma would derive them.

use compact_str::ToCompactString;
use picket_model::{Labels, Name, Port, Protocol};

use crate::objects::annotations::{KUMA_GATEWAY, KUMA_PROTOCOL_SUFFIX};
use crate::objects::kuma::Dataplane;
use crate::objects::kuma::labels::{
    DISPLAY_NAME, MESH, NAMESPACE, ORIGIN, PROXY_TYPE, SERVICE, ZONE,
};
use crate::objects::kuma::permission::ProxyType;
use crate::objects::{Entry, Pod, Service};
use crate::world::budget::{Allowance, Metered, STEP, check_count, text_size};
use crate::world::{CLUSTER_LABEL, ClusterState, ListedPod};

const PROTOCOL: &str = "kuma.io/protocol";
const INSTANCE: &str = "kuma.io/instance";
/// A Service with this label gives its pods zone proxy listeners instead of inbounds.
const ZONE_PROXY_TYPE: &str = "k8s.kuma.io/zone-proxy-type";
/// The port that Kuma writes for a pod with no Service. Nothing listens on it.
const RESERVED_PORT: u16 = 49151;

pub struct Proxy<'a> {
    /// The cluster that owns the pod.
    pub cluster: &'a ClusterState<'a>,
    pub listed: &'a ListedPod<'a>,
    /// Its zone, if the settings or its Dataplane state one.
    pub stated_zone: Option<&'a str>,
    pub proxy_type: ProxyType,
    /// The labels that a target of the kind `Dataplane` selects by.
    pub labels: Labels,
    pub inbounds: Vec<Inbound<'a>>,
    /// The ports on which it is a zone ingress or zone egress.
    pub listeners: Vec<u16>,
    /// Tags that it presents as a client without having an inbound for them.
    client_tags: Vec<Labels>,
}

pub struct Inbound<'a> {
    pub port: u16,
    pub name: &'a str,
    pub tags: Labels,
}

pub fn is_enabled(value: Option<&str>) -> bool {
    matches!(value, Some("enabled" | "true"))
}

/// The value of `kuma.io/gateway`, which is an annotation or, in later versions, a label.
pub fn gateway_mark(pod: &Entry<Pod>) -> Option<&str> {
    (pod.meta.annotation(KUMA_GATEWAY)).or(pod.meta.label(KUMA_GATEWAY))
}

/// Builds the sets of tags of one proxy, and pays for each before it is copied.
struct TagSets<'a> {
    allowance: Allowance<'a>,
    /// The size of all the sets. Any of their tags may become a tag of the endpoint.
    text: usize,
}

impl TagSets<'_> {
    /// Of two pairs with one key, the later is kept.
    fn build<'p>(&mut self, pairs: impl Iterator<Item = (&'p str, &'p str)>) -> Metered<Labels> {
        let mut paid = Vec::new();
        for (key, value) in pairs {
            let text = text_size([key, value]);
            self.text += text;
            self.allowance.check_entry(self.text)?;
            self.allowance.spend(STEP + text)?;
            paid.push((key, Name::from(value)));
        }
        Ok(paid.into_iter().collect())
    }
}

impl<'a> Proxy<'a> {
    pub fn new(
        cluster: &'a ClusterState<'a>,
        listed: &'a ListedPod<'a>,
        mesh: &str,
        dataplane: Option<&'a Entry<Dataplane>>,
        services: &[&'a Entry<Service>],
    ) -> Metered<Self> {
        let pod = listed.pod;
        let allowance = cluster.budget.allowance(&pod.key.namespace);
        allowance.spend(
            dataplane.map_or(0, |it| it.spec.inbounds.len() + it.spec.listeners.len()) * STEP,
        )?;
        // Each lookup of a port by its name searches the ports that have that name.
        let longest = pod.spec.ports.iter().map(|(_, ports)| ports.len()).max();
        check_count(
            longest.unwrap_or(0),
            cluster.budget.limits.port_names,
            "ports with one name",
        )?;
        let reported_zone = dataplane.and_then(|dataplane| {
            let tagged = dataplane
                .spec
                .inbounds
                .iter()
                .find_map(|it| it.tags.get(ZONE));
            dataplane.meta.label(ZONE).or(tagged.map(Name::as_str))
        });
        let is_gateway = match dataplane {
            Some(dataplane) => dataplane.spec.gateway.is_some(),
            None => matches!(
                gateway_mark(pod),
                Some("enabled" | "true" | "provided" | "builtin")
            ),
        };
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
            listeners: Vec::new(),
            client_tags: Vec::new(),
        };
        let recorded = dataplane.into_iter().flat_map(|it| it.meta.labels.pairs());
        let set_by_kuma = [
            (MESH, mesh),
            (ORIGIN, "zone"),
            (DISPLAY_NAME, &pod.key.name),
            (PROXY_TYPE, proxy.proxy_type.as_label()),
            ("kuma.io/env", "kubernetes"),
            ("k8s.kuma.io/service-account", &pod.spec.service_account),
        ];
        let mut sets = TagSets { allowance, text: 0 };
        let labels = pod.meta.labels.pairs().chain(recorded).chain(set_by_kuma);
        proxy.labels = sets.build(labels.chain(proxy.location_tags()))?;
        match dataplane {
            Some(dataplane) => proxy.copy(&dataplane.spec, &mut sets)?,
            None => proxy.derive(services, &mut sets)?,
        }
        Ok(proxy)
    }

    pub fn namespace(&self) -> &'a str {
        &self.listed.pod.key.namespace
    }

    pub fn zone(&self) -> &'a str {
        self.stated_zone.unwrap_or(self.cluster.name())
    }

    /// The tags that say where it is. They replace whatever an object sets.
    fn location_tags(&self) -> [(&'a str, &'a str); 3] {
        [
            (NAMESPACE, self.namespace()),
            (ZONE, self.zone()),
            (CLUSTER_LABEL, self.cluster.name()),
        ]
    }

    fn copy(&mut self, dataplane: &'a Dataplane, sets: &mut TagSets<'_>) -> Metered {
        let location = self.location_tags();
        if let Some(tags) = &dataplane.gateway {
            self.client_tags
                .push(sets.build(tags.pairs().chain(location))?);
        }
        for inbound in dataplane.inbounds.iter().filter(|it| it.state != "Ignored") {
            let tags = sets.build(inbound.tags.pairs().chain(location))?;
            match inbound.port {
                0 | RESERVED_PORT => self.client_tags.push(tags),
                port => self.inbounds.push(Inbound {
                    port,
                    name: &inbound.name,
                    tags,
                }),
            }
        }
        self.listeners.clone_from(&dataplane.listeners);
        Ok(())
    }

    fn derive(&mut self, services: &[&'a Entry<Service>], sets: &mut TagSets<'_>) -> Metered {
        let (pod, namespace) = (self.listed.pod, self.namespace());
        let own = pod.meta.labels.pairs();
        let own = own.filter(|(key, value)| !value.is_empty() && !key.contains("kuma.io/"));
        let common: Vec<_> = own.chain(self.location_tags()).collect();
        let instance = (INSTANCE, pod.key.name.as_str());
        for service in services {
            sets.allowance.spend(service.spec.ports.len() * STEP)?;
            let ports = service.spec.ports.iter();
            for port in ports.filter(|it| it.port().protocol == Protocol::TCP) {
                let Some(target) = port.target_on(&pod.spec) else {
                    continue;
                };
                if matches!(
                    service.meta.label(ZONE_PROXY_TYPE),
                    Some("ingress" | "egress")
                ) {
                    self.listeners.push(target.number);
                    continue;
                }
                let (name, number) = (&service.key.name, port.port().number.to_compact_string());
                let annotated = service
                    .meta
                    .annotation(&format!("{number}{KUMA_PROTOCOL_SUFFIX}"));
                let protocol = port.app_protocol.as_deref().or(annotated).unwrap_or("tcp");
                sets.allowance.check(protocol.len())?;
                let (service_tag, protocol) = (
                    format!("{name}_{namespace}_svc_{number}"),
                    protocol.to_lowercase(),
                );
                let of_port = [
                    (SERVICE, service_tag.as_str()),
                    ("k8s.kuma.io/service-name", name),
                    ("k8s.kuma.io/service-port", &number),
                    (PROTOCOL, &protocol),
                ];
                let tags = common.iter().copied().chain(of_port);
                let tags = sets.build(tags.chain(service.spec.headless.then_some(instance)))?;
                self.inbounds.push(Inbound {
                    port: target.number,
                    name: &port.name,
                    tags,
                });
            }
        }
        if self.inbounds.is_empty() {
            let workload = self.cluster.inventory.outermost(pod);
            let service = format!(
                "{}_{namespace}_svc",
                workload.map_or(&*pod.key.name, |it| it.1)
            );
            let own = [(SERVICE, &*service), (PROTOCOL, "tcp"), instance];
            self.client_tags
                .push(sets.build(common.iter().copied().chain(own))?);
        } else if self.proxy_type == ProxyType::Gateway {
            // A gateway has no inbounds. As a client, it has the tags that its first would have.
            let first = std::mem::take(&mut self.inbounds).into_iter().next();
            self.client_tags.extend(first.map(|inbound| inbound.tags));
        }
        Ok(())
    }

    /// The tags that it presents as a client. A key may come with several values.
    pub fn presented(&self) -> impl Iterator<Item = (&str, &str)> {
        let of_inbounds = self.inbounds.iter().map(|inbound| &inbound.tags);
        of_inbounds.chain(&self.client_tags).flat_map(Labels::pairs)
    }

    /// Whether `section` names `inbound`: by its Service's or its container's name for the port,
    /// or by number if the Service has no name for it.
    pub fn has_section(&self, inbound: &Inbound<'_>, section: &str) -> bool {
        let port = Port::new(Protocol::TCP, inbound.port);
        let named = self.listed.pod.spec.ports.get(section);
        inbound.name == section
            || (inbound.name.is_empty() && section.parse() == Ok(inbound.port))
            || named.is_some_and(|ports| ports.contains(&port))
    }
}
