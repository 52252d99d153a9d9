//! `picket doctor --loopback` passes a good cable, and says what a bad one does to frames.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pcap_tests::live::picket;
use picket_lab::{Netns, PacketSocket, Wire, needs, veth};

/// The exit status, and all output.
fn loopback(netns: &Netns) -> Result<(Option<i32>, String)> {
    let mut doctor =
        netns.spawn(Command::new(picket()).args(["doctor", "--loopback", "eth1", "eth2"]))?;
    Ok((doctor.wait()?.code(), doctor.stdout() + &doctor.stderr()))
}

#[test]
fn a_good_cable_passes_jumbo_frames_and_the_ports_are_handed_back() -> Result<()> {
    needs!(root, "ip");
    let netns = Netns::new()?;
    let (one, other) = veth((&netns, "eth1"), (&netns, "eth2"), 2)?;
    one.set_mtu(9000)?;
    other.set_mtu(9000)?;
    let (status, report) = loopback(&netns)?;
    assert_eq!(status, Some(0), "{report}");
    assert_eq!(
        report.matches("every size from 60 to 9014").count(),
        2,
        "{report}"
    );
    let links = netns.exec("ip link show")?;
    assert!(!links.contains("xdp") && !one.has_carrier()?, "{links}");

    one.add_address("10.0.0.1/24")?;
    let (status, refusal) = loopback(&netns)?;
    assert!(
        status == Some(2) && refusal.contains("eth1 has the address 10.0.0.1"),
        "{refusal}"
    );
    Ok(())
}

#[test]
fn loss_and_corruption_are_reported_with_their_sizes() -> Result<()> {
    needs!(root);
    let wire = Wire::new(1)?;
    let (from, to) = (PacketSocket::on(&wire.east)?, PacketSocket::on(&wire.west)?);
    let is_over = AtomicBool::new(false);
    // A cable that carries frames from eth1 to eth2 only, and badly.
    let cable = || {
        while !is_over.load(Relaxed) {
            let Ok(Some(mut frame)) = from.receive(Duration::from_millis(20)) else {
                continue;
            };
            if frame.len() == 700 {
                frame[650] ^= 1;
            }
            if frame.len() <= 1024 {
                let _ = to.send(&frame);
            }
        }
    };
    let (status, report) = thread::scope(|scope| {
        scope.spawn(cable);
        let result = loopback(&wire.border);
        is_over.store(true, Relaxed);
        result
    })?;
    assert_eq!(status, Some(1), "{report}");
    // That cable also strips the tag from the frame of 64 bytes.
    assert!(
        report.contains("lost: 491 of 1025 to 1518 bytes, corrupted: 2 of 64 to 700 bytes"),
        "{report}"
    );
    assert!(
        report.contains("eth2 frames: none reaches eth1"),
        "{report}"
    );
    Ok(())
}
