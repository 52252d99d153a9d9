# Alerts for Prometheus. docs/operations.md says what to do about each.
# The scrape jobs are expected to be named `picket`, `picket-export` and `picket-sync`.
groups:
  - name: picket
    rules:
      - alert: PicketDown
        expr: up{job="picket"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: picket does not answer scrapes. If it has stopped, its ports are closed.
      - alert: PicketNotReady
        expr: picket_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: picket is not ready. `picket status` says why.
      - alert: PicketPortDown
        expr: picket_port_up == 0 unless picket_port_held_down == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Port {{ $labels.port }} has no link.
      - alert: PicketTransmitStalled
        # The second half keeps it firing after a fallback to copy mode has ended the stall.
        expr: picket_port_transmit_stalled == 1 or increase(picket_transmit_stalls_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Port {{ $labels.port }} stopped sending. The log says whether picket fell back to copy mode.
      - alert: PicketFlowsRefused
        expr: sum without (port) (rate(picket_drops_total{reason=~"table_full|quota|inspection_full|inspection_buffers"}[5m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Allowed connections are refused because their share of the flow table, or of the memory for inspection, is full.
      - alert: PicketFlowTableFilling
        # By default, one source can reach its share when the table is little more than half full.
        expr: picket_flow_table_use_ratio > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The flow table is {{ $value | humanizePercentage }} full.
      - alert: PicketLosingFrames
        expr: >-
          sum without (port, reason) (rate(picket_ring_drops_total[5m]))
          > 0.001 * sum without (port, verdict) (rate(picket_packets_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one frame in a thousand is lost between picket and the driver.
      - alert: PicketPolicyRefused
        expr: picket_policy_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy on disk is refused, so new pods are unknown. `picket status` says why.
      - alert: PicketPolicyNotSaved
        expr: picket_policy_saved == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy cannot be saved in state_dir. picket could not restart if the policy on disk broke.
      - alert: PicketBlocksNotSaved
        expr: picket_blocks_saved == 0
        labels: {severity: warning}
        annotations:
          summary: The blocks cannot be saved in state_dir. A restart would undo their last changes.
      - alert: PicketClusterAging
        expr: picket_cluster_age_seconds > picket_cluster_max_stale_seconds / 4 unless picket_cluster_stale == 1
        labels: {severity: warning}
        annotations:
          summary: The state of cluster {{ $labels.cluster }} is getting old. At max_stale its new connections will be dropped.
      - alert: PicketClusterStale
        expr: picket_cluster_stale == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The state of cluster {{ $labels.cluster }} is past max_stale, so its new connections are dropped.
      - alert: PicketClusterOverBudget
        expr: picket_cluster_over_budget == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Cluster {{ $labels.cluster }} is over its limits, so its latest rules do not apply. `picket status` says what is enforced.
      - alert: PicketUnknownPods
        expr: sum without (port) (rate(picket_drops_total{reason="unknown_pod"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Traffic keeps arriving from or for pods that are not in the policy.
      - alert: PicketRollbackHeld
        expr: picket_policy_held == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: A rollback still holds old rules. End it with `picket rollback --release`.
          description: >-
            Changes held back:{{ range printf "picket_policy_held_back_changes{instance=%q} > 0" $labels.instance | query | sortByLabel "owner" }}
            {{ .Value }} of {{ .Labels.owner }}.{{ else }} none.{{ end }}
      - alert: PicketRollbackHidesDenies
        expr: picket_policy_held_back_denies > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A rollback holds back {{ $value }} later changes of {{ $labels.owner }} that may deny traffic. `picket status` lists them.
      - alert: PicketAuditMode
        expr: picket_audit_mode == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: picket is in audit mode, and forwards what policy denies.
      - alert: PicketFlowsNotSaved
        expr: picket_flows_saved == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Flows cannot be saved in runtime_dir, so a restart would lose them.
      - alert: PicketTrafficNotSaved
        expr: picket_traffic_saved == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The traffic record cannot be saved in state_dir. Forwarding is not affected.
      - alert: PicketFlowLogUnwritable
        expr: rate(picket_flow_log_lost_total{reason="write_error"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The flow log cannot be written.

  - name: picket-export
    rules:
      - alert: PicketExporterDown
        expr: up{job="picket-export"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The exporter does not answer, so the policy may be out of date.
      - alert: PicketClusterNotFollowed
        expr: picket_export_cluster_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} cannot be read, so its new pods are unknown.
      - alert: PicketUnsupportedPolicies
        expr: picket_export_unsupported_kind == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cluster {{ $labels.cluster }} has {{ $labels.kind }} objects, which picket does not enforce.
      - alert: PicketUnreadableKind
        expr: picket_export_unreadable_kind == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: picket cannot follow {{ $labels.kind }} in cluster {{ $labels.cluster }}. `picket check` says why.
      - alert: PicketExportNotWritten
        expr: picket_export_last_write_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The exporter cannot write the policy.

  - name: picket-fleet
    rules:
      - alert: PicketNoStandby
        expr: picket_pair_standby_ready == 0 and picket_pair_active == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No standby is ready, so a failure would break connections.
      - alert: PicketSyncDown
        expr: up{job="picket-sync"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: picket sync does not answer, so the box gets no new policy or flows.
      - alert: PicketNatsUnreachable
        expr: picket_sync_nats_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The box cannot reach NATS, so it gets no new policy or flows.
      - alert: PicketNotPublished
        expr: picket_export_published == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The exporter cannot publish, so the fleet keeps its last revision.
      - alert: PicketRevisionRefused
        expr: increase(picket_sync_revisions_refused_total[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A revision in NATS was refused. `picket fleet` says why.
