//! The engine's time: Unix time when the clock was made, and monotonic from then on.

use std::time::{Duration, Instant, SystemTime};

use nix::time::ClockId;
use picket_engine::Time;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    base: Duration,
}

impl Clock {
    /// An imported flow can be no older than the engine's time, and some boards boot in 1970.
    const EARLIEST: Duration = Duration::from_secs(1_000_000_000);

    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            base: unix_time().max(Self::EARLIEST),
        }
    }

    #[inline]
    pub fn at(&self, now: Instant) -> Time {
        Time::from(self.base + (now - self.started))
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// A moment that means the same to every process of this machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Monotonic(pub Duration);

impl Monotonic {
    pub fn now() -> Self {
        let now = ClockId::CLOCK_MONOTONIC.now();
        Self(now.expect("Linux always has this clock").into())
    }

    pub fn after(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    pub fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }
}
