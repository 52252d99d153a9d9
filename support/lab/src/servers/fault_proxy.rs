//! A TCP relay on loopback that can stall, like a link that drops every packet.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use anyhow::Result;
use socket2::SockRef;

pub struct FaultProxy {
    pub port: u16,
    listener: TcpListener,
    /// Goes up on each close and each open. The proxy is open while it is even.
    generation: Arc<AtomicU32>,
}

impl FaultProxy {
    /// An open proxy in front of the loopback port `target`.
    pub fn new(target: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (accepting, generation) = (listener.try_clone()?, Arc::<AtomicU32>::default());
        let shared = generation.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                let _ = relay(client, target, &shared);
            }
        });
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            generation,
        })
    }

    /// Every connection stays up, but never carries another byte.
    pub fn close(&self) {
        self.generation.fetch_or(1, SeqCst);
    }

    /// New connections work. The earlier ones stay stalled.
    pub fn open(&self) {
        self.close();
        self.generation.fetch_add(1, SeqCst);
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn relay(client: TcpStream, target: u16, generation: &Arc<AtomicU32>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    let opened_in = generation.load(SeqCst);
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let generation = generation.clone();
        let is_open = move || opened_in.is_multiple_of(2) && generation.load(SeqCst) == opened_in;
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if is_open() && to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            if is_open() {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    }
    Ok(())
}
