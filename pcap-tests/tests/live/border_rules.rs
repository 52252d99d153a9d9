//! Border rules, from a watching exporter to real connections.

use std::fs;

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at};
use picket_lab::{Process, needs, wait_for};
use picket_model::Policy;
use picket_model::store::replace_file;

use crate::operator::{Operator, Pair};

const EXPORT: &str = "export --config clusters.toml east=east.yaml west=west.yaml";
const NO_SSH: &str =
    "default = 'allow'\n[[rule]]\nname = 'no ssh'\naction = 'deny'\nports = 'tcp/22'";

/// West's manifests, which let everyone in on `ports`.
fn west(ports: &[u16]) -> String {
    let ports = Vec::from_iter(ports.iter().map(|port| format!("{{port: {port}}}")));
    format!(
        "{}---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {{name: open}}\n\
         spec: {{podSelector: {{}}, ingress: [{{ports: [{}]}}]}}\n",
        pod("db", WEST),
        ports.join(", ")
    )
}

fn pod(name: &str, address: std::net::IpAddr) -> String {
    format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: {name}}}\nstatus: {{podIP: {address}}}\n")
}

fn write(testbed: &Testbed, name: &str, text: &str) -> Result<()> {
    Ok(replace_file(&testbed.path(name), text.as_bytes(), 0o644)?)
}

fn await_log(process: &Process, text: &str) -> Result<()> {
    wait_for(text, || process.stderr().contains(text))
}

fn watch(testbed: &Testbed) -> Result<Process> {
    let exporter = testbed.spawn_picket(&format!("{EXPORT} --out policy --watch"))?;
    await_log(&exporter, "watching for changes")?;
    Ok(exporter)
}

/// A box and its exporter. West accepts ports 22 and 80.
fn start(border_rules: &str) -> Result<(Border, Process)> {
    let testbed = Testbed::without_policy()?;
    write(&testbed, "clusters.toml", "border = 'border.toml'")?;
    write(&testbed, "border.toml", border_rules)?;
    write(&testbed, "east.yaml", &pod("web", EAST))?;
    write(&testbed, "west.yaml", &west(&[22, 80]))?;
    let exporter = watch(&testbed)?;
    Ok((testbed.start()?, exporter))
}

fn expect_denied(border: &Border, port: u16) -> Result<()> {
    border.expect_closed(&border.east, EAST, at(WEST, port), "policy")
}

#[test]
fn a_border_deny_overrules_a_peers_allow_and_a_border_allow_overrules_nothing() -> Result<()> {
    needs!(root);
    let (border, _exporter) = start("default = 'deny'\n[[rule]]\naction = 'allow'")?;
    let ssh = Pair::open(&border, FAMILIES[0], 22)?;
    let web = Pair::open(&border, FAMILIES[0], 80)?;
    expect_denied(&border, 81)?;

    fs::create_dir(border.path("next"))?;
    write(&border, "next/clusters.toml", "border = 'border.toml'")?;
    write(&border, "next/border.toml", NO_SSH)?;
    let export = EXPORT.replace("clusters.toml", "next/clusters.toml");
    border
        .spawn_picket(&format!("{export} --out next/policy"))?
        .finish()?;
    let mut plan = border.command("plan next/policy")?;
    assert_eq!(plan.wait()?.code(), Some(1));
    for words in [
        "now denied by border.toml, rule no ssh",
        "1 of 2 live flows",
    ] {
        assert!(plan.stdout().contains(words), "{}", plan.stdout());
    }

    border.reloading("success", || write(&border, "border.toml", NO_SSH))?;
    ssh.expect_cut(&border, "revoked")?;
    expect_denied(&border, 22)?;
    web.server_sends(1000)
}

#[test]
fn a_broken_file_keeps_the_last_good_rules_across_a_restart_of_the_exporter() -> Result<()> {
    needs!(root);
    const KEPT: &str = "the last good border rules stay in force";
    let (border, mut exporter) = start(NO_SSH)?;
    write(
        &border,
        "border.toml",
        "default = 'allow'\n[[rule]]\nacton = 'deny'",
    )?;
    await_log(&exporter, KEPT)?;
    assert!(exporter.stderr().contains("border.toml:3"));
    exporter.kill()?;

    let exporter = watch(&border)?;
    assert!(exporter.stderr().contains(KEPT));
    border.reloading("success", || write(&border, "west.yaml", &west(&[22, 81])))?;
    Pair::open(&border, FAMILIES[0], 81)?;
    expect_denied(&border, 22)?;

    border.reloading("success", || {
        write(&border, "border.toml", "default = 'allow'")
    })?;
    Pair::open(&border, FAMILIES[0], 22).map(drop)
}

#[test]
fn a_service_follows_its_backends() -> Result<()> {
    needs!(root);
    let rule = "[[rule]]\naction = 'allow'\nto = { service = 'west/default/db' }";
    let (border, _exporter) = start(&format!("default = 'deny'\n{rule}"))?;
    let policy = Policy::load(&border.path("policy"))?;
    assert!(policy.notices().any(|it| it.kind == "unresolved"));
    expect_denied(&border, 80)?;

    let labelled = west(&[22, 80]).replace("{name: db}", "{name: db, labels: {app: db}}");
    let service = "---\napiVersion: v1\nkind: Service\nmetadata: {name: db}\n\
        spec: {clusterIP: 10.96.0.1, selector: {app: db}, ports: [{port: 22, targetPort: 80}]}\n";
    border.reloading("success", || {
        write(&border, "west.yaml", &(labelled + service))
    })?;
    let open = Pair::open(&border, FAMILIES[0], 80)?;
    expect_denied(&border, 22)?;
    border.reloading("success", || {
        write(&border, "west.yaml", &(west(&[22, 80]) + service))
    })?;
    open.expect_cut(&border, "revoked")
}
