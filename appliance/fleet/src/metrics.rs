//! The metrics of `picket sync`. `docs/metrics.md` lists them.

use anyhow::Result;
use picket_service::monitoring::Monitoring;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

picket_model::keywords! {
    /// Why a revision, or a message from the other box, is refused.
    pub enum RefusalReason {
        Forged = "forged",
        Replayed = "replayed",
        /// Authentic, but in a format that this release does not know.
        Unreadable = "unreadable",
    }
}

#[derive(Clone)]
pub struct RefusalCounters(IntCounterVec);

impl RefusalCounters {
    pub fn count(&self, refusal: RefusalReason) {
        self.0.with_label_values(&[refusal.as_str()]).inc();
    }
}

#[derive(Clone)]
pub struct Metrics {
    pub nats_up: IntGauge,
    pub revisions: IntCounter,
    pub revisions_refused: RefusalCounters,
    pub blocks_refused: RefusalCounters,
    pub messages_refused: RefusalCounters,
    pub copies: IntCounter,
    pub leases: IntCounter,
    pub promises: IntCounter,
}

impl Metrics {
    pub fn new(monitoring: &Monitoring) -> Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("picket_sync");
        let counter = |name, help| monitoring.register(IntCounter::with_opts(opts(name, help))?);
        let refusals = |name, help| -> Result<_> {
            let counters =
                monitoring.register(IntCounterVec::new(opts(name, help), &["reason"])?)?;
            for refusal in RefusalReason::ALL {
                counters.with_label_values(&[refusal.as_str()]);
            }
            Ok(RefusalCounters(counters))
        };
        let nats_up = opts(
            "nats_up",
            "Whether JetStream stored this box's last report.",
        );
        Ok(Self {
            nats_up: monitoring.register(IntGauge::with_opts(nats_up)?)?,
            revisions: counter("revisions_total", "Revisions written to the policy folder.")?,
            revisions_refused: refusals("revisions_refused_total", "Revisions not applied.")?,
            blocks_refused: refusals(
                "blocks_refused_total",
                "Lists of the fleet's blocks not applied.",
            )?,
            messages_refused: refusals(
                "messages_refused_total",
                "Messages that claimed to be from the peer and were ignored.",
            )?,
            copies: counter("copies_total", "Full copies of the peer's flows.")?,
            leases: counter(
                "lease_renewals_total",
                "Times that this box acquired or renewed the lease.",
            )?,
            promises: counter("promises_total", "Promises from the peer not to forward.")?,
        })
    }
}
