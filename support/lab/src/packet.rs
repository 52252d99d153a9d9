//! Sends and receives whole Ethernet frames on an interface.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{bind, setsockopt, sockopt};
use socket2::{Domain, Protocol, Socket, Type};
use std::os::fd::AsRawFd;

use crate::Link;

/// An AF_PACKET socket. It receives the IPv4 frames that arrive, and none that its host sends.
pub struct PacketSocket(Socket);

impl PacketSocket {
    pub fn on(link: &Link) -> Result<Self> {
        link.netns().run(|| {
            let ipv4 = Protocol::from(i32::from((libc::ETH_P_IP as u16).to_be()));
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(ipv4))?;
            setsockopt(&socket, sockopt::RcvBufForce, &(32 << 20))?;
            let entries = getifaddrs()?.filter(|entry| entry.interface_name == link.name());
            let mut addresses = entries.filter_map(|entry| entry.address?.as_link_addr().copied());
            // The address names no protocol, so the socket keeps its own.
            bind(
                socket.as_raw_fd(),
                &addresses.next().context("the link is gone")?,
            )?;
            Ok(Self(socket))
        })
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        match self.0.send(frame) {
            // A full ring loses frames, as it does in a real flood.
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => Ok(()),
            other => other.map(drop),
        }
    }

    /// The next frame, if one arrives `within` that time.
    pub fn receive(&self, within: Duration) -> io::Result<Option<Vec<u8>>> {
        self.0.set_read_timeout(Some(within))?;
        let mut frame = [0; 10_000];
        match (&self.0).read(&mut frame) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            length => Ok(Some(frame[..length?].to_vec())),
        }
    }
}
