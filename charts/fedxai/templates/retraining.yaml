{{- if .Values.retraining.schedule }}
{{- $rule := dict "apiGroups" (list "fedxai.io") "resources" (list "trainingjobs") "verbs" (list "create") }}
{{ include "fedxai.account" (list . "retraining" "retraining" (list $rule)) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "fedxai.metadata" (list . "retraining" "retraining") | nindent 2 }}
spec:
  schedule: {{ quote .Values.retraining.schedule }}
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      template:
        metadata:
          {{- include "fedxai.podMetadata" (list . "retraining" dict) | nindent 10 }}
        spec:
          {{- include "fedxai.pod" (list . "retraining") | nindent 10 }}
          restartPolicy: OnFailure
          containers:
            - name: submit
              {{- /* It takes the Job's name, so a second try spends nothing. */}}
              {{- $name := dict "name" "JOB" "valueFrom" (dict "fieldRef" (dict "fieldPath" "metadata.labels['batch.kubernetes.io/job-name']")) }}
              {{- $spec := merge (dict "release" .Release.Name) .Values.retraining.spec }}
              args: [kube, submit, $(JOB), {{ toJson $spec | replace "$" "$$" | toJson }}]
              {{- include "fedxai.container" (list . nil $name) | nindent 14 }}
{{- end }}
