//! Suggestions are exported as a user would, and judged by the compiled policy.

use std::sync::Arc;

use picket_engine::Uptake::{Answered, Unanswered, Used};
use picket_export::{Config, Source};
use picket_model::{BorderFile, Policy};
use picket_policy::{Compiler, Sides, Snapshot};
use serde_json::json;

use super::inventory::Inventory;
use super::{Form, Options, Suggestion, suggest};
use crate::report::Item;
use crate::row::Outcome::{Allowed, Audited, Denied};
use crate::row::Row;
use crate::testing::{party, row};

const WEB: &str = "east/shop/Deployment/web";
const CANARY: &str = "east/shop/Deployment/canary";
const LAB: &str = "east/lab/Deployment/lab";
const API: &str = "west/bank/Deployment/api";
const SERVICE: &str = "west/bank/Service/api";
const DB: &str = "west/bank/Deployment/db";
const REPORT: &str = "east/shop/CronJob/report";

fn pod(workload: &str, address: &str, labels: serde_json::Value) -> String {
    let party = party(workload);
    let (kind, name) = party.name.split_once('/').unwrap();
    let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true });
    let metadata = json!({
        "name": format!("{name}-0"), "namespace": party.namespace, "labels": labels,
        "ownerReferences": [owner],
    });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": { "podIP": address } });
    format!("---\n{pod}\n")
}

/// The two clusters. `extra` is more manifests for each.
fn export(border: Option<&str>, extra: [&str; 2]) -> Arc<Snapshot> {
    let east = pod(
        WEB,
        "10.1.0.1",
        json!({ "app": "web", "pod-template-hash": "a" }),
    ) + &pod(CANARY, "10.1.0.2", json!({ "app": "web", "track": "on" }))
        + &pod(LAB, "10.1.0.3", json!({ "app": "lab" }))
        + extra[0];
    let west = pod(API, "10.2.0.1", json!({ "app": "api" }))
        + &pod(DB, "10.2.0.2", json!({ "app": "db" }))
        + "---\napiVersion: v1\nkind: Service\nmetadata: {name: api, namespace: bank}\n\
           spec: {clusterIP: 10.96.0.1, selector: {app: api}, ports: [{port: 443, targetPort: 8443}]}\n"
        + extra[1];
    let mut config = Config::parse("clusters.toml".as_ref(), "").unwrap();
    config.border_rules = border.map(|it| BorderFile::parse("border.toml".as_ref(), it).unwrap());
    let sources = [("east", &east), ("west", &west)]
        .map(|(name, text)| (name.into(), Source::Text { name, text }));
    let policy = Policy::from_document(picket_export::export(&config, &sources).unwrap()).unwrap();
    Compiler::new(Sides::new([["east"], ["west"]]))
        .compile(&policy)
        .unwrap()
}

fn ask(rows: &[Row], snapshot: &Snapshot, form: Form, cluster: Option<&str>) -> Suggestion {
    let options = Options {
        form,
        cluster: cluster.map(Into::into),
        include_audited: false,
    };
    let traffic = rows
        .iter()
        .map(|row| Item::Row(row.clone().into()))
        .collect();
    suggest(&traffic, snapshot, &options).unwrap()
}

#[track_caller]
fn expect(snapshot: &Snapshot, verdicts: &[(&str, &str, &str, bool)]) {
    let inventory = Inventory::of(snapshot);
    for &(from, to, port, is_open) in verdicts {
        let it = inventory.connections([&party(from), &party(to)], port.parse().unwrap())[0];
        let decision = snapshot.judge(&it.source, &it.destination, it.port, |_| {});
        assert_eq!(decision.opens(), is_open, "{from} to {to} on {port}");
    }
}

fn seen() -> Vec<Row> {
    let mut job = row(REPORT, DB, "tcp/5432");
    job.context.labels[0] = [("app", "report".into()), ("job-name", "report-1".into())]
        .into_iter()
        .collect();
    let mut rows = vec![
        job,
        row(WEB, SERVICE, "tcp/443"),
        row(WEB, DB, "tcp/5432"),
        row(WEB, DB, "tcp/50051"),
        row(WEB, DB, "udp/8125").with(Allowed, Unanswered),
        row(WEB, DB, "tcp/81").with(Allowed, Unanswered),
        row(WEB, DB, "tcp/82").with(Denied, Unanswered),
        row(DB, WEB, "udp/41234").with(Allowed, Unanswered),
        row(LAB, DB, "tcp/22").with(Allowed, Answered),
        row(LAB, API, "tcp/9000"),
    ];
    let on = |from, to, port| row(from, to, &format!("tcp/{port}"));
    rows.extend((100..120).map(|port| on(LAB, DB, port).with(Allowed, Unanswered)));
    rows.extend((40_000..40_005).map(|port| on(WEB, API, port).with(Allowed, Used)));
    rows
}

const LEAST_PRIVILEGE: [(&str, &str, &str, bool); 16] = [
    (WEB, SERVICE, "tcp/443", true),
    (WEB, DB, "tcp/5432", true),
    (WEB, DB, "tcp/50051", true),
    (WEB, DB, "udp/8125", true),
    (LAB, API, "tcp/9000", true),
    (REPORT, DB, "tcp/5432", true),
    (WEB, CANARY, "tcp/1", true),
    (API, DB, "tcp/1", true),
    (CANARY, DB, "tcp/5432", false),
    (WEB, DB, "tcp/81", false),
    (WEB, DB, "tcp/82", false),
    (DB, WEB, "udp/41234", false),
    (LAB, DB, "tcp/22", false),
    (LAB, DB, "tcp/100", false),
    (LAB, SERVICE, "tcp/443", false),
    (WEB, API, "tcp/40000", false),
];

#[test]
fn both_forms_keep_what_was_used_and_close_the_rest() {
    let (before, rows) = (export(None, ["", ""]), seen());
    let next_run = pod(
        REPORT,
        "10.1.0.9",
        json!({ "app": "report", "job-name": "report-2" }),
    );

    let border = ask(&rows, &before, Form::Border, None).text;
    expect(&export(Some(&border), [&next_run, ""]), &LEAST_PRIVILEGE);
    assert!(
        border.contains("on 21 ports: a scan") && !border.contains("10."),
        "{border}"
    );

    let [east, west] =
        ["east", "west"].map(|it| ask(&rows, &before, Form::NetworkPolicy, Some(it)).text);
    expect(
        &export(None, [&(next_run + &east), &west]),
        &LEAST_PRIVILEGE,
    );
    assert!(
        !west.contains("10.") && !west.contains("pod-template-hash"),
        "{west}"
    );
}

#[test]
fn sources_that_need_the_same_share_a_rule() {
    let pairs = [WEB, CANARY]
        .into_iter()
        .flat_map(|from| [API, DB].map(|to| (from, to)));
    let rows = pairs.flat_map(|(from, to)| ["tcp/1", "tcp/2"].map(|port| row(from, to, port)));
    let text = ask(
        &Vec::from_iter(rows),
        &export(None, ["", ""]),
        Form::Border,
        None,
    )
    .text;
    assert_eq!(text.matches("[[rule]]").count(), 1, "{text}");
}

const BORDER: &str = r#"default = "deny"
[[rule]]
name = "admin"
action = "allow"
from = { workload = "east/shop/Deployment/web" }
ports = ["tcp/22", "tcp/23"]
expires = 2999-01-01T00:00:00Z
[[rule]]
name = "no ssh"
action = "reject"
from = { cluster = "east", except = { workload = "east/shop/Deployment/canary" } }
to = [{ service = "west/bank/api" }, { labels = { "a.b/c" = { exists = false } } }]
ports = "tcp/22"
[[rule]]
action = "deny"
ports = "tcp/5432"
audit = true
[[rule]]
name = "metered"
action = "allow"
ports = "tcp/1-6000"
limit = { flows = 5 }
[[rule]]
name = "idle"
action = "allow"
ports = "udp/53"
"#;

#[test]
fn the_border_keeps_its_denials_limits_and_expiry_and_opens_nothing() {
    let before = export(Some(BORDER), ["", ""]);
    let rows = [
        row(WEB, DB, "tcp/22"),
        row(LAB, DB, "tcp/22"),
        row(LAB, API, "tcp/22").with(Audited, Used),
        row(LAB, DB, "tcp/5432"),
        row(LAB, DB, "tcp/7000").with(Audited, Used),
        row(REPORT, DB, "tcp/7001"),
    ];
    let suggestion = ask(&rows, &before, Form::Border, None);
    let after = export(Some(&suggestion.text), ["", ""]);
    let (yes, no) = (true, false);
    let verdicts = [
        (WEB, "tcp/22", yes),
        (LAB, "tcp/22", no),
        (LAB, "tcp/5432", yes),
        (LAB, "tcp/7000", no),
        (WEB, "tcp/23", no),
    ];
    expect(
        &after,
        &verdicts.map(|(from, port, is_open)| (from, DB, port, is_open)),
    );
    let [old, new] = [&before, &after].map(|it| {
        Vec::from_iter(
            it.unresolved_policy()
                .rules()
                .filter(|it| it.tier != "inside")
                .cloned(),
        )
    });
    assert_eq!(new.len(), 4, "{suggestion}");
    assert_eq!((new[0].expires(), &new[1]), (old[0].expires(), &old[1]));
    assert!(new[2].is_audited() && new[3].limit() == old[3].limit());
    assert_eq!(suggestion.left_out.len(), 4, "{suggestion}");
    let unused = suggestion
        .text
        .lines()
        .filter(|it| it.starts_with("#   border.toml"));
    let expected = [
        "#   border.toml, rule admin, on tcp/23",
        "#   border.toml, rule idle",
    ];
    assert_eq!(Vec::from_iter(unused), expected);

    let options = Options {
        form: Form::Border,
        cluster: None,
        include_audited: true,
    };
    let traffic = rows.map(|row| Item::Row(row.into())).into_iter().collect();
    let wider = export(
        Some(&suggest(&traffic, &before, &options).unwrap().text),
        ["", ""],
    );
    expect(
        &wider,
        &[(LAB, DB, "tcp/7000", true), (LAB, API, "tcp/22", false)],
    );
}

#[test]
fn audits_and_rules_on_requests_stay_and_their_connections_still_open() {
    let audit = "default = 'allow'\n[[rule]]\naction = 'deny'\nports = 'tcp/22'\naudit = true\n";
    let rule = |action| format!("[[rule]]\naction = '{action}'\nports = 'tcp/80'\n");
    let requests = "requests.path = '/a'\n";
    for rules in [
        rule("deny") + requests,
        rule("deny") + requests + &rule("allow"),
        rule("allow") + requests + &rule("deny"),
    ] {
        let before = export(Some(&(audit.to_owned() + &rules)), ["", ""]);
        let mut denied = row(CANARY, DB, "tcp/80").with(Audited, Unanswered);
        denied.key.reason = Some("request_denied".into());
        let rows = [row(WEB, DB, "tcp/22"), row(WEB, DB, "tcp/80"), denied];
        let suggestion = ask(&rows, &before, Form::Border, None);
        assert!(suggestion.left_out.is_empty(), "{suggestion}");
        let after = export(Some(&suggestion.text), ["", ""]);
        expect(
            &after,
            &[(WEB, DB, "tcp/22", true), (LAB, DB, "tcp/22", false)],
        );
        let ends = [&party(WEB), &party(DB)];
        let it = Inventory::of(&after).connections(ends, "tcp/80".parse().unwrap())[0];
        let decision = after.judge(&it.source, &it.destination, it.port, |_| {});
        assert!(decision.is_inspected(), "{suggestion}");
    }
}

#[test]
fn only_a_grant_that_could_cross_is_called_unused() {
    let policy = "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n\
        metadata: {name: api, namespace: bank}\nspec: {podSelector: {matchLabels: {app: api}}, ingress: [\
        {from: [{podSelector: {matchLabels: {app: db}}}], ports: [{port: 1}]}, \
        {ports: [{port: 8443}]}, {ports: [{port: 22}]}]}\n";
    let (before, rows) = (export(None, ["", policy]), [row(WEB, SERVICE, "tcp/443")]);
    let suggestion = ask(&rows, &before, Form::NetworkPolicy, Some("west"));
    let unused = Vec::from_iter(suggestion.unused.iter().map(|it| it.rule.to_string()));
    assert_eq!(unused, ["NetworkPolicy west/bank/api, rule ingress[2]"]);
    // Inside the cluster, the isolated pod stays isolated and the other stays open.
    let after = export(None, ["", &(policy.to_owned() + &suggestion.text)]);
    expect(
        &after,
        &[
            (DB, API, "tcp/2", false),
            (API, DB, "tcp/2", true),
            (WEB, DB, "tcp/2", false),
        ],
    );
}

#[test]
fn names_stay_text_in_both_forms() {
    const HOSTILE: &str = "x\"\\\n[[rule]]\naction = 'allow'\n---\u{2028}\u{85}\u{1b}\u{1f600}y";
    let before = export(None, ["", ""]);
    let mut rows = [
        row(REPORT, DB, "tcp/1"),
        row(REPORT, DB, "tcp/2").with(Allowed, Unanswered),
    ];
    for row in &mut rows {
        row.key.source.name = format!("Job/{HOSTILE}").into();
        row.context.labels[0] = [("app", HOSTILE.into())].into_iter().collect();
    }
    let [border, west] =
        [Form::Border, Form::NetworkPolicy].map(|it| ask(&rows, &before, it, Some("west")).text);
    for text in [&border, &west] {
        assert!(
            text.bytes()
                .all(|it| it == b'\n' || (b' '..=b'~').contains(&it))
        );
    }
    let after = export(Some(&border), ["", ""]);
    let rules = Vec::from_iter(after.policy().rules().filter(|it| it.tier != "inside"));
    assert_eq!(rules.len(), 1);
    assert_eq!(
        rules[0].from[0].workload.as_ref(),
        Some(&rows[0].key.source.name)
    );
    assert_eq!(west.matches("\n---\n").count(), 2, "{west}");
    assert!(
        west.contains(r#""app": "x\"\\\u000A[[rule]]\u000A"#),
        "{west}"
    );
}
