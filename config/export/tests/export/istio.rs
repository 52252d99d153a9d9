use picket_model::Pattern;
use serde_json::Value;

use crate::support::*;

const ON: &str = "[[cluster]]\nname = 'east'\nistio_mesh = true\n";

/// `web` has a service account of its own.
fn mesh() -> Clusters {
    town()
        .edit("east", "web", "spec: {serviceAccountName: web}")
        .config(ON)
}

fn policy(id: &str, spec: &str) -> Value {
    object("security.istio.io/v1", "AuthorizationPolicy", id, "").spec(spec)
}

fn allowing(rule: &str) -> Clusters {
    mesh().east([policy("bank/p", &format!("rules: [{{{rule}}}]"))])
}

fn denying(rule: &str) -> Clusters {
    allowing(rule).edit("east", "p", "spec: {action: DENY}")
}

fn from(source: &str) -> String {
    format!("from: [{{source: {{{source}}}}}]")
}

fn to(operation: &str) -> String {
    format!("to: [{{operation: {{{operation}}}}}]")
}

#[test]
fn an_allow_isolates_tcp_and_a_deny_comes_first() {
    let ledger = "selector: {matchLabels: {app: ledger}}";
    let shut = mesh().east([policy("bank/shut", ledger)]);
    shut.expect(
        "web ledger tcp/1 deny\n web ledger udp/1 allow\n web ledger icmp allow
         web audit tcp/1 allow\n ledger web tcp/1 allow",
    )
    .notes_nothing();
    let open = shut.east([policy("bank/all", "rules: [{}]")]);
    open.expect("203.0.113.1 ledger tcp/1 allow");
    let deny = format!("action: DENY, rules: [{{{}}}]", to("ports: ['1']"));
    open.east([policy("bank/z", &deny)])
        .expect("web ledger tcp/1 deny\n web ledger tcp/2 allow\n web ledger udp/1 allow");
    mesh()
        .east([policy("bank/no-rules", "action: DENY")])
        .expect("web ledger tcp/1 allow");
}

#[test]
fn the_root_namespace_reaches_every_other() {
    let shut = |id| mesh().east([policy(id, "selector: {matchLabels: {app: web}}")]);
    shut("istio-system/p").expect("ledger web tcp/1 deny\n ledger cart tcp/1 allow");
    shut("ops/p").expect("ledger web tcp/1 allow");
    shut("ops/p")
        .config(&format!("{ON}istio_root_namespace = 'ops'"))
        .expect("ledger web tcp/1 deny");
}

#[test]
fn every_prefix_and_suffix_of_a_principal_matches_as_text() {
    let principals = [
        ("web", "cluster.local/ns/shop/sa/web"),
        ("cart", "cluster.local/ns/shop/sa/default"),
        ("probe", "cluster.local/ns/ops/sa/default"),
    ];
    let full = principals[0].1;
    let cuts =
        (0..=full.len()).flat_map(|at| [format!("{}*", &full[..at]), format!("*{}", &full[at..])]);
    let others = [
        "*s/sa/default",
        "*/shop/web",
        "cluster.local/ns/shop/x*",
        "*/x/shop/sa/web",
        "web",
        full,
    ];
    let (mut rules, mut lines) = (Vec::new(), String::new());
    for (text, port) in cuts.chain(others.map(String::from)).zip(1..) {
        let source = from(&format!("principals: ['{text}']"));
        rules.push(format!(
            "{{{source}, {}}}",
            to(&format!("ports: ['{port}']"))
        ));
        for (pod, principal) in principals {
            let matches = match Pattern::wildcard(&text) {
                Pattern::Prefix(start) => principal.starts_with(&*start),
                Pattern::Suffix(end) => principal.ends_with(&*end),
                _ => principal == text,
            };
            lines += &format!(
                "{pod} ledger tcp/{port} {}\n",
                if matches { "allow" } else { "deny" }
            );
        }
    }
    mesh()
        .east([policy("bank/p", &format!("rules: [{}]", rules.join(",")))])
        .expect(&lines);
}

#[test]
fn a_source_without_an_identity_passes_only_the_negated_fields() {
    for (source, allowed) in [
        ("principals: ['*']", "web cart probe"),
        ("notPrincipals: ['*/sa/web']", "cart probe 203.0.113.1"),
        ("notNamespaces: ['sh*']", "probe 203.0.113.1"),
        ("namespaces: ['*p'], notServiceAccounts: [shop/web]", "cart"),
        (
            "namespaces: [shop, ops], principals: ['*/sa/default']",
            "cart probe",
        ),
        ("serviceAccounts: [web, ops/default]", "probe"),
        (
            "trustDomains: [cluster.local], notIpBlocks: [10.1.0.1]",
            "cart probe",
        ),
        (
            "ipBlocks: [10.1.0.9/24, 203.0.113.0/24], notNamespaces: [ops]",
            "web cart 203.0.113.1",
        ),
        ("ipBlocks: [10.1.0.0/24], notIpBlocks: [10.0.0.0/8]", ""),
    ] {
        let lines = ["web", "cart", "probe", "203.0.113.1"].map(|it| {
            let is_allowed = allowed.split(' ').any(|word| word == it);
            format!(
                "{it} ledger tcp/1 {}\n",
                if is_allowed { "allow" } else { "deny" }
            )
        });
        allowing(&from(source)).expect(&lines.concat());
    }
}

#[test]
fn every_when_narrows_each_source_and_operation() {
    allowing(
        "to: [{operation: {ports: ['1', '2']}}, {operation: {notPorts: ['1', '2', '3', '65535']}}],
         when: [{key: destination.port, notValues: ['2', '5']},
                {key: source.namespace, values: [shop]},
                {key: source.ip, values: [10.1.0.0/16], notValues: [10.1.0.2]},
                {key: destination.ip, values: [10.1.1.1]}]",
    )
    .expect(
        "web ledger tcp/1 allow\n web ledger tcp/2 deny\n web ledger tcp/3 deny
         web ledger tcp/4 allow\n web ledger tcp/5 deny\n web ledger tcp/65534 allow
         web ledger tcp/65535 deny\n cart ledger tcp/1 deny\n probe ledger tcp/1 deny
         web audit tcp/1 deny",
    );
}

#[test]
fn another_cluster_s_pod_has_an_identity_by_sameness_or_by_its_own_domain() {
    let check = |principal: &str, east: &str, west: &str, verdict: &str| {
        allowing(&from(&format!("principals: ['{principal}']")))
            .west([pod("shop/till", "10.2.0.1")])
            .config(&format!("{ON}{east}\n[[cluster]]\nname = 'west'\n{west}"))
            .expect(&format!("till ledger tcp/1 {verdict}"))
    };
    let (local, named) = (
        "cluster.local/ns/shop/sa/default",
        "west.io/ns/shop/sa/default",
    );
    let (meshed, domain) = ("istio_mesh = true\n", "trust_domain = 'west.io'\n");
    let same = "[[peering]]\nconsumer = 'east'\nprovider = 'west'\nnamespace_sameness = true";
    check(local, "", meshed, "deny");
    check(local, "", &format!("{meshed}{same}"), "allow");
    check(local, domain, &format!("{meshed}{domain}{same}"), "allow");
    check(named, "", &format!("{meshed}{domain}"), "allow");
    check(named, "", domain, "deny");
    check("*", "", &format!("{meshed}{domain}"), "deny");
    // A peer cannot join the mesh by taking its domain.
    check(named, domain, &format!("{meshed}{domain}"), "deny").expect("cart ledger tcp/1 allow");
    check(local, domain, meshed, "deny").expect("cart ledger tcp/1 allow");
}

#[test]
fn http_fields_and_server_names_are_conditions_on_requests() {
    allowing(&format!(
        "{}, when: [{{key: 'request.headers[X-Team]', values: ['bl*'], notValues: [black]}}]",
        to("methods: [GET], hosts: ['*.io'], paths: ['/a/{*}/b.c/{**}', '*.png'], notPaths: ['/a/x*']")
    ))
    .expect(
        "web ledger tcp/1 depends
         web ledger tcp/1 --host A.IO --header x-team:blue --path /a/1/b.c/d/e allow
         web ledger tcp/1 --host a.io --header x-team:blue --path /z.png allow
         web ledger tcp/1 --host a.io --header x-team:blue --path /a/1/2/b.c/d deny
         web ledger tcp/1 --host a.io --header x-team:blue --path /a/1/bxc/d deny
         web ledger tcp/1 --host a.io --header x-team:blue --path /a/x/b.c/d deny
         web ledger tcp/1 --host a.io --header x-team:black --path /z.png deny
         web ledger tcp/1 --host a.com --header x-team:blue --path /z.png deny",
    )
    .notes("inspected", "AuthorizationPolicy east/bank/p");
    let admin = denying(&to("ports: ['80'], paths: ['/admin*']"));
    admin.expect(
        "web ledger tcp/80 --path /admin deny\n web ledger tcp/80 --path / allow
         web ledger tcp/80 --sni a deny\n web ledger tcp/81 allow",
    );
    admin
        .config(&format!("{ON}encrypted_http = 'allow'"))
        .expect("web ledger tcp/80 --sni a allow\n web ledger tcp/80 --path /admin deny");
    allowing("when: [{key: connection.sni, values: ['*.io']}]")
        .expect("web ledger tcp/1 --sni a.io allow\n web ledger tcp/1 --sni a.com deny");
}

#[test]
fn what_a_border_cannot_check_fails_closed() {
    let sources = "from: [{source: {namespaces: [shop], notRequestPrincipals: ['*']}}, {source: {namespaces: [ops]}}]";
    allowing(sources)
        .expect("web ledger tcp/1 deny\n probe ledger tcp/1 allow")
        .notes(
            "unenforceable",
            "east/bank/p: rules[0].from[0]: picket cannot check `notRequestPrincipals`",
        );
    denying(sources)
        .expect("web ledger tcp/1 deny\n audit ledger tcp/1 allow")
        .notes("unenforceable", "`notRequestPrincipals`");
    for key in [
        "request.auth.claims[iss]",
        "remote.ip",
        "experimental.envoy.filters.a[b]",
    ] {
        let rule = format!(
            "{}, when: [{{key: '{key}', notValues: [a]}}]",
            to("ports: ['1']")
        );
        allowing(&rule)
            .expect("web ledger tcp/1 deny")
            .notes("unenforceable", key);
        denying(&rule).expect("web ledger tcp/1 deny\n web ledger tcp/2 allow");
    }
    allowing(&to("ports: ['1']"))
        .edit("east", "p", "spec: {action: CUSTOM, provider: {name: opa}}")
        .expect("web ledger tcp/1 deny\n web ledger tcp/2 allow")
        .notes("unenforceable", "CUSTOM");
}

#[test]
fn a_condition_on_the_query_fails_closed() {
    let key = "request.headers[:path]";
    let when = |value: &str| format!("when: [{{key: '{key}', values: ['{value}']}}]");
    for value in ["/a?debug=1", "*debug=1"] {
        denying(&when(value))
            .expect("web ledger tcp/1 --path /a?debug=1 deny")
            .notes("unenforceable", key);
    }
    denying(&when("/a*"))
        .expect("web ledger tcp/1 --path /a?debug=1 deny")
        .expect("web ledger tcp/1 --path /b allow");
}

#[test]
fn a_policy_that_changes_no_verdict_is_reported() {
    let (all, open) = (denying(""), "web ledger tcp/1 allow");
    all.expect("web ledger tcp/1 deny");
    all.config("")
        .expect(open)
        .notes("no-effect", "istio_mesh = true");
    for (fields, kind, words) in [
        ("spec: {action: AUDIT}", "no-effect", "AUDIT"),
        (
            "metadata: {annotations: {istio.io/dry-run: 'true'}}",
            "no-effect",
            "dry run",
        ),
        (
            "spec: {targetRefs: [{kind: Gateway, name: g}]}",
            "unenforceable",
            "targetRefs",
        ),
    ] {
        all.edit("east", "p", fields)
            .expect(open)
            .notes(kind, words);
    }
    mesh()
        .east([namespace("lab", "istio.io/dataplane-mode: ambient")])
        .export()
        .notes("unenforceable", "port 15008");
}

#[test]
fn an_invalid_policy_names_its_field() {
    for (rule, words) in [
        (
            from("namespace: [a]"),
            "spec.rules[0].from[0].source: unknown field `namespace`",
        ),
        (
            from("ipBlocks: [a]"),
            "source.ipBlocks: `a` is not an IP address",
        ),
        (from("serviceAccounts: ['a/*']"), "without a wildcard"),
        (to("ports: [http]"), "`http` is not a port number"),
        (to("paths: ['/{**}/a/{*}']"), "must be the last operator"),
        (to("paths: ['/a/{*}.txt']"), "fills its segment"),
        ("from: [null]".into(), "from[0]: expected a mapping"),
        ("from: {source: {}}".into(), "from: expected a list"),
        (
            "when: [{key: source.ip}]".into(),
            "set `values` or `notValues`",
        ),
        (
            "when: [{key: source.pod, values: [a]}]".into(),
            "not one of Istio's keys",
        ),
    ] {
        allowing(&rule).fails(words);
    }
}
