//! The watching export's metrics.

use std::sync::Arc;

use anyhow::Result;
use picket_service::pages::Pages;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::follow::Vitals;

pub struct Metrics {
    pages: Arc<Pages>,
    pub up: IntGaugeVec,
    pub last_sync: IntGaugeVec,
    pub known: IntGaugeVec,
    pub credential_expiry: IntGaugeVec,
    pub notices: IntGaugeVec,
    lists: IntCounterVec,
    errors: IntCounterVec,
    writes: IntCounterVec,
    last_write_successful: IntGauge,
}

impl Metrics {
    pub fn new(pages: &Arc<Pages>) -> Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("picket_export");
        let gauge =
            |name, label, help| pages.register(IntGaugeVec::new(opts(name, help), &[label])?);
        let counter =
            |name, label, help| pages.register(IntCounterVec::new(opts(name, help), &[label])?);
        let successful = opts(
            "last_write_successful",
            "Whether the folder holds the latest policy.",
        );
        Ok(Self {
            up: gauge(
                "cluster_up",
                "cluster",
                "Whether every kind of the cluster is being followed.",
            )?,
            last_sync: gauge(
                "cluster_last_sync_timestamp_seconds",
                "cluster",
                "When the cluster's state was last known to be current.",
            )?,
            known: gauge(
                "cluster_known",
                "cluster",
                "Whether the cluster was ever read whole. If not, it is closed off.",
            )?,
            credential_expiry: gauge(
                "credential_expiry_timestamp_seconds",
                "cluster",
                "When the cluster's token or client certificate ends.",
            )?,
            notices: gauge("notices", "kind", "Notices in the latest policy.")?,
            lists: counter(
                "lists_total",
                "cluster",
                "Times that the cluster, or one kind of it, was listed.",
            )?,
            errors: counter(
                "errors_total",
                "cluster",
                "Failed attempts to reach, list or watch the cluster.",
            )?,
            writes: counter("writes_total", "result", "Attempts to write a revision.")?,
            last_write_successful: pages.register(IntGauge::with_opts(successful)?)?,
            pages: pages.clone(),
        })
    }

    pub fn vitals(&self, cluster: &str) -> Vitals {
        Vitals {
            up: self.up.with_label_values(&[cluster]),
            last_sync: self.last_sync.with_label_values(&[cluster]),
            lists: self.lists.with_label_values(&[cluster]),
            errors: self.errors.with_label_values(&[cluster]),
        }
    }

    pub fn count_write(&self, succeeded: bool) {
        for (result, counts) in [("success", succeeded), ("failure", !succeeded)] {
            self.writes
                .with_label_values(&[result])
                .inc_by(counts.into());
        }
        self.last_write_successful.set(succeeded.into());
        if succeeded {
            self.pages.set_ready(true);
        }
    }
}
