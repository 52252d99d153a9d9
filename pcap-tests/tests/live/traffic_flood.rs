//! The traffic record's limits, with a million flows and a flood of denials that never repeat.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::{Context, Result, ensure};
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, transfer};
use picket_lab::{PacketSocket, SocketPair, needs, wait_for};
use serde_json::Value;

use crate::operator::Operator;

const FLOWS: u64 = 1_000_000;
/// How many frames are sent before the box must catch up. One in four is denied.
const WINDOW: u32 = 4096;
/// The limits in `docs/traffic.md`. The flow table's memory is taken at the start.
const DAEMON_BYTES: u64 = 160 << 20;
const STORE_BYTES: u64 = (64 + 64 / 8) << 20;
const FILE_BYTES: u64 = 64 << 20;

/// A line of a process's status, such as `VmHWM`, in bytes.
fn memory(process: &str, line: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let mut words = status.split_whitespace();
    words.find(|word| word.strip_suffix(':') == Some(line));
    Ok(words.next().context("no such line")?.parse::<u64>()? << 10)
}

fn store_of(daemon: &str) -> Result<String> {
    let mut children = String::new();
    for task in fs::read_dir(format!("/proc/{daemon}/task"))? {
        children += &fs::read_to_string(task?.path().join("children")).unwrap_or_default();
    }
    Ok(children.trim().into())
}

/// Each frame has a pair of addresses and a port of its own, and so would need a row of its own.
fn flood(border: &Border, mut after_window: impl FnMut() -> Result<()>) -> Result<()> {
    let sender = PacketSocket::on(&border.wire.east)?;
    let judged = || border.count("picket_packets_total", &[]);
    for window in 0..4 * FLOWS as u32 / WINDOW {
        let before = judged()?;
        for number in window * WINDOW..(window + 1) * WINDOW {
            let [_, a, b, c] = number.to_be_bytes();
            let port = if number % 4 == 0 { 2000 } else { 1000 } + u16::from(a);
            let from = SocketAddrV4::new(Ipv4Addr::new(10, 1, 100 + b / 2, c), 40_000);
            let to = SocketAddrV4::new(Ipv4Addr::new(10, 2, 100, 1 + b % 2), port);
            sender.send(&SocketPair { from, to }.udp(SocketPair::UNUSED_MAC, 60))?;
        }
        wait_for("the box to catch up", || {
            judged().is_ok_and(|it| it > before + u64::from(WINDOW) / 2)
        })?;
        if window % 8 == 0 {
            after_window()?;
            if border.count("picket_flows", &[])? > FLOWS {
                return Ok(());
            }
        }
    }
    anyhow::bail!("the table never had {FLOWS} flows")
}

#[test]
#[ignore = "it takes minutes with a debug build, so .ci/run gives it the release build"]
fn a_million_flows_and_a_flood_of_denials_stay_within_the_limits() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80", "udp/1000-1999"]))?;
    testbed.add_config(
        "[flows]\nmax = 1700000\n[timeouts]\nudp_unanswered = '1h'\n[traffic]\nmax_megabytes = 64",
    )?;
    let border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    let real = border.east.connect(EAST, at(WEST, 80))?;
    let daemon = border.daemon.process.id().to_string();
    let (at_start, mut most) = (memory(&daemon, "RssAnon")?, 0);
    let mut measure = || {
        most = most.max(memory(&daemon, "RssAnon")?);
        let file = fs::metadata(border.path("run/traffic.redb")).map_or(0, |it| it.len());
        ensure!(file <= FILE_BYTES, "the file has {file} bytes");
        Ok(())
    };
    flood(&border, &mut measure)?;
    transfer(&real, 100_000)?;

    let mut report = Value::Null;
    for _ in 0..5 {
        let mut command = border.command("traffic --json")?;
        // A debug build of the store needs longer than one wait.
        (0..5).find_map(|_| command.wait().ok());
        report = serde_json::from_str(&command.finish()?)?;
        measure()?;
        if report["lacks_open_flows"] == false {
            break;
        }
    }
    let (grown, store) = (most - at_start, memory(&store_of(&daemon)?, "VmHWM")?);
    let file = border.count("picket_traffic_file_bytes", &[])?;
    let [daemon_mib, store_mib, file_mib] = [grown, store, file].map(|it| it >> 20);
    println!(
        "the daemon grew by {daemon_mib} MiB; the store took {store_mib} and its file {file_mib}"
    );
    assert!(grown <= DAEMON_BYTES, "the daemon grew by {grown} bytes");
    assert!(store <= STORE_BYTES, "the store took {store} bytes");
    assert!(report["unsaved"].is_null() && report["unreadable"].is_null());

    // Everything is in a row, or is said to be missing.
    let rows = report["rows"].as_array().context("no rows")?;
    let number = |value: &Value| value.as_u64().unwrap_or(0);
    let accounted = |verdict: &str, missed: &str| {
        let rows = rows.iter().filter(|row| row["verdict"] == verdict);
        let flows = rows.map(|row| number(&row["flows"]));
        flows.sum::<u64>() + number(&report["missed"][missed]["flows"])
    };
    assert_eq!(accounted("denied", "denied"), border.drops("policy")?);
    let opened = border.count("picket_flow_events_total", &[("event", "opened")])?;
    let (least, waiting) = (
        accounted("allowed", "crossed"),
        number(&report["uncounted"]),
    );
    assert!(
        (least..=least + waiting).contains(&opened),
        "{least} + {waiting}, of {opened}"
    );
    let kept = |row: &Value| row["port"] == "tcp/80" && number(&row["bytes"]) > 200_000;
    assert!(
        rows.iter().any(kept),
        "the flood displaced a real connection"
    );
    Ok(())
}
