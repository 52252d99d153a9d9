//! What one TCP connection sees: added latency and throughput, under ordinary scheduling.
//!
//! Both ends share one core, and the contender's packet thread has another.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_lab::{Echo, Netns, WAIT_LIMIT, connect, veth};

use super::contender::{Contender, Kind};
use super::plan::Plan;
use super::samples::Samples;
use super::workload::{FRAME_LEN, PROBE_CLIENT, PROBE_SERVER};
use crate::report::Report;
use crate::stats::quantile;

const QUANTILES: [(&str, f64); 2] = [("p50", 0.5), ("p99", 0.99)];
/// The time from one message to the next. A message and its echo are two packets.
const PACES: [(&str, Duration); 2] = [("", Duration::ZERO), ("_1000pps", Duration::from_millis(2))];

/// Call this on the core that the hosts are to use: their threads inherit it.
pub fn measure(mut contenders: Vec<Contender>, plan: &Plan, report: &mut Report) -> Result<()> {
    let (client, server) = veth((&Netns::new()?, "eth0"), (&Netns::new()?, "eth0"), 1)?;
    for (host, address) in [(&client, PROBE_CLIENT), (&server, PROBE_SERVER.ip())] {
        host.add_address(&format!("{address}/8"))?;
        host.up()?;
    }

    let mut added = PACES.map(|_| QUANTILES.map(|_| Samples::default()));
    let mut throughput = Samples::default();
    let at_each_pace = |client: &Netns, server: &Netns| -> Result<Vec<_>> {
        let trips = |(_, period)| round_trips(client, server, plan.round_trips, period);
        PACES.into_iter().map(trips).collect()
    };
    for _ in 0..plan.rounds {
        let cable = at_each_pace(client.netns(), server.netns())?;
        for contender in &mut contenders {
            let (times, gbps) = contender.awake(|Contender { rig, .. }| {
                let (client, server) = (rig.wire.east.netns(), rig.wire.west.netns());
                Ok((
                    at_each_pace(client, server)?,
                    stream(client, server, plan.stream)?,
                ))
            })?;
            for ((times, cable), added) in times.iter().zip(&cable).zip(&mut added) {
                for ((_, q), added) in QUANTILES.iter().zip(added) {
                    added.push(contender.kind, quantile(times, *q) - quantile(cable, *q));
                }
            }
            throughput.push(contender.kind, gbps);
        }
        contenders.rotate_left(1);
    }
    for ((pace, _), added) in PACES.iter().zip(&added) {
        for ((name, _), added) in QUANTILES.iter().zip(added) {
            added.report_medians(&format!("added_round_trip{pace}_{name}_us"), report);
        }
        let [ours, theirs] = [Kind::Picket, Kind::Nftables].map(|kind| added[0].median(kind));
        if let Some((ours, theirs)) = ours.zip(theirs) {
            report.ratio(&format!("round_trip{pace}_over_nftables"), ours / theirs);
        }
    }
    throughput.report_medians("tcp_gbps", report);
    throughput.report_ratios("tcp", report);
    Ok(())
}

/// The microseconds that each small message takes to come back. One is sent every `period`, and a
/// tenth as many as `count` if that is not zero.
fn round_trips(client: &Netns, server: &Netns, count: usize, period: Duration) -> Result<Vec<f64>> {
    let _echo = Echo::start(server, PROBE_SERVER)?;
    let mut stream = connect(client, PROBE_CLIENT, PROBE_SERVER, WAIT_LIMIT)?;
    let (mut message, first) = ([0; FRAME_LEN], Instant::now());
    let mut time = |number: usize| {
        thread::sleep((period * number as u32).saturating_sub(first.elapsed()));
        let start = Instant::now();
        stream.write_all(&message)?;
        stream.read_exact(&mut message)?;
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    let count = if period.is_zero() { count } else { count / 10 };
    (0..count).map(&mut time).collect()
}

/// Gigabits per second of payload that one connection delivers.
fn stream(client: &Netns, server: &Netns, duration: Duration) -> Result<f64> {
    const CHUNK: usize = 1 << 17;
    let listener = server.run(|| TcpListener::bind(PROBE_SERVER))?;
    let mut sender = connect(client, PROBE_CLIENT, PROBE_SERVER, WAIT_LIMIT)?;
    let (receiver, _) = listener.accept()?;
    receiver.set_read_timeout(Some(WAIT_LIMIT))?;
    let drain = |receiver: TcpStream| {
        io::copy(
            &mut io::BufReader::with_capacity(CHUNK, receiver),
            &mut io::sink(),
        )
    };
    let receiver = thread::spawn(move || drain(receiver));

    let (start, chunk, mut sent) = (Instant::now(), vec![0; CHUNK], 0);
    while start.elapsed() < duration {
        sender.write_all(&chunk)?;
        sent += CHUNK as u64;
    }
    sender.shutdown(Shutdown::Write)?;
    let received = receiver.join().expect("copying does not panic")?;
    ensure!(received == sent, "{received} of {sent} bytes arrived");
    Ok(received as f64 * 8.0 / start.elapsed().as_secs_f64() / 1e9)
}
