{{/* Helpers that need more than the root take a list, with the root first. */}}

{{- define "fedxai.selector" -}}
app.kubernetes.io/name: fedxai
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* root, component */}}
{{- define "fedxai.labels" -}}
{{ include "fedxai.selector" (first .) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* root, component, name after the release's */}}
{{- define "fedxai.metadata" -}}
{{- $ := first . -}}
name: {{ $.Release.Name }}-{{ index . 2 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "fedxai.labels" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* The members that this release runs, by the name of their objects. */}}
{{- define "fedxai.parties" -}}
{{- $parties := dict }}
{{- if .Values.aggregator.enabled }}
  {{- $_ := set $parties "aggregator" (dict "role" "aggregator" "name" "aggregator" "secret" .Values.aggregator.tlsSecret) }}
  {{- if .Values.operator.enabled }}
    {{- $_ := set $parties "operator" (dict "role" "operator" "name" "operator" "secret" .Values.operator.tlsSecret) }}
  {{- end }}
{{- end }}
{{- if .Values.serve.enabled }}
  {{- $_ := set $parties "serve" (dict "role" "auditor" "name" (print .Release.Name "-serve") "secret" .Values.serve.tlsSecret) }}
{{- end }}
{{- range .Values.clients }}
  {{- $_ := set $parties (print "client-" .name) (dict "role" "client" "name" .name "secret" .tlsSecret) }}
{{- end }}
{{- range $key, $party := $parties }}
  {{- $_ := set $party "secret" ($party.secret | default (printf "%s-%s-tls" $.Release.Name $key)) }}
{{- end }}
{{- toJson $parties }}
{{- end }}

{{/* Every name in the aggregator's certificate. */}}
{{- define "fedxai.hosts" -}}
{{- $service := print .Release.Name "-aggregator" }}
{{- $long := print $service "." .Release.Namespace }}
{{- $own := .Values.aggregator.serviceNames | ternary (list $service $long (print $long ".svc") (print $long ".svc.cluster.local")) list }}
{{- concat $own .Values.aggregator.hosts | uniq | toJson }}
{{- end }}

{{/* The settings with which this release's pods reach the aggregator. */}}
{{- define "fedxai.dialling" -}}
{{- with .Values.aggregator -}}
aggregator: {{ .address | default (printf "%s-aggregator:%d" $.Release.Name (int .service.port)) | quote }}
{{- if and .enabled (not .serviceNames) }}
serverName: {{ first .hosts | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "fedxai.trainsSample" -}}
{{- $sample := and .Values.firstJob .Values.aggregator.enabled (ge (len (.Values.clients | default list)) 3) }}
{{- range .Values.clients }}{{ $sample = and $sample (hasKey .data "sample") }}{{ end }}
{{- range .Values.members }}{{ $sample = and $sample (ne (.role | default "client") "client") }}{{ end }}
{{- if $sample }}true{{ end }}
{{- end }}

{{/* root, party, its settings as a dict */}}
{{- define "fedxai.config" -}}
{{- $key := index . 1 -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fedxai.metadata" (list (first .) (splitList "-" $key | first) $key) | nindent 2 }}
data:
  config.yaml: |
    certificate: tls.crt
    key: tls.key
    roster: roster.yaml
    {{- index . 2 | toYaml | nindent 4 }}
{{- end }}

{{/* root, party. With no subPath, renewed certificates and new rosters reach a running pod. */}}
{{- define "fedxai.partyVolume" -}}
{{- $ := first . }}
{{- $key := index . 1 -}}
- name: party
  projected:
    defaultMode: 288  # 0440
    sources:
      - configMap: {name: {{ $.Release.Name }}-{{ $key }}}
      - configMap: {name: {{ $.Release.Name }}-roster}
      - secret: {name: {{ (get (include "fedxai.parties" $ | fromJson) $key).secret | quote }}}
{{- end }}

{{/* root, settings, result. Fills the dict `result` as a root whose `pods` has those of the settings. */}}
{{- define "fedxai.overriding" -}}
{{- $ := first . }}
{{- $pods := mergeOverwrite (deepCopy $.Values.pods) (deepCopy ((index . 1).pods | default dict)) }}
{{- $_ := set (last .) "Values" (set (omit $.Values "pods") "pods" $pods) }}
{{- $_ := set (last .) "Release" $.Release }}
{{- $_ := set (last .) "Chart" $.Chart }}
{{- end }}

{{/* A list, as further items of a YAML sequence. */}}
{{- define "fedxai.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* Secret, key, file. A volume that shows one key of a Secret as that file. */}}
{{- define "fedxai.secretFile" -}}
{{- toJson (dict "secret" (dict "secretName" (first .) "defaultMode" 0440 "items" (list (dict "key" (index . 1) "path" (last .))))) }}
{{- end }}

{{/* root, name, storage */}}
{{- define "fedxai.claim" -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ index . 1 }}
  labels: {fedxai.io/release: {{ (first .).Release.Name | quote }}}
  annotations: {argocd.argoproj.io/sync-options: "Prune=false,Delete=false"}
spec:
  accessModes: [ReadWriteOnce]
  {{- with (last .).className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ quote (last .).size }}}}
{{- end }}

{{/* root, labels or a component, annotations. The chart's own win over those of `pods`. */}}
{{- define "fedxai.podMetadata" -}}
{{- $ := first . }}
{{- $labels := index . 1 }}
{{- if kindIs "string" $labels }}{{ $labels = include "fedxai.labels" (list $ $labels) | fromYaml }}{{ end -}}
labels: {{ merge dict $labels $.Values.pods.labels | toJson }}
annotations: {{ merge dict (last .) $.Values.pods.annotations | toJson }}
{{- end }}

{{/* root, service account's name after the release's ("" for no token) */}}
{{- define "fedxai.pod" -}}
{{- $ := first . }}
{{- with index . 1 -}}
serviceAccountName: {{ $.Release.Name }}-{{ . }}
{{ end -}}
automountServiceAccountToken: {{ not (empty (index . 1)) }}
enableServiceLinks: false
securityContext:
  {{- $required := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") "fsGroupChangePolicy" "OnRootMismatch" }}
  {{- mergeOverwrite $required ($.Values.pods.securityContext | default dict) | toYaml | nindent 2 }}
{{- range $field, $value := set (pick $.Values.pods "nodeSelector" "tolerations" "affinity" "priorityClassName") "imagePullSecrets" $.Values.image.pullSecrets }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* root, resources (none for a short or idle command), further environment variables... */}}
{{- define "fedxai.container" -}}
{{- $ := first . -}}
{{- with $.Values.image -}}
image: {{ print .repository (empty .digest | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest)) | quote }}
{{- end }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- $small := dict "requests" (dict "cpu" "10m" "memory" "64Mi") "limits" (dict "memory" "512Mi") }}
resources: {{ index . 1 | default $small | toJson }}
env:
  - {name: FEDXAI_CONFIG, value: /etc/fedxai/config.yaml}
  {{- range concat (slice . 2) $.Values.pods.env }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{/* The name of the port that answers. */}}
{{- define "fedxai.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 900
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{/* root, component, name after the release's, rules */}}
{{- define "fedxai.account" -}}
{{- $ := first . }}
{{- $name := print $.Release.Name "-" (index . 2) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fedxai.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fedxai.metadata" . | nindent 2 }}
rules:
  {{- index . 3 | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fedxai.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}

{{/* kind of object, names. `create` is limited by name only when it comes as a server-side apply. */}}
{{- define "fedxai.ownObjects" -}}
- {apiGroups: [""], resources: [{{ first . }}], resourceNames: {{ last . | toJson }}, verbs: [get, create, patch]}
{{- end }}
