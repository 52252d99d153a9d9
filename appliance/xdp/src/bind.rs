//! Binding a socket to every receive queue, in the best mode that all the interfaces allow.
//!
//! The first socket registers the UMEM and chooses the mode; the others share both. So each mode is
//! tried on all the interfaces together.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::{Duration, Instant};

use libc::{SOL_SOCKET, SOL_XDP};

use crate::error::Context;
use crate::mtu::{MAX_MTU, MAX_SINGLE_BUFFER_MTU, MAX_ZERO_COPY_MTU, ZERO_COPY_ROOM};
use crate::umem::xdp_socket;
use crate::{Error, Interface, RingSizes, Socket, Umem, UmemSize, sys};

/// The kernel frees a closed socket's queue and its share of the memlock limit in the background.
const RETRY_LIMIT: Duration = Duration::from_secs(5);

const XDP_MAX_TX_SKB_BUDGET: libc::c_int = 9;
const SO_PREFER_BUSY_POLL: libc::c_int = 69;
const SO_BUSY_POLL_BUDGET: libc::c_int = 70;

#[derive(Clone, Copy, Debug)]
pub struct BindOptions {
    pub rings: RingSizes,
    /// Try zero-copy first. It needs a native XDP program on every interface, and a UMEM that was
    /// sized for it.
    pub zero_copy: bool,
    /// In zero-copy mode, run the driver from the socket's own thread, which must never sleep.
    pub busy_poll: bool,
}

impl Default for BindOptions {
    fn default() -> Self {
        Self {
            rings: RingSizes {
                receive: 2048,
                transmit: 2048,
            },
            zero_copy: true,
            busy_poll: false,
        }
    }
}

pub struct Bound<'u> {
    /// By interface, then by queue.
    pub sockets: Vec<Vec<Socket<'u>>>,
    pub zero_copy: bool,
    pub busy_poll: bool,
    /// The largest MTU that these sockets carry whole.
    pub max_mtu: u32,
}

impl Bound<'_> {
    pub fn socket_mode(&self) -> &'static str {
        if self.zero_copy { "zero-copy" } else { "copy" }
    }

    /// The socket mode and the polling mode, for people.
    pub fn describe(&self) -> String {
        let polling = if self.busy_poll { ", busy polling" } else { "" };
        format!("{} mode{polling}", self.socket_mode())
    }
}

#[derive(Clone, Copy)]
struct Mode {
    zero_copy: bool,
    multi_buffer: bool,
}

pub fn bind<'u>(
    umem: &'u Umem,
    interfaces: &[Interface],
    options: BindOptions,
) -> Result<Bound<'u>, Error> {
    let is_jumbo = |interface: &Interface| interface.mtu > umem.single_buffer_mtu();
    let attempt = |zero_copy, multi_buffer| {
        bind_all(
            umem,
            interfaces,
            options,
            Mode {
                zero_copy,
                multi_buffer,
            },
        )
    };
    if options.zero_copy && umem.suits_zero_copy() {
        let is_long = |interface: &Interface| interface.mtu > MAX_ZERO_COPY_MTU;
        match attempt(true, interfaces.iter().any(is_long)) {
            Err(Error::System { action, cause }) => log::debug!("no zero-copy: {action}: {cause}"),
            other => return other,
        }
    }
    // In copy mode multi-buffer costs nothing for short frames, and lets the MTU be raised later.
    match attempt(false, true) {
        Err(Error::System { .. }) if !interfaces.iter().any(is_jumbo) => attempt(false, false),
        other => other,
    }
}

/// Checks that sockets on this kernel can carry the frames of an interface with this MTU. It
/// touches no interface.
pub fn check_mtu(name: &str, mtu: u32) -> Result<(), Error> {
    let (name, limit) = (name.into(), MAX_SINGLE_BUFFER_MTU);
    if mtu > limit && lacks_multi_buffer() {
        Err(Error::NoMultiBuffer { name, mtu, limit })
    } else if mtu > MAX_MTU {
        Err(Error::MtuTooLarge { name, mtu })
    } else {
        Ok(())
    }
}

/// The kernel refuses a flag that it does not know before it looks for the interface. Asking it,
/// rather than reading its version, also finds a backport. Without the privilege to ask, the
/// answer is no: such a process cannot touch a port either.
fn lacks_multi_buffer() -> bool {
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: libc::XDP_USE_SG,
        sxdp_ifindex: 0,
        sxdp_queue_id: 0,
        sxdp_shared_umem_fd: 0,
    };
    let refusal = xdp_socket().ok().and_then(|fd| bind_to(&fd, address).err());
    refusal.is_some_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

fn bind_all<'u>(
    umem: &'u Umem,
    interfaces: &[Interface],
    options: BindOptions,
    mode: Mode,
) -> Result<Bound<'u>, Error> {
    let mut sockets = Vec::new();
    let mut first = None;
    let mut busy_poll = options.busy_poll && mode.zero_copy;
    for interface in interfaces {
        let mut queues = Vec::new();
        for queue in 0..interface.queues.receive {
            let mut socket = open(umem, first.is_none(), queue, options.rings)?;
            bind_one(&socket, interface, mode, first)?;
            first.get_or_insert(socket.as_fd().as_raw_fd());
            socket.can_send = queue < interface.queues.transmit;
            socket.busy_poll = busy_poll && prefer_busy_poll(&socket).is_ok();
            busy_poll = socket.busy_poll;
            if mode.zero_copy {
                socket.polls_after_running_out = interface.driver.wakes_only_transmit && !busy_poll;
                if !mode.multi_buffer {
                    socket.split_len = ZERO_COPY_ROOM;
                }
            }
            send_in_bulk(&socket, options.rings.transmit);
            queues.push(socket);
        }
        sockets.push(queues);
    }
    Ok(Bound {
        sockets,
        zero_copy: mode.zero_copy,
        busy_poll,
        max_mtu: match mode {
            Mode {
                multi_buffer: true, ..
            } => MAX_MTU,
            Mode {
                zero_copy: true, ..
            } => MAX_ZERO_COPY_MTU,
            _ => umem.single_buffer_mtu(),
        },
    })
}

fn open(umem: &Umem, register: bool, queue: u32, rings: RingSizes) -> Result<Socket<'_>, Error> {
    let fd = xdp_socket()?;
    if register {
        let mebibytes = umem.mebibytes();
        let over_limit = Error::MemoryLock { mebibytes };
        retry(libc::ENOBUFS, || umem.register(&fd))
            .ok_or(over_limit)?
            .doing("register memory for frames")?;
    }
    Socket::new(fd, umem, queue, rings).doing("make an AF_XDP socket's rings")
}

/// Whether another AF_XDP socket is bound to queue 0. Binding in copy mode, as this does for a
/// moment, does not disturb the interface.
pub(crate) fn first_queue_is_bound(interface: &Interface) -> Result<bool, Error> {
    let umem = Umem::new(UmemSize::new(1, &[], false)?)?;
    let rings = RingSizes {
        receive: 64,
        transmit: 64,
    };
    let mode = Mode {
        zero_copy: false,
        multi_buffer: false,
    };
    let bound = try_bind(&open(&umem, true, 0, rings)?, interface, mode, None);
    Ok(bound.is_err_and(|error| error.raw_os_error() == Some(libc::EBUSY)))
}

fn bind_one(
    socket: &Socket<'_>,
    interface: &Interface,
    mode: Mode,
    first: Option<libc::c_int>,
) -> Result<(), Error> {
    let (name, queue) = (&interface.name, socket.queue());
    retry(libc::EBUSY, || try_bind(socket, interface, mode, first))
        .ok_or_else(|| Error::QueueInUse {
            name: name.clone(),
            queue,
        })?
        .doing(format!("bind to queue {queue} of {name}"))
}

fn try_bind(
    socket: &Socket<'_>,
    interface: &Interface,
    mode: Mode,
    first: Option<libc::c_int>,
) -> io::Result<()> {
    let copying = if mode.zero_copy {
        libc::XDP_ZEROCOPY
    } else {
        libc::XDP_COPY
    };
    let chaining = if mode.multi_buffer {
        libc::XDP_USE_SG
    } else {
        0
    };
    let address = libc::sockaddr_xdp {
        sxdp_family: libc::AF_XDP as u16,
        sxdp_flags: match first {
            None => libc::XDP_USE_NEED_WAKEUP | copying | chaining,
            Some(_) => libc::XDP_SHARED_UMEM,
        },
        sxdp_ifindex: interface.index,
        sxdp_queue_id: socket.queue(),
        sxdp_shared_umem_fd: first.unwrap_or(0) as u32,
    };
    bind_to(socket, address)
}

fn bind_to(socket: impl AsFd, address: libc::sockaddr_xdp) -> io::Result<()> {
    let (fd, len) = (
        socket.as_fd().as_raw_fd(),
        size_of_val(&address) as libc::socklen_t,
    );
    // SAFETY: the kernel reads `len` bytes of `address` during the call.
    sys::check(unsafe { libc::bind(fd, (&raw const address).cast(), len) }).map(drop)
}

/// Repeats `call` while it fails with `errno`. Returns `None` if it still does after the time limit.
fn retry(errno: i32, call: impl Fn() -> io::Result<()>) -> Option<io::Result<()>> {
    let deadline = Instant::now() + RETRY_LIMIT;
    while Instant::now() < deadline {
        match call() {
            Err(error) if error.raw_os_error() == Some(errno) => {
                thread::sleep(Duration::from_millis(2));
            }
            other => return Some(other),
        }
    }
    None
}

fn prefer_busy_poll(socket: &Socket<'_>) -> io::Result<()> {
    sys::set_option(socket, SOL_SOCKET, SO_PREFER_BUSY_POLL, 1)?;
    sys::set_option(socket, SOL_SOCKET, SO_BUSY_POLL_BUDGET, 64)?;
    sys::set_option(socket, SOL_SOCKET, libc::SO_BUSY_POLL, 20)
}

/// Lets one system call send a whole ring in copy mode. By default the kernel stops after 32 frames
/// or a small socket buffer. If it refuses these options, sending only takes more calls.
fn send_in_bulk(socket: &Socket<'_>, ring_size: u32) {
    let _ = sys::set_option(socket, SOL_XDP, XDP_MAX_TX_SKB_BUDGET, ring_size);
    let _ = sys::set_option(socket, SOL_SOCKET, libc::SO_SNDBUFFORCE, ring_size * 2048);
}
