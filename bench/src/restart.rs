//! How long a restart stops a flow.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use picket_lab::{Appliance, Need, PATIENCE, Wire, usable_cores, wait_for};

use crate::report::Report;
use crate::stats::median;

const POLICY: &str = "version = 1
cluster = [{ name = 'east', networks = '10.1.0.0/16' }, { name = 'west', networks = '10.2.0.0/16' }]
rule = [{ action = 'allow', from = { cluster = 'east' }, ports = 'udp' }]
";
const CLIENT: ([u8; 4], u16) = ([10, 1, 0, 1], 7);
const SERVER: ([u8; 4], u16) = ([10, 2, 0, 1], 7);
const INTERVAL: Duration = Duration::from_micros(200);
const ROUNDS: usize = 3;
/// After this long, a flow outlives a crash.
const SAVED_WITHIN: Duration = Duration::from_secs(2);

/// The gap in forwarding when picket is stopped or killed, and started again. Needs root.
#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only a small table
    #[arg(long)]
    quick: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    Need::Root.check().context("this benchmark needs root")?;
    let (picket, folder, wire) = (
        picket_lab::built_picket()?,
        tempfile::tempdir()?,
        Wire::new(1)?,
    );
    let core = usable_cores()?.pop().context("there is no core")?;
    let config = folder.path().join("picket.toml");
    let text = Appliance::config(
        "policy.toml",
        &[("eth1", "east"), ("eth2", "west")],
        &[core],
    );
    fs::write(&config, text + "[timeouts]\nudp_unanswered = '1h'\n")?;
    fs::write(folder.path().join("policy.toml"), POLICY)?;
    wire.east.add_address("10.1.0.1/8")?;
    wire.west.add_address("10.2.0.1/8")?;
    let start = || Appliance::start(&wire.border, &picket, &config);
    let mut daemon = start()?;

    let client = (wire.east.netns()).run(|| UdpSocket::bind(SocketAddr::from(CLIENT)))?;
    let server = (wire.west.netns()).run(|| UdpSocket::bind(SocketAddr::from(SERVER)))?;
    server.connect(SocketAddr::from(CLIENT))?;
    for socket in [&client, &server] {
        socket.set_read_timeout(Some(PATIENCE))?;
    }
    client.send_to(b"open", SocketAddr::from(SERVER))?;
    server.recv(&mut [0])?;

    let mut report = Report::new();
    for &flows in &[1_000, 500_000][..if arguments.quick { 1 } else { 2 }] {
        fill(&wire, &daemon, flows)?;
        thread::sleep(SAVED_WITHIN);
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let mut restart = || {
                daemon.process.signal(signal)?;
                daemon.process.wait()?;
                daemon = start()?;
                Ok(())
            };
            let gaps = (0..ROUNDS).map(|_| longest_gap(&server, &client, &mut restart));
            let gap = median(&gaps.collect::<Result<Vec<_>>>()?);
            report.figure(
                &format!("restart_gap_{flows}_flows_ms"),
                signal.as_str(),
                gap,
            );
        }
    }
    Ok(report.print(arguments.json)?)
}

/// Opens flows, each from a new source port or to a new port, until the table has `flows`.
fn fill(wire: &Wire, daemon: &Appliance, flows: u32) -> Result<()> {
    let has_enough = || (daemon.metric("picket_flows", &[])).is_ok_and(|n| n >= flows.into());
    let began = Instant::now();
    while !has_enough() {
        anyhow::ensure!(began.elapsed() < PATIENCE, "the table does not fill");
        let socket = wire.east.netns().run(|| UdpSocket::bind("10.1.0.1:0"))?;
        for port in 1000..2000 {
            socket.send_to(b"x", SocketAddr::from((SERVER.0, port)))?;
        }
    }
    Ok(())
}

/// The most milliseconds between two of `sender`'s datagrams that arrive around `restart`.
fn longest_gap(
    sender: &UdpSocket,
    receiver: &UdpSocket,
    restart: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let flags = [(); 3].map(|()| AtomicBool::new(false));
    let [is_flowing, has_restarted, is_over] = &flags;
    let listen = || -> Result<f64> {
        let (mut last, mut longest) = (None::<Instant>, Duration::ZERO);
        let mut mark = [0];
        while mark != [1] {
            receiver.recv(&mut mark).context("the flow was lost")?;
            // What the last round left behind says nothing of this one.
            if last.is_none() && mark == [1] {
                mark = [0];
                continue;
            }
            longest = longest.max(last.map_or(Duration::ZERO, |last| last.elapsed()));
            last = Some(Instant::now());
            is_flowing.store(true, Relaxed);
        }
        Ok(longest.as_secs_f64() * 1e3)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                // Losses are what is being measured.
                let _ = sender.send(&[has_restarted.load(Relaxed).into()]);
                thread::sleep(INTERVAL);
            }
        });
        let listener = scope.spawn(listen);
        let flowing = wait_for("datagrams", || is_flowing.load(Relaxed));
        let restarted = flowing.and_then(|()| restart());
        has_restarted.store(true, Relaxed);
        let gap = listener.join().expect("listening does not panic");
        is_over.store(true, Relaxed);
        restarted.and(gap)
    })
}
