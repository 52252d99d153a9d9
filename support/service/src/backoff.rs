//! Exponential backoff with jitter.

use std::time::Duration;

pub struct Backoff {
    first: Duration,
    max: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self {
            first,
            max,
            next: first,
        }
    }

    /// The delay before the next attempt. It doubles each time, up to the maximum.
    pub fn next_delay(&mut self) -> Duration {
        self.next_delay_at_least(Duration::ZERO)
    }

    /// Like [`Self::next_delay`], but never shorter than `minimum`, such as a `Retry-After`.
    ///
    /// Up to a quarter is added at random, so that clients that failed together do not retry
    /// together.
    pub fn next_delay_at_least(&mut self, minimum: Duration) -> Duration {
        let delay = self.next.max(minimum);
        self.next = self.max.min(self.next * 2);
        delay.mul_f64(1.0 + fastrand::f64() / 4.0)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_respect_a_minimum_and_vary() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::new(seconds(4), seconds(16));
        for (minimum, least) in [(0, 4), (1, 8), (40, 40), (0, 16), (0, 16)] {
            let delay = backoff.next_delay_at_least(seconds(minimum));
            assert!((seconds(least)..=seconds(least * 5 / 4)).contains(&delay));
        }
        let delays: HashSet<_> = (0..10).map(|_| backoff.next_delay()).collect();
        assert!(delays.len() > 1);
        backoff.reset();
        assert!(backoff.next_delay() <= seconds(5));
    }
}
