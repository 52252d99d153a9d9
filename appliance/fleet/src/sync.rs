//! `picket sync`: a box's one process that talks to NATS.

use std::sync::Arc;

use anyhow::{Context, Result};
use picket_service::pages::Pages;
use picket_service::server::Server;
use picket_service::{nats, service};

use crate::metrics::Metrics;
use crate::revision::Follower;
use crate::roster::Reporter;
use crate::{Config, job, pair};

/// Runs until it is told to stop. It fails only at the start, on settings or files that cannot work:
/// NATS and the daemon may come and go.
pub fn sync(config: Config) -> Result<()> {
    let member = (config.member.clone()).context("add a [box] table with this box's `name`")?;
    nats::options(&config.nats)?;
    let pages = Arc::new(Pages::new("NATS or the daemon cannot be reached"));
    let (config, metrics) = (Arc::new(config), Metrics::new(&pages)?);
    let follower = (config.follow.as_ref()).map(|follow| Follower::new(&config, follow, &metrics));
    let follower = follower.transpose()?;

    service::run(async {
        if let Some(settings) = &config.metrics {
            tokio::spawn(Server::plain(settings.listen).await?.serve(pages.clone()));
        }
        if let Some(settings) = &config.pair {
            pair::start(&config, &member, settings, &metrics)?;
        }
        let progress = follower.as_ref().map(Follower::progress);
        let reporter = Reporter::new(member, progress.unwrap_or_default(), metrics, pages);
        if let Some(follower) = follower {
            job::start("follow", async || follower.run().await)?;
        }
        job::start("report", async move || reporter.run(&config).await)?;
        service::ready();
        std::future::pending().await
    })
}
