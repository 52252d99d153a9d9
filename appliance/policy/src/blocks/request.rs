//! Checks what an operator asks to block, and makes the blocks.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use picket_model::text::Plain;
use picket_model::{Cidr, Cluster, Name, Policy, Ports, Timestamp};
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockTerms};
use crate::name_index::NameIndex;
use crate::target::Target;

const MAX_TEXT_BYTES: usize = 500;
const MAX_PORTS: usize = 64;
const MAX_SECONDS: u64 = 100 * 365 * 24 * 3600;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BlockRequest {
    pub ends: BTreeSet<Target>,
    pub ports: Vec<Ports>,
    /// How long the blocks last.
    pub seconds: Option<u64>,
    pub reason: Option<String>,
    /// The client's `SUDO_USER`.
    pub sudo_user: Option<Name>,
}

impl BlockRequest {
    /// A block for each end, set by `user` at `now`.
    pub fn blocks(&self, user: Name, now: Timestamp) -> Result<Vec<Block>, String> {
        self.check_terms()?;
        let terms = BlockTerms {
            created: now,
            // `now` is rounded down, and a block must not end early.
            expires: self.seconds.map(|it| Timestamp(now.0 + it + 1)),
            ports: self.ports.clone(),
            reason: self.reason.clone(),
            sudo_user: self.sudo_user.clone().filter(|it| *it != user),
            user,
            fleet: false,
        };
        let random = RandomState::new();
        let block = |end: &Target| Block {
            id: Block::id_from(random.hash_one(end)),
            end: end.clone(),
            terms: terms.clone(),
        };
        Ok(self.ends.iter().map(block).collect())
    }

    fn check_terms(&self) -> Result<(), String> {
        let mut texts = (self.reason.as_deref().into_iter()).chain(self.sudo_user.as_deref());
        if self.ends.is_empty() {
            Err("there is nothing to block".into())
        } else if texts.any(|text| text.len() > MAX_TEXT_BYTES) {
            Err(format!(
                "a reason or a user is at most {MAX_TEXT_BYTES} bytes"
            ))
        } else if self.ports.len() > MAX_PORTS {
            Err(format!("a block has at most {MAX_PORTS} ports: use ranges"))
        } else if (self.ports.iter()).any(|it| matches!(it, Ports::Named { .. })) {
            Err("give a port by its number, as in tcp/22".into())
        } else if self.seconds.is_some_and(|it| it == 0 || it > MAX_SECONDS) {
            Err("a block lasts from 1s to 100 years: leave out --for to have no end".into())
        } else {
            Ok(())
        }
    }

    /// Fails if `policy` does not know a name.
    pub fn check_names(&self, policy: &Policy) -> Result<(), String> {
        let names = LazyCell::new(|| NameIndex::of(policy));
        self.ends.iter().try_for_each(|end| match end {
            Target::Range(None, _) => Ok(()),
            _ => names.check(end, false),
        })
    }

    /// Says which end is a whole cluster or every address, if one is.
    pub fn too_wide(&self, clusters: &[Cluster]) -> Option<String> {
        self.ends.iter().find_map(|end| {
            let what = match end {
                Target::Path(path) if !path.contains('/') => "a whole cluster".into(),
                Target::Path(_) => return None,
                Target::Range(None, range) if range.prefix_len() == 0 => "every address".into(),
                Target::Range(Some(_), it) if it.prefix_len() == 0 => "a whole cluster".into(),
                Target::Range(only, range) => {
                    let is_meant =
                        |it: &&Cluster| only.as_ref().is_none_or(|name| *name == it.name);
                    let whole = (clusters.iter().filter(is_meant)).find(|it| covers(*range, it))?;
                    format!("the whole cluster {}", Plain(&whole.name))
                }
            };
            Some(format!("`{}` is {what}", end.plain()))
        })
    }
}

/// Whether `range` has all of the cluster's pod ranges in its family, or its networks if it has no
/// pod ranges.
fn covers(range: Cidr, cluster: &Cluster) -> bool {
    let ranges = match cluster.pod_cidrs.is_empty() {
        true => &cluster.networks,
        false => &cluster.pod_cidrs,
    };
    let is_same_family = |it: &&Cidr| it.first().is_ipv6() == range.first().is_ipv6();
    let mut ranges = ranges.iter().filter(is_same_family).peekable();
    ranges.peek().is_some() && ranges.all(|it| range.covers(*it))
}
