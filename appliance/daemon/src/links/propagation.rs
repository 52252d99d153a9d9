//! Link state propagation. When one port loses its link, the other is set down.
//!
//! A port that is held down cannot show whether it has a link, so at most one is ever held, and
//! only the other one's carrier releases it. The two can therefore never wait for each other. A port
//! that has just been set up gets time to negotiate before its lack of carrier counts.

use std::time::{Duration, Instant};

const FIRST_GRACE: Duration = Duration::from_secs(5);
const LONGEST_GRACE: Duration = Duration::from_secs(80);

pub struct Propagation {
    held: Option<usize>,
    /// For each port that is negotiating, when its time is up.
    negotiating: [Option<Instant>; 2],
    grace: Duration,
}

impl Propagation {
    /// Both ports have just been set up.
    pub fn new(now: Instant) -> Self {
        Self {
            held: None,
            negotiating: [Some(now + FIRST_GRACE); 2],
            grace: FIRST_GRACE,
        }
    }

    /// The port to hold down, given which have a carrier.
    pub fn update(&mut self, carrier: [bool; 2], now: Instant) -> Option<usize> {
        if let Some(held) = self.held {
            if carrier[1 - held] {
                self.held = None;
                self.negotiating[held] = Some(now + self.grace);
                // Two ports slower than the grace would take turns for ever, unless it grew.
                self.grace = LONGEST_GRACE.min(self.grace * 2);
            }
            return self.held;
        }
        for (until, carrier) in self.negotiating.iter_mut().zip(carrier) {
            *until = until.filter(|&until| !carrier && now < until);
        }
        if carrier == [true; 2] {
            self.grace = FIRST_GRACE;
        }
        let failed = |port: usize| !carrier[port] && self.negotiating[port].is_none();
        self.held = (0..2).find(|&port| carrier[port] && failed(1 - port));
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two ports that take `negotiation` seconds to find a carrier once plugged in and up.
    struct Bench {
        propagation: Propagation,
        now: Instant,
        negotiation: u32,
        plugged: [bool; 2],
        ready_for: [u32; 2],
        held: Option<usize>,
    }

    impl Bench {
        fn new(negotiation: u32) -> Self {
            let now = Instant::now();
            Self {
                propagation: Propagation::new(now),
                now,
                negotiation,
                plugged: [true; 2],
                ready_for: [0; 2],
                held: None,
            }
        }

        fn carrier(&self) -> [bool; 2] {
            self.ready_for.map(|seconds| seconds > self.negotiation)
        }

        fn run(&mut self, plugged: [bool; 2], seconds: u32) -> Option<usize> {
            self.plugged = plugged;
            for _ in 0..seconds {
                self.now += Duration::from_secs(1);
                for (port, ready_for) in self.ready_for.iter_mut().enumerate() {
                    let ready = self.plugged[port] && self.held != Some(port);
                    *ready_for = if ready { *ready_for + 1 } else { 0 };
                }
                self.held = self.propagation.update(self.carrier(), self.now);
            }
            self.held
        }
    }

    #[test]
    fn a_lost_link_takes_the_other_port_down_at_once_and_back_up() {
        let mut bench = Bench::new(0);
        assert_eq!(bench.run([true, true], 1), None);
        assert_eq!(bench.run([false, true], 1), Some(1));
        assert_eq!(bench.run([false, true], 100), Some(1));
        assert_eq!(bench.run([true, true], 2), None);
        assert_eq!(bench.run([true, false], 1), Some(0));
    }

    #[test]
    fn a_port_that_failed_while_it_was_held_takes_its_turn() {
        let mut bench = Bench::new(2);
        bench.run([true, true], 5);
        assert_eq!(bench.run([false, true], 5), Some(1));
        assert_eq!(bench.run([true, false], 15), Some(0));
    }

    #[test]
    fn the_wire_always_comes_back_once_both_cables_are_in() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bench = Bench::new(random.u32(0..30));
            for _ in 0..random.u32(1..12) {
                bench.run([random.bool(), random.bool()], random.u32(1..60));
            }
            assert_eq!(bench.run([true, true], 400), None, "seed {seed}");
            assert_eq!(bench.carrier(), [true; 2], "seed {seed}");
        }
    }
}
