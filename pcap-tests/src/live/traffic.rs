//! Real sockets on the two hosts.

use std::io::{Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::thread;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use picket_lab::{Echo, Link, Netns, WAIT_LIMIT, begin_connecting, connect, round_trip};

/// A host with one link, on which it treats every other address as directly reachable.
pub struct Host(Link);

impl Host {
    pub fn new(link: &Link) -> Result<Self> {
        link.add_route("0.0.0.0/0", None)?;
        link.add_route("::/0", None)?;
        Ok(Self(link.clone()))
    }

    pub fn netns(&self) -> &Netns {
        self.0.netns()
    }

    pub fn add_address(&self, address: IpAddr) -> Result<()> {
        self.0.add_address(&IpNet::from(address).to_string())
    }

    pub fn serve(&self, address: SocketAddr) -> Result<Echo> {
        Echo::start(self.netns(), address)
    }

    /// A connection to an [`Echo`] that has answered once.
    pub fn connect(&self, from: IpAddr, to: SocketAddr) -> Result<TcpStream> {
        let stream = connect(self.netns(), from, to, WAIT_LIMIT)
            .with_context(|| format!("{from} cannot connect to {to}"))?;
        round_trip(&stream, WAIT_LIMIT)?;
        Ok(stream)
    }

    /// Sends a SYN and does not wait.
    pub fn begin_connecting(&self, from: IpAddr, to: SocketAddr) -> Result<TcpStream> {
        Ok(begin_connecting(self.netns(), from, to)?)
    }

    /// A UDP socket that is connected to `to`. Its reads time out after [`WAIT_LIMIT`].
    pub fn udp(&self, from: SocketAddr, to: SocketAddr) -> Result<UdpSocket> {
        let socket = self.netns().run(|| picket_lab::bind_udp(from))?;
        socket.connect(to)?;
        socket.set_read_timeout(Some(WAIT_LIMIT))?;
        Ok(socket)
    }

    /// Checks that a datagram of `length` bytes comes back from an [`Echo`] as it was sent.
    pub fn exchange_datagram(&self, from: IpAddr, to: SocketAddr, length: usize) -> Result<()> {
        let socket = self.udp(SocketAddr::new(from, 0), to)?;
        let (sent, mut answer) = (random_bytes(length), vec![0; length + 1]);
        socket.send(&sent)?;
        let received = socket
            .recv(&mut answer)
            .with_context(|| format!("no answer from {to}"))?;
        ensure!(answer[..received] == sent, "the datagram from {to} differs");
        Ok(())
    }
}

/// Sends `length` bytes to an [`Echo`], and checks that every one comes back in order.
pub fn transfer(stream: &TcpStream, length: usize) -> Result<()> {
    let (sent, mut received) = (random_bytes(length), vec![0; length]);
    thread::scope(|scope| {
        scope.spawn(|| { stream }.write_all(&sent));
        let read = { stream }.read_exact(&mut received);
        if read.is_err() {
            // Releases the writer.
            let _ = stream.shutdown(Shutdown::Both);
        }
        read
    })
    .context("the transfer broke off")?;
    ensure!(sent == received, "the transfer was altered");
    Ok(())
}

fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
