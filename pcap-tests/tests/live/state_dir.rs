//! A `state_dir` that runs out of space.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::Result;
use nix::sched::{CloneFlags, unshare};
use pcap_tests::live::{Border, EAST, FAMILIES, Testbed, WEST, allowing, at};
use picket_lab::{Process, needs};

use crate::operator::{Operator, Pair};

const BROKEN: &str = "version = 1\n[[rule]]\nacton = 'allow'\n";

/// Runs `test` on a box that allows ports 80 and 81. Its `state_dir` is a small tmpfs, mounted in a
/// namespace of the test's own, which the file at the given path can fill.
pub fn with_small_disk(size: &str, test: fn(Border, &Path) -> Result<()>) -> Result<()> {
    let disk = tempfile::tempdir()?;
    let run = || {
        unshare(CloneFlags::CLONE_NEWNS)?;
        Process::spawn(Command::new("mount").args(["--make-rprivate", "/"]))?.finish()?;
        let tmpfs = ["-t", "tmpfs", "-o", &format!("size={size}"), "tmpfs"];
        Process::spawn(Command::new("mount").args(tmpfs).arg(disk.path()))?.finish()?;
        let testbed = Testbed::new(&allowing(&["tcp/80-81"]))?;
        testbed.edit_config(|text| format!("state_dir = {:?}\n{text}", disk.path()))?;
        test(testbed.start()?, &disk.path().join("filler"))
    };
    thread::scope(|scope| scope.spawn(run).join().expect("the test's assertions hold"))
}

fn deny_81_on_a_full_disk(border: &Border, filler: &Path) -> Result<()> {
    assert_eq!(border.count("picket_policy_saved", &[])?, 1);
    assert!(fs::write(filler, vec![0; 1 << 20]).is_err());
    // Longer than the policy before, so that deleting that one does not make enough room.
    let ports: Vec<_> = (0..3000).map(|n| format!("udp/{}", 1000 + 2 * n)).collect();
    let ports: Vec<_> = ports.iter().map(String::as_str).chain(["tcp/80"]).collect();
    border.reload(&allowing(&ports))?;
    border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")?;
    border.await_count("picket_policy_saved", &[], |saved| saved == 0)?;
    let problems = border.one("status")?["problems"].to_string();
    assert!(
        problems.contains("state_dir") && problems.contains("No space"),
        "{problems}"
    );
    Ok(())
}

#[test]
fn the_policy_is_saved_once_there_is_room_again() -> Result<()> {
    needs!(root, "mount");
    with_small_disk("256k", |mut border, filler| {
        deny_81_on_a_full_disk(&border, filler)?;
        fs::remove_file(filler)?;
        border.await_count("picket_policy_saved", &[], |saved| saved == 1)?;
        assert_eq!(border.one("status")?["problems"].to_string(), "[]");

        border.daemon.process.kill()?;
        border.write_policy(BROKEN)?;
        border.start_again()?;
        Pair::open(&border, FAMILIES[0], 80)?;
        border.expect_closed(&border.east, EAST, at(WEST, 81), "policy")
    })
}

#[test]
fn a_crash_while_the_disk_is_full_does_not_bring_the_older_policy_back() -> Result<()> {
    needs!(root, "mount");
    with_small_disk("256k", |mut border, filler| {
        deny_81_on_a_full_disk(&border, filler)?;
        border.daemon.process.kill()?;
        border.write_policy(BROKEN)?;
        let error = border.start_again().unwrap_err().to_string();
        assert!(
            error.contains("was not saved") && error.contains("acton"),
            "{error}"
        );

        // As after a reboot.
        fs::remove_dir_all(border.path("run"))?;
        let error = border.start_again().unwrap_err().to_string();
        assert!(error.contains("acton"), "{error}");

        border.write_policy(&allowing(&["tcp/80"]))?;
        border.start_again()?;
        Pair::open(&border, FAMILIES[0], 80).map(drop)
    })
}

#[test]
fn a_block_on_a_full_disk_is_in_force_and_reported_and_saved_later() -> Result<()> {
    needs!(root, "mount");
    with_small_disk("256k", |mut border, filler| {
        deny_81_on_a_full_disk(&border, filler)?;
        let list = (1..2000).map(|n| format!("172.16.{}.{}\n", n / 256, n % 256));
        fs::write(border.path("list"), String::from_iter(list))?;
        let refusal = border.refusal(&format!("block {EAST} --from-file list"))?;
        assert!(
            refusal.contains("is in force") && refusal.contains("No space"),
            "{refusal}"
        );
        border.expect_closed(&border.east, EAST, at(WEST, 80), "blocked")?;
        assert_eq!(border.count("picket_blocks_saved", &[])?, 0);

        fs::remove_file(filler)?;
        border.await_count("picket_blocks_saved", &[], |saved| saved == 1)?;
        border.daemon.process.kill()?;
        border.start_again()?;
        border.expect_closed(&border.east, EAST, at(WEST, 80), "blocked")
    })
}
