//! `picket agent`: connects out to NATS and serves the exporter's requests. NATS permissions decide
//! who may send them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use picket_model::Cluster;
use picket_model::Nats;
use picket_service::logging::RepeatedError;
use picket_service::{nats, runtime};
use tokio::sync::Semaphore;

use super::upstream::Upstream;
use crate::bus;

/// An exporter keeps one response open for each kind that it watches. Requests beyond the limit get
/// no reply.
const MAX_RESPONSES: usize = 512;
const RETRY: Duration = Duration::from_millis(500);

pub struct Agent {
    /// This cluster's name in the exporter's `clusters.toml`.
    pub cluster: String,
    pub nats: Nats,
    /// Without it, the pod's own ServiceAccount is used.
    pub kubeconfig: Option<PathBuf>,
}

impl Agent {
    /// Serves until SIGTERM or SIGINT, and reconnects whenever the connection fails.
    pub fn run(&self) -> Result<()> {
        Cluster::check_name(&self.cluster).map_err(anyhow::Error::msg)?;
        nats::options(&self.nats)?;
        let upstream = Arc::new(Upstream::new(self.kubeconfig.as_deref())?);
        runtime::run(async {
            runtime::ready();
            let mut last_error = RepeatedError::default();
            loop {
                match self.serve(&upstream, &mut last_error).await {
                    Ok(()) => last_error.report("lost the connection to NATS".into()),
                    Err(why) => last_error.report(format!("{why:#}")),
                }
                tokio::time::sleep(RETRY).await;
            }
        })
    }

    async fn serve(&self, upstream: &Arc<Upstream>, last_error: &mut RepeatedError) -> Result<()> {
        let responder = bus::Responder::new(nats::connect(&self.nats).await?, &self.cluster);
        let mut requests = responder.requests().await?;
        last_error.clear();
        log::info!("answering for the cluster `{}`", self.cluster);
        let permits = Arc::new(Semaphore::new(MAX_RESPONSES));
        while let Some(request) = requests.next().await {
            let Ok(permit) = permits.clone().try_acquire_owned() else {
                last_error.report(format!(
                    "more than {MAX_RESPONSES} requests at once, the limit"
                ));
                continue;
            };
            let (responder, upstream) = (responder.clone(), upstream.clone());
            runtime::spawn(Box::pin(async move {
                let target = String::from_utf8_lossy(&request.payload).into_owned();
                let response = async move { upstream.get(&target).await };
                if let Err(why) = responder.respond(request, response).await {
                    log::debug!("a response was abandoned: {why:#}");
                }
                drop(permit);
            }));
        }
        Ok(())
    }
}
