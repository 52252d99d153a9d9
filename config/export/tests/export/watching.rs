//! What a watching export relies on: changes by key, and invalid objects that stop nothing.

use picket_export::{Config, Inventories, Key, Kind, Object};
use serde_json::Value;

use crate::support::*;

struct Watched(Config, Inventories);

impl Watched {
    fn of(clusters: &Clusters) -> Self {
        let (config, inventories) = clusters.read().unwrap();
        Self(config, inventories)
    }

    fn apply(&mut self, kind: Kind, object: &Value) -> bool {
        let inventory = self.1.get_mut("east").unwrap();
        match Object::parse(kind, kind.versions()[0], object, &self.0.cluster("east")) {
            Ok(object) => inventory.insert(object),
            Err(invalid) => inventory.reject(*invalid),
        }
    }

    #[track_caller]
    fn expect(&self, lines: &str) -> Exported {
        Exported::of(&self.0, &self.1).expect(lines)
    }
}

#[test]
fn the_order_of_objects_does_not_affect_the_export() {
    let mut all = town().east([
        netpol("bank/a", "ingress: [{}]"),
        netpol("bank/b", ""),
        pod("ops/same", "10.1.0.1"),
    ]);
    let forward = all.export().0;
    all.objects
        .values_mut()
        .for_each(|objects| objects.reverse());
    assert_eq!(all.export().0.revision(), forward.revision());
}

#[test]
fn only_a_change_that_matters_is_reported() {
    let mut watched = Watched::of(&town());
    let web = pod("shop/web", "10.1.0.1");
    assert!(!watched.apply(
        Kind::Pod,
        &web.clone().with("metadata: {resourceVersion: '9'}")
    ));
    assert!(watched.apply(Kind::Pod, &web.labels("tier: front")));
}

#[test]
fn an_invalid_update_keeps_the_last_valid_version() {
    let mut watched =
        Watched::of(&town().east([netpol("bank/p", "ingress: [{ports: [{port: 1}]}]")]));
    for typo in ["ingres: []", "egres: []"] {
        assert!(watched.apply(Kind::NetworkPolicy, &netpol("bank/p", typo)));
        watched
            .expect("web audit tcp/1 allow\n web audit tcp/2 deny")
            .notes("invalid-object", "last valid");
    }
    let key = Key::of(Kind::NetworkPolicy, &netpol("bank/p", ""));
    assert!(watched.1.get_mut("east").unwrap().remove(&key));
    watched.expect("web audit tcp/2 allow").notes_nothing();
}

#[test]
fn an_object_that_was_never_valid_closes_only_what_it_could_select() {
    let injected = "metadata: {labels: {kuma.io/sidecar-injection: enabled}}";
    let open = "spec: {from: [{targetRef: {kind: Mesh}, default: {action: Allow}}]}";
    let ports = "ports: [{port: 1}], selector";
    let clusters = town()
        .edit("east", "shop", injected)
        .edit("east", "bank", injected)
        .east([
            service("bank/s", &format!("{ports}: {{app: audit}}")),
            service("shop/s", &format!("{ports}: {{app: cart}}")),
        ])
        .east([object(
            "kuma.io/v1alpha1",
            "MeshTrafficPermission",
            "kuma-system/all",
            open,
        )])
        .config("cluster = [{name = 'east', kuma_meshes = ['default']}]");
    let vault = "{matchLabels: {vault: 'yes'}}";
    for (kind, spec) in [
        (Kind::NetworkPolicy, String::new()),
        (
            Kind::AdminNetworkPolicy,
            format!("subject: {{namespaces: {vault}}},"),
        ),
        (
            Kind::BaselineAdminNetworkPolicy,
            format!("subject: {{namespaces: {vault}}},"),
        ),
        (
            Kind::ClusterNetworkPolicy,
            format!("subject: {{namespaces: {vault}}},"),
        ),
        (
            Kind::DraftPolicy,
            format!("appliedTo: {{namespaceSelector: {vault}}},"),
        ),
        (Kind::SmiPolicy, String::new()),
        (Kind::MeshTrafficPermission, String::new()),
        (Kind::NamespacedTrafficPermission, String::new()),
    ] {
        let mut watched = Watched::of(&clusters);
        watched.apply(
            kind,
            &object("v1", kind.name(), "bank/bad", "").spec(&format!("{spec} typo: 1")),
        );
        watched
            .expect("web audit tcp/1 deny\n web cart tcp/1 allow")
            .notes("invalid-object", "bad");
        assert!(
            watched
                .1
                .get_mut("east")
                .unwrap()
                .retain(|key| key.kind != kind || key.name != "bad")
        );
        watched.expect("web audit tcp/1 allow").notes_nothing();
    }
}

#[test]
fn a_cilium_object_that_was_never_valid_denies_what_it_could_have_denied() {
    let cilium =
        |kind: Kind, id, spec: &str| object("cilium.io/v2", kind.name(), id, "").spec(spec);
    let open = town().east([netpol(
        "bank/open",
        "podSelector: {}, ingress: [{ports: [{port: 1}]}]",
    )]);
    let audit = "endpointSelector: {matchLabels: {app: audit}}";
    for (spec, [to_audit, from_audit, to_ledger]) in [
        (
            format!("{audit}, egress: [{{typo: 1}}]"),
            ["allow", "deny", "allow"],
        ),
        (
            format!("{audit}, ingressDeny: [{{typo: 1}}]"),
            ["deny", "allow", "allow"],
        ),
        (format!("{audit}, typo: []"), ["deny", "deny", "allow"]),
        (
            "endpointSelector: 1, ingressDeny: [{}]".into(),
            ["deny", "allow", "deny"],
        ),
    ] {
        let mut watched = Watched::of(&open);
        watched.apply(
            Kind::CiliumPolicy,
            &cilium(Kind::CiliumPolicy, "bank/bad", &spec),
        );
        let expected = format!(
            "web audit tcp/1 {to_audit}\n audit web tcp/1 {from_audit}
             web ledger tcp/1 {to_ledger}\n web cart tcp/1 allow"
        );
        watched.expect(&expected).notes("invalid-object", "bad");
    }
    let spec = format!("{audit}, ingressDeny: [{{fromCIDRSet: [{{cidrGroupRef: bad}}]}}]");
    let mut watched = Watched::of(&open.east([cilium(Kind::CiliumPolicy, "bank/p", &spec)]));
    watched.expect("8.8.8.8 audit tcp/1 allow");
    let group = cilium(Kind::CiliumCidrGroup, "bad", "externalCIDRs: [8.8.8.8/33]");
    watched.apply(Kind::CiliumCidrGroup, &group);
    watched.expect("8.8.8.8 audit tcp/1 deny\n 8.8.8.8 ledger tcp/1 allow");
}

#[test]
fn an_unreadable_policy_fails_closed_once_it_is_no_longer_ignored() {
    let mut watched = Watched::of(&town());
    let policy = netpol("bank/p", "fromTheFuture: {}");
    let ignore = "metadata: {annotations: {picket.internal/ignore: 'true'}}";
    watched.apply(Kind::NetworkPolicy, &policy.clone().with(ignore));
    watched.expect("web audit tcp/1 allow").notes_nothing();
    watched.apply(Kind::NetworkPolicy, &policy);
    watched.expect("web audit tcp/1 deny");
}

#[test]
fn an_invalid_istio_policy_denies_what_it_could_have_denied() {
    let meshed = town().config("[[cluster]]\nname = 'east'\nistio_mesh = true");
    let policy =
        |id, spec| object("security.istio.io/v1", "AuthorizationPolicy", id, "").spec(spec);
    for (action, beside_a_grant) in [
        ("action: ALLOW", "allow"),
        ("action: DENY", "deny"),
        ("acton: DENY", "deny"),
    ] {
        let mut watched = Watched::of(&meshed);
        let invalid = policy(
            "bank/p",
            "selector: {matchLabels: {app: audit}}, rules: [{form: []}]",
        );
        watched.apply(Kind::AuthorizationPolicy, &invalid.spec(action));
        watched.expect("web audit tcp/1 deny\n web ledger tcp/1 allow");
        watched.apply(
            Kind::AuthorizationPolicy,
            &policy("bank/all", "rules: [{}]"),
        );
        watched.expect(&format!("web audit tcp/1 {beside_a_grant}"));
    }
}
