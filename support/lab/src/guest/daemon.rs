//! Running `picket run` in a guest. Its configuration is `/picket.toml`, and it logs to `/log`.

use anyhow::{Context, Result};

use super::Guest;
use crate::metrics::sum_samples;
use crate::{Appliance, wait_for};

impl Guest {
    /// Starts picket and waits until it is ready.
    pub fn start_picket(&mut self) -> Result<()> {
        self.run("picket run --config /picket.toml >/log 2>&1 & picket=$!")?;
        self.wait_until("picket to be ready", |guest| {
            guest.run("kill -0 $picket")?;
            guest.is_ready()
        })
    }

    /// Sends picket a signal such as `TERM`, and waits for it to end.
    pub fn stop_picket(&mut self, signal: &str) -> Result<()> {
        self.try_run(&format!("kill -{signal} $picket; wait $picket"))
            .map(drop)
    }

    pub fn is_ready(&mut self) -> Result<bool> {
        let request = format!("wget -qO /dev/null http://{}/readyz", Appliance::METRICS);
        Ok(self.try_run(&request)?.0 == 0)
    }

    /// The sum of the samples of the metric `name` that have all of `labels`.
    pub fn metric(&mut self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let request = format!(
            "wget -qO - http://{}/metrics | grep ^{name}",
            Appliance::METRICS
        );
        sum_samples(&self.run(&request)?, name, labels)
    }

    /// Polls `done` until it returns true. If it fails or takes too long, the error has picket's log.
    pub fn wait_until(
        &mut self,
        what: &str,
        mut done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let mut last = Ok(false);
        let waited = wait_for(what, || {
            last = done(self);
            !matches!(last, Ok(false))
        });
        waited.and(last.map(drop)).with_context(|| {
            let log = self.try_run("cat /log").unwrap_or_default().1;
            format!("waiting for {what}; picket's log:\n{log}")
        })
    }
}
