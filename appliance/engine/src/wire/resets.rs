//! The two resets that end a TCP connection from the middle.

use super::packet::{Body, Packet};
use super::reject::{MAX_REJECT_LEN, build_reject};
use super::tcp::{Flags, Segment, Seq};

/// Which way a frame that the engine has made goes, compared with the frame that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Back,
    Onward,
}

/// The sequence number that each end of a packet expects next.
#[derive(Clone, Copy)]
pub struct Resets {
    pub to_sender: Seq,
    pub to_receiver: Seq,
}

impl Resets {
    /// The numbers that `packet` implies. A segment of the handshake implies none.
    pub fn for_packet(packet: &Packet) -> Option<Self> {
        match packet.body {
            Body::Tcp(segment) if matches!(segment.flags, Flags::ACK | Flags::FIN_ACK) => {
                Some(Self {
                    to_sender: segment.ack,
                    to_receiver: segment.seq,
                })
            }
            _ => None,
        }
    }

    /// Makes both frames from `frame`, which was parsed as `packet`. The onward one is the reject
    /// of the one that goes back, so it has the original's addresses, tags and tunnel.
    pub fn build(
        self,
        frame: &[u8],
        packet: &Packet,
        mut send: impl FnMut(Direction, &[u8]),
    ) -> Option<()> {
        let Body::Tcp(segment) = packet.body else {
            return None;
        };
        let acknowledging = |ack, sender| Packet {
            body: Body::Tcp(Segment { ack, ..segment }),
            sender,
            ..*packet
        };
        let (mut back, mut onward) = ([0; MAX_REJECT_LEN], [0; MAX_REJECT_LEN]);
        let back = build_reject(
            frame,
            &acknowledging(self.to_sender, packet.sender),
            &mut back,
        )?;
        send(Direction::Back, back);
        let reply = acknowledging(self.to_receiver, packet.sender.other());
        send(Direction::Onward, build_reject(back, &reply, &mut onward)?);
        Some(())
    }
}
