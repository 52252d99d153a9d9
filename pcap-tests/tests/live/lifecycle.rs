//! Stopping, dying, restarting and leaving.

use anyhow::Result;
use pcap_tests::live::{Border, EAST, Testbed, WEST, allowing, at, is_silent, transfer};
use picket_lab::{Process, needs, wait_for};

/// Stops the daemon with `end`, then bridges its ports, as an operator might by mistake.
fn nothing_passes_until_detach(end: impl FnOnce(&mut Process) -> Result<()>) -> Result<()> {
    let mut border = Border::start(&allowing(&["udp/7"]))?;
    let client = border.east.udp(at(EAST, 5000), at(WEST, 7))?;
    let server = border.west.udp(at(WEST, 7), at(EAST, 5000))?;
    client.send(b"before")?;
    server.recv(&mut [0; 16])?;

    end(&mut border.daemon.process)?;
    let wire = &border.wire;
    wire.border
        .bridge("br0", &[&wire.east_port, &wire.west_port])?;

    let before = wire.east_port.received()?;
    wait_for("the port to have taken a hundred frames", || {
        client.send(b"after").is_ok()
            && wire
                .east_port
                .received()
                .is_ok_and(|now| now > before + 100)
    })?;
    assert!(is_silent(&server));

    // The same bridge passes the same traffic once the ports are handed back.
    border
        .spawn_picket("detach --config picket.toml")?
        .finish()?;
    wait_for("the bridge to forward", || {
        client.send(b"free").is_ok() && !is_silent(&server)
    })?;
    let mut first = [0; 16];
    let length = server.recv(&mut first)?;
    assert_eq!(&first[..length], b"free");
    Ok(())
}

#[test]
fn after_kill_9_nothing_passes_a_bridge_until_detach() -> Result<()> {
    needs!(root);
    nothing_passes_until_detach(|daemon| daemon.kill().map(drop))
}

#[test]
fn after_a_clean_stop_nothing_passes_a_bridge_until_detach() -> Result<()> {
    needs!(root);
    nothing_passes_until_detach(|daemon| {
        assert!(daemon.terminate()?.success());
        Ok(())
    })
}

#[test]
fn detach_restores_what_picket_changed() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    let settings = |testbed: &Testbed| -> Result<_> {
        let flags = testbed.wire.border.exec("cat /sys/class/net/eth1/flags")?;
        Ok((flags, testbed.wire.east_port.offloads()?))
    };
    let original = settings(&testbed)?;
    let mut border = testbed.start()?;
    assert_ne!(settings(&border)?, original);

    // A second daemon must not mistake the first one's settings for the original ones.
    border.daemon.process.kill()?;
    border.start_again()?;
    border.daemon.process.terminate()?;
    border.spawn_picket("detach eth1 eth2")?.finish()?;
    assert_eq!(settings(&border)?, original);
    Ok(())
}

#[test]
fn a_running_daemon_keeps_its_ports_from_detach_and_from_a_second_daemon() -> Result<()> {
    needs!(root);
    let border = Border::start(&allowing(&["tcp/80"]))?;
    border.edit_config(|text| {
        text.replace(":9732", ":9733")
            .replace("\"run\"", "\"run2\"")
    })?;
    for arguments in ["detach eth1", "run --config picket.toml"] {
        let mut intruder = border.spawn_picket(arguments)?;
        assert_eq!(intruder.wait()?.code(), Some(2));
        assert!(intruder.stderr().contains("in use by another picket"));
    }
    let _server = border.west.serve(at(WEST, 80))?;
    border.east.connect(EAST, at(WEST, 80))?;
    Ok(())
}

#[test]
fn twenty_quick_restarts_all_bind() -> Result<()> {
    needs!(root);
    let mut border = Border::start(&allowing(&["udp/7"]))?;
    let _server = border.west.serve(at(WEST, 7))?;
    for restart in 0..20 {
        match restart % 2 {
            0 => border.daemon.process.kill()?,
            _ => border.daemon.process.terminate()?,
        };
        border.start_again()?;
        // One datagram with no retry: ready means that frames are moving.
        border.east.exchange_datagram(EAST, at(WEST, 7), 64)?;
    }
    Ok(())
}

#[test]
fn the_box_can_be_put_into_a_live_link() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    let wire = &testbed.wire;
    wire.border
        .bridge("br0", &[&wire.east_port, &wire.west_port])?;
    let _server = testbed.west.serve(at(WEST, 80))?;
    let stream = testbed.east.connect(EAST, at(WEST, 80))?;

    let border = testbed.start()?;
    transfer(&stream, 2_000_000)?;
    border.await_count("picket_bytes_total", &[("verdict", "forward")], |bytes| {
        bytes > 4_000_000
    })
}
