//! TCP connections of which the test holds both ends.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pcap_tests::live::pair::{Member, Pair};
use pcap_tests::live::{EAST, FAMILIES, WEST, at, is_silent};
use picket_lab::{WAIT_LIMIT, connect};

/// Each is a client and its server.
pub struct Connections(pub Vec<[TcpStream; 2]>);

impl Connections {
    /// From east to west, alternating between IPv4 and IPv6.
    pub fn open(pair: &Pair, port: u16, count: usize) -> Result<Self> {
        let everywhere: SocketAddr = format!("[::]:{port}").parse()?;
        let listener = pair.west.netns().run(|| TcpListener::bind(everywhere))?;
        let open = |number: usize| {
            let (from, to) = FAMILIES[number % 2];
            let client = connect(pair.east.netns(), from, at(to, port), WAIT_LIMIT)?;
            let (server, _) = listener.accept()?;
            server.set_read_timeout(Some(WAIT_LIMIT))?;
            Ok([client, server])
        };
        (0..count).map(open).collect::<Result<_>>().map(Self)
    }

    /// Every server sends, and then every client.
    pub fn all_work(&self) -> Result<()> {
        for (speaker, listener) in [(1, 0), (0, 1)] {
            for ends in &self.0 {
                (&ends[speaker]).write_all(&[7; 1000])?;
            }
            for (number, ends) in self.0.iter().enumerate() {
                let read = (&ends[listener]).read_exact(&mut [0; 1000]);
                read.with_context(|| format!("connection {number} broke"))?;
            }
        }
        Ok(())
    }

    /// Checks that `member` drops the first server's data for `reason`.
    pub fn first_is_dropped(&self, member: &Member, reason: &str) -> Result<()> {
        let [client, server] = &self.0[0];
        { server }.write_all(b"anyone there?")?;
        member.wait_for(reason, || {
            drops(member, reason).is_ok_and(|count| count > 0)
        })?;
        ensure!(is_silent(client), "the server was heard");
        Ok(())
    }
}

pub fn drops(member: &Member, reason: &str) -> Result<u64> {
    member.count("picket_drops_total", &[("reason", reason)])
}

/// Checks that no segment was dropped as not belonging to its flow.
pub fn none_misjudged(member: &Member) -> Result<()> {
    for reason in ["no_flow", "tcp_window", "tcp_state", "one_way"] {
        ensure!(
            drops(member, reason)? == 0,
            "{} dropped some as {reason}",
            member.name
        );
    }
    Ok(())
}

/// Does `action` while east keeps trying ports that policy denies, and checks that none opened.
pub fn while_knocking(pair: &mut Pair, action: impl FnOnce(&mut Pair) -> Result<()>) -> Result<()> {
    let (east, closed) = (pair.east.netns().clone(), at(WEST, 2000));
    let listener = pair.west.netns().run(|| TcpListener::bind(closed))?;
    let server = pair.west.udp(closed, at(EAST, 2000))?;
    let client = pair.east.udp(at(EAST, 2000), closed)?;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let knock = || {
            let _ = client.send(b"knock");
            connect(&east, EAST, closed, Duration::from_millis(20)).is_ok()
        };
        let is_over = &is_over;
        let knocker = scope.spawn(move || {
            (0..20_000)
                .take_while(|_| !is_over.load(Relaxed))
                .any(|_| knock())
        });
        let outcome = action(pair);
        is_over.store(true, Relaxed);
        ensure!(
            knocker.join().is_ok_and(|opened| !opened),
            "a denied connection opened"
        );
        outcome
    })?;
    listener.set_nonblocking(true)?;
    ensure!(
        listener.accept().is_err() && is_silent(&server),
        "a denied packet crossed"
    );
    Ok(())
}
