{{- /* Values that each pass the schema, but conflict. */}}
{{- with .Values }}
{{- if and .aggregator.enabled .aggregator.address }}
  {{- fail "aggregator.address is for another release's aggregator: set aggregator.enabled to false, or put this one's names in aggregator.hosts" }}
{{- end }}
{{- if not (or .aggregator.serviceNames .aggregator.hosts) }}
  {{- fail "without serviceNames, the aggregator's certificate needs aggregator.hosts" }}
{{- end }}
{{- $listed := dict }}
{{- $roles := list }}
{{- range .members }}
  {{- $roles = append $roles .role }}
  {{- $member := printf "%s %s" (.role | default "client") .name }}
  {{- if hasKey $listed $member }}{{ fail (printf "members lists the %s twice" $member) }}{{ end }}
  {{- $_ := set $listed $member true }}
{{- end }}
{{- if not .aggregator.enabled }}
  {{- if not .aggregator.address }}{{ fail "without an aggregator of its own, a release needs aggregator.address" }}{{ end }}
  {{- if not (has "aggregator" $roles) }}{{ fail "members must list the aggregator, with role: aggregator and its CA" }}{{ end }}
  {{- if .retraining.schedule }}{{ fail "retraining belongs in the aggregator's release" }}{{ end }}
  {{- if not (or .clients .serve.enabled) }}{{ fail "this release would run nothing: give it clients" }}{{ end }}
{{- end }}
{{- if ne (eq .certificates.mode "cert-manager") (hasKey .certificates.issuerRef "name") }}
  {{- fail "certificates.mode: cert-manager and certificates.issuerRef.name go together" }}
{{- end }}
{{- $names := dict }}
{{- range .clients }}
  {{- if hasKey $names .name }}{{ fail (printf "clients lists %s twice" .name) }}{{ end }}
  {{- $_ := set $names .name true }}
{{- end }}
{{- end }}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,29}$" .Release.Name) }}
  {{- fail "the release's name must be a letter and up to 29 letters, digits and dashes" }}
{{- end }}
{{- $secrets := dict (print .Release.Name "-ca") true }}
{{- range $key, $party := include "fedxai.parties" . | fromJson }}
  {{- if gt (len (print $.Release.Name "-" $key)) 52 }}
    {{- fail (printf "%s-%s is over the 52 characters that a StatefulSet's name may have" $.Release.Name $key) }}
  {{- end }}
  {{- if hasKey $secrets $party.secret }}{{ fail (printf "the Secret %s holds another key: each member needs its own tlsSecret" $party.secret) }}{{ end }}
  {{- $_ := set $secrets $party.secret true }}
{{- end }}
