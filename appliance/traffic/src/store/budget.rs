//! How much of one part of the store each account may use.

use std::collections::BTreeMap;

use picket_model::Name;

/// Half is reserved for the accounts in equal parts, and the other half goes to whoever uses it
/// first. An account that has too much loses its own records, never another's.
pub struct Budget {
    capacity: u64,
    used: BTreeMap<Name, u64>,
}

impl Budget {
    pub fn new(capacity: u64) -> Self {
        let used = BTreeMap::new();
        Self { capacity, used }
    }

    pub fn add(&mut self, account: &str, bytes: u64) {
        *self.used.entry(account.into()).or_default() += bytes;
    }

    pub fn remove(&mut self, account: &str, bytes: u64) {
        match self.used.get_mut(account) {
            Some(used) if *used > bytes => *used -= bytes,
            _ => drop(self.used.remove(account)),
        }
    }

    pub fn used(&self) -> u64 {
        self.used.values().sum()
    }

    pub fn accounts(&self) -> Vec<Name> {
        self.used.keys().cloned().collect()
    }

    /// How many bytes `account` must give up, if `accounts` share the store. It is more than the
    /// excess, so that the next write need not make room again.
    pub fn excess(&self, account: &str, accounts: usize) -> u64 {
        let half = self.capacity / 2;
        let reserved = half / accounts.max(self.used.len()).max(1) as u64;
        let others = self.used.iter().filter(|(name, _)| *name != account);
        let borrowed: u64 = others.map(|(_, used)| used.saturating_sub(reserved)).sum();
        let allowed = reserved + half.saturating_sub(borrowed);
        match self.used.get(account) {
            Some(&used) if used > allowed => used - allowed / 8 * 7,
            _ => 0,
        }
    }
}
