//! Blocking netlink requests to the kernel.

use std::io;

use netlink_packet_core::{
    ErrorMessage, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable, NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

use crate::attributes::{u16_at, u32_at};

pub(crate) const HEADER_LEN: usize = 16;
const NLMSGERR_ATTR_MSG: u16 = 1;

/// A connection to the network namespace that it was opened in.
pub struct Netlink {
    socket: Socket,
    sequence: u32,
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Self::open_protocol(NETLINK_ROUTE)
    }

    pub(crate) fn open_protocol(protocol: isize) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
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
        let mut replies = Vec::new();
        self.exchange(
            message.message_type(),
            flags,
            &serialize(&message),
            |reply| {
                if let NetlinkPayload::InnerMessage(inner) = parse(reply)? {
                    replies.push(inner);
                }
                Ok(())
            },
        )?;
        Ok(replies)
    }

    /// As [`Netlink::request`], but does not parse the replies, so it accepts any attribute.
    pub fn count_replies(&mut self, message: RouteNetlinkMessage, flags: u16) -> io::Result<usize> {
        let mut count = 0;
        self.exchange(message.message_type(), flags, &serialize(&message), |_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    /// Calls `each` with the fixed header and the attributes of every entry in a table. After an
    /// error the rest of the table may still be queued, so open a new connection.
    pub fn dump<const N: usize>(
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

    /// Sends a request, and calls `each` with every reply, netlink header included.
    pub(crate) fn exchange(
        &mut self,
        kind: u16,
        flags: u16,
        body: &[u8],
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        self.socket
            .send(&self.frame(kind, NLM_F_ACK | flags, body), 0)?;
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
                    libc::NLMSG_ERROR | libc::NLMSG_DONE => return final_status(reply),
                    _ => each(reply)?,
                }
            }
        }
    }

    /// Sends several requests, each a type, flags and a body, in one datagram. Returns the first
    /// error.
    pub(crate) fn send_batch(&mut self, requests: &[(u16, u16, Vec<u8>)]) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let frames = requests
            .iter()
            .flat_map(|(kind, flags, body)| self.frame(*kind, *flags, body));
        self.socket.send(&Vec::from_iter(frames), 0)?;
        // The kernel handles the batch during `send`, and replies only to requests that failed.
        let (mut status, mut reply) = (Ok(()), Vec::with_capacity(8192));
        loop {
            reply.clear();
            match self.socket.recv(&mut reply, libc::MSG_DONTWAIT) {
                Ok(_) if u32_at(&reply, 8) == self.sequence => {
                    status = status.and(final_status(&reply))
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return status,
                // Not all the errors fitted in the socket's buffer. The first ones follow.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Puts the netlink header in front of a request's body.
    fn frame(&self, kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
        let parts = [
            &((HEADER_LEN + body.len()) as u32).to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(NLM_F_REQUEST | flags).to_ne_bytes(),
            &self.sequence.to_ne_bytes(),
            &[0; 4],
            body,
        ];
        parts.concat()
    }
}

fn serialize(message: &RouteNetlinkMessage) -> Vec<u8> {
    let mut body = vec![0; message.buffer_len()];
    message.serialize(&mut body);
    body
}

fn parse(reply: &[u8]) -> io::Result<NetlinkPayload<RouteNetlinkMessage>> {
    Ok(NetlinkMessage::deserialize(reply)
        .map_err(io::Error::other)?
        .payload)
}

fn final_status(reply: &[u8]) -> io::Result<()> {
    match parse(reply)? {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(with_explanation(&error)),
        NetlinkPayload::Done(done) if done.code < 0 => {
            Err(io::Error::from_raw_os_error(-done.code))
        }
        _ => Ok(()),
    }
}

fn with_explanation(error: &ErrorMessage) -> io::Error {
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
