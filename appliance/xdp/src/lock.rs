//! Ensures that only one picket uses a port.
//!
//! The lock is an empty nftables table, `picket-lock-INDEX`, that a netlink socket owns. Creating
//! it needs CAP_NET_ADMIN. It belongs to the network namespace, as the interface does, whatever
//! each process's runtime folder or mount namespace is. The kernel removes it however its holder
//! ends.
//!
//! The holder also binds the abstract socket `picket/port/INDEX`. That is the only lock on a kernel
//! without nftables, which a wire does not need, and in earlier releases. Any user can bind such a
//! name, so it blocks a port only when its holder is shown to be privileged.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::{Duration, Instant};
use std::{process, thread};

use nix::sys::socket::{UnixAddr, connect};
use nix::unistd::geteuid;
use picket_netdev::nftables::{Nftables, Table};

use crate::bind::first_queue_is_bound;
use crate::error::Context;
use crate::{Error, Interface, sys};

/// How long to wait for a holder that was just killed to release the lock.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

/// The lock's comment is this, and then its holder's process id.
const HELD_BY: &str = "held by process ";

pub const USE_NFTABLES: &str =
    "use nftables, which routed mode needs (CONFIG_NF_TABLES_INET, module nf_tables)";

pub struct PortLock {
    _abstract_socket: Option<UnixListener>,
    /// The lock's owner. Other tables that it owns are removed at the same moment as the lock.
    pub nftables: Option<Nftables>,
}

impl PortLock {
    pub fn take(interface: &Interface) -> Result<Self, Error> {
        let locked = with_cause(Nftables::open(), &interface.name).and_then(|mut nftables| {
            while_in_use(|| create_table(&mut nftables, interface))?;
            Ok(nftables)
        });
        let nftables = match locked {
            Err(error @ Error::System { .. }) => {
                log::debug!("{error}");
                None
            }
            other => Some(other?),
        };
        Ok(Self {
            _abstract_socket: while_in_use(|| bind_abstract_socket(interface))?,
            nftables,
        })
    }

    /// For a routed port, which cannot do without nftables.
    pub fn require_nftables(&mut self) -> Result<&mut Nftables, Error> {
        let nftables = self.nftables.as_mut().ok_or(io::ErrorKind::Unsupported);
        nftables.doing(USE_NFTABLES)
    }
}

/// Whether a picket is known to hold the interface with this number. It does not wait.
pub fn is_held(index: u32) -> bool {
    let listed = Nftables::open().and_then(|mut nftables| nftables.list(&table(index).name));
    matches!(listed, Ok(Some(_)))
}

/// Repeats `attempt` while the port is in use, for at most [`RELEASE_WAIT`].
fn while_in_use<T>(mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        match attempt() {
            Err(Error::PortInUse { .. }) if Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5));
            }
            other => return other,
        }
    }
}

fn table(index: u32) -> Table {
    Table {
        name: format!("picket-lock-{index}"),
        is_owned: true,
        comment: format!("{HELD_BY}{}", process::id()),
        chains: Vec::new(),
    }
}

fn create_table(nftables: &mut Nftables, interface: &Interface) -> Result<(), Error> {
    let (table, name) = (table(interface.index), &interface.name);
    if let Some(held) = with_cause(nftables.list(&table.name), name)? {
        let pid = held
            .comment()
            .and_then(|text| text.strip_prefix(HELD_BY)?.parse().ok());
        return Err(in_use(interface, pid));
    }
    match nftables.create(&table) {
        // The listing has shown that this process has the privilege, so another was faster.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(in_use(interface, None))
        }
        other => with_cause(other, name),
    }
}

/// Returns `None` if an unprivileged process has the name.
fn bind_abstract_socket(interface: &Interface) -> Result<Option<UnixListener>, Error> {
    let name = format!("picket/port/{}", interface.index);
    match SocketAddr::from_abstract_name(&name)
        .and_then(|address| UnixListener::bind_addr(&address))
    {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        other => return other.map(Some).doing(format!("lock {}", interface.name)),
    }
    let holder = holder(&name).ok();
    let is_trusted =
        holder.is_some_and(|holder| holder.uid == 0 || holder.uid == geteuid().as_raw());
    // A daemon that runs as another user is recognised by its AF_XDP socket, which needs
    // CAP_NET_RAW.
    if is_trusted || first_queue_is_bound(interface)? {
        return Err(in_use(
            interface,
            holder.map(|holder| holder.pid).filter(|&pid| pid > 0),
        ));
    }
    log::warn!(
        "{}: ignoring a process that has bound the socket @{name} and is not using the port",
        interface.name
    );
    Ok(None)
}

fn holder(name: &str) -> io::Result<libc::ucred> {
    // The holder never accepts, so a blocking connection could wait for ever.
    let socket = sys::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_NONBLOCK)?;
    connect(
        socket.as_raw_fd(),
        &UnixAddr::new_abstract(name.as_bytes())?,
    )?;
    sys::option(&socket, libc::SOL_SOCKET, libc::SO_PEERCRED)
}

fn in_use(interface: &Interface, pid: Option<i32>) -> Error {
    let name = interface.name.clone();
    Error::PortInUse { name, pid }
}

fn with_cause<T>(result: io::Result<T>, port: &str) -> Result<T, Error> {
    result.doing_with(
        "CAP_NET_ADMIN",
        format!("lock {port} with an nftables table (CONFIG_NF_TABLES_INET, module nf_tables)"),
    )
}
