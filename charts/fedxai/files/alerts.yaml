# docs/runbook.md has an entry for each alert. A client's series come from the aggregator and from
# the client itself, so each rule folds them into one; `namespace` keeps federations apart.
# The chart puts `monitoring.runbookUrl` in place of the runbook's path.
groups:
  - name: fedxai.privacy
    rules:
      - alert: FedxaiBudgetNearlySpent
        expr: max by (namespace, client) (fedxai_privacy_budget_used_ratio) >= 0.8
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} has used {{ $value | humanizePercentage }} of its privacy budget."
          runbook_url: docs/runbook.md#fedxaibudgetnearlyspent

      # By the lower ends of the intervals, so that chance and noise do not set it off.
      - alert: FedxaiLeakageHigh
        expr: |
          max by (namespace) (
            fedxai_leakage_membership_auc_low > 0.6
            or fedxai_leakage_membership_tpr_low > 0.05
            or fedxai_leakage_membership_auc_low > fedxai_leakage_membership_auc_ceiling
            or fedxai_leakage_membership_tpr_low > fedxai_leakage_membership_tpr_ceiling
          )
        labels:
          severity: critical
        annotations:
          summary: The latest model gives away which rows it was trained on.
          runbook_url: docs/runbook.md#fedxaileakagehigh

      - alert: FedxaiExactSumsInUse
        expr: |
          max by (namespace) (
            increase(fedxai_leakage_exact_sums_total[1d]) > 0
            or fedxai_privacy_model_epsilon == +Inf
          )
        labels:
          severity: warning
        annotations:
          summary: Sums without noise were released in the past day, or are behind the latest model.
          runbook_url: docs/runbook.md#fedxaiexactsumsinuse

      - alert: FedxaiNoiseRefuted
        expr: max by (namespace) (fedxai_privacy_noise_refuted) == 1
        labels:
          severity: critical
        annotations:
          summary: "A private job carried less noise than its clients were charged for."
          runbook_url: docs/runbook.md#fedxainoiserefuted

      - alert: FedxaiLedgerReplaced
        expr: |
          time() - max by (namespace, client, kind) (
            fedxai_privacy_ledger_change_timestamp_seconds{kind=~"anew|restore|anchor"}
          ) < 24 * 3600
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.client }} may have forgotten charges in the past day ({{ $labels.kind }})."
          runbook_url: docs/runbook.md#fedxailedgerreplaced

      - alert: FedxaiPolicyChanged
        expr: |
          time() - max by (namespace, client, kind) (
            fedxai_privacy_ledger_change_timestamp_seconds{kind=~"policy|catalogue|unit"}
          ) < 24 * 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} changed its {{ $labels.kind }} in the past day."
          runbook_url: docs/runbook.md#fedxaipolicychanged

      - alert: FedxaiJobApproved
        expr: |
          time() - max by (namespace, client) (
            fedxai_privacy_ledger_change_timestamp_seconds{kind="approval"}
          ) < 3600
        labels:
          severity: info
        annotations:
          summary: "The owner of {{ $labels.client }} approved a job in the past hour."
          runbook_url: docs/runbook.md#fedxaijobapproved

      - alert: FedxaiModelFetched
        expr: time() - max by (namespace, caller) (fedxai_model_fetch_timestamp_seconds) < 3600
        labels:
          severity: info
        annotations:
          summary: "The {{ $labels.caller }} fetched a model for the first time in the past hour."
          runbook_url: docs/runbook.md#fedxaimodelfetched

  - name: fedxai.health
    rules:
      # An aggregator is expected where one is a scrape target, or answered in the past day.
      - alert: FedxaiAggregatorDown
        expr: |
          group by (namespace) (up{container="aggregator"} or last_over_time(fedxai_aggregator_leading[1d]))
          unless on (namespace) fedxai_aggregator_leading == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "No aggregator is serving."
          runbook_url: docs/runbook.md#fedxaiaggregatordown

      - alert: FedxaiJobFailed
        expr: |
          max by (namespace) (fedxai_jobs_ended_timestamp_seconds{outcome="failed"}) > time() - 24 * 3600
          unless max by (namespace) (fedxai_jobs_ended_timestamp_seconds{outcome="succeeded"})
            > max by (namespace) (fedxai_jobs_ended_timestamp_seconds{outcome="failed"})
        labels:
          severity: warning
        annotations:
          summary: "A job failed in the past day, and none has succeeded since."
          runbook_url: docs/runbook.md#fedxaijobfailed

      - alert: FedxaiJobStalled
        expr: time() - max by (namespace) (fedxai_job_progress_timestamp_seconds) > 15 * 60
        labels:
          severity: critical
        annotations:
          summary: "The current job has completed no round for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#fedxaijobstalled

      # Where an aggregator is expected only its word counts, so its own absence blames no client.
      - alert: FedxaiClientMissing
        expr: |
          group by (namespace, client, reason) (fedxai_client_away)
          or on (namespace, client) (
            min by (namespace, client) (fedxai_client_connected) == 0
            unless on (namespace) (up{container="aggregator"} or last_over_time(fedxai_aggregator_leading[1d]))
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.client }} is not connected to the aggregator{{ with $labels.reason }} ({{ . }}){{ end }}."
          runbook_url: docs/runbook.md#fedxaiclientmissing

      - alert: FedxaiSlowRounds
        expr: |
          histogram_quantile(
            0.9, sum by (namespace, query, le) (rate(fedxai_round_duration_seconds_bucket[30m]))
          ) > 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of the {{ $labels.query }} rounds take more than a minute."
          runbook_url: docs/runbook.md#fedxaislowrounds

      # Renewal is due with a third of a certificate's life left, so at a sixth it has failed.
      - alert: FedxaiCertificateExpiring
        expr: |
          min by (namespace, role, name) (
            fedxai_certificate_expiry_timestamp_seconds - time() < clamp_max(
              (fedxai_certificate_expiry_timestamp_seconds - fedxai_certificate_start_timestamp_seconds) / 6,
              30 * 24 * 3600
            )
            or label_replace(fedxai_ca_expiry_timestamp_seconds, "name", "a CA on the roster", "", "")
              - time() < 30 * 24 * 3600
          )
        labels:
          severity: warning
        annotations:
          summary: "The certificate of {{ $labels.name }} has expired, or soon will."
          runbook_url: docs/runbook.md#fedxaicertificateexpiring

  - name: fedxai.serving
    rules:
      - alert: FedxaiNotServing
        expr: |
          group by (namespace) (
            up{container="serve"} or last_over_time(fedxai_serve_model_loaded_timestamp_seconds[1d])
          )
          unless on (namespace) fedxai_serve_model_loaded_timestamp_seconds > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No server has a model to predict with."
          runbook_url: docs/runbook.md#fedxainotserving

      - alert: FedxaiServingErrors
        expr: |
          group by (namespace) (
            sum by (namespace) (rate(fedxai_serve_requests_total{code!="200"}[15m]))
              / sum by (namespace) (rate(fedxai_serve_requests_total[15m])) > 0.1
            or increase(fedxai_serve_model_load_failures_total[1h]) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over a tenth of prediction requests fail, or a new model could not be loaded."
          runbook_url: docs/runbook.md#fedxaiservingerrors

      - alert: FedxaiInputDrift
        expr: |
          sum by (namespace, input) (increase(fedxai_serve_input_out_of_range_total[6h]))
            / on (namespace) group_left sum by (namespace) (increase(fedxai_serve_rows_total[6h])) > 0.1
          or sum by (namespace, input) (increase(fedxai_serve_input_blank_total[6h]))
            / on (namespace) group_left sum by (namespace) (increase(fedxai_serve_rows_total[6h]))
            - max by (namespace, input) (fedxai_serve_input_training_blank_ratio) > 0.2
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.input }} is often blank or outside the model's range in the rows being predicted."
          runbook_url: docs/runbook.md#fedxaiinputdrift
