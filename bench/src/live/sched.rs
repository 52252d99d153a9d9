//! Makes threads take turns on one core, and reads the CPU time that each used.
//!
//! A generator on one core and a firewall on another race each other, and the result depends on
//! who wins. So all run on one core under SCHED_FIFO, where priorities fix the order: the generator
//! queues a burst, NAPI takes all of it, the firewall takes all of that, and only when both sleep
//! does the generator run again. No queue overflows and nobody spins.

use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use picket_lab::Link;

pub const THIS_THREAD: Pid = Pid::from_raw(0);

/// A SCHED_FIFO priority. The runnable thread with the highest one runs.
#[derive(Clone, Copy)]
pub enum Priority {
    GeneratorWaiting = 1,
    Firewall,
    Napi,
    GeneratorSending,
}

#[allow(unsafe_code)]
pub fn set_priority(thread: Pid, level: Priority) -> Result<()> {
    let priority = libc::sched_param {
        sched_priority: level as i32,
    };
    // SAFETY: the call only reads `priority`, which outlives it.
    match unsafe { libc::sched_setscheduler(thread.as_raw(), libc::SCHED_FIFO, &priority) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("cannot use real-time scheduling"),
    }
}

pub fn pin(thread: Pid, core: usize) -> Result<()> {
    Ok(sched_setaffinity(thread, &only(core)?)?)
}

/// The threads that `process` has pinned to `core`.
pub fn pinned_threads(process: Pid, core: usize) -> Result<Vec<Pid>> {
    let pinned = only(core)?;
    let mut threads = ids_in(&format!("/proc/{process}/task"))?;
    threads.retain(|thread| sched_getaffinity(*thread) == Ok(pinned));
    Ok(threads)
}

/// Moves the link's receive work into kernel threads, whose CPU time can be read. They are found by
/// the link's name, which must be unique on the machine.
pub fn thread_napi(link: &Link) -> Result<Vec<Pid>> {
    let name = link.name();
    let setting = format!("/sys/class/net/{name}/threaded");
    (link.netns()).run_with_sysfs(|| Ok(fs::write(setting, "1")?))?;
    let found = processes_named(&format!("napi/{name}-"))?;
    ensure!(
        !found.is_empty(),
        "{name} has no NAPI thread: is this a container?"
    );
    Ok(found)
}

pub fn processes_named(prefix: &str) -> Result<Vec<Pid>> {
    let mut processes = ids_in("/proc")?;
    processes.retain(|process| {
        fs::read_to_string(format!("/proc/{process}/comm"))
            .is_ok_and(|name| name.starts_with(prefix))
    });
    Ok(processes)
}

/// The CPU time that these threads have used, in the kernel and out of it. It is exact for a thread
/// that is asleep.
pub fn cpu_time(threads: &[Pid]) -> Result<Duration> {
    let of = |thread: &Pid| {
        let line = fs::read_to_string(format!("/proc/{thread}/task/{thread}/schedstat"))?;
        let nanos = line.split(' ').next().unwrap_or_default();
        Ok(Duration::from_nanos(nanos.parse()?))
    };
    threads.iter().map(of).sum()
}

fn only(core: usize) -> Result<CpuSet> {
    let mut set = CpuSet::new();
    set.set(core)?;
    Ok(set)
}

fn ids_in(folder: &str) -> Result<Vec<Pid>> {
    let id = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    Ok(fs::read_dir(folder)?
        .flatten()
        .filter_map(id)
        .map(Pid::from_raw)
        .collect())
}
