//! Sleeping until a frame arrives or another thread has work for this one.
//!
//! No wake-up is lost, because every access to the state is a read-modify-write of one atomic, so
//! all accesses are totally ordered. If [`Doorbell::ring`] comes before the sleeper's change from
//! `AWAKE` to `ASLEEP`, that change fails. If it comes after, it sees `ASLEEP` and writes the
//! eventfd, which stays readable. Either way the sleeper then swaps the state, and so sees
//! everything that the ringing thread wrote earlier.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use crossbeam::utils::CachePadded;
use nix::sys::eventfd::{EfdFlags, EventFd};

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

pub struct Doorbell {
    state: CachePadded<AtomicU8>,
    event: EventFd,
}

impl Doorbell {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            state: CachePadded::new(AtomicU8::new(AWAKE)),
            event: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
        })
    }

    /// Ends the owner's current or next sleep. It makes a system call only if the owner is asleep.
    #[inline]
    pub fn ring(&self) {
        if self.state.swap(RUNG, AcqRel) == ASLEEP {
            // This fails only when the counter is full, and then the eventfd is readable already.
            let _ = self.event.write(1);
        }
    }
}

/// The waiting end of a [`Doorbell`]. A doorbell has at most one.
pub struct Sleeper<'d> {
    doorbell: &'d Doorbell,
    /// The doorbell's descriptor, then the others.
    watched: Vec<libc::pollfd>,
}

impl<'d> Sleeper<'d> {
    /// `sources` are sockets, or anything else that becomes readable. Keep them open.
    pub fn new<'s>(
        doorbell: &'d Doorbell,
        sources: impl IntoIterator<Item = BorrowedFd<'s>>,
    ) -> Self {
        let watch = |fd: BorrowedFd<'_>| libc::pollfd {
            fd: fd.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        let mut watched = vec![watch(doorbell.event.as_fd())];
        watched.extend(sources.into_iter().map(watch));
        Self { doorbell, watched }
    }

    /// Waits until a source is readable, the doorbell has rung since the last call, or `limit` has
    /// passed. The caller must look for work between calls.
    pub fn sleep(&mut self, limit: Duration) {
        let Doorbell { state, event } = self.doorbell;
        if state
            .compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire)
            .is_ok()
        {
            let limit = libc::timespec {
                tv_sec: limit.as_secs() as _,
                tv_nsec: limit.subsec_nanos() as _,
            };
            let (watched, count) = (
                self.watched.as_mut_ptr(),
                self.watched.len() as libc::nfds_t,
            );
            // SAFETY: `watched` has `count` entries. An interruption is just an early return.
            unsafe { libc::ppoll(watched, count, &limit, std::ptr::null()) };
            if self.watched[0].revents != 0 {
                let _ = event.read();
            }
        }
        state.swap(AWAKE, AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use std::thread;
    use std::time::Instant;

    use super::*;

    #[test]
    fn two_threads_that_wake_each_other_never_miss_a_ring() {
        const LIMIT: Duration = Duration::from_secs(60);
        let bells = [Doorbell::new().unwrap(), Doorbell::new().unwrap()];
        let turn = AtomicU32::new(0);
        let play = |me: usize| {
            let mut sleeper = Sleeper::new(&bells[me], []);
            for mine in (me as u32..20_000).step_by(2) {
                while turn.load(Relaxed) != mine {
                    let start = Instant::now();
                    sleeper.sleep(LIMIT);
                    assert!(start.elapsed() < LIMIT, "slept through turn {mine}");
                }
                turn.store(mine + 1, Relaxed);
                bells[1 - me].ring();
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| play(0));
            play(1);
        });
    }
}
