//! A session runs from binding sockets to the ports until the last worker has stopped. A new one
//! starts when a port's queue count or MTU outgrows the sockets, a removed port returns, or zero-copy
//! mode stops sending. This is what outlasts each of them.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use picket_engine::settings::Mode;
use picket_traffic::Recorder;

use crate::clock::Clock;
use crate::events::LogCounts;
use crate::shared::{BypassStatus, EventBus, SharedPolicy, StallCounts};
use crate::{Config, Requests, ports};

pub struct Session<'a> {
    pub config: &'a Config,
    pub config_file: &'a Path,
    pub cores: &'a [usize],
    pub requests: &'a Requests,
    pub clock: Clock,
    pub bus: Arc<EventBus>,
    pub flow_log: Arc<LogCounts>,
    pub bypass: BypassStatus,
    /// By the NIC's name.
    pub stalls: Mutex<HashMap<String, Arc<StallCounts>>>,
    pub recorder: Option<&'a Recorder>,
    /// A transmit ring has stalled in zero-copy mode, so later sessions copy.
    pub must_copy: AtomicBool,
}

impl Session<'_> {
    pub fn may_fail_open(&self, mode: Mode, policy: &SharedPolicy) -> bool {
        ports::why_closed(self.config, mode, policy.has_blocks()).is_none()
    }
}
