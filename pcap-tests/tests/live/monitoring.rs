//! The alerts and the dashboard, against a real Prometheus.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use pcap_tests::live::{EAST, FAMILIES, Testbed, WEST, at};
use picket_lab::{Appliance, needs, wait_for};
use serde_json::Value;

use crate::operator::Pair;
use crate::stale;

const PROMETHEUS: &str = "127.0.0.1:9090";

fn shipped(name: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    root.join("../monitoring").join(name)
}

/// The dashboard's queries as Grafana would send them, and each metric that an alert names.
fn queries() -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_slice(&fs::read(shipped("dashboard.json"))?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels
        .iter()
        .filter_map(|p| p["targets"].as_array())
        .flatten();
    let sent = |query: &str| {
        query
            .replace("$instance", ".+")
            .replace("$__rate_interval", "5m")
    };
    let mut queries: Vec<_> = targets
        .filter_map(|t| t["expr"].as_str())
        .map(sent)
        .collect();

    let texts = fs::read_to_string(shipped("alerts.yml"))? + &dashboard["templating"].to_string();
    for (start, _) in texts.match_indices("picket_") {
        let is_name = |c: char| c.is_ascii_lowercase() || c == '_';
        let labelled = &texts[start..];
        let name = labelled.find(|c| !is_name(c)).context("a last line")?;
        let labels = labelled[name..]
            .strip_prefix('{')
            .and_then(|rest| rest.find('}'));
        // An annotation's template fills in the instance.
        queries.push(labelled[..name + labels.map_or(0, |end| end + 2)].replace("=%q", "=~'.+'"));
    }
    Ok(queries)
}

/// Only a fleet has these, so its tests look for them.
pub fn fleet_metrics() -> Result<Vec<String>> {
    let starts = ["picket_pair_", "picket_sync_", "picket_export_published"];
    let is_fleets = |query: &String| starts.iter().any(|start| query.starts_with(start));
    Ok(queries()?.into_iter().filter(is_fleets).collect())
}

/// Scrapes `target` in the box's namespace until every chosen query has a result.
fn all_answer(
    testbed: &Testbed,
    target: &str,
    is_chosen: impl Fn(&String) -> bool,
    mut stir: impl FnMut() -> Result<()>,
) -> Result<()> {
    let config = format!(
        "rule_files: [{:?}]\nscrape_configs: [{{job_name: picket, scrape_interval: 1s, \
         static_configs: [{{targets: ['{target}']}}]}}]",
        shipped("alerts.yml")
    );
    fs::write(testbed.path("prometheus.yml"), config)?;
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(testbed.path(""));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    let border = &testbed.wire.border;
    let server = border.spawn(prometheus.args(["--web.listen-address", PROMETHEUS]))?;

    let elsewhere = fleet_metrics()?;
    let mut chosen: Vec<_> = queries()?.into_iter().filter(is_chosen).collect();
    chosen.retain(|query| !elsewhere.contains(query));
    assert!(!chosen.is_empty());
    for query in chosen {
        wait_for(&format!("a result of {query}"), || {
            let mut promtool = Command::new("promtool");
            promtool.args(["query", "instant", &format!("http://{PROMETHEUS}"), &query]);
            let result = stir().and_then(|()| border.spawn(&mut promtool)?.finish());
            result.is_ok_and(|text| text.contains("=>"))
        })
        .with_context(|| server.stderr())?;
    }
    Ok(())
}

#[test]
fn the_alerts_pass_their_unit_tests() -> Result<()> {
    needs!("promtool");
    let mut promtool = Command::new("promtool");
    let output = promtool
        .args(["test", "rules"])
        .arg(shipped("alerts_test.yml"))
        .output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(())
}

#[test]
fn every_query_about_the_box_has_a_result() -> Result<()> {
    needs!(root, "prometheus", "promtool");
    let (border, _) = stale::start()?;
    let _pair = Pair::open(&border, FAMILIES[0], 80)?;
    let denied = border.east.udp(at(EAST, 0), at(WEST, 8))?;
    let is_chosen = |query: &String| !query.contains("picket_export_");
    all_answer(&border, Appliance::METRICS, is_chosen, || {
        Ok(denied.send(b"x").map(drop)?)
    })
}

#[test]
fn every_query_about_the_exporter_has_a_result() -> Result<()> {
    needs!(root, "prometheus", "promtool");
    const METRICS: &str = "127.0.0.1:9733";
    let testbed = Testbed::without_policy()?;
    let config = format!("state_dir = 'state'\n[metrics]\nlisten = '{METRICS}'\n");
    fs::write(testbed.path("clusters.toml"), config)?;
    let manifest = "apiVersion: v1\nkind: Namespace\nmetadata: {name: bank}\n---\n\
                    apiVersion: policy.linkerd.io/v1\nkind: Server\nmetadata: {name: db}\n";
    fs::write(testbed.path("west.yaml"), manifest)?;
    let exporter = testbed
        .spawn_picket("export --config clusters.toml west=west.yaml --out policy --watch")?;
    // Only a live cluster can refuse a kind, so the tests of live clusters look for that metric.
    let is_chosen =
        |query: &String| query.contains("picket_export_") && !query.contains("unreadable_kind");
    all_answer(&testbed, METRICS, is_chosen, || Ok(())).with_context(|| exporter.stderr())
}
