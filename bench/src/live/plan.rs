//! The size of a run of the live benchmark.

use std::time::Duration;

pub struct Plan {
    pub rounds: usize,
    pub packets: usize,
    /// Per round. All rounds together stay under the kernel's usual limit of 262,144 flows.
    pub new_flows: usize,
    pub round_trips: usize,
    pub stream: Duration,
}

impl Plan {
    pub const FULL: Self = Self {
        rounds: 11,
        packets: 100_000,
        new_flows: 16_000,
        round_trips: 2_000,
        stream: Duration::from_millis(250),
    };
    pub const QUICK: Self = Self {
        rounds: 3,
        packets: 20_000,
        new_flows: 5_000,
        round_trips: 200,
        stream: Duration::from_millis(50),
    };
}
