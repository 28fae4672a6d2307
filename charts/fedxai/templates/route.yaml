{{- with .Values.aggregator }}
{{- if and .enabled .route.kind }}
{{- $names := list }}
{{- range .hosts }}{{ if not (regexMatch "^[0-9.]+$|:" .) }}{{ $names = append $names . }}{{ end }}{{ end }}
{{- if not $names }}{{ fail "a route goes by the name that callers dial: put it in aggregator.hosts" }}{{ end }}
{{- if eq .route.kind "TLSRoute" }}
{{- if not .route.parentRefs }}{{ fail "a TLSRoute needs aggregator.route.parentRefs: a Gateway with a Passthrough listener" }}{{ end }}
apiVersion: gateway.networking.k8s.io/{{ $.Capabilities.APIVersions.Has "gateway.networking.k8s.io/v1/TLSRoute" | ternary "v1" "v1alpha2" }}
kind: TLSRoute
metadata:
  {{- include "fedxai.metadata" (list $ "aggregator" "aggregator") | nindent 2 }}
spec:
  parentRefs: {{ toJson .route.parentRefs }}
  hostnames: {{ toJson $names }}
  rules: [{backendRefs: [{name: {{ $.Release.Name }}-aggregator, port: {{ .service.port }}}]}]
{{- else }}
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  {{- include "fedxai.metadata" (list $ "aggregator" "aggregator") | nindent 2 }}
spec:
  host: {{ first $names | quote }}
  to: {kind: Service, name: {{ $.Release.Name }}-aggregator}
  port: {targetPort: tls}
  tls: {termination: passthrough}
{{- end }}
{{- end }}
{{- end }}
