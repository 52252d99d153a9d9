//! Conditions on requests, in each command that asks about a policy.

use serde_json::json;

use crate::support::Folder;

const HOSTS: &str = r#"version = 3
[[cluster]]
name = "east"
networks = "10.1.0.0/16"
[[cluster]]
name = "west"
networks = "10.2.0.0/16"
[[endpoint]]
cluster = "west"
namespace = "bank"
name = "api"
addresses = "10.2.0.1"
"#;
const TO_API: &str = "10.1.0.1 west/bank/api tcp/80";

/// A rule from east to the pod `api` on port 80.
fn rule(name: &str, action: &str, requests: &str) -> String {
    format!(
        "[[rule]]\norigin = '{name}'\naction = '{action}'\nfrom.cluster = 'east'\n\
         to.name = 'api'\nports = 'tcp/80'\n{requests}\n"
    )
}

fn read() -> String {
    rule(
        "read",
        "allow",
        "requests = { method = 'GET', path = '/public/*' }",
    )
}

fn policy() -> String {
    let debug = rule("debug", "deny", "requests.headers.x-debug = '*'");
    let name = rule("name", "allow", "requests.server_name = 'api.io'");
    format!("{HOSTS}{debug}{}{name}", read())
}

#[test]
fn explain_says_what_the_answer_depends_on_and_judges_one_request() {
    let folder = Folder::with(&[("policy", &policy())]);
    let explain = |options| folder.run(&format!("explain --policy policy {TO_API}{options}"));
    explain("")
        .exits(0)
        .prints("DEPENDS: tcp/80 depends on the request")
        .prints(
            "  deny header x-debug * (debug)\n  allow method GET, path /public/* (read)\n  \
             allow server name api.io (name)\n  deny any other request\n",
        );
    let answer = explain(" --json").json();
    assert_eq!(
        (&answer["verdict"], &answer["reason"]),
        (&json!("allow"), &json!("depends-on-request"))
    );
    assert_eq!(
        answer["requests"][0]["rules"][1]["requests"],
        json!([{"method": "GET", "path": "/public/*"}])
    );
    explain(" --path /public/a?secret").prints("ALLOW: GET /public/a on tcp/80 is allowed by read");
    explain(" --method put --path /public/a")
        .prints("DENY: PUT /public/a on tcp/80 is denied by the default");
    explain(" --path /public/a --header X-Debug:1 -v").prints("is denied by debug");
    explain(" --path /public/../a").prints("dot segment");
    explain(" --path /\u{1b}[2J").prints("/\\u{1b}[2J");
    assert_eq!(
        explain(" --sni api.io --json").json()["reason"],
        "encrypted-http"
    );
    explain(" --sni api.io").prints("encrypted_http = \"allow\"");
    explain("0 --path /").prints("is not inspected");
    explain(" --sni a --path /").exits(2).warns("TLS hides");
    explain(" --path public").exits(2).warns("starts with `/`");
    explain(" --header x").exits(2).warns("NAME:VALUE");
}

#[test]
fn batches_and_tests_take_the_same_options() {
    let lines = format!(
        "{TO_API} depends\n{TO_API} --path /public/a allow\n{TO_API} --path=/a --host api deny\n{TO_API} allow\n"
    );
    let folder = Folder::with(&[("policy", &policy()), ("expected", &lines)]);
    folder
        .run("test --policy policy expected")
        .exits(1)
        .prints("expected:4: expected allow")
        .prints("allowed only for some requests")
        .prints("3 passed, 1 failed");
    let questions = format!("{TO_API} --path /public/\n{TO_API} --path /\n{TO_API} --path\n");
    let answers = folder
        .feed("explain --policy policy --batch --json", questions)
        .json_lines();
    assert_eq!(answers[0]["rule"]["origin"], "read");
    assert_eq!(answers[1]["verdict"], "deny");
    assert_eq!(answers[2]["error"], "`--path` needs a value");
}

#[test]
fn diff_shows_each_way_in_which_conditions_can_change() {
    let diff = |old: &str, new: &str, options: &str| {
        let [old, new] = [old, new].map(|rules| format!("{HOSTS}{rules}"));
        Folder::with(&[("old", &old), ("new", &new)]).run(&format!("diff old new{options}"))
    };
    let (all, read) = (rule("all", "allow", ""), read());
    let wider = read.replace("/public/*", "/*");
    diff("", &read, "")
        .prints("tcp/80 (some requests)\n    now:\n      allow method GET, path /public/* (read)")
        .prints("1 opened, 0 closed\n");
    diff(&read, "", "").prints("0 opened, 1 closed\n");
    diff(&all, &read, "")
        .prints("(now only some requests)")
        .prints("0 opened, 1 closed\n");
    diff(&read, &all, "")
        .prints("(now all requests)")
        .prints("now allowed by all");
    diff(&read, &wider, "")
        .exits(1)
        .prints("    before:\n      allow method GET, path /public/* (read)")
        .prints("0 opened, 0 closed, 1 changed");
    let change = &diff(&read, &wider, " --json").json()["changes"][0];
    assert_eq!(change["change"], "changed");
    assert_eq!(
        change["requests"]["new"][0]["rules"][0]["requests"][0]["path"],
        "/*"
    );
    diff(&read, &format!("{read}encrypted_http = 'allow'"), "").prints("TLS is left to the mesh");
    diff(&read, &read.replace("'read'", "'renamed'"), "").exits(0);
    diff(&format!("{read}{wider}"), &format!("{wider}{read}"), "").exits(0);
    diff(&all, &format!("{read}{all}"), "").exits(0);
}

#[test]
fn matrix_counts_an_inspected_port_as_partly_open() {
    let folder = Folder::with(&[("policy", &format!("{HOSTS}{}", read()))]);
    let options = "matrix --policy policy --from east --to bank --ports tcp/80";
    folder.run(options).prints("(other addresses)  ~");
    let outcome = &folder.run(&format!("{options} --json")).json()["outcomes"][0];
    assert_eq!(outcome["access"], "some");
    assert_eq!(
        outcome["decisions"][0]["requests"],
        json!(["method GET, path /public/*"])
    );
}

#[test]
fn check_knows_that_a_rule_with_conditions_shadows_nothing() {
    let check = |rules: String| {
        Folder::with(&[("policy", &format!("{HOSTS}{rules}"))])
            .run("check --policy policy --strict")
    };
    let none = rule("none", "deny", "");
    check(format!("{}{none}", read())).exits(0);
    check(format!("{none}{}", read()))
        .exits(1)
        .prints("problem[shadowed]: read");
}

#[test]
fn border_rules_take_conditions_but_cannot_audit_them() {
    let border = "default = 'allow'\n[[rule]]\nname = 'no admin'\naction = 'deny'\nports = 'tcp/80'\n\
                  requests.path = '/admin*'\n";
    let export = |border: &str| {
        let folder = Folder::with(&[
            ("border.toml", border),
            (
                "clusters.toml",
                "border = 'border.toml'\n[[cluster]]\nname = 'east'\nnetworks = '10.1.0.0/16'\nencrypted_http = 'allow'",
            ),
            (
                "east.json",
                r#"{"apiVersion": "v1", "kind": "List", "items": []}"#,
            ),
        ]);
        let run = folder.run("export --config clusters.toml east=east.json --out policy");
        (folder, run)
    };
    let (folder, run) = export(border);
    run.exits(0);
    let explain = |options| {
        folder.run(&format!(
            "explain --policy policy 192.0.2.1 10.1.0.1 tcp/80 {options}"
        ))
    };
    explain("--path /admin/users").prints("denied by border.toml, rule no admin");
    explain("--path /").prints("ALLOW");
    // A cluster's setting does not lift the border owner's conditions.
    explain("--sni east").prints("DENY");
    export(&format!("{border}audit = true"))
        .1
        .exits(2)
        .warns("cannot have them");
}
