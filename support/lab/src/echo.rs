//! A server that sends back whatever it receives, and a client to go with it.

use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{Domain, SockRef, Socket, Type};

use crate::{Netns, WAIT_LIMIT};

/// Echoes TCP and UDP at one address until it is dropped.
#[derive(Debug)]
pub struct Echo {
    tcp: TcpListener,
    udp: UdpSocket,
}

impl Echo {
    pub fn start(netns: &Netns, address: SocketAddr) -> Result<Self> {
        let (tcp, udp) = netns
            .run(|| io::Result::Ok((TcpListener::bind(address)?, bind_udp(address)?)))
            .with_context(|| format!("cannot listen on {address}"))?;
        let (listener, socket) = (tcp.try_clone()?, udp.try_clone()?);
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                thread::spawn(move || echo_stream(&stream));
            }
        });
        thread::spawn(move || {
            let mut buffer = vec![0; usize::from(u16::MAX)];
            // A socket that was shut down returns no bytes and no sender's address, which can make
            // `recv_from` panic.
            while let Ok(1..) = socket.peek(&mut [0])
                && let Ok((length, peer)) = socket.recv_from(&mut buffer)
            {
                let _ = socket.send_to(&buffer[..length], peer);
            }
        });
        Ok(Self { tcp, udp })
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        // This wakes both threads, even where it reports that the socket has no peer.
        let _ = SockRef::from(&self.tcp).shutdown(Shutdown::Both);
        let _ = SockRef::from(&self.udp).shutdown(Shutdown::Both);
    }
}

/// Accepts one connection and frees the port at once. Closing the listener is not enough, since a
/// child that another thread has just forked may still hold a copy of it.
pub fn accept_one(listener: TcpListener) -> io::Result<TcpStream> {
    let (stream, _) = listener.accept()?;
    SockRef::from(&listener).shutdown(Shutdown::Both)?;
    Ok(stream)
}

/// Binds an address that a thread or a forked child may hold for a moment after it was dropped. The
/// socket that was bound last gets the datagrams.
pub fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    // With SO_REUSEADDR, two sockets that ask for any port could be given the same one.
    socket.set_reuse_address(address.port() != 0)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}

fn echo_stream(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            length => stream.write_all(&buffer[..length])?,
        }
    }
}

/// Opens a TCP connection from the address `from`. Its reads and writes wait for [`WAIT_LIMIT`].
pub fn connect(
    netns: &Netns,
    from: IpAddr,
    to: SocketAddr,
    within: Duration,
) -> io::Result<TcpStream> {
    let socket = bound(netns, from)?;
    socket.connect_timeout(&to.into(), within)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_read_timeout(Some(WAIT_LIMIT))?;
    socket.set_write_timeout(Some(WAIT_LIMIT))?;
    Ok(socket.into())
}

/// Sends a few bytes to an [`Echo`] and expects them back `within` that time.
pub fn round_trip(mut stream: &TcpStream, within: Duration) -> io::Result<()> {
    const GREETING: &[u8] = b"are you there?";
    stream.set_read_timeout(Some(within))?;
    stream.write_all(GREETING)?;
    let mut answer = [0; GREETING.len()];
    stream.read_exact(&mut answer)?;
    if answer != GREETING {
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the echo differs",
        ));
    }
    Ok(())
}

/// Sends a SYN and does not wait. The stream has a `peer_addr` once it is connected.
pub fn begin_connecting(netns: &Netns, from: IpAddr, to: SocketAddr) -> io::Result<TcpStream> {
    let socket = bound(netns, from)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => socket.set_nonblocking(false).map(|()| socket.into()),
    }
}

/// Whether nothing is waiting to be read from `socket`, not even an error or the stream's end.
pub fn is_silent(socket: &impl AsFd) -> bool {
    let flags = libc::MSG_DONTWAIT | libc::MSG_PEEK;
    let peeked = SockRef::from(socket).recv_with_flags(&mut [MaybeUninit::uninit()], flags);
    peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

fn bound(netns: &Netns, address: IpAddr) -> io::Result<Socket> {
    let address = SocketAddr::new(address, 0);
    let socket = netns.run(|| Socket::new(Domain::for_address(address), Type::STREAM, None))?;
    socket.bind(&address.into())?;
    Ok(socket)
}
