//! A live cluster whose state is no longer confirmed. No exporter runs: the tests write its files.

use std::fs;
use std::time::SystemTime;

use anyhow::Result;
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at};
use picket_lab::needs;
use picket_model::store::Writer;
use picket_model::{Document, LiveCluster, Policy};

use crate::operator::{Operator, Pair, with_pods};

const MAX_STALE: u64 = 3600;
const WESTERN: &[(&str, &str)] = &[("cluster", "west")];

fn document(text: &str) -> Result<Document> {
    Ok(Policy::parse("policy".as_ref(), text)?.parts()[0]
        .document
        .clone())
}

/// Says that west was confirmed `age` seconds ago. East was confirmed in 1970, and never expires.
fn set_age(writer: &mut Writer, age: u64) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let live = [("east", 0, None), ("west", now - age, Some(MAX_STALE))];
    let live = live.map(|(cluster, confirmed, max_stale_seconds)| LiveCluster {
        cluster: cluster.into(),
        confirmed,
        max_stale_seconds,
    });
    writer.set_live(live.into());
    Ok(())
}

/// A box on a fresh export of live clusters, under which east may open TCP ports 80 to 89.
pub fn start() -> Result<(Border, Writer)> {
    let testbed = Testbed::without_policy()?;
    let mut writer = Writer::new(testbed.path("policy"));
    set_age(&mut writer, 0)?;
    writer.write(document(&with_pods("web-0", &["tcp/80-89"]))?)?;
    Ok((testbed.start()?, writer))
}

fn await_stale(border: &Border, is_stale: bool) -> Result<()> {
    border.await_count("picket_cluster_stale", WESTERN, |now| {
        now == u64::from(is_stale)
    })
}

#[test]
fn past_max_stale_new_connections_are_dropped_and_open_ones_continue() -> Result<()> {
    needs!(root);
    let (mut border, mut writer) = start()?;
    let open = Pair::open(&border, FAMILIES[0], 80)?;
    let is_closed =
        |border: &Border| border.expect_closed(&border.east, EAST, at(WEST, 89), "stale_cluster");
    assert_eq!(border.one("status")?["problems"].to_string(), "[]");

    set_age(&mut writer, MAX_STALE / 2)?;
    writer.write_index()?;
    border.await_count("picket_cluster_age_seconds", WESTERN, |age| {
        age >= MAX_STALE / 2
    })?;
    assert!(
        border.one("status")?["problems"]
            .to_string()
            .contains("will be dropped in")
    );
    Pair::open(&border, FAMILIES[0], 81)?;

    // Nothing is written when the last seconds run out.
    set_age(&mut writer, MAX_STALE - 2)?;
    writer.write_index()?;
    await_stale(&border, true)?;
    is_closed(&border)?;
    let answer = border.one("explain --live east/shop/web-0 west/bank/db-0 tcp/80")?;
    assert_eq!(answer["reason"], "stale-cluster");
    open.server_sends(100_000)?;
    let status = border.command("status")?.finish()?;
    assert!(
        status.contains("west is STALE") && status.contains("max_stale never"),
        "{status}"
    );

    let rules = document(&with_pods("web-0", &["tcp/80-90"]))?;
    border.reloading("success", || Ok(writer.write(rules).map(drop)?))?;
    open.server_sends(1000)?;
    border.daemon.process.terminate()?;
    border.start_again()?;
    open.server_sends(1000)?;
    is_closed(&border)?;

    set_age(&mut writer, 0)?;
    writer.write_index()?;
    await_stale(&border, false)?;
    assert_eq!(border.count("picket_policy_reloads_total", &[])?, 0);
    Pair::open(&border, FAMILIES[0], 82).map(drop)
}

#[test]
fn neither_a_refused_policy_nor_the_last_good_one_makes_a_cluster_fresh() -> Result<()> {
    needs!(root);
    let (mut border, mut writer) = start()?;
    set_age(&mut writer, MAX_STALE)?;
    writer.write_index()?;
    await_stale(&border, true)?;

    set_age(&mut writer, 0)?;
    let without_east = document("version = 1\n[[cluster]]\nname = 'west'\n")?;
    border.reloading("failure", || Ok(writer.write(without_east).map(drop)?))?;
    border.expect_closed(&border.east, EAST, at(WEST, 80), "stale_cluster")?;

    border.daemon.process.terminate()?;
    fs::remove_dir_all(border.path("policy"))?;
    border.start_again()?;
    border.expect_closed(&border.east, EAST, at(WEST, 80), "stale_cluster")
}
