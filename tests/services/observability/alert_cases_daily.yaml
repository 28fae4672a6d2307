# As alert_cases.yaml, for alerts that last a day. Evaluating those each minute would be slow.
rule_files: [../../../charts/fedxai/files/alerts.yaml]
evaluation_interval: 1h

tests:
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
              runbook_url: docs/runbook.md#fedxaiexactsumsinuse
      - { eval_time: 25h, alertname: FedxaiExactSumsInUse }
      - { eval_time: 30h, alertname: FedxaiExactSumsInUse, exp_alerts: *exact }

  - name: a new ledger fires for a day, and is no change of policy
    interval: 5m
    input_series:
      - { series: 'fedxai_privacy_ledger_change_timestamp_seconds{client="a", kind="anew"}', values: 0x400 }
      - { series: 'fedxai_privacy_ledger_change_timestamp_seconds{client="a", kind="approval"}', values: 0x400 }
    alert_rule_test:
      - { eval_time: 25h, alertname: FedxaiLedgerReplaced }
      - { eval_time: 1h, alertname: FedxaiPolicyChanged }
      - eval_time: 23h
        alertname: FedxaiLedgerReplaced
        exp_alerts:
          - exp_labels: { severity: critical, client: a, kind: anew }
            exp_annotations:
              summary: a may have forgotten charges in the past day (anew).
              runbook_url: docs/runbook.md#fedxailedgerreplaced

  - name: a new catalogue fires for a day
    interval: 5m
    input_series:
      - { series: 'fedxai_privacy_ledger_change_timestamp_seconds{client="a", kind="catalogue"}', values: 0x400 }
    alert_rule_test:
      - { eval_time: 25h, alertname: FedxaiPolicyChanged }
      - eval_time: 23h
        alertname: FedxaiPolicyChanged
        exp_alerts:
          - exp_labels: { severity: warning, client: a, kind: catalogue }
            exp_annotations:
              summary: a changed its catalogue in the past day.
              runbook_url: docs/runbook.md#fedxaipolicychanged
