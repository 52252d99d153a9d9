//! The draft roles and bindings. As in RBAC, a role lists servers and a binding gives it clients.

use picket_model::{Action, Document, Kind as EndpointKind, Name, Ports, Protocol, Selector};

use super::identity::{self, ACCOUNT, SERVICE, WORKLOADS};
use super::mesh::{GRANTS, Mesh, REFERENCE_BYTES, every_port};
use crate::dialects::over_limit::try_lower;
use crate::dialects::writer::Traffic;
use crate::notice::NoticeKind;
use crate::objects::smi::{ANY, Binding, Reference, Role};
use crate::objects::{Entry, Kind, PodQuery};
use crate::world::ClusterState;
use crate::world::budget::{Allowance, Metered, text_size};

const POD: &str = "Pod";
const NODE: &str = "Node";

impl Reference {
    fn exact_name(&self) -> Option<Name> {
        Some(self.name.clone()).filter(|name| name != ANY)
    }

    /// The clients that a subject names, or `None` if its kind is unknown.
    fn clients(
        &self,
        cluster: &ClusterState<'_>,
        own_namespace: Option<&Name>,
    ) -> Option<Vec<Selector>> {
        let of_kind = |kind| Selector {
            kind: Some(kind),
            ..Selector::default()
        };
        let pods = match self.kind.as_str() {
            ANY => {
                return Some(vec![
                    of_kind(EndpointKind::Pod),
                    of_kind(EndpointKind::Node),
                ]);
            }
            NODE => {
                let name = self.exact_name();
                return Some(vec![Selector {
                    name,
                    ..cluster.nodes(&Default::default())
                }]);
            }
            POD => PodQuery::default(),
            kind if kind == ACCOUNT || WORKLOADS.contains(&kind) => {
                identity::pods(kind, &self.name)
            }
            _ => return None,
        };
        let namespace = self.namespace.as_ref().or(own_namespace);
        let mut clients = cluster.peers(&match namespace.filter(|namespace| *namespace != ANY) {
            Some(namespace) => identity::from_namespace(pods, namespace),
            None => pods,
        });
        for client in clients.iter_mut().filter(|_| self.kind == POD) {
            client.name = self.exact_name();
        }
        Some(clients)
    }

    /// The servers that a resource names with their ports, or `None` if its kind is unknown.
    fn servers(
        &self,
        cluster: &ClusterState<'_>,
        scope: Option<&Name>,
    ) -> Option<Vec<(Selector, Ports)>> {
        let all = || [POD, SERVICE].into_iter().chain(WORKLOADS.iter().copied());
        let kinds: Vec<&str> = match (self.kind.as_str(), self.name.as_str()) {
            (ANY, ANY) => vec![POD],
            (ANY, _) => all().collect(),
            (kind, _) => vec![all().find(|known| *known == kind)?],
        };
        let named = self
            .namespace
            .as_ref()
            .filter(|namespace| *namespace != ANY);
        if scope
            .zip(named)
            .is_some_and(|(scope, named)| scope != named)
        {
            return Some(Vec::new());
        }
        let server = |kind: &str| {
            let mut pods = if kind == POD {
                PodQuery::default()
            } else {
                identity::pods(kind, &self.name)
            };
            pods.namespace = scope.or(named).cloned();
            let name = self.exact_name().filter(|_| kind == POD);
            let ports = match kind {
                SERVICE => Ports::Named {
                    protocol: Some(Protocol::TCP),
                    name: identity::service_ports(cluster, &self.name),
                },
                _ => every_port(Protocol::TCP),
            };
            (
                Selector {
                    name,
                    ..cluster.subject(&pods)
                },
                ports,
            )
        };
        Some(kinds.into_iter().map(server).collect())
    }
}

pub fn lower(mesh: &Mesh<'_>, out: &mut Document) {
    let inventory = mesh.cluster.inventory;
    for binding in inventory.bindings.iter() {
        let Binding {
            role_kind, role, ..
        } = &binding.spec;
        let namespace = if *role_kind == Kind::TrafficRole {
            &binding.key.namespace
        } else {
            ""
        };
        match inventory.roles.get(*role_kind, namespace, role) {
            Some(role) => {
                try_lower(
                    mesh.cluster,
                    &binding.key,
                    "it grants nothing",
                    out,
                    |allowance, out| bind(mesh, binding, role, allowance, out),
                );
            }
            None => {
                let message = format!(
                    "{} {role} is missing, so it grants nothing",
                    role_kind.name()
                );
                NoticeKind::Unresolved.report(out, &mesh.cluster.origin(&binding.key), message);
            }
        }
    }
}

fn bind(
    mesh: &Mesh<'_>,
    binding: &Entry<Binding>,
    role: &Entry<Role>,
    allowance: &Allowance<'_>,
    out: &mut Document,
) -> Metered {
    let cluster = mesh.cluster;
    let (origin, role_origin) = (&cluster.origin(&binding.key), &cluster.origin(&role.key));
    let scope = Some(&binding.key.namespace).filter(|namespace| !namespace.is_empty());
    if let Some(namespace) = scope {
        mesh.report_if_not_enforced(out, origin, namespace);
    }
    let unknown = |out: &mut Document, origin, reference: &Reference| {
        let message = format!(
            "the kind `{}` is unknown here, so it grants nothing",
            reference.kind
        );
        NoticeKind::Unresolved.report(out, origin, message);
    };
    let mut from = Vec::new();
    for subject in &binding.spec.subjects {
        let narrows = |text: &Name| !text.is_empty() && text != ANY;
        if subject.kind == ANY && subject.namespace.iter().chain([&subject.name]).any(narrows) {
            let message = "a subject of kind `*` is every pod and node, whatever its `name` and \
                           `namespace`: use the kind `Pod`";
            NoticeKind::NoEffect.report(out, origin, message);
        }
        match subject.clients(cluster, scope) {
            Some(clients) => from.extend(clients),
            None => unknown(out, origin, subject),
        }
    }
    for (at, rule) in role.spec.rules.iter().enumerate() {
        allowance.spend(REFERENCE_BYTES)?;
        for resource in &rule.resources {
            let names = [&resource.kind, &resource.name]
                .into_iter()
                .chain(&resource.namespace);
            allowance.spend(REFERENCE_BYTES + text_size(names.map(Name::as_str)))?;
            let Some(servers) = resource.servers(cluster, scope) else {
                unknown(out, role_origin, resource);
                continue;
            };
            let name = format!(
                "{} rules[{at}] {}/{}",
                role.key, resource.kind, resource.name
            );
            for (to, ports) in servers {
                let (from, to, ports) = (from.clone(), vec![to], vec![ports]);
                let traffic = Traffic { from, to, ports };
                mesh.writer(GRANTS, origin).metered_request_rule(
                    allowance,
                    out,
                    name.as_str(),
                    Action::Allow,
                    traffic,
                    vec![rule.requests.clone()],
                )?;
            }
        }
    }
    Ok(())
}
