//! The signed list of a fleet's blocks.

use anyhow::Result;
use picket_policy::BlockSet;
use serde::{Deserialize, Serialize};

use crate::metrics::RefusalReason;
use crate::revision::{PrivateKey, PublicKeys};

pub const KEY: &str = "list";
const VERSION: u32 = 1;
const PURPOSE: &[u8] = b"picket blocks\0";

#[derive(Serialize, Deserialize)]
pub struct List {
    version: u32,
    fleet: String,
    /// Increases with every list, so that a box can refuse a replayed one.
    pub serial: u64,
    pub set: BlockSet,
}

impl List {
    pub fn empty(fleet: &str) -> Self {
        Self {
            version: VERSION,
            fleet: fleet.into(),
            serial: 0,
            set: BlockSet::default(),
        }
    }

    pub fn sign(&self, key: &PrivateKey) -> Result<Vec<u8>> {
        Ok(key.sign_for(PURPOSE, &serde_json::to_vec(self)?))
    }

    pub fn verify(signed: &[u8], keys: &PublicKeys, fleet: &str) -> Result<Self, RefusalReason> {
        let list = serde_json::from_slice::<Self>(keys.verify_for(PURPOSE, signed)?).ok();
        match list.filter(|list| list.version == VERSION) {
            Some(list) if list.fleet == fleet => Ok(list),
            Some(_) => Err(RefusalReason::Replayed),
            None => Err(RefusalReason::Unreadable),
        }
    }
}
