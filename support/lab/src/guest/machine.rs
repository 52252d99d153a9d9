//! Starting QEMU, and controlling the guest and its cables.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::shell::Shell;
use super::{Cabling, Hardware, image};
use crate::tools::guest_folder;
use crate::{Link, Netns, Process, wait_for};

/// A running guest. Dropping it ends QEMU.
pub struct Guest {
    /// The hosts at the other ends of `eth0` and `eth1`: up, and without addresses. There are none
    /// without [`Cabling::ToHosts`].
    pub hosts: Vec<Link>,
    shell: Shell,
    qemu: Process,
    folder: TempDir,
}

impl Guest {
    /// Boots a guest that has the binary `picket`. Its NICs are down.
    pub fn boot(hardware: Hardware, picket: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        image::build(folder.path(), hardware.kernel, picket)?;
        let mut command = Command::new(guest_folder()?.join("qemu-system-x86_64"));
        let console = "-nodefaults -display none -no-reboot -initrd initramfs -serial file:console \
                       -qmp unix:monitor,server=on,wait=off -serial unix:shell,server=on";
        command
            .current_dir(&folder)
            .args(hardware.arguments().split_whitespace())
            .args(console.split_whitespace())
            .arg("-kernel")
            .arg(image::kernel_folder(hardware.kernel)?.join("vmlinuz"))
            .arg("-append")
            // `iomem` lets a test write a card's registers.
            .arg("console=ttyS0 loglevel=5 panic=-1 cryptomgr.notests nokaslr no_timer_check iomem=relaxed ipv6.autoconf=0");
        let netns = Netns::new()?;
        let mut qemu = netns.spawn(&mut command)?;

        let mut serial = None;
        wait_for("QEMU to start", || {
            serial = UnixStream::connect(folder.path().join("shell")).ok();
            serial.is_some() || qemu.status().is_some()
        })?;
        let shell = serial.context("QEMU ended").and_then(Shell::connect);
        let shell = shell.with_context(|| qemu.stderr() + &console_of(&folder))?;
        let mut guest = Self {
            hosts: Vec::new(),
            shell,
            qemu,
            folder,
        };
        if hardware.cabling == Cabling::ToHosts {
            for tap in ["tap0", "tap1"] {
                let host = netns.link(tap)?.move_to(&Netns::new()?)?;
                // The whole of a burst must fit while the guest is paused.
                host.netns()
                    .exec(&format!("ip link set {tap} up txqueuelen 10000"))?;
                guest.hosts.push(host);
            }
        }
        // A module may be built into the kernel.
        guest.run(&format!(
            "for module in {}; do modprobe $module; done; ip link show eth1",
            hardware.modules()
        ))?;
        Ok(guest)
    }

    /// Runs a line in the guest's shell, and returns its exit status and its output.
    pub fn try_run(&mut self, line: &str) -> Result<(u8, String)> {
        self.shell
            .run(line)
            .with_context(|| console_of(&self.folder))
    }

    /// Runs a line that must succeed, and returns its output.
    pub fn run(&mut self, line: &str) -> Result<String> {
        let (status, output) = self.try_run(line)?;
        ensure!(status == 0, "`{line}` exited with {status}: {output}");
        Ok(output)
    }

    pub fn write(&mut self, path: &str, text: &str) -> Result<()> {
        let text = text
            .replace('\\', r"\\")
            .replace('\n', r"\n")
            .replace('\'', r"'\''");
        self.run(&format!("printf %b '{text}' >{path}")).map(drop)
    }

    /// Pulls or plugs in the cable of the NIC with this number.
    pub fn set_cable(&self, nic: usize, is_plugged: bool) -> Result<()> {
        let mut monitor = UnixStream::connect(self.folder.path().join("monitor"))?;
        let arguments = format!(r#"{{"name": "cable{nic}", "up": {is_plugged}}}"#);
        writeln!(monitor, r#"{{"execute": "qmp_capabilities"}}"#)?;
        writeln!(
            monitor,
            r#"{{"execute": "set_link", "arguments": {arguments}}}"#
        )?;
        let lines = BufReader::new(monitor).lines().map_while(Result::ok);
        let mut replies =
            lines.filter(|line| line.contains("\"return\"") || line.contains("\"error\""));
        let reply = replies.nth(1).unwrap_or_default();
        ensure!(reply.contains("\"return\""), "QEMU answered {reply:?}");
        Ok(())
    }

    /// Runs `work` while QEMU is stopped, so that the frames which it sends arrive as one burst.
    pub fn paused<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.qemu.signal(Signal::SIGSTOP)?;
        let qemu = Pid::from_raw(self.qemu.id().cast_signed());
        waitpid(qemu, Some(WaitPidFlag::WUNTRACED))?;
        let result = work();
        self.qemu.signal(Signal::SIGCONT)?;
        result
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.try_run("cat /log").unwrap_or_default().1;
            eprintln!("--- the guest said:\n{}\n{log}", console_of(&self.folder));
        }
    }
}

fn console_of(folder: &TempDir) -> String {
    let bytes = fs::read(folder.path().join("console")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into()
}
