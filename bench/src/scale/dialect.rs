//! The grants of one server, as a policy of each dialect.

use serde_json::{Value, json};

use super::clusters::{CLUSTERS, Grant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Kubernetes,
    Cilium,
    Calico,
    Antrea,
    Istio,
}

impl Dialect {
    pub const PLUGINS: [Self; 4] = [Self::Cilium, Self::Calico, Self::Antrea, Self::Istio];

    /// A policy that lets in what `grants` allow, and nothing else. All have the same server.
    pub fn policy(self, grants: &[Grant]) -> Value {
        let server = grants[0].server;
        let mut rules = Vec::from_iter(grants.iter().map(|grant| self.rule(grant)));
        let pods = json!({ "matchLabels": { "app": server.app() } });
        let (api_version, kind, spec) = match self {
            Self::Kubernetes => (
                "networking.k8s.io/v1",
                "NetworkPolicy",
                json!({ "podSelector": pods, "ingress": rules }),
            ),
            Self::Cilium => (
                "cilium.io/v2",
                "CiliumNetworkPolicy",
                json!({ "endpointSelector": pods, "ingress": rules }),
            ),
            Self::Calico => (
                "projectcalico.org/v3",
                "NetworkPolicy",
                json!({ "selector": format!("app == '{}'", server.app()), "ingress": rules }),
            ),
            Self::Antrea => {
                rules.push(json!({ "action": "Drop" }));
                let subjects = json!([{ "podSelector": pods }]);
                let spec = json!({ "priority": 1, "appliedTo": subjects, "ingress": rules });
                ("crd.antrea.io/v1beta1", "NetworkPolicy", spec)
            }
            Self::Istio => (
                "security.istio.io/v1",
                "AuthorizationPolicy",
                json!({ "selector": pods, "rules": rules }),
            ),
        };
        let metadata = json!({ "namespace": server.namespace(), "name": server.app() });
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
    }

    /// Calico and Istio cannot name a cluster here, so their rules name the same pods in their own.
    fn rule(self, Grant { client, port, .. }: &Grant) -> Value {
        let (cluster, namespace, app) =
            (CLUSTERS[client.cluster()], client.namespace(), client.app());
        let pods = json!({ "matchLabels": { "app": app } });
        let (port, port_text) = (port.number, port.number.to_string());
        match self {
            Self::Kubernetes => {
                let labels = json!({ "picket.internal/cluster": cluster, "kubernetes.io/metadata.name": namespace });
                let peer =
                    json!({ "namespaceSelector": { "matchLabels": labels }, "podSelector": pods });
                json!({ "from": [peer], "ports": [{ "port": port }] })
            }
            Self::Cilium => {
                let labels = json!({
                    "io.cilium.k8s.policy.cluster": cluster, "io.kubernetes.pod.namespace": namespace, "app": app,
                });
                let ports = json!([{ "ports": [{ "port": port_text, "protocol": "TCP" }] }]);
                json!({ "fromEndpoints": [{ "matchLabels": labels }], "toPorts": ports })
            }
            Self::Calico => json!({
                "action": "Allow",
                "protocol": "TCP",
                "source": {
                    "namespaceSelector": format!("projectcalico.org/name == '{namespace}'"),
                    "selector": format!("app == '{app}'"),
                },
                "destination": { "ports": [port] },
            }),
            Self::Antrea => {
                let home = json!({ "matchLabels": { "kubernetes.io/metadata.name": namespace } });
                let peer = json!({ "namespaceSelector": home, "podSelector": pods, "scope": "ClusterSet" });
                json!({ "action": "Allow", "from": [peer], "ports": [{ "port": port }] })
            }
            Self::Istio => json!({
                "from": [{ "source": { "principals": [format!("cluster.local/ns/{namespace}/sa/{app}")] } }],
                "to": [{ "operation": { "ports": [port_text] } }],
            }),
        }
    }
}
