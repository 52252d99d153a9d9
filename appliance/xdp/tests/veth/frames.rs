//! Moving frames, with every buffer accounted for afterwards.

use std::os::fd::AsRawFd;

use anyhow::Result;
use netlink_packet_route::link::LinkFlags;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, sendto, socket};
use picket_lab::{needs, wait_for};
use picket_netdev::Netlink;
use picket_xdp::{BindOptions, Frame, Interface, Pool, RingSizes, Socket, Umem, UmemSize, bind};

use crate::{cable, closed};

const SMALL_RINGS: BindOptions = BindOptions {
    rings: RingSizes {
        receive: 64,
        transmit: 64,
    },
    zero_copy: true,
    busy_poll: false,
};

/// A broadcast frame of the EtherType set aside for experiments.
fn experiment(number: u8, len: usize) -> Vec<u8> {
    let mut bytes = vec![number; len];
    bytes[..6].fill(0xff);
    bytes[12..14].copy_from_slice(&[0x88, 0xb5]);
    bytes
}

/// Runs `test` with sockets on every queue of both ends of a cable.
fn with_sockets(
    queues: u32,
    mtu: u32,
    test: impl for<'u> FnOnce(&mut Pool<'u>, &mut [Vec<Socket<'u>>]) -> Result<()> + Send,
) -> Result<()> {
    cable(queues, mtu)?.run(|| {
        let ports = [closed("near")?, closed("far")?];
        let interfaces = ports.each_ref().map(|port| port.interface().clone());
        let umem = Umem::new(UmemSize::new(1024, &interfaces, true)?)?;
        let mut pool = Pool::new(&umem);
        let mut bound = bind(&umem, &interfaces, SMALL_RINGS)?;
        assert!(!bound.zero_copy, "veth has no zero-copy");
        for (port, sockets) in ports.iter().zip(&mut bound.sockets) {
            assert_eq!(sockets.len(), queues as usize);
            for socket in sockets {
                assert!(socket.refill(&mut pool));
                port.deliver_to(socket)?;
            }
        }
        test(&mut pool, &mut bound.sockets)?;

        let mut lent = 0;
        for socket in bound.sockets.iter_mut().flatten() {
            wait_for("completions", || {
                socket.flush(&mut pool) && socket.sending() == 0
            })?;
            lent += socket.receiving() as usize;
        }
        assert_eq!(
            umem.spare() + pool.stock() + lent,
            umem.buffers(),
            "a buffer leaked"
        );
        Ok(())
    })
}

/// Sends a frame on a queue of the end numbered `from`, and takes it from the other end.
fn cross<'u>(
    sockets: &mut [Vec<Socket<'u>>],
    pool: &mut Pool<'u>,
    (from, queue): (usize, usize),
    frame: Frame<'u>,
) -> Result<Frame<'u>> {
    assert!(sockets[from][queue].send(frame).is_ok());
    let mut arrived = None;
    wait_for("the frame", || {
        sockets[from][queue].flush(pool);
        for socket in &mut sockets[1 - from] {
            // One buffer at a time, so that a long frame spans calls.
            while socket.receive(1, |frame| arrived = Some(frame)) > 0 {}
            socket.refill(pool);
        }
        arrived.is_some()
    })?;
    Ok(arrived.unwrap())
}

#[test]
fn frames_cross_on_every_queue_for_many_turns_of_the_rings() -> Result<()> {
    needs!(root);
    with_sockets(4, 1500, |pool, sockets| {
        for number in 0..500 {
            let bytes = experiment(number as u8, 1514 - number * 3 % 1455);
            let frame = pool.frame_from(&bytes).unwrap();
            let frame = cross(sockets, pool, (0, number % 4), frame)?;
            let frame = cross(sockets, pool, (1, number % 4), frame)?;
            assert_eq!(frame.bytes(), bytes);
            pool.release(frame);
        }
        Ok(())
    })
}

#[test]
fn a_jumbo_frame_is_a_chain_that_is_sent_whole_and_freed_whole() -> Result<()> {
    needs!(root);
    with_sockets(1, 9000, |pool, sockets| {
        let host = socket(
            AddressFamily::Packet,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        let near = || {
            getifaddrs()
                .unwrap()
                .find(|entry| entry.interface_name == "near")
                .unwrap()
        };
        // The stack discards what it is given until it has noticed the carrier.
        wait_for("the link", || {
            near().flags.contains(InterfaceFlags::IFF_RUNNING)
        })?;
        let near = near().address.unwrap();
        for number in 0..100 {
            let bytes = experiment(number, 9014);
            sendto(host.as_raw_fd(), &bytes, &near, MsgFlags::empty())?;
            let mut arrived = None;
            wait_for("the jumbo frame", || {
                sockets[1][0].receive(64, |frame| arrived = Some(frame));
                arrived.is_some()
            })?;
            let frame = cross(sockets, pool, (1, 0), arrived.unwrap())?;
            sockets[1][0].refill(pool);
            assert_eq!((frame.wire_len(), frame.buffers()), (9014, 3));
            assert!(frame.bytes().len() < 9014 && bytes.starts_with(frame.bytes()));
            match number % 2 {
                0 => pool.release(frame),
                _ => drop(frame),
            }
        }
        Ok(())
    })
}

#[test]
fn a_full_ring_gives_the_frame_back_and_the_kernel_counts_its_drops() -> Result<()> {
    needs!(root);
    with_sockets(1, 1500, |pool, sockets| {
        for _ in 0..2 {
            let mut send = || sockets[0][0].send(pool.frame_from(&experiment(0, 60)).unwrap());
            assert_eq!((0..70).filter(|_| send().is_ok()).count(), 64);
            wait_for("the ring to empty", || sockets[0][0].flush(pool))?;
        }
        let probe = sockets[1][0].probe();
        wait_for("64 drops", || {
            probe
                .read()
                .is_some_and(|lost| lost.receive_dropped + lost.receive_ring_full == 64)
        })
    })
}

#[test]
fn frames_that_the_driver_discards_are_counted() -> Result<()> {
    needs!(root);
    with_sockets(1, 1500, |pool, sockets| {
        let far = Interface::find("far")?.index;
        Netlink::open()?.set_flag(far, LinkFlags::Up, false)?;
        let socket = &mut sockets[0][0];
        for _ in 0..40 {
            assert!(
                socket
                    .send(pool.frame_from(&experiment(0, 60)).unwrap())
                    .is_ok()
            );
        }
        wait_for("the ring to empty", || socket.flush(pool))?;
        assert_eq!(socket.probe().read().unwrap().transmit_dropped, 40);
        Ok(())
    })
}

#[test]
fn buffers_freed_by_one_pool_reach_another() -> Result<()> {
    needs!(root);
    let umem = Umem::new(UmemSize::new(2 * Pool::DEFAULT_CAPACITY, &[], false)?)?;
    let (mut taker, mut freer) = (Pool::new(&umem), Pool::new(&umem));
    for _ in 0..20 * umem.buffers() {
        freer.release(taker.frame_from(&[0; 60]).expect("buffers come round"));
    }
    drop((taker, freer));
    assert_eq!(umem.spare(), umem.buffers());
    Ok(())
}
