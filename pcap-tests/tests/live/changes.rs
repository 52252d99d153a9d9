//! Changing the rules safely: audit mode, `plan`, `rollback`, and the count of each rule's hits.

use std::fs;

use anyhow::Result;
use pcap_tests::live::{Border, CLUSTERS, EAST, FAMILIES, Testbed, WEST, allowing, at, rule};
use picket_lab::needs;
use picket_model::store::Writer;
use picket_model::{Document, Policy};
use serde_json::json;

use crate::operator::{Operator, Pair, json_lines, with_pods};

#[test]
fn audit_mode_forwards_and_reports_what_it_would_drop() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&with_pods("web-0", &["tcp/80"]))?;
    testbed
        .add_config("[enforcement]\nmode = 'audit'\n[flow_log]\npath = '-'\nevents = 'audited'")?;
    let mut border = testbed.start()?;
    let monitor = border.listen("monitor --port tcp/81 --count 1")?;
    assert!(monitor.stderr().contains("audit mode"));
    let pair = Pair::open(&border, FAMILIES[0], 81)?;
    pair.server_sends(200_000)?;

    let line = monitor.finish()?;
    assert!(
        line.contains(" audited tcp ") && line.contains("policy: by the default"),
        "{line}"
    );
    let status = border.one("status")?;
    assert_eq!(
        (&status["mode"], &status["dropped"]),
        (&json!("audit"), &json!({}))
    );
    assert_eq!(status["audited"]["policy"], 1);
    assert_eq!(border.count("picket_audit_mode", &[])?, 1);
    border.daemon.process.terminate()?;
    assert!(
        border
            .daemon
            .process
            .stderr()
            .contains("warning: audit mode")
    );
    let log = json_lines(&border.daemon.process.stdout());
    assert!(
        log.iter().any(|line| line["destination"]["port"] == 81),
        "{log:?}"
    );

    border.edit_config(|text| text.replace("'audit'", "'enforce'"))?;
    border.start_again()?;
    pair.expect_cut(&border, "revoked")
}

#[test]
fn plan_names_exactly_the_flows_that_the_change_then_cuts() -> Result<()> {
    needs!(root);
    let border = Border::start(&with_pods("web-0", &["tcp/80", "tcp/81"]))?;
    let open = |port| Pair::open(&border, FAMILIES[0], port);
    let (kept, doomed) = (open(80)?, open(81)?);
    assert_eq!(border.one("plan policy")?["cut_count"], 0);

    let new = with_pods("web-0", &["tcp/80", "tcp/82"]);
    fs::write(border.path("new.toml"), &new)?;
    let mut plan = border.command("plan new.toml --json")?;
    assert_eq!(plan.wait()?.code(), Some(1), "{}", plan.stderr());
    let plan = &json_lines(&plan.stdout())[0];
    assert_eq!(
        (&plan["cut_count"], &plan["live_count"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(
        plan["cut"][0]["source"]["port"],
        doomed.client.local_addr()?.port()
    );
    let mut text = border.command("plan new.toml")?;
    text.wait()?;
    for words in [
        "+ east/shop/web-0 -> west/bank/db-0: tcp/82",
        "- east/shop/web-0 -> west/bank/db-0: tcp/81",
        "1 of 2 live flows would be cut.",
    ] {
        assert!(text.stdout().contains(words), "{}", text.stdout());
    }

    doomed.server_sends(1000)?;
    border.reload(&new)?;
    doomed.expect_cut(&border, "revoked")?;
    kept.server_sends(1000)
}

/// Rules allow one port each, from pods only, and `write` puts each revision on disk.
fn rolls_back(mut write: impl FnMut(&Testbed, &str) -> Result<()>) -> Result<()> {
    let testbed = Testbed::without_policy()?;
    write(&testbed, &with_pods("web-0", &["tcp/80"]))?;
    let mut border = testbed.start()?;
    let mut change = |border: &Border, pod, port| {
        border.reloading("success", || write(border, &with_pods(pod, &[port])))
    };
    let only_opens = |border: &Border, open, closed, pod: &str| {
        let pair = Pair::open(border, FAMILIES[0], open)?;
        let flow = border.one(&format!("flows --from {}", pair.client.local_addr()?))?;
        assert_eq!(flow["source"]["pod"], pod);
        border.expect_closed(&border.east, EAST, at(WEST, closed), "policy")
    };
    change(&border, "web-1", "tcp/80")?;
    assert!(border.refusal("rollback")?.contains("no previous rules"));

    change(&border, "web-1", "tcp/81")?;
    change(&border, "web-2", "tcp/81")?;
    assert_eq!(border.one("rollback")?["held"], true);
    only_opens(&border, 80, 81, "web-2")?;

    change(&border, "web-3", "tcp/82")?;
    assert_eq!(border.one("rollback")?["held"], true);
    only_opens(&border, 80, 82, "web-3")?;

    border.daemon.process.kill()?;
    border.start_again()?;
    assert_eq!(border.count("picket_policy_held", &[])?, 1);
    only_opens(&border, 80, 82, "web-3")?;
    assert_eq!(border.one("rollback --release")?["held"], false);
    only_opens(&border, 82, 80, "web-3")?;

    // The rules change while no daemon runs.
    border.daemon.process.kill()?;
    write(&border, &with_pods("web-4", &["tcp/83"]))?;
    border.start_again()?;
    only_opens(&border, 83, 82, "web-4")?;
    border.one("rollback")?;
    only_opens(&border, 82, 83, "web-4")
}

#[test]
fn rollback_holds_the_previous_rules_of_a_file_while_pods_change() -> Result<()> {
    needs!(root);
    rolls_back(Testbed::write_policy)
}

#[test]
fn rollback_holds_the_previous_rules_of_an_export_while_pods_change() -> Result<()> {
    needs!(root);
    rolls_back(|testbed, text| {
        let policy = Policy::parse("policy".as_ref(), text)?;
        let document: Document = policy.parts()[0].document.clone();
        Writer::new(testbed.path("policy")).write(document)?;
        Ok(())
    })
}

#[test]
fn hits_follow_their_rule_through_reloads_and_series_are_limited() -> Result<()> {
    needs!(root);
    let named =
        |name: &str, port| rule("allow", "east", "west", &[port]) + &format!("name = {name:?}\n");
    let (web, db) = (named("web", "tcp/80"), named("db", "tcp/81"));
    let testbed = Testbed::new(&format!("{CLUSTERS}{web}{db}"))?;
    testbed.add_config("max_rules = 2")?;
    let border = testbed.start()?;
    let open = |port| Pair::open(&border, FAMILIES[0], port).map(drop);
    let hits = |name| border.count("picket_rule_hits_total", &[("name", name)]);
    [80, 80, 81].into_iter().try_for_each(open)?;
    assert_eq!((hits("web")?, hits("db")?), (2, 1));

    // Each now has another id and another line.
    border.reload(&format!("{CLUSTERS}{}{db}{web}", named("new", "tcp/82")))?;
    [80, 81, 81, 81].into_iter().try_for_each(open)?;
    assert_eq!((hits("web")?, hits("db")?), (3, 4));

    open(82)?;
    assert!(hits("new").is_err());
    assert_eq!(border.count("picket_rules_unlisted", &[])?, 1);
    assert_eq!(border.one("top")?["rules"][2]["rule"]["name"], "new");
    let top = border.command("top")?.finish()?;
    assert!(
        top.contains("allow   filter  policy:") && top.contains(", rule new\n"),
        "{top}"
    );

    border.reload(&allowing(&["tcp/83"]))?;
    assert!(hits("web").is_err());
    Ok(())
}
