//! The `rules` form of Kuma's permissions, which matches SPIFFE ids and server names.

use serde_json::Value;

use crate::kuma::{INJECTED, ON, mesh, rules};
use crate::support::*;

#[test]
fn in_the_rules_form_any_deny_wins() {
    let id = |kind, path| {
        format!(
            "[{{spiffeID: {{type: {kind}, value: 'spiffe://default.east.mesh.local/ns/{path}'}}}}]"
        )
    };
    let all = mesh().east([
        rules(
            "bank/a",
            &format!("allowWithShadowDeny: {}", id("Prefix", "sho")),
        ),
        rules(
            "kuma-system/z",
            &format!("deny: {}", id("Exact", "shop/sa/web")),
        ),
    ]);
    all.edit("east", "web", "spec: {serviceAccountName: web}")
        .expect(
            "web ledger tcp/7000 deny\n cart ledger tcp/7000 allow\n audit ledger tcp/7000 deny",
        );
    all.config(&format!("{ON}trust_domain = 'example.org'"))
        .expect("cart ledger tcp/7000 deny");
}

#[test]
fn sni_is_a_condition_on_the_server_name() {
    let sni = "[{sni: {type: Exact, value: books}}]";
    let anyone = "[{spiffeID: {type: Prefix, value: 'spiffe://'}}]";
    for (lists, named, other) in [
        (format!("allow: {sni}"), "allow", "deny"),
        (
            format!(
                "allow: {}",
                sni.replace("Exact, value: books", "Prefix, value: boo")
            ),
            "allow",
            "deny",
        ),
        (format!("allow: {anyone}, deny: {sni}"), "deny", "allow"),
    ] {
        let all = mesh().east([rules("bank/p", &lists)]);
        all.expect(&format!(
            "web ledger tcp/7000 depends
             web ledger tcp/7000 --sni books {named}
             web ledger tcp/7000 --sni films {other}
             web ledger tcp/7000 --sni= {other}"
        ))
        .notes("inspected", "MeshTrafficPermission east/bank/p");
        all.config(&format!("strict = true\n{ON}"))
            .expect("web ledger tcp/7000 deny");
    }
}

#[test]
fn a_spiffe_id_has_the_form_that_is_in_use() {
    let mtls = object(
        "kuma.io/v1alpha1",
        "Mesh",
        "default",
        "spec: {mtls: {enabledBackend: ca}}",
    );
    let identity = |id, labels: &str, spiffe: &str| {
        let spec = format!(
            "selector: {{dataplane: {{matchLabels: {{{labels}}}}}}}, spiffeID: {{{spiffe}}}"
        );
        object("kuma.io/v1alpha1", "MeshIdentity", id, "").spec(&spec)
    };
    let denies = |clusters: &Clusters, kind: &str, id: &str, verdict: &str| {
        let lists = format!(
            "allow: [{{sni: {{type: Exact, value: any}}}}], deny: [{{spiffeID: {{type: {kind}, value: 'spiffe://{id}'}}}}]"
        );
        clusters
            .east([rules("bank/p", &lists)])
            .expect(&format!("web ledger tcp/7000 --sni any {verdict}"))
    };
    let (old, new) = (
        "default/web_shop_svc",
        "default.east.mesh.local/ns/shop/sa/default",
    );
    let legacy = mesh().east([mtls]);
    let migrated = legacy.east([identity("kuma-system/all", "", "")]);
    let others = legacy.east([
        identity("kuma-system/cart", "app: cart", ""),
        identity("shop/own", "", ""),
    ]);
    for (clusters, by_old, by_new) in [
        (&legacy, "deny", "allow"),
        (&others, "deny", "allow"),
        (&migrated, "allow", "deny"),
        (&mesh(), "deny", "deny"),
    ] {
        denies(clusters, "Prefix", old, by_old);
        denies(clusters, "Exact", old, "allow");
        denies(clusters, "Exact", new, by_new);
    }
    let custom = |path: &str| {
        migrated.east([identity(
            "kuma-system/web",
            "app: web",
            &format!("trustDomain: '{{{{ .Zone }}}}.example', path: '{path}'"),
        )])
    };
    let by_label = custom(r#"/{{ .Namespace }}/{{ label "app" }}"#);
    denies(&by_label, "Exact", "east.example/shop/web", "deny");
    denies(&by_label, "Exact", new, "allow");
    denies(&custom("/{{ .Future }}"), "Exact", "anything", "deny")
        .notes("unresolved", "Pod east/shop/web");
}

#[test]
fn a_peer_cannot_take_another_trust_domain_or_leave_its_declared_one() {
    let west = |settings: &str, objects: Value, lists: &str| {
        let config = format!("{ON}[[cluster]]\nname = 'west'\nkuma_meshes = ['default']\n");
        let client = pod("shop/client", "10.2.0.1").with(INJECTED);
        (mesh().config(&(config + settings)))
            .west([client, objects])
            .east([rules("bank/p", lists)])
    };
    let prefix = |id| format!("[{{spiffeID: {{type: Prefix, value: 'spiffe://{id}'}}}}]");

    let east = "default.east.mesh.local";
    let only_east = format!("allow: {}", prefix(east));
    let identity = object("kuma.io/v1alpha1", "MeshIdentity", "kuma-system/all", "").spec(
        &format!("selector: {{dataplane: {{}}}}, spiffeID: {{trustDomain: {east}}}"),
    );
    west("", identity.clone(), &only_east)
        .expect("client ledger tcp/7000 deny\n web ledger tcp/7000 allow")
        .notes("unresolved", "Pod west/shop/client");
    west(&format!("trust_domain = '{east}'"), identity, &only_east)
        .expect("client ledger tcp/7000 allow");

    let mtls = object("kuma.io/v1alpha1", "Mesh", "default", "").spec("mtls: {enabledBackend: ca}");
    let not_west = format!("allow: {}, deny: {}", prefix(""), prefix("west.example/"));
    west("trust_domain = 'west.example'", mtls, &not_west)
        .expect("client ledger tcp/7000 deny\n web ledger tcp/7000 allow");
}
