//! What parsing needs besides the frame.

use picket_policy::Snapshot;

use super::host_cache::HostCache;
use crate::settings::Tunnels;

/// Whether a tunnel is opened depends on the settings and on who is at its ends.
#[derive(Clone, Copy)]
pub struct Parser<'a> {
    pub tunnels: &'a Tunnels,
    pub snapshot: &'a Snapshot,
    pub hosts: &'a HostCache,
}
