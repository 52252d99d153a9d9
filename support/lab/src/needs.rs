//! What a lab needs from the machine, and skipping the tests that cannot have it.

use std::io::{self, Write};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Socket, Type};

use crate::Netns;
use crate::tools::guest_folder;

/// Each capability with its bit in `/proc/self/status`. CAP_SYS_ADMIN covers CAP_BPF.
const CAPABILITIES: [(&str, u32); 4] = [
    ("CAP_NET_ADMIN", 12),
    ("CAP_NET_RAW", 13),
    ("CAP_IPC_LOCK", 14),
    ("CAP_SYS_ADMIN", 21),
];

/// Something that not every machine has.
#[derive(Clone, Copy, Debug)]
pub enum Need<'a> {
    /// The right to make network namespaces, and to use AF_XDP in them.
    Root,
    /// A program on the `PATH`.
    Program(&'a str),
    /// The QEMU guest that `.ci/guest` prepares.
    Guest,
}

impl Need<'_> {
    /// Whether the need is met. The error says why not.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Root => check_root(),
            Self::Guest => guest_folder().map(drop),
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let found = env::split_paths(&path).any(|dir| dir.join(name).is_file());
                ensure!(found, "{name} is not installed");
                Ok(())
            }
        }
    }
}

fn check_root() -> Result<()> {
    let status = fs::read_to_string("/proc/self/status").context("cannot read /proc")?;
    let held = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok())
        .context("/proc/self/status lists no capabilities")?;
    ensure!(held != 0, "this process has no root privileges");
    let missing: Vec<_> = CAPABILITIES
        .iter()
        .filter(|(_, bit)| held >> bit & 1 == 0)
        .map(|(name, _)| *name)
        .collect();
    ensure!(
        missing.is_empty(),
        "this process lacks {}",
        missing.join(", ")
    );

    // Only the machine's first user namespace maps every id, and only there may XDP be loaded.
    if let Ok(map) = fs::read_to_string("/proc/self/uid_map") {
        ensure!(
            map.split_whitespace().eq(["0", "0", "4294967295"]),
            "this process is root only inside a user namespace, where XDP is not allowed"
        );
    }
    Netns::new()?.run_with_sysfs(|| {
        Socket::new(Domain::from(libc::AF_XDP), Type::RAW, None)
            .context("the kernel gives no AF_XDP socket")?;
        Ok(())
    })
}

/// Whether a test can run. If not, prints why on standard error, bypassing the test harness's
/// output capture.
///
/// # Panics
/// If a need is not met and `CI` is `true`.
pub fn available(needs: &[Need]) -> bool {
    let Err(why) = needs.iter().try_for_each(|need| need.check()) else {
        return true;
    };
    let in_ci = env::var_os("CI").is_some_and(|value| value == "true");
    assert!(!in_ci, "{why:#}, and with CI=true no test may be skipped");
    let line = format!(
        "SKIPPED {}: {why:#}\n",
        thread::current().name().unwrap_or("a test")
    );
    let _ = io::stderr().write_all(line.as_bytes());
    false
}

/// Leaves the test early unless it has what it names: `needs!(root)`, `needs!(root, "nft")` or
/// `needs!("promtool")`. The test returns `()` or a `Result<()>`. See [`available`].
#[macro_export]
macro_rules! needs {
    (guest) => {
        $crate::needs!(@all $crate::Need::Root, $crate::Need::Guest, $crate::Need::Program("ip"))
    };
    (root $(, $program:expr)*) => {
        $crate::needs!(@all $crate::Need::Root $(, $crate::Need::Program($program))*)
    };
    (@all $($need:expr),+) => {
        if !$crate::available(&[$($need),+]) {
            return $crate::Skipped::skipped();
        }
    };
    ($($program:expr),+) => {
        $crate::needs!(@all $($crate::Need::Program($program)),+)
    };
}

/// What a skipped test returns.
pub trait Skipped {
    fn skipped() -> Self;
}

impl Skipped for () {
    fn skipped() {}
}

impl<E> Skipped for Result<(), E> {
    fn skipped() -> Self {
        Ok(())
    }
}
