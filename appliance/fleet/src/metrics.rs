//! The metrics of `picket sync`. `docs/metrics.md` lists them.

use anyhow::Result;
use picket_service::pages::Pages;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts};

picket_model::keywords! {
    /// Why a revision, or a message from the other box, is refused.
    pub enum Refusal {
        Forged = "forged",
        Replayed = "replayed",
        /// Genuine, but of a format that this release does not know.
        Unreadable = "unreadable",
    }
}

#[derive(Clone)]
pub struct Refusals(IntCounterVec);

impl Refusals {
    pub fn count(&self, refusal: Refusal) {
        self.0.with_label_values(&[refusal.as_str()]).inc();
    }
}

#[derive(Clone)]
pub struct Metrics {
    pub nats_up: IntGauge,
    pub revisions: IntCounter,
    pub revisions_refused: Refusals,
    pub messages_refused: Refusals,
    pub copies: IntCounter,
    pub leases: IntCounter,
    pub promises: IntCounter,
}

impl Metrics {
    pub fn new(pages: &Pages) -> Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("picket_sync");
        let counter = |name, help| pages.register(IntCounter::with_opts(opts(name, help))?);
        let refusals = |name, help| -> Result<_> {
            let counters = pages.register(IntCounterVec::new(opts(name, help), &["reason"])?)?;
            for refusal in Refusal::ALL {
                counters.with_label_values(&[refusal.as_str()]);
            }
            Ok(Refusals(counters))
        };
        let nats_up = opts("nats_up", "Whether JetStream took this box's last report.");
        Ok(Self {
            nats_up: pages.register(IntGauge::with_opts(nats_up)?)?,
            revisions: counter("revisions_total", "Revisions written to the policy folder.")?,
            revisions_refused: refusals("revisions_refused_total", "Revisions not applied.")?,
            messages_refused: refusals(
                "messages_refused_total",
                "Messages in the other box's name that were ignored.",
            )?,
            copies: counter(
                "copies_total",
                "Times that the other box's flows were copied whole.",
            )?,
            leases: counter(
                "lease_renewals_total",
                "Times that this wire took or kept the lease.",
            )?,
            promises: counter(
                "promises_total",
                "The other wire's promises not to forward.",
            )?,
        })
    }
}
