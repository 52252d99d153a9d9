//! A SYN flood that overflows the flow table.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, transfer};
use picket_lab::{PacketSocket, SocketPair, TcpFlags, needs, wait_for};

const TABLE: u64 = 2048;

/// Allowed SYNs that nobody answers, each from a new source, until `stop` or a million of them.
fn flood(border: &Border, stop: &AtomicBool) -> Result<()> {
    let sender = PacketSocket::on(&border.wire.east)?;
    let to = SocketAddrV4::new(Ipv4Addr::new(10, 2, 0, 20), 80);
    for number in (0..1_000_000_u32).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let [_, a, b, c] = number.to_be_bytes();
        let from = SocketAddrV4::new(Ipv4Addr::new(10, 1, 100 + a, b), 1024 + u16::from(c));
        sender.send(&SocketPair { from, to }.tcp(TcpFlags::SYN, number, 0, &[]))?;
        // The flood is to fill the table. Filling the link would stop any firewall's traffic.
        if number % 64 == 0 {
            thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

fn resident_kib(border: &Border) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", border.daemon.process.id()))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(line
        .context("no RssAnon")?
        .trim_end_matches("kB")
        .trim()
        .parse()?)
}

#[test]
fn a_syn_flood_on_a_full_table_stops_nobody_and_leaks_nothing() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    // The traffic record grows until it reaches its own limits, which `traffic_flood` tests.
    testbed.edit_config(|text| {
        format!("{text}\n[flows]\nmax = {TABLE}\n[traffic]\nenabled = false\n")
    })?;
    let border = testbed.start()?;
    let _server = border.west.serve(at(WEST, 80))?;
    let established = border.east.connect(EAST, at(WEST, 80))?;
    let buffers = |state| border.count("picket_umem_buffers", &[("state", state)]);
    let evicted = |least| {
        border.await_count(
            "picket_flow_events_total",
            &[("event", "evicted")],
            |count| count > least,
        )
    };

    let under_flood = || -> Result<u64> {
        evicted(TABLE)?;
        transfer(&established, 1_000_000)?;
        let before = resident_kib(&border)?;

        transfer(&established, 5_000_000)?;
        for _ in 0..10 {
            border.east.connect(EAST, at(WEST, 80))?;
        }
        // More frames than the UMEM has, so that a leak of each would empty it.
        evicted(2 * border.count("picket_umem_buffers_limit", &[])?)?;
        assert!(border.count("picket_flows", &[])? <= border.count("picket_flows_limit", &[])?);
        Ok(resident_kib(&border)?.saturating_sub(before))
    };
    let stop = AtomicBool::new(false);
    let grown_kib = thread::scope(|scope| {
        let flood = scope.spawn(|| flood(&border, &stop));
        let grown = under_flood();
        stop.store(true, Ordering::Relaxed);
        flood.join().expect("the flood does not panic")?;
        grown
    })?;
    assert!(grown_kib < 1024, "memory grew by {grown_kib} KiB");

    transfer(&established, 100_000)?;
    wait_for("every buffer to be free or lent to receive into", || {
        matches!((buffers("held"), buffers("sending")), (Ok(0), Ok(0)))
    })
}
