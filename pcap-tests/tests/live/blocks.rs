//! `picket block`, `blocks`, `unblock` and `explain --live`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, at, picket};
use picket_lab::{Process, needs, wait_for};
use serde_json::Value;

use crate::operator::{Operator, Pair, json_lines, with_pods};

const QUESTION: &str = "east/shop/web-0 west/bank/db-0 tcp/80";

fn policy() -> String {
    with_pods("web-0", &["tcp/80-89"])
}

fn start(more_config: &str) -> Result<Border> {
    let testbed = Testbed::new(&policy())?;
    testbed.edit_config(|text| format!("state_dir = 'state'\n{text}{more_config}"))?;
    testbed.start()
}

fn expect_blocked(border: &Border) -> Result<()> {
    border.expect_closed(&border.east, EAST, at(WEST, 89), "blocked")?;
    border.expect_closed(&border.west, WEST, at(EAST, 89), "blocked")
}

fn id_of(block: &Value) -> Result<&str> {
    block["id"].as_str().context("a block has an id")
}

#[test]
fn a_block_cuts_at_once_and_is_shown_everywhere() -> Result<()> {
    needs!(root);
    let border = start("")?;
    let [open, spared] =
        [(0, 80), (1, 81)].map(|(it, port)| Pair::open(&border, FAMILIES[it], port));
    let (open, spared) = (open?, spared?);
    let offline = border.spawn_picket(&format!("explain --policy policy --json {QUESTION}"))?;
    let explain = || border.one(&format!("explain --live {QUESTION}"));
    assert_eq!([explain()?], json_lines(&offline.finish()?)[..]);
    let rehearsal = border
        .command("block east/shop/web-0 --dry-run")?
        .finish()?;
    assert!(
        rehearsal.starts_with("This cuts 1 open flow "),
        "{rehearsal}"
    );
    open.server_sends(1000)?;

    let monitor = border.listen("monitor --json")?;
    let mut sudo = Command::new(picket());
    sudo.args("block east/shop/web-0 --reason miner --json --config picket.toml".split(' '));
    sudo.env("SUDO_USER", "on-call")
        .current_dir(border.path(""));
    let mut block = json_lines(&Process::spawn(&mut sudo)?.finish()?).remove(0);
    let flows_cut = block.as_object_mut().and_then(|it| it.remove("flows_cut"));
    assert_eq!(flows_cut, Some(1.into()));
    assert_eq!(border.one(&format!("flows {EAST}"))?["ended"], "blocked");
    open.expect_cut(&border, "blocked")?;
    expect_blocked(&border)?;
    spared.server_sends(1000)?;

    let who_and_why = ["user", "sudo_user", "reason"].map(|key| &block[key]);
    assert_eq!(who_and_why, ["root", "on-call", "miner"]);
    assert_eq!(border.one("blocks")?, block);
    assert_eq!(border.one("status")?["blocks"]["newest"][0], block);
    let answer = explain()?;
    assert_eq!([&answer["verdict"], &answer["reason"]], ["deny", "blocked"]);
    assert_eq!(answer["block"], block);
    for kind in ["closed", "dropped"] {
        let is_shown = |it: &Value| it["event"] == kind && it["block"] == block;
        wait_for(kind, || json_lines(&monitor.stdout()).iter().any(is_shown))?;
    }
    let labels = [
        ("id", id_of(&block)?),
        ("reason", "miner"),
        ("user", "on-call"),
    ];
    assert!(border.count("picket_block_created_timestamp_seconds", &labels)? > 0);

    assert_eq!(border.one(&format!("unblock {}", id_of(&block)?))?, block);
    assert_eq!(border.count("picket_blocks", &[])?, 0);
    Pair::open(&border, FAMILIES[0], 82).map(drop)
}

#[test]
fn a_block_drops_in_audit_mode_and_ends_by_itself() -> Result<()> {
    needs!(root);
    let border = start("\n[enforcement]\nmode = 'audit'\n")?;
    let open = Pair::open(&border, FAMILIES[0], 80)?;
    border.one(&format!("block {WEST} --for 1h"))?;
    open.expect_cut(&border, "blocked")?;
    expect_blocked(&border)?;
    border.one("unblock --all")?;

    border.one(&format!("block {WEST} --for 1s"))?;
    border.await_count("picket_blocks", &[], |count| count == 0)?;
    Pair::open(&border, FAMILIES[0], 81).map(drop)
}

#[test]
fn a_block_follows_its_pod_through_a_rollback_a_broken_policy_and_a_reboot() -> Result<()> {
    needs!(root);
    let mut border = start("")?;
    let moved = "10.1.0.11".parse()?;
    border.east.add_address(moved)?;
    border.reload(&with_pods("web-0", &["tcp/80-90"]))?;
    border.reloading("failure", || border.write_policy("broken"))?;
    border.one("block east/shop")?;
    expect_blocked(&border)?;
    border.one("rollback")?;
    expect_blocked(&border)?;

    border.reload(&policy().replace("10.1.0.10", "10.1.0.11"))?;
    border.expect_closed(&border.east, moved, at(WEST, 80), "blocked")?;
    Pair::open(&border, FAMILIES[0], 81)?;

    border.daemon.process.kill()?;
    fs::remove_dir_all(border.path("run"))?;
    border.start_again()?;
    border.expect_closed(&border.east, moved, at(WEST, 80), "blocked")?;

    border.daemon.process.kill()?;
    let (path, saved) = (
        border.path("state/blocks"),
        fs::read_to_string(border.path("state/blocks"))?,
    );
    for damaged in [
        "",
        &saved[..saved.len() / 2],
        &saved.replace("shop", "shoq"),
    ] {
        fs::write(&path, damaged)?;
        let error = format!("{:#}", border.start_again().unwrap_err());
        assert!(
            error.contains("state/blocks: the file is damaged"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn mistakes_are_refused_and_block_nothing() -> Result<()> {
    needs!(root);
    let border = start("")?;
    fs::write(border.path("bad.txt"), "192.0.2.1\n192.0.2.300\n")?;
    for (command, words) in [
        ("block east/shop/web0", "did you mean `east/shop/web-0`"),
        ("block east/shp", "did you mean `east/shop`"),
        ("block eats", "did you mean `east`"),
        ("block west", "--yes"),
        ("block 0.0.0.0/0", "--yes"),
        ("block 10.0.0.0/8", "the whole cluster east"),
        ("block 10.1.0.10/16", "host bits"),
        ("block east/shop --port tcp/ssh", "by its number"),
        ("block east/shop --for 0s", "from 1s"),
        ("block --from-file bad.txt", "bad.txt:2"),
        ("unblock 10.1.0.10", "no block has"),
    ] {
        let refusal = border.refusal(command)?;
        assert!(refusal.contains(words), "{command}: {refusal}");
    }
    assert_eq!(border.count("picket_blocks", &[])?, 0);
    border.one("block west --yes")?;
    expect_blocked(&border)
}

#[test]
fn ten_thousand_addresses_are_blocked_in_one_step() -> Result<()> {
    needs!(root);
    let border = start("")?;
    let [cut, spared] =
        [(0, 80), (1, 81)].map(|(it, port)| Pair::open(&border, FAMILIES[it], port));
    let lines = (1..10_000).map(|n| format!("172.16.{}.{} ; listed\r\n", n / 256, n % 256));
    let list = format!("\u{feff}# a feed\r\n{}{EAST}", String::from_iter(lines));
    fs::write(border.path("list.txt"), list)?;
    border.command("block --from-file list.txt")?.finish()?;
    assert_eq!(border.count("picket_blocks", &[])?, 10_000);
    cut?.expect_cut(&border, "blocked")?;
    spared?.server_sends(100_000)?;
    assert_eq!(border.lines("unblock --from-file list.txt")?.len(), 10_000);
    Pair::open(&border, FAMILIES[0], 82).map(drop)
}
