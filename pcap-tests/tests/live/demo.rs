//! `picket demo`, as root, as anyone else, and interrupted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;
use pcap_tests::live::picket;
use picket_lab::{Netns, needs, wait_for};
use tempfile::TempDir;

/// The demo with no checkout around it. Its files go into `folder`.
fn demo<'a>(picket: &'a mut Command, folder: &Path) -> &'a mut Command {
    picket.arg("demo").env("TMPDIR", folder).current_dir(folder)
}

fn expect_script(output: &str, description: &str) {
    let verdicts: Vec<_> = output
        .lines()
        .filter(|line| line.contains(" -> "))
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert_eq!(
        verdicts,
        [
            "allowed", "allowed", "denied", "denied", "denied", "allowed", "denied", "cut", "goes",
            "allowed", "cut", "cut"
        ],
        "{output}"
    );
    assert!(output.ends_with("docs/least-privilege.md\n"), "{output}");
    for words in [
        description,
        "west/bank/ledger-api",
        "east/shop/no-callers",
        "allowed  east/shop/web -> west/market/rates tcp/80 GET /today",
        "denied   east/shop/web -> west/market/rates tcp/80 PUT /today",
        "quarantine",
        "by block ",
        "border.toml, rule no ssh",
    ] {
        assert!(
            output.contains(words),
            "{words:?} is missing from: {output}"
        );
    }
}

fn is_empty(folder: &TempDir) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// Whether some process was given a path inside `folder`, as the demo's daemon is.
fn is_in_use(folder: &TempDir) -> bool {
    let name = folder.path().to_string_lossy();
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut lines = processes.flat_map(|entry| fs::read_to_string(entry.path().join("cmdline")));
    lines.any(|line| line.contains(&*name))
}

#[test]
fn as_root_the_demo_is_live_and_leaves_nothing() -> Result<()> {
    needs!(root);
    let (folder, home) = (TempDir::new()?, Netns::new()?);
    let mut command = Command::new(picket());
    demo(&mut command, folder.path()).env("PATH", "");
    expect_script(&home.spawn(&mut command)?.finish()?, "This is live");
    assert!(is_empty(&folder) && !is_in_use(&folder));
    assert_eq!(home.exec("ls /sys/class/net")?, "lo\n");
    Ok(())
}

#[test]
fn without_privileges_the_demo_is_a_replay_and_says_so() -> Result<()> {
    let folder = TempDir::new()?;
    let mut command = Command::new(picket());
    if nix::unistd::geteuid().is_root() {
        // The checkout may be in a folder that only root can enter.
        let copy = folder.path().join("picket");
        assert!(
            Command::new("cp")
                .arg(picket())
                .arg(&copy)
                .status()?
                .success()
        );
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        command = Command::new(copy);
        command.uid(65534).gid(65534);
    }
    let output = demo(&mut command, folder.path()).output()?;
    assert!(output.status.success(), "{output:?}");
    expect_script(&String::from_utf8(output.stdout)?, "This is a replay");
    Ok(())
}

#[test]
fn root_without_a_capability_gets_the_replay_and_is_told_which() -> Result<()> {
    needs!(root, "setpriv");
    let folder = TempDir::new()?;
    let mut command = Command::new("setpriv");
    command.arg("--bounding-set=-net_admin").arg(picket());
    let output = Netns::new()?
        .spawn(demo(&mut command, folder.path()))?
        .finish()?;
    expect_script(&output, "This is a replay");
    assert!(output.contains("lacks CAP_NET_ADMIN"), "{output}");
    Ok(())
}

#[test]
fn a_demo_that_is_interrupted_or_killed_leaves_no_process() -> Result<()> {
    needs!(root);
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let folder = TempDir::new()?;
        // A shell starts background jobs, and so perhaps these tests, with SIGINT ignored.
        let mut command = Command::new("env");
        command.arg("--default-signal=INT").arg(picket());
        let mut running = Netns::new()?.spawn(demo(&mut command, folder.path()))?;
        wait_for("the demo's daemon", || {
            is_in_use(&folder) || running.status().is_some()
        })?;
        running.signal(signal)?;

        // On a busy machine, the script may be over before the signal is sent.
        let status = running.wait()?;
        assert!(
            status.signal() == Some(signal as i32) || status.success(),
            "{status}"
        );
        wait_for("the daemon to be gone", || !is_in_use(&folder))?;
        assert!(signal == Signal::SIGKILL || is_empty(&folder));
    }
    Ok(())
}
