//! A Service's backends, and the addresses and ports that lead to them.

use picket_analysis::check::check;
use picket_analysis::diff::{Scope, diff};
use picket_analysis::explain::{self, Depth, Explainer, Question};
use picket_export::{Key, Kind};
use serde_json::{Value, json};

use crate::support::*;

const NETWORKS: &str = "cluster = [
    {name = 'east', pod_cidrs = '10.1.0.0/16', networks = '203.0.113.0/24'},
]";

/// Only the port named `api` is open in `bank`: 7000 on `ledger`, and 7001 on `audit`. They run on
/// the nodes `n1` and `n2`.
fn bank() -> Clusters {
    let books =
        |node| format!("metadata: {{labels: {{books: 'yes'}}}}, spec: {{nodeName: {node}}}");
    town()
        .edit("east", "ledger", &books("n1"))
        .edit("east", "audit", &books("n2"))
        .east([node("n1", "192.168.1.1"), node("n2", "192.168.1.2")])
        .east([netpol("bank/p", "ingress: [{ports: [{port: api}]}]")])
        .config(NETWORKS)
}

fn balanced(service: Value, address: &str) -> Value {
    service.with(&format!(
        "status: {{loadBalancer: {{ingress: [{{ip: {address}}}]}}}}"
    ))
}

/// A Service on 10.96.0.1 whose port 80 leads to port 7000 of `endpoints`.
fn backed_by(endpoints: &str) -> Clusters {
    bank().east([
        service("bank/books", "clusterIP: 10.96.0.1, ports: [{port: 80}]"),
        slice(
            "bank/books",
            &format!("ports: [{{port: 7000}}], endpoints: [{endpoints}]"),
        ),
    ])
}

const LEDGER: &str = "{addresses: [10.1.1.1]}";
const ALLOWED: &str = "web 10.96.0.1 tcp/80 allow";
const DENIED: &str = "web 10.96.0.1 tcp/80 deny";

#[test]
fn a_service_is_allowed_only_if_every_backend_is() {
    let ports = "ports: [{name: a, port: 80, targetPort: api}, {name: b, port: 7000}]";
    let books = service(
        "bank/books",
        &format!(
            "clusterIP: 10.96.0.1, externalIPs: [203.0.113.1], selector: {{books: 'yes'}}, {ports}"
        ),
    )
    .with("status: {loadBalancer: {ingress: [{ip: 203.0.113.2}, {hostname: lb.example}]}}");
    for (address, other_ports) in [
        ("10.96.0.1", "deny"),
        ("203.0.113.1", "allow"),
        ("203.0.113.2", "deny"),
    ] {
        bank().east([books.clone()]).expect(&format!(
            "web {address} tcp/80 allow
             web {address} tcp/7000 deny
             web {address} tcp/81 {other_ports}
             web {address} icmp {other_ports}"
        ));
    }
}

#[test]
fn candidates_are_the_ready_endpoints_or_else_those_that_still_serve() {
    let with =
        |address, conditions| format!("{{addresses: [{address}], conditions: {{{conditions}}}}}");
    let (ledger, audit) = ("10.1.1.1", "10.1.1.2");
    let draining = "ready: false, serving: true, terminating: true";
    for (endpoints, expected) in [
        (vec![], DENIED),
        (vec![with(ledger, "")], ALLOWED),
        (vec![with(ledger, "ready: false")], DENIED),
        (vec![with(ledger, ""), with(audit, "ready: true")], DENIED),
        (vec![with(ledger, ""), with(audit, "ready: false")], ALLOWED),
        (vec![with(ledger, ""), with(audit, draining)], ALLOWED),
        (vec![with(ledger, draining)], ALLOWED),
        (vec![with(ledger, draining), with(audit, draining)], DENIED),
        (
            vec![with(
                ledger,
                "ready: false, serving: false, terminating: true",
            )],
            DENIED,
        ),
    ] {
        backed_by(&endpoints.join(", ")).expect(expected);
    }
}

#[test]
fn an_endpoints_object_lists_backends_too() {
    let subsets = "subsets: [{addresses: [{ip: 10.1.1.1}], notReadyAddresses: [{ip: 10.1.1.2}],
        ports: [{port: 7000}]}]";
    bank()
        .east([service(
            "bank/books",
            "clusterIP: 10.96.0.1, ports: [{port: 80}]",
        )])
        .east([object("v1", "Endpoints", "bank/books", subsets)])
        .expect(ALLOWED);
}

#[test]
fn a_listed_pod_is_left_out_only_if_it_is_known_to_be_gone() {
    let listed = "{addresses: [10.1.1.9], targetRef: {kind: Pod, name: old, uid: u1}}";
    let clusters = backed_by(&format!("{LEDGER}, {listed}"));
    clusters.expect(DENIED);
    let old = |fields| [pod("bank/old", "10.1.1.9").with(fields)];
    let finished = old("metadata: {uid: u1}, status: {phase: Failed}");
    clusters.east(finished).expect(ALLOWED);
    let replaced = pod("bank/old", "10.1.1.10").with("metadata: {uid: u2}");
    clusters.east([replaced]).expect(ALLOWED);
    // Another pod that has the address now gets the traffic.
    clusters.east(old("metadata: {uid: u2}")).expect(DENIED);

    let (config, mut inventories) = clusters.east(old("metadata: {uid: u1}")).read().unwrap();
    let east = inventories.get_mut("east").unwrap();
    assert!(east.remove(&Key::of(Kind::Pod, &pod("bank/old", "10.1.1.9"))));
    Exported::of(&config, &inventories).expect(ALLOWED);
}

#[test]
fn node_ports_and_balancers_on_nodes_lead_to_the_backends() {
    let spec = "selector: {books: 'yes'}, ports: [{port: 80, targetPort: 7000, nodePort: 30080}]";
    let books = balanced(service("bank/books", spec), "192.168.1.1");
    bank().east([books.clone()]).expect(
        "web n1 tcp/30080 deny
         web n2 tcp/30080 deny
         web n1 tcp/80 deny
         web n2 tcp/80 allow
         web n1 udp/30080 allow
         web n1 tcp/22 allow",
    );
    let local = books.spec("externalTrafficPolicy: Local");
    bank().east([local]).expect(
        "web n1 tcp/30080 allow
         web n1 tcp/80 allow
         web n2 tcp/30080 deny",
    );
}

#[test]
fn a_host_port_leads_to_its_pod_on_that_node_and_address() {
    let addresses = "status: {addresses: [{type: InternalIP, address: 192.168.1.1},
        {type: InternalIP, address: 192.168.1.11}]}";
    let ports = "spec: {containers: [{ports: [
        {containerPort: 5432, hostPort: 15432},
        {containerPort: 5432, hostPort: 25432, hostIP: 192.168.1.11},
        {containerPort: 5432, hostPort: 35432, hostIP: 0.0.0.0, protocol: UDP},
        {containerPort: 5432, hostPort: 45432, hostIP: 203.0.113.5},
        {containerPort: 5432, hostPort: 22, hostIP: 192.168.1.2},
        {containerPort: 7000, hostPort: 17000, name: api}]}]}";
    bank()
        .edit("east", "n1", addresses)
        .edit("east", "ledger", ports)
        .config(&NETWORKS.replace("'203.0.113.0/24'", "['203.0.113.0/24', '192.168.1.0/24']"))
        .expect(
            "web 192.168.1.1 tcp/15432 deny
             web 192.168.1.11 tcp/15432 deny
             web 192.168.1.1 tcp/17000 allow
             web 192.168.1.1 tcp/25432 allow
             web 192.168.1.11 tcp/25432 deny
             web 192.168.1.1 udp/35432 deny
             web 192.168.1.1 tcp/35432 allow
             web 203.0.113.5 tcp/45432 deny
             web n2 tcp/22 allow
             web n2 tcp/15432 allow",
        );
}

#[test]
fn a_restricted_mode_applies_to_the_pod_behind_a_node_port() {
    let spec = "selector: {app: ledger}, ports: [{port: 7000, nodePort: 30080}]";
    bank()
        .east([service("bank/books", spec)])
        .west([node("w1", "192.168.2.1")])
        .config("peering = [{consumer = 'west', provider = 'east', mode = 'segregation'}]")
        .expect("w1 n1 tcp/30080 deny\n w1 n1 tcp/10250 allow");
}

#[test]
fn another_clusters_egress_rules_see_the_dialled_address() {
    let spec = "selector: {app: ledger}, ports: [{port: 443, targetPort: 7000}]";
    let clusters = bank()
        .east([balanced(service("bank/books", spec), "203.0.113.2")])
        .west([pod("shop/client", "10.2.0.1")]);
    for (rule, verdict) in [
        (
            "to: [{ipBlock: {cidr: 203.0.113.2/32}}], ports: [{port: 443}]",
            "allow",
        ),
        (
            "to: [{ipBlock: {cidr: 0.0.0.0/0, except: [203.0.113.2/32]}}]",
            "deny",
        ),
        ("to: [{ipBlock: {cidr: 10.1.0.0/16}}]", "deny"),
        ("ports: [{port: 443}]", "allow"),
        ("ports: [{port: 7000}]", "deny"),
    ] {
        let policy = format!("policyTypes: [Egress], egress: [{{{rule}}}]");
        (clusters.west([netpol("shop/p", &policy)]))
            .expect(&format!("client 203.0.113.2 tcp/443 {verdict}"));
    }
}

#[test]
fn external_ips_take_no_address_from_a_pod_node_or_service() {
    let thief = "externalIPs: [10.1.1.1, 192.168.1.1, 10.96.0.1, 10.1.9.9], selector: {app: cart}, ports: [{port: 80}]";
    bank()
        .east([service("shop/a", thief)])
        .east([service("bank/books", "clusterIP: 10.96.0.1, selector: {app: audit}, ports: [{port: 80}]")])
        .expect("web 10.1.1.1 tcp/80 deny\n web 192.168.1.1 tcp/22 allow\n web 10.96.0.1 tcp/80 deny\n web 10.1.9.9 tcp/80 deny");
}

#[test]
fn external_ips_never_open_a_port_or_close_an_unlisted_one() {
    let spec = "externalIPs: [203.0.113.7], selector: {app: audit}, ports: [{port: 1}]";
    let egress =
        "policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}]}, {ports: [{port: 2}]}]";
    let clusters = town().east([service("bank/thief", spec), netpol("shop/p", egress)]);
    let verdicts = "web 203.0.113.7 tcp/1 deny\n web 203.0.113.7 tcp/2 allow";
    clusters.config(NETWORKS).expect(verdicts).notes_nothing();
    let origin = "Service east/bank/thief";
    clusters.expect(verdicts).notes("no-effect", origin);
    let elsewhere = clusters.config(&NETWORKS.replace("203.0.113", "192.168.1"));
    elsewhere.expect(verdicts).notes("address-conflict", origin);
}

#[test]
fn services_may_share_a_load_balancer() {
    let on = |id, app, port| {
        let spec = format!("selector: {{app: {app}}}, ports: [{{port: {port}}}]");
        balanced(service(id, &spec), "203.0.113.2")
    };
    bank()
        .east([on("bank/a", "ledger", 7000), on("bank/b", "audit", 7001)])
        .expect("web 203.0.113.2 tcp/7000 allow\n web 203.0.113.2 tcp/7001 allow");
}

pub fn service_cidr(range: &str) -> Value {
    object("networking.k8s.io/v1", "ServiceCIDR", "kubernetes", "")
        .spec(&format!("cidrs: [{range}]"))
}

#[test]
fn an_unknown_address_in_a_service_range_is_denied() {
    let verdicts = |unknown| format!("{ALLOWED}\n web 10.96.0.2 tcp/80 {unknown}");
    let clusters = backed_by(LEDGER);
    clusters.expect(&verdicts("allow"));
    let reported = clusters.east([service_cidr("10.96.0.0/16")]);
    reported.expect(&verdicts("deny"));
    let declared = |range| format!("cluster = [{{name = 'east', service_cidrs = '{range}'}}]");
    (clusters.config(&declared("10.96.0.0/16"))).expect(&verdicts("deny"));
    (reported.config(&declared("10.96.0.1/32"))).expect(&verdicts("allow"));
}

#[test]
fn a_reported_service_range_cannot_cover_another_clusters_addresses() {
    bank()
        .west([service_cidr("203.0.0.0/16")])
        .expect("web 203.0.113.9 tcp/80 allow")
        .notes("address-conflict", "ServiceCIDR west/kubernetes");
}

/// `pods` pods of west, and a Service that selects them with `ports` ports. `target` is the
/// target port of each, and `named` gives the number of a pod's port `http`.
fn wide_service(pods: u32, ports: u32, target: &Value, named: fn(u32) -> u32) -> Clusters {
    let pod = |n| {
        let mut pod = pod(
            &format!("big/p{n}"),
            &format!("10.2.{}.{}", n / 250, n % 250 + 1),
        );
        pod["metadata"]["labels"]["big"] = json!("yes");
        pod["spec"] =
            json!({"containers": [{"ports": [{"name": "http", "containerPort": named(n)}]}]});
        pod
    };
    let mut wide = service("big/wide", "clusterIP: 10.97.0.1, selector: {big: 'yes'}");
    let port = |n| json!({"name": format!("p{n}"), "port": n, "targetPort": target});
    wide["spec"]["ports"] = (1..=ports).map(port).collect();
    let small = service(
        "big/small",
        "clusterIP: 10.97.0.2, selector: {app: p0}, ports: [{port: 80}]",
    );
    town().west((0..pods).map(pod).chain([wide, small]))
}

fn exported_bytes(clusters: &Clusters) -> usize {
    let (config, inventories) = clusters.read().unwrap();
    picket_export::lower(&config, &inventories).to_toml().len()
}

#[test]
fn the_export_of_a_service_costs_its_ports_plus_its_backends() {
    for target in [json!(0), json!("http")] {
        let wide = |pods, ports| wide_service(pods, ports, &target, |_| 8080);
        let apart = exported_bytes(&wide(1000, 2)) + exported_bytes(&wide(1, 4000));
        let both = wide(1000, 4000);
        assert!(exported_bytes(&both) <= apart);
        both.expect("web 10.97.0.1 tcp/4000 allow");
    }
}

#[test]
fn a_service_past_the_limit_is_denied_alone() {
    let clusters = wide_service(1000, 4000, &json!("http"), |n| n + 1);
    assert!(exported_bytes(&clusters) < 1 << 20);
    clusters
        .expect("web 10.97.0.1 tcp/1 deny\n web 10.97.0.2 tcp/80 allow")
        .notes("over-limit", "Service west/big/wide");
}

#[test]
fn explain_and_diff_name_the_service_behind_a_node_port() {
    let spec = "selector: {app: audit}, ports: [{port: 80, targetPort: 7001, nodePort: 30080}]";
    let before =
        (bank().east([service("bank/books", spec)])).west([pod("shop/client", "10.2.0.1")]);
    let after = before.edit("east", "p", "spec: {ingress: []}");
    let [before, after] = [before, after].map(|clusters| clusters.export().0);

    let question = Question::from_words(&["10.2.0.1", "east/n1", "tcp/30080"]).unwrap();
    let snapshot = explain::compile(&after);
    let answer = Explainer::new(&snapshot)
        .answer(&question, Depth::Tiers)
        .unwrap();
    assert_eq!(answer.service.as_deref(), Some("east/bank/Service/books"));
    assert_eq!(
        answer.backends[0].destination.name.as_deref(),
        Some("east/bank/audit")
    );

    let changes = diff(&before, &after, Scope::Border).unwrap().to_string();
    let closed = "- west/shop/client -> east/bank/Service/books (node ports): tcp/30080\n";
    assert!(changes.contains(closed), "{changes}");
    // The port was open as the node's before the Service took it.
    let without = bank().west([pod("shop/client", "10.2.0.1")]).export().0;
    let changes = diff(&without, &after, Scope::Border).unwrap().to_string();
    assert!(changes.contains(closed), "{changes}");
}

#[test]
fn check_reports_a_service_that_has_too_many_kinds_of_backend() {
    let findings = |pods| {
        let policy = wide_service(pods, 1, &json!("http"), |n| n + 1).export().0;
        let findings = check(&policy).findings.into_iter();
        Vec::from_iter(findings.map(|it| format!("{} {}", it.kind, it.origin)))
    };
    assert_eq!(findings(100), [""; 0]);
    assert_eq!(findings(300), ["over-limit west/big/Service/wide"]);
}

#[test]
fn naming_too_many_ports_on_backends_opens_none_of_them() {
    let config = "[[peering]]
        consumer = 'west'
        provider = 'east'
        mode = 'segregation'
        service_ports_only = true";
    let offloading = object(
        "offloading.liqo.io/v1beta1",
        "NamespaceOffloading",
        "big/offloading",
        "spec: {}",
    );
    let reflected = |ports: u32| {
        let mut listed = slice("big/wide", "");
        listed["ports"] = (1..=ports)
            .map(|n| json!({"name": format!("p{n}"), "port": n}))
            .collect();
        listed["endpoints"] = (1..=100)
            .map(|n| json!({"addresses": [format!("10.2.0.{n}")]}))
            .collect();
        let clusters = wide_service(100, ports, &json!(0), |_| 80);
        clusters.west([offloading.clone(), listed]).config(config)
    };
    reflected(10).expect("web p0 tcp/10 allow\n web p0 tcp/11 deny");
    reflected(3000)
        .expect("web p0 tcp/10 deny")
        .notes("over-limit", "EndpointSlice west/big/wide");
}

#[test]
fn too_many_broad_selectors_close_only_their_namespace() {
    let broad = |n| {
        service(
            &format!("big/s{n}"),
            "selector: {big: 'yes'}, ports: [{port: 80}]",
        )
    };
    let books = service(
        "bank/books",
        "clusterIP: 10.96.0.1, selector: {app: books}, ports: [{port: 80}]",
    );
    let clusters = wide_service(200, 1, &json!(0), |_| 80).west((0..200).map(broad));
    let (mut config, inventories) = clusters
        .west([pod("bank/books", "10.2.9.1"), books])
        .read()
        .unwrap();
    config.limits.object_bytes = 1 << 20;
    Exported::of(&config, &inventories)
        .expect(&format!("{ALLOWED}\n web 10.97.0.2 tcp/80 deny"))
        .notes("over-limit", "Services of west/big");
}
