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
              runbook_url: docs/runbook.md#fedxaibudgetnearlyspent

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
              runbook_url: docs/runbook.md#fedxaileakagehigh
      - { eval_time: 2m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 3m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 4m, alertname: FedxaiLeakageHigh, exp_alerts: *leakage }
      - { eval_time: 5m, alertname: FedxaiLeakageHigh }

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
              runbook_url: docs/runbook.md#fedxaijobstalled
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
              runbook_url: docs/runbook.md#fedxaiclientmissing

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
              runbook_url: docs/runbook.md#fedxaislowrounds

  - name: a certificate fires with a sixth of its life left, and a CA 30 days (2592000 s) ahead
    interval: 1m
    input_series:
      - { series: 'fedxai_certificate_start_timestamp_seconds{role="client", name="short"}', values: -499400x5 }
      - { series: 'fedxai_certificate_expiry_timestamp_seconds{role="client", name="short"}', values: 100000x5 }
      - { series: 'fedxai_certificate_start_timestamp_seconds{role="client", name="long"}', values: -300000000x5 }
      - { series: 'fedxai_certificate_expiry_timestamp_seconds{role="client", name="long"}', values: 7000000x5 }
      - { series: 'fedxai_ca_expiry_timestamp_seconds', values: 2592100x5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: FedxaiCertificateExpiring }
      - eval_time: 2m
        alertname: FedxaiCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, role: client, name: short }
            exp_annotations:
              summary: The certificate of short has expired, or soon will.
              runbook_url: docs/runbook.md#fedxaicertificateexpiring
          - exp_labels: { severity: warning, name: a CA on the roster }
            exp_annotations:
              summary: The certificate of a CA on the roster has expired, or soon will.
              runbook_url: docs/runbook.md#fedxaicertificateexpiring

  - name: a dead aggregator is named, and its clients are not blamed
    interval: 1m
    input_series:
      - { series: 'fedxai_aggregator_leading{instance="one"}', values: 1 1 stale }
      - { series: 'fedxai_aggregator_leading{instance="two"}', values: 0 0 1 1 0x20 }
      - { series: 'fedxai_client_connected{client="a"}', values: 1 1 1 1 0x20 }
    alert_rule_test:
      - { eval_time: 5m, alertname: FedxaiAggregatorDown }
      - { eval_time: 15m, alertname: FedxaiClientMissing }
      - eval_time: 7m
        alertname: FedxaiAggregatorDown
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No aggregator is serving.
              runbook_url: docs/runbook.md#fedxaiaggregatordown

  - name: the aggregator gives a missing client's reason, once
    interval: 1m
    input_series:
      - { series: 'fedxai_aggregator_leading', values: 1x10 }
      - { series: 'fedxai_client_away{client="a", reason="data"}', values: 1x10 }
      - { series: 'fedxai_client_connected{client="a"}', values: 0x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: FedxaiClientMissing }
      - eval_time: 6m
        alertname: FedxaiClientMissing
        exp_alerts:
          - exp_labels: { severity: warning, client: a, reason: data }
            exp_annotations:
              summary: a is not connected to the aggregator (data).
              runbook_url: docs/runbook.md#fedxaiclientmissing

  - name: a failure fires until a job succeeds
    interval: 1m
    input_series:
      - { series: 'fedxai_jobs_ended_timestamp_seconds{outcome="failed"}', values: _ 30x10 }
      - { series: 'fedxai_jobs_ended_timestamp_seconds{outcome="succeeded"}', values: 10x3 200x6 }
    alert_rule_test:
      - { eval_time: 0m, alertname: FedxaiJobFailed }
      - { eval_time: 5m, alertname: FedxaiJobFailed }
      - eval_time: 2m
        alertname: FedxaiJobFailed
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A job failed in the past day, and none has succeeded since.
              runbook_url: docs/runbook.md#fedxaijobfailed

  - name: refuted noise fires
    interval: 1m
    input_series:
      - { series: 'fedxai_privacy_noise_refuted', values: 0 1 }
    alert_rule_test:
      - { eval_time: 0m, alertname: FedxaiNoiseRefuted }
      - eval_time: 1m
        alertname: FedxaiNoiseRefuted
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A private job carried less noise than its clients were charged for.
              runbook_url: docs/runbook.md#fedxainoiserefuted

  - name: an approval and a first fetch are told of for an hour
    interval: 5m
    input_series:
      - { series: 'fedxai_privacy_ledger_change_timestamp_seconds{client="a", kind="approval"}', values: 0x20 }
      - { series: 'fedxai_model_fetch_timestamp_seconds{caller="auditor b"}', values: 0x20 }
    alert_rule_test:
      - { eval_time: 65m, alertname: FedxaiJobApproved }
      - { eval_time: 65m, alertname: FedxaiModelFetched }
      - eval_time: 55m
        alertname: FedxaiJobApproved
        exp_alerts:
          - exp_labels: { severity: info, client: a }
            exp_annotations:
              summary: The owner of a approved a job in the past hour.
              runbook_url: docs/runbook.md#fedxaijobapproved
      - eval_time: 55m
        alertname: FedxaiModelFetched
        exp_alerts:
          - exp_labels: { severity: info, caller: auditor b }
            exp_annotations:
              summary: The auditor b fetched a model for the first time in the past hour.
              runbook_url: docs/runbook.md#fedxaimodelfetched

  - name: one server with a model is enough
    interval: 1m
    input_series:
      - { series: 'fedxai_serve_model_loaded_timestamp_seconds{instance="one"}', values: 0x30 }
      - { series: 'fedxai_serve_model_loaded_timestamp_seconds{instance="two"}', values: 5x10 stale }
    alert_rule_test:
      - { eval_time: 10m, alertname: FedxaiNotServing }
      - eval_time: 20m
        alertname: FedxaiNotServing
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No server has a model to predict with.
              runbook_url: docs/runbook.md#fedxainotserving

  - name: a few refused requests are no fault
    interval: 1m
    input_series:
      - { series: 'fedxai_serve_requests_total{code="200"}', values: 0+100x60 }
      - { series: 'fedxai_serve_requests_total{code="422"}', values: 0+1x30 30+50x30 }
    alert_rule_test:
      - { eval_time: 25m, alertname: FedxaiServingErrors }
      - eval_time: 50m
        alertname: FedxaiServingErrors
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over a tenth of prediction requests fail, or a new model could not be loaded.
              runbook_url: docs/runbook.md#fedxaiservingerrors

  - name: an input drifts by its range, or by more blanks than in training
    interval: 1m
    input_series:
      - { series: 'fedxai_serve_rows_total', values: 0+100x10 }
      - { series: 'fedxai_serve_input_out_of_range_total{input="dose"}', values: 0x5 100+100x4 }
      - { series: 'fedxai_serve_input_blank_total{input="lab"}', values: 0+50x10 }
      - { series: 'fedxai_serve_input_training_blank_ratio{input="lab"}', values: 0.45x10 }
      - { series: 'fedxai_serve_input_blank_total{input="age"}', values: 0x5 100+100x4 }
      - { series: 'fedxai_serve_input_training_blank_ratio{input="age"}', values: 0x10 }
    alert_rule_test:
      - { eval_time: 5m, alertname: FedxaiInputDrift }
      - eval_time: 10m
        alertname: FedxaiInputDrift
        exp_alerts:
          - exp_labels: { severity: warning, input: dose }
            exp_annotations:
              summary: dose is often blank or outside the model's range in the rows being predicted.
              runbook_url: docs/runbook.md#fedxaiinputdrift
          - exp_labels: { severity: warning, input: age }
            exp_annotations:
              summary: age is often blank or outside the model's range in the rows being predicted.
              runbook_url: docs/runbook.md#fedxaiinputdrift
