//! The metrics of `picket export --watch`. `docs/live-clusters.md` lists them.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use picket_export::NoticeKind;
use picket_model::Policy;
use picket_service::monitoring::{Monitoring, label_value};
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts};

use super::sources::Sources;
use crate::clock;
use crate::follow::{ClusterMetrics, kind_in_origin};

/// Manifest files can name any number of kinds, and each is a time series.
const MAX_KINDS_PER_CLUSTER: usize = 64;

pub struct Metrics {
    monitoring: Arc<Monitoring>,
    up: IntGaugeVec,
    last_sync: IntGaugeVec,
    known: IntGaugeVec,
    rejected: IntGaugeVec,
    pub credential_expiry: IntGaugeVec,
    notices: IntGaugeVec,
    unsupported_kind: IntGaugeVec,
    unreadable_kind: IntGaugeVec,
    lists: IntCounterVec,
    errors: IntCounterVec,
    writes: IntCounterVec,
    last_write_successful: IntGauge,
    border_file_broken: IntGauge,
}

impl Metrics {
    pub fn new(monitoring: &Arc<Monitoring>) -> Result<Self> {
        let opts = |name, help| Opts::new(name, help).namespace("picket_export");
        let gauge = |name, labels: &[&str], help| {
            monitoring.register(IntGaugeVec::new(opts(name, help), labels)?)
        };
        let counter = |name, label, help| {
            monitoring.register(IntCounterVec::new(opts(name, help), &[label])?)
        };
        let successful = opts(
            "last_write_successful",
            "Whether the folder holds the latest policy.",
        );
        let broken = opts(
            "border_file_broken",
            "Whether border.toml is unusable, so that its last good rules are exported.",
        );
        Ok(Self {
            up: gauge(
                "cluster_up",
                &["cluster"],
                "Whether every kind of the cluster is being watched.",
            )?,
            last_sync: gauge(
                "cluster_last_sync_timestamp_seconds",
                &["cluster"],
                "When the cluster's exported state was last known to be current.",
            )?,
            known: gauge(
                "cluster_known",
                &["cluster"],
                "Whether there is a complete state of the cluster. If not, its traffic is denied.",
            )?,
            rejected: gauge(
                "cluster_rejected",
                &["cluster"],
                "Whether the cluster's latest state cannot be exported.",
            )?,
            credential_expiry: gauge(
                "credential_expiry_timestamp_seconds",
                &["cluster"],
                "When the cluster's token or client certificate expires.",
            )?,
            notices: gauge("notices", &["kind"], "Notices in the latest policy.")?,
            unsupported_kind: gauge(
                "unsupported_kind",
                &["cluster", "kind"],
                "1 if the cluster has policies of this kind, which picket does not enforce.",
            )?,
            unreadable_kind: gauge(
                "unreadable_kind",
                &["cluster", "kind"],
                "1 if picket cannot list this kind, and exports the cluster without it.",
            )?,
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
            last_write_successful: monitoring.register(IntGauge::with_opts(successful)?)?,
            border_file_broken: monitoring.register(IntGauge::with_opts(broken)?)?,
            monitoring: monitoring.clone(),
        })
    }

    pub fn for_cluster(&self, cluster: &str) -> ClusterMetrics {
        ClusterMetrics {
            up: self.up.with_label_values(&[cluster]),
            lists: self.lists.with_label_values(&[cluster]),
            errors: self.errors.with_label_values(&[cluster]),
        }
    }

    pub fn count_write(&self, succeeded: bool) {
        for (result, counts) in [("success", succeeded), ("failure", !succeeded)] {
            let counter = self.writes.with_label_values(&[result]);
            counter.inc_by(counts.into());
        }
        if succeeded {
            self.monitoring.set_ready(true);
        }
    }

    /// `is_written` says whether the folder holds the state in `sources`.
    pub fn set_clusters(&self, sources: &Sources, is_written: bool) {
        let set =
            |gauge: &IntGaugeVec, name: &str, value| gauge.with_label_values(&[name]).set(value);
        for (name, live) in &sources.live {
            set(&self.known, name, live.cache.is_complete().into());
            set(&self.rejected, name, sources.is_rejected(name).into());
            set(&self.last_sync, name, live.confirmed);
        }
        for files in &sources.files {
            let name = &files.cluster.name;
            let is_current = files.are_valid && !sources.is_rejected(name);
            set(&self.known, name, 1);
            set(&self.rejected, name, sources.is_rejected(name).into());
            self.for_cluster(name).up.set(is_current.into());
            if is_current && is_written {
                set(&self.last_sync, name, clock::now());
            }
        }
        let is_broken = sources.border.as_ref().is_some_and(|it| !it.is_valid);
        self.border_file_broken.set(is_broken.into());
        let is_latest = is_written && !sources.has_rejections() && !is_broken;
        self.last_write_successful.set(is_latest.into());
    }

    pub fn set_notices(&self, policy: &Policy, sources: &Sources) {
        for kind in NoticeKind::ALL.iter().map(|kind| kind.as_str()) {
            let count = policy.notices().filter(|it| it.kind == kind).count();
            self.notices.with_label_values(&[kind]).set(count as i64);
        }
        let files = sources.files.iter().map(|files| &files.cluster.name);
        let clusters: Vec<_> = sources.live.keys().chain(files).collect();
        for (gauge, about) in [
            (&self.unsupported_kind, NoticeKind::UnsupportedKind),
            (&self.unreadable_kind, NoticeKind::UnreadableKind),
        ] {
            let notices = Vec::from_iter(policy.notices().filter(|it| it.kind == about.as_str()));
            gauge.reset();
            for &cluster in &clusters {
                let kinds = (notices.iter()).filter_map(|it| kind_in_origin(&it.origin, cluster));
                for kind in BTreeSet::from_iter(kinds)
                    .into_iter()
                    .take(MAX_KINDS_PER_CLUSTER)
                {
                    let labels = [cluster.as_str(), &label_value(kind)];
                    gauge.with_label_values(&labels).set(1);
                }
            }
        }
    }
}
