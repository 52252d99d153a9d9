//! The demo without privileges: each connection's packets are replayed through the real engine.

use std::net::SocketAddrV4;
use std::sync::Arc;

use anyhow::{Result, ensure};
use picket_engine::{
    Arrival, DropReason, Frame, FrameResult, Packet, Settings, Setup, Sink, Time, Verdict, Worker,
};
use picket_lab::{SocketPair, TcpFlags};
use picket_model::{Document, Policy};
use picket_policy::{Block, BlockRequest, Compiler, Side, Sides, Snapshot};

use super::border::{Border, Endpoint};
use super::example::CLUSTERS;
use crate::blocking;

pub struct Replay {
    why_not_live: String,
    compiler: Compiler,
    snapshot: Arc<Snapshot>,
    worker: Worker<OwnedFrame>,
    verdicts: Verdicts,
    last_port: u16,
}

/// The client's view of a connection.
pub struct Connection {
    ends: SocketPair,
    /// The client's side, then the server's.
    sides: [Side; 2],
    /// Their next sequence numbers.
    next: [u32; 2],
}

const CLIENT: usize = 0;
const SERVER: usize = 1;

impl Replay {
    pub fn start(document: Document, why_not_live: &anyhow::Error) -> Result<Self> {
        let mut compiler = Compiler::new(Sides::new(CLUSTERS.map(|cluster| [cluster])));
        let mut settings = Settings::default();
        settings.flows.max.0 = 1024;
        Ok(Self {
            why_not_live: format!("{why_not_live:#}"),
            snapshot: compiler.compile(&Policy::from_document(document)?)?,
            compiler,
            worker: Setup::seeded(settings, 1, CLUSTERS.len(), 0)
                .build()
                .remove(0),
            verdicts: Verdicts::default(),
            last_port: 40_000,
        })
    }

    /// Sends segments, each given as (sender, flags, payload), and returns whether all passed. A
    /// drop is an error, unless the first segment is dropped for `reason`.
    fn send(
        &mut self,
        connection: &mut Connection,
        segments: &[(usize, u8, &[u8])],
        reason: DropReason,
    ) -> Result<bool> {
        for (position, &(sender, flags, payload)) in segments.iter().enumerate() {
            let receiver = 1 - sender;
            let ends = if sender == CLIENT {
                connection.ends
            } else {
                connection.ends.reversed()
            };
            let frame = OwnedFrame(ends.tcp(
                flags,
                connection.next[sender],
                connection.next[receiver],
                payload,
            ));
            connection.next[sender] += payload.len() as u32 + u32::from(flags & TcpFlags::SYN != 0);

            let mut arrivals = vec![Arrival {
                frame,
                from: connection.sides[sender],
                to: connection.sides[receiver],
            }];
            self.worker.receive(
                &self.snapshot,
                Time::default(),
                &mut arrivals,
                &mut self.verdicts,
            );
            if let Some(&Verdict::Drop(why)) = self.verdicts.0.last() {
                ensure!(
                    (position, why) == (0, reason),
                    "a packet was dropped: {}",
                    why.meaning()
                );
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Border for Replay {
    type Connection = Connection;

    fn description(&self) -> String {
        format!(
            "This is a replay: the packets are made in memory, and the real engine judges them.\n\
             Real connections over AF_XDP need root, and {}.",
            self.why_not_live
        )
    }

    fn connect(&mut self, client: Endpoint, server: Endpoint) -> Result<Option<Connection>> {
        self.last_port += 1;
        let from = SocketAddrV4::new(*client.address.ip(), self.last_port);
        let mut connection = Connection {
            ends: SocketPair {
                from,
                to: server.address,
            },
            sides: [client, server].map(|endpoint| Side((endpoint.cluster != CLUSTERS[0]).into())),
            next: [1000, 5000],
        };
        let handshake: [(_, _, &[u8]); 3] = [
            (CLIENT, TcpFlags::SYN, b""),
            (SERVER, TcpFlags::SYN | TcpFlags::ACK, b""),
            (CLIENT, TcpFlags::ACK, b""),
        ];
        Ok(self
            .send(&mut connection, &handshake, DropReason::Policy)?
            .then_some(connection))
    }

    fn exchange(
        &mut self,
        connection: &mut Connection,
        message: &[u8],
        reason: DropReason,
    ) -> Result<bool> {
        let segments = [CLIENT, SERVER].map(|sender| (sender, TcpFlags::ACK, message));
        self.send(connection, &segments, reason)
    }

    fn apply(&mut self, document: Document) -> Result<()> {
        self.snapshot = self.compiler.compile(&Policy::from_document(document)?)?;
        Ok(())
    }

    fn block(&mut self, request: &BlockRequest) -> Result<Vec<Block>> {
        let blocks = blocking::own_blocks(request)?;
        self.compiler.set_blocks(blocks.clone().into());
        self.snapshot = self.compiler.compile(self.snapshot.unresolved_policy())?;
        Ok(blocks)
    }

    fn policy(&self) -> &Policy {
        self.snapshot.policy()
    }

    fn totals(&self) -> Result<(u64, u64)> {
        let all = &self.verdicts.0;
        let forwarded = all.iter().filter(|verdict| verdict.forwards()).count();
        Ok((forwarded as u64, (all.len() - forwarded) as u64))
    }
}

struct OwnedFrame(Vec<u8>);

impl Frame for OwnedFrame {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Default)]
struct Verdicts(Vec<Verdict>);

impl Sink<OwnedFrame> for Verdicts {
    fn emit(&mut self, _: Arrival<OwnedFrame>, outcome: FrameResult, _: Option<&Packet>) {
        self.0.push(outcome.verdict);
    }

    /// A single worker never hands frames to another.
    fn wake(&mut self, _: usize) {}
}
