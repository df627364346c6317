# For `promtool test rules`.
rule_files: [../../charts/evalrun/files/alerts.yaml]
tests:
  - name: a blocking gate alerts through a restart of the operator, and until its run goes
    interval: 1m
    input_series:
      - {series: 'evalrun_operator_info{pod="old"}', values: 1x2 stale}
      - {series: 'evalrun_operator_info{pod="new"}', values: _x6 1x10}
      - series: 'evalrun_gate_blocking{pod="old", namespace="team", run="bad", model="m", gate="0", evaluator="qa", metric="f1", verdict="failed"}'
        values: 1x2 stale
      - series: 'evalrun_gate_blocking{pod="new", namespace="team", run="bad", model="m", gate="0", evaluator="qa", metric="f1", verdict="failed"}'
        values: _x6 1x2 stale
      - series: 'evalrun_gate_blocking{pod="old", namespace="team", run="advisory", model="m", gate="0", evaluator="qa", metric="f1", verdict="failed"}'
        values: 0x2 stale
    alert_rule_test:
      - &blocked
        eval_time: 0m
        alertname: EvalRunGateFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, run: bad, model: m, gate: "0", evaluator: qa, metric: f1, verdict: failed}
            exp_annotations:
              summary: "A gate blocks team/bad: qa/f1 (failed)"
              description: kubectl describe evalrun -n team bad
      - {<<: *blocked, eval_time: 5m}
      - {<<: *blocked, eval_time: 8m}
      - {eval_time: 9m, alertname: EvalRunGateFailed, exp_alerts: []}

  - name: a failed run alerts with its reason, also while the operator is away
    interval: 1m
    input_series:
      - {series: evalrun_operator_info, values: 1x2 stale}
      - {series: 'evalrun_run_phase{namespace="team", run="big", model="m", phase="Failed"}', values: 0 1 1 stale}
      - {series: 'evalrun_run_reason{namespace="team", run="big", model="m", reason="OutOfMemory"}', values: 1x2 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: EvalRunFailed, exp_alerts: []}
      - &failed
        eval_time: 1m
        alertname: EvalRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, run: big, model: m, reason: OutOfMemory}
            exp_annotations:
              summary: "team/big failed: OutOfMemory"
              description: kubectl describe evalrun -n team big
      - {<<: *failed, eval_time: 20m}

  - name: a fleet alerts for its own failure, and leaves a run's to that run
    interval: 1m
    input_series:
      - {series: evalrun_operator_info, values: 1x2 stale}
      - {series: 'evalrun_fleet_phase{namespace="team", fleet="raw", phase="Failed"}', values: 0 1 1 stale}
      - {series: 'evalrun_fleet_reason{namespace="team", fleet="raw", reason="RawCheckpoint"}', values: 1x2 stale}
      - {series: 'evalrun_fleet_phase{namespace="team", fleet="other", phase="Failed"}', values: 1x2 stale}
      - {series: 'evalrun_fleet_reason{namespace="team", fleet="other", reason="RunFailed"}', values: 1x2 stale}
    alert_rule_test:
      - {eval_time: 0m, alertname: EvalFleetFailed, exp_alerts: []}
      - &fleet
        eval_time: 1m
        alertname: EvalFleetFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, fleet: raw, reason: RawCheckpoint}
            exp_annotations:
              summary: "The fleet team/raw failed: RawCheckpoint"
              description: kubectl describe evalfleet -n team raw
      - {<<: *fleet, eval_time: 20m}

  - name: a run is stuck after an hour without progress, unless it is queued
    interval: 1m
    input_series:
      - {series: 'evalrun_run_progress_timestamp_seconds{namespace="team", run="stuck", model="m"}', values: 0x70 stale}
      - {series: 'evalrun_run_progress_timestamp_seconds{namespace="team", run="slow", model="m"}', values: 0+60x80}
      - {series: 'evalrun_run_progress_timestamp_seconds{namespace="team", run="queued", model="m"}', values: 0x80}
      - {series: 'evalrun_run_reason{namespace="team", run="queued", model="m", reason="Queued"}', values: 1x80}
    alert_rule_test:
      - {eval_time: 60m, alertname: EvalRunStuck, exp_alerts: []}
      - eval_time: 61m
        alertname: EvalRunStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: team, run: stuck, model: m}
            exp_annotations:
              summary: team/stuck has made no progress for over an hour
              description: kubectl describe evalrun -n team stuck
      - {eval_time: 71m, alertname: EvalRunStuck, exp_alerts: []}

  - name: the operator is down after five minutes, and a restart is no outage
    interval: 1m
    input_series:
      - {series: evalrun_operator_info, values: 1 stale _ _ 1x5 stale}
    alert_rule_test:
      - {eval_time: 3m, alertname: EvalRunOperatorDown, exp_alerts: []}
      - {eval_time: 14m, alertname: EvalRunOperatorDown, exp_alerts: []}
      - eval_time: 15m
        alertname: EvalRunOperatorDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The evalrun operator is down, or Prometheus does not scrape it
              description: Running Jobs go on, but no stage starts and no status changes.

  - name: lasting reconcile errors alert, and a single one does not
    interval: 1m
    input_series:
      - {series: evalrun_reconcile_errors_total, values: 0 1x20 2+1x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: EvalRunReconcileErrors, exp_alerts: []}
      - eval_time: 40m
        alertname: EvalRunReconcileErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The evalrun operator keeps failing to reconcile
              description: Its log names the resource and the error.
