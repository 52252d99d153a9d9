//! Rate limiting.

use crate::Time;

/// A token bucket whose burst is one second's tokens.
pub struct RateLimit {
    per_second: u64,
    /// In thousandths of a token.
    tokens: u64,
    updated: Time,
}

impl RateLimit {
    pub fn new(per_second: u64) -> Self {
        Self {
            per_second,
            tokens: per_second * 1000,
            updated: Time::default(),
        }
    }

    /// Takes a token if there is one. `now` must never decrease.
    pub fn take(&mut self, now: Time) -> bool {
        let elapsed = (now.0 - self.updated.0).min(1000);
        self.updated = now;
        self.tokens = (self.tokens + elapsed * self.per_second).min(self.per_second * 1000);
        let rest = self.tokens.checked_sub(1000);
        rest.inspect(|rest| self.tokens = *rest).is_some()
    }
}
