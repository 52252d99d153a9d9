//! Sends a datagram every millisecond to see whether one flow passes.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use picket_lab::{Netns, WAIT_LIMIT};

const INTERVAL: Duration = Duration::from_millis(1);
/// How many datagrams in a row must go unanswered to count as a cut.
const SILENCE: usize = 200;

pub struct Probe {
    netns: Netns,
    echo: SocketAddr,
}

impl Probe {
    pub fn new(netns: &Netns, echo: SocketAddr) -> Self {
        Self {
            netns: netns.clone(),
            echo,
        }
    }

    /// When the first datagram was sent that `passes`, or that began a lasting silence.
    pub fn until(&self, passes: bool) -> Result<Instant> {
        let socket = self
            .netns
            .run(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)))?;
        socket.set_nonblocking(true)?;
        let (mut sent, mut unanswered_from) = (Vec::new(), 0);
        while passes || sent.len() < unanswered_from + SILENCE {
            socket.send_to(&sent.len().to_le_bytes(), self.echo)?;
            sent.push(Instant::now());
            ensure!(sent[0].elapsed() < WAIT_LIMIT, "the verdict did not change");
            thread::sleep(INTERVAL);
            let mut number = [0; size_of::<usize>()];
            while socket.recv(&mut number).is_ok() {
                let number = usize::from_le_bytes(number);
                if passes {
                    return Ok(sent[number]);
                }
                unanswered_from = number + 1;
            }
        }
        Ok(sent[unanswered_from])
    }
}
