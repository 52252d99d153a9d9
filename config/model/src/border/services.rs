//! Replaces the Services that a border rule names with their addresses and ports.
//!
//! A cluster chooses its Services' addresses and backends. So that it cannot use them to widen or
//! narrow a rule elsewhere, only addresses in that cluster and pods that it owns are selected.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use crate::{
    Action, Backend, Document, Kind, Name, NamedPorts, Notice, Overrun, Policy, Port, Ports, Rule,
    Selector, Service, ServiceKind, ServiceName,
};

/// The part of the compiler's limit on pairs that named Services may use. Each cluster gets an
/// equal share.
const MAX_PAIRS: usize = 4_000_000;
/// The most rules that one Service may become.
const MAX_RULES: usize = 256;

/// Destinations, and the ports on which a rule matches them.
type Target = (Vec<Selector>, BTreeSet<Port>);

pub(super) struct Expander<'a> {
    /// The Services that some rule names.
    services: HashMap<[&'a str; 3], Vec<&'a Service>>,
    /// The cluster and real address of each pod that runs outside its owner, by the owner and the
    /// address at which the owner sees it.
    offloaded: HashMap<(&'a Name, IpAddr), (&'a Name, IpAddr)>,
    share: usize,
    spent: HashMap<Name, usize>,
}

fn key(name: &ServiceName) -> [&str; 3] {
    [&name.cluster, &name.namespace, &name.name]
}

impl<'a> Expander<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let named = policy.rules().flat_map(Rule::services);
        let mut expander = Self {
            services: named.map(|name| (key(name), Vec::new())).collect(),
            offloaded: HashMap::new(),
            share: MAX_PAIRS / policy.clusters().len(),
            spent: HashMap::new(),
        };
        if expander.services.is_empty() {
            return expander;
        }
        for it in (policy.services()).filter(|it| it.kind == ServiceKind::Service) {
            let entry = (expander.services).get_mut(&[&*it.cluster, &it.namespace, &it.name]);
            entry.into_iter().for_each(|list| list.push(it));
        }
        let mut remaps = HashMap::<_, Vec<_>>::new();
        for remap in policy.remaps() {
            (remaps.entry((&remap.seen_by, &remap.cluster)).or_default()).push(remap);
        }
        for pod in policy.endpoints().filter(|it| *it.owner() != it.cluster) {
            let remaps = remaps.get(&(pod.owner(), &pod.cluster));
            for &real in &pod.addresses {
                let covering = (remaps.into_iter().flatten()).filter(|it| it.real.contains(real));
                let remap = covering.max_by_key(|it| it.real.prefix_len());
                let seen = remap.and_then(|it| it.seen.with_host_bits(real));
                (expander.offloaded)
                    .insert((pod.owner(), seen.unwrap_or(real)), (&pod.cluster, real));
            }
        }
        expander
    }

    /// Adds the rules that together match what `rule` does.
    pub fn add(&mut self, rule: &'a Rule, out: &mut Document) {
        let mut plain = rule.clone();
        plain.border.iter_mut().for_each(|it| it.services.clear());
        let (first, mut template) = (out.rules.len(), plain.clone());
        template.to.clear();
        out.rules.extend((!plain.to.is_empty()).then_some(plain));
        for name in rule.services() {
            let targets = (self.services[&key(name)].iter())
                .flat_map(|service| self.targets(service, &rule.ports))
                .filter(|(to, ports)| !to.is_empty() && !ports.is_empty());
            let rules = targets.take(MAX_RULES + 1).map(|(to, ports)| Rule {
                to,
                ports: ports.into_iter().map(Ports::from).collect(),
                ..template.clone()
            });
            let mut rules: Vec<Rule> = rules.collect();
            let spent = self.spent.entry(name.cluster.clone()).or_default();
            let total = (rules.iter().map(Rule::pair_count)).fold(*spent, usize::saturating_add);
            if rules.len() <= MAX_RULES && total <= self.share {
                *spent = total;
                out.rules.append(&mut rules);
            } else {
                fail_closed(&template, name, out);
            }
        }
        // A rule that matches nothing stays, so that it can still be listed.
        if out.rules.len() == first {
            out.rules.push(template);
        }
    }

    /// The parts of `service` that `ports` picks. A port of the Service is picked with its node port
    /// and its targets. A node port or a target port is picked alone.
    fn targets(&self, service: &'a Service, ports: &[Ports]) -> Vec<Target> {
        let unnamed = NamedPorts::default();
        let is_picked = |port| ports.iter().any(|it| it.contains(port, &unnamed));
        let (mut own_ports, mut node_ports) = (BTreeSet::new(), BTreeSet::new());
        let mut listed = BTreeMap::<Port, BTreeSet<IpAddr>>::new();
        let mut pooled = BTreeMap::<&Name, BTreeSet<Port>>::new();
        for entry in service.ports.iter().chain(&service.unready) {
            let is_whole = is_picked(entry.port);
            own_ports.extend(is_whole.then_some(entry.port));
            node_ports.extend(entry.on_nodes().filter(|&it| is_whole || is_picked(it)));
            let target = |number| {
                Some(Port::new(entry.port.protocol, number)).filter(|&it| is_whole || is_picked(it))
            };
            for backend in &entry.backends {
                match backend {
                    Backend::Address(it) => {
                        if let Some(port) = target(it.port()) {
                            listed.entry(port).or_default().insert(it.ip());
                        }
                    }
                    Backend::Pool { name, port } => {
                        pooled.entry(name).or_default().extend(target(*port));
                    }
                }
            }
        }
        let nodes = Selector {
            cluster: Some(service.cluster.clone()),
            ..of_kind(Kind::Node)
        };
        let mut targets = vec![(addresses(service), own_ports), (vec![nodes], node_ports)];
        let backend = |&seen: &IpAddr| self.backend(&service.cluster, seen);
        for (port, addresses) in listed {
            targets.push((addresses.iter().map(backend).collect(), [port].into()));
        }
        for (name, ports) in pooled {
            targets.push((service.pools[name].iter().map(backend).collect(), ports));
        }
        targets
    }

    fn backend(&self, cluster: &'a Name, seen: IpAddr) -> Selector {
        let offloaded = self.offloaded.get(&(cluster, seen));
        let (cluster, real) = offloaded.copied().unwrap_or((cluster, seen));
        Selector {
            cluster: Some(cluster.clone()),
            ..real.into()
        }
    }
}

fn of_kind(kind: Kind) -> Selector {
    Selector {
        kind: Some(kind),
        ..Selector::default()
    }
}

/// The addresses at which clients dial `service`, unless an endpoint takes those connections itself.
fn addresses(service: &Service) -> Vec<Selector> {
    let select = |address: &IpAddr, others: &[Kind]| Selector {
        cluster: Some(service.cluster.clone()),
        except: others.iter().copied().map(of_kind).collect(),
        ..Selector::from(*address)
    };
    let own = (service.addresses.iter()).map(|it| select(it, &[Kind::Pod, Kind::Node]));
    let shared = (service.node_addresses.iter()).chain(&service.external_addresses);
    own.chain(shared.map(|it| select(it, &[Kind::Pod])))
        .collect()
}

/// Handles a Service that is too large: an allow skips it, and a deny covers its whole cluster.
fn fail_closed(template: &Rule, name: &ServiceName, out: &mut Document) {
    let effect = match template.action {
        Action::Allow => "the rule does not allow it".into(),
        _ => format!("the rule applies to all of {}", name.cluster),
    };
    out.notices.push(Notice {
        kind: Overrun::NOTICE.into(),
        origin: template.title(),
        message: format!("the Service `{name}` has too many backends or ports, so {effect}"),
    });
    if template.action != Action::Allow {
        let located = Selector {
            cluster: Some(name.cluster.clone()),
            ..Selector::default()
        };
        let owned = Selector {
            owner: Some(name.cluster.clone()),
            ..Selector::default()
        };
        out.rules.push(Rule {
            to: vec![located, owned],
            ports: vec![Ports::Any],
            ..template.clone()
        });
    }
}
