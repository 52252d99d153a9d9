//! Other projects' kinds of network policy, which picket reports but does not enforce.

/// A kind that a live cluster is checked for. `deploy/kubernetes/reader.yaml` allows listing each.
#[derive(Clone, Copy, Debug)]
pub struct UnsupportedKind {
    pub group: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

macro_rules! kinds {
    ($($group:literal: $($name:literal $plural:literal),+;)+) => {
        &[$($(UnsupportedKind { group: $group, name: $name, plural: $plural },)+)+]
    };
}

impl UnsupportedKind {
    pub const ALL: &[Self] = kinds! {
        "consul.hashicorp.com": "ServiceIntentions" "serviceintentions";
        "k8s.cni.cncf.io": "MultiNetworkPolicy" "multi-networkpolicies";
        "k8s.ovn.org": "EgressFirewall" "egressfirewalls";
        "networking.gke.io": "FQDNNetworkPolicy" "fqdnnetworkpolicies";
        "networking.k8s.aws":
            "ApplicationNetworkPolicy" "applicationnetworkpolicies",
            "ClusterNetworkPolicy" "clusternetworkpolicies";
        "policy.linkerd.io":
            "AuthorizationPolicy" "authorizationpolicies",
            "Server" "servers",
            "ServerAuthorization" "serverauthorizations";
        "vpcresources.k8s.aws": "SecurityGroupPolicy" "securitygrouppolicies";
    };

    pub(crate) fn is_listed(group: &str, name: &str) -> bool {
        (Self::ALL.iter()).any(|kind| kind.group == group && kind.name == name)
    }
}
