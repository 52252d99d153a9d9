//! The period in which a credential is valid.

use crate::clock::{self, UnixTime};

#[derive(Clone, Copy)]
pub struct Validity {
    pub start: UnixTime,
    pub end: UnixTime,
}

impl Validity {
    pub fn seconds(self) -> i64 {
        self.end.saturating_sub(self.start)
    }

    /// Renewal starts halfway, which leaves time for an outage or for a person to approve it.
    pub fn is_due_for_renewal(self) -> bool {
        clock::now() >= self.start.saturating_add(self.seconds() / 2)
    }
}
