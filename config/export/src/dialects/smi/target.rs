//! TrafficTarget: sources may reach a destination on the ports of its routes.

use std::borrow::Cow;
use std::slice;

use picket_model::{Action, Document, Name, NamedPorts, Port, Ports, Protocol, RequestMatch};

use super::identity::ACCOUNT;
use super::mesh::{GRANTS, Mesh, REFERENCE_BYTES, every_port};
use crate::dialects::over_limit::try_lower;
use crate::dialects::writer::Traffic;
use crate::notice::NoticeKind;
use crate::objects::Kind;
use crate::objects::schema::PortNumber;
use crate::objects::smi::{Identities, RouteEntry, RouteRef, Subject, Target};
use crate::world::budget::{Allowance, Metered, STEP, text_size};

/// Each source gets a rule of its own, which names it in `explain`, while that copies no more than
/// this many destinations, ports and routes.
const MAX_COPIED: usize = 1024;

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    for entry in mesh.cluster.inventory.targets.iter() {
        try_lower(
            mesh.cluster,
            &entry.key,
            "it grants nothing",
            out,
            |allowance, out| {
                let mut grant = Grant {
                    mesh,
                    target: &entry.spec,
                    namespace: &entry.key.namespace,
                    origin: &mesh.cluster.origin(&entry.key),
                    allowance,
                    out,
                };
                grant.lower()
            },
        );
    }
}

struct Grant<'a> {
    mesh: &'a Mesh<'a>,
    target: &'a Target,
    namespace: &'a Name,
    origin: &'a Name,
    allowance: &'a Allowance<'a>,
    out: &'a mut Document,
}

impl<'a> Grant<'a> {
    fn lower(&mut self) -> Metered {
        let (mesh, target, namespace) = (self.mesh, self.target, self.namespace);
        if self.namespace_of(&target.destination) != namespace {
            let message = "its destination is in another namespace, so it grants nothing";
            NoticeKind::NoEffect.report(self.out, self.origin, message);
            return Ok(());
        }
        mesh.report_if_not_enforced(self.out, self.origin, namespace);
        let to = self
            .identities(&target.destination)?
            .servers(mesh, namespace);
        let grants = self.grants()?;
        let size = |(ports, requests): &(Vec<_>, Vec<_>)| ports.len() + requests.len();
        let size: usize = grants.iter().map(size).sum();
        let mut sources = Vec::new();
        for (at, source) in target.sources.iter().enumerate() {
            let from = self
                .identities(source)?
                .clients(mesh, self.namespace_of(source));
            sources.push((format!("sources[{at}]"), from));
        }
        if sources.len() > 1 && sources.len() * (to.len() + size) > MAX_COPIED {
            let from = sources.into_iter().flat_map(|(_, from)| from);
            sources = vec![("sources".into(), from.collect())];
        }
        let writer = mesh.writer(GRANTS, self.origin);
        for (name, from) in &sources {
            for (ports, requests) in grants.iter().filter(|(ports, _)| !ports.is_empty()) {
                let traffic = Traffic {
                    from: from.clone(),
                    to: to.clone(),
                    ports: ports.clone(),
                };
                let (allowance, requests) = (self.allowance, requests.clone());
                writer.metered_request_rule(
                    allowance,
                    self.out,
                    name,
                    Action::Allow,
                    traffic,
                    requests,
                )?;
            }
        }
        Ok(())
    }

    fn unresolved(&mut self, what: String) {
        NoticeKind::Unresolved.report(
            self.out,
            self.origin,
            format!("{what}, so it grants nothing"),
        );
    }

    fn namespace_of(&self, subject: &'a Subject) -> &'a Name {
        if subject.namespace.is_empty() {
            self.namespace
        } else {
            &subject.namespace
        }
    }

    fn identities(&mut self, subject: &'a Subject) -> Metered<Cow<'a, Identities>> {
        self.allowance.spend(REFERENCE_BYTES)?;
        let (Subject { kind, name, .. }, namespace) = (subject, self.namespace_of(subject));
        let (mesh, binding) = (self.mesh, Kind::IdentityBinding);
        if kind == ACCOUNT {
            return Ok(Cow::Owned(Identities::of_account(name)));
        } else if kind != binding.name() || !self.target.knows_bindings {
            self.unresolved(format!(
                "`{kind}` is not a kind of identity in this version"
            ));
        } else if let Some(found) = mesh
            .cluster
            .inventory
            .identities
            .get(binding, namespace, name)
        {
            let entries = &found.spec.spiffe_identities;
            self.allowance.spend(entries.len() * REFERENCE_BYTES)?;
            let names = entries.iter().chain(&found.spec.service_account);
            self.allowance.spend(text_size(names.map(Name::as_str)))?;
            for entry in found.spec.unknown_entries(mesh) {
                self.unresolved(format!(
                    "`{entry}` is not an account under a cluster's `trust_domain`"
                ));
            }
            return Ok(Cow::Borrowed(&found.spec));
        } else {
            self.unresolved(format!("{kind} {namespace}/{name} is missing"));
        }
        Ok(Cow::Owned(Identities::default()))
    }

    /// The entries that one rule picks from its route.
    fn entries(&mut self, kind: Kind, rule: &'a RouteRef) -> Metered<Vec<&'a RouteEntry>> {
        let route = self
            .mesh
            .cluster
            .inventory
            .routes
            .get(kind, self.namespace, &rule.name);
        let Some(route) = route.map(|route| &route.spec) else {
            self.unresolved(format!("{} {} is missing", rule.kind, rule.name));
            return Ok(Vec::new());
        };
        self.allowance
            .spend(route.len().saturating_mul(STEP * (1 + rule.matches.len())))?;
        self.allowance
            .spend(rule.matches.len() * (REFERENCE_BYTES + rule.name.len()))?;
        for name in rule.matches.iter().filter(|name| !route.has(name)) {
            self.unresolved(format!(
                "the match `{name}` is not in {} {}",
                rule.kind, rule.name
            ));
        }
        let entries: Vec<&RouteEntry> = route.named(&rule.matches).collect();
        let ports: usize = entries.iter().map(|entry| entry.ports.len()).sum();
        self.allowance.spend(ports * size_of::<Ports>())?;
        Ok(entries)
    }

    /// Sets of ports, each with the requests that are granted on it.
    fn grants(&mut self) -> Metered<Vec<(Vec<Ports>, Vec<RequestMatch>)>> {
        let (mut tcp, mut udp) = (Vec::new(), Vec::new());
        // An HTTP rule covers all TCP ports, unless another rule names TCP ports or may be meant to.
        let (mut names_tcp_ports, mut requests) = (false, None::<Vec<RequestMatch>>);
        for rule in &self.target.rules {
            let kinds = [Kind::TcpRoute, Kind::UdpRoute, Kind::HttpRouteGroup];
            let Some(kind) = kinds.into_iter().find(|kind| kind.name() == rule.kind) else {
                self.unresolved(format!("`{}` is not a kind of route", rule.kind));
                names_tcp_ports = true;
                continue;
            };
            let entries = self.entries(kind, rule)?;
            match kind {
                Kind::TcpRoute => {
                    names_tcp_ports = true;
                    tcp.extend(ports_of(&entries, Protocol::TCP));
                }
                Kind::UdpRoute => udp.extend(ports_of(&entries, Protocol::UDP)),
                _ => {
                    let granted = requests.get_or_insert_default();
                    for entry in entries {
                        self.allowance
                            .spend_requests(slice::from_ref(&entry.requests))?;
                        granted.push(entry.requests.clone());
                    }
                }
            }
        }
        if self.target.rules.is_empty() {
            self.unresolved("it names no route".into());
        }
        if requests.is_some() && !names_tcp_ports {
            tcp.push(every_port(Protocol::TCP));
        }
        let [tcp, udp] = [tcp, udp].map(|ports| narrow(ports, self.target.destination.port));
        let all = vec![RequestMatch::default()];
        Ok(match requests {
            Some(some) if !some.iter().any(RequestMatch::is_any) => vec![(tcp, some), (udp, all)],
            _ => vec![([tcp, udp].concat(), all)],
        })
    }
}

fn ports_of(entries: &[&RouteEntry], protocol: Protocol) -> Vec<Ports> {
    let of_entry = |entry: &&RouteEntry| match entry.ports.as_slice() {
        [] => vec![every_port(protocol)],
        ports => ports
            .iter()
            .map(|&number| Port::new(protocol, number).into())
            .collect(),
    };
    entries.iter().flat_map(of_entry).collect()
}

fn narrow(granted: Vec<Ports>, only: Option<PortNumber>) -> Vec<Ports> {
    let Some(PortNumber(number)) = only else {
        return granted;
    };
    let is_granted = |port: &Port| {
        granted
            .iter()
            .any(|p| p.contains(*port, &NamedPorts::default()))
    };
    let wanted = [Protocol::TCP, Protocol::UDP].map(|protocol| Port::new(protocol, number));
    wanted
        .into_iter()
        .filter(is_granted)
        .map(Into::into)
        .collect()
}
