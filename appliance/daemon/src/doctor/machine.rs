//! The checks of the kernel, the cores, the memory and the room for saved flows.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use picket_xdp::{Error, RingSizes};

use super::Report;
use crate::config::{CoreList, Mode};
use crate::flows::SAVED_FLOW_BYTES;
use crate::ports::{Plan, available_memory};
use crate::{Config, cores};

const CAP_IPC_LOCK: u32 = 14;

/// Reads a file of /proc or /sys. The result is empty if this kernel has no such file.
pub fn setting(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

pub fn core_list(path: impl AsRef<Path>) -> Vec<usize> {
    setting(path)
        .parse()
        .map(|CoreList(cores)| cores)
        .unwrap_or_default()
}

pub struct Kernel {
    release: String,
}

impl Kernel {
    pub fn running() -> Self {
        Self {
            release: setting("/proc/sys/kernel/osrelease"),
        }
    }

    pub fn is_before(&self, version: [u32; 2]) -> bool {
        let mut numbers = self
            .release
            .split(['.', '-'])
            .map(|number| number.parse().unwrap_or(0));
        [numbers.next(), numbers.next()] < version.map(Some)
    }

    /// Returns whether this process has the privileges that the daemon needs to start.
    pub fn check(&self, mode: Mode, report: &mut Report) -> bool {
        const UPGRADE: &str = "boot Linux 6.1 or later";
        let (entry, release) = (report.on("kernel", None), &self.release);
        if self.is_before([5, 18]) {
            entry.fault(
                format!("Linux {release} is too old to load picket's XDP program"),
                UPGRADE,
            );
            return false;
        }
        match picket_xdp::try_kernel(mode == Mode::Routed) {
            Ok(()) if self.is_before([6, 1]) => entry.advice(
                format!("Linux {release} is older than picket supports"),
                UPGRADE,
            ),
            Ok(()) => entry.ok(format!(
                "Linux {release} has AF_XDP and nftables, and accepts picket's program"
            )),
            Err(Error::Capability { needs, .. }) => {
                entry.advice(
                    format!("Linux {release}; trying AF_XDP needs {needs}"),
                    "run this check as root",
                );
                return false;
            }
            Err(error) => entry.error(error),
        }
        true
    }
}

/// Returns the workers' cores, or none if they are not available.
pub fn check_cores(config: &Config, report: &mut Report) -> Vec<usize> {
    let entry = report.on("cores", None);
    let workers = match cores::for_workers(config.workers.cores.as_deref()) {
        Ok(workers) => workers,
        Err(error) => {
            entry.error(error);
            return Vec::new();
        }
    };
    let sibling = |&core: &usize| {
        let siblings = core_list(format!(
            "/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"
        ));
        Some((
            core,
            siblings
                .into_iter()
                .find(|other| *other > core && workers.contains(other))?,
        ))
    };
    let available = cores::available();
    if let Some(core) = config.workers.repeated_core() {
        entry.advice(
            format!("two workers take turns on core {core}"),
            format!("list core {core} once in `cores` under [workers]"),
        );
    } else if available.len() > 1 && available.iter().all(|core| workers.contains(core)) {
        entry.advice(
            "every core has a worker, so reloads and scrapes interrupt them",
            format!(
                "set `cores = \"{}\"` under [workers]",
                cores::ranges(&available[1..])
            ),
        );
    } else if let Some((one, other)) = workers.iter().find_map(sibling) {
        entry.advice(
            format!("cores {one} and {other} are threads of one physical core"),
            format!("replace {other} in `cores` under [workers] with a thread of another core"),
        );
    } else {
        entry.ok(format!(
            "workers on {workers:?}, of {}",
            cores::ranges(&available)
        ));
    }
    workers
}

pub fn check_memory(plan: &Plan, config: &Config, report: &mut Report) {
    let entry = report.on("memory", None);
    // A running daemon has taken its share of the available memory already.
    let is_running =
        UnixStream::connect(config.runtime_dir.join(picket_control::SOCKET_NAME)).is_ok();
    if let Err(error) = plan.check_memory(available_memory(if is_running {
        "MemTotal"
    } else {
        "MemAvailable"
    })) {
        return entry.error(error);
    }
    let message = format!(
        "frames take {} MiB, and the kernel's records of them {} MiB",
        plan.umem.locked_bytes().div_ceil(1 << 20),
        plan.kernel_bytes().div_ceil(1 << 20),
    );
    let RingSizes { receive, transmit } = plan.rings;
    if receive.min(transmit) == config.xdp.ring_size.0 {
        return entry.ok(message);
    }
    entry.advice(
        format!(
            "{message}; to fit, a queue receives into {receive} buffers and sends from {transmit}"
        ),
        "give each port one queue for each worker, or set a larger `ring_size` under [xdp]",
    );
}

pub fn check_memlock(bytes: usize, is_privileged: bool, report: &mut Report) {
    let entry = report.on("memlock", None);
    let first_word = |file: &str, label: &str| {
        let text = setting(file);
        let rest = text.lines().find_map(|line| line.strip_prefix(label));
        rest.and_then(|rest| rest.split_whitespace().next())
            .unwrap_or_default()
            .to_owned()
    };
    let capabilities =
        u64::from_str_radix(&first_word("/proc/self/status", "CapEff:"), 16).unwrap_or(0);
    // "unlimited" does not parse.
    let limit = first_word("/proc/self/limits", "Max locked memory")
        .parse()
        .unwrap_or(usize::MAX);
    let need = format!("frames take {} MiB", bytes.div_ceil(1 << 20));
    if capabilities >> CAP_IPC_LOCK & 1 == 1 || limit >= bytes {
        return entry.ok(format!("{need}, which this process may lock"));
    }
    let message = format!("{need}, and this process may lock {} KiB", limit >> 10);
    let fix = format!(
        "grant CAP_IPC_LOCK, as picket's systemd unit does, or run `ulimit -l {}`",
        bytes.div_ceil(1 << 10)
    );
    // picket will not run as a user who lacks the other privileges too.
    if is_privileged {
        entry.fault(message, fix)
    } else {
        entry.advice(message, fix)
    }
}

/// A flood can fill the flow table, and during a start there are two copies of its file.
pub fn check_room_for_flows(config: &Config, report: &mut Report) {
    let mut folders = config.runtime_dir.ancestors();
    let Some(disk) = folders.find_map(|folder| statvfs(folder).ok()) else {
        return;
    };
    let room = disk.blocks() as usize * disk.fragment_size() as usize;
    let (entry, each) = (report.on("saved-flows", None), 2 * SAVED_FLOW_BYTES);
    let bytes = config.settings().flows.max.0 * each;
    let message = format!(
        "a full table takes {} MiB in {}, whose file system has {} MiB",
        bytes.div_ceil(1 << 20),
        config.runtime_dir.display(),
        room >> 20
    );
    if bytes < room {
        return entry.ok(message);
    }
    let max = room / 2 / each;
    let fix = format!("set `max = {max}` under [flows], or move `runtime_dir`");
    entry.advice(message, fix);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_as_numbers() {
        let is_before = |release: &str| {
            Kernel {
                release: release.into(),
            }
            .is_before([6, 6])
        };
        assert!(is_before("6.1.0-28-amd64") && is_before("5.15.0"));
        assert!(!is_before("6.6-rc1") && !is_before("6.12.9+bpo") && !is_before("10.0"));
    }
}
