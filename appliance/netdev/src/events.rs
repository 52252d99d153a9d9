//! The kernel's notifications of changed links, addresses, neighbours and routes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_sys::{Socket, protocols::NETLINK_ROUTE};

/// Something whose changes the kernel announces.
#[derive(Clone, Copy)]
pub enum Topic {
    Links,
    Addresses,
    Neighbours,
    /// Routes and nexthop objects.
    Routes,
}

impl Topic {
    fn groups(self) -> &'static [u32] {
        const RTNLGRP_NEXTHOP: u32 = 32;
        match self {
            Self::Links => &[libc::RTNLGRP_LINK],
            Self::Addresses => &[libc::RTNLGRP_IPV4_IFADDR, libc::RTNLGRP_IPV6_IFADDR],
            Self::Neighbours => &[libc::RTNLGRP_NEIGH],
            Self::Routes => &[
                libc::RTNLGRP_IPV4_ROUTE,
                libc::RTNLGRP_IPV6_ROUTE,
                RTNLGRP_NEXTHOP,
            ],
        }
    }
}

/// A socket that becomes readable when something changes. The caller then reads the new state from
/// the kernel, so a lost notification does no harm: a socket that overflowed is still readable.
pub struct Events(Socket);

impl Events {
    pub fn open(topics: &[Topic]) -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        for &group in topics.iter().flat_map(|topic| topic.groups()) {
            socket.add_membership(group)?;
        }
        socket.set_no_enobufs(true)?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Discards the queued notifications, and returns whether there were any. Call it before reading
    /// the state, so that no later change is missed.
    pub fn clear(&self) -> bool {
        // More than the socket holds. The bound ends the loop while notifications keep coming.
        const MOST: usize = 4096;
        let take = |_: &usize| self.0.recv(&mut &mut [0; 1][..], 0).is_ok();
        (0..MOST).take_while(take).count() > 0
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
