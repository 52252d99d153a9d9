//! Sending test frames from one port to another, and checking what arrives.
//!
//! The frames are UDP between addresses reserved for benchmarks (RFC 2544), with a TTL of 1 and
//! locally administered MAC addresses, so no host or router acts on them.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use etherparse::{PacketBuilder, VlanId};
use picket_xdp::{MAX_MTU, Pool, Port, Socket, Umem};

use crate::Error;

const DESTINATION: [u8; 6] = [2, 0, 0, 0x97, 0x32, 2];
const SOURCE: [u8; 6] = [2, 0, 0, 0x97, 0x32, 1];
/// Far fewer frames than any card's ring holds, so that none is lost to a full ring.
const WINDOW: usize = 32;

/// The lengths of the frames that did not arrive as they were sent.
pub struct Sweep {
    pub sent: usize,
    pub lost: Vec<usize>,
    pub corrupted: Vec<usize>,
}

pub struct Cable<'u> {
    /// By port, then by queue.
    sockets: Vec<Vec<Socket<'u>>>,
    pool: Pool<'u>,
}

impl<'u> Cable<'u> {
    pub fn new(
        umem: &'u Umem,
        mut sockets: Vec<Vec<Socket<'u>>>,
        ports: &[Port],
    ) -> Result<Self, Error> {
        let mut pool = Pool::new(umem);
        for (port, sockets) in ports.iter().zip(&mut sockets) {
            for socket in sockets {
                socket.refill(&mut pool);
                port.deliver_to(socket)?;
            }
        }
        Ok(Self { sockets, pool })
    }

    /// A card may drop frames for a moment after its link has come up, so this keeps trying.
    pub fn carries_anything(&mut self, from: usize) -> bool {
        (0..50).any(|_| {
            let mut has_arrived = false;
            self.send(from, 0, &test_frame(0, 60, false));
            self.receive_until(from, Duration::from_millis(100), |frame| {
                has_arrived |= frame.is_some();
                has_arrived
            });
            has_arrived
        })
    }

    /// Sends a frame of every length, and the shortest and longest with a VLAN tag, on every queue
    /// in turn.
    pub fn sweep(&mut self, from: usize, longest: usize) -> Sweep {
        let untagged = (60..=longest).map(|len| (len, false));
        let shapes: Vec<_> = untagged.chain([(64, true), (longest + 4, true)]).collect();
        let (mut awaited, mut corrupted) = (HashMap::new(), Vec::new());
        for (number, &(len, is_tagged)) in (1..).zip(&shapes) {
            let frame = test_frame(number, len, is_tagged);
            self.send(from, number.into(), &frame);
            awaited.insert(number, frame);
            let is_last = usize::from(number) == shapes.len();
            if !is_last && !usize::from(number).is_multiple_of(WINDOW) {
                continue;
            }
            let limit = Duration::from_millis(if is_last { 3000 } else { 50 });
            self.receive_until(from, limit, |frame| {
                let sent = frame.and_then(|frame| awaited.remove(&number_of(frame)));
                corrupted.extend(
                    sent.filter(|sent| Some(&sent[..]) != frame)
                        .map(|sent| sent.len()),
                );
                awaited.is_empty()
            });
        }
        Sweep {
            sent: shapes.len(),
            lost: awaited.values().map(Vec::len).collect(),
            corrupted,
        }
    }

    /// The frames of `len` bytes that arrive in a second of sending as many as the port takes.
    pub fn rate(&mut self, from: usize, len: usize) -> f64 {
        const IN_FLIGHT: u32 = 512;
        let (frame, start, mut arrived) = (test_frame(0, len, false), Instant::now(), 0_u32);
        while start.elapsed() < Duration::from_secs(1) {
            for _ in 0..IN_FLIGHT
                .saturating_sub(self.sockets[from][0].sending())
                .min(128)
            {
                self.send(from, 0, &frame);
            }
            self.poll(from, |frame| arrived += u32::from(frame.len() == len));
        }
        let rate = f64::from(arrived) / start.elapsed().as_secs_f64();
        // What is still on its way must not crowd out the next test's frames.
        self.receive_until(from, Duration::from_millis(200), |_| false);
        rate
    }

    /// A frame that finds no room is not sent, and so counts as lost.
    fn send(&mut self, from: usize, turn: usize, bytes: &[u8]) {
        let sockets = &mut self.sockets[from];
        let senders = sockets.iter().filter(|socket| socket.can_send()).count();
        if let Some(frame) = self.pool.frame_from(bytes) {
            drop(sockets[turn % senders].send(frame));
        }
    }

    /// Calls `is_done` with each test frame that arrives, and with `None` after each look, until it
    /// returns true or `limit` has passed.
    fn receive_until(
        &mut self,
        from: usize,
        limit: Duration,
        mut is_done: impl FnMut(Option<&[u8]>) -> bool,
    ) {
        let start = Instant::now();
        loop {
            self.poll(from, |frame| _ = is_done(Some(frame)));
            if is_done(None) || start.elapsed() > limit {
                return;
            }
            thread::sleep(Duration::from_micros(100));
        }
    }

    fn poll(&mut self, from: usize, mut each: impl FnMut(&[u8])) {
        let mut whole = [0; MAX_MTU as usize + 128];
        for (port, sockets) in self.sockets.iter_mut().enumerate() {
            for socket in sockets {
                socket.flush(&mut self.pool);
                socket.receive(u32::MAX, |frame| {
                    // The host itself may send on a port that has just come up.
                    if port != from && frame.bytes().starts_with(&DESTINATION) {
                        each(frame.copy_to(&mut whole).unwrap_or_default());
                    }
                    self.pool.release(frame);
                });
                socket.refill(&mut self.pool);
            }
        }
    }
}

/// The number is in the source MAC address and the source port, so frames spread over the queues.
fn test_frame(number: u16, len: usize, is_tagged: bool) -> Vec<u8> {
    let mut source = SOURCE;
    source[4..].copy_from_slice(&number.to_be_bytes());
    let (ethernet, addresses) = (
        PacketBuilder::ethernet2(source, DESTINATION),
        [[198, 18, 0, 1], [198, 18, 0, 2]],
    );
    let ip = match VlanId::try_new(100).ok().filter(|_| is_tagged) {
        Some(vlan) => ethernet
            .single_vlan(vlan)
            .ipv4(addresses[0], addresses[1], 1),
        None => ethernet.ipv4(addresses[0], addresses[1], 1),
    };
    let udp = ip.udp(number, 9);
    // The period is a prime, so a piece that moves by a buffer's length changes the bytes.
    let byte = |at: usize| ((at + usize::from(number)) % 251) as u8;
    let payload: Vec<_> = (udp.size(0)..len).map(byte).collect();
    let mut frame = vec![0; len];
    udp.write_to_slice(&mut frame, &payload)
        .expect("the payload was sized to fit");
    frame
}

fn number_of(frame: &[u8]) -> u16 {
    let bytes = frame.get(10..).and_then(<[u8]>::first_chunk);
    bytes.copied().map_or(0, u16::from_be_bytes)
}
