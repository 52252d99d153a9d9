//! What picket says when it cannot start.

use std::process::Command;

use anyhow::Result;
use pcap_tests::live::{EAST, Testbed, WEST, allowing, at, picket};
use picket_lab::{Process, needs};

fn testbed() -> Result<Testbed> {
    Testbed::new(&allowing(&["tcp/80"]))
}

fn expect_failure(mut daemon: Process, words: &[&str]) -> Result<()> {
    assert_eq!(daemon.wait()?.code(), Some(2));
    let message = daemon.stderr();
    for word in words {
        assert!(
            message.contains(word),
            "{word:?} is missing from: {message}"
        );
    }
    Ok(())
}

fn expect_refusal(testbed: &Testbed, words: &[&str]) -> Result<()> {
    expect_failure(testbed.spawn_picket("run --config picket.toml")?, words)
}

#[test]
fn a_missing_interface_is_named() -> Result<()> {
    needs!(root);
    let testbed = testbed()?;
    testbed.edit_config(|text| text.replace("eth2", "eth7"))?;
    expect_refusal(&testbed, &["eth7", "ip link"])
}

#[test]
fn a_missing_core_is_named() -> Result<()> {
    needs!(root);
    let testbed = testbed()?;
    testbed.edit_config(|text| text.replace("cores = [", "cores = [1023, "))?;
    expect_refusal(&testbed, &["core 1023", "[workers]"])
}

#[test]
fn a_cluster_that_the_policy_lacks_is_named() -> Result<()> {
    needs!(root);
    let testbed = testbed()?;
    testbed.edit_config(|text| text.replace("\"west\"", "\"wets\""))?;
    expect_refusal(&testbed, &["wets"])
}

#[test]
fn a_broken_policy_is_named_with_its_line() -> Result<()> {
    needs!(root);
    let testbed = Testbed::new("version = 1\n\n[[rule]]\nacton = 'allow'\n")?;
    expect_refusal(&testbed, &["policy:4", "acton"])
}

#[test]
fn unequal_mtus_are_both_named() -> Result<()> {
    needs!(root);
    let testbed = testbed()?;
    testbed.wire.west_port.set_mtu(1400)?;
    expect_refusal(&testbed, &["eth1", "1500", "eth2", "1400", "ip link set"])
}

#[test]
fn too_large_an_mtu_is_named_with_the_limit() -> Result<()> {
    needs!(root);
    let testbed = testbed()?;
    testbed.wire.set_mtu(16_000)?;
    expect_refusal(&testbed, &["16000", "9216", "ip link set"])
}

#[test]
fn four_capabilities_suffice_and_a_missing_one_is_named() -> Result<()> {
    needs!(root, "setpriv");
    const NEEDED: [&str; 4] = ["net_raw", "net_admin", "bpf", "ipc_lock"];
    let run_without = |testbed: &Testbed, missing: &str| {
        let kept = NEEDED.iter().filter(|name| **name != missing);
        let set: String = kept.map(|name| format!(",+{name}")).collect();
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig=keep", &format!("--bounding-set=-all{set}")])
            .arg(picket());
        testbed.wire.border.spawn(
            command
                .args(["run", "--config"])
                .arg(testbed.path("picket.toml")),
        )
    };
    for missing in ["net_raw", "net_admin"] {
        let name = format!("CAP_{}", missing.to_uppercase());
        expect_failure(run_without(&testbed()?, missing)?, &[&name])?;
    }

    let testbed = testbed()?;
    let _daemon = run_without(&testbed, "")?;
    let _server = testbed.west.serve(at(WEST, 80))?;
    testbed.east.connect(EAST, at(WEST, 80))?;
    Ok(())
}
