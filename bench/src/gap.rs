//! Measures how long an event interrupts a flow, with a flow table of a given size.

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use picket_lab::{Appliance, Netns, WAIT_LIMIT, wait_for};

const INTERVAL: Duration = Duration::from_micros(200);

/// Opens flows, each from a new source port or to a new port, until the table has `flows`.
pub fn fill(host: &Netns, server: IpAddr, daemon: &Appliance, flows: u32) -> Result<()> {
    let has_enough = || (daemon.metric("picket_flows", &[])).is_ok_and(|n| n >= flows.into());
    let began = Instant::now();
    while !has_enough() {
        anyhow::ensure!(began.elapsed() < WAIT_LIMIT, "the table does not fill");
        let socket = host.run(|| UdpSocket::bind("0.0.0.0:0"))?;
        for port in 1000..2000 {
            socket.send_to(b"x", (server, port))?;
        }
    }
    Ok(())
}

/// The longest gap, in milliseconds, between two of `sender`'s datagrams that arrive around `event`.
pub fn longest_gap(
    sender: &UdpSocket,
    receiver: &UdpSocket,
    event: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let flags = [(); 3].map(|()| AtomicBool::new(false));
    let [is_flowing, has_ended, is_over] = &flags;
    let listen = || -> Result<f64> {
        let (mut last, mut longest) = (None::<Instant>, Duration::ZERO);
        let mut mark = [0];
        while mark != [1] {
            receiver.recv(&mut mark).context("the flow was lost")?;
            // Skip datagrams that are left over from the previous round.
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
                let _ = sender.send(&[has_ended.load(Relaxed).into()]);
                thread::sleep(INTERVAL);
            }
        });
        let listener = scope.spawn(listen);
        let flowing = wait_for("datagrams", || is_flowing.load(Relaxed));
        let ended = flowing.and_then(|()| event());
        has_ended.store(true, Relaxed);
        let gap = listener.join().expect("listening does not panic");
        is_over.store(true, Relaxed);
        ended.and(gap)
    })
}
