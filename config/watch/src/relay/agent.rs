//! `picket agent`: dials out to NATS and answers whoever NATS lets ask.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use picket_model::Cluster;
use picket_model::Nats;
use picket_service::trouble::Trouble;
use picket_service::{nats, service};
use tokio::sync::Semaphore;

use super::Upstream;
use crate::bus;

/// A box holds an answer open for each kind that it watches. Past the limit, requests get no reply.
const MAX_ANSWERS: usize = 512;
const RETRY: Duration = Duration::from_millis(500);

pub struct Agent {
    /// The name that the box has for this cluster.
    pub cluster: String,
    pub nats: Nats,
    /// Without it, the pod's own ServiceAccount is used.
    pub kubeconfig: Option<PathBuf>,
}

impl Agent {
    /// Serves until it is told to stop, connecting again whenever it must.
    pub fn run(&self) -> Result<()> {
        Cluster::check_name(&self.cluster).map_err(anyhow::Error::msg)?;
        nats::options(&self.nats)?;
        let upstream = Arc::new(Upstream::new(self.kubeconfig.as_deref())?);
        service::run(async {
            service::ready();
            let mut trouble = Trouble::default();
            loop {
                match self.serve(&upstream, &mut trouble).await {
                    Ok(()) => trouble.report("lost the connection to NATS".into()),
                    Err(why) => trouble.report(format!("{why:#}")),
                }
                tokio::time::sleep(RETRY).await;
            }
        })
    }

    async fn serve(&self, upstream: &Arc<Upstream>, trouble: &mut Trouble) -> Result<()> {
        let responder = bus::Responder::new(nats::connect(&self.nats).await?, &self.cluster);
        let mut requests = responder.requests().await?;
        trouble.clear();
        log::info!("answering for the cluster `{}`", self.cluster);
        let places = Arc::new(Semaphore::new(MAX_ANSWERS));
        while let Some(request) = requests.next().await {
            let Ok(place) = places.clone().try_acquire_owned() else {
                trouble.report(format!(
                    "more than {MAX_ANSWERS} requests at once, the limit"
                ));
                continue;
            };
            let (responder, upstream) = (responder.clone(), upstream.clone());
            tokio::spawn(async move {
                let target = String::from_utf8_lossy(&request.payload).into_owned();
                let response = async move { upstream.get(&target).await };
                if let Err(why) = responder.answer(request, response).await {
                    log::debug!("an answer was given up: {why:#}");
                }
                drop(place);
            });
        }
        Ok(())
    }
}
