//! The watching export as a service, on manifest files alone.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use anyhow::Result;
use picket_lab::{Process, WAIT_LIMIT, needs, wait_for};

use crate::support::*;

const FILES: &str = "west=west";

fn dir() -> Result<Workdir> {
    let dir = Workdir::new()?;
    dir.configure("")?;
    dir.remove_pod_range()?;
    fs::create_dir(dir.path("west"))?;
    dir.write("west/pod.yaml", pod_manifest("db", "10.1.0.1"))?;
    dir.write("west/policy.yaml", DENY_ALL)?;
    Ok(dir)
}

#[test]
fn manifests_are_read_again_but_a_broken_or_emptied_one_changes_nothing() -> Result<()> {
    let dir = dir()?;
    let export = dir.watch(FILES)?;
    let verdict = || dir.verdict("192.0.2.1", "10.1.0.1");
    for (text, expected) in [
        ("", "holds no Kubernetes object"),
        ("kind: [", "policy.yaml: unclosed"),
        (&*DENY_ALL.replace("name:", "nmae:"), "nmae"),
    ] {
        dir.write("west/policy.yaml", text)?;
        await_log(&export, expected)?;
        dir.await_up(false)?;
        assert_eq!(verdict(), "deny");
    }
    fs::remove_file(dir.path("west/policy.yaml"))?;
    wait_for("the deletion", || verdict() == "allow")?;
    dir.await_up(true)
}

#[test]
fn one_bad_file_or_object_holds_back_no_other() -> Result<()> {
    let dir = dir()?;
    dir.write("east.yaml", pod_manifest("web", "10.2.0.1"))?;
    dir.write("west/NOTES.txt", "to do")?;
    let export = dir.watch(&format!("{FILES} east=east.yaml"))?;
    dir.write("east.yaml", "kind: [")?;
    dir.write("west/NOTES.txt", "")?;
    dir.write("west/policy.yaml", DENY_ALL.replace("podS", "pods"))?;
    await_log(&export, "the last state of east stays in force")?;
    await_log(&export, "its last valid version stays in force")?;

    let verdict = || dir.verdict("192.0.2.1", "10.1.0.2");
    assert_eq!(verdict(), "allow");
    dir.write("west/new.yaml", pod_manifest("new", "10.1.0.2"))?;
    wait_for("the new pod's isolation", || verdict() == "deny")?;
    drop(export);
    let restart = dir.failure(&format!("{EXPORT} --watch {FILES}"))?;
    assert_has(&restart, "podselector");
    Ok(())
}

#[test]
fn a_second_export_into_the_same_folder_is_refused() -> Result<()> {
    let dir = dir()?;
    let _first = dir.watch(FILES)?;
    assert_has(
        &dir.failure(&format!("{EXPORT} --watch {FILES}"))?,
        "another `picket export --watch`",
    );
    Ok(())
}

#[test]
fn the_service_manager_hears_of_readiness_life_and_the_stop() -> Result<()> {
    let dir = dir()?;
    let manager = UnixDatagram::bind(dir.path("notify"))?;
    manager.set_read_timeout(Some(WAIT_LIMIT))?;
    let hear = |state: &str| {
        let mut buffer = [0; 64];
        while !manager
            .recv(&mut buffer)
            .map(|length| buffer[..length].starts_with(state.as_bytes()))?
        {}
        anyhow::Ok(())
    };
    // systemd names the process that the watchdog is for.
    let script = format!("WATCHDOG_PID=$$ exec \"$0\" {EXPORT} --watch {FILES}");
    let mut command = Command::new("sh");
    command
        .args(["-c", &script])
        .arg(&*PICKET)
        .current_dir(dir.path(""));
    command
        .env("NOTIFY_SOCKET", dir.path("notify"))
        .env("WATCHDOG_USEC", "2000000");
    let mut export = Process::spawn(&mut command)?;

    hear("READY=1")?;
    assert!(dir.path("policy/index.toml").exists());
    assert_has(&dir.page("/readyz")?, " 200 ");
    hear("WATCHDOG=1")?;
    assert_eq!(export.terminate()?.code(), Some(0));
    hear("STOPPING=1")
}

#[test]
fn promtool_accepts_the_metrics() -> Result<()> {
    needs!("promtool");
    let dir = dir()?;
    let _export = dir.watch(FILES)?;
    dir.await_up(true)?;
    dir.write(
        "metrics",
        dir.page("/metrics")?.split_once("\r\n\r\n").unwrap().1,
    )?;
    let page = fs::File::open(dir.path("metrics"))?;
    Process::spawn(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(page),
    )?
    .finish()
    .map(drop)
}
