//! Blocks in a pair and in a fleet.

use std::fs;

use anyhow::{Context, Result};
use pcap_tests::live::pair::{Member, Mode, Pair};
use pcap_tests::live::{EAST, WEST, at};

use super::connections::drops;
use super::fleet::make_exporter;
use super::intruder::Intruder;
use super::pair;
use crate::operator::json_lines;

fn await_blocks(member: &Member, count: u64) -> Result<()> {
    member.wait_for(&format!("{count} blocks"), || {
        (member.count("picket_blocks", &[])).is_ok_and(|it| it == count)
    })
}

fn expect_blocked_by(pair: &Pair, member: &Member) -> Result<()> {
    let _attempt = pair.east.begin_connecting(EAST, at(WEST, 1000))?;
    member.wait_for("a drop", || drops(member, "blocked").is_ok_and(|it| it > 0))
}

#[test]
fn blocks_reach_the_standby_also_one_that_was_off() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?.start()?;
    pair.a.ask("block 192.0.2.77")?;
    await_blocks(&pair.b, 1)?;

    // The list is longer than one message, and the standby still has the block that was lifted.
    pair.b.sync = None;
    pair.a.ask("unblock 192.0.2.77")?;
    let list = (1..10_000).map(|n| format!("172.16.{}.{}\n", n / 256, n % 256));
    fs::write(pair.a.path("list"), String::from_iter(list))?;
    pair.a.ask(&format!("block {EAST} --from-file list"))?;
    pair.b.start_sync()?;
    await_blocks(&pair.b, 10_000)?;
    pair.b.ask("unblock --from-file ../border-a/list")?;
    await_blocks(&pair.a, 1)?;

    // Without a state_dir, it loses its blocks with its power.
    pair.b.power_off()?;
    pair.b.plug_in()?;
    pair.b.start()?;
    await_blocks(&pair.b, 1)?;
    assert_eq!(pair.a.ask("blocks")?, pair.b.ask("blocks")?);
    pair.await_standby(&pair.b)?;
    pair.a.power_off()?;
    pair.b.await_active()?;
    expect_blocked_by(&pair, &pair.b)
}

#[test]
fn a_fleets_blocks_reach_every_box_and_cannot_be_forged_or_replayed() -> Result<()> {
    needs_a_pair!();
    let mut pair = pair(Mode::Routed)?;
    make_exporter(&pair, "ours")?;
    make_exporter(&pair, "theirs")?;
    for member in [&mut pair.a, &mut pair.b] {
        // Without [pair], each box can get the blocks only from the fleet.
        let follow = "[follow]\npolicy = 'unused'\npublic_key_file = '../ours.pub'\n";
        member.edit("fleet.toml", |text| {
            text.split("[pair]").take(1).chain([follow]).collect()
        })?;
        member.start_daemon()?;
        member.start_sync()?;
    }
    let run = |key: &str, command: &str| {
        let command = format!("{command} --fleet --fleet-config {key}.toml --json");
        anyhow::Ok(json_lines(&pair.spawn_picket(&command)?.finish()?))
    };
    let both_have = |count| {
        [&pair.a, &pair.b]
            .into_iter()
            .try_for_each(|it| await_blocks(it, count))
    };
    let await_refusal = |reason| {
        let refused = || (pair.a).sync_count("blocks_refused_total", &[("reason", reason)]);
        (pair.a).wait_for(reason, || refused().is_ok_and(|count| count > 0))
    };

    assert!(run("ours", "block west --policy border-a/policy").is_err());
    run("ours", "block west --yes --policy border-a/policy")?;
    both_have(1)?;
    let intruder = Intruder::join(&pair)?.in_bucket("picket-prod-blocks");
    let old = intruder.get("list")?;
    let block = run("ours", "block 192.0.2.77 192.0.2.78")?.remove(0);
    both_have(3)?;
    run("ours", "unblock west")?;
    both_have(2)?;
    assert_eq!(run("ours", "blocks")?.len(), 2);

    intruder.put("list", old)?;
    await_refusal("replayed")?;
    run("theirs", "block 192.0.2.79")?;
    await_refusal("forged")?;
    both_have(2)?;

    // NATS has lost the real list, and that lifts no other block.
    let id = block["id"].as_str().context("a block has an id")?;
    run("ours", &format!("unblock {id}"))?;
    both_have(1)
}
