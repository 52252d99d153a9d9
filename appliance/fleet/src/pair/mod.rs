//! This box's part in an active and standby pair.
//!
//! [`role_monitor`] passes keepalived's election to the daemon, and the daemon's health to
//! keepalived. [`flow_sender`] and [`flow_receiver`] copy flows between the boxes, and [`blocks`]
//! copies blocks. In wire mode, [`guard`] keeps both boxes from forwarding at once, using
//! [`lease`] and [`peer_lease`].
//!
//! Each has its own thread and NATS connection, so it may block on a file or on the daemon, and a
//! large copy cannot delay a lease.

mod blocks;
mod channel;
mod context;
mod flow_receiver;
mod flow_sender;
mod guard;
mod lease;
mod peer_lease;
mod role_monitor;
mod signing;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use picket_service::runtime::spawn_thread;

use self::context::PairContext;
use self::role_monitor::RoleMonitor;
use self::signing::PairKey;
use crate::config::{self, BoxConfig, Config};
use crate::metrics::Metrics;

pub fn start(
    config: &Arc<Config>,
    this_box: &BoxConfig,
    settings: &config::Pair,
    metrics: &Metrics,
) -> Result<()> {
    let pair = Arc::new(PairContext {
        config: config.clone(),
        name: this_box.name.clone(),
        peer: settings.peer.clone(),
        daemon: this_box.daemon(),
        key: PairKey::read(&settings.key_file)?,
        metrics: metrics.clone(),
        state: Mutex::default(),
    });
    let monitor = RoleMonitor::new(pair.clone(), settings)?;
    spawn_thread("role", async || monitor.run())?;
    if let Some(wire) = settings.wire {
        let pair = pair.clone();
        spawn_thread("lease", async move || lease::run(&pair, wire.term()).await)?;
    }
    let (sender, receiver) = (pair.clone(), pair.clone());
    spawn_thread("block-sender", async move || blocks::send(&sender).await)?;
    spawn_thread("block-receiver", async move || {
        blocks::receive(&receiver).await
    })?;
    let sender = pair.clone();
    spawn_thread("flow-sender", async move || flow_sender::run(&sender).await)?;
    spawn_thread("flow-receiver", async move || {
        flow_receiver::run(&pair).await
    })
}
