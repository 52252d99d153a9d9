//! The watching export's metrics, and the pages that serve them.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use hyper::StatusCode;
use prometheus::core::Collector;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::api::Response;
use crate::follow::Vitals;
use crate::server::{Handler, Request};

pub struct Metrics {
    registry: Registry,
    pub up: IntGaugeVec,
    pub last_sync: IntGaugeVec,
    pub known: IntGaugeVec,
    pub credential_expiry: IntGaugeVec,
    pub notices: IntGaugeVec,
    lists: IntCounterVec,
    errors: IntCounterVec,
    writes: IntCounterVec,
    last_write_successful: IntGauge,
    ready: AtomicBool,
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> Result<T> {
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let opts = |name, help| Opts::new(name, help).namespace("picket_export");
        let gauge =
            |name, label, help| register(&registry, IntGaugeVec::new(opts(name, help), &[label])?);
        let counter = |name, label, help| {
            register(&registry, IntCounterVec::new(opts(name, help), &[label])?)
        };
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
            last_write_successful: register(&registry, IntGauge::with_opts(successful)?)?,
            ready: AtomicBool::new(false),
            registry,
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
        self.ready.fetch_or(succeeded, Ordering::Relaxed);
    }
}

impl Handler for Metrics {
    async fn answer(&self, request: Request) -> Response {
        let (status, text) = match request.uri().path() {
            "/metrics" => match TextEncoder::new().encode_to_string(&self.registry.gather()) {
                Ok(page) => (StatusCode::OK, page),
                Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, why.to_string()),
            },
            "/readyz" if !self.ready.load(Ordering::Relaxed) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "no policy is written yet\n".into(),
            ),
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            _ => (
                StatusCode::NOT_FOUND,
                "try /metrics, /healthz or /readyz\n".into(),
            ),
        };
        Response::of_text(status, text)
    }
}
