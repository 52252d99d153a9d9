# promtool test rules alerts_test.yml
# In each case box a is in trouble and box b is not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="picket",instance="a"}', values: 0x30}
      - {series: 'up{job="picket",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketDown, eval_time: 0m}
      - alertname: PicketDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, job: picket}
            exp_annotations:
              summary: picket does not answer scrapes. If it has stopped, its ports are closed.
  - interval: 1m
    input_series:
      - {series: 'picket_ready{instance="a"}', values: 0x30}
      - {series: 'picket_ready{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketNotReady, eval_time: 0m}
      - alertname: PicketNotReady
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: picket is not ready. `picket status` says why.
  - interval: 1m
    input_series:
      - {series: 'picket_port_up{port="eth1",instance="a"}', values: 0x30}
      - {series: 'picket_port_up{port="eth1",instance="b"}', values: 1x30}
      - {series: 'picket_port_up{port="eth2",instance="a"}', values: 0x30}
      - {series: 'picket_port_held_down{port="eth1",instance="a"}', values: 0x30}
      - {series: 'picket_port_held_down{port="eth2",instance="a"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketPortDown, eval_time: 0m}
      - alertname: PicketPortDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, port: eth1}
            exp_annotations:
              summary: Port eth1 has no link.
  - interval: 1m
    input_series:
      - {series: 'picket_drops_total{port="eth1",reason="quota",instance="a"}', values: 0+5x30}
      - {series: 'picket_drops_total{port="eth1",reason="quota",instance="b"}', values: 7x30}
      - {series: 'picket_drops_total{port="eth1",reason="policy",instance="b"}', values: 0+500x30}
    alert_rule_test:
      - {alertname: PicketFlowsRefused, eval_time: 1m}
      - alertname: PicketFlowsRefused
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, reason: quota}
            exp_annotations:
              summary: Allowed connections are refused because their share of the flow table, or of the memory for inspection, is full.
  - interval: 1m
    input_series:
      - {series: 'picket_flow_table_use_ratio{instance="a"}', values: 0.75x30}
      - {series: 'picket_flow_table_use_ratio{instance="b"}', values: 0.45x30}
    alert_rule_test:
      - {alertname: PicketFlowTableFilling, eval_time: 9m}
      - alertname: PicketFlowTableFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The flow table is 75% full.
  - interval: 1m
    input_series:
      - {series: 'picket_ring_drops_total{port="eth1",reason="rx_ring_full",instance="a"}', values: 0+200x30}
      - {series: 'picket_ring_drops_total{port="eth1",reason="rx_ring_full",instance="b"}', values: 0+50x30}
      - {series: 'picket_packets_total{port="eth1",verdict="forward",instance="a"}', values: 0+100000x30}
      - {series: 'picket_packets_total{port="eth1",verdict="forward",instance="b"}', values: 0+100000x30}
    alert_rule_test:
      - {alertname: PicketLosingFrames, eval_time: 9m}
      - alertname: PicketLosingFrames
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: More than one frame in a thousand is lost between picket and the driver.
  - interval: 1m
    input_series:
      - {series: 'picket_port_transmit_stalled{instance="a",port="eth1"}', values: 0x30}
      - {series: 'picket_transmit_stalls_total{instance="a",port="eth1"}', values: 0x4 1x25}
      - {series: 'picket_port_transmit_stalled{instance="b",port="eth1"}', values: 0x30}
      - {series: 'picket_transmit_stalls_total{instance="b",port="eth1"}', values: 0x30}
    alert_rule_test:
      - {alertname: PicketTransmitStalled, eval_time: 4m}
      - alertname: PicketTransmitStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, port: eth1, severity: critical}
            exp_annotations:
              summary: Port eth1 stopped sending. The log says whether picket fell back to copy mode.
  - interval: 1m
    input_series:
      - {series: 'picket_policy_last_reload_successful{instance="a"}', values: 0x30}
      - {series: 'picket_policy_last_reload_successful{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketPolicyRefused, eval_time: 4m}
      - alertname: PicketPolicyRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The policy on disk is refused, so new pods are unknown. `picket status` says why.
  - interval: 1m
    input_series:
      - {series: 'picket_drops_total{port="eth1",reason="unknown_pod",instance="a"}', values: 0+600x30}
      - {series: 'picket_drops_total{port="eth1",reason="unknown_pod",instance="b"}', values: 0+6x30}
    alert_rule_test:
      - {alertname: PicketUnknownPods, eval_time: 14m}
      - alertname: PicketUnknownPods
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, reason: unknown_pod}
            exp_annotations:
              summary: Traffic keeps arriving from or for pods that are not in the policy.
  - interval: 1m
    input_series:
      - {series: 'picket_policy_held{instance="a"}', values: 1x300}
      - {series: 'picket_policy_held{instance="b"}', values: 0x300}
      - {series: 'picket_policy_held_back_changes{instance="a", owner="east"}', values: 3x300}
      - {series: 'picket_policy_held_back_denies{instance="a", owner="east"}', values: 0x10 2x290}
    alert_rule_test:
      - {alertname: PicketRollbackHidesDenies, eval_time: 10m}
      - alertname: PicketRollbackHidesDenies
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: a, owner: east, severity: warning}
            exp_annotations:
              summary: A rollback holds back 2 later changes of east that may deny traffic. `picket status` lists them.
      - {alertname: PicketRollbackHeld, eval_time: 239m}
      - alertname: PicketRollbackHeld
        eval_time: 241m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A rollback still holds old rules. End it with `picket rollback --release`.
              description: 'Changes held back: 3 of east.'
  - interval: 1m
    input_series:
      - {series: 'picket_audit_mode{instance="a"}', values: 1x1500}
      - {series: 'picket_audit_mode{instance="b"}', values: 0x1500}
    alert_rule_test:
      - {alertname: PicketAuditMode, eval_time: 23h}
      - alertname: PicketAuditMode
        eval_time: 25h
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: picket is in audit mode, and forwards what policy denies.
  - interval: 1m
    input_series:
      - {series: 'picket_flows_saved{instance="a"}', values: 0x30}
      - {series: 'picket_flows_saved{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketFlowsNotSaved, eval_time: 4m}
      - alertname: PicketFlowsNotSaved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Flows cannot be saved in runtime_dir, so a restart would lose them.
  - interval: 1m
    input_series:
      - {series: 'picket_traffic_saved{instance="a"}', values: 0x30}
      - {series: 'picket_traffic_saved{instance="b"}', values: 0x5 1x25}
    alert_rule_test:
      - {alertname: PicketTrafficNotSaved, eval_time: 14m}
      - alertname: PicketTrafficNotSaved
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The traffic record cannot be saved in state_dir. Forwarding is not affected.
  - interval: 1m
    input_series:
      - {series: 'picket_flow_log_lost_total{reason="write_error",instance="a"}', values: 0+5x30}
      - {series: 'picket_flow_log_lost_total{reason="write_error",instance="b"}', values: 7x30}
      - {series: 'picket_flow_log_lost_total{reason="rate_limit",instance="b"}', values: 0+500x30}
    alert_rule_test:
      - {alertname: PicketFlowLogUnwritable, eval_time: 4m}
      - alertname: PicketFlowLogUnwritable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, reason: write_error}
            exp_annotations:
              summary: The flow log cannot be written.
  - interval: 1m
    input_series:
      - {series: 'up{job="picket-export",instance="a"}', values: 0x30}
      - {series: 'up{job="picket-export",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketExporterDown, eval_time: 4m}
      - alertname: PicketExporterDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, job: picket-export}
            exp_annotations:
              summary: The exporter does not answer, so the policy may be out of date.
  - interval: 1m
    input_series:
      - {series: 'picket_export_cluster_up{cluster="west",instance="a"}', values: 0x30}
      - {series: 'picket_export_cluster_up{cluster="west",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketClusterNotFollowed, eval_time: 4m}
      - alertname: PicketClusterNotFollowed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, cluster: west}
            exp_annotations:
              summary: Cluster west cannot be read, so its new pods are unknown.
  - interval: 1m
    input_series:
      - {series: 'picket_export_last_write_successful{instance="a"}', values: 0x30}
      - {series: 'picket_export_last_write_successful{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketExportNotWritten, eval_time: 4m}
      - alertname: PicketExportNotWritten
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The exporter cannot write the policy.
  - interval: 1m
    input_series:
      - {series: 'picket_pair_standby_ready{instance="a"}', values: 0x30}
      - {series: 'picket_pair_standby_ready{instance="b"}', values: 0x30}
      - {series: 'picket_pair_active{instance="a"}', values: 1x30}
      - {series: 'picket_pair_active{instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: PicketNoStandby, eval_time: 4m}
      - alertname: PicketNoStandby
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: No standby is ready, so a failure would break connections.
  - interval: 1m
    input_series:
      - {series: 'up{job="picket-sync",instance="a"}', values: 0x30}
      - {series: 'up{job="picket-sync",instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketSyncDown, eval_time: 4m}
      - alertname: PicketSyncDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, job: picket-sync}
            exp_annotations:
              summary: picket sync does not answer, so the box gets no new policy or flows.
  - interval: 1m
    input_series:
      - {series: 'picket_sync_nats_up{instance="a"}', values: 0x30}
      - {series: 'picket_sync_nats_up{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketNatsUnreachable, eval_time: 4m}
      - alertname: PicketNatsUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The box cannot reach NATS, so it gets no new policy or flows.
  - interval: 1m
    input_series:
      - {series: 'picket_export_published{instance="a"}', values: 0x30}
      - {series: 'picket_export_published{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketNotPublished, eval_time: 4m}
      - alertname: PicketNotPublished
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The exporter cannot publish, so the fleet keeps its last revision.
  - interval: 1m
    input_series:
      - {series: 'picket_sync_revisions_refused_total{instance="a"}', values: 0 1x29}
      - {series: 'picket_sync_revisions_refused_total{instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketRevisionRefused, eval_time: 4m}
      - alertname: PicketRevisionRefused
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A revision in NATS was refused. `picket fleet` says why.
  - interval: 1m
    input_series:
      - {series: 'picket_policy_saved{instance="a"}', values: 0x30}
      - {series: 'picket_policy_saved{instance="b"}', values: 1x30}
      - {series: 'picket_blocks_saved{instance="a"}', values: 1x30}
      - {series: 'picket_blocks_saved{instance="b"}', values: 0x30}
    alert_rule_test:
      - alertname: PicketBlocksNotSaved
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: b, severity: warning}
            exp_annotations:
              summary: The blocks cannot be saved in state_dir. A restart would undo their last changes.
      - {alertname: PicketPolicyNotSaved, eval_time: 4m}
      - alertname: PicketPolicyNotSaved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The policy cannot be saved in state_dir. picket could not restart if the policy on disk broke.
  - interval: 1m
    input_series:
      - {series: 'picket_cluster_age_seconds{cluster="west",instance="a"}', values: 0+60x30}
      - {series: 'picket_cluster_age_seconds{cluster="west",instance="b"}', values: 10x30}
      - {series: 'picket_cluster_max_stale_seconds{cluster="west",instance="a"}', values: 3600x30}
      - {series: 'picket_cluster_max_stale_seconds{cluster="west",instance="b"}', values: 3600x30}
    alert_rule_test:
      - {alertname: PicketClusterAging, eval_time: 15m}
      - alertname: PicketClusterAging
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, cluster: west}
            exp_annotations:
              summary: The state of cluster west is getting old. At max_stale its new connections will be dropped.
  - interval: 1m
    input_series:
      - {series: 'picket_cluster_stale{cluster="west",instance="a"}', values: 1x30}
      - {series: 'picket_cluster_stale{cluster="west",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: PicketClusterStale, eval_time: 0m}
      - alertname: PicketClusterStale
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, cluster: west}
            exp_annotations:
              summary: The state of cluster west is past max_stale, so its new connections are dropped.
  - interval: 1m
    input_series:
      - {series: 'picket_cluster_over_budget{cluster="west",instance="a"}', values: 1x30}
      - {series: 'picket_cluster_over_budget{cluster="west",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: PicketClusterOverBudget, eval_time: 0m}
      - alertname: PicketClusterOverBudget
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, cluster: west}
            exp_annotations:
              summary: Cluster west is over its limits, so its latest rules do not apply. `picket status` says what is enforced.
  - interval: 1m
    input_series:
      - {series: 'picket_export_unsupported_kind{cluster="west",kind="Server.policy.linkerd.io",instance="a"}', values: 1x30}
      - {series: 'picket_export_unsupported_kind{cluster="west",kind="Server.policy.linkerd.io",instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: PicketUnsupportedPolicies, eval_time: 14m}
      - alertname: PicketUnsupportedPolicies
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, cluster: west, kind: Server.policy.linkerd.io}
            exp_annotations:
              summary: Cluster west has Server.policy.linkerd.io objects, which picket does not enforce.
  - interval: 1m
    input_series:
      - {series: 'picket_export_unreadable_kind{cluster="west",kind="Tier.crd.antrea.io",instance="a"}', values: 1x30}
    alert_rule_test:
      - {alertname: PicketUnreadableKind, eval_time: 14m}
      - alertname: PicketUnreadableKind
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, cluster: west, kind: Tier.crd.antrea.io}
            exp_annotations:
              summary: picket cannot follow Tier.crd.antrea.io in cluster west. `picket check` says why.
