//! The notifications that the daemon sends to systemd.

use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use pcap_tests::live::{Testbed, is_silent, picket};
use picket_lab::{Process, WAIT_LIMIT, needs, wait_for};

use crate::operator::{Operator, with_pods};

/// One thread of the daemon, stopped as a debugger would stop it.
struct Frozen(libc::pid_t);

#[allow(unsafe_code, reason = "ptrace is the one way to stop a single thread")]
impl Frozen {
    fn thread_of(daemon: &Process, name: &str) -> Result<Self> {
        let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.id()))?.flatten();
        let thread = threads.find(|thread| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
        });
        let id = thread.context("no such thread")?.file_name();
        let frozen = Self(id.to_string_lossy().parse()?);
        let is_stopping =
            frozen.ask(libc::PTRACE_SEIZE as _) && frozen.ask(libc::PTRACE_INTERRUPT as _);
        ensure!(is_stopping, "ptrace: {}", io::Error::last_os_error());
        Ok(frozen)
    }

    fn ask(&self, request: libc::c_long) -> bool {
        // SAFETY: none of the three requests reads or writes this process's memory.
        unsafe { libc::syscall(libc::SYS_ptrace, request, self.0, 0_usize, 0_usize) == 0 }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.ask(libc::PTRACE_DETACH as _);
    }
}

#[test]
fn systemd_hears_of_each_stage_and_its_watchdog_is_fed_only_while_every_worker_moves() -> Result<()>
{
    needs!(root);
    let testbed = Testbed::new(&with_pods("web-0", &["tcp/80"]))?;
    let manager = UnixDatagram::bind(testbed.path("notify"))?;
    manager.set_read_timeout(Some(WAIT_LIMIT))?;
    let mut command = Command::new("sh");
    command.args(["-c", r#"WATCHDOG_PID=$$ exec "$0" run --config "$1""#]);
    command.arg(picket()).arg(testbed.path("picket.toml"));
    command
        .env("NOTIFY_SOCKET", testbed.path("notify"))
        .env("WATCHDOG_USEC", "1000000");
    let mut daemon = testbed.wire.border.spawn(&mut command)?;
    let hear = |wanted: &str| {
        let mut message = [0; 256];
        wait_for(wanted, || {
            let length = manager.recv(&mut message).unwrap_or(0);
            message[..length].starts_with(wanted.as_bytes())
        })
    };
    hear("READY=1")?;
    assert_eq!(testbed.one("status")?["ready"], true);
    hear("WATCHDOG=1")?;

    let worker = Frozen::thread_of(&daemon, "worker-1")?;
    let unread = || {
        let next = || (!is_silent(&manager)).then(|| manager.recv(&mut [0; 256]));
        std::iter::from_fn(next).count()
    };
    unread();
    wait_for("the stall to be noticed", || {
        testbed
            .one("status")
            .is_ok_and(|status| status["ready"] == false)
    })?;
    // That took twenty watchdog intervals. The worker's last round may still cause a ping or two.
    assert!(unread() <= 2);
    drop(worker);
    hear("WATCHDOG=1")?;

    daemon.signal(Signal::SIGHUP)?;
    hear("RELOADING=1\nMONOTONIC_USEC=")?;
    hear("READY=1")?;
    daemon.signal(Signal::SIGTERM)?;
    hear("STOPPING=1")
}
