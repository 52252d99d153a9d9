//! Assigns threads to CPU cores.

use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::Error;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Confines the calling thread, and those that it starts later, to `cores`.
pub fn pin(cores: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    sched_setaffinity(THIS_THREAD, &set)
}

/// The cores that the calling thread runs on now.
fn current() -> Vec<usize> {
    let set = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count())
        .filter(|&core| set.is_set(core) == Ok(true))
        .collect()
}

/// The cores that a thread may be pinned to. They include isolated cores, where no thread starts.
pub fn available() -> Vec<usize> {
    let widen = || {
        let _ = pin(&Vec::from_iter(0..CpuSet::count()));
        current()
    };
    thread::spawn(widen).join().unwrap_or_default()
}

/// The configured cores. The default is the last core, since the kernel's housekeeping favours the
/// first.
pub fn for_workers(configured: Option<&[usize]>) -> Result<Vec<usize>, Error> {
    let Some(cores) = configured else {
        return Ok(vec![current().pop().unwrap_or(0)]);
    };
    let available = available();
    match cores.iter().find(|core| !available.contains(core)) {
        Some(&core) => Err(Error::NoCore {
            core,
            available: ranges(&available),
        }),
        None => Ok(cores.to_vec()),
    }
}

/// Moves the calling thread, and those that it starts later, off the workers' cores if there are others.
pub fn avoid(workers: &[usize]) {
    let mut others = current();
    others.retain(|core| !workers.contains(core));
    if !others.is_empty()
        && let Err(error) = pin(&others)
    {
        log::warn!("cannot keep reloads and scrapes off the workers' cores: {error}");
    }
}

/// Sorted cores as `taskset` writes them: `0-3,8`.
pub fn ranges(cores: &[usize]) -> String {
    let runs = cores.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_for_a_missing_core_lists_the_available_ones() {
        for core in [1023, 5000] {
            let message = for_workers(Some(&[core])).unwrap_err().to_string();
            assert!(message.contains(&format!("core {core}")), "{message}");
            assert!(message.contains(&ranges(&available())), "{message}");
        }
        assert_eq!(ranges(&[0, 1, 2, 3, 8, 10, 11]), "0-3,8,10-11");
    }
}
