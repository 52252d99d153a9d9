//! Border rules' expiry, limits and audits. No exporter runs: the tests write its files.

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, allowing, at};
use picket_lab::{needs, wait_for};
use picket_model::store::Writer;
use picket_model::{BorderFile, Policy, Timestamp};
use serde_json::Value;

use crate::operator::{Operator, Pair, json_lines};

/// Exports clusters that allow TCP ports 80 to 89, with these border rules and a default of deny.
fn export(testbed: &Testbed, rules: &str) -> Result<()> {
    let clusters = Policy::parse("policy".as_ref(), &allowing(&["tcp/80-89"]))?;
    let mut document = clusters.parts()[0].document.clone();
    let text = format!("default = 'deny'\n{rules}");
    BorderFile::parse("border.toml".as_ref(), &text)?.add_to(&mut document);
    Writer::new(testbed.path("policy")).write(document)?;
    Ok(())
}

fn start(rules: &str) -> Result<Border> {
    let testbed = Testbed::without_policy()?;
    export(&testbed, rules)?;
    testbed.start()
}

fn rule(name: &str, action: &str, more: &str) -> String {
    format!("[[rule]]\nname = '{name}'\naction = '{action}'\n{more}\n")
}

#[test]
fn a_rule_expires_and_cuts_its_flows_also_under_a_rollback_and_after_a_restart() -> Result<()> {
    needs!(root);
    let lasting = rule("lasting", "allow", "ports = 'tcp/81'");
    let mut border = start(&rule("first", "allow", ""))?;
    let (cut, kept) = (
        Pair::open(&border, FAMILIES[0], 80)?,
        Pair::open(&border, FAMILIES[0], 81)?,
    );
    let expires = Timestamp(Timestamp::now().0 + 10);
    let rules = lasting + &rule("visit", "allow", &format!("expires = {expires}"));
    border.reloading("success", || export(&border, &rules))?;
    border.reloading("success", || export(&border, &rule("later", "allow", "")))?;
    border.one("rollback")?;
    border.daemon.process.terminate()?;
    border.start_again()?;

    wait_for("the idle flow to be cut", || {
        (border.one("flows --port tcp/80")).is_ok_and(|flow| flow["ended"] == "revoked")
    })?;
    assert!(Timestamp::now() >= expires);
    cut.expect_cut(&border, "revoked")?;
    border.expect_closed(&border.east, EAST, at(WEST, 82), "policy")?;
    kept.server_sends(1000)
}

#[test]
fn limits_and_audits_name_their_rules_and_outlive_a_reload_and_a_restart() -> Result<()> {
    needs!(root);
    let rules = rule("watch", "deny", "ports = 'tcp/80'\naudit = true")
        + &rule("partner", "allow", "limit = { flows = 4 }");
    let mut border = start(&rules)?;
    let monitor = border.listen("monitor --json")?;
    let open = (80..84).map(|port| Pair::open(&border, FAMILIES[0], port));
    let open: Vec<_> = open.collect::<Result<_>>()?;
    let is_full =
        |border: &Border| border.expect_closed(&border.east, EAST, at(WEST, 89), "rule_limit");
    is_full(&border)?;
    for (kind, name) in [("audited", "watch"), ("dropped", "partner")] {
        let is_shown = |it: &Value| it["event"] == kind && it["rule"]["name"] == name;
        wait_for(name, || json_lines(&monitor.stdout()).iter().any(is_shown))?;
    }

    let more = rule("other", "deny", "ports = 'udp'") + &rules;
    border.reloading("success", || export(&border, &more))?;
    let partner = [("rule", "partner")];
    assert_eq!(
        border.count("picket_border_rule_audits_total", &[("rule", "watch")])?,
        1
    );
    assert!(border.count("picket_border_rule_refusals_total", &partner)? > 0);
    is_full(&border)?;

    border.daemon.process.terminate()?;
    border.start_again()?;
    assert_eq!(border.count("picket_border_rule_flows", &partner)?, 4);
    is_full(&border)?;
    open.iter().try_for_each(|it| it.server_sends(1000))?;
    border.one("flows --port tcp/80 --kill")?;
    Pair::open(&border, FAMILIES[0], 84).map(drop)
}
