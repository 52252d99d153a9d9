//! How long a restart stops a flow.

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use picket_lab::{Appliance, Need, WAIT_LIMIT, Wire, usable_cores};

use crate::gap::{fill, longest_gap};
use crate::options::Options;
use crate::report::Report;
use crate::stats::median;

const POLICY: &str = "version = 1
cluster = [{ name = 'east', networks = '10.1.0.0/16' }, { name = 'west', networks = '10.2.0.0/16' }]
rule = [{ action = 'allow', from = { cluster = 'east' }, ports = 'udp' }]
";
const CLIENT: ([u8; 4], u16) = ([10, 1, 0, 1], 7);
const SERVER: ([u8; 4], u16) = ([10, 2, 0, 1], 7);
const ROUNDS: usize = 3;
/// A flow that is this old has been saved, so it survives a crash.
const SAVED_WITHIN: Duration = Duration::from_secs(2);

pub fn run(arguments: &Options) -> Result<()> {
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
        socket.set_read_timeout(Some(WAIT_LIMIT))?;
    }
    client.send_to(b"open", SocketAddr::from(SERVER))?;
    server.recv(&mut [0])?;

    let (mut report, mut with_few) = (Report::new(), HashMap::new());
    for &flows in &[1_000, 500_000][..if arguments.quick { 1 } else { 2 }] {
        fill(wire.east.netns(), SERVER.0.into(), &daemon, flows)?;
        // A new process first writes all of its flows again, and a stop waits for that.
        let pauses = [("", Duration::ZERO), ("_settled", SAVED_WITHIN)];
        for (suffix, pause) in &pauses[..if arguments.quick { 1 } else { 2 }] {
            thread::sleep(SAVED_WITHIN);
            for signal in [Signal::SIGTERM, Signal::SIGKILL] {
                let mut restart = || {
                    daemon.process.signal(signal)?;
                    daemon.process.wait()?;
                    daemon = start()?;
                    Ok(())
                };
                let gaps = (0..ROUNDS).map(|_| {
                    thread::sleep(*pause);
                    longest_gap(&server, &client, &mut restart)
                });
                let gap = median(&gaps.collect::<Result<Vec<_>>>()?);
                let who = format!("{signal}{suffix}");
                report.figure(&format!("restart_gap_{flows}_flows_ms"), &who, gap);
                if let Some(few) = with_few.insert(who.clone(), gap) {
                    report.ratio(&format!("restart_gap_{}", who.to_lowercase()), gap / few);
                }
            }
        }
    }
    Ok(report.print(arguments.json)?)
}
