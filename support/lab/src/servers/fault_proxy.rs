//! A TCP relay on loopback that can fall silent, as a link does when it drops every packet.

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
    /// Counts the turns. The proxy is open while it is even.
    turns: Arc<AtomicU32>,
}

impl FaultProxy {
    /// An open proxy in front of the loopback port `target`.
    pub fn new(target: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (accepting, turns) = (listener.try_clone()?, Arc::<AtomicU32>::default());
        let shared = turns.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = accepting.accept() {
                let _ = join(client, target, &shared);
            }
        });
        Ok(Self {
            port: listener.local_addr()?.port(),
            listener,
            turns,
        })
    }

    /// Every connection stays up, but never carries another byte.
    pub fn close(&self) {
        self.turns.fetch_or(1, SeqCst);
    }

    /// New connections work. The earlier ones stay silent.
    pub fn open(&self) {
        self.close();
        self.turns.fetch_add(1, SeqCst);
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

fn join(client: TcpStream, target: u16, turns: &Arc<AtomicU32>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
    let born = turns.load(SeqCst);
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let turns = turns.clone();
        let flows = move || born.is_multiple_of(2) && turns.load(SeqCst) == born;
        thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                if flows() && to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            if flows() {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    }
    Ok(())
}
