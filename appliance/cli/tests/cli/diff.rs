use serde_json::json;

use crate::support::{Folder, Run, SHOP, distinct_workloads};

fn diff(old: &str, new: &str, options: &str) -> Run {
    Folder::with(&[("old", old), ("new", new)]).run(&format!("diff old new{options}"))
}

const WEB: &str = r#"{ labels = { app = "web" } }"#;

#[test]
fn replaced_renumbered_and_added_replicas_are_no_difference() {
    let replica = "[[endpoint]]\ncluster = 'east'\nnamespace = 'shop'\nname = 'web-2'\n\
                   workload = 'Deployment/web'\naddresses = '10.1.7.7'\nlabels = { app = 'web' }";
    let new = SHOP
        .replace("web-0", "web-1")
        .replace("10.2.0.20", "10.2.9.9")
        + replica;
    diff(SHOP, &new, "")
        .exits(0)
        .prints("No path opens or closes.");
}

#[test]
fn a_pod_of_no_workload_is_known_again_by_its_labels() {
    let old = SHOP.replace("workload = \"Deployment/web\"", "");
    diff(&old, &old.replace("web-0", "web-1"), "").exits(0);
}

#[test]
fn a_named_port_that_moves_closes_one_port_and_opens_another() {
    let run = diff(SHOP, &SHOP.replace("tcp/8443", "tcp/9443"), "").exits(1);
    let expected = "\
+ east/shop/Deployment/web -> west/bank/StatefulSet/ledger: tcp/9443
    now allowed by NetworkPolicy west/bank/ledger, rule ingress[0]
- east/shop/Deployment/web -> west/bank/StatefulSet/ledger: tcp/8443
    now denied by the isolation of NetworkPolicy west/bank/ledger
- east/shop/Deployment/web -> west/bank/Service/books: tcp/443
    now denied by the isolation of NetworkPolicy west/bank/ledger

1 opened, 2 closed
";
    assert_eq!(run.out, expected);
}

#[test]
fn one_address_in_a_wide_range_is_found() {
    let from = |selector: &str| SHOP.replace(WEB, selector);
    let (old, new) = (
        from("'172.16.0.0/12'"),
        from("{ cidr = '172.16.0.0/12', except = '172.20.1.7' }"),
    );
    let change = &diff(&old, &new, " --json").exits(1).json()["changes"][0];
    assert_eq!(change["change"], "closed");
    assert_eq!(change["source"]["addresses"], json!(["172.20.1.7"]));
    assert_eq!(change["ports"], json!(["tcp/8443"]));
    assert_eq!(change["families"], json!(["ipv4"]));
}

#[test]
fn says_when_one_family_alone_changes() {
    diff(SHOP, &SHOP.replace(WEB, "'10.1.0.5'"), "").prints("ledger: tcp/8443 (IPv6 only)");
}

#[test]
fn other_protocols_are_compared() {
    diff(SHOP, &SHOP.replace("tcp/api", "any"), "").prints("ledger: any except tcp/8443");
}

#[test]
fn members_that_trade_places_are_a_difference() {
    let second =
        "[[endpoint]]\nkind = 'node'\ncluster = 'east'\nname = 'spare'\naddresses = '192.168.1.2'";
    let from = |name| SHOP.replace(WEB, &format!("{{ kind = 'node', name = '{name}' }}")) + second;
    diff(&from("worker"), &from("spare"), "")
        .prints("+ east (nodes) -> west/bank/StatefulSet/ledger: tcp/8443 (some pods)")
        .prints("- east (nodes) -> west/bank/StatefulSet/ledger: tcp/8443 (some pods)");
}

#[test]
fn a_new_workload_opens_its_paths() {
    diff(
        SHOP,
        &SHOP.replace("Deployment/web", "Deployment/front"),
        "",
    )
    .prints("+ east/shop/Deployment/front (new) -> west/bank/StatefulSet/ledger: tcp/8443")
    .prints("- east/shop/Deployment/web (gone) -> west/bank/StatefulSet/ledger: tcp/8443");
}

#[test]
fn paths_inside_a_cluster_can_be_left_out() {
    let new = SHOP.replace(WEB, &format!("[{WEB}, {{ name = 'cart' }}]"));
    diff(SHOP, &new, "").exits(1).prints("(inside one cluster)");
    diff(SHOP, &new, " --border-only").exits(0);
}

#[test]
fn a_very_long_list_is_cut_and_the_rest_counted() {
    let old = distinct_workloads(330);
    let run = diff(&old, &format!("{old}[[rule]]\naction = 'allow'"), "").exits(1);
    run.prints("more changes that are not listed");
}

#[test]
fn too_many_distinct_workloads_are_refused() {
    let policy = distinct_workloads(16_000);
    diff(&policy, &policy, "")
        .exits(2)
        .warns("the limit is 250000000");
}

#[test]
fn a_rule_for_connections_from_a_services_address_is_compared_and_is_in_use() {
    let rule = "[[rule]]\nname = 'balancer'\nstage = 'east egress'\ntier = 'admin'\naction = 'deny'\n\
                from = '10.96.0.10'\nto = { name = 'batch' }\nports = 'tcp/7'";
    let folder = Folder::with(&[("old.toml", SHOP), ("new.toml", &format!("{SHOP}\n{rule}"))]);
    (folder.run("diff old.toml new.toml").exits(1))
        .prints("- west [10.96.0.10] -> east/shop/batch: tcp/7")
        .prints("0 opened, 1 closed");
    let check = folder.run("check --policy new.toml --all");
    assert!(!check.out.contains("balancer"), "{}", check.out);
}
