# For `promtool test rules`. Time starts at 0, and a check without `exp_alerts` expects silence.
rule_files: [../../../charts/fedxai/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a budget fires once, though two parties report it
    interval: 1m
    input_series:
      - { series: 'fedxai_privacy_budget_used_ratio{client="a", instance="hub"}', values: 0.75 0.875 }
      - { series: 'fedxai_privacy_budget_used_ratio{client="a", instance="a"}', values: 0.75 0.875 }
      - { series: 'fedxai_privacy_budget_used_ratio{client="b", instance="hub"}', values: 0.1 0.2 }
    alert_rule_test:
      - { eval_time: 0m, alertname: FedxaiBudgetNearlySpent }
      - eval_time: 1m
        alertname: FedxaiBudgetNearlySpent
        exp_alerts:
          - exp_labels: { severity: warning, client: a }
            exp_annotations:
              summary: a has used 87.5% of its privacy budget.
              runbook: docs/runbook.md#fedxaibudgetnearlyspent

  - name: leakage fires on either lower end, by its level or by its ceiling
    interval: 1m
    input_series:
      - { series: fedxai_leakage_membership_auc, values: 0.7x5 }
      - { series: fedxai_leakage_membership_auc_low, values: 0.55 0.65 0.5 0.55 0.5 stale }
      - { series: fedxai_leakage_membership_auc_ceiling, values: 0.95 1 1 0.53 0.53 stale }
      - { series: fedxai_leakage_membership_tpr_low, values: 0.02 0.02 0.1 0.001 0.02 stale }
      - { series: fedxai_leakage_membership_tpr_ceiling, values: 0.2 1 1 0.011 0.011 stale }
    alert_rule_test:
      - { eval_time: 0m, alertname: FedxaiLeakageHigh }
      - eval_time: 1m
        alertname: FedxaiLeakageHigh
        exp_alerts: &leakage
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The latest model gives away which rows it was trained on.
              runbook: docs/runbook.md#fedxaileakagehigh
      - { eval_time: 2m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 3m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 4m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 5m, alertname: FedxaiLeakageHigh }

  - name: exact sums fire for a day, and for as long as the latest model is exact
    interval: 5m
    input_series:
      - { series: fedxai_leakage_exact_sums_total, values: 40 40 60x400 }
      - { series: 'fedxai_privacy_model_epsilon{unit="row"}', values: 3x359 Inf }
    alert_rule_test:
      - { eval_time: 5m, alertname: FedxaiExactSumsInUse }
      - eval_time: 23h
        alertname: FedxaiExactSumsInUse
        exp_alerts: &exact
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Sums without noise were released in the past day, or are behind the latest model.
              runbook: docs/runbook.md#fedxaiexactsumsinuse
      - { eval_time: 25h, alertname: FedxaiExactSumsInUse }
      - { eval_time: 30h, alertname: FedxaiExactSumsInUse, exp_alerts: *exact }

  - name: a job stalls after its last round, and no job is no stall
    interval: 1m
    input_series:
      - { series: fedxai_job_progress_timestamp_seconds, values: 0+60x9 600x20 stale }
    alert_rule_test:
      - { eval_time: 24m, alertname: FedxaiJobStalled }
      - eval_time: 26m
        alertname: FedxaiJobStalled
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The current job has completed no round for 16m 0s.
              runbook: docs/runbook.md#fedxaijobstalled
      - { eval_time: 32m, alertname: FedxaiJobStalled }

  - name: a restart is no absence, and federations stay apart
    interval: 1m
    input_series:
      - { series: 'fedxai_client_connected{namespace="one", client="a"}', values: 1 0 0 1 0x10 }
      - { series: 'fedxai_client_connected{namespace="two", client="a"}', values: 1x14 }
    alert_rule_test:
      - { eval_time: 7m, alertname: FedxaiClientMissing }
      - eval_time: 10m
        alertname: FedxaiClientMissing
        exp_alerts:
          - exp_labels: { severity: warning, namespace: one, client: a }
            exp_annotations:
              summary: a is not connected to the aggregator.
              runbook: docs/runbook.md#fedxaiclientmissing

  - name: only the slow query fires, not the quick or the idle one
    interval: 1m
    input_series:
      - { series: 'fedxai_round_duration_seconds_bucket{query="train", le="60.0"}', values: 0+1x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="train", le="120.0"}', values: 0+2x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="train", le="+Inf"}', values: 0+2x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="count", le="60.0"}', values: 0+9x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="count", le="+Inf"}', values: 0+9x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="batch", le="60.0"}', values: 0x20 }
      - { series: 'fedxai_round_duration_seconds_bucket{query="batch", le="+Inf"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: FedxaiSlowRounds }
      - eval_time: 15m
        alertname: FedxaiSlowRounds
        exp_alerts:
          - exp_labels: { severity: warning, query: train }
            exp_annotations:
              summary: Over a tenth of the train rounds take more than a minute.
              runbook: docs/runbook.md#fedxaislowrounds

  - name: certificates and CAs fire 14 days (1209600 s) ahead
    interval: 1m
    input_series:
      - { series: 'fedxai_certificate_expiry_timestamp_seconds{role="client", name="a"}', values: 1209700x5 }
      - { series: 'fedxai_certificate_expiry_timestamp_seconds{role="client", name="b"}', values: 7000000x5 }
      - { series: fedxai_ca_expiry_timestamp_seconds, values: 1209700x5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: FedxaiCertificateExpiring }
      - eval_time: 2m
        alertname: FedxaiCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, role: client, name: a }
            exp_annotations:
              summary: The certificate of a has expired, or will within 14 days.
              runbook: docs/runbook.md#fedxaicertificateexpiring
          - exp_labels: { severity: warning, name: a CA on the roster }
            exp_annotations:
              summary: The certificate of a CA on the roster has expired, or will within 14 days.
              runbook: docs/runbook.md#fedxaicertificateexpiring
