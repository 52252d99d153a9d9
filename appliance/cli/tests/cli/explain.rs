use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Folder, Run, SHOP};

const BATCH: &str = "explain --policy p.toml --batch --json";

const OVERLAPPING: &str = r#"
version = 1
cluster = [{ name = "east", pod_cidrs = "10.0.0.0/16" }, { name = "west", pod_cidrs = "10.0.0.0/16" }]
remap = [{ cluster = "west", real = "10.0.0.0/16", seen_by = "east", seen = "10.71.0.0/16" }]
endpoint = [
  { cluster = "east", namespace = "a", name = "client", addresses = "10.0.0.5" },
  { cluster = "west", namespace = "b", name = "server", addresses = "10.0.0.5" },
]
rule = [{ action = "allow", from = { cluster = "east" }, to = { cluster = "west" } }]
"#;

fn explain(policy: &str, question: &str) -> Run {
    Folder::with(&[("p.toml", policy)]).run(&format!("explain --policy p.toml {question}"))
}

#[test]
fn walks_every_tier_on_both_sides() {
    let run = explain(
        SHOP,
        "east/shop/web-0 west/bank/ledger-0 tcp/8443 --verbose",
    )
    .exits(0);
    let expected = "\
ALLOW: tcp/8443 is allowed by NetworkPolicy west/bank/ledger, rule ingress[0]
  from  east/shop/web-0 (pod, 10.1.0.5)
  to    west/bank/ledger-0 (pod, 10.2.0.20)

east egress: allow
  admin       no rule matches
  network     no rule matches
  by default  allowed

west ingress: allow
  admin     passed on by AdminNetworkPolicy west/guard, rule delegate
  network   allowed by NetworkPolicy west/bank/ledger, rule ingress[0]
  baseline  not reached
";
    assert_eq!(run.out, expected);
}

#[test]
fn a_denial_leads_with_its_rule_and_names_the_nearest_miss() {
    let expected = "\
DENY: tcp/22 is denied by the isolation of NetworkPolicy west/bank/ledger
  from  east/shop/web-0 (pod, 10.1.0.5)
  to    west/bank/ledger-0 (pod, 10.2.0.20)

Nearest miss: NetworkPolicy west/bank/ledger, rule ingress[0] allows this peer, but only on tcp/8443.
";
    assert_eq!(explain(SHOP, "10.1.0.5 10.2.0.20 tcp/22").out, expected);
    let question = "10.1.0.6 10.2.0.20 tcp/8443";
    explain(SHOP, question).prints("allows this port, but only from pods with app=web.");
    let answer = explain(SHOP, &format!("{question} --json")).json();
    assert_eq!(answer["near_misses"][0]["differs_in"], "source");
    assert!(
        !explain(SHOP, "10.1.0.6 10.2.0.20 tcp/22")
            .out
            .contains("Nearest")
    );

    let guarded = SHOP.replace(r#"action = "pass""#, r#"action = "deny""#);
    explain(&guarded, "10.1.0.5 10.2.0.20 tcp/8443").prints("this connection, but is not reached");
    assert!(
        !explain(&guarded, "10.1.0.5 10.2.0.20 tcp/22")
            .out
            .contains("Nearest")
    );
    let hostile = SHOP.replace(
        r#"from = { labels = { app = "web" } }"#,
        r#"from = { name = "\u001b[2J" }"#,
    );
    explain(&hostile, question).prints("only from pods named \\u{1b}[2J.");
}

#[test]
fn a_denied_node_may_be_a_masqueraded_pod() {
    let policy = SHOP.replace(r#"name = "web-0""#, "name = 'web-0'\nnode = 'worker'");
    explain(&policy, "192.168.1.1 10.2.0.20 tcp/8443")
        .prints("a pod that the node has masqueraded")
        .prints("east/shop/web-0 runs there and would be allowed");
    for question in ["192.168.1.1 10.2.0.30 tcp/1", "10.1.0.6 10.2.0.20 tcp/1"] {
        assert!(!explain(&policy, question).out.contains("masquerade"));
    }
}

#[test]
fn a_source_is_never_a_service() {
    let service = "[[service]]\ncluster = 'east'\nnamespace = 'shop'\nname = 'web'\n\
                   addresses = '10.95.0.1'\nports = { port = 'tcp/80', backends = '10.1.0.5:8080' }";
    let policy = format!("{SHOP}\n{service}");
    let answer = explain(&policy, "east/shop/web west/bank/ledger tcp/8443 --json").json();
    assert_eq!(answer["source"]["name"], "east/shop/web-0");
    assert_eq!(answer["verdict"], "allow");
    explain(&policy, "east/shop/Service/web west/bank/ledger tcp/8443")
        .exits(2)
        .warns("did you mean `east/shop/Deployment/web`?");
    for (port, kind) in [(80, "service"), (8080, "pod")] {
        let question = format!("west/bank/ledger east/shop/web tcp/{port} --json");
        assert_eq!(
            explain(&policy, &question).json()["destination"]["kind"],
            kind
        );
    }
    let expected = "east/shop/web west/bank/ledger tcp/8443 allow";
    let folder = Folder::with(&[("p.toml", &policy), ("expected", expected)]);
    folder.run("test --policy p.toml expected").exits(0);
}

#[test]
fn services_in_manifests_without_an_address_can_be_asked_about() {
    let manifests = |port: u16| {
        let service = |name: &str, ip: &str| {
            format!(
                "---\n{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{{ip}\
                 selector: {{app: db}}, ports: [{{port: 80, targetPort: 8080}}]}}}}\n"
            )
        };
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: db}}, \
             spec: {{template: {{metadata: {{labels: {{app: db}}}}, spec: {{}}}}}}}}\n---\n\
             {{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: p}}, \
             spec: {{podSelector: {{}}, ingress: [{{ports: [{{port: {port}}}]}}]}}}}\n{}{}",
            service("db", ""),
            service("peers", "clusterIP: None, ")
        )
    };
    let folder = Folder::with(&[("old.yaml", &manifests(8080)), ("new.yaml", &manifests(9))]);
    for (version, verdict) in [("old", "allow"), ("new", "deny")] {
        (folder.run(&format!("export west={version}.yaml --out {version}"))).exits(0);
        let ask = |rest| {
            let question = format!("explain --policy {version} --json 8.8.8.8 west/default/{rest}");
            folder.run(&question).exits(0).json()
        };
        for answer in ["db tcp/80", "Service/db tcp/80", "peers tcp/80"].map(ask) {
            assert_eq!(answer["verdict"], verdict, "{answer}");
            assert_eq!(answer["backends"][0]["port"], "tcp/8080");
        }
        assert_eq!(ask("peers tcp/81")["reason"], "no-backends");
    }
    folder
        .run("diff old new")
        .exits(1)
        .prints("-> west/default/Service/db: tcp/80");
}

#[test]
fn a_denial_is_an_answer() {
    let run = explain(SHOP, "10.1.0.6 10.2.0.20 tcp/8443 --json").exits(0);
    let answer = run.json();
    assert_eq!(answer["verdict"], "deny");
    assert_eq!(answer["rule"]["kind"], "isolation");
    assert_eq!(answer["source"]["name"], "east/shop/batch");
    assert_eq!(answer["crosses_border"], true);
}

#[test]
fn takes_every_kind_of_name() {
    for (name, address) in [
        ("east/shop/cart", "10.2.0.30"),
        ("west/shop-east/cart", "10.2.0.30"),
        ("east/worker", "192.168.1.1"),
        ("east/system/agent", "192.168.1.1"),
        ("west/bank/books", "10.96.0.10"),
        ("west/bank/Service/books", "10.96.0.10"),
        ("west/bank/ledger", "10.2.0.20"),
        ("west/bank/StatefulSet/ledger", "10.2.0.20"),
        ("[fd00:2::20]", "fd00:2::20"),
    ] {
        let run = explain(SHOP, &format!("east/shop/web-0 {name} tcp/1 --json")).exits(0);
        assert_eq!(run.json()["destination"]["address"], address, "{name}");
    }
}

#[test]
fn a_service_is_explained_by_its_backends() {
    explain(SHOP, "east/shop/web-0 west/bank/books tcp/443")
        .prints("  ends  at west/bank/ledger-0 (pod, 10.2.0.20) on tcp/8443\n");
    explain(SHOP, "east/shop/web-0 west/bank/books tcp/443 -v")
        .prints("west/bank/ledger-0 (pod, 10.2.0.20) tcp/8443: allowed by NetworkPolicy");
    explain(SHOP, "east/shop/web-0 west/bank/books tcp/80")
        .prints("has no backend")
        .prints("no port tcp/80, only tcp/443");
}

#[test]
fn says_what_would_not_cross_the_border() {
    explain(SHOP, "east/shop/cart west/bank/ledger-0 tcp/1").prints("would not cross the border");
    explain(SHOP, "10.2.0.20 west/bank/ledger-0 tcp/1").prints("can always reach itself");
}

#[test]
fn says_when_the_families_differ() {
    let by_address = SHOP.replace(r#"{ labels = { app = "web" } }"#, r#""10.1.0.0/16""#);
    explain(&by_address, "east/shop/web-0 west/bank/ledger-0 tcp/8443")
        .prints("ALLOW")
        .prints("over IPv6 it is denied by the isolation");
    explain(SHOP, "east/shop/batch fd00:2::20 tcp/1").prints("no address family in common");
    explain(SHOP, "10.1.0.6 fd00:2::20 tcp/1").exits(2);
}

#[test]
fn a_shared_address_is_read_in_the_view_that_the_other_end_implies() {
    let answer = explain(OVERLAPPING, "10.0.0.5 10.71.0.5 tcp/1 --json").json();
    assert_eq!(answer["source"]["name"], "east/a/client");
    assert_eq!(answer["verdict"], "allow");
    explain(OVERLAPPING, "10.0.0.5 10.0.0.5 tcp/1").prints("Write CLUSTER/10.0.0.5");
    explain(OVERLAPPING, "east/10.0.0.5 west/10.0.0.5 tcp/1").prints("ALLOW");
}

#[test]
fn a_misspelt_name_gets_a_suggestion() {
    for name in ["esat/shop/web-0", "east/shpo/web-0", "east/shop/wbe-0"] {
        explain(SHOP, &format!("{name} 10.2.0.20 tcp/1"))
            .exits(2)
            .warns("did you mean `east/shop/web-0`?");
    }
}

#[test]
fn says_that_pods_are_stand_ins() {
    let policy = SHOP.replace("name = \"web-0\"", "name = \"web-0\"\nstand_in = true");
    let run = explain(&policy, "east/shop/web 10.2.0.20 tcp/8443 --json").warns("stand-in pods");
    assert_eq!(run.json()["stand_ins"], true);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let policy = SHOP.replace("ingress[0]", "\\u001b[2J");
    explain(&policy, "10.1.0.5 10.2.0.20 tcp/8443").prints("\\u{1b}[2J");
}

#[test]
fn a_batch_is_read_as_people_save_it() {
    let input =
        "\u{feff}10.1.0.5\t10.2.0.20  TCP/8443\r\n\r\n# closed\n10.1.0.6 10.2.0.20 tcp/8443";
    let run = Folder::with(&[("p.toml", SHOP)])
        .feed(BATCH, input)
        .exits(0);
    let answers = run.json_lines();
    let verdicts: Vec<_> = answers.iter().map(|answer| &answer["verdict"]).collect();
    assert_eq!(verdicts, ["allow", "deny"]);
}

#[test]
fn a_bad_line_keeps_the_answers_in_step() {
    let input = b"nonsense \xff\n10.1.0.5 10.2.0.20 443\n10.1.0.5 10.2.0.20 tcp/8443\n";
    let folder = Folder::with(&[("p.toml", SHOP)]);
    let answers = folder.feed(BATCH, input).exits(2).json_lines();
    assert_eq!(answers.len(), 3);
    assert_eq!(answers[1]["line"], 2);
    assert_eq!(answers[2]["verdict"], "allow");
    folder.feed(BATCH, [b'x'; 9000]).exits(2).warns("the limit");
}

#[test]
fn a_batch_answers_before_its_input_ends() {
    let folder = Folder::with(&[("p.toml", SHOP)]);
    let mut command = folder.command(BATCH);
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut questions = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (port, verdict) in [(8443, "allow"), (22, "deny")] {
        writeln!(questions, "10.1.0.5 10.2.0.20 tcp/{port}").unwrap();
        let answer = answers.next().unwrap().unwrap();
        assert!(answer.starts_with(&format!("{{\"verdict\":\"{verdict}\"")));
    }
    drop(questions);
    assert!(child.wait().unwrap().success());
}
