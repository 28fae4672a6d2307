{{/* root, name, components (none for all of them), and perhaps another label that those are values of */}}
{{- define "fedxai.networkPolicy" -}}
{{- $ := first . }}
{{- $label := index (append . "app.kubernetes.io/component") 3 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "fedxai.metadata" (list $ "network" (index . 1)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "fedxai.selector" $ | nindent 6 }}
    {{- with index . 2 }}
    matchExpressions: [{key: {{ $label }}, operator: In, values: {{ toJson . }}}]
    {{- end }}
  policyTypes: [Ingress, Egress]
{{- end }}

{{/* root, components... */}}
{{- define "fedxai.ownPods" -}}
{{- $components := dict "key" "app.kubernetes.io/component" "operator" "In" "values" (rest .) }}
{{- $selector := dict "matchLabels" (include "fedxai.selector" (first .) | fromYaml) "matchExpressions" (list $components) }}
{{- toJson (list (dict "podSelector" $selector)) }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{ include "fedxai.networkPolicy" (list $ "dns-only" nil) }}
  egress:
    - ports: [{{ range .dnsPorts }}{port: {{ . }}, protocol: UDP}, {port: {{ . }}, protocol: TCP}, {{ end }}]
{{- with .extraEgress }}
{{ include "fedxai.networkPolicy" (list $ "extra-egress" nil) }}
  egress: {{ toJson . }}
{{- end }}
{{ include "fedxai.networkPolicy" (list $ "api-server" (list "aggregator" "client" "certificates" "retraining")) }}
  egress:
    - {to: {{ toJson .apiServer }}, ports: [{{ range .apiServerPorts }}{port: {{ . }}}, {{ end }}]}
{{- $users := dict "party" list "backup-of" list }}
{{- if and $.Values.aggregator.enabled $.Values.aggregator.database.secret }}
  {{- $users = dict "party" (list "aggregator") "backup-of" (list "aggregator") }}
{{- end }}
{{- range $.Values.clients }}
  {{- if .data.database }}{{ $_ := set $users "party" (append $users.party (print "client-" .name)) }}{{ end }}
{{- end }}
{{- range $label, $parties := $users }}
{{- if $parties }}
{{ include "fedxai.networkPolicy" (list $ (print "database-" $label) $parties (print "fedxai.io/" $label)) }}
  egress:
    - {to: {{ toJson $.Values.networkPolicy.database }}, ports: [{{ range $.Values.networkPolicy.databasePorts }}{port: {{ . }}}, {{ end }}]}
{{- end }}
{{- end }}
{{ include "fedxai.networkPolicy" (list $ "metrics" (list "aggregator" "client")) }}
  ingress:
    - {from: {{ toJson .metrics }}, ports: [{port: 9090}]}
    - {from: {{ include "fedxai.ownPods" (list $ "test") }}, ports: [{port: 9090}]}
{{ include "fedxai.networkPolicy" (list $ "test" (list "test")) }}
  egress:
    - {to: {{ include "fedxai.ownPods" (list $ "aggregator" "client") }}, ports: [{port: 9090}]}
{{ include "fedxai.networkPolicy" (list $ "to-aggregator" (list "aggregator" "client" "operator" "serve")) }}
  egress:
{{- if $.Values.aggregator.enabled }}
    - {to: {{ include "fedxai.ownPods" (list $ "aggregator") }}, ports: [{port: 8443}]}
{{ include "fedxai.networkPolicy" (list $ "aggregator" (list "aggregator")) }}
  ingress:
    - {from: {{ include "fedxai.ownPods" (list $ "aggregator" "client" "operator" "serve") }}, ports: [{port: 8443}]}
    {{- if or $.Values.members $.Values.aggregator.route.kind }}
    - {from: {{ toJson .aggregator }}, ports: [{port: 8443}]}
    {{- end }}
{{- else }}
    # Inside one cluster, policies see the pod's port and not the Service's.
    - {to: {{ toJson .aggregator }}, ports: [{port: {{ splitList ":" $.Values.aggregator.address | last }}}, {port: 8443}]}
{{- end }}
{{- if $.Values.serve.enabled }}
{{ include "fedxai.networkPolicy" (list $ "serve" (list "serve")) }}
  ingress:
    - {from: {{ toJson .serve }}, ports: [{port: 8080}]}
    {{- with .metrics }}
    - {from: {{ toJson . }}, ports: [{port: 8080}]}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
