//! What the log says about the policy in force.

use picket_control::reports::ClusterStatus;
use picket_engine::settings::Mode;
use picket_policy::Snapshot;

use crate::shared::Summary;

pub fn log_loaded(summary: &Summary, snapshot: &Snapshot, earlier: Option<&Snapshot>) {
    let Summary {
        revision,
        rules,
        endpoints,
        load_time,
        ..
    } = summary;
    let millis = load_time.as_millis();
    let held = match summary.hold.is_some() {
        true => " (held until `picket rollback --release`)",
        false => "",
    };
    log::info!(
        "policy {revision} loaded in {millis} ms; rules: {rules}{held}, endpoints: {endpoints}"
    );
    for cluster in snapshot.clusters_without_side() {
        if earlier.is_none_or(|earlier| {
            earlier
                .clusters_without_side()
                .all(|known| known != cluster)
        }) {
            log::warn!(
                "cluster {cluster} is behind no port, so frames from its addresses are dropped \
                 as spoofed; add it to a port's `cluster` if it is"
            );
        }
    }
    for overrun in snapshot.overruns() {
        if earlier.is_none_or(|earlier| !earlier.overruns().contains(overrun)) {
            log::error!("{overrun}");
        }
    }
}

/// Logs each cluster that has become stale, or is no longer.
pub fn log_staleness(before: &[ClusterStatus], now: &[ClusterStatus]) {
    for cluster in now {
        let was_stale = before
            .iter()
            .any(|old| old.name == cluster.name && old.stale);
        match cluster.problem() {
            Some(problem) if cluster.stale && !was_stale => log::error!("{problem}"),
            _ if was_stale && !cluster.stale => {
                log::info!("cluster {} is current again", cluster.name)
            }
            _ => {}
        }
    }
}

pub fn log_mode(mode: Mode) {
    match mode {
        Mode::Audit => log::warn!("audit mode: what policy denies is reported, and forwarded"),
        Mode::Enforce => log::info!("enforcing: what policy denies is dropped"),
    }
}
