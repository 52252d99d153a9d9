//! Prometheus, and what the daemon costs when nothing happens.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use pcap_tests::live::{Border, EAST, WEST, allowing, at, transfer};
use picket_lab::{Appliance, needs, usable_cores};

#[test]
fn promtool_accepts_the_metrics() -> Result<()> {
    needs!(root, "promtool");
    let border = Border::start(&allowing(&["tcp/80"]))?;
    border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")?;
    fs::write(border.path("metrics"), border.daemon.get("/metrics")?)?;

    let mut promtool = Command::new("promtool");
    promtool
        .args(["check", "metrics"])
        .stdin(File::open(border.path("metrics"))?);
    border.wire.border.spawn(&mut promtool)?.finish()?;
    border.daemon.get("/healthz")?;
    Ok(())
}

#[test]
fn denied_packets_are_counted_exactly_and_make_no_flow() -> Result<()> {
    needs!(root);
    const COUNT: u64 = 50;
    const FRAME: u64 = 14 + 20 + 8 + 100;
    let border = Border::start(&allowing(&["udp/7"]))?;
    let _server = border.west.serve(at(WEST, 7))?;
    border.east.exchange_datagram(EAST, at(WEST, 7), 100)?;

    let denied = border.east.udp(at(EAST, 0), at(WEST, 8))?;
    for _ in 0..COUNT {
        denied.send(&[0; 100])?;
    }
    let dropped = [("port", "eth1"), ("verdict", "drop")];
    border.await_count("picket_packets_total", &dropped, |count| count >= COUNT)?;
    assert_eq!(border.count("picket_packets_total", &dropped)?, COUNT);
    assert_eq!(border.count("picket_bytes_total", &dropped)?, COUNT * FRAME);
    assert_eq!(border.drops("policy")?, COUNT);
    assert_eq!(border.count("picket_flows", &[])?, 1);
    assert_eq!(border.count("picket_ring_drops_total", &[])?, 0);
    Ok(())
}

#[test]
fn the_mode_of_each_port_is_reported() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let modes = [("xdp_mode", "native"), ("socket_mode", "copy")];
    assert_eq!(border.count("picket_port_info", &modes)?, 2);
    let log = border.daemon.process.stderr();
    assert!(log.contains("native") && log.contains("copy"), "{log}");
    Ok(())
}

#[test]
fn stuck_scrapers_hold_up_neither_traffic_nor_other_scrapers() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    // Some never finish their request, and the others never read the answer.
    let requests = ["GET /met", "GET /metrics HTTP/1.1\r\nHost: box\r\n\r\n"];
    let stall = |request: &&str| {
        let mut stream = TcpStream::connect(Appliance::METRICS)?;
        stream.write_all(request.as_bytes())?;
        io::Result::Ok(stream)
    };
    let stall_many = || {
        requests
            .iter()
            .cycle()
            .take(100)
            .map(stall)
            .collect::<io::Result<Vec<_>>>()
    };
    let _stuck = border.wire.border.run(stall_many)?;

    let _server = border.west.serve(at(WEST, 80))?;
    transfer(&border.east.connect(EAST, at(WEST, 80))?, 1_000_000)?;
    border.await_count("picket_bytes_total", &[], |bytes| bytes > 2_000_000)
}

/// One file of each worker's folder in `/proc`.
fn of_each_worker(border: &Border, file: &str) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for task in fs::read_dir(format!("/proc/{}/task", border.daemon.process.id()))? {
        let task = task?.path();
        if fs::read_to_string(task.join("comm")).is_ok_and(|name| name.contains("worker")) {
            found.push(fs::read_to_string(task.join(file))?);
        }
    }
    assert_eq!(found.len(), 2);
    Ok(found)
}

#[test]
fn each_worker_is_pinned_to_its_core() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let statuses = of_each_worker(&border, "status")?;
    for (status, core) in statuses.iter().zip(usable_cores()?.iter().cycle()) {
        assert!(
            status.contains(&format!("Cpus_allowed_list:\t{core}\n")),
            "{status}"
        );
    }
    Ok(())
}

#[test]
fn idle_workers_sleep() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    let _server = border.west.serve(at(WEST, 80))?;
    transfer(&border.east.connect(EAST, at(WEST, 80))?, 100_000)?;

    // Load on the machine takes CPU time away from a thread, so it cannot make this fail.
    let awake = || -> Result<Duration> {
        let stats = of_each_worker(&border, "schedstat")?;
        let running = |line: &String| {
            line.split(' ')
                .next()?
                .parse()
                .ok()
                .map(Duration::from_nanos)
        };
        stats
            .iter()
            .map(running)
            .sum::<Option<_>>()
            .context("schedstat starts with a time")
    };
    let (start, before) = (Instant::now(), awake()?);
    thread::sleep(Duration::from_secs(1));
    let (used, elapsed) = (awake()? - before, start.elapsed());
    assert!(
        used < elapsed / 50,
        "idle workers ran for {used:?} of {elapsed:?}"
    );
    Ok(())
}
