//! Noticing a transmit ring that has stopped draining.
//!
//! A ring is stalled when frames wait in it, its worker keeps asking the kernel to send them, and
//! the driver completes none. Time in which the worker did not run does not count, so a busy or
//! paused machine is not mistaken for a broken driver.

use std::time::Duration;

use picket_xdp::TransmitProgress;

/// With the two looks that it takes to start and end the count, this is under two seconds.
const LIMIT: Duration = Duration::from_millis(1250);
/// The most that one look adds to the count.
const LONGEST_STEP: Duration = Duration::from_millis(300);

#[derive(Clone, Default)]
pub struct StallDetector {
    last: TransmitProgress,
    /// The unfinished buffers when one was last completed. A driver that is reset may never return
    /// some, so these alone prove nothing.
    already_unfinished: u64,
    was_waiting: bool,
    waited: Duration,
}

impl StallDetector {
    /// Takes the ring's state `elapsed` after the last look, and returns whether it is stalled.
    pub fn update(&mut self, now: TransmitProgress, has_link: bool, elapsed: Duration) -> bool {
        let has_drained = now.completed != self.last.completed || !has_link;
        if has_drained {
            self.already_unfinished = now.unfinished;
        }
        let is_waiting = has_link && (now.backlog > 0 || now.unfinished > self.already_unfinished);
        if has_drained || !is_waiting {
            self.waited = Duration::ZERO;
        } else if self.was_waiting && now.flushes != self.last.flushes {
            self.waited += elapsed.min(LONGEST_STEP);
        }
        (self.last, self.was_waiting) = (now, is_waiting);
        self.waited >= LIMIT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_millis(250);

    /// The first of twenty looks at which the ring counts as stalled.
    fn first_stall(has_link: bool, state: impl Fn(u64) -> [u64; 4]) -> Option<u64> {
        let mut detector = StallDetector::default();
        (1..=20).find(|&look| {
            let [flushes, completed, unfinished, backlog] = state(look);
            let now = TransmitProgress {
                flushes,
                completed,
                unfinished,
                backlog,
            };
            detector.update(now, has_link, STEP)
        })
    }

    #[test]
    fn a_stuck_ring_is_found_within_eight_looks() {
        // Stuck in the socket's ring, and stuck in the card's.
        assert_eq!(first_stall(true, |look| [look, 0, 5, 5]), Some(6));
        assert_eq!(first_stall(true, |look| [look, 9, look, 0]), Some(7));
    }

    #[test]
    fn a_ring_that_is_slow_or_has_no_link_is_not_stalled() {
        assert_eq!(first_stall(true, |look| [look, look / 4, 2048, 1024]), None);
        assert_eq!(first_stall(false, |look| [look, 0, look, look]), None);
    }

    #[test]
    fn a_worker_that_does_not_run_is_not_the_rings_fault() {
        assert_eq!(first_stall(true, |_| [1, 0, 5, 5]), None);
    }

    #[test]
    fn buffers_that_a_driver_kept_are_not_a_stall_once_it_has_sent_again() {
        assert_eq!(first_stall(true, |look| [look, 100, 3, 0]), None);
    }
}
