//! Decides when a thread that has just had traffic should poll instead of sleeping.
//!
//! Waking a thread takes far longer than judging a packet. So while frames arrive about once a
//! millisecond or more often, the thread polls through the gaps between them. It sleeps as soon as
//! they stop, and never polls after only a few frames.

use std::time::{Duration, Instant};

/// The credit for one round that had frames. Credit drains in real time, so it builds up at 800
/// such rounds a second.
const CREDIT: Duration = Duration::from_micros(1250);
/// The credit that is needed to poll.
const THRESHOLD: Duration = Duration::from_millis(6);
/// The longest that a thread polls after its last frame.
const LONGEST: Duration = Duration::from_millis(3);
/// A round without work that takes this long was preempted, so another thread needs the core.
const PREEMPTED: Duration = Duration::from_millis(1);
/// How long the core is then left to the other thread.
const BACK_OFF: Duration = Duration::from_millis(250);

pub struct Linger {
    /// When the credit will have drained.
    drained: Instant,
    /// The start of the last round, if that round only polled.
    polled: Option<Instant>,
    resumes: Instant,
    next_check: Instant,
}

impl Linger {
    pub fn new(now: Instant) -> Self {
        Self {
            drained: now,
            polled: None,
            resumes: now,
            next_check: now,
        }
    }

    /// Call this for each round that had frames. `now` is the round's start.
    #[inline]
    pub fn note_traffic(&mut self, now: Instant) {
        self.drained = (self.drained.max(now) + CREDIT).min(now + THRESHOLD + LONGEST);
    }

    /// Call this for each round that had work of any kind.
    #[inline]
    pub fn note_work(&mut self) {
        self.polled = None;
    }

    /// Whether to start another round at once, after a round without work that started at `now`.
    pub fn keeps_polling(&mut self, now: Instant) -> bool {
        if self
            .polled
            .take()
            .is_some_and(|last| now - last > PREEMPTED)
        {
            self.resumes = now + BACK_OFF;
        }
        if now < self.resumes || self.drained <= now + THRESHOLD {
            return false;
        }
        if now >= self.next_check {
            self.next_check = now + BACK_OFF;
            // Nothing would preempt a real-time thread, not even the driver's own threads.
            if is_real_time() {
                self.resumes = self.next_check;
                return false;
            }
        }
        self.polled = Some(now);
        true
    }
}

fn is_real_time() -> bool {
    // SAFETY: the call takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) } & !libc::SCHED_RESET_ON_FORK;
    matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_micros(10);

    /// Offers bursts of `frames` every `period` for two simulated seconds. Returns the share of the
    /// frames that found the thread awake, and the share of the time that it polled.
    fn simulate(frames: u32, period: Duration, round: Duration) -> (f64, f64) {
        let start = Instant::now();
        let bursts = (2.0 / period.as_secs_f64()) as u32;
        let (mut linger, mut awake, mut polled) = (Linger::new(start), 0, Duration::ZERO);
        for burst in 0..bursts {
            let (mut now, next) = (start + period * burst, start + period * (burst + 1));
            for _ in 0..frames {
                linger.note_traffic(now);
                linger.note_work();
                now += ROUND;
            }
            while now < next && linger.keeps_polling(now) {
                (now, polled) = (now + round, polled + round);
            }
            awake += u32::from(now >= next);
        }
        (
            f64::from(awake) / f64::from(bursts),
            polled.as_secs_f64() / 2.0,
        )
    }

    #[test]
    fn polls_through_the_gaps_at_a_thousand_frames_a_second() {
        for frames in [1, 2] {
            let (awake, _) = simulate(frames, Duration::from_millis(frames.into()), ROUND);
            assert!(awake > 0.95, "{awake}");
        }
    }

    #[test]
    fn keepalives_and_rare_bursts_leave_the_core_idle() {
        assert_eq!(simulate(2, Duration::from_millis(10), ROUND), (0.0, 0.0));
        let (_, polled) = simulate(100, Duration::from_secs(1), ROUND);
        assert!(polled > 0.0 && polled < 0.005, "{polled}");
    }

    #[test]
    fn gives_way_on_a_core_that_another_thread_needs() {
        let (awake, _) = simulate(2, Duration::from_millis(2), Duration::from_micros(1100));
        assert!(awake < 0.05, "{awake}");
    }
}
