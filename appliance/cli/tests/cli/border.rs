//! The recipes of `docs/border.md`, and border rules in the offline commands.

use std::fs;

use pcap_tests::frames::Ip;

use crate::support::Folder;

const PAGE: &str = include_str!("../../../../docs/border.md");
const WEST: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: job, namespace: lab}\n\
    status: {phase: Running, podIP: 10.2.0.1}\n";
const EXPORT: &str = "export --config clusters.toml east=east.yaml west=west.yaml --out";
const WEEK: &str = "A partner's access for one week";
const BEFORE: &str = "--now 2027-01-04T23:59:59Z";
const AFTER: &str = "--now 2027-01-05T00:00:00Z";

fn recipe(heading: &str) -> &'static str {
    let (_, section) = PAGE.split_once(&format!("### {heading}\n")).unwrap();
    let (_, block) = section.split_once("```toml\n").unwrap();
    block.split_once("```").unwrap().0
}

/// A folder whose `policy` is exported with these border rules.
fn exported(border: &str) -> Folder {
    let folder = Folder::with(&[
        ("east.yaml", include_str!("border.yaml")),
        ("west.yaml", WEST),
        ("clusters.toml", "border = 'border.toml'"),
        ("border.toml", border),
    ]);
    folder.run(&format!("{EXPORT} policy")).exits(0);
    folder
}

#[track_caller]
fn expect(folder: &Folder, now: &str, verdicts: &str) {
    fs::write(folder.path().join("expected"), verdicts).unwrap();
    folder
        .run(&format!("test --policy policy {now} expected"))
        .exits(0);
}

#[test]
fn the_recipe_allows_only_its_requests() {
    expect(
        &exported(recipe("Only these requests")),
        BEFORE,
        "west/lab/job east/shop/api tcp/443 depends
         west/lab/job east/shop/api tcp/443 --path /orders allow
         west/lab/job east/shop/api tcp/443 --path /admin/users deny
         west/lab/job east/shop/api tcp/443 --method DELETE deny",
    );
}

#[test]
fn the_recipe_exposes_only_its_services() {
    let folder = exported(recipe("Expose only these Services"));
    expect(
        &folder,
        BEFORE,
        "west/lab/job east/shop/api tcp/443 allow
         west/lab/job east/e1 tcp/30443 allow
         west/lab/job 10.1.0.1 tcp/8443 allow
         west/lab/job east/shop/db-0 tcp/5432 allow
         west/lab/job east/shop/db-1 tcp/5432 allow
         west/lab/job east/shop/db-0 tcp/8443 deny
         west/lab/job east/shop/shell tcp/2222 deny
         west/lab/job east/e1 tcp/30022 deny
         west/lab/job east/e1 tcp/10250 deny
         192.0.2.1 east/shop/api tcp/443 deny
         east/shop/db-0 west/lab/job tcp/80 allow",
    );
    let check = folder.run("check --policy policy").exits(0).prints(
        "note[unresolved]: border.toml, rule published services: the Service `east/shop/search`",
    );
    assert!(check.out.ends_with("0 problems, 1 note\n"), "{}", check.out);
}

#[test]
fn the_recipe_closes_its_ports_under_any_number() {
    let folder = exported(recipe("Never these ports"));
    expect(
        &folder,
        BEFORE,
        "west/lab/job 10.1.0.1 tcp/22 deny
         east/shop/db-0 west/lab/job tcp/3389 deny
         west/lab/job east/shop/shell tcp/2222 deny
         west/lab/job east/e1 tcp/30022 deny
         west/lab/job east/shop/api tcp/443 allow
         west/lab/job east/shop/db-0 tcp/5432 allow
         east/shop/db-0 10.1.0.1 tcp/22 allow",
    );
    let explain = |rest| folder.run(&format!("explain --policy policy west/lab/job {rest}"));
    explain("east/shop/db-0 tcp/22").prints("denied by border.toml, rule no remote shells");
    let audited = explain("east/shop/db-0 tcp/5432 --json").json();
    assert_eq!(audited["audits"][0]["name"], "no databases");
    folder
        .run("matrix --policy policy --json")
        .prints("no remote shells");
}

#[test]
fn the_recipe_ends_the_partners_access_on_time() {
    let folder = exported(recipe(WEEK));
    expect(
        &folder,
        BEFORE,
        "west/lab/job 10.1.0.1 tcp/8443 allow
         west/lab/job east/shop/api tcp/443 allow
         west/lab/job east/shop/db-0 tcp/8443 deny",
    );
    expect(&folder, AFTER, "west/lab/job 10.1.0.1 tcp/8443 deny");
    folder
        .run(&format!(
            "explain --policy policy {BEFORE} west/lab/job 10.1.0.1 tcp/8443"
        ))
        .prints("rule migration is limited to 500 new connections a second and 10000 open flows")
        .prints("rule migration expires at 2027-01-05T00:00:00Z");
    let check = |now| folder.run(&format!("check --policy policy {now}")).exits(0);
    check("--now 2026-12-01T00:00:00Z").prints("0 problems, 0 notes");
    check(BEFORE).prints("note[expires-soon]: border.toml, rule migration");
    check(AFTER).prints("note[expired]: border.toml, rule migration");
}

#[test]
fn diff_names_the_border_rule_that_opens_or_closes_a_path() {
    let folder = exported("default = 'deny'");
    let allow_all = "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n\
        metadata: {name: out, namespace: lab}\n\
        spec: {podSelector: {}, policyTypes: [Egress], egress: [{}]}\n";
    fs::write(
        folder.path().join("west.yaml"),
        format!("{WEST}{allow_all}"),
    )
    .unwrap();
    fs::write(folder.path().join("border.toml"), recipe(WEEK)).unwrap();
    folder.run(&format!("{EXPORT} new")).exits(0);
    let diff = |rest: String| folder.run(&format!("diff {rest}"));
    diff(format!("policy new {BEFORE}"))
        .exits(1)
        .prints("now allowed by border.toml, rule migration");
    diff(format!("new policy {BEFORE}"))
        .exits(1)
        .prints("now denied by the default of stage border");
    diff(format!("policy new {AFTER}")).exits(0);
}

#[test]
fn replay_expires_rules_on_the_captures_clock() {
    let folder = exported(
        "default = 'deny'
         rule = [
             { name = 'watch', action = 'deny', audit = true },
             { name = 'old', action = 'allow', expires = 2001-09-09T01:46:40Z },
         ]",
    );
    let mut capture = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1]
        .map(u32::to_le_bytes)
        .concat();
    for (second, port) in [(999_999_999, 1), (1_000_000_000, 1), (1_000_000_000, 2)] {
        let from = format!("10.2.0.1:400{port}").parse().unwrap();
        let frame = Ip::udp(from, "10.1.0.1:53".parse().unwrap(), 20).frame();
        let length = frame.len() as u32;
        capture.extend([second, 0, length, length].map(u32::to_le_bytes).concat());
        capture.extend(frame);
    }
    fs::write(folder.path().join("capture"), capture).unwrap();
    let lines = folder
        .run("replay --policy policy --json capture")
        .exits(0)
        .json_lines();
    assert_eq!(lines[0]["rule"]["name"], "old");
    assert_eq!(lines[0]["audits"][0]["name"], "watch");
    let verdicts = Vec::from_iter(lines.iter().map(|line| &line["verdict"]));
    assert_eq!(verdicts, ["forward", "drop", "drop"]);
    assert_eq!(lines[2]["rule"]["stage"], "border");
}

#[test]
fn an_unknown_name_is_a_notice_and_a_broken_file_writes_nothing() {
    let folder = exported("default = 'allow'");
    let export = |border: &str| {
        fs::write(folder.path().join("border.toml"), border).unwrap();
        folder.run(&format!("{EXPORT} new"))
    };
    export("[[rule]]\naction = 'deny'")
        .exits(2)
        .warns("default = ");
    assert!(!folder.path().join("new").exists());
    export(
        "default = 'allow'\n[[rule]]\naction = 'deny'\nfrom = { cluster = 'wset' }\n\
         to = [{ namespace = 'shpo' }, { workload = 'east/shop/Job/api' }]",
    )
    .exits(0)
    .warns("border.toml:2: the cluster `wset` matches nothing")
    .warns("the namespace `shpo`")
    .warns("the workload `east/shop/Job/api`");
}

#[test]
fn diff_shows_a_change_of_only_a_limit_an_audit_or_an_expiry() {
    let border = |terms: &str| {
        format!(
            "default = 'allow'\n[[rule]]\nname = 'api'\naction = 'allow'\nports = 'tcp/1'\n{terms}"
        )
    };
    let folder = exported(&border("limit = { flows = 10 }"));
    for (terms, line) in [
        (
            "limit = { flows = 20 }",
            "~ border.toml, rule api: limit 10 open flows -> 20 open flows",
        ),
        (
            "expires = 2999-01-01T00:00:00Z",
            "rule api: expires never -> 2999-01-01T00:00:00Z",
        ),
        (
            "[[rule]]\nname = 'new'\naction = 'deny'\naudit = true",
            "rule new: audit false -> true",
        ),
    ] {
        fs::write(folder.path().join("border.toml"), border(terms)).unwrap();
        folder.run(&format!("{EXPORT} new")).exits(0);
        folder
            .run("diff policy new")
            .exits(1)
            .prints(line)
            .prints("No path opens or closes.");
    }
    assert_eq!(
        folder.run("diff new new --json").exits(0).json()["terms"],
        serde_json::json!([])
    );
}
