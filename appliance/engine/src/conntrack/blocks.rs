//! Matches packets and flows against the operator's blocks.
//!
//! A block of ports has the server's port. Only a handshake shows which end is the server, so
//! traffic that was not seen to start with one is matched both ways round.

use picket_model::Port;
use picket_policy::{Block, BlockIndex, BlockQuery, Connection, Snapshot};

use super::admission::locate_connection;
use super::flow::{Flow, State};
use super::record::Record;
use crate::Packet;
use crate::wire::{Body, End, Flags, Key};

fn find<'a>(
    (key, client): (&Key, End),
    is_client_known: bool,
    opened: Option<u32>,
    (snapshot, index): (&Snapshot, &'a BlockIndex),
) -> Option<&'a Block> {
    let as_opened_by = |opener: End| {
        let mut query = BlockQuery {
            connection: Connection::default(),
            wire: [key.address(opener), key.address(opener.other())],
            opened,
        };
        locate_connection(key, opener, snapshot, &mut query.connection);
        snapshot.find_block(index, &query)
    };
    let may_be_reversed = !is_client_known && key.protocol().has_ports();
    as_opened_by(client).or_else(|| may_be_reversed.then(|| as_opened_by(client.other()))?)
}

impl Packet {
    /// The block that drops this packet, if it is not part of an open flow.
    #[inline(always)]
    pub fn block<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Block> {
        match snapshot.blocks().is_empty() {
            true => None,
            false => self.find_block(snapshot),
        }
    }

    #[inline(never)]
    fn find_block<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Block> {
        let is_opening = match self.body {
            _ if !self.is_ip() => return None,
            // Neither has ports of its own.
            Body::Fragment(_) | Body::Error { .. } => {
                let locate = |address, end| snapshot.locate(address, self.key.side(end));
                let wire = self.addresses();
                let connection = Connection {
                    source: locate(wire[0], self.sender),
                    destination: locate(wire[1], self.sender.other()),
                    port: self.port().unwrap_or(Port::new(self.key.protocol(), 0)),
                };
                let query = BlockQuery {
                    connection,
                    wire,
                    opened: None,
                };
                return snapshot.find_block(snapshot.blocks(), &query);
            }
            Body::Tcp(segment) => segment.flags == Flags::SYN,
            Body::Sctp(chunks) => chunks.is_init(),
            _ => false,
        };
        let blocks = (snapshot, snapshot.blocks());
        find((&self.key, self.sender), is_opening, None, blocks)
    }
}

impl Flow {
    /// The block that cuts this flow, which opened in the generation `opened`.
    pub fn block<'a>(
        &self,
        opened: u32,
        snapshot: &Snapshot,
        index: &'a BlockIndex,
    ) -> Option<&'a Block> {
        let is_client_known = match &self.state {
            State::Tcp(tcp) => !tcp.has_guessed_roles(),
            State::Sctp(sctp) => !sctp.is_picked_up,
            State::Plain => false,
        };
        let ends = (&self.key, self.opener);
        find(ends, is_client_known, Some(opened), (snapshot, index))
    }
}

impl Record {
    /// A block of `index` that may cut this flow. A record does not say when it opened, so every
    /// backend that its Service has or had counts.
    pub fn block<'a>(&self, snapshot: &Snapshot, index: &'a BlockIndex) -> Option<&'a Block> {
        let opened_in = |generation| self.flow().block(generation, snapshot, index);
        opened_in(snapshot.generation()).or_else(|| opened_in(0))
    }
}
