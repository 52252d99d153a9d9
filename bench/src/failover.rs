//! An active and standby pair, with keepalived and the timers that are shipped.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pcap_tests::live::pair::{Member, Mode, Pair, Timers};
use pcap_tests::live::{EAST, WEST, allowing, at};
use picket_lab::servers::tool;
use picket_lab::{Need, WAIT_LIMIT};

use crate::gap::{fill, longest_gap};
use crate::live;
use crate::options::Options;
use crate::report::Report;
use crate::stats::{median, quantile};

type Failure = fn(&mut Member) -> Result<()>;

const FAILURES: [(&str, Failure); 3] = [
    ("power_loss", Member::power_off),
    ("daemon_killed", Member::kill_daemon),
    ("switch_over", |member| member.ask("pair switch").map(drop)),
];

pub fn run(arguments: &Options) -> Result<()> {
    let nats = tool("nats-server");
    let needs = [
        Need::Root,
        Need::Program("keepalived"),
        Need::Program(&nats),
    ];
    needs.into_iter().try_for_each(Need::check)?;
    let (rounds, lags, flows) = match arguments.quick {
        true => (1, 10, 10_000),
        false => (5, 200, 500_000),
    };
    let mut report = Report::new();
    eprintln!("measuring gaps");
    for (name, mode) in [("routed", Mode::Routed), ("wire", Mode::Wire)] {
        for (cause, failure) in FAILURES {
            let gaps: Vec<_> = (0..rounds)
                .map(|_| gap(mode, failure))
                .collect::<Result<_>>()?;
            report.figure(&format!("{name}_gap_median_ms"), cause, median(&gaps));
            report.figure(
                &format!("{name}_gap_longest_ms"),
                cause,
                quantile(&gaps, 1.0),
            );
        }
    }
    eprintln!("measuring replication");
    let mut pair = new_pair(Mode::Routed)?.start()?;
    let lags: Vec<_> = (0..lags).map(|n| lag(&pair, n)).collect::<Result<_>>()?;
    for (name, q) in [("p50", 0.5), ("p99", 0.99)] {
        report.figure("replication_lag_ms", name, quantile(&lags, q));
    }
    let seconds = full_copy(&mut pair, flows)?;
    report.figure("whole_copy_s", &format!("{flows}_flows"), seconds);
    drop(pair);
    eprintln!("measuring the cost to forwarding");
    live::compare_with_paired(arguments.quick, &mut report)?;
    Ok(report.print(arguments.json)?)
}

/// Each box has one worker, since both share this machine.
fn new_pair(mode: Mode) -> Result<Pair> {
    let pair = Pair::new(mode, Timers::Shipped, &allowing(&["udp"]))?;
    for member in [&pair.a, &pair.b] {
        member.edit("picket.toml", |text| {
            let is_kept = |line: &&str| *line != "[workers]" && !line.starts_with("cores");
            let text = Vec::from_iter(text.lines().filter(is_kept)).join("\n");
            text + "\n[timeouts]\nudp_unanswered = '1h'\n"
        })?;
    }
    Ok(pair)
}

/// Measures one gap. The server is the sender, so only a copied flow lets its datagrams through.
fn gap(mode: Mode, failure: Failure) -> Result<f64> {
    let mut pair = new_pair(mode)?.start()?;
    let client = pair.east.udp(at(EAST, 7), at(WEST, 7))?;
    let server = pair.west.udp(at(WEST, 7), at(EAST, 7))?;
    client.send(b"open")?;
    server.recv(&mut [0])?;
    pair.b.await_flows(1)?;
    longest_gap(&server, &client, || {
        // So that the failure falls anywhere between two of keepalived's adverts.
        thread::sleep(Duration::from_millis(fastrand::u64(..100)));
        failure(&mut pair.a)?;
        pair.b.await_active()
    })
}

/// Milliseconds from a flow's first packet until the standby has it, as its `number`th.
fn lag(pair: &Pair, number: u16) -> Result<f64> {
    let client = pair.east.udp(at(EAST, 7), at(WEST, 1000 + number))?;
    let _server = pair.west.udp(at(WEST, 1000 + number), at(EAST, 7))?;
    thread::sleep(Duration::from_millis(fastrand::u64(..100)));
    let began = Instant::now();
    client.send(b"open")?;
    while pair.b.count("picket_flows", &[])? <= number.into() {
        ensure!(began.elapsed() < WAIT_LIMIT, "a flow was not copied");
        thread::sleep(Duration::from_millis(2));
    }
    Ok(began.elapsed().as_secs_f64() * 1e3)
}

/// Seconds from the start of an empty standby's `picket sync` until it is ready.
fn full_copy(pair: &mut Pair, flows: u32) -> Result<f64> {
    pair.b.power_off()?;
    let active = pair.a.daemon.as_ref().context("it has no daemon")?;
    fill(pair.east.netns(), WEST, active, flows)?;
    pair.b.plug_in()?;
    pair.b.start_daemon()?;
    let began = Instant::now();
    pair.b.start_sync()?;
    pair.b.wait_for("the copy", || pair.b.is_ready())?;
    let seconds = began.elapsed().as_secs_f64();
    ensure!(
        pair.b.count("picket_flows", &[])? >= flows.into(),
        "the copy is incomplete"
    );
    Ok(seconds)
}
