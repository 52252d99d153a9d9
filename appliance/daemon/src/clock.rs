//! The engine's clock. It starts at the Unix time and is monotonic from then on.

use std::time::{Duration, Instant, SystemTime};

use picket_engine::Time;

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    base: Duration,
}

impl Clock {
    /// An imported flow's age cannot exceed the engine's time, and some machines boot in 1970.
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

    pub fn now(&self) -> Time {
        self.at(Instant::now())
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }
}

pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
