//! A clock that the daemon and its clients share.

use std::time::Duration;

use nix::time::ClockId;
use serde::{Deserialize, Serialize};

/// A reading of `CLOCK_MONOTONIC`, which is the same for every process on the machine.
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
