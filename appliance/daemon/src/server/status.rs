//! Builds the report that `picket status` prints.

use std::sync::atomic::Ordering::Relaxed;

use picket_control::reports::{BlocksStatus, ClusterStatus, PolicyStatus, Status};
use picket_engine::{DropReason, ForwardReason, Verdict};
use picket_policy::Side;

use super::context::CommandContext;

const LISTED_BLOCKS: usize = 10;

impl CommandContext<'_, '_> {
    pub(super) fn policy_status(&self) -> PolicyStatus {
        let policy = self.state.policy;
        let summary = policy.summary.load();
        PolicyStatus {
            revision: summary.revision.clone(),
            rules: summary.rules,
            endpoints: summary.endpoints,
            age_seconds: summary.written.elapsed().unwrap_or_default().as_secs(),
            held: summary.hold.is_some(),
            hold: summary.hold.clone(),
            refused: policy.refusal.load().as_deref().cloned(),
            live_clusters: policy.live_clusters(self.state.clock.now()),
            over_budget: policy.over_budget().into_iter().collect(),
        }
    }

    fn blocks_status(&self) -> BlocksStatus {
        let snapshot = self.state.policy.snapshot();
        let blocks = snapshot.blocks().list();
        BlocksStatus {
            count: blocks.len(),
            newest: blocks[blocks.len().saturating_sub(LISTED_BLOCKS)..].into(),
        }
    }

    /// What needs an operator, but leaves the box ready.
    fn problems(&self) -> Vec<String> {
        let mut problems = self.port_problems();
        if self
            .metrics
            .is_some_and(|endpoint| !endpoint.is_listening())
        {
            problems.push("another program has the metrics address; stop it, or change `listen` under [metrics]".into());
        }
        if self.state.saving_fails.load(Relaxed) {
            problems.push("flows cannot be saved in runtime_dir: see the log".into());
        }
        if let Some(error) = self.state.archive.failure() {
            problems.push(format!(
                "the policy in force cannot be saved in state_dir, and picket keeps trying: {error}"
            ));
        }
        problems.extend(self.state.policy.blocks.problem());
        problems.extend(self.state.bypass.problem());
        let unsaved = self.state.recorder.and_then(|it| it.health().problem);
        problems.extend(unsaved.map(|why| format!("the traffic record cannot be saved: {why}")));
        problems.extend(self.state.policy.config_problem.load().as_deref().cloned());
        let summary = self.state.policy.summary.load();
        let held_back = summary.hold.iter().flat_map(|hold| &hold.held_back);
        problems.extend(held_back.filter_map(|it| it.problem()));
        let clusters = self.state.policy.live_clusters(self.state.clock.now());
        problems.extend(clusters.iter().filter_map(ClusterStatus::problem));
        let snapshot = self.state.policy.snapshot();
        problems.extend(snapshot.overruns().iter().map(ToString::to_string));
        problems
    }

    fn packets(&self, verdict: Verdict) -> u64 {
        let of_side = |side| self.state.sum(|c| c.packets(Side(side as u8), verdict));
        (0..self.sides.len()).map(of_side).sum()
    }

    pub(super) fn status(&self) -> Status {
        let state = self.state;
        let by_reason = |verdict: fn(DropReason) -> Verdict| {
            let counts =
                (DropReason::ALL.iter()).map(|&reason| (reason, self.packets(verdict(reason))));
            counts.filter(|(_, count)| *count > 0).collect()
        };
        let readiness = state.readiness();
        let forwards = ForwardReason::ALL.iter().copied().map(Verdict::Forward);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: state.clock.uptime().as_secs(),
            ready: readiness.is_ok(),
            problems: readiness.err().into_iter().chain(self.problems()).collect(),
            mode: state.policy.mode(),
            fails_open: state.bypass.is_open(),
            pair: state.pair.map(|pair| state.pair_status(pair)),
            policy: self.policy_status(),
            blocks: self.blocks_status(),
            ports: self.port_states(),
            unjudged_vlans: self.unjudged_vlans(),
            cores: state
                .workers
                .handles
                .iter()
                .map(|handle| handle.core)
                .collect(),
            flows: state.sum(|counters| counters.flows.get()),
            flows_limit: state.sum(|counters| counters.flow_capacity.get()),
            forwarded: forwards.map(|verdict| self.packets(verdict)).sum(),
            dropped: by_reason(Verdict::Drop),
            audited: by_reason(Verdict::Audit),
        }
    }
}
