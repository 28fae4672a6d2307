{{- define "fedxai.certificatesJob" -}}
backoffLimit: 6
template:
  metadata:
    {{- include "fedxai.podMetadata" (list . "certificates" dict) | nindent 4 }}
  spec:
    {{- include "fedxai.pod" (list . "certificates") | nindent 4 }}
    restartPolicy: OnFailure
    containers:
      - name: certificates
        {{- include "fedxai.container" (list . nil) | nindent 8 }}
        args:
          - kube
          - certificates
          - --release={{ .Release.Name }}
          - --federation={{ .Values.federation }}
          - --days={{ .Values.certificates.days }}
          {{- if .Values.aggregator.enabled }}
          {{- range include "fedxai.hosts" . | fromJsonArray }}
          - {{ print "--host=" . | quote }}
          {{- end }}
          {{- end }}
          {{- range include "fedxai.parties" . | fromJson }}
          - {{ printf "%s=%s/%s" .secret .role .name | quote }}
          {{- end }}
{{- end }}
{{- if eq .Values.certificates.mode "job" }}
{{- $secrets := list (print .Release.Name "-ca") }}
{{- range include "fedxai.parties" . | fromJson }}{{ $secrets = append $secrets .secret }}{{ end }}
{{- $job := include "fedxai.certificatesJob" . }}
{{ include "fedxai.account" (list . "certificates" "certificates" (include "fedxai.ownObjects" (list "secrets" $secrets) | fromYamlArray)) }}
---
# No hook, so Helm and Argo CD treat it alike. A Job cannot change, so its name follows its spec.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fedxai.metadata" (list . "certificates" (print "certificates-" (sha256sum $job | trunc 8))) | nindent 2 }}
spec:
  {{- $job | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "fedxai.metadata" (list . "certificates" "certificates") | nindent 2 }}
spec:
  schedule: {{ quote .Values.certificates.schedule }}
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      {{- $job | nindent 6 }}
{{- end }}
