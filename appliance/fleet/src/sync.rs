//! `picket sync`: the only process on a box that talks to NATS.

use std::sync::Arc;

use anyhow::{Context, Result};
use picket_service::monitoring::Monitoring;
use picket_service::server::Server;
use picket_service::{nats, runtime};

use crate::blocks::BlockFollower;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::pair;
use crate::revision::Follower;
use crate::roster::Reporter;

/// Runs until SIGTERM or SIGINT. It fails only at start-up, on bad settings or files. NATS and the
/// daemon may stop and start at any time.
pub fn sync(config: Config) -> Result<()> {
    let this_box = (config.this_box.clone()).context("add a [box] table with this box's `name`")?;
    nats::options(&config.nats)?;
    let monitoring = Arc::new(Monitoring::new("NATS or the daemon cannot be reached"));
    let (config, metrics) = (Arc::new(config), Metrics::new(&monitoring)?);
    let follower = (config.follow.as_ref()).map(|follow| Follower::new(&config, follow, &metrics));
    let follower = follower.transpose()?;
    let blocks = (config.follow.as_ref())
        .map(|follow| BlockFollower::new(&config, follow, this_box.daemon(), &metrics));
    let blocks = blocks.transpose()?;

    runtime::run(async {
        if let Some(settings) = &config.metrics {
            Server::plain(settings.listen)?.spawn("metrics", monitoring.clone())?;
        }
        if let Some(settings) = &config.pair {
            pair::start(&config, &this_box, settings, &metrics)?;
        }
        let progress = follower.as_ref().map(Follower::progress);
        let reporter = Reporter::new(this_box, progress.unwrap_or_default(), metrics, monitoring);
        if let Some(follower) = follower {
            runtime::spawn_thread("follow", async || follower.run().await)?;
        }
        if let Some(blocks) = blocks {
            runtime::spawn_thread("fleet-blocks", async || blocks.run().await)?;
        }
        runtime::spawn_thread("report", async move || reporter.run(&config).await)?;
        runtime::ready();
        std::future::pending().await
    })
}
