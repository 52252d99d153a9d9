//! Sends frames from both hosts over AF_XDP, in bursts that take turns with the box.

use std::slice;

use anyhow::{Context, Result, ensure};
use picket_lab::{Link, SocketPair};
use picket_xdp::{BindOptions, Interface, Pool, Socket, Umem, UmemSize, bind};

use super::rig::Rig;
use super::sched::{self, Priority, THIS_THREAD};
use super::workload::{EAST, FRAME_LEN};

/// What a veth's receive ring is sure to hold: it has 256 slots and frees them sixteen at a time.
const BURST: usize = 240;

pub struct Generator {
    east: Sender,
    west: Sender,
    core: usize,
}

impl Generator {
    pub fn new(rig: &Rig) -> Result<Self> {
        Ok(Self {
            east: Sender::new(&rig.wire.east, &rig.wire.east_port)?,
            west: Sender::new(&rig.wire.west, &rig.wire.west_port)?,
            core: rig.core,
        })
    }

    /// Returns once the box has dealt with every datagram. It changes the calling thread's core and
    /// priority, so give it a thread of its own.
    pub fn send(&mut self, datagrams: &[SocketPair]) -> Result<()> {
        sched::pin(THIS_THREAD, self.core)?;
        for burst in datagrams.chunks(BURST) {
            sched::set_priority(THIS_THREAD, Priority::GeneratorSending)?;
            for &datagram in burst {
                let sender = if EAST.contains(datagram.from.ip()) {
                    &mut self.east
                } else {
                    &mut self.west
                };
                sender.queue(datagram)?;
            }
            self.east.flush()?;
            self.west.flush()?;
            sched::set_priority(THIS_THREAD, Priority::GeneratorWaiting)?;
        }
        Ok(())
    }
}

struct Sender {
    socket: Socket<'static>,
    pool: Pool<'static>,
    next_hop: [u8; 6],
}

impl Sender {
    fn new(host: &Link, port: &Link) -> Result<Self> {
        let next_hop = port.mac()?;
        host.netns().run(|| {
            let interface = Interface::find(host.name())?;
            let interfaces = slice::from_ref(&interface);
            let size = UmemSize::new(4 * BURST, interfaces, false)?;
            // Only a few senders are made, and they are used until the process ends.
            let umem = Box::leak(Box::new(Umem::new(size)?));
            let options = BindOptions {
                zero_copy: false,
                ..BindOptions::default()
            };
            let socket = bind(umem, interfaces, options)?.sockets.remove(0).remove(0);
            Ok(Self {
                socket,
                pool: Pool::new(umem),
                next_hop,
            })
        })
    }

    fn queue(&mut self, datagram: SocketPair) -> Result<()> {
        let frame = self
            .pool
            .frame_from(&datagram.udp(self.next_hop, FRAME_LEN));
        let frame = frame.context("the generator ran out of buffers")?;
        ensure!(
            self.socket.send(frame).is_ok(),
            "the generator's ring is full"
        );
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        ensure!(
            self.socket.flush(&mut self.pool),
            "the kernel refused a burst"
        );
        Ok(())
    }
}
