//! Blocking requests to the kernel's routing netlink, and its notices of change.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{
    ErrorMessage, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

use crate::attributes::{u16_at, u32_at};

const HEADER_LEN: usize = 16;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// A connection to the network namespace that it was opened in.
pub struct Netlink {
    socket: Socket,
    sequence: u32,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        socket.set_ext_ack(true)?;
        socket.set_cap_ack(true)?;
        Ok(Self {
            socket,
            sequence: 0,
        })
    }

    /// Sends `message` with the `NLM_F_*` `flags` and gathers the replies. An error carries the
    /// kernel's own explanation if it gave one.
    pub fn request(
        &mut self,
        message: RouteNetlinkMessage,
        flags: u16,
    ) -> io::Result<Vec<RouteNetlinkMessage>> {
        let mut body = vec![0; message.buffer_len()];
        message.serialize(&mut body);
        let mut replies = Vec::new();
        self.exchange(message.message_type(), flags, &body, |reply| {
            if let NetlinkPayload::InnerMessage(inner) = parse(reply)? {
                replies.push(inner);
            }
            Ok(())
        })?;
        Ok(replies)
    }

    /// Makes a change, with a request of type `kind`.
    pub(crate) fn order(&mut self, kind: u16, flags: u16, body: &[u8]) -> io::Result<()> {
        self.exchange(kind, flags, body, |_| Ok(()))
    }

    /// Passes on each entry of a table as its fixed header and its attributes. After an error the
    /// connection may be in the middle of the table, and is of no more use.
    pub(crate) fn dump<const N: usize>(
        &mut self,
        kind: u16,
        header: [u8; N],
        mut each: impl FnMut(&[u8; N], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.exchange(kind, NLM_F_DUMP, &header, |reply| {
            let parts = reply[HEADER_LEN..].split_first_chunk();
            parts.map_or(Ok(()), |(header, attributes)| each(header, attributes))
        })
    }

    /// Sends a request, and passes on each reply with its netlink header.
    fn exchange(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let request = [
            &((HEADER_LEN + body.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(NLM_F_REQUEST | NLM_F_ACK | flags).to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &[0; 4],
            body,
        ];
        self.socket.send(&request.concat(), 0)?;
        loop {
            let (datagram, _) = self.socket.recv_from_full()?;
            let mut rest = datagram.as_slice();
            while !rest.is_empty() {
                let len = u32_at(rest, 0) as usize;
                let reply = rest.get(..len).filter(|_| len >= HEADER_LEN);
                let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
                rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
                if u32_at(reply, 8) != self.sequence {
                    continue;
                }
                match i32::from(u16_at(reply, 4)) {
                    libc::NLMSG_ERROR | libc::NLMSG_DONE => return conclusion(reply),
                    _ => each(reply)?,
                }
            }
        }
    }
}

fn parse(reply: &[u8]) -> io::Result<NetlinkPayload<RouteNetlinkMessage>> {
    Ok(NetlinkMessage::deserialize(reply)
        .map_err(io::Error::other)?
        .payload)
}

fn conclusion(reply: &[u8]) -> io::Result<()> {
    match parse(reply)? {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(explained(&error)),
        NetlinkPayload::Done(done) if done.code < 0 => {
            Err(io::Error::from_raw_os_error(-done.code))
        }
        _ => Ok(()),
    }
}

fn explained(error: &ErrorMessage) -> io::Error {
    let plain = error.to_io();
    let explanation = NlasIterator::new(error.header.get(HEADER_LEN..).unwrap_or_default())
        .map_while(Result::ok)
        .find(|attribute| attribute.kind() == NLMSGERR_ATTR_MSG);
    match explanation {
        Some(attribute) => {
            let text = String::from_utf8_lossy(attribute.value());
            io::Error::new(plain.kind(), text.trim_end_matches('\0'))
        }
        None => plain,
    }
}

/// Something whose changes the kernel announces.
#[derive(Clone, Copy)]
pub enum Topic {
    Links,
    Addresses,
    Neighbours,
    /// With nexthop objects.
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

/// Becomes readable when something changes. A notice is only a cue to look, so an overrun does no
/// harm: a queue that loses notices is full, and therefore readable.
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

    /// Discards the notices so far, and says whether there were any. Look after it, not before.
    pub fn clear(&self) -> bool {
        // More than the queue holds, yet an end to it while notices keep coming.
        const MOST: usize = 4096;
        let take = |_: &usize| self.0.recv(&mut &mut [0; HEADER_LEN][..], 0).is_ok();
        (0..MOST).take_while(take).count() > 0
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
