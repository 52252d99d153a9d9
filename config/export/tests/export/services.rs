use crate::support::*;

/// Only the port named `api` is open in `bank`, and it is another number on each pod.
fn bank() -> Clusters {
    town()
        .edit("east", "ledger", "metadata: {labels: {books: 'yes'}}")
        .edit("east", "audit", "metadata: {labels: {books: 'yes'}}")
        .east([netpol("bank/p", "ingress: [{ports: [{port: api}]}]")])
}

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
    for address in ["10.96.0.1", "203.0.113.1", "203.0.113.2"] {
        bank().east([books.clone()]).expect(&format!(
            "web {address} tcp/80 allow\n web {address} tcp/7000 deny\n web {address} tcp/81 deny\n web {address} icmp deny"
        ));
    }
}

#[test]
fn slices_say_who_the_backends_are_ready_or_not() {
    let empty = bank().east([service(
        "bank/books",
        "clusterIP: 10.96.0.1, ports: [{port: 80}]",
    )]);
    empty.expect("web 10.96.0.1 tcp/80 deny");
    let ledger = "{addresses: [10.1.1.1], conditions: {ready: false}}";
    let backed = |endpoints: &str| {
        empty.east([slice(
            "bank/books",
            &format!("ports: [{{port: 7000}}], endpoints: [{endpoints}]"),
        )])
    };
    backed(ledger).expect("web 10.96.0.1 tcp/80 allow");
    backed(&format!("{ledger}, {{addresses: [10.1.1.2]}}")).expect("web 10.96.0.1 tcp/80 deny");
    let subsets = "subsets: [{addresses: [{ip: 10.1.1.1}], ports: [{port: 7000}]}]";
    empty
        .east([object("v1", "Endpoints", "bank/books", subsets)])
        .expect("web 10.96.0.1 tcp/80 allow");
}

#[test]
fn external_ips_take_no_address_from_a_pod_node_or_service() {
    let thief = "externalIPs: [10.1.1.1, 192.168.1.1, 10.96.0.1, 10.1.9.9], selector: {app: cart}, ports: [{port: 80}]";
    bank()
        .east([node("n1", "192.168.1.1"), service("shop/a", thief)])
        .east([service("bank/books", "clusterIP: 10.96.0.1, selector: {app: audit}, ports: [{port: 80}]")])
        .config("cluster = [{name = 'east', pod_cidrs = ['10.1.0.0/16']}]")
        .expect("web 10.1.1.1 tcp/80 deny\n web 192.168.1.1 tcp/22 allow\n web 10.96.0.1 tcp/80 deny\n web 10.1.9.9 tcp/80 deny");
}

#[test]
fn services_may_share_a_load_balancer() {
    let on = |id, app, port| {
        service(
            id,
            &format!("selector: {{app: {app}}}, ports: [{{port: {port}}}]"),
        )
        .with("status: {loadBalancer: {ingress: [{ip: 203.0.113.2}]}}")
    };
    bank()
        .east([on("bank/a", "ledger", 7000), on("bank/b", "audit", 7001)])
        .expect("web 203.0.113.2 tcp/7000 allow\n web 203.0.113.2 tcp/7001 allow");
}

#[test]
fn external_ips_count_only_within_the_declared_networks() {
    let spec = "externalIPs: [203.0.113.7], selector: {app: audit}, ports: [{port: 1}]";
    let pods_only = "policyTypes: [Egress], egress: [{to: [{namespaceSelector: {}}]}]";
    let clusters = town().east([service("bank/thief", spec), netpol("shop/p", pods_only)]);
    let within = |range| {
        clusters.config(&format!(
            "[[cluster]]\nname = 'east'\nnetworks = ['{range}']"
        ))
    };
    within("203.0.113.0/24").expect("web 203.0.113.7 tcp/1 allow");
    within("192.168.1.0/24")
        .expect("web 203.0.113.7 tcp/1 deny")
        .notes("address-conflict", "Service east/bank/thief");
}
