//! `picket doctor` on real drivers: its commands work as printed, and its loopback test passes.

use anyhow::Result;
use pcap_tests::live::commands_in;
use picket_lab::guest::{Cabling, Hardware, Nic};
use picket_lab::needs;
use serde_json::Value;

use crate::testbed::Testbed;

/// The findings about ports that are not `ok`.
fn findings(testbed: &mut Testbed) -> Result<Vec<Value>> {
    let (_, report) = testbed.try_run("picket doctor --json --config /picket.toml")?;
    let mut findings: Vec<Value> =
        serde_json::from_value(serde_json::from_str::<Value>(&report)?["findings"].take())?;
    findings.retain(|finding| finding["level"] != "ok" && finding["port"].is_string());
    Ok(findings)
}

/// Expects `check` to find something, applies its fixes, and expects it to find nothing.
fn apply_fixes(testbed: &mut Testbed, check: &str) -> Result<()> {
    let of_check = |testbed: &mut Testbed| {
        let all = findings(testbed)?.into_iter();
        anyhow::Ok(Vec::from_iter(
            all.filter(|finding| finding["check"] == check),
        ))
    };
    let found = of_check(testbed)?;
    assert!(!found.is_empty(), "{check} found nothing");
    let fixes = Vec::from_iter(found.iter().filter_map(|finding| finding["fix"].as_str()));
    let restarts = fixes.iter().any(|fix| fix.starts_with("stop picket"));
    if restarts {
        testbed.stop_picket("TERM")?;
    }
    for command in fixes.into_iter().flat_map(commands_in) {
        testbed.run(command)?;
    }
    if restarts {
        testbed.start_picket()?;
    }
    assert_eq!(of_check(testbed)?, [] as [Value; 0]);
    Ok(())
}

#[test]
fn the_fixes_work_on_igb() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware::with(Nic::Igb))?;
    igb.configure(|text| text.replace("[1]", "[0, 1]"))?;
    igb.run("ethtool -L eth0 combined 1")?;
    apply_fixes(&mut igb, "queues")?;
    igb.run("ethtool -X eth0 weight 1 0")?;
    apply_fixes(&mut igb, "rss")?;
    igb.set_mtu(9000)?;
    apply_fixes(&mut igb, "driver")?;

    // Queues that have sockets, and that a table set by hand uses.
    igb.run("ethtool -L eth0 combined 3 && ethtool -X eth0 equal 3")?;
    igb.start("native XDP, copy mode")?;
    apply_fixes(&mut igb, "queues")?;
    igb.run("ip link set eth0 mtu 1500")?;
    apply_fixes(&mut igb, "mtu")?;
    assert_eq!(findings(&mut igb)?, [] as [Value; 0]);
    Ok(())
}

#[test]
fn the_fixes_work_on_virtio_while_picket_runs() -> Result<()> {
    needs!(guest);
    let mut virtio = Testbed::boot(Hardware::with(Nic::Virtio))?;
    virtio.configure(|text| text.replace("[1]", "[0, 1]"))?;
    virtio.run("ethtool -L eth0 combined 1")?;
    virtio.start_picket()?;
    apply_fixes(&mut virtio, "queues")?;
    virtio.check_tcp()
}

#[test]
fn the_loopback_test_proves_igb_in_zero_copy_mode_and_hands_the_ports_back() -> Result<()> {
    needs!(guest);
    let mut igb = Testbed::boot(Hardware {
        cabling: Cabling::Loopback,
        ..Hardware::with(Nic::Igb)
    })?;
    let report = igb.run("picket doctor --loopback eth0 eth1")?;
    for expected in [
        "igb, native XDP, zero-copy mode",
        "every size from 60 to 1514",
        "frames a second",
    ] {
        assert_eq!(report.matches(expected).count(), 2, "{report}");
    }
    assert!(!igb.run("ip link show")?.contains("xdp"));
    igb.check_kernel()
}
