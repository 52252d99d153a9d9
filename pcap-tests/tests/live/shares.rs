//! A flood from west leaves east its share of the daemon's rate limits.

use std::fs;

use anyhow::Result;
use pcap_tests::live::{EAST, Testbed, WEST, allowing, at, rule};
use picket_lab::{needs, wait_for};

use crate::operator::{Operator, json_lines};

#[test]
fn every_drop_from_east_is_logged_while_west_exceeds_the_rate() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    testbed.add_config("[flow_log]\npath = 'flows.log'\nlines_per_second = 40")?;
    let border = testbed.start()?;
    let flood = border.west.udp(at(WEST, 0), at(EAST, 9))?;
    let quiet = border.east.udp(at(EAST, 0), at(WEST, 8))?;
    border.dropping("policy", || Ok(quiet.send(b"x")?))?;
    for _ in 0..5 {
        border.dropping("policy", || {
            Ok((0..100).try_for_each(|_| flood.send(b"x").map(drop))?)
        })?;
        quiet.send(b"x")?;
    }
    wait_for("east's six drops in the log", || {
        let lines = json_lines(&fs::read_to_string(border.path("flows.log")).unwrap_or_default());
        lines
            .iter()
            .filter(|line| line["destination"]["port"] == 8)
            .count()
            == 6
    })?;
    assert!(border.count("picket_flow_log_lost_total", &[("reason", "rate_limit")])? > 0);
    Ok(())
}

#[test]
fn east_gets_every_icmp_error_while_west_exceeds_the_rate() -> Result<()> {
    needs!(root);
    const PROBES: u64 = 50;
    let testbed =
        Testbed::routed(&(allowing(&["udp"]) + &rule("allow", "west", "east", &["udp"])))?;
    testbed.set_workers(1)?;
    testbed.edit_config(|text| format!("mode = 'routed'\n{text}"))?;
    let border = testbed.start()?;
    let flood = border.west.udp(at(WEST, 0), at(EAST, 9))?;
    let quiet = border.east.udp(at(EAST, 0), at(WEST, 8))?;
    flood.set_ttl(1)?;
    quiet.set_ttl(1)?;
    wait_for("west's errors to be held back", || {
        (0..1000).for_each(|_| drop(flood.send(b"x")));
        border.drops("ttl_expired").unwrap() > border.wire.west.received().unwrap() + 1000
    })?;
    let before = border.wire.east.received()?;
    (0..1000).for_each(|_| drop(flood.send(b"x")));
    (0..PROBES).try_for_each(|_| quiet.send(b"x").map(drop))?;
    wait_for("east's errors", || {
        border
            .wire
            .east
            .received()
            .is_ok_and(|now| now >= before + PROBES)
    })
}
