//! `picket doctor` finds what is wrong, and its fixes work as they are printed.

use std::fs;
use std::process::Command;

use anyhow::Result;
use pcap_tests::live::{EAST, Testbed, WEST, allowing, at, commands_in, picket};
use picket_lab::needs;
use serde_json::Value;

/// The exit status, and the findings that are not `ok`.
fn examine(testbed: &Testbed, wrapper: &str) -> Result<(Option<i32>, Vec<Value>)> {
    let mut command = Command::new("env");
    command.args(wrapper.split_whitespace()).arg(picket());
    command
        .args(["doctor", "--json", "--config"])
        .arg(testbed.path("picket.toml"));
    let mut doctor = testbed.wire.border.spawn(&mut command)?;
    let status = doctor.wait()?.code();
    let mut report: Value = serde_json::from_str(&doctor.stdout())?;
    let mut findings: Vec<Value> = serde_json::from_value(report["findings"].take())?;
    findings.retain(|finding| finding["level"] != "ok");
    Ok((status, findings))
}

fn faults(findings: &[Value]) -> Vec<&Value> {
    let faults = findings
        .iter()
        .filter(|finding| finding["level"] == "fault");
    faults.map(|finding| &finding["check"]).collect()
}

#[test]
fn the_printed_fixes_make_a_working_box() -> Result<()> {
    needs!(root, "ip", "ethtool", "nsenter");
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    testbed.wire.east_port.set_mtu(1400)?;
    testbed
        .wire
        .west
        .set_offloads(&["tx-checksum-ip-generic"], true)?;
    testbed.wire.border.exec("ethtool -L eth1 rx 1 tx 1")?;
    testbed.wire.west_port.add_address("10.7.0.1/24")?;
    // A namespace can be found only by a name or by a process in it.
    let _processes = [&testbed.east, &testbed.west]
        .map(|host| host.netns().spawn(Command::new("sleep").arg("600")));

    let settings = || {
        ["ip -details link show eth1", "ethtool -k eth1"]
            .map(|line| testbed.wire.border.exec(line).unwrap())
    };
    let before = settings();
    let (status, mut findings) = examine(&testbed, "")?;
    assert_eq!(settings(), before);
    assert_eq!(status, Some(1));
    assert_eq!(faults(&findings), ["offloads", "mtu"]);
    findings.retain(|finding| finding["port"].is_string());
    assert_eq!(findings.len(), 4, "{findings:?}");
    for finding in &findings {
        testbed
            .wire
            .border
            .exec(finding["fix"].as_str().unwrap_or_default())?;
    }

    let border = testbed.start()?;
    let (status, findings) = examine(&border, "")?;
    assert_eq!(status, Some(0));
    assert!(
        findings.iter().all(|finding| finding["port"].is_null()),
        "{findings:?}"
    );
    let text = border
        .spawn_picket("doctor --config picket.toml")?
        .finish()?;
    assert!(
        text.contains("eth1 xdp: picket's program runs in native mode"),
        "{text}"
    );
    let _server = border.west.serve(at(WEST, 80))?;
    border.east.connect(EAST, at(WEST, 80)).map(drop)
}

/// Runs the commands in the fixes of the findings of `check`, in one shell. That shell then runs
/// doctor again, which must find nothing for `check`.
fn apply_fixes(testbed: &Testbed, wrapper: &str, check: &str) -> Result<()> {
    let (_, mut findings) = examine(testbed, wrapper)?;
    findings.retain(|finding| finding["check"] == check);
    let fixes = findings
        .iter()
        .filter_map(|finding| finding["fix"].as_str());
    let commands: Vec<_> = fixes.flat_map(commands_in).collect();
    assert!(!commands.is_empty(), "{check}: {findings:?}");
    let script = testbed.path("fix.sh");
    let path = picket().parent().unwrap().display();
    fs::write(
        &script,
        format!(
            "set -e\nPATH={path}:$PATH\n{{\n{}\n}} >&2\nexec \"$@\"",
            commands.join("\n")
        ),
    )?;
    let (_, findings) = examine(testbed, &format!("{wrapper} sh {}", script.display()))?;
    assert!(
        findings.iter().all(|finding| finding["check"] != check),
        "{findings:?}"
    );
    Ok(())
}

/// With the tests above and those on real drivers, this runs every command that doctor can print.
#[test]
fn every_other_command_works_as_printed() -> Result<()> {
    needs!(root, "ip", "ethtool", "nsenter", "setpriv", "prlimit");
    let mut border = Testbed::new(&allowing(&["tcp/80"]))?.start()?;
    border.daemon.process.terminate()?;
    let wire = border.wire.clone();
    // Without its mark, picket's program is another tool's.
    let shown = wire.border.exec("ip link show eth1")?;
    let mark = shown
        .split_whitespace()
        .find(|word| word.starts_with("picket-"))
        .unwrap();
    wire.border
        .exec(&format!("ip link property del dev eth1 altname {mark}"))?;
    apply_fixes(&border, "", "xdp")?;

    wire.border
        .exec(&format!("{} detach eth2", picket().display()))?;
    wire.set_mtu(9500)?;
    apply_fixes(&border, "", "mtu")?;
    wire.set_mtu(1500)?;

    let _processes = [&border.east, &border.west]
        .map(|host| host.netns().spawn(Command::new("sleep").arg("600")));
    wire.east.set_offloads(&["tx-vlan-hw-insert"], true)?;
    apply_fixes(&border, "", "offloads")?;

    // A veth refuses native XDP while it has fewer queues than its peer.
    wire.border.exec("ethtool -L eth1 rx 2")?;
    border.start_again()?;
    border.daemon.process.terminate()?;
    apply_fixes(&border, "", "xdp")?;

    // Raising a limit beyond the hard one is a privilege that containers lack.
    border.edit_config(|text| text + "[xdp]\nring_size = 64\n[fragments]\nmax_buffers = 64\n")?;
    apply_fixes(
        &border,
        "prlimit --memlock=65536: setpriv --bounding-set=-ipc_lock",
        "memlock",
    )?;

    let router = Testbed::routed(&allowing(&["tcp/80"]))?;
    router
        .wire
        .border
        .bridge("br0", &[&router.wire.east_port])?;
    apply_fixes(&router, "", "port")
}

#[test]
fn every_fault_is_reported_in_one_run() -> Result<()> {
    needs!(root, "setpriv", "prlimit");
    let testbed = Testbed::routed(&allowing(&["tcp/80"]))?;
    testbed
        .wire
        .border
        .bridge("br0", &[&testbed.wire.east_port])?;
    testbed.wire.west_port.set_mtu(9500)?;
    testbed.edit_config(|text| {
        text.replace("cores = [", "cores = [1023, ")
            + "[[port]]\ninterface = 'eth9'\ncluster = 'west'\n"
    })?;
    let (status, findings) = examine(
        &testbed,
        "prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock",
    )?;
    assert_eq!(status, Some(1));
    assert_eq!(
        faults(&findings),
        ["cores", "port", "mtu", "port", "memlock"]
    );
    Ok(())
}

#[test]
fn a_runtime_folder_too_small_for_a_full_table_gets_advice() -> Result<()> {
    needs!(root, "unshare", "mount");
    let testbed = Testbed::new(&allowing(&["tcp/80"]))?;
    let (small, script) = (testbed.path("run"), testbed.path("small.sh"));
    std::fs::create_dir_all(&small)?;
    let mount = format!("mount -t tmpfs -o size=1m none {}", small.display());
    std::fs::write(&script, format!("{mount} && exec \"$@\""))?;
    let advises = |wrapper: &str| {
        let (_, findings) = examine(&testbed, wrapper)?;
        anyhow::Ok(findings.iter().any(|it| it["check"] == "saved-flows"))
    };
    assert!(advises(&format!(
        "unshare --mount sh {}",
        script.display()
    ))?);
    assert!(!advises("")?);
    Ok(())
}
