//! TrafficTarget: sources may reach a destination on the ports of its routes.

use std::borrow::Cow;

use picket_model::{Action, Document, Name, NamedPorts, Port, Ports, Protocol};

use super::identity::ACCOUNT;
use super::mesh::{GRANTS, Mesh, every_port};
use crate::dialects::writer::Traffic;
use crate::notice::NoticeKind;
use crate::objects::Kind;
use crate::objects::schema::PortNumber;
use crate::objects::smi::{Identities, RouteEntry, RouteRef, Subject, Target};

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    for entry in mesh.cluster.inventory.targets.iter() {
        let mut grant = Grant {
            mesh,
            target: &entry.spec,
            namespace: &entry.key.namespace,
            origin: &mesh.cluster.origin(&entry.key),
            out,
        };
        grant.lower();
    }
}

struct Grant<'a> {
    mesh: &'a Mesh<'a>,
    target: &'a Target,
    namespace: &'a Name,
    origin: &'a Name,
    out: &'a mut Document,
}

impl<'a> Grant<'a> {
    fn lower(&mut self) {
        let (mesh, target, namespace) = (self.mesh, self.target, self.namespace);
        if self.namespace_of(&target.destination) != namespace {
            let message = "its destination is in another namespace, so it grants nothing";
            return NoticeKind::NoEffect.report(self.out, self.origin, message);
        }
        mesh.note_if_off(self.out, self.origin, namespace);
        let to = self
            .identities(&target.destination)
            .servers(mesh, namespace);
        let ports = self.ports();
        for (at, source) in target.sources.iter().enumerate() {
            let from = self
                .identities(source)
                .clients(mesh, self.namespace_of(source));
            let (to, ports) = (to.clone(), ports.clone());
            let (writer, name) = (mesh.writer(GRANTS, self.origin), format!("sources[{at}]"));
            writer.rule(self.out, name, Action::Allow, Traffic { from, to, ports });
        }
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

    fn identities(&mut self, subject: &'a Subject) -> Cow<'a, Identities> {
        let (Subject { kind, name, .. }, namespace) = (subject, self.namespace_of(subject));
        let (mesh, binding) = (self.mesh, Kind::IdentityBinding);
        if kind == ACCOUNT {
            return Cow::Owned(Identities::of_account(name));
        } else if kind != binding.name() || !self.target.knows_bindings {
            self.unresolved(format!("`{kind}` is no kind of identity in this version"));
        } else if let Some(found) = mesh
            .cluster
            .inventory
            .identities
            .get(binding, namespace, name)
        {
            for entry in found.spec.unknown_entries(mesh) {
                self.unresolved(format!(
                    "`{entry}` is no account under a cluster's `trust_domain`"
                ));
            }
            return Cow::Borrowed(&found.spec);
        } else {
            self.unresolved(format!("{kind} {namespace}/{name} is missing"));
        }
        Cow::Owned(Identities::default())
    }

    /// The entries that one rule picks from its route.
    fn entries(&mut self, kind: Kind, rule: &'a RouteRef) -> Vec<&'a RouteEntry> {
        let route = self
            .mesh
            .cluster
            .inventory
            .routes
            .get(kind, self.namespace, &rule.name);
        let Some(route) = route.map(|route| &route.spec) else {
            self.unresolved(format!("{} {} is missing", rule.kind, rule.name));
            return Vec::new();
        };
        for name in rule.matches.iter().filter(|name| !route.has(name)) {
            self.unresolved(format!(
                "the match `{name}` is not in {} {}",
                rule.kind, rule.name
            ));
        }
        route.named(&rule.matches).collect()
    }

    fn ports(&mut self) -> Vec<Ports> {
        let (mut tcp, mut udp) = (Vec::new(), Vec::new());
        // An HTTP rule opens all TCP ports, unless another rule names TCP ports or may be meant to.
        let (mut names_tcp_ports, mut has_http, mut limited) = (false, false, None);
        for rule in &self.target.rules {
            let kinds = [Kind::TcpRoute, Kind::UdpRoute, Kind::HttpRouteGroup];
            let Some(kind) = kinds.into_iter().find(|kind| kind.name() == rule.kind) else {
                self.unresolved(format!("`{}` is no kind of route", rule.kind));
                names_tcp_ports = true;
                continue;
            };
            let entries = self.entries(kind, rule);
            match kind {
                Kind::TcpRoute => {
                    names_tcp_ports = true;
                    tcp.extend(ports_of(&entries, Protocol::TCP));
                }
                Kind::UdpRoute => udp.extend(ports_of(&entries, Protocol::UDP)),
                _ => {
                    has_http |= !entries.is_empty();
                    if entries.iter().all(|entry| entry.is_limited) {
                        limited.get_or_insert(rule);
                    }
                }
            }
        }
        if self.target.rules.is_empty() {
            self.unresolved("it names no route".into());
        }
        if has_http && !names_tcp_ports {
            tcp.push(every_port(Protocol::TCP));
        }
        if let Some(rule) = limited.filter(|_| !tcp.is_empty()) {
            let rule = format!("{} {}", rule.kind, rule.name);
            if !self.mesh.allows_unseen(self.out, self.origin, &rule) {
                tcp.clear();
            }
        }
        narrow([tcp, udp].concat(), self.target.destination.port)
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
