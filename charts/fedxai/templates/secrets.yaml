{{- /* Hooks are no part of a release, so neither a rollback nor an uninstall touches these. */}}
{{- $given := dict }}
{{- with .Values.ca }}
  {{- if ne (empty .crt) (empty .key) }}{{ fail "ca.crt and ca.key go together" }}{{ end }}
  {{- if .key }}{{ $_ := set $given "ca" (dict "tls.crt" .crt "tls.key" .key) }}{{ end }}
{{- end }}
{{- with .Values.databasePassword }}{{ $_ := set $given "database" (dict "password" .) }}{{ end }}
{{- range $name, $files := $given }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {fedxai.io/release: {{ $.Release.Name | quote }}}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
data:
  {{- range $key, $text := $files }}
  {{ $key }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
