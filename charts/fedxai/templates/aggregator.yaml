{{- define "fedxai.aggregatorRules" -}}
- {apiGroups: [fedxai.io], resources: [trainingjobs], verbs: [list, watch]}
- {apiGroups: [fedxai.io], resources: [trainingjobs/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- with .Values.aggregator }}
{{- if .enabled }}
{{- $config := merge (dict "kubernetes" (dict "release" $.Release.Name)) .settings }}
{{- $party := dict "root" $ "role" "aggregator" "key" "aggregator" "config" $config "settings" . }}
{{- if .database.secret }}
  {{- $_ := set $config "database" (dict "urlFile" "/data/url" "leaseSeconds" .database.leaseSeconds) }}
  {{- $_ := set $party "volume" (include "fedxai.secretFile" (list .database.secret .database.key "url") | fromJson) }}
  {{- $_ := set $party "replicas" .database.replicas }}
{{- end }}
{{ include "fedxai.party" $party }}
---
{{ include "fedxai.account" (list $ "aggregator" "aggregator" (include "fedxai.aggregatorRules" . | fromYamlArray)) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fedxai.metadata" (list $ "aggregator" "aggregator") | nindent 2 }}
  {{- with .service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- omit .service "port" "nodePort" "annotations" | toYaml | nindent 2 }}
  selector:
    {{- include "fedxai.labels" (list $ "aggregator") | nindent 4 }}
  # A mesh or balancer must pass the bytes through: the certificates go end to end.
  ports:
    - {{ merge (dict "name" "tls" "appProtocol" "tls" "targetPort" "grpc") (pick .service "port" "nodePort") | toJson }}
{{- if .database.secret }}
---
# For `helm test`. It has an address once a replica is ready.
apiVersion: v1
kind: Service
metadata:
  {{- include "fedxai.metadata" (list $ "aggregator" "replicas") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "fedxai.labels" (list $ "aggregator") | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "fedxai.metadata" (list $ "aggregator" "aggregator") | nindent 2 }}
spec:
  maxUnavailable: 1
  # While the database is down no replica is ready, and that must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fedxai.labels" (list $ "aggregator") | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
