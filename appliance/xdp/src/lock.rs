//! One picket to a port.
//!
//! The lock is a listening socket with an abstract name. Such names belong to the network
//! namespace, as interfaces do, whatever each process's runtime folder; and they are released
//! however the holder ends.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::socket::{UnixAddr, connect};

use crate::error::Context;
use crate::{Error, Interface, sys};

/// How long a holder that was just killed may take to go.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct PortLock {
    _listener: UnixListener,
}

impl PortLock {
    pub fn take(interface: &Interface) -> Result<Self, Error> {
        let name = format!("picket/port/{}", interface.index);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let bound = SocketAddr::from_abstract_name(&name)
                .and_then(|address| UnixListener::bind_addr(&address));
            match bound {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                other => {
                    let _listener = other.doing(format!("lock {}", interface.name))?;
                    return Ok(Self { _listener });
                }
            }
            if Instant::now() >= deadline {
                return Err(Error::PortInUse {
                    name: interface.name.clone(),
                    pid: holder(&name).ok().filter(|&pid| pid > 0),
                });
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

fn holder(name: &str) -> io::Result<i32> {
    // The holder never accepts, so a blocking connection could wait for ever.
    let socket = sys::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_NONBLOCK)?;
    connect(
        socket.as_raw_fd(),
        &UnixAddr::new_abstract(name.as_bytes())?,
    )?;
    sys::option::<libc::ucred>(&socket, libc::SOL_SOCKET, libc::SO_PEERCRED).map(|peer| peer.pid)
}
