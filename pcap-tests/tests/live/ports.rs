//! Ports with many queues, and interfaces that cannot be ports.

use std::fs;
use std::process::Command;

use anyhow::Result;
use pcap_tests::live::{EAST, Host, Testbed, WEST, allowing, at, picket};
use picket_lab::{Appliance, Wire, needs, usable_cores};

/// The kernel's memory is sockets times buffers, so it is linear if the buffers do not grow.
#[test]
fn more_queues_take_no_more_buffers_and_all_are_served() -> Result<()> {
    needs!(root);
    let mut buffers = Vec::new();
    for queues in [16, 64] {
        let (wire, folder) = (Wire::new(queues)?, tempfile::tempdir()?);
        let (config, ports) = (
            folder.path().join("picket.toml"),
            [("eth1", "east"), ("eth2", "west")],
        );
        fs::write(
            &config,
            Appliance::config("policy", &ports, &usable_cores()?[..1]),
        )?;
        fs::write(folder.path().join("policy"), allowing(&["tcp/80"]))?;
        let daemon = Appliance::start(&wire.border, picket(), &config)?;
        buffers.push(daemon.metric("picket_umem_buffers_limit", &[])?);
        assert_eq!(
            daemon.metric("picket_port_queues", &[])?,
            f64::from(2 * queues)
        );
        let (east, west) = (Host::new(&wire.east)?, Host::new(&wire.west)?);
        east.add_address(EAST)?;
        west.add_address(WEST)?;
        let _server = west.serve(at(WEST, 80))?;
        for _ in 0..4 * queues {
            east.connect(EAST, at(WEST, 80))?;
        }
    }
    assert!(buffers[1] <= buffers[0], "{buffers:?}");
    Ok(())
}

#[test]
fn rings_that_memory_cannot_hold_are_refused_before_a_port_is_touched() -> Result<()> {
    needs!(root, "ip", "unshare", "mount");
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    fs::write(
        testbed.path("meminfo"),
        "MemTotal: 1000000 kB\nMemAvailable: 20480 kB\n",
    )?;
    for (command, status) in [("run", 2), ("doctor", 1)] {
        let script = format!(
            "mount --bind meminfo /proc/meminfo && \"$0\" {command} --config picket.toml 2>&1"
        );
        let mut shell = Command::new("unshare");
        shell
            .args(["--mount", "sh", "-c", &script])
            .arg(picket())
            .current_dir(testbed.path(""));
        let mut process = testbed.wire.border.spawn(&mut shell)?;
        assert_eq!(process.wait()?.code(), Some(status));
        let said = process.stdout();
        assert!(
            said.contains("8 queues need") && said.contains("20 MiB are available"),
            "{said}"
        );
    }
    assert!(
        !testbed
            .wire
            .border
            .exec("ip link show")?
            .contains("picket-")
    );
    Ok(())
}

#[test]
fn a_bridge_is_refused_with_the_member_to_use() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    testbed
        .wire
        .border
        .bridge("br0", &[&testbed.wire.east_port])?;
    testbed.edit_config(|text| text.replace("eth1", "br0"))?;
    let refusal = testbed
        .start()
        .err()
        .map(|error| format!("{error:#}"))
        .unwrap_or_default();
    assert!(
        refusal.contains("br0 is of the kind bridge") && refusal.contains("such as eth1"),
        "{refusal}"
    );
    Ok(())
}
