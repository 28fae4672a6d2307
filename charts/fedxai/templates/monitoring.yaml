{{- with .Values.monitoring }}
{{- $metadata := include "fedxai.metadata" (list $ "monitoring" "fedxai") | fromYaml }}
{{- $selected := mergeOverwrite (deepCopy $metadata) (dict "labels" .labels) }}
{{- if .serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- toYaml $selected | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "fedxai.selector" $ | nindent 6 }}
  endpoints:
    - port: metrics
    {{- if $.Values.serve.enabled }}
    - port: http
    {{- end }}
{{- end }}
{{- if .prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- toYaml $selected | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace "docs/runbook.md#" (print (.runbookUrl | default "docs/runbook.md") "#") | nindent 2 }}
{{- end }}
{{- if .dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fedxai.metadata" (list $ "monitoring" "dashboards") | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- ($.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
